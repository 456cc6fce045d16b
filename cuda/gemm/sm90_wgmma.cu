// D = activation(alpha * A * B + beta * C + bias) on Hopper, for f16, bf16 and scaled E4M3, batched or grouped.
//
// Blocks are persistent, and take tiles of 64 or 128 rows by 64 to 256 columns. A scheduler warp describes the tiles,
// the copy engine fills a ring of stages, and two consumer warpgroups of 64 rows each multiply from it. What the engine
// cannot take, two warps copy: unaligned operands, and the end of a group's share of K. The two blocks of a pair take
// neighbouring tiles, and fetch half each of the operand that both need. For thin shapes the blocks of a cluster share
// out one tile's depth instead, and add up in a fixed order through each other's shared memory.
//
// The tensor cores bound the speed of large products, and memory that of thin ones.
//
// The planner guarantees that FP8 is not transposed, and that a cluster which splits the depth has only one tile.

#include "gemm/hopper.cuh"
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

template <int kCols, bool kFp8>
struct Consumer {
  Mainloop<kFp8> &pipe;
  Pipeline &stages;
  const int warp, lane;
  // A stage is free once the consumers of both blocks of a pair are done with it. Threads write FP8's scales, so there
  // every lane tells its own block itself, which race checkers can follow, and one lane tells the other.
  const bool releases = kFp8 ? lane < pipe.paired() : lane <= pipe.paired();
  const int released_block = ptx::keep_in_register(kFp8            ? ~blockIdx.x & 1
                                                   : pipe.paired() ? lane
                                                                   : blockIdx.x % pipe.tiling.split);
  float sums[kCols / 2];

  __device__ __forceinline__ void give_back(uint32_t empty) const {
    __syncwarp();
    if (kFp8) ptx::mbarrier_arrive(empty);
    if (releases) ptx::mbarrier_arrive_cluster(empty, released_block);
  }

  __device__ __forceinline__ uint32_t a_tile() const { return stages.buffer() + warp / 4 * kPanelBytes; }
  __device__ __forceinline__ uint32_t b_tile() const { return stages.buffer() + pipe.b_offset(); }

  template <bool kTransposed>
  static __device__ __forceinline__ uint64_t describe(uint32_t tile, int quarter) {
    return kTransposed ? ptx::gmma_desc_mn_major(tile, kPanelBytes) + 128 * quarter
                       : ptx::gmma_desc_k_major(tile) + 2 * quarter;
  }

