// out[e, r, c] = T(meaning(code) * scale(block)), for quantized weights, 16 bytes of output at a time.
//
// A piece is the 4 or 8 values of one store. A thread loads the codes and scales of four pieces before it decodes any,
// and a warp's stores are contiguous. Writing the output bounds the speed.
//
// The planner guarantees that every piece is aligned in the data and the output, and lies in one block, and that
// the sides of FP8 tiles divide by shifting.

#include "dequantize/tiling.cuh"
#include "ptx/global.cuh"

namespace mxp {

// Decodes kCount pieces, from piece `first` on. Only a single piece may be short, with `values` values.
template <bool kNibbles, int kCount, class T, int kValues>
__device__ __forceinline__ void decode(const Pieces<T, kValues> &pieces, const Codebook &codebook, int first,
                                       int values) {
  const Matrix &matrix = pieces.matrix;
  PackedCodes<kValues, kNibbles> codes[kCount];
  int64_t blocks[kCount];
  float scales[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (values == kValues) {
      codes[i].load(matrix.data(), pieces.index(first + i));
    } else {
      codes[i].load_first(matrix.data(), pieces.index(first + i), values);
    }
    blocks[i] = pieces.index(first + i) >> matrix.p.block_shift;
  }
  if (!kNibbles && matrix.p.codes == Codes::E4M3) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) blocks[i] = matrix.tile_by_shifts(pieces.row(first + i), pieces.col(first + i));
  }
  matrix.read_scales(blocks, scales);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    float decoded[kValues];
    codes[i].decode(codebook, matrix.p.codes, scales[i], decoded);
    T *out = pieces.out(first + i);
    if (values == kValues) {
      ptx::st_global_v4(out, pack_vec<T>(decoded));
      continue;
    }
#pragma unroll
    for (int v = 0; v < kValues; ++v) {
      if (v < values) out[v] = narrow<T>(decoded[v]);
    }
  }
}

template <class T, bool kNibbles>
__device__ __forceinline__ void dequantize(const DequantizeParams &p, Tile tile) {
  constexpr int kValues = kVecSize<T>;
  __shared__ Codebook codebook;
  ptx::griddepcontrol_wait();
  codebook.fill(p.weight);
  const Pieces<T, kValues> pieces(p, tile);
  if (pieces.has(DEQUANTIZE_UNROLL - 1, kValues))
    return decode<kNibbles, DEQUANTIZE_UNROLL>(pieces, codebook, 0, kValues);
#pragma unroll 1
  for (int u = 0; u < DEQUANTIZE_UNROLL && pieces.has(u, 1); ++u) {
    decode<kNibbles, 1>(pieces, codebook, u, min(p.shape.cols - pieces.col(u), int64_t{kValues}));
  }
}

#define MXP_DEFINE(T, name, nibbles) \
  MXP_KERNEL(name##_##T, DequantizeParams, DEQUANTIZE_THREADS, 5) { dequantize<T, nibbles>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, dequantize_nibbles, true)
MXP_FOR_FLOATS(MXP_DEFINE, dequantize_bytes, false)

}  // namespace mxp
