// Hopper's barriers, tensor copies and register budgets.
#pragma once

#include <cstdint>

namespace mxp::ptx {

// True in one lane of a whole warp. The compiler knows that, and keeps what the lane uses in uniform registers.
__device__ __forceinline__ bool elect_one() {
  int elected;
  asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xFFFFFFFF;\nselp.b32 %0, 1, 0, p;\n}" : "=r"(elected));
  return elected;
}

// A barrier's phase completes after `arrivals` arrivals, and once all the bytes that they announced have landed.
__device__ __forceinline__ void barrier_init(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Orders this thread's earlier accesses to shared memory before later ones by the copy engine and the tensor cores.
__device__ __forceinline__ void fence_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ __forceinline__ void barrier_arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
}

__device__ __forceinline__ void barrier_arrive_expecting(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Arrives once this thread's earlier `copy_async`s have landed.
__device__ __forceinline__ void barrier_arrive_after_copies(uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

// Waits until the phase of this parity has completed. A new barrier counts as having completed one of parity 1.
__device__ __forceinline__ void barrier_wait(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{\n.reg .pred done;\nagain:\nmbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n@!done bra again;\n}" ::"r"(
          barrier),
      "r"(parity)
      : "memory");
}

// L2 policies: what `createpolicy.fractional` gives for a fraction of 1, as CUTLASS also has them.
constexpr uint64_t kEvictNormally = 0x1000000000000000, kEvictFirst = 0x12F0000000000000;

// Starts copying the tile at (col, row, matrix) of a tensor map. Its bytes, padding included, count on `barrier`.
__device__ __forceinline__ void copy_tile(uint32_t to, const void *map, int col, int row, int matrix, uint32_t barrier,
                                          uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1, {%2, %3, "
      "%4}], [%5], %6;" ::"r"(to),
      "l"(map), "r"(col), "r"(row), "r"(matrix), "r"(barrier), "l"(policy)
      : "memory");
}

// The same, to the same place and barrier in both blocks of a cluster of two.
__device__ __forceinline__ void copy_tile_to_pair(uint32_t to, const void *map, int col, int row, int matrix,
                                                  uint32_t barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint "
      "[%0], [%1, {%2, %3, %4}], [%5], %6, %7;" ::"r"(to),
      "l"(map), "r"(col), "r"(row), "r"(matrix), "r"(barrier), "h"(uint16_t{3}), "l"(policy)
      : "memory");
}

// Starts copying a tile out to a tensor map, as a batch of its own. What lies outside the tensor is dropped.
__device__ __forceinline__ void store_tile(const void *map, int col, int row, int matrix, uint32_t from) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];\n\t"
      "cp.async.bulk.commit_group;" ::"l"(map),
      "r"(col), "r"(row), "r"(matrix), "r"(from)
      : "memory");
}

// Waits until at most kRunning of this thread's `store_tile`s still read shared memory.
template <int kRunning>
__device__ __forceinline__ void await_tile_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kRunning) : "memory");
}

__device__ __forceinline__ void prefetch_tile_to_l2(const void *map, int col, int row, int matrix) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(map), "r"(col), "r"(row),
               "r"(matrix));
}

__device__ __forceinline__ void prefetch_tensor_map(const void *map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map));
}

// A barrier for some of a block's warps. Number 0 is `__syncthreads`'.
template <int kNumber, int kThreads>
__device__ __forceinline__ void sync_warps() {
  asm volatile("bar.sync %0, %1;" ::"n"(kNumber), "n"(kThreads) : "memory");
}

// Move registers from one warpgroup to another. Every thread of the warpgroup calls them.
template <int kCount>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

}  // namespace mxp::ptx
