// D = activation(alpha * A * B + beta * C + bias) by TMA and `wgmma`, for f16, bf16 and scaled E4M3, batched or
// grouped.
//
// CTAs are persistent and warp-specialized, and take work tiles of 64 or 128 rows by 64 to 256 columns.
// sm90_mainloop.cuh has the shared memory and the producers.
//
//   warps 0-7    two consumer warpgroups of 64 rows each: MMAs and the epilogue
//   warps 8, 9   TMA loads of A and B; or plain loads, for unaligned operands and the end of a group's K
//   warp 10      FP8's scales, and prefetching C
//   warp 11      the tile scheduler
//
// A 2-CTA cluster takes neighbouring tiles, and multicasts the operand that they share. For thin shapes a cluster does
// split-K on one tile instead, and reduces in a fixed order through distributed shared memory.
//
// Large products are bound by the tensor cores, and thin ones by memory bandwidth.
//
// The planner guarantees that FP8 is K-major, and that a split-K cluster has only one work tile.

#include "gemm/sm90_mainloop.cuh"
#include "ptx/barrier.cuh"
#include "ptx/cluster.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/mbarrier.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"
#include "ptx/tma.cuh"
#include "ptx/warp.cuh"
#include "ptx/wgmma.cuh"

namespace mxp {

// A CTA starts with 168 registers for each of 384 threads. The widest tile's consumers need 128 accumulators and, for
// FP8, 64 more. The producers keep what that leaves: 3 * 168 - 2 * 224.
constexpr int kNumMathRegisters = 224;
constexpr int kNumTMARegisters = 56;

// The named barrier among the consumers.
constexpr int kConsumerBarrier = 1;

template <int kCols, bool kFp8>
struct Consumer {
  Mainloop<kFp8> &mainloop;
  Pipeline &k_pipeline;
  const int warp, lane;
  // Consumer release: a stage is empty once the consumers of both CTAs of a 2-CTA cluster are done with it. Lane r of
  // each warp arrives at CTA r. Threads write FP8's scales, so there every lane arrives at its own CTA, which race
  // checkers can follow, and lane 0 also at the other.
  const bool arrives_remotely = kFp8 ? lane < mainloop.is_2cta() : lane <= mainloop.is_2cta();
  const int remote_rank = ptx::keep_in_register(
      kFp8 ? ~blockIdx.x & 1 : (mainloop.is_2cta() ? lane : blockIdx.x % mainloop.tiling.cluster_splits));
  float acc[kCols / 2];

  __device__ __forceinline__ void release(uint32_t empty_barrier) const {
    __syncwarp();
    if (kFp8) ptx::mbarrier_arrive(empty_barrier);
    if (arrives_remotely) ptx::mbarrier_arrive_cluster(empty_barrier, remote_rank);
  }

  __device__ __forceinline__ uint32_t a_tile() const { return k_pipeline.buffer() + warp / 4 * kPanelBytes; }
  __device__ __forceinline__ uint32_t b_tile() const { return k_pipeline.buffer() + mainloop.b_offset(); }

  template <bool kTransposed>
  static __device__ __forceinline__ uint64_t gmma_desc(uint32_t tile, int k_step) {
    return kTransposed ? ptx::gmma_desc_mn_major(tile, kPanelBytes) + ptx::kGmmaStepMnMajor * k_step
                       : ptx::gmma_desc_k_major(tile) + ptx::kGmmaStepKMajor * k_step;
  }

