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
    const uint64_t place = place_of<N>(matrix, at);
    const int bits = kCodes == RepackedCodes::Bytes ? 8 : kCodes == RepackedCodes::TableNibbles ? 4 : matrix.p.bits;
    return codes_of<N, false>(record_at(matrix, matrix.p.row_offset + at.row, place, bits), place % SUPER_BLOCK, bits);
  }

  // The record that holds a place of a stored row.
  static __device__ __forceinline__ const uint32_t *record_at(const Matrix &matrix, int64_t row, uint64_t place,
                                                              int bits) {
    return reinterpret_cast<const uint32_t *>(matrix.data()) + row * matrix.p.row_words +
           place / SUPER_BLOCK * 8 * bits;
  }

  // A record's codes from number `first` on. kIsKnown says that `bits` is a constant.
  template <int N, bool kIsKnown = true>
  static __device__ __forceinline__ uint2 codes_of(const uint32_t *record, uint32_t first, int bits) {
    const uint32_t within = N == 8 ? 0 : first % 8;
    if (kCodes == RepackedCodes::Bytes)
      return {record[first / 4] >> within % 4 * 8 ^ kSignBits, N == 8 ? record[first / 4 + 1] ^ kSignBits : 0};
    if (kCodes == RepackedCodes::TableNibbles) return spread_nibbles(record[first / 8] >> 4 * within);
    if (kIsKnown && N == 8 && bits == 4) return spread_paired_nibbles(record[first / 8]);
    const uint32_t chunk = first / 32;
    uint32_t pairs[4] = {};
#pragma unroll
    for (int width = 4; width > 0; width /= 2) {
      const BitPlane plane{bits, width};
      if (kIsKnown && !plane.exists()) continue;
      const uint32_t *from = record + first % 32 / 8 + 4 * plane.piece(chunk);
      const uint32_t word = kIsKnown ? *from : ptx::ld_global_if<uint32_t>(from, plane.exists());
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
  static constexpr bool kHasRecords = true, kMaySort = true;

  template <int N, int kCount>
  static __device__ __forceinline__ void load(const Matrix &matrix, const Position (&at)[kCount],
                                              Chunk (&chunks)[kCount]) {
    if (matrix.p.bits == 8) return RepackedAs<RepackedCodes::Bytes>::load<N>(matrix, at, chunks);
    if (!matrix.p.has_table) return RepackedAs<RepackedCodes::BitPlanes>::load<N>(matrix, at, chunks);
    RepackedAs<RepackedCodes::TableNibbles>::load<N>(matrix, at, chunks);
#pragma unroll
    for (Chunk &chunk : chunks) chunk.zero = kIndexesTable;
  }

  // Each step branches once on what varies, and the scales' loads are in flight while the codes' are waited for.
  template <int N, int kCount>
  static __device__ __forceinline__ void load_record(const Matrix &matrix, RecordPart<N> part,
                                                     Chunk (&chunks)[kCount]) {
    const WeightParams &p = matrix.p;
    const auto each = [](auto visit) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) visit(i);
    };

    // Load the scales. Chunks past the row's end repeat its last.
    const int64_t first_block = part.row * p.scale_cols + (part.col >> p.block_shift);
    uint32_t blocks[kCount];
    each([&](int i) { blocks[i] = min(part.offset(i), part.values_left - 1) >> min(p.block_shift, 31); });
    const auto load_blocks = [&](auto element, const uint8_t *plane, uint32_t (&to)[kCount]) {
      using Element = decltype(element);
      const uint8_t *first = plane + first_block * sizeof(Element);
      each([&](int i) { to[i] = *reinterpret_cast<const Element *>(first + blocks[i] * uint32_t{sizeof(Element)}); });
    };
    uint32_t scales[kCount], seconds[kCount] = {};
    if (p.scale_dtype == DType::I8) {
      load_blocks(uint8_t{}, matrix.scales(), scales);
    } else if (p.scale_dtype == DType::F32) {
      load_blocks(uint32_t{}, matrix.scales(), scales);
    } else {
      load_blocks(uint16_t{}, matrix.scales(), scales);
    }
    if (p.zeros)
      p.bits == 8 ? load_blocks(uint8_t{}, matrix.zeros(), seconds) : load_blocks(uint16_t{}, matrix.zeros(), seconds);
    const uint32_t super =
        ptx::ld_global_if<uint32_t>(matrix.nested_scales() + (first_block >> p.nested_shift), p.nested_scales);

    // Load the codes. Only widths that fill whole bytes can end inside a record.
    uint2 codes[kCount] = {};
    with_codes(p, [&](auto layout, int bits) {
      const uint32_t *record = layout.record_at(matrix, part.row, part.col, bits);
      if (bits % 4 != 0 || part.values_left >= SUPER_BLOCK)
        return each([&](int i) { codes[i] = layout.template codes_of<N>(record, part.offset(i), bits); });
      each([&](int i) { codes[i] = layout.template codes_of<N>(record, part.has(i) ? part.offset(i) : 0, bits); });
    });

    with_scaling(p.scaling, [&](Scaling scaling) {
      each([&](int i) {
        const StoredScales stored = {scales[i], p.zero + static_cast<int8_t>(seconds[i]), seconds[i], super};
        chunks[i] = chunk_of(codes[i], evaluate(stored, scaling, p.scale_dtype));
      });
    });
    if (p.has_table) each([&](int i) { chunks[i].zero = kIndexesTable; });
  }

  template <int N>
  static __device__ __forceinline__ void decode(const Chunk &chunk, const Codebook &codebook, float *out) {
    if (chunk.zero == kIndexesTable) return look_up<N>(chunk, codebook, out);
    IntegerCodes::decode<N>(chunk, codebook, out);
  }

 private:
  // These call `use` with what the weight has, as constants.
  template <class Use>
  static __device__ __forceinline__ void with_codes(const WeightParams &p, Use use) {
    if (p.has_table) return use(RepackedAs<RepackedCodes::TableNibbles>{}, 4);
    if (p.bits == 8) return use(RepackedAs<RepackedCodes::Bytes>{}, 8);
    const RepackedAs<RepackedCodes::BitPlanes> planes{};
    if (p.bits == 4) return use(planes, 4);
    if (p.bits == 5) return use(planes, 5);
    if (p.bits == 6) return use(planes, 6);
    p.bits == 3 ? use(planes, 3) : use(planes, 2);
  }

  template <class Use>
  static __device__ __forceinline__ void with_scaling(Scaling scaling, Use use) {
    if (scaling == Scaling::Plain) return use(Scaling::Plain);
    if (scaling == Scaling::Minimum) return use(Scaling::Minimum);
    if (scaling == Scaling::Super) return use(Scaling::Super);
    scaling == Scaling::SuperMinimum ? use(Scaling::SuperMinimum) : use(Scaling::SuperNibbles);
  }
};

}  // namespace mxp::format
