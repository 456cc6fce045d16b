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

// Whole warps call this. It reads global memory only if there are group ends.
template <int kRows>
__device__ __forceinline__ RowTile find_row_tile(const Groups &groups, int64_t index) {
  const auto tile = [](int64_t group, int64_t first, int64_t end) {
    return RowTile{group, first, static_cast<int>(max(min(end - first, int64_t{kRows}), int64_t{0}))};
  };
  if (!groups.ends) return tile(0, index * kRows, groups.rows);
  uint32_t last_end = 0;
  for (int64_t base = 0; base < groups.count; base += 32) {
    const auto [start, end] = read_spans(groups, base, last_end);
    const uint32_t tiles = (end - start + kRows - 1) / kRows;
    const uint32_t end_tile = warp_inclusive_scan(tiles, [](uint32_t a, uint32_t b) { return a + b; });
    const int owner = __ffs(__ballot_sync(kFullMask, index < end_tile)) - 1;
    if (owner >= 0) {
      const int64_t within = index - __shfl_sync(kFullMask, end_tile - tiles, owner);
      return tile(base + owner, __shfl_sync(kFullMask, start, owner) + within * kRows,
                  __shfl_sync(kFullMask, end, owner));
    }
    index -= __shfl_sync(kFullMask, end_tile, 31);
    last_end = __shfl_sync(kFullMask, end, 31);
  }
  return tile(kNoGroup, last_end + index * kRows, groups.rows);
}

}  // namespace mxp