  // One k-tile's MMAs stay in flight while the next one's are issued, so each stage is released an iteration late.
  template <class T, bool kTransposedA, bool kTransposedB>
  __device__ __forceinline__ void mma_16bit(int num_k_tiles) {
    uint32_t in_flight = 0;
#pragma unroll 1
    for (int k_tile = 0; k_tile < num_k_tiles; ++k_tile, k_pipeline.advance()) {
      k_pipeline.consumer_wait();
      ptx::wgmma_fence();
#pragma unroll
      for (int i = 0; i < 4; ++i)
        ptx::wgmma<T, kTransposedA, kTransposedB>(acc, gmma_desc<kTransposedA>(a_tile(), i),
                                                  gmma_desc<kTransposedB>(b_tile(), i));
      ptx::wgmma_commit_group();
      ptx::wgmma_wait_group<1>();
      if (k_tile > 0) release(in_flight);
      in_flight = k_pipeline.empty_barrier();
    }
    ptx::wgmma_wait_group<0>();
    ptx::wgmma_fence_operand(acc);
    if (num_k_tiles > 0) release(in_flight);
  }

  template <class T>
  __device__ __forceinline__ void mma_any_layout(int num_k_tiles) {
    if (mainloop.gemm.a.transposed) {
      if (mainloop.gemm.b.transposed) {
        mma_16bit<T, true, true>(num_k_tiles);
      } else {
        mma_16bit<T, true, false>(num_k_tiles);
      }
    } else {
      if (mainloop.gemm.b.transposed) {
        mma_16bit<T, false, true>(num_k_tiles);
      } else {
        mma_16bit<T, false, false>(num_k_tiles);
      }
    }
  }

  // Tensor cores truncate as they add, so the accumulators are promoted every `promotion_interval` k-tiles. The widest
  // tile has no registers for that.
  __device__ __forceinline__ void mainloop_16bit(int num_k_tiles) {
    const auto mma = [&](int count) {
      if (mainloop.p.is_f16) {
        mma_any_layout<f16>(count);
      } else {
        mma_any_layout<bf16>(count);
      }
    };
    if constexpr (kCols == WIDEST_COLS) {
      mma(num_k_tiles);
    } else {
      float promoted[kCols / 2] = {};
      for (; num_k_tiles > 0; num_k_tiles -= mainloop.p.common.promotion_interval) {
        mma(min(num_k_tiles, mainloop.p.common.promotion_interval));
#pragma unroll
        for (int i = 0; i < kCols / 2; ++i) {
          promoted[i] += acc[i];
          acc[i] = 0;
        }
      }
#pragma unroll
      for (int i = 0; i < kCols / 2; ++i) acc[i] = promoted[i];
    }
  }

