// What an encoder is. docs/formats.md has each one's arithmetic, which the CPU repeats exactly.
//
// A format with a block encoder has a struct `Encoder`, which all kEncoderThreads threads construct from
// `EncoderParams`:
//
//   Scale         the stored type of a scale
//   kBits, kSwap  value i goes to bits kBits * (i ^ kSwap) of a thread's words
//   kTakesOffset  whether it encodes nested scales, from which an offset is first subtracted
//   scale(p, values, largest, slot)  picks a block's scale from the bits of its largest magnitude, stores it if this
//                                    thread is the block's leader, and divides the thread's values by it
//   code(p, value)                   rounds a divided value; whole warps call it
//
// A tile encoder has `scale(p, largest, slot)`, which returns the scale, and `code_pair(first, second, scale)`.
#pragma once

#include "params/format.h"
#include "tile/numbers.cuh"

namespace mxp::format {

constexpr int kEncoderThreads = 256;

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
  static constexpr bool kTakesOffset = false;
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
