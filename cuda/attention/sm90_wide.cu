// O = softmax(scale * Q * K^T) * V by TMA and `wgmma`, for heads of up to 576 with values of up to 512.
//
// A work tile is 64 of the queries that share a KV head. Their O takes the registers of two warpgroups, with 256
// columns each. The first also computes S and the softmax, and hands P to the second, thread to thread, as A fragments.
//
// Where the values are in the keys, as in MLA, one tile in shared memory is both.
//
// Bound by the tensor cores, or with few heads by memory bandwidth.
//
// The planner guarantees no strict mode.

#include "attention/epilogue.cuh"
#include "attention/sm90_producer.cuh"
#include "ptx/wgmma.cuh"

namespace mxp {

using WideLoop = Mainloop<WIDE_KEY_DIM, Form::Wide>;

// What the first warpgroup hands to the second: an n-block's P with the correction of O, or O's final factors.
struct Mailbox {
  static constexpr int kPvSteps = WideLoop::kBlockN / 16;
  // Named barriers.
  static constexpr int kFull = 1, kEmpty = 2, kThreads = 256;

  uint4 p_frag[kPvSteps][128];
  float2 factors[128];
};
static_assert(sizeof(Mailbox) == WideLoop::kScratchBytes);

// A consumer warpgroup on one work tile.
template <class T>
struct WideConsumer {
  static constexpr int kBlockN = WideLoop::kBlockN;
  static constexpr int kCols = WIDE_VALUE_DIM / 2;
  static constexpr bool kMayBeFp8 = std::is_same_v<T, f16>;

  WideLoop &mainloop;
  const WorkTile &work;
  const int group;
  const Attention &a = mainloop.p.common.attention;
  const int thread = threadIdx.x % 128;
  Mailbox &mailbox = *reinterpret_cast<Mailbox *>(mainloop.smem + WideLoop::kScratchOffset);
  Softmax<2, kBlockN, true, true> softmax = {a, work, thread / 32 * 16 + thread % 32 / 4};
  float acc_o[kCols / 2] = {}, factors[2];
  uint32_t p_frag[Mailbox::kPvSteps][4];

  // The first warpgroup's `factors`, and with kWithP its `p_frag`, become the second's too. The second has less to do,
  // so the first seldom waits.
  template <bool kWithP>
  __device__ __forceinline__ void send() const {
    ptx::named_barrier_sync<Mailbox::kThreads>(Mailbox::kEmpty);
#pragma unroll
    for (int i = 0; i < kWithP * Mailbox::kPvSteps; ++i)
      mailbox.p_frag[i][thread] = {p_frag[i][0], p_frag[i][1], p_frag[i][2], p_frag[i][3]};
    mailbox.factors[thread] = {factors[0], factors[1]};
    ptx::named_barrier_sync<Mailbox::kThreads>(Mailbox::kFull);
  }

  template <bool kWithP>
  __device__ __forceinline__ void receive() {
    ptx::named_barrier_sync<Mailbox::kThreads>(Mailbox::kEmpty);
    ptx::named_barrier_sync<Mailbox::kThreads>(Mailbox::kFull);
#pragma unroll
    for (int i = 0; i < kWithP * Mailbox::kPvSteps; ++i) {
      const uint4 words = mailbox.p_frag[i][thread];
      p_frag[i][0] = words.x;
      p_frag[i][1] = words.y;
      p_frag[i][2] = words.z;
      p_frag[i][3] = words.w;
    }
    factors[0] = mailbox.factors[thread].x;
    factors[1] = mailbox.factors[thread].y;
  }

