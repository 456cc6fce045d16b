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
  const uint8_t *scales;
  // The zero points, the minima or the nested scales. No weight has two of these.
  const uint8_t *second;
  const bool has_second = p.zeros || p.nested_scales;
  // For flat blocks, the first value's index from the start of those; for tiles, its row and column within its tile.
  uint32_t origin, origin_col;
  uint32_t stride;
  int shift, row_shift, nested_shift, size_shift;
  // Whether byte scales may lie at any address.
  bool bytewise;

  __device__ __forceinline__ ScaleSource(const Matrix &matrix, int64_t first_row, Blocking blocking, bool bytewise)
      : p(matrix.p),
        shift(min(p.block_shift, 31)),
        row_shift(min(p.row_shift, 31)),
        nested_shift(p.nested_shift),
        size_shift(log2_size(p.scale_dtype)),
        bytewise(bytewise) {
    int64_t first_block;
    if (blocking == Blocking::Flat) {
      const int64_t index = matrix.index(first_row, 0);
      const int64_t group = index >> (shift + nested_shift);
      origin = index - (group << (shift + nested_shift));
      stride = p.stored_cols;
      first_block = group << nested_shift;
    } else {
      const int64_t row = p.row_offset + first_row;
      const int64_t tile_row = blocking == Blocking::Rows ? row : row >> p.row_shift;
      // A tile taller than 2^31 rows is taken as its last 2^31, or as their start.
      origin =
          max(row - (tile_row << p.row_shift) - ((int64_t{1} << p.row_shift) - (int64_t{1} << row_shift)), int64_t{0});
      origin_col = p.col_offset;
      stride = p.scale_cols;
      first_block = tile_row * p.scale_cols;
    }
    origin = ptx::warp_uniform(origin);
    scales = ptx::warp_uniform(matrix.scales() + (first_block << size_shift));
    const auto *nested = reinterpret_cast<const uint8_t *>(matrix.nested_scales() + (first_block >> nested_shift));
    const bool has_zeros = blocking != Blocking::Flat && p.zeros;
    second = ptx::warp_uniform(has_zeros ? matrix.zeros() + (first_block << log2_size(p.zero_dtype)) : nested);
  }

  __device__ __forceinline__ uint32_t block(Blocking blocking, int row, int col) const {
    if (blocking == Blocking::Flat) return (origin + row * stride + col) >> shift;
    return (blocking == Blocking::Rows ? row : (origin + row) >> row_shift) * stride + ((origin_col + col) >> shift);
  }

  __device__ __forceinline__ const uint8_t *address(uint32_t block) const { return scales + (block << size_shift); }

  __device__ __forceinline__ const uint8_t *second_address(uint32_t block) const {
    return second + (p.zeros ? block << log2_size(p.zero_dtype) : (block >> nested_shift) * sizeof(float));
  }

  // A scale that is an f32 or else a `Narrow`.
  template <class Narrow>
  __device__ __forceinline__ uint32_t read_f32_or(uint32_t block) const {
    return ptx::ld_global_word_or<Narrow>(address(block), size_shift == 2);
  }

  // Gives 0 if the weight has none.
  template <class Element>
  __device__ __forceinline__ uint32_t read_second(uint32_t index) const {
    return ptx::ld_global_if<Element>(reinterpret_cast<const Element *>(second) + index, has_second);
  }

  __device__ __forceinline__ float read_nested_scale(uint32_t block) const {
    return reinterpret_cast<const float *>(second)[block >> nested_shift];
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
  const float *nested_code;
  const WeightParams &p;
  float offset;
  DType dtype;
  Scaling scaling;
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
  static constexpr Blocking kBlocking = Blocking::Flat;
  static constexpr bool kMayNest = false, kHasTensorScale = false, kHasMinimum = false;

  // Calls use(scaling) with the weight's as a constant.
  template <class Use>
  static __device__ __forceinline__ void with_scaling(const WeightParams &, Use use) {
    use(Scaling::Plain);
  }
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
    return {s.read<uint8_t>(block), s.read_nested_scale(block)};
  }
  static __device__ __forceinline__ float value(Raw raw, int, const ScaleContext &context) {
    return Matrix::unnest(context.nested_code[raw.index], raw.scale, context.offset);
  }
};

// Or an f32 or a byte with no nested scale, in `index`.
__device__ __forceinline__ Nested::Raw fetch_maybe_nested(const ScaleSource &s, uint32_t block) {
  return {s.read_f32_or<uint8_t>(block), __uint_as_float(s.read_second<uint32_t>(block >> s.nested_shift))};
}

// Plain or nested absmax, or MXFP4, with each half of the span fetched apart.
struct Per32 : FourBit {
  static constexpr int kScales = 2;
  static constexpr bool kMayNest = true;
  struct Raw {
    Nested::Raw halves[2];
  };
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t first, uint32_t second) {
    return {fetch_maybe_nested(s, first), fetch_maybe_nested(s, second)};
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
  static constexpr Blocking kBlocking = Blocking::Tiles;
  using Raw = AnyElement;
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    return AnyElement::load(s.address(block), s.size_shift);
  }
  static __device__ __forceinline__ float value(Raw raw, int, const ScaleContext &context) {
    return ptx::selp(context.dtype == DType::E8M0, from_e8m0(raw.word_or_byte),
                     float_of_bits(raw.bits(), context.dtype));
  }
};

