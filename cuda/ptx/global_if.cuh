// `ld.global` under a predicate, with no branch. The destination otherwise keeps its value.
#pragma once

#include <cstdint>

namespace mxp::ptx {

// Past L1.
__device__ __forceinline__ int ld_global_cg_or(const int *from, bool pred, int otherwise) {
  asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %2, 0;\n@p ld.global.cg.b32 %0, [%1];\n}"
               : "+r"(otherwise)
               : "l"(from), "r"(int{pred}));
  return otherwise;
}

// For data that is read once, as `ld_global_no_allocate`.
__device__ __forceinline__ void ld_global_no_allocate_if(uint4 &to, const void *from, bool pred) {
  asm volatile(
      "{\n.reg .pred p;\nsetp.ne.b32 p, %5, 0;\n@p ld.global.L1::no_allocate.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];\n}"
      : "+r"(to.x), "+r"(to.y), "+r"(to.z), "+r"(to.w)
      : "l"(from), "r"(int{pred}));
}

__device__ __forceinline__ void ld_global_no_allocate_if(uint2 &to, const void *from, bool pred) {
  asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %3, 0;\n@p ld.global.L1::no_allocate.L2::128B.v2.b32 {%0, %1}, [%2];\n}"
               : "+r"(to.x), "+r"(to.y)
               : "l"(from), "r"(int{pred}));
}

}  // namespace mxp::ptx
