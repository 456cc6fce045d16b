// S and O as MMAs leave them. A quad of lanes shares a query, and a thread has kRows queries, 8 rows apart. With
// kRows = 2, lane q of the quad has these elements:
//
//   column     2q   2q+1    8+2q  8+2q+1    ...
//   row         0     1       4      5
//   row + 8     2     3       6      7
#pragma once

#include "tile/shuffle.cuh"

namespace mxp {

template <int kRows, int kBlockN>
struct ScoreFragment {
  static constexpr int kCount = kRows * kBlockN / 4;
  using Scores = float[kCount];

  // Calls visit(score, distance from the thread's first key, number) for one query's scores.
  template <class Visit>
  static __device__ __forceinline__ void for_each_in_row(Scores &scores, int r, Visit visit) {
#pragma unroll
    for (int i = 0; i < kBlockN / 4; ++i) visit(element(scores, r, i), distance_of(i), i);
  }

  // Calls visit(the scores of 16 keys, the first's place in the n-block). The scores rotate through the front, which
  // keeps a rare path's code short.
  template <class Visit>
  static __device__ __forceinline__ void for_each_16_keys(Scores &scores, Visit visit) {
    constexpr int kGroup = 4 * kRows;
#pragma unroll 1
    for (int first = 0; first < kBlockN; first += 16) {
      float group[kGroup];
#pragma unroll
      for (int i = 0; i < kGroup; ++i) group[i] = scores[i];
      visit(group, first);
#pragma unroll
      for (int i = 0; i < kCount; ++i) scores[i] = i + kGroup < kCount ? scores[i + kGroup] : group[i % kGroup];
    }
  }

  template <class Visit>
  static __device__ __forceinline__ void for_rows(Visit visit) {
    visit(0);
    if constexpr (kRows == 2) visit(1);
  }

  static __device__ __forceinline__ float &element(Scores &scores, int r, int i) {
    return scores[i / 2 * 2 * kRows + 2 * r + i % 2];
  }
  static __device__ __forceinline__ int distance_of(int i) { return i / 2 * 8 + i % 2; }
  static __device__ __forceinline__ int own_key(int first_key) { return first_key + threadIdx.x % 4 * 2; }
};

// A 4x4 transpose of words within a quad, between that layout and eight adjacent columns in each lane:
//
//            before: columns of words 0-3          after
//   lane 0   0,1   8,9    16,17  24,25             0-7
//   lane 1   2,3   10,11  18,19  26,27             8-15
//   lane 2   4,5   12,13  20,21  28,29             16-23
//   lane 3   6,7   14,15  22,23  30,31             24-31
__device__ __forceinline__ uint4 transpose_in_quad(uint4 vec) {
  uint32_t words[] = {vec.x, vec.y, vec.z, vec.w};
#pragma unroll
  for (int offset = 1; offset <= 2; offset *= 2) {
    const bool upper = threadIdx.x & offset;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i & offset) continue;
      uint32_t &low = words[i], &high = words[i + offset];
      const uint32_t taken = __shfl_xor_sync(kFullMask, upper ? low : high, offset);
      low = upper ? taken : low;
      high = upper ? high : taken;
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

template <int kCount>
__device__ __forceinline__ void clear(float (&values)[kCount]) {
#pragma unroll
  for (float &value : values) value = 0;
}

template <int kCount>
__device__ __forceinline__ void assign(float (&to)[kCount], const float (&from)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) to[i] = from[i];
}

template <int kCount>
__device__ __forceinline__ void clear_columns_from(float (&acc_o)[kCount], int col) {
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    acc_o[i] = i / 4 * 8 + i % 2 < col - static_cast<int>(threadIdx.x % 4 * 2) ? acc_o[i] : 0.0f;
}

// Multiplies the accumulators of rows g and g + 8 by a factor each.
template <int kCount>
__device__ __forceinline__ void rescale(float (&acc_o)[kCount], const float (&factors)[2]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) acc_o[i] *= factors[i / 2 % 2];
}

// 16-bit P, from accumulators to the A fragments of P * V, whose layouts match.
template <class T, int kSteps>
__device__ __forceinline__ void pack_probs(uint32_t (&p_frag)[kSteps][4], const float (&probs)[8 * kSteps]) {
#pragma unroll
  for (int i = 0; i < 4 * kSteps; ++i) p_frag[i / 4][i % 4] = pack<T>(probs[2 * i], probs[2 * i + 1]);
}

}  // namespace mxp