  template <class T, bool kTransposedA, bool kTransposedB>
  __device__ __forceinline__ void multiply_halves(int steps) {
    uint32_t running = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, stages.advance()) {
      stages.consumer_wait();
      ptx::wgmma_fence();
#pragma unroll
      for (int i = 0; i < 4; ++i)
        ptx::wgmma<T, kTransposedA, kTransposedB>(sums, describe<kTransposedA>(a_tile(), i),
                                                  describe<kTransposedB>(b_tile(), i));
      ptx::wgmma_commit_group();
      ptx::wgmma_wait_group<1>();
      if (step > 0) give_back(running);
      running = stages.empty_barrier();
    }
    ptx::wgmma_wait_group<0>();
    ptx::wgmma_fence_operand(sums);
    if (steps > 0) give_back(running);
  }

  template <class T>
  __device__ __forceinline__ void multiply_any_layout(int steps) {
    if (pipe.gemm.a.transposed) {
      pipe.gemm.b.transposed ? multiply_halves<T, true, true>(steps) : multiply_halves<T, true, false>(steps);
    } else {
      pipe.gemm.b.transposed ? multiply_halves<T, false, true>(steps) : multiply_halves<T, false, false>(steps);
    }
  }

  __device__ __forceinline__ void multiply_in_runs(int steps) {
    const auto multiply = [&](int run) {
      pipe.p.is_f16 ? multiply_any_layout<f16>(run) : multiply_any_layout<bf16>(run);
    };
    if constexpr (kCols == WIDEST_COLS) {
      multiply(steps);
    } else {
      float totals[kCols / 2] = {};
      for (; steps > 0; steps -= pipe.p.common.run_steps) {
        multiply(min(steps, pipe.p.common.run_steps));
#pragma unroll
        for (int i = 0; i < kCols / 2; ++i) totals[i] += sums[i], sums[i] = 0;
      }
#pragma unroll
      for (int i = 0; i < kCols / 2; ++i) sums[i] = totals[i];
    }
  }

  // FP8 tensor cores keep fewer bits than f32, so each step's product is scaled and added apart. The other warpgroup's
  // product runs meanwhile.
  __device__ __forceinline__ void multiply_scaled(const Work &work, int steps) {
    constexpr int kBlockCols = kCols < SCALE_BLOCK ? kCols : SCALE_BLOCK, kBlocks = kCols / kBlockCols;
    const bool has_a = work.a.scales, has_b = work.b.scales;
    float product[kBlockCols / 2];
#pragma unroll 1
    for (int step = 0; step < steps; ++step, stages.advance()) {
      stages.consumer_wait();
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < 4; ++i)
          ptx::wgmma<e4m3>(product, describe<false>(a_tile(), i),
                           describe<false>(b_tile() + block * kBlockCols * STEP_BYTES, i), i > 0);
        ptx::wgmma_commit_group();
        const uint32_t mine = pipe.scales() + 4 * (16 * warp + lane / 4);
        const float b = has_b ? ptx::ld_shared_f32(pipe.scales() + 4 * (GEMM_ROWS + block)) : 1.0f;
        const float scales[] = {has_a ? ptx::ld_shared_f32(mine) * b : b,
                                has_a ? ptx::ld_shared_f32(mine + 32) * b : b};
        ptx::wgmma_wait_group<0>();
        ptx::wgmma_fence_operand(product);
        if (block == kBlocks - 1) give_back(stages.empty_barrier());
#pragma unroll
        for (int i = 0; i < kBlockCols / 2; ++i) {
          float &sum = sums[block * kBlockCols / 2 + i];
          sum = fmaf(product[i], scales[i / 2 % 2], sum);
        }
      }
    }
  }

  // The common case. The copy engine stores 16 rows by 64 columns at a time, from either half of the patch in turn.
  template <class T>
  __device__ __forceinline__ void store_by_map(const Work &work) {
    const float alpha = work.alpha;
    const int row = work.a.line + 16 * warp, col = work.b.line, matrix = work.output_matrix;
#pragma unroll
    for (int box = 0; box < kCols / 64; ++box) {
      const uint32_t half = pipe.patch(warp) + box % 2 * (PATCH_BYTES / 2);
      uint32_t packed[4][4];
#pragma unroll
      for (int i = 0; i < 16; ++i)
        packed[i / 4][i % 4] = pack<T>(sums[32 * box + 2 * i] * alpha, sums[32 * box + 2 * i + 1] * alpha);
      if (lane == 0) ptx::tma_store_wait<(kCols > 64)>();
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 4; ++i) ptx::stmatrix(half + swizzle_128b(lane % 16, 2 * i + lane / 16), packed[i]);
      ptx::fence_proxy_async();
      __syncwarp();
      if (lane == 0) ptx::tma_store_3d(&pipe.p.maps[2], col + 64 * box, row, matrix, half);
    }
  }

  __device__ __forceinline__ void finish(const Work &work) {
    const Epilogue &epilogue = pipe.gemm.epilogue;
    if (16 * warp >= work.a.lines) return;
    // The map ends where the output does, which a group's rows do not.
    const bool whole = pipe.gemm.grouping != Grouping::Rows || 16 * warp + 16 <= work.a.lines;
    if (pipe.p.output_mapped && whole && work.beta == 0)
      return epilogue.y_dtype == DType::F16 ? store_by_map<f16>(work) : store_by_map<bf16>(work);
    if (lane == 0) ptx::tma_store_wait<0>();
    finish_patches<kCols / 64, 64>(epilogue, work, pipe.patch(warp), sums, 16 * warp, 0, 0, 64);
  }

  // Every block puts its sums over its stages, and then finishes some of the rows.
  __device__ __forceinline__ void finish_split(const Work &work) {
    constexpr int kPitch = 4 * (kCols + 8), kLanes = kCols / 4;
    const int split = pipe.tiling.split;
    ptx::named_barrier_sync<1, kConsumers>();
#pragma unroll
    for (int i = 0; i < kCols / 4; ++i) {
      const int row = 16 * warp + i % 2 * 8 + lane / 4;
      if (row < work.a.lines)
        ptx::st_shared_v2(stages.buffers + row * kPitch + i / 2 * 32 + lane % 4 * 8, sums[2 * i], sums[2 * i + 1]);
    }
    ptx::cluster_sync();
    const int col = threadIdx.x % kLanes * 4;
    const auto read = [&](const int (&lines)[4], float (&out)[4][4]) {
      for_each_4x4(out, [](float &sum, int, int) { sum = 0; });
#pragma unroll 2
      for (int block = 0; block < split; ++block) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float4 part = ptx::ld_shared_cluster(stages.buffers + lines[i] * kPitch + 4 * col, block);
          out[i][0] += part.x, out[i][1] += part.y, out[i][2] += part.z, out[i][3] += part.w;
        }
      }
    };
    work.epilogue_op(pipe.gemm.epilogue)
        .store_columns({0, 0, work.a.lines}, threadIdx.x / kLanes * split + blockIdx.x % split,
                       kConsumers / kLanes * split, col, read);
  }

  __device__ __forceinline__ void run() {
    pipe.for_each_work([&](const Work &work, int steps) {
#pragma unroll
      for (float &sum : sums) sum = 0;
      const bool idle = ptx::warp_uniform(warp / 4 * 64 >= work.a.lines || work.is_empty());
      if (idle) {
#pragma unroll 1
        for (int step = 0; step < steps; ++step, stages.advance())
          stages.consumer_wait(), give_back(stages.empty_barrier());
      } else if constexpr (kFp8) {
        multiply_scaled(work, steps);
      } else {
        multiply_in_runs(steps);
      }
      if (pipe.tiling.split > 1) return finish_split(work);
      if (!idle) finish(work);
    });
    if (lane == 0) ptx::tma_store_wait<0>();
    // No block may leave while another can still reach its shared memory.
    if (pipe.tiling.split > 1 || pipe.paired()) ptx::cluster_sync_relaxed();
  }
};

