// Plain f32, f16 or bf16 values. Only N = 1 is ever asked for.
#pragma once

#include "format/common/matrix.cuh"

namespace mxp::format {

struct Dense {
  template <int N, int kCount>
  static __device__ __forceinline__ void load(const Matrix &matrix, const Position (&at)[kCount],
                                              Chunk (&chunks)[kCount]) {
    static_assert(N == 1);
    const auto each = [&](const auto *values) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) chunks[i].words[0] = __float_as_uint(widen(values[at[i].index]));
    };
    if (matrix.p.data_dtype == DType::F32) return each(reinterpret_cast<const f32 *>(matrix.data()));
    if (matrix.p.data_dtype == DType::F16) return each(reinterpret_cast<const f16 *>(matrix.data()));
    each(reinterpret_cast<const bf16 *>(matrix.data()));
  }

  template <int N>
  static __device__ __forceinline__ void decode(const Chunk &chunk, const Codebook &, float *out) {
    out[0] = __uint_as_float(chunk.words[0]);
  }
};

}  // namespace mxp::format
