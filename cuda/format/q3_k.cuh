// ggml's Q3_K: 3-bit codes less 4 in super-blocks of 256, with a 6-bit scale less 32 for each 16.
//
//   | 0: third bits | 32: codes | 96: low bits of scales | 104: their high bits | 108: d |
#pragma once

#include "format/common/ggml.cuh"

namespace mxp::format {

struct Q3_K : Ggml<Q3_K, 256, 110, Scaling::Super> {
  template <class Reader>
  static __device__ __forceinline__ uint2 block_codes(const Reader &b) {
    return join(b.template codes<32, 2, 32>(), b.template codes<0, 1, 32>(), 2);
  }

  template <class Reader>
  static __device__ __forceinline__ StoredScales block_scales(const Reader &b) {
    const uint32_t scale = b.template field<96, 4, 8>(b.j / 16) | b.template field<104, 2, 4>(b.j / 16) << 4;
    return {scale - 32, 4, 0, b.template half<108>()};
  }
};

}  // namespace mxp::format
