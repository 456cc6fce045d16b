// An Adam or AdamW step over a list of tensors, and the L2 norm of their gradients.
//
// A tile is 2048 values of one tensor, whose types a block learns as it runs. For the step each block takes one; for
// the norm each takes its share in turn, and leaves a sum in f64, which cannot overflow and so is finite exactly when
// the gradients are. Memory bounds the speed.

#include "params/optimizer.h"
#include "tile/rows.cuh"

namespace mxp {

constexpr int kRuns = OPTIMIZER_TILE / OPTIMIZER_THREADS / 4;

// Four values of any float type.
struct Four {
  uint4 bits;

  static __device__ __forceinline__ Four load(DType type, const uint8_t *base, int at, int count) {
    if (type == DType::F32) return {Vec<f32>::load(reinterpret_cast<const f32 *>(base) + at, count - at).bits};
    const uint2 half = Vec<uint16_t, 4>::load(reinterpret_cast<const uint16_t *>(base) + at, count - at).bits;
    return {{half.x, half.y}};
  }

  __device__ __forceinline__ void widen(DType type, float (&to)[4]) const {
    const auto from = [&](auto run) {
#pragma unroll
      for (int i = 0; i < 4; ++i) to[i] = run.real(i);
    };
    if (type == DType::F32) return from(Vec<f32>{bits});
    type == DType::F16 ? from(Vec<f16, 4>{{bits.x, bits.y}}) : from(Vec<bf16, 4>{{bits.x, bits.y}});
  }

  static __device__ __forceinline__ void store(DType type, uint8_t *base, int at, int count, const float (&values)[4]) {
    const auto value = [&](int i) { return values[i]; };
    if (type == DType::F32) return Vec<f32>::generate(value).store(reinterpret_cast<f32 *>(base) + at, count - at);
    const Vec<uint16_t, 4> halves{type == DType::F16 ? Vec<f16, 4>::generate(value).bits
                                                     : Vec<bf16, 4>::generate(value).bits};
    halves.store(reinterpret_cast<uint16_t *>(base) + at, count - at);
  }
};

// A tile's tensor, and where this thread's runs start in it.
template <class List>
__device__ __forceinline__ const Tensor &find_tensor(const List &list, int tile, int (&starts)[kRuns]) {
  int index = 0;
  for (int after = list.count - 1; index < after;) {
    const int middle = (index + after) / 2;
    list.end_tiles[middle] <= tile ? index = middle + 1 : after = middle;
  }
#pragma unroll
  for (int i = 0; i < kRuns; ++i)
    starts[i] = (tile - (index > 0 ? list.end_tiles[index - 1] : 0)) * OPTIMIZER_TILE +
                4 * (i * OPTIMIZER_THREADS + threadIdx.x);
  return list.tensors[index];
}

__device__ __forceinline__ float value_of(const Scalar &scalar) { return scalar.at ? *scalar.at : scalar.value; }

template <class List>
__device__ __forceinline__ void step(const List &list) {
  const Settings &s = list.settings;
  int starts[kRuns];
  const Tensor &t = find_tensor(list, blockIdx.x, starts);
  ptx::griddepcontrol_wait();
  Four loaded[kRuns][4];
#pragma unroll
  for (int i = 0; i < kRuns; ++i) {
    loaded[i][0] = Four::load(DType{t.grad_dtype}, t.grad, starts[i], t.count),
    loaded[i][1] = Four::load(DType{t.param_dtype}, t.param, starts[i], t.count);
    loaded[i][2] = Four::load(DType{t.moment_dtype}, t.m, starts[i], t.count),
    loaded[i][3] = Four::load(DType{t.moment_dtype}, t.v, starts[i], t.count);
  }
  if (s.skip && *s.skip != 0) return;
  const float lr = value_of(s.lr), scale = value_of(s.grad_scale),
              number = s.steps_taken ? max(*s.steps_taken, int64_t{0}) + 1.0f : s.step;
  const float corrections[] = {-1 / expm1f(number * s.log_betas[0]), -1 / expm1f(number * s.log_betas[1])};
#pragma unroll
  for (int i = 0; i < kRuns; ++i) {
    if (starts[i] >= t.count) return;
    float g[4], p[4], m[4], v[4];
    loaded[i][0].widen(DType{t.grad_dtype}, g), loaded[i][1].widen(DType{t.param_dtype}, p);
    loaded[i][2].widen(DType{t.moment_dtype}, m), loaded[i][3].widen(DType{t.moment_dtype}, v);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if (scale != 1) g[j] /= scale;
      const float decay = s.weight_decay == 0 ? 0.0f : s.weight_decay * p[j];
      if (!s.decoupled) g[j] += decay;
      m[j] = s.betas[0] * m[j] + (1 - s.betas[0]) * g[j], v[j] = s.betas[1] * v[j] + (1 - s.betas[1]) * g[j] * g[j];
      p[j] -= lr * (m[j] * corrections[0] / (sqrtf(v[j] * corrections[1]) + s.eps) + (s.decoupled ? decay : 0.0f));
    }
    Four::store(DType{t.param_dtype}, t.param, starts[i], t.count, p);
    Four::store(DType{t.moment_dtype}, t.m, starts[i], t.count, m),
        Four::store(DType{t.moment_dtype}, t.v, starts[i], t.count, v);
    if (t.copy) Four::store(DType{t.copy_dtype}, t.copy, starts[i], t.count, p);
  }
}

