// Cross-entropy and its gradient, as docs/softmax.md defines them.
//
// A cluster takes a row, and its threads take turns with the row's aligned 16-byte vectors. Each copies up to `held`
// of them to shared memory, all in flight at once. A longer row comes in such chunks, of which all but the first are
// read twice. The few logits before and after those vectors go to the first threads, one each.
//
//   logits   | 0 1 2 | 3 ... 10 | 11 ... 18 | ... | 50251 50252 |
//   taken as | edges | vector 0 | vector 1  | ... |    edges    |
//
// Bound by memory bandwidth, and with a soft-cap nearly as much by the special-function unit.

#include "params/softmax.h"
#include "softmax/exchange.cuh"
#include "softmax/online.cuh"
#include "tile/staging.cuh"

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

  __device__ __forceinline__ RowSums merged(RowSums other) const {
    return {softmax.merged(other.softmax), logits + other.logits};
  }
};

// exp(unit * value - max) is `(*this)(value) * correction`, which saves an instruction for each value.
struct FusedExp {
  float slope, shift, correction;

  // Beyond this, the rounding of `shift` could make the exponentials overflow.
  static __device__ __forceinline__ bool takes(float max) { return fabsf(max) < 0x1p20f; }

  __device__ __forceinline__ FusedExp(float unit, float max) : slope(unit * kLog2E), shift(__fmul_rn(max, kLog2E)) {
    correction = ptx::ex2_approx(fmaf(-max, kLog2E, shift));
  }

  __device__ __forceinline__ float operator()(float value) const { return ptx::ex2_approx(fmaf(value, slope, -shift)); }
};

// tanh(logit / cap) as 1 - 2 / (1 + exp(2 logit / cap)). The special-function unit is the bound, so two logits share
// a reciprocal.
struct FastTanh {
  // Its error is a few ulps of 1, which the cap multiplies. And the product of two denominators must be finite.
  static __device__ __forceinline__ bool takes(SoftCap cap, float max) {
    return cap.cap >= 1 && cap.cap <= 64 && max <= 20 * cap.cap;
  }

  template <int N>
  static __device__ __forceinline__ void apply(SoftCap cap, float (&z)[N]) {
    const float slope = 2 * kLog2E * cap.inverse;
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      const float a = 1 + ptx::ex2_approx(slope * z[i]), b = 1 + ptx::ex2_approx(slope * z[i + 1]);
      const float shared = ptx::rcp_approx(-0.5f * a * b);
      z[i] = fmaf(b, shared, 1);
      z[i + 1] = fmaf(a, shared, 1);
    }
  }
};

// A thread's vectors in shared memory.
template <class T>
struct Held {
  static constexpr int N = kVecSize<T>;
  uint4 *first;
  int count;

  __device__ __forceinline__ uint4 &operator[](int i) const { return first[i * blockDim.x]; }

  // Starts to copy them from vectors that are `step` logits apart.
  __device__ __forceinline__ void load(const T *from, uint32_t step) const {
#pragma unroll 4
    for (int i = 0; i < count; ++i, from += step) stage_vec(ptx::smem_address(&(*this)[i]), from);
    commit_staged();
  }

  // Calls visit(vector, its logits).
  template <int kUnroll, class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll kUnroll
    for (int i = 0; i < count; ++i) {
      float z[N];
      unpack_vec<T>((*this)[i], z);
      visit(i, z);
    }
  }

  // The largest logit, found two at a time if they have 16 bits.
  __device__ __forceinline__ float max() const {
    using Word = std::conditional_t<sizeof(T) == 4, float, PairOf<T>>;
    const auto larger = [](uint32_t a, uint32_t b) {
      if constexpr (sizeof(T) == 4) {
        return bit_cast<uint32_t>(fmaxf(bit_cast<Word>(a), bit_cast<Word>(b)));
      } else {
        return bit_cast<uint32_t>(__hmax2(bit_cast<Word>(a), bit_cast<Word>(b)));
      }
    };
    // All ones are NaN, which any number replaces.
    uint32_t most = ~0u;
#pragma unroll 4
    for (int i = 0; i < count; ++i) {
      const uint4 v = (*this)[i];
      most = larger(most, larger(larger(v.x, v.y), larger(v.z, v.w)));
    }
    const Vec<T> vec = {{most}};
    return fmaxf(vec.real(0), vec.real(sizeof(T) == 2));
  }
};

