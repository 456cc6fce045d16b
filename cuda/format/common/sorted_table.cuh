// The nearest entry of a sorted table of 256, the even one on a tie, by one load from shared memory.
//
// A value's position is an integer that rises with it: its bits, less those of a floor below which all magnitudes count
// as one. The position's top half names a cell, so there are 128 cells to a power of two. A cell's word plus the
// position has the code in byte 2, because the sum carries into that byte at the cell's threshold.
//
// A table with two thresholds in a cell, one below the floor, or entries outside [-1, 1] is searched by bisection.
#pragma once

#include "format/common/encoder.cuh"

namespace mxp::format {

class SortedTable {
  // Odd, so that threads fill their cells without bank conflicts.
  static constexpr int kCellsPerThread = 23;
  static constexpr int kCellsPerSign = kCellsPerThread * kEncoderThreads / 2;
  // About 2^-23. The last cell starts at 1.
  static constexpr int kFloorBits = 0x3F800000 - ((kCellsPerSign - 1) << 16);
  static constexpr int kNever = 0x7FFFFFFF;
  static_assert(kEncoderThreads == 256);

  struct Shared {
    float entries[256];
    // The first position whose code is above the index.
    int thresholds[256];
    int cells[2 * kCellsPerSign];
  };

  Shared *shared;
  bool has_cells;

  // The GPU's NaN, which is positive, has the position of zero.
  static __device__ __forceinline__ int position_of(float y) {
    const int magnitude = __float_as_int(fmaxf(fabsf(y), __int_as_float(kFloorBits))) - kFloorBits;
    return magnitude ^ (__float_as_int(y) >> 31);
  }

  static __device__ __forceinline__ float value_at(int position) {
    return position < 0 ? -__int_as_float(~position + kFloorBits) : __int_as_float(position + kFloorBits);
  }

  static __device__ __forceinline__ bool goes_up(float y, float lower, float upper, int upper_index) {
    const float down = y - lower;
    const float up = upper - y;
    return up < down || (up == down && upper_index % 2 == 0);
  }

  // That between entry `index` and the next, or 0 if cells cannot hold it.
  __device__ __forceinline__ int find_threshold(int index) const {
    const float lower = shared->entries[index];
    const float upper = shared->entries[index + 1];
    const auto is_above = [&](int position) { return goes_up(value_at(position), lower, upper, index + 1); };
    int below = position_of(lower);
    int above = position_of(upper);
    if (!(-1 <= lower && lower < upper && upper <= 1) || is_above(below) || !is_above(above)) return 0;
    while (above - below > 1) {
      const int middle = (below + above) >> 1;
      const bool up = is_above(middle);
      above = up ? middle : above;
      below = up ? below : middle;
    }
    return above;
  }

  __device__ __forceinline__ void fill_cells() {
    const int first = static_cast<int>(threadIdx.x) * kCellsPerThread - kCellsPerSign;
    int code = 0;
#pragma unroll
    for (int bit = 128; bit > 0; bit /= 2) code += shared->thresholds[code + bit - 1] >> 16 < first ? bit : 0;
#pragma unroll
    for (int i = 0; i < kCellsPerThread; ++i) {
      const int cell = first + i;
      const int threshold = shared->thresholds[code];
      const bool is_split = threshold >> 16 == cell;
      code += is_split;
      shared->cells[kCellsPerSign + cell] = code * 65536 - (is_split ? threshold : cell * 65536);
    }
  }

  __device__ __forceinline__ uint32_t search(float y) const {
    y = isnan(y) ? 0.0f : y;
    int below = 0;
#pragma unroll 1
    for (int bit = 128; bit > 0; bit /= 2) below += shared->entries[below + bit] <= y ? bit : 0;
    const int above = min(below + 1, 255);
    return goes_up(y, shared->entries[below], shared->entries[above], above) ? above : below;
  }

 public:
  // All threads construct it, once.
  __device__ __forceinline__ explicit SortedTable(const float *table) {
    __shared__ Shared storage;
    shared = &storage;
    const int index = threadIdx.x;
    storage.entries[index] = table[index];
    __syncthreads();
    const int threshold = index < 255 ? find_threshold(index) : kNever;
    storage.thresholds[index] = threshold;
    __syncthreads();
    const bool shares_a_cell = index > 0 && storage.thresholds[index - 1] >> 16 == threshold >> 16;
    has_cells = !__syncthreads_or(threshold == 0 || shares_a_cell);
    if (has_cells) fill_cells();
    __syncthreads();
  }

  // The codes of four values, each NaN or of a magnitude below 1 + 2^-7.
  __device__ __forceinline__ uint32_t nearest(const float *values) const {
    uint32_t sums[4];
    if (has_cells) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int position = position_of(values[i]);
        sums[i] = shared->cells[kCellsPerSign + (position >> 16)] + position;
      }
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] = search(values[i]) << 16;
    }
    return __byte_perm(__byte_perm(sums[0], sums[1], 0x62), __byte_perm(sums[2], sums[3], 0x62), 0x5410);
  }
};

}  // namespace mxp::format
