// The Hopper GEMM's shared memory, pipelines and producer warps. The consumers are in sm90_consumer.cuh.
//
//   | Control | FP8 scales for each stage | epilogue staging for each warp | stage 0: A, B | stage 1: A, B | ...
#pragma once

#include "gemm/sm90_barriers.cuh"
#include "gemm/tensor_core.cuh"
#include "ptx/cluster.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/mbarrier.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"
#include "ptx/tensormap.cuh"
#include "ptx/tma.cuh"
#include "ptx/warp.cuh"
#include "tile/pipeline.cuh"

namespace mxp {

// The producer warpgroup, which comes after the consumers.
enum ProducerWarp : int { kLoadAWarp, kLoadBWarp, kScalesWarp, kSchedulerWarp };
// A panel of an MN-major 16-bit operand. It is also the size of a warpgroup's 64 rows of K-major A.
constexpr int kPanelRows = 64, kPanelBytes = kPanelRows * K_TILE_BYTES;

// Into `HopperParams::maps`. A `side` is one of the first two.
enum MapIndex : int { kMapA, kMapB, kMapD };

struct Control {
  TensorMap scratch;
  uint64_t barriers[2 * (HOPPER_SCHEDULER_STAGES + HOPPER_MAX_STAGES)];
  // See `sketch_first_tile`.
  TileOperands first_tile;
  WorkTile work_tiles[HOPPER_SCHEDULER_STAGES];
};
// The scales follow it. The widest tile has four stages.
constexpr int kScalesOffset = sizeof(Control), kStageScaleBytes = 4 * (GEMM_ROWS + 4);
static_assert(kScalesOffset + 4 * kStageScaleBytes <= HOPPER_CONTROL_BYTES);
static_assert(kScalesOffset + HOPPER_MAX_STAGES * kStageScaleBytes <= HOPPER_LONG_CONTROL_BYTES);

// Every thread has a copy. `k_pipeline` carries k-tiles to the consumers, and `work_pipeline` carries work tiles from
// the scheduler to all other warps.
template <int kCols, bool kFp8>
struct Mainloop {
  static constexpr int kStagingOffset = kFp8 && kCols < WIDEST_COLS ? HOPPER_LONG_CONTROL_BYTES : HOPPER_CONTROL_BYTES;
  static constexpr int kStagesOffset = kStagingOffset + GEMM_WARPS * STAGING_BYTES;

  const HopperParams &p;
  const Gemm &gemm;
  const Tiling &tiling;
  Control &control;
  const bool pdl;
  Pipeline k_pipeline, work_pipeline;
  // Whether the current work tile is known only from its sketch.
  bool is_sketched = p.row_tiles > 0;

  static __device__ __forceinline__ Mainloop at(const HopperParams &p, uint8_t *smem, bool pdl) {
    const auto &[gemm, tiling, count, promotion_interval] = p.common;
    // Or the compiler would work it out again in every k-tile, from the CTA's rank.
    const uint32_t start = ptx::warp_uniform(ptx::smem_address(smem));
    Control &control = *static_cast<Control *>(__cvta_shared_to_generic(start));
    const uint32_t barriers = start + sizeof control.scratch;
    return {p,
            gemm,
            tiling,
            control,
            pdl,
            {start + kStagesOffset, barriers + 16 * HOPPER_SCHEDULER_STAGES, count,
             (a_rows(tiling) + kCols) * K_TILE_BYTES},
            {0, barriers, HOPPER_SCHEDULER_STAGES, 0}};
  }

  // Those that a stage has room for. The widest tile's mainloop has no registers to spare for them.
  static __device__ __forceinline__ int a_rows(const Tiling &tiling) {
    return kCols == WIDEST_COLS ? GEMM_ROWS : tiling.rows;
  }

  __device__ __forceinline__ int is_2cta() const { return tiling.cluster_m_shift | tiling.cluster_n_shift; }
  __device__ __forceinline__ uint32_t b_offset() const { return a_rows(tiling) * K_TILE_BYTES; }
  __device__ __forceinline__ int block_k() const { return 1 << p.block_k_shift; }

