// A walk that gives each thread one vector of N values, and packs the rows' threads with no gaps. A few rows then
// spread over more multiprocessors than in tile/rows.cuh.
#pragma once

#include "tile/rows.cuh"

namespace mxp {

template <int N>
struct FlatSlice {
  // The last threads' row may not exist.
  int64_t row, col;
  // The values from `col` to the row's end, or N.
  int count;

  __device__ __forceinline__ FlatSlice(int64_t cols, Tile tile) {
    const uint64_t thread = tile.x * blockDim.x + threadIdx.x, row_threads = (cols + N - 1) / N;
    row = thread < row_threads ? 0 : thread / row_threads;
    col = (thread - row * row_threads) * N;
    count = min(cols - col, int64_t{N});
  }
};

}  // namespace mxp
