// OCP's 4-bit float, which MXFP4 and NVFP4 scale in different ways.
#pragma once

#include "format/common/encoder.cuh"

namespace mxp::format {

constexpr float kE2M1Max = 6.0f;

// A format adds its `scale`.
struct E2M1Encoder : LaneCells {
  using LaneCells::LaneCells;
  using Scale = uint8_t;
  static constexpr int kSwap = 0;

  template <int N>
  static __device__ __forceinline__ void divide(float (&values)[N], float scale) {
#pragma unroll
    for (float &value : values) {
      const float magnitude = fabsf(value / scale);
      // A negative value keeps its sign bit even when it rounds to zero.
      value = value < 0 ? -fmaxf(magnitude, 0x1p-126f) : magnitude;
    }
  }

  __device__ __forceinline__ uint32_t code(const EncoderParams &p, float y) const {
    return look_up(p.cells, fabsf(y) > kE2M1Max ? kE2M1Max : fabsf(y)) | (y < 0 ? 8 : 0);
  }
};

}  // namespace mxp::format