  __device__ __forceinline__ uint32_t staging(int warp) const {
    return k_pipeline.buffers - kStagesOffset + kStagingOffset + warp * STAGING_BYTES;
  }

  // Whether the stages carry scales.
  __device__ __forceinline__ bool has_scales() const { return kFp8 && !gemm.outer_scales; }

  // The current stage's. A lane of the scales' warp writes rows g, g + 8, g + 16 and g + 24 as one vector:
  //
  //   | rows 0 8 16 24 | 1 9 17 25 | ... | 7 15 23 31 | 32 40 48 56 | ... | B's blocks |
  __device__ __forceinline__ uint32_t scales() const {
    return k_pipeline.buffers - kStagesOffset + kScalesOffset + k_pipeline.stage * kStageScaleBytes;
  }

  // All threads call this. It ends with a barrier.
  __device__ __forceinline__ void init() const {
    const int warp = ptx::warp_uniform(threadIdx.x / 32);
    if (warp < GEMM_WARPS) {
      // Empty: see `Consumer::release`. Full: the load warps, and each lane of the scales' warp.
      init_by_warps(k_pipeline, warp, GEMM_WARPS, GEMM_WARPS * ((has_scales() ? 32 : 1) + is_2cta()),
                    has_scales() ? 2 + 32 : 2);
    } else if (warp == GEMM_WARPS + kSchedulerWarp) {
      if (is_sketched && ptx::elect_one_sync()) sketch_first_tile();
    } else if (warp == GEMM_WARPS + kScalesWarp) {
      init_by_warps(work_pipeline, 0, 1, 32 * (GEMM_WARPS + kSchedulerWarp));
    } else if (p.tma_loads && ptx::elect_one_sync()) {
      ptx::prefetch_tensormap(&p.maps[warp - GEMM_WARPS]);
    }
    sync_after_init(is_2cta());
  }

  // Waits for the operands of the CTA's next work tile, and gives its number of k-tiles, or -1 after the last. Whole
  // warps call this, and then `release_work`.
  __device__ __forceinline__ int next_work() const {
    if (!is_sketched) work_pipeline.consumer_wait();
    const TileOperands &tile = operands();
    const int num_k_tiles = ptx::warp_uniform(tile.exists ? (tile.k + block_k() - 1) >> p.block_k_shift : -1);
    if (num_k_tiles < 0) grid_dependency_sync(pdl);
    return num_k_tiles;
  }

  __device__ __forceinline__ const TileOperands &operands() const {
    return is_sketched ? control.first_tile : control.work_tiles[work_pipeline.stage];
  }

  // Waits for the rest of it.
  __device__ __forceinline__ const WorkTile &work() {
    if (is_sketched) work_pipeline.consumer_wait();
    is_sketched = false;
    return control.work_tiles[work_pipeline.stage];
  }

  __device__ __forceinline__ void release_work() {
    work();
    ptx::mbarrier_arrive(work_pipeline.empty_barrier());
    work_pipeline.advance();
  }

  // The scheduler warp. Where that reads no global memory, it describes the first tile while the previous kernel runs.
  __device__ __forceinline__ void run_scheduler() {
    if (gemm.grouping != Grouping::Batch || gemm.epilogue.alpha.at || gemm.epilogue.beta.at) grid_dependency_sync(pdl);
    TileScheduler scheduler(p.common);
    const int lane = threadIdx.x % 32;
    for (;;) {
      const bool found = scheduler.advance();
      WorkTile &work = control.work_tiles[work_pipeline.stage];
      work_pipeline.producer_acquire();
      if (lane == 0) work.exists = false;
      if (lane == 0 && found) {
        scheduler.describe(work);
        if (p.tma_loads) work.maps = p.maps;
      }
      if (found && p.group_maps) make_group_descriptors(work, scheduler.group);
      if (lane == 0) ptx::mbarrier_arrive(work_pipeline.full_barrier());
      grid_dependency_sync(pdl);
      if (!found) return;
      work_pipeline.advance();
    }
  }

