// In a transposed weight a column's rows are adjacent. So a thread takes a patch of 8 rows by a few columns, and loads
// its codes, its scales and its zero points as vectors. Such a format gives:
//
//   template <int N> static void patch_codes(const Matrix &, stored row, stored col, uint2 (&)[8]);   a byte for each
//   static uint2 patch_zeros(const Matrix &, stored row, group);                                      likewise
//
// One that may have a group index also gives `patch_address(matrix, stored row, stored col)`, of the first codes.
#pragma once

#include "dequantize/common.cuh"

namespace mxp {

// Byte `i` of eight, as `biased_byte` gives it.
__device__ __forceinline__ float biased_byte(uint2 bytes, int i) {
  return biased_byte(i < 4 ? bytes.x : bytes.y, i % 4);
}

// N columns of a patch, in kGroups groups: one, or one for each.
template <int N, int kGroups>
struct Patch {
  uint2 codes[PATCH_ROWS], zeros[kGroups];
  uint4 scales[kGroups];

  // `row` and `col` are stored ones.
  template <class Format>
  __device__ __forceinline__ void load(Format format, const Matrix &matrix, int64_t row, int64_t col,
                                       const uint32_t (&groups)[kGroups]) {
    const uint32_t pitch = 2 * matrix.p.stored_rows;
#pragma unroll
    for (int i = 0; i < kGroups; ++i)
      scales[i] = ptx::ld_global_v4(matrix.scales() + 2 * row + uint64_t{groups[i]} * pitch);
    format.template patch_codes<N>(matrix, row, col, codes);
#pragma unroll
    for (int i = 0; i < kGroups; ++i) zeros[i] = format.patch_zeros(matrix, row, groups[i]);
  }

  // The scales are f16 or bf16.
  template <class T>
  __device__ __forceinline__ Vec<T, N> decode(int row, DType scale_dtype) const {
    return Vec<T, N>::generate([&](int i) {
      const uint4 bits = scales[i % kGroups];
      const float scale = scale_dtype == DType::F16 ? Vec<f16>{bits}.real(row) : Vec<bf16>{bits}.real(row);
      return (biased_byte(codes[row], i) - biased_byte(zeros[i % kGroups], row)) * scale;
    });
  }
};

}  // namespace mxp
