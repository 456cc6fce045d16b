// The commonest gates: out = silu(gate) * up, and on interleaved columns that with any alpha, limit and offset.
//
// Threads walk `out` as in tile/rows.cuh. Bound by memory bandwidth.

#include "params/gate.h"
#include "tile/activation.cuh"
#include "tile/rows.cuh"

namespace mxp {

template <class T>
__device__ __forceinline__ void apart(const GateParams &p, Tile tile) {
  const RowSlice<kVecSize<T>> slice(p.walk, tile);
  grid_dependency_sync(tile.pdl);
  const auto gate = slice.template load<T>(row_of<T>(p.gate, slice.row));
  const auto up = slice.template load<T>(row_of<T>(p.up, slice.row));
  slice.store(row_of<T>(p.out, slice.row), [&](int i, int j) {
    return activate<kNeedsExact<T>>(Activation::Silu, gate.at[i].real(j)) * up.at[i].real(j);
  });
}

template <class T>
__device__ __forceinline__ void interleaved(const GateParams &p, Tile tile) {
  using Real = RealOf<T>;
  constexpr int N = kVecSize<T>;
  const RowSlice<N> slice(p.walk, tile);
  grid_dependency_sync(tile.pdl);
  Vec<T> pairs[VECS_PER_THREAD][2];
#pragma unroll
  for (int i = 0; i < 2 * VECS_PER_THREAD; ++i)
    pairs[i / 2][i % 2] = Vec<T>::load(row_of<T>(p.gate, slice.row) + 2 * (slice.col + i / 2 * slice.step) + i % 2 * N,
                                       2 * slice.count(i / 2) - i % 2 * N);
  slice.store(row_of<T>(p.out, slice.row), [&](int i, int j) {
    const Real gate = pairs[i][2 * j / N].real(2 * j % N);
    const Real up = pairs[i][2 * j / N].real(2 * j % N + 1);
    return gate_factor<kNeedsExact<T>>(p.gating, Activation::Silu, gate) * up_factor(p.gating, up);
  });
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, GateParams, ROW_THREADS, 1) { name<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, apart)
MXP_FOR_FLOATS(MXP_DEFINE, interleaved)
MXP_DEFINE(f64, apart)
MXP_DEFINE(f64, interleaved)

}  // namespace mxp
