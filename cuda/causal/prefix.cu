// An exclusive scan over segments: turns what each adds to the state into the state before it.
//
// The values are [heads, segments, size]. A thread takes one value of one head through the segments, in order.
//
// Bound by L2 latency.

#include "params/causal.h"
#include "tile/kernel.cuh"

namespace mxp {

template <class Real>
__device__ __forceinline__ void exclusive_scan(const PrefixParams &p, Tile tile) {
  constexpr int kLoadsInFlight = 16;
  const Prefix &prefix = p.prefixes[tile.y];
  const int64_t index = tile.x * PREFIX_THREADS + threadIdx.x;
  grid_dependency_sync(tile.pdl);
  if (!prefix.values || index >= prefix.size) return;
  Real *at = reinterpret_cast<Real *>(prefix.values) + tile.z * p.segments * prefix.size + index;
  Real sum = prefix.start ? reinterpret_cast<const Real *>(prefix.start)[tile.z * prefix.size + index] : 0;
  for (int64_t left = p.segments; left > 0; left -= kLoadsInFlight, at += kLoadsInFlight * prefix.size) {
    Real delta[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) delta[i] = i + 1 < left ? at[i * prefix.size] : 0;
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (i < left) at[i * prefix.size] = sum;
      sum += delta[i];
    }
  }
}

MXP_KERNEL(prefix_f32, PrefixParams, PREFIX_THREADS, 4) { exclusive_scan<f32>(p, this_tile(first)); }
MXP_KERNEL(prefix_f64, PrefixParams, PREFIX_THREADS, 4) { exclusive_scan<f64>(p, this_tile(first)); }

}  // namespace mxp
