// Loads of global memory that is read once. They bypass L1, and bring the rest of their 128 bytes into L2.
#pragma once

#include <cstdint>

namespace mxp::ptx {

// Each gives zeros unless its bytes are `wanted`, with no branch.
__device__ __forceinline__ void stream_in(uint4 &to, const void *from, bool wanted) {
  to = {};
  asm volatile(
      "{\n.reg .pred p;\nsetp.ne.b32 p, %5, 0;\n@p ld.global.L1::no_allocate.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];\n}"
      : "+r"(to.x), "+r"(to.y), "+r"(to.z), "+r"(to.w)
      : "l"(from), "r"(int{wanted}));
}

__device__ __forceinline__ void stream_in(uint2 &to, const void *from, bool wanted) {
  to = {};
  asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %3, 0;\n@p ld.global.L1::no_allocate.L2::128B.v2.b32 {%0, %1}, [%2];\n}"
               : "+r"(to.x), "+r"(to.y)
               : "l"(from), "r"(int{wanted}));
}

}  // namespace mxp::ptx
