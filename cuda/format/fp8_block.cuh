// DeepSeek-V3's FP8: an E4M3 value, times its tile's scale.
#pragma once

#include "format/common/encoder.cuh"
#include "format/common/planar.cuh"

namespace mxp::format {

struct E4M3Codes : ByteCodes {
  template <int N>
  static __device__ __forceinline__ void decode(const Chunk &chunk, const Codebook &, float *out) {
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      const float2 pair = unpack<f16>(e4m3_pair_to_f16(chunk.words[i / 4] >> 8 * (i % 4)));
      out[i] = pair.x;
      if constexpr (N > 1) out[i + 1] = pair.y;
    }
  }
};

struct TileScales {
  template <bool kByShifts>
  static __device__ __forceinline__ int64_t tile_of(const WeightParams &p, Position value) {
    const int64_t row = p.row_offset + value.row;
    const int64_t col = p.col_offset + value.col;
    if (kByShifts || (p.row_shift >= 0 && p.block_shift >= 0))
      return (row >> p.row_shift) * p.scale_cols + (col >> p.block_shift);
    return row / p.block_rows * p.scale_cols + col / p.blocksize;
  }

  template <int N, int kCount>
  static __device__ __forceinline__ void load(const Matrix &matrix, const Position (&at)[kCount],
                                              Chunk (&chunks)[kCount]) {
    int64_t tiles[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) tiles[i] = tile_of<(N > 1)>(matrix.p, at[i]);
    const uint8_t *scales = matrix.scales();
    const auto each = [&](auto read) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) chunks[i].scale = read(tiles[i]);
    };
    if (matrix.p.scale_dtype == DType::F32) {
      each([&](int64_t tile) { return reinterpret_cast<const f32 *>(scales)[tile]; });
    } else if (matrix.p.scale_dtype == DType::E8M0) {
      each([&](int64_t tile) { return from_e8m0(scales[tile]); });
    } else if (matrix.p.scale_dtype == DType::BF16) {
      each([&](int64_t tile) { return widen(reinterpret_cast<const bf16 *>(scales)[tile]); });
    } else {
      each([&](int64_t tile) { return widen(reinterpret_cast<const f16 *>(scales)[tile]); });
    }
  }
};

struct Fp8Block : Planar<E4M3Codes, TileScales> {
  struct Encoder {
    // DeepSeek-V3's floor on a tile's largest magnitude, which keeps every scale invertible.
    static constexpr float kSmallestAbsmax = 1e-4f;

    static __device__ __forceinline__ float scale(const EncoderParams &p, uint32_t largest, ScaleSlot slot) {
      const bool finite = largest < kInfinityBits;
      const bool as_e8m0 = p.scale_dtype == DType::E8M0;
      const float exact = fmaxf(__uint_as_float(largest), kSmallestAbsmax) / kE4M3Max;
      const uint32_t byte = finite ? to_e8m0_rounding_up(exact) : kE8M0Nan;
      const float scale = p.round_scales_up || as_e8m0 || !finite ? from_e8m0(byte) : exact;
      if (slot.leader && as_e8m0) slot.scales[slot.block] = byte;
      if (slot.leader && !as_e8m0) reinterpret_cast<float *>(slot.scales)[slot.block] = scale;
      return scale;
    }

    static __device__ __forceinline__ uint32_t code_pair(float first, float second) {
      return to_e4m3_pair(first, second);
    }
  };
};

}  // namespace mxp::format
