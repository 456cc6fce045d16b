// y = softmax(scale * x) under a padding or a causal mask, and grad_x = scale * y * (grad_y - sum(grad_y * y)).
//
// Threads keep a row in registers (tile/rows.cuh has the layout), and neither load nor compute a vector that the causal
// mask hides. The planner guarantees that a row is one chunk of whole, aligned vectors, and that there are under 2^31.
//
// Bound by memory bandwidth, though not far from the rate of instructions.

#include "softmax/scores.cuh"
#include "tile/logits.cuh"

namespace mxp {

// A thread's vectors of N values.
template <int N>
struct ScoreSlice {
  uint32_t row;
  int col, step, cols, visible;

  // A thread past the last row has no columns.
  __device__ __forceinline__ ScoreSlice(const Scores &scores, Tile tile) : step(N << scores.walk.lane_shift) {
    const int shift = scores.walk.lane_shift;
    row = static_cast<uint32_t>(tile.x) * (blockDim.x >> shift) + (threadIdx.x >> shift);
    col = N * threadIdx.x & (step - 1);
    cols = row < static_cast<uint32_t>(scores.walk.rows) ? scores.walk.cols : 0;
    visible = max(cols - static_cast<int>(hidden_keys(scores, row)), 0);
  }

  // The visible values from vector i's first on.
  __device__ __forceinline__ int seen(int i) const { return visible - col - i * step; }

  // Calls visit(vector) for those with a visible value.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < VECS_PER_THREAD; ++i) {
      if (seen(i) > 0) visit(i);
    }
  }

  template <class T>
  __device__ __forceinline__ void load(const T *from, Vec<T, N> (&vecs)[VECS_PER_THREAD]) const {
    for_each([&](int i) { vecs[i] = Vec<T, N>::load_aligned(from + col + i * step); });
  }

  // Vector i with zeros for its hidden values.
  template <class T>
  __device__ __forceinline__ Vec<T> masked(int i, Vec<T> vec) const {
    if (seen(i) >= N) return vec;
    const auto kept = [&](int word) {
      return __funnelshift_lc(~0u, 0, max(8 * int{sizeof(T)} * seen(i) - 32 * word, 0));
    };
    return {{vec.bits.x & kept(0), vec.bits.y & kept(1), vec.bits.z & kept(2), vec.bits.w & kept(3)}};
  }

  // Stores value(vector, index in it) where it is visible, and elsewhere 0.
  template <class T, class Value>
  __device__ __forceinline__ void store(T *to, Value value) const {
#pragma unroll
    for (int i = 0; i < VECS_PER_THREAD; ++i) {
      Vec<T> vec;
      if (seen(i) > 0) vec = masked(i, Vec<T>::generate([&](int j) { return value(i, j); }));
      if (col + i * step < cols) vec.store_aligned(to + col + i * step);
    }
  }
};

template <class T>
__device__ __forceinline__ void forward(const SoftmaxParams &p, Tile tile) {
  constexpr int N = kVecSize<T>;
  const ScoreSlice<N> slice(p.scores, tile);
  Vec<T> x[VECS_PER_THREAD];
  Vec<uint8_t, N> mask[VECS_PER_THREAD];
  grid_dependency_sync(tile.pdl);
  slice.load(row_of<T>(p.x, slice.row), x);
  if (p.mask) slice.load(mask_of(p, slice.row), mask);

  // The row max starts finite, so that a score of minus infinity has a difference from it.
  float z[VECS_PER_THREAD][N], row_max = -FLT_MAX;
  slice.for_each([&](int i) {
#pragma unroll
    for (int j = 0; j < N; ++j) z[i][j] = __fmul_rn(p.scores.scale, x[i].real(j));
    if (p.mask) {
      const auto words = bit_cast<typename Vec<uint32_t, N / 4>::Values>(mask[i].bits);
#pragma unroll
      for (int j = 0; j < N; ++j)
        z[i][j] = (words.at[j / 4] ^ 0x01010101) & 0xFFu << j % 4 * 8 ? z[i][j] : MASKED_SCORE;
    }
    if (slice.seen(i) < N) {
#pragma unroll
      for (int j = 1; j < N; ++j) z[i][j] = j < slice.seen(i) ? z[i][j] : -INFINITY;
    }
#pragma unroll
    for (float score : z[i]) row_max = fmaxf(row_max, score);
  });
  row_max = row_reduce<true>(p.scores.walk.lane_shift, row_max, [](float a, float b) { return fmaxf(a, b); });

  float sum = 0;
  slice.for_each([&](int i) {
#pragma unroll
    for (float &value : z[i]) {
      value = exp_approx(value - row_max);
      sum += value;
    }
  });
  sum = row_reduce_sum<true>(p.scores.walk.lane_shift, sum);
  const float inverse = sum == 0 ? 0.0f : ptx::rcp_approx(sum);
  slice.store(row_of<T>(p.y, slice.row), [&](int i, int j) { return z[i][j] * inverse; });
}

template <class T>
__device__ __forceinline__ void backward(const SoftmaxBackwardParams &p, Tile tile) {
  constexpr int N = kVecSize<T>;
  const ScoreSlice<N> slice(p.scores, tile);
  typename RowSlice<N>::template Vecs<T> y, grad_y;
  grid_dependency_sync(tile.pdl);
  slice.load(row_of<T>(p.y, slice.row), y.at);
  slice.load(row_of<T>(p.grad_y, slice.row), grad_y.at);

  float dot = 0;
  slice.for_each([&](int i) {
    y.at[i] = slice.masked(i, y.at[i]);
    grad_y.at[i] = slice.masked(i, grad_y.at[i]);
#pragma unroll
    for (int j = 0; j < N; ++j) dot = fmaf(grad_y.at[i].real(j), y.at[i].real(j), dot);
  });
  dot = row_reduce_sum<true>(p.scores.walk.lane_shift, dot);

  y.keep_narrow();
  grad_y.keep_narrow();
  slice.store(row_of<T>(p.grad_x, slice.row),
              [&](int i, int j) { return p.scores.scale * y.at[i].real(j) * (grad_y.at[i].real(j) - dot); });
}

#define MXP_DEFINE(T, name, Params) \
  MXP_KERNEL(name##_##T, Params, MAX_ROW_THREADS, 2) { name<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, forward, SoftmaxParams)
MXP_FOR_FLOATS(MXP_DEFINE, backward, SoftmaxBackwardParams)

}  // namespace mxp
