// compressed-tensors' pack-quantized integers: row-major fields that are offset by half their range.
#pragma once

#include "format/common/integers.cuh"

namespace mxp::format {

template <int kWidth>
struct CtPackedLayout : PackedIntegers<CtPackedLayout<kWidth>, kWidth> {
  using FourBits = CtPackedLayout<4>;

  template <int N>
  static __device__ __forceinline__ uint2 codes(const Matrix &matrix, Position at) {
    const WeightParams &p = matrix.p;
    const uint32_t *row = reinterpret_cast<const uint32_t *>(matrix.data()) + (p.row_offset + at.row) * p.row_words;
    return load_fields<N, kWidth>([&](int64_t word) { return row[word]; }, p.col_offset + at.col,
                                  CtPackedLayout::bits(p));
  }

  // Zero points in words are packed along N, with the codes' offset. Those in bytes are signed.
  template <int N>
  static __device__ __forceinline__ StoredScales of_group(const Matrix &matrix, int64_t row, int64_t group) {
    const WeightParams &p = matrix.p;
    const int64_t tile_row = tile_row_of<N>(p, row);
    const int64_t tile = tile_row * p.scale_cols + group;
    int zero = p.zero;
    if (p.zero_dtype == DType::I8) {
      zero += static_cast<int8_t>(matrix.zeros()[tile]);
    } else if (p.zero_dtype == DType::I32) {
      const uint32_t *column = reinterpret_cast<const uint32_t *>(matrix.zeros()) + group;
      zero = load_fields<1, kWidth>([&](int64_t word) { return column[word * p.scale_cols]; }, tile_row,
                                    CtPackedLayout::bits(p))
                 .x;
    }
    return {float_bits(matrix.scales(), tile, p.scale_dtype), zero};
  }
};

using CtPacked = CtPackedLayout<0>;

}  // namespace mxp::format
