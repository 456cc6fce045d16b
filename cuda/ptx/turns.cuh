// Named barriers by which one warpgroup lets another go on, without waiting itself.
#pragma once

namespace mxp::ptx {

__device__ __forceinline__ void await_turn(int barrier) { asm volatile("bar.sync %0, 256;" ::"r"(barrier) : "memory"); }

__device__ __forceinline__ void give_turn(int barrier) { asm volatile("bar.arrive %0, 256;" ::"r"(barrier) : "memory"); }

}  // namespace mxp::ptx
