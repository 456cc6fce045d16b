// `ldmatrix` and `stmatrix`: four 8x8 matrices of 16-bit values between shared memory and MMA fragments.
//
//   lanes 0-7 give the addresses of matrix 0's rows -> register 0       within a matrix:   cols 0,1  2,3  4,5  6,7
//   lanes 8-15                      matrix 1's      -> register 1                  row 0   lane  0    1    2    3
//   lanes 16-23                     matrix 2's      -> register 2                  row 1         4    5    6    7
//   lanes 24-31                     matrix 3's      -> register 3                  ...
//
// `.trans` transposes each 8x8 matrix on the way.
#pragma once

#include <cstdint>

namespace mxp::ptx {

__device__ __forceinline__ void ldmatrix(uint32_t (&to)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

__device__ __forceinline__ void ldmatrix_trans(uint32_t (&to)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

// The stores need sm_90.
__device__ __forceinline__ void stmatrix(uint32_t address, const uint32_t (&from)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(from[0]),
               "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}

__device__ __forceinline__ void stmatrix_trans(uint32_t address, const uint32_t (&from)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(from[0]),
               "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}

}  // namespace mxp::ptx
