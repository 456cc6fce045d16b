// backward.cu's gradients, where all operands but the weight have one type of 16 or 32 bits and are in aligned vectors.
//
// Blocks are persistent, and take adjacent heads at once, each with a group of threads laid out as in tile/rows.cuh. A
// thread copies its vectors to shared memory a head or two ahead, and reads them there twice: for the head's sums, and
// for its gradients. That leaves the registers to the weight and to the sums of the thread's columns, which the block
// adds up at the end into its row of `partials`.
//
//   | warp 0                                          | warp 1 ...
//   | stage 0                           | stage 1 ... |
//   | x | grad_y | gate? | grad_sum?    |               each STAGED_VECS vectors of 32 lanes
//
// Bound by memory bandwidth. The planner guarantees fewer than 2^30 heads, and a head for each block.

#include "norm/operand.cuh"
#include "tile/activation.cuh"
#include "tile/rows.cuh"
#include "tile/staging.cuh"

namespace mxp {

constexpr int kWarps = MAX_ROW_THREADS / 32;
// Reductions use two buffers in turn, so that one barrier is enough.
using WarpSums = float2[2][kWarps];
static_assert(sizeof(WarpSums) == WARP_SUM_BYTES);

// Replaces each value by its sum over the group, in a fixed order. The whole block calls this.
__device__ __forceinline__ void sum_over_group(float2 &values, int lanes, int group, float2 *warp_sums) {
  const auto add_lanes = [&](int count) {
    warp_reduce(values, count, [](float2 a, float2 b) { return float2{a.x + b.x, a.y + b.y}; });
  };
  if (lanes <= 32) return add_lanes(lanes);
  add_lanes(32);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = values;
  // Each group has its own barrier, so that one can compute while another waits. Id 0 is the block's.
  __barrier_sync_count(1 + group, lanes);
  values = threadIdx.x % kWarps < lanes / 32 ? warp_sums[group * lanes / 32 + threadIdx.x % kWarps] : float2{};
  add_lanes(kWarps);
}

// Adds up the groups' sums of each column in `scratch`, over the stages. The whole block calls this.
template <int N>
__device__ __forceinline__ void store_partials(const StagedParams &p, const float (&sums)[STAGED_VECS][N],
                                               float4 *scratch, float *to) {
  constexpr int kParts = N / 4;
  const int lanes = p.staging.lanes, pitch = kParts * STAGED_VECS * lanes;
  float4 *own = scratch + threadIdx.x / lanes * pitch + threadIdx.x % lanes * kParts;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kParts * STAGED_VECS; ++i)
    own[i / kParts * kParts * lanes + i % kParts] = bit_cast<float4>(pack_vec<f32>(sums[i / kParts] + i % kParts * 4));
  __syncthreads();
#pragma unroll 1
  for (int at = threadIdx.x; 4 * at < p.gradients.norm.cols; at += blockDim.x) {
    float4 total = {};
#pragma unroll 4
    for (int group = 0; group < p.staging.groups; ++group) {
      const float4 part = scratch[group * pitch + at];
      total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
    }
    reinterpret_cast<float4 *>(to)[at] = total;
  }
}

// A pass takes so many vectors with no branch, even if they are the zeros past a head's end. More would spill.
__device__ constexpr int vecs_at_once([[maybe_unused]] NormKind kind) {
#if __CUDA_ARCH__ == 900
  return kind == NormKind::Rms ? STAGED_VECS : kind == NormKind::Layer ? 2 : 1;
#else
  return 1;
#endif
}

// A head, which moves on with no division.
struct Cursor {
  uint32_t row, head;

  static __device__ __forceinline__ Cursor of(uint32_t index, uint32_t heads) { return {index / heads, index % heads}; }

  __device__ __forceinline__ void advance(Cursor by, uint32_t heads) {
    const bool carries = head + by.head >= heads;
    row += by.row + carries;
    head += by.head - (carries ? heads : 0);
  }

  template <class T>
  __device__ __forceinline__ T *at(const Operand &of, uint32_t col) const {
    return reinterpret_cast<T *>(of.base) + (row * uint64_t(of.stride) + head * uint64_t(of.head_stride) + col);
  }
};

