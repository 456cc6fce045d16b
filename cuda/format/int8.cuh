// bitsandbytes' blockwise 8-bit: an entry of the weight's own sorted table, times a block's absmax.
#pragma once

#include "format/common/absmax.cuh"

namespace mxp::format {

struct TableCodes : ByteCodes {
  template <int N>
  static __device__ __forceinline__ void decode(const Chunk &chunk, const Codebook &codebook, float *out) {
#pragma unroll
    for (int i = 0; i < N; ++i) out[i] = codebook.values[chunk.words[i / 4] >> 8 * (i % 4) & 255];
  }
};

struct Int8 : Planar<TableCodes, AbsmaxScales> {
  struct Encoder : AbsmaxScaling {
    static constexpr int kBits = 8, kSwap = 0;
    static constexpr bool kTakesOffset = true;
    const float *table;

    __device__ __forceinline__ explicit Encoder(const EncoderParams &p) {
      __shared__ float entries[kEncoderThreads];
      static_assert(kEncoderThreads == 256);
      entries[threadIdx.x] = p.code[threadIdx.x];
      __syncthreads();
      table = entries;
    }

    // The nearest entry, the even one on a tie.
    __device__ __forceinline__ uint32_t code(const EncoderParams &, float y) const {
      y = isnan(y) ? 0.0f : y;
      int below = 0;
#pragma unroll
      for (int bit = 128; bit > 0; bit /= 2) below += table[below + bit] <= y ? bit : 0;
      const int above = min(below + 1, 255);
      const float down = y - table[below], up = table[above] - y;
      return up < down || (up == down && above % 2 == 0) ? above : below;
    }
  };
};

}  // namespace mxp::format
