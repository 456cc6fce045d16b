// FP8 tensor cores keep about 14 bits of a sum, so attention moves its sums to real f32 totals every so many steps.
// That is also done after the first, which often holds a dominant key.
#pragma once

namespace mxp {

// A thread's totals lie in memory, by fours, kThreads apart.
template <int kCount, int kThreads>
struct Totals {
  static constexpr int kSteps = 8;

  float4 *const own;
  // What the totals are still to be multiplied by.
  float decay[2] = {1, 1};

  template <bool kKeep>
  __device__ __forceinline__ void add(float (&sums)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount / 4; ++i) {
      const float4 old = own[i * kThreads];
      float *four = sums + 4 * i;
      const float4 now = {fmaf(old.x, decay[0], four[0]), fmaf(old.y, decay[0], four[1]),
                          fmaf(old.z, decay[1], four[2]), fmaf(old.w, decay[1], four[3])};
      if (kKeep) own[i * kThreads] = now;
      if (!kKeep) four[0] = now.x, four[1] = now.y, four[2] = now.z, four[3] = now.w;
    }
  }

  // Given the sums up to `step`. Returns whether it took them.
  __device__ __forceinline__ bool take(float (&sums)[kCount], int step) {
    if (__builtin_expect(step % kSteps != 0, true)) return false;
    if (step == 0) {
#pragma unroll
      for (int i = 0; i < kCount / 4; ++i)
        own[i * kThreads] = {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]};
    } else {
      add<true>(sums);
    }
    decay[0] = decay[1] = 1;
    return true;
  }
};

}  // namespace mxp
