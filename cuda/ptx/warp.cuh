// Warp specialization: electing a lane, and moving registers between warpgroups. Needs sm_90a.
#pragma once

namespace mxp::ptx {

// True in one lane of a whole warp. The compiler knows that, and keeps what the lane uses in uniform registers.
__device__ __forceinline__ bool elect_one_sync() {
  int elected;
  asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xFFFFFFFF;\nselp.b32 %0, 1, 0, p;\n}" : "=r"(elected));
  return elected;
}

// Set the warpgroup's registers per thread to kCount. All its threads call them. An increase waits for other warpgroups
// to give up enough.
template <int kCount>
__device__ __forceinline__ void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
__device__ __forceinline__ void setmaxnreg_inc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

}  // namespace mxp::ptx
