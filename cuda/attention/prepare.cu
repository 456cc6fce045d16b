// What comes before attention: resetting the amax values, and the copies that Hopper's kernels need of inputs that they
// cannot take as they are. Memory bounds the speed.

#include "attention/values.cuh"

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
  ptx::await_earlier_kernels();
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
    const Encoding encoding = is_q ? a.q_encoding : a.kv_encoding;
    const uint4 near = fetch_eight<T>(source, encoding, from, col, a.head_dim), far = fetch_eight<T>(source, encoding, from, col + 64, a.head_dim);
    ptx::store_16_bytes(to + 2 * col, near);
    if (col + 64 < a.head_dim) ptx::store_16_bytes(to + 2 * (col + 64), far);
  }
}
static_assert(COPY_THREADS == 8 * WIDENED_TOKENS);

// FP8 tensor cores need values with their keys adjacent. Block b writes tile b, of `[head_dim, TRANSPOSED_KEYS]`, with zeros
// after a sequence's end. In each 16 the keys go 0 1 8 9 2 3 10 11 and so on, as a lane's scores do. A thread takes 16
// keys by 4 columns.
__device__ __forceinline__ void transpose_values(const CopyParams &p, Tile tile) {
  const Attention &a = p.attention;
  const Duplicate &copy = p.copies[2];
  ptx::await_earlier_kernels();
  reset_peaks(a, tile);
  const Place place = place_of(a, copy.cut, a.keys, tile.x);
  const Span span = span_of(a.keys, place.sequence);
  if (place.first_row >= span.length) return;
  const int key = threadIdx.x / 8 % 8 * 16, count = span.length - place.first_row - key;
  const uint8_t *from = address_of(a.v, place.sequence, place.first_head, span.start + place.first_row + key);
  uint8_t *to = copy.to.base + tile.x * a.head_dim * TRANSPOSED_KEYS + key;
#pragma unroll 1
  for (int col = threadIdx.x / 64 * 32 + threadIdx.x % 8 * 4; col < a.head_dim; col += COPY_THREADS / 2) {
    uint32_t words[16], lines[4][4];
    const uint8_t *at = from + col;
#pragma unroll
    for (int i = 0; i < 16; ++i, at += a.v.pitches[2]) words[i] = ptx::load_unsigned(at, i < count ? 2 : -1);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int pair = i / 2 * 2, halves = i % 2 ? 0x7362 : 0x5140;
      const uint32_t near = __byte_perm(words[pair], words[pair + 1], halves), far = __byte_perm(words[pair + 8], words[pair + 9], halves);
      lines[i % 2 * 2][i / 2] = __byte_perm(near, far, 0x5410), lines[i % 2 * 2 + 1][i / 2] = __byte_perm(near, far, 0x7632);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) ptx::store_16_bytes(to + (col + i) * TRANSPOSED_KEYS, {lines[i][0], lines[i][1], lines[i][2], lines[i][3]});
  }
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, CopyParams, COPY_THREADS, 6) { widen<T>(p, this_tile(first)); }
MXP_FOR_HALVES(MXP_DEFINE, widen)
MXP_KERNEL(transpose, CopyParams, COPY_THREADS, 3) { transpose_values(p, this_tile(first)); }

}  // namespace mxp
