// Cross-entropy and its gradient, as docs/softmax.md defines them.
//
// A cluster takes a row, and its threads take turns with the row's aligned 16-byte vectors. Each copies its first
// `held` to shared memory, all in flight at once, and reads any others twice. The few logits before and after those
// vectors go to the first threads, one each.
//
//   logits   | 0 1 2 | 3 ... 10 | 11 ... 18 | ... | 50251 50252 |
//   taken as | edges | vector 0 | vector 1  | ... |    edges    |
//
// Bound by memory bandwidth and, nearly as much, by the rate of instructions. With a soft-cap, by that alone.

#include "params/softmax.h"
#include "ptx/cp_async.cuh"
#include "ptx/shared.cuh"
#include "softmax/exchange.cuh"
#include "softmax/online.cuh"

namespace mxp {

// Or -1 if the row is ignored.
__device__ __forceinline__ int label_of(const CrossEntropyParams &p, int64_t row) {
  const int64_t label = p.label_dtype == DType::I32 ? reinterpret_cast<const int32_t *>(p.labels)[row]
                                                    : reinterpret_cast<const int64_t *>(p.labels)[row];
  return label != p.ignore_index && label >= 0 && label < p.vocab ? label : -1;
}

// Copies `count` vectors that are `step` bytes apart to a thread's own places in shared memory.
__device__ __forceinline__ void hold(uint4 *to, const uint8_t *from, uint32_t step, int count) {
#pragma unroll 4
  for (int i = 0; i < count; ++i, to += blockDim.x, from += step) {
#if __CUDA_ARCH__ >= 800
    ptx::cp_async(ptx::smem_address(to), from);
#else
    *to = *reinterpret_cast<const uint4 *>(from);
#endif
  }
#if __CUDA_ARCH__ >= 800
  ptx::cp_async_commit_group();
#endif
}

__device__ __forceinline__ void wait_until_held() {
#if __CUDA_ARCH__ >= 800
  ptx::cp_async_wait_group<0>();
#endif
}

struct RowSums {
  OnlineSoftmax softmax;
  float logits = 0;
};

// exp(logit - max) is `(*this)(logit) * correction`, which saves an instruction for each logit.
struct FusedExp {
  float shift, correction;

  // Beyond this, the rounding of `shift` could make the exponentials overflow.
  static __device__ __forceinline__ bool takes(float max) { return fabsf(max) < 0x1p20f; }

  __device__ __forceinline__ explicit FusedExp(float max) : shift(__fmul_rn(max, kLog2E)) {
    correction = ptx::ex2_approx(fmaf(-max, kLog2E, shift));
  }

  __device__ __forceinline__ float operator()(float logit) const {
    return ptx::ex2_approx(fmaf(logit, kLog2E, -shift));
  }
};

// The largest of a thread's first `count` held vectors' logits, two at a time if they have 16 bits.
template <class T>
__device__ __forceinline__ float max_of(const uint4 *own, int count) {
  using Word =
      std::conditional_t<sizeof(T) == 4, float, std::conditional_t<std::is_same_v<T, f16>, __half2, __nv_bfloat162>>;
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
    const uint4 v = own[i * blockDim.x];
    most = larger(most, larger(larger(v.x, v.y), larger(v.z, v.w)));
  }
  const Vec<T> vec = {{most}};
  return fmaxf(vec.real(0), vec.real(sizeof(T) == 2));
}

template <int N>
__device__ __forceinline__ void cap_all(SoftCap cap, float (&z)[N]) {
  if (!cap.is_on()) return;
#pragma unroll
  for (float &logit : z) logit = cap(logit);
}

