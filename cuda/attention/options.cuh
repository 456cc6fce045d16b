// The score modifiers, one score at a time: soft-capping, ALiBi, the bias, and dropout.
#pragma once

#include "attention/sequence.cuh"
#include "ptx/global.cuh"
#include "ptx/math.cuh"
#include "tile/philox.cuh"

namespace mxp {

__device__ __forceinline__ bool has_score_mod(const Attention &a) { return a.softcap != 0 || a.slopes || a.bias.base; }

// Whether the scale can wait until the row max has been subtracted, and so be folded into exp2's argument.
__device__ __forceinline__ bool can_defer_scale(float scale) { return scale > 1e-30f && scale < 1e30f; }

// gain * tanh(x) for |x| < kNearTanh, by a minimax polynomial with a relative error of 1e-6.
constexpr float kNearTanh = 1;
__device__ __forceinline__ float near_tanh(float x, float gain) {
  const float square = x * x;
  constexpr float kCoefficients[] = {-0.00312657382f, 0.0169064002f, -0.0517682791f, 0.132884901f, -0.333302797f, 1};
  float sum = gain * kCoefficients[0];
#pragma unroll
  for (int i = 1; i < 6; ++i) sum = fmaf(sum, square, gain * kCoefficients[i]);
  return __fmul_rn(sum, x);
}

// The same for any x. The hardware's tanh has only 11 bits.
__device__ __forceinline__ float fast_tanh(float x, float gain = 1) {
  const float far = fmaf(-2 * gain, ptx::rcp_approx(ptx::ex2_approx(2 * kLog2E * x) + 1), gain);
  return ptx::selp(fabsf(x) < kNearTanh, near_tanh(x, gain), far);
}

// scale / ratio * tanh(ratio * s) for |ratio * s| < 1/4, in four instructions, with a relative error of 1e-6.
struct SmallTanh {
  float limit, linear, cubic, quintic;

  __device__ __forceinline__ SmallTanh(float ratio, float scale)
      : linear(scale),
        cubic(-0.333246074f * scale * ratio * ratio),
        quintic(0.128771143f * scale * (ratio * ratio) * (ratio * ratio)) {
    // Outside these bounds a coefficient or a power could leave f32's range.
    const auto is_moderate = [](float x) { return fabsf(x) > 1e-6f && fabsf(x) < 1e6f; };
    limit = is_moderate(ratio) && is_moderate(scale) ? 0.25f * ptx::rcp_approx(fabsf(ratio)) : 0.0f;
  }

  __device__ __forceinline__ bool holds(float magnitude) const { return magnitude < limit; }
  __device__ __forceinline__ float operator()(float s) const {
    return s * fmaf(fmaf(quintic, s * s, cubic), s * s, linear);
  }
};

// One query's ALiBi, which is nothing without slopes.
struct AlibiRow {
  float signed_slope, absolute_slope;

  __device__ __forceinline__ AlibiRow(const Attention &a, int64_t sequence, Query query) {
    const float slope = a.slopes ? a.slopes[sequence * a.slopes_stride + query.head] : 0.0f;
    signed_slope = a.symmetric_slopes ? 0.0f : slope;
    absolute_slope = a.symmetric_slopes ? -slope : 0.0f;
  }

  // `distance` is the key's position less the query's.
  template <class Real>
  __device__ __forceinline__ Real add(Real score, std::common_type_t<Real> distance) const {
    return fma(Real{absolute_slope}, fabs(distance), fma(Real{signed_slope}, distance, score));
  }
};

// One query's row of the bias.
struct BiasRow {
  const Bias &bias;
  const int shift;
  const uint8_t *const base;

  __device__ __forceinline__ BiasRow(const Bias &bias, int64_t sequence, Query query)
      : bias(bias),
        shift(shift_of(bias)),
        base(bias.base + (sequence * bias.strides[0] << shift) + offset_of(bias, query)) {}

  static __device__ __forceinline__ int shift_of(const Bias &bias) {
    return bias.dtype == DType::F32 ? 2 : bias.dtype != DType::U8;
  }

  __device__ __forceinline__ const uint8_t *at(int key) const { return base + key * (bias.strides[3] << shift); }
  __device__ __forceinline__ uint32_t load(int key) const { return ptx::ld_global_sized(at(key), shift); }

  // From the sequence's first row.
  static __device__ __forceinline__ int64_t offset_of(const Bias &bias, Query query) {
    return query.head * bias.strides[1] + query.token * bias.strides[2] << shift_of(bias);
  }

  // A sequence's first row, if all can be loaded in vectors of eight narrow elements or two of f32. Otherwise NULL.
  static __device__ __forceinline__ const uint8_t *vectors_of(const Bias &bias, int64_t sequence) {
    const int shift = shift_of(bias);
    const uint8_t *first = bias.base + (sequence * bias.strides[0] << shift);
    const uint32_t bits = reinterpret_cast<uintptr_t>(first) | (bias.strides[1] | bias.strides[2]) << shift;
    return bias.strides[3] == 1 && bits % (shift == 1 ? 16 : 8) == 0 ? first : nullptr;
  }

  // The element is in the low bits, and the score is multiplied by `scale` first.
  template <class Real>
  __device__ __forceinline__ Real add(Real score, uint32_t bits, float scale = 1) const {
    const float number =
        ptx::selp(bias.dtype == DType::F16, unpack<f16>(bits).x, __uint_as_float(bits << (shift == 1 ? 16 : 0)));
    if constexpr (sizeof(Real) == 8)
      return shift != 0 ? score * scale + number : bits & 0xFF ? score * scale : -kInfinity;
    return ptx::selp(shift == 0 && (bits & 0xFF) == 0, -kInfinity,
                     fmaf(score, scale, ptx::selp(shift == 0, 0.0f, number)));
  }
};

// One query's row of random words.
struct DropoutRow {
  uint64_t seed, offset, first;
  uint32_t threshold;

  __device__ __forceinline__ DropoutRow(const Attention &a, int64_t sequence, Query query)
      : threshold(a.dropout.threshold) {
    const uint64_t *stored = a.dropout.stored_key;
    seed = stored ? stored[0] : a.dropout.key[0];
    offset = stored ? stored[1] : a.dropout.key[1];
    const uint64_t head = sequence * a.heads + query.head;
    first = (head * a.queries.longest + query.token) * ((a.keys.longest + 3) / 4);
  }

  // A bit for each of the four keys round `key`, set if it is kept.
  __device__ __forceinline__ uint32_t kept(int key) const {
    const uint4 x = philox(first + key / 4, offset, seed);
    return (x.x >= threshold) | (x.y >= threshold) << 1 | (x.z >= threshold) << 2 | (x.w >= threshold) << 3;
  }
};

}  // namespace mxp
