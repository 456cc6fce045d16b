// The gated delta rule's gates, and elements whose type is only known at run time.
#pragma once

#include "params/delta.h"
#include "ptx/global.cuh"
#include "tile/numbers.cuh"

namespace mxp {

__device__ __forceinline__ int size_of(const Strided &tensor) { return tensor.dtype == DType::F32 ? 4 : 2; }

// An element's bits, or 0. Nothing stalls on the load until they are widened.
__device__ __forceinline__ uint32_t load_bits(const Strided &tensor, const uint8_t *at, bool present) {
  return present ? ptx::ld_global_word_or<uint16_t>(at, tensor.dtype == DType::F32) : 0;
}

__device__ __forceinline__ float widen_bits(const Strided &tensor, uint32_t bits) {
  if (tensor.dtype == DType::F16) return unpack<f16>(bits).x;
  return __uint_as_float(tensor.dtype == DType::BF16 ? bits << 16 : bits);
}

__device__ __forceinline__ float beta_of(const RuleParams &p, uint32_t bits) {
  const float value = widen_bits(p.beta, bits);
  return p.beta_sigmoid ? sigmoid(value) : value;
}

// What divides a query or a key by its norm, if that is asked for.
__device__ __forceinline__ float norm_factor(const RuleParams &p, float sum_of_squares) {
  return p.normalize_qk ? rsqrtf(sum_of_squares + NORM_EPS) : 1.0f;
}

// The log-decays of one channel of one head. With decay for each head, all channels have the same.
struct LogDecay {
  const RuleParams &p;
  // Which of a head's elements of g it reads, if it `exists`.
  int col;
  bool exists;
  float rate = 1, bias = 0;

  __device__ __forceinline__ LogDecay(const RuleParams &p, uint32_t head, int channel)
      : p(p), col(p.decay == Decay::PerChannel ? channel : 0), exists(p.decay != Decay::None && col < p.key_dim) {
    if (!exists || p.decay_activation == DecayActivation::Identity) return;
    if (p.dt_bias) bias = p.dt_bias[p.decay == Decay::PerChannel ? head * p.key_dim + col : head];
    if (p.a_log) rate = expf(p.a_log[head]);
  }

  // From the bits of its element of g.
  __device__ __forceinline__ float operator()(uint32_t bits) const {
    if (!exists) return 0;
    float x = widen_bits(p.g, bits) + bias;
    if (p.decay_activation == DecayActivation::Softplus) x = -rate * (x > 20 ? x : log1pf(expf(x)));
    if (p.decay_activation == DecayActivation::Sigmoid) x = p.decay_bound * sigmoid(rate * x);
    return x < MIN_LOG_DECAY ? MIN_LOG_DECAY : x;
  }
};

}  // namespace mxp
