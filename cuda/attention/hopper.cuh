// out = softmax(scale * Q * K^T) * V on Hopper, for heads of up to kDim, after FlashAttention-3.
//
// Blocks are persistent. A scheduler warp describes tiles of one head's queries, the copy engine brings those and a
// ring of keys and values, and two or three warpgroups take 64 queries each. A warpgroup does one step's softmax while
// a product of another step runs. The warpgroups take turns at starting products, so that one's softmax hides behind
// another's products too.
//
// The tensor cores bound the speed of wide heads, and the softmax's instructions that of narrow ones and of FP8.
//
// The planner guarantees tensor maps of T for q, k and v. For FP8, v's is of the transposed copy.
#pragma once

#include "attention/feeding.cuh"
#include "attention/output.cuh"
#include "attention/totals.cuh"
#include "ptx/barrier.cuh"
#include "ptx/math.cuh"
#include "ptx/mbarrier.cuh"
#include "ptx/registers.cuh"
#include "ptx/warp.cuh"
#include "ptx/wgmma.cuh"

namespace mxp {

// The warpgroups' turns go round by named barriers.
template <int kGroups>
struct Turns {
  int group;

  __device__ __forceinline__ void await() const { ptx::named_barrier_sync<256>(1 + group); }
  __device__ __forceinline__ void give() const { ptx::named_barrier_arrive<256>(group == kGroups - 1 ? 1 : 2 + group); }
};

// A warpgroup's way through one tile's keys.
template <class T, int kDim, Form kForm>
struct Consumer {
  using Pipe = Mainloop<kDim, kForm>;
  static constexpr bool kFp8 = Pipe::kFp8, kStrict = kForm == Form::Strict, kOptions = kForm == Form::Options;
  static constexpr int kKeys = Pipe::kKeys, kQuerySteps = kDim * sizeof(T) / 32, kKeySteps = kKeys * sizeof(T) / 32;
  static constexpr bool kMayBeFp8 = kForm != Form::Plain && !std::is_same_v<T, bf16>;
  using For = std::conditional_t<kFp8, ForFp8, ForHalves>;
  using Scores = float[kKeys / 2];

  Pipe &pipe;
  const Work &work;
  const Turns<Pipe::kGroups> turns;
  const Attention &a = pipe.p.common.attention;
  const int steps = ptx::warp_uniform(work.steps), first_key = ptx::warp_uniform(work.first_key);
  Softmax<2, kKeys, kOptions> softmax;
  Totals<kDim / 2, 32 * Pipe::kWarps> totals = {pipe.totals() + threadIdx.x};
  // Whether the next product adds to the sums, which it does not once the totals have taken them.
  bool adds = true;
  Scores scores;
  float sums[kDim / 2], decay[2];
  uint32_t weights[kKeySteps][4];

  __device__ __forceinline__ Consumer(Pipe &pipe, const Work &work, int warp)
      : pipe(pipe), work(work), turns{warp / 4}, softmax(a, work, 16 * warp + threadIdx.x % 32 / 4) {}

  static __device__ __forceinline__ void give_back(uint32_t barrier) {
    if (ptx::elect_one_sync()) ptx::mbarrier_arrive(barrier);
  }

  __device__ __forceinline__ uint32_t commit() {
    ptx::wgmma_commit_group();
    const uint32_t empty = pipe.slots.empty_barrier();
    pipe.slots.advance();
    return empty;
  }

  // These two start a product with the next slot, which is full, and return the barrier that gives it back.
  __device__ __forceinline__ uint32_t start_scores() {
    // Kept for the whole loop, the queries' descriptors would use up the uniform registers.
    const uint64_t rows = ptx::gmma_desc_k_major(ptx::opaque(pipe.queries.buffer() + turns.group * 64 * kSwizzleBytes)),
                   keys = ptx::gmma_desc_k_major(pipe.slots.buffer());
    turns.await();
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < kQuerySteps; ++i)
      ptx::wgmma<T>(scores, rows + (i / 4 * Pipe::kQueryPanel + i % 4 * 32) / 16,
                    keys + (i / 4 * Pipe::kKeyPanel + i % 4 * 32) / 16, i > 0);
    return commit();
  }

