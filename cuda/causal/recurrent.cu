// A pass of the causal product in recurrent form, a token at a time on CUDA cores, for any width, alignment and form:
//
//     state += key * value^T        out = state^T * query
//
// A thread keeps a cell of the state, 8 rows by 4 columns, in f32 or f64 registers. For each chunk of tokens the block
// puts Q, K and V in shared memory, each cell takes the tokens in order and leaves its partial outputs there, and those
// are added up. The next chunk's loads run meanwhile.
//
// The normalized form's gradients cancel all but a little of the state, so its variant keeps each chunk's terms apart
// and carries what rounding loses, as in Kahan's summation.
//
// Bound by FMA throughput and shared-memory bandwidth.
//
// The planner guarantees that a chunk of each tensor has at most one vector of four values for each thread.

#include "causal/segment.cuh"
#include "tile/rows.cuh"

namespace mxp {

static_assert(CELL_COLS == 4 && CELL_ROWS == 8);

// Not a `Vec`, which is packed, read-only and at most 16 bytes: these are updated in place, and may be four f64.
template <class T>
struct alignas(sizeof(T) == 2 ? 8 : 16) Array4 {
  T values[4];
};

template <class To, class From>
__device__ __forceinline__ Array4<To> convert(const Array4<From> &vec) {
  const auto &[a, b, c, d] = vec.values;
  return {static_cast<To>(a), static_cast<To>(b), static_cast<To>(c), static_cast<To>(d)};
}

// A thread's four values of a tensor, for one token of each chunk. The first `count` lie inside the head. Beside a
// 16-bit T, the tensor may be f32.
template <class T>
struct VecAccess {
  using Real = RealOf<T>;
  // The stored bits, so that nothing stalls on the load yet. Four 16-bit values take the first two places.
  using Loaded = Array4<Real>;

  TokenView<uint8_t> view;
  int token, count;
  bool is_real, whole;

  static __device__ __forceinline__ TokenView<uint8_t> bytes_of(const Segment &segment, const Series &series, int col) {
    if constexpr (sizeof(T) == 2) return segment.bytes_of(series, col);
    const TokenView<T> view = segment.tokens_of<T>(series, col);
    return {reinterpret_cast<uint8_t *>(view.base), view.stride * int64_t{sizeof(T)}, view.begin, view.end};
  }

  __device__ __forceinline__ VecAccess(const Segment &segment, const Series &series, int token, int col, int tokens)
      : view(bytes_of(segment, series, col)),
        token(token),
        count(token < tokens ? min(series.width - col, 4) : 0),
        is_real(sizeof(T) > 2 || series.dtype == DType::F32) {
    const uintptr_t alignment = is_real ? alignof(Array4<Real>) : alignof(Array4<T>);
    whole = count == 4 && ((reinterpret_cast<uintptr_t>(view.base) | view.stride) & (alignment - 1)) == 0;
  }

  __device__ __forceinline__ bool has(int first) const { return view.has(first + token); }

  __device__ __forceinline__ Loaded load(int first) const {
    if (!has(first)) return {};
    if constexpr (sizeof(T) == 2) {
      if (!is_real) {
        const float2 words = bit_cast<float2>(load_as<T>(first));
        return {words.x, words.y};
      }
    }
    return load_as<Real>(first);
  }

  __device__ __forceinline__ Array4<Real> widen(const Loaded &loaded) const {
    if constexpr (sizeof(T) == 2) {
      if (!is_real) return convert<Real>(bit_cast<Array4<T>>(float2{loaded.values[0], loaded.values[1]}));
    }
    return loaded;
  }

  __device__ __forceinline__ void store(int first, const Array4<Real> &vec) const {
    is_real ? store_as<Real>(first, vec) : store_as<T>(first, vec);
  }

 private:
  template <class Stored>
  __device__ __forceinline__ Array4<Stored> load_as(int first) const {
    const Stored *from = reinterpret_cast<const Stored *>(view.at(first + token));
    if (whole) return *reinterpret_cast<const Array4<Stored> *>(from);
    Array4<Stored> vec = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count) vec.values[i] = from[i];
    }
    return vec;
  }

  template <class Stored>
  __device__ __forceinline__ void store_as(int first, const Array4<Real> &vec) const {
    Stored *to = reinterpret_cast<Stored *>(view.at(first + token));
    if (whole) return void(*reinterpret_cast<Array4<Stored> *>(to) = convert<Stored>(vec));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count) to[i] = static_cast<Stored>(vec.values[i]);
    }
  }
};

template <class T, bool kNormalized>
class Recurrence {
  using Real = RealOf<T>;
  static constexpr bool kCompensated = kNormalized && sizeof(Real) == 4;

