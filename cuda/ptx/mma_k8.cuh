// `mma.sync` with half the K of mma.cuh's: m16n8k8. Needs sm_80.
#pragma once

#include <cstdint>

namespace mxp::ptx {

// a0 has a pair of row g, a1 one of row g + 8, and b one of column g.
__device__ __forceinline__ void mma_k8_bf16(float (&d)[4], uint32_t a0, uint32_t a1, uint32_t b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a0), "r"(a1), "r"(b));
}

}  // namespace mxp::ptx
