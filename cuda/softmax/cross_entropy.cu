// Cross-entropy and its gradient, as docs/softmax.md defines them.
//
// A cluster takes a row, and its threads take turns with the row's aligned 16-byte vectors. Each keeps its first `held`
// in shared memory for the second pass, and reads any others again. The few logits before and after those vectors go to
// the first threads, one each. A block has at least two warps.
//
//   logits   | 0 1 2 | 3 ... 10 | 11 ... 18 | ... | 50251 50252 |
//   taken as | edges | vector 0 | vector 1  | ... |    edges    |
//
// Bound by memory bandwidth, or with a soft-cap by the special-function unit.

#include "params/softmax.h"
#include "softmax/online.cuh"
#include "tile/cluster.cuh"

namespace mxp {

// Or -1 if the row is ignored.
__device__ __forceinline__ int label_of(const CrossEntropyParams &p, int64_t row) {
  const int64_t label = p.label_dtype == DType::I32 ? reinterpret_cast<const int32_t *>(p.labels)[row]
                                                    : reinterpret_cast<const int64_t *>(p.labels)[row];
  return label != p.ignore_index && label >= 0 && label < p.vocab ? label : -1;
}

struct RowSums {
  OnlineSoftmax softmax;
  float logits = 0;
};

template <int N>
__device__ __forceinline__ void cap_all(SoftCap cap, float (&z)[N]) {
  if (!cap.is_on()) return;
#pragma unroll
  for (float &logit : z) logit = cap(logit);
}

template <class T>
__device__ __forceinline__ void cross_entropy(const CrossEntropyParams &p, Tile tile) {
  constexpr int N = kVecSize<T>;
  extern __shared__ uint4 held[];
  const Cluster cluster = Cluster::of(p.blocks);
  const int64_t row = cluster.row(tile);
  const T *x = row_of<T>(p.logits, row);
  T *grad = row_of<T>(p.grad_logits, row);
  const SoftCap cap = SoftCap::of(p.soft_cap);
  const uint32_t vocab = p.vocab, thread = cluster.rank * blockDim.x + threadIdx.x;
  const uint32_t head = min(vocab, static_cast<uint32_t>(-reinterpret_cast<uintptr_t>(x) % 16 / sizeof(T)));
  const uint32_t tail = vocab - (vocab - head) % N, edge = thread < head ? thread : tail + thread - head;
  const uint32_t start = head + N * thread, step = N * cluster.blocks * blockDim.x;
  grid_dependency_sync(tile.pdl);

  const int label = label_of(p, row);
  if (label < 0) {
    if (thread == 0) p.losses[row] = 0;
    if (!p.grad_logits.base) return;
    if (edge < vocab) grad[edge] = narrow<T>(0);
    for (uint32_t col = start; col < tail; col += step) Vec<T>{}.store(grad + col, N);
    return;
  }

  // First pass: the sums.
  RowSums sums;
  const auto add = [&](auto &z) {
    cap_all(cap, z);
    if (p.label_smoothing > 0) {
#pragma unroll
      for (float logit : z) sums.logits += logit;
    }
    sums.softmax.add(z);
  };
#pragma unroll 1
  for (uint32_t col = start, slot = 0; col < tail; col += VECS_PER_THREAD * step, slot += VECS_PER_THREAD) {
    Vec<T> vecs[VECS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < VECS_PER_THREAD; ++i) {
      if (col + i * step < tail) vecs[i] = Vec<T>::load_aligned(x + col + i * step);
    }
#pragma unroll
    for (int i = 0; i < VECS_PER_THREAD; ++i) {
      if (col + i * step >= tail) break;
      if (slot + i < p.held) held[(slot + i) * blockDim.x + threadIdx.x] = vecs[i].bits;
      float z[N];
      unpack_vec<T>(vecs[i].bits, z);
      add(z);
    }
  }
  if (edge < vocab) {
    float z[] = {widen(x[edge])};
    add(z);
  }

  // The reduction's barrier comes between this read of the label's logit and any store.
  const T target = x[label];
  const float grad_loss = p.grad_loss.base ? *row_of<float>(p.grad_loss, row) : 1.0f, count = p.mean ? *p.loss : 1.0f;
  sums = cluster.reduce(sums,
                        [](RowSums a, RowSums b) { return RowSums{a.softmax.merged(b.softmax), a.logits + b.logits}; });

  const OnlineSoftmax softmax = sums.softmax;
  const float smoothing = p.label_smoothing;
  if (thread == 0) {
    float z[] = {widen(target)};
    cap_all(cap, z);
    const float smoothed = smoothing > 0 ? smoothing * (softmax.max - sums.logits / vocab) : 0.0f;
    p.losses[row] = (1 - smoothing) * (softmax.max - z[0]) + smoothed + logf(softmax.sum);
  }

  // Second pass: the gradient.
  if (!p.grad_logits.base) return;
  const float factor = grad_loss / count, inverse = factor / softmax.sum, spread = factor * smoothing / vocab;
  const auto differentiate = [&](auto &z, uint32_t col) {
    constexpr int kCount = sizeof z / sizeof(float);
    cap_all(cap, z);
    float slopes[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) slopes[i] = fmaf(softmax.exp(z[i]), inverse, -spread);
    if (label - col < kCount) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) slopes[i] -= label - col == i ? factor * (1 - smoothing) : 0.0f;
    }
    if (cap.is_on()) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) slopes[i] *= 1 - z[i] * cap.inverse * (z[i] * cap.inverse);
    }
    memcpy(z, slopes, sizeof z);
  };
#pragma unroll 1
  for (uint32_t col = start, slot = 0; col < tail; col += step, ++slot) {
    float z[N];
    unpack_vec<T>(slot < p.held ? held[slot * blockDim.x + threadIdx.x] : Vec<T>::load_aligned(x + col).bits, z);
    differentiate(z, col);
    Vec<T>{pack_vec<T>(z)}.store(grad + col, N);
  }
  if (edge < vocab) {
    float z[] = {widen(x[edge])};
    differentiate(z, edge);
    grad[edge] = narrow<T>(z[0]);
  }
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, CrossEntropyParams, MAX_ROW_THREADS, 3) { cross_entropy<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, cross_entropy)

// One block's sum of term(row) over all rows.
template <class Term>
__device__ __forceinline__ double sum_rows(int64_t rows, Term term) {
  double sum = 0;
#pragma unroll 4
  for (int64_t row = threadIdx.x; row < rows; row += MAX_ROW_THREADS) sum += term(row);
  return row_reduce_sum<true>(__ffs(MAX_ROW_THREADS) - 1, sum);
}

MXP_KERNEL(count_labels, CrossEntropyParams, MAX_ROW_THREADS, 1) {
  grid_dependency_sync(first.pdl);
  const double count = sum_rows(p.rows, [&](int64_t row) { return label_of(p, row) >= 0; });
  if (threadIdx.x == 0) *p.loss = fmax(count, 1.0);
}

MXP_KERNEL(sum_losses, CrossEntropyParams, MAX_ROW_THREADS, 1) {
  grid_dependency_sync(first.pdl);
  const float sum = sum_rows(p.rows, [&](int64_t row) { return p.losses[row]; });
  if (threadIdx.x == 0) *p.loss = p.mean ? sum / *p.loss : sum;
}

}  // namespace mxp
