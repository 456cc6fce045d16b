// D = activation(alpha * A * B + beta * C + bias) by TMA and `wgmma`, for f16, bf16, TF32, E4M3 and int8, batched or
// grouped.
//
// CTAs are persistent and warp-specialized, and take work tiles of 64 or 128 rows by 64 to 256 columns.
// sm90_mainloop.cuh has the shared memory and the producers, and sm90_consumer.cuh the consumers.
//
//   a consumer warpgroup for each 64 rows   MMAs and the epilogue
//   two warps                               TMA loads of A and B; or plain loads, for unaligned operands and, if one is
//                                           K-major, the end of a group's K
//   a warp                                  FP8's scales, and prefetching for the epilogue
//   a warp                                  the tile scheduler
//
// Most small products go to sm90_one_wave.cu instead, and most 16-bit groups of rows to sm90_swap_ab.cu.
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

template <int kCols, bool kFp8>
__device__ __forceinline__ void gemm(const HopperParams &p, bool pdl) {
  extern __shared__ __align__(1024) uint8_t smem[];
  // Each role makes its own, or what a producer spilled the consumers would also have to reload.
  const auto make_mainloop = [&] { return Mainloop<kCols, kFp8>::at(p, smem, pdl); };
  make_mainloop().init();

  const int producer = ptx::warp_uniform(threadIdx.x / 32) - GEMM_WARPS;
  if (producer >= 0) {
    ptx::setmaxnreg_dec<kNumTMARegisters>();
    if (producer == kSchedulerWarp) return make_mainloop().run_scheduler();
    if (producer == kScalesWarp) return make_mainloop().load_scales_and_prefetch();
    make_mainloop().load_operands(producer);
  } else {
    ptx::setmaxnreg_inc<kNumMathRegisters>();
    auto mainloop = make_mainloop();
    Consumer<kCols, kFp8>{mainloop, mainloop.k_pipeline}.run();
  }
}

#define MXP_DEFINE(cols)                                                                         \
  MXP_KERNEL(wgmma_##cols, HopperParams, HOPPER_THREADS, 1) { gemm<cols, false>(p, first.pdl); } \
  MXP_KERNEL(wgmma_fp8_##cols, HopperParams, HOPPER_THREADS, 1) { gemm<cols, true>(p, first.pdl); }
MXP_DEFINE(64)
MXP_DEFINE(128)
MXP_DEFINE(256)

}  // namespace mxp
