// Formats whose codes are small integers: value = scale * (code - zero) + offset, with one rounding.
//
// Such a format derives from `Integers<itself>`, and says where a chunk's codes and scales are:
//
//   template <int N> static uint2 codes(const Matrix &, Position);         a byte for each, unsigned
//   template <int N> static StoredScales stored(const Matrix &, Position);
//   static Scaling scaling(const WeightParams &);  static DType scale_dtype(const WeightParams &);
//
// Repacking moves the same codes and scales into other places.
#pragma once

#include "format/common/matrix.cuh"
#include "ptx/global.cuh"
#include "ptx/math.cuh"

namespace mxp {

// A block's scales as bits, as `Scaling` names them. `super` has d in its low half and dmin in its high one.
struct StoredScales {
  uint32_t scale;
  int zero;
  uint32_t minimum, super;
};

struct Affine {
  float scale;
  int zero = 0;
  // Adding -0 keeps the sign of a product that is zero.
  float offset = -0.0f;
};

// For the types that scales, minima and zero points have.
__device__ __forceinline__ int log2_size(DType dtype) {
  const bool is_half = dtype == DType::F16 || dtype == DType::BF16 || dtype == DType::U16 || dtype == DType::I16;
  return dtype == DType::F32 ? 2 : is_half;
}

// The bits of an element of f32, f16 or bf16.
__device__ __forceinline__ uint32_t float_bits(const uint8_t *plane, int64_t index, DType dtype) {
  return ptx::ld_global_word_or<uint16_t>(plane + index * (dtype == DType::F32 ? 4 : 2), dtype == DType::F32);
}

// An element of 1, 2 or 4 bytes. Its two loads go to different registers, so that neither waits for the other.
struct AnyElement {
  uint32_t word_or_byte, half;

  static __device__ __forceinline__ AnyElement load(const void *from, int log2_size) {
    return {ptx::ld_global_word_or<uint8_t>(from, log2_size == 2), ptx::ld_global_if<uint16_t>(from, log2_size == 1)};
  }
  __device__ __forceinline__ uint32_t bits() const { return word_or_byte | half; }
};

// An f32, or an f16 or bf16 in the low half.
__device__ __forceinline__ float float_of_bits(uint32_t bits, DType dtype) {
  const float from_top = __uint_as_float(bits << (dtype == DType::BF16 ? 16 : 0));
  return ptx::selp(dtype == DType::F16, unpack<f16>(bits).x, from_top);
}

// Flipping these adds 128 to signed bytes.
constexpr uint32_t kSignBits = 0x80808080;

// A float whose low byte counts ones. It is far from both ends of its exponent's range.
constexpr float kByteBias = 0x1.8p23f;

// That plus a byte of a word, which spares a conversion: the difference of two such floats is that of the bytes.
__device__ __forceinline__ float biased_byte(uint32_t word, int byte) {
  return __uint_as_float(__byte_perm(word, __float_as_uint(kByteBias), 0x7650 + byte));
}

// A byte of a word times an f16's value. The product is exact, and so is that of the bias, so it needs no conversion.
__device__ __forceinline__ float times_byte(float half, uint32_t word, int byte) {
  return fmaf(biased_byte(word, byte), half, -kByteBias * half);
}

__device__ __forceinline__ Affine evaluate(const StoredScales &stored, Scaling scaling, DType scale_dtype) {
  if (scaling == Scaling::Plain) return {float_of_bits(stored.scale, scale_dtype), stored.zero};
  if (scaling == Scaling::Minimum) return {unpack<f16>(stored.scale).x, 0, unpack<f16>(stored.minimum).x};
  const auto [d, dmin] = unpack<f16>(stored.super);
  if (scaling == Scaling::Super) return {d * static_cast<int8_t>(stored.scale), stored.zero};
  if (scaling == Scaling::SuperNibbles) return {d * (stored.scale & 15), 0, -(dmin * (stored.scale >> 4 & 15))};
  return {d * static_cast<uint8_t>(stored.scale), 0, -(dmin * static_cast<uint8_t>(stored.scale >> 8))};
}

// A lane's part of a super-block or a record. Adjacent lanes have adjacent chunks of N values:
//
//   lane    0 1 ... 7   0 1 ... 7   ...
//   chunk       0           1       ...
template <int N>
struct RecordPart {
  static constexpr int kStride = RECORD_LANES * N, kChunks = SUPER_BLOCK / kStride;
  // Where the record starts in the stored matrix, and the view's values from there to the end of the row.
  int64_t row, col;
  uint32_t values_left;

