// Makes a schedule from the real lengths: how far to split each sequence's keys, and in which order to take the work.
//
// CTAs take the work items in turn, so the longest go first (LPT), and none should be long beside a CTA's share of the
// whole. Each lane tries one bound on an item's keys, and the bound with the shortest estimated time wins. Costs count
// keys. Every block makes that same choice, and then each warp places one sequence by counting those ahead of it.
//
// Bound by latency.
//
// The planner guarantees at most MAX_SCHEDULED_SEQUENCES, a warp for each and one more, and item counts that fit an
// int.

#include "attention/finalize.cuh"
#include "attention/scheduler.cuh"
#include "tile/rows.cuh"

namespace mxp {

constexpr int kWarps = SCHEDULE_THREADS / 32;
// What starting and ending any item costs, and storing and merging one row of a split one.
constexpr float kItemCost = 192, kSplitRowCost = 1.5f;

// A sequence's work, before it is split.
struct Load {
  int tiles, queries, keys;
  // The most keys that a tile sees.
  int most_keys;

  static __device__ __forceinline__ Load of(const AttentionParams &p, int sequence) {
    const Attention &a = p.attention;
    const int queries = span_of(a.queries, sequence).length;
    const int keys = span_of(a.keys, sequence).length;
    const int64_t window = a.chunk == 0 ? int64_t{a.window_left} + a.window_right + 1 : min(a.window_left + 1, a.chunk);
    const int most = queries == 0 ? 0 : min(window + min(queries, p.tiling.rows), int64_t{keys});
    return {ceil_div(queries * p.tiling.pack, p.tiling.rows) * p.tiling.head_groups, queries, keys, most};
  }

  __device__ __forceinline__ int mean_keys(const Attention &a) const {
    return clamp(keys - (a.window_right == 0 ? queries / 2 : 0), 0, most_keys);
  }

  __device__ __forceinline__ int splits(int bound) const { return max(ceil_div(most_keys, bound), 1); }
};

// The outcome of one bound, over some sequences. Counts that could be within their limits are exact in f32.
struct Outcome {
  float items, extra_items, slots, cost;

