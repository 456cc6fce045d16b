// bitsandbytes' FP4, which is not E2M1: a sign and 8 magnitudes, times a block's absmax.
#pragma once

#include "format/common/absmax.cuh"

namespace mxp::format {

struct Fp4 : Planar<NibbleCodes<true>, AbsmaxScales> {
  struct Encoder : LaneCells, AbsmaxScaling {
    using LaneCells::LaneCells;

    __device__ __forceinline__ uint32_t word(const EncoderParams &p, const float *values) const {
      return pack_high_first(values, [&](float y) { return look_up(p.cells, fabsf(y)) | (y < 0 ? 8 : 0); });
    }
  };
};

}  // namespace mxp::format
