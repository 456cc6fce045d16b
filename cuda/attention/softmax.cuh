// The online softmax, over S as MMAs leave it. A quad of lanes shares a query, and a thread has kRows queries, 8 rows
// apart. With kRows = 2, lane q of the quad has these elements of `scores`:
//
//   key        2q   2q+1    8+2q  8+2q+1    ...
//   row         0     1       4      5
//   row + 8     2     3       6      7
//
// P is relative to a reference max, which follows the row max only once that is well ahead. Most n-blocks then need
// neither shuffles nor a rescaling of O. This is FlashAttention-4's conditional rescaling.
#pragma once

#include "attention/finalize.cuh"
#include "attention/options.cuh"
#include "ptx/global.cuh"
#include "ptx/math.cuh"
#include "ptx/registers.cuh"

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

template <int kRows, int kBlockN, bool kOptions>
struct Softmax {
  static constexpr int kCount = kRows * kBlockN / 4;
  using Scores = float[kCount];
  // Short n-blocks are the decode kernel's, which masks missing pages itself.
  static constexpr bool kMasksPages = kOptions && kBlockN > 32;
  // A scaled reference beyond this would leave too large a rounding error in `shift`.
  static constexpr float kFar = 256;

  const Attention &a;
  const WorkTile &work;
  const int row;
  const float scale_log2 = deferred_scale() * kLog2E;
  // The n-blocks that start between these need no mask and no score modifier.
  const int first_unmasked = ptx::warp_uniform(work.unmasked_begin);
  const int last_unmasked =
      ptx::warp_uniform(prescaled() || (kMasksPages && work.has_missing_pages) ? -1 : work.unmasked_end - kBlockN);
  // P = exp2(S * scale_log2 + shift). The max and the sum cover only this thread's keys, until `stats` reduces them.
  float thread_max[kRows], reference[kRows], shift[kRows], thread_sum[kRows];

