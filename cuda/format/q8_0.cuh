// ggml's Q8_0: a signed byte, times an f16 scale for each 32.
//
//   | 0: scale | 2: codes |
#pragma once

#include "format/common/ggml.cuh"

namespace mxp::format {

struct Q8_0 : Ggml<Q8_0, 32, 34, Scaling::Plain> {
  template <class Reader>
  static __device__ __forceinline__ uint2 block_codes(const Reader &b) {
    const uint2 codes = b.template codes<2, 8, 32>();
    return {codes.x ^ kSignBits, codes.y ^ kSignBits};
  }

  template <class Reader>
  static __device__ __forceinline__ StoredScales block_scales(const Reader &b) {
    return {b.template half<0>(), 128};
  }
};

}  // namespace mxp::format
