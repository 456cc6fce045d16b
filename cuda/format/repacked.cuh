// What the integer and GGUF formats are repacked into; see src/format/repacked.rs. Its width and scaling vary at run
// time.
#pragma once

#include "format/common/bit_planes.cuh"
#include "format/common/integers.cuh"

namespace mxp::format {

struct Repacked : Integers<Repacked> {
  // A chunk's `zero` if its codes index the table, which a biased byte never is.
  static constexpr float kIndexesTable = 0.0f;

  // Where a value is stored in its row.
  template <int N>
  static __device__ __forceinline__ uint64_t place_of(const Matrix &matrix, Position at) {
    const int64_t col = matrix.p.col_offset + at.col;
    return N == 1 && matrix.p.group_index ? matrix.indexed(col, matrix.p.stored_cols) : col;
  }

  template <int N>
  static __device__ __forceinline__ uint2 codes(const Matrix &matrix, Position at) {
    const WeightParams &p = matrix.p;
    const uint32_t *row = reinterpret_cast<const uint32_t *>(matrix.data()) + (p.row_offset + at.row) * p.row_words;
    const uint64_t place = place_of<N>(matrix, at);
    const uint32_t within = place % 8;
    if (p.bits == 8) return {row[place / 4] >> within % 4 * 8 ^ kSignBits, N == 8 ? row[place / 4 + 1] ^ kSignBits : 0};
    if (p.has_table) {
      const uint32_t nibbles = row[place / 8] >> 4 * within;
      return {spread_fields(nibbles, 4), spread_fields(nibbles >> 16, 4)};
    }
    const uint32_t *record = row + place / SUPER_BLOCK * 8 * p.bits + place % 32 / 8;
    const uint32_t chunk = place % SUPER_BLOCK / 32;
    uint32_t pairs[4] = {};
#pragma unroll
    for (int width = 4; width > 0; width /= 2) {
      const BitPlane plane{p.bits, width};
      if (!plane.exists()) continue;
      const uint32_t word = record[4 * plane.piece(chunk)];
#pragma unroll
      for (int i = 0; i < (N + 1) / 2; ++i) pairs[i] |= plane.extract(word, chunk, (N == 8 ? 0 : within / 2) + i);
    }
    if (N == 1) return {pairs[0] >> within % 2 * 16};
    return {__byte_perm(pairs[0], pairs[1], 0x6420), __byte_perm(pairs[2], pairs[3], 0x6420)};
  }

  template <int N>
  static __device__ __forceinline__ StoredScales stored(const Matrix &matrix, Position at) {
    const WeightParams &p = matrix.p;
    const int64_t block = (p.row_offset + at.row) * p.scale_cols + (place_of<N>(matrix, at) >> p.block_shift);
    const uint32_t second = p.zeros ? element_bits(matrix.zeros(), block, p.zero_dtype) : 0;
    const uint32_t super = p.nested_scales ? __float_as_uint(matrix.nested_scales()[block >> p.nested_shift]) : 0;
    return {element_bits(matrix.scales(), block, p.scale_dtype), p.zero + static_cast<int8_t>(second), second, super};
  }

  static __device__ __forceinline__ Scaling scaling(const WeightParams &p) { return p.scaling; }

  template <int N, int kCount>
  static __device__ __forceinline__ void load(const Matrix &matrix, const Position (&at)[kCount],
                                              Chunk (&chunks)[kCount]) {
    Integers::load<N>(matrix, at, chunks);
#pragma unroll
    for (Chunk &chunk : chunks) chunk.zero = matrix.p.has_table ? kIndexesTable : chunk.zero;
  }

  template <int N>
  static __device__ __forceinline__ void decode(const Chunk &chunk, const Codebook &codebook, float *out) {
    if (chunk.zero == kIndexesTable) return look_up<N>(chunk, codebook, out);
    IntegerCodes::decode<N>(chunk, codebook, out);
  }
};

}  // namespace mxp::format
