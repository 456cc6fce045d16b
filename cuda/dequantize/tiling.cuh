// Where a thread of a dequantize kernel works. The planner's `Tiling` shapes a block's tile to the row length.
#pragma once

#include "dequantize/common.cuh"

namespace mxp {

// A thread's DEQUANTIZE_UNROLL chunks of kValues values, any of which may lie outside the shape.
template <int kValues>
struct ThreadChunks {
  const DequantizeParams &p;
  const Matrix matrix;
  const int64_t first_row, first_col;

  __device__ __forceinline__ ThreadChunks(const DequantizeParams &p, Tile tile)
      : p(p),
        matrix{p.weight, tile.z},
        first_row(tile.y * p.tiling.tile_rows + (threadIdx.x >> p.tiling.lane_shift)),
        first_col(tile.x * p.tiling.tile_cols + (threadIdx.x & ((1 << p.tiling.lane_shift) - 1)) * kValues) {}

  __device__ __forceinline__ int64_t row(int u) const { return first_row + u * p.tiling.step_rows; }
  __device__ __forceinline__ int64_t col(int u) const { return first_col + u * p.tiling.step_cols; }

  // Whether chunk `u` has at least `count` values inside the shape.
  __device__ __forceinline__ bool has(int u, int count) const {
    return row(u) < p.shape.rows && col(u) + count <= p.shape.cols;
  }

  // Whether an index names no row of the weight, so that the chunk is zeros.
  __device__ __forceinline__ bool is_missing(int u) const {
    return p.indices && (p.indices[row(u)] < 0 || p.indices[row(u)] >= p.weight_rows);
  }

  __device__ __forceinline__ Position position(int u) const {
    if (p.indices) return matrix.position(is_missing(u) ? 0 : p.indices[row(u)], col(u));
    const int64_t step = p.tiling.step_rows * p.weight.stored_cols + p.tiling.step_cols;
    return {row(u), col(u), matrix.index(first_row, first_col) + u * step};
  }

  template <class T>
  __device__ __forceinline__ T *out(int u) const {
    const int64_t first = matrix.expert * p.out_expert_stride + first_row * p.out_row_stride + first_col;
    return reinterpret_cast<T *>(p.out) + first + u * (p.tiling.step_rows * p.out_row_stride + p.tiling.step_cols);
  }
};

}  // namespace mxp
