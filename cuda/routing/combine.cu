// out[token] = the sum over its choices, in order, of weight * x[row], in f32. A row that x lacks is left out. Memory
// bounds the speed.

#include "params/routing.h"
#include "tile/rows.cuh"

namespace mxp {

template <class T>
__device__ __forceinline__ void combine(const CombineParams &p, Tile tile) {
  const RowSlice<kVecSize<T>> lane(p.walk, tile);
  ptx::griddepcontrol_wait();
  if (lane.cols == 0) return;
  float sums[RUNS_AT_ONCE][kVecSize<T>] = {};
  for (int64_t pair = lane.row * p.k; pair < (lane.row + 1) * p.k; ++pair) {
    const int64_t row = p.pair_rows[pair];
    const float weight = p.weights ? p.weights[pair] : 1.0f;
    if (row < 0 || row >= p.x_rows) continue;
    const auto x = lane.template load<T>(row_of<T>(p.x, row));
    lane.for_each([&](int i, int j) { sums[i][j] = fmaf(weight, x.at[i].real(j), sums[i][j]); });
  }
  lane.store(row_of<T>(p.out, lane.row), [&](int i, int j) { return sums[i][j]; });
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, CombineParams, ROW_THREADS, 1) { combine<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, combine)

}  // namespace mxp
