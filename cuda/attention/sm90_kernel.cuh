// O = softmax(scale * Q * K^T) * V by TMA and `wgmma`, for heads of up to kHeadDim, after FlashAttention-3.
//
// CTAs are persistent and warp-specialized. A work tile is 128 or 192 of the queries that share a KV head. Two or three
// consumer warpgroups take 64 each, and sm90_producer.cuh has the producer warpgroup.
//
// The softmax hides behind MMAs twice. Within a warpgroup, one n-block's softmax overlaps an MMA of another. Between
// warpgroups, ping-pong scheduling has one issue its MMAs while the others do their softmax.
//
// Wide heads are bound by the tensor cores; narrow ones and FP8 by the softmax's instructions.
//
// The planner guarantees tensor maps of T, unless K and V are gathered.
#pragma once

#include "attention/epilogue.cuh"
#include "attention/promotion.cuh"
#include "attention/sm90_producer.cuh"
#include "ptx/wgmma.cuh"
#include "tile/ping_pong.cuh"

namespace mxp {

// A consumer warpgroup on one work tile.
template <class T, int kHeadDim, Form kForm>
struct Consumer {
  using Loop = Mainloop<kHeadDim, kForm>;
  static constexpr bool kFp8 = Loop::kFp8;
  static constexpr bool kStrict = kForm == Form::Strict;
  static constexpr bool kOptions = kForm == Form::Options;
  static constexpr int kBlockN = Loop::kBlockN;
  static constexpr int kQkSteps = kHeadDim * sizeof(T) / 32;
  static constexpr int kPvSteps = kBlockN * sizeof(T) / 32;
  static constexpr bool kMayBeFp8 = kForm != Form::Plain && !std::is_same_v<T, bf16>;
  using Policy = std::conditional_t<kFp8, PolicyFp8, Policy16Bit>;
  using Scores = float[kBlockN / 2];

  Loop &mainloop;
  const WorkTile &work;
  const PingPong<Loop::kNumWarpgroups> ping_pong;
  const Attention &a = mainloop.p.common.attention;
  const int n_blocks = ptx::warp_uniform(work.n_blocks);
  const int first_key = ptx::warp_uniform(work.first_key);
  Softmax<2, kBlockN, kOptions, Loop::kMayBePaged> softmax;
  PromotedAccumulator<Loop::kValueDim / 2, 32 * Loop::kNumConsumerWarps> promoted = {mainloop.promoted() + threadIdx.x};
  // Whether the next P * V adds to `acc_o`, which it does not right after a promotion.
  bool accumulate = true;
  Scores scores;
  float acc_o[Loop::kValueDim / 2], correction[2];
  uint32_t p_frag[kPvSteps][4];

  __device__ __forceinline__ Consumer(Loop &mainloop, const WorkTile &work, int warp)
      : mainloop(mainloop), work(work), ping_pong{warp / 4}, softmax(a, work, 16 * warp + threadIdx.x % 32 / 4) {}

  // These two issue S = Q * K^T and O += P * V on their pipelines' stages, which are full.
  __device__ __forceinline__ void issue_qk() {
    // Hoisted out of the mainloop, Q's descriptors would use up the uniform registers.
    const uint64_t q_desc = ptx::gmma_desc_k_major(
        ptx::opaque(mainloop.q_pipeline.buffer() + ping_pong.group * WARPGROUP_ROWS * kSwizzleBytes));
    const uint64_t k_desc = ptx::gmma_desc_k_major(mainloop.k_pipeline.buffer());
    ping_pong.wait();
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < kQkSteps; ++i)
      ptx::wgmma<T>(scores, q_desc + (i / 4 * Loop::kQPanelBytes + i % 4 * 32) / 16,
                    k_desc + (i / 4 * Loop::kKvPanelBytes + i % 4 * 32) / 16, i > 0);
    ptx::wgmma_commit_group();
  }

