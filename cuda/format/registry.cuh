// Every format's decoder, from src/format/registry.rs. MXP_FOR_FORMATS, MXP_FOR_QUANTIZED_FORMATS,
// MXP_FOR_BLOCK_ENCODERS and MXP_FOR_TILE_ENCODERS each apply DEFINE(name, struct, tag) to a list of them.
#pragma once

#include "params/registry.h"

namespace mxp {

// Calls visit(decoder) with that of a quantized weight's format, for a kernel that serves them all.
template <class Visit>
__device__ __forceinline__ void with_format(const WeightParams &p, Visit visit) {
#define MXP_CASE(name, Format, tag) \
  case tag:                         \
    return visit(Format{});
  switch (p.format) {
    MXP_FOR_QUANTIZED_FORMATS(MXP_CASE)
    default:
      __builtin_unreachable();
  }
#undef MXP_CASE
}

// Decodes kCount values from anywhere in a weight, at any alignment.
template <class Format, int kCount>
__device__ __forceinline__ void read_values(const Matrix &matrix, const Codebook &codebook,
                                            const Position (&at)[kCount], float (&out)[kCount]) {
  Chunk chunks[kCount];
  Format::template load<1>(matrix, at, chunks);
#pragma unroll
  for (int i = 0; i < kCount; ++i) Format::template decode<1>(chunks[i], codebook, &out[i]);
}

}  // namespace mxp
