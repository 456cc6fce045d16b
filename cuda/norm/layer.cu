// LayerNorm, y = (x - mean) * rstd * gamma + beta, and its gradients. With x^ = (x - mean) * rstd and g = dy * gamma:
//
//     dx = rstd * (g - mean(g) - x^ * mean(g * x^))        dgamma = sum over rows of dy * x^        dbeta = of dy
//
// A row belongs to one block (tile/rows.cuh has the layout), whose threads keep it in registers if it is aligned and
// fits. The statistics are the corrected two-pass algorithm: deviations from a first mean give both the variance and a
// correction to that mean, so a large mean does no harm. dgamma and dbeta have a kernel of their own, in which a block
// goes down a few columns. backward_staged.cu and backward.cu take them in one pass where they can.
//
// Bound by memory bandwidth.

#include "params/norm.h"
#include "tile/rows.cuh"

namespace mxp {

// Sums of deviations from a first mean, and of their squares.
template <class Real>
struct Moments {
  Real sum, squares;

  __device__ __forceinline__ void add(Real deviation) {
    sum += deviation;
    squares = fma(deviation, deviation, squares);
  }
  __device__ __forceinline__ Moments operator+(const Moments &other) const {
    return {sum + other.sum, squares + other.squares};
  }
};

// A row's forward pass, in two forms that give the same bits.
template <class X, class Y>
struct Forward {
  using Real = RealOf<X>;
  static constexpr int N = kVecSize<X>;
  using Out = Vec<Y, N>;

  const LayerParams &p;
  const RowSlice<N> first;
  const X *const x = row_of<X>(p.x, first.row);
  const Y *const gamma = reinterpret_cast<const Y *>(p.gamma);
  const Y *const beta = reinterpret_cast<const Y *>(p.beta);
  Y *const y = row_of<Y>(p.y, first.row);
  const Real inverse_cols = 1 / static_cast<Real>(p.walk.cols);
  Real first_mean, rstd, shift;

  __device__ __forceinline__ void reduce_mean(Real sum) {
    first_mean = fma(row_reduce_sum<true>(p.walk.lane_shift, sum), inverse_cols, Real{0});
  }

  __device__ __forceinline__ void reduce_statistics(Moments<Real> moments) {
    moments = row_reduce_sum<true>(p.walk.lane_shift, moments);
    const Real correction = moments.sum * inverse_cols;
    const Real variance = fma(moments.squares, inverse_cols, -(correction * correction));
    rstd = rsqrt((variance < 0 ? 0 : variance) + static_cast<Real>(p.eps));
    shift = -correction * rstd;
    if (first.is_first() && p.mean)
      reinterpret_cast<Real *>(p.mean)[first.row] = fma(moments.sum, inverse_cols, first_mean);
    if (first.is_first() && p.rstd) reinterpret_cast<Real *>(p.rstd)[first.row] = rstd;
  }

  // load(buffer) gives the vector of gamma or beta.
  template <class Load, class Deviation>
  __device__ __forceinline__ Out output(Load load, Deviation deviation) const {
    const Out gammas = gamma ? load(gamma) : Out::generate([](int) { return 1.0f; });
    const Out betas = beta ? load(beta) : Out{};
    return Out::generate([&](int j) { return fma(fma(deviation(j), rstd, shift), gammas.real(j), betas.real(j)); });
  }

  // Whether every row is one chunk of whole, aligned vectors.
  __device__ __forceinline__ bool fits_in_registers() const {
    const auto address = [](const void *at) { return reinterpret_cast<uintptr_t>(at); };
    return p.walk.cols <= VECS_PER_THREAD * first.step && (p.walk.cols | p.x.stride | p.y.stride) % N == 0 &&
           address(p.x.base) % 16 == 0 && (address(p.y.base) | address(gamma) | address(beta)) % Out::kBytes == 0;
  }

