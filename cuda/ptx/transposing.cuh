// Fragments to shared memory, each 8x8 matrix transposed. Needs sm_90.
#pragma once

#include <cstdint>

namespace mxp::ptx {

// The reverse of `load_transposed_fragments`.
__device__ __forceinline__ void store_transposed_fragments(uint32_t address, const uint32_t (&from)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(from[0]),
               "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}

}  // namespace mxp::ptx
