// Identities that steer register allocation. Each hides from the compiler where a value came from.
#pragma once

#include <cstdint>

namespace mxp::ptx {

// Keeps a value in a register. ptxas would rather rematerialize anything derived from `threadIdx` in every iteration of
// a loop, but cannot see through a shuffle. Whole warps call this.
template <class Value>
__device__ __forceinline__ Value keep_in_register(Value value) {
  if constexpr (sizeof(Value) == 8) {
    return reinterpret_cast<Value>(__shfl_xor_sync(0xFFFFFFFF, reinterpret_cast<unsigned long long>(value), 0));
  } else {
    return __shfl_xor_sync(0xFFFFFFFF, value, 0);
  }
}

// The same for a warp-uniform value, which can then live in a uniform register.
__device__ __forceinline__ uint32_t warp_uniform(uint32_t value) { return __shfl_sync(0xFFFFFFFF, value, 0); }

template <class T>
__device__ __forceinline__ const T *warp_uniform(const T *global) {
  const unsigned long long address = __shfl_sync(0xFFFFFFFF, __cvta_generic_to_global(global), 0);
  return static_cast<const T *>(__cvta_global_to_generic(address));
}

// Stops the compiler from reusing anything that it has derived from the value.
__device__ __forceinline__ uint32_t opaque(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

// The same for ptxas, which sees through an empty statement but not through an identity `prmt`.
__device__ __forceinline__ void opaque_to_ptxas(uint4 &v) {
  asm volatile(
      "prmt.b32.f4e %0, %0, 0, 0;\n\tprmt.b32.f4e %1, %1, 0, 0;\n\tprmt.b32.f4e %2, %2, 0, 0;\n\tprmt.b32.f4e %3, %3, "
      "0, 0;"
      : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w));
}

}  // namespace mxp::ptx
