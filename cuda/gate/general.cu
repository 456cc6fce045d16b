// Any gate, and its gradients. With a = activation(min(gate, limit)) and u = clamp(up, -limit, limit) + offset:
//
//     out = a * u        dgate = dout * u * a'        dup = dout * a        each 0 where its input is beyond the limit
//
// Threads walk `out` as in tile/rows.cuh, but take their vectors one by one, having prefetched the later ones, so that
// each activation is compiled for one vector and all types. With several blocks along y, those share the vectors.
//
// Bound by memory bandwidth.

#include "params/gate.h"
#include "tile/activation.cuh"
#include "tile/any_vec.cuh"
#include "tile/rows.cuh"

namespace mxp {

// GELU and its derivative, in a third of the instructions that erfc takes. The normal distribution's tail beyond a is
// exp(-a^2 / 2) times a polynomial in 1 / (1 + kRate * a), a minimax fit whose relative error is under 2e-7 up to 15.
__device__ __forceinline__ float2 gelu_and_slope(float x) {
  constexpr float kRate = 0.3f, kTerms[] = {0.0351817384f, -0.155154824f, 0.202837691f, -0.0504636168f,
                                            0.126868814f,  0.100422367f,  0.120673232f, 0.119634502f};
  const float t = ptx::rcp_approx(fmaf(fabsf(x), kRate, 1)), bell = ptx::ex2_approx(-0.5f * kLog2E * x * x);
  float sum = kTerms[0];
#pragma unroll
  for (int i = 1; i < 8; ++i) sum = fmaf(sum, t, kTerms[i]);
  const float tail = sum * t * bell, share = x < 0 ? tail : 1 - tail;
  return {x * share, fmaf(x * float(kNormalPeak), bell, share)};
}

template <class Real, bool kBackward>
__device__ __forceinline__ void gate(const GeneralGateParams &params, Tile tile) {
  constexpr int N = kAnyVecSize<Real>;
  constexpr bool kExact = sizeof(Real) == 8;
  using Any = AnyVec<Real>;
  const GateParams &p = params.rows.forward;
  const DType type = params.dtype;
  const bool is_interleaved = p.layout == Up::Interleaved;
  const RowSlice<N> slice(p.walk, tile);
  const int size = element_size<Real>(type), spread = is_interleaved ? 2 : 1;

  // Where this thread's first values are. An interleaved row's take two adjacent vectors, in the place of gate's and
  // up's.
  const auto start = [&](const Rows &rows, int spread) {
    return rows.base + (slice.row * rows.stride + slice.col * spread) * size;
  };
  const uint8_t *gate = start(p.gate, spread), *up = is_interleaved ? gate + N * size : start(p.up, 1);
  uint8_t *out = start(p.out, 1), *grad_gate = start(params.rows.grad_gate, spread);
  uint8_t *grad_up = is_interleaved ? grad_gate + N * size : start(params.rows.grad_up, 1);
  const int length = slice.count(0);
  grid_dependency_sync(tile.pdl);
#pragma unroll
  for (int i = 1; i < VECS_PER_THREAD; ++i) {
    if (gridDim.y > 1 || i * slice.step >= length) break;
    ptx::prefetch_l2(gate + i * slice.step * spread * size);
    if (p.layout == Up::Apart) ptx::prefetch_l2(up + i * slice.step * size);
    if (kBackward) ptx::prefetch_l2(out + i * slice.step * size);
  }

#pragma unroll 1
  for (int at = tile.y * slice.step; at < length; at += gridDim.y * slice.step) {
    // Load and widen.
    const int count = length - at, gate_count = count * spread;
    const int up_count = is_interleaved ? gate_count - N : p.layout == Up::Apart ? count : 0;
    const Any gate_vec = Any::load(type, gate, at * spread, gate_count);
    const Any up_vec = Any::load(type, up, at * spread, up_count);
    const Any grad_vec = kBackward ? Any::load(type, out, at, count) : Any{};
    Real gates[N], ups[N];
    const auto permute = [&](auto source) {
      Real both[2 * N];
#pragma unroll
      for (int j = 0; j < 2 * N; ++j) both[j] = j < N ? gates[j] : ups[j - N];
#pragma unroll
      for (int j = 0; j < 2 * N; ++j) (j < N ? gates[j] : ups[j - N]) = both[source(j)];
    };
    gate_vec.widen(type, gates);
    up_vec.widen(type, ups);
    if (is_interleaved) permute([](int j) { return j % N * 2 + j / N; });

    // Clamp. The gradients start as the output's.
    Real gate_grads[N], up_grads[N];
    grad_vec.widen(type, gate_grads);
#pragma unroll
    for (int j = 0; j < N; ++j) up_grads[j] = gate_grads[j];
    if (isfinite(p.gating.limit)) {
#pragma unroll
      for (int j = 0; j < N; ++j) {
        if (gates[j] > p.gating.limit) gate_grads[j] = 0;
        if (fabs(ups[j]) > p.gating.limit) up_grads[j] = 0;
        gates[j] = limited(p.gating, gates[j]);
        ups[j] = -limited(p.gating, -limited(p.gating, ups[j]));
      }
    }

    // Activate and multiply. The results take their inputs' registers.
    const Real alpha = p.gating.alpha, offset = p.layout == Up::Absent ? 1 : p.gating.offset;
    with_activation(p.gating.activation, [&](Activation known) {
      const bool is_fitted = !kExact && known == Activation::Gelu;
#pragma unroll
      for (int j = 0; j < N; ++j) {
        const Real x = gates[j], factor = ups[j] + offset;
        const Real value = is_fitted ? gelu_and_slope(x).x : activate<kExact>(known, x, alpha);
        const Real slope = is_fitted ? gelu_and_slope(x).y : activation_slope<kExact>(known, x, alpha);
        gates[j] = kBackward ? gate_grads[j] * factor * slope : value * factor;
        ups[j] = up_grads[j] * value;
      }
    });

    // Store.
    if constexpr (kBackward) {
      if (is_interleaved) permute([](int j) { return j % 2 * N + j / 2; });
      Any::store(type, grad_gate, at * spread, gate_count, gates);
      Any::store(type, grad_up, at * spread, up_count, ups);
    } else {
      Any::store(type, out, at, count, gates);
    }
  }
}

MXP_KERNEL(forward_f32, GeneralGateParams, ROW_THREADS, 4) { gate<f32, false>(p, this_tile(first)); }
MXP_KERNEL(forward_f64, GeneralGateParams, ROW_THREADS, 1) { gate<f64, false>(p, this_tile(first)); }
MXP_KERNEL(backward_f32, GeneralGateParams, ROW_THREADS, 3) { gate<f32, true>(p, this_tile(first)); }
MXP_KERNEL(backward_f64, GeneralGateParams, ROW_THREADS, 1) { gate<f64, true>(p, this_tile(first)); }

}  // namespace mxp
