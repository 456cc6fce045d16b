// The persistent tile scheduler. It turns a batch, or any kind of group, into work tiles of one form.
//
// B is seen as [N, K], so that a "row" of either operand runs along K. An operand that is `transposed` is MN-major.
#pragma once

#include "gemm/l2_swizzle.cuh"
#include "params/gemm.h"
#include "tile/epilogue.cuh"
#include "tile/kernel.cuh"

namespace mxp {

// A work tile's part of A or B. The pointers are to its first row at `k_begin`.
struct OperandTile {
  const uint8_t *base;
  // In bytes.
  int64_t pitch;
  const float *scales;
  int64_t scale_row_stride, scale_k_stride;
  // 0 for the second CTA of a 2-CTA cluster at the edge.
  int rows;
  // Its coordinates in the operand's TMA descriptor.
  int first_row, matrix;

  __device__ __forceinline__ void take_scales(const Scales &all, int64_t offset) {
    scales = all.at ? all.at + offset : nullptr;
    scale_row_stride = all.mn_stride;
    scale_k_stride = all.k_stride;
  }

  // An absent scale is 1. `index` counts rows, or B's blocks of them.
  __device__ __forceinline__ float scale(int index, int64_t k_block) const {
    return scales ? scales[index * scale_row_stride + k_block * scale_k_stride] : 1.0f;
  }

  // That of a row, where it covers all of K. Rows past the last repeat its.
  __device__ __forceinline__ float outer_scale(int row) const { return scale(min(row, rows - 1), 0); }
};

__device__ __forceinline__ int operand_size(DType type) {
  return type == DType::E4M3 || type == DType::I8 ? 1 : size_of(type);
}

using i8 = int8_t;
// Sums of int8 products are exact.
template <class T>
using AccumulatorOf = std::conditional_t<std::is_same_v<T, i8>, int, float>;

// What the mainloop needs of a work tile.
struct TileOperands {
  OperandTile a, b;
  // This CTA's part of K: where it starts, and its length.
  int64_t k_begin, k;
  // The TMA descriptors of A and B, or NULL.
  const TensorMap *maps;
  // False once the block has no more tiles.
  bool exists;

  __device__ __forceinline__ bool is_empty() const { return a.rows == 0 || b.rows == 0; }
  __device__ __forceinline__ int num_k_tiles(int block_k) const { return (k + block_k - 1) / block_k; }
};

struct WorkTile : TileOperands {
  // From the tile's first element on.
  Output output;
  float alpha, beta;
  int output_matrix;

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

// One whole warp runs this. In wave w, cluster c takes tile c + w * (the number of clusters).
class TileScheduler {
 public:
  // A group's part of the problem. The rows after the last group are one more group, the tail, with k = 0.
  struct Group {
    int64_t index, first, m, n, k;
  };

  __device__ __forceinline__ explicit TileScheduler(const GemmParams &p) : p(p.gemm), tiling(p.tiling) {}

  // Finds the block's next tile, which for a batch reads no global memory. False if there is none.
  __device__ __forceinline__ bool advance() {
    const int blocks = tiling.cluster_splits << (tiling.cluster_m_shift + tiling.cluster_n_shift);
    rank = blockIdx.x % blocks;
    const int64_t index = blockIdx.x / blocks + int64_t{wave++} * (gridDim.x / blocks);
    int64_t within;
    if (p.grouping == Grouping::Batch) {
      const int64_t tiles = num_tiles(p.m, p.output.cols), matrix = index / tiles;
      group = {matrix / tiling.workspace_splits, 0, p.m, p.output.cols, p.k};
      part = matrix - group.index * tiling.workspace_splits;
      within = index - matrix * tiles;
      if (group.index >= p.groups.count) return false;
    } else if (!find_group(index, within)) {
      return false;
    }
    const auto tile = l2_swizzle(within, ceil_shift(group.m, row_shift()), ceil_shift(group.n, col_shift()));
    row = (tile.row << row_shift()) + (rank & tiling.cluster_m_shift) * tiling.rows;
    col = (tile.col << col_shift()) + (rank & tiling.cluster_n_shift) * tiling.cols;
    return true;
  }

