// y = softmax(scale * x) under a padding or a causal mask, and grad_x = scale * y * (grad_y - sum(grad_y * y)).
//
// A row belongs to one block (tile/rows.cuh has the layout), whose threads keep its first chunk in registers and read
// any others twice. They read no vector that the causal mask hides. A row has at most 2^30 columns.
//
// Bound by memory bandwidth.

#include "params/softmax.h"
#include "softmax/online.cuh"
#include "tile/rows.cuh"

namespace mxp {

// A vector's first `count` values, and then zeros.
template <class T>
__device__ __forceinline__ Vec<T> first_of(Vec<T> vec, int count) {
  if (count >= kVecSize<T>) return vec;
  const auto kept = [&](int word) {
    return __funnelshift_lc(~0u, 0, max(8 * int{sizeof(T)} * max(count, 0) - 32 * word, 0));
  };
  return {{vec.bits.x & kept(0), vec.bits.y & kept(1), vec.bits.z & kept(2), vec.bits.w & kept(3)}};
}

// A thread's vectors in a chunk of a row, as in `RowSlice`, where only the row's first columns are visible.
template <int N>
struct MaskedSlice {
  int64_t row;
  int col, step, cols, visible;

  __device__ __forceinline__ MaskedSlice(const Scores &scores, Tile tile) {
    const RowSlice<N> slice(scores.walk, tile);
    row = slice.row;
    col = slice.col;
    step = slice.step;
    cols = slice.cols;
    visible = max(slice.cols - (scores.causal ? scores.queries - 1 - row % scores.queries : 0), int64_t{0});
  }

  // The visible values from vector i's first on.
  __device__ __forceinline__ int seen(int i) const { return visible - col - i * step; }

  // The vector that the diagonal crosses is loaded whole.
  template <class T>
  __device__ __forceinline__ Vec<T, N> load(const T *from, int i) const {
    return Vec<T, N>::load(from + col + i * step, seen(i) > 0 ? cols - col - i * step : 0);
  }

  // Stores value(vector, index in it) where it is visible, and elsewhere 0.
  template <class T, class Value>
  __device__ __forceinline__ void store(T *to, Value value) const {
#pragma unroll
    for (int i = 0; i < VECS_PER_THREAD; ++i) {
      const Vec<T> vec = Vec<T>::generate([&](int j) { return value(i, j); });
      first_of(vec, seen(i)).store(to + col + i * step, cols - col - i * step);
    }
  }

  // Calls visit() at each visible chunk, from the last to the first, and at the first in any case.
  template <class Visit>
  __device__ __forceinline__ void for_each_backwards(Visit visit) {
    const int length = VECS_PER_THREAD * step;
    for (col += max(visible - 1 - col, 0) & -length;; col -= length) {
      visit();
      if (col < length) return;
    }
  }

  // Moves to the next chunk, if there is one.
  __device__ __forceinline__ bool advance() {
    col += VECS_PER_THREAD * step;
    return col < cols;
  }
};

template <class T>
__device__ __forceinline__ void forward(const SoftmaxParams &p, Tile tile) {
  constexpr int N = kVecSize<T>;
  MaskedSlice<N> slice(p.scores, tile);
  const uint8_t *mask = p.mask;
  if (p.mask) {
    const int64_t matrix = slice.row / p.scores.queries, sequence = matrix / p.scores.heads;
    mask += sequence * p.mask_strides[0] + (matrix - sequence * p.scores.heads) * p.mask_strides[1] +
            (slice.row - matrix * p.scores.queries) * p.mask_strides[2];
  }
  float z[VECS_PER_THREAD * N];
  const auto load = [&] {
    Vec<T> x[VECS_PER_THREAD];
    Vec<uint8_t, N> bytes[VECS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < VECS_PER_THREAD; ++i) {
      x[i] = slice.load(row_of<T>(p.x, slice.row), i);
      if (p.mask) bytes[i] = slice.load(mask, i);
    }
#pragma unroll
    for (int i = 0; i < VECS_PER_THREAD; ++i) {
#pragma unroll
      for (int j = 0; j < N; ++j)
        z[i * N + j] = bytes[i][j] == 1 ? MASKED_SCORE : __fmul_rn(p.scores.scale, x[i].real(j));
      if (slice.seen(i) >= N) continue;
#pragma unroll
      for (int j = 0; j < N; ++j) z[i * N + j] = j < slice.seen(i) ? z[i * N + j] : -INFINITY;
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
    slice.store(row_of<T>(p.y, slice.row), [&](int i, int j) { return z[i * N + j] * factor; });
    if (!slice.advance()) return;
    load();
#pragma unroll
    for (float &value : z) value = own.exp(value);
  }
}

template <class T>
__device__ __forceinline__ void backward(const SoftmaxBackwardParams &p, Tile tile) {
  constexpr int N = kVecSize<T>;
  MaskedSlice<N> slice(p.scores, tile);
  typename RowSlice<N>::template Vecs<T> y, grad_y;
  const auto load = [&] {
#pragma unroll
    for (int i = 0; i < VECS_PER_THREAD; ++i) {
      y.at[i] = slice.load(row_of<T>(p.y, slice.row), i);
      grad_y.at[i] = slice.load(row_of<T>(p.grad_y, slice.row), i);
    }
  };
  grid_dependency_sync(tile.pdl);

  float dot = 0;
  slice.for_each_backwards([&] {
    load();
#pragma unroll
    for (int i = 0; i < VECS_PER_THREAD; ++i) {
      y.at[i] = first_of(y.at[i], slice.seen(i));
      grad_y.at[i] = first_of(grad_y.at[i], slice.seen(i));
#pragma unroll
      for (int j = 0; j < N; ++j) dot = fmaf(grad_y.at[i].real(j), y.at[i].real(j), dot);
    }
  });
  dot = row_reduce_sum<true>(p.scores.walk.lane_shift, dot);

  y.keep_narrow();
  grad_y.keep_narrow();
  for (;;) {
    slice.store(row_of<T>(p.grad_x, slice.row),
                [&](int i, int j) { return p.scores.scale * y.at[i].real(j) * (grad_y.at[i].real(j) - dot); });
    if (!slice.advance()) return;
    load();
  }
}

#define MXP_DEFINE(T, name, Params) \
  MXP_KERNEL(name##_##T, Params, MAX_ROW_THREADS, 2) { name<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, forward, SoftmaxParams)
MXP_FOR_FLOATS(MXP_DEFINE, backward, SoftmaxBackwardParams)

}  // namespace mxp
