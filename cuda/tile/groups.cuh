// Maps a tile index to rows in a grouped (ragged) problem, whose group sizes are in device memory.
//
// Each group starts a new tile. With 4 rows to a tile, ends = {5, 5, 8} and 10 rows:
//
//   row      0 1 2 3 | 4 | 5 6 7 | 8 9
//   tile        0    | 1 |   2   |  3
//   group       0    | 0 |   2   | kNoGroup
#pragma once

#include "params/epilogue.h"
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

// The group that has a tile: its rows, and the tile's number among its own.
struct GroupOfTile {
  int64_t group, first, end, within;
};

// For tiles of at most `tile_rows`. Whole warps call this. It reads global memory only if there are group ends.
__device__ __forceinline__ GroupOfTile find_group_of_tile(const Groups &groups, uint32_t tile_rows, int64_t index) {
  if (!groups.ends) return {0, 0, groups.rows, index};
  // The scans' latency dominates, so a lane takes several adjacent groups. Their ends are clamped as in `read_spans`.
  constexpr int kPerLane = 4;
  const int lane = threadIdx.x % 32;
  const int limit = min(groups.rows, int64_t{INT32_MAX});
  const auto larger = [](uint32_t a, uint32_t b) { return max(a, b); };
  uint32_t last_end = 0;
  for (int64_t base = 0; base < groups.count; base += 32 * kPerLane) {
    const int left = min(groups.count - base, int64_t{32 * kPerLane}) - kPerLane * lane;
    int given[kPerLane], most = last_end;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      given[i] = i < left ? min(groups.ends[base + kPerLane * lane + i], limit) : 0;
      most = max(most, given[i]);
    }
    const uint32_t lane_end = warp_inclusive_scan(static_cast<uint32_t>(most), larger);
    const uint32_t before = __shfl_up_sync(kFullMask, lane_end, 1);
    // Group i has the rows from ends[i] and the lane's tiles from tiles[i], up to the next's.
    uint32_t ends[kPerLane + 1] = {lane == 0 ? last_end : before}, tiles[kPerLane + 1] = {};
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      ends[i + 1] = max(static_cast<int>(ends[i]), given[i]);
      tiles[i + 1] = tiles[i] + (ends[i + 1] - ends[i] + tile_rows - 1) / tile_rows;
    }
    const uint32_t end_tile = warp_inclusive_scan(tiles[kPerLane], [](uint32_t a, uint32_t b) { return a + b; });
    const int owner = __ffs(__ballot_sync(kFullMask, index < end_tile)) - 1;
    if (owner >= 0) {
      const uint32_t own = index - (end_tile - tiles[kPerLane]);
      uint32_t which = 0, first = ends[0], end = ends[1], within = own;
#pragma unroll
      for (int i = 1; i < kPerLane; ++i) {
        if (own < tiles[i]) continue;
        which = i;
        first = ends[i];
        end = ends[i + 1];
        within = own - tiles[i];
      }
      const auto owners = [&](uint32_t value) { return __shfl_sync(kFullMask, value, owner); };
      return {base + kPerLane * owner + owners(which), owners(first), owners(end), owners(within)};
    }
    index -= __shfl_sync(kFullMask, end_tile, 31);
    last_end = __shfl_sync(kFullMask, lane_end, 31);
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
