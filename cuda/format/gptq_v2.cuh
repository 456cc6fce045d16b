// GPTQ's second version: codes packed along K and zero points along N, in transposed planes.
#pragma once

#include "format/common/integers.cuh"

namespace mxp::format {

// With kLessOne, zero points are stored as gptq.cuh says.
template <bool kLessOne, int kWidth = 0>
struct GptqLayout : PackedIntegers<GptqLayout<kLessOne, kWidth>, kWidth> {
  using FourBits = GptqLayout<kLessOne, 4>;
  static constexpr bool kIsTransposed = true;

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
    const int zero = zeros<1>(p, matrix.zeros() + group * zero_words(p) * sizeof(uint32_t), row).x;
    return {float_bits(matrix.scales(), group * p.stored_rows + row, p.scale_dtype), zero};
  }

  static __device__ __forceinline__ const uint32_t *patch_address(const Matrix &matrix, int64_t row, uint64_t col) {
    return reinterpret_cast<const uint32_t *>(matrix.data()) + row +
           col * GptqLayout::bits(matrix.p) / 32 * matrix.p.row_words;
  }

  template <int N>
  static __device__ __forceinline__ void patch_codes(const Matrix &matrix, int64_t row, uint64_t col,
                                                     uint2 (&codes)[8]) {
    const WeightParams &p = matrix.p;
    const int bits = GptqLayout::bits(p);
    const uint32_t shift = col * bits % 32;
    const uint32_t *first = patch_address(matrix, row, col);
    uint32_t words[2][2][4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      ptx::ld_global_or_zero(words[0][half], first + 4 * half, true);
      ptx::ld_global_or_zero(words[1][half], first + p.row_words + 4 * half, kWidth != 4 && shift + N * bits > 32);
    }
#pragma unroll
    for (int r = 0; r < 8; ++r) {
      const uint32_t next = words[1][r / 4][r % 4];
      const uint32_t fields = __funnelshift_r(words[0][r / 4][r % 4], next, N == 8 && kWidth == 4 ? 0 : shift);
      codes[r] = kWidth == 4 ? spread_nibbles(fields)
                             : uint2{spread_fields(fields, bits),
                                     spread_fields(__funnelshift_rc(fields, next, 4 * bits), bits)};
    }
  }

  static __device__ __forceinline__ uint2 patch_zeros(const Matrix &matrix, int64_t row, uint32_t group) {
    const uint32_t pitch = zero_words(matrix.p) * sizeof(uint32_t);
    return zeros<8>(matrix.p, matrix.zeros() + uint64_t{group} * pitch, row);
  }

 private:
  // Those of a group.
  static __device__ __forceinline__ int64_t zero_words(const WeightParams &p) {
    return (p.stored_rows * GptqLayout::bits(p) + 31) >> 5;
  }

  // A group's for N rows, a byte for each.
  template <int N>
  static __device__ __forceinline__ uint2 zeros(const WeightParams &p, const uint8_t *group, int64_t row) {
    const int bits = GptqLayout::bits(p);
    const uint32_t *words = reinterpret_cast<const uint32_t *>(group);
    const uint32_t ones = !kLessOne || bits == 3 ? 0 : bits == 2 ? 0x55555555 : bits == 4 ? 0x11111111 : 0x01010101;
    const uint2 fields = load_fields<N, kWidth>([&](int64_t word) { return words[word] + ones; }, row, bits);
    if (!kLessOne || bits != 3) return fields;
    constexpr uint32_t kBytes = N == 1 ? 1 : 0x01010101;
    return {(fields.x + kBytes) & 7 * kBytes, (fields.y + kBytes) & 7 * kBytes};
  }
};

using GptqV2 = GptqLayout<false>;

}  // namespace mxp::format