  static __device__ __forceinline__ uint32_t offset(int chunk) {
    return chunk * kStride + threadIdx.x % RECORD_LANES * N;
  }
  __device__ __forceinline__ bool has(int chunk) const { return offset(chunk) < values_left; }
};

namespace format {

// The four fields of `bits` bits at the bottom of a word, a byte for each.
__device__ __forceinline__ uint32_t spread_fields(uint32_t fields, int bits) {
  const uint32_t pairs = __byte_perm(fields, fields >> 2 * bits, 0x5410);
  return __byte_perm(pairs, pairs >> bits, 0x6240) & ((1u << bits) - 1) * 0x01010101;
}

constexpr uint32_t kLowNibbles = 0x0F0F0F0F;

// A word's eight nibbles, a byte for each.
__device__ __forceinline__ uint2 spread_nibbles(uint32_t word) {
  const uint32_t low = word & kLowNibbles, high = word >> 4 & kLowNibbles;
  return {__byte_perm(low, high, 0x5140), __byte_perm(low, high, 0x7362)};
}

// The same where the even ones lie in the word's low half, and the odd ones in its high half.
__device__ __forceinline__ uint2 spread_paired_nibbles(uint32_t word) {
  const uint32_t low = word & kLowNibbles, high = word >> 4 & kLowNibbles;
  return {__byte_perm(low, high, 0x6420), __byte_perm(low, high, 0x7531)};
}

// N fields from field `first` on, of a run of them that starts at the lowest bit of word(0). kWidth is `bits`, or 0.
template <int N, int kWidth, class Word>
__device__ __forceinline__ uint2 load_fields(Word word, int64_t first, int bits) {
  const auto load = [&](int64_t index) {
    const uint64_t first_bit = index * bits;
    const uint32_t shift = first_bit % 32;
    const uint32_t next = kWidth != 4 && shift + min(N, 4) * bits > 32 ? word(first_bit / 32 + 1) : 0;
    const uint32_t fields = __funnelshift_r(word(first_bit / 32), next, shift);
    return N == 1 ? fields & (1u << bits) - 1 : spread_fields(fields, bits);
  };
  if (N == 8 && kWidth == 4) return spread_nibbles(word(static_cast<uint64_t>(first) / 8));
  return {load(first), N == 8 ? load(first + 4) : 0};
}

// Whose tile of scales a value is in. Only single values may need a division or the group index.
template <int N>
__device__ __forceinline__ int64_t group_of(const Matrix &matrix, int64_t col) {
  const WeightParams &p = matrix.p;
  if (N == 1 && p.group_index) return matrix.indexed(col, p.scale_cols);
  return N > 1 || p.block_shift >= 0 ? col >> p.block_shift : col / p.blocksize;
}

template <int N>
__device__ __forceinline__ int64_t tile_row_of(const WeightParams &p, int64_t row) {
  return N > 1 || p.row_shift >= 0 ? row >> p.row_shift : row / p.block_rows;
}

struct IntegerCodes {
  template <int N>
  static __device__ __forceinline__ void decode(const Chunk &chunk, float *out) {
#pragma unroll
    for (int i = 0; i < N; ++i)
      out[i] = fmaf(biased_byte(chunk.words[i / 4], i % 4) - chunk.zero, chunk.scale, chunk.offset);
  }

  template <int N>
  static __device__ __forceinline__ void decode(const Chunk &chunk, const Codebook &, float *out) {
    decode<N>(chunk, out);
  }

