// Values that the compiler must take as new, so that it reuses nothing that it has derived from them.
#pragma once

#include <cstdint>

namespace mxp::ptx {

__device__ __forceinline__ uint32_t anew(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

// The assembler sees through an empty statement, but not through this shuffle of a word's bytes into their own places.
__device__ __forceinline__ void pin(uint4 &v) {
  asm volatile(
      "prmt.b32.f4e %0, %0, 0, 0;\n\tprmt.b32.f4e %1, %1, 0, 0;\n\tprmt.b32.f4e %2, %2, 0, 0;\n\tprmt.b32.f4e %3, %3, "
      "0, 0;"
      : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w));
}

}  // namespace mxp::ptx
