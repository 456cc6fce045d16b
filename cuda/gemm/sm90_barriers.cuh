// The quickest way to set up a CTA's pipelines, which a short GEMM waits for.
#pragma once

#include "ptx/cluster.cuh"
#include "ptx/st_async.cuh"
#include "ptx/warp.cuh"
#include "tile/pipeline.cuh"

namespace mxp {

// `Pipeline::init` by `warps` whole warps, numbered from 0. A warp sets up only one mbarrier at a time.
__device__ __forceinline__ void init_by_warps(const Pipeline &pipeline, int warp, int warps, int consumer_arrivals,
                                              int producer_arrivals = 1) {
  if (!ptx::elect_one_sync()) return;
#pragma unroll 1
  for (int stage = warp; stage < pipeline.stages; stage += warps) {
    ptx::mbarrier_init(pipeline.barriers + 16 * stage, producer_arrivals);
    ptx::mbarrier_init(pipeline.barriers + 16 * stage + 8, consumer_arrivals);
  }
  ptx::fence_cluster_mbarrier_init();
}

// All threads call this after that. A cluster barrier that is not relaxed would flush the CTA's writes to L2.
__device__ __forceinline__ void sync_after_init(bool in_cluster) {
  __syncthreads();
  if (in_cluster) ptx::cluster_sync_relaxed();
}

}  // namespace mxp
