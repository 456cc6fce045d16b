// Exchanges among the lanes of a warp. Whole warps call these.
#pragma once

#include "tile/numbers.cuh"

namespace mxp {

// `__shfl_xor_sync` for a value of any number of words.
template <class Value>
__device__ __forceinline__ Value shfl_xor(Value value, int offset) {
  struct Words {
    uint32_t at[sizeof(Value) / 4];
  } words = bit_cast<Words>(value);
#pragma unroll
  for (uint32_t &word : words.at) word = __shfl_xor_sync(kFullMask, word, offset);
  return bit_cast<Value>(words);
}

// An all-reduce in place, within each run of `lanes` lanes, a power of two, in a fixed order. `combine` must commute.
template <class Value, class Combine>
__device__ __forceinline__ void warp_reduce(Value &value, int lanes, const Combine &combine) {
#pragma unroll
  for (int offset = 1; offset < 32; offset *= 2) {
    if (offset < lanes) value = combine(value, shfl_xor(value, offset));
  }
}

template <class Value>
__device__ __forceinline__ Value warp_sum(Value value, int lanes = 32) {
  warp_reduce(value, lanes, [](Value a, Value b) { return a + b; });
  return value;
}

template <class Value>
__device__ __forceinline__ Value warp_max(Value value, int lanes = 32) {
  warp_reduce(value, lanes, [](Value a, Value b) { return max(a, b); });
  return value;
}

// The same over the four lanes that share a row of an MMA's fragment.
template <class Combine>
__device__ __forceinline__ float quad_reduce(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(kFullMask, value, 1));
  return combine(value, __shfl_xor_sync(kFullMask, value, 2));
}

__device__ __forceinline__ float quad_sum(float value) {
  return quad_reduce(value, [](float a, float b) { return a + b; });
}

__device__ __forceinline__ float quad_max(float value) {
  return quad_reduce(value, [](float a, float b) { return fmaxf(a, b); });
}

template <class Value, class Combine>
__device__ __forceinline__ Value warp_inclusive_scan(Value value, Combine combine) {
#pragma unroll
  for (int offset = 1; offset < 32; offset *= 2) {
    const Value before = __shfl_up_sync(kFullMask, value, offset);
    if (threadIdx.x % 32 >= offset) value = combine(before, value);
  }
  return value;
}

}  // namespace mxp
