// The encoders of formats whose blocks run over the flattened matrix. docs/formats.md has their arithmetic, which the
// CPU repeats exactly.
//
// Each has `scale`, which picks a block's scale, stores it if the thread is the block's leader, and divides a piece by
// it; and `code`, which whole warps call. Value i of a piece goes to bits kBits * (i ^ kSwap) of its words.
#pragma once

#include "quantize/source.cuh"

namespace mxp {

using Values = float[QUANTIZE_PIECE];

// Where a block's scale goes, and the expert's tensor scale.
struct ScaleSlot {
  bool leader;
  uint8_t *scales;
  int block;
  float tensor_scale;
};

// The planner's `Cells`, with a cell in each lane. A shuffle looks at the low five bits of its index alone.
struct LaneCells {
  static constexpr int kBits = 4;
  float threshold;
  uint32_t codes;

  // By way of shared memory, because constant memory serves a warp one address at a time.
  __device__ __forceinline__ explicit LaneCells(const BlocksParams &p) {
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

struct AbsmaxScaling {
  using Scale = uint32_t;

  // A block of zeros becomes NaN, which every encoder takes as zero.
  static __device__ __forceinline__ void scale(const BlocksParams &, Values &values, uint32_t largest, ScaleSlot slot) {
    if (slot.leader) reinterpret_cast<Scale *>(slot.scales)[slot.block] = largest > kInfinityBits ? kNanBits : largest;
    float absmax = __uint_as_float(largest);
    if (absmax <= 0x1p-128f) {
      absmax *= 0x1p64f;
#pragma unroll
      for (float &value : values) value *= 0x1p64f;
    }
    const float reciprocal = __frcp_rn(absmax);
#pragma unroll
    for (float &value : values) value = __fmul_rn(value, reciprocal);
  }
};

template <bool kSigned>
struct AbsmaxNibbles : LaneCells, AbsmaxScaling {
  using LaneCells::LaneCells;
  static constexpr int kSwap = 1;

  __device__ __forceinline__ uint32_t code(const BlocksParams &p, float y) const {
    return kSigned ? look_up(p.cells, fabsf(y)) | (y < 0 ? 8 : 0) : look_up(p.cells, y);
  }
};

struct E2M1Nibbles : LaneCells {
  using LaneCells::LaneCells;
  using Scale = uint8_t;
  static constexpr int kSwap = 0;

  static __device__ __forceinline__ uint32_t scale_byte(Scaling scaling, uint32_t largest, float tensor_scale) {
    const float absmax = __uint_as_float(largest);
    if (largest >= kInfinityBits) return scaling == Scaling::Nvfp4 ? kE4M3Nan : kE8M0Nan;
    if (scaling == Scaling::MxRoundedDown) return max(largest >> 23, 2u) - 2;
    if (scaling == Scaling::MxRoundedUp) return to_e8m0_rounding_up(absmax / kE2M1Max);
    const float scale = absmax / (kE2M1Max * tensor_scale);
    return to_e4m3_pair(scale > 0 ? fmaxf(scale, 0x1p-9f) : 1.0f, 0.0f);
  }

  static __device__ __forceinline__ void scale(const BlocksParams &p, Values &values, uint32_t largest,
                                               ScaleSlot slot) {
    const uint32_t byte = scale_byte(p.scaling, largest, slot.tensor_scale);
    if (slot.leader) slot.scales[slot.block] = byte;
    const float scale = p.scaling == Scaling::Nvfp4 ? from_e4m3(byte) * slot.tensor_scale : from_e8m0(byte);
#pragma unroll
    for (float &value : values) {
      const float magnitude = fabsf(value / scale);
      // A negative value keeps its sign bit even when it rounds to zero.
      value = value < 0 ? -fmaxf(magnitude, 0x1p-126f) : magnitude;
    }
  }

  __device__ __forceinline__ uint32_t code(const BlocksParams &p, float y) const {
    return look_up(p.cells, fabsf(y) > kE2M1Max ? kE2M1Max : fabsf(y)) | (y < 0 ? 8 : 0);
  }
};

struct TableIndices : AbsmaxScaling {
  static constexpr int kBits = 8, kSwap = 0;
  const float *table;

  __device__ __forceinline__ explicit TableIndices(const BlocksParams &p) {
    __shared__ float entries[QUANTIZE_THREADS];
    static_assert(QUANTIZE_THREADS == 256);
    entries[threadIdx.x] = p.code[threadIdx.x];
    __syncthreads();
    table = entries;
  }

  __device__ __forceinline__ uint32_t code(const BlocksParams &, float y) const {
    y = isnan(y) ? 0.0f : y;
    int below = 0;
#pragma unroll
    for (int bit = 128; bit > 0; bit /= 2) below += table[below + bit] <= y ? bit : 0;
    const int above = min(below + 1, 255);
    const float down = y - table[below], up = table[above] - y;
    return up < down || (up == down && above % 2 == 0) ? above : below;
  }
};

}  // namespace mxp
