// Quantizes formats that store each block of 32 as an f16 scale and then its codes.
//
// A thread takes a block. Blocks are aligned only to 2 bytes, so a CTA gathers its 256 in shared memory, and stores
// them as vectors. Two blocks are a whole number of words:
//
//   | scale, codes | codes ... | codes, scale | codes ... |
//     even block                         odd block
#pragma once

#include "quantize/source.cuh"

namespace mxp {

template <class T, class Encoder>
__device__ __forceinline__ void quantize_interleaved(const BlocksParams &p, Tile tile) {
  constexpr int kBlockValues = QUANTIZE_UNROLL * QUANTIZE_CHUNK;
  constexpr int kBlockBytes = 2 + 4 * Encoder::kWords;
  constexpr int kCtaBytes = QUANTIZE_THREADS * kBlockBytes;
  static_assert(kBlockValues == 32);
  __shared__ alignas(16) uint8_t staged[kCtaBytes];
  grid_dependency_sync(tile.pdl);

  // Load and encode.
  PackedChunk<T> chunks[QUANTIZE_UNROLL];
  load_chunks(p.source, tile, chunks, [](int u) -> int { return threadIdx.x * kBlockValues + u * QUANTIZE_CHUNK; });
  float values[kBlockValues];
  format::Extremes extremes = {};
#pragma unroll
  for (int u = 0; u < QUANTIZE_UNROLL; ++u) {
    chunks[u].widen_into(values + u * QUANTIZE_CHUNK);
    extremes.include(chunks[u].extremes());
  }
  const auto block = Encoder::encode(values, extremes);

  // Stage.
  const bool odd = threadIdx.x % 2;
  uint8_t *own = staged + threadIdx.x * kBlockBytes;
  uint32_t *words = reinterpret_cast<uint32_t *>(own + (odd ? 2 : 0));
  uint32_t previous = block.scale << 16;
#pragma unroll
  for (int w = 0; w < Encoder::kWords; ++w) {
    words[w] = __funnelshift_rc(previous, block.codes[w], odd ? 32 : 16);
    previous = block.codes[w];
  }
  *reinterpret_cast<uint16_t *>(own + (odd ? 0 : kBlockBytes - 2)) = odd ? block.scale : previous >> 16;
  __syncthreads();

  // Store.
  const int count = min(p.source.rows * p.source.cols - tile.x * kValuesPerCta, int64_t{kValuesPerCta});
  const int bytes = count / kBlockValues * kBlockBytes;
  uint8_t *data = of_expert<uint8_t>(p.data, tile.y) + tile.x * kCtaBytes;
  const int in_vectors = reinterpret_cast<uintptr_t>(data) % 16 == 0 ? bytes & ~15 : 0;
#pragma unroll 1
  for (int at = 16 * threadIdx.x; at < in_vectors; at += 16 * QUANTIZE_THREADS)
    ptx::st_global_v4(data + at, *reinterpret_cast<const uint4 *>(staged + at));
#pragma unroll 1
  for (int at = in_vectors + threadIdx.x; at < bytes; at += QUANTIZE_THREADS) data[at] = staged[at];
}

}  // namespace mxp
