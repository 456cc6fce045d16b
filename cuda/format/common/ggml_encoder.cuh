// What the encoders of Q4_0 and Q8_0 share. The arithmetic is that of ggml's reference quantizers.
#pragma once

#include "format/common/encoder.cuh"

namespace mxp::format {

// A block of 32 values as it is stored.
template <int kWords>
struct EncodedBlock {
  // The bits of an f16.
  uint32_t scale;
  uint32_t codes[kWords];
};

// `Format` has kWords, kZeroCodes, `scale(values, extremes)` and `word(scaled values, index)`.
template <class Format>
struct GgmlEncoder {
  static constexpr bool kInterleaved = true, kHasTensorScale = false;

  static __device__ __forceinline__ auto encode(float (&values)[32], Extremes extremes) {
    const bool finite = extremes.largest() < kInfinityBits;
    const float scale = Format::scale(values, extremes);
    const float reciprocal = fabsf(scale) > 0x1p-128f ? __frcp_rn(scale) : 0.0f;
#pragma unroll
    for (float &value : values) value = __fmul_rn(value, reciprocal);
    EncodedBlock<Format::kWords> block;
    block.scale = finite ? __half_as_ushort(narrow<f16>(scale)) : kNanBits >> 16;
#pragma unroll
    for (int w = 0; w < Format::kWords; ++w) block.codes[w] = finite ? Format::word(values, w) : Format::kZeroCodes;
    return block;
  }
};

}  // namespace mxp::format
