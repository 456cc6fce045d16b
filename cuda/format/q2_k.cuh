// ggml's Q2_K: 2-bit codes in super-blocks of 256, with a 4-bit scale and minimum for each 16.
//
//   | 0: scales and minima | 16: codes | 80: d | 82: dmin |
#pragma once

#include "format/common/ggml.cuh"

namespace mxp::format {

struct Q2_K : Ggml<Q2_K, 256, 84, Scaling::SuperNibbles> {
  template <class Reader>
  static __device__ __forceinline__ uint2 block_codes(const Reader &b) {
    return b.template codes<16, 2, 32>();
  }

  template <class Reader>
  static __device__ __forceinline__ StoredScales block_scales(const Reader &b) {
    return {b.block[b.j / 16], 0, 0, b.template halves<80>()};
  }
};

}  // namespace mxp::format
