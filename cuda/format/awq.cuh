// AWQ's "gemm" layout: 4-bit codes and zero points, both packed along N, in transposed planes.
#pragma once

#include "format/common/integers.cuh"

namespace mxp::format {

struct Awq : Integers<Awq> {
  // A word's nibbles hold its rows 0, 2, 4, 6, 1, 3, 5 and 7. This is the byte that has a row's.
  static __device__ __forceinline__ uint32_t byte(const WeightParams &p, const uint8_t *plane, int64_t line,
                                                  uint64_t row) {
    return plane[line * 4 * p.row_words + (row / 8 * 4 + row % 2 * 2 + row / 4 % 2)];
  }

  // The row's nibble of each such byte.
  static __device__ __forceinline__ uint32_t nibbles(uint32_t bytes, uint64_t row) {
    return bytes >> row / 2 % 2 * 4 & 0x0F0F0F0F;
  }

  template <int N>
  static __device__ __forceinline__ uint2 codes(const Matrix &matrix, Position at) {
    const WeightParams &p = matrix.p;
    const int64_t row = p.row_offset + at.row;
    uint32_t words[2] = {};
#pragma unroll
    for (int i = 0; i < N; ++i) words[i / 4] += byte(p, matrix.data(), p.col_offset + at.col + i, row) << i % 4 * 8;
    return {nibbles(words[0], row), nibbles(words[1], row)};
  }

  template <int N>
  static __device__ __forceinline__ StoredScales stored(const Matrix &matrix, Position at) {
    const WeightParams &p = matrix.p;
    const int64_t row = p.row_offset + at.row;
    const int64_t group = group_of<N>(matrix, p.col_offset + at.col);
    const int zero = nibbles(byte(p, matrix.zeros(), group, row), row);
    return {float_bits(matrix.scales(), group * p.stored_rows + row, p.scale_dtype), zero};
  }
};

}  // namespace mxp::format
