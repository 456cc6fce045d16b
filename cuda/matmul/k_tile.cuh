// A k-tile of the fused kernels: 256 codes of each row, or 128 of 8 bits, in pieces of 16 bytes.
//
// In shared memory its rows lie end to end. Rows of 128 bytes have the 128-byte swizzle, and the others none.
#pragma once

#include "format/common/matrix.cuh"

namespace mxp {

template <int kBits>
struct KTile {
  static constexpr int kValues = kBits == 8 ? 128 : 256;
  static constexpr int kBytes = kValues * kBits / 8;
  static constexpr int kPieces = kBytes / 16;
  static constexpr bool kSwizzled = kBytes == 128;

  // Where a row's byte is.
  static __device__ __forceinline__ uint32_t offset(uint32_t row, uint32_t byte) {
    return row * kBytes + (kSwizzled ? byte ^ row % 8 * 16 : byte);
  }

  // The address `bytes` further along a row, where adding them to its place in the row carries nothing.
  static __device__ __forceinline__ uint32_t further(uint32_t address, uint32_t bytes) {
    return kSwizzled ? address ^ bytes : address + bytes;
  }

  // What so many of a row's codes take in global memory. Only widths that fill whole bytes can end inside a k-tile.
  template <class Count>
  static __device__ __forceinline__ Count bytes(Count values) {
    return kBits == 8 ? values : kBits == 4 ? values >> 1 : ((values + kValues - 1) >> 8) * kBytes;
  }

  static __device__ __forceinline__ const uint8_t *row(const Matrix &matrix, int64_t row) {
    const WeightParams &p = matrix.p;
    return matrix.data() + (p.row_offset + row) * bytes(p.stored_cols) + bytes(p.col_offset);
  }
};

}  // namespace mxp
