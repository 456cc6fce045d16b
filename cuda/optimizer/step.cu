// Multi-tensor Adam, LAMB and SGD: p -= lr * u. step.cuh has Adam's u. LAMB's is that times |p| / |u|, over each whole
// tensor. SGD's is the gradient, or with momentum
//
//     m = momentum * m + (1 - dampening) * g, or g at the first step        u = m, or g + momentum * m for Nesterov
//
// Each block takes one tile, or for SGD a long one. For LAMB a first pass, which changes nothing, measures p and u.
//
// Bound by memory bandwidth.

#include "optimizer/step.cuh"

namespace mxp {

// A thread's vectors of one tile. All loads are issued before anything waits for one.
template <int kMoments>
struct Loaded {
  // SGD does so little with a value that with short vectors their addresses would cost more.
  static constexpr int N = kMoments > 1 ? 4 : 8, kVecs = OPTIMIZER_TILE / OPTIMIZER_THREADS / N;
  using Any = AnyVec<f32, N>;

  Any grad[kVecs], param[kVecs], m[kVecs], v[kVecs];

  __device__ __forceinline__ Loaded(const Tensor &t, Place place) {
#pragma unroll
    for (int i = 0; i < kVecs; ++i) {
      const int start = place.start<N>(i), count = t.count - start;
      grad[i] = Any::load(DType{t.grad_dtype}, t.grad, start, count);
      param[i] = Any::load(DType{t.param_dtype}, t.param, start, count);
      m[i] = kMoments > 1 || t.m ? Any::load(DType{t.moment_dtype}, t.m, start, count) : Any{};
      v[i] = kMoments > 1 ? Any::load(DType{t.moment_dtype}, t.v, start, count) : Any{};
    }
  }
};

// One of those vectors, widened.
template <int kMoments>
struct Values {
  static constexpr int N = Loaded<kMoments>::N;
  using Any = AnyVec<f32, N>;

  float g[N], p[N], m[N], v[N], u[N];

  __device__ __forceinline__ Values(const Tensor &t, const Loaded<kMoments> &loaded, int i) {
    loaded.grad[i].widen(DType{t.grad_dtype}, g);
    loaded.param[i].widen(DType{t.param_dtype}, p);
    loaded.m[i].widen(DType{t.moment_dtype}, m);
    if (kMoments > 1) loaded.v[i].widen(DType{t.moment_dtype}, v);
  }

