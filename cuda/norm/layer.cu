// LayerNorm, y = (x - mean) * rstd * gamma + beta, and its gradients.
//
// A row belongs to one block, whose threads keep its first chunk in registers and read any others again for each pass.
// The deviations from a first mean give both the variance and a correction to that mean, so a large one does no harm.
// gamma's and beta's gradients have a kernel of their own, in which a block goes down a few columns. Memory bounds the
// speed.

#include "params/norm.h"
#include "tile/rows.cuh"

namespace mxp {

// Calls visit(chunk, its values) for each of a row's chunks. read(chunk) gives those after the first.
template <class Chunk, class Values, class Read, class Visit>
__device__ __forceinline__ void for_each_chunk(Chunk chunk, Values values, Read read, Visit visit) {
  for (;; values = read(chunk)) {
    visit(chunk, values);
    if ((chunk = chunk.next_chunk()).col >= chunk.cols) return;
  }
}

template <class X, class Y>
__device__ __forceinline__ void forward(const LayerParams &p, Tile tile) {
  using Real = RealOf<X>;
  using Chunk = Lane<kVector<X>>;
  const Chunk first(p.walk, tile);
  const auto read = [&](const Chunk &chunk) { return chunk.template load<X>(row_of<X>(p.x, first.row)); };
  const Real share = 1 / static_cast<Real>(p.walk.cols);
  const auto average = [&](Real sum) { return sum_across_row(p.walk.lane_shift, sum) * share; };
  ptx::await_earlier_kernels();
  auto kept = read(first);

  Real sum = 0, squares = 0;
  for_each_chunk(first, kept, read, [&](const Chunk &chunk, const auto &x) {
    chunk.for_each([&](int i, int j) { sum += x.at[i].real(j); });
  });
  const Real rough = average(sum);
  sum = 0;
  kept.keep_narrow();
  for_each_chunk(first, kept, read, [&](const Chunk &chunk, const auto &x) {
    chunk.for_each_inside([&](int i, int j) {
      const Real deviation = x.at[i].real(j) - rough;
      sum += deviation, squares = fma(deviation, deviation, squares);
    });
  });
  const Real correction = average(sum), variance = average(squares) - correction * correction;
  const Real rstd = rsqrt((variance < 0 ? 0 : variance) + static_cast<Real>(p.eps));
  if (first.is_first() && p.mean) reinterpret_cast<Real *>(p.mean)[first.row] = rough + correction;
  if (first.is_first() && p.rstd) reinterpret_cast<Real *>(p.rstd)[first.row] = rstd;

  kept.keep_narrow();
  const Real shift = -correction * rstd;
  using Out = Run<Y, kVector<X>>;
  const Y *gamma = reinterpret_cast<const Y *>(p.gamma), *beta = reinterpret_cast<const Y *>(p.beta);
  for_each_chunk(first, kept, read, [&](const Chunk &chunk, const auto &x) {
#pragma unroll
    for (int i = 0; i < RUNS_AT_ONCE; ++i) {
      const Out gammas = gamma ? chunk.load(gamma, i) : Out::of([](int) { return 1.0f; }),
                betas = beta ? chunk.load(beta, i) : Out{};
      chunk.store(row_of<Y>(p.y, first.row), i, Out::of([&](int j) {
                    return fma(fma(x.at[i].real(j) - rough, rstd, shift), gammas.real(j), betas.real(j));
                  }));
    }
  });
}

template <class X, class Y>
__device__ __forceinline__ void backward(const LayerParams &p, Tile tile) {
  using Real = RealOf<X>;
  constexpr int N = kVector<X>;
  const Lane<N> first(p.walk, tile);
  ptx::await_earlier_kernels();
  const int64_t row = min(first.row, p.walk.rows - 1);
  const Real mean = reinterpret_cast<const Real *>(p.mean)[row], rstd = reinterpret_cast<const Real *>(p.rstd)[row];
  // Calls visit(chunk, run, normalized values, weighted gradients). Three inputs are too many to keep, so the second
  // pass reads them from the cache.
  const auto for_each_run = [&](auto visit) {
    for (Lane<N> chunk = first; chunk.col < chunk.cols; chunk = chunk.next_chunk()) {
#pragma unroll 1
      for (int i = 0; i < RUNS_AT_ONCE; ++i) {
        const auto x = chunk.template load<X>(row_of<X>(p.x, row), i);
        const auto grad = chunk.template load<Y>(row_of<Y>(p.y, row), i);
        const auto gamma =
            p.gamma ? chunk.load(reinterpret_cast<const Y *>(p.gamma), i) : Run<Y, N>::of([](int) { return 1.0f; });
        visit(
            chunk, i, [&](int j) { return (x.real(j) - mean) * rstd; },
            [&](int j) { return grad.real(j) * gamma.real(j); });
      }
    }
  };
  Real sum = 0, product = 0;
  for_each_run([&](const Lane<N> &chunk, int i, auto normalized, auto weighted) {
#pragma unroll
    for (int j = 0; j < N; ++j) {
      if (j < chunk.count(i)) sum += weighted(j), product = fma(weighted(j), normalized(j), product);
    }
  });
  sum = sum_across_row(p.walk.lane_shift, sum) / static_cast<Real>(p.walk.cols);
  product = sum_across_row(p.walk.lane_shift, product) / static_cast<Real>(p.walk.cols);
  for_each_run([&](const Lane<N> &chunk, int i, auto normalized, auto weighted) {
    chunk.store(row_of<X>(p.grad_x, row), i,
                Run<X>::of([&](int j) { return rstd * (weighted(j) - sum - normalized(j) * product); }));
  });
}

template <class X, class Y>
__device__ __forceinline__ void columns(const LayerParams &p, Tile tile) {
  using Real = RealOf<X>;
  constexpr int N = kVector<X>, kDown = COLUMN_THREADS / COLUMN_RUNS, kCols = COLUMN_RUNS * N;
  __shared__ Real parts[kDown][2][kCols];
  const int within = threadIdx.x % COLUMN_RUNS * N;
  const int64_t col = tile.x * kCols + within;
  const int count = min(p.walk.cols - col, int64_t{N});
  Real sums[2][N] = {};
  ptx::await_earlier_kernels();
  for (int64_t top = threadIdx.x / COLUMN_RUNS; top < p.walk.rows; top += RUNS_AT_ONCE * kDown) {
    Run<X, N> x[RUNS_AT_ONCE];
    Run<Y, N> grad[RUNS_AT_ONCE];
    Real mean[RUNS_AT_ONCE] = {}, rstd[RUNS_AT_ONCE] = {};
#pragma unroll
    for (int i = 0; i < RUNS_AT_ONCE; ++i) {
      const int64_t row = top + i * kDown;
      if (row >= p.walk.rows) break;
      x[i] = Run<X, N>::load(row_of<X>(p.x, row) + col, count),
      grad[i] = Run<Y, N>::load(row_of<Y>(p.y, row) + col, count);
      mean[i] = reinterpret_cast<const Real *>(p.mean)[row], rstd[i] = reinterpret_cast<const Real *>(p.rstd)[row];
    }
#pragma unroll
    for (int at = 0; at < RUNS_AT_ONCE * N; ++at) {
      const int i = at / N, j = at % N;
      sums[0][j] = fma(grad[i].real(j), (x[i].real(j) - mean[i]) * rstd[i], sums[0][j]), sums[1][j] += grad[i].real(j);
    }
  }
#pragma unroll
  for (int i = 0; i < 2 * N; ++i) parts[threadIdx.x / COLUMN_RUNS][i / N][within + i % N] = sums[i / N][i % N];
  __syncthreads();
  const int which = threadIdx.x / kCols, mine = threadIdx.x % kCols;
  Y *out = reinterpret_cast<Y *>(which == 0 ? p.grad_gamma : p.grad_beta);
  if (which > 1 || !out || tile.x * kCols + mine >= p.walk.cols) return;
  Real total = 0;
  for (int i = 0; i < kDown; ++i) total += parts[i][which][mine];
  out[tile.x * kCols + mine] = total;
}

#define MXP_DEFINE(Y, X)                                                                                    \
  MXP_KERNEL(forward_##X##_##Y, LayerParams, MOST_ROW_THREADS, sizeof(X) < 8 ? 2 : 1) {                     \
    forward<X, Y>(p, this_tile(first));                                                                     \
  }                                                                                                         \
  MXP_KERNEL(backward_##X##_##Y, LayerParams, MOST_ROW_THREADS, 1) { backward<X, Y>(p, this_tile(first)); } \
  MXP_KERNEL(columns_##X##_##Y, LayerParams, COLUMN_THREADS, 1) { columns<X, Y>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, f32)
MXP_DEFINE(f16, f16)
MXP_DEFINE(bf16, bf16)
MXP_DEFINE(f64, f64)

}  // namespace mxp
