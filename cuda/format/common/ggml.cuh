// What GGUF's block formats share. The layouts are ggml's; src/format/ has each block as a struct.
#pragma once

#include "format/common/integers.cuh"

namespace mxp::format {

// Value `j` of a stored block, and the N - 1 after it. Blocks are aligned only as their size is, and for N = 1 not at
// all.
template <int N, int kBytes>
struct BlockReader {
  const uint8_t *block;
  uint32_t j;

  // kCount bytes from kOffset + `skip` on, where `skip` is a multiple of kCount.
  template <int kOffset, int kCount>
  __device__ __forceinline__ uint2 bytes(uint32_t skip = 0) const {
    constexpr int kAny = N == 1 ? 1 : kBytes | kOffset | kCount;
    constexpr int kUnit = kAny & -kAny;
    const uint8_t *from = block + kOffset + skip;
    if (kUnit == 8) return *reinterpret_cast<const uint2 *>(from);
    using Unit = std::conditional_t<kUnit == 1, uint8_t, std::conditional_t<kUnit == 2, uint16_t, uint32_t>>;
    uint32_t words[2] = {};
#pragma unroll
    for (int at = 0; at < kCount; at += sizeof(Unit))
      words[at / 4] |= uint32_t{*reinterpret_cast<const Unit *>(from + at)} << at % 4 * 8;
    return {words[0], words[1]};
  }

  // Fields from number `first` on. A run of kRun bytes gives kRun fields from their lowest bits, then kRun from the
  // next.
  template <int kOffset, int kBits, int kRun, int kCount = N>
  __device__ __forceinline__ uint2 fields(uint32_t first) const {
    constexpr uint32_t kMask = ((1u << kBits) - 1) * (kCount == 1 ? 1u : 0x01010101u);
    if constexpr (kCount > kRun) {
      static_assert(kBits == 1 && kRun == 1);
      const uint32_t bits = block[kOffset + first / 8] >> first % 8;
      // Multiplying moves bit i of a nibble to byte i.
      return {(bits & 15) * 0x00204081 & kMask, (bits >> 4) * 0x00204081 & kMask};
    } else {
      const uint2 run = bytes<kOffset, kCount>(first / (kRun * 8 / kBits) * kRun + first % kRun);
      const uint32_t shift = first / kRun % (8 / kBits) * kBits;
      return {run.x >> shift & kMask, run.y >> shift & kMask};
    }
  }

  template <int kOffset, int kBits, int kRun>
  __device__ __forceinline__ uint2 codes() const {
    return fields<kOffset, kBits, kRun>(j);
  }

  template <int kOffset, int kBits, int kRun>
  __device__ __forceinline__ uint32_t field(uint32_t index) const {
    return fields<kOffset, kBits, kRun, 1>(index).x;
  }

  template <int kOffset>
  __device__ __forceinline__ uint32_t half() const {
    return bytes<kOffset, 2>().x;
  }

  // Two adjacent f16.
  template <int kOffset>
  __device__ __forceinline__ uint32_t halves() const {
    return bytes<kOffset, 4>().x;
  }

  // Q4_K's and Q5_K's.
  __device__ __forceinline__ StoredScales six_bit_scales() const {
    const uint8_t *packed = block + 4 + j / 32 % 4;
    const uint32_t nibbles = packed[8];
    const uint32_t both = packed[0] | packed[4] << 8;
    const uint32_t low_bits = (nibbles | nibbles << 4) & 0x0F0F;
    return {j < 128 ? both & 0x3F3F : low_bits | (both >> 2 & 0x3030), 0, 0, halves<0>()};
  }
};

// Codes from their low `shift` bits and the rest.
__device__ __forceinline__ uint2 join(uint2 low, uint2 high, int shift) {
  return {low.x | high.x << shift, low.y | high.y << shift};
}

// A format gives `block_codes` and `block_scales`, of a BlockReader.
template <class Format, int kValues, int kBytes, Scaling kScaling, bool kHasTable = false>
struct Ggml : Integers<Format> {
  static constexpr bool kHasRecords = kValues == SUPER_BLOCK;

  template <int N>
  static __device__ __forceinline__ BlockReader<N, kBytes> reader(const Matrix &matrix, Position at) {
    const uint64_t index = at.index;
    return {matrix.data() + index / kValues * kBytes, static_cast<uint32_t>(index % kValues)};
  }

  static __device__ __forceinline__ Position beside(Position first, Position at) {
    return {at.row, at.col, (at.index & -kValues) | (first.index & (kValues - 1))};
  }

  template <int N>
  static __device__ __forceinline__ uint2 codes(const Matrix &matrix, Position at) {
    return Format::block_codes(reader<N>(matrix, at));
  }

  template <int N>
  static __device__ __forceinline__ StoredScales stored(const Matrix &matrix, Position at) {
    return Format::block_scales(reader<N>(matrix, at));
  }

  template <int N, int kCount>
  static __device__ __forceinline__ void load_record(const Matrix &matrix, RecordPart<N> part,
                                                     Chunk (&chunks)[kCount]) {
    const uint8_t *block = reader<N>(matrix, {0, 0, part.row * matrix.p.stored_cols + part.col}).block;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const BlockReader<N, kBytes> own{block, part.offset(i)};
      chunks[i] = Ggml::chunk_of(matrix.p, Format::block_codes(own), Format::block_scales(own));
    }
  }

  template <int N>
  static __device__ __forceinline__ void decode(const Chunk &chunk, const Codebook &codebook, float *out) {
    if constexpr (kHasTable) {
      IntegerCodes::look_up<N>(chunk, codebook, out);
    } else {
      IntegerCodes::decode<N>(chunk, codebook, out);
    }
  }

  static __device__ __forceinline__ Scaling scaling(const WeightParams &) { return kScaling; }
  static __device__ __forceinline__ DType scale_dtype(const WeightParams &) { return DType::F16; }
};

}  // namespace mxp::format
