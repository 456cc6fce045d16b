// Exact decoding of a stored weight to f32, for every format: value = code's meaning * block's scale.
#pragma once

#include "params/weight.h"
#include "tile/numbers.cuh"

namespace mxp {

__device__ __forceinline__ bool is_4bit(Codes codes) {
  return codes == Codes::HighNibbleFirst || codes == Codes::LowNibbleFirst;
}

// What each 4-bit code or 8-bit index means, in shared memory.
struct Codebook {
  float values[256];

  // All threads of the block call this; it ends with a barrier.
  __device__ void fill(const WeightParams &p) {
    if (p.codes == Codes::Indices) {
      for (int i = threadIdx.x; i < 256; i += blockDim.x) values[i] = p.code[i];
    } else if (threadIdx.x < 16) {
      values[threadIdx.x] = p.nibbles[threadIdx.x];
    }
    __syncthreads();
  }
};

// One expert of a weight. Rows and columns are the view's; an index is into the flattened stored matrix.
struct Matrix {
  const WeightParams &p;
  const int64_t expert;

  __device__ const uint8_t *data() const { return p.data + expert * p.data_pitch; }
  __device__ const uint8_t *scales() const { return p.scales + expert * p.scales_pitch; }
  __device__ const float *nested_scales() const {
    return reinterpret_cast<const float *>(p.nested_scales + expert * p.nested_scales_pitch);
  }
  __device__ float scalar() const { return *reinterpret_cast<const float *>(p.scalar + expert * p.scalar_pitch); }

  __device__ int64_t index(int64_t row, int64_t col) const {
    return (p.row_offset + row) * p.stored_cols + p.col_offset + col;
  }

  __device__ int64_t tile_by_shifts(int64_t row, int64_t col) const {
    return ((p.row_offset + row) >> p.row_shift) * p.scale_cols + ((p.col_offset + col) >> p.block_shift);
  }

  __device__ int64_t block(int64_t row, int64_t col) const {
    if (p.codes != Codes::E4M3) return index(row, col) >> p.block_shift;
    if (p.row_shift >= 0 && p.block_shift >= 0) return tile_by_shifts(row, col);
    return (p.row_offset + row) / p.block_rows * p.scale_cols + (p.col_offset + col) / p.blocksize;
  }

  // The scales of several blocks. The branch is outside the loops, so their loads are in flight together.
  template <int kCount>
  __device__ __forceinline__ void read_scales(const int64_t (&blocks)[kCount], float (&out)[kCount]) const {
    const uint8_t *bytes = scales();
    const auto each = [&](auto read) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) out[i] = read(blocks[i]);
    };
    if (p.scale_kind == ScaleKind::F32) {
      each([&](int64_t b) { return reinterpret_cast<const f32 *>(bytes)[b]; });
    } else if (p.scale_kind == ScaleKind::Nested) {
      const float offset = scalar();
      each([&](int64_t b) { return unnest(p.nested_code[bytes[b]], nested_scales()[b >> p.nested_shift], offset); });
    } else if (p.scale_kind == ScaleKind::E8M0) {
      each([&](int64_t b) { return from_e8m0(bytes[b]); });
    } else if (p.scale_kind == ScaleKind::E4M3TimesScalar) {
      const float tensor_scale = scalar();
      each([&](int64_t b) { return from_e4m3(bytes[b]) * tensor_scale; });
    } else if (p.scale_kind == ScaleKind::BF16) {
      each([&](int64_t b) { return widen(reinterpret_cast<const bf16 *>(bytes)[b]); });
    } else if (p.scale_kind == ScaleKind::F16) {
      each([&](int64_t b) { return widen(reinterpret_cast<const f16 *>(bytes)[b]); });
    } else {
      each([](int64_t) { return 1.0f; });
    }
  }

  // Two roundings, as bitsandbytes has: these intrinsics are never fused.
  static __device__ __forceinline__ float unnest(float code, float scale, float offset) {
    return __fadd_rn(__fmul_rn(code, scale), offset);
  }

  // Several values from anywhere in the weight, at any alignment.
  template <int kCount>
  __device__ __forceinline__ void read_values(const Codebook &codebook, const int64_t (&rows)[kCount],
                                              const int64_t (&cols)[kCount], float (&out)[kCount]) const {
    const uint8_t *bytes = data();
    const auto each = [&](auto read) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) out[i] = read(index(rows[i], cols[i]));
    };
    if (is_4bit(p.codes)) {
      const int high_first = p.codes == Codes::HighNibbleFirst;
      each([&](int64_t i) { return codebook.values[bytes[i >> 1] >> 4 * ((i & 1) ^ high_first) & 15]; });
    } else if (p.codes == Codes::Indices) {
      each([&](int64_t i) { return codebook.values[bytes[i]]; });
    } else if (p.codes == Codes::E4M3) {
      each([&](int64_t i) { return from_e4m3(bytes[i]); });
    } else if (p.codes == Codes::F32) {
      each([&](int64_t i) { return reinterpret_cast<const f32 *>(bytes)[i]; });
    } else if (p.codes == Codes::F16) {
      each([&](int64_t i) { return widen(reinterpret_cast<const f16 *>(bytes)[i]); });
    } else if (p.codes == Codes::BF16) {
      each([&](int64_t i) { return widen(reinterpret_cast<const bf16 *>(bytes)[i]); });
    } else {
      each([](int64_t) { return 1.0f; });
    }
    int64_t blocks[kCount];
    float factors[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) blocks[i] = block(rows[i], cols[i]);
    read_scales(blocks, factors);
