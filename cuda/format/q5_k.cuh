// ggml's Q5_K: 5-bit codes in super-blocks of 256, with a 6-bit scale and minimum for each 32.
//
//   | 0: d | 2: dmin | 4: scales and minima | 16: fifth bits | 48: codes |
#pragma once

#include "format/common/ggml.cuh"

namespace mxp::format {

struct Q5_K : Ggml<Q5_K, 256, 176, Scaling::SuperMinimum> {
  template <class Reader>
  static __device__ __forceinline__ uint2 block_codes(const Reader &b) {
    return join(b.template codes<48, 4, 32>(), b.template codes<16, 1, 32>(), 4);
  }

  template <class Reader>
  static __device__ __forceinline__ StoredScales block_scales(const Reader &b) {
    return b.six_bit_scales();
  }
};

}  // namespace mxp::format