  __device__ __forceinline__ void gemm_qk(float (&scores)[kBlockN / 2]) const {
    const uint64_t q_desc = ptx::gmma_desc_k_major(ptx::opaque(mainloop.q_pipeline.buffer()));
    const uint64_t k_desc = ptx::gmma_desc_k_major(mainloop.k_pipeline.buffer());
    clear(scores);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < WIDE_KEY_DIM / 16; ++i)
      ptx::wgmma<T>(scores, q_desc + (i / 4 * WideLoop::kQPanelBytes + i % 4 * 32) / 16,
                    k_desc + (i / 4 * WideLoop::kKvPanelBytes + i % 4 * 32) / 16);
    ptx::wgmma_commit_group();
    ptx::wgmma_wait_group<0>();
    ptx::wgmma_fence_operand(scores);
  }

  __device__ __forceinline__ void gemm_pv(uint32_t values) {
    const uint64_t v_desc =
        ptx::gmma_desc_mn_major(values + group * kCols / 64 * WideLoop::kKvPanelBytes, WideLoop::kKvPanelBytes);
    ptx::wgmma_fence_operand(acc_o);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < Mailbox::kPvSteps; ++i)
      ptx::wgmma<T, true>(acc_o, p_frag[i], v_desc + i * ptx::kGmmaStepMnMajor);
    ptx::wgmma_commit_group();
    ptx::wgmma_wait_group<0>();
    ptx::wgmma_fence_operand(acc_o);
  }

  __device__ __forceinline__ void run() {
    const int n_blocks = ptx::warp_uniform(work.n_blocks);
    const bool in_keys = mainloop.values_in_keys();
    if (n_blocks > 0) mainloop.q_pipeline.consumer_wait();

    // Mainloop. The second warpgroup has no use for K alone.
#pragma unroll 1
    for (int n_block = 0; n_block < n_blocks; ++n_block) {
      const auto release_qk = [&] {
        if (!in_keys) consumer_release(mainloop.k_pipeline);
        if (n_block == n_blocks - 1) consumer_release(mainloop.q_pipeline);
      };
      mainloop.k_pipeline.consumer_wait();
      if (group == 0) {
        const int key = work.first_key + n_block * kBlockN;
        float scores[kBlockN / 2];
        gemm_qk(scores);
        release_qk();
        factors[0] = factors[1] = 1;
        softmax.mask.apply(scores, key);
        softmax.template online_softmax<Policy16Bit>(scores, factors);
        softmax.mask.apply_dropout(scores, key);
        pack_probs<T>(p_frag, scores);
        send<true>();
      } else {
        release_qk();
        receive<true>();
      }
      if (__any_sync(kFullMask, factors[0] != 1 || factors[1] != 1)) rescale(acc_o, factors);
      if (!in_keys) mainloop.v_pipeline.consumer_wait();
      gemm_pv(in_keys ? mainloop.k_pipeline.buffer() : mainloop.v_pipeline.buffer());
      if (in_keys) consumer_release(mainloop.k_pipeline);
      if (!in_keys) consumer_release(mainloop.v_pipeline);
    }

    // Epilogue. Columns past the values' end may have come from the keys.
    Finalizer finalizer = {mainloop.p.common};
    if (group == 0) {
      finalize_rows<Policy16Bit>(finalizer, softmax, factors);
      send<false>();
    } else {
      receive<false>();
    }
    if (kMayBeFp8) clear_columns_from(acc_o, a.value_dim - group * kCols);
    store_output<T, kMayBeFp8, false>(finalizer, work, softmax.mask.row, acc_o, factors, group * kCols);
    if (kMayBeFp8) finalizer.reduce_amax();
  }
};

template <class T>
__device__ __forceinline__ void attention(const HopperParams &p, Tile tile) {
  specialize_warps<T, WideLoop>(p, tile, [](WideLoop &mainloop, int warp) {
    mainloop.for_each_work_tile([&](const WorkTile &work) { WideConsumer<T>{mainloop, work, warp / 4}.run(); });
  });
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, HopperParams, WideLoop::kThreads, 1) { attention<T>(p, this_tile(first)); }
MXP_FOR_HALVES(MXP_DEFINE, wgmma)

}  // namespace mxp
