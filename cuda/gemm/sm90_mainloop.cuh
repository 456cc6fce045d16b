// The Hopper GEMM's shared memory, pipelines and producer warps. The consumers are in sm90_consumer.cuh.
//
//   | stage 0: A, B | stage 1: A, B | ... | epilogue staging for each warp | Control | FP8 scales for each stage |
#pragma once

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
  WorkTile work_tiles[HOPPER_SCHEDULER_STAGES];
  uint64_t barriers[2 * (HOPPER_SCHEDULER_STAGES + HOPPER_MAX_STAGES)];
};
static_assert(sizeof(Control) <= HOPPER_CONTROL_BYTES);

// Every thread has a copy. `k_pipeline` carries k-tiles to the consumers, and `work_pipeline` carries work tiles from
// the scheduler to all other warps.
template <int kRows, bool kFp8>
struct Mainloop {
  static constexpr int kConsumerWarps = kRows / 16;

  const HopperParams &p;
  const Gemm &gemm;
  const Tiling &tiling;
  Control &control;
  const bool pdl;
  Pipeline k_pipeline, work_pipeline;

  // A stage has a tile's columns of `weights` matrices B.
  static __device__ __forceinline__ Mainloop at(const HopperParams &p, uint8_t *smem, bool pdl, int weights = 1) {
    const auto &[gemm, tiling, count, promotion_interval] = p.common;
    const int stage_bytes = (tiling.rows + weights * tiling.cols) * K_TILE_BYTES;
    Control &control = *reinterpret_cast<Control *>(smem + count * stage_bytes + kConsumerWarps * STAGING_BYTES);
    const uint32_t barriers = ptx::smem_address(control.barriers);
    return {p,
            gemm,
            tiling,
            control,
            pdl,
            {ptx::smem_address(smem), barriers + 16 * HOPPER_SCHEDULER_STAGES, count, stage_bytes},
            {0, barriers, HOPPER_SCHEDULER_STAGES, 0}};
  }

  __device__ __forceinline__ int is_2cta() const { return tiling.cluster_m_shift | tiling.cluster_n_shift; }
  __device__ __forceinline__ uint32_t b_offset() const { return tiling.rows * K_TILE_BYTES; }
  __device__ __forceinline__ int block_k() const { return 1 << p.block_k_shift; }

  __device__ __forceinline__ uint32_t staging(int warp) const {
    return k_pipeline.buffers + k_pipeline.stages * k_pipeline.stage_bytes + warp * STAGING_BYTES;
  }

  // Whether the stages carry scales.
  __device__ __forceinline__ bool has_scales() const { return kFp8 && !gemm.outer_scales; }

  // The current stage's: one for each row of A, and then one for each block of B's columns.
  __device__ __forceinline__ uint32_t scales() const {
    return ptx::smem_address(&control) + HOPPER_CONTROL_BYTES + k_pipeline.stage * HOPPER_SCALE_BYTES;
  }

  // All threads call this. It ends with a barrier.
  __device__ __forceinline__ void init(int load_warps = 2) const {
    // Empty: see `Consumer::release`. Full: the load warps, and each lane of the scales' warp.
    k_pipeline.init(kConsumerWarps * ((kFp8 ? 32 : 1) + is_2cta()), load_warps + (has_scales() ? 32 : 0));
    work_pipeline.init(32 * (kConsumerWarps + kSchedulerWarp));
    if (is_2cta()) {
      ptx::cluster_sync();
    } else {
      __syncthreads();
    }
  }

  // Waits for the CTA's next work tile, and gives its number of k-tiles, or -1 after the last. Whole warps call this,
  // and then `release_work`.
  __device__ __forceinline__ int next_work() const {
    work_pipeline.consumer_wait();
    const int num_k_tiles = ptx::warp_uniform(work().exists ? (work().k + block_k() - 1) >> p.block_k_shift : -1);
    if (num_k_tiles < 0) grid_dependency_sync(pdl);
    return num_k_tiles;
  }

  __device__ __forceinline__ WorkTile &work() const { return control.work_tiles[work_pipeline.stage]; }

