// Stores under a predicate, where the compiler would branch.
#pragma once

#include <cstdint>

namespace mxp::ptx {

__device__ __forceinline__ void st_global_if(void *to, uint32_t value, bool pred) {
  asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %2, 0;\n@p st.global.b32 [%0], %1;\n}" ::"l"(to), "r"(value),
               "r"(int{pred}));
}

__device__ __forceinline__ void st_global_if(void *to, uint2 value, bool pred) {
  asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %3, 0;\n@p st.global.v2.b32 [%0], {%1, %2};\n}" ::"l"(to),
               "r"(value.x), "r"(value.y), "r"(int{pred}));
}

}  // namespace mxp::ptx
