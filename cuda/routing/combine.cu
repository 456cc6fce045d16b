// The MoE combine: out[token] = the sum over its choices, in order and in f32, of weight * x[row]. A row that x lacks
// is left out.
//
// Threads walk `out` as in tile/rows.cuh. Bound by memory bandwidth.

#include "params/routing.h"
#include "tile/rows.cuh"

namespace mxp {

template <class T>
__device__ __forceinline__ void combine(const CombineParams &p, Tile tile) {
  const RowSlice<kVecSize<T>> slice(p.walk, tile);
  grid_dependency_sync(tile.pdl);
  if (slice.cols == 0) return;
  float acc[VECS_PER_THREAD][kVecSize<T>] = {};
  for (int64_t pair = slice.row * p.k; pair < (slice.row + 1) * p.k; ++pair) {
    const int64_t row = p.pair_rows[pair];
    const float weight = p.weights ? p.weights[pair] : 1.0f;
    if (row < 0 || row >= p.x_rows) continue;
    const auto x = slice.template load<T>(row_of<T>(p.x, row));
    slice.for_each([&](int i, int j) { acc[i][j] = fmaf(weight, x.at[i].real(j), acc[i][j]); });
  }
  slice.store(row_of<T>(p.out, slice.row), [&](int i, int j) { return acc[i][j]; });
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, CombineParams, ROW_THREADS, 3) { combine<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, combine)

}  // namespace mxp
