// OCP's 4-bit float, which MXFP4 and NVFP4 scale in different ways.
#pragma once

#include "format/common/encoder.cuh"

namespace mxp::format {

constexpr float kE2M1Max = 6.0f;

// A format adds its `scale`, which leaves no NaN, and a sign bit on just those values that were below zero.
struct E2M1Encoder {
  using Scale = uint8_t;
  static constexpr int kBits = 4;
  static constexpr bool kHasTable = false;
  static constexpr bool kInterleaved = false, kHasTensorScale = false;

  __device__ __forceinline__ explicit E2M1Encoder(const EncoderParams &) {}

  // For any scale and any values.
  template <int N>
  static __device__ __forceinline__ void divide(float (&values)[N], float scale) {
#pragma unroll
    for (float &value : values) {
      const float magnitude = fmaxf(fabsf(value / scale), 0.0f);
      value = value < 0 ? -magnitude : magnitude;
    }
  }

  // The code of a magnitude m is the least of 2m, m + 2, m / 2 + 4 and 7, rounded to even. Each is computed in units
  // of the smallest subnormal, so that the multiplication rounds it and its bits are the integer.
  static __device__ __forceinline__ uint32_t magnitude_code(float m) {
    constexpr float kUnit = 0x1p-149f;
    const float below_2 = __fmul_rn(m, 2 * kUnit);
    const float below_4 = __fmaf_rn(m, kUnit, 2 * kUnit);
    const float from_4 = __fmaf_rn(__saturatef(__fmaf_rn(m, 0.5f, -2.0f)), kUnit, 6 * kUnit);
    return __vimin3_u32(__float_as_uint(below_2), __float_as_uint(below_4), __float_as_uint(from_4));
  }

  __device__ __forceinline__ uint32_t word(const EncoderParams &, const float *values) const {
    uint32_t codes = 0;
#pragma unroll
    for (int i = 7; i >= 0; --i) {
      const uint32_t with_sign = __funnelshift_l(__float_as_uint(values[i]), codes, 1);
      codes = with_sign * 8 + magnitude_code(fabsf(values[i]));
    }
    return codes;
  }
};

// Encodes pairs of T under one scale without dividing, by a binary search among the magnitudes at which the code
// changes. It gives the codes of the quotients rounded to f32. The scale lies between 2^-90 and 2^90, and the values
// are finite.
template <class T>
class E2M1Thresholds {
  // The largest magnitude of each code, in both halves.
  uint32_t largest_[7];

  static __device__ __forceinline__ uint32_t rounded_down(float value) {
    if constexpr (std::is_same_v<T, f16>) return bit_cast<uint32_t>(__half2half2(__float2half_rz(value)));
    return __byte_perm(__float_as_uint(value), 0, 0x3232);
  }

  static __device__ __forceinline__ uint32_t select(uint32_t mask, uint32_t set, uint32_t clear) {
    return (set & mask) | (clear & ~mask);
  }

 public:
  // The ties are 0.25, 0.75, 1.25, 1.75, 2.5, 3.5 and 5. Each goes to the even code, and so does a quotient within half
  // an f32 ulp of it. No quotient is exactly that far away.
  __device__ __forceinline__ explicit E2M1Thresholds(float scale) {
    const float half_ulp = __fmul_rn(scale, 0x1p-24f);
    const float down = __fmaf_rz(scale, 1.25f, half_ulp), up = __fmaf_rz(scale, 1.75f, -half_ulp);
    const float exact[] = {scale / 4, __fmaf_rz(scale, 0.75f, -half_ulp / 2), down, up, 2 * down, 2 * up, 4 * down};
#pragma unroll
    for (int code = 0; code < 7; ++code) largest_[code] = rounded_down(exact[code]);
  }

  // In the FMA pipe, which an AND would not be.
  static __device__ __forceinline__ uint32_t magnitudes(uint32_t pair) {
    return bit_cast<uint32_t>(__habs2(bit_cast<PairOf<T>>(pair)));
  }

  // The codes of eight values.
  __device__ __forceinline__ uint32_t word(uint4 values) const {
    // A comparison's mask times this has a 1 in each half that was set. Unlike an AND, that spares the busy ALU pipe.
    constexpr uint32_t kMaskToOnes = 0xFFFEFFFF;
    const uint32_t pairs[] = {values.x, values.y, values.z, values.w};
    // Each has two pairs: a byte for each even code in its low half, and for each odd one in its high half.
    uint32_t codes[2] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto is_above = [&](uint32_t largest) {
        return __hgt2_mask(bit_cast<PairOf<T>>(magnitudes(pairs[i])), bit_cast<PairOf<T>>(largest));
      };
      const uint32_t fours = is_above(largest_[3]);
      const uint32_t twos = is_above(select(fours, largest_[5], largest_[1]));
      const uint32_t ones =
          is_above(select(twos, select(fours, largest_[6], largest_[2]), select(fours, largest_[4], largest_[0])));
      const uint32_t signs = __hlt2_mask(bit_cast<PairOf<T>>(pairs[i]), bit_cast<PairOf<T>>(0u));
      const uint32_t unit = kMaskToOnes << 8 * (i % 2);
      codes[i / 2] += ones * unit + twos * (2 * unit) + fours * (4 * unit) + signs * (8 * unit);
    }
    return __byte_perm(codes[0], codes[1], 0x5410) + 16 * __byte_perm(codes[0], codes[1], 0x7632);
  }
};

}  // namespace mxp::format
