// ggml's IQ4_XS: IQ4_NL's values in super-blocks of 256, with a 6-bit scale less 32 for each 32.
//
//   | 0: d | 2: high bits of scales | 4: their low bits | 8: codes |
#pragma once

#include "format/common/ggml.cuh"

namespace mxp::format {

struct Iq4Xs : Ggml<Iq4Xs, 256, 136, Scaling::Super, true> {
  template <class Reader>
  static __device__ __forceinline__ uint2 block_codes(const Reader &b) {
    return b.template codes<8, 4, 16>();
  }

  template <class Reader>
  static __device__ __forceinline__ StoredScales block_scales(const Reader &b) {
    const uint32_t scale = b.template field<4, 4, 1>(b.j / 32) | b.template field<2, 2, 1>(b.j / 32) << 4;
    return {scale - 32, 0, 0, b.template half<0>()};
  }
};

}  // namespace mxp::format