  __device__ __forceinline__ void release_work() {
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
      WorkTile &work = this->work();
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
      const WorkTile &work = this->work();
      // A TMA box must start on 16 bytes, and must not reach into the next group's K.
      const int starts = (gemm.a.transposed ? work.a.first_row : work.k_begin) | (gemm.b.transposed ? 0 : work.k_begin);
      int tma_k_tiles = work.maps && starts * gemm.element_size % 16 == 0 ? num_k_tiles : 0;
      if (gemm.grouping == Grouping::K) tma_k_tiles = min(tma_k_tiles, static_cast<int>(work.k >> p.block_k_shift));
      tma_k_tiles = ptx::warp_uniform(tma_k_tiles);
      if (tma_k_tiles > 0) load_by_tma(work, side, tma_k_tiles);
      grid_dependency_sync(pdl);
      for (int k_tile = tma_k_tiles; k_tile < num_k_tiles; ++k_tile, k_pipeline.advance()) {
        k_pipeline.producer_acquire();
#pragma unroll 1
        for (int i = 0; i < 2; ++i) {
          load_k_tile(k_pipeline.buffer() + i * b_offset(), i ? work.b : work.a, (i ? gemm.b : gemm.a).transposed,
                      gemm.element_size, work.k, k_tile, threadIdx.x % 64, 64);
        }
        cp_async_wait_and_fence();
        warp_arrive(k_pipeline.full_barrier());
      }
    }
  }

  // Prefetches C and any outer scales into L2, and loads the stages' scales.
  __device__ __forceinline__ void load_scales_and_c() {
    const int lane = threadIdx.x % 32;
    for (int num_k_tiles; (num_k_tiles = next_work()) >= 0; release_work()) {
      const WorkTile &work = this->work();
      if (!work.maps || num_k_tiles < kLateKTiles) prefetch_c(gemm.epilogue, work, lane, 32);
      for (int side = 0; side < 2 && gemm.outer_scales; ++side) {
        const OperandTile &operand = side ? work.b : work.a;
        for (int i = lane; operand.scales && i < operand.rows; i += 32)
          ptx::prefetch_l2(operand.scales + i * operand.scale_row_stride);
      }
      grid_dependency_sync(pdl);
      if (has_scales()) load_scales(work, num_k_tiles);
    }
    cp_async_wait_and_fence();
  }

  // In a 2-CTA cluster, each CTA loads every other box of the operand that both need, and multicasts it. With
  // `second`, the second box comes from that map's same rows.
  __device__ __forceinline__ void load_by_tma(const WorkTile &work, int side, int num_k_tiles, const TensorMap *second = nullptr) {
    const OperandTile &operand = side ? work.b : work.a;
    const TensorMap *map =
        reinterpret_cast<const TensorMap *>(__shfl_sync(kFullMask, reinterpret_cast<uintptr_t>(work.maps + side), 0));
    const int first_row = ptx::warp_uniform(operand.first_row);
    const int matrix = ptx::warp_uniform(operand.matrix);
    const int extent = p.load_mn[side], box = p.box_mn[side];
    const int multicast = side ? tiling.cluster_m_shift : tiling.cluster_n_shift;
    const bool transposed = (side ? gemm.b : gemm.a).transposed;
    const uint64_t cache_hint = side && p.b_read_once ? ptx::kEvictFirst : ptx::kEvictNormal;
    const int late = ptx::warp_uniform(side == kMapA && work.beta != 0 && num_k_tiles >= kLateKTiles ? kLateKTiles : 0);
    int k = ptx::warp_uniform(work.k_begin);
    // A half-sized CTA may be waiting beside the previous kernel. Four that share an operand take turns to prefetch it.
    if (kRows < GEMM_ROWS && p.prefetch_k_tiles == 0 && !transposed && !p.group_maps) {
      const int turn = (side ? work.a : work.b).first_row / (side ? kRows : tiling.cols) % 4;
      const int k_tile = 4 * (threadIdx.x % 32) + turn;
      if (k_tile < num_k_tiles) ptx::tma_prefetch_3d(map, k + k_tile * block_k(), first_row, matrix);
    }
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
          const int y = transposed ? k : first_row + (second ? 0 : at);
          const TensorMap *from = second && at > 0 ? second : map;
          if (multicast) {
            ptx::tma_load_3d_multicast(to, from, x, y, matrix, k_pipeline.full_barrier(), cache_hint);
          } else {
            ptx::tma_load_3d(to, from, x, y, matrix, k_pipeline.full_barrier(), cache_hint);
          }
        }
      }
      if (num_k_tiles <= late) prefetch_c_late(work, num_k_tiles);
      __syncwarp();
    }
  }

 private:
  // Absent scales are never read.
  __device__ __forceinline__ void load_scales(const WorkTile &work, int num_k_tiles) {
    const int lane = threadIdx.x % 32;
    const int rows = work.a.scales ? work.a.rows : 0;
    const int cols = work.b.scales ? work.b.rows : 0;
    const int64_t next_rows = 32 * work.a.scale_row_stride;
    const float *a = work.a.scales + lane * work.a.scale_row_stride;
    const float *b = work.b.scales + lane * work.b.scale_row_stride;
    for (int k_tile = 0; k_tile < num_k_tiles; ++k_tile, k_pipeline.advance()) {
      k_pipeline.producer_acquire();
#pragma unroll
      for (int i = 0; i < kRows / 32; ++i) {
        if (lane + 32 * i < rows) ptx::cp_async_b32(scales() + 4 * (lane + 32 * i), a + i * next_rows);
      }
      if (lane * SCALE_BLOCK < cols) ptx::cp_async_b32(scales() + 4 * (GEMM_ROWS + lane), b);
      ptx::cp_async_mbarrier_arrive(k_pipeline.full_barrier());
      a += work.a.scale_k_stride;
      b += work.b.scale_k_stride;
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
      if (group.k == 0 || (reinterpret_cast<uintptr_t>(base) | pitch) % 16 != 0 || pitch < cols * gemm.element_size ||
          pitch >> 40)
        return;
      ptx::tensormap_replace(maps + side, p.maps[side], &control.scratch, base, cols, rows, pitch);
    }
    if (threadIdx.x % 32 == 0) work.maps = maps;
  }
};

}  // namespace mxp