#pragma unroll
    for (int i = 0; i < kCount; ++i) out[i] = __fmul_rn(out[i], factors[i]);
  }
};

// The codes of kCount (4 or 8) consecutive values in one block, fetched by one aligned load.
template <int kCount, bool kNibbles>
struct PackedCodes {
  uint32_t words[2];

  __device__ __forceinline__ void load(const uint8_t *data, int64_t index) {
    constexpr int kBytes = kNibbles ? kCount / 2 : kCount;
    const uint8_t *from = data + (kNibbles ? index >> 1 : index);
    if constexpr (kBytes == 2) words[0] = *reinterpret_cast<const uint16_t *>(from);
    if constexpr (kBytes == 4) words[0] = *reinterpret_cast<const uint32_t *>(from);
    if constexpr (kBytes == 8) {
      const uint2 both = *reinterpret_cast<const uint2 *>(from);
      words[0] = both.x;
      words[1] = both.y;
    }
  }

  // Loads only the bytes that hold the first `count` values.
  __device__ __forceinline__ void load_first(const uint8_t *data, int64_t index, int count) {
    constexpr int kPerByte = kNibbles ? 2 : 1;
    words[0] = words[1] = 0;
#pragma unroll
    for (int i = 0; i < kCount / kPerByte; ++i) {
      if (i * kPerByte < count) words[i / 4] |= data[(index >> kNibbles) + i] << 8 * (i % 4);
    }
  }

  __device__ __forceinline__ void decode(const Codebook &codebook, Codes codes, float scale, float *out) const {
    if constexpr (kNibbles) {
      // Each byte of these is a code's byte offset in the table.
      const uint32_t low = words[0] << 2 & 0x3C3C3C3C, high = words[0] >> 2 & 0x3C3C3C3C;
      const bool high_first = codes == Codes::HighNibbleFirst;
      const uint32_t offsets[] = {high_first ? high : low, high_first ? low : high};
      const char *table = reinterpret_cast<const char *>(codebook.values);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        out[i] = *reinterpret_cast<const float *>(table + __byte_perm(offsets[i % 2], 0, 0x4440 + i / 2));
      }
    } else if (codes == Codes::E4M3) {
#pragma unroll
      for (int i = 0; i < kCount; i += 2) {
        const float2 pair = unpack<f16>(e4m3_pair_to_f16(words[i / 4] >> 8 * (i % 4)));
        out[i] = pair.x;
        out[i + 1] = pair.y;
      }
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) out[i] = codebook.values[words[i / 4] >> 8 * (i % 4) & 255];
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) out[i] = __fmul_rn(out[i], scale);
  }
};

}  // namespace mxp