  __device__ __forceinline__ uint32_t start_sums() {
    const uint64_t values = kFp8 ? ptx::gmma_desc_k_major(pipe.slots.buffer())
                                 : ptx::gmma_desc_mn_major(pipe.slots.buffer(), Pipe::kKeyPanel);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < kKeySteps; ++i)
      ptx::wgmma<T, !kFp8>(sums, weights[i], values + i * (kFp8 ? 32 : 16 * kSwizzleBytes) / 16, adds || i > 0);
    return commit();
  }

  // After the last scores the next tile's queries may come.
  template <int kRunning>
  __device__ __forceinline__ void await_scores(uint32_t keys, bool last) {
    ptx::wgmma_wait_group<kRunning>();
    ptx::wgmma_fence_operand(scores);
    give_back(keys);
    if (last) ptx::mbarrier_arrive(pipe.queries.empty_barrier()), pipe.queries.advance();
  }

  __device__ __forceinline__ void await_sums() { ptx::wgmma_wait_group<0>(), ptx::wgmma_fence_operand(sums); }

  __device__ __forceinline__ void score_alone(bool last) {
    pipe.slots.consumer_wait();
    const uint32_t keys = start_scores();
    turns.give();
    await_scores<0>(keys, last);
  }

  // Starts a step's scores and the sums of the one before, and awaits the first. Returns the values' barrier.
  __device__ __forceinline__ uint32_t score_and_sum(int step) {
    pipe.slots.consumer_wait();
    const uint32_t keys = start_scores();
    pipe.slots.consumer_wait();
    const uint32_t values = start_sums();
    turns.give();
    await_scores<1>(keys, step == steps - 1);
    return values;
  }

  __device__ __forceinline__ void decay_sums() {
    await_sums();
    rescale(sums, decay), totals.decay[0] *= decay[0], totals.decay[1] *= decay[1];
  }

  // For the sums up to `step`.
  __device__ __forceinline__ void finish_sums(uint32_t values, int step) {
    await_sums();
    give_back(values);
    adds = !(kFp8 && totals.take(sums, step));
  }

  __device__ __forceinline__ void update_base(int step) {
    softmax.prepare(scores, first_key + step * kKeys);
    if (softmax.template lags<For>(scores)) softmax.template rebase<For>(scores, decay), decay_sums();
  }

  // The whole softmax of a step. Returns whether the sums must decay.
  __device__ __forceinline__ bool weigh(int step) {
    // On a copy, since the compiler leaves an object in memory once it has too many accesses.
    Scores own;
    bool moved = false;
    const int key = first_key + step * kKeys;
    assign(own, scores);
    softmax.prepare(own, key);
    if constexpr (kStrict) softmax.weigh_normalized(own);
    if constexpr (!kStrict) moved = softmax.template weigh<For>(own, decay);
    softmax.drop_out(own, key);
    assign(scores, own);
    return __builtin_expect(moved, false);
  }

  // FP8's fragments want four adjacent keys where the scores have two pairs, so the transposed values are reordered.
  __device__ __forceinline__ void narrow(const Scores &wide) {
    const auto fill = [&](auto word) {
#pragma unroll
      for (int i = 0; i < 4 * kKeySteps; ++i)
        weights[i / 4][i % 4] = word(wide + (kFp8 ? i / 2 * 8 + i % 2 * 2 : 2 * i));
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

  // Each of these three goes from the first step's scores to the last step's weights. In this one the softmax runs
  // beside the sums of the step before.
  __device__ __forceinline__ void weigh_beside_sums() {
    weigh(0), narrow(scores);
#pragma unroll 1
    for (int step = 1; step < steps; ++step) {
      const uint32_t values = score_and_sum(step);
      // Without this branch the assembler would move the wait for the sums ahead of the exponentials.
      if (weigh(step)) decay_sums();
      finish_sums(values, step - 1);
      narrow(scores);
    }
  }

  // A narrow head's sums are done once the maxima are, and narrowing can then mingle with the exponentials.
  __device__ __forceinline__ void weigh_after_sums() {
    weigh(0), narrow(scores);
#pragma unroll 1
    for (int step = 1; step < steps; ++step) {
      const uint32_t values = score_and_sum(step);
      update_base(step);
      finish_sums(values, step - 1);
      softmax.exponentiate(scores), narrow(scores);
    }
  }

  // With registers for a second set of scores, the exponentials run beside the next step's, and nothing waits for a
  // product.
  __device__ __forceinline__ void weigh_beside_scores() {
    Scores powers;
    update_base(0);
    softmax.find_exponents(powers, scores);
#pragma unroll 1
    for (int step = 1; step < steps; ++step) {
      Pipeline second = pipe.slots;
      second.advance();
      pipe.slots.consumer_wait(), second.consumer_wait();
      const uint32_t keys = start_scores();
      softmax.raise(powers), narrow(powers);
      turns.give();
      const uint32_t values = start_sums();
      await_scores<1>(keys, step == steps - 1);
      update_base(step);
      softmax.find_exponents(powers, scores);
      finish_sums(values, step - 1);
    }
    softmax.raise(powers), narrow(powers);
  }

  __device__ __forceinline__ void run() {
    Closer closer = {pipe.p.common};
    // A product counts as reading its registers.
    clear(scores);
    if (steps > 0) pipe.queries.consumer_wait();
    if constexpr (kStrict) {
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
        score_alone(false);
        softmax.prepare(scores, first_key + step * kKeys);
        softmax.template weigh<ForStrict>(scores, decay);
      }
      softmax.normalize(closer);
    }
    clear(sums);
    if (steps > 0) {
      score_alone(steps == 1);
      if constexpr (kFp8 && kDim == 128) {
        weigh_beside_scores();
      } else if constexpr (kDim == 64 && !kStrict && !kOptions) {
        weigh_after_sums();
      } else {
        weigh_beside_sums();
      }
      pipe.slots.consumer_wait();
      const uint32_t values = start_sums();
      await_sums();
      give_back(values);
    }
    float factors[2] = {softmax.strict_factor(0), softmax.strict_factor(1)};
    if constexpr (!kStrict) settle<For>(closer, softmax, factors);
    if (kFp8 && steps > 1) totals.template add<false>(sums);
    write_rows<T, kMayBeFp8, kForm == Form::Plain || kFp8>(closer, work, softmax.row, sums, factors);
    if (kMayBeFp8) closer.report();
  }
};

