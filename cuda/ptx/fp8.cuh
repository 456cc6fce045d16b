// Four floats as E4M3 codes, the first in the low byte. It saturates. Needs sm_89.
#pragma once

#include <cstdint>

namespace mxp::ptx {

// In this form the second conversion also joins the halves.
__device__ __forceinline__ uint32_t to_e4m3_word(float a, float b, float c, float d) {
  uint32_t word;
  asm("{\n.reg .b16 low, high;\ncvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\ncvt.rn.satfinite.e4m3x2.f32 high, %4, %3;\n"
      "mov.b32 %0, {low, high};\n}"
      : "=r"(word)
      : "f"(a), "f"(b), "f"(c), "f"(d));
  return word;
}

}  // namespace mxp::ptx
