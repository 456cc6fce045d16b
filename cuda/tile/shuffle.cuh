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
