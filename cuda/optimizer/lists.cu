// Multi-tensor Adam and AdamW, and the L2 norm of the gradients. With g = grad / grad_scale, at step t:
//
//     m = beta1 * m + (1 - beta1) * g        v = beta2 * v + (1 - beta2) * g^2
//     p -= lr * (m / (1 - beta1^t)) / (sqrt(v / (1 - beta2^t)) + eps)
//
// Adam first adds weight_decay * p to g, and AdamW adds it to what lr multiplies. Where v may have underflowed, the
// square root is raised towards the corrected |m|, as far as what was lost could account for.
//
// A tile is 2048 values of one tensor, whose types are only known at run time. For the step each block takes one tile.
// For the norm blocks stride over the tiles, and each leaves a sum in f64, which cannot overflow and so is finite
// exactly when the gradients are.
//
// Bound by memory bandwidth.

#include "params/optimizer.h"
#include "tile/rows.cuh"

namespace mxp {

constexpr int kVecsPerThread = OPTIMIZER_TILE / OPTIMIZER_THREADS / 4;

// The bits of a `Vec<T, 4>` whose T is only known at run time.
struct AnyVec4 {
  uint4 bits;

  static __device__ __forceinline__ AnyVec4 load(DType type, const uint8_t *base, int at, int count) {
    if (type == DType::F32) return {Vec<f32>::load(reinterpret_cast<const f32 *>(base) + at, count - at).bits};
    const uint2 half = Vec<uint16_t, 4>::load(reinterpret_cast<const uint16_t *>(base) + at, count - at).bits;
    return {{half.x, half.y}};
  }

  __device__ __forceinline__ void widen(DType type, float (&to)[4]) const {
    const auto from = [&](auto vec) {
#pragma unroll
      for (int i = 0; i < 4; ++i) to[i] = vec.real(i);
    };
    if (type == DType::F32) return from(Vec<f32>{bits});
    if (type == DType::F16) {
      from(Vec<f16, 4>{{bits.x, bits.y}});
    } else {
      from(Vec<bf16, 4>{{bits.x, bits.y}});
    }
  }

  static __device__ __forceinline__ void store(DType type, uint8_t *base, int at, int count, const float (&values)[4]) {
    const auto value = [&](int i) { return values[i]; };
    if (type == DType::F32) return Vec<f32>::generate(value).store(reinterpret_cast<f32 *>(base) + at, count - at);
    const Vec<uint16_t, 4> halves{type == DType::F16 ? Vec<f16, 4>::generate(value).bits
                                                     : Vec<bf16, 4>::generate(value).bits};
    halves.store(reinterpret_cast<uint16_t *>(base) + at, count - at);
  }
};

// A tile's tensor, by binary search, and where this thread's vectors start in it.
template <class List>
__device__ __forceinline__ const Tensor &find_tensor(const List &list, int tile, int (&starts)[kVecsPerThread]) {
  int index = 0;
  for (int after = list.count - 1; index < after;) {
    const int middle = (index + after) / 2;
    if (list.end_tiles[middle] <= tile) {
      index = middle + 1;
    } else {
      after = middle;
    }
  }
#pragma unroll
  for (int i = 0; i < kVecsPerThread; ++i)
    starts[i] = (tile - (index > 0 ? list.end_tiles[index - 1] : 0)) * OPTIMIZER_TILE +
                4 * (i * OPTIMIZER_THREADS + threadIdx.x);
  return list.tensors[index];
}

__device__ __forceinline__ float value_of(const Scalar &scalar) { return scalar.at ? *scalar.at : scalar.value; }

template <class List>
__device__ __forceinline__ void step(const List &list, bool pdl) {
  const Settings &s = list.settings;
  int starts[kVecsPerThread];
  const Tensor &t = find_tensor(list, blockIdx.x, starts);
  grid_dependency_sync(pdl);

  // Issue all the loads before anything waits for one.
  struct {
    AnyVec4 grad, param, m, v;
  } loaded[kVecsPerThread];
#pragma unroll
  for (int i = 0; i < kVecsPerThread; ++i) {
    loaded[i].grad = AnyVec4::load(DType{t.grad_dtype}, t.grad, starts[i], t.count);
    loaded[i].param = AnyVec4::load(DType{t.param_dtype}, t.param, starts[i], t.count);
    loaded[i].m = AnyVec4::load(DType{t.moment_dtype}, t.m, starts[i], t.count);
    loaded[i].v = AnyVec4::load(DType{t.moment_dtype}, t.v, starts[i], t.count);
  }

  // The scalars, which may be in device memory, and the bias corrections.
  if (s.skip && *s.skip != 0) return;
  const float lr = value_of(s.lr);
  const float scale = value_of(s.grad_scale);
  const float number = s.steps_taken ? max(*s.steps_taken, int64_t{0}) + 1.0f : s.step;
  const float corrections[] = {-1 / expm1f(number * s.log_betas[0]), -1 / expm1f(number * s.log_betas[1])};
  const float lost_rms =
      (DType{t.moment_dtype} == DType::F16 ? sqrtf(F16_UNDERFLOW) : sqrtf(BF16_UNDERFLOW)) * rsqrtf(1 - s.betas[1]);

  // Update and store.
#pragma unroll
  for (int i = 0; i < kVecsPerThread; ++i) {
    if (starts[i] >= t.count) return;
    float g[4], p[4], m[4], v[4];
    loaded[i].grad.widen(DType{t.grad_dtype}, g);
    loaded[i].param.widen(DType{t.param_dtype}, p);
    loaded[i].m.widen(DType{t.moment_dtype}, m);
    loaded[i].v.widen(DType{t.moment_dtype}, v);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if (scale != 1) g[j] /= scale;
      const float decay = s.weight_decay == 0 ? 0.0f : s.weight_decay * p[j];
      if (!s.decoupled) g[j] += decay;
      m[j] = s.betas[0] * m[j] + (1 - s.betas[0]) * g[j];
      v[j] = s.betas[1] * v[j] + (1 - s.betas[1]) * g[j] * g[j];
      const float mean = m[j] * corrections[0];
      float rms = sqrtf(v[j] * corrections[1]);
      if (rms < lost_rms) rms = fmaxf(rms, fminf(fabsf(mean), lost_rms));
      p[j] -= lr * (mean / (rms + s.eps) + (s.decoupled ? decay : 0.0f));
    }
    AnyVec4::store(DType{t.param_dtype}, t.param, starts[i], t.count, p);
    AnyVec4::store(DType{t.moment_dtype}, t.m, starts[i], t.count, m);
    AnyVec4::store(DType{t.moment_dtype}, t.v, starts[i], t.count, v);
    if (t.copy) AnyVec4::store(DType{t.copy_dtype}, t.copy, starts[i], t.count, p);
  }
}

