// ggml's Q5_1: a 5-bit code times an f16 scale, plus an f16 minimum, for each 32.
//
//   | 0: scale | 2: minimum | 4: fifth bits | 8: codes |
#pragma once

#include "format/common/ggml.cuh"

namespace mxp::format {

struct Q5_1 : Ggml<Q5_1, 32, 24, Scaling::Minimum> {
  template <class Reader>
  static __device__ __forceinline__ uint2 block_codes(const Reader &b) {
    return join(b.template codes<8, 4, 16>(), b.template codes<4, 1, 1>(), 4);
  }

  template <class Reader>
  static __device__ __forceinline__ StoredScales block_scales(const Reader &b) {
    const uint32_t both = b.template halves<0>();
    return {both & 0xFFFF, 0, both >> 16};
  }
};

}  // namespace mxp::format
