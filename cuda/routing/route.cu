// Each token's k best experts and their weights, as docs/experts.md defines them, and for a few tokens their sort too.
//
// A warp takes a token, and a lane every 32nd expert. It keeps its first experts' keys in registers, and works
// out any others anew for each choice.
//
// Bound by latency.

#include "params/routing.h"
#include "tile/logits.cuh"
#include "tile/rows.cuh"

namespace mxp {

// `warp_max`, in one instruction where there is `redux.sync`.
__device__ __forceinline__ uint32_t redux_max(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kFullMask, value);
#else
  return warp_max(value);
#endif
}

// Keys rank the experts. NaN's is 1, and an expert that cannot be chosen has 0.
struct Router {
  static constexpr int kMostHeld = 16;

  const RouteParams &p;
  const int64_t token;
  const uint32_t experts = p.sort.experts, k = p.sort.k, lane = threadIdx.x % 32;
  // Scores are relative to this logit's, which keeps them from overflowing or all underflowing, and are then scaled.
  float largest = 0, factor = 1;

  __device__ __forceinline__ float score(float logit) const {
    const float shift = largest < SHIFT_SIGMOID_BELOW ? largest : 0.0f;
    const bool is_softmax = p.scoring == Scoring::Softmax;
    const float power = expf(is_softmax ? below(logit, largest) : below(shift, logit));
    return __fmul_rn(factor, ptx::selp(is_softmax, power, ptx::rcp_approx(expf(shift) + power)));
  }

  // An expert past the last stands for that.
  __device__ __forceinline__ const uint8_t *logit_address(uint32_t expert) const {
    return p.logits.base + (token * p.logits.stride + min(expert, experts - 1)) * (p.dtype == DType::F32 ? 4 : 2);
  }

  __device__ __forceinline__ void prefetch() const {
    const uint32_t expert = kMostHeld * lane;
    if (expert >= experts) return;
    ptx::prefetch_l2(logit_address(expert));
    if (p.selection_bias) ptx::prefetch_l2(p.selection_bias + expert);
  }

  // With no branch, so that a lane's loads are all in flight at once.
  __device__ __forceinline__ float logit(uint32_t expert) const {
    const bool is_f32 = p.dtype == DType::F32;
    const uint8_t *at = logit_address(expert);
    const uint32_t bits = ptx::ld_global_word_or<uint16_t>(at, is_f32);
    return ptx::selp(p.dtype == DType::F16, unpack<f16>(bits).x, __uint_as_float(is_f32 ? bits : bits << 16));
  }

  __device__ __forceinline__ float bias(uint32_t expert) const {
    return p.selection_bias ? p.selection_bias[min(expert, experts - 1)] : 0.0f;
  }

  // Makes `score` add up to 1 over logit_of(0..count).
  template <class Logit>
  __device__ __forceinline__ void normalize(uint32_t count, Logit logit_of) {
    float most = -INFINITY, sum = 0;
#pragma unroll 1
    for (uint32_t i = lane; i < count; i += 32) most = fmaxf(most, logit_of(i));
    largest = value_of(redux_max(key_of(most)));
    factor = 1;
#pragma unroll 1
    for (uint32_t i = lane; i < count; i += 32) sum += score(logit_of(i));
    factor = ptx::rcp_approx(row_reduce_sum(5, sum));
  }

  // A bit for each of the best groups. Adjacent lanes share a group.
  __device__ __forceinline__ uint32_t best_groups(uint32_t size) const {
    const uint32_t groups = p.groups, shift = __clz(groups - 1) - 27, lanes = 1 << shift, group = lane >> shift;
    float best = -INFINITY, second = -INFINITY;
    const auto add = [&](float value) {
      second = fmaxf(second, fminf(best, value));
      best = fmaxf(best, value);
    };
#pragma unroll 1
    for (uint32_t start = lane & (lanes - 1); start < size; start += 4 * lanes) {
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        const uint32_t i = start + step * lanes;
        const float biased = score(logit(group * size + i)) + bias(group * size + i);
        add(i < size && biased == biased ? biased : -INFINITY);
      }
    }
    for (int offset = 1; offset < lanes; offset *= 2) {
      const float2 other = shfl_xor(float2{best, second}, offset);
      add(other.x);
      add(other.y);
    }
    const uint64_t own = rank_of(p.group_terms == 2 && size > 1 ? best + second : best, group);
    uint32_t ahead = 0;
#pragma unroll 4
    for (uint32_t other = 0; other < groups; ++other) ahead += __shfl_sync(kFullMask, own, other * lanes) > own;
    return __ballot_sync(kFullMask, __shfl_sync(kFullMask, ahead, lane * lanes) < p.top_groups && lane < groups);
  }

  // Stores the choices, and returns number `lane`. Each bit of `allowed` is a group's.
  template <int kHeld>
  __device__ __forceinline__ uint32_t choose(uint32_t allowed, uint32_t group_size) const {
    const auto key_for = [&](uint32_t expert, float value) -> uint32_t {
      return expert >= experts ? 0 : value == value ? key_of(value) : 1;
    };
    const auto is_allowed = [&](uint32_t expert) { return allowed >> min(expert, experts - 1) / group_size & 1; };
    float values[kHeld];
    uint32_t keys[kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; ++i) values[i] = logit(lane + 32 * i);
    if (p.selection_bias) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i) values[i] = score(values[i]) + bias(lane + 32 * i);
    }