  // Describes the tile that was found. One lane calls this.
  __device__ __forceinline__ void describe(WorkTile &work) const {
    const bool listed = p.grouping == Grouping::List;
    const bool is_tail = group.index == p.groups.count;
    const int64_t g = is_tail ? 0 : group.index;
    const int64_t first_row = row + (p.grouping == Grouping::Rows ? group.first : 0);

    // The range of K, cut down for split-K.
    work.k_begin = p.grouping == Grouping::K ? group.first : 0;
    work.k = group.k;
    if (tiling.cluster_splits * tiling.workspace_splits > 1) {
      work.k_begin = (part * tiling.cluster_splits + (tiling.cluster_splits > 1 ? rank : 0)) * tiling.k_per_split;
      work.k = max(min(group.k - work.k_begin, tiling.k_per_split), int64_t{0});
    }

    // The operands.
    describe_operand(work.a, p.a, 0, g, first_row, first_row, work.k_begin);
    describe_operand(work.b, p.b, 1, g, col, p.outer_scales ? col : col / SCALE_BLOCK, work.k_begin);
    work.a.rows = max(min(group.m - row, int64_t{tiling.rows}), int64_t{0});
    work.b.rows = max(min(group.n - col, int64_t{tiling.cols}), int64_t{0});

    // The epilogue.
    Output output = p.output;
    if (listed) {
      output.y = p.list.d[g];
      output.c = p.list.c ? p.list.c[g] : nullptr;
      if (p.list.bias) output.bias = p.list.bias[g];
      // A list's strides go a, b, c, d.
      if (p.list.strides) {
        output.c_row_stride = p.list.strides[4 * g + 2];
        output.y_row_stride = p.list.strides[4 * g + 3];
      }
    }
    if (is_tail) output.c = output.bias = nullptr;
    output.cols = work.b.rows;
    const int64_t matrix = g * tiling.workspace_splits + part;
    work.output = output_at(p.epilogue, output, matrix * p.y_group_stride, g * p.c_group_stride,
                            g * output.bias_group_stride, first_row, col);
    work.output_matrix = p.y_group_stride == 0 ? 0 : matrix;
    work.alpha = is_tail ? 1.0f : value_of(p.epilogue.alpha, g);
    work.beta = output.c ? value_of(p.epilogue.beta, g) : 0.0f;
    work.exists = true;
    work.maps = nullptr;
  }

  // What is needed to go on later. The lanes' groups are then read again. All zeros is the start.
  struct Saved {
    int64_t window, first_tile;
    uint32_t wave, start;
  };

  __device__ __forceinline__ void save(Saved &saved) const {
    if (threadIdx.x % 32 == 0) saved = {window, first_tile, wave, span.start};
  }

  __device__ __forceinline__ void restore(const Saved &saved) {
    window = saved.window - 32;
    end_tile = saved.first_tile;
    wave = saved.wave;
    span.end = saved.start;
  }

  Group group;

 private:
  const Gemm &p;
  const Tiling &tiling;
  uint32_t wave = 0;
  int rank, part = 0;
  int64_t row, col;
  // The lanes hold 32 groups from `window` on: each one's span, and where its tiles start and end.
  int64_t window = -32, first_tile = 0, end_tile = 0;
  Span span = {};

  __device__ __forceinline__ int row_shift() const { return 31 - __clz(tiling.rows) + tiling.cluster_m_shift; }
  __device__ __forceinline__ int col_shift() const { return 31 - __clz(tiling.cols) + tiling.cluster_n_shift; }
  static __device__ __forceinline__ int64_t ceil_shift(int64_t length, int shift) {
    return ((length - 1) >> shift) + 1;
  }

  __device__ __forceinline__ int64_t num_tiles(int64_t m, int64_t n) const {
    return ceil_shift(m, row_shift()) * ceil_shift(n, col_shift());
  }

