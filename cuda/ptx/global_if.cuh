// `ld.global` under a predicate, with no branch. The destination otherwise keeps its value.
#pragma once

namespace mxp::ptx {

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
