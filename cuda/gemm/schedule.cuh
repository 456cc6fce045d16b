// Hands a persistent block its tiles, for a batch and for every kind of group, each described in the same way.
#pragma once

#include "params/gemm.h"
#include "tile/epilogue.cuh"
#include "tile/kernel.cuh"

namespace mxp {

// A tile's part of A or B. The pointers are to its first line at its first depth.
struct Slab {
  const uint8_t *base;
  // In bytes.
  int64_t pitch;
  const float *scales;
  int64_t scale_line_stride, scale_depth_stride;
  // 0 for the second tile of a pair that has only one.
  int lines;
  // Where it starts in the operand's tensor map.
  int line, matrix;
};

struct Work {
  Slab a, b;
  // From the tile's first element on.
  Output output;
  int64_t first_depth, depth;
  float alpha, beta;
  int output_matrix;
  // False once the block has no more tiles.
  bool exists;
  // The tensor maps of A and B, or NULL.
  const TensorMap *maps;

  __device__ __forceinline__ bool is_empty() const { return a.lines == 0 || b.lines == 0; }
  __device__ __forceinline__ int steps(int step_depth) const { return (depth + step_depth - 1) / step_depth; }
  __device__ __forceinline__ EpilogueOp epilogue_op(const Epilogue &epilogue) const {
    return {epilogue, output, 0, alpha, beta};
  }
};

// Moves a batch's output, C and bias to one group's element.
__device__ __forceinline__ Output output_at(const Epilogue &epilogue, Output output, int64_t y_offset, int64_t c_offset,
                                            int64_t bias_offset, int64_t row, int64_t col) {
  output.y += (y_offset + row * output.y_row_stride + col) * size_of(epilogue.y_dtype);
  if (output.c) output.c += (c_offset + row * output.c_row_stride + col) * size_of(epilogue.c_dtype);
  if (output.bias) output.bias += (bias_offset + col) * size_of(epilogue.bias_dtype);
  return output;
}

// One whole warp keeps this, and asks for tiles in rising order.
class Schedule {
 public:
  // A group's part of the problem. The rows after the last group are one more, with no depth.
  struct Group {
    int64_t index, first, m, n, k;
  };

  __device__ __forceinline__ explicit Schedule(const GemmParams &p) : p(p.gemm), tiling(p.tiling) {}

  // Finds the block's next tile, which for a batch reads no global memory. False if there is none.
  __device__ __forceinline__ bool advance() {
    const int blocks = tiling.split << (tiling.row_pair_shift + tiling.col_pair_shift);
    rank = blockIdx.x % blocks;
    const int64_t index = blockIdx.x / blocks + int64_t{turn++} * (gridDim.x / blocks);
    int64_t within;
    if (p.grouping == Grouping::Batch) {
      const int64_t tiles = tiles_of(p.m, p.output.cols), matrix = index / tiles;
      group = {matrix / tiling.parts, 0, p.m, p.output.cols, p.k};
      part = matrix - group.index * tiling.parts, within = index - matrix * tiles;
      if (group.index >= p.groups.count) return false;
    } else if (!search(index, within)) {
      return false;
    }
    // Bands of rows, walked a column at a time, so that the tiles that run together share lines in L2.
    const int64_t rows = count(group.m, row_shift()), per_band = kBandTiles * count(group.n, col_shift());
    const int64_t band = within / per_band, height = min(rows - band * kBandTiles, int64_t{kBandTiles});
    within -= band * per_band;
    const int64_t across = within / height;
    row =
        ((band * kBandTiles + within - across * height) << row_shift()) + (rank & tiling.row_pair_shift) * tiling.rows;
    col = (across << col_shift()) + (rank & tiling.col_pair_shift) * tiling.cols;
    return true;
  }

  // Describes the tile that was found. One lane calls this.
  __device__ __forceinline__ void describe(Work &work) const {
    const bool listed = p.grouping == Grouping::List, spare = group.index == p.groups.count;
    const int64_t g = spare ? 0 : group.index, first_row = row + (p.grouping == Grouping::Rows ? group.first : 0);
    work.first_depth = p.grouping == Grouping::Depth ? group.first : 0, work.depth = group.k;
    if (tiling.split * tiling.parts > 1) {
      work.first_depth = (part * tiling.split + (tiling.split > 1 ? rank : 0)) * tiling.share;
      work.depth = max(min(group.k - work.first_depth, tiling.share), int64_t{0});
    }
    describe_slab(work.a, p.a, 0, g, first_row, first_row, work.first_depth);
    describe_slab(work.b, p.b, 1, g, col, col / SCALE_BLOCK, work.first_depth);
    work.a.lines = max(min(group.m - row, int64_t{tiling.rows}), int64_t{0});
    work.b.lines = max(min(group.n - col, int64_t{tiling.cols}), int64_t{0});

    Output output = p.output;
    if (listed) {
      output.y = p.list.d[g], output.c = p.list.c ? p.list.c[g] : nullptr;
      if (p.list.bias) output.bias = p.list.bias[g];
      if (p.list.strides)
        output.c_row_stride = p.list.strides[4 * g + 2], output.y_row_stride = p.list.strides[4 * g + 3];
    }
    if (spare) output.c = output.bias = nullptr;
    output.cols = work.b.lines;
    const int64_t matrix = g * tiling.parts + part;
    work.output = output_at(p.epilogue, output, matrix * p.y_group_stride, g * p.c_group_stride,
                            g * output.bias_group_stride, first_row, col);
    work.output_matrix = p.y_group_stride == 0 ? 0 : matrix;
    work.alpha = spare ? 1.0f : value_of(p.epilogue.alpha, g);
    work.beta = output.c ? value_of(p.epilogue.beta, g) : 0.0f;
    work.exists = true, work.maps = nullptr;
  }

