// How the fused matmul kernels fetch scales: a struct for each `FusedDecoder` of src/format/fused.rs.
//
// A span is the quarter of a row's k-tile that one lane fetches the scales of: 64 values, or 32 of 8 bits.
#pragma once

#include "format/common/integers.cuh"
#include "params/fused.h"
#include "ptx/global.cuh"
#include "ptx/math.cuh"
#include "ptx/registers.cuh"

namespace mxp {

// In shared memory: what each byte of codes means, as a pair of T or an f32, with a copy for each bank; and the nested
// code.
struct Tables {
  uint32_t pairs[256][32];
  float nested_code[256];
};

// The scales of a block's rows of one expert, indexed with 32 bits. Rows and columns count from the block's first.
struct ScaleSource {
  const WeightParams &p;
  const uint8_t *scales, *zeros;
  const float *nested_scales;
  // For flat blocks, the first value's index from the start of those; for tiles, its row and column within its tile.
  uint32_t origin, origin_col;
  uint32_t stride;
  int shift, row_shift, nested_shift, size_shift, zero_shift;
  // Whether byte scales may lie at any address.
  bool bytewise;

  // As the logarithm of a size, this loads nothing, even for two elements.
  static constexpr int kAbsent = 4;

  __device__ __forceinline__ ScaleSource(const Matrix &matrix, int64_t first_row, bool tiled, bool bytewise)
      : p(matrix.p),
        shift(min(p.block_shift, 31)),
        row_shift(min(p.row_shift, 31)),
        nested_shift(p.nested_shift),
        size_shift(log2_size(p.scale_dtype)),
        zero_shift(p.zeros ? log2_size(p.zero_dtype) : kAbsent),
        bytewise(bytewise) {
    int64_t first_block;
    if (tiled) {
      const int64_t row = p.row_offset + first_row;
      const int64_t tile_row = row >> p.row_shift;
      // A tile taller than 2^31 rows is taken as its last 2^31, or as their start.
      origin =
          max(row - (tile_row << p.row_shift) - ((int64_t{1} << p.row_shift) - (int64_t{1} << row_shift)), int64_t{0});
      origin_col = p.col_offset;
      stride = p.scale_cols;
      first_block = tile_row * p.scale_cols;
      zeros = matrix.zeros() + (first_block << zero_shift);
      nested_scales = matrix.nested_scales() + (first_block >> nested_shift);
    } else {
      const int64_t index = matrix.index(first_row, 0);
      const int64_t group = index >> (shift + nested_shift);
      origin = index - (group << (shift + nested_shift));
      stride = p.stored_cols;
      first_block = group << nested_shift;
      nested_scales = ptx::warp_uniform(matrix.nested_scales() + group);
    }
    origin = ptx::warp_uniform(origin);
    scales = ptx::warp_uniform(matrix.scales() + (first_block << size_shift));
  }

  template <bool kTiled>
  __device__ __forceinline__ uint32_t block(int row, int col) const {
    if constexpr (kTiled) return ((origin + row) >> row_shift) * stride + ((origin_col + col) >> shift);
    return (origin + row * stride + col) >> shift;
  }

  // The scales of 1 << log2_count blocks from `block` on, which is a multiple of that. Likewise the zero points or
  // minima, or 0 if there are none.
  __device__ __forceinline__ uint32_t read_scales(uint32_t block, int log2_count) const {
    return ptx::ld_global_sized(scales + (block << size_shift), size_shift + log2_count);
  }
  __device__ __forceinline__ uint32_t read_zeros(uint32_t block, int log2_count) const {
    return ptx::ld_global_sized(zeros + (block << zero_shift), zero_shift + log2_count);
  }

  // A repacked block's d and dmin, or 0 if there are none.
  __device__ __forceinline__ uint32_t read_super(uint32_t block) const {
    return ptx::ld_global_sized(nested_scales + (block >> nested_shift), p.nested_scales ? 2 : kAbsent);
  }

