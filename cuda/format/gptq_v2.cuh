// GPTQ's second version: codes packed along K and zero points along N, in transposed planes.
#pragma once

#include "format/common/integers.cuh"

namespace mxp::format {

// With kLessOne, zero points are stored as gptq.cuh says.
template <bool kLessOne>
struct GptqLayout : Integers<GptqLayout<kLessOne>> {
  static constexpr bool kMayHaveGroupIndex = true;

  template <int N>
  static __device__ __forceinline__ uint2 codes(const Matrix &matrix, Position at) {
    const WeightParams &p = matrix.p;
    const uint32_t *column = reinterpret_cast<const uint32_t *>(matrix.data()) + p.row_offset + at.row;
    return load_fields<N>([&](int64_t word) { return column[word * p.row_words]; }, p.col_offset + at.col, p.bits);
  }

  template <int N>
  static __device__ __forceinline__ StoredScales stored(const Matrix &matrix, Position at) {
    const WeightParams &p = matrix.p;
    const int64_t row = p.row_offset + at.row;
    const int64_t group = group_of<N>(matrix, p.col_offset + at.col);
    const uint32_t *zeros =
        reinterpret_cast<const uint32_t *>(matrix.zeros()) + group * ((p.stored_rows * p.bits + 31) >> 5);
    const uint32_t ones = !kLessOne || p.bits == 3 ? 0
                          : p.bits == 2            ? 0x55555555
                          : p.bits == 4            ? 0x11111111
                                                   : 0x01010101;
    const int zero = load_fields<1>([&](int64_t word) { return zeros[word] + ones; }, row, p.bits).x;
    const uint32_t scale = float_bits(matrix.scales(), group * p.stored_rows + row, p.scale_dtype);
    return {scale, kLessOne && p.bits == 3 ? (zero + 1) & 7 : zero};
  }
};

using GptqV2 = GptqLayout<false>;

}  // namespace mxp::format
