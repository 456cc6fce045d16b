// out[token, place] = x[token, columns[place]], for a repacked weight whose columns are sorted by group.
//
// A thread takes four places, and tile.y is the token. Bound by the launch for a few tokens, and then by L1's gathers.

#include "params/matmul.h"
#include "ptx/global.cuh"
#include "tile/groups.cuh"
#include "tile/kernel.cuh"

namespace mxp {

MXP_KERNEL(reorder, ReorderParams, REORDER_THREADS, 1) {
  const Tile tile = this_tile(first);
  const int64_t place = 4 * (tile.x * REORDER_THREADS + threadIdx.x);
  if (place < p.k && !p.groups.ends) ptx::prefetch_l2(p.columns + place * sizeof(uint32_t));
  grid_dependency_sync(first.pdl);
  const int64_t expert = find_row_tile<1>(p.groups, tile.y).group;
  if (place >= p.k) return;
  // A token of no expert is never multiplied, but shares a tile with those that are.
  const uint32_t *columns = reinterpret_cast<const uint32_t *>(p.columns + max(expert, int64_t{0}) * p.columns_pitch);
  const uint16_t *x = p.x + tile.y * p.x_row_stride;
  // Together the threads fetch the row while their columns load.
  ptx::prefetch_l2(x + place);
  const auto value = [&](int i) { return uint32_t{x[min(int64_t{columns[place + i]}, p.k - 1)]}; };
  reinterpret_cast<uint2 &>(p.out[tile.y * p.k + place]) = {value(0) | value(1) << 16, value(2) | value(3) << 16};
}

}  // namespace mxp