  // The load warps. Warp `side` issues the TMA loads of A (0) or B (1). Both share the k-tiles that TMA cannot take.
  __device__ __forceinline__ void load_operands(int side) {
    for (int num_k_tiles; (num_k_tiles = next_work()) >= 0; release_work()) {
      const TileOperands &work = operands();
      // A TMA box must start on 16 bytes, and must not reach into the next group's K.
      const int starts = (gemm.a.transposed ? work.a.first_row : work.k_begin) | (gemm.b.transposed ? 0 : work.k_begin);
      int tma_k_tiles = work.maps && starts * operand_size(gemm.dtype) % 16 == 0 ? num_k_tiles : 0;
      if (gemm.grouping == Grouping::K && !p.ragged_k)
        tma_k_tiles = min(tma_k_tiles, static_cast<int>(work.k >> p.block_k_shift));
      tma_k_tiles = ptx::warp_uniform(tma_k_tiles);
      if (tma_k_tiles > 0) load_by_tma(work, side, tma_k_tiles);
      grid_dependency_sync(pdl);
      for (int k_tile = tma_k_tiles; k_tile < num_k_tiles; ++k_tile, k_pipeline.advance()) {
        k_pipeline.producer_acquire();
#pragma unroll 1
        for (int i = 0; i < 2; ++i) {
          load_k_tile(k_pipeline.buffer() + i * b_offset(), i ? work.b : work.a, (i ? gemm.b : gemm.a).transposed,
                      operand_size(gemm.dtype), work.k, k_tile, threadIdx.x % 64, 64);
        }
        cp_async_wait_and_fence();
        warp_arrive(k_pipeline.full_barrier());
      }
    }
  }

  // The scales' warp, which also prefetches what the epilogue will read.
  __device__ __forceinline__ void load_scales_and_prefetch() {
    const int lane = threadIdx.x % 32;
    for (int num_k_tiles; (num_k_tiles = next_work()) >= 0; release_work()) {
      const bool is_first = is_sketched;
      if (has_scales()) {
        grid_dependency_sync(pdl);
        load_scales(operands(), num_k_tiles);
      }
      const WorkTile &work = this->work();
      if (is_first || !work.maps || num_k_tiles < kLateKTiles) prefetch_c(gemm.epilogue, work, lane, 32);
      if (p.tma_store && lane == 0) ptx::prefetch_tensormap(&p.maps[kMapD]);
      if (work.output.bias && 8 * lane < work.b.rows)
        ptx::prefetch_l2(work.output.bias + 8 * lane * size_of(gemm.epilogue.bias_dtype));
#pragma unroll 1
      for (int side = 0; side < 2 && gemm.outer_scales; ++side) {
        const OperandTile &operand = side ? work.b : work.a;
#pragma unroll 1
        for (int i = lane; operand.scales && i < operand.rows; i += 32)
          ptx::prefetch_l2(operand.scales + i * operand.scale_row_stride);
      }
      grid_dependency_sync(pdl);
    }
  }

 private:
  // The scheduler takes about 2 us to describe a tile. For a single matrix without split-K, this is enough of its first
  // for the mainloop to start.
  __device__ __forceinline__ void sketch_first_tile() const {
    const uint32_t rank = blockIdx.x & is_2cta();
    const auto [row_tile, col_tile] = l2_swizzle<uint32_t>(blockIdx.x >> is_2cta(), p.row_tiles, p.col_tiles);
    const auto sketch = [&](OperandTile &tile, const Scales &scales, int first, int rows, int end, int scale_row) {
      tile.first_row = first;
      tile.rows = max(min(end - first, rows), 0);
      tile.matrix = 0;
      if (kFp8) tile.take_scales(scales, scale_row * scales.mn_stride);
    };
    const int row = ((row_tile << tiling.cluster_m_shift) + (rank & tiling.cluster_m_shift)) * tiling.rows;
    const int col = ((col_tile << tiling.cluster_n_shift) + (rank & tiling.cluster_n_shift)) * kCols;
    TileOperands &tile = control.first_tile;
    sketch(tile.a, gemm.a.scales, row, tiling.rows, gemm.m, row);
    sketch(tile.b, gemm.b.scales, col, kCols, gemm.output.cols, col / SCALE_BLOCK);
    tile.k_begin = 0;
    tile.k = gemm.k;
    tile.exists = true;
    tile.maps = p.maps;
  }

