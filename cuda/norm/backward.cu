// The gradients of RMSNorm and LayerNorm in one pass. With n the normalized x, r its rsqrt, and u = dy * weight:
//
//     dx = r * (u - mean(u) - n * mean(u * n)) + dsum        dweight = sum over heads of dy * n        dbias = of dy
//
// RMSNorm has no mean(u), and finds r again. With a gate z, dy is dy * activation(z), and dz = dy * n * weight *
// activation'(z).
//
// norm/row_group.cuh has the layout. A thread always has the same columns, so it keeps their sums in registers, or in
// its group's row of `partials` if a head has several chunks. A second kernel adds up those rows in a fixed order.
//
// Bound by memory bandwidth.

#include "norm/row_group.cuh"
#include "tile/activation.cuh"

namespace mxp {

enum class Kind { Rms, GatedRms, Layer };

template <class Real>
constexpr DType kRealType = sizeof(Real) == 8 ? DType::F64 : DType::F32;

template <class Real, Kind kKind>
__device__ __forceinline__ void backward(const BackwardParams &p, bool pdl) {
  using Group = RowGroup<Real>;
  using Loaded = typename Group::Loaded;
  using Values = typename Group::Values;
  constexpr bool kLayer = kKind == Kind::Layer;
  const Gradients &g = p.gradients;
  const Norm &norm = g.norm;
  const bool is_gated = kKind == Kind::GatedRms && norm.gate.base, has_sum = !kLayer && g.grad_sum.base;
  Group group{norm, p.groups};

  // The sums for the weight, and those for the bias, which lie after all groups' of the first kind.
  Values sums[1 + kLayer] = {};
  const auto flush_sums = [&](const typename Group::Chunk &chunk, bool is_first) {
    const Operand partials{p.partials, 0, 0, kRealType<Real>};
#pragma unroll
    for (int which = 0; which < 1 + kLayer; ++which) {
      const int64_t offset = (which * p.groups.count + group.index) * norm.cols;
      if (!is_first) {
        Values before;
        group.widen(partials, chunk.load(partials, offset), before);
        group.for_each([&](int i, int j) { sums[which][i][j] += before[i][j]; });
      }
      chunk.store(partials, group.narrow(partials, sums[which]), offset);
      group.for_each([&](int i, int j) { sums[which][i][j] = 0; });
    }
  };
  grid_dependency_sync(pdl);

  group.for_each_head([&](int64_t index) {
    const Head head(norm, index);
    const bool exists = group.exists(index);
    if constexpr (kKind == Kind::Layer) group.prefetch_after(index, norm.x, g.grad_y);
    if constexpr (kKind == Kind::Rms) group.prefetch_after(index, norm.x, g.grad_y, g.grad_sum);
    if constexpr (kKind == Kind::GatedRms) group.prefetch_after(index, norm.x, g.grad_y, g.grad_sum, norm.gate);
    const Real mean = kLayer && exists ? reinterpret_cast<const Real *>(g.mean)[index] : 0;
    Real scale = kLayer && exists ? reinterpret_cast<const Real *>(g.rstd)[index] : 0;
    // Of u * x, and of x^2 or for LayerNorm of u.
    Real means[2] = {};

    for (int64_t turn = 1 - p.groups.chunks; turn < p.groups.chunks; ++turn) {
      // Load. LayerNorm's x is normalized at once, and RMSNorm's only after the reduction.
      const auto chunk = group.chunk(head, exists, llabs(turn));
      const Loaded x_bits = chunk.load(norm.x), grad_bits = chunk.load(g.grad_y);
      const Loaded gate_bits = is_gated ? chunk.load(norm.gate) : Loaded{}, weights = chunk.load_weight(norm.weight);
      Values x, grad, u, grad_gate;
      group.factors(norm.weight, weights, u);
      group.widen(norm.x, x_bits, x);
      group.widen(g.grad_y, grad_bits, grad);
      if (kLayer) group.for_each([&](int i, int j) { x[i][j] = (x[i][j] - mean) * scale; });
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

      // The columns' sums, and the gradients, which take u's place.
      const Real shift = kLayer ? means[1] : 0, product = kLayer ? means[0] : means[0] * scale;
      group.for_each([&](int i, int j) {
        const Real n = kLayer ? x[i][j] : x[i][j] * scale;
        sums[0][i][j] = fma(grad[i][j], n, sums[0][i][j]);
        if constexpr (kLayer) sums[1][i][j] += grad[i][j];
        u[i][j] = scale * fma(-n, product, kLayer ? u[i][j] - shift : u[i][j]);
      });
      if (has_sum) {
        group.widen(g.grad_sum, chunk.load(g.grad_sum), grad);
        group.for_each([&](int i, int j) { u[i][j] += grad[i][j]; });
      }
      if (g.grad_x.base && index >= p.first_stored_row) chunk.store(g.grad_x, u);
      if (!kLayer && g.grad_residual.base) chunk.store(g.grad_residual, u);
      if (is_gated && g.grad_gate.base) {
        group.for_each([&](int i, int j) { grad_gate[i][j] *= scale; });
        chunk.store(g.grad_gate, grad_gate);
      }
      const bool is_last = exists && !group.exists(index + p.groups.count);
      if (p.partials && (p.groups.chunks > 1 || is_last))
        flush_sums(chunk, p.groups.chunks == 1 || index == group.index);
    }
  });
}

// A block adds up TOTAL_COLS columns of the weight's partial sums, or along y of the bias's.
template <class Real>
__device__ __forceinline__ void total(const BackwardParams &p, Tile tile) {
  constexpr int kSlices = TOTAL_THREADS / TOTAL_COLS;
  __shared__ Real warp_sums[TOTAL_THREADS / 32][TOTAL_COLS];
  const Operand &out = tile.y == 0 ? p.gradients.grad_weight : p.gradients.grad_bias;
  const int64_t cols = p.gradients.norm.cols, col = tile.x * TOTAL_COLS + threadIdx.x % TOTAL_COLS;
  const Real *partials = reinterpret_cast<const Real *>(p.partials) + tile.y * p.groups.count * cols + col;
  const int parts = col < cols ? p.groups.count : 0;
  grid_dependency_sync(tile.pdl);
  Real sum = 0;
#pragma unroll 8
  for (int part = threadIdx.x / TOTAL_COLS; part < parts; part += kSlices) sum += partials[part * cols];
#pragma unroll
  for (int offset = TOTAL_COLS; offset < 32; offset *= 2) sum += shfl_xor(sum, offset);
  if (threadIdx.x % 32 < TOTAL_COLS) warp_sums[threadIdx.x / 32][threadIdx.x % 32] = sum;
  __syncthreads();
  if (threadIdx.x >= TOTAL_COLS || col >= cols || !out.base) return;
  Real totals[kAnyVecSize<Real>] = {};
#pragma unroll
  for (const auto &sums : warp_sums) totals[0] += sums[threadIdx.x];
  AnyVec<Real>::store(out.dtype, out.base, col, 1, totals);
}

MXP_KERNEL(plain, BackwardParams, MAX_ROW_THREADS, 1) { backward<f32, Kind::Rms>(p, first.pdl); }
MXP_KERNEL(gated, BackwardParams, MAX_ROW_THREADS, 1) { backward<f32, Kind::GatedRms>(p, first.pdl); }
MXP_KERNEL(wide, BackwardParams, MAX_ROW_THREADS, 1) { backward<f64, Kind::GatedRms>(p, first.pdl); }
MXP_KERNEL(layer_f32, BackwardParams, MAX_ROW_THREADS, 1) { backward<f32, Kind::Layer>(p, first.pdl); }
MXP_KERNEL(layer_f64, BackwardParams, MAX_ROW_THREADS, 1) { backward<f64, Kind::Layer>(p, first.pdl); }
MXP_KERNEL(total_f32, BackwardParams, TOTAL_THREADS, 1) { total<f32>(p, this_tile(first)); }
MXP_KERNEL(total_f64, BackwardParams, TOTAL_THREADS, 1) { total<f64>(p, this_tile(first)); }

}  // namespace mxp
