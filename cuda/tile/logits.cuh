// What sampling, routing and the losses do to a logit. `src/call/logits.rs` has the CPU's.
#pragma once

#include <cfloat>

#include "tile/numbers.cuh"

namespace mxp {

// The floats in their order, with no gap at zero, whose two signs share a key. It is not for NaN.
__device__ __forceinline__ uint32_t key_of(float value) {
  const uint32_t bits = __float_as_uint(value), signs = __float_as_int(value) >> 31;
  return (bits ^ (signs | 1u << 31)) - signs;
}

__device__ __forceinline__ float value_of(uint32_t key) {
  return __uint_as_float(key >> 31 ? key ^ 1u << 31 : 0 - key);
}

// Larger for what is chosen first: the larger value, and then the lower index. NaN comes last, and no rank is 0.
//
//   | 63-32: the value's key, or 0 for NaN | 31-0: ~index |
__device__ __forceinline__ uint64_t rank_of(float value, uint32_t index) {
  return uint64_t{value != value ? 0 : key_of(value)} << 32 | ~index;
}

__device__ __forceinline__ uint32_t index_of(uint64_t rank) { return ~static_cast<uint32_t>(rank); }

// logit - max, which is 0 for an infinite `max` itself, so that equal infinities share their probability.
__device__ __forceinline__ float below(float logit, float max) { return logit == max ? 0.0f : logit - max; }

// e^x by the special-function unit. The error is a few ulps, and for each unit of |x| one more.
__device__ __forceinline__ float exp_approx(float x) { return ptx::ex2_approx(x * kLog2E); }

// cap * tanh(logit / cap).
struct SoftCap {
  float cap, inverse;

  static __device__ __forceinline__ SoftCap of(float cap) { return {cap, 1 / cap}; }
  __device__ __forceinline__ bool is_on() const { return cap >= FLT_MIN && cap <= FLT_MAX; }
  __device__ __forceinline__ float operator()(float logit) const { return __fmul_rn(cap, tanhf(logit * inverse)); }
};

}  // namespace mxp