  // A row's scales are usually adjacent, and every line that a load touches takes a cycle of shared memory from the
  // MMAs. So lane 4g + q loads k-tile 4i + q of rows g, g + 8 and so on, and of B's block g. Those that are absent
  // are 1.
  __device__ __forceinline__ void load_scales(const TileOperands &work, int num_k_tiles) {
    const int g = threadIdx.x % 32 / 4, q = threadIdx.x % 4;
    struct {
      float a[GEMM_ROWS / 32][4], b;
    } held, next;
    const auto load = [&](int k_tile) {
      // Or the compiler would keep what it derives from g, in more registers than there are.
      const int g = ptx::keep_in_register(threadIdx.x % 32 / 4);
      const bool exists = k_tile < num_k_tiles;
      const int rows = exists && work.a.scales ? work.a.rows - g : 0;
      const int64_t step = 8 * work.a.scale_row_stride;
      const float *a = work.a.scales + g * work.a.scale_row_stride + k_tile * work.a.scale_k_stride;
      for_each_element(next.a, [&](float &scale, int i, int j) {
        scale = 32 * i + 8 * j < rows ? *a : 1.0f;
        a += step;
      });
      next.b = exists && g * SCALE_BLOCK < work.b.rows ? work.b.scale(g, k_tile) : 1.0f;
    };
#pragma unroll 1
    for (int first = -4; first < num_k_tiles; first += 4) {
      held = next;
      load(first + 4 + q);
#pragma unroll 1
      for (int i = 0; first >= 0 && i < min(num_k_tiles - first, 4); ++i, k_pipeline.advance()) {
        k_pipeline.producer_acquire();
        if (q == i) {
#pragma unroll
          for (int j = 0; j < GEMM_ROWS / 32; ++j)
            ptx::st_shared_v4(scales() + 128 * j + 16 * g, pack_vec<f32>(held.a[j]));
          if (g < 2) ptx::st_shared_v2(scales() + 4 * GEMM_ROWS + 8 * g, held.b, 0);
        }
        ptx::mbarrier_arrive(k_pipeline.full_barrier());
      }
    }
  }

