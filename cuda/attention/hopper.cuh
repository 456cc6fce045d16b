// out = softmax(scale * Q * K^T) * V on Hopper, for heads of up to kDim, after FlashAttention-3.
//
// Blocks are persistent. A scheduler warp describes tiles of one head's queries, the copy engine brings those and a
// ring of keys and values, and two or three warpgroups take 64 queries each. A warpgroup starts one step's Q * K^T and
// the step before's P * V together, and does the softmax while the second runs. The warpgroups take turns at starting
// products, so that one's softmax hides behind another's products too.
//
// The tensor cores bound the speed of wide heads, and the exponentials that of narrow ones and of FP8.
//
// The planner guarantees tensor maps of T for q, k and v. For FP8, v's is of the transposed copy.
#pragma once

#include "attention/feeding.cuh"
#include "attention/output.cuh"
#include "ptx/turns.cuh"
#include "ptx/wgmma_80.cuh"

#ifndef QREGS
#define QREGS 0
#endif
#ifndef TURNS
#define TURNS 1
#endif
#ifndef RUN
#define RUN 8
#endif

namespace mxp {

// FP8 tensor cores keep about 14 bits of a sum, so it is moved to real f32 totals every so many steps. That is also
// done after the first, which often holds a dominant key.
template <int kCount, int kThreads>
struct Totals {
  static constexpr int kSteps = RUN;

  float4 *const own;
  // What the totals are still to be multiplied by.
  float decay[2] = {1, 1};

  template <bool kKeep>
  __device__ __forceinline__ void add(float (&sums)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount / 4; ++i) {
      const float4 old = own[i * kThreads];
      float *four = sums + 4 * i;
      const float4 now = {fmaf(old.x, decay[0], four[0]), fmaf(old.y, decay[0], four[1]), fmaf(old.z, decay[1], four[2]), fmaf(old.w, decay[1], four[3])};
      if (kKeep) own[i * kThreads] = now;
      if (!kKeep) four[0] = now.x, four[1] = now.y, four[2] = now.z, four[3] = now.w;
    }
  }

  // Given the sums up to `step`. Returns whether it took them.
  __device__ __forceinline__ bool take(float (&sums)[kCount], int step) {
    if (step % kSteps != 0) return false;
    if (step == 0) {
#pragma unroll
      for (int i = 0; i < kCount / 4; ++i) own[i * kThreads] = {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]};
    } else {
      add<true>(sums);
    }
    decay[0] = decay[1] = 1;
    return true;
  }
};

template <class T, int kDim, Form kForm>
struct Consumer {
  using Pipe = Pipeline<kDim, kForm>;
  static constexpr bool kFp8 = Pipe::kFp8, kStrict = kForm == Form::Strict, kOptions = kForm == Form::Options;
  static constexpr bool kHoldsQueries = QREGS && kDim <= 128 && (Pipe::kGroups == 2 || kFp8) && !kOptions;
  static constexpr int kKeys = Pipe::kKeys, kQuerySteps = kDim * sizeof(T) / 32, kKeySteps = kKeys * sizeof(T) / 32;
  using Running = Softmax<2, kKeys, kOptions>;
  using For = std::conditional_t<kFp8, ForFp8, ForHalves>;

  Pipe &pipe;
  const int warp;
  Closer closer = {pipe.p.common};
  float scores[kKeys / 2], sums[kDim / 2];
  uint32_t weights[kKeySteps][4], queries[kQuerySteps][4];

  __device__ __forceinline__ Consumer(Pipe &pipe, int warp) : pipe(pipe), warp(warp) {}

  __device__ __forceinline__ void await_turn() const { if (TURNS) ptx::await_turn(1 + warp / 4); }
  __device__ __forceinline__ void give_turn() const { if (TURNS) ptx::give_turn(warp / 4 == Pipe::kGroups - 1 ? 1 : 2 + warp / 4); }

  static __device__ __forceinline__ void give_back(uint32_t barrier) {
    if (ptx::elect_one()) ptx::barrier_arrive(barrier);
  }

  __device__ __forceinline__ void give_back_queries() {
    ptx::barrier_arrive(pipe.queries.empty());
    pipe.queries.advance();
  }

