// Quantizes formats whose blocks run over the flattened matrix: a scale from each block's largest magnitude, and for
// each value the nearest code under that scale.
//
// A CTA takes 8192 adjacent values, and a thread two chunks of 16, which stay in registers between the
// two steps. Bound by memory bandwidth, with instruction issue close behind. An encoder with a table is slow to
// set up, so its CTAs take `spans_per_cta` such spans in turn. One with a tensor scale takes aligned input as
// second_pass.cuh says.

#include "format/registry.cuh"
#include "ptx/global.cuh"
#include "quantize/interleaved.cuh"
#include "quantize/second_pass.cuh"
#include "quantize/source.cuh"

namespace mxp {

template <class T, class Encoder>
__device__ __forceinline__ void quantize_span(const BlocksParams &p, Tile tile, const Encoder &encoder,
                                              PackedChunk<T> (&chunks)[QUANTIZE_UNROLL]) {
  constexpr int kPerByte = 8 / Encoder::kBits;
  constexpr int kPerWord = 4 * kPerByte;
  const int64_t expert = tile.y;
  const int64_t start = tile.x * kValuesPerCta;
  const int count = min(p.source.rows * p.source.cols - start, int64_t{kValuesPerCta});
  const float tensor_scale = p.tensor_scale.base ? *of_expert<float>(p.tensor_scale, expert) : 1.0f;
  const float mean = p.offset.base ? *of_expert<float>(p.offset, expert) : 0.0f;

  // Each block's absmax.
  float values[QUANTIZE_CHUNK];
  uint32_t absmax[QUANTIZE_UNROLL];
#pragma unroll
  for (int u = 0; u < QUANTIZE_UNROLL; ++u) {
    // Only nested scales, which come as f32, have an offset.
    if constexpr (Encoder::kHasTable && std::is_same_v<T, f32>) {
      chunks[u].widen_into(values);
#pragma unroll
      for (int i = 0; i < QUANTIZE_CHUNK; ++i) values[i] = chunk_offset(u) + i < count ? values[i] - mean : 0.0f;
      chunks[u].assign(values);
    }
    absmax[u] = chunks[u].absmax();
  }
  static_assert(QUANTIZE_CHUNK == 1 << 4);
  group_reduce_max(absmax, p.block_shift - 4);

  // Scale, encode and store.
  uint8_t *data = of_expert<uint8_t>(p.data, expert) + tile.x * (kValuesPerCta / kPerByte);
  uint8_t *scales = of_expert<uint8_t>(p.scales, expert) + (start >> p.block_shift) * sizeof(typename Encoder::Scale);
#pragma unroll
  for (int u = 0; u < QUANTIZE_UNROLL; ++u) {
    const int offset = chunk_offset(u);
    const int block = offset >> p.block_shift;
    chunks[u].widen_into(values);
    const bool leader = block << p.block_shift == offset && offset < count;
    Encoder::scale(p.encoder, values, absmax[u], {leader, scales, block, tensor_scale});
    uint32_t words[QUANTIZE_CHUNK / kPerWord];
#pragma unroll
    for (int w = 0; w < QUANTIZE_CHUNK / kPerWord; ++w) words[w] = encoder.word(p.encoder, values + w * kPerWord);
    store_chunk(data + offset / kPerByte, words, (count + kPerByte - 1) / kPerByte - offset / kPerByte);
  }
}

// Starts a span on its way to L2, a part for each warp.
template <class T>
__device__ __forceinline__ void prefetch_span(const Source &source, Tile tile) {
  constexpr int kPart = kValuesPerCta / kWarps;
  const int64_t at = tile.x * kValuesPerCta + threadIdx.x / 32 * kPart;
  const T *part = reinterpret_cast<const T *>(source.values) + tile.y * source.expert_stride + at;
  if (threadIdx.x % 32 == 0 && source.vectors && at + kPart <= source.rows * source.cols)
    ptx::prefetch_l2_range(part, part + kPart);
}

template <class T, class Encoder>
__device__ __forceinline__ void quantize(const BlocksParams &p, Tile tile) {
  static_assert(QUANTIZE_THREADS == format::kEncoderThreads);
  if constexpr (Encoder::kHasTensorScale) {
    if (p.source.vectors) return quantize_second_pass<T, Encoder>(p, tile);
  }
  PackedChunk<T> chunks[QUANTIZE_UNROLL];
  if constexpr (Encoder::kInterleaved) {
    quantize_interleaved<T, Encoder>(p, tile);
  } else if constexpr (Encoder::kHasTable) {
    tile.x *= p.spans_per_cta;
    const int64_t end = min(tile.x + p.spans_per_cta, (p.source.rows * p.source.cols - 1) / kValuesPerCta + 1);
    prefetch_span<T>(p.source, tile);
    grid_dependency_sync(tile.pdl);
    const Encoder encoder(p.encoder);
#pragma unroll 1
    for (; tile.x < end; ++tile.x) {
      load_chunks(p.source, tile, chunks, chunk_offset);
      if (tile.x + 1 < end) prefetch_span<T>(p.source, {tile.x + 1, tile.y});
      quantize_span(p, tile, encoder, chunks);
      release_reduction(p.block_shift - 4);
    }
  } else {
    grid_dependency_sync(tile.pdl);
    load_chunks(p.source, tile, chunks, chunk_offset);
    quantize_span(p, tile, Encoder(p.encoder), chunks);
  }
}

#define MXP_DEFINE(T, name, Format)                                 \
  MXP_KERNEL(quantize_##name##_##T, BlocksParams, QUANTIZE_THREADS, \
             sizeof(T) == 2 ? HALF_CTAS_PER_SM : F32_CTAS_PER_SM) { \
    quantize<T, Format::Encoder>(p, this_tile(first));              \
  }
#define MXP_DEFINE_FORMAT(name, Format, tag) MXP_FOR_FLOATS(MXP_DEFINE, name, Format)
MXP_FOR_BLOCK_ENCODERS(MXP_DEFINE_FORMAT)

}  // namespace mxp
