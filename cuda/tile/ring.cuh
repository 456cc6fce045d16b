// A ring of shared-memory stages that the copy engine fills and consumer warps drain.
#pragma once

#include "ptx/hopper.cuh"
#include "ptx/shared.cuh"

namespace mxp {

// Each thread keeps its own copy, and with it its own position. A stage has a `full` and an `empty` barrier.
struct Ring {
  uint32_t buffers, barriers;
  int stages, stage_bytes;
  int stage = 0;
  uint32_t parity = 0;

  __device__ __forceinline__ uint32_t buffer() const { return buffers + stage * stage_bytes; }
  __device__ __forceinline__ uint32_t full() const { return barriers + 16 * stage; }
  __device__ __forceinline__ uint32_t empty() const { return full() + 8; }

  // The first `stages` threads set up a stage each. A block-wide barrier must follow.
  __device__ __forceinline__ void init(int releases, int producer_threads = 1) const {
    if (threadIdx.x >= stages) return;
    ptx::barrier_init(barriers + 16 * threadIdx.x, producer_threads);
    ptx::barrier_init(barriers + 16 * threadIdx.x + 8, releases);
    ptx::fence_async();
  }

  __device__ __forceinline__ void advance() {
    if (++stage == stages) stage = 0, parity ^= 1;
  }

  // For the one producer thread: waits for the stage to be free, starts filling it, and moves on.
  __device__ __forceinline__ void produce(const void *map, int col, int row, int matrix, uint64_t policy) {
    await_empty();
    ptx::barrier_arrive_expecting(full(), stage_bytes);
    ptx::copy_tile(buffer(), map, col, row, matrix, full(), policy);
    advance();
  }

  __device__ __forceinline__ void await_empty() const { ptx::barrier_wait(empty(), parity ^ 1); }
  __device__ __forceinline__ void await_full() const { ptx::barrier_wait(full(), parity); }
};

// A warp gives a stage over, by one of its barriers, once all its lanes are done with it.
__device__ __forceinline__ void release(uint32_t barrier) {
  __syncwarp();
  if (threadIdx.x % 32 == 0) ptx::barrier_arrive(barrier);
}

// Waits for this thread's own copies into a stage, and shows them to the tensor cores. A barrier must follow.
__device__ __forceinline__ void publish_copies() {
  ptx::commit_copies();
  ptx::await_copies<0>();
  ptx::fence_async();
}

}  // namespace mxp
