// The activations and gates, with their derivatives. `src/call/activation` has the CPU's.
//
// The sigmoid is the special-function unit's, good to a few ulps of f32, unless kExact.
#pragma once

#include "params/activation.h"
#include "tile/numbers.cuh"

namespace mxp {

// Whether an output of type T would show the approximation.
template <class T>
constexpr bool kNeedsExact = sizeof(T) > 2;

template <bool kExact, class Real>
__device__ __forceinline__ Real logistic(Real x) {
  if constexpr (kExact) return 1 / (1 + exp(-x));
  return sigmoid(x);
}

// GELU by tanh is x * sigmoid(kTanhSlope * x * (1 + kTanhCubic * x^2)), which unlike 1 + tanh does not cancel.
template <class Real>
constexpr Real kTanhSlope = sizeof(Real) == 8 ? 1.5957691216057308 : 1.5957691;
constexpr double kTanhCubic = 0.044715, kSqrtHalf = 0.7071067811865476, kNormalPeak = 0.3989422804014327;

// SiLU is x * sigmoid(alpha * x).
template <bool kExact = false, class Real>
__device__ __forceinline__ Real activate(Activation activation, Real x, Real alpha = 1) {
  if (activation == Activation::Identity) return x;
  if (activation == Activation::Relu || activation == Activation::ReluSquared)
    return x < 0 ? 0 : activation == Activation::Relu ? x : x * x;
  if (activation == Activation::Gelu) return Real(0.5) * x * erfc(-x * Real(kSqrtHalf));
  const Real logit =
      activation == Activation::GeluTanh ? kTanhSlope<Real> * x * fma(Real(kTanhCubic) * x, x, Real(1)) : alpha * x;
  return (activation == Activation::Sigmoid ? 1 : x) * logistic<kExact>(logit);
}

// The derivative of `activate`, with which it shares its costly terms.
template <bool kExact = false, class Real>
__device__ __forceinline__ Real activation_slope(Activation activation, Real x, Real alpha = 1) {
  if (activation == Activation::Identity) return 1;
  if (activation == Activation::Relu) return x > 0 ? 1 : 0;
  if (activation == Activation::ReluSquared) return x < 0 ? 0 : 2 * x;
  if (activation == Activation::Gelu)
    return Real(0.5) * erfc(-x * Real(kSqrtHalf)) + x * Real(kNormalPeak) * exp(Real(-0.5) * x * x);
  const bool is_tanh = activation == Activation::GeluTanh;
  const Real s = logistic<kExact>(is_tanh ? kTanhSlope<Real> * x * fma(Real(kTanhCubic) * x, x, Real(1)) : alpha * x);
  if (activation == Activation::Sigmoid) return s * (1 - s);
  const Real logit_slope = is_tanh ? kTanhSlope<Real> * fma(Real(3 * kTanhCubic) * x, x, Real(1)) : alpha;
  return s * fma(x * (1 - s), logit_slope, Real(1));
}

// Calls visit(activation) with a constant, so that its unrolled loop holds no choice.
template <class Visit>
__device__ __forceinline__ void with_activation(Activation activation, Visit visit) {
  if (activation == Activation::Silu) return visit(Activation::Silu);
  if (activation == Activation::GeluTanh) return visit(Activation::GeluTanh);
  if (activation == Activation::Sigmoid) return visit(Activation::Sigmoid);
  if (activation == Activation::Gelu) return visit(Activation::Gelu);
  if (activation == Activation::ReluSquared) return visit(Activation::ReluSquared);
  if (activation == Activation::Relu) return visit(Activation::Relu);
  visit(Activation::Identity);
}

// Not `fmin`, which would drop a NaN.
template <class Real>
__device__ __forceinline__ Real limited(const Gating &gating, Real x) {
  return x > gating.limit ? gating.limit : x;
}

// A gate is the product of these two. `known` is `gating.activation`, as a constant where that is faster.
template <bool kExact = false, class Real>
__device__ __forceinline__ Real gate_factor(const Gating &gating, Activation known, Real gate) {
  return activate<kExact>(known, limited(gating, gate), Real(gating.alpha));
}

template <class Real>
__device__ __forceinline__ Real up_factor(const Gating &gating, Real up) {
  return gating.offset - limited(gating, -limited(gating, up));
}

}  // namespace mxp
