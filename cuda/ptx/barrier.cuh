// Hardware barriers among a block's warps, and the fence between the generic and async proxies.
#pragma once

namespace mxp::ptx {

// `__syncthreads` for warps that reach it from different places in the code.
__device__ __forceinline__ void barrier_sync() { asm volatile("barrier.sync 0;" ::: "memory"); }

// A named barrier among kThreads of the block's threads. Id 0 is `__syncthreads`'.
template <int kId, int kThreads>
__device__ __forceinline__ void named_barrier_sync() {
  asm volatile("bar.sync %0, %1;" ::"n"(kId), "n"(kThreads) : "memory");
}

template <int kThreads>
__device__ __forceinline__ void named_barrier_sync(int id) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(kThreads) : "memory");
}

// Counts towards the barrier without waiting for it.
template <int kThreads>
__device__ __forceinline__ void named_barrier_arrive(int id) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(kThreads) : "memory");
}

// Orders this thread's earlier accesses to shared memory before later ones by TMA and `wgmma`.
__device__ __forceinline__ void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

}  // namespace mxp::ptx
