// SwiGLU: out = silu(gate) * up, or gpt-oss's clamped variant on interleaved columns.
//
// Threads walk `out` as in tile/rows.cuh. Bound by memory bandwidth.

#include "params/elementwise.h"
#include "tile/rows.cuh"

namespace mxp {

// The approximation's error is far below a 16-bit output's last place.
template <class T>
__device__ __forceinline__ RealOf<T> sigmoid_for(RealOf<T> x) {
  if constexpr (sizeof(T) == 2) return sigmoid(x);
  return 1 / (1 + exp(-x));
}

template <class T>
__device__ __forceinline__ void silu(const GateParams &p, Tile tile) {
  const RowSlice<kVecSize<T>> slice(p.walk, tile);
  ptx::griddepcontrol_wait();
  const auto gate = slice.template load<T>(row_of<T>(p.gate, slice.row));
  const auto up = slice.template load<T>(row_of<T>(p.up, slice.row));
  slice.store(row_of<T>(p.out, slice.row),
              [&](int i, int j) { return gate.at[i].real(j) * sigmoid_for<T>(gate.at[i].real(j)) * up.at[i].real(j); });
}

template <class T>
__device__ __forceinline__ void gpt_oss(const GateParams &p, Tile tile) {
  using Real = RealOf<T>;
  constexpr int N = kVecSize<T>;
  constexpr Real kLimit = GPT_OSS_LIMIT, kAlpha = GPT_OSS_ALPHA;
  const RowSlice<N> slice(p.walk, tile);
  ptx::griddepcontrol_wait();
  Vec<T> pairs[VECS_PER_THREAD][2];
#pragma unroll
  for (int i = 0; i < 2 * VECS_PER_THREAD; ++i)
    pairs[i / 2][i % 2] = Vec<T>::load(row_of<T>(p.gate, slice.row) + 2 * (slice.col + i / 2 * slice.step) + i % 2 * N,
                                       2 * slice.count(i / 2) - i % 2 * N);
  slice.store(row_of<T>(p.out, slice.row), [&](int i, int j) {
    const Real gate = pairs[i][2 * j / N].real(2 * j % N);
    const Real up = pairs[i][2 * j / N].real(2 * j % N + 1);
    // Not `fmin`, which would drop a NaN.
    const Real g = gate > kLimit ? kLimit : gate;
    const Real u = up > kLimit ? kLimit : up < -kLimit ? -kLimit : up;
    return g * sigmoid_for<T>(kAlpha * g) * (u + 1);
  });
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, GateParams, ROW_THREADS, 1) { name<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, silu)
MXP_FOR_FLOATS(MXP_DEFINE, gpt_oss)
MXP_DEFINE(f64, silu)
MXP_DEFINE(f64, gpt_oss)

}  // namespace mxp
