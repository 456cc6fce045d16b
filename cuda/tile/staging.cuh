// A thread's own copies from global to shared memory, which no other thread reads and so need no barrier. They are
// `cp.async`s, or before sm_80 plain loads and stores.
#pragma once

#include "ptx/cp_async.cuh"
#include "ptx/global.cuh"
#include "ptx/shared.cuh"

namespace mxp {

// Copies 16 bytes.
__device__ __forceinline__ void stage_vec(uint32_t to, const void *from) {
#if __CUDA_ARCH__ >= 800
  ptx::cp_async(to, from);
#else
  ptx::st_shared_v4(to, ptx::ld_global_v4(from));
#endif
}

// Makes a group of the copies since the last.
__device__ __forceinline__ void commit_staged() {
#if __CUDA_ARCH__ >= 800
  ptx::cp_async_commit_group();
#endif
}

// Waits until no more than `pending` groups, which is at most kMaxPending, are in flight.
template <int kMaxPending = 0>
__device__ __forceinline__ void wait_for_staged([[maybe_unused]] int pending = 0) {
#if __CUDA_ARCH__ >= 800
  ptx::cp_async_wait_group_dynamic<kMaxPending>(pending);
#endif
}

}  // namespace mxp
