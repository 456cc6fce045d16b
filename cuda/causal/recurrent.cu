// A pass of the causal product a token at a time, in plain f32 or f64, for any width, alignment and form.
//
// A thread keeps a cell of the state, 8 rows by 4 columns, in registers. For each chunk of tokens the block puts the
// query, key and value in shared memory, each cell takes the tokens in turn and leaves its part of each output there,
// and the parts are added up. The next chunk's loads run meanwhile. The f32 units and shared memory bound the speed.
//
// The normalized form's gradients cancel all but a little of the state, so its variant keeps each chunk's terms apart
// and carries what rounding loses, as in Kahan's summation.
//
// The planner guarantees that a chunk of each series has at most one run of four values for each thread.

#include "causal/segment.cuh"
#include "tile/rows.cuh"

namespace mxp {

static_assert(CELL_COLS == 4 && CELL_ROWS == 8);

template <class T>
struct alignas(sizeof(T) == 2 ? 8 : 16) Four {
  T values[4];
};

template <class To, class From>
__device__ __forceinline__ Four<To> convert(const Four<From> &four) {
  const auto &[a, b, c, d] = four.values;
  return {static_cast<To>(a), static_cast<To>(b), static_cast<To>(c), static_cast<To>(d)};
}

// Four values of a series for one token of each chunk. The first `count` lie inside it.
template <class T>
struct Quad {
  using Real = RealOf<T>;

  Cursor<T> cursor;
  int token, count;
  bool whole;

  __device__ __forceinline__ Quad(const Segment &segment, const Series &series, int token, int col, int tokens)
      : cursor(segment.cursor<T>(series, col)), token(token), count(token < tokens ? min(series.width - col, 4) : 0) {
    whole =
        count == 4 && (reinterpret_cast<uintptr_t>(cursor.base) | cursor.stride * sizeof(T)) % alignof(Four<T>) == 0;
  }

  __device__ __forceinline__ bool has(int first) const { return cursor.has(first + token); }

  // As they are stored, so that nothing waits for them yet.
  __device__ __forceinline__ Four<T> load(int first) const {
    Four<T> four = {};
    if (!has(first)) return four;
    const T *from = cursor.at(first + token);
    if (whole) return *reinterpret_cast<const Four<T> *>(from);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count) four.values[i] = from[i];
    }
    return four;
  }

  __device__ __forceinline__ void store(int first, const Four<Real> &four) const {
    T *to = cursor.at(first + token);
    if (whole) return void(*reinterpret_cast<Four<T> *>(to) = convert<T>(four));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count) to[i] = static_cast<T>(four.values[i]);
    }
  }
};

template <class T, bool kNormalized>
class Recurrence {
  using Real = RealOf<T>;
  static constexpr bool kCarries = kNormalized && sizeof(Real) == 4;

  const Segment &segment;
  const Pass &pass;
  const int down, across, tokens, first_col;
  // The runs of four in a query or key, and in its line of shared memory. The extra value has a run of its own.
  const int runs, pitch = 2 * down;
  Four<Real> *const queries, *const keys = queries + tokens * pitch, *const values = keys + tokens * pitch;
  Four<Real> *const parts = values + tokens * across;
  Real *const denominators = reinterpret_cast<Real *>(parts + tokens * down * across);
  const int cell_row = threadIdx.x / across, cell_col = threadIdx.x % across;
  const bool has_ones = kNormalized && (pass.finish == Finish::Normalize || pass.finish == Finish::Measure);
  // The fifth column is the sums. `recent` is what is still to be added to `state`.
  Real state[CELL_ROWS][5], recent[CELL_ROWS][5] = {};

