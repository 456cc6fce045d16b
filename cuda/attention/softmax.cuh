// The running softmax over scores as the tensor cores leave them. A quad of lanes shares a query; a thread has kRows of
// those, 8 rows apart, and of each two adjacent keys in every 8. Its scores come by eights, then by query, then by key.
//
// Weights are relative to a base that only follows the largest score once that is well ahead, so that most steps need
// neither shuffles nor a rescaling of the sums. The idea is FlashAttention-4's.
#pragma once

#include "attention/closing.cuh"
#include "attention/options.cuh"
#include "ptx/global.cuh"
#include "ptx/math.cuh"
#include "ptx/registers.cuh"

namespace mxp {

// The base weighs 2^kOffset, and no weight passes that by more than 2^kSlack. With kExact the base is subtracted before
// the scale is applied, which costs an instruction for each score.
struct ForHalves {
  static constexpr float kOffset = 0, kSlack = 8;
  static constexpr bool kExact = false;
};

// As high as E4M3's 448 allows, to keep the small weights.
struct ForFp8 {
  static constexpr float kOffset = 7, kSlack = 1.8f;
  static constexpr bool kExact = false;
};

struct ForStrict {
  static constexpr float kOffset = 0, kSlack = 0;
  static constexpr bool kExact = true;
};

template <int kRows, int kKeys, bool kOptions>
struct Softmax {
  static constexpr int kCount = kRows * kKeys / 4;
  using Scores = float[kCount];
  // Short steps are the decoder's, which knows its missing pages itself.
  static constexpr bool kSeesGaps = kOptions && kKeys > 32;
  // A scaled base beyond this would leave too large a rounding error in `shift`.
  static constexpr float kFar = 256;

  const Attention &a;
  const Work &work;
  const int row;
  const float to_bits = unit() * kLog2E;
  // The steps that start between these need no preparing.
  const int first_clear = ptx::warp_uniform(work.clear_begin);
  const int last_clear = ptx::warp_uniform(rescored() || (kSeesGaps && work.gaps) ? -1 : work.clear_end - kKeys);
  // The largest score and the sum are this thread's alone.
  float peak[kRows], base[kRows], shift[kRows], sum[kRows];

