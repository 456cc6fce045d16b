// The MoE combine: out[token] = the sum over its choices, in order and in f32, of weight * x[row], plus the addend. A
// row that x lacks is left out.
//
// A thread takes one vector of `out`, and has the loads for kChoices choices in flight.
//
// Bound by memory bandwidth, or when decoding by latency.

#include "params/routing.h"
#include "tile/flat.cuh"

namespace mxp {

template <class T, int kChoices>
__device__ __forceinline__ void combine(const CombineParams &p, Tile tile) {
  constexpr int N = kVecSize<T>;
  const auto [token, col, count] = FlatSlice<N>(p.walk.cols, tile);
  // The experts' weights have pushed the routing out of L2.
  if (token < p.walk.rows && col == 0 && p.k > 0) {
    ptx::prefetch_l2(p.pair_rows + token * p.k);
    if (p.weights) ptx::prefetch_l2(p.weights + token * p.k);
  }
  grid_dependency_sync(tile.pdl);
  if (token >= p.walk.rows) return;
  const Vec<T> addend = p.addend.base ? Vec<T>::load(row_of<T>(p.addend, token) + col, count) : Vec<T>{};
  float sums[N] = {};
#pragma unroll 1
  for (int64_t pair = token * p.k, end = pair + p.k; pair < end; pair += kChoices) {
    const int choices = min(end - pair, int64_t{kChoices});
    int rows[kChoices];
    float weights[kChoices];
    Vec<T> x[kChoices];
#pragma unroll
    for (int i = 0; i < kChoices; ++i) {
      rows[i] = i < choices ? p.pair_rows[pair + i] : -1;
      weights[i] = i < choices && p.weights ? p.weights[pair + i] : 1.0f;
    }
#pragma unroll
    for (int i = 0; i < kChoices; ++i) {
      if (rows[i] >= 0 && rows[i] < p.x_rows) {
        x[i] = Vec<T>::load(row_of<T>(p.x, rows[i]) + col, count);
      } else {
        weights[i] = 0;
      }
    }
#pragma unroll
    for (int i = 0; i < kChoices; ++i) {
      if (i == choices) break;
#pragma unroll
      for (int j = 0; j < N; ++j) sums[j] = fmaf(weights[i], x[i].real(j), sums[j]);
    }
  }
  Vec<T>::generate([&](int j) { return sums[j] + addend.real(j); }).store(row_of<T>(p.out, token) + col, count);
}

// Fewer choices leave registers for more blocks, and so for as many bytes in flight.
#define MXP_DEFINE(T, choices, blocks)                                          \
  MXP_KERNEL(combine_##choices##_##T, CombineParams, COMBINE_THREADS, blocks) { \
    combine<T, choices>(p, this_tile(first));                                   \
  }
MXP_FOR_FLOATS(MXP_DEFINE, 4, 8)
MXP_FOR_FLOATS(MXP_DEFINE, 8, 6)

}  // namespace mxp
