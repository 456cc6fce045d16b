// The draw, as an exponential race (Gumbel-max): the token with the largest log-weight - ln(-log1p(-u)) wins, where u
// is the token's own word of Philox.
#pragma once

#include "sampling/filter.cuh"
#include "tile/philox.cuh"

namespace mxp {

// A word as a number strictly between 0 and 1.
__device__ __forceinline__ float uniform(uint32_t word) {
  return fminf(__ull2float_rn(2 * uint64_t{word} + 1) * 0x1p-33f, 1 - 0x1p-24f);
}

// One position's, in shared memory.
struct Race {
  uint64_t seed, offset;
  // The draft in question, or -1, and the distribution that it came from, or NULL if it was certain.
  int draft;
  const float *draft_probs;
  // The key of a score that some token has reached. It only saves work.
  uint32_t leader;
  // The token with the largest weight, which the first thread keeps here.
  uint32_t argmax;

  __device__ __forceinline__ float draft_prob(uint32_t token) const {
    return draft_probs ? draft_probs[token] : token == draft;
  }

  __device__ __forceinline__ bool accepts_draft(float prob) const {
    const float q = draft_prob(draft);
    return q > 0 && uniform(philox(UINT64_MAX, offset, seed).x) * q < prob;
  }

  // A token's rank by its score. Its weight is first lowered by `drafted` times the drafter's probability.
  __device__ __noinline__ uint64_t enter(uint32_t token, float log_weight, float drafted) {
    const uint4 words = philox(token / 4, offset, seed);
    const uint32_t word = token % 4 < 2 ? (token % 2 ? words.y : words.x) : (token % 2 ? words.w : words.z);
    const float lowered = drafted > 0 ? __fmul_rn(drafted, draft_prob(token)) : 0.0f;
    if (lowered > 0) log_weight = logf(fmaxf(expf(log_weight) - lowered, 0));
    return rank_of(log_weight - logf(-log1pf(-uniform(word))), token);
  }

  // The winner, or -1 if no token has any weight.
  __device__ __forceinline__ int run(const Filter &filter, const Distribution &kept, float drafted) {
    const Window window = {key_of(kept.floor), key_of(kept.max)};
    uint64_t best = 0;
    if (filter.is_listed(window)) {
      filter.for_each_listed(
          window, [&](uint32_t token, float z) { best = max(best, enter(token, kept.log_weight(z), drafted)); });
    } else {
      if (threadIdx.x == 0) leader = enter(argmax, 0, drafted) >> 32;
      __syncthreads();
      filter.row.for_each(kept.floor, [&](uint32_t first, const Group &group) {
        const float group_max = group.max();
        if (group_max < kept.floor) return;
        // -log1p(-u) is at least u, so only a word under this can beat the leader. The margin is for rounding.
        const float lead = value_of(*static_cast<volatile uint32_t *>(&leader));
        const uint32_t limit = __float2uint_ru(exp_approx(kept.log_weight(group_max) - lead) * (1.001f * 0x1p32f));
        const uint4 a = philox(first / 4, offset, seed), b = philox(first / 4 + 1, offset, seed);
        const uint32_t words[GROUP_TOKENS] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
        uint32_t hopeful = 0;
#pragma unroll
        for (int i = 0; i < GROUP_TOKENS; ++i) hopeful |= (words[i] <= limit && group.z[i] >= kept.floor) << i;
        for (; hopeful != 0; hopeful &= hopeful - 1) {
          const int i = __ffs(hopeful) - 1;
          best = max(best, enter(first + i, kept.log_weight(group.at(i)), drafted));
          atomicMax(&leader, best >> 32);
        }
      });
    }
    best = filter.team(window).reduce(best, [](uint64_t a, uint64_t b) { return max(a, b); });
    return best >> 32 > key_of(-INFINITY) ? static_cast<int>(index_of(best)) : -1;
  }
};

}  // namespace mxp
