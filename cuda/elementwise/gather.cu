// out[i] = table[indices[i]], row by row and bit for bit. A row that the table lacks is zeros.
//
// Threads walk `out` as in tile/rows.cuh. Bound by memory bandwidth.

#include "params/elementwise.h"
#include "tile/rows.cuh"

namespace mxp {

template <class Bits>
__device__ __forceinline__ void gather(const GatherParams &p, Tile tile) {
  const RowSlice<kVecSize<Bits>> slice(p.walk, tile);
  ptx::griddepcontrol_wait();
  if (slice.cols == 0) return;
  const int64_t source = p.indices ? p.indices[slice.row] : slice.row;
  typename RowSlice<kVecSize<Bits>>::template Vecs<Bits> vecs;
  if (source >= 0 && source < p.table_rows) vecs = slice.template load<Bits>(row_of<Bits>(p.table, source));
#pragma unroll
  for (int i = 0; i < VECS_PER_THREAD; ++i) slice.store(row_of<Bits>(p.out, slice.row), i, vecs.at[i]);
}

#define MXP_DEFINE(bits) \
  MXP_KERNEL(gather_##bits, GatherParams, ROW_THREADS, 1) { gather<uint##bits##_t>(p, this_tile(first)); }
MXP_DEFINE(8)
MXP_DEFINE(16)
MXP_DEFINE(32)
MXP_DEFINE(64)

}  // namespace mxp
