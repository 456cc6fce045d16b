// Division of many values by one, after Markstein: a product with the rounded reciprocal, corrected by its remainder.
#pragma once

namespace mxp::format {

// Gives IEEE quotients in three instructions. The divisor is positive, it and its reciprocal are normal, and no
// quotient overflows. A dividend or a quotient below 2^-100 keeps its sign but may lose its last bit.
struct Divisor {
  float divisor;
  float reciprocal;

  __device__ __forceinline__ explicit Divisor(float value) : divisor(value), reciprocal(__frcp_rn(value)) {}

  __device__ __forceinline__ float divide(float value) const {
    const float estimate = __fmul_rn(value, reciprocal);
    return __fmaf_rn(__fmaf_rn(estimate, divisor, -value), -reciprocal, estimate);
  }

  // The same, except that -0 gives +0.
  __device__ __forceinline__ float divide_unsigning_zero(float value) const {
    const float estimate = __fmul_rn(value, reciprocal);
    return __fmaf_rn(__fmaf_rn(estimate, -divisor, value), reciprocal, estimate);
  }
};

}  // namespace mxp::format
