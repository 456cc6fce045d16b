// The Hopper GEMM's shared memory, and the warps that keep it filled.
#pragma once

#include "gemm/tiles.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/mbarrier.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"
#include "ptx/tensormap.cuh"
#include "ptx/tma.cuh"
#include "ptx/warp.cuh"
#include "tile/pipeline.cuh"

namespace mxp {

constexpr int kConsumers = 32 * GEMM_WARPS;
// After the consumers come two copiers, a warp for the extras, and the scheduler.
constexpr int kExtrasWarp = GEMM_WARPS + 2, kSchedulerWarp = kExtrasWarp + 1;
// A transposed 16-bit operand's panel.
constexpr int kPanelLines = 64, kPanelBytes = kPanelLines * STEP_BYTES;

struct Control {
  TensorMap scratch;
  Work works[HOPPER_WORKS];
  uint64_t barriers[2 * (HOPPER_WORKS + HOPPER_MAX_STAGES)];
};
static_assert(sizeof(Control) <= HOPPER_CONTROL_BYTES);

// What every warp knows. A stage holds a step of A and then of B.
template <bool kFp8>
struct Mainloop {
  static constexpr int kSize = kFp8 ? 1 : 2, kStepDepth = STEP_BYTES / kSize;

  const HopperParams &p;
  const Gemm &gemm;
  const Tiling &tiling;
  Control &control;
  Pipeline stages, works;

  static __device__ __forceinline__ Mainloop at(const HopperParams &p, uint8_t *memory) {
    const auto &[gemm, tiling, count, run_steps] = p.common;
    const int stage_bytes = (tiling.rows + tiling.cols) * STEP_BYTES;
    Control &control = *reinterpret_cast<Control *>(memory + count * stage_bytes + GEMM_WARPS * PATCH_BYTES);
    const uint32_t barriers = ptx::smem_address(control.barriers);
    return {p,
            gemm,
            tiling,
            control,
            {ptx::smem_address(memory), barriers + 16 * HOPPER_WORKS, count, stage_bytes},
            {0, barriers, HOPPER_WORKS, 0}};
  }

  __device__ __forceinline__ int paired() const { return tiling.row_pair_shift | tiling.col_pair_shift; }
  __device__ __forceinline__ uint32_t b_offset() const { return tiling.rows * STEP_BYTES; }

  __device__ __forceinline__ uint32_t patch(int warp) const {
    return stages.buffers + stages.stages * stages.stage_bytes + warp * PATCH_BYTES;
  }

  // The current stage's scales: one for each row of A, and then one for each block of B's columns.
  __device__ __forceinline__ uint32_t scales() const {
    return ptx::smem_address(&control) + HOPPER_CONTROL_BYTES + stages.stage * HOPPER_SCALE_BYTES;
  }

  // A barrier for the block, or for a pair, must follow.
  __device__ __forceinline__ void init() const {
    stages.init(GEMM_WARPS * ((kFp8 ? 32 : 1) + paired()), kFp8 ? 2 + 32 : 2);
    works.init(32 * kSchedulerWarp);
  }

  // Calls visit(work, steps) for each of the block's tiles. Whole warps call this.
  template <class Visit>
  __device__ __forceinline__ void for_each_work(Visit visit) {
    for (;; works.advance()) {
      works.consumer_wait();
      const Work &work = control.works[works.stage];
      const int steps = ptx::warp_uniform(work.exists ? work.steps(kStepDepth) : -1);
      if (steps < 0) return;
      visit(work, steps);
      ptx::mbarrier_arrive(works.empty_barrier());
    }
  }

  // `found` is what the first `advance` said, which a batch has already asked.
  __device__ __forceinline__ void schedule(Schedule &schedule, bool found) {
    ptx::griddepcontrol_wait();
    if (gemm.grouping != Grouping::Batch) found = schedule.advance();
    for (const int lane = threadIdx.x % 32;; works.advance(), found = schedule.advance()) {
      Work &work = control.works[works.stage];
      works.producer_acquire();
      if (lane == 0) work.exists = false;
      if (lane == 0 && found) {
        schedule.describe(work);
        if (p.operands_mapped) work.maps = p.maps;
      }
      if (found && p.own_maps) map_listed_group(work, schedule.group);
      if (lane == 0) ptx::mbarrier_arrive(works.full_barrier());
      if (!found) return;
    }
  }

