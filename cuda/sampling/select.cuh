// The two tools of a radix select in shared memory: a histogram, and a list of the tokens that are still in question.
// All of a cluster's threads call each function but `add`.
#pragma once

#include "params/sampling.h"
#include "tile/cluster.cuh"
#include "tile/logits.cuh"

namespace mxp {

// Sums of 64-bit weights. Only 32-bit atomics are fast in shared memory, so each has two words.
struct Histogram {
  static constexpr int kBinBits = 10, kBins = 1 << kBinBits;
  static_assert(kBins == 2 * SAMPLE_THREADS);

  struct Found {
    uint32_t bin;
    // What is left of the target after the bins before it.
    uint64_t target;
  };

  uint2 low[SAMPLE_THREADS], high[SAMPLE_THREADS];
  uint64_t warp_sums[SAMPLE_THREADS / 32];
  Found found;

  // The shift that maps the distances from 0 to `width` to bins.
  static __device__ __forceinline__ int shift_for(uint64_t width) { return max(64 - kBinBits - __clzll(width), 0); }

  __device__ __forceinline__ void clear() {
    low[threadIdx.x] = {};
    high[threadIdx.x] = {};
    __syncthreads();
  }

  __device__ __forceinline__ void add(uint32_t bin, uint64_t weight) {
    const uint32_t before = atomicAdd(&low->x + bin, weight);
    const uint32_t carried = (before + weight) >> 32;
    if (carried != 0) atomicAdd(&high->x + bin, carried);
  }

  // The bin at which the running sum over all the blocks reaches the target, or its end. A target of 0 stands for
  // `share` of the whole sum, which must not be 0.
  __device__ __noinline__ Found find(Cluster cluster, uint64_t target, float share) {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const auto plus = [](uint64_t a, uint64_t b) { return a + b; };
    cluster.sync();
    uint64_t first = 0, second = 0;
#pragma unroll 2
    for (int peer = 0; peer < cluster.blocks; ++peer) {
      const Histogram &theirs = cluster.of_peer(*this, peer);
      const uint2 lows = theirs.low[threadIdx.x], highs = theirs.high[threadIdx.x];
      first += uint64_t{highs.x} << 32 | lows.x;
      second += uint64_t{highs.y} << 32 | lows.y;
    }
    uint64_t end = warp_inclusive_scan(first + second, plus);
    if (lane == 31) warp_sums[warp] = end;
    cluster.sync();
    const uint64_t own = lane < SAMPLE_THREADS / 32 ? warp_sums[lane] : 0, sums = warp_inclusive_scan(own, plus);
    end += __shfl_sync(kFullMask, sums - own, warp);
    const uint64_t total = __shfl_sync(kFullMask, sums, 31);
    if (target == 0) target = __double2ull_ru(fmaxf(share, 0) * static_cast<double>(total));
    target = min(max(target, uint64_t{1}), total);

    const uint64_t middle = end - second, start = middle - first;
    if (start < target && target <= end)
      found = target <= middle ? Found{2 * threadIdx.x, target - start} : Found{2 * threadIdx.x + 1, target - middle};
    __syncthreads();
    return found;
  }
};

// Tokens by their ranks, in no order.
struct List {
  static constexpr uint32_t kCapacity = 2048;

  uint64_t ranks[kCapacity];
  // Of the block's own, including any that did not fit.
  uint32_t added;

  __device__ __forceinline__ void clear() {
    __syncthreads();
    if (threadIdx.x == 0) added = 0;
    __syncthreads();
  }

  __device__ __forceinline__ void add(uint64_t rank) {
    const uint32_t at = atomicAdd(&added, 1);
    if (at < kCapacity) ranks[at] = rank;
  }

  // Gives each block all the blocks' tokens, if they fit, and returns their number.
  __device__ __noinline__ uint32_t merge(Cluster cluster) {
    cluster.sync();
    if (cluster.blocks == 1) return added;
    // Lane i stands for the i-th block from this one on, and the warps share the copying of the others' lists.
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const auto peer = [&](int i) -> List & {
      return cluster.of_peer(*this, (cluster.rank + i) & (cluster.blocks - 1));
    };
    const uint32_t count = lane < cluster.blocks ? peer(lane).added : 0;
    const uint32_t end = warp_inclusive_scan(count, [](uint32_t a, uint32_t b) { return a + b; });
    const uint32_t total = __shfl_sync(kFullMask, end, 31);
    const uint32_t start = __shfl_sync(kFullMask, end - count, warp), length = __shfl_sync(kFullMask, count, warp);
    if (total <= kCapacity && warp > 0) {
#pragma unroll 4
      for (uint32_t i = lane; i < length; i += 32) ranks[start + i] = peer(warp).ranks[i];
    }
    cluster.sync();
    return total;
  }
};

}  // namespace mxp
