// Global memory. The compiler sometimes splits a plain 16-byte access into words; these stay whole.
#pragma once

#include <cstdint>

namespace mxp::ptx {

__device__ __forceinline__ void store_16_bytes(void *to, uint4 v) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
}

__device__ __forceinline__ void store_8_bytes(void *to, uint2 v) {
  asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(v.x), "r"(v.y));
}

__device__ __forceinline__ uint4 load_16_bytes(const void *from) {
  uint4 v;
  asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(from));
  return v;
}

// For bytes that are read once, and so should not push others out of the L1 cache.
__device__ __forceinline__ uint4 load_16_bytes_once(const void *from) {
  uint4 v;
  asm volatile("ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(from));
  return v;
}

// Only a hint, and L2 is coherent, so it may come before `await_earlier_kernels`.
__device__ __forceinline__ void prefetch_to_l2(const void *at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

__device__ __forceinline__ void prefetch_to_l1(const void *at) { asm volatile("prefetch.global.L1 [%0];" ::"l"(at)); }

}  // namespace mxp::ptx
