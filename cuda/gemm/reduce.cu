// The split-K reduction: D = activation(alpha * (the sum of the partial products) + beta * C + bias).
//
// The partials are f32, [groups, splits, m, pitch]. A block takes 16 rows by 128 columns of one matrix, and a thread
// four by four. It adds the splits in order, so the result is deterministic.
//
// Bound by L2 latency.
//
// The planner guarantees that the partials' rows are aligned to 16 bytes.

#include "gemm/tile_scheduler.cuh"

namespace mxp {

MXP_KERNEL(reduce, ReduceParams, REDUCE_THREADS, 4) {
  constexpr int kLanes = REDUCE_COLS / 4;
  const Gemm &gemm = p.gemm;
  const Tile tile = this_tile(first);
  const int64_t group = tile.z;
  const int64_t row = tile.y * REDUCE_ROWS;
  const int64_t col = tile.x * REDUCE_COLS + threadIdx.x % kLanes * 4;
  grid_dependency_sync(first.pdl);
  if (col >= gemm.output.cols) return;
  const auto read = [&](const int (&rows)[4], float (&out)[4][4]) {
    for_each_element(out, [](float &sum, int, int) { sum = 0; });
    const float *from = p.partials + (group * p.splits * gemm.m + row) * p.pitch + col;
#pragma unroll 4
    for (int part = 0; part < p.splits; ++part, from += gemm.m * p.pitch) {
      float values[4][4];
#pragma unroll
      for (int i = 0; i < 4; ++i) load_as_f32(from + rows[i] * p.pitch, values[i]);
      for_each_element(out, [&](float &sum, int i, int j) { sum += values[i][j]; });
    }
  };
  const Output output =
      output_at(gemm.epilogue, gemm.output, group * gemm.y_group_stride, group * gemm.c_group_stride, 0, 0, 0);
  const RowTile row_tile{group, row, static_cast<int>(min(gemm.m - row, int64_t{REDUCE_ROWS}))};
  EpilogueOp::of(gemm.epilogue, output, group)
      .store_columns(row_tile, threadIdx.x / kLanes, REDUCE_THREADS / kLanes, col, read);
}

}  // namespace mxp
