// Maps a tile index to rows in a grouped (ragged) problem, whose group sizes are in device memory.
//
// Each group starts a new tile. With 4 rows to a tile, ends = {5, 5, 8} and 10 rows:
//
//   row      0 1 2 3 | 4 | 5 6 7 | 8 9
//   tile        0    | 1 |   2   |  3
//   group       0    | 0 |   2   | kNoGroup
#pragma once

#include "params/epilogue.h"
#include "ptx/global.cuh"
#include "tile/shuffle.cuh"

namespace mxp {

// Up to a tile of one group's rows.
struct RowTile {
  // kNoGroup for the rows after the last group.
  int64_t group;
  int64_t first;
  // 0 if there are fewer tiles than the launch allowed for.
  int count;
};

constexpr int64_t kNoGroup = -1;

struct Span {
  uint32_t start, end;
};

// The spans of the 32 groups from `first` on, one to a lane. They start at `last_end`. An end is clamped between the
// one before it and the row count; lanes past the last group get an empty span.
__device__ __forceinline__ Span read_spans(const Groups &groups, int64_t first, uint32_t last_end) {
  const int lane = threadIdx.x % 32;
  const int limit = min(groups.rows, int64_t{INT32_MAX});
  const uint32_t given = first + lane < groups.count ? min(max(groups.ends[first + lane], 0), limit) : 0;
  const uint32_t end = warp_inclusive_scan(max(given, last_end), [](uint32_t a, uint32_t b) { return max(a, b); });
  const uint32_t before = __shfl_up_sync(kFullMask, end, 1);
  return {lane == 0 ? last_end : before, end};
}

// Brings the first 1,024 ends to L1 at once, where reading them 32 at a time would wait for L2 each time.
__device__ __forceinline__ void prefetch_ends(const Groups &groups) {
  const int index = 32 * (threadIdx.x % 32);
  if (index < groups.count) ptx::prefetch_l1(groups.ends + index);
}

// The group that has a tile: its rows, and the tile's number among its own.
struct GroupOfTile {
  int64_t group, first, end, within;
};

// For tiles of at most `tile_rows`. Whole warps call this. It reads global memory only if there are group ends.
__device__ __forceinline__ GroupOfTile find_group_of_tile(const Groups &groups, uint32_t tile_rows, int64_t index) {
  if (!groups.ends) return {0, 0, groups.rows, index};
  prefetch_ends(groups);
  uint32_t last_end = 0;
  for (int64_t base = 0; base < groups.count; base += 32) {
    const auto [start, end] = read_spans(groups, base, last_end);
    const uint32_t tiles = (end - start + tile_rows - 1) / tile_rows;
    const uint32_t end_tile = warp_inclusive_scan(tiles, [](uint32_t a, uint32_t b) { return a + b; });
    const int owner = __ffs(__ballot_sync(kFullMask, index < end_tile)) - 1;
    if (owner >= 0) {
      return {base + owner, __shfl_sync(kFullMask, start, owner), __shfl_sync(kFullMask, end, owner),
              index - __shfl_sync(kFullMask, end_tile - tiles, owner)};
    }
    index -= __shfl_sync(kFullMask, end_tile, 31);
    last_end = __shfl_sync(kFullMask, end, 31);
  }
  return {kNoGroup, last_end, groups.rows, index};
}

template <int kRows>
__device__ __forceinline__ RowTile find_row_tile(const Groups &groups, int64_t index) {
  const auto [group, start, end, within] = find_group_of_tile(groups, kRows, index);
  const int64_t first = start + within * kRows;
  return {group, first, static_cast<int>(max(min(end - first, int64_t{kRows}), int64_t{0}))};
}

}  // namespace mxp
