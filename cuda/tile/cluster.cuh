// A row that the blocks of a cluster share. Before sm_90, and wherever `blocks` is 1, a block has it alone.
#pragma once

#include "ptx/cluster.cuh"
#include "tile/rows.cuh"

namespace mxp {

// Hopper's limit for a portable cluster.
#if __CUDA_ARCH__ >= 900
constexpr int kMaxClusterBlocks = 8;
#else
constexpr int kMaxClusterBlocks = 1;
#endif

struct Cluster {
  int blocks, rank;

  // Along x, the grid has `count` blocks for each row: a power of two.
  static __device__ __forceinline__ Cluster of(int count) {
    const int blocks = kMaxClusterBlocks > 1 ? count : 1;
    return {blocks, static_cast<int>(blockIdx.x) & (blocks - 1)};
  }

  __device__ __forceinline__ int64_t row(Tile tile) const { return tile.x >> (__ffs(blocks) - 1); }

  __device__ __forceinline__ void sync() const { blocks > 1 ? ptx::cluster_sync() : __syncthreads(); }

  // Block `peer`'s copy of a shared variable. A `sync` comes between the last access to it and that block's exit.
  template <class T>
  __device__ __forceinline__ T &of_peer(T &shared, [[maybe_unused]] int peer) const {
#if __CUDA_ARCH__ >= 900
    if (blocks > 1) return *static_cast<T *>(__cluster_map_shared_rank(&shared, peer));
#endif
    return shared;
  }

  // An all-reduce over the blocks, in a fixed order, of a value that each block's threads agree on.
  template <class Value, class Combine>
  __device__ __forceinline__ Value reduce_blocks(Value value, Combine combine) const {
    if (blocks == 1) return value;
    __shared__ Value partial;
    if (threadIdx.x == 0) partial = value;
    ptx::cluster_sync();
    value = of_peer(partial, threadIdx.x & (blocks - 1));
    for (int offset = 1; offset < blocks; offset *= 2) value = combine(value, shfl_xor(value, offset));
    ptx::cluster_sync_relaxed();
    return value;
  }

  // The same over all their threads.
  template <class Value, class Combine>
  __device__ __forceinline__ Value reduce(Value value, Combine combine) const {
    return reduce_blocks(row_reduce(__ffs(blockDim.x) - 1, value, combine), combine);
  }
};

}  // namespace mxp
