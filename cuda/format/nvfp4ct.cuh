// NVFP4 as compressed-tensors stores it: an E2M1 value, times an E4M3 scale for each 16, over an f32 for the tensor.
#pragma once

#include "format/common/planar.cuh"

namespace mxp::format {

struct Nvfp4ctScales {
  template <int N, int kCount>
  static __device__ __forceinline__ void load(const Matrix &matrix, const Position (&at)[kCount],
                                              Chunk (&chunks)[kCount]) {
    const float global_scale = matrix.scalar();
    set_scales(at, chunks, [&](Position value) { return from_e4m3(matrix.scales()[value.index >> 4]); });
    // Apart from the loads, which a division's branch would keep from being in flight together.
#pragma unroll
    for (Chunk &chunk : chunks) chunk.scale = __fdiv_rn(chunk.scale, global_scale);
  }
};

struct Nvfp4ct : Planar<NibbleCodes<false>, Nvfp4ctScales> {};

}  // namespace mxp::format
