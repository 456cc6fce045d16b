// Which steps each warp of the GEMV takes. A step is one k-tile (k_tile.cuh) of 16 rows.
#pragma once

#include "matmul/work.cuh"
#include "ptx/registers.cuh"

namespace mxp {

// A warp's place in its steps.
struct StepCursor {
  int k_tile, row, steps_left;
};

// Split-K among the warps of a cluster. In each full pass a warp takes one k-tile of every row tile. The k-tiles left
// over are dealt out evenly by steps, as each warp's tail. The warp of each step, with 4 warps and 10 k-tiles:
//
//                pass 0     pass 1     tail
//   row tile 0   0 1 2 3    0 1 2 3    0 2
//   row tile 1   0 1 2 3    0 1 2 3    1 3
//
// A gate on two weights gives each CTA's first half of warps the gate's rows, and the second half the same up rows.
struct WarpSchedule {
  const GemvShape &shape;
  const int rank, warp;
  const bool is_up;
  // The warp's number among those of its CTA that have its rows.
  const int peer;
  const Rows rows;
  const int tiles = (rows.count + GEMV_TILE_ROWS - 1) / GEMV_TILE_ROWS;
  StepCursor start, tail;

  __device__ __forceinline__ WarpSchedule(const MatmulParams &p, const GemvShape &shape, int64_t cta)
      : shape(shape),
        rank(cta & (shape.cluster_splits - 1)),
        warp(ptx::warp_uniform(threadIdx.x / 32)),
        is_up(warp >= shape.peers),
        peer(warp & (shape.peers - 1)),
        rows(Rows::find(p, (cta >> (shape.cluster_splits - 1)) + (is_up ? p.products[0].end_tile : 0),
                        shape.tiles * GEMV_TILE_ROWS)) {
    const uint32_t worker = rank * shape.peers + peer;
    const uint32_t spare = shape.tail_k_tiles * tiles;
    const uint32_t first = spare * worker >> shape.worker_shift;
    const uint32_t end = spare * (worker + 1) >> shape.worker_shift;
    // Exact for such small numbers, and quicker than dividing integers.
    const int k_tile = ptx::warp_uniform(__fdividef(first + 0.5f, tiles));
    tail = {(shape.passes << shape.worker_shift) + k_tile, static_cast<int>(first - k_tile * tiles) * GEMV_TILE_ROWS,
            static_cast<int>(end - first)};
    start = shape.passes == 0 ? tail : StepCursor{static_cast<int>(worker), 0, shape.passes * tiles + tail.steps_left};
  }

  __device__ __forceinline__ void advance(StepCursor &at) const {
    at.row += GEMV_TILE_ROWS;
    if (at.row >= rows.count) {
      at.row = 0;
      at.k_tile += at.steps_left > tail.steps_left ? 1 << shape.worker_shift : 1;
    }
    if (--at.steps_left == tail.steps_left) at = tail;
  }

  // A slot of partial accumulators is a D fragment: rows g and g + 8 of a tile by a pair of tokens. One warp's slots
  // for a tile go by n-tile of 8 tokens, then g, then pair.
  __device__ __forceinline__ int first_slot(int warp, int tile) const {
    return (warp * tiles + tile) << (3 + shape.pair_shift);
  }
  __device__ __forceinline__ int n_tile_shift() const { return min(shape.pair_shift, 2); }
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
