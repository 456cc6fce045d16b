// out[token, place] = x[token, columns[place]], for a repacked weight whose columns are sorted by group.
//
// tile.y is the token, and its blocks stride over the places, four to a thread. With many tokens a block first copies
// its row of x into shared memory, where a gather is several times faster than in L1. Bound by latency.

#include "params/matmul.h"
#include "ptx/global.cuh"
#include "tile/groups.cuh"
#include "tile/kernel.cuh"
#include "tile/vec.cuh"

namespace mxp {

MXP_KERNEL(reorder, ReorderParams, REORDER_THREADS, 2) {
  extern __shared__ uint4 staged[];
  const Tile tile = this_tile(first);
  const uint32_t k = p.k;
  const uint32_t first_place = 4 * (tile.x * REORDER_THREADS + threadIdx.x);
  if (first_place < k && !p.groups.ends) ptx::prefetch_l2(p.columns + first_place * sizeof(uint32_t));
  grid_dependency_sync(first.pdl);
  // A token of no expert is never multiplied, but shares a tile with those that are.
  const int64_t expert = max(find_row_tile<1>(p.groups, tile.y).group, int64_t{0});
  const uint32_t *columns = reinterpret_cast<const uint32_t *>(p.columns + expert * p.columns_pitch);
  const uint16_t *x = p.x + tile.y * p.x_row_stride;
  if (p.stages_x) {
#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < k / 8; i += REORDER_THREADS) staged[i] = Vec<uint16_t>::load(x + 8 * i, 8).bits;
    __syncthreads();
    x = reinterpret_cast<const uint16_t *>(staged);
  } else if (first_place < k) {
    ptx::prefetch_l2(x + first_place);
  }

  for (uint32_t place = first_place; place < k; place += 4 * REORDER_THREADS * p.blocks_per_token) {
    const auto value = [&](int i) { return uint32_t{x[min(columns[place + i], k - 1)]}; };
    reinterpret_cast<uint2 &>(p.out[tile.y * p.k + place]) = {value(0) | value(1) << 16, value(2) | value(3) << 16};
  }
}

}  // namespace mxp
