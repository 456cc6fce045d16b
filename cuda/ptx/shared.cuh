// `ld.shared` and `st.shared` by 32-bit addresses, which keep address arithmetic to one instruction.
#pragma once

#include <cstdint>

namespace mxp::ptx {

__device__ __forceinline__ uint32_t smem_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

__device__ __forceinline__ uint32_t ld_shared_u16(uint32_t address) {
  uint32_t word;
  asm volatile("ld.shared.u16 %0, [%1];" : "=r"(word) : "r"(address));
  return word;
}

__device__ __forceinline__ uint32_t ld_shared_b32(uint32_t address) {
  uint32_t word;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(address));
  return word;
}

__device__ __forceinline__ float ld_shared_f32(uint32_t address) { return __uint_as_float(ld_shared_b32(address)); }

__device__ __forceinline__ uint2 ld_shared_v2(uint32_t address) {
  uint2 v;
  asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(v.x), "=r"(v.y) : "r"(address));
  return v;
}

__device__ __forceinline__ uint4 ld_shared_v4(uint32_t address) {
  uint4 v;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "r"(address));
  return v;
}

// For a table that no longer changes: the compiler may order these freely, given their addresses.
__device__ __forceinline__ uint32_t ld_shared_invariant(uint32_t address) {
  uint32_t word;
  asm("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(address));
  return word;
}

__device__ __forceinline__ void st_shared_v2(uint32_t address, float first, float second) {
  asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(address), "f"(first), "f"(second) : "memory");
}

__device__ __forceinline__ void st_shared_v4(uint32_t address, uint4 v) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
               : "memory");
}

}  // namespace mxp::ptx
