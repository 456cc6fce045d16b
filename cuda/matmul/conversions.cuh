// How the fused kernels turn two adjacent codes and their scale into a pair of T, for each kind of `fused::Codes`.
//
//   Nibbles    A byte becomes the pair by one lookup, in a table with a copy for each bank. One product scales it.
//   E4M3       Likewise, by a conversion.
//   Integers   Bit planes go into the mantissas of a large number, and the zero point's is subtracted, exactly.
//              Where a lane takes whole words in bf16, they are added up as bytes are, which spares most shifts.
//   Bytes      In bf16, signed ones count as subnormal numbers, and an FMA subtracts the zero point, exactly. Indices
//              are looked up singly. f16 lacks the range for their scales, so there each is scaled in f32.
#pragma once

#include "format/common/bit_planes.cuh"
#include "format/fused.cuh"
#include "ptx/math.cuh"
#include "ptx/shared.cuh"

namespace mxp {

// A lane has two rows. What it keeps of each is a pair of T, with the first row's in the low half.
template <class T>
__device__ __forceinline__ PairOf<T> of_row(uint32_t both_rows, int row) {
  const auto both = bit_cast<PairOf<T>>(both_rows);
  return row == 0 ? PairOf<T>(both.x, both.x) : PairOf<T>(both.y, both.y);
}

// One of a word's two pairs of E4M3 codes, which T holds exactly.
template <class T>
__device__ __forceinline__ uint32_t widen_e4m3_pair(uint32_t codes, int which) {
  const uint32_t halves = e4m3_pair_to_f16(ptx::extract_b16(codes, which));
  if constexpr (std::is_same_v<T, f16>) return halves;
  return pack<T>(unpack<f16>(halves).x, unpack<f16>(halves).y);
}

// Moves as much of a minimum into the zero point as the codes' range allows. What is left is at most half a step, or
// has the sign of every other term, so rounding it and the scale to T loses nothing to cancellation.
__device__ __forceinline__ Affine centered(Affine affine, int bits) {
  const float range = (1 << bits) - 1;
  // Adding the bias rounds to an integer, in the low half, which is all that `prepare` takes of a zero point.
  const float steps = fmaf(__saturatef(-affine.offset * ptx::rcp_approx(range * affine.scale)), range, kByteBias);
  return {affine.scale, affine.zero + __float_as_int(steps), fmaf(affine.scale, steps - kByteBias, affine.offset)};
}

// A block's scales for a lane's two rows.
template <int kWords>
struct RowScales {
  uint32_t words[kWords];
};

// kWholeWords says that a lane takes all the pairs of a word, each with a constant `pick`.
template <class T, class Format, bool kWholeWords>
struct Conversion {
  using Codes = fused::Codes;
  static constexpr Codes kCodes = Format::kCodes;
  static constexpr bool kInF32 =
      std::is_same_v<T, f16> && (kCodes == Codes::SignedBytes || kCodes == Codes::ByteIndices);
  static constexpr bool kHasZero = kCodes == Codes::Integers || kCodes == Codes::SignedBytes;
  // As a bf16, a byte counts units of 2^-133, and so do any of its bits in place. bf16's largest power of two must
  // bring the lowest to the worth of the highest plane's, so codes count multiples of kUnit, which the scale makes up
  // for.
  static constexpr bool kAsSubnormals = std::is_same_v<T, bf16> && kHasZero && (Format::kBits == 8 || kWholeWords);
  static constexpr int kBitsBelowHighestPlane = Format::kBits & Format::kBits - 1;
  static constexpr int kHighestPlaneWorth = 1 << kBitsBelowHighestPlane;
  static constexpr float kPerBit = 0x1p127f / kHighestPlaneWorth;
  static constexpr float kUnit = kAsSubnormals ? 0x1p-6f / kHighestPlaneWorth : 1.0f;
  // The words of `Scale`. In f32 each row's factor takes one.
  static constexpr int kZeros = kInF32 ? 2 : 1, kOffsets = kZeros + kHasZero;
  using Scale = RowScales<kOffsets + Format::kHasMinimum>;
  // The first number of T whose mantissa counts ones.
  static constexpr uint32_t kIntegerBias = std::is_same_v<T, f16> ? 0x6400 : 0x4300;

  // This lane's copy of the table. It is set only after the table's barrier, so no lookup can come before that.
  uint32_t table;

  static __device__ __forceinline__ Scale prepare(Affine first, Affine second) {
    Scale scale;
    if constexpr (kInF32) {
      scale.words[0] = __float_as_uint(first.scale);
      scale.words[1] = __float_as_uint(second.scale);
    } else {
      scale.words[0] = pack<T>(first.scale, second.scale);
      if constexpr (kAsSubnormals) scale.words[0] = times(scale.words[0], 1 / kUnit);
    }
    if constexpr (kAsSubnormals) {
      scale.words[kZeros] = times(__byte_perm(first.zero, second.zero, 0x5410), -kPerBit);
    } else if constexpr (kHasZero) {
      constexpr uint32_t kBias = kInF32 ? 0 : kIntegerBias;
      scale.words[kZeros] = __byte_perm(first.zero, second.zero, 0x5410) + kBias * 0x00010001;
    }
    if constexpr (Format::kHasMinimum) scale.words[kOffsets] = pack<T>(first.offset, second.offset);
    return scale;
  }