  const Segment &segment;
  const Pass &pass;
  const int down, across, tokens, first_col;
  // The vectors in a query or key, and in its row of shared memory. The extra value has a vector of its own.
  const int vecs, pitch = 2 * down;
  Array4<Real> *const queries;
  Array4<Real> *const keys = queries + tokens * pitch;
  Array4<Real> *const values = keys + tokens * pitch;
  Array4<Real> *const partials = values + tokens * across;
  Real *const denominators = reinterpret_cast<Real *>(partials + tokens * down * across);
  const int cell_row = threadIdx.x / across, cell_col = threadIdx.x % across;
  const bool has_ones =
      kNormalized && (pass.epilogue == PassEpilogue::Normalize || pass.epilogue == PassEpilogue::Statistics);
  // The fifth column is the normalizer. `recent` is what is still to be added to `state`.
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
              kNormalized && i % 4 == 0 && pass.extra_row && row == 4 * vecs ? view.sum_at(col) : view.at(row, col));
      }
      if (kNormalized) visit(state[i][4], has_ones && with_sums ? view.sum_at(row) : nullptr);
    }
  }

  // Puts a vector in shared memory in its tensor's form, and after the first of a query or key its extra value.
  __device__ __forceinline__ void stage_vec(const Series &series, const VecAccess<T> &access,
                                            const Array4<Real> &loaded, int first, Array4<Real> *to,
                                            Array4<Real> *extra) const {
    if (access.token >= tokens) return;
    Array4<Real> vec = access.widen(loaded);
    if constexpr (kNormalized) {
      const bool has = access.has(first);
      Real following = has && series.form == Form::WithOne;
      if (has && series.form == Form::Feature) {
#pragma unroll
        for (int i = 0; i < 4; ++i) vec.values[i] = i < access.count ? feature(vec.values[i]) : 0;
      } else if (has && series.form == Form::OverDenominator) {
        const Real *measured = segment.statistics<Real>().at(first + access.token);
#pragma unroll
        for (Real &value : vec.values) value *= measured[0];
        following = -measured[1] * measured[0];
      }
      if (extra) *extra = {following};
    }
    if (access.count > 0) *to = vec;
  }

  template <bool kOutput>
  __device__ __forceinline__ void recur(int count) {
    const Array4<Real> *query = queries + 2 * cell_row;
    const Array4<Real> *key = keys + 2 * cell_row;
    const Array4<Real> *value = values + cell_col;
    Array4<Real> *part = partials + threadIdx.x;
#pragma unroll(sizeof(Real) == 4 ? 4 : 1)
    for (int token = 0; token < count; ++token, query += pitch, key += pitch, value += across, part += down * across) {
      const Array4<Real> k[] = {key[0], key[1]};
      const Array4<Real> v = *value;
      Array4<Real> q[2] = {};
      Array4<Real> out = {};
      if (kOutput) {
        q[0] = query[0];
        q[1] = query[1];
      }
      Real denominator = 0;
#pragma unroll
      for (int i = 0; i < CELL_ROWS; ++i) {
        const Real k_i = k[i / 4].values[i % 4], q_i = q[i / 4].values[i % 4];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          Real &growing = kCompensated ? recent[i][j] : state[i][j];
          growing = fma(k_i, v.values[j], growing);
          out.values[j] = fma(q_i, kCompensated ? state[i][j] + growing : growing, out.values[j]);
        }
        if (kNormalized) (kCompensated ? recent : state)[i][4] += k_i;
        if (kNormalized) denominator = fma(q_i, kCompensated ? state[i][4] + recent[i][4] : state[i][4], denominator);
      }
      if (kOutput) *part = out;
      if (kOutput && has_ones && cell_col == 0) denominators[token * down + cell_row] = denominator;
    }

    // Fold `recent` into `state`, and keep what the addition lost.