  // Calls visit(value, address) for the cell's values that a stored state has.
  template <class Visit>
  __device__ __forceinline__ void for_each_stored(const StateView<Real> &view, bool with_sums, Visit visit) {
#pragma unroll
    for (int i = 0; i < CELL_ROWS; ++i) {
      const int row = CELL_ROWS * cell_row + i;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int col = first_col + 4 * cell_col + j;
        visit(state[i][j],
              kNormalized && i % 4 == 0 && pass.extra_row && row == 4 * runs ? view.sum_at(col) : view.at(row, col));
      }
      if (kNormalized) visit(state[i][4], has_ones && with_sums ? view.sum_at(row) : nullptr);
    }
  }

  // Puts a run in shared memory in its series' form, and after the first run of a query or key its extra value.
  __device__ __forceinline__ void place(const Series &series, const Quad<T> &quad, const Four<T> &loaded, int first,
                                        Four<Real> *to, Four<Real> *extra) const {
    if (quad.token >= tokens) return;
    Four<Real> four = convert<Real>(loaded);
    if constexpr (kNormalized) {
      const bool has = quad.has(first);
      Real following = has && series.form == Form::WithOne;
      if (has && series.form == Form::Feature) {
#pragma unroll
        for (int i = 0; i < 4; ++i) four.values[i] = i < quad.count ? feature(four.values[i]) : 0;
      } else if (has && series.form == Form::OverDenominator) {
        const Real *measured = segment.statistics<Real>().at(first + quad.token);
#pragma unroll
        for (Real &value : four.values) value *= measured[0];
        following = -measured[1] * measured[0];
      }
      if (extra) *extra = {following};
    }
    if (quad.count > 0) *to = four;
  }

  template <bool kOutput>
  __device__ __forceinline__ void take_tokens(int count) {
    const Four<Real> *query = queries + 2 * cell_row, *key = keys + 2 * cell_row, *value = values + cell_col;
    Four<Real> *part = parts + threadIdx.x;
#pragma unroll(sizeof(Real) == 4 ? 4 : 1)
    for (int token = 0; token < count; ++token, query += pitch, key += pitch, value += across, part += down * across) {
      const Four<Real> k[] = {key[0], key[1]}, v = *value;
      Four<Real> q[2] = {}, out = {};
      if (kOutput) q[0] = query[0], q[1] = query[1];
      Real denominator = 0;
#pragma unroll
      for (int i = 0; i < CELL_ROWS; ++i) {
        const Real k_i = k[i / 4].values[i % 4], q_i = q[i / 4].values[i % 4];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          Real &growing = kCarries ? recent[i][j] : state[i][j];
          growing = fma(k_i, v.values[j], growing);
          out.values[j] = fma(q_i, kCarries ? state[i][j] + growing : growing, out.values[j]);
        }
        if (kNormalized) (kCarries ? recent : state)[i][4] += k_i;
        if (kNormalized) denominator = fma(q_i, kCarries ? state[i][4] + recent[i][4] : state[i][4], denominator);
      }
      if (kOutput) *part = out;
      if (kOutput && has_ones && cell_col == 0) denominators[token * down + cell_row] = denominator;
    }
