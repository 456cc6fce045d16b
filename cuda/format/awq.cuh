// AWQ's "gemm" layout: 4-bit codes and zero points, both packed along N, in transposed planes.
#pragma once

#include "format/common/integers.cuh"

namespace mxp::format {

struct Awq : Integers<Awq> {
  static constexpr bool kIsTransposed = true;

  // A word's nibbles hold its rows 0, 2, 4, 6, 1, 3, 5 and 7.
  static __device__ __forceinline__ uint32_t nibble(const WeightParams &p, const uint8_t *plane, int64_t line,
                                                    uint64_t row) {
    const uint32_t place = row % 8 / 2 + row % 2 * 4;
    return reinterpret_cast<const uint32_t *>(plane)[line * p.row_words + row / 8] >> 4 * place & 15;
  }

  template <int N>
  static __device__ __forceinline__ uint2 codes(const Matrix &matrix, Position at) {
    const WeightParams &p = matrix.p;
    uint32_t words[2] = {};
#pragma unroll
    for (int i = 0; i < N; ++i)
      words[i / 4] |= nibble(p, matrix.data(), p.col_offset + at.col + i, p.row_offset + at.row) << i % 4 * 8;
    return {words[0], words[1]};
  }

  template <int N>
  static __device__ __forceinline__ StoredScales stored(const Matrix &matrix, Position at) {
    const WeightParams &p = matrix.p;
    const int64_t row = p.row_offset + at.row;
    const int64_t group = group_of<N>(matrix, p.col_offset + at.col);
    const int zero = nibble(p, matrix.zeros(), group, row);
    return {float_bits(matrix.scales(), group * p.stored_rows + row, p.scale_dtype), zero};
  }

  template <int N>
  static __device__ __forceinline__ void patch_codes(const Matrix &matrix, uint64_t row, int64_t col,
                                                     uint2 (&codes)[8]) {
    const uint32_t *first = reinterpret_cast<const uint32_t *>(matrix.data()) + col * matrix.p.row_words + row / 8;
    uint32_t words[8] = {};
#pragma unroll
    for (int i = 0; i < N; ++i) words[i] = first[i * matrix.p.row_words];
#pragma unroll
    for (int r = 0; r < 8; ++r) {
      // The row's byte of four words, and then its nibble of each.
      const auto of_four = [&](const uint32_t *four) {
        const uint32_t pairs = r % 2 ? 0x7362 : 0x5140;
        const uint32_t bytes = __byte_perm(__byte_perm(four[0], four[1], pairs), __byte_perm(four[2], four[3], pairs),
                                           r < 4 ? 0x5410 : 0x7632);
        return bytes >> r / 2 % 2 * 4 & kLowNibbles;
      };
      codes[r] = {of_four(words), of_four(words + 4)};
    }
  }

  static __device__ __forceinline__ uint2 patch_zeros(const Matrix &matrix, uint64_t row, int64_t group) {
    return spread_paired_nibbles(
        reinterpret_cast<const uint32_t *>(matrix.zeros())[group * matrix.p.row_words + row / 8]);
  }
};

}  // namespace mxp::format
