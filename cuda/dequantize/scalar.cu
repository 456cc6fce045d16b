// out[e, r, c] = T(meaning(code) * scale(block)), for any weight, view and alignment, one value at a time.
//
// A thread takes four values of a tile, and a warp's are adjacent. Index arithmetic bounds the speed.

#include "dequantize/tiling.cuh"

namespace mxp {

template <class T>
__device__ __forceinline__ void dequantize(const DequantizeParams &p, Tile tile) {
  __shared__ Codebook codebook;
  ptx::griddepcontrol_wait();
  codebook.fill(p.weight);
  const Pieces<T, 1> pieces(p, tile);
  if (!pieces.has(0, 1)) return;
  int64_t rows[DEQUANTIZE_UNROLL], cols[DEQUANTIZE_UNROLL];
  float values[DEQUANTIZE_UNROLL];
#pragma unroll
  for (int u = 0; u < DEQUANTIZE_UNROLL; ++u) {
    rows[u] = pieces.row(pieces.has(u, 1) ? u : 0);
    cols[u] = pieces.col(pieces.has(u, 1) ? u : 0);
  }
  pieces.matrix.read_values(codebook, rows, cols, values);
#pragma unroll
  for (int u = 0; u < DEQUANTIZE_UNROLL; ++u) {
    if (pieces.has(u, 1)) *pieces.out(u) = narrow<T>(values[u]);
  }
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, DequantizeParams, DEQUANTIZE_THREADS, 4) { dequantize<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, dequantize_scalar)

}  // namespace mxp
