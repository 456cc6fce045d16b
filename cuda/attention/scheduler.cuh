// Tile schedulers: from a number to a work item, in the host's order or in that of a schedule (schedule.cu).
//
// Whole warps call these, and the item is in shared memory.
#pragma once

#include "attention/work_tile.cuh"

namespace mxp {

// In the host's order every sequence has room for the most tiles that one can have, and all are split alike.
__device__ __forceinline__ void assign_fixed(WorkItem &item, const AttentionParams &p, int64_t head_group, int64_t tile,
                                             int split) {
  const Attention &a = p.attention;
  const TileCoord coord = TileCoord::of(p.tiling, a.queries, a.sequences, head_group, tile);
  __syncwarp();
  if (threadIdx.x % 32 != 0) return;
  const Span queries = span_of(a.queries, coord.sequence);
  const Span keys = span_of(a.keys, coord.sequence);
  item.sequence = coord.sequence;
  item.first_slot = (a.queries.starts ? queries.start : coord.sequence * a.queries.total) * a.heads * p.partials.splits;
  item.queries = queries;
  item.keys = keys;
  item.first_head = coord.first_head;
  item.first_row = min(coord.first_row, int64_t{INT32_MAX});
  item.split = split;
  item.splits = p.partials.splits;
}

// Item `index` of the schedule, or with kMerge one of the merge's tiles. Returns false, and gives an empty item, past
// the last. A sequence's items are in this order, from the slowest axis to the fastest:
//
//   section of the heads, so that its keys stay in L2 | tile, from the last, which sees most | split | head group
template <bool kMerge = false>
__device__ __forceinline__ bool assign_scheduled(WorkItem &item, const AttentionParams &p, int index) {
  const auto first_of = [&](int place) {
    return kMerge ? p.schedule.entries[place].first_merge_tile : p.schedule.entries[place].first_item;
  };
  const int sequences = p.attention.sequences;
  const int place = warp_search(sequences + 1, [&](int at) { return first_of(at) <= index; });
  __syncwarp();
  if (threadIdx.x % 32 == 0) {
    const Scheduled &entry = p.schedule.entries[place];
    item.sequence = entry.sequence;
    item.first_slot = entry.first_slot;
    item.queries = entry.queries;
    item.keys = entry.keys;
    item.splits = entry.splits;
    const uint32_t tiles = max(ceil_div(item.queries.length * p.tiling.pack, p.tiling.rows), 1);
    const uint32_t splits = kMerge ? 1 : item.splits;
    uint32_t rest = index - first_of(place);
    const uint32_t section_begin = rest / (entry.section * tiles * splits) * entry.section;
    const uint32_t groups = clamp(p.tiling.head_groups - section_begin, 1, entry.section);
    rest -= section_begin * tiles * splits;
    item.first_head = (section_begin + rest % groups) * p.tiling.pack;
    rest /= groups;
    item.split = rest % splits;
    item.first_row = place < sequences ? (tiles - 1 - rest / splits) * p.tiling.rows : 0;
  }
  return place < sequences;
}

// For non-persistent kernels, with a block for each work item. The whole block calls this.
template <int kBlockN, bool kChecksPages = false, bool kFindsScales = true>
__device__ __forceinline__ const WorkTile &work_of_block(void *shared, const AttentionParams &p, int64_t block) {
  WorkTile &work = *static_cast<WorkTile *>(shared);
  if (threadIdx.x < 32) {
    if (p.schedule.entries) {
      assign_scheduled(work, p, block);
    } else {
      int64_t tile = divmod(block, p.partials.splits);
      const int64_t head_group = divmod(tile, p.tiling.tiles);
      assign_fixed(work, p, head_group, p.tiling.tiles - 1 - tile, block);
    }
    work.complete<kBlockN, kChecksPages, kFindsScales>(p);
  }
  __syncthreads();
  return work;
}

// `grid_dependency_sync`, for a kernel that is bound by latency. The kernel just before seldom writes the lengths, so
// prepare() runs first, on whatever they hold. After the wait comes start(is_guess), and if that finds that a guess was
// wrong, it returns false and both run again. They may write nothing but registers and shared memory. The whole block
// calls this, and it ends in a barrier.
template <class Prepare, class Start>
__device__ __forceinline__ void guess_then_sync(bool pdl, bool guesses, Prepare prepare, Start start) {
  if (!guesses) grid_dependency_sync(pdl);
#pragma unroll 1
  for (;; guesses = false) {
    prepare();
    if (guesses) grid_dependency_sync(pdl);
    if (__syncthreads_and(start(guesses))) return;
  }
}

__device__ __forceinline__ bool operator==(Span a, Span b) { return a.start == b.start && a.length == b.length; }

}  // namespace mxp
