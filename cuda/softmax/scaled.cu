// y = softmax(scale * x) under a padding or a causal mask, and grad_x = scale * y * (grad_y - sum(grad_y * y)).
//
// A row belongs to one block (tile/rows.cuh has the layout), whose threads keep its first chunk in registers and read any
// others twice. They read no vector that the causal mask hides.
//
// Bound by memory bandwidth.

#include "params/softmax.h"
#include "softmax/online.cuh"
#include "tile/rows.cuh"

namespace mxp {

// A thread's place in a row, of whose columns only the first are visible.
template <int N>
struct MaskedSlice {
  RowSlice<N> all;
  int64_t visible;

  __device__ __forceinline__ MaskedSlice(const Scores &scores, Tile tile) : all(scores.walk, tile) {
    visible = all.cols - (scores.causal ? scores.queries - 1 - all.row % scores.queries : 0);
  }

  __device__ __forceinline__ RowSlice<N> up_to(int64_t cols) const {
    RowSlice<N> part = all;
    part.cols = cols;
    return part;
  }

  __device__ __forceinline__ bool sees(int i, int j) const { return j < up_to(visible).count(i); }

  // The vector that the diagonal crosses is loaded whole.
  template <class T>
  __device__ __forceinline__ auto load(const T *from) const {
    return up_to(min(all.cols, (visible + N - 1) & -N)).load(from);
  }

  // Calls visit() at each visible chunk, from the last to the first, and at the first in any case.
  template <class Visit>
  __device__ __forceinline__ void for_each_backwards(Visit visit) {
    const int64_t first = all.col, length = VECS_PER_THREAD * all.step;
    while (all.col + length < visible) all.col += length;
    for (;; all.col -= length) {
      visit();
      if (all.col == first) return;
    }
  }

  // Moves to the next chunk, if there is one.
  __device__ __forceinline__ bool advance() {
    all = all.next_chunk();
    return all.col < all.cols;
  }
};

template <class T>
__device__ __forceinline__ void forward(const SoftmaxParams &p, Tile tile) {
  constexpr int N = kVecSize<T>;
  MaskedSlice<N> slice(p.scores, tile);
  const int64_t row = slice.all.row;
  const uint8_t *mask = p.mask;
  if (p.mask) {
    const int64_t matrix = row / p.scores.queries, sequence = matrix / p.scores.heads;
    mask += sequence * p.mask_strides[0] + (matrix - sequence * p.scores.heads) * p.mask_strides[1] +
            (row - matrix * p.scores.queries) * p.mask_strides[2];
  }
  float z[VECS_PER_THREAD * N];
  const auto load = [&] {
    const auto x = slice.load(row_of<T>(p.x, row));
    const auto bytes = p.mask ? slice.load(mask) : decltype(slice.load(mask)){};
#pragma unroll
    for (int i = 0; i < VECS_PER_THREAD; ++i) {
#pragma unroll
      for (int j = 0; j < N; ++j)
        z[i * N + j] = bytes.at[i][j] == 1 ? MASKED_SCORE : __fmul_rn(p.scores.scale, x.at[i].real(j));
      if (slice.sees(i, N - 1)) continue;
#pragma unroll
      for (int j = 0; j < N; ++j) z[i * N + j] = slice.sees(i, j) ? z[i * N + j] : -INFINITY;
    }
  };
  grid_dependency_sync(tile.pdl);

  OnlineSoftmax own;
  slice.for_each_backwards([&] {
    load();
    own.add(z);
  });
  const auto merge = [](OnlineSoftmax a, OnlineSoftmax b) { return a.merged(b); };
  const OnlineSoftmax whole = row_reduce<true>(p.scores.walk.lane_shift, own, merge);

  const float factor = whole.sum == 0 ? 0.0f : whole.exp(own.max) / whole.sum;
  for (;;) {
    // A NaN in the row does not reach the hidden keys.
    slice.all.store(row_of<T>(p.y, row), [&](int i, int j) { return slice.sees(i, j) ? z[i * N + j] * factor : 0.0f; });
    if (!slice.advance()) return;
    load();
#pragma unroll
    for (float &value : z) value = own.exp(value);
  }
}

template <class T>
__device__ __forceinline__ void backward(const SoftmaxBackwardParams &p, Tile tile) {
  MaskedSlice<kVecSize<T>> slice(p.scores, tile);
  const int64_t row = slice.all.row;
  typename RowSlice<kVecSize<T>>::template Vecs<T> y, grad_y;
  const auto load = [&] {
    y = slice.load(row_of<T>(p.y, row));
    grad_y = slice.load(row_of<T>(p.grad_y, row));
  };
  grid_dependency_sync(tile.pdl);

  float dot = 0;
  slice.for_each_backwards([&] {
    load();
    slice.all.for_each([&](int i, int j) {
      if (slice.sees(i, j)) dot = fmaf(grad_y.at[i].real(j), y.at[i].real(j), dot);
    });
  });
  dot = row_reduce_sum<true>(p.scores.walk.lane_shift, dot);

  y.keep_narrow();
  grad_y.keep_narrow();
  for (;;) {
    slice.all.store(row_of<T>(p.grad_x, row), [&](int i, int j) {
      return slice.sees(i, j) ? p.scores.scale * y.at[i].real(j) * (grad_y.at[i].real(j) - dot) : 0.0f;
    });
    if (!slice.advance()) return;
    load();
  }
}

#define MXP_DEFINE(T, name, Params) \
  MXP_KERNEL(name##_##T, Params, MAX_ROW_THREADS, 2) { name<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, forward, SoftmaxParams)
MXP_FOR_FLOATS(MXP_DEFINE, backward, SoftmaxBackwardParams)

}  // namespace mxp
