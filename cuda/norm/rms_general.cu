// RMSNorm with all its options and in any mix of types. With n(x) = x * rsqrt(mean(x^2) + eps):
//
//     sum = residual + n(x) * (branch_weight + offset)        y = n(sum) * (weight + offset) * activation(gate)
//
// Without a branch weight x itself is added, and without a residual it is normalized. norm/row_group.cuh has the layout.
//
// Bound by memory bandwidth.

#include "norm/row_group.cuh"
#include "tile/activation.cuh"

namespace mxp {

template <class Real>
__device__ __forceinline__ void normalize(const RowGroups &groups, const RmsParams &p, bool pdl) {
  using Group = RowGroup<Real>;
  using Loaded = typename Group::Loaded;
  const Norm &norm = p.norm;
  Group group{norm, groups};
  prefetch_weight<Real>(norm, p.branch_weight);
  prefetch_weight<Real>(norm, norm.weight);
  grid_dependency_sync(pdl);

  group.for_each_head([&](int64_t index) {
    const Head head(norm, index);
    group.prefetch_after(index, norm.x, p.residual, norm.gate);
    typename Group::Values values = {}, others = {};
    Real squares[1] = {}, scale = 0, branch_scale = 0;
    const auto add_squares = [&] {
      group.for_each([&](int i, int j) { squares[0] = fma(values[i][j], values[i][j], squares[0]); });
    };
    const auto finish_squares = [&] {
      group.average(squares);
      const Real result = group.reciprocal_rms(squares[0]);
      squares[0] = 0;
      return result;
    };

    // A branch of one chunk is measured below, where it is loaded anyway.
    if (p.branch_weight.base && groups.chunks > 1) {
      for (int64_t number = 0; number < groups.chunks; ++number) {
        group.widen(norm.x, group.chunk(head, group.exists(index), number).load(norm.x), values);
        add_squares();
      }
      branch_scale = finish_squares();
    }

    for (int64_t turn = 1 - groups.chunks; turn < groups.chunks; ++turn) {
      const auto chunk = group.chunk(head, group.exists(index), llabs(turn));
      const bool adds = p.residual.base && turn <= 0;
      const Operand &source = p.residual.base && turn > 0 ? p.sum : norm.x;
      const Loaded loaded = chunk.load(source);

      // Add to the residual, and go on with the sum as it is stored.
      if (adds) {
        const Loaded residual = chunk.load(p.residual);
        group.widen(source, loaded, values);
        if (p.branch_weight.base) {
          const Loaded weights = chunk.load_weight(p.branch_weight);
          if (groups.chunks == 1) {
            add_squares();
            branch_scale = finish_squares();
          }
          group.factors(p.branch_weight, weights, others);
          group.for_each([&](int i, int j) { values[i][j] = values[i][j] * branch_scale * others[i][j]; });
        }
        group.widen(p.residual, residual, others);
        group.for_each([&](int i, int j) { values[i][j] += others[i][j]; });
        const Loaded sum = group.narrow(p.sum, values);
        chunk.store(p.sum, sum, head.offset(p.sum));
        group.widen(p.sum, sum, values);
      } else {
        group.widen(source, loaded, values);
      }
      if (turn <= 0) add_squares();
      if (turn < 0) continue;

      // Scale and store. These loads are in flight during the reduction.
      const Loaded weights = chunk.load_weight(norm.weight), gate = norm.gate.base ? chunk.load(norm.gate) : Loaded{};
      if (turn == 0) scale = finish_squares();
      group.factors(norm.weight, weights, others);
      group.for_each([&](int i, int j) { values[i][j] = values[i][j] * scale * others[i][j]; });
      if (norm.gate.base) {
        group.widen(norm.gate, gate, others);
        group.for_each([&](int i, int j) {
          values[i][j] *= logistic<sizeof(Real) == 8>(others[i][j]) * (norm.silu ? others[i][j] : 1);
        });
      }
      chunk.store(p.y, values);
    }
  });
}

MXP_KERNEL(rms_f32, RmsGroupParams, 640, 1) { normalize<f32>(p.groups, p.rms, first.pdl); }
MXP_KERNEL(rms_f64, RmsGroupParams, MAX_ROW_THREADS, 1) { normalize<f64>(p.groups, p.rms, first.pdl); }

}  // namespace mxp
