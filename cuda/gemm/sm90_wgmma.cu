// D = activation(alpha * A * B + beta * C + bias) by TMA and `wgmma`, for f16, bf16, TF32, E4M3 and int8, batched or
// grouped.
//
// CTAs are persistent and warp-specialized, and take work tiles of 64 or 128 rows by 64 to 256 columns.
// sm90_mainloop.cuh has the shared memory and the producers, and sm90_consumer.cuh the consumers.
//
//   a consumer warpgroup for each 64 rows   MMAs and the epilogue
//   two warps                               TMA loads of A and B; or plain loads, for unaligned operands and the end of
//                                           a group's K
//   a warp                                  FP8's scales, and prefetching C
//   a warp                                  the tile scheduler
//
// The kernels of 64 rows take half the registers, so that under PDL they start up beside a small kernel.
//
// A 2-CTA cluster takes neighbouring tiles, and multicasts the operand that they share. For thin shapes a cluster does
// split-K on one tile instead, and reduces in a fixed order through distributed shared memory.
//
// Large products are bound by the tensor cores, and thin ones by memory bandwidth.
//
// The planner guarantees that only 16-bit operands are MN-major, that TF32 comes by TMA, which rounds it, and that a
// split-K cluster has only one work tile.

#include "gemm/sm90_consumer.cuh"

namespace mxp {

template <int kRows, int kCols, bool kFp8>
__device__ __forceinline__ void gemm(const HopperParams &p, bool pdl) {
  extern __shared__ __align__(1024) uint8_t smem[];
  // Prefetch B into L2: until the first work tile is found and the previous kernel has ended, memory may be idle.
  if (threadIdx.x - 32 < static_cast<uint32_t>(p.prefetch_k_tiles)) {
    const Tiling &tiling = p.common.tiling;
    const int k = blockIdx.x % tiling.cluster_splits * tiling.k_per_split + ((threadIdx.x - 32) << p.block_k_shift);
    ptx::tma_prefetch_3d(&p.maps[kMapB], k, blockIdx.x / tiling.cluster_splits * kCols, 0);
  }

  Mainloop<kRows, kFp8> mainloop = Mainloop<kRows, kFp8>::at(p, smem, pdl);
  const int warp = ptx::warp_uniform(threadIdx.x / 32);
  const int producer = warp - mainloop.kConsumerWarps;
  if (producer == kLoadAWarp && p.tma_loads && threadIdx.x % 32 < 2 + p.tma_store)
    ptx::prefetch_tensormap(&p.maps[threadIdx.x % 32]);
  mainloop.init();

  if (producer >= 0) {
    ptx::setmaxnreg_dec<kNumTMARegisters>();
    if (producer == kSchedulerWarp) return mainloop.run_scheduler();
    if (producer == kScalesWarp) return mainloop.load_scales_and_c();
    mainloop.load_operands(producer);
  } else {
    ptx::setmaxnreg_inc<kNumMathRegisters<kRows>>();
    Consumer<kRows, kCols, kFp8>{mainloop, mainloop.k_pipeline, warp, static_cast<int>(threadIdx.x % 32)}.run();
  }
}

#define MXP_DEFINE(rows, cols)                                                                         \
  MXP_KERNEL(wgmma_##rows##_##cols, HopperParams, 2 * rows + PRODUCER_THREADS, GEMM_ROWS / rows) {     \
    gemm<rows, cols, false>(p, first.pdl);                                                             \
  }                                                                                                    \
  MXP_KERNEL(wgmma_fp8_##rows##_##cols, HopperParams, 2 * rows + PRODUCER_THREADS, GEMM_ROWS / rows) { \
    gemm<rows, cols, true>(p, first.pdl);                                                              \
  }
MXP_DEFINE(64, 64)
MXP_DEFINE(64, 128)
MXP_DEFINE(128, 64)
MXP_DEFINE(128, 128)
MXP_DEFINE(128, 256)

}  // namespace mxp
