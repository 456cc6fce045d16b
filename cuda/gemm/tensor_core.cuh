// What the tensor-core kernels share: the layout of a k-tile in shared memory, and the staged epilogue.
//
// A k-tile is 128 bytes of K, in the 128-byte swizzle. An MN-major operand is cut into panels:
//
//   K-major                          MN-major
//            128 bytes of K                  128 bytes of MN   the next 128
//   row 0   [--------------]         k = 0  [---panel 0----]  [---panel 1----]  ...
//   row 1   [--------------]         k = 1  [--------------]  [--------------]
//   ...                              ...
#pragma once

#include "gemm/tile_scheduler.cuh"
#include "ptx/global.cuh"
#include "ptx/shared.cuh"
#include "tile/swizzle.cuh"

namespace mxp {

static_assert(K_TILE_BYTES == kSwizzleBytes);

// Loads a k-tile without TMA, at any alignment, with zeros past `k`. Rows that the operand lacks may keep stale data,
// since their accumulators are never stored.
__device__ __forceinline__ void load_k_tile(uint32_t tile, const OperandTile &operand, bool transposed, int size,
                                            int64_t k, int k_tile, int thread, int threads) {
  const int block_k = K_TILE_BYTES / size;
  const GlobalTile source =
      transposed
          ? GlobalTile{operand.base, operand.pitch, k, operand.rows * size}.from(int64_t{k_tile} * block_k, 0)
          : GlobalTile{operand.base, operand.pitch, operand.rows, k * size}.from(0, int64_t{k_tile} * K_TILE_BYTES);
#pragma unroll 1
  for (int byte = 0; byte < (transposed ? operand.rows * size : 1); byte += kSwizzleBytes)
    load_swizzled(tile + byte * block_k, source.from(0, byte), transposed ? block_k : operand.rows, thread, threads);
}

// Prefetches the tile's part of C into L2. `threads` threads share the rows.
__device__ __forceinline__ void prefetch_c(const Epilogue &epilogue, const WorkTile &work, int thread, int threads) {
  const int size = size_of(epilogue.c_dtype);
  for (int row = thread; row < (work.beta == 0 ? 0 : work.a.rows); row += threads) {
    const uint8_t *start = work.output.c + row * work.output.c_row_stride * size;
    ptx::prefetch_l2_range(start, start + work.b.rows * size);
  }
}

// Multiplies a warp's D fragments by the scales of their rows and columns. They are kSubtiles subtiles of 16 rows by
// kCols columns, one below the other from (row, col) on.
template <int kSubtiles, int kCols>
__device__ __forceinline__ void apply_outer_scales(const TileOperands &work, float *acc, int row, int col) {
  const int lane = threadIdx.x % 32;
  float a[2 * kSubtiles], b[kCols / 32];
#pragma unroll
  for (int i = 0; i < 2 * kSubtiles; ++i) a[i] = work.a.outer_scale(row + 8 * i + lane / 4);
#pragma unroll
  for (int j = 0; j < kCols / 32; ++j) b[j] = work.b.outer_scale(col + 32 * j + lane);
#pragma unroll
  for (int j = 0; j < kCols / 4; ++j) {
    const float of_col = __shfl_sync(kFullMask, b[j / 8], j / 2 % 4 * 8 + lane % 4 * 2 + j % 2);
#pragma unroll
    for (int i = 0; i < 2 * kSubtiles; ++i) acc[i / 2 * kCols / 2 + j / 2 * 4 + i % 2 * 2 + j % 2] *= a[i] * of_col;
  }
}

// Stores two accumulators times alpha. Stored as they are, they would have to be an aligned pair of registers, and so
// lie in the same banks as the MMA's that FP8 adds to them, which slows its mainloop by a tenth.
__device__ __forceinline__ void stage_pair(uint32_t to, const float *pair, float alpha) {
  ptx::st_shared_v2(to, __fmul_rn(pair[0], alpha), __fmul_rn(pair[1], alpha));
}

// A warp's epilogue, for kSubtiles subtiles of 16 rows by kCols columns: the first at (row, col), and each next one
// `row_step` and `col_step` further on. Each passes through `staging`, to turn D fragments into 16-byte vectors.
template <int kSubtiles, int kCols>
__device__ __forceinline__ void store_accumulators(const Epilogue &epilogue, const WorkTile &work, uint32_t staging,
                                                   const float *acc, int row, int col, int row_step, int col_step) {
  constexpr int kLanes = kCols / 4;
  static_assert(16 * kCols * sizeof(float) <= STAGING_BYTES);
  // Row-major f32, with 32-byte chunk c of row r in place c ^ (r % 4). A quad writes one chunk.
  const auto at = [&](int r, int byte) { return staging + r * kCols * 4 + (byte ^ r % 4 * 32); };
  const int lane = threadIdx.x % 32;
#pragma unroll 1
  for (int subtile = 0; subtile < kSubtiles && row < work.a.rows && col < work.b.rows;
       ++subtile, row += row_step, col += col_step) {
    // Registers to shared memory. The unrolled search keeps the accumulators' indices constant.
    const float alpha = work.alpha;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kSubtiles; ++i) {
      if (i != subtile) continue;
#pragma unroll
      for (int j = 0; j < kCols / 4; ++j) {
        const float *pair = acc + i * kCols / 2 + 2 * j;
        stage_pair(at(lane / 4, j / 2 * 32 + lane % 4 * 8) + j % 2 * 8 * kCols * 4, pair, alpha);
      }
    }
    __syncwarp();

    // Shared memory to the output. Where its rows are not aligned, adjacent lanes store adjacent elements.
    const Output output = work.output;
    const EpilogueOp op{epilogue, output, 0, 1.0f, work.beta};
    const int rows = min(work.a.rows - row, 16);
    if (output.y_row_stride % 4 != 0 && op.is_affine()) {
#pragma unroll 1
      for (int c = lane; c < min(kCols, work.b.rows - col); c += 32) {
        const float bias = output.bias ? op.bias(col + c) : -0.0f;
        with_type(epilogue.y_dtype, output.y, [&](auto *y) {
          y += row * output.y_row_stride + col + c;
#pragma unroll 4
          for (int r = 0; r < rows; ++r, y += output.y_row_stride) *y = ptx::ld_shared_f32(at(r, 4 * c)) + bias;
        });
      }
      continue;
    }
    const auto read = [&](const int (&rows)[4], float (&out)[4][4]) {
#pragma unroll
      for (int i = 0; i < 4; ++i) unpack_vec<f32>(ptx::ld_shared_v4(at(rows[i], lane % kLanes * 16)), out[i]);
    };
    op.store_columns({0, row, rows}, lane / kLanes, 32 / kLanes, col + lane % kLanes * 4, read);
  }
}

}  // namespace mxp
