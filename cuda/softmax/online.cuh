// The online softmax, as Milakov and Gimelshein describe it: a running max, and the sum of exponentials relative to it.
#pragma once

#include "tile/logits.cuh"

namespace mxp {

struct OnlineSoftmax {
  // It starts finite, so that a logit of minus infinity has a difference from it.
  float max = -FLT_MAX, sum = 0;

  __device__ __forceinline__ float exp(float logit) const { return exp_approx(logit - max); }

  // Takes in more logits, and replaces them by their exponentials relative to the new max.
  template <int N>
  __device__ __forceinline__ void add(float (&z)[N]) {
    const float before = max;
#pragma unroll
    for (float logit : z) max = fmaxf(max, logit);
    float added = 0;
#pragma unroll
    for (float &logit : z) {
      logit = exp(logit);
      added += logit;
    }
    sum = fmaf(sum, exp(before), added);
  }

  // It gives the same bits in either order.
  __device__ __forceinline__ OnlineSoftmax merged(OnlineSoftmax other) const {
    OnlineSoftmax both = {fmaxf(max, other.max)};
    both.sum = __fmul_rn(sum, both.exp(max)) + __fmul_rn(other.sum, both.exp(other.max));
    return both;
  }
};

}  // namespace mxp