  // `side` is the copier's number. It has the copy engine bring A (0) or B (1), and shares the other steps.
  __device__ __forceinline__ void copy_operands(int side) {
    for_each_work([&](const Work &work, int steps) {
      // A box cannot start inside 16 bytes, and must not reach into the next group's depth.
      const int starts =
          (gemm.a.transposed ? work.a.line : work.first_depth) | (gemm.b.transposed ? 0 : work.first_depth);
      int mapped = work.maps && starts * kSize % 16 == 0 ? steps : 0;
      if (gemm.grouping == Grouping::Depth) mapped = min(mapped, static_cast<int>(work.depth / kStepDepth));
      mapped = ptx::warp_uniform(mapped);
      if (mapped > 0) copy_by_map(work, side, mapped);
      for (int step = mapped; step < steps; ++step, stages.advance()) {
        stages.producer_acquire();
#pragma unroll 1
        for (int i = 0; i < 2; ++i) {
          copy_step(stages.buffer() + i * b_offset(), i ? work.b : work.a, (i ? gemm.b : gemm.a).transposed, kSize,
                    work.depth, step, threadIdx.x % 64, 64);
        }
        cp_async_wait_and_fence();
        warp_arrive(stages.full_barrier());
      }
    });
  }

  // Fetches C ahead, and FP8's scales. Those that are absent are never read.
  __device__ __forceinline__ void copy_extras() {
    const int lane = threadIdx.x % 32;
    for_each_work([&](const Work &work, int steps) {
      prefetch_c(gemm.epilogue, work, lane, 32);
      if (!kFp8) return;
      const int rows = work.a.scales ? work.a.lines : 0, cols = work.b.scales ? work.b.lines : 0;
      const int64_t next_rows = 32 * work.a.scale_line_stride;
      const float *a = work.a.scales + lane * work.a.scale_line_stride,
                  *b = work.b.scales + lane * work.b.scale_line_stride;
      for (int step = 0; step < steps; ++step, stages.advance()) {
        stages.producer_acquire();
#pragma unroll
        for (int i = 0; i < GEMM_ROWS / 32; ++i) {
          if (lane + 32 * i < rows) ptx::cp_async_b32(scales() + 4 * (lane + 32 * i), a + i * next_rows);
        }
        if (lane * SCALE_BLOCK < cols) ptx::cp_async_b32(scales() + 4 * (GEMM_ROWS + lane), b);
        ptx::cp_async_mbarrier_arrive(stages.full_barrier());
        a += work.a.scale_depth_stride, b += work.b.scale_depth_stride;
      }
    });
    cp_async_wait_and_fence();
  }

 private:
  // Gives a listed group's tile maps of its own, if the copy engine can take its buffers.
  __device__ __forceinline__ void map_listed_group(Work &work, const Schedule::Group &group) {
    __syncwarp();
    TensorMap *maps = p.own_maps + (blockIdx.x * HOPPER_WORKS + works.stage) * 2;
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
      const uint8_t *base = (side ? gemm.list.b : gemm.list.a)[group.index];
      const int64_t pitch = (side ? work.b : work.a).pitch, lines = side ? group.n : group.m;
      const bool transposed = (side ? gemm.b : gemm.a).transposed;
      const int64_t cols = transposed ? lines : group.k, rows = transposed ? group.k : lines;
      if (group.k == 0 || (reinterpret_cast<uintptr_t>(base) | pitch) % 16 != 0 || pitch < cols * kSize || pitch >> 40)
        return;
      ptx::tensormap_replace(maps + side, p.maps[side], &control.scratch, base, cols, rows, pitch);
    }
    if (threadIdx.x % 32 == 0) work.maps = maps;
  }

  // Each block of a pair fetches half of the operand that both need, for both.
  __device__ __forceinline__ void copy_by_map(const Work &work, int side, int steps) {
    const Slab &slab = side ? work.b : work.a;
    const TensorMap *map =
        reinterpret_cast<const TensorMap *>(__shfl_sync(kFullMask, reinterpret_cast<uintptr_t>(work.maps + side), 0));
    const int line = ptx::warp_uniform(slab.line), matrix = ptx::warp_uniform(slab.matrix);
    const int lines = p.copied_lines[side], box = p.box_lines[side];
    const int shared = side ? tiling.row_pair_shift : tiling.col_pair_shift;
    const bool transposed = (side ? gemm.b : gemm.a).transposed;
    const uint64_t policy = side && p.b_read_once ? ptx::kEvictFirst : ptx::kEvictNormal;
    if (p.own_maps) ptx::tensormap_fence_acquire(map);
    for (int depth = ptx::warp_uniform(work.first_depth); steps > 0; --steps, depth += kStepDepth, stages.advance()) {
      stages.producer_acquire();
      if (ptx::elect_one_sync()) {
        ptx::mbarrier_arrive_expect_tx(stages.full_barrier(), lines * STEP_BYTES);
#pragma unroll 1
        for (int at = (blockIdx.x & shared) * box; at < lines; at += box << shared) {
          const uint32_t to = stages.buffer() + side * b_offset() + at * STEP_BYTES;
          const int x = transposed ? line + at : depth, y = transposed ? depth : line + at;
          shared ? ptx::tma_load_3d_multicast(to, map, x, y, matrix, stages.full_barrier(), policy)
                 : ptx::tma_load_3d(to, map, x, y, matrix, stages.full_barrier(), policy);
        }
      }
      __syncwarp();
    }
  }
};

}  // namespace mxp
