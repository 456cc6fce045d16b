// How a cluster passes over a row of logits, which it reads and processes anew each time.
//
// The blocks' warps take turns, so that each block sees a like share of a vocabulary that is sorted by frequency. A
// thread's groups fall into kSegments runs. The first pass notes each run's maximum, and a later one that wants only
// large logits skips the other runs. With two blocks:
//
//             |<------------------- step ------------------>|<-- step ...
//   block     |    0    |    1    |    0    |    1    | ... |    0
//   threads   |  0-31   |  0-31   |  32-63  |  32-63  | ... |  0-31
#pragma once

#include "sampling/processors.cuh"
#include "tile/cluster.cuh"

namespace mxp {

// The least logit that can be drawn.
constexpr float kLowest = -FLT_MAX;

// The group at `x`, at any alignment, of which `left` logits exist.
__device__ __noinline__ Group load_ragged(const void *x, DType dtype, int left) {
  Group group;
#pragma unroll
  for (int i = 0; i < GROUP_TOKENS; ++i) {
    const int at = min(i, left - 1);
    const uint32_t bits =
        dtype == DType::F32 ? static_cast<const uint32_t *>(x)[at] : static_cast<const uint16_t *>(x)[at];
    const float narrow = dtype == DType::F16 ? unpack<f16>(bits).x : unpack<bf16>(bits).x;
    group.z[i] = i >= left ? NAN : dtype == DType::F32 ? __uint_as_float(bits) : narrow;
  }
  return group;
}

// What the first pass finds.
struct Survey {
  // The rank of the first of the largest logits, or of minus infinity.
  uint64_t best;
  // The key of a value that the k wanted logits reach, or of minus infinity.
  uint32_t bound;

  __device__ __forceinline__ float max() const { return value_of(best >> 32); }
};

struct Row {
  static constexpr int kSegments = 8, kStepsAhead = 4;

  Cluster cluster;
  const uint8_t *x;
  uint32_t vocab;
  DType dtype;
  // NULL for the logits as they are.
  const Processors *processors;

  static __device__ __forceinline__ Row of(const Logits &logits, Cluster cluster, int64_t row) {
    const int size = logits.dtype == DType::F32 ? 4 : 2;
    return {cluster, logits.rows.base + row * logits.rows.stride * size, static_cast<uint32_t>(logits.vocab),
            logits.dtype};
  }

  __device__ __forceinline__ uint32_t step() const { return GROUP_TOKENS * SAMPLE_THREADS * cluster.blocks; }

  __device__ __forceinline__ uint32_t first_token() const {
    return GROUP_TOKENS * ((threadIdx.x / 32 * cluster.blocks + cluster.rank) * 32 + threadIdx.x % 32);
  }

  __device__ __forceinline__ const uint8_t *address(uint32_t token) const {
    return x + uint64_t{token} * (dtype == DType::F32 ? 4 : 2);
  }

  // The loads that the first pass does not prefetch itself. It may come before `grid_dependency_sync`.
  __device__ __forceinline__ void prefetch() const {
#pragma unroll
    for (int i = 0; i < kStepsAhead; ++i) {
      if (first_token() + i * step() < vocab) ptx::prefetch_l2(address(first_token() + i * step()));
    }
  }

  __device__ __forceinline__ Group load(uint32_t first) const {
    const uint4 *from = reinterpret_cast<const uint4 *>(address(first));
    const int left = vocab - first, ahead = kStepsAhead * step();
    if (ahead < left) ptx::prefetch_l2(address(first + ahead));
    Group group;
    if (left < GROUP_TOKENS || reinterpret_cast<uintptr_t>(x) % 16 != 0) {
      group = load_ragged(from, dtype, left);
    } else if (dtype == DType::F32) {
      unpack_vec<f32>(from[0], group.z);
      unpack_vec<f32>(from[1], group.z + 4);
    } else {
      dtype == DType::F16 ? unpack_vec<f16>(*from, group.z) : unpack_vec<bf16>(*from, group.z);
    }
    return processors ? processors->apply(group, first, left, ahead) : group;
  }

  __device__ __forceinline__ float logit(uint32_t token) const {
    return load(token - token % GROUP_TOKENS).at(token % GROUP_TOKENS);
  }

  static __device__ __forceinline__ float &segment_max(int segment) {
    __shared__ float maxima[kSegments][SAMPLE_THREADS];
    return maxima[segment][threadIdx.x];
  }

