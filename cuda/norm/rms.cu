// RMSNorm in one type, y = x * rsqrt(mean(x^2) + eps) * (weight + offset). With a residual, first sum = residual + x,
// and that takes x's place. Each head counts as a row.
//
// A row belongs to one block (tile/rows.cuh has the layout), whose threads keep its first chunk in registers and read
// any others twice.
//
// Bound by memory bandwidth.

#include "norm/operand.cuh"
#include "tile/rows.cuh"

namespace mxp {

template <class T>
__device__ __forceinline__ void normalize(const Walk &walk, const RmsParams &p, Tile tile) {
  using Real = RealOf<T>;
  using Slice = RowSlice<kVecSize<T>>;
  const Slice first(walk, tile);
  const Head head(p.norm, first.row);
  const T *x = head.template of<T>(p.norm.x), *residual = head.template of<T>(p.residual);
  const T *weight = reinterpret_cast<const T *>(p.norm.weight.base);
  T *sum = head.template of<T>(p.sum), *y = head.template of<T>(p.y);
  prefetch_weight<Real>(p.norm, p.norm.weight);
  grid_dependency_sync(tile.pdl);

  // First pass: the sum of squares. It goes from the last chunk to the first, which is then still in registers.
  const int64_t length = int64_t{VECS_PER_THREAD} * first.step;
  Slice chunk = first;
  while (chunk.col + length < chunk.cols) chunk = chunk.next_chunk();
  typename Slice::template Vecs<T> values;
  Real squares = 0;
  for (;; chunk.col -= length) {
    values = chunk.load(x);
    if (p.residual.base) {
      const auto added = chunk.template load<T>(residual);
#pragma unroll
      for (int i = 0; i < VECS_PER_THREAD; ++i) {
        values.at[i] = Vec<T>::generate([&](int j) { return values.at[i].real(j) + added.at[i].real(j); });
        chunk.store(sum, i, values.at[i]);
      }
    }
    chunk.for_each([&](int i, int j) { squares = fma(values.at[i].real(j), values.at[i].real(j), squares); });
    if (chunk.col == first.col) break;
  }
  const Real scale =
      rsqrt(row_reduce_sum(walk.lane_shift, squares) / static_cast<Real>(walk.cols) + static_cast<Real>(p.norm.eps));

  // Second pass: scale and store.
  const Real offset = weight ? p.norm.weight_offset : 1;
  values.keep_narrow();
  for (;;) {
#pragma unroll
    for (int i = 0; i < VECS_PER_THREAD; ++i) {
      const Vec<T> weights = weight ? chunk.load(weight, i) : Vec<T>{};
      chunk.store(y, i, Vec<T>::generate([&](int j) { return values.at[i].real(j) * scale * (weights.real(j) + offset); }));
    }
    chunk = chunk.next_chunk();
    if (chunk.col >= chunk.cols) return;
    values = chunk.template load<T>(p.residual.base ? sum : x);
  }
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, RmsWalkParams, MAX_ROW_THREADS, sizeof(T) < 8 ? 2 : 1) { normalize<T>(p.walk, p.rms, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, rms)
MXP_DEFINE(f64, rms)

}  // namespace mxp