  __device__ __forceinline__ void await_queries() {
    pipe.queries.await_full();
    if constexpr (kHoldsQueries) {
      const int lane = threadIdx.x % 32;
#pragma unroll
      for (int i = 0; i < kQuerySteps; ++i)
        ptx::load_fragments(queries[i], pipe.queries.buffer() + i / 4 * Pipe::kQueryPanel + chunk_offset(16 * warp + lane % 16, i % 4 * 2 + lane / 16));
      give_back_queries();
    }
  }

  // Each of these starts a product with the next slot, which is full, and returns the barrier that gives it back.
  __device__ __forceinline__ uint32_t start_scores() {
    const uint64_t rows = ptx::describe_tile(pipe.queries.buffer() + warp / 4 * 64 * kLineBytes), keys = ptx::describe_tile(pipe.slots.buffer());
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < kQuerySteps; ++i) {
      const uint64_t b = keys + (i / 4 * Pipe::kKeyPanel + i % 4 * 32) / 16;
      if constexpr (kHoldsQueries) {
        ptx::wgmma<T>(scores, queries[i], b, i > 0);
      } else {
        ptx::wgmma<T>(scores, rows + (i / 4 * Pipe::kQueryPanel + i % 4 * 32) / 16, b, i > 0);
      }
    }
    return commit();
  }

  __device__ __forceinline__ uint32_t start_sums(bool add) {
    const uint64_t values = kFp8 ? ptx::describe_tile(pipe.slots.buffer()) : ptx::describe_transposed_tile(pipe.slots.buffer(), Pipe::kKeyPanel);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < kKeySteps; ++i) ptx::wgmma<T, !kFp8>(sums, weights[i], values + i * (kFp8 ? 32 : 16 * kLineBytes) / 16, add || i > 0);
    return commit();
  }

  __device__ __forceinline__ uint32_t commit() {
    ptx::wgmma_commit();
    const uint32_t empty = pipe.slots.empty();
    pipe.slots.advance();
    return empty;
  }

  __device__ __forceinline__ void await_sums() { ptx::wgmma_wait<0>(), ptx::pin(sums); }

  __device__ __forceinline__ void score_alone() {
    pipe.slots.await_full();
    await_turn();
    const uint32_t keys = start_scores();
    give_turn();
    ptx::wgmma_wait<0>();
    ptx::pin(scores);
    give_back(keys);
  }

  // FP8's fragments want four adjacent keys where the scores have two pairs, so the transposed values are reordered.
  __device__ __forceinline__ void narrow_weights() {
    const Attention &a = pipe.p.common.attention;
    const auto fill = [&](auto word) {
#pragma unroll
      for (int i = 0; i < 4 * kKeySteps; ++i) weights[i / 4][i % 4] = word(scores + (kFp8 ? i / 2 * 8 + i % 2 * 2 : 2 * i));
    };
    if constexpr (kFp8) {
      fill([](const float *at) { return to_e4m3_pair(at[0], at[1]) | to_e4m3_pair(at[4], at[5]) << 16; });
    } else if (kStrict && a.fp8.largest == kE4M3Max) {
      fill([](const float *at) { return e4m3_pair_to_f16(to_e4m3_pair(at[0], at[1])); });
    } else {
      fill([&](const float *at) { return pack_weights<T, kStrict>(a, at[0], at[1]); });
    }
  }

  // Returns whether the sums must be multiplied by `decay`.
  __device__ __forceinline__ bool weigh(Running &softmax, int first_key, bool gaps, float (&decay)[2]) {
    // On a copy, since the compiler leaves an object in memory once it has too many accesses.
    float own[kKeys / 2];
    bool moved = false;
    assign(own, scores);
    softmax.prepare(own, first_key);
    if (gaps) softmax.hide_missing_pages(own, first_key);
    if constexpr (kStrict) softmax.weigh_normalized(own);
    if constexpr (!kStrict) moved = softmax.template weigh<For>(own, decay);
    softmax.drop_out(own, first_key);
    assign(scores, own);
    return moved;
  }

  __device__ __forceinline__ void attend(const Work &work) {
    const Attention &a = pipe.p.common.attention;
    const int steps = ptx::keep_uniform(work.steps), first = ptx::keep_uniform(work.first_key);
    const bool gaps = kOptions && has_gaps(a, work, kKeys);
    Running softmax(a, work, 16 * warp + threadIdx.x % 32 / 4);
    float decay[2];

    // A product counts as reading its registers, so the last tile's scores would otherwise be kept.
    clear(scores);
    if (steps > 0) await_queries();
    if constexpr (kStrict) {
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
        score_alone();
        softmax.prepare(scores, first + step * kKeys);
        softmax.template weigh<ForStrict>(scores, decay);
      }
      softmax.normalize(closer);
    }
    clear(sums);
    if (steps > 0) {
      float *const room = Pipe::kTotalsBytes > 0 ? reinterpret_cast<float *>(pipe.memory + Pipe::kTotalsAt) : pipe.p.totals + blockIdx.x * Pipe::kRows * kDim;
      Totals<kDim / 2, 32 * Pipe::kWarps> totals = {reinterpret_cast<float4 *>(room) + threadIdx.x};
      bool add = true;
      score_alone();
      if (!kHoldsQueries && steps == 1) give_back_queries();
      weigh(softmax, first, gaps, decay);
      narrow_weights();
#pragma unroll 1
      for (int step = 1; step < steps; ++step) {
        pipe.slots.await_full();
        await_turn();
        const uint32_t keys = start_scores();
        pipe.slots.await_full();
        const uint32_t values = start_sums(add);
        give_turn();
        ptx::wgmma_wait<1>();
        ptx::pin(scores);
        give_back(keys);
        if (!kHoldsQueries && step == steps - 1) give_back_queries();
        const bool moved = weigh(softmax, first + step * kKeys, gaps, decay);
        ptx::pin(scores);
        // Without a branch between them, the assembler moves the wait ahead of the exponentials.
        if (moved) {
          await_sums();
          rescale(sums, decay), totals.decay[0] *= decay[0], totals.decay[1] *= decay[1];
        }
        await_sums();
        give_back(values);
        narrow_weights();
        add = !(kFp8 && totals.take(sums, step - 1));
      }
      pipe.slots.await_full();
      const uint32_t values = start_sums(add);
      await_sums();
      give_back(values);
      if (kFp8 && steps > 1) totals.template add<false>(sums);
    }

    float factors[2] = {softmax.strict_factor(0), softmax.strict_factor(1)};
    if constexpr (!kStrict) settle<For>(closer, softmax, factors);
    write_rows<T, kForm != Form::Plain, kForm == Form::Plain || kFp8>(closer, work, softmax.row, sums, factors);
  }

  __device__ __forceinline__ void run() {
    if (warp / 4 == Pipe::kGroups - 1) give_turn();
    pipe.for_each_work([&](const Work &work) { attend(work); });
    if (warp / 4 == 0) await_turn();
    if (kForm != Form::Plain) closer.report();
  }
};

