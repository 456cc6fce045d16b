// ggml's Q4_K: 4-bit codes in super-blocks of 256, with a 6-bit scale and minimum for each 32.
//
//   | 0: d | 2: dmin | 4: scales and minima | 16: codes |
#pragma once

#include "format/common/ggml.cuh"

namespace mxp::format {

struct Q4_K : Ggml<Q4_K, 256, 144, Scaling::SuperMinimum> {
  template <class Reader>
  static __device__ __forceinline__ uint2 block_codes(const Reader &b) {
    return b.template codes<16, 4, 32>();
  }

  template <class Reader>
  static __device__ __forceinline__ StoredScales block_scales(const Reader &b) {
    return b.six_bit_scales();
  }
};

}  // namespace mxp::format
