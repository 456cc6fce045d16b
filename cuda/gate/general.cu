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

  // Where this thread's first values are. An interleaved row's take two adjacent vectors, in the place of gate's and up's.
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
    Real gates[N], ups[N], slopes[N];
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

    // Activate.
    with_activation(p.gating.activation, [&](Activation known) {
#pragma unroll
      for (int j = 0; j < N; ++j) {
        const Real slope = activation_slope<kExact>(known, limited(p.gating, gates[j]), Real(p.gating.alpha));
        if (kBackward) slopes[j] = gates[j] > p.gating.limit ? 0 : slope;
        gates[j] = gate_factor<kExact>(p.gating, known, gates[j]);
      }
    });
    const auto other_factor = [&](int j) { return p.layout == Up::Absent ? 1 : up_factor(p.gating, ups[j]); };

    // Multiply and store. The results take their inputs' registers.
    if constexpr (kBackward) {
      Real grads[N];
      grad_vec.widen(type, grads);
#pragma unroll
      for (int j = 0; j < N; ++j) {
        const Real up_grad = fabs(ups[j]) > p.gating.limit ? 0 : grads[j] * gates[j];
        gates[j] = grads[j] * other_factor(j) * slopes[j];
        ups[j] = up_grad;
      }
      if (is_interleaved) permute([](int j) { return j % 2 * N + j / 2; });
      Any::store(type, grad_gate, at * spread, gate_count, gates);
      Any::store(type, grad_up, at * spread, up_count, ups);
    } else {
#pragma unroll
      for (int j = 0; j < N; ++j) gates[j] *= other_factor(j);
      Any::store(type, out, at, count, gates);
    }
  }
}

#define MXP_DEFINE(Real, blocks)                                                                                     \
  MXP_KERNEL(forward_##Real, GeneralGateParams, ROW_THREADS, blocks) { gate<Real, false>(p, this_tile(first)); } \
  MXP_KERNEL(backward_##Real, GeneralGateParams, ROW_THREADS, blocks) { gate<Real, true>(p, this_tile(first)); }
MXP_DEFINE(f32, 4)
MXP_DEFINE(f64, 1)

}  // namespace mxp
