// The Hopper GEMM's consumer warpgroups: the mainloops, and the way to each epilogue.
#pragma once

#include "gemm/sm90_epilogue.cuh"
#include "gemm/sm90_mainloop.cuh"
#include "ptx/barrier.cuh"
#include "ptx/cluster.cuh"
#include "ptx/mbarrier.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"
#include "ptx/tma.cuh"
#include "ptx/warp.cuh"
#include "ptx/wgmma.cuh"

namespace mxp {

// A CTA starts with 168 registers for each of 384 threads. The widest tile's consumers need 128 accumulators and, for
// FP8, 64 more. The producers keep what that leaves.
constexpr int kNumMathRegisters = 224, kNumTMARegisters = 56;

// The named barrier among the consumers.
constexpr int kConsumerBarrier = 1;

template <int kCols, bool kFp8>
struct Consumer {
  static constexpr int kThreads = 32 * GEMM_WARPS;
  Mainloop<kCols, kFp8> &mainloop;
  Pipeline &k_pipeline;
  const int warp = ptx::warp_uniform(threadIdx.x / 32), lane = threadIdx.x % 32;
  // Consumer release: a stage is empty once the consumers of both CTAs of a 2-CTA cluster are done with it. Lane r of
  // each warp arrives at CTA r. Threads write FP8's scales, so there every lane arrives at its own CTA, which race
  // checkers can follow, and lane 0 also at the other.
  const bool arrives_remotely = kFp8 ? lane < mainloop.is_2cta() : lane <= mainloop.is_2cta();
  const int remote_rank =
      kFp8 ? ptx::warp_uniform(~blockIdx.x & 1)
           : ptx::keep_in_register(mainloop.is_2cta() ? lane : blockIdx.x % mainloop.tiling.cluster_splits);
  float acc[kCols / 2];

  __device__ __forceinline__ void release(uint32_t empty_barrier, bool has_scales = false) const {
    __syncwarp();
    if (kFp8 && (has_scales || lane == 0)) ptx::mbarrier_arrive(empty_barrier);
    if (arrives_remotely) ptx::mbarrier_arrive_cluster(empty_barrier, remote_rank);
  }

  // A warpgroup that lies outside the output only releases the stages.
  __device__ __forceinline__ bool is_idle(const TileOperands &work) const {
    return ptx::warp_uniform(warp / 4 * 64 >= work.a.rows || work.is_empty());
  }

  __device__ __forceinline__ void skip(int num_k_tiles) {
#pragma unroll 1
    for (int k_tile = 0; k_tile < num_k_tiles; ++k_tile, k_pipeline.advance()) {
      k_pipeline.consumer_wait();
      release(k_pipeline.empty_barrier(), mainloop.has_scales());
    }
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
  __device__ __forceinline__ void mma(AccumulatorOf<T> (&acc)[kCols / 2], int num_k_tiles) {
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
        mma<T, true, true>(acc, num_k_tiles);
      } else {
        mma<T, true, false>(acc, num_k_tiles);
      }
    } else {
      if (mainloop.gemm.b.transposed) {
        mma<T, false, true>(acc, num_k_tiles);
      } else {
        mma<T, false, false>(acc, num_k_tiles);
      }
    }
  }