  // What is needed to go on later. The lanes' groups are then read again. All zeros is the start.
  struct Parked {
    int64_t window, first_tile;
    uint32_t turn, start;
  };

  __device__ __forceinline__ void park(Parked &parked) const {
    if (threadIdx.x % 32 == 0) parked = {window, first_tile, turn, span.start};
  }

  __device__ __forceinline__ void resume(const Parked &parked) {
    window = parked.window - 32, end_tile = parked.first_tile, turn = parked.turn, span.end = parked.start;
  }

  Group group;

 private:
  static constexpr int kBandTiles = 8;

  const Gemm &p;
  const Tiling &tiling;
  uint32_t turn = 0;
  int rank, part = 0;
  int64_t row, col;
  // The lanes hold 32 groups from `window` on: each one's share, and where its tiles start and end.
  int64_t window = -32, first_tile = 0, end_tile = 0;
  Span span = {};

  __device__ __forceinline__ int row_shift() const { return 31 - __clz(tiling.rows) + tiling.row_pair_shift; }
  __device__ __forceinline__ int col_shift() const { return 31 - __clz(tiling.cols) + tiling.col_pair_shift; }
  static __device__ __forceinline__ int64_t count(int64_t length, int shift) { return ((length - 1) >> shift) + 1; }

  __device__ __forceinline__ int64_t tiles_of(int64_t m, int64_t n) const {
    return count(m, row_shift()) * count(n, col_shift());
  }

  __device__ __forceinline__ Group group_at(int64_t index, Span span) const {
    const int64_t n = p.output.cols, size = span.end - span.start;
    if (p.grouping == Grouping::Rows && index == p.groups.count) return {index, span.end, p.m - span.end, n, 0};
    if (index >= p.groups.count) return {};
    if (p.grouping == Grouping::Rows) return {index, span.start, size, n, p.k};
    if (p.grouping == Grouping::Depth) return {index, span.start, p.m, n, size};
    const auto clamped = [&](int i, int64_t most) { return max(min(p.list.sizes[3 * index + i], most), int64_t{0}); };
    return {index, 0, clamped(0, p.m), clamped(1, n), clamped(2, p.k)};
  }

  __device__ __forceinline__ bool search(int64_t index, int64_t &within) {
    int owner;
    while ((owner = __ffs(__ballot_sync(kFullMask, index < end_tile)) - 1) < 0) {
      if ((window += 32) > p.groups.count) return false;
      if (p.grouping != Grouping::List) span = read_spans(p.groups, window, __shfl_sync(kFullMask, span.end, 31));
      const Group mine = group_at(window + threadIdx.x % 32, span);
      const int64_t tiles = tiles_of(mine.m, mine.n);
      end_tile =
          __shfl_sync(kFullMask, end_tile, 31) + warp_inclusive_scan(tiles, [](int64_t a, int64_t b) { return a + b; });
      first_tile = end_tile - tiles;
    }
    within = index - __shfl_sync(kFullMask, first_tile, owner);
    group =
        group_at(window + owner, {__shfl_sync(kFullMask, span.start, owner), __shfl_sync(kFullMask, span.end, owner)});
    return true;
  }

  // `side` is 0 for A and 1 for B.
  __device__ __forceinline__ void describe_slab(Slab &slab, Operand operand, int side, int64_t g, int64_t line,
                                                int64_t scale_line, int64_t depth) const {
    Scales &scales = operand.scales;
    if (p.grouping == Grouping::List) {
      const float *const *listed_scales = side == 0 ? p.list.a_scales : p.list.b_scales;
      operand.base = (side == 0 ? p.list.a : p.list.b)[g];
      if (listed_scales) scales.at = listed_scales[g];
      if (p.list.strides) operand.stride = p.list.strides[4 * g + side];
      if (p.list.scale_strides)
        scales.line_stride = p.list.scale_strides[4 * g + 2 * side],
        scales.depth_stride = p.list.scale_strides[4 * g + 2 * side + 1];
    }
    const int64_t offset = operand.transposed ? depth * operand.stride + line : line * operand.stride + depth;
    slab.base = operand.base + (g * operand.group_stride + offset) * p.element_size;
    slab.pitch = operand.stride * p.element_size;
    slab.line = line, slab.matrix = operand.group_stride == 0 ? 0 : g;
    if (p.element_size > 1) return;
    slab.scales = !scales.at ? nullptr
                             : scales.at + g * scales.group_stride + scale_line * scales.line_stride +
                                   depth / SCALE_BLOCK * scales.depth_stride;
    slab.scale_line_stride = scales.line_stride, slab.scale_depth_stride = scales.depth_stride;
  }
};

// In shared memory, which spares the registers.
struct Desk {
  Work work;
  Schedule::Parked parked;
};
static_assert(sizeof(Desk) <= WORK_BYTES);

// For kernels whose threads all work on one tile at a time: calls multiply(work) for each of the block's tiles.
template <class Multiply>
__device__ __forceinline__ void for_each_work(const GemmParams &p, Desk &desk, Multiply multiply) {
  auto &[work, parked] = desk;
  ptx::griddepcontrol_wait();
  if (threadIdx.x == 0) parked = {};
  __syncwarp();
  for (;;) {
    if (threadIdx.x < 32) {
      Schedule schedule(p);
      schedule.resume(parked);
      const bool found = schedule.advance();
      __syncwarp();
      schedule.park(parked);
      if (threadIdx.x == 0) found ? schedule.describe(work) : void(work.exists = false);
    }
    __syncthreads();
    if (!work.exists) return;
    multiply(work);
    __syncthreads();
  }
}

}  // namespace mxp
