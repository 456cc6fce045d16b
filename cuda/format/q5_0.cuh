// ggml's Q5_0: a 5-bit code less 16, times an f16 scale for each 32.
//
//   | 0: scale | 2: fifth bits | 6: codes |
#pragma once

#include "format/common/ggml.cuh"

namespace mxp::format {

struct Q5_0 : Ggml<Q5_0, 32, 22, Scaling::Plain> {
  template <class Reader>
  static __device__ __forceinline__ uint2 block_codes(const Reader &b) {
    return join(b.template codes<6, 4, 16>(), b.template codes<2, 1, 1>(), 4);
  }

  template <class Reader>
  static __device__ __forceinline__ StoredScales block_scales(const Reader &b) {
    return {b.template half<0>(), 16};
  }
};

}  // namespace mxp::format
