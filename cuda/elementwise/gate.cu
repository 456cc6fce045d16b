// out = silu(gate) * up, or gpt-oss's clamped variant on interleaved columns. Memory bounds the speed.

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
  const RowSlice<kVecSize<T>> lane(p.walk, tile);
  ptx::griddepcontrol_wait();
  const auto gate = lane.template load<T>(row_of<T>(p.gate, lane.row)),
             up = lane.template load<T>(row_of<T>(p.up, lane.row));
  lane.store(row_of<T>(p.out, lane.row),
             [&](int i, int j) { return gate.at[i].real(j) * sigmoid_for<T>(gate.at[i].real(j)) * up.at[i].real(j); });
}

template <class T>
__device__ __forceinline__ void gpt_oss(const GateParams &p, Tile tile) {
  using Real = RealOf<T>;
  constexpr int N = kVecSize<T>;
  constexpr Real kLimit = GPT_OSS_LIMIT, kAlpha = GPT_OSS_ALPHA;
  const RowSlice<N> lane(p.walk, tile);
  ptx::griddepcontrol_wait();
  Vec<T> pairs[RUNS_AT_ONCE][2];
#pragma unroll
  for (int i = 0; i < 2 * RUNS_AT_ONCE; ++i)
    pairs[i / 2][i % 2] = Vec<T>::load(row_of<T>(p.gate, lane.row) + 2 * (lane.col + i / 2 * lane.step) + i % 2 * N,
                                       2 * lane.count(i / 2) - i % 2 * N);
  lane.store(row_of<T>(p.out, lane.row), [&](int i, int j) {
    const Real gate = pairs[i][2 * j / N].real(2 * j % N), up = pairs[i][2 * j / N].real(2 * j % N + 1);
    // Not `fmin`, which would drop a NaN.
    const Real g = gate > kLimit ? kLimit : gate, u = up > kLimit ? kLimit : up < -kLimit ? -kLimit : up;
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
