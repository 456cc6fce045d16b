// Plain operations on registers, in the forms that keep the compiler from doing worse.
#pragma once

#include <cstdint>

namespace mxp::ptx {

// The same value, held in a register. The assembler would rather recompute anything that derives from the thread's
// number, in every turn of a loop; it cannot see through a shuffle. Whole warps call this.
template <class Value>
__device__ __forceinline__ Value keep(Value value) {
  if constexpr (sizeof(Value) == 8) {
    return reinterpret_cast<Value>(__shfl_xor_sync(0xFFFFFFFF, reinterpret_cast<unsigned long long>(value), 0));
  } else {
    return __shfl_xor_sync(0xFFFFFFFF, value, 0);
  }
}

// A value that the whole warp shares, held in a uniform register for the same reason.
__device__ __forceinline__ uint32_t keep_uniform(uint32_t value) { return __shfl_sync(0xFFFFFFFF, value, 0); }

template <class T>
__device__ __forceinline__ const T *keep_uniform(const T *global) {
  const unsigned long long address = __shfl_sync(0xFFFFFFFF, __cvta_generic_to_global(global), 0);
  return static_cast<const T *>(__cvta_global_to_generic(address));
}

// `?:` that never becomes a branch.
__device__ __forceinline__ float select(bool first, float a, float b) {
  float chosen;
  asm("{\n.reg .pred p;\nsetp.ne.b32 p, %3, 0;\nselp.f32 %0, %1, %2, p;\n}"
      : "=f"(chosen)
      : "f"(a), "f"(b), "r"(int{first}));
  return chosen;
}

// The low (0) or high (1) half of a word, which a conversion can then read in place.
__device__ __forceinline__ uint16_t half_of(uint32_t word, int which) {
  uint16_t low, high;
  asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(word));
  return which == 0 ? low : high;
}

}  // namespace mxp::ptx
