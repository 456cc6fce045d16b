// out = scale * activation(x) * factor + addend, on operands whose types and broadcasting it learns at run time.
//
// A thread takes ELEMENTWISE_VALUES adjacent values of one row, and loads all its operands before it widens any.
//
// Bound by memory bandwidth, or when decoding by latency.

#include "params/elementwise.h"
#include "tile/activation.cuh"
#include "tile/flat.cuh"

namespace mxp {

constexpr int N = ELEMENTWISE_VALUES;

// A thread's values of one input, as they are stored.
struct Loaded {
  // The second is for f32.
  uint4 bits[2] = {};

  __device__ __forceinline__ Loaded(const Operand &from, int64_t row, int64_t col, int count) {
    if (!from.rows.base) return;
    col *= from.step;
    if (from.dtype == DType::F32) {
      const float *at = row_of<float>(from.rows, row) + col;
      bits[0] = Vec<f32>::load(at, from.step ? count : 1).bits;
      if (from.step) bits[1] = Vec<f32>::load(at + N / 2, count - N / 2).bits;
    } else {
      bits[0] = Vec<uint16_t>::load(row_of<uint16_t>(from.rows, row) + col, from.step ? count : 1).bits;
    }
  }

  __device__ __forceinline__ void widen(const Operand &from, float (&values)[N]) const {
    if (from.dtype == DType::F32) {
      unpack_vec<f32>(bits[0], values);
      unpack_vec<f32>(bits[1], values + N / 2);
    } else {
      from.dtype == DType::F16 ? unpack_vec<f16>(bits[0], values) : unpack_vec<bf16>(bits[0], values);
    }
    if (from.step) return;
#pragma unroll
    for (float &value : values) value = values[0];
  }
};

MXP_KERNEL(elementwise, ElementwiseParams, ELEMENTWISE_THREADS, 5) {
  const auto [row, col, count] = FlatSlice<N>(p.cols, this_tile(first));
  grid_dependency_sync(first.pdl);
  if (row >= p.rows) return;
  const Loaded x(p.x, row, col, count), factor(p.factor, row, col, count), addend(p.addend, row, col, count);

  float values[N], others[N];
  x.widen(p.x, values);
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
    factor.widen(p.factor, others);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = __fmul_rn(values[i], others[i]);
  }
  if (p.addend.rows.base) {
    addend.widen(p.addend, others);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] += others[i];
  }

  if (p.out.dtype == DType::F32) {
    float *to = row_of<float>(p.out.rows, row) + col;
    Vec<f32>{pack_vec<f32>(values)}.store(to, count);
    Vec<f32>{pack_vec<f32>(values + N / 2)}.store(to + N / 2, count - N / 2);
  } else {
    const Vec<uint16_t> packed = {p.out.dtype == DType::F16 ? pack_vec<f16>(values) : pack_vec<bf16>(values)};
    packed.store(row_of<uint16_t>(p.out.rows, row) + col, count);
  }
}

}  // namespace mxp
