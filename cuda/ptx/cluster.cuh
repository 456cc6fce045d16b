// Thread block clusters and distributed shared memory. These compile to nothing before sm_90, where no kernel is
// launched in a cluster.
#pragma once

#include <cstdint>

namespace mxp::ptx {

// Waits for every thread of the cluster that has not exited, and makes their earlier writes visible.
__device__ __forceinline__ void cluster_sync() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive;\n\tbarrier.cluster.wait;" ::: "memory");
#endif
}

// The same wait, which makes no writes visible and so need not wait for them.
__device__ __forceinline__ void cluster_sync_relaxed() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.relaxed;\n\tbarrier.cluster.wait;" ::: "memory");
#endif
}

// Reads the shared memory of the cluster's block `rank`.
__device__ __forceinline__ float4 ld_shared_cluster([[maybe_unused]] uint32_t address, [[maybe_unused]] int rank) {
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

}  // namespace mxp::ptx