  // FP8 MMAs accumulate in fewer bits than f32, so each k-tile's product is scaled and promoted on CUDA cores, as in
  // DeepGEMM. The other warpgroup's MMAs run meanwhile.
  __device__ __forceinline__ void mainloop_fp8(const WorkTile &work, int num_k_tiles) {
    constexpr int kBlockCols = kCols < SCALE_BLOCK ? kCols : SCALE_BLOCK;
    constexpr int kBlocks = kCols / kBlockCols;
    const bool has_a = work.a.scales, has_b = work.b.scales;
    float mma_acc[kBlockCols / 2];
#pragma unroll 1
    for (int k_tile = 0; k_tile < num_k_tiles; ++k_tile, k_pipeline.advance()) {
      k_pipeline.consumer_wait();
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < 4; ++i)
          ptx::wgmma<e4m3>(mma_acc, gmma_desc<false>(a_tile(), i),
                           gmma_desc<false>(b_tile() + block * kBlockCols * K_TILE_BYTES, i), i > 0);
        ptx::wgmma_commit_group();

        // Read the scales of rows g and g + 8 while the MMAs run, and before the stage is released.
        const uint32_t a_scale_address = mainloop.scales() + 4 * (16 * warp + lane / 4);
        const float b = has_b ? ptx::ld_shared_f32(mainloop.scales() + 4 * (GEMM_ROWS + block)) : 1.0f;
        const float scales[] = {has_a ? ptx::ld_shared_f32(a_scale_address) * b : b,
                                has_a ? ptx::ld_shared_f32(a_scale_address + 32) * b : b};
        ptx::wgmma_wait_group<0>();
        ptx::wgmma_fence_operand(mma_acc);
        if (block == kBlocks - 1) release(k_pipeline.empty_barrier());

        // Promote.
#pragma unroll
        for (int i = 0; i < kBlockCols / 2; ++i) {
          float &sum = acc[block * kBlockCols / 2 + i];
          sum = fmaf(mma_acc[i], scales[i / 2 % 2], sum);
        }
      }
    }
  }

  // The common case: `stmatrix` and a TMA store for each box of 16 rows by 64 columns, double-buffered in the staging.
  template <class T>
  __device__ __forceinline__ void epilogue_tma(const WorkTile &work) {
    const float alpha = work.alpha;
    const int row = work.a.first_row + 16 * warp;
    const int col = work.b.first_row;
    const int matrix = work.output_matrix;
#pragma unroll
    for (int box = 0; box < kCols / 64; ++box) {
      const uint32_t half = mainloop.staging(warp) + box % 2 * (STAGING_BYTES / 2);
      uint32_t packed[4][4];
#pragma unroll
      for (int i = 0; i < 16; ++i)
        packed[i / 4][i % 4] = pack<T>(acc[32 * box + 2 * i] * alpha, acc[32 * box + 2 * i + 1] * alpha);
      if (lane == 0) ptx::tma_store_wait<(kCols > 64)>();
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 4; ++i) ptx::stmatrix(half + swizzle_128b(lane % 16, 2 * i + lane / 16), packed[i]);
      ptx::fence_proxy_async();
      __syncwarp();
      if (lane == 0) ptx::tma_store_3d(&mainloop.p.maps[kMapD], col + 64 * box, row, matrix, half);
    }
  }

  __device__ __forceinline__ void run_epilogue(const WorkTile &work) {
    const Epilogue &epilogue = mainloop.gemm.epilogue;
    if (16 * warp >= work.a.rows) return;
    // TMA clips at the end of the output, but not at the end of a group's rows.
    const bool whole = mainloop.gemm.grouping != Grouping::Rows || 16 * warp + 16 <= work.a.rows;
    if (mainloop.p.tma_store && whole && work.beta == 0)
      return epilogue.y_dtype == DType::F16 ? epilogue_tma<f16>(work) : epilogue_tma<bf16>(work);
    if (lane == 0) ptx::tma_store_wait<0>();
    store_accumulators<kCols / 64, 64>(epilogue, work, mainloop.staging(warp), acc, 16 * warp, 0, 0, 64);
  }

  // Every CTA writes its accumulators over its stages, and then reduces and stores every `split`th row.
  __device__ __forceinline__ void epilogue_split_k(const WorkTile &work) {
    constexpr int kPitch = 4 * (kCols + 8), kLanes = kCols / 4;
    const int split = mainloop.tiling.cluster_splits;
    ptx::named_barrier_sync<kConsumerBarrier, kNumConsumerThreads>();
#pragma unroll
    for (int i = 0; i < kCols / 4; ++i) {
      const int row = 16 * warp + i % 2 * 8 + lane / 4;
      if (row < work.a.rows)
        ptx::st_shared_v2(k_pipeline.buffers + row * kPitch + i / 2 * 32 + lane % 4 * 8, acc[2 * i], acc[2 * i + 1]);
    }
    ptx::cluster_sync();
    const int col = threadIdx.x % kLanes * 4;
    const auto read = [&](const int (&rows)[4], float (&out)[4][4]) {
      for_each_4x4(out, [](float &sum, int, int) { sum = 0; });
#pragma unroll 2
      for (int block = 0; block < split; ++block) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float4 part = ptx::ld_shared_cluster(k_pipeline.buffers + rows[i] * kPitch + 4 * col, block);
          out[i][0] += part.x;
          out[i][1] += part.y;
          out[i][2] += part.z;
          out[i][3] += part.w;
        }
      }
    };
    work.epilogue_op(mainloop.gemm.epilogue)
        .store_columns({0, 0, work.a.rows}, threadIdx.x / kLanes * split + blockIdx.x % split,
                       kNumConsumerThreads / kLanes * split, col, read);
  }

  __device__ __forceinline__ void run() {
    mainloop.for_each_work_tile([&](const WorkTile &work, int num_k_tiles) {
#pragma unroll
      for (float &sum : acc) sum = 0;
      // A warpgroup that lies outside the output only releases the stages.
      const bool idle = ptx::warp_uniform(warp / 4 * 64 >= work.a.rows || work.is_empty());
      if (idle) {
#pragma unroll 1
        for (int k_tile = 0; k_tile < num_k_tiles; ++k_tile, k_pipeline.advance()) {
          k_pipeline.consumer_wait();
          release(k_pipeline.empty_barrier());
        }
      } else if constexpr (kFp8) {
        mainloop_fp8(work, num_k_tiles);
      } else {
        mainloop_16bit(num_k_tiles);
      }
      if (mainloop.tiling.cluster_splits > 1) return epilogue_split_k(work);
      if (!idle) run_epilogue(work);
    });
    if (lane == 0) ptx::tma_store_wait<0>();
    // No CTA may exit while another can still reach its shared memory.
    if (mainloop.tiling.cluster_splits > 1 || mainloop.is_2cta()) ptx::cluster_sync_relaxed();
  }
};

