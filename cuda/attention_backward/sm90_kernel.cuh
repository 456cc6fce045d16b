// A pass (pass.cuh) by TMA and `wgmma`, for heads of up to kHeadDim.
//
// CTAs are persistent and warp-specialized. Two consumer warpgroups take 64 rows each, and one warp schedules and
// issues the TMA loads (sm90_producer.cuh). Ping-pong scheduling has one warpgroup do its softmax while the other
// issues a whole turn of MMAs: the sums of one block, and then S and dP of the next. It is bound by the tensor cores.
//
// The planner guarantees TMA descriptors of T for Q, K, V and dO, and gradients in aligned vectors of eight.
#pragma once

#include "attention_backward/epilogue.cuh"
#include "attention_backward/sm90_producer.cuh"
#include "ptx/wgmma.cuh"
#include "tile/ping_pong.cuh"

namespace mxp {

// A consumer warpgroup on one tile.
template <class T, Pass kPass, int kHeadDim, bool kOptions>
struct Consumer {
  using Loads = Producer<kPass, kHeadDim, kOptions>;
  static constexpr int kBlockN = Loads::kBlockN;
  static constexpr bool kSumsDs = Loads::kSumsDs, kSumsP = Loads::kSumsP;
  using Scores = float[kBlockN / 2];
  using Fragments = uint32_t[kBlockN / 16][4];

  Loads &loads;
  const PassTile<kPass> &tile;
  const int warp;
  const PingPong<2> ping_pong = {warp / 4};

  // Waits for the next operand, and returns the pipeline as it stands at it.
  __device__ __forceinline__ Pipeline next_stage() {
    const Pipeline stage = loads.col_pipeline;
    stage.consumer_wait();
    loads.col_pipeline.advance();
    return stage;
  }

  // Issues the product of this warpgroup's rows, from `offset` on, and a stage's columns.
  template <int kDim>
  __device__ __forceinline__ void issue_scores(Scores &scores, int offset, const Pipeline &stage) const {
    // Hoisted out of the mainloop, the rows' descriptors would use up the uniform registers.
    const uint64_t rows =
        ptx::gmma_desc_k_major(ptx::opaque(loads.row_pipeline.buffer() + offset + warp / 4 * 64 * kSwizzleBytes));
    const uint64_t cols = ptx::gmma_desc_k_major(stage.buffer());
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < kDim / 16; ++i)
      ptx::wgmma<T>(scores, rows + (i / 4 * Loads::kRowPanelBytes + i % 4 * 32) / 16,
                    cols + (i / 4 * Loads::kColPanelBytes + i % 4 * 32) / 16, i > 0);
    ptx::wgmma_commit_group();
  }

  template <int kCount>
  static __device__ __forceinline__ void issue_sum(float (&acc)[kCount], const Fragments &a, const Pipeline &stage) {
    const uint64_t cols = ptx::gmma_desc_mn_major(stage.buffer(), Loads::kColPanelBytes);
#pragma unroll
    for (int i = 0; i < kBlockN / 16; ++i) ptx::wgmma<T, true>(acc, a[i], cols + i * ptx::kGmmaStepMnMajor);
  }