  // Keeps the deviations widened, and checks nothing but whether a vector lies inside the row.
  __device__ __forceinline__ void run_in_registers() {
    const int col = first.col, cols = first.cols;
    const auto for_each_vec = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < VECS_PER_THREAD; ++i) {
        if (col + i * first.step < cols) visit(i, col + i * first.step);
      }
    };
    Vec<X> vecs[VECS_PER_THREAD];
    for_each_vec([&](int i, int at) { vecs[i] = Vec<X>::load_aligned(x + at); });
    Real values[VECS_PER_THREAD][N], sum = 0;
    first.for_each([&](int i, int j) {
      values[i][j] = vecs[i].real(j);
      sum += values[i][j];
    });
    reduce_mean(sum);
    Moments<Real> moments = {};
    for_each_vec([&](int i, int) {
#pragma unroll
      for (Real &value : values[i]) {
        value -= first_mean;
        moments.add(value);
      }
    });
    reduce_statistics(moments);
    for_each_vec([&](int i, int at) {
      output([&](const Y *from) { return Out::load_aligned(from + at); }, [&](int j) { return values[i][j]; })
          .store_aligned(y + at);
    });
  }

  // Reads each vector again, from the cache, in each of the three passes.
  __device__ __forceinline__ void run_general() {
    const auto for_each_vec = [&](auto visit) {
      for (RowSlice<N> chunk = first; chunk.col < chunk.cols; chunk = chunk.next_chunk()) {
        const auto vecs = chunk.load(x);
#pragma unroll
        for (int i = 0; i < VECS_PER_THREAD; ++i) visit(chunk, i, vecs.at[i]);
      }
    };
    Real sum = 0;
    for_each_vec([&](const RowSlice<N> &, int, const Vec<X> &vec) {
#pragma unroll
      for (int j = 0; j < N; ++j) sum += vec.real(j);
    });
    reduce_mean(sum);
    Moments<Real> moments = {};
    for_each_vec([&](const RowSlice<N> &chunk, int i, const Vec<X> &vec) {
#pragma unroll
      for (int j = 0; j < N; ++j) moments.add(j < chunk.count(i) ? vec.real(j) - first_mean : 0);
    });
    reduce_statistics(moments);
    for_each_vec([&](const RowSlice<N> &chunk, int i, const Vec<X> &vec) {
      chunk.store(
          y, i,
          output([&](const Y *from) { return chunk.load(from, i); }, [&](int j) { return vec.real(j) - first_mean; }));
    });
  }
};

template <class X, class Y>
__device__ __forceinline__ void forward(const LayerParams &p, Tile tile) {
  Forward<X, Y> row{p, {p.walk, tile}};
  grid_dependency_sync(tile.pdl);
  if (row.fits_in_registers()) {
    row.run_in_registers();
  } else {
    row.run_general();
  }
}

template <class X, class Y>
__device__ __forceinline__ void backward(const LayerParams &p, Tile tile) {
  using Real = RealOf<X>;
  constexpr int N = kVecSize<X>;
  const RowSlice<N> first(p.walk, tile);
  grid_dependency_sync(tile.pdl);
  const int64_t row = min(first.row, p.walk.rows - 1);
  const Real mean = reinterpret_cast<const Real *>(p.mean)[row];
  const Real rstd = reinterpret_cast<const Real *>(p.rstd)[row];
  // Calls visit(chunk, vector, x^, g). Three inputs are too many for the registers, so the second pass reads them from
  // the cache.
  const auto for_each_vec = [&](auto visit) {
    for (RowSlice<N> chunk = first; chunk.col < chunk.cols; chunk = chunk.next_chunk()) {
#pragma unroll 1
      for (int i = 0; i < VECS_PER_THREAD; ++i) {
        const auto x = chunk.template load<X>(row_of<X>(p.x, row), i);
        const auto grad = chunk.template load<Y>(row_of<Y>(p.y, row), i);
        const auto gamma = p.gamma ? chunk.load(reinterpret_cast<const Y *>(p.gamma), i)
                                   : Vec<Y, N>::generate([](int) { return 1.0f; });
        visit(
            chunk, i, [&](int j) { return (x.real(j) - mean) * rstd; },
            [&](int j) { return grad.real(j) * gamma.real(j); });
      }
    }
  };

  // First pass: mean(g) and mean(g * x^).
  Real sum = 0, dot = 0;
  for_each_vec([&](const RowSlice<N> &chunk, int i, auto normalized, auto weighted) {
#pragma unroll
    for (int j = 0; j < N; ++j) {
      if (j < chunk.count(i)) {
        sum += weighted(j);
        dot = fma(weighted(j), normalized(j), dot);
      }
    }
  });
  sum = row_reduce_sum(p.walk.lane_shift, sum) / static_cast<Real>(p.walk.cols);
  dot = row_reduce_sum(p.walk.lane_shift, dot) / static_cast<Real>(p.walk.cols);

  // Second pass: dx.
  for_each_vec([&](const RowSlice<N> &chunk, int i, auto normalized, auto weighted) {
    chunk.store(row_of<X>(p.grad_x, row), i,
                Vec<X>::generate([&](int j) { return rstd * (weighted(j) - sum - normalized(j) * dot); }));
  });
}

