// The gradients of RMSNorm and LayerNorm in one pass. With n the normalized x, r its rsqrt, and u = dy * weight:
//
//     dx = r * (u - mean(u) - n * mean(u * n)) + dsum        dweight = sum over heads of dy * n        dbias = of dy
//
// RMSNorm has no mean(u), and finds r again. With a gate z, dy is dy * activation(z), and dz = dy * n * weight *
// activation'(z).
//
// norm/row_group.cuh has the layout. A thread always has the same columns, so it keeps their sums in registers, or in
// its group's row of `partials` if a head has several chunks, which only RMSNorm's may. A second kernel adds up those
// rows in a fixed order.
//
// These kernels take any types, length and alignment. backward_staged.cu has faster ones for the usual cases.

#include "norm/row_group.cuh"
#include "tile/activation.cuh"

namespace mxp {

template <class Real>
constexpr DType kRealType = sizeof(Real) == 8 ? DType::F64 : DType::F32;

template <class Real, NormKind kKind>
__device__ __forceinline__ void backward(const BackwardParams &p, bool pdl) {
  using Group = RowGroup<Real>;
  using Loaded = typename Group::Loaded;
  using Values = typename Group::Values;
  constexpr bool kLayer = kKind == NormKind::Layer;
  const Gradients &g = p.gradients;
  const Norm &norm = g.norm;
  const bool is_gated = kKind == NormKind::GatedRms && norm.gate.base, has_sum = !kLayer && g.grad_sum.base;
  Group group{norm, p.groups};
  const int64_t chunks = kLayer ? 1 : group.chunks;

  // The sums for the weight, and those for the bias, which lie after all groups' of the first kind.
  Values sums[1 + kLayer] = {};
  const auto flush_sums = [&](const typename Group::Chunk &chunk, bool is_first) {
#pragma unroll
    for (int at = 0; at < (1 + kLayer) * GROUP_VECS; ++at) {
      const int which = at / GROUP_VECS, i = at % GROUP_VECS, count = chunk.count - i * chunk.step;
      const int64_t offset = (which * p.groups.count + group.index) * norm.cols + chunk.col + i * chunk.step;
      Real totals[Group::N];
      Group::Any::load(kRealType<Real>, p.partials, offset, is_first ? 0 : count).widen(kRealType<Real>, totals);
#pragma unroll
      for (int j = 0; j < Group::N; ++j) {
        totals[j] += sums[which][i][j];
        sums[which][i][j] = 0;
      }
      Group::Any::store(kRealType<Real>, p.partials, offset, count, totals);
    }
  };

  grid_dependency_sync(pdl);

  group.for_each_head([&](int64_t index) {
    const Head head(norm, index);
    const bool exists = group.exists(index);
    if constexpr (kKind == NormKind::Layer) group.prefetch_after(index, norm.x, g.grad_y);
    if constexpr (kKind == NormKind::Rms) group.prefetch_after(index, norm.x, g.grad_y, g.grad_sum);
    if constexpr (kKind == NormKind::GatedRms) group.prefetch_after(index, norm.x, g.grad_y, g.grad_sum, norm.gate);
    const auto statistic = [&](const uint8_t *all) {
      return kLayer && exists ? reinterpret_cast<const Real *>(all)[index] : 0;
    };
    const Real mean = statistic(g.mean);
    Real scale = statistic(g.rstd);
    // Of u * x, and of x^2 or for LayerNorm of u.
    Real means[2] = {};

    for (int64_t turn = 1 - chunks; turn < chunks; ++turn) {
      // Load. LayerNorm's x is normalized at once, and RMSNorm's only after the reduction.
      const auto chunk = group.chunk(head, exists, llabs(turn));
      const Loaded gate_bits = is_gated ? chunk.load(norm.gate) : Loaded{}, weights = chunk.load_weight(norm.weight);
      const Loaded x_bits = chunk.load(norm.x), grad_bits = chunk.load(g.grad_y);
      Values x, grad, u, grad_gate;
      group.factors(norm.weight, weights, u);
      group.widen(norm.x, x_bits, x);
      group.widen(g.grad_y, grad_bits, grad);
      if constexpr (kLayer) {
        group.for_each([&](int i, int j) {
          x[i][j] = (x[i][j] - mean) * scale;
          sums[0][i][j] = fma(grad[i][j], x[i][j], sums[0][i][j]);
          sums[1][i][j] += grad[i][j];
        });
      }
      if (is_gated) {
        group.widen(norm.gate, gate_bits, grad_gate);
        group.for_each([&](int i, int j) {
          const Real z = grad_gate[i][j], s = logistic<sizeof(Real) == 8>(z);
          grad_gate[i][j] = grad[i][j] * u[i][j] * x[i][j] * s * (norm.silu ? fma(z, 1 - s, Real{1}) : 1 - s);
          grad[i][j] *= norm.silu ? z * s : s;
        });
      }
      group.for_each([&](int i, int j) { u[i][j] *= grad[i][j]; });

      // The head's sums.
      if (turn <= 0) {
        group.for_each([&](int i, int j) {
          means[0] = fma(u[i][j], x[i][j], means[0]);
          means[1] = kLayer ? means[1] + u[i][j] : fma(x[i][j], x[i][j], means[1]);
        });
      }
      if (turn < 0) continue;
      if (turn == 0) {
        group.average(means);
        // A head that does not exist must add nothing to the columns' sums, even with no eps.
        if (!kLayer && exists) scale = group.reciprocal_rms(means[1]);
      }

      // RMSNorm's sums of columns, and the gradients, which take u's place.
      const Real shift = kLayer ? means[1] : 0, product = kLayer ? means[0] : means[0] * scale;
      group.for_each([&](int i, int j) {
        const Real n = kLayer ? x[i][j] : x[i][j] * scale;
        if (!kLayer) sums[0][i][j] = fma(grad[i][j], n, sums[0][i][j]);
        u[i][j] = scale * fma(-n, product, kLayer ? u[i][j] - shift : u[i][j]);
      });
      if (has_sum) {
        group.widen(g.grad_sum, chunk.load(g.grad_sum), grad);
        group.for_each([&](int i, int j) { u[i][j] += grad[i][j]; });
      }
      if (g.grad_x.base && (!kLayer || index < p.stored_rows)) chunk.store(g.grad_x, u);
      if (!kLayer && g.grad_residual.base) chunk.store(g.grad_residual, u);
      if (is_gated && g.grad_gate.base) {
        group.for_each([&](int i, int j) { grad_gate[i][j] *= scale; });
        chunk.store(g.grad_gate, grad_gate);
      }
      if (p.partials && chunks > 1) flush_sums(chunk, index == group.index);
    }
  });
  if (p.partials && chunks == 1) flush_sums(group.chunk(Head(norm, 0), group.exists(group.index), 0), true);
}

// A block adds up a strip of columns of the weight's partial sums, or along y of the bias's.
template <class Real>
__device__ __forceinline__ void total(const TotalParams &p, Tile tile) {
  __shared__ Real warp_sums[TOTAL_THREADS / 32][32];
  const Operand &out = p.outputs[tile.y];
  const int slices = TOTAL_THREADS / p.strip;
  const int64_t col = tile.x * p.strip + (threadIdx.x & (p.strip - 1));
  const Real *partials = reinterpret_cast<const Real *>(p.partials) + tile.y * p.parts * p.cols + col;
  const int parts = col < p.cols ? p.parts : 0;
  grid_dependency_sync(tile.pdl);
  Real sum = 0;
  for (int top = threadIdx.x / p.strip; top < parts; top += TOTAL_BATCH * slices) {
    Real batch[TOTAL_BATCH];
#pragma unroll
    for (int i = 0; i < TOTAL_BATCH; ++i)
      batch[i] = top + i * slices < parts ? partials[(top + i * slices) * p.cols] : 0;
#pragma unroll
    for (const Real value : batch) sum += value;
  }
  for (int offset = p.strip; offset < 32; offset *= 2) sum += shfl_xor(sum, offset);
  warp_sums[threadIdx.x / 32][threadIdx.x % 32] = sum;
  __syncthreads();
  if (threadIdx.x >= p.strip || col >= p.cols || !out.base) return;
  Real totals[kAnyVecSize<Real>] = {};
#pragma unroll
  for (const auto &sums : warp_sums) totals[0] += sums[threadIdx.x];
  AnyVec<Real>::store(out.dtype, out.base, col, 1, totals);
}

#define MXP_DEFINE(T, name, kind, threads)                                     \
  MXP_KERNEL(name##_##T, BackwardParams, threads, MAX_ROW_THREADS / threads) { \
    backward<T, NormKind::kind>(p, first.pdl);                                 \
  }
MXP_DEFINE(f32, plain, Rms, MAX_ROW_THREADS)
MXP_DEFINE(f32, gated, GatedRms, MAX_GATED_THREADS)
MXP_DEFINE(f32, layer, Layer, MAX_ROW_THREADS)
MXP_DEFINE(f64, gated, GatedRms, MAX_ROW_THREADS)
MXP_KERNEL(total_f32, TotalParams, TOTAL_THREADS, 6) { total<f32>(p, this_tile(first)); }
MXP_KERNEL(total_f64, TotalParams, TOTAL_THREADS, 1) { total<f64>(p, this_tile(first)); }

}  // namespace mxp