template <class T>
__device__ __forceinline__ void cross_entropy(const CrossEntropyParams &p, Tile tile) {
  constexpr int N = kVecSize<T>, kStepsAhead = 8;
  extern __shared__ uint4 held[];
  __shared__ Exchange exchange;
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
  const int vectors = start < tail ? ((tail - start - 1) >> (__ffs(step) - 1)) + 1 : 0, kept = min(vectors, p.held);
  uint4 *own = held + threadIdx.x;
  hold(own, reinterpret_cast<const uint8_t *>(x + start), step * sizeof(T), kept);
  exchange.prepare(cluster);
#pragma unroll 1
  for (int i = kept; i < min(vectors, kept + kStepsAhead); ++i) ptx::prefetch_l2(x + start + i * step);

  // Each pass has a lean loop for the first `count` vectors, which are held and need no option, and one for the rest.
  // Both call visit(first column, logits).
  const auto for_each_plain = [&](int count, auto visit) {
#pragma unroll 4
    for (int i = 0; i < count; ++i) {
      float z[N];
      unpack_vec<T>(own[i * blockDim.x], z);
      visit(start + i * step, z);
    }
  };
  const auto for_each_after = [&](int count, auto visit) {
    const auto fetch = [&](int i) {
      return i < kept ? own[i * blockDim.x] : Vec<T>::load_aligned(x + start + i * step).bits;
    };
    if (count == vectors) return;
    uint4 next = fetch(count);
#pragma unroll 1
    for (int i = count; i < vectors; ++i) {
      float z[N];
      unpack_vec<T>(next, z);
      if (i + 1 < vectors) next = fetch(i + 1);
      if (i + kStepsAhead < vectors) ptx::prefetch_l2(x + start + (i + kStepsAhead) * step);
      cap_all(cap, z);
      visit(start + i * step, z);
    }
  };
  const auto capped = [&](T logit) { return cap.is_on() ? cap(widen(logit)) : widen(logit); };

  // Only the thread that stores a logit's gradient reads it, since that may take its place.
  const bool has_label = label >= head && label < tail ? ((label - start) & (step - 1)) < N : label == edge;
  const T target = has_label ? x[label] : T{}, on_edge = edge < vocab ? x[edge] : T{};
  const float grad_loss = p.grad_loss.base ? *row_of<float>(p.grad_loss, row) : 1.0f, count = p.mean ? *p.loss : 1.0f;

  // First pass: the sums.
  wait_until_held();
  RowSums sums;
  const float own_max = max_of<T>(own, cap.is_on() || p.label_smoothing > 0 ? 0 : kept);
  if (FusedExp::takes(own_max)) {
    const FusedExp exp(own_max);
    float lanes[2] = {};
    for_each_plain(kept, [&](uint32_t, float (&z)[N]) {
#pragma unroll
      for (int i = 0; i < N; ++i) lanes[i % 2] += exp(z[i]);
    });
    sums.softmax = {own_max, (lanes[0] + lanes[1]) * exp.correction};
  }
  const auto add = [&](uint32_t, auto &z) {
#pragma unroll
    for (float logit : z) sums.logits += logit;
    sums.softmax.add(z);
  };
  for_each_after(FusedExp::takes(own_max) ? kept : 0, add);
  if (edge < vocab) {
    float z[] = {capped(on_edge)};
    add(edge, z);
  }
  const auto merge = [](RowSums a, RowSums b) { return RowSums{a.softmax.merged(b.softmax), a.logits + b.logits}; };
  sums = exchange.reduce(cluster, row_reduce<true>(__ffs(blockDim.x) - 1, sums, merge), merge);

  const OnlineSoftmax softmax = sums.softmax;
  const float smoothing = p.label_smoothing;
  if (has_label) {
    const float smoothed = smoothing > 0 ? smoothing * (softmax.max - sums.logits / vocab) : 0.0f;
    p.losses[row] = (1 - smoothing) * (softmax.max - capped(target)) + smoothed + logf(softmax.sum);
  }

  // Second pass: the gradient. The thread that stored the label's then corrects it.
  if (!p.grad_logits.base) return;
  const float factor = grad_loss / count, inverse = factor / softmax.sum, spread = factor * smoothing / vocab;
  const bool is_plain = !cap.is_on() && FusedExp::takes(softmax.max) && Vec<T>::is_aligned(grad + head, N);
  const FusedExp exp(softmax.max);
  for_each_plain(is_plain ? kept : 0, [&, scale = inverse * exp.correction](uint32_t col, float (&z)[N]) {
    Vec<T>::generate([&](int i) { return fmaf(exp(z[i]), scale, -spread); }).store_aligned(grad + col);
  });
  const auto gradient = [&](float z, float subtracted) {
    const float tanh = cap.is_on() ? z * cap.inverse : 0.0f;
    return fmaf(softmax.exp(z), inverse, -subtracted) * (1 - tanh * tanh);
  };
  for_each_after(is_plain ? kept : 0, [&](uint32_t col, float (&z)[N]) {
    Vec<T>::generate([&](int i) { return gradient(z[i], spread); }).store(grad + col, N);
  });
  if (edge < vocab) grad[edge] = narrow<T>(gradient(capped(on_edge), spread));
  if (has_label) grad[label] = narrow<T>(gradient(capped(target), spread + factor * (1 - smoothing)));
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
