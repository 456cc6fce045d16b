// Quantizes aligned input to a format with a tensor scale, whose blocks are single chunks.
//
// Blocks this small leave little time for anything but their own arithmetic. So the CTAs are persistent, and a thread
// loads its next block before it encodes this one. Bound by memory bandwidth.
#pragma once

#include "quantize/source.cuh"

namespace mxp {

template <class T, class Encoder>
__device__ __forceinline__ void quantize_second_pass(const BlocksParams &p, Tile tile) {
  const int64_t count = p.source.rows * p.source.cols / QUANTIZE_CHUNK;
  const uint32_t stride = gridDim.x * QUANTIZE_THREADS;
  const int64_t first = tile.x * QUANTIZE_THREADS + threadIdx.x;
  const T *from =
      reinterpret_cast<const T *>(p.source.values) + tile.y * p.source.expert_stride + first * QUANTIZE_CHUNK;
  uint2 *codes = of_expert<uint2>(p.data, tile.y) + first;
  uint8_t *scale = of_expert<uint8_t>(p.scales, tile.y) + first;
  int blocks = (count - first + stride - 1) / stride;
  grid_dependency_sync(tile.pdl);
  if (blocks == 0) return;

  const float tensor_scale = *of_expert<float>(p.tensor_scale, tile.y);
  PackedChunk<T> next;
  next.load(from);
#pragma unroll 1
  for (; blocks > 0; --blocks, codes += stride, scale += stride) {
    const PackedChunk<T> chunk = next;
    from += size_t{stride} * QUANTIZE_CHUNK;
    if (blocks > 1) next.load(from);
    ptx::st_global_v2(codes, Encoder::template encode<T>(p.encoder, chunk.vectors, {true, scale, 0, tensor_scale}));
  }
}

}  // namespace mxp