  __device__ __forceinline__ void add(const Outcome &more) {
    items += more.items;
    extra_items += more.extra_items;
    slots += more.slots;
    cost += more.cost;
  }
};

struct Shared {
  Load loads[MAX_SCHEDULED_SEQUENCES];
  Outcome outcomes[kWarps][32];
};

// Lane i's bound cuts the longest sequence into 1, 2, ... 16, 19, 22, ... 64 splits.
__device__ __forceinline__ int choose_bound(const ScheduleParams &p, Shared &shared, int longest) {
  static_assert(16 + 3 * 16 == MAX_SPLITS);
  const Attention &a = p.common.attention;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int most_splits = max(longest / p.limits.min_keys_per_split, 1);
  const int bound = max(ceil_div(longest, min(lane + 1 + 2 * max(lane - 15, 0), most_splits)), 1);
  Outcome own = {};
#pragma unroll 2
  for (int sequence = warp; sequence < a.sequences; sequence += kWarps) {
    const Load load = shared.loads[sequence];
    const float tiles = load.tiles, splits = load.splits(bound);
    const float slots = splits > 1 ? splits * load.queries * a.heads : 0;
    own.add({tiles * splits, tiles * (splits - 1), slots,
             tiles * (load.mean_keys(a) + splits * kItemCost) + slots * kSplitRowCost});
  }
  shared.outcomes[warp][lane] = own;
  __syncthreads();
  Outcome all = {};
#pragma unroll
  for (const auto &outcomes : shared.outcomes) all.add(outcomes[lane]);

  // Whole waves of average items, unless the longest takes longer. Not splitting is always allowed.
  const float waves = ceilf(all.items / p.limits.resident);
  const float time = fmaxf(waves * all.cost / fmaxf(all.items, 1), bound + kItemCost);
  const bool allowed = all.slots <= p.limits.slots && all.extra_items <= p.limits.extra_items;
  const float best = row_reduce(5, allowed ? time : kInfinity, [](float x, float y) { return fminf(x, y); });
  return __shfl_sync(kFullMask, bound, __ffs(__ballot_sync(kFullMask, allowed && time == best)) - 1);
}

// Fills in all but the spans, and returns the entry's place. The one after the last sequence's has all of them ahead.
__device__ __forceinline__ int place_sequence(Scheduled &entry, const ScheduleParams &p, const Shared &shared,
                                              int sequence, int bound) {
  const Attention &a = p.common.attention;
  const Tiling &tiling = p.common.tiling;
  const Load own = sequence < a.sequences ? shared.loads[sequence] : Load{};
  const auto item_keys = [&](const Load &load) { return ceil_div(load.most_keys, load.splits(bound)); };
  const int own_keys = item_keys(own);
  entry = {0, 0, 0, own.splits(bound), sequence};
  const int kv_heads = max(p.limits.cached_keys / max(own.most_keys, 1), 1);
  entry.section = min(int64_t{kv_heads} * (a.group / tiling.pack), int64_t{tiling.head_groups});

  int ahead = 0;
#pragma unroll 1
  for (int other = threadIdx.x % 32; other < a.sequences; other += 32) {
    const Load load = shared.loads[other];
    const int splits = load.splits(bound), keys = item_keys(load);
    if (keys < own_keys || (keys == own_keys && other >= sequence)) continue;
    ++ahead;
    entry.first_item += load.tiles * splits;
    if (splits == 1) continue;
    entry.first_merge_tile += ceil_div(load.queries * tiling.pack, p.merge_rows) * tiling.head_groups;
    entry.first_slot += load.queries * a.heads * splits;
  }
  entry.first_item = row_reduce_sum(5, entry.first_item);
  entry.first_merge_tile = row_reduce_sum(5, entry.first_merge_tile);
  entry.first_slot = row_reduce_sum(5, entry.first_slot);
  return row_reduce_sum(5, ahead);
}

__device__ __forceinline__ void find_spans(Scheduled &entry, const Attention &a) {
  if (entry.sequence >= a.sequences) return;
  entry.queries = span_of(a.queries, entry.sequence);
  entry.keys = span_of(a.keys, entry.sequence);
}

MXP_KERNEL(schedule, ScheduleParams, SCHEDULE_THREADS, 1) {
  __shared__ Shared shared;
  const Attention &a = p.common.attention;
  const int own = blockIdx.x * kWarps + threadIdx.x / 32;
  Scheduled entry;
  int place;

  const auto prepare = [&] {
    int longest = 0;
#pragma unroll 1
    for (int sequence = threadIdx.x; sequence < a.sequences; sequence += SCHEDULE_THREADS) {
      shared.loads[sequence] = Load::of(p.common, sequence);
      longest = max(longest, shared.loads[sequence].most_keys);
    }
    static_assert(SCHEDULE_THREADS == 1 << 9);
    longest = row_reduce(9, longest, [](int x, int y) { return max(x, y); });
    __syncthreads();
    place = place_sequence(entry, p, shared, own, choose_bound(p, shared, longest));
    find_spans(entry, a);
  };
  const auto holds = [&] {
    find_spans(entry, a);
    bool same = true;
#pragma unroll 1
    for (int sequence = threadIdx.x; sequence < a.sequences; sequence += SCHEDULE_THREADS) {
      const Load &load = shared.loads[sequence];
      same &= load.queries == span_of(a.queries, sequence).length & load.keys == span_of(a.keys, sequence).length;
    }
    return same;
  };
  guess_then_sync(first.pdl, first.pdl, prepare, [&](bool is_guess) { return !is_guess || holds(); });

  if (own <= a.sequences && threadIdx.x % 32 == 0) p.common.schedule.entries[place] = entry;
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    reset_amax(a);
    *p.common.schedule.claimed = 0;
  }
}

}  // namespace mxp
