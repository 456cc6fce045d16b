// `copy_tile` and `prefetch_tile_to_l2` for tensor maps with four axes. `at` goes from the innermost axis out.
#pragma once

#include <cstdint>

namespace mxp::ptx {

__device__ __forceinline__ void copy_tile(uint32_t to, const void *map, int4 at, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], [%6];" ::
          "r"(to), "l"(map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier)
      : "memory");
}

__device__ __forceinline__ void prefetch_tile_to_l2(const void *map, int4 at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(map), "r"(at.x), "r"(at.y),
               "r"(at.z), "r"(at.w));
}

}  // namespace mxp::ptx
