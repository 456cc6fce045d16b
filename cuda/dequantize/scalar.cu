// out[e, r, c] = T(meaning(code) * scale(block)), for any weight, view and alignment, one value at a time.
//
// A thread takes four values of a tile, and a warp's are adjacent. Bound by index arithmetic.

#include "dequantize/tiling.cuh"

namespace mxp {

template <class T, class Format>
__device__ __forceinline__ void dequantize(const DequantizeParams &p, Tile tile) {
  __shared__ Codebook codebook;
  ptx::griddepcontrol_wait();
  codebook.fill(p.weight);
  const ThreadChunks<T, 1> mine(p, tile);
  if (!mine.has(0, 1)) return;
  Position at[DEQUANTIZE_UNROLL];
  float values[DEQUANTIZE_UNROLL];
#pragma unroll
  for (int u = 0; u < DEQUANTIZE_UNROLL; ++u) at[u] = mine.position(mine.has(u, 1) ? u : 0);
  read_values<Format>(mine.matrix, codebook, at, values);
#pragma unroll
  for (int u = 0; u < DEQUANTIZE_UNROLL; ++u) {
    if (mine.has(u, 1)) *mine.out(u) = narrow<T>(values[u]);
  }
}

#define MXP_DEFINE(T, name, Format)                                                     \
  MXP_KERNEL(dequantize_scalar_##name##_##T, DequantizeParams, DEQUANTIZE_THREADS, 4) { \
    dequantize<T, Format>(p, this_tile(first));                                         \
  }
#define MXP_DEFINE_FORMAT(name, Format, tag) MXP_FOR_FLOATS(MXP_DEFINE, name, Format)
MXP_FOR_FORMATS(MXP_DEFINE_FORMAT)

}  // namespace mxp
