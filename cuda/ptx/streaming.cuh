// Loads of global memory that is read once. They bypass L1, and bring the rest of their 128 bytes into L2.
#pragma once

#include <cstdint>

namespace mxp::ptx {

__device__ __forceinline__ void stream_in(uint4 &to, const void *from) {
  asm volatile("ld.global.L1::no_allocate.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
               : "l"(from));
}

__device__ __forceinline__ void stream_in(uint2 &to, const void *from) {
  asm volatile("ld.global.L1::no_allocate.L2::128B.v2.b32 {%0, %1}, [%2];" : "=r"(to.x), "=r"(to.y) : "l"(from));
}

// Gives zeros unless the bytes are `wanted`.
template <class Words>
__device__ __forceinline__ void stream_in(Words &to, const void *from, bool wanted) {
  to = {};
  if (wanted) stream_in(to, from);
}

// Only a hint, so it may come before `await_earlier_kernels`.
__device__ __forceinline__ void prefetch_line_to_l2(const void *at) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
}

}  // namespace mxp::ptx
