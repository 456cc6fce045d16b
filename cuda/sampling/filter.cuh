// Top-k and top-p, as a search for the least logit that stays.
//
// Both look for the value at which a running sum, from the largest logit down, reaches a target: of ones, or of masses.
// A histogram of the window that holds that value narrows it to one bin. As soon as the window's tokens fit the list,
// each block goes on alone from its copy of that.
#pragma once

#include "sampling/row.cuh"
#include "sampling/select.cuh"

namespace mxp {

// The logits whose keys are from `low` to `high`.
struct Window {
  uint32_t low, high;
};

struct Filter {
  const Row &row;
  List &list;
  Histogram &histogram;
  // The list has every token in this window.
  Window listed = {1, 0};
  uint32_t length = 0;

  __device__ __forceinline__ bool is_listed(Window window) const {
    return listed.low <= window.low && window.high <= listed.high;
  }

  // Whose threads share the work of `for_each`.
  __device__ __forceinline__ Cluster team(Window window) const {
    return is_listed(window) ? Cluster{1, 0} : row.cluster;
  }

  // Each of these calls visit(token, logit) for the window's tokens.
  template <class Visit>
  __device__ __forceinline__ void for_each_listed(Window window, Visit visit) const {
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < length; i += SAMPLE_THREADS) {
      const uint64_t rank = list.ranks[i];
      const uint32_t key = rank >> 32;
      if (window.low <= key && key <= window.high) visit(index_of(rank), value_of(key));
    }
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_in_row(Window window, Visit visit) const {
    const float low = value_of(window.low), high = value_of(window.high);
    row.for_each(low, [&](uint32_t first, const Group &group) {
#pragma unroll
      for (int i = 0; i < GROUP_TOKENS; ++i) {
        if (low <= group.z[i] && group.z[i] <= high) visit(first + i, group.z[i]);
      }
    });
  }

  template <class Visit>
  __device__ __forceinline__ void for_each(Window window, Visit visit) const {
    is_listed(window) ? for_each_listed(window, visit) : for_each_in_row(window, visit);
  }

  __device__ __forceinline__ void try_to_list(Window window) {
    list.clear();
    for_each_in_row(window, [&](uint32_t token, float z) { list.add(uint64_t{key_of(z)} << 32 | ~token); });
    length = list.merge(row.cluster);
    listed = length <= List::kCapacity ? window : Window{1, 0};
  }

  // What is summed, and how far.
  struct Goal {
    // Top-k has a target and no share. Top-p has a share, which the first histogram turns into a target.
    uint64_t target;
    float share;
    bool sums_masses;
  };

  // Keys would give most bins to the logits near 0, so a pass over the whole row has bins of one width instead: a power
  // of two, which makes their edges exact. The last bin has all that is too low for the others, and is summed in
  // registers, since it has most of a real row.
  __device__ __forceinline__ Window bracket(Window window, Goal &goal, const Distribution &kept) {
    constexpr float kRounder = 0x1.8p23f;
    constexpr uint32_t kLast = Histogram::kBins - 1;
    const float wanted = goal.sums_masses ? fmaxf(64 * ptx::keep_in_register(kept.inverse_temperature), 1) : 32;
    const float bins_per_unit = __uint_as_float(__float_as_uint(wanted) & kInfinityBits);
    if (fabsf(kept.max) * bins_per_unit > 0x1p21f) return window;
    const auto rounded_down = [&](float z) { return __fmaf_rd(z, bins_per_unit, kRounder); };
    const float top = rounded_down(kept.max);
    // Negating a power of two's exponent inverts it.
    const float width = __uint_as_float(2 * __float_as_uint(1) - __float_as_uint(bins_per_unit));
    const auto edge = [&](int bin) { return (top - kRounder - bin) * width; };

    histogram.clear();
    uint64_t rest = 0;
    const float lowest_edge = edge(kLast - 1);
    for_each_in_row(window, [&](uint32_t, float z) {
      const uint64_t weight = goal.sums_masses ? kept.mass(z) : 1;
      if (z >= lowest_edge) {
        histogram.add(__float_as_uint(top) - __float_as_uint(rounded_down(z)), weight);
      } else {
        rest += weight;
      }
    });
#pragma unroll
    for (int offset = 1; offset < 32; offset *= 2) rest += shfl_xor(rest, offset);
    if (threadIdx.x % 32 == 0) histogram.add(kLast, rest);
    const auto [bin, target] = histogram.find(row.cluster, goal.target, goal.share);
    goal.target = target;
    return {bin == kLast ? window.low : max(window.low, key_of(edge(bin))),
            min(window.high, key_of(edge(bin - 1)) - 1)};
  }

  // Narrows the window by kBinBits of the key.
  __device__ __forceinline__ Window refine(Window window, Goal &goal, const Distribution &kept) {
    const int shift = Histogram::shift_for(window.high - window.low);
    histogram.clear();
    for_each(window, [&](uint32_t, float z) {
      histogram.add((window.high - key_of(z)) >> shift, goal.sums_masses ? kept.mass(z) : 1);
    });
    const auto [bin, target] = histogram.find(team(window), goal.target, goal.share);
    goal.target = target;
    const uint32_t high = window.high - (bin << shift);
    return {high - min(high - window.low, (1u << shift) - 1), high};
  }

  // The least logit that stays of those that are kept so far. `is_bounded` says that those may well fit the list.
  __device__ __forceinline__ float floor_for(Goal goal, const Distribution &kept, bool is_bounded) {
    // What the compiler would otherwise derive from `kept` ahead of the caller's loop does not fit the registers.
    Window window = {key_of(kept.floor), key_of(ptx::keep_in_register(kept.max))};
    if (!is_listed(window) && !is_bounded) window = bracket(window, goal, kept);
#pragma unroll 1
    do {
      if (!is_listed(window)) try_to_list(window);
      window = refine(window, goal, kept);
    } while (window.low < window.high);
    return value_of(window.low);
  }
};

}  // namespace mxp
