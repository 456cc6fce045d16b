// The tensor cores of sm_80 and later, a warp at a time.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace mxp::ptx {

// d[16, 8] += a[16, 16] * b[16, 8]. With g = lane / 4 and q = lane % 4, a's words hold columns 2q and 2q + 1 of rows g
// and g + 8, and then the same 8 columns on; b's hold those positions of column g; d is columns 2q and 2q + 1 of rows g
// and g + 8. With T = float it is TF32: half as deep, and a word is one value, from column q or q + 4.
template <class T>
__device__ __forceinline__ void mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define MXP_MMA(depth, type)                                        \
  asm("mma.sync.aligned.m16n8k" depth ".row.col.f32." type "." type \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "         \
      "{%0, %1, %2, %3};"                                           \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])              \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, float>) {
    MXP_MMA("8", "tf32");
  } else if constexpr (std::is_same_v<T, __half>) {
    MXP_MMA("16", "f16");
  } else {
    MXP_MMA("16", "bf16");
  }
#undef MXP_MMA
}

// Rounds an f32 to the nearest TF32. The tensor cores would cut its last bits off.
__device__ __forceinline__ uint32_t round_to_tf32(uint32_t bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

}  // namespace mxp::ptx
