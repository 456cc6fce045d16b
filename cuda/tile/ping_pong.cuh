// FlashAttention-3's ping-pong scheduling of consumer warpgroups.
#pragma once

#include "ptx/barrier.cuh"

namespace mxp {

// The right to issue MMAs goes round the warpgroups. Warpgroup g waits at named barrier 1 + g, at which the one before
// it arrives.
template <int kNumWarpgroups>
struct PingPong {
  static constexpr int kThreads = 2 * 128;

  int group;

  __device__ __forceinline__ void wait() const { ptx::named_barrier_sync<kThreads>(1 + group); }
  __device__ __forceinline__ void signal_next() const {
    ptx::named_barrier_arrive<kThreads>(group == kNumWarpgroups - 1 ? 1 : 2 + group);
  }
};

}  // namespace mxp