  // Moves p by -rate * u, and stores it and the moments.
  __device__ __forceinline__ void finish(const Step &step, const Tensor &t, int index, int start, float rate) {
    const DType moments{t.moment_dtype};
#pragma unroll
    for (int j = 0; j < N; ++j) p[j] -= rate * u[j];
    if (step.s.stochastic && DType{t.param_dtype} == DType::BF16) {
      const Noise<N> noise(step, index, start);
      noise.round(p, noise.kParam);
      if (moments == DType::BF16) noise.round(m, noise.kMoments);
      if (kMoments > 1 && moments == DType::BF16) noise.round(v, noise.kMoments);
    }
    store_param(t, start, p);
    if (kMoments > 1 || t.m) Any::store(moments, t.m, start, t.count - start, m);
    if (kMoments > 1) Any::store(moments, t.v, start, t.count - start, v);
  }
};

template <class List>
__device__ __forceinline__ void adam(const List &list, bool pdl) {
  const Settings &s = list.settings;
  const Place place(list, blockIdx.x);
  const Tensor &t = list.tensors[place.index];
  grid_dependency_sync(pdl);
  const Loaded<2> loaded(t, place);
  const Step step{s};
  if (step.is_skipped) return;
  const AdamRule<true> rule{step, DType{t.moment_dtype}};
  const float rate = s.ratios ? step.lr * s.ratios[s.first_piece + place.index] : step.lr;
#pragma unroll
  for (int i = 0; i < kVecsPerThread; ++i) {
    if (place.start(i) >= t.count) return;
    Values<2> x(t, loaded, i);
    rule.update(x.g, x.p, x.m, x.v, x.u);
    x.finish(step, t, place.index, place.start(i), rate);
  }
}

template <class List>
__device__ __forceinline__ void sgd(const List &list, bool pdl) {
  const Settings &s = list.settings;
  const Place place(list, blockIdx.x);
  const Tensor &t = list.tensors[place.index];
  grid_dependency_sync(pdl);
  const Step step{s};
  if (step.is_skipped) return;
  const bool is_fresh = !t.m || step.number == 1;
  for_each_tile(t, place, [&](Place tile) {
    Values<1> x(t, Loaded<1>(t, tile), 0);
    step.prepare(x.g, x.p, x.u);
#pragma unroll
    for (int j = 0; j < x.N; ++j) {
      x.m[j] = is_fresh ? x.g[j] : s.betas[0] * x.m[j] + s.gain * x.g[j];
      x.u[j] += s.nesterov ? x.g[j] + s.betas[0] * x.m[j] : x.m[j];
    }
    x.finish(step, t, tile.index, tile.start<8>(0), step.lr);
  });
}

// Each block leaves a long tile's sums of p^2 and of u^2.
template <class List>
__device__ __forceinline__ void measure(const List &list, bool pdl) {
  const Place place(list, blockIdx.x);
  const Tensor &t = list.tensors[place.index];
  grid_dependency_sync(pdl);
  const Step step{list.settings};
  const AdamRule<true> rule{step, DType{t.moment_dtype}};
  double param_squares = 0, update_squares = 0;
  for_each_tile(t, place, [&](Place tile) {
    const Loaded<2> loaded(t, tile);
#pragma unroll
    for (int i = 0; i < kVecsPerThread; ++i) {
      Values<2> x(t, loaded, i);
      rule.update(x.g, x.p, x.m, x.v, x.u);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const double p = x.p[j], u = tile.start(i) + j < t.count ? x.u[j] : 0;
        param_squares = fma(p, p, param_squares);
        update_squares = fma(u, u, update_squares);
      }
    }
  });
  const double2 sums{sum_across_block(param_squares), sum_across_block(update_squares)};
  if (threadIdx.x == 0) reinterpret_cast<double2 *>(list.settings.partials)[list.first_block + blockIdx.x] = sums;
}

MXP_KERNEL(adam_short, ShortList, OPTIMIZER_THREADS, 3) { adam(p, first.pdl); }
MXP_KERNEL(adam_long, LongList, OPTIMIZER_THREADS, 3) { adam(p, first.pdl); }
MXP_KERNEL(sgd_short, ShortList, OPTIMIZER_THREADS, 4) { sgd(p, first.pdl); }
MXP_KERNEL(sgd_long, LongList, OPTIMIZER_THREADS, 4) { sgd(p, first.pdl); }
MXP_KERNEL(measure_short, ShortList, OPTIMIZER_THREADS, 3) { measure(p, first.pdl); }
MXP_KERNEL(measure_long, LongList, OPTIMIZER_THREADS, 3) { measure(p, first.pdl); }

MXP_KERNEL(trust_ratios, RatioList, OPTIMIZER_THREADS, 1) {
  const Span span = p.spans[blockIdx.x];
  grid_dependency_sync(first.pdl);
  double param_squares = 0, update_squares = 0;
  for (int64_t i = span.first + threadIdx.x; i < span.end; i += OPTIMIZER_THREADS) {
    param_squares += p.partials[2 * i];
    update_squares += p.partials[2 * i + 1];
  }
  param_squares = sum_across_block(param_squares);
  update_squares = sum_across_block(update_squares);
  if (threadIdx.x > 0) return;
  p.ratios[blockIdx.x] = param_squares == 0 || update_squares == 0 ? 1 : sqrt(param_squares / update_squares);
}

MXP_KERNEL(count_step, Settings, 1, 1) {
  grid_dependency_sync(first.pdl);
  if (!p.skip || *p.skip == 0) ++*p.steps_taken;
}

}  // namespace mxp
