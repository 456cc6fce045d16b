// Finds a block's rows when groups, whose sizes only the GPU knows, share them out.
#pragma once

#include "params/epilogue.h"
#include "tile/numbers.cuh"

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

template <class Value, class Combine>
__device__ __forceinline__ Value scan_warp(Value value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const Value before = __shfl_up_sync(kWholeWarp, value, distance);
    if (threadIdx.x % 32 >= distance) value = combine(before, value);
  }
  return value;
}

struct Span {
  uint32_t start, end;
};

// Each lane's share for the 32 groups from `first` on, which start at `last_end`. An end is clamped between the one
// before it and the row count; lanes past the last group get nothing.
__device__ __forceinline__ Span read_spans(const Groups &groups, int64_t first, uint32_t last_end) {
  const int lane = threadIdx.x % 32, limit = min(groups.rows, int64_t{INT32_MAX});
  const uint32_t given = first + lane < groups.count ? min(max(groups.ends[first + lane], 0), limit) : 0;
  const uint32_t end = scan_warp(max(given, last_end), [](uint32_t a, uint32_t b) { return max(a, b); });
  const uint32_t before = __shfl_up_sync(kWholeWarp, end, 1);
  return {lane == 0 ? last_end : before, end};
}

// Tile number `index`, where each group starts a new tile. Whole warps call this; it reads global memory only if there
// are ends.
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
    const uint32_t end_tile = scan_warp(tiles, [](uint32_t a, uint32_t b) { return a + b; });
    const int owner = __ffs(__ballot_sync(kWholeWarp, index < end_tile)) - 1;
    if (owner >= 0) {
      const int64_t within = index - __shfl_sync(kWholeWarp, end_tile - tiles, owner);
      return tile(base + owner, __shfl_sync(kWholeWarp, start, owner) + within * kRows,
                  __shfl_sync(kWholeWarp, end, owner));
    }
    index -= __shfl_sync(kWholeWarp, end_tile, 31);
    last_end = __shfl_sync(kWholeWarp, end, 31);
  }
  return tile(kNoGroup, last_end + index * kRows, groups.rows);
}

}  // namespace mxp
