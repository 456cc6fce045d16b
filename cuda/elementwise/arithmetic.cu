// out = scale * activation(x) * factor + addend, on operands whose types and broadcasting it learns at run time.
//
// A thread takes ELEMENTWISE_VALUES adjacent values of one row, and loads all its operands before it widens any.
//
// Bound by memory bandwidth, or when decoding by latency.

#include "params/elementwise.h"
#include "tile/activation.cuh"
#include "tile/any_vec.cuh"
#include "tile/flat.cuh"

namespace mxp {

constexpr int N = ELEMENTWISE_VALUES;

using Values = AnyVec<float, N>;

// A column that is broadcast is loaded once, and `widen` repeats it.
__device__ __forceinline__ Values load(const Operand &from, int64_t row, int64_t col, int count) {
  if (!from.rows.base) return {};
  return Values::load(from.dtype, from.rows.base, row * from.rows.stride + col * from.step, from.step ? count : 1);
}

__device__ __forceinline__ void widen(const Operand &from, const Values &loaded, float (&values)[N]) {
  loaded.widen(from.dtype, values);
  if (from.step) return;
#pragma unroll
  for (float &value : values) value = values[0];
}

MXP_KERNEL(elementwise, ElementwiseParams, ELEMENTWISE_THREADS, 5) {
  const auto [row, col, count] = FlatSlice<N>(p.cols, this_tile(first));
  grid_dependency_sync(first.pdl);
  if (row >= p.rows) return;
  const Values x = load(p.x, row, col, count);
  const Values factor = load(p.factor, row, col, count);
  const Values addend = load(p.addend, row, col, count);

  float values[N], others[N];
  widen(p.x, x, values);
  const auto activate_all = [&](Activation known) {
#pragma unroll
    for (float &value : values) value = activate<true>(known, value);
  };
  // The sigmoid gates whole activations in some models, so its loop holds no choice.
  if (p.activation != Activation::Identity)
    p.activation == Activation::Sigmoid ? activate_all(Activation::Sigmoid) : activate_all(p.activation);
#pragma unroll
  for (float &value : values) value = __fmul_rn(p.scale, value);
  if (p.factor.rows.base) {
    widen(p.factor, factor, others);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = __fmul_rn(values[i], others[i]);
  }
  if (p.addend.rows.base) {
    widen(p.addend, addend, others);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] += others[i];
  }

  Values::store(p.out.dtype, p.out.rows.base, row * p.out.rows.stride + col, count, values);
}

}  // namespace mxp