  // Calls visit(first token, group) for the thread's groups in a segment.
  template <class Visit>
  __device__ __forceinline__ void for_each_in(int segment, Visit visit) const {
    const uint32_t length = ((vocab - 1) / kSegments + step()) & (0 - step());
    const uint32_t start = first_token() + segment * length, end = min(start + length, vocab);
#pragma unroll 1
    for (uint32_t first = start; first < end; first += step()) visit(first, load(first));
  }

  // The same for every group that has a logit from `floor` up, and some others. It follows `survey`.
  template <class Visit>
  __device__ __forceinline__ void for_each(float floor, Visit visit) const {
    uint32_t segments = 0;
#pragma unroll
    for (int segment = 0; segment < kSegments; ++segment) segments |= (segment_max(segment) >= floor) << segment;
#pragma unroll 1
    for (; segments != 0; segments &= segments - 1) for_each_in(__ffs(segments) - 1, visit);
  }

  // The first pass. With a k other than 0 it also bounds the k-th largest logit: each block finds about the value that
  // its share of k of its threads' maxima reach.
  __device__ __forceinline__ Survey survey(uint32_t k) const {
    float thread_max = -INFINITY;
    uint32_t argmax = 0;
#pragma unroll 1
    for (int segment = 0; segment < kSegments; ++segment) {
      float running = -INFINITY;
      for_each_in(segment, [&](uint32_t first, const Group &group) {
        const float group_max = group.max();
        running = fmaxf(running, group_max);
        if (group_max <= thread_max) return;
        thread_max = group_max;
#pragma unroll
        for (int i = GROUP_TOKENS - 1; i >= 0; --i) argmax = group.z[i] == group_max ? first + i : argmax;
      });
      segment_max(segment) = running;
    }

    // A binary search on the key. Its last bits would only save a few candidates.
    uint32_t bound = 0;
    const int share = (k + cluster.blocks - 1) >> (__ffs(cluster.blocks) - 1);
#pragma unroll 1
    for (uint32_t bit = 1u << 31; bit >= 1u << 14 && k > 0; bit /= 2) {
      if (__syncthreads_count(key_of(thread_max) >= (bound | bit)) >= share) bound |= bit;
    }
    return cluster.reduce(Survey{rank_of(thread_max, argmax), max(bound, key_of(-INFINITY))},
                          [](Survey a, Survey b) { return Survey{max(a.best, b.best), min(a.bound, b.bound)}; });
  }
};

// softmax(z / temperature) over the z from `floor` up. A weight is a probability relative to the likeliest token's. A
// mass is a weight in fixed point, whose sums depend on no order, and so not on the cluster's size.
struct Distribution {
  float floor, max, inverse_temperature, unit_mass;

  // Of every z above minus infinity. The whole row's mass fits 63 bits.
  static __device__ __forceinline__ Distribution of(float max, float temperature, uint32_t vocab) {
    return {kLowest, max, 1 / temperature, __int_as_float((127 + min(40, 31 + __clz(vocab))) << 23)};
  }

  // For a z that is kept.
  __device__ __forceinline__ float log_weight(float z) const { return __fmul_rn(below(z, max), inverse_temperature); }
  __device__ __forceinline__ uint64_t mass(float z) const {
    return __float2ull_rn(exp_approx(log_weight(z)) * unit_mass);
  }

  __device__ __forceinline__ float weight(float z) const { return z >= floor ? exp_approx(log_weight(z)) : 0.0f; }

  __device__ __forceinline__ float logprob(float z, float total_weight) const {
    return z >= floor ? log_weight(z) - logf(total_weight) : -INFINITY;
  }

  // The sum of the weights, from each thread's sum of masses.
  __device__ __forceinline__ float total_weight(Cluster cluster, uint64_t mass) const {
    return cluster.reduce(mass, [](uint64_t a, uint64_t b) { return a + b; }) / unit_mass;
  }

  // The same from a pass over the row, which skips no segment that reaches `skip_below`.
  __device__ __forceinline__ float total_weight(const Row &row, float skip_below) const {
    uint64_t sum = 0;
    row.for_each(skip_below, [&](uint32_t, const Group &group) {
#pragma unroll
      for (float z : group.z) sum += z >= floor ? mass(z) : 0;
    });
    return total_weight(row.cluster, sum);
  }
};

}  // namespace mxp
