// What runs before attention: resetting the amax values, and TMA-compatible copies of the inputs that Hopper's kernels
// cannot take as they are.
//
// Bound by memory bandwidth.

#include "attention/finalize.cuh"
#include "ptx/global.cuh"

namespace mxp {

__device__ __forceinline__ TileCoord tile_coord(const Attention &a, const Tiling &tiling, const Lengths &axis,
                                                int64_t block) {
  const int64_t head_group = divmod(block, tiling.tiles);
  return TileCoord::of(tiling, axis, a.sequences, head_group, block);
}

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
  const TileCoord coord = tile_coord(a, copy.tiling, axis, tile.x);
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

// FP8 `wgmma` needs V to be K-major, with its keys adjacent. Block b writes tile b, `[head_dim, TRANSPOSED_KEYS]`, with
// zeros after a sequence's end. Each 16 keys are permuted to match a quad's accumulators of S:
//
//   lane    0          1            2            3
//   keys    0 1 8 9    2 3 10 11    4 5 12 13    6 7 14 15
//
// A thread takes 16 keys by 8 columns, and a block has a thread for each column of a padded head.
__device__ __forceinline__ void transpose_values(const CopyParams &p, Tile tile) {
  const Attention &a = p.attention;
  const TensorCopy &copy = p.copies[2];
  grid_dependency_sync(tile.pdl);
  if (threadIdx.x == 0 && tile.x == 0 && tile.y == 0) reset_amax(a);
  const TileCoord coord = tile_coord(a, copy.tiling, a.keys, tile.x);
  const Span span = span_of(a.keys, coord.sequence);
  const int col = threadIdx.x / 64 * 64 + threadIdx.x % 8 * 8;
  if (coord.first_row >= span.length || col >= a.value_dim) return;
  const int key = threadIdx.x / 8 % 8 * 16;
  const int count = span.length - coord.first_row - key;
  const uint8_t *from = address_of(a.v, coord.sequence, coord.first_head, span.start + coord.first_row + key) + col;
  uint8_t *to = copy.to.base + (tile.x * a.value_dim + col) * TRANSPOSED_KEYS + key;
  uint2 vecs[16];
#pragma unroll
  for (int i = 0; i < 16; ++i, from += a.v.pitches[2]) ptx::ld_global_no_allocate(vecs[i], from, i < count);
#pragma unroll
  for (int c = 0; c < 8; ++c) {
    const auto two = [&](int i) {
      return __byte_perm(c < 4 ? vecs[i].x : vecs[i].y, c < 4 ? vecs[i + 1].x : vecs[i + 1].y,
                         c % 4 < 2 ? 0x5140 : 0x7362);
    };
    const auto four = [&](int i) { return __byte_perm(two(i), two(i + 8), c % 2 ? 0x7632 : 0x5410); };
    ptx::st_global_v4(to + c * TRANSPOSED_KEYS, {four(0), four(2), four(4), four(6)});
  }
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, CopyParams, COPY_THREADS, 6) { widen<T>(p, this_tile(first)); }
MXP_FOR_HALVES(MXP_DEFINE, widen)
MXP_KERNEL(transpose, CopyParams, COPY_THREADS, 4) { transpose_values(p, this_tile(first)); }

}  // namespace mxp