  template <class Stored>
  __device__ __forceinline__ Stored read(uint32_t block) const {
    return reinterpret_cast<const Stored *>(scales)[block];
  }

  // The byte scales that fill a `Word`, from the one that holds `block` on.
  template <class Word>
  __device__ __forceinline__ uint32_t read_bytes(uint32_t block) const {
    if (!bytewise) return read<Word>(block / sizeof(Word));
    uint32_t word = 0;
#pragma unroll
    for (int i = 0; i < sizeof(Word); ++i) word |= uint32_t{scales[block / sizeof(Word) * sizeof(Word) + i]} << 8 * i;
    return word;
  }
};

// What turning a fetched scale into a number may need.
struct ScaleContext {
  const Tables &tables;
  const WeightParams &p;
  float offset;
  DType dtype;
};

namespace fused {

// How codes become numbers; matmul/conversions.cuh has each.
enum class Codes { Nibbles, E4M3, Integers, SignedBytes, ByteIndices };

// Each has kScales scales in a span. `fetch` gives a row's as they are stored, so that no arithmetic waits on
// the load, from the blocks of the span's two halves. `value` gives the number, or the `Affine`, of one of them.
template <Codes kKind, int kWidth>
struct Defaults {
  static constexpr Codes kCodes = kKind;
  static constexpr int kBits = kWidth, kScales = 1;
  static constexpr bool kTiled = false, kMayNest = false, kHasTensorScale = false, kHasMinimum = false;
};

using FourBit = Defaults<Codes::Nibbles, 4>;

struct Absmax : FourBit {
  using Raw = float;
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    return s.read<float>(block);
  }
  static __device__ __forceinline__ float value(Raw raw, int, const ScaleContext &) { return raw; }
};

struct Nested : FourBit {
  static constexpr bool kMayNest = true;
  struct Raw {
    uint32_t index;
    float scale;
  };
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    return {s.read<uint8_t>(block), s.nested_scales[block >> s.nested_shift]};
  }
  static __device__ __forceinline__ float value(Raw raw, int, const ScaleContext &context) {
    return Matrix::unnest(context.tables.nested_code[raw.index], raw.scale, context.offset);
  }
};

// Plain or nested absmax, or MXFP4, with each half of the span fetched apart.
struct Per32 : FourBit {
  static constexpr int kScales = 2;
  static constexpr bool kMayNest = true;
  struct Raw {
    Nested::Raw halves[2];
  };
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t first, uint32_t second) {
    if (s.p.scale_dtype == kNestedScales) return {Nested::fetch(s, first, 0), Nested::fetch(s, second, 0)};
    return {{{s.read_scales(first, 0)}, {s.read_scales(second, 0)}}};
  }
  static __device__ __forceinline__ float value(const Raw &raw, int i, const ScaleContext &context) {
    const uint32_t bits = raw.halves[i].index;
    if (context.dtype == kNestedScales) return Nested::value(raw.halves[i], 0, context);
    return context.dtype == DType::E8M0 ? from_e8m0(bits) : __uint_as_float(bits);
  }
};

struct Mx : FourBit {
  static constexpr int kScales = 2;
  using Raw = uint32_t;
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    return s.read_bytes<uint16_t>(block);
  }
  static __device__ __forceinline__ float value(Raw raw, int i, const ScaleContext &) {
    return from_e8m0(i == 0 ? raw & 255 : raw >> 8);
  }
};

// Its four E4M3 codes are widened in pairs, with no `value`. The tensor scale multiplies the accumulators, so that the
// operands are exact in T.
struct Nv : FourBit {
  static constexpr int kScales = 4;
  static constexpr bool kHasTensorScale = true;
  struct Raw {
    uint32_t bytes;
  };
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    return {s.read_bytes<uint32_t>(block)};
  }
};

