// Quantizes formats whose blocks run over the flattened matrix: a scale from each block's largest magnitude, and for
// each value the nearest code under that scale.
//
// A block of threads takes a stretch of 8192 values, and a thread two pieces of 16, which stay in registers between the
// two steps. Reading the input bounds the speed, with instruction issue close behind.

#include "ptx/global.cuh"
#include "quantize/encoders.cuh"

namespace mxp {

// Stores the first `bytes` of a piece's words, or with `whole` all of them at once.
template <int kWords>
__device__ __forceinline__ void store_codes(uint8_t *to, const uint32_t (&words)[kWords], bool whole, int bytes) {
  if (whole) {
    if constexpr (kWords == 2) ptx::st_global_v2(to, {words[0], words[1]});
    if constexpr (kWords == 4) ptx::st_global_v4(to, {words[0], words[1], words[2], words[3]});
    return;
  }
#pragma unroll
  for (int i = 0; i < 4 * kWords; ++i) {
    if (i < bytes) to[i] = words[i / 4] >> 8 * (i % 4);
  }
}

template <class T, class Encoder>
__device__ __forceinline__ void quantize(const BlocksParams &p, Tile tile) {
  constexpr int kPerByte = 8 / Encoder::kBits, kPerWord = 4 * kPerByte;
  ptx::griddepcontrol_wait();
  Stored<T> pieces[QUANTIZE_UNROLL];
  const bool whole = load_stretch(p.source, tile, pieces);
  const Encoder encoder(p);
  const int64_t expert = tile.y, start = tile.x * kStretch;
  const int count = min(p.source.rows * p.source.cols - start, int64_t{kStretch});
  const float scalar = p.scalar.base ? *part<float>(p.scalar, expert) : 0.0f;

  Values values;
  uint32_t largest[QUANTIZE_UNROLL];
#pragma unroll
  for (int u = 0; u < QUANTIZE_UNROLL; ++u) {
    // Only nested absmax values, which go from f32 to int8, have an offset.
    if constexpr (std::is_same_v<Encoder, TableIndices> && std::is_same_v<T, f32>) {
      pieces[u].widen_into(values);
#pragma unroll
      for (int i = 0; i < QUANTIZE_PIECE; ++i) values[i] = piece_offset(u) + i < count ? values[i] - scalar : 0.0f;
      pieces[u].assign(values);
    }
    largest[u] = pieces[u].largest();
  }
  static_assert(QUANTIZE_PIECE == 1 << 4);
  share_largest(largest, p.block_shift - 4);

  uint8_t *data = part<uint8_t>(p.data, expert) + tile.x * (kStretch / kPerByte);
  uint8_t *scales = part<uint8_t>(p.scales, expert) + (start >> p.block_shift) * sizeof(typename Encoder::Scale);
#pragma unroll
  for (int u = 0; u < QUANTIZE_UNROLL; ++u) {
    const int offset = piece_offset(u), block = offset >> p.block_shift;
    pieces[u].widen_into(values);
    Encoder::scale(p, values, largest[u], {block << p.block_shift == offset && offset < count, scales, block, scalar});
    uint32_t words[QUANTIZE_PIECE / kPerWord] = {};
#pragma unroll
    for (int i = 0; i < QUANTIZE_PIECE; ++i) {
      words[i / kPerWord] += encoder.code(p, values[i]) << Encoder::kBits * (i % kPerWord ^ Encoder::kSwap);
    }
    store_codes(data + offset / kPerByte, words, whole, (count - offset + kPerByte - 1) / kPerByte);
  }
}

#define MXP_DEFINE(T, name, Encoder)                                               \
  MXP_KERNEL(name##_##T, BlocksParams, QUANTIZE_THREADS, sizeof(T) == 2 ? 4 : 3) { \
    quantize<T, Encoder>(p, this_tile(first));                                     \
  }
MXP_FOR_FLOATS(MXP_DEFINE, quantize_nf4, AbsmaxNibbles<false>)
MXP_FOR_FLOATS(MXP_DEFINE, quantize_fp4, AbsmaxNibbles<true>)
MXP_FOR_FLOATS(MXP_DEFINE, quantize_e2m1, E2M1Nibbles)
MXP_FOR_FLOATS(MXP_DEFINE, quantize_int8, TableIndices)

}  // namespace mxp
