// bitsandbytes' blockwise 8-bit: an entry of the weight's own sorted table, times a block's absmax.
#pragma once

#include "format/common/absmax.cuh"
#include "format/common/sorted_table.cuh"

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
    static constexpr int kBits = 8;
    static constexpr bool kHasTable = true;
    SortedTable table;

    __device__ __forceinline__ explicit Encoder(const EncoderParams &p) : table(p.code) {}

    __device__ __forceinline__ uint32_t word(const EncoderParams &, const float *values) const {
      return table.nearest(values);
    }
  };
};

}  // namespace mxp::format
