// The tensor cores of sm_80 and later, a warp at a time.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace mxp::ptx {

// d[16, 8] += a[16, 16] * b[16, 8]. With g = lane / 4 and q = lane % 4, a's words hold columns 2q and 2q + 1 of rows g
// and g + 8, and then the same 8 columns on; b's hold those positions of column g; d is columns 2q and 2q + 1 of rows g
// and g + 8.
template <class T>
__device__ __forceinline__ void mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define MXP_MMA(type)                                        \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "  \
      "{%0, %1, %2, %3};"                                    \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, __half>) {
    MXP_MMA("f16");
  } else {
    MXP_MMA("bf16");
  }
#undef MXP_MMA
}

}  // namespace mxp::ptx