struct Table8 : Defaults<Codes::ByteIndices, 8> {
  static constexpr bool kMayNest = true;
  using Raw = Nested::Raw;
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    return fetch_maybe_nested(s, block);
  }
  static __device__ __forceinline__ float value(Raw raw, int, const ScaleContext &context) {
    return context.dtype == kNestedScales ? Nested::value(raw, 0, context) : __uint_as_float(raw.index);
  }
};

// A float scale, and perhaps a signed zero point, for a whole span.
template <Codes kKind, int kWidth>
struct Grouped : Defaults<kKind, kWidth> {
  static constexpr Blocking kBlocking = kWidth == 8 ? Blocking::Tiles : Blocking::Rows;
  using Zero = std::conditional_t<kWidth == 8, int8_t, int16_t>;
  struct Raw {
    uint32_t scale, zero;
  };
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    return {s.read_f32_or<uint16_t>(block), s.read_second<Zero>(block)};
  }
  static __device__ __forceinline__ Affine value(Raw raw, int, const ScaleContext &context) {
    const float scale = float_of_bits(raw.scale, context.dtype);
    return {kWidth == 8 ? scale * context.p.factor : scale, (1 << kWidth) / 2 + static_cast<Zero>(raw.zero)};
  }
};

using Signed8 = Grouped<Codes::SignedBytes, 8>;
using Group4 = Grouped<Codes::Integers, 4>;

// Two blocks of 32 with a scale of 16 bits each. The second word has their zero points or minima, or d and dmin.
template <Codes kKind, int kWidth>
struct Blocks : Defaults<kKind, kWidth> {
  static constexpr int kScales = 2;
  static constexpr Blocking kBlocking = Blocking::Rows;
  static constexpr bool kHasMinimum = kKind == Codes::Integers;
  struct Raw {
    uint32_t scales, second;
  };
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    return {s.read<uint32_t>(block / 2), s.read_second<uint32_t>(block >> (s.p.zeros ? 1 : 3))};
  }
  template <class Use>
  static __device__ __forceinline__ void with_scaling(const WeightParams &p, Use use) {
    if (p.scaling == Scaling::Plain) return use(Scaling::Plain);
    if (!kHasMinimum) return use(Scaling::Super);
    if (p.scaling == Scaling::Minimum) return use(Scaling::Minimum);
    use(Scaling::SuperMinimum);
  }
  static __device__ __forceinline__ Affine value(Raw raw, int i, const ScaleContext &context) {
    if (context.scaling == Scaling::SuperMinimum) {
      const auto [d, dmin] = unpack<f16>(raw.second);
      return {times_byte(d, raw.scales, 2 * i), 0, times_byte(-dmin, raw.scales, 2 * i + 1)};
    }
    const uint32_t own = raw.second >> 16 * i;
    const StoredScales stored = {raw.scales >> 16 * i, (1 << kWidth) / 2 + static_cast<int16_t>(own), own, raw.second};
    return evaluate(stored, context.scaling, context.dtype);
  }
};

using Table4 = Blocks<Codes::Nibbles, 4>;
using Block4 = Blocks<Codes::Integers, 4>;
using Block5 = Blocks<Codes::Integers, 5>;

// Four blocks of 16 with a byte each, which `value` is given in place of their number. Or else, with 2 or 3 bits,
// what `Grouped` has: a zero point in `bytes`, and a scale in `super`.
template <int kWidth, Scaling kScaling>
struct SuperBlocks : Defaults<Codes::Integers, kWidth> {
  static constexpr int kScales = 4;
  static constexpr Blocking kBlocking = Blocking::Rows;
  static constexpr bool kHasMinimum = kScaling == Scaling::SuperNibbles;
  using Group = Grouped<Codes::Integers, kWidth>;
  static __device__ __forceinline__ bool is_grouped(const WeightParams &p) {
    return kWidth < 4 && p.scaling == Scaling::Plain;
  }
  struct Raw {
    uint32_t bytes, super;
  };
  static __device__ __forceinline__ Raw fetch(const ScaleSource &s, uint32_t block, uint32_t) {
    if (is_grouped(s.p)) {
      const auto [scale, zero] = Group::fetch(s, block, block);
      return {zero, scale};
    }
    return {s.read<uint32_t>(block / 4), reinterpret_cast<const uint32_t *>(s.second)[block / 16]};
  }
  template <class Use>
  static __device__ __forceinline__ void with_scaling(const WeightParams &p, Use use) {
    is_grouped(p) ? use(Scaling::Plain) : use(kScaling);
  }
  static __device__ __forceinline__ Affine of_group(Raw raw, const ScaleContext &context) {
    return Group::value({raw.super, raw.bytes}, 0, context);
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