  __device__ __forceinline__ Group group_at(int64_t index, Span span) const {
    const int64_t n = p.output.cols, size = span.end - span.start;
    if (p.grouping == Grouping::Rows && index == p.groups.count) return {index, span.end, p.m - span.end, n, 0};
    if (index >= p.groups.count) return {};
    if (p.grouping == Grouping::Rows) return {index, span.start, size, n, p.k};
    if (p.grouping == Grouping::K) return {index, span.start, p.m, n, size};
    const auto clamped = [&](int i, int64_t most) { return max(min(p.list.sizes[3 * index + i], most), int64_t{0}); };
    return {index, 0, clamped(0, p.m), clamped(1, n), clamped(2, p.k)};
  }

  // Slides the window on to the group that has tile `index`, and gives the tile's number `within` it.
  __device__ __forceinline__ bool find_group(int64_t index, int64_t &within) {
    int owner;
    while ((owner = __ffs(__ballot_sync(kFullMask, index < end_tile)) - 1) < 0) {
      window += 32;
      if (window > p.groups.count) return false;
      if (p.grouping != Grouping::List) span = read_spans(p.groups, window, __shfl_sync(kFullMask, span.end, 31));
      const Group mine = group_at(window + threadIdx.x % 32, span);
      const int64_t tiles = num_tiles(mine.m, mine.n);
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
  __device__ __forceinline__ void describe_operand(OperandTile &tile, Operand operand, int side, int64_t g, int64_t mn,
                                                   int64_t scale_mn, int64_t k_begin) const {
    Scales &scales = operand.scales;
    if (p.grouping == Grouping::List) {
      const float *const *listed_scales = side == 0 ? p.list.a_scales : p.list.b_scales;
      operand.base = (side == 0 ? p.list.a : p.list.b)[g];
      if (listed_scales) scales.at = listed_scales[g];
      if (p.list.strides) operand.stride = p.list.strides[4 * g + side];
      if (p.list.scale_strides) {
        scales.mn_stride = p.list.scale_strides[4 * g + 2 * side];
        scales.k_stride = p.list.scale_strides[4 * g + 2 * side + 1];
        if (p.outer_scales) scales.k_stride = 0;
      }
    }
    const int64_t offset = operand.transposed ? k_begin * operand.stride + mn : mn * operand.stride + k_begin;
    tile.base = operand.base + (g * operand.group_stride + offset) * operand_size(p.dtype);
    tile.pitch = operand.stride * operand_size(p.dtype);
    tile.first_row = mn;
    tile.matrix = operand.group_stride == 0 ? 0 : g;
    if (operand_size(p.dtype) > 1) return;
    if (group.k == 0) scales.at = nullptr;
    tile.take_scales(scales,
                     g * scales.group_stride + scale_mn * scales.mn_stride + k_begin / SCALE_BLOCK * scales.k_stride);
  }
};

// The scheduler's state between tiles. It waits in shared memory to spare the mainloop's registers.
struct SchedulerStorage {
  WorkTile work;
  TileScheduler::Saved saved;
};
static_assert(sizeof(SchedulerStorage) <= SCHEDULER_BYTES);

// For kernels without warp specialization: warp 0 schedules, and all threads call visit(work) for each work tile.
template <class Visit>
__device__ __forceinline__ void for_each_work_tile(const GemmParams &p, SchedulerStorage &storage, Visit visit) {
  auto &[work, saved] = storage;
  if (threadIdx.x == 0) saved = {};
  __syncwarp();
  for (;;) {
    if (threadIdx.x < 32) {
      TileScheduler scheduler(p);
      scheduler.restore(saved);
      const bool found = scheduler.advance();
      __syncwarp();
      scheduler.save(saved);
      if (threadIdx.x == 0) {
        if (found) {
          scheduler.describe(work);
        } else {
          work.exists = false;
        }
      }
    }
    __syncthreads();
    if (!work.exists) return;
    visit(work);
    __syncthreads();
  }
}

}  // namespace mxp
