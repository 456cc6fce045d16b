// out[e, r, c] = T(meaning(code) * scale(block)), for any weight, view and alignment, one value at a time.
//
// A thread takes four values of a tile, and a warp's are adjacent. Bound by index arithmetic.

#include "dequantize/tiling.cuh"

namespace mxp {

template <class Format>
__device__ __forceinline__ void dequantize(const DequantizeParams &p, Tile tile) {
  __shared__ Codebook codebook;
  grid_dependency_sync(tile.pdl);
  const bool has_rows = p.weight_rows > 0;
  if (has_rows) codebook.fill(p.weight);
  const ThreadChunks<1> mine(p, tile);
  if (!mine.has(0, 1)) return;
  Position at[DEQUANTIZE_UNROLL];
  float values[DEQUANTIZE_UNROLL];
#pragma unroll
  for (int u = 0; u < DEQUANTIZE_UNROLL; ++u) at[u] = mine.position(mine.has(u, 1) ? u : 0);
  if (has_rows) read_values<Format>(mine.matrix, codebook, at, values);
#pragma unroll
  for (int u = 0; u < DEQUANTIZE_UNROLL; ++u) {
    if (!mine.has(u, 1)) continue;
    const float value = mine.is_missing(u) ? 0.0f : values[u];
    if (p.out_dtype == DType::F32) *mine.out<f32>(u) = value;
    if (p.out_dtype == DType::F16) *mine.out<f16>(u) = narrow<f16>(value);
    if (p.out_dtype == DType::BF16) *mine.out<bf16>(u) = narrow<bf16>(value);
  }
}

#define MXP_DEFINE(name, Format, tag)                                             \
  MXP_KERNEL(dequantize_scalar_##name, DequantizeParams, DEQUANTIZE_THREADS, 2) { \
    dequantize<Format>(p, this_tile(first));                                      \
  }
MXP_FOR_FORMATS(MXP_DEFINE)

}  // namespace mxp
