// What comes before attention: resetting the amax values, and the copies that Hopper's kernels need of inputs that they
// cannot take as they are. Memory bounds the speed.

#include "attention/values.cuh"
#include "ptx/global.cuh"

namespace mxp {

__device__ __forceinline__ void reset_peaks(const Attention &a, Tile tile) {
  if (threadIdx.x != 0 || tile.x != 0 || tile.y != 0) return;
  if (a.amax_s) *a.amax_s = 0;
  if (a.amax_o) *a.amax_o = 0;
}

__device__ __forceinline__ Place place_of(const Attention &a, const Cut &cut, const Lengths &axis, int64_t block) {
  const int64_t run = take_multiples(block, cut.tiles);
  return Place::of(cut, axis, a.sequences, run, block);
}

// Copies q, k or v, by tile.y, to aligned heads of T. A block takes WIDENED_TOKENS tokens of one head. Keys that no
// query sees, and those of missing pages, become zeros.
template <class T>
__device__ __forceinline__ void widen(const CopyParams &p, Tile tile) {
  const Attention &a = p.attention;
  ptx::griddepcontrol_wait();
  reset_peaks(a, tile);
  const Duplicate &copy = p.copies[tile.y];
  if (tile.x >= copy.blocks) return;
  const bool is_q = tile.y == 0;
  const Tensor &source = is_q ? a.q : tile.y == 1 ? a.k : a.v;
  const Lengths &axis = is_q ? a.queries : a.keys;
  const Place place = place_of(a, copy.cut, axis, tile.x);
  const Span span = span_of(axis, place.sequence);
  const int64_t token = place.first_row + threadIdx.x / 8;
  if (token >= span.length) return;
  const uint8_t *from = address_of(source, place.sequence, place.first_head, span.start + token);
  if (!is_q) {
    const bool seen = token >= span.length - span_of(a.queries, place.sequence).length - a.behind;
    from = Slot::of(a.paging, place.sequence, span.start, token, seen).in(a, source, place.first_head);
  }
  uint8_t *to = address_of(copy.to, place.sequence, place.first_head, span.start + token);
#pragma unroll 1
  for (int col = threadIdx.x % 8 * 8; col < a.head_dim; col += 128) {
    const DType dtype = is_q ? a.q_dtype : a.kv_dtype;
    const uint4 near = fetch_eight<T>(source, dtype, from, col, a.head_dim),
                far = fetch_eight<T>(source, dtype, from, col + 64, a.head_dim);
    ptx::st_global_v4(to + 2 * col, near);
    if (col + 64 < a.head_dim) ptx::st_global_v4(to + 2 * (col + 64), far);
  }
}
static_assert(COPY_THREADS == 8 * WIDENED_TOKENS);

// FP8 tensor cores need values with their keys adjacent. Block b writes tile b, of `[head_dim, TRANSPOSED_KEYS]`, with
// zeros after a sequence's end. In each 16 the keys go 0 1 8 9 2 3 10 11 and so on, as a lane's scores do. A thread
// takes 16 keys by 8 columns, and a block has a thread for each column of a padded head.
__device__ __forceinline__ void transpose_values(const CopyParams &p, Tile tile) {
  const Attention &a = p.attention;
  const Duplicate &copy = p.copies[2];
  ptx::griddepcontrol_wait();
  reset_peaks(a, tile);
  const Place place = place_of(a, copy.cut, a.keys, tile.x);
  const Span span = span_of(a.keys, place.sequence);
  const int col = threadIdx.x / 64 * 64 + threadIdx.x % 8 * 8;
  if (place.first_row >= span.length || col >= a.head_dim) return;
  const int key = threadIdx.x / 8 % 8 * 16, count = span.length - place.first_row - key;
  const uint8_t *from = address_of(a.v, place.sequence, place.first_head, span.start + place.first_row + key) + col;
  uint8_t *to = copy.to.base + (tile.x * a.head_dim + col) * TRANSPOSED_KEYS + key;
  uint2 runs[16];
#pragma unroll
  for (int i = 0; i < 16; ++i, from += a.v.pitches[2]) ptx::ld_global_no_allocate(runs[i], from, i < count);
#pragma unroll
  for (int line = 0; line < 8; ++line) {
    const auto two = [&](int i) {
      return __byte_perm(line < 4 ? runs[i].x : runs[i].y, line < 4 ? runs[i + 1].x : runs[i + 1].y,
                         line % 4 < 2 ? 0x5140 : 0x7362);
    };
    const auto four = [&](int i) { return __byte_perm(two(i), two(i + 8), line % 2 ? 0x7632 : 0x5410); };
    ptx::st_global_v4(to + line * TRANSPOSED_KEYS, {four(0), four(2), four(4), four(6)});
  }
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, CopyParams, COPY_THREADS, 6) { widen<T>(p, this_tile(first)); }
MXP_FOR_HALVES(MXP_DEFINE, widen)
MXP_KERNEL(transpose, CopyParams, COPY_THREADS, 4) { transpose_values(p, this_tile(first)); }

}  // namespace mxp
