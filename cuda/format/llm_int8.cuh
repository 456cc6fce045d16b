// bitsandbytes' LLM.int8: a signed byte times its row's absmax, and then times 1/127.
#pragma once

#include "format/ct_int8.cuh"

namespace mxp::format {

struct LlmInt8 : CtInt8 {
  // The factor travels as the chunk's offset.
  template <int N, int kCount>
  static __device__ __forceinline__ void load(const Matrix &matrix, const Position (&at)[kCount],
                                              Chunk (&chunks)[kCount]) {
    CtInt8::load<N>(matrix, at, chunks);
#pragma unroll
    for (Chunk &chunk : chunks) chunk.offset = matrix.p.factor;
  }

  template <int N>
  static __device__ __forceinline__ void decode(const Chunk &chunk, const Codebook &codebook, float *out) {
    CtInt8::decode<N>({{chunk.words[0], chunk.words[1]}, chunk.scale, chunk.zero, -0.0f}, codebook, out);
#pragma unroll
    for (int i = 0; i < N; ++i) out[i] = __fmul_rn(out[i], chunk.offset);
  }
};

}  // namespace mxp::format
