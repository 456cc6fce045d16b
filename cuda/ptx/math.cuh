// Arithmetic and conversions for which CUDA C++ has no spelling, or only a slower one.
#pragma once

#include <cstdint>

namespace mxp::ptx {

// The special-function unit's approximations, each good to about two ulps. Subnormal results become zero.
__device__ __forceinline__ float ex2_approx(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float rcp_approx(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// `?:` that never becomes a branch.
__device__ __forceinline__ float selp(bool first, float a, float b) {
  float chosen;
  asm("{\n.reg .pred p;\nsetp.ne.b32 p, %3, 0;\nselp.f32 %0, %1, %2, p;\n}"
      : "=f"(chosen)
      : "f"(a), "f"(b), "r"(int{first}));
  return chosen;
}

// (a & mask) | b as one `lop3`. With two constants, the compiler would use two.
__device__ __forceinline__ uint32_t and_or(uint32_t a, uint32_t mask, uint32_t b) {
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(a) : "r"(mask), "r"(b));
  return a;
}

// The low (0) or high (1) half of a word, which a conversion can then read in place.
__device__ __forceinline__ uint16_t extract_b16(uint32_t word, int which) {
  uint16_t low, high;
  asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(word));
  return which == 0 ? low : high;
}

// Rounds an f32 to the nearest TF32, where the MMA would truncate it.
__device__ __forceinline__ uint32_t cvt_rna_tf32(uint32_t bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

// Four floats as saturated E4M3, the first in the low byte. In this form the second `cvt` also joins the halves. Needs
// sm_89.
__device__ __forceinline__ uint32_t cvt_e4m3x4(float a, float b, float c, float d) {
  uint32_t word;
  asm("{\n.reg .b16 low, high;\ncvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\ncvt.rn.satfinite.e4m3x2.f32 high, %4, %3;\n"
      "mov.b32 %0, {low, high};\n}"
      : "=r"(word)
      : "f"(a), "f"(b), "f"(c), "f"(d));
  return word;
}

}  // namespace mxp::ptx