template <int kCols, bool kFp8>
__device__ __forceinline__ void gemm(const HopperParams &p) {
  extern __shared__ __align__(1024) uint8_t smem[];
  // Prefetch B into L2: finding the first work tile takes about 2 us, in which memory would be idle.
  if (threadIdx.x - 32 < static_cast<uint32_t>(p.prefetch_k_tiles)) {
    const Tiling &tiling = p.common.tiling;
    const int k =
        blockIdx.x % tiling.cluster_splits * tiling.k_per_split + (threadIdx.x - 32) * Mainloop<kFp8>::kBlockK;
    ptx::tma_prefetch_3d(&p.maps[kMapB], k, blockIdx.x / tiling.cluster_splits * kCols, 0);
  }

  // Prologue, which overlaps the previous kernel: barriers, descriptors and the first work tile.
  Mainloop<kFp8> mainloop = Mainloop<kFp8>::at(p, smem);
  const int warp = ptx::warp_uniform(threadIdx.x / 32);
  mainloop.init();
  if (warp == GEMM_WARPS && p.tma_loads && threadIdx.x % 32 < 2 + p.tma_store)
    ptx::prefetch_tensormap(&p.maps[threadIdx.x % 32]);
  TileScheduler scheduler(p.common);
  const bool found = warp == kSchedulerWarp && mainloop.gemm.grouping == Grouping::Batch && scheduler.advance();
  if (mainloop.is_2cta()) {
    ptx::cluster_sync();
  } else {
    __syncthreads();
  }

  if (warp >= GEMM_WARPS) {
    // Producer warpgroup.
    ptx::setmaxnreg_dec<kNumTMARegisters>();
    if (warp == kSchedulerWarp) return mainloop.run_scheduler(scheduler, found);
    ptx::griddepcontrol_wait();
    if (warp < kScalesWarp) {
      mainloop.load_operands(warp - GEMM_WARPS);
    } else {
      mainloop.load_scales_and_c();
    }
  } else {
    // Consumer warpgroups.
    ptx::setmaxnreg_inc<kNumMathRegisters>();
    ptx::griddepcontrol_wait();
    Consumer<kCols, kFp8>{mainloop, mainloop.k_pipeline, warp, static_cast<int>(threadIdx.x % 32)}.run();
  }
}

#define MXP_DEFINE(cols)                                                                    \
  MXP_KERNEL(wgmma_16bit_##cols, HopperParams, HOPPER_THREADS, 1) { gemm<cols, false>(p); } \
  MXP_KERNEL(wgmma_fp8_##cols, HopperParams, HOPPER_THREADS, 1) { gemm<cols, true>(p); }
MXP_DEFINE(64)
MXP_DEFINE(128)
MXP_DEFINE(256)

}  // namespace mxp
