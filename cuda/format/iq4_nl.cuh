// ggml's IQ4_NL: one of 16 unevenly spaced values, times an f16 scale for each 32.
//
//   | 0: scale | 2: codes |
#pragma once

#include "format/common/ggml.cuh"

namespace mxp::format {

struct Iq4Nl : Ggml<Iq4Nl, 32, 18, Scaling::Plain, true> {
  template <class Reader>
  static __device__ __forceinline__ uint2 block_codes(const Reader &b) {
    return b.template codes<2, 4, 16>();
  }

  template <class Reader>
  static __device__ __forceinline__ StoredScales block_scales(const Reader &b) {
    return {b.template half<0>()};
  }
};

}  // namespace mxp::format