template <class T, int kDim, Form kForm>
__device__ __forceinline__ void attend(const MappedParams &p, Tile tile) {
  extern __shared__ __align__(1024) uint8_t memory[];
  using Pipe = Mainloop<kDim, kForm>;
  Pipe pipe = {p, memory};
  pipe.init();
  __syncthreads();
  const int warp = ptx::warp_uniform(threadIdx.x / 32);
  if (warp >= Pipe::kWarps) {
    ptx::setmaxnreg_dec<Pipe::kGroups == 2 ? 24 : 32>();
    ptx::griddepcontrol_wait();
    if (warp == Pipe::kWarps) pipe.schedule(tile.x);
    if (warp == Pipe::kWarps + 1) pipe.for_each_work([&](const Work &work) { pipe.copy(work); });
  } else {
    ptx::setmaxnreg_inc<Pipe::kGroups == 2 ? 240 : 160>();
    ptx::griddepcontrol_wait();
    const Turns<Pipe::kGroups> turns = {warp / 4};
    if (turns.group == Pipe::kGroups - 1) turns.give();
    pipe.for_each_work([&](const Work &work) { Consumer<T, kDim, kForm>(pipe, work, warp).run(); });
    if (turns.group == 0) turns.await();
  }
}

#define MXP_DEFINE_DIM(T, form, dim)                                              \
  MXP_KERNEL(dim_##dim##_##T, MappedParams, (Mainloop<dim, form>::kThreads), 1) { \
    attend<T, dim, form>(p, this_tile(first));                                    \
  }
#define MXP_DEFINE(T, form) MXP_DEFINE_DIM(T, form, 64) MXP_DEFINE_DIM(T, form, 128) MXP_DEFINE_DIM(T, form, 256)

}  // namespace mxp
