// A k-tile of the fused kernels: 256 codes of each row, or 128 bytes of wider ones, in pieces of 16 bytes.
//
// In shared memory its rows lie end to end. Rows of 128 bytes have the 128-byte swizzle, and the others none.
#pragma once

#include "format/common/matrix.cuh"

namespace mxp {

__host__ __device__ constexpr int k_tile_values(int bits) { return bits >= 8 ? 1024 / bits : 256; }

// What so many of a row's codes take in global memory. Only widths that fill whole bytes can end inside a k-tile.
__device__ __forceinline__ int64_t code_bytes(int bits, int64_t values) {
  return bits == 8 ? values : bits == 4 ? values >> 1 : ((values + 255) >> 8) * 32 * bits;
}

// Where a row of the view starts.
__device__ __forceinline__ const uint8_t *row_codes(int bits, const Matrix &matrix, int64_t row) {
  const WeightParams &p = matrix.p;
  return matrix.data() + (p.row_offset + row) * code_bytes(bits, p.stored_cols) + code_bytes(bits, p.col_offset);
}

template <int kWidth>
struct KTile {
  static constexpr int kBits = kWidth;
  static constexpr int kValues = k_tile_values(kBits);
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
};

}  // namespace mxp
