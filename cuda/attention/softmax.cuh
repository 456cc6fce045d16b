// The online softmax, over S as MMAs leave it (fragment.cuh).
//
// P is relative to a reference max, which follows the row max only once that is well ahead. Most n-blocks then need
// neither shuffles nor a rescaling of O. This is FlashAttention-4's conditional rescaling.
#pragma once

#include "attention/finalize.cuh"
#include "attention/mask.cuh"
#include "ptx/math.cuh"

namespace mxp {

// The reference max gives P = 2^kOffset, and no P exceeds that by more than a factor of 2^kThreshold. With kExact the
// reference is subtracted before the scale is applied, which costs an instruction for each score.
struct Policy16Bit {
  static constexpr float kOffset = 0, kThreshold = 8;
  static constexpr bool kExact = false;
};

// As high as E4M3's 448 allows, so that small probabilities survive.
struct PolicyFp8 {
  static constexpr float kOffset = 7, kThreshold = 1.8f;
  static constexpr bool kExact = false;
};

struct PolicyStrict {
  static constexpr float kOffset = 0, kThreshold = 0;
  static constexpr bool kExact = true;
};

template <int kRows, int kBlockN, bool kOptions, bool kMasksPages>
struct Softmax {
  using Fragment = ScoreFragment<kRows, kBlockN>;
  using Scores = typename Fragment::Scores;
  // A scaled reference beyond this would leave too large a rounding error in `shift`.
  static constexpr float kFar = 256;

  const Mask<kRows, kBlockN, kOptions, kMasksPages> mask;
  const WorkTile &work = mask.work;
  const float scale_log2 = mask.deferred_scale() * kLog2E;
  // P = exp2(S * scale_log2 + shift). The max and the sum cover only this thread's keys, until `stats` reduces them.
  float thread_max[kRows], reference[kRows], shift[kRows], thread_sum[kRows];

  // `row` is that of the thread's first query.
  __device__ __forceinline__ Softmax(const Attention &a, const WorkTile &work, int row) : mask{a, work, row} {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      thread_max[r] = reference[r] = -kInfinity;
      shift[r] = thread_sum[r] = 0;
    }
  }

  // Returns whether, for any query of the warp, the reference has fallen behind or is beyond kFar.
  template <class Policy>
  __device__ __forceinline__ bool update_row_max(Scores &scores) {
    bool stale = false;
    Fragment::for_rows([&](int r) {
      // Several chains, for instruction-level parallelism.
      constexpr int kChains = kBlockN < 128 ? 2 : 4;
      float chains[kChains] = {thread_max[r]};
      Fragment::for_each_in_row(scores, r, [&](float score, int, int i) {
        chains[i % kChains] = i > 0 && i < kChains ? score : fmaxf(chains[i % kChains], score);
      });
      thread_max[r] = fmaxf(chains[0], chains[1]);
      if constexpr (kChains == 4) thread_max[r] = fmaxf(thread_max[r], fmaxf(chains[2], chains[3]));
      stale |= (thread_max[r] - reference[r]) * scale_log2 > Policy::kThreshold | is_far(reference[r]);
    });
    return Policy::kExact || __builtin_expect(__any_sync(kFullMask, stale), false);
  }

  // With the reference up to date, these two turn S into P.
  __device__ __forceinline__ void scale_and_shift(Scores &exponents, const Scores &scores) const {
#pragma unroll
    for (int i = 0; i < Fragment::kCount; ++i) exponents[i] = fmaf(scores[i], scale_log2, shift[i / 2 % kRows]);
  }

  __device__ __forceinline__ void exp2_and_sum(Scores &exponents) {
    Fragment::for_rows([&](int r) {
      float other = 0;
      Fragment::for_each_in_row(exponents, r, [&](float &p, int, int i) {
        p = ptx::ex2_approx(p);
        if (i % 2) {
          other = (i == 1 ? p : other + p);
        } else {
          thread_sum[r] += p;
        }
      });
      thread_sum[r] += other;
    });
  }

  __device__ __forceinline__ void exponentiate(Scores &scores) {
    scale_and_shift(scores, scores);
    exp2_and_sum(scores);
  }

  // Turns an n-block of S into P. Returns whether O must be multiplied by `correction`.
  template <class Policy>
  __device__ __forceinline__ bool online_softmax(Scores &scores, float (&correction)[kRows]) {
    const bool stale = update_row_max<Policy>(scores);
    if (stale) update_reference<Policy>(scores, correction);
    exponentiate(scores);
    return stale;
  }

  // A query's statistics so far. `to_row_max` makes its O relative to the same row max.
  template <class Policy>
  __device__ __forceinline__ SoftmaxStats stats(int r, float &to_row_max) const {
    const float row_max = quad_max(thread_max[r]);
    const float row_sum = quad_sum(thread_sum[r]);
    to_row_max =
        ptx::ex2_approx((row_max == reference[r] ? 0.0f : (reference[r] - row_max) * scale_log2) - Policy::kOffset);
    return {row_max * mask.deferred_scale(), row_sum * to_row_max};
  }

  // Ends strict mode's first pass. `thread_sum` then holds the factor that normalizes and scales P.
  __device__ __forceinline__ void normalize(Finalizer &finalizer) {
    Fragment::for_rows([&](int r) {
      float one;
      const bool writes = threadIdx.x % 4 == 0 && mask.row + 8 * r < work.rows;
      thread_sum[r] = finalizer.finalize(work, mask.query(r), stats<PolicyStrict>(r, one), writes) * work.scale_s;
      reference[r] = reference[r] == -kInfinity ? 0.0f : reference[r];
    });
  }

  // Strict mode's second pass: turns scores into scaled probabilities, which are yet to be rounded.
  __device__ __forceinline__ void normalized_p(Scores &scores) const {
    Fragment::for_rows([&](int r) {
      Fragment::for_each_in_row(scores, r, [&](float &score, int, int) {
        score = ptx::ex2_approx((score - reference[r]) * scale_log2) * thread_sum[r];
      });
    });
  }

  // Rounding loses NaN, so the result's factor carries it.
  __device__ __forceinline__ float strict_factor(int r) const {
    return thread_sum[r] != thread_sum[r] ? thread_sum[r] : work.value_scale;
  }

  // Brings the reference up to date. O must then be multiplied by `correction`.
  template <class Policy>
  __device__ __forceinline__ void update_reference(Scores &scores, float (&correction)[kRows]) {
    float origin[kRows];
    bool far = false;
    Fragment::for_rows([&](int r) {
      const float row_max = quad_max(thread_max[r]);
      const float lead = (row_max - reference[r]) * scale_log2;
      correction[r] = lead > Policy::kThreshold ? ptx::ex2_approx(-lead) : 1.0f;
      reference[r] = lead > Policy::kThreshold ? row_max : reference[r];
      thread_sum[r] *= correction[r];
      const float known = reference[r] == -kInfinity ? 0.0f : reference[r];
      origin[r] = Policy::kExact || is_far(known) ? known : 0.0f;
      shift[r] = Policy::kExact ? 0.0f : fmaf(origin[r] - known, scale_log2, Policy::kOffset);
      far |= origin[r] != 0;
    });
    if (Policy::kExact || __any_sync(kFullMask, far))
      Fragment::for_rows(
          [&](int r) { Fragment::for_each_in_row(scores, r, [&](float &score, int, int) { score -= origin[r]; }); });
  }

 private:
  __device__ __forceinline__ bool is_far(float score) const { return fabsf(score * scale_log2) > kFar; }
};

}  // namespace mxp
