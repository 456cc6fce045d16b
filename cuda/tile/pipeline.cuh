// A multi-stage producer/consumer pipeline in shared memory. Each stage has two mbarriers:
//
//   producer:  producer_acquire()  ->  load the stage  ->  full_barrier()  completes
//   consumer:  consumer_wait()     ->  use the stage   ->  empty_barrier() completes (consumer release)
#pragma once

#include "ptx/barrier.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/mbarrier.cuh"
#include "ptx/tma.cuh"

namespace mxp {

// How shared memory is read: by `ld` and `ldmatrix`, or by `wgmma`.
enum class Proxy { Generic, Async };

// Each thread keeps its own copy, and with it its own stage and phase. The barriers lie as (full, empty) pairs.
struct Pipeline {
  uint32_t buffers, barriers;
  int stages, stage_bytes;
  int stage = 0;
  uint32_t phase = 0;

  __device__ __forceinline__ uint32_t buffer() const { return buffers + stage * stage_bytes; }
  __device__ __forceinline__ uint32_t full_barrier() const { return barriers + 16 * stage; }
  __device__ __forceinline__ uint32_t empty_barrier() const { return full_barrier() + 8; }

  // The first `stages` threads set up a stage each. A block-wide barrier must follow.
  __device__ __forceinline__ void init(int consumer_arrivals, int producer_arrivals = 1) const {
    if (threadIdx.x >= stages) return;
    ptx::mbarrier_init(barriers + 16 * threadIdx.x, producer_arrivals);
    ptx::mbarrier_init(barriers + 16 * threadIdx.x + 8, consumer_arrivals);
    ptx::fence_proxy_async();
  }

  __device__ __forceinline__ void advance() {
    if (++stage == stages) {
      stage = 0;
      phase ^= 1;
    }
  }

  // For a single producer thread: acquires the stage, issues its TMA load, and advances. TMA writes through the async
  // proxy, so reads through the generic one need a proxy fence between their release and the refill.
  template <Proxy kConsumersRead>
  __device__ __forceinline__ void tma_load(const void *map, int col, int row, int matrix, uint64_t cache_hint) {
    producer_acquire();
    if (kConsumersRead == Proxy::Generic) ptx::fence_proxy_async();
    ptx::mbarrier_arrive_expect_tx(full_barrier(), stage_bytes);
    ptx::tma_load_3d(buffer(), map, col, row, matrix, full_barrier(), cache_hint);
    advance();
  }

  __device__ __forceinline__ void producer_acquire() const { ptx::mbarrier_wait(empty_barrier(), phase ^ 1); }
  __device__ __forceinline__ void consumer_wait() const { ptx::mbarrier_wait(full_barrier(), phase); }
  __device__ __forceinline__ bool consumer_try_wait() const { return ptx::mbarrier_try_wait(full_barrier(), phase); }
};

// One arrival for a whole warp, once all its lanes are done with the stage.
__device__ __forceinline__ void warp_arrive(uint32_t barrier) {
  __syncwarp();
  if (threadIdx.x % 32 == 0) ptx::mbarrier_arrive(barrier);
}

// Waits for this thread's `cp.async`s, and makes its writes to shared memory visible to `wgmma`. A barrier must follow.
__device__ __forceinline__ void cp_async_wait_and_fence() {
  ptx::cp_async_commit_group();
  ptx::cp_async_wait_group<0>();
  ptx::fence_proxy_async();
}

}  // namespace mxp
