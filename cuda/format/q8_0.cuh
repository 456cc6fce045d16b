// ggml's Q8_0: a signed byte, times an f16 scale for each 32. The product is exact in f32.
//
//   byte  0       2                     34
//         | scale | code 0 ... code 31  |      Blocks are aligned to 2 bytes at best.
#pragma once

#include "format/common/matrix.cuh"

namespace mxp::format {

struct Q8_0 {
  static constexpr int kValues = 32;
  static constexpr int kBytes = sizeof(f16) + kValues;

  template <int N, int kCount>
  static __device__ __forceinline__ void load(const Matrix &matrix, const Position (&at)[kCount],
                                              Chunk (&chunks)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const uint64_t index = at[i].index;
      const uint8_t *block = matrix.data() + index / kValues * kBytes;
      const uint8_t *codes = block + sizeof(f16) + index % kValues;
      if constexpr (N == 1) {
        chunks[i].words[0] = *codes;
        chunks[i].scale = unpack<f16>(block[0] | block[1] << 8).x;
      } else {
        const uint16_t *pairs = reinterpret_cast<const uint16_t *>(codes);
#pragma unroll
        for (int w = 0; w < N / 4; ++w) chunks[i].words[w] = __byte_perm(pairs[2 * w], pairs[2 * w + 1], 0x5410);
        chunks[i].scale = widen(*reinterpret_cast<const f16 *>(block));
      }
    }
  }

  template <int N>
  static __device__ __forceinline__ void decode(const Chunk &chunk, const Codebook &, float *out) {
#pragma unroll
    for (int i = 0; i < N; ++i) out[i] = __fmul_rn(chunk.scale, static_cast<int8_t>(chunk.words[i / 4] >> 8 * (i % 4)));
  }
};

}  // namespace mxp::format
