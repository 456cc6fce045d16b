// MXFP4 as GGUF stores it: twice an E2M1 value, times 2^(exponent - 128) for each 32, which bf16 holds.
//
//   | 0: exponent | 1: codes |
#pragma once

#include "format/common/ggml.cuh"

namespace mxp::format {

struct GgufMxfp4 : Ggml<GgufMxfp4, 32, 17, Scaling::Plain, true> {
  template <class Reader>
  static __device__ __forceinline__ uint2 block_codes(const Reader &b) {
    return b.template codes<1, 4, 16>();
  }

  template <class Reader>
  static __device__ __forceinline__ StoredScales block_scales(const Reader &b) {
    const uint32_t exponent = b.block[0];
    return {exponent < 2 ? 1 << (5 + exponent) : (exponent - 1) << 7};
  }

  static __device__ __forceinline__ DType scale_dtype(const WeightParams &) { return DType::BF16; }
};

}  // namespace mxp::format
