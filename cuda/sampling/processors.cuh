// What sampling does to a logit before it looks at any other: the soft-cap, the bias, the penalties and the mask.
#pragma once

#include "params/sampling.h"
#include "tile/logits.cuh"
#include "tile/vec.cuh"

namespace mxp {

// Adjacent logits, from a multiple of GROUP_TOKENS on. Those past the row's end are NaN, which no comparison admits.
struct Group {
  float z[GROUP_TOKENS];

  __device__ __forceinline__ float max() const {
    float max = -INFINITY;
#pragma unroll
    for (float value : z) max = fmaxf(max, value);
    return max;
  }

  // For an index that is not a constant.
  __device__ __forceinline__ float at(uint32_t index) const {
    float value = z[0];
#pragma unroll
    for (int i = 1; i < GROUP_TOKENS; ++i) value = index == i ? z[i] : value;
    return value;
  }
};

// A token's entry in `counts` once it has been drawn.
__device__ __forceinline__ int counted(int count) { return min(max(count, 0), INT32_MAX - 1) + 1; }

// One position's, in shared memory. Each pointer is to its own row, or NULL.
struct Processors {
  SoftCap soft_cap;
  const float *bias;
  const int32_t *counts;
  const uint32_t *mask;
  // The drafts before this position, which count as output.
  const int32_t *drafts;
  int depth;
  float repetition, frequency, presence;

  // Whether the logits become other than the model's.
  __device__ __forceinline__ bool alters() const { return bias || counts || mask; }

  // NULL if there is nothing to apply.
  __device__ __forceinline__ const Processors *if_any() const { return soft_cap.is_on() || alters() ? this : nullptr; }

  // For the group from token `first` on, of which the row has `left` more. `ahead` is the distance to prefetch at. Not
  // inlined, since every pass has a call.
  __device__ __noinline__ Group apply(Group group, uint32_t first, int left, int ahead) const {
    using Floats = Vec<f32>;
    using Counts = Vec<int32_t>;
    static_assert(GROUP_TOKENS == 2 * kVecSize<f32>);
    Floats biases[2];
    Counts seen[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (bias) biases[i] = Floats::load(bias + first + 4 * i, left - 4 * i);
      if (counts) seen[i] = Counts::load(counts + first + 4 * i, left - 4 * i);
    }
    const uint32_t allowed = mask ? mask[first / 32] >> first % 32 : ~0u;
    if (bias && ahead < left) ptx::prefetch_l2(bias + first + ahead);
    if (counts && ahead < left) ptx::prefetch_l2(counts + first + ahead);

    if (soft_cap.is_on()) {
#pragma unroll
      for (float &z : group.z) z = soft_cap(z);
    }
    int count[GROUP_TOKENS], any = 0;
#pragma unroll
    for (int i = 0; i < GROUP_TOKENS; ++i) {
      group.z[i] = allowed >> i & 1 ? group.z[i] + biases[i / 4][i % 4] : -INFINITY;
      count[i] = seen[i / 4][i % 4];
      any |= count[i];
    }
#pragma unroll 1
    for (int draft = 0; draft < depth && counts; ++draft) {
      const uint32_t index = drafts[draft] - first;
      any |= index < GROUP_TOKENS;
#pragma unroll
      for (int i = 0; i < GROUP_TOKENS; ++i) count[i] = index == i ? counted(count[i]) : count[i];
    }
    if (any == 0) return group;
#pragma unroll
    for (int i = 0; i < GROUP_TOKENS; ++i) {
      float &z = group.z[i];
      if (count[i] != 0) z = z > 0 ? z / repetition : __fmul_rn(z, repetition);
      if (count[i] > 0) z -= fmaf(frequency, count[i], presence);
    }
    return group;
  }
};

}  // namespace mxp
