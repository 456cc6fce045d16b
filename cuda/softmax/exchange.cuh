// One all-reduce over a cluster's threads, in a fixed order. Each warp sends its value to all blocks, so unlike
// `Cluster::reduce` it takes one barrier and no fence, and no block waits for the others to read. All threads call each
// function.
#pragma once

#include "ptx/mbarrier.cuh"
#include "ptx/shared.cuh"
#include "ptx/st_async.cuh"
#include "tile/cluster.cuh"

namespace mxp {

// In shared memory.
struct Exchange {
  // One for each warp of the largest cluster.
  uint4 values[kMaxClusterBlocks * ROW_THREADS / 32];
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

  // For a value of up to 16 bytes, in blocks whose size is a power of two. `combine` must commute.
  template <class Value, class Combine>
  __device__ __forceinline__ Value reduce(Cluster cluster, Value value, Combine combine) {
    static_assert(sizeof value <= sizeof(uint4));
    const int lane = threadIdx.x % 32, warps = blockDim.x / 32, count = cluster.blocks * warps;
    warp_reduce(value, 32, combine);
    uint4 bits = {};
    memcpy(&bits, &value, sizeof value);
    uint4 &own = values[cluster.rank * warps + threadIdx.x / 32];
    if (cluster.blocks == 1) {
      if (lane == 0) own = bits;
      __syncthreads();
    } else {
#if __CUDA_ARCH__ >= 900
      const uint32_t arrivals = ptx::smem_address(&barrier);
      ptx::cluster_wait();
      if (threadIdx.x == 0) ptx::mbarrier_arrive_expect_tx(arrivals, sizeof(uint4) * count);
      if (lane < cluster.blocks) ptx::st_async(ptx::smem_address(&own), bits, arrivals, lane);
      ptx::mbarrier_wait(arrivals, 0);
#endif
    }
    const auto read = [&](int index) {
      const uint4 stored = values[index];
      Value read;
      memcpy(&read, &stored, sizeof read);
      return read;
    };
    value = read(lane & (count - 1));
    if (kMaxClusterBlocks > 1 && count > 32) value = combine(value, read(32 + lane));
    warp_reduce(value, count, combine);
    return value;
  }
};

}  // namespace mxp