  __device__ __forceinline__ void issue_pv() {
    const uint64_t v_desc = kFp8 ? ptx::gmma_desc_k_major(mainloop.v_pipeline.buffer())
                                 : ptx::gmma_desc_mn_major(mainloop.v_pipeline.buffer(), Loop::kKvPanelBytes);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < kPvSteps; ++i)
      ptx::wgmma<T, !kFp8>(acc_o, p_frag[i], v_desc + i * (kFp8 ? 32 : 16 * kSwizzleBytes) / 16, accumulate || i > 0);
    ptx::wgmma_commit_group();
  }

  // Releases K, and after the last S also Q.
  template <int kPending>
  __device__ __forceinline__ void wait_qk(bool last) {
    ptx::wgmma_wait_group<kPending>();
    ptx::wgmma_fence_operand(scores);
    consumer_release(mainloop.k_pipeline);
    if (last) consumer_release(mainloop.q_pipeline);
  }

  __device__ __forceinline__ void wait_pv() {
    ptx::wgmma_wait_group<0>();
    ptx::wgmma_fence_operand(acc_o);
  }

  __device__ __forceinline__ void qk_alone(bool last) {
    mainloop.k_pipeline.consumer_wait();
    issue_qk();
    ping_pong.signal_next();
    wait_qk<0>(last);
  }

  // Issues S of this n-block and any P * V of the one before, and waits for S.
  __device__ __forceinline__ void qk_and_pv(int n_block) {
    mainloop.k_pipeline.consumer_wait();
    issue_qk();
    if (n_block > 0) {
      mainloop.v_pipeline.consumer_wait();
      issue_pv();
    } else {
      ptx::wgmma_commit_group();
    }
    ping_pong.signal_next();
    wait_qk<1>(n_block == n_blocks - 1);
  }

  __device__ __forceinline__ void rescale_o() {
    wait_pv();
    rescale(acc_o, correction);
    promoted.correction[0] *= correction[0];
    promoted.correction[1] *= correction[1];
  }

  // Waits for any P * V of `n_block`, and releases V.
  __device__ __forceinline__ void finish_pv(int n_block) {
    wait_pv();
    if (n_block >= 0) consumer_release(mainloop.v_pipeline);
  }

  __device__ __forceinline__ void promote(int n_block) {
    if constexpr (kFp8) accumulate = !(n_block >= 0 && promoted.promote(acc_o, n_block));
  }

  __device__ __forceinline__ void mask_and_update_max(int n_block) {
    softmax.mask.apply(scores, first_key + n_block * kBlockN);
    if (softmax.template update_row_max<Policy>(scores)) {
      softmax.template update_reference<Policy>(scores, correction);
      if (n_block > 0) rescale_o();
    }
  }

  // The whole softmax of an n-block. Returns whether O must be rescaled.
  __device__ __forceinline__ bool softmax_step(int n_block) {
    // On a copy, since the compiler leaves an object in memory once it has too many accesses.
    Scores own;
    bool stale = false;
    const int key = first_key + n_block * kBlockN;
    assign(own, scores);
    softmax.mask.apply(own, key);
    if constexpr (kStrict) softmax.normalized_p(own);
    if constexpr (!kStrict) stale = softmax.template online_softmax<Policy>(own, correction);
    softmax.mask.apply_dropout(own, key);
    assign(scores, own);
    return __builtin_expect(stale, false);
  }

  // P, from accumulators to A fragments. For 16 bits the layouts match. An FP8 register wants four adjacent keys where
  // lane q has two pairs, so the producer permutes V's keys to match instead:
  //
  //   the MMA's k    4q   4q+1   4q+2   4q+3
  //   key            2q   2q+1   2q+8   2q+9
  __device__ __forceinline__ void convert_p(const Scores &wide) {
    const auto fill = [&](auto word) {
#pragma unroll
      for (int i = 0; i < 4 * kPvSteps; ++i) p_frag[i / 4][i % 4] = word(wide + (kFp8 ? i / 2 * 8 + i % 2 * 2 : 2 * i));
    };
    if constexpr (kFp8) {
      fill([](const float *at) { return ptx::cvt_e4m3x4(at[0], at[1], at[4], at[5]); });
    } else if constexpr (!kStrict) {
      fill([](const float *at) { return pack<T>(at[0], at[1]); });
    } else if (a.fp8.largest == kE4M3Max) {
      fill([](const float *at) { return e4m3_pair_to_f16(to_e4m3_pair(at[0], at[1])); });
    } else {
      fill([&](const float *at) { return pack<T>(round_to(a.fp8, at[0]), round_to(a.fp8, at[1])); });
    }
  }

  // Three mainloops, each from the first n-block's S to the last one's P. In this one the softmax overlaps P * V of the
  // n-block before.
  __device__ __forceinline__ void mainloop_softmax_beside_pv() {
#pragma unroll 1
    for (int n_block = 0; n_block < n_blocks; ++n_block) {
      qk_and_pv(n_block);
      // Without this branch ptxas would move the wait for P * V ahead of the exponentials.
      if (softmax_step(n_block) && n_block > 0) rescale_o();
      finish_pv(n_block - 1);
      convert_p(scores);
    }
  }

  // For narrow heads and FP8, P * V is done by the time the row max is, and the conversion of P can then interleave
  // with the exponentials.
  __device__ __forceinline__ void mainloop_softmax_after_pv() {
#pragma unroll 1
    for (int n_block = 0; n_block < n_blocks; ++n_block) {
      qk_and_pv(n_block);
      Scores own;
      assign(own, scores);
      softmax.mask.apply(own, first_key + n_block * kBlockN);
      if (softmax.template update_row_max<Policy>(own)) {
        softmax.template update_reference<Policy>(own, correction);
        if (n_block > 0) rescale_o();
      }
      finish_pv(n_block - 1);
      softmax.exponentiate(own);
      assign(scores, own);
      convert_p(scores);
      promote(n_block - 1);
    }
  }

  // With registers for a second S, the exponentials overlap the next n-block's Q * K^T, and nothing waits for an MMA.
  __device__ __forceinline__ void mainloop_softmax_beside_qk() {
    Scores exponents;
    qk_alone(n_blocks == 1);
    mask_and_update_max(0);
    softmax.scale_and_shift(exponents, scores);
#pragma unroll 1
    for (int n_block = 1; n_block < n_blocks; ++n_block) {
      mainloop.k_pipeline.consumer_wait();
      mainloop.v_pipeline.consumer_wait();
      issue_qk();
      softmax.exp2_and_sum(exponents);
      convert_p(exponents);
      ping_pong.signal_next();
      issue_pv();
      wait_qk<1>(n_block == n_blocks - 1);
      mask_and_update_max(n_block);
      softmax.scale_and_shift(exponents, scores);
      finish_pv(n_block - 1);
      promote(n_block - 1);
    }
    softmax.exp2_and_sum(exponents);
    convert_p(exponents);
  }

  // A warpgroup that has none of the tile's rows only keeps the pipelines and the ping-pong going.
  __device__ __forceinline__ void idle() {
    const auto pass = [](Pipeline &pipeline) {
      pipeline.consumer_wait();
      consumer_release(pipeline);
    };
    if (n_blocks > 0) pass(mainloop.q_pipeline);
#pragma unroll 1
    for (int n_block = kStrict ? -n_blocks : 0; n_block < n_blocks; ++n_block) {
      ping_pong.wait();
      ping_pong.signal_next();
      pass(mainloop.k_pipeline);
      if (n_block > 0) pass(mainloop.v_pipeline);
    }
    if (n_blocks > 0) pass(mainloop.v_pipeline);
  }

  __device__ __forceinline__ void run() {
    if (ping_pong.group * WARPGROUP_ROWS >= static_cast<int>(ptx::warp_uniform(work.rows))) return idle();
    Finalizer finalizer = {mainloop.p.common};
    // An MMA counts as reading its accumulators, even when it overwrites them.
    clear(scores);
    if (n_blocks > 0) mainloop.q_pipeline.consumer_wait();

    // Strict mode's first pass, for the row max and sum.
    if constexpr (kStrict) {
#pragma unroll 1
      for (int n_block = 0; n_block < n_blocks; ++n_block) {
        qk_alone(false);
        softmax.mask.apply(scores, first_key + n_block * kBlockN);
        softmax.template online_softmax<PolicyStrict>(scores, correction);
      }
      softmax.normalize(finalizer);
    }

    // The first S, the mainloop, and the last P * V.
    clear(acc_o);
    if (n_blocks > 0) {
      if constexpr (kFp8 && kHeadDim == 128) {
        mainloop_softmax_beside_qk();
      } else if constexpr (kFp8 || (kHeadDim == 64 && !kStrict && !kOptions)) {
        mainloop_softmax_after_pv();
      } else {
        mainloop_softmax_beside_pv();
      }
      mainloop.v_pipeline.consumer_wait();
      issue_pv();
      wait_pv();
      consumer_release(mainloop.v_pipeline);
    }

    // Epilogue.
    if (kFp8 && n_blocks > 1) promoted.template add<false>(acc_o);
    float factors[2] = {softmax.strict_factor(0), softmax.strict_factor(1)};
    if constexpr (!kStrict) finalize_rows<Policy>(finalizer, softmax, factors);
    store_output<T, kMayBeFp8, kForm == Form::Plain || kFp8>(finalizer, work, softmax.mask.row, acc_o, factors);
    if (kMayBeFp8) finalizer.reduce_amax();
  }
};

template <class T, int kHeadDim, Form kForm>
__device__ __forceinline__ void attention(const HopperParams &p, Tile tile) {
  using Loop = Mainloop<kHeadDim, kForm>;
  specialize_warps<T, Loop>(p, tile, [](Loop &mainloop, int warp) {
    // The last warpgroup lets the first start, and the first absorbs the last signal.
    const PingPong<Loop::kNumWarpgroups> ping_pong = {warp / 4};
    if (ping_pong.group == Loop::kNumWarpgroups - 1) ping_pong.signal_next();
    mainloop.for_each_work_tile(
        [&](const WorkTile &work) { Consumer<T, kHeadDim, kForm>(mainloop, work, warp).run(); });
    if (ping_pong.group == 0) ping_pong.wait();
  });
}

#define MXP_DEFINE_DIM(T, form, dim)                                                \
  MXP_KERNEL(wgmma_##dim##_##T, HopperParams, (Mainloop<dim, form>::kThreads), 1) { \
    attention<T, dim, form>(p, this_tile(first));                                   \
  }
#define MXP_DEFINE(T, form) MXP_DEFINE_DIM(T, form, 64) MXP_DEFINE_DIM(T, form, 128) MXP_DEFINE_DIM(T, form, 256)

}  // namespace mxp
