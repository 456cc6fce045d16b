// A stable counting sort of (token, choice) pairs by expert. Pairs whose expert does not exist come last.
//
// A block takes one expert, and each of its warps a contiguous range of the pairs.
//
// Every block reads every pair, so it is bound by L2 bandwidth.

#include "params/routing.h"
#include "tile/rows.cuh"

namespace mxp {

MXP_KERNEL(sort, SortParams, SORT_THREADS, 1) {
  constexpr int kWarps = SORT_THREADS / 32, kLoadsInFlight = 8;
  __shared__ uint32_t earlier[kWarps], own[kWarps];
  const uint32_t expert = this_tile(first).x;
  const uint32_t experts = p.experts;
  const uint32_t pairs = p.tokens * p.k;
  const uint32_t warp = threadIdx.x / 32;
  const uint32_t lane = threadIdx.x % 32;
  const uint32_t pairs_per_warp = (pairs + SORT_THREADS - 1) / SORT_THREADS * 32;
  const uint32_t end = min((warp + 1) * pairs_per_warp, pairs);
  // Calls visit(pair, its expert) in order, in the whole warp. Lanes with no pair have one past the last expert's.
  const auto for_each = [&](auto visit) {
    for (uint32_t start = warp * pairs_per_warp; start < end; start += 32 * kLoadsInFlight) {
      uint32_t chosen[kLoadsInFlight];
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i)
        chosen[i] = start + 32 * i + lane < end ? p.choices[start + 32 * i + lane] : 0;
#pragma unroll
      for (int i = 0; i < kLoadsInFlight && start + 32 * i < end; ++i)
        visit(start + 32 * i + lane, start + 32 * i + lane < end ? min(chosen[i], experts) : experts + 1);
    }
  };
  grid_dependency_sync(first.pdl);

  // Count the warp's pairs of earlier experts, and of this one.
  uint32_t row = 0, count = 0;
  for_each([&](uint32_t, uint32_t chosen) {
    row += chosen < expert;
    count += chosen == expert;
  });
  row = row_reduce_sum(5, row);
  count = row_reduce_sum(5, count);

  // Scan over the warps, for the row at which this one's pairs start.
  if (lane == 0) {
    earlier[warp] = row;
    own[warp] = count;
  }
  __syncthreads();
  static_assert(kWarps == 32);
  row = row_reduce_sum(5, earlier[lane] + (lane < warp ? own[lane] : 0));
  const bool exists = expert < experts;
  if (threadIdx.x == SORT_THREADS - 1 && exists && p.row_ends) p.row_ends[expert] = row + count;

  // Scatter.
  if (count == 0) return;
  for_each([&](uint32_t pair, uint32_t chosen) {
    const uint32_t found = __ballot_sync(kFullMask, chosen == expert);
    if (found == 0) return;
    const uint32_t mine = row + __popc(found & ((1u << lane) - 1));
    row += __popc(found);
    if (chosen != expert) return;
    if (p.row_pairs) p.row_pairs[mine] = pair;
    if (p.row_tokens) p.row_tokens[mine] = exists ? pair / static_cast<uint32_t>(p.k) : ~0u;
    if (p.pair_rows) p.pair_rows[pair] = exists ? mine : ~0u;
  });
}

}  // namespace mxp