struct Tiled : Defaults<Codes::E4M3, 8> {
  static constexpr bool kTiled = true;
  using Raw = uint32_t;
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    return s.read_scales(block, 0);
  }
  static __device__ __forceinline__ float value(Raw raw, int, const ScaleContext &context) {
    return ptx::selp(context.dtype == DType::E8M0, from_e8m0(raw), float_of_bits(raw, context.dtype));
  }
};

struct Table8 : Defaults<Codes::ByteIndices, 8> {
  static constexpr bool kMayNest = true;
  using Raw = Nested::Raw;
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    return {s.read_scales(block, 0), __uint_as_float(s.read_super(block))};
  }
  static __device__ __forceinline__ float value(Raw raw, int, const ScaleContext &context) {
    return context.dtype == kNestedScales ? Nested::value(raw, 0, context) : __uint_as_float(raw.index);
  }
};

// A float scale, and perhaps a signed zero point, for a whole span.
template <Codes kKind, int kWidth>
struct Grouped : Defaults<kKind, kWidth> {
  static constexpr bool kTiled = true;
  struct Raw {
    uint32_t scale, zero;
  };
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    return {s.read_scales(block, 0), s.read_zeros(block, 0)};
  }
  static __device__ __forceinline__ Affine value(Raw raw, int, const ScaleContext &context) {
    const float scale = float_of_bits(raw.scale, context.dtype);
    return {kWidth == 8 ? scale * context.p.factor : scale, (1 << kWidth) / 2 + static_cast<int8_t>(raw.zero)};
  }
};

using Signed8 = Grouped<Codes::SignedBytes, 8>;
using Group4 = Grouped<Codes::Integers, 4>;

// Two blocks of 32, with any `Scaling`.
template <Codes kKind, int kWidth>
struct Blocks : Defaults<kKind, kWidth> {
  static constexpr int kScales = 2;
  static constexpr bool kTiled = true, kHasMinimum = kKind == Codes::Integers;
  struct Raw {
    uint32_t scales, zeros, super;
  };
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    return {s.read_scales(block, 1), kHasMinimum ? s.read_zeros(block, 1) : 0, s.read_super(block)};
  }
  static __device__ __forceinline__ Affine value(Raw raw, int i, const ScaleContext &context) {
    const WeightParams &p = context.p;
    const auto as = [&](Scaling scaling, int scale_bits, int zero_bits) {
      const uint32_t second = raw.zeros >> i * zero_bits;
      const StoredScales stored = {raw.scales >> i * scale_bits, p.zero + static_cast<int8_t>(second), second,
                                   raw.super};
      return evaluate(stored, scaling, context.dtype);
    };
    if (p.scaling == Scaling::Plain) return as(Scaling::Plain, 16, 8);
    if (!kHasMinimum) return as(Scaling::Super, 8, 8);
    return p.scaling == Scaling::Minimum ? as(Scaling::Minimum, 16, 16) : as(Scaling::SuperMinimum, 8, 8);
  }
};

using Table4 = Blocks<Codes::Nibbles, 4>;
using Block4 = Blocks<Codes::Integers, 4>;
using Block5 = Blocks<Codes::Integers, 5>;

// Four blocks of 16 with a byte each, which `value` is given in place of their number.
template <int kWidth, Scaling kScaling>
struct SuperBlocks : Defaults<Codes::Integers, kWidth> {
  static constexpr int kScales = 4;
  static constexpr bool kTiled = true, kHasMinimum = kScaling == Scaling::SuperNibbles;
  struct Raw {
    uint32_t bytes, super;
  };
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    return {s.read<uint32_t>(block / 4), __float_as_uint(s.nested_scales[block / 16])};
  }
  static __device__ __forceinline__ Affine value(Raw raw, uint32_t byte) {
    return evaluate({byte, (1 << kWidth) / 2, 0, raw.super}, kScaling, DType::I8);
  }
};

using Super2 = SuperBlocks<2, Scaling::SuperNibbles>;
using Super3 = SuperBlocks<3, Scaling::Super>;
using Super6 = SuperBlocks<6, Scaling::Super>;

}  // namespace fused

}  // namespace mxp
