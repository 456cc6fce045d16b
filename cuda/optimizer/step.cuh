// What the kernels of a step share: its scalars, Adam's formula, and stochastic rounding.
#pragma once

#include "optimizer/list.cuh"
#include "tile/philox.cuh"

namespace mxp {

// The scalars, which may be in device memory.
struct Step {
  const Settings &s;
  const bool is_skipped = s.skip && *s.skip != 0;
  const float lr = value_of(s.lr), scale = value_of(s.grad_scale);
  const uint64_t number = s.steps_taken ? max(*s.steps_taken, int64_t{0}) + uint64_t{1} : s.step;

  // Unscales a gradient, and adds a coupled decay to it. Returns a decoupled one.
  template <int N>
  __device__ __forceinline__ void prepare(float (&g)[N], const float (&p)[N], float (&late_decay)[N]) const {
    if (scale != 1) {
#pragma unroll
      for (float &value : g) value /= scale;
    }
#pragma unroll
    for (int j = 0; j < N; ++j) late_decay[j] = s.decoupled && s.weight_decay != 0 ? s.weight_decay * p[j] : 0.0f;
    if (!s.decoupled && s.weight_decay != 0) {
#pragma unroll
      for (int j = 0; j < N; ++j) g[j] += __fmul_rn(s.weight_decay, p[j]);
    }
  }
};

// With g = grad / grad_scale, at step t:
//
//     m = beta1 * m + (1 - beta1) * g        v = beta2 * v + (1 - beta2) * g^2
//     u = (m / (1 - beta1^t)) / (sqrt(v / (1 - beta2^t)) + eps)
//
// Adam first adds weight_decay * p to g, and AdamW adds it to u. Where v may have underflowed, the square root is
// raised towards the corrected |m|, as far as what was lost could account for.
//
// The root and the quotient are the special-function unit's, good to a few ulps, unless kExact. Whole warps
// construct this.
template <bool kExact>
struct AdamRule {
  const Step &step;
  const DType moment_dtype;
  const Settings &s = step.s;
  // Even lanes work out the first bias correction, and odd ones the second.
  const float own_correction = -1 / expm1f(step.number * (threadIdx.x % 2 ? s.log_betas[1] : s.log_betas[0]));
  const float corrections[2] = {__shfl_sync(kFullMask, own_correction, 0), __shfl_sync(kFullMask, own_correction, 1)};
  const float lost_rms =
      (moment_dtype == DType::F16 ? sqrtf(F16_UNDERFLOW) : sqrtf(BF16_UNDERFLOW)) * rsqrtf(1 - s.betas[1]);

  // Updates the moments, and gives u.
  template <int N>
  __device__ __forceinline__ void update(float (&g)[N], const float (&p)[N], float (&m)[N], float (&v)[N],
                                         float (&u)[N]) const {
    step.prepare(g, p, u);
#pragma unroll
    for (int j = 0; j < N; ++j) {
      m[j] = s.betas[0] * m[j] + s.gain * g[j];
      v[j] = s.betas[1] * v[j] + (1 - s.betas[1]) * g[j] * g[j];
      const float mean = m[j] * corrections[0];
      float rms = kExact ? sqrtf(v[j] * corrections[1]) : ptx::rcp_approx(rsqrtf(v[j] * corrections[1]));
      if (rms < lost_rms) rms = fmaxf(rms, fminf(fabsf(mean), lost_rms));
      u[j] += kExact ? mean / (rms + s.eps) : mean * ptx::rcp_approx(rms + s.eps);
    }
  }
};

// The random bits of N values from `start` on: a word each, of which the parameter takes the low half, and the moments
// the high.
template <int N>
struct Noise {
  enum Half : int { kParam = 0, kMoments = 16 };
  uint32_t words[N];

  __device__ __forceinline__ Noise(const Step &step, int index, int start) {
#pragma unroll
    for (int i = 0; i < N; i += 4) {
      const uint4 four = philox((start + i) / 4, step.number << 32 | (step.s.first_piece + index), step.s.seed);
      memcpy(words + i, &four, sizeof four);
    }
  }

  // Rounds to bf16, up with the chance of the part that is dropped.
  __device__ __forceinline__ void round(float (&values)[N], Half half) const {
#pragma unroll
    for (int j = 0; j < N; ++j) {
      const uint32_t bits = __float_as_uint(values[j]) + (words[j] >> half & 0xFFFF);
      if (!isnan(values[j])) values[j] = __uint_as_float(bits & 0xFFFF0000);
    }
  }
};

template <int N>
__device__ __forceinline__ void store_param(const Tensor &t, int start, const float (&p)[N]) {
  AnyVec<f32, N>::store(DType{t.param_dtype}, t.param, start, t.count - start, p);
  if (t.copy) AnyVec<f32, N>::store(DType{t.copy_dtype}, t.copy, start, t.count - start, p);
}

}  // namespace mxp