// Under a soft-cap, computing the exponentials twice would take longer than moving the logits. So the first pass keeps
// each gradient, but for the row's factor. Its top 16 bits replace a 16-bit logit, and the next 8 stay in registers,
// which loses about as much as the tanh does.
template <class T>
struct KeptGradients {
  static constexpr int N = kVecSize<T>;
  uint2 low_bytes[KEPT_VECTORS];
  float max, correction;

  // Returns the logits' online softmax. `capped_max` is their largest.
  __device__ __forceinline__ OnlineSoftmax keep(Held<T> held, SoftCap cap, float capped_max) {
    const FusedExp exp(cap.cap, capped_max);
    max = capped_max;
    correction = exp.correction;
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < KEPT_VECTORS; ++i) {
      if (i == held.count) break;
      float tanhs[N];
      uint32_t bits[N];
      unpack_vec<T>(held[i], tanhs);
      FastTanh::apply(cap, tanhs);
#pragma unroll
      for (int j = 0; j < N; ++j) {
        const float value = exp(tanhs[j]);
        sums[j % 2] += value;
        bits[j] = __float_as_uint(value * fmaf(-tanhs[j], tanhs[j], 1));
      }
      const auto tops = [&](int j) { return __byte_perm(bits[j], bits[j + 1], 0x7632); };
      const auto lows = [&](int j) { return __byte_perm(bits[j], bits[j + 1], 0x51); };
      held[i] = {tops(0), tops(2), tops(4), tops(6)};
      low_bytes[i] = {__byte_perm(lows(0), lows(2), 0x5410), __byte_perm(lows(4), lows(6), 0x5410)};
    }
    return {max, (sums[0] + sums[1]) * correction};
  }

  // Stores them times `factor` and relative to the row's max, in vectors that are `step` apart.
  __device__ __forceinline__ void store(Held<T> held, OnlineSoftmax row, float factor, T *to, uint32_t step) const {
    const float scale = factor * correction * row.exp(max);
#pragma unroll
    for (int i = 0; i < KEPT_VECTORS; ++i, to += step) {
      if (i == held.count) break;
      const uint4 tops = held[i];
      const uint32_t pairs[] = {tops.x, tops.y, tops.z, tops.w};
      // The low byte also stands in for the one that was dropped.
      const auto value = [&](int j) {
        const uint32_t lows = j < 4 ? low_bytes[i].x : low_bytes[i].y;
        return scale * __uint_as_float(__byte_perm(pairs[j / 2], lows, (j % 2 ? 0x3244 : 0x1044) + j % 4 * 0x11));
      };
      Vec<T>::generate(value).store_aligned(to);
    }
  }
};