template <class T, int kDim, Form kForm>
__device__ __forceinline__ void attend(const MappedParams &p, Tile tile) {
  extern __shared__ __align__(1024) uint8_t memory[];
  using Pipe = Pipeline<kDim, kForm>;
  Pipe pipe = {p, memory};
  pipe.init();
  __syncthreads();
  const int warp = ptx::keep_uniform(threadIdx.x / 32);
  if (warp >= Pipe::kWarps) {
    ptx::shrink_registers<Pipe::kGroups == 2 ? 24 : 32>();
    ptx::await_earlier_kernels();
    if (warp == Pipe::kWarps) pipe.schedule(tile.x);
    if (warp == Pipe::kWarps + 1) pipe.for_each_work([&](const Work &work) { pipe.copy(work); });
  } else {
    ptx::grow_registers<Pipe::kGroups == 2 ? 240 : 160>();
    ptx::await_earlier_kernels();
    Consumer<T, kDim, kForm>(pipe, warp).run();
  }
}

#define MXP_DEFINE_DIM(T, form, dim)                                                  \
  MXP_KERNEL(dim_##dim##_##T, MappedParams, (Pipeline<dim, form>::kThreads), 1) { \
    attend<T, dim, form>(p, this_tile(first));                                        \
  }
#define MXP_DEFINE(T, form) MXP_DEFINE_DIM(T, form, 64) MXP_DEFINE_DIM(T, form, 128) MXP_DEFINE_DIM(T, form, 256)

}  // namespace mxp