  // What `pair` takes to pick one of a word's pairs. For a lookup, that is the byte's weight in a dot product that
  // gives its offset in the table.
  static __device__ __forceinline__ uint32_t pick(int pair) {
    return kCodes == Codes::Nibbles ? sizeof(Tables::pairs[0]) << 8 * pair : pair;
  }

  // Two scaled values of one of the two rows. word(piece) gives this lane's word of a piece of that row.
  template <class Word>
  __device__ __forceinline__ uint32_t pair(Word word, int chunk, uint32_t pick, const Scale &scale, int row) const {
    if constexpr (kInF32) {
      const float factor = __uint_as_float(scale.words[row]);
      return pack<T>(meaning(word(chunk), 2 * pick, scale, row) * factor,
                     meaning(word(chunk), 2 * pick + 1, scale, row) * factor);
    } else {
      return scaled(meanings(word, chunk, pick, scale, row), scale, row);
    }
  }

  // For nibbles, `pair` is these two steps.
  __device__ __forceinline__ PairOf<T> look_up(uint32_t word, uint32_t pick) const {
    return bit_cast<PairOf<T>>(ptx::ld_shared_invariant(__dp4a(word, pick, table)));
  }

  static __device__ __forceinline__ uint32_t scaled(PairOf<T> values, const Scale &scale, int row) {
    const PairOf<T> factor = of_row<T>(scale.words[0], row);
    if constexpr (Format::kHasMinimum) {
      return bit_cast<uint32_t>(__hfma2(values, factor, of_row<T>(scale.words[kOffsets], row)));
    } else {
      return bit_cast<uint32_t>(__hmul2(values, factor));
    }
  }

  // Unless kInF32, `pair` before it is scaled, in multiples of kUnit.
  template <class Word>
  __device__ __forceinline__ PairOf<T> meanings(Word word, int chunk, uint32_t pick, const Scale &scale,
                                                int row) const {
    if constexpr (kCodes == Codes::Nibbles) {
      return look_up(word(chunk), pick);
    } else if constexpr (kCodes == Codes::E4M3) {
      return bit_cast<PairOf<T>>(widen_e4m3_pair<T>(word(chunk), pick));
    } else if constexpr (kCodes == Codes::SignedBytes) {
      const uint32_t bytes = __byte_perm(word(chunk) ^ kSignBits, 0, 0x4140 + 0x0202 * pick);
      return add_bits(of_row<T>(scale.words[kZeros], row), bytes, kPerBit);
    } else if constexpr (kCodes == Codes::ByteIndices) {
      const auto entry = [&](int byte) { return __float_as_uint(meaning(word(chunk), byte, scale, row)); };
      return bit_cast<PairOf<T>>(__byte_perm(entry(2 * pick), entry(2 * pick + 1), 0x7632));
    } else if constexpr (kAsSubnormals) {
      // Each plane's bits stay where they lie in their byte, so a word is shifted once for all its pairs.
      PairOf<T> sum = of_row<T>(scale.words[kZeros], row);
#pragma unroll
      for (int width = 4; width > 0; width /= 2) {
        const BitPlane plane{Format::kBits, width};
        if (!plane.exists()) continue;
        const int shift = plane.shift(chunk, pick), within = shift % 8;
        const uint32_t bits = word(plane.piece(chunk)) >> shift - within & plane.mask() << within;
        sum = add_bits(sum, bits, kPerBit / (1 << within) * (1 << plane.bits_below()));
      }
      return sum;
    } else {
      uint32_t biased = kIntegerBias * 0x00010001;
#pragma unroll
      for (int width = 4; width > 0; width /= 2) {
        const BitPlane plane{Format::kBits, width};
        if (plane.exists()) biased = plane.merge(biased, word(plane.piece(chunk)), chunk, pick);
      }
      return __hsub2_rn(bit_cast<PairOf<T>>(biased), of_row<T>(scale.words[kZeros], row));
    }
  }

 private:
  static __device__ __forceinline__ uint32_t times(uint32_t pair, float factor) {
    return bit_cast<uint32_t>(__hmul2(bit_cast<PairOf<T>>(pair), __float2bfloat162_rn(factor)));
  }

  static __device__ __forceinline__ PairOf<T> add_bits(PairOf<T> sum, uint32_t subnormals, float factor) {
    return __hfma2(bit_cast<PairOf<T>>(subnormals), __float2bfloat162_rn(factor), sum);
  }

  __device__ __forceinline__ float meaning(uint32_t codes, int byte, const Scale &scale, int row) const {
    if constexpr (kCodes == Codes::SignedBytes) {
      return biased_byte(codes ^ kSignBits, byte) - biased_byte(scale.words[kZeros], 2 * row);
    } else {
      return __uint_as_float(
          ptx::ld_shared_invariant(__dp4a(codes, uint32_t{sizeof(Tables::pairs[0])} << 8 * byte, table)));
    }
  }
};

}  // namespace mxp
