// A stored weight as decoders see it, and what a decoder is.
//
// Each format has a struct in `mxp::format` that decodes exactly, to f32, in chunks of N adjacent values:
//
//   template <int N, int kCount> static void load(const Matrix &, const Position (&)[kCount], Chunk (&)[kCount]);
//   template <int N> static void decode(const Chunk &, const Codebook &, float *out);
//
// `load` takes several chunks, so that their loads are in flight together, and other work may come before `decode`.
// With N = 1 a chunk is anywhere, at any alignment. With N = 4 or 8 it starts on a multiple of N, lies in one block,
// has `Layout::chunk_alignment`, and the block's sides divide by shifting. The chunks of one `load` then share their
// column, or, where blocks are not tiles, may lie a multiple of 256 values apart.
#pragma once

#include "params/format.h"
#include "tile/numbers.cuh"

namespace mxp {

// Scales of this type index `nested_code`.
constexpr DType kNestedScales = DType::U8;

// What each 4-bit code or 8-bit index means, in shared memory.
struct Codebook {
  float values[256];

  // All threads of the block call this; it ends with a barrier.
  __device__ void fill(const WeightParams &p) {
    if (p.code) {
      for (int i = threadIdx.x; i < 256; i += blockDim.x) values[i] = p.code[i];
    } else if (threadIdx.x < 16) {
      values[threadIdx.x] = p.nibbles[threadIdx.x];
    }
    __syncthreads();
  }
};

// A value's row and column in the view, and its index in the flattened stored matrix.
struct Position {
  int64_t row, col, index;
};

// What has been loaded of a chunk. All formats share it, so that a kernel may pick the format as it runs.
struct Chunk {
  uint32_t words[2];
  float scale;
  // For integer codes; see integers.cuh.
  float zero, offset;
};

// One expert of a weight.
struct Matrix {
  const WeightParams &p;
  const int64_t expert;

  __device__ const uint8_t *data() const { return p.data + expert * p.data_pitch; }
  __device__ const uint8_t *scales() const { return p.scales + expert * p.scales_pitch; }
  __device__ const float *nested_scales() const {
    return reinterpret_cast<const float *>(p.nested_scales + expert * p.nested_scales_pitch);
  }
  __device__ float scalar() const { return *reinterpret_cast<const float *>(p.scalar + expert * p.scalar_pitch); }
  __device__ const uint8_t *zeros() const { return p.zeros + expert * p.zeros_pitch; }

  // An entry of the group index, kept below `limit`.
  __device__ int64_t indexed(int64_t entry, int64_t limit) const {
    return min(int64_t{reinterpret_cast<const uint32_t *>(p.group_index + expert * p.group_index_pitch)[entry]},
               limit - 1);
  }

  __device__ int64_t index(int64_t row, int64_t col) const {
    return (p.row_offset + row) * p.stored_cols + p.col_offset + col;
  }

  __device__ Position position(int64_t row, int64_t col) const { return {row, col, index(row, col)}; }

  // Two roundings, as bitsandbytes has: these intrinsics are never fused.
  static __device__ __forceinline__ float unnest(float code, float scale, float offset) {
    return __fadd_rn(__fmul_rn(code, scale), offset);
  }

  __device__ __forceinline__ float nested_scale(int64_t block, float offset) const {
    return unnest(p.nested_code[scales()[block]], nested_scales()[block >> p.nested_shift], offset);
  }
};

}  // namespace mxp
