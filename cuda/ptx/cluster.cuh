// Clusters of blocks. Code for GPUs before sm_90 compiles, and is never launched in one.
#pragma once

#include <cstdint>

namespace mxp::ptx {

// Waits for every thread of the cluster that has not exited, and makes their earlier writes visible.
__device__ __forceinline__ void sync_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive;\n\tbarrier.cluster.wait;" ::: "memory");
#endif
}

// The same wait, which makes no writes visible and so need not wait for them.
__device__ __forceinline__ void sync_cluster_loosely() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.relaxed;\n\tbarrier.cluster.wait;" ::: "memory");
#endif
}

// Reads the shared memory of the cluster's block `rank`.
__device__ __forceinline__ float4 load_from_block([[maybe_unused]] uint32_t address, [[maybe_unused]] int rank) {
  float4 v = {};
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "{\n.reg .b32 remote;\nmapa.shared::cluster.u32 remote, %4, %5;\n"
      "ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [remote];\n}"
      : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
      : "r"(address), "r"(rank));
#endif
  return v;
}

// Arrives at a barrier of the cluster's block `rank`, given its address in this block.
__device__ __forceinline__ void barrier_arrive_at_block([[maybe_unused]] uint32_t barrier, [[maybe_unused]] int rank) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "{\n.reg .b32 remote;\nmapa.shared::cluster.u32 remote, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [remote];\n}" ::"r"(barrier),
      "r"(rank)
      : "memory");
#endif
}

}  // namespace mxp::ptx
