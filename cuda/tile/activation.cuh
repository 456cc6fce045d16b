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
constexpr double kTanhCubic = 0.044715, kSqrtHalf = 0.7071067811865476;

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
