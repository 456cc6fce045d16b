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

// Calls visit(index, entry) for a group's entries in a table, of which `left` exist. The others are 0.
template <class T, class Visit>
__device__ __forceinline__ void for_each_entry(const T *entries, int left, int ahead, Visit visit) {
  static_assert(GROUP_TOKENS == 2 * kVecSize<T>);
  const Vec<T> halves[] = {Vec<T>::load(entries, left), Vec<T>::load(entries + 4, left - 4)};
  if (ahead < left) ptx::prefetch_l2(entries + ahead);
#pragma unroll
  for (int i = 0; i < GROUP_TOKENS; ++i) visit(i, halves[i / 4][i % 4]);
}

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
    if (soft_cap.is_on()) {
#pragma unroll
      for (float &z : group.z) z = soft_cap(z);
    }
    if (bias) for_each_entry(bias + first, left, ahead, [&](int i, float added) { group.z[i] += added; });
    if (mask) {
      const uint32_t allowed = mask[first / 32] >> first % 32;
#pragma unroll
      for (int i = 0; i < GROUP_TOKENS; ++i) group.z[i] = allowed >> i & 1 ? group.z[i] : -INFINITY;
    }
    if (!counts) return group;

    // Few tokens have a penalty.
    uint32_t seen = 0;
    for_each_entry(counts + first, left, ahead, [&](int i, int count) { seen |= (count != 0) << i; });
#pragma unroll 1
    for (int draft = 0; draft < depth; ++draft) {
      if (drafts[draft] - first < min(left, GROUP_TOKENS)) seen |= 1 << (drafts[draft] - first);
    }
#pragma unroll 1
    for (; seen != 0; seen &= seen - 1) {
      const int index = __ffs(seen) - 1;
      int count = counts[first + index];
#pragma unroll 1
      for (int draft = 0; draft < depth; ++draft) count = drafts[draft] == first + index ? counted(count) : count;
      float z = group.at(index);
      z = z > 0 ? z / repetition : __fmul_rn(z, repetition);
      if (count > 0) z -= fmaf(frequency, count, presence);
#pragma unroll
      for (int i = 0; i < GROUP_TOKENS; ++i) group.z[i] = i == index ? z : group.z[i];
    }
    return group;
  }
};

}  // namespace mxp
