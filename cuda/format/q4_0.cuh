// ggml's Q4_0: a 4-bit code less 8, times an f16 scale for each 32.
//
//   | 0: scale | 2: codes |
#pragma once

#include "format/common/ggml.cuh"

namespace mxp::format {

struct Q4_0 : Ggml<Q4_0, 32, 18, Scaling::Plain> {
  template <class Reader>
  static __device__ __forceinline__ uint2 block_codes(const Reader &b) {
    return b.template codes<2, 4, 16>();
  }

  template <class Reader>
  static __device__ __forceinline__ StoredScales block_scales(const Reader &b) {
    return {b.template half<0>(), 8};
  }
};

}  // namespace mxp::format
