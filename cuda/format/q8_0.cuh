// ggml's Q8_0: a signed byte, times an f16 scale for each 32.
//
//   | 0: scale | 2: codes |
#pragma once

#include "format/common/ggml.cuh"
#include "format/common/ggml_encoder.cuh"

namespace mxp::format {

struct Q8_0 : Ggml<Q8_0, 32, 34, Scaling::Plain> {
  template <class Reader>
  static __device__ __forceinline__ uint2 block_codes(const Reader &b) {
    const uint2 codes = b.template codes<2, 8, 32>();
    return {codes.x ^ kSignBits, codes.y ^ kSignBits};
  }

  template <class Reader>
  static __device__ __forceinline__ StoredScales block_scales(const Reader &b) {
    return {b.template half<0>(), 128};
  }

  struct Encoder : GgmlEncoder<Encoder> {
    static constexpr int kWords = 8;
    static constexpr uint32_t kZeroCodes = 0;

    static __device__ __forceinline__ float scale(const float (&)[32], Extremes extremes) {
      return __uint_as_float(extremes.largest()) / 127.0f;
    }

    static __device__ __forceinline__ uint32_t word(const float (&scaled)[32], int w) {
      uint32_t codes = 0;
#pragma unroll
      for (int byte = 0; byte < 4; ++byte) {
        // Setting the last bit moves a tie away from zero, and nothing else past a tie.
        const float nudged = __uint_as_float(__float_as_uint(scaled[4 * w + byte]) | 1);
        codes += integer_in(nudged + (kRounder + 128)) << 8 * byte;
      }
      return codes ^ kSignBits;
    }
  };
};

}  // namespace mxp::format
