// bitsandbytes' scaling: a block's scale is its largest magnitude, as f32 or nested.
#pragma once

#include "format/common/encoder.cuh"
#include "format/common/planar.cuh"

namespace mxp::format {

struct AbsmaxScales {
  template <int N, int kCount>
  static __device__ __forceinline__ void load(const Matrix &matrix, const Position (&at)[kCount],
                                              Chunk (&chunks)[kCount]) {
    const int shift = matrix.p.block_shift;
    if (matrix.p.scale_dtype == kNestedScales) {
      const float offset = matrix.scalar();
      set_scales(at, chunks, [&](Position value) { return matrix.nested_scale(value.index >> shift, offset); });
    } else {
      const f32 *scales = reinterpret_cast<const f32 *>(matrix.scales());
      set_scales(at, chunks, [&](Position value) { return scales[value.index >> shift]; });
    }
  }
};

struct AbsmaxScaling {
  using Scale = uint32_t;
  static constexpr bool kInterleaved = false, kHasTensorScale = false;

  // A block of zeros becomes NaN, which every encoder takes as zero.
  template <int N>
  static __device__ __forceinline__ void scale(const EncoderParams &, float (&values)[N], uint32_t largest,
                                               ScaleSlot slot) {
    if (slot.leader) reinterpret_cast<Scale *>(slot.scales)[slot.block] = largest > kInfinityBits ? kNanBits : largest;
    float absmax = __uint_as_float(largest);
    if (absmax <= 0x1p-128f) {
      absmax *= 0x1p64f;
#pragma unroll
      for (float &value : values) value *= 0x1p64f;
    }
    const float reciprocal = __frcp_rn(absmax);
#pragma unroll
    for (float &value : values) value = __fmul_rn(value, reciprocal);
  }
};

}  // namespace mxp::format
