// What the integer and GGUF formats are repacked into; see src/format/repacked.rs. Its width and scaling vary at run
// time.
#pragma once

#include "format/common/bit_planes.cuh"
#include "format/common/integers.cuh"

namespace mxp::format {

enum class RepackedCodes { Bytes, TableNibbles, BitPlanes };

template <RepackedCodes kCodes>
struct RepackedAs : Integers<RepackedAs<kCodes>> {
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
    const uint32_t within = N == 8 ? 0 : place % 8;
    if (kCodes == RepackedCodes::Bytes)
      return {row[place / 4] >> within % 4 * 8 ^ kSignBits, N == 8 ? row[place / 4 + 1] ^ kSignBits : 0};
    if (kCodes == RepackedCodes::TableNibbles) {
      const uint32_t nibbles = row[place / 8] >> 4 * within;
      return {spread_fields(nibbles, 4), spread_fields(nibbles >> 16, 4)};
    }
    const uint32_t *record = row + place / SUPER_BLOCK * 8 * p.bits + place % 32 / 8;
    const uint32_t chunk = place % SUPER_BLOCK / 32;
    uint32_t pairs[4] = {};
#pragma unroll
    for (int width = 4; width > 0; width /= 2) {
      const BitPlane plane{p.bits, width};
      const uint32_t word = ptx::ld_global_if<uint32_t>(record + 4 * plane.piece(chunk), plane.exists());
#pragma unroll
      for (int i = 0; i < (N + 1) / 2; ++i) pairs[i] = plane.merge(pairs[i], word, chunk, within / 2 + i);
    }
    if (N == 1) return {pairs[0] >> within % 2 * 16};
    return {__byte_perm(pairs[0], pairs[1], 0x6420), __byte_perm(pairs[2], pairs[3], 0x6420)};
  }

  template <int N>
  static __device__ __forceinline__ StoredScales stored(const Matrix &matrix, Position at) {
    const WeightParams &p = matrix.p;
    const int64_t block = (p.row_offset + at.row) * p.scale_cols + (place_of<N>(matrix, at) >> p.block_shift);
    using Second = std::conditional_t<kCodes == RepackedCodes::Bytes, uint8_t, uint16_t>;
    const int size_shift = log2_size(p.scale_dtype);
    const AnyElement scale = AnyElement::load(matrix.scales() + (block << size_shift), size_shift);
    const uint32_t second = ptx::ld_global_if<Second>(matrix.zeros() + block * sizeof(Second), p.zeros);
    const uint32_t super =
        ptx::ld_global_if<uint32_t>(matrix.nested_scales() + (block >> p.nested_shift), p.nested_scales);
    return {scale.bits(), p.zero + static_cast<int8_t>(second), second, super};
  }

  static __device__ __forceinline__ Scaling scaling(const WeightParams &p) {
    return kCodes == RepackedCodes::Bytes ? Scaling::Plain : p.scaling;
  }
};

struct Repacked : IntegerCodes {
  // A chunk's `zero` if its codes index the table, which a biased byte never is.
  static constexpr float kIndexesTable = 0.0f;

  template <int N, int kCount>
  static __device__ __forceinline__ void load(const Matrix &matrix, const Position (&at)[kCount],
                                              Chunk (&chunks)[kCount]) {
    if (matrix.p.bits == 8) return RepackedAs<RepackedCodes::Bytes>::load<N>(matrix, at, chunks);
    if (!matrix.p.has_table) return RepackedAs<RepackedCodes::BitPlanes>::load<N>(matrix, at, chunks);
    RepackedAs<RepackedCodes::TableNibbles>::load<N>(matrix, at, chunks);
#pragma unroll
    for (Chunk &chunk : chunks) chunk.zero = kIndexesTable;
  }

  template <int N>
  static __device__ __forceinline__ void decode(const Chunk &chunk, const Codebook &codebook, float *out) {
    if (chunk.zero == kIndexesTable) return look_up<N>(chunk, codebook, out);
    IntegerCodes::decode<N>(chunk, codebook, out);
  }
};

}  // namespace mxp::format
