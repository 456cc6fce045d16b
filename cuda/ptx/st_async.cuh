// Stores to another block's shared memory that complete on its mbarrier, and the split barrier that comes before them.
// Needs sm_90.
#pragma once

#include <cstdint>

namespace mxp::ptx {

// Makes this thread's new mbarriers visible to those that wait at the cluster's barrier after it has arrived there.
__device__ __forceinline__ void fence_cluster_mbarrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ __forceinline__ void cluster_arrive_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ __forceinline__ void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Stores 16 bytes in the cluster's block `rank`, and counts them at its barrier. Both addresses are as in this block.
__device__ __forceinline__ void st_async(uint32_t to, uint4 v, uint32_t barrier, int rank) {
  asm volatile(
      "{\n.reg .b32 there, count;\nmapa.shared::cluster.u32 there, %0, %2;\nmapa.shared::cluster.u32 count, %1, %2;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [there], {%3, %4, %5, %6}, [count];\n}" ::"r"(
          to),
      "r"(barrier), "r"(rank), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
      : "memory");
}

}  // namespace mxp::ptx
