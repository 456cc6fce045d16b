// The L2 norm of a list's gradients. Blocks stride over the tiles, and each leaves a sum in f64, which cannot overflow
// and so is finite exactly when the gradients are.
//
// Bound by memory bandwidth.

#include "optimizer/list.cuh"

namespace mxp {

template <class List>
__device__ __forceinline__ void squares(const List &list, bool pdl) {
  grid_dependency_sync(pdl);
  double sum = 0;
  for (int tile = blockIdx.x; tile < list.end_tiles[list.count - 1]; tile += gridDim.x) {
    const Place place(list, tile);
    const Tensor &t = list.tensors[place.index];
    AnyVec4 loaded[kVecsPerThread];
#pragma unroll
    for (int i = 0; i < kVecsPerThread; ++i)
      loaded[i] = AnyVec4::load(DType{t.grad_dtype}, t.grad, place.start(i), t.count - place.start(i));
#pragma unroll
    for (const AnyVec4 &vec : loaded) {
      float values[4];
      vec.widen(DType{t.grad_dtype}, values);
#pragma unroll
      for (const double value : values) sum = fma(value, value, sum);
    }
  }
  sum = sum_across_block(sum);
  if (threadIdx.x == 0) list.settings.partials[list.first_block + blockIdx.x] = sum;
}

MXP_KERNEL(squares_short, ShortList, OPTIMIZER_THREADS, 1) { squares(p, first.pdl); }
MXP_KERNEL(squares_long, LongList, OPTIMIZER_THREADS, 1) { squares(p, first.pdl); }

MXP_KERNEL(finish_norm, NormParams, OPTIMIZER_THREADS, 1) {
  grid_dependency_sync(first.pdl);
  double sum = 0;
  for (int64_t i = threadIdx.x; i < p.count; i += OPTIMIZER_THREADS) sum += p.partials[i];
  sum = sum_across_block(sum);
  if (threadIdx.x > 0) return;
  const double loss_scale = value_of(p.loss_scale);
  const double norm = sqrt(sum) / loss_scale;
  if (p.norm) *p.norm = norm;
  if (p.grad_scale) *p.grad_scale = isfinite(sum) ? loss_scale * fmax((norm + CLIP_EPS) / p.max_norm, 1.0) : loss_scale;
  if (p.skip) *p.skip = !isfinite(sum);
}

}  // namespace mxp
