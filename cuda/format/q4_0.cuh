// ggml's Q4_0: a 4-bit code less 8, times an f16 scale for each 32.
//
//   | 0: scale | 2: codes |
#pragma once

#include "format/common/ggml.cuh"
#include "format/common/ggml_encoder.cuh"

namespace mxp::format {

struct Q4_0 : Ggml<Q4_0, 32, 18, Scaling::Plain> {
  template <class Reader>
  static __device__ __forceinline__ uint2 block_codes(const Reader &b) {
    return b.template codes<2, 4, 16>();
  }

  template <class Reader>
  static __device__ __forceinline__ StoredScales block_scales(const Reader &b) {
    return {b.template half<0>(), 8};
  }

  struct Encoder : GgmlEncoder<Encoder> {
    static constexpr int kWords = 4;
    static constexpr uint32_t kZeroCodes = 0x88888888;

    // The first value of the largest magnitude becomes -8.
    static __device__ __forceinline__ float scale(const float (&values)[32], Extremes extremes) {
      const float largest = __uint_as_float(extremes.largest());
      float extreme = extremes.negative > extremes.positive ? -largest : largest;
      if (extremes.negative == extremes.positive && largest > 0) {
#pragma unroll
        for (int i = 31; i >= 0; --i) extreme = fabsf(values[i]) == largest ? values[i] : extreme;
      }
      return __fmul_rn(extreme, -0.125f);
    }

    static __device__ __forceinline__ uint32_t word(const float (&scaled)[32], int w) {
      uint32_t codes = 0;
#pragma unroll
      for (int nibble = 0; nibble < 8; ++nibble) {
        const float shifted = __fadd_rn(scaled[4 * w + nibble / 2 + 16 * (nibble % 2)], 8.5f);
        codes += integer_in(__fadd_rz(fminf(shifted, 15.0f), kRounder)) << 4 * nibble;
      }
      return codes;
    }
  };
};

}  // namespace mxp::format