#pragma unroll
    for (int i = 0; i < (kCompensated ? 5 * CELL_ROWS : 0); ++i) {
      Real &kept = state[i / 5][i % 5], &rest = recent[i / 5][i % 5];
      const Real sum = kept + rest;
      rest = isfinite(sum) ? rest - (sum - kept) : 0;
      kept = sum;
    }
  }

  // Thread (token, cell_col) adds up the partials of its four outputs, and stores them.
  __device__ __forceinline__ void epilogue(const VecAccess<T> &out, const VecAccess<T> &aux, int first,
                                           int count) const {
    const int token = cell_row;
    Array4<Real> *mine = partials + token * down * across + cell_col;
    Array4<Real> sum = {};
    Real denominator = 0;
    if (token < count) {
#pragma unroll 8
      for (int row = 0; row < down; ++row) {
        const Array4<Real> part = mine[row * across];
#pragma unroll
        for (int j = 0; j < 4; ++j) sum.values[j] += part.values[j];
      }
      if constexpr (kNormalized) {
        for (int row = 0; row < (has_ones ? down : 0); ++row) denominator += denominators[token * down + row];
        denominator += static_cast<Real>(segment.p.eps);
        const Array4<Real> other = aux.widen(aux.load(first));
        Real product = 0;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          if (has_ones) sum.values[j] /= denominator;
          if (pass.epilogue == PassEpilogue::TimesSlope) sum.values[j] *= feature_slope(other.values[j]);
          product = fma(sum.values[j], other.values[j], product);
        }
        mine->values[0] = product;
      }
      if (out.has(first)) out.store(first, sum);
    }
    if (!kNormalized || pass.epilogue != PassEpilogue::Statistics) return;
    __syncthreads();
    if (token >= count || cell_col > 0) return;
    Real *measured = segment.statistics<Real>().at(first + token);
    Real product = first_col == 0 ? 0 : measured[1];
    for (int col = 0; col < across; ++col) product += mine[col].values[0];
    measured[0] = 1 / denominator;
    measured[1] = product;
  }

 public:
  __device__ __forceinline__ Recurrence(const Segment &segment, int strip, Array4<Real> *smem)
      : segment(segment),
        pass(segment.pass),
        down(pass.geometry.down),
        across(pass.geometry.across),
        tokens(pass.geometry.stages),
        first_col(4 * across * strip),
        vecs((pass.key.width + 3) / 4),
        queries(smem) {}

  __device__ __forceinline__ void run(bool writes_sums) {
    const int token = threadIdx.x / max(vecs, 1);
    const int vec_index = threadIdx.x % max(vecs, 1);
    const int col = first_col + 4 * cell_col;
    const VecAccess<T> query(segment, pass.query, token, 4 * vec_index, pass.has_output ? tokens : 0);
    const VecAccess<T> key(segment, pass.key, token, 4 * vec_index, tokens);
    const VecAccess<T> value(segment, pass.value, cell_row, col, tokens);
    const VecAccess<T> out(segment, pass.out, cell_row, col, tokens);
    const VecAccess<T> aux(segment, pass.aux, cell_row, col, tokens);
    Array4<Real> q = query.load(0);
    Array4<Real> k = key.load(0);
    Array4<Real> v = value.load(0);
    for_each_stored(segment.state_in<Real>(), true, [](Real &value, const Real *at) { value = read_or_zero(at); });
    // Shared memory that no vector covers stays zero.
    __syncthreads();
    for (Array4<Real> *at = queries + threadIdx.x; at < partials; at += RECURRENT_THREADS) *at = {};
    __syncthreads();

    // Mainloop: stage a chunk, load the next, run the recurrence, and reduce.
    for (int first = 0; first < segment.count; first += tokens) {
      const int row_offset = token * pitch;
      const int count = min(segment.count - first, tokens);
      const bool extra = kNormalized && pass.extra_row && vec_index == 0;
      if (pass.has_output)
        stage_vec(pass.query, query, q, first, queries + row_offset + vec_index,
                  extra ? queries + row_offset + vecs : nullptr);
      stage_vec(pass.key, key, k, first, keys + row_offset + vec_index, extra ? keys + row_offset + vecs : nullptr);
      stage_vec(pass.value, value, v, first, values + threadIdx.x, nullptr);
      __syncthreads();
      q = query.load(first + tokens);
      k = key.load(first + tokens);
      v = value.load(first + tokens);
      if (cell_row < down) {
        if (pass.has_output) {
          recur<true>(count);
        } else {
          recur<false>(count);
        }
      }
      __syncthreads();
      if (pass.has_output) epilogue(out, aux, first, count);
    }

    // Store the state.
    if (cell_row >= down) return;
    for_each_stored(segment.state_out<Real>(), writes_sums && cell_col == 0, [](Real value, Real *at) {
      if (at) *at = value;
    });
  }
};

template <class T, bool kNormalized>
__device__ __forceinline__ void run(const CausalParams &p, Tile tile) {
  extern __shared__ uint4 smem[];
  grid_dependency_sync(tile.pdl);
  const Segment segment(p, tile);
  const Geometry &geometry = segment.pass.geometry;
  const int end = min((segment.strip + 1) * geometry.strips_per_block, geometry.strips);
#pragma unroll 1
  for (int strip = segment.strip * geometry.strips_per_block; strip < end; ++strip)
    Recurrence<T, kNormalized>(segment, strip, reinterpret_cast<Array4<RealOf<T>> *>(smem))
        .run(strip + 1 == geometry.strips);
}

#define MXP_DEFINE(T, name, normalized) \
  MXP_KERNEL(name##_##T, CausalParams, RECURRENT_THREADS, 1) { run<T, normalized>(p, this_tile(first)); }
MXP_FOR_FLOATS(MXP_DEFINE, plain, false)
MXP_FOR_FLOATS(MXP_DEFINE, normalized, true)
MXP_DEFINE(f64, plain, false)
MXP_DEFINE(f64, normalized, true)

}  // namespace mxp
