// The scaled softmax and its backward pass, as in vectors.cu, for rows of any length and alignment.
//
// A row's threads take turns with its values, kAtOnce each at a time, and read it twice.
//
// Bound by the rate of instructions.

#include "softmax/online.cuh"
#include "softmax/scores.cuh"

namespace mxp {

constexpr int kAtOnce = 4;

struct Columns {
  int64_t row, cols, visible;
  int lanes;

  // A thread past the last row has no columns.
  __device__ __forceinline__ Columns(const Scores &scores, Tile tile) : lanes(1 << scores.walk.lane_shift) {
    row = tile.x * (blockDim.x >> scores.walk.lane_shift) + (threadIdx.x >> scores.walk.lane_shift);
    cols = row < scores.walk.rows ? scores.walk.cols : 0;
    visible = cols - static_cast<int64_t>(hidden_keys<uint64_t>(scores, row));
  }

  // Calls visit(first column, values), where each is value(column), or `hidden`.
  template <class Value, class Visit>
  __device__ __forceinline__ void for_each(int64_t end, float hidden, Value value, Visit visit) const {
#pragma unroll 1
    for (int64_t col = threadIdx.x & (lanes - 1); col < end; col += kAtOnce * lanes) {
      float values[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) values[i] = col + i * lanes < visible ? value(col + i * lanes) : hidden;
      visit(col, values);
    }
  }

  // Stores value(column) where it is visible, and elsewhere 0.
  template <class T, class Value>
  __device__ __forceinline__ void store(T *to, Value value) const {
    for_each(cols, 0, value, [&](int64_t col, float (&values)[kAtOnce]) {
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (col + i * lanes < cols) to[col + i * lanes] = narrow<T>(values[i]);
      }
    });
  }
};

template <class T>
__device__ __forceinline__ void forward(const SoftmaxParams &p, Tile tile) {
  const Columns columns(p.scores, tile);
  const T *x = row_of<T>(p.x, columns.row);
  const uint8_t *mask = p.mask ? mask_of<uint64_t>(p, columns.row) : nullptr;
  const auto score = [&](int64_t col) {
    const float scaled = __fmul_rn(p.scores.scale, widen(x[col]));
    return p.mask && mask[col] == 1 ? MASKED_SCORE : scaled;
  };
  grid_dependency_sync(tile.pdl);
  OnlineSoftmax softmax;
  columns.for_each(columns.visible, -INFINITY, score, [&](int64_t, float (&scores)[kAtOnce]) { softmax.add(scores); });
  softmax =
      row_reduce<true>(p.scores.walk.lane_shift, softmax, [](OnlineSoftmax a, OnlineSoftmax b) { return a.merged(b); });
  const float inverse = softmax.sum == 0 ? 0.0f : 1 / softmax.sum;
  columns.store(row_of<T>(p.y, columns.row), [&](int64_t col) { return softmax.exp(score(col)) * inverse; });
}

template <class T>
__device__ __forceinline__ void backward(const SoftmaxBackwardParams &p, Tile tile) {
  const Columns columns(p.scores, tile);
  const T *y = row_of<T>(p.y, columns.row), *grad_y = row_of<T>(p.grad_y, columns.row);
  grid_dependency_sync(tile.pdl);
  float dot = 0;
  columns.for_each(
      columns.visible, 0, [&](int64_t col) { return widen(grad_y[col]) * widen(y[col]); },
      [&](int64_t, float (&terms)[kAtOnce]) {
#pragma unroll
        for (float term : terms) dot += term;
      });
  dot = row_reduce_sum<true>(p.scores.walk.lane_shift, dot);
  columns.store(row_of<T>(p.grad_x, columns.row),
                [&](int64_t col) { return p.scores.scale * widen(y[col]) * (widen(grad_y[col]) - dot); });
}

#define MXP_DEFINE(T, name, Params) \
  MXP_KERNEL(name##_##T, Params, MAX_ROW_THREADS, 2) { name<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, forward, SoftmaxParams)
MXP_FOR_FLOATS(MXP_DEFINE, backward, SoftmaxBackwardParams)

}  // namespace mxp
