// Which steps each warp of the GEMV takes. A step is one k-tile (k_tile.cuh) of 16 rows.
//
// Every warp works this out while the memory idles, so it is in 32 bits, from what the planner has prepared.
#pragma once

#include "matmul/work.cuh"
#include "ptx/registers.cuh"

namespace mxp {

// A warp's place in its steps.
struct StepCursor {
  int k_tile, row, steps_left;
};

// Split-K among the warps of a cluster. In each full pass a warp takes one k-tile of every row tile. The k-tiles left
// over are dealt out evenly, as each warp's tail, in lots of a step or a k-tile. The warp of each step, with 4 warps,
// 10 k-tiles and lots of a step:
//
//                pass 0     pass 1     tail
//   row tile 0   0 1 2 3    0 1 2 3    0 2
//   row tile 1   0 1 2 3    0 1 2 3    1 3
//
// A gate on two weights gives each CTA's first half of warps the gate's rows, and the second half the same up rows.
// A weight's last CTA takes all its steps too, on zeros.
struct WarpSchedule {
  const GemvShape &shape;
  const int rank, warp;
  const bool is_up;
  // The warp's number among those of its CTA that have its rows.
  const int peer;
  const uint32_t cluster;
  // That of the CTA's output, and that of the warp's weight.
  const int output_index = (cluster >= shape.first_clusters[1]) + (cluster >= shape.first_clusters[2]) +
                           (cluster >= shape.first_clusters[3]);
  const int weight_index = output_index + is_up;
  const uint32_t first_row = (cluster - shape.first_clusters[output_index]) * shape.rows;
  const int row_count;
  StepCursor start, tail;

  __device__ __forceinline__ WarpSchedule(const MatmulParams &p, const GemvShape &shape, uint32_t cta)
      : shape(shape),
        rank(cta & shape.cluster_shift),
        warp(ptx::warp_uniform(threadIdx.x / 32)),
        is_up(warp >= shape.peers),
        peer(warp & (shape.peers - 1)),
        cluster(cta >> shape.cluster_shift),
        row_count(min(static_cast<int>(p.products[output_index].output.cols - first_row), shape.rows)) {
    const int worker = rank * shape.peers + peer;
    // Neighbours in this order share a warp scheduler, so that each of the four gets as many of the tail's steps.
    const int turn = rank * shape.peers + (peer & 3) * (shape.peers >> 2) + (peer >> 2);
    const auto first_of = [&](int turn) { return (shape.tail_lots * turn >> shape.worker_shift) * shape.lot_steps; };
    const uint32_t first = first_of(turn);
    const int count = first_of(turn + 1) - first;
    const int k_tile = first * shape.reciprocal_tiles >> GEMV_RECIPROCAL_SHIFT;
    tail = {shape.first_tail_k_tile + k_tile, static_cast<int>(first * GEMV_TILE_ROWS - k_tile * shape.rows), count};
    start = shape.pass_steps == 0 ? tail : StepCursor{worker, 0, shape.pass_steps + count};
  }

  __device__ __forceinline__ StepCursor after(StepCursor at) const {
    at.row += GEMV_TILE_ROWS;
    if (at.row == shape.rows) {
      at.row = 0;
      at.k_tile += at.steps_left > tail.steps_left ? 1 << shape.worker_shift : 1;
    }
    return --at.steps_left == tail.steps_left ? tail : at;
  }

  // A slot of partial accumulators is a D fragment: rows g and g + 8 of a tile by a pair of tokens. One warp's slots
  // go by tile, then n-tile of 8 tokens, then g, then pair.
  __device__ __forceinline__ int slots_before(uint32_t row) const { return row / 2 << shape.pair_shift; }
  __device__ __forceinline__ int slots() const { return slots_before(shape.rows); }
  __device__ __forceinline__ int n_tile_shift() const { return min(shape.pair_shift, 2); }
};

// A CTA's tokens.
struct Tokens {
  uint32_t expert, first;
  int count;
};

// The decoding tables are at the start of shared memory, and this follows them.
struct GemvControl {
  // The up weight's. The gate's is in the tables.
  float nested_code[256];
  // For the norm: what each warp has seen of each token's sum of squares.
  float squares[GEMV_SM90_WARPS][16];
  uint64_t barriers[GEMV_SM90_WARPS][GEMV_STAGES];
};
static_assert(TABLE_BYTES + sizeof(GemvControl) <= GEMV_PIPELINES_OFFSET);

}  // namespace mxp
