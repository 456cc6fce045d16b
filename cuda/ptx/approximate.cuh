// The special-function unit's approximations, each good to about two ulps. Subnormal results become zero.
#pragma once

namespace mxp::ptx {

__device__ __forceinline__ float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace mxp::ptx
