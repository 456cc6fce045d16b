// NVIDIA's NVFP4: an E2M1 value, times an E4M3 scale for each 16 and an f32 for the tensor.
#pragma once

#include "format/common/divisor.cuh"
#include "format/common/e2m1.cuh"
#include "format/common/planar.cuh"
#include "tile/vec.cuh"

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
    static constexpr bool kHasTensorScale = true;

    // E4M3's smallest value above zero.
    static constexpr float kSmallestScale = 0x1p-9f;

    static __device__ __forceinline__ uint32_t scale_byte(uint32_t largest, float tensor_scale) {
      if (largest >= kInfinityBits) return kE4M3Nan;
      const float exact = __uint_as_float(largest) / (kE2M1Max * tensor_scale);
      return to_e4m3_pair(exact > 0 ? fmaxf(exact, kSmallestScale) : 1.0f, 0.0f);
    }

    // Whether the quotients under a scale lose nothing to f32's range.
    static __device__ __forceinline__ bool is_moderate(float scale) { return scale > 0x1p-90f && scale < 0x1p90f; }

    // Encodes a block as it was loaded, and stores its scale.
    template <class T, int kVectors>
    static __device__ __forceinline__ uint2 encode(const EncoderParams &p, const uint4 (&block)[kVectors],
                                                   ScaleSlot slot) {
      const uint32_t largest = largest_magnitude<T>(block);
      if constexpr (sizeof(T) == 2) {
        const uint32_t byte = scale_byte(largest, slot.tensor_scale);
        const float scale = from_e4m3(byte) * slot.tensor_scale;
        if (is_moderate(scale)) {
          slot.scales[slot.block] = byte;
          const E2M1Thresholds<T> thresholds(scale);
          return {thresholds.word(block[0]), thresholds.word(block[1])};
        }
      }
      float values[16];
#pragma unroll
      for (int v = 0; v < kVectors; ++v) unpack_vec<T>(block[v], values + v * kVecSize<T>);
      scale(p, values, largest, slot);
      return {Encoder(p).word(p, values), Encoder(p).word(p, values + 8)};
    }

    // Its bits as f32. As integers, NaN is above infinity.
    template <class T, int kVectors>
    static __device__ __forceinline__ uint32_t largest_magnitude(const uint4 (&block)[kVectors]) {
      uint32_t largest = 0;
      const auto include = [&](uint32_t a, uint32_t b) {
        if constexpr (sizeof(T) == 4) largest = __vimax3_u32(largest, a & kNanBits, b & kNanBits);
        if constexpr (sizeof(T) == 2)
          largest = __vimax3_u16x2(largest, E2M1Thresholds<T>::magnitudes(a), E2M1Thresholds<T>::magnitudes(b));
      };
#pragma unroll
      for (const uint4 &v : block) {
        include(v.x, v.y);
        include(v.z, v.w);
      }
      if constexpr (sizeof(T) == 2) largest = __float_as_uint(unpack<T>(max(largest, largest << 16)).y);
      return largest;
    }

    template <int N>
    static __device__ __forceinline__ void scale(const EncoderParams &, float (&values)[N], uint32_t largest,
                                                 ScaleSlot slot) {
      const uint32_t byte = scale_byte(largest, slot.tensor_scale);
      if (slot.leader) slot.scales[slot.block] = byte;
      const float scale = from_e4m3(byte) * slot.tensor_scale;
      const bool suits_divisor = is_moderate(scale) && __uint_as_float(largest) < scale * 0x1p30f;
      if (!suits_divisor) return divide(values, scale);
      const Divisor divisor(scale);
#pragma unroll
      for (float &value : values) value = divisor.divide_unsigning_zero(value);
    }
  };
};

}  // namespace mxp::format
