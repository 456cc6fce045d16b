// Two-level accumulation of O. FP8 MMAs keep about 14 bits of a sum, so every kInterval n-blocks the accumulators are
// promoted to true f32. That is also done after the first n-block, which often holds a dominant key.
#pragma once

namespace mxp {

// A thread's promoted accumulators lie in shared or global memory, as float4s that are kThreads apart.
template <int kCount, int kThreads>
struct PromotedAccumulator {
  static constexpr int kInterval = 8;

  float4 *const own;
  // The softmax corrections of rows g and g + 8 since the last promotion.
  float correction[2] = {1, 1};

  // Adds the two levels, into memory with kToMemory and otherwise into `acc_o`.
  template <bool kToMemory>
  __device__ __forceinline__ void add(float (&acc_o)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount / 4; ++i) {
      // With more loads in flight, ptxas would spill.
      if (!kToMemory && i == 16) __threadfence_block();
      const float4 old = own[i * kThreads];
      float *fragment = acc_o + 4 * i;
      const float4 now = {fmaf(old.x, correction[0], fragment[0]), fmaf(old.y, correction[0], fragment[1]),
                          fmaf(old.z, correction[1], fragment[2]), fmaf(old.w, correction[1], fragment[3])};
      if (kToMemory) own[i * kThreads] = now;
      if (!kToMemory) {
        fragment[0] = now.x;
        fragment[1] = now.y;
        fragment[2] = now.z;
        fragment[3] = now.w;
      }
    }
  }

  // Given the accumulators up to `n_block`. Returns whether it took them, so that the next MMA must start from zero.
  __device__ __forceinline__ bool promote(float (&acc_o)[kCount], int n_block) {
    if (__builtin_expect(n_block % kInterval != 0, true)) return false;
    if (n_block == 0) {
#pragma unroll
      for (int i = 0; i < kCount / 4; ++i)
        own[i * kThreads] = {acc_o[4 * i], acc_o[4 * i + 1], acc_o[4 * i + 2], acc_o[4 * i + 3]};
    } else {
      add<true>(acc_o);
    }
    correction[0] = correction[1] = 1;
    return true;
  }
};

}  // namespace mxp
