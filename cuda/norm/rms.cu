// y = x * rsqrt(mean(x^2) + eps) * weight, where x may first be added into a residual and replaced by that.
//
// A row belongs to one block, whose threads keep its first chunk in registers and read any others twice. Memory bounds
// the speed.

#include "params/norm.h"
#include "tile/rows.cuh"

namespace mxp {

template <class T>
__device__ __forceinline__ void normalize(const RmsParams &p, Tile tile) {
  using Real = RealOf<T>;
  using Chunk = RowSlice<kVecSize<T>>;
  const Chunk first(p.walk, tile);
  const T *x = row_of<T>(p.x, first.row), *weight = reinterpret_cast<const T *>(p.weight);
  T *residual = row_of<T>(p.residual, first.row), *y = row_of<T>(p.y, first.row);
  ptx::griddepcontrol_wait();

  // The chunks go from the last to the first, so that it is still there afterwards.
  const int64_t length = int64_t{RUNS_AT_ONCE} * first.step;
  Chunk chunk = first;
  while (chunk.col + length < chunk.cols) chunk = chunk.next_chunk();
  typename Chunk::template Vecs<T> values;
  Real squares = 0;
  for (;; chunk.col -= length) {
    values = chunk.load(x);
    if (p.residual.base) {
      const auto added = chunk.template load<T>(residual);
#pragma unroll
      for (int i = 0; i < RUNS_AT_ONCE; ++i) {
        values.at[i] = Vec<T>::generate([&](int j) { return values.at[i].real(j) + added.at[i].real(j); });
        chunk.store(residual, i, values.at[i]);
      }
    }
    chunk.for_each([&](int i, int j) { squares = fma(values.at[i].real(j), values.at[i].real(j), squares); });
    if (chunk.col == first.col) break;
  }
  const Real scale =
      rsqrt(row_sum(p.walk.lane_shift, squares) / static_cast<Real>(p.walk.cols) + static_cast<Real>(p.eps));
  for (values.keep_narrow();;) {
#pragma unroll
    for (int i = 0; i < RUNS_AT_ONCE; ++i) {
      const Vec<T> weights = weight ? chunk.load(weight, i) : Vec<T>::generate([](int) { return 1.0f; });
      chunk.store(y, i, Vec<T>::generate([&](int j) { return values.at[i].real(j) * scale * weights.real(j); }));
    }
    if ((chunk = chunk.next_chunk()).col >= chunk.cols) return;
    values = chunk.template load<T>(p.residual.base ? residual : x);
  }
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, RmsParams, MOST_ROW_THREADS, sizeof(T) < 8 ? 2 : 1) { normalize<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, rms)
MXP_DEFINE(f64, rms)

}  // namespace mxp
