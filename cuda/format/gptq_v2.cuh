// GPTQ's second version: codes packed along K and zero points along N, in transposed planes.
#pragma once

#include "format/common/integers.cuh"

namespace mxp::format {

// With kLessOne, zero points are stored as gptq.cuh says.
template <bool kLessOne, int kWidth = 0>
struct GptqLayout : PackedIntegers<GptqLayout<kLessOne, kWidth>, kWidth> {
  using FourBits = GptqLayout<kLessOne, 4>;

  template <int N>
  static __device__ __forceinline__ uint2 codes(const Matrix &matrix, Position at) {
    const WeightParams &p = matrix.p;
    const uint32_t *column = reinterpret_cast<const uint32_t *>(matrix.data()) + p.row_offset + at.row;
    const auto word = [&](int64_t index) { return column[index * p.row_words]; };
    return load_fields<N, kWidth>(word, p.col_offset + at.col, GptqLayout::bits(p));
  }

  template <int N>
  static __device__ __forceinline__ StoredScales of_group(const Matrix &matrix, int64_t row, int64_t group) {
    const WeightParams &p = matrix.p;
    const int bits = GptqLayout::bits(p);
    const uint32_t *zeros =
        reinterpret_cast<const uint32_t *>(matrix.zeros()) + group * ((p.stored_rows * bits + 31) >> 5);
    const uint32_t ones = !kLessOne || bits == 3 ? 0 : bits == 2 ? 0x55555555 : bits == 4 ? 0x11111111 : 0x01010101;
    const int zero = load_fields<1, kWidth>([&](int64_t word) { return zeros[word] + ones; }, row, bits).x;
    const uint32_t scale = float_bits(matrix.scales(), group * p.stored_rows + row, p.scale_dtype);
    return {scale, kLessOne && bits == 3 ? (zero + 1) & 7 : zero};
  }
};

using GptqV2 = GptqLayout<false>;

}  // namespace mxp::format