  template <int kDsCount, int kPCount>
  __device__ __forceinline__ void mainloop(float (&acc_ds)[kDsCount], float (&acc_p)[kPCount]) {
    const SoftmaxGradient<kPass, kBlockN, kOptions> softmax(loads.p.pass.backward, tile, 16 * warp);
    // The empty barriers of the stages that the sums in flight read, or 0.
    uint32_t score_empty = 0, value_empty = 0;
    const auto release_summed = [&] {
      if (score_empty == 0) return;
      Loads::release_cols(score_empty);
      if (kSumsP) Loads::release_cols(value_empty);
    };
    ColumnBlock block = tile.first_block();
    loads.row_pipeline.consumer_wait();
    ping_pong.wait();
#pragma unroll 1
    for (bool more = true; more;) {
      // S and dP. The second waits for the last block's sums, whose fragments' registers it takes.
      Scores s, dp;
      const Pipeline first = next_stage();
      if constexpr (Loads::kScoresFirst) issue_scores<kHeadDim>(s, 0, first);
      if constexpr (!Loads::kScoresFirst) issue_scores<Loads::kValueDim>(dp, Loads::kValueRowsOffset, first);
      if constexpr (!kSumsDs) ping_pong.signal_next();
      ptx::wgmma_wait_group<1>();
      release_summed();
      const Pipeline second = next_stage();
      if constexpr (kSumsDs) {
        if constexpr (Loads::kScoresFirst) issue_scores<Loads::kValueDim>(dp, Loads::kValueRowsOffset, second);
        if constexpr (!Loads::kScoresFirst) issue_scores<kHeadDim>(s, 0, second);
        ping_pong.signal_next();
      }
      const Pipeline score_stage = Loads::kScoresFirst ? first : second;
      const Pipeline value_stage = Loads::kScoresFirst ? second : first;
      score_empty = score_stage.empty_barrier();
      value_empty = value_stage.empty_barrier();
      const ColumnBlock next = tile.template after<kBlockN>(block);
      more = ptx::warp_uniform(tile.has(next));

      // The softmax. After the last block's S and dP, the next tile's rows can load.
      ptx::wgmma_wait_group<kSumsDs ? 1 : 0>();
      if constexpr (!Loads::kScoresFirst) {
        Loads::release_cols(value_empty);
        ptx::wgmma_wait_group<0>();
      }
      ptx::wgmma_fence_operand(s);
      softmax.apply(s, dp, block, loads.control.statistics[Loads::kRowsAreKeys ? score_stage.stage : 0], [&] {
        ptx::wgmma_wait_group<0>();
        if constexpr (kSumsDs) ptx::wgmma_fence_operand(dp);
        if (Loads::kScoresFirst && !kSumsP) Loads::release_cols(value_empty);
        if (!more) warp_arrive(loads.row_pipeline.empty_barrier());
      });
      Fragments p, ds;
      if constexpr (kSumsP) pack_probs<T>(p, s);
      if constexpr (kSumsDs) pack_probs<T>(ds, dp);

      // The sums, which begin the next turn.
      if (more) ping_pong.wait();
      ptx::wgmma_fence();
      if constexpr (kSumsP) issue_sum(acc_p, p, value_stage);
      if constexpr (kSumsDs) issue_sum(acc_ds, ds, score_stage);
      ptx::wgmma_commit_group();
      block = next;
    }
    ptx::wgmma_wait_group<0>();
    release_summed();
    loads.row_pipeline.advance();
  }

  __device__ __forceinline__ void run() {
    float acc_ds[kSumsDs ? kHeadDim / 2 : 1] = {}, acc_p[kSumsP ? Loads::kValueDim / 2 : 1] = {};
    const auto fence = [&] {
      if constexpr (kSumsDs) ptx::wgmma_fence_operand(acc_ds);
      if constexpr (kSumsP) ptx::wgmma_fence_operand(acc_p);
    };
    fence();
    if (ptx::warp_uniform(tile.has(tile.first_block()))) mainloop(acc_ds, acc_p);
    fence();
    store_gradients<T>(loads.p.pass.backward, tile, 16 * warp, acc_ds, acc_p);
  }
};

template <class T, Pass kPass, int kHeadDim, bool kOptions>
__device__ __forceinline__ void run_pass(const BackwardHopperParams &p, Tile first) {
  // A thread of each of the three warpgroups can have 512 between them.
  constexpr int kNumMathRegisters = 232, kNumTMARegisters = 40;
  extern __shared__ __align__(1024) uint8_t smem[];
  using Loads = Producer<kPass, kHeadDim, kOptions>;
  Loads loads = {{}, p, smem};
  loads.init();
  __syncthreads();
  const int warp = ptx::warp_uniform(threadIdx.x / 32);
  if (warp >= Loads::kNumConsumerWarps) {
    // Producer warpgroup.
    ptx::setmaxnreg_dec<kNumTMARegisters>();
    grid_dependency_sync(first.pdl);
    if (warp == Loads::kNumConsumerWarps) loads.run();
  } else {
    // Consumer warpgroups. The second lets the first start, and the first absorbs the last signal.
    ptx::setmaxnreg_inc<kNumMathRegisters>();
    grid_dependency_sync(first.pdl);
    const PingPong<2> ping_pong = {warp / 4};
    if (ping_pong.group == 1) ping_pong.signal_next();
    for (Pipeline &work = loads.work_pipeline;; work.advance()) {
      work.consumer_wait();
      const PassTile<kPass> &tile = loads.control.tiles[work.stage];
      if (static_cast<int>(ptx::warp_uniform(tile.rows)) <= 0) break;
      Consumer<T, kPass, kHeadDim, kOptions>{loads, tile, warp}.run();
      ptx::mbarrier_arrive(work.empty_barrier());
    }
    if (ping_pong.group == 0) ping_pong.wait();
  }
}

#define MXP_DEFINE(T, name, pass, dim, options)                                      \
  MXP_KERNEL(name##_##dim##_##T, BackwardHopperParams, BACKWARD_HOPPER_THREADS, 1) { \
    run_pass<T, Pass::pass, dim, options>(p, first);                                 \
  }

}  // namespace mxp
