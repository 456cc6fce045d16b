// The Tensor Memory Accelerator: `cp.async.bulk.tensor`. One thread issues a copy of a whole box. Needs sm_90.
//
// Coordinates count elements, from the innermost axis out. Loads fill what lies outside the tensor with zeros.
#pragma once

#include <cstdint>

namespace mxp::ptx {

// L2 cache hints: what `createpolicy.fractional` gives for a fraction of 1, as in CUTLASS's `CacheHintSm90`.
constexpr uint64_t kEvictNormal = 0x1000000000000000;
constexpr uint64_t kEvictFirst = 0x12F0000000000000;

// Loads the box at (col, row, matrix). All its bytes, zero fill included, count on `barrier`.
__device__ __forceinline__ void tma_load_3d(uint32_t to, const void *map, int col, int row, int matrix,
                                            uint32_t barrier, uint64_t cache_hint) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1, {%2, %3, "
      "%4}], [%5], %6;" ::"r"(to),
      "l"(map), "r"(col), "r"(row), "r"(matrix), "r"(barrier), "l"(cache_hint)
      : "memory");
}

// The same, multicast to the same address and barrier in both CTAs of a 2-CTA cluster.
__device__ __forceinline__ void tma_load_3d_multicast(uint32_t to, const void *map, int col, int row, int matrix,
                                                      uint32_t barrier, uint64_t cache_hint) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint "
      "[%0], [%1, {%2, %3, %4}], [%5], %6, %7;" ::"r"(to),
      "l"(map), "r"(col), "r"(row), "r"(matrix), "r"(barrier), "h"(uint16_t{3}), "l"(cache_hint)
      : "memory");
}

__device__ __forceinline__ void tma_load_4d(uint32_t to, const void *map, int4 at, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], "
      "[%6];" ::"r"(to),
      "l"(map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier)
      : "memory");
}

// Stores a box, and commits it as a bulk group of its own. What lies outside the tensor is dropped.
__device__ __forceinline__ void tma_store_3d(const void *map, int col, int row, int matrix, uint32_t from) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];\n\t"
      "cp.async.bulk.commit_group;" ::"l"(map),
      "r"(col), "r"(row), "r"(matrix), "r"(from)
      : "memory");
}

// Waits until at most kPending of this thread's TMA stores still read shared memory.
template <int kPending>
__device__ __forceinline__ void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// These two bring a box into L2.
__device__ __forceinline__ void tma_prefetch_3d(const void *map, int col, int row, int matrix) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(map), "r"(col), "r"(row),
               "r"(matrix));
}

__device__ __forceinline__ void tma_prefetch_4d(const void *map, int4 at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(map), "r"(at.x), "r"(at.y),
               "r"(at.z), "r"(at.w));
}

__device__ __forceinline__ void prefetch_tensormap(const void *map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map));
}

}  // namespace mxp::ptx
