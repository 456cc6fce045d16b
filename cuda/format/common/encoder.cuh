// What an encoder is. docs/formats.md has each one's arithmetic, which the CPU repeats exactly.
//
// A format with a block encoder has a struct `Encoder`, which all kEncoderThreads threads construct from
// `EncoderParams`:
//
//   Scale         the stored type of a scale
//   kBits         the width of a code
//   kHasTable     whether it reads the weight's table. Such a one also encodes nested scales, less their offset
//   scale(p, values, largest, slot)  picks a block's scale from the bits of its largest magnitude, stores it if this
//                                    thread is the block's leader, and divides the thread's values by it
//   word(p, values)                  the codes of the divided values that fill a word; whole warps call it
//
// One with kHasTensorScale has blocks of 16, and also `encode<T>(p, block, slot)`, which does both steps for one.
// One whose scales lie among its codes is a `GgmlEncoder` instead.
//
// A tile encoder has `scale(p, largest, slot)`, which returns the scale, and `code_pair(first, second)` for divided
// values. Group encoders differ only in their parameters, so they share one kernel.
#pragma once

#include "params/format.h"
#include "tile/numbers.cuh"

namespace mxp::format {

constexpr int kEncoderThreads = 256;

// Adding this to a small number leaves it, rounded, in the low bits.
constexpr float kRounder = 0x1.8p23f;

__device__ __forceinline__ uint32_t integer_in(float with_rounder) {
  return __float_as_uint(with_rounder) - __float_as_uint(kRounder);
}

// The f32 bits of the largest magnitude of each sign, or 0 if no value has that sign. NaN is above infinity.
struct Extremes {
  uint32_t positive;
  uint32_t negative;

  __device__ __forceinline__ uint32_t largest() const { return max(positive, negative); }

  __device__ __forceinline__ void include(Extremes other) {
    positive = max(positive, other.positive);
    negative = max(negative, other.negative);
  }
};

// Eight 4-bit codes, the even one of each byte in its high nibble.
template <class Code>
__device__ __forceinline__ uint32_t pack_high_first(const float *values, Code code) {
  uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) word += code(values[i]) << 4 * (i ^ 1);
  return word;
}

// Where a block's scale goes, and the expert's tensor scale.
struct ScaleSlot {
  bool leader;
  uint8_t *scales;
  int64_t block;
  float tensor_scale;
};

// A 4-bit encoder's `Cells`, with a cell in each lane. A shuffle looks at the low five bits of its index alone.
struct LaneCells {
  static constexpr int kBits = 4;
  static constexpr bool kHasTable = false;
  float threshold;
  uint32_t codes;

  // By way of shared memory, because constant memory serves a warp one address at a time.
  __device__ __forceinline__ explicit LaneCells(const EncoderParams &p) {
    __shared__ uint2 cells[32];
    if (threadIdx.x < 32)
      cells[threadIdx.x] = {__float_as_uint(p.cells.thresholds[threadIdx.x]), p.cells.codes[threadIdx.x]};
    __syncthreads();
    threshold = __uint_as_float(cells[threadIdx.x % 32].x);
    codes = cells[threadIdx.x % 32].y;
  }

  __device__ __forceinline__ uint32_t look_up(const Cells &cells, float value) const {
    const int cell = __float_as_int(fmaf(value, cells.slope, cells.intercept));
    const uint32_t both = __shfl_sync(kFullMask, codes, cell);
    return value > __shfl_sync(kFullMask, threshold, cell) ? both >> 4 : both & 15;
  }
};

}  // namespace mxp::format