template <class T>
__device__ __forceinline__ void cross_entropy(const CrossEntropyParams &p, Tile tile) {
  constexpr int N = kVecSize<T>;
  static_assert(sizeof(Exchange) <= EXCHANGE_BYTES);
  extern __shared__ __align__(128) uint4 smem[];
  Exchange &exchange = *reinterpret_cast<Exchange *>(smem);
  const Cluster cluster = Cluster::of(p.blocks);
  const int64_t row = cluster.row(tile);
  const T *x = row_of<T>(p.logits, row);
  T *grad = row_of<T>(p.grad_logits, row);
  const SoftCap cap = SoftCap::of(p.soft_cap);
  const float smoothing = p.label_smoothing, unit = cap.is_on() ? cap.cap : 1;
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

  // A chunk is known by the thread's first vector in it.
  const int vectors = start < tail ? ((tail - start - 1) >> (__ffs(step) - 1)) + 1 : 0;
  int chunk = vectors <= p.held ? 0 : (vectors - 1) / p.held * p.held;
  Held<T> held = {smem + EXCHANGE_BYTES / sizeof(uint4) + threadIdx.x};
  const auto load_chunk = [&] {
    held.count = min(vectors - chunk, p.held);
    held.load(x + start + chunk * step, step);
  };
  load_chunk();
  exchange.prepare(cluster);

  // Each pass has lean loops, and one for any values. The lean ones call visit(vector, logits or their tanh, which).
  const auto for_each_lean = [&](auto visit) {
    if (!cap.is_on()) return held.template for_each<4>([&](int i, float (&z)[N]) { visit(i, z, false); });
    held.template for_each<2>([&](int i, float (&z)[N]) {
      FastTanh::apply(cap, z);
      visit(i, z, true);
    });
  };
  const auto capped = [&](float logit) { return cap.is_on() ? cap(logit) : logit; };

  // Only the thread that stores a logit's gradient reads it, since that may take its place.
  const bool has_label = label >= head && label < tail ? ((label - start) & (step - 1)) < N : label == edge;
  const T target = has_label ? x[label] : T{}, on_edge = edge < vocab ? x[edge] : T{};
  const float factor = (p.grad_loss.base ? *row_of<float>(p.grad_loss, row) : 1.0f) / (p.mean ? *p.loss : 1.0f);

  // First pass, from the last chunk to the first: the sums.
  RowSums sums;
  const auto add = [&](int, auto &z) {
#pragma unroll
    for (float &logit : z) {
      logit = capped(logit);
      sums.logits += logit;
    }
    sums.softmax.add(z);
  };
  const bool is_aligned = !p.grad_logits.base || Vec<T>::is_aligned(grad + head, N);
  bool all_lean = true, is_kept = false;
  KeptGradients<T> kept;
  for (;; load_chunk()) {
#pragma unroll 1
    for (int i = max(chunk - p.held, 0); i < chunk; ++i) ptx::prefetch_l2(x + start + i * step);
    wait_for_staged();
    const float most = held.max();
    const bool is_lean = cap.is_on() ? FastTanh::takes(cap, most) : FusedExp::takes(most);
    if constexpr (sizeof(T) == 2) {
      is_kept = is_lean && is_aligned && cap.is_on() && smoothing == 0 && vectors <= min(p.held, KEPT_VECTORS);
      if (is_kept) {
        sums.softmax = kept.keep(held, cap, cap(most));
        break;
      }
    }
    if (is_lean) {
      const float max = capped(most);
      const FusedExp exp(unit, max);
      float exps[2] = {}, values = 0;
      for_each_lean([&](int, float (&z)[N], bool) {
#pragma unroll
        for (int j = 0; j < N; ++j) {
          exps[j % 2] += exp(z[j]);
          values += z[j];
        }
      });
      sums = sums.merged({{max, (exps[0] + exps[1]) * exp.correction}, values * unit});
    } else {
      held.template for_each<1>(add);
    }
    all_lean &= is_lean;
    if (chunk == 0) break;
    chunk -= p.held;
  }
  if (edge < vocab) {
    float z[] = {widen(on_edge)};
    add(0, z);
  }
  sums = exchange.reduce(cluster, sums, [](RowSums a, RowSums b) { return a.merged(b); });

  // FastTanh's error must not make a loss negative.
  const OnlineSoftmax softmax = {sums.softmax.max, sums.softmax.sum < 1 && cap.is_on() ? 1 : sums.softmax.sum};
  if (has_label) {
    const float smoothed = smoothing > 0 ? smoothing * (softmax.max - sums.logits / vocab) : 0.0f;
    p.losses[row] = (1 - smoothing) * (softmax.max - capped(widen(target))) + smoothed + logf(softmax.sum);
  }

  // Second pass, from the first chunk to the last: the gradient. The thread that stored the label's then corrects it.
  if (!p.grad_logits.base) return;
  const float inverse = factor / softmax.sum, spread = factor * smoothing / vocab;
  const auto gradient = [&](float logit, float subtracted) {
    const float z = capped(logit), tanh = cap.is_on() ? z * cap.inverse : 0.0f;
    return fmaf(softmax.exp(z), inverse, -subtracted) * (1 - tanh * tanh);
  };
  if constexpr (sizeof(T) == 2) {
    if (is_kept) kept.store(held, softmax, inverse, grad + start, step);
  }
  const FusedExp exp(unit, softmax.max);
  for (; !is_kept; wait_for_staged()) {
    T *const to = grad + start + chunk * step;
    if (all_lean && is_aligned && FusedExp::takes(softmax.max)) {
      for_each_lean([&, scale = inverse * exp.correction](int i, float (&z)[N], bool is_tanh) {
        const auto value = [&](int j) {
          return fmaf(exp(z[j]), scale, -spread) * (is_tanh ? fmaf(-z[j], z[j], 1) : 1);
        };
        Vec<T>::generate(value).store_aligned(to + i * step);
      });
    } else {
      held.template for_each<1>([&](int i, float (&z)[N]) {
        Vec<T>::generate([&](int j) { return gradient(z[j], spread); }).store(to + i * step, N);
      });
    }
    chunk += p.held;
    if (chunk >= vectors) break;
    load_chunk();
  }
  if (edge < vocab) grad[edge] = narrow<T>(gradient(widen(on_edge), spread));
  if (has_label) grad[label] = narrow<T>(gradient(widen(target), spread + factor * (1 - smoothing)));
}

#define MXP_DEFINE(T, name) \
  MXP_KERNEL(name##_##T, CrossEntropyParams, ROW_THREADS, 3) { cross_entropy<T>(p, this_tile(first)); }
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