__device__ __forceinline__ double sum_across_block(double sum) {
  return row_reduce_sum(31 - __clz(OPTIMIZER_THREADS), sum);
}

template <class List>
__device__ __forceinline__ void squares(const List &list, bool pdl) {
  grid_dependency_sync(pdl);
  double sum = 0;
  for (int tile = blockIdx.x; tile < list.end_tiles[list.count - 1]; tile += gridDim.x) {
    int starts[kVecsPerThread];
    const Tensor &t = find_tensor(list, tile, starts);
    AnyVec4 loaded[kVecsPerThread];
#pragma unroll
    for (int i = 0; i < kVecsPerThread; ++i) loaded[i] = AnyVec4::load(DType{t.grad_dtype}, t.grad, starts[i], t.count);
#pragma unroll
    for (const AnyVec4 &vec : loaded) {
      float values[4];
      vec.widen(DType{t.grad_dtype}, values);
#pragma unroll
      for (const double value : values) sum = fma(value, value, sum);
    }
  }
  sum = sum_across_block(sum);
  if (threadIdx.x == 0) list.settings.partials[blockIdx.x] = sum;
}

MXP_KERNEL(step_short, ShortList, OPTIMIZER_THREADS, 3) { step(p, first.pdl); }
MXP_KERNEL(step_long, LongList, OPTIMIZER_THREADS, 3) { step(p, first.pdl); }
MXP_KERNEL(squares_short, ShortList, OPTIMIZER_THREADS, 1) { squares(p, first.pdl); }
MXP_KERNEL(squares_long, LongList, OPTIMIZER_THREADS, 1) { squares(p, first.pdl); }

MXP_KERNEL(count_step, Settings, 1, 1) {
  grid_dependency_sync(first.pdl);
  if (!p.skip || *p.skip == 0) ++*p.steps_taken;
}

MXP_KERNEL(finish_norm, NormParams, OPTIMIZER_THREADS, 1) {
  grid_dependency_sync(first.pdl);
  double sum = 0;
  for (int64_t i = threadIdx.x; i < p.count; i += OPTIMIZER_THREADS) sum += p.partials[i];
  sum = sum_across_block(sum);
  if (threadIdx.x > 0) return;
  const double loss_scale = value_of(p.loss_scale);
  const double norm = sqrt(sum) / loss_scale;
  if (p.norm) *p.norm = norm;
  if (p.grad_scale) *p.grad_scale = isfinite(sum) ? loss_scale * fmax((norm + CLIP_EPS) / p.max_norm, 1.0) : loss_scale;
  if (p.skip) *p.skip = !isfinite(sum);
}

}  // namespace mxp