template <class X, class Y>
__device__ __forceinline__ void columns(const LayerParams &p, Tile tile) {
  using Real = RealOf<X>;
  constexpr int N = kVecSize<X>;
  constexpr int kThreadRows = COLUMN_THREADS / COLUMN_VECS;
  constexpr int kCols = COLUMN_VECS * N;
  __shared__ Real partials[kThreadRows][2][kCols];
  const int within = threadIdx.x % COLUMN_VECS * N;
  const int64_t col = tile.x * kCols + within;
  const int count = min(p.walk.cols - col, int64_t{N});
  enum : int { kGamma, kBeta };
  Real sums[2][N] = {};
  grid_dependency_sync(tile.pdl);

  // Each thread sums every kThreadRows-th row.
  for (int64_t top = threadIdx.x / COLUMN_VECS; top < p.walk.rows; top += VECS_PER_THREAD * kThreadRows) {
    Vec<X, N> x[VECS_PER_THREAD];
    Vec<Y, N> grad[VECS_PER_THREAD];
    Real mean[VECS_PER_THREAD] = {}, rstd[VECS_PER_THREAD] = {};
#pragma unroll
    for (int i = 0; i < VECS_PER_THREAD; ++i) {
      const int64_t row = top + i * kThreadRows;
      if (row >= p.walk.rows) break;
      x[i] = Vec<X, N>::load(row_of<X>(p.x, row) + col, count);
      grad[i] = Vec<Y, N>::load(row_of<Y>(p.y, row) + col, count);
      mean[i] = reinterpret_cast<const Real *>(p.mean)[row];
      rstd[i] = reinterpret_cast<const Real *>(p.rstd)[row];
    }
#pragma unroll
    for (int at = 0; at < VECS_PER_THREAD * N; ++at) {
      const int i = at / N, j = at % N;
      sums[kGamma][j] = fma(grad[i].real(j), (x[i].real(j) - mean[i]) * rstd[i], sums[kGamma][j]);
      sums[kBeta][j] += grad[i].real(j);
    }
  }

  // Reduce across threads, in a fixed order.
#pragma unroll
  for (int i = 0; i < 2 * N; ++i) partials[threadIdx.x / COLUMN_VECS][i / N][within + i % N] = sums[i / N][i % N];
  __syncthreads();
  const int which = threadIdx.x / kCols, mine = threadIdx.x % kCols;
  Y *out = reinterpret_cast<Y *>(which == kGamma ? p.grad_gamma : p.grad_beta);
  if (which > kBeta || !out || tile.x * kCols + mine >= p.walk.cols) return;
  Real total = 0;
  for (int i = 0; i < kThreadRows; ++i) total += partials[i][which][mine];
  out[tile.x * kCols + mine] = total;
}

#define MXP_DEFINE(Y, X)                                                                                   \
  MXP_KERNEL(forward_##X##_##Y, LayerParams, MAX_ROW_THREADS, sizeof(X) < 8 ? 2 : 1) {                     \
    forward<X, Y>(p, this_tile(first));                                                                    \
  }                                                                                                        \
  MXP_KERNEL(backward_##X##_##Y, LayerParams, MAX_ROW_THREADS, 1) { backward<X, Y>(p, this_tile(first)); } \
  MXP_KERNEL(columns_##X##_##Y, LayerParams, COLUMN_THREADS, 1) { columns<X, Y>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, f32)
MXP_DEFINE(f16, f16)
MXP_DEFINE(bf16, bf16)
MXP_DEFINE(f64, f64)

}  // namespace mxp
