// `cp.async`: a thread's asynchronous copies from global to shared memory. Needs sm_80.
#pragma once

#include <cstdint>

namespace mxp::ptx {

// Copies 16 bytes, past L1.
__device__ __forceinline__ void cp_async(uint32_t to, const void *from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// Copies 16 bytes if `pred`, and otherwise writes zeros and ignores `from`. This is the `ignore-src` form: with
// `src-size`, memory checkers would still count a read of 16 bytes.
__device__ __forceinline__ void cp_async_zfill(uint32_t to, const void *from, bool pred) {
  asm volatile(
      "{\n.reg .pred ignore;\nsetp.eq.b32 ignore, %2, 0;\ncp.async.cg.shared.global [%0], [%1], 16, ignore;\n}" ::"r"(
          to),
      "l"(from), "r"(int{pred})
      : "memory");
}

// Copies 16 bytes if `pred`, with no branch, and prefetches the rest of their 128 into L2.
__device__ __forceinline__ void cp_async_if(uint32_t to, const void *from, bool pred) {
  asm volatile(
      "{\n.reg .pred p;\nsetp.ne.b32 p, %2, 0;\n@p cp.async.cg.shared.global.L2::128B [%0], [%1], 16;\n}" ::"r"(to),
      "l"(from), "r"(int{pred})
      : "memory");
}

__device__ __forceinline__ void cp_async_b32(uint32_t to, const void *from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(from) : "memory");
}

// `cp_async_zfill` of 8 bytes, which must go through L1.
__device__ __forceinline__ void cp_async_b64_zfill(uint32_t to, const void *from, bool pred) {
  asm volatile(
      "{\n.reg .pred ignore;\nsetp.eq.b32 ignore, %2, 0;\ncp.async.ca.shared.global [%0], [%1], 8, ignore;\n}" ::"r"(
          to),
      "l"(from), "r"(int{pred})
      : "memory");
}

__device__ __forceinline__ void cp_async_commit_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most kPending of this thread's groups are still in flight.
template <int kPending>
__device__ __forceinline__ void cp_async_wait_group() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// The same for a run-time count of at most kMaxPending.
template <int kMaxPending>
__device__ __forceinline__ void cp_async_wait_group_dynamic(int pending) {
  if constexpr (kMaxPending > 0) {
    if (pending < kMaxPending) return cp_async_wait_group_dynamic<kMaxPending - 1>(pending);
  }
  cp_async_wait_group<kMaxPending>();
}

}  // namespace mxp::ptx
