// compressed-tensors' int-quantized weights: signed bytes, with a scale and perhaps a zero point for each tile.
#pragma once

#include "format/common/integers.cuh"
#include "format/common/planar.cuh"

namespace mxp::format {

struct CtInt8 : Integers<CtInt8> {
  template <int N>
  static __device__ __forceinline__ uint2 codes(const Matrix &matrix, Position at) {
    Chunk chunk = {};
    load_codes<N>(matrix.data() + at.index, chunk);
    return {chunk.words[0] ^ kSignBits, chunk.words[1] ^ kSignBits};
  }

  template <int N>
  static __device__ __forceinline__ StoredScales stored(const Matrix &matrix, Position at) {
    const WeightParams &p = matrix.p;
    const int64_t tile =
        tile_row_of<N>(p, p.row_offset + at.row) * p.scale_cols + group_of<N>(matrix, p.col_offset + at.col);
    const int zero_point = p.zeros ? static_cast<int8_t>(matrix.zeros()[tile]) : 0;
    return {float_bits(matrix.scales(), tile, p.scale_dtype), 128 + zero_point};
  }
};

}  // namespace mxp::format
