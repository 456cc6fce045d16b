// ggml's Q6_K: 6-bit codes less 32 in super-blocks of 256, with a signed byte of scale for each 16.
//
//   | 0: codes | 128: their high bits | 192: scales | 208: d |
#pragma once

#include "format/common/ggml.cuh"

namespace mxp::format {

struct Q6_K : Ggml<Q6_K, 256, 210, Scaling::Super> {
  template <class Reader>
  static __device__ __forceinline__ uint2 block_codes(const Reader &b) {
    return join(b.template codes<0, 4, 64>(), b.template codes<128, 2, 32>(), 4);
  }

  template <class Reader>
  static __device__ __forceinline__ StoredScales block_scales(const Reader &b) {
    return {b.block[192 + b.j / 16], 32, 0, b.template half<208>()};
  }
};

}  // namespace mxp::format
