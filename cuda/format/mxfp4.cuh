// OCP's MXFP4, as gpt-oss stores it: an E2M1 value, times a power of two for each 32.
#pragma once

#include "format/common/e2m1.cuh"
#include "format/common/planar.cuh"

namespace mxp::format {

struct Mxfp4Scales {
  template <int N, int kCount>
  static __device__ __forceinline__ void load(const Matrix &matrix, const Position (&at)[kCount],
                                              Chunk (&chunks)[kCount]) {
    set_scales(at, chunks, [&](Position value) { return from_e8m0(matrix.scales()[value.index >> 5]); });
  }
};

struct Mxfp4 : Planar<NibbleCodes<false>, Mxfp4Scales> {
  struct Encoder : E2M1Encoder {
    using E2M1Encoder::E2M1Encoder;

    static __device__ __forceinline__ uint32_t scale_byte(uint32_t largest, bool round_up) {
      if (largest >= kInfinityBits) return kE8M0Nan;
      if (round_up) return to_e8m0_rounding_up(__uint_as_float(largest) / kE2M1Max);
      // 2^(floor(log2 absmax) - 2).
      return max(largest >> 23, 2u) - 2;
    }

    template <int N>
    static __device__ __forceinline__ void scale(const EncoderParams &p, float (&values)[N], uint32_t largest,
                                                 ScaleSlot slot) {
      const uint32_t byte = scale_byte(largest, p.round_scales_up);
      if (slot.leader) slot.scales[slot.block] = byte;
      if (byte == kE8M0Nan) {
#pragma unroll
        for (float &value : values) value = value < 0 ? -0.0f : 0.0f;
      }
      // The reciprocal is exact, and adding 0 takes the sign from -0 alone. Under NaN's byte it is 0.
      const float reciprocal = __uint_as_float((254 - min(byte, 254u)) << 23);
      const float zero = byte == kE8M0Nan ? -0.0f : 0.0f;
#pragma unroll
      for (float &value : values) value = __fmaf_rn(value, reciprocal, zero);
    }
  };
};

}  // namespace mxp::format