  __device__ __forceinline__ Softmax(const Attention &a, const WorkTile &work, int row) : a(a), work(work), row(row) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      thread_max[r] = reference[r] = -kInfinity;
      shift[r] = thread_sum[r] = 0;
    }
  }

  // Whether scores are scaled at once. Otherwise `scale_log2` does that too.
  __device__ __forceinline__ bool prescaled() const {
    return (kOptions && has_score_mod(a)) || !can_defer_scale(work.score_scale);
  }
  __device__ __forceinline__ float deferred_scale() const { return prescaled() ? 1.0f : work.score_scale; }
  __device__ __forceinline__ Query query(int r) const { return work.query(row + 8 * r); }

  // Calls visit(score, distance from the thread's first key, number) for one query's scores.
  template <class Visit>
  static __device__ __forceinline__ void for_each_in_row(Scores &scores, int r, Visit visit) {
#pragma unroll
    for (int i = 0; i < kBlockN / 4; ++i) visit(scores[i / 2 * 2 * kRows + 2 * r + i % 2], i / 2 * 8 + i % 2, i);
  }

  template <class Visit>
  static __device__ __forceinline__ void for_rows(Visit visit) {
    visit(0);
    if constexpr (kRows == 2) visit(1);
  }

  static __device__ __forceinline__ int own_key(int first_key) { return first_key + threadIdx.x % 4 * 2; }

  template <class Combine>
  static __device__ __forceinline__ float quad_reduce(float value, Combine combine) {
    value = combine(value, __shfl_xor_sync(kFullMask, value, 1));
    return combine(value, __shfl_xor_sync(kFullMask, value, 2));
  }

  static __device__ __forceinline__ float quad_max(float value) {
    return quad_reduce(value, [](float a, float b) { return fmaxf(a, b); });
  }

  // Applies the score modifiers and the masks to an n-block of S.
  __device__ __forceinline__ void apply_mask(Scores &scores, int first_key) const {
    if (__builtin_expect(first_key >= first_unmasked && first_key <= last_unmasked, true)) return;
    const int key = own_key(first_key);
    if (prescaled()) apply_score_mod(scores, key);
    if (kMasksPages && work.has_missing_pages)
      mask_keys(scores, [&](int at) { return KvSlot::of(a, work, first_key + at).exists(a.paging); });
    // The causal mask, the window's right edge and the end of the sequence.
    if (first_key + kBlockN > work.unmasked_end) {
      for_rows([&](int r) {
        const int visible = min(work.position(query(r)) + a.window_right + 1, work.keys.length) - key;
        for_each_in_row(scores, r, [&](float &score, int at, int) { score = at < visible ? score : -kInfinity; });
      });
    }
    // The window's left edge.
    if (first_key < first_unmasked) {
      for_rows([&](int r) {
        const int hidden = max(work.position(query(r)) - a.window_left, 0) - key;
        for_each_in_row(scores, r, [&](float &score, int at, int) { score = at < hidden ? -kInfinity : score; });
      });
    }
  }

  // Masks the keys for which exists(key's place in the n-block) is false.
  template <class Exists>
  __device__ __forceinline__ void mask_keys(Scores &scores, Exists exists) const {
    uint32_t present = 0;
#pragma unroll(kMasksPages ? 1 : kBlockN)
    for (int i = 0; i < kBlockN / 4; ++i) present |= uint32_t{exists(own_key(i / 2 * 8 + i % 2))} << i;
    for_rows([&](int r) {
      for_each_in_row(scores, r, [&](float &score, int, int i) { score = present >> i & 1 ? score : -kInfinity; });
    });
  }

  // Returns whether, for any query of the warp, the reference has fallen behind or is beyond kFar.
  template <class Policy>
  __device__ __forceinline__ bool update_row_max(Scores &scores) {
    bool stale = false;
    for_rows([&](int r) {
      // Two chains, for instruction-level parallelism.
      float other = -kInfinity;
      for_each_in_row(scores, r, [&](float score, int, int i) {
        if (i % 2) {
          other = fmaxf(other, score);
        } else {
          thread_max[r] = fmaxf(thread_max[r], score);
        }
      });
      thread_max[r] = fmaxf(thread_max[r], other);
      stale |= (thread_max[r] - reference[r]) * scale_log2 > Policy::kThreshold | is_far(reference[r]);
    });
    return Policy::kExact || __builtin_expect(__any_sync(kFullMask, stale), false);
  }

  // With the reference up to date, these two turn S into P.
  __device__ __forceinline__ void scale_and_shift(Scores &exponents, const Scores &scores) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) exponents[i] = fmaf(scores[i], scale_log2, shift[i / 2 % kRows]);
  }

  __device__ __forceinline__ void exp2_and_sum(Scores &exponents) {
    for_rows([&](int r) {
      float other = 0;
      for_each_in_row(exponents, r, [&](float &p, int, int i) {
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

  __device__ __forceinline__ void apply_dropout(Scores &probs, int first_key) const {
    if (!kOptions || a.dropout.threshold == 0) return;
    for_rows([&](int r) {
      const DropoutRow words(a, work.sequence, query(r));
      const int key = own_key(first_key);
      uint32_t kept = 0;
#pragma unroll 1
      for (int i = 0; i < kBlockN / 8; ++i) kept |= (words.kept(key + 8 * i) >> key % 4 & 3) << 2 * i;
      for_each_in_row(probs, r, [&](float &p, int, int i) { p = kept >> i & 1 ? p : 0.0f; });
    });
  }

  // A query's statistics so far. `to_row_max` makes its O relative to the same row max.
  template <class Policy>
  __device__ __forceinline__ SoftmaxStats stats(int r, float &to_row_max) const {
    const float row_max = quad_max(thread_max[r]);
    const float row_sum = quad_reduce(thread_sum[r], [](float a, float b) { return a + b; });
    to_row_max =
        ptx::ex2_approx((row_max == reference[r] ? 0.0f : (reference[r] - row_max) * scale_log2) - Policy::kOffset);
    return {row_max * deferred_scale(), row_sum * to_row_max};
  }

  // Ends strict mode's first pass. `thread_sum` then holds the factor that normalizes and scales P.
  __device__ __forceinline__ void normalize(Finalizer &finalizer) {
    for_rows([&](int r) {
      float one;
      const bool writes = threadIdx.x % 4 == 0 && row + 8 * r < work.rows;
      thread_sum[r] = finalizer.finalize(work, query(r), stats<PolicyStrict>(r, one), writes) * work.scale_s;
      reference[r] = reference[r] == -kInfinity ? 0.0f : reference[r];
    });
  }

  // Strict mode's second pass: turns scores into scaled probabilities, which are yet to be rounded.
  __device__ __forceinline__ void normalized_p(Scores &scores) const {
    for_rows([&](int r) {
      for_each_in_row(scores, r, [&](float &score, int, int) {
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
    for_rows([&](int r) {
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
      for_rows([&](int r) { for_each_in_row(scores, r, [&](float &score, int, int) { score -= origin[r]; }); });
  }

 private:
  __device__ __forceinline__ bool is_far(float score) const { return fabsf(score * scale_log2) > kFar; }

  // Latency-bound, so the loads go in batches. Adjacent narrow elements are loaded in pairs.
  __device__ __forceinline__ void add_bias(Scores &scores, int r, int key) const {
    constexpr int kBatch = 8;
    const BiasRow bias(a.bias, work.sequence, query(r));
    const int last = work.keys.length - 1;
    uint32_t bits[kBatch];
    if (kBlockN >= 64 && bias.has_pairs() && key + kBlockN - 7 <= last) {
      const uint8_t *from = bias.at(key);
      for_each_in_row(scores, r, [&](float &score, int at, int i) {
#pragma unroll
        for (int j = 0; j < kBatch * (i % (2 * kBatch) == 0); ++j)
          bits[j] = ptx::ld_global_sized(from + (at + 8 * j << bias.shift), bias.shift + 1);
        score = bias.add(score, bits[i / 2 % kBatch] >> (i % 2 * 8 << bias.shift));
      });
    } else {
      for_each_in_row(scores, r, [&](float &score, int at, int i) {
#pragma unroll
        for (int j = 0; j < 4 * (i % 4 == 0); ++j) bits[j] = bias.load(min(key + at + j / 2 * 8 + j % 2, last));
        score = bias.add(score, bits[i % 4]);
      });
    }
  }

  __device__ __forceinline__ void apply_score_mod(Scores &scores, int key) const {
    const bool capped = kOptions && a.softcap != 0;
    const float scale = work.score_scale * (capped ? ptx::rcp_approx(a.softcap) : 1.0f);
#pragma unroll
    for (float &score : scores) score *= scale;
    if constexpr (kOptions) {
      if (capped) {
#pragma unroll
        for (float &score : scores) score = a.softcap * fast_tanh(score);
      }
      if (a.slopes) {
        for_rows([&](int r) {
          const float slope = a.slopes[query(r).head];
          const float distance = key - work.position(query(r));
          for_each_in_row(scores, r, [&](float &score, int at, int) { score = fmaf(slope, distance + at, score); });
        });
      }
      if (a.bias.base) for_rows([&](int r) { add_bias(scores, r, key); });
    }
  }
};

template <int kCount>
__device__ __forceinline__ void clear(float (&values)[kCount]) {
#pragma unroll
  for (float &value : values) value = 0;
}

template <int kCount>
__device__ __forceinline__ void assign(float (&to)[kCount], const float (&from)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) to[i] = from[i];
}

// Multiplies the accumulators of rows g and g + 8 by a factor each.
template <int kCount>
__device__ __forceinline__ void rescale(float (&acc_o)[kCount], const float (&factors)[2]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) acc_o[i] *= factors[i / 2 % 2];
}

}  // namespace mxp
