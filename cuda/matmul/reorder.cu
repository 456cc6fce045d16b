// out[token, place] = x[token, columns[place]], for a repacked weight whose columns are sorted by group.
//
// A thread takes REORDER_PLACES places, and tile.y is the token. Its row passes through shared memory, a window at a
// time, since a gather there is several times faster than through L1. Bound by latency.

#include "params/matmul.h"
#include "tile/groups.cuh"
#include "tile/kernel.cuh"

namespace mxp {

constexpr uint32_t kWindow = 16384;
static_assert(REORDER_PLACES == 8);

MXP_KERNEL(reorder, ReorderParams, REORDER_THREADS, 2) {
  __shared__ uint16_t window[kWindow];
  grid_dependency_sync(first.pdl);
  const Tile tile = this_tile(first);
  // A token of no expert is never multiplied, but shares a tile with those that are.
  const int64_t expert = max(find_row_tile<1>(p.groups, tile.y).group, int64_t{0});
  const uint32_t *order = reinterpret_cast<const uint32_t *>(p.columns + expert * p.columns_pitch);
  const uint16_t *x = p.x + tile.y * p.x_row_stride;
  const uint32_t k = p.k;
  const uint32_t place = REORDER_PLACES * (tile.x * REORDER_THREADS + threadIdx.x);
  uint32_t columns[REORDER_PLACES];
#pragma unroll
  for (int i = 0; i < REORDER_PLACES; ++i) columns[i] = place < k ? order[place + i] : k;

  uint32_t pairs[REORDER_PLACES / 2] = {};
  for (uint32_t start = 0; start < k; start += kWindow) {
    const uint32_t count = min(k - start, kWindow);
#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < count; i += REORDER_THREADS) window[i] = x[start + i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < REORDER_PLACES; ++i) {
      if (columns[i] - start < count) pairs[i / 2] |= uint32_t{window[columns[i] - start]} << i % 2 * 16;
    }
    __syncthreads();
  }
  if (place < k) reinterpret_cast<uint4 &>(p.out[tile.y * p.k + place]) = {pairs[0], pairs[1], pairs[2], pairs[3]};
}

}  // namespace mxp