  static __device__ __forceinline__ Chunk chunk_of(uint2 codes, Affine affine) {
    return {{codes.x, codes.y}, affine.scale, __int_as_float(__float_as_int(kByteBias) + affine.zero), affine.offset};
  }

  // For codes that index the format's table instead.
  template <int N>
  static __device__ __forceinline__ void look_up(const Chunk &chunk, const Codebook &codebook, float *out) {
    const char *table = reinterpret_cast<const char *>(codebook.values);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const uint32_t offset = __byte_perm(chunk.words[i / 4] << 2 & 0x3C3C3C3C, 0, 0x4440 + i % 4);
      out[i] = __fmul_rn(*reinterpret_cast<const float *>(table + offset), chunk.scale);
    }
  }

  // A chunk's position, written so that the compiler sees what it has in common with the first chunk's.
  static __device__ __forceinline__ Position beside(Position first, Position at) {
    return {at.row, first.col, at.index};
  }

  // Whether it is a `PackedIntegers`, has transposed planes, has a `load_record`, or may have its columns sorted.
  static constexpr bool kIsPacked = false, kIsTransposed = false, kHasRecords = false, kMaySort = false;
  static __device__ __forceinline__ Scaling scaling(const WeightParams &) { return Scaling::Plain; }
  static __device__ __forceinline__ DType scale_dtype(const WeightParams &p) { return p.scale_dtype; }
};

template <class Format>
struct Integers : IntegerCodes {
  template <int N, int kCount>
  static __device__ __forceinline__ void load(const Matrix &matrix, const Position (&at)[kCount],
                                              Chunk (&chunks)[kCount]) {
    uint2 codes[kCount];
    StoredScales stored[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Position position = N == 1 ? at[i] : Format::beside(at[0], at[i]);
      codes[i] = Format::template codes<N>(matrix, position);
      stored[i] = Format::template stored<N>(matrix, position);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) chunks[i] = chunk_of(matrix.p, codes[i], stored[i]);
  }

 protected:
  static __device__ __forceinline__ Chunk chunk_of(const WeightParams &p, uint2 codes, const StoredScales &stored) {
    return IntegerCodes::chunk_of(codes, evaluate(stored, Format::scaling(p), Format::scale_dtype(p)));
  }
};

// For fields of any width in words, with a group index or without. Such a format is a template over kWidth, which is 0
// or a width to compile for, and gives this in place of `stored`:
//
//   template <int N> static StoredScales of_group(const Matrix &, int64_t stored_row, int64_t group);
template <class Format, int kWidth>
struct PackedIntegers : Integers<Format> {
  static constexpr bool kIsPacked = true;

  static __device__ __forceinline__ int bits(const WeightParams &p) { return kWidth > 0 ? kWidth : p.bits; }

  template <int N>
  static __device__ __forceinline__ StoredScales stored(const Matrix &matrix, Position at) {
    const WeightParams &p = matrix.p;
    return Format::template of_group<N>(matrix, p.row_offset + at.row, group_of<N>(matrix, p.col_offset + at.col));
  }

  // Loads and decodes a chunk of a weight with a group index, where each value has a scale of its own.
  template <int N>
  static __device__ __forceinline__ void read_indexed(const Matrix &matrix, const Codebook &codebook, Position at,
                                                      float (&out)[N]) {
    const WeightParams &p = matrix.p;
    const uint2 codes = Format::template codes<N>(matrix, at);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int64_t group = matrix.indexed(p.col_offset + at.col + i, p.scale_cols);
      const StoredScales stored = Format::template of_group<N>(matrix, p.row_offset + at.row, group);
      const uint32_t code = (i < 4 ? codes.x : codes.y) >> i % 4 * 8;
      IntegerCodes::decode<1>(Integers<Format>::chunk_of(p, {code}, stored), codebook, &out[i]);
    }
  }
};

}  // namespace format

}  // namespace mxp
