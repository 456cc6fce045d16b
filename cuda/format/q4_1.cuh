// ggml's Q4_1: a 4-bit code times an f16 scale, plus an f16 minimum, for each 32.
//
//   | 0: scale | 2: minimum | 4: codes |
#pragma once

#include "format/common/ggml.cuh"

namespace mxp::format {

struct Q4_1 : Ggml<Q4_1, 32, 20, Scaling::Minimum> {
  template <class Reader>
  static __device__ __forceinline__ uint2 block_codes(const Reader &b) {
    return b.template codes<4, 4, 16>();
  }

  template <class Reader>
  static __device__ __forceinline__ StoredScales block_scales(const Reader &b) {
    const uint32_t both = b.template halves<0>();
    return {both & 0xFFFF, 0, both >> 16};
  }
};

}  // namespace mxp::format
