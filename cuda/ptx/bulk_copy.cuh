// `cp.async.bulk` from a block's shared memory to another's in its cluster. Needs sm_90.
#pragma once

#include <cstdint>

namespace mxp::ptx {

// Copies a multiple of 16 bytes to block `rank`, and counts them at its barrier. All addresses are as in this block.
__device__ __forceinline__ void bulk_copy_to_cluster(uint32_t to, uint32_t from, int bytes, uint32_t barrier,
                                                     int rank) {
  asm volatile(
      "{\n.reg .b32 there, count;\nmapa.shared::cluster.u32 there, %0, %4;\nmapa.shared::cluster.u32 count, %3, %4;\n"
      "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [there], [%1], %2, [count];\n}" ::"r"(to),
      "r"(from), "r"(bytes), "r"(barrier), "r"(rank)
      : "memory");
}

}  // namespace mxp::ptx