#pragma unroll
    for (int i = 0; i < kHeld; ++i) keys[i] = key_for(lane + 32 * i, values[i]);
    if (group_size < experts) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i) keys[i] = is_allowed(lane + 32 * i) ? keys[i] : 0;
    }

    int32_t *choices = p.sort.choices + token * k;
    uint32_t own = 0, last_key = UINT32_MAX, last = UINT32_MAX;
#pragma unroll 1
    for (uint32_t choice = 0; choice < k; ++choice) {
      uint32_t best_key = 0, best = 0;
      const auto consider = [&](uint32_t key, uint32_t expert) {
        best = key > best_key ? expert : best;
        best_key = max(best_key, key);
      };
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        keys[i] = lane + 32 * i == last ? 0 : keys[i];
        consider(keys[i], lane + 32 * i);
      }
#pragma unroll 1
      for (uint32_t expert = lane + 32 * kHeld; kHeld == kMostHeld && expert < experts; expert += 32) {
        const uint32_t key = key_for(expert, p.selection_bias ? score(logit(expert)) + bias(expert) : logit(expert));
        if (is_allowed(expert) && (key < last_key || (key == last_key && expert > last))) consider(key, expert);
      }
      last_key = redux_max(best_key);
      last = ~redux_max(best_key == last_key ? ~best : 0);
      if (choice == lane) own = last;
      if (choice % 32 == lane) choices[choice] = last;
    }
    return own;
  }

  // Stores the choices and their weights, and returns choice number `lane`.
  __device__ __forceinline__ uint32_t run() {
    const bool is_grouped = p.top_groups < p.groups;
    if (p.scoring == Scoring::Softmax && (p.selection_bias || is_grouped || !p.renormalize))
      normalize(experts, [&](uint32_t expert) { return logit(expert); });
    const uint32_t group_size = is_grouped ? experts / static_cast<uint32_t>(p.groups) : experts;
    const uint32_t allowed = is_grouped ? best_groups(group_size) : 1;
    const uint32_t own = experts <= 32 * 4   ? choose<4>(allowed, group_size)
                         : experts <= 32 * 8 ? choose<8>(allowed, group_size)
                                             : choose<kMostHeld>(allowed, group_size);

    // The weights.
    if (!p.weights) return own;
    const auto chosen = [&](uint32_t choice) { return logit(choice < 32 ? own : p.sort.choices[token * k + choice]); };
    if (p.renormalize) normalize(k, chosen);
#pragma unroll 1
    for (uint32_t choice = lane; choice < k; choice += 32)
      p.weights[token * k + choice] = score(chosen(choice)) * p.scale;
    return own;
  }
};

// The block has a warp for each token and a thread for each expert. A token chooses an expert at most once, so a word
// with a bit for each token says all about an expert's rows. `own` is the token's choice number `lane`.
__device__ __forceinline__ void sort(const SortParams &s, uint32_t own) {
  __shared__ uint32_t tokens_of[MAX_ROUTE_THREADS], first_row_of[MAX_ROUTE_THREADS], warp_rows[32];
  const uint32_t warp = threadIdx.x / 32, lane = threadIdx.x % 32, k = warp < s.tokens ? s.k : 0;
  tokens_of[threadIdx.x] = 0;
  __syncthreads();
  const auto for_each_pair = [&](auto visit) {
#pragma unroll 1
    for (uint32_t choice = lane; choice < k; choice += 32)
      visit(warp * k + choice, choice < 32 ? own : s.choices[warp * k + choice]);
  };
  for_each_pair([&](uint32_t, uint32_t expert) { atomicOr(&tokens_of[expert], 1u << warp); });
  __syncthreads();

  // Scan the experts' counts.
  const uint32_t count = __popc(tokens_of[threadIdx.x]);
  uint32_t end = warp_inclusive_scan(count, [](uint32_t a, uint32_t b) { return a + b; });
  if (lane == 31) warp_rows[warp] = end;
  __syncthreads();
#pragma unroll 4
  for (uint32_t earlier = 0; earlier < warp; ++earlier) end += warp_rows[earlier];
  first_row_of[threadIdx.x] = end - count;
  if (s.row_ends && threadIdx.x < s.experts) s.row_ends[threadIdx.x] = end;
  __syncthreads();

  for_each_pair([&](uint32_t pair, uint32_t expert) {
    const uint32_t row = first_row_of[expert] + __popc(tokens_of[expert] & ((1u << warp) - 1));
    if (s.row_pairs) s.row_pairs[row] = pair;
    if (s.row_tokens) s.row_tokens[row] = warp;
    if (s.pair_rows) s.pair_rows[pair] = row;
  });
}

MXP_KERNEL(route, RouteParams, MAX_ROUTE_THREADS, 1) {
  const int64_t token = this_tile(first).x * (blockDim.x / 32) + threadIdx.x / 32;
  if (token < p.sort.tokens) Router{p, token}.prefetch();
  grid_dependency_sync(first.pdl);
  const uint32_t own = token < p.sort.tokens && p.sort.k > 0 ? Router{p, token}.run() : 0;
  if (p.sorts) sort(p.sort, own);
}

}  // namespace mxp
