// A block's barrier, for warps that reach it from different places in the code.
#pragma once

namespace mxp::ptx {

__device__ __forceinline__ void sync_block() { asm volatile("barrier.sync 0;" ::: "memory"); }

}  // namespace mxp::ptx
