// What the tensor-core kernels share: operands' tiles in shared memory, and the way out for a warp's sums.
//
// An operand's tile has a line of shared memory for each of its own lines. A transposed one is made of panels, each 128
// bytes across and with a line for each depth of the step.
#pragma once

#include "gemm/schedule.cuh"
#include "ptx/global.cuh"
#include "ptx/shared.cuh"
#include "tile/swizzle.cuh"

namespace mxp {

static_assert(STEP_BYTES == kSwizzleBytes);

// Copies a step of a slab, whatever its alignment, with zeros past its depth. Lines that it lacks may be left as they
// are, since their sums are dropped.
__device__ __forceinline__ void copy_step(uint32_t tile, const Slab &slab, bool transposed, int size, int64_t depth,
                                          int step, int thread, int threads) {
  const int step_depth = STEP_BYTES / size;
  const GlobalTile lines =
      transposed ? GlobalTile{slab.base, slab.pitch, depth, slab.lines * size}.from(int64_t{step} * step_depth, 0)
                 : GlobalTile{slab.base, slab.pitch, slab.lines, depth * size}.from(0, int64_t{step} * STEP_BYTES);
#pragma unroll 1
  for (int byte = 0; byte < (transposed ? slab.lines * size : 1); byte += kSwizzleBytes)
    load_swizzled(tile + byte * step_depth, lines.from(0, byte), transposed ? step_depth : slab.lines, thread, threads);
}

// Starts bringing the tile's part of C into L2. `threads` of them share the rows.
__device__ __forceinline__ void prefetch_c(const Epilogue &epilogue, const Work &work, int thread, int threads) {
  const int size = size_of(epilogue.c_dtype);
  for (int row = thread; row < (work.beta == 0 ? 0 : work.a.lines); row += threads) {
    const uint8_t *start = work.output.c + row * work.output.c_row_stride * size;
    ptx::prefetch_l2_range(start, start + work.b.lines * size);
  }
}

// Finishes a warp's sums: kPatches patches of 16 rows by kCols columns in the tensor cores' order, the first at (row,
// col) and each `row_step` and `col_step` further on. They pass through `patch` to be put in the output's order.
template <int kPatches, int kCols>
__device__ __forceinline__ void finish_patches(const Epilogue &epilogue, const Work &work, uint32_t patch,
                                               const float *sums, int row, int col, int row_step, int col_step) {
  constexpr int kLanes = kCols / 4;
  static_assert(16 * kCols * sizeof(float) <= PATCH_BYTES);
  const auto at = [&](int line, int byte) { return patch + line * kCols * 4 + (byte ^ line % 4 * 32); };
  const int lane = threadIdx.x % 32;
#pragma unroll 1
  for (int turn = 0; turn < kPatches && row < work.a.lines && col < work.b.lines;
       ++turn, row += row_step, col += col_step) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kPatches; ++i) {
      if (i != turn) continue;
#pragma unroll
      for (int j = 0; j < kCols / 4; ++j) {
        const float *pair = sums + i * kCols / 2 + 2 * j;
        ptx::st_shared_v2(at(lane / 4, j / 2 * 32 + lane % 4 * 8) + j % 2 * 8 * kCols * 4, pair[0], pair[1]);
      }
    }
    __syncwarp();
    const auto read = [&](const int (&lines)[4], float (&out)[4][4]) {
#pragma unroll
      for (int i = 0; i < 4; ++i) unpack_vec<f32>(ptx::ld_shared_v4(at(lines[i], lane % kLanes * 16)), out[i]);
    };
    const Output output = work.output;
    EpilogueOp{epilogue, output, 0, work.alpha, work.beta}.store_columns(
        {0, row, min(work.a.lines - row, 16)}, lane / kLanes, 32 / kLanes, col + lane % kLanes * 4, read);
  }
}

}  // namespace mxp
