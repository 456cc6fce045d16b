// How sm90_split.cu reads and writes a series. A quad has a token, and each of its threads eight adjacent values of
// every 32: a run.
#pragma once

#include "causal/sm90_split.cuh"

namespace mxp {

// A thread's runs of a token, as they are stored.
template <int kRuns>
struct StoredToken {
  // Eight 16-bit values, or the first four f32. The other four are in the same sector, and so in L1 by their turn.
  uint4 vecs[kRuns];

  static __device__ __forceinline__ int log2_size(Treatment treatment) { return treatment.is_f32 ? 2 : 1; }

  // Calls visit(run, address, whether the series has it) for kCount runs.
  template <int kCount, class Visit>
  static __device__ __forceinline__ void for_each_run(const Columns &columns, Treatment treatment, int position,
                                                      int first, Visit visit) {
    const int col = threadIdx.x % 4 * 8;
    uint8_t *at = columns.view.at(position) + (col << log2_size(treatment));
    const int left = columns.view.has(position) ? columns.width - col : 0;
#pragma unroll
    for (int run = first; run < first + kCount; ++run)
      visit(run, at + (32 * run << log2_size(treatment)), 32 * run < left);
  }

  static __device__ __forceinline__ uint4 load_vec(Treatment treatment, const uint8_t *from, bool has) {
    const uint32_t filler = treatment.filler();
    return has ? ptx::ld_global_v4(from) : uint4{filler, filler, filler, filler};
  }

  // Starts loading it, and brings the next chunk's into L2, with a thread for each 128 bytes.
  __device__ __forceinline__ void load(const Columns columns, Treatment treatment, int position) {
    for_each_run<kRuns>(columns, treatment, position, 0,
                        [&](int run, uint8_t *at, bool has) { vecs[run] = load_vec(treatment, at, has); });
    const int next = position + WGMMA_TOKENS, byte = threadIdx.x % 4 * 128;
    if (columns.view.has(next) & (byte < min(columns.width, 32 * kRuns) << log2_size(treatment)))
      ptx::prefetch_l2(columns.view.at(next) + byte);
  }

  // A panel's two runs.
  __device__ __forceinline__ void widen(const Columns &columns, Treatment treatment, int position, int panel,
                                        float (&values)[16]) const {
    if (treatment.is_f32) {
      for_each_run<2>(columns, treatment, position, 2 * panel, [&](int run, uint8_t *at, bool has) {
        unpack_vec<f32>(vecs[run], values + run % 2 * 8);
        unpack_vec<f32>(load_vec(treatment, at + 16, has), values + run % 2 * 8 + 4);
      });
    } else if (treatment.is_f16) {
      unpack_vec<f16>(vecs[2 * panel], values);
      unpack_vec<f16>(vecs[2 * panel + 1], values + 8);
    } else {
      unpack_vec<bf16>(vecs[2 * panel], values);
      unpack_vec<bf16>(vecs[2 * panel + 1], values + 8);
    }
  }

  static __device__ __forceinline__ void store(const Columns columns, Treatment treatment, int position,
                                               const float (&values)[8 * kRuns]) {
    const auto store_runs = [&](auto store_run) {
      for_each_run<kRuns>(columns, treatment, position, 0, [&](int run, uint8_t *at, bool has) {
        if (has) store_run(at, values + 8 * run);
      });
    };
    if (treatment.is_f32) {
      store_runs([](uint8_t *at, const float *run) {
        ptx::st_global_v4(at, pack_vec<f32>(run));
        ptx::st_global_v4(at + 16, pack_vec<f32>(run + 4));
      });
    } else if (treatment.is_f16) {
      store_runs([](uint8_t *at, const float *run) { ptx::st_global_v4(at, pack_vec<f16>(run)); });
    } else {
      store_runs([](uint8_t *at, const float *run) { ptx::st_global_v4(at, pack_vec<bf16>(run)); });
    }
  }
};

}  // namespace mxp