  // In a 2-CTA cluster, each CTA loads every other box of the operand that both need, and multicasts it.
  //
  // With `ragged_k` a map's axes are (MN, row in a box, first row). A group's last box starts at a negative row, so TMA
  // fills it with zeros up to the rows that are left, and reads none of the next group's.
  __device__ __forceinline__ void load_by_tma(const TileOperands &work, int side, int num_k_tiles) {
    const OperandTile &operand = side ? work.b : work.a;
    const TensorMap *map =
        reinterpret_cast<const TensorMap *>(__shfl_sync(kFullMask, reinterpret_cast<uintptr_t>(work.maps + side), 0));
    const int first_row = ptx::warp_uniform(operand.first_row);
    const int matrix = ptx::warp_uniform(operand.matrix);
    const int extent = p.load_mn[side], box = p.box_mn[side];
    const int multicast = side ? tiling.cluster_m_shift : tiling.cluster_n_shift;
    const bool transposed = (side ? gemm.b : gemm.a).transposed;
    const uint64_t cache_hint = side && p.b_read_once ? ptx::kEvictFirst : ptx::kEvictNormal;
    const WorkTile &whole = control.work_tiles[work_pipeline.stage];
    const bool has_c = side == kMapA && !is_sketched && whole.beta != 0;
    const int late = ptx::warp_uniform(has_c && num_k_tiles >= kLateKTiles ? kLateKTiles : 0);
    int k = ptx::warp_uniform(work.k_begin);
    const int k_end = ptx::warp_uniform(work.k_begin + work.k);
    // Until the previous kernel has ended, memory may be idle.
    if (is_sketched && side == kMapB && threadIdx.x % 32 < p.prefetch_k_tiles)
      ptx::tma_prefetch_3d(map, threadIdx.x % 32 * block_k(), first_row, 0);
    grid_dependency_sync(pdl);
    if (p.group_maps) ptx::tensormap_fence_acquire(map);
    for (; num_k_tiles > 0; --num_k_tiles, k += block_k(), k_pipeline.advance()) {
      k_pipeline.producer_acquire();
      if (ptx::elect_one_sync()) {
        ptx::mbarrier_arrive_expect_tx(k_pipeline.full_barrier(), extent * K_TILE_BYTES);
#pragma unroll 1
        for (int at = (blockIdx.x & multicast) * box; at < extent; at += box << multicast) {
          const uint32_t to = k_pipeline.buffer() + side * b_offset() + at * K_TILE_BYTES;
          const int x = transposed ? first_row + at : k;
          const int y = p.ragged_k ? min(k_end - k - kPanelRows, 0) : transposed ? k : first_row + at;
          const int z = p.ragged_k ? k : matrix;
          if (multicast) {
            ptx::tma_load_3d_multicast(to, map, x, y, z, k_pipeline.full_barrier(), cache_hint);
          } else {
            ptx::tma_load_3d(to, map, x, y, z, k_pipeline.full_barrier(), cache_hint);
          }
        }
      }
      if (num_k_tiles <= late) prefetch_c_late(whole, num_k_tiles);
      __syncwarp();
    }
  }

  // Over a long K, the operands would push C out of L2 again. So A's warp prefetches it during this many last k-tiles.
  static constexpr int kLateKTiles = GEMM_ROWS / 8;

  // Eight rows, a quarter of each to a lane.
  __device__ __forceinline__ void prefetch_c_late(const WorkTile &work, int k_tiles_left) const {
    const int row = 8 * (kLateKTiles - k_tiles_left) + threadIdx.x % 32 / 4;
    if (row >= work.a.rows) return;
    const int size = size_of(gemm.epilogue.c_dtype);
    const uint8_t *start = work.output.c + row * work.output.c_row_stride * size;
    for (int byte = threadIdx.x % 4 * 64; byte < work.b.rows * size; byte += 4 * 64) ptx::prefetch_l2(start + byte);
  }

  // Builds TMA descriptors for a listed group's work tile, if its buffers are TMA-compatible.
  __device__ __forceinline__ void make_group_descriptors(WorkTile &work, const TileScheduler::Group &group) {
    __syncwarp();
    TensorMap *maps = p.group_maps + (blockIdx.x * HOPPER_SCHEDULER_STAGES + work_pipeline.stage) * 2;
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
      const uint8_t *base = (side ? gemm.list.b : gemm.list.a)[group.index];
      const int64_t pitch = (side ? work.b : work.a).pitch;
      const int64_t extent = side ? group.n : group.m;
      const bool transposed = (side ? gemm.b : gemm.a).transposed;
      const int64_t cols = transposed ? extent : group.k;
      const int64_t rows = transposed ? group.k : extent;
      if (group.k == 0 || (reinterpret_cast<uintptr_t>(base) | pitch) % 16 != 0 ||
          pitch < cols * operand_size(gemm.dtype) || pitch >> 40)
        return;
      ptx::tensormap_replace(maps + side, p.maps[side], &control.scratch, base, cols, rows, pitch);
    }
    if (threadIdx.x % 32 == 0) work.maps = maps;
  }
};

}  // namespace mxp
