// Shared memory by its 32-bit addresses, which keeps address arithmetic to one instruction.
#pragma once

#include <cstdint>

namespace mxp::ptx {

__device__ __forceinline__ uint32_t shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// For a table that no longer changes: the compiler may order these freely, given their addresses.
__device__ __forceinline__ uint32_t load_table_word(uint32_t address) {
  uint32_t word;
  asm("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(address));
  return word;
}

__device__ __forceinline__ uint32_t load_shared_2_bytes(uint32_t address) {
  uint32_t word;
  asm volatile("ld.shared.u16 %0, [%1];" : "=r"(word) : "r"(address));
  return word;
}

__device__ __forceinline__ uint4 load_shared_16_bytes(uint32_t address) {
  uint4 v;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "r"(address));
  return v;
}

__device__ __forceinline__ uint32_t load_shared_word(uint32_t address) {
  uint32_t word;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(address));
  return word;
}

__device__ __forceinline__ float load_shared_float(uint32_t address) {
  return __uint_as_float(load_shared_word(address));
}

__device__ __forceinline__ void store_shared_floats(uint32_t address, float first, float second) {
  asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(address), "f"(first), "f"(second) : "memory");
}

__device__ __forceinline__ void store_shared_16_bytes(uint32_t address, uint4 v) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
               : "memory");
}

// Copies 16 bytes in the background. Needs sm_80. The form with fewer bytes still counts as reading 16 in memory
// checkers.
__device__ __forceinline__ void copy_async(uint32_t to, const void *from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// Copies 16 bytes if they are `wanted`, and otherwise writes zeros and ignores `from`.
__device__ __forceinline__ void copy_async_or_zeros(uint32_t to, const void *from, bool wanted) {
  asm volatile(
      "{\n.reg .pred ignore;\nsetp.eq.b32 ignore, %2, 0;\ncp.async.cg.shared.global [%0], [%1], 16, ignore;\n}" ::"r"(
          to),
      "l"(from), "r"(int{wanted})
      : "memory");
}

// Copies 16 bytes if they are `wanted`, with no branch.
__device__ __forceinline__ void copy_async_if(uint32_t to, const void *from, bool wanted) {
  asm volatile(
      "{\n.reg .pred p;\nsetp.ne.b32 p, %2, 0;\n@p cp.async.cg.shared.global.L2::128B [%0], [%1], 16;\n}" ::"r"(to),
      "l"(from), "r"(int{wanted})
      : "memory");
}

__device__ __forceinline__ void copy_word_async(uint32_t to, const void *from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(from) : "memory");
}

// Closes a batch of this thread's `copy_async`s.
__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most kRunning of this thread's batches are still running.
template <int kRunning>
__device__ __forceinline__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kRunning) : "memory");
}

// The same for a count that is only known to be at most kMost.
template <int kMost>
__device__ __forceinline__ void await_copies_up_to(int running) {
  if constexpr (kMost > 0) {
    if (running < kMost) return await_copies_up_to<kMost - 1>(running);
  }
  await_copies<kMost>();
}

// Four 8x8 matrices of 16-bit values, as fragments. Lane l gives the address of row l % 8 of matrix l / 8.
__device__ __forceinline__ void load_fragments(uint32_t (&to)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

// The same, with each matrix transposed.
__device__ __forceinline__ void load_transposed_fragments(uint32_t (&to)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

// The reverse of `load_fragments`. Needs sm_90.
__device__ __forceinline__ void store_fragments(uint32_t address, const uint32_t (&from)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(from[0]),
               "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}

}  // namespace mxp::ptx