__device__ __forceinline__ double sum_across_block(double sum) { return row_sum(31 - __clz(OPTIMIZER_THREADS), sum); }

template <class List>
__device__ __forceinline__ void squares(const List &list) {
  ptx::griddepcontrol_wait();
  double sum = 0;
  for (int tile = blockIdx.x; tile < list.end_tiles[list.count - 1]; tile += gridDim.x) {
    int starts[kRuns];
    const Tensor &t = find_tensor(list, tile, starts);
    Four loaded[kRuns];
#pragma unroll
    for (int i = 0; i < kRuns; ++i) loaded[i] = Four::load(DType{t.grad_dtype}, t.grad, starts[i], t.count);
#pragma unroll
    for (const Four &four : loaded) {
      float values[4];
      four.widen(DType{t.grad_dtype}, values);
#pragma unroll
      for (const double value : values) sum = fma(value, value, sum);
    }
  }
  sum = sum_across_block(sum);
  if (threadIdx.x == 0) list.settings.partials[blockIdx.x] = sum;
}

MXP_KERNEL(step_short, ShortList, OPTIMIZER_THREADS, 3) { step(p); }
MXP_KERNEL(step_long, LongList, OPTIMIZER_THREADS, 3) { step(p); }
MXP_KERNEL(squares_short, ShortList, OPTIMIZER_THREADS, 1) { squares(p); }
MXP_KERNEL(squares_long, LongList, OPTIMIZER_THREADS, 1) { squares(p); }

MXP_KERNEL(count_step, Settings, 1, 1) {
  ptx::griddepcontrol_wait();
  if (!p.skip || *p.skip == 0) ++*p.steps_taken;
}

MXP_KERNEL(finish_norm, NormParams, OPTIMIZER_THREADS, 1) {
  ptx::griddepcontrol_wait();
  double sum = 0;
  for (int64_t i = threadIdx.x; i < p.count; i += OPTIMIZER_THREADS) sum += p.partials[i];
  sum = sum_across_block(sum);
  if (threadIdx.x > 0) return;
  const double loss_scale = value_of(p.loss_scale), norm = sqrt(sum) / loss_scale;
  if (p.norm) *p.norm = norm;
  if (p.grad_scale) *p.grad_scale = isfinite(sum) ? loss_scale * fmax((norm + CLIP_EPS) / p.max_norm, 1.0) : loss_scale;
  if (p.skip) *p.skip = !isfinite(sum);
}

}  // namespace mxp
