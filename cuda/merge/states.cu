// Merges attention states over disjoint keys: L = log sum exp(L_i), O = sum exp(L_i - L) O_i.
//
// A row, one query of one head, belongs to some lanes of a warp. They take the states two at a time as an online
// softmax does, so that values are loaded without waiting for the row max.
//
// Bound by memory bandwidth.

#include "params/merge.h"
#include "tile/kernel.cuh"
#include "tile/vec.cuh"

namespace mxp {

struct Row {
  int64_t outer, middle, inner;

  template <class T>
  __device__ __forceinline__ T *in(const Tensor &tensor) const {
    return reinterpret_cast<T *>(tensor.base) + outer * tensor.strides[0] + middle * tensor.strides[1] +
           inner * tensor.strides[2];
  }
};

template <class T>
struct State {
  float log_sum_exp = -INFINITY;
  Vec<T> vecs[MERGE_VECS];
};

template <class T>
struct Accumulator {
  static constexpr int N = kVecSize<T>;

  float max = -INFINITY, sum = 0, values[MERGE_VECS][N] = {};

  __device__ __forceinline__ void add(const State<T> &state) {
    if (isinf(state.log_sum_exp)) return;
    const float new_max = fmaxf(max, state.log_sum_exp);
    const float rescale = expf(max - new_max);
    const float weight = expf(state.log_sum_exp - new_max);
    max = new_max;
    sum = sum * rescale + weight;
#pragma unroll
    for (int i = 0; i < MERGE_VECS * N; ++i)
      values[i / N][i % N] = values[i / N][i % N] * rescale + weight * state.vecs[i / N].real(i % N);
  }
};

template <class T>
__device__ __forceinline__ void merge(const MergeParams &p, Tile tile) {
  constexpr int N = kVecSize<T>;
  const int64_t number = (tile.x * MERGE_THREADS + threadIdx.x) >> p.lane_shift;
  const int64_t line = number / p.lengths[2];
  const Row row{line / p.lengths[1], line % p.lengths[1], number - line * p.lengths[2]};
  const int step = N << p.lane_shift;
  const int first = N * threadIdx.x & (step - 1);
  const int64_t states = p.parts + (p.other.values.base != nullptr);
  grid_dependency_sync(tile.pdl);

  float log_sum_exp = 0;
  // A row with no values still has a log-sum-exp.
  for (int64_t col = first; row.outer < p.lengths[0] && (col == 0 || col < p.value_dim); col += MERGE_VECS * step) {
    const int count = min(p.value_dim - col, int64_t{MERGE_VECS} * step);
    const auto load = [&](int64_t part) {
      State<T> state;
      if (part >= states) return state;
      const States &from = part < p.parts ? p.x : p.other;
      state.log_sum_exp = row.in<float>(from.log_sum_exp)[part * from.log_sum_exp.part_stride];
      const T *values = row.in<T>(from.values) + part * from.values.part_stride + col;
#pragma unroll
      for (int i = 0; i < MERGE_VECS; ++i) state.vecs[i] = Vec<T>::load(values + i * step, count - i * step);
      return state;
    };
    Accumulator<T> merged;
#pragma unroll 1
    for (int64_t part = 0; part < states; part += 2) {
      const State<T> even = load(part);
      const State<T> odd = load(part + 1);
      merged.add(even);
      merged.add(odd);
    }
    const float inverse = merged.sum == 0 ? 0 : 1 / merged.sum;
#pragma unroll
    for (int i = 0; i < MERGE_VECS; ++i) {
      const Vec<T> vec = Vec<T>::generate([&](int j) { return merged.values[i][j] * inverse; });
      vec.store(row.in<T>(p.out.values) + col + i * step, count - i * step);
    }
    log_sum_exp = merged.max + logf(merged.sum);
  }

  // The output may be `other`, whose log-sum-exp all the row's lanes must have read.
  __syncwarp();
  if (row.outer < p.lengths[0] && first == 0 && p.out.log_sum_exp.base) *row.in<float>(p.out.log_sum_exp) = log_sum_exp;
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, MergeParams, MERGE_THREADS, 3) { merge<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, merge)

}  // namespace mxp
