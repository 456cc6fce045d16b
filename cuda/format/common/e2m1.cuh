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
  static constexpr bool kInterleaved = false;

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

}  // namespace mxp::format