#pragma unroll
    for (int i = 0; i < (kCarries ? 5 * CELL_ROWS : 0); ++i) {
      Real &kept = state[i / 5][i % 5], &rest = recent[i / 5][i % 5];
      const Real sum = kept + rest;
      rest = isfinite(sum) ? rest - (sum - kept) : 0, kept = sum;
    }
  }

  // Thread (token, cell_col) adds up its four outputs' parts and finishes them.
  __device__ __forceinline__ void finish(const Quad<T> &out, const Quad<T> &beside, int first, int count) const {
    const int token = cell_row;
    Four<Real> *mine = parts + token * down * across + cell_col;
    Four<Real> sum = {};
    Real denominator = 0;
    if (token < count) {
#pragma unroll 8
      for (int row = 0; row < down; ++row) {
        const Four<Real> part = mine[row * across];
#pragma unroll
        for (int j = 0; j < 4; ++j) sum.values[j] += part.values[j];
      }
      if constexpr (kNormalized) {
        for (int row = 0; row < (has_ones ? down : 0); ++row) denominator += denominators[token * down + row];
        denominator += static_cast<Real>(segment.p.eps);
        const Four<Real> other = convert<Real>(beside.load(first));
        Real product = 0;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          if (has_ones) sum.values[j] /= denominator;
          if (pass.finish == Finish::TimesSlope) sum.values[j] *= feature_slope(other.values[j]);
          product = fma(sum.values[j], other.values[j], product);
        }
        mine->values[0] = product;
      }
      if (out.has(first)) out.store(first, sum);
    }
    if (!kNormalized || pass.finish != Finish::Measure) return;
    __syncthreads();
    if (token >= count || cell_col > 0) return;
    Real *measured = segment.statistics<Real>().at(first + token), product = first_col == 0 ? 0 : measured[1];
    for (int col = 0; col < across; ++col) product += mine[col].values[0];
    measured[0] = 1 / denominator, measured[1] = product;
  }

 public:
  __device__ __forceinline__ Recurrence(const Segment &segment, int strip, Four<Real> *memory)
      : segment(segment),
        pass(segment.pass),
        down(pass.geometry.down),
        across(pass.geometry.across),
        tokens(pass.geometry.depth),
        first_col(4 * across * strip),
        runs((pass.key.width + 3) / 4),
        queries(memory) {}

  __device__ __forceinline__ void run(bool writes_sums) {
    const int token = threadIdx.x / max(runs, 1), run = threadIdx.x % max(runs, 1), col = first_col + 4 * cell_col;
    const Quad<T> query(segment, pass.query, token, 4 * run, pass.has_output ? tokens : 0),
        key(segment, pass.key, token, 4 * run, tokens);
    const Quad<T> value(segment, pass.value, cell_row, col, tokens), out(segment, pass.out, cell_row, col, tokens);
    const Quad<T> beside(segment, pass.beside, cell_row, col, tokens);
    Four<T> q = query.load(0), k = key.load(0), v = value.load(0);
    for_each_stored(segment.state_in<Real>(), true, [](Real &value, const Real *at) { value = read_or_zero(at); });
    // Shared memory that no run covers stays zero.
    __syncthreads();
    for (Four<Real> *at = queries + threadIdx.x; at < parts; at += RECURRENT_THREADS) *at = {};
    __syncthreads();
    for (int first = 0; first < segment.count; first += tokens) {
      const int line = token * pitch, count = min(segment.count - first, tokens);
      const bool extra = kNormalized && pass.extra_row && run == 0;
      if (pass.has_output)
        place(pass.query, query, q, first, queries + line + run, extra ? queries + line + runs : nullptr);
      place(pass.key, key, k, first, keys + line + run, extra ? keys + line + runs : nullptr);
      place(pass.value, value, v, first, values + threadIdx.x, nullptr);
      __syncthreads();
      q = query.load(first + tokens), k = key.load(first + tokens), v = value.load(first + tokens);
      if (cell_row < down) pass.has_output ? take_tokens<true>(count) : take_tokens<false>(count);
      __syncthreads();
      if (pass.has_output) finish(out, beside, first, count);
    }
    if (cell_row >= down) return;
    for_each_stored(segment.state_out<Real>(), writes_sums && cell_col == 0, [](Real value, Real *at) {
      if (at) *at = value;
    });
  }
};

template <class T, bool kNormalized>
__device__ __forceinline__ void run(const CausalParams &p, Tile tile) {
  extern __shared__ uint4 memory[];
  ptx::griddepcontrol_wait();
  const Segment segment(p, tile);
  const Geometry &geometry = segment.pass.geometry;
  const int end = min((segment.strip + 1) * geometry.turns, geometry.strips);
#pragma unroll 1
  for (int strip = segment.strip * geometry.turns; strip < end; ++strip)
    Recurrence<T, kNormalized>(segment, strip, reinterpret_cast<Four<RealOf<T>> *>(memory))
        .run(strip + 1 == geometry.strips);
}

#define MXP_DEFINE(T, name, normalized) \
  MXP_KERNEL(name##_##T, CausalParams, RECURRENT_THREADS, 1) { run<T, normalized>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, plain, false)
MXP_FOR_FLOATS(MXP_DEFINE, normalized, true)
MXP_DEFINE(f64, plain, false)
MXP_DEFINE(f64, normalized, true)

}  // namespace mxp
