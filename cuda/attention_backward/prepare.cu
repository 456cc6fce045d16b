// What attention's backward pass does beside its passes: each query's statistics, the sinks' gradient, and zeros for
// the tokens that no sequence uses. All are bound by memory bandwidth.

#include <cub/block/block_reduce.cuh>

#include "attention/elements.cuh"
#include "attention_backward/pass.cuh"
#include "tile/shuffle.cuh"

namespace mxp {

// D = rowsum(dO * O), and the LSE as the passes take it. Some neighbouring lanes share a query.
template <class T>
__device__ __forceinline__ void statistics(const BackwardPrepareParams &p, Tile at) {
  constexpr int kLanes = BACKWARD_PREPARE_THREADS / BACKWARD_PREPARE_QUERIES;
  const Backward &b = p.backward;
  const Attention &a = b.attention;
  const int64_t index = at.x * BACKWARD_PREPARE_QUERIES + threadIdx.x / kLanes;
  int64_t token = index;
  int64_t head = divmod(token, a.queries.total);
  const int64_t sequence = divmod(head, a.heads);
  const T *out = reinterpret_cast<const T *>(address_of(a.out, sequence, head, token));
  const T *grad = reinterpret_cast<const T *>(address_of(b.grad_out, sequence, head, token));
  const int dim = index < p.queries ? a.value_dim : 0;
  grid_dependency_sync(at.pdl);
  if (at.x == 0 && threadIdx.x < BACKWARD_PASSES) p.tickets[threadIdx.x] = 0;
  float sum = 0;
#pragma unroll 1
  for (int col = threadIdx.x % kLanes * kVecSize<T>; col < dim; col += kLanes * kVecSize<T>) {
    const Vec<T> x = Vec<T>::load(out + col, dim - col), y = Vec<T>::load(grad + col, dim - col);
#pragma unroll
    for (int i = 0; i < kVecSize<T>; ++i) sum = fmaf(x.real(i), y.real(i), sum);
  }
  sum = warp_sum(sum, kLanes);
  if (index >= p.queries || threadIdx.x % kLanes != 0) return;
  const float lse = a.log_sum_exp[index];
  b.lse[index] = lse == -kInfinity ? kInfinity : lse * p.lse_factor;
  b.delta[index] = sum;
}

#define MXP_DEFINE(T, ...) \
  MXP_KERNEL(statistics_##T, BackwardPrepareParams, BACKWARD_PREPARE_THREADS, 8) { statistics<T>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE)

// dsink = -sum(exp(sink - LSE) * D), with a CTA for each head.
MXP_KERNEL(sinks, Backward, BACKWARD_PREPARE_THREADS, 1) {
  using Reduce = cub::BlockReduce<float, BACKWARD_PREPARE_THREADS>;
  __shared__ Reduce::TempStorage storage;
  const Attention &a = p.attention;
  const int head = this_tile(first).x;
  grid_dependency_sync(first.pdl);
  const float sink = a.sinks[head];
  float sum = 0;
  for (int64_t sequence = 0; sequence < a.sequences && sink != -kInfinity && a.queries.total > 0; ++sequence) {
    const Span queries = span_of(a.queries, sequence);
    const int64_t index = statistics_index(a, sequence, head) + queries.start;
#pragma unroll 4
    for (int token = threadIdx.x; token < queries.length; token += BACKWARD_PREPARE_THREADS)
      sum -= expf(sink - a.log_sum_exp[index + token]) * p.delta[index + token];
  }
  sum = Reduce(storage).Sum(sum);
  if (threadIdx.x == 0) p.grad_sinks[head] = sum;
}

// Zeroes a gradient between one sequence's tokens and the next's, and at both ends. The grid is (sequence, head).
MXP_KERNEL(clear_unused, BackwardClearParams, BACKWARD_PREPARE_THREADS, 1) {
  const Tile at = this_tile(first);
  grid_dependency_sync(first.pdl);
  const auto clear = [&](int begin, int end) {
    for (int token = begin + threadIdx.x / 32; token < end; token += BACKWARD_PREPARE_THREADS / 32) {
      uint16_t *head = reinterpret_cast<uint16_t *>(address_of(p.gradient, at.x, at.y, token));
#pragma unroll 1
      for (int i = threadIdx.x % 32; i < p.head_bytes / 2; i += 32) head[i] = 0;
    }
  };
  const Span used = span_of(p.tokens, at.x);
  const bool has_next = p.tokens.starts && at.x + 1 < p.sequences;
  if (at.x == 0) clear(0, used.start);
  clear(used.start + used.length, has_next ? span_of(p.tokens, at.x + 1).start : p.tokens.total);
}

}  // namespace mxp
