// bitsandbytes' FP4, which is not E2M1: a sign and 8 magnitudes, times a block's absmax.
#pragma once

#include "format/common/absmax.cuh"

namespace mxp::format {

struct Fp4 : Planar<NibbleCodes<true>, AbsmaxScales> {
  struct Encoder : LaneCells, AbsmaxScaling {
    using LaneCells::LaneCells;
    static constexpr int kSwap = 1;

    __device__ __forceinline__ uint32_t code(const EncoderParams &p, float y) const {
      return look_up(p.cells, fabsf(y)) | (y < 0 ? 8 : 0);
    }
  };
};

}  // namespace mxp::format