  __device__ __forceinline__ Softmax(const Attention &a, const Work &work, int row) : a(a), work(work), row(row) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) peak[r] = base[r] = -kInfinity, shift[r] = sum[r] = 0;
  }

  // Whether scores are scaled at once. Otherwise `to_bits` does that too.
  __device__ __forceinline__ bool rescored() const {
    return (kOptions && rescores(a)) || !keeps_order(work.score_scale);
  }
  __device__ __forceinline__ float unit() const { return rescored() ? 1.0f : work.score_scale; }
  __device__ __forceinline__ Query query(int r) const { return work.query(row + 8 * r); }

  // Calls visit(score, distance from the thread's first key, number) for one query's scores.
  template <class Visit>
  static __device__ __forceinline__ void along(Scores &scores, int r, Visit visit) {
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) visit(scores[i / 2 * 2 * kRows + 2 * r + i % 2], i / 2 * 8 + i % 2, i);
  }

  template <class Visit>
  static __device__ __forceinline__ void for_rows(Visit visit) {
    visit(0);
    if constexpr (kRows == 2) visit(1);
  }

  static __device__ __forceinline__ int own_key(int first_key) { return first_key + threadIdx.x % 4 * 2; }

  template <class Combine>
  static __device__ __forceinline__ float across_quad(float value, Combine combine) {
    value = combine(value, __shfl_xor_sync(kFullMask, value, 1));
    return combine(value, __shfl_xor_sync(kFullMask, value, 2));
  }

  static __device__ __forceinline__ float quad_max(float value) {
    return across_quad(value, [](float a, float b) { return fmaxf(a, b); });
  }

  // Applies the options and the masks to a step's products.
  __device__ __forceinline__ void prepare(Scores &scores, int first_key) const {
    if (__builtin_expect(first_key >= first_clear && first_key <= last_clear, true)) return;
    const int key = own_key(first_key);
    if (rescored()) rescore(scores, key);
    if (kSeesGaps && work.gaps)
      hide(scores, [&](int at) { return Slot::of(a, work, first_key + at).exists(a.paging); });
    if (first_key + kKeys > work.clear_end) {
      for_rows([&](int r) {
        const int seen = min(work.position(query(r)) + a.ahead + 1, work.keys.length) - key;
        along(scores, r, [&](float &score, int at, int) { score = at < seen ? score : -kInfinity; });
      });
    }
    if (first_key < first_clear) {
      for_rows([&](int r) {
        const int hidden = max(work.position(query(r)) - a.behind, 0) - key;
        along(scores, r, [&](float &score, int at, int) { score = at < hidden ? -kInfinity : score; });
      });
    }
  }

  // Masks the keys for which exists(key's place in the step) is false.
  template <class Exists>
  __device__ __forceinline__ void hide(Scores &scores, Exists exists) const {
    uint32_t present = 0;
#pragma unroll(kSeesGaps ? 1 : kKeys)
    for (int i = 0; i < kKeys / 4; ++i) present |= uint32_t{exists(own_key(i / 2 * 8 + i % 2))} << i;
    for_rows([&](int r) {
      along(scores, r, [&](float &score, int, int i) { score = present >> i & 1 ? score : -kInfinity; });
    });
  }

  // Takes in a step's scores. Returns whether the base has fallen behind or is far, for any query of the warp.
  template <class For>
  __device__ __forceinline__ bool lags(Scores &scores) {
    bool moves = false;
    for_rows([&](int r) {
      float other = -kInfinity;
      along(scores, r,
            [&](float score, int, int i) { i % 2 ? other = fmaxf(other, score) : peak[r] = fmaxf(peak[r], score); });
      peak[r] = fmaxf(peak[r], other);
      moves |= (peak[r] - base[r]) * to_bits > For::kSlack | is_far(base[r]);
    });
    return For::kExact || __builtin_expect(__any_sync(kFullMask, moves), false);
  }

  // With the base up to date, these two turn scores into weights.
  __device__ __forceinline__ void find_exponents(Scores &exponents, const Scores &scores) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) exponents[i] = fmaf(scores[i], to_bits, shift[i / 2 % kRows]);
  }

  __device__ __forceinline__ void raise(Scores &exponents) {
    for_rows([&](int r) {
      float other = 0;
      along(exponents, r, [&](float &weight, int, int i) {
        weight = ptx::ex2_approx(weight);
        i % 2 ? other = (i == 1 ? weight : other + weight) : sum[r] += weight;
      });
      sum[r] += other;
    });
  }

  __device__ __forceinline__ void exponentiate(Scores &scores) { find_exponents(scores, scores), raise(scores); }

  // A whole step. Returns whether the sums of earlier weights must be multiplied by `decay`.
  template <class For>
  __device__ __forceinline__ bool weigh(Scores &scores, float (&decay)[kRows]) {
    const bool moves = lags<For>(scores);
    if (moves) rebase<For>(scores, decay);
    exponentiate(scores);
    return moves;
  }

  __device__ __forceinline__ void drop_out(Scores &weights, int first_key) const {
    if (!kOptions || a.dropping.threshold == 0) return;
    for_rows([&](int r) {
      const DropoutRow words(a, work, query(r));
      const int key = own_key(first_key);
      uint32_t kept = 0;
#pragma unroll 1
      for (int i = 0; i < kKeys / 8; ++i) kept |= (words.kept(key + 8 * i) >> key % 4 & 3) << 2 * i;
      along(weights, r, [&](float &weight, int, int i) { weight = kept >> i & 1 ? weight : 0.0f; });
    });
  }

  // A query's denominator so far. `to_peak` makes the sums of its weighted values relative to the same score.
  template <class For>
  __device__ __forceinline__ Denominator denominator(int r, float &to_peak) const {
    const float largest = quad_max(peak[r]), total = across_quad(sum[r], [](float a, float b) { return a + b; });
    to_peak = ptx::ex2_approx((largest == base[r] ? 0.0f : (base[r] - largest) * to_bits) - For::kOffset);
    return {largest * unit(), total * to_peak};
  }

  // Ends strict mode's first pass. `sum` then holds the factor that normalizes and scales the weights.
  __device__ __forceinline__ void normalize(Closer &closer) {
    for_rows([&](int r) {
      float one;
      const bool writes = threadIdx.x % 4 == 0 && row + 8 * r < work.rows;
      sum[r] = closer.close(work, query(r), denominator<ForStrict>(r, one), writes) * work.scale_s;
      base[r] = base[r] == -kInfinity ? 0.0f : base[r];
    });
  }

  // Strict mode's second pass: turns scores into scaled probabilities, which are yet to be rounded.
  __device__ __forceinline__ void weigh_normalized(Scores &scores) const {
    for_rows([&](int r) {
      along(scores, r, [&](float &score, int, int) { score = ptx::ex2_approx((score - base[r]) * to_bits) * sum[r]; });
    });
  }

  // Rounding loses NaN, so the result's factor carries it.
  __device__ __forceinline__ float strict_factor(int r) const { return sum[r] != sum[r] ? sum[r] : work.value_scale; }

  // Brings the base up to date. The sums of earlier weights must then be multiplied by `decay`.
  template <class For>
  __device__ __forceinline__ void rebase(Scores &scores, float (&decay)[kRows]) {
    float origin[kRows];
    bool far = false;
    for_rows([&](int r) {
      const float largest = quad_max(peak[r]), lead = (largest - base[r]) * to_bits;
      decay[r] = lead > For::kSlack ? ptx::ex2_approx(-lead) : 1.0f;
      base[r] = lead > For::kSlack ? largest : base[r];
      sum[r] *= decay[r];
      const float known = base[r] == -kInfinity ? 0.0f : base[r];
      origin[r] = For::kExact || is_far(known) ? known : 0.0f;
      shift[r] = For::kExact ? 0.0f : fmaf(origin[r] - known, to_bits, For::kOffset);
      far |= origin[r] != 0;
    });
    if (For::kExact || __any_sync(kFullMask, far))
      for_rows([&](int r) { along(scores, r, [&](float &score, int, int) { score -= origin[r]; }); });
  }

 private:
  __device__ __forceinline__ bool is_far(float score) const { return fabsf(score * to_bits) > kFar; }

  // Latency bounds this, so the loads go in batches. Adjacent narrow elements are loaded in pairs.
  __device__ __forceinline__ void add_bias(Scores &scores, int r, int key) const {
    constexpr int kBatch = 8;
    const BiasRow bias(a.bias, work, query(r));
    const int last = work.keys.length - 1;
    uint32_t bits[kBatch];
    if (kKeys >= 64 && bias.has_pairs() && key + kKeys - 7 <= last) {
      const uint8_t *from = bias.at(key);
      along(scores, r, [&](float &score, int at, int i) {
#pragma unroll
        for (int j = 0; j < kBatch * (i % (2 * kBatch) == 0); ++j)
          bits[j] = ptx::ld_global_sized(from + (at + 8 * j << bias.shift), bias.shift + 1);
        score = bias.add(score, bits[i / 2 % kBatch] >> (i % 2 * 8 << bias.shift));
      });
    } else {
      along(scores, r, [&](float &score, int at, int i) {
#pragma unroll
        for (int j = 0; j < 4 * (i % 4 == 0); ++j) bits[j] = bias.load(min(key + at + j / 2 * 8 + j % 2, last));
        score = bias.add(score, bits[i % 4]);
      });
    }
  }

  __device__ __forceinline__ void rescore(Scores &scores, int key) const {
    const bool capped = kOptions && a.softcap != 0;
    const float scale = work.score_scale * (capped ? ptx::rcp_approx(a.softcap) : 1.0f);
#pragma unroll
    for (float &score : scores) score *= scale;
    if constexpr (kOptions) {
      if (capped) {
#pragma unroll
        for (float &score : scores) score = a.softcap * quick_tanh(score);
      }
      if (a.slopes) {
        for_rows([&](int r) {
          const float slope = a.slopes[query(r).head], distance = key - work.position(query(r));
          along(scores, r, [&](float &score, int at, int) { score = fmaf(slope, distance + at, score); });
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

// Multiplies the sums of two queries, laid out as their scores are.
template <int kCount>
__device__ __forceinline__ void rescale(float (&sums)[kCount], const float (&factors)[2]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) sums[i] *= factors[i / 2 % 2];
}

}  // namespace mxp
