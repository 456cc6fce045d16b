// One all-reduce over a cluster's blocks, in a fixed order. Each block sends its value to all, so unlike
// `Cluster::reduce_blocks` it takes no fence, and no block waits for the others to read. All threads call each
// function.
#pragma once

#include "ptx/mbarrier.cuh"
#include "ptx/shared.cuh"
#include "ptx/st_async.cuh"
#include "tile/cluster.cuh"

namespace mxp {

// In shared memory.
struct Exchange {
  uint4 values[kMaxClusterBlocks];
  uint64_t barrier;

  // The sooner it comes, the less `reduce` waits.
  __device__ __forceinline__ void prepare([[maybe_unused]] Cluster cluster) {
#if __CUDA_ARCH__ >= 900
    if (cluster.blocks == 1) return;
    if (threadIdx.x == 0) {
      ptx::mbarrier_init(ptx::smem_address(&barrier), 1);
      ptx::fence_cluster_mbarrier_init();
    }
    ptx::cluster_arrive_relaxed();
#endif
  }

  // For a value of up to 16 bytes that each block's threads agree on.
  template <class Value, class Combine>
  __device__ __forceinline__ Value reduce([[maybe_unused]] Cluster cluster, Value value,
                                          [[maybe_unused]] Combine combine) {
#if __CUDA_ARCH__ >= 900
    if (cluster.blocks == 1) return value;
    static_assert(sizeof value <= sizeof(uint4));
    uint4 bits = {};
    memcpy(&bits, &value, sizeof value);
    const uint32_t arrivals = ptx::smem_address(&barrier);
    ptx::cluster_wait();
    if (threadIdx.x == 0) ptx::mbarrier_arrive_expect_tx(arrivals, sizeof(uint4) * cluster.blocks);
    if (threadIdx.x < cluster.blocks)
      ptx::st_async(ptx::smem_address(&values[cluster.rank]), bits, arrivals, threadIdx.x);
    ptx::mbarrier_wait(arrivals, 0);
    bits = values[threadIdx.x & (cluster.blocks - 1)];
    memcpy(&value, &bits, sizeof value);
    for (int offset = 1; offset < cluster.blocks; offset *= 2) value = combine(value, shfl_xor(value, offset));
#endif
    return value;
  }
};

}  // namespace mxp
