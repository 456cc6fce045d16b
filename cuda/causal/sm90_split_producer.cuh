// The producers of sm90_split.cu. A warp puts eight tokens of each chunk in their form, and splits them.
//
// They always have loads in flight, which a proxy fence would wait for. So their consumers make that fence.
#pragma once

#include "causal/sm90_split_token.cuh"
#include "ptx/ldmatrix.cuh"

namespace mxp {

template <int kPanels, class Known>
struct Producer {
  Role<kPanels, Known> role;
  const int warp;
  const Work &work = role.work;
  StoredToken<2 * kPanels> queries, keys;
  StoredToken<2> values;

  // Puts the loaded token's pieces in shared memory, and starts loading the next chunk's.
  template <int kRuns>
  __device__ __forceinline__ void stage(StoredToken<kRuns> &token, const Columns &columns, Treatment treatment,
                                        int position, uint32_t operand, int pieces, float reciprocal) const {
    const uint32_t to = operand + swizzle_128b(8 * warp + threadIdx.x % 8, threadIdx.x % 32 / 8);
    const auto keep = [&](int piece, int run, const Fragment &words) {
      ptx::stmatrix((to ^ run % 2 * 64) + (piece * kRuns + run) / 2 * kPanelBytes, words);
    };
    if (pieces == 1 && !treatment.is_feature) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run)
        keep(0, run, {token.vecs[run].x, token.vecs[run].y, token.vecs[run].z, token.vecs[run].w});
    } else {
#pragma unroll
      for (int panel = 0; panel < kRuns / 2; ++panel) {
        float reals[16];
        token.widen(columns, treatment, position, panel, reals);
        if (treatment.is_feature) {
#pragma unroll
          for (float &x : reals) x = ptx::selp(x > 0, x + 1, ptx::ex2_approx(kLog2E * x));
        }
        if (treatment.is_feature && columns.is_divided) {
#pragma unroll
          for (float &x : reals) x *= reciprocal;
        }
        split<2>(reals, pieces,
                 [&](int piece, int run, const Fragment &words) { keep(piece, 2 * panel + run, words); });
      }
    }
    token.load(columns, treatment, position + WGMMA_TOKENS);
  }

  __device__ __forceinline__ float load_reciprocal(int position) const {
    return (work.keys.is_divided || work.values.is_divided) && work.statistics.has(position)
               ? *work.statistics.at(position)
               : 0;
  }

  __device__ __forceinline__ void run() {
    const int count = ptx::warp_uniform(work.count), token = 8 * warp + threadIdx.x % 32 / 4;
    const bool has_output = ptx::warp_uniform(work.has_output);
    values.load(work.values, role.recipe().values, token);
    keys.load(work.keys, role.recipe().keys, token);
    float reciprocal = load_reciprocal(token);
    if (has_output) queries.load(work.queries, role.recipe().queries, token);
#pragma unroll 1
    for (int first = 0; first < count; first += WGMMA_TOKENS, role.stages.advance()) {
      const int position = first + token;
      role.stages.producer_acquire();
      stage(values, work.values, role.recipe().values, position, role.stages.buffer(), role.recipe().pieces.value,
            reciprocal);
      stage(keys, work.keys, role.recipe().keys, position, role.keys_at(), role.recipe().pieces.key, reciprocal);
      reciprocal = load_reciprocal(position + WGMMA_TOKENS);
      if (has_output)
        stage(queries, work.queries, role.recipe().queries, position, role.queries_at(), role.recipe().pieces.query, 1);
      warp_arrive(role.stages.full_barrier());
    }
  }
};

}  // namespace mxp