template <int kCols, bool kFp8>
__device__ __forceinline__ void multiply(const HopperParams &p) {
  extern __shared__ __align__(1024) uint8_t memory[];
  // Finding the first tile takes about 2 us, in which memory would be idle.
  if (threadIdx.x - 32 < static_cast<uint32_t>(p.early_steps)) {
    const Tiling &tiling = p.common.tiling;
    const int depth = blockIdx.x % tiling.split * tiling.share + (threadIdx.x - 32) * Mainloop<kFp8>::kStepDepth;
    ptx::tma_prefetch_3d(&p.maps[1], depth, blockIdx.x / tiling.split * kCols, 0);
  }
  Mainloop<kFp8> pipe = Mainloop<kFp8>::at(p, memory);
  const int warp = ptx::warp_uniform(threadIdx.x / 32);
  pipe.init();
  if (warp == GEMM_WARPS && p.operands_mapped && threadIdx.x % 32 < 2 + p.output_mapped)
    ptx::prefetch_tensormap(&p.maps[threadIdx.x % 32]);
  Schedule schedule(p.common);
  const bool found = warp == kSchedulerWarp && pipe.gemm.grouping == Grouping::Batch && schedule.advance();
  pipe.paired() ? ptx::cluster_sync() : __syncthreads();
  if (warp >= GEMM_WARPS) {
    ptx::setmaxnreg_dec<56>();
    if (warp == kSchedulerWarp) return pipe.schedule(schedule, found);
    ptx::griddepcontrol_wait();
    warp < kExtrasWarp ? pipe.copy_operands(warp - GEMM_WARPS) : pipe.copy_extras();
  } else {
    ptx::setmaxnreg_inc<224>();
    ptx::griddepcontrol_wait();
    Consumer<kCols, kFp8>{pipe, pipe.stages, warp, static_cast<int>(threadIdx.x % 32)}.run();
  }
}

#define MXP_DEFINE(cols)                                                                   \
  MXP_KERNEL(halves_##cols, HopperParams, HOPPER_THREADS, 1) { multiply<cols, false>(p); } \
  MXP_KERNEL(fp8_##cols, HopperParams, HOPPER_THREADS, 1) { multiply<cols, true>(p); }
MXP_DEFINE(64)
MXP_DEFINE(128)
MXP_DEFINE(256)

}  // namespace mxp
