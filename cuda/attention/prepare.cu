// What runs before attention: resetting the amax values, and TMA-compatible copies of the inputs that Hopper's kernels
// cannot take as they are.
//
// Bound by memory bandwidth.

#include "attention/finalize.cuh"
#include "ptx/global.cuh"

namespace mxp {

// Copies q, k or v, by tile.y, to aligned heads of T. A block takes WIDENED_TOKENS tokens of one head.
template <class T>
__device__ __forceinline__ void widen(const CopyParams &p, Tile tile) {
  const Attention &a = p.attention;
  grid_dependency_sync(tile.pdl);
  if (threadIdx.x == 0 && tile.x == 0 && tile.y == 0) reset_amax(a);
  const TensorCopy &copy = p.copies[tile.y];
  if (tile.x >= copy.blocks) return;
  const bool is_q = tile.y == 0;
  const Tensor &source = is_q ? a.q : tile.y == 1 ? a.k : a.v;
  const int dim = tile.y == 2 ? a.value_dim : a.head_dim;
  const Lengths &axis = is_q ? a.queries : a.keys;
  const int64_t head_group = divmod(tile.x, copy.tiling.tiles);
  const TileCoord coord = TileCoord::of(copy.tiling, axis, a.sequences, head_group, tile.x);
  const Span span = span_of(axis, coord.sequence);
  const int64_t token = coord.first_row + threadIdx.x / 8;
  if (token >= span.length) return;
  const uint8_t *from = address_of(source, coord.sequence, coord.first_head, span.start + token);
  uint8_t *to = address_of(copy.to, coord.sequence, coord.first_head, span.start + token);
#pragma unroll 1
  for (int col = threadIdx.x % 8 * 8; col < dim; col += 128) {
    const DType dtype = is_q ? a.q_dtype : a.kv_dtype;
    const uint4 near = load_eight<T>(source, dtype, from, col, dim);
    const uint4 far = load_eight<T>(source, dtype, from, col + 64, dim);
    ptx::st_global_v4(to + 2 * col, near);
    if (col + 64 < dim) ptx::st_global_v4(to + 2 * (col + 64), far);
  }
}
static_assert(COPY_THREADS == 8 * WIDENED_TOKENS);

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, CopyParams, COPY_THREADS, 6) { widen<T>(p, this_tile(first)); }
MXP_FOR_HALVES(MXP_DEFINE, widen)

}  // namespace mxp
