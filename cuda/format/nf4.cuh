// bitsandbytes' NF4: 16 quantiles of the normal distribution, times a block's absmax.
#pragma once

#include "format/common/absmax.cuh"

namespace mxp::format {

struct Nf4 : Planar<NibbleCodes<true>, AbsmaxScales> {
  struct Encoder : LaneCells, AbsmaxScaling {
    using LaneCells::LaneCells;

    __device__ __forceinline__ uint32_t word(const EncoderParams &p, const float *values) const {
      return pack_high_first(values, [&](float y) { return look_up(p.cells, y); });
    }
  };
};

}  // namespace mxp::format