  // Tensor cores truncate as they add, so the accumulators are promoted every `promotion_interval` k-tiles. The widest
  // tile has no registers for that.
  __device__ __forceinline__ void mainloop_float(int num_k_tiles) {
    const auto mma_any_type = [&](int count) {
      if (mainloop.gemm.dtype == DType::BF16) {
        mma_any_layout<bf16>(count);
      } else if (mainloop.gemm.dtype == DType::F16) {
        mma_any_layout<f16>(count);
      } else {
        mma<f32, false, false>(acc, count);
      }
    };
    if constexpr (kCols == WIDEST_COLS) {
      // The second warpgroup holds its last k-tiles back until the first has finished. So each has the tensor cores
      // to itself during the other's epilogue. The stages must hold them all.
      const bool staggers = ptx::warp_uniform(mainloop.operands().a.rows > 64);
      const int lag = warp >= 4 ? min(num_k_tiles, k_pipeline.stages - 1) : 0;
#pragma unroll 1
      for (int pass = 0; pass <= staggers; ++pass) {
        if (pass == 1) ptx::named_barrier_sync<kConsumerBarrier, kThreads>();
        mma_any_type(pass == 0 ? num_k_tiles - lag : lag);
      }
    } else {
      float promoted[kCols / 2] = {};
      for (; num_k_tiles > 0; num_k_tiles -= mainloop.p.common.promotion_interval) {
        mma_any_type(min(num_k_tiles, mainloop.p.common.promotion_interval));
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

  __device__ __forceinline__ void mainloop_i8(int num_k_tiles) {
    int exact[kCols / 2] = {};
    mma<i8, false, false>(exact, num_k_tiles);
#pragma unroll
    for (int i = 0; i < kCols / 2; ++i) acc[i] = exact[i];
  }

  // FP8 MMAs accumulate in fewer bits than f32, so each k-tile's product is scaled and promoted on CUDA cores, as in
  // DeepGEMM. The other warpgroup's MMAs run meanwhile, and only just last that long. So all else is done while this
  // warpgroup's own run: the release of the last stage, the scales, and the next stage's barrier.
  template <bool kScaled>
  __device__ __forceinline__ void mainloop_fp8(int num_k_tiles) {
    constexpr int kBlockCols = kCols < SCALE_BLOCK ? kCols : SCALE_BLOCK;
    constexpr int kBlocks = kCols / kBlockCols;
    // Narrower tiles are bound by their loads, and need each stage back at once.
    constexpr bool kWaitsAhead = kBlocks > 1;
    if (num_k_tiles == 0) return;
    const uint32_t own_scales = ptx::keep_in_register(warp / 2 * 128 + lane / 4 * 16 + warp % 2 * 8);
    // The low words of the GMMA descriptors, which the compiler would rather work out just before the MMAs.
    const auto desc_low = [](uint32_t tile) { return ptx::opaque(ptx::gmma_desc_k_major(tile)); };
    const auto desc = [](uint32_t low, int k_step) {
      return ptx::gmma_desc_k_major(0) | (low + k_step * ptx::kGmmaStepKMajor);
    };
    uint32_t a = desc_low(a_tile()), b = desc_low(b_tile()), used = 0;
    float mma_acc[kBlockCols / 2] = {};
    if (kWaitsAhead) k_pipeline.consumer_wait();
#pragma unroll 1
    for (int k_tile = 0; k_tile < num_k_tiles; ++k_tile) {
      if (!kWaitsAhead) k_pipeline.consumer_wait();
      const float2 a_scales =
          !kScaled ? float2{1, 1} : bit_cast<float2>(ptx::ld_shared_v2(mainloop.scales() + own_scales));
      const float4 b_scales =
          !kScaled ? float4{1, 1, 1, 1} : bit_cast<float4>(ptx::ld_shared_v4(mainloop.scales() + 4 * GEMM_ROWS));
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < 4; ++i)
          ptx::wgmma<e4m3>(mma_acc, desc(a, i), desc(b + block * kBlockCols * K_TILE_BYTES / 16, i), i > 0);
        ptx::wgmma_commit_group();
        if (kWaitsAhead && block == 0 && k_tile > 0) release(used, kScaled);
        const float b_scale = block == 0 ? b_scales.x : b_scales.z;
        const float scales[] = {a_scales.x * b_scale, a_scales.y * b_scale};
        if (block == kBlocks - 1) {
          used = k_pipeline.empty_barrier();
          k_pipeline.advance();
          a = desc_low(a_tile());
          b = desc_low(b_tile());
          if (kWaitsAhead && k_tile + 1 < num_k_tiles) k_pipeline.consumer_wait();
        }
        ptx::wgmma_wait_group<0>();
        ptx::wgmma_fence_operand(mma_acc);
        if (!kWaitsAhead) release(used, kScaled);

        // Promote.
#pragma unroll
        for (int i = 0; i < kBlockCols / 2; ++i) {
          float &sum = acc[block * kBlockCols / 2 + i];
          sum = fmaf(mma_acc[i], scales[i / 2 % 2], sum);
        }
      }
    }
    if (kWaitsAhead) release(used, kScaled);
  }

  __device__ __forceinline__ void run_epilogue(const WorkTile &work) {
    const Epilogue &epilogue = mainloop.gemm.epilogue;
    if (16 * warp >= work.a.rows) return;
    // TMA clips at the end of the output, but not at the end of a group's rows.
    const bool whole = mainloop.gemm.grouping != Grouping::Rows || 16 * warp + 16 <= work.a.rows;
    if (mainloop.p.tma_store && whole)
      return TmaEpilogue<kCols>{epilogue, work, &mainloop.p.maps[kMapD], mainloop.staging(warp), 16 * warp}.run(acc);
    if (lane == 0) ptx::tma_store_wait<0>();
    store_accumulators<kCols / 64, 64>(epilogue, work, mainloop.staging(warp), acc, 16 * warp, 0, 0, 64);
  }

  // Every CTA writes its accumulators over its stages, and then reduces and stores every `split`th row.
  __device__ __forceinline__ void epilogue_split_k(const WorkTile &work) {
    constexpr int kPitch = 4 * (kCols + PARTIAL_PADDING), kLanes = kCols / 4;
    const int split = mainloop.tiling.cluster_splits;
    const float alpha = work.alpha;
    ptx::named_barrier_sync<kConsumerBarrier, kThreads>();
#pragma unroll
    for (int i = 0; i < kCols / 4; ++i) {
      const int row = 16 * warp + i % 2 * 8 + lane / 4;
      if (row < work.a.rows)
        stage_pair(k_pipeline.buffers + row * kPitch + i / 2 * 32 + lane % 4 * 8, &acc[2 * i], alpha);
    }
    ptx::cluster_sync();
    const int col = threadIdx.x % kLanes * 4;
    const auto read = [&](const int (&rows)[4], float (&out)[4][4]) {
      for_each_element(out, [](float &sum, int, int) { sum = 0; });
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
    EpilogueOp{mainloop.gemm.epilogue, work.output, 0, 1.0f, work.beta}.store_columns(
        {0, 0, work.a.rows}, threadIdx.x / kLanes * split + blockIdx.x % split, kThreads / kLanes * split, col, read);
  }

  __device__ __forceinline__ void run() {
    for (int num_k_tiles; (num_k_tiles = mainloop.next_work()) >= 0; mainloop.release_work()) {
      grid_dependency_sync(mainloop.pdl);
#pragma unroll
      for (float &sum : acc) sum = 0;
      const bool idle = is_idle(mainloop.operands());
      if (idle) {
        skip(num_k_tiles);
      } else if constexpr (kFp8) {
        mainloop.has_scales() ? mainloop_fp8<true>(num_k_tiles) : mainloop_fp8<false>(num_k_tiles);
      } else if (mainloop.gemm.dtype == DType::I8) {
        mainloop_i8(num_k_tiles);
      } else {
        mainloop_float(num_k_tiles);
      }
      const WorkTile &work = mainloop.work();
      if (mainloop.gemm.outer_scales && !idle) apply_outer_scales<1, kCols>(work, acc, 16 * warp, 0);
      if (mainloop.tiling.cluster_splits > 1) {
        epilogue_split_k(work);
      } else if (!idle) {
        run_epilogue(work);
      }
      __syncwarp();
    }
    if (lane == 0) ptx::tma_store_wait<0>();
    // No CTA may exit while another can still reach its shared memory.
    if (mainloop.tiling.cluster_splits > 1 || mainloop.is_2cta()) ptx::cluster_sync_relaxed();
  }
};

}  // namespace mxp
