// Stream-K's workspace: a flag for each CTA, and then each one's accumulators, as [register / 4][thread].
//
// The caller need not clear it. A raised flag holds a 64-bit value that other data will not, and whoever sees it lowers
// it.
#pragma once

#include "matmul/work.cuh"

namespace mxp {

class Partials {
 public:
  __device__ __forceinline__ explicit Partials(const Schedule &schedule) : schedule(schedule) {}

  // The FUSED_THREADS threads that have accumulators call these two. Each has kPerToken / 2 for a token.
  template <int kPerToken, int kCount>
  __device__ __forceinline__ void store(const float (&acc)[kCount], int tokens) const {
    float4 *to = slot(blockIdx.x);
    for_each_vector<kPerToken, kCount>(
        tokens, [&](int i) { ptx::st_global_v4(to + i * FUSED_THREADS, pack_vec<f32>(acc + 4 * i)); });
  }

  template <int kPerToken, int kInFlight, int kCount>
  __device__ __forceinline__ void add(float (&acc)[kCount], int tokens, uint32_t first_peer) const {
    add_vectors<kPerToken, kInFlight>(acc, tokens, first_peer, blockIdx.x, [&](int peer, int i) {
      return ptx::ld_global_cg(slot(peer) + i * FUSED_THREADS);
    });
  }

  // One warp calls this, after a barrier that follows `store`.
  __device__ __forceinline__ void publish() const {
    if (threadIdx.x % 32 == 0) ptx::st_release(flag(blockIdx.x), raised(blockIdx.x));
  }

  // One warp calls this, before a barrier that precedes `add`.
  __device__ __forceinline__ void await(uint32_t first_peer) const {
    for (uint32_t peer = first_peer + threadIdx.x % 32; peer < blockIdx.x; peer += 32) {
      while (ptx::ld_acquire(flag(peer)) != raised(peer)) {
      }
      *flag(peer) = 0;
    }
    __syncwarp();
  }

  // Calls visit(i) for each four registers that hold any of the first `tokens` tokens, to the next multiple of 32.
  template <int kPerToken, int kCount, class Visit>
  static __device__ __forceinline__ void for_each_vector(int tokens, Visit visit, int first = 0, int end = kCount / 4) {
#pragma unroll
    for (int i = first; i < end; ++i) {
      if (i / (4 * kPerToken) * 32 < tokens) visit(i);
    }
  }

  // Adds load(peer, i) to those, in the peers' order, so that the result is deterministic. Bound by latency: kInFlight
  // loads go together, from one peer or several.
  template <int kPerToken, int kInFlight, int kCount, class Load>
  static __device__ __forceinline__ void add_vectors(float (&acc)[kCount], int tokens, int peer, int end_peer,
                                                     Load load) {
    constexpr int kBatch = kInFlight < kCount / 4 ? kInFlight : kCount / 4;
    constexpr int kPeers = kInFlight / kBatch;
#pragma unroll 1
    for (; peer < end_peer; peer += kPeers) {
#pragma unroll
      for (int first = 0; first < kCount / 4; first += kBatch) {
        if (first / (4 * kPerToken) * 32 >= tokens) break;
        float4 parts[kPeers][kBatch] = {};
#pragma unroll
        for (int j = 0; j < kPeers; ++j) {
          if (peer + j < end_peer)
            for_each_vector<kPerToken, kCount>(
                tokens, [&](int i) { parts[j][i - first] = load(peer + j, i); }, first, first + kBatch);
        }
#pragma unroll
        for (int i = 0; i < kPeers * kBatch; ++i) {
          const float4 part = parts[i / kBatch][i % kBatch];
          float *sum = acc + 4 * (first + i % kBatch);
          sum[0] += part.x;
          sum[1] += part.y;
          sum[2] += part.z;
          sum[3] += part.w;
        }
      }
    }
  }

 private:
  // Any bits would do: these are the golden ratio's.
  static constexpr uint64_t kTicket = 0x9E3779B97F4A7C15;
  const Schedule &schedule;

  __device__ __forceinline__ uint64_t *flag(uint32_t cta) const { return schedule.flags + cta; }
  __device__ __forceinline__ uint64_t raised(uint32_t cta) const {
    return kTicket ^ reinterpret_cast<uintptr_t>(flag(cta));
  }
  __device__ __forceinline__ float4 *slot(uint32_t cta) const {
    return reinterpret_cast<float4 *>(schedule.partials + cta * schedule.partial_floats) + threadIdx.x;
  }
};

}  // namespace mxp
