// Turns what each segment of a sequence adds to the state into the state before that segment.
//
// A thread takes one value of one head through the segments, in order. L2's latency bounds the speed.

#include "params/causal.h"
#include "tile/kernel.cuh"

namespace mxp {

template <class Real>
__device__ __forceinline__ void add_up(const PrefixParams &p, Tile tile) {
  constexpr int kAtOnce = 16;
  const Prefix &prefix = p.prefixes[tile.y];
  const int64_t index = tile.x * PREFIX_THREADS + threadIdx.x;
  ptx::griddepcontrol_wait();
  if (!prefix.values || index >= prefix.size) return;
  Real *at = reinterpret_cast<Real *>(prefix.values) + tile.z * p.segments * prefix.size + index;
  Real sum = prefix.start ? reinterpret_cast<const Real *>(prefix.start)[tile.z * prefix.size + index] : 0;
  for (int64_t left = p.segments; left > 0; left -= kAtOnce, at += kAtOnce * prefix.size) {
    Real added[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) added[i] = i + 1 < left ? at[i * prefix.size] : 0;
#pragma unroll
    for (int i = 0; i < kAtOnce; sum += added[i++]) {
      if (i < left) at[i * prefix.size] = sum;
    }
  }
}

MXP_KERNEL(prefix_f32, PrefixParams, PREFIX_THREADS, 4) { add_up<f32>(p, this_tile(first)); }
MXP_KERNEL(prefix_f64, PrefixParams, PREFIX_THREADS, 4) { add_up<f64>(p, this_tile(first)); }

}  // namespace mxp
