// Each row's largest value and its index. Ties go to the lowest index, and NaN ranks below every number.
//
// A row belongs to one block (tile/rows.cuh has the layout). Bound by memory bandwidth.

#include "params/routing.h"
#include "tile/logits.cuh"
#include "tile/rows.cuh"

namespace mxp {

template <class T>
__device__ __forceinline__ void argmax(const ArgmaxParams &p, Tile tile) {
  using Slice = RowSlice<kVecSize<T>>;
  const Slice first(p.walk, tile);
  const T *x = row_of<T>(p.x, first.row);
  grid_dependency_sync(tile.pdl);

  // A thread meets its indices in order. It starts from NaN, which any number replaces.
  float most = NAN;
  uint32_t at = first.col;
#pragma unroll 1
  for (Slice chunk = first; chunk.col < chunk.cols; chunk = chunk.next_chunk()) {
    const auto vecs = chunk.load(x);
    chunk.for_each_inside([&](int i, int j) {
      const float value = vecs.at[i].real(j);
      if (!(value <= most) && value == value) {
        most = value;
        at = static_cast<uint32_t>(chunk.col) + i * chunk.step + j;
      }
    });
  }
  const auto larger = [](uint64_t a, uint64_t b) { return max(a, b); };
  const uint32_t index = index_of(row_reduce<true>(p.walk.lane_shift, rank_of(most, at), larger));
  if (!first.is_first()) return;
  p.indices[first.row] = index;
  if (p.values) reinterpret_cast<T *>(p.values)[first.row] = x[index];
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, ArgmaxParams, MAX_ROW_THREADS, 1) { argmax<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, argmax)

}  // namespace mxp
