// Gather, to[i] = from[indices[i]], or scatter, to[indices[i]] = from[i]: row by row, and bit for bit. Where the table
// has no such row, a gather reads a filler and a scatter writes nothing.
//
// Threads walk the rows i as in tile/rows.cuh. Bound by memory bandwidth.

#include "params/elementwise.h"
#include "tile/rows.cuh"

namespace mxp {

template <class Bits>
__device__ __forceinline__ void copy(const CopyParams &p, Tile tile) {
  const RowSlice<kVecSize<Bits>> slice(p.walk, tile);
  grid_dependency_sync(tile.pdl);
  if (slice.cols == 0) return;
  const int64_t index = p.indices ? p.indices[slice.row] : slice.row;
  typename RowSlice<kVecSize<Bits>>::template Vecs<Bits> vecs;
  if (index >= 0 && index < p.table_rows) {
    vecs = slice.template load<Bits>(row_of<Bits>(p.from, p.scatters ? slice.row : index));
  } else if (p.scatters) {
    return;
  } else {
#pragma unroll
    for (auto &vec : vecs.at) vec.bits = bit_cast<uint4>(ulonglong2{p.filler, p.filler});
  }
  Bits *to = row_of<Bits>(p.to, p.scatters ? index : slice.row);
#pragma unroll
  for (int i = 0; i < VECS_PER_THREAD; ++i) slice.store(to, i, vecs.at[i]);
}

#define MXP_DEFINE(bits) \
  MXP_KERNEL(copy_##bits, CopyParams, ROW_THREADS, 1) { copy<uint##bits##_t>(p, this_tile(first)); }
MXP_DEFINE(8)
MXP_DEFINE(16)
MXP_DEFINE(32)
MXP_DEFINE(64)

}  // namespace mxp
