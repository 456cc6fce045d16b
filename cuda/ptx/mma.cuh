// `mma.sync`: the warp-level MMA of sm_80 and later.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace mxp::ptx {

// D[16, 8] += A[16, 16] * B[16, 8] in f16 or bf16. With g = lane / 4 and q = lane % 4, a lane's fragments are:
//
//   A           k = 2q, 2q+1   2q+8, 2q+9        B                col g        D           col 2q   2q+1
//   row g           a[0]          a[2]           k = 2q, 2q+1      b0          row g        d[0]    d[1]
//   row g + 8       a[1]          a[3]           2q+8, 2q+9        b1          row g + 8    d[2]    d[3]
//
// The four lanes that share a g are a quad. With T = float this is TF32's m16n8k8, where a register is one value, from
// k = q or q + 4. With E4M3, which needs sm_89, or int8 it is m16n8k32, where a register is four, from 4q or 4q + 16
// on.
template <class T, class Acc>
__device__ __forceinline__ void mma(Acc (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define MXP_MMA(k, acc, as, type)                                           \
  asm("mma.sync.aligned.m16n8k" k ".row.col." acc "." type "." type "." acc \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"    \
      : as(d[0]), as(d[1]), as(d[2]), as(d[3])                              \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, int8_t>) {
    MXP_MMA("32", "s32", "+r", "s8");
  } else if constexpr (sizeof(T) == 1) {
    MXP_MMA("32", "f32", "+f", "e4m3");
  } else if constexpr (std::is_same_v<T, float>) {
    MXP_MMA("8", "f32", "+f", "tf32");
  } else if constexpr (std::is_same_v<T, __half>) {
    MXP_MMA("16", "f32", "+f", "f16");
  } else {
    MXP_MMA("16", "f32", "+f", "bf16");
  }
#undef MXP_MMA
}

// The same with half the K, m16n8k8. a0 has a pair of row g, a1 one of row g + 8, and b one of column g.
__device__ __forceinline__ void mma_k8_bf16(float (&d)[4], uint32_t a0, uint32_t a1, uint32_t b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a0), "r"(a1), "r"(b));
}

}  // namespace mxp::ptx
