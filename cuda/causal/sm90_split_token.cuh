// How sm90_split.cu reads and writes a series. A quad has a token, and each of its threads eight adjacent values of
// every 32: a run.
#pragma once

#include "causal/sm90_split.cuh"

namespace mxp {

// elu + 1.
__device__ __forceinline__ float approximate_feature(float x) {
  return ptx::selp(x > 0, x + 1, ptx::ex2_approx(kLog2E * x));
}

// A thread's runs of a token, as they are stored.
template <int kRuns>
struct StoredToken {
  // Eight 16-bit values, or the first four f32 and the other four.
  uint4 vecs[kRuns], upper_vecs[kRuns];

  static __device__ __forceinline__ int log2_size(Treatment treatment) { return treatment.is_f32 ? 2 : 1; }

  // Calls visit(run, address, whether the series has it).
  template <class Visit>
  static __device__ __forceinline__ void for_each_run(const Columns &columns, Treatment treatment, int position,
                                                      Visit visit) {
    const int col = ptx::opaque(threadIdx.x) % 4 * 8;
    // So that the runs' offsets stay immediates.
    uint8_t *at = columns.view.at(position) + ptx::opaque(col << log2_size(treatment));
    const int left = columns.view.has(position) ? columns.width - col : 0;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) visit(run, at + (32 * run << log2_size(treatment)), 32 * run < left);
  }

  static __device__ __forceinline__ uint4 load_vec(Treatment treatment, const uint8_t *from, bool has) {
    const uint32_t filler = treatment.filler();
    return has ? ptx::ld_global_v4(from) : uint4{filler, filler, filler, filler};
  }

  __device__ __forceinline__ void load(const Columns &columns, Treatment treatment, int position) {
    for_each_run(columns, treatment, position, [&](int run, uint8_t *at, bool has) {
      vecs[run] = load_vec(treatment, at, has);
      upper_vecs[run] = load_vec(treatment, at + 16, has && treatment.is_f32);
    });
  }

  // Two adjacent threads bring a token into L2.
  static __device__ __forceinline__ void prefetch(const Columns columns, Treatment treatment, int position) {
    if (!columns.view.has(position)) return;
    const int own = ptx::opaque(threadIdx.x) % 2 * 128,
              last = (min(columns.width, 32 * kRuns) << log2_size(treatment)) - 1;
    const uint8_t *from = columns.view.at(position);
#pragma unroll
    for (int i = 0; i < (treatment.is_f32 ? kRuns / 2 : 1); ++i) ptx::prefetch_l2(from + min(own + 256 * i, last));
  }

  // A panel's two runs.
  __device__ __forceinline__ void widen(Treatment treatment, int panel, float (&values)[16]) const {
    const uint4 first = vecs[2 * panel], second = vecs[2 * panel + 1];
    const uint4 first_upper = upper_vecs[2 * panel], second_upper = upper_vecs[2 * panel + 1];
    if (treatment.is_f32) {
      unpack_vec<f32>(first, values);
      unpack_vec<f32>(first_upper, values + 4);
      unpack_vec<f32>(second, values + 8);
      unpack_vec<f32>(second_upper, values + 12);
    } else if (treatment.is_f16) {
      unpack_vec<f16>(first, values);
      unpack_vec<f16>(second, values + 8);
    } else {
      unpack_vec<bf16>(first, values);
      unpack_vec<bf16>(second, values + 8);
    }
  }

  // Calls keep(piece, run, words) for the token's pieces. Features are first multiplied by `factor`.
  template <class Keep>
  __device__ __forceinline__ void split_up(Treatment treatment, int pieces, float factor, Keep keep) const {
    if (pieces == 1 && !treatment.is_feature) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run) keep(0, run, {vecs[run].x, vecs[run].y, vecs[run].z, vecs[run].w});
      return;
    }
#pragma unroll
    for (int panel = 0; panel < kRuns / 2; ++panel) {
      float reals[16];
      widen(treatment, panel, reals);
      if (treatment.is_feature) {
#pragma unroll
        for (float &x : reals) x = approximate_feature(x) * factor;
      }
      split<2>(reals, pieces, [&](int piece, int run, const Fragment &words) { keep(piece, 2 * panel + run, words); });
    }
  }

  static __device__ __forceinline__ void store(const Columns &columns, Treatment treatment, int position,
                                               const float (&values)[8 * kRuns]) {
    const auto store_runs = [&](auto store_run) {
      for_each_run(columns, treatment, position, [&](int run, uint8_t *at, bool has) {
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