template <class T, NormKind kKind>
__device__ __forceinline__ void backward(const StagedParams &p, bool pdl) {
  constexpr bool kLayer = kKind == NormKind::Layer, kGated = kKind == NormKind::GatedRms;
  constexpr int N = kVecSize<T>, kVecBytes = 32 * sizeof(uint4), kOperandBytes = STAGED_VECS * kVecBytes;
  constexpr int kAtOnce = vecs_at_once(kKind);
  enum Slot : int { kX, kGradY, kGate, kGradSum = kGate + kGated };
  extern __shared__ __align__(128) WarpSums warp_sums[];
  float4 *const stages = reinterpret_cast<float4 *>(warp_sums + 1);
  const Gradients &g = p.gradients;
  const Norm &norm = g.norm;
  const Staging &staging = p.staging;
  const bool has_sum = !kLayer && g.grad_sum.base;
  const uint32_t rows = norm.rows, heads = kLayer ? 1 : norm.heads;
  const uint32_t group = threadIdx.x / staging.lanes, col = threadIdx.x % staging.lanes * N, step = staging.lanes * N;
  const uint32_t vectors = (static_cast<uint32_t>(norm.cols) + step - 1 - col) / step;
  const uint32_t stage_bytes = (kGradSum + has_sum) * kOperandBytes, all_bytes = staging.stages * stage_bytes;
  const uint32_t first_stage = ptx::smem_address(stages + threadIdx.x % 32) + threadIdx.x / 32 * all_bytes;
  const Cursor stride = Cursor::of(gridDim.x * staging.groups, heads);
  Cursor current = Cursor::of(blockIdx.x * staging.groups + group, heads), ahead = current;

  const auto for_each_vec = [&](Cursor cursor, auto visit) {
    const uint32_t count = cursor.row < rows ? vectors : 0;
#pragma unroll
    for (int i = 0; i < STAGED_VECS; ++i) {
      if (i < count) visit(i);
    }
  };
  // Calls visit(its place in a stage, its address) for each vector of a head's inputs, and moves on to the next head.
  const auto for_each_input = [&](Cursor &cursor, auto visit) {
    const auto visit_all = [&](Slot slot, const Operand &from) {
      const T *first = cursor.at<T>(from, col);
      for_each_vec(cursor, [&](int i) { visit(slot * kOperandBytes + i * kVecBytes, first + i * step); });
    };
    visit_all(kX, norm.x);
    visit_all(kGradY, g.grad_y);
    if (kGated) visit_all(kGate, norm.gate);
    if (has_sum) visit_all(kGradSum, g.grad_sum);
    cursor.advance(stride, heads);
  };
  const auto fill = [&](uint32_t stage) {
    for_each_input(ahead, [&](uint32_t place, const T *from) { stage_vec(stage + place, from); });
    commit_staged();
  };
  const auto stops_at = [&](int i) { return (i > 0 || kAtOnce == 1) && i % kAtOnce == 0 && i >= vectors; };
  // LayerNorm's mean and rstd.
  const auto load_statistics = [&](uint32_t row) {
    if (!kLayer || row >= rows) return float2{};
    return float2{reinterpret_cast<const float *>(g.mean)[row], reinterpret_cast<const float *>(g.rstd)[row]};
  };

  // Prologue: the stages, which come to L2 while the kernel before still runs, and the weight.
  Cursor early = current;
#pragma unroll 1
  for (int i = 0; i < staging.stages; ++i) for_each_input(early, [](uint32_t, const T *at) { ptx::prefetch_l2(at); });
  // Vectors past the head's end are never filled, and count as zeros.
#pragma unroll 1
  for (uint32_t at = 0; vectors < STAGED_VECS && at < all_bytes; at += kVecBytes)
    ptx::st_shared_v4(first_stage + at, {});
  prefetch_weight<float>(norm, norm.weight);
  grid_dependency_sync(pdl);
#pragma unroll 1
  for (int i = 0; i < staging.stages; ++i) fill(first_stage + i * stage_bytes);
  float2 next_statistics = load_statistics(current.row);
  AnyVec<float, N> stored[STAGED_VECS] = {};
  if (norm.weight.base)
    for_each_vec(
        {}, [&](int i) { stored[i] = AnyVec<float, N>::load(norm.weight.dtype, norm.weight.base, col + i * step, N); });
  float weights[STAGED_VECS][N];
#pragma unroll
  for (int i = 0; i < STAGED_VECS; ++i) {
    stored[i].widen(norm.weight.dtype, weights[i]);
#pragma unroll
    for (float &weight : weights[i]) weight += norm.weight.base ? norm.weight_offset : 1;
  }
  // For the weight, and for the bias.
  float sums[1 + kLayer][STAGED_VECS][N] = {};

  // A block's groups stay in step, so some get a head that does not exist.
  int turn = (rows * heads - 1 - blockIdx.x * staging.groups) / (gridDim.x * staging.groups);
  uint32_t stage = first_stage;
#pragma unroll 1
  for (; turn >= 0; --turn, current.advance(stride, heads)) {
    const float2 statistics = next_statistics;
    next_statistics = load_statistics(current.row + stride.row);
    const auto read = [&](Slot slot, int i) {
      return Vec<T>{ptx::ld_shared_v4(stage + slot * kOperandBytes + i * kVecBytes)};
    };
    // LayerNorm's x is normalized at once, and RMSNorm's only after the reduction.
    struct Terms {
      float x[N], grad[N], u[N], grad_gate[N];
    };
    const auto terms_of = [&](int i) {
      const Vec<T> x = read(kX, i), grad = read(kGradY, i), gate = kGated ? read(kGate, i) : Vec<T>{};
      Terms terms;
#pragma unroll
      for (int j = 0; j < N; ++j) {
        terms.x[j] = kLayer ? (x.real(j) - statistics.x) * statistics.y : x.real(j);
        terms.grad[j] = grad.real(j);
        if constexpr (kGated) {
          const float z = gate.real(j), s = sigmoid(z), factor = norm.silu ? z : 1;
          terms.grad_gate[j] = grad.real(j) * weights[i][j] * x.real(j) * s * fmaf(factor, 1 - s, norm.silu);
          terms.grad[j] *= factor * s;
        }
        terms.u[j] = weights[i][j] * terms.grad[j];
      }
      return terms;
    };

    // First pass: the sums of u * x, and of x^2 or for LayerNorm of u.
    wait_for_staged<MAX_STAGES - 1>(staging.stages - 1);
    float2 totals = {};
#pragma unroll
    for (int i = 0; i < STAGED_VECS; ++i) {
      if (stops_at(i)) break;
      const Terms terms = terms_of(i);
#pragma unroll
      for (int j = 0; j < N; ++j) {
        totals.x = fmaf(terms.u[j], terms.x[j], totals.x);
        totals.y = kLayer ? totals.y + terms.u[j] : fmaf(terms.x[j], terms.x[j], totals.y);
      }
    }
    sum_over_group(totals, staging.lanes, group, warp_sums[0][turn & 1]);
    const float2 means = {totals.x * p.inverse_cols, totals.y * p.inverse_cols};
    const float scale = kLayer ? statistics.y : rsqrtf(means.y + static_cast<float>(norm.eps));
    const float product = kLayer ? means.x : means.x * scale;

    // Second pass: the gradients, and the columns' sums.
    if (current.row < rows) {
      const auto output = [&](const Operand &to) { return to.base ? current.at<T>(to, col) : nullptr; };
      T *const grad_x = !kLayer || current.row < p.stored_rows ? output(g.grad_x) : nullptr;
      T *const grad_residual = kLayer ? nullptr : output(g.grad_residual);
      T *const grad_gate = kGated ? output(g.grad_gate) : nullptr;
#pragma unroll
      for (int i = 0; i < STAGED_VECS; ++i) {
        if (stops_at(i)) break;
        const Terms terms = terms_of(i);
        const Vec<T> grad_sum = has_sum ? read(kGradSum, i) : Vec<T>{};
        float grads[N];
#pragma unroll
        for (int j = 0; j < N; ++j) {
          const float n = kLayer ? terms.x[j] : terms.x[j] * scale;
          sums[0][i][j] = fmaf(terms.grad[j], n, sums[0][i][j]);
          if constexpr (kLayer) sums[1][i][j] += terms.grad[j];
          grads[j] = fmaf(scale, fmaf(-n, product, kLayer ? terms.u[j] - means.y : terms.u[j]), grad_sum.real(j));
        }
        const auto store = [&](T *to, Vec<T> vec) {
          if (to && i < vectors) vec.store_aligned(to + i * step);
        };
        store(grad_x, {pack_vec<T>(grads)});
        if (!kLayer) store(grad_residual, {pack_vec<T>(grads)});
        if (kGated) store(grad_gate, Vec<T>::generate([&](int j) { return terms.grad_gate[j] * scale; }));
      }
    }
    fill(stage);
    stage = stage + stage_bytes == first_stage + all_bytes ? first_stage : stage + stage_bytes;
  }

  if (!p.partials) return;
  wait_for_staged();
#pragma unroll
  for (int i = 0; i < 1 + kLayer; ++i)
    store_partials(p, sums[i], stages,
                   reinterpret_cast<float *>(p.partials) + (i * gridDim.x + blockIdx.x) * norm.cols);
}

#define MXP_DEFINE(T, name, kind, threads) \
  MXP_KERNEL(name##_##T, StagedParams, threads, 1) { backward<T, NormKind::kind>(p, first.pdl); }
MXP_FOR_FLOATS(MXP_DEFINE, plain, Rms, MAX_ROW_THREADS)
MXP_FOR_FLOATS(MXP_DEFINE, gated, GatedRms, STAGED_THREADS)
MXP_FOR_FLOATS(MXP_DEFINE, layer, Layer, MAX_ROW_THREADS)

}  // namespace mxp
