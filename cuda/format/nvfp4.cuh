// NVIDIA's NVFP4: an E2M1 value, times an E4M3 scale for each 16 and an f32 for the tensor.
#pragma once

#include "format/common/divisor.cuh"
#include "format/common/e2m1.cuh"
#include "format/common/planar.cuh"

namespace mxp::format {

struct Nvfp4Scales {
  template <int N, int kCount>
  static __device__ __forceinline__ void load(const Matrix &matrix, const Position (&at)[kCount],
                                              Chunk (&chunks)[kCount]) {
    const float tensor_scale = matrix.scalar();
    set_scales(at, chunks, [&](Position value) { return from_e4m3(matrix.scales()[value.index >> 4]) * tensor_scale; });
  }
};

struct Nvfp4 : Planar<NibbleCodes<false>, Nvfp4Scales> {
  struct Encoder : E2M1Encoder {
    using E2M1Encoder::E2M1Encoder;

    // E4M3's smallest value above zero.
    static constexpr float kSmallestScale = 0x1p-9f;

    static __device__ __forceinline__ uint32_t scale_byte(uint32_t largest, float tensor_scale) {
      if (largest >= kInfinityBits) return kE4M3Nan;
      const float exact = __uint_as_float(largest) / (kE2M1Max * tensor_scale);
      return to_e4m3_pair(exact > 0 ? fmaxf(exact, kSmallestScale) : 1.0f, 0.0f);
    }

    template <int N>
    static __device__ __forceinline__ void scale(const EncoderParams &, float (&values)[N], uint32_t largest,
                                                 ScaleSlot slot) {
      const uint32_t byte = scale_byte(largest, slot.tensor_scale);
      if (slot.leader) slot.scales[slot.block] = byte;
      const float scale = from_e4m3(byte) * slot.tensor_scale;
      const bool suits_divisor = scale > 0x1p-90f && scale < 0x1p90f && __uint_as_float(largest) < scale * 0x1p30f;
      if (!suits_divisor) return divide(values, scale);
      const Divisor divisor(scale);
#pragma unroll
      for (float &value : values) value = divisor.divide_unsigning_zero(value);
    }
  };
};

}  // namespace mxp::format
