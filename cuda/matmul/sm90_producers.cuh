// The Hopper matmul's shared memory, pipelines and producer warps. The consumers are in sm90_kernel.cuh.
//
//   | decoding tables | the weight's stages | x's stages | Control |
#pragma once

#include "matmul/k_tile.cuh"
#include "matmul/partials.cuh"
#include "matmul/scheduler.cuh"
#include "matmul/weight_tma.cuh"
#include "ptx/barrier.cuh"
#include "ptx/st_async.cuh"
#include "ptx/warp.cuh"
#include "tile/pipeline.cuh"
#include "tile/swizzle.cuh"

namespace mxp {

constexpr int kNumConsumerWarps = FUSED_THREADS / 32;
enum ProducerWarp : int { kWeightWarp = kNumConsumerWarps, kXWarp, kFixupWarp, kSchedulerWarp };
// Named barriers: among the consumers, between them and the fix-up warp, and within each of their warpgroups.
enum NamedBarrier : int { kConsumerBarrier = 1, kStoredBarrier, kPeersBarrier, kWarpgroupBarriers };
constexpr int kFixupThreads = FUSED_THREADS + 32;
// The segments that the scheduler can be ahead by, the current one included.
constexpr int kSchedulerStages = 2;

struct Control {
  uint64_t weight_barriers[2 * WGMMA_MAX_STAGES], x_barriers[2 * WGMMA_MAX_STAGES], work_barriers[2 * kSchedulerStages];
  // Counts the bytes that the cluster's other CTAs send.
  uint64_t reduction_barrier;
  Segment segments[kSchedulerStages];
};
static_assert(sizeof(Control) <= WGMMA_CONTROL_BYTES);

// Every thread has a copy.
struct Cta {
  const WgmmaParams &p;
  Control &control;
  const bool pdl;
  Pipeline weights, x, work;

  static __device__ __forceinline__ Cta at(const WgmmaParams &p, uint8_t *smem, bool pdl) {
    const WgmmaShape &shape = p.shape;
    Control &control = *reinterpret_cast<Control *>(smem + shape.control_offset);
    const uint32_t base = ptx::smem_address(smem);
    return {p,
            control,
            pdl,
            {base + shape.table_bytes, ptx::smem_address(control.weight_barriers), shape.weight_stages,
             shape.weight_stage_bytes},
            {base + shape.x_offset, ptx::smem_address(control.x_barriers), shape.x_stages, shape.x_stage_bytes},
            {0, ptx::smem_address(control.work_barriers), kSchedulerStages, 0}};
  }

  // A warp sets up mbarriers one at a time, so each producer takes its own. A barrier for the CTA must follow.
  __device__ __forceinline__ void init(int warp) const {
    if (warp < kNumConsumerWarps || warp == kSchedulerWarp || !ptx::elect_one_sync()) return;
    const auto init_stages = [](const Pipeline &pipeline, int consumers, int producers) {
#pragma unroll 1
      for (Pipeline stage = pipeline; stage.phase == 0; stage.advance()) {
        ptx::mbarrier_init(stage.full_barrier(), producers);
        ptx::mbarrier_init(stage.empty_barrier(), consumers);
      }
    };
    if (warp == kWeightWarp) {
      if (p.use_tma) ptx::prefetch_tensormap(&p.maps.weights[0]);
      init_stages(weights, p.use_tma ? kNumConsumerWarps : FUSED_THREADS, p.use_tma ? 1 : 32);
    } else if (warp == kXWarp) {
      if (p.use_tma) ptx::prefetch_tensormap(&p.x_map);
      init_stages(x, kNumConsumerWarps, p.use_tma ? 1 : 32);
    } else {
      init_stages(work, 32 * kSchedulerWarp, 1);
      ptx::mbarrier_init(ptx::smem_address(&control.reduction_barrier), 1);
      ptx::fence_cluster_mbarrier_init();
    }
    ptx::fence_proxy_async();
  }

  // Waits for the CTA's next segment, or gives NULL. Whole warps call this, and then `release_segment`.
  __device__ __forceinline__ const Segment *next_segment() const {
    work.consumer_wait();
    const Segment &segment = control.segments[work.stage];
    if (ptx::warp_uniform(segment.exists)) return &segment;
    grid_dependency_sync(pdl);
    return nullptr;
  }

  __device__ __forceinline__ void release_segment() {
    __syncwarp();
    ptx::mbarrier_arrive(work.empty_barrier());
    work.advance();
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_segment(Visit visit) {
    for (; const Segment *segment = next_segment(); release_segment()) visit(*segment);
  }

  // Without experts the prologue has found the first segment, which is prefetched while the previous kernel still runs.
  template <bool kTransposed>
  __device__ __forceinline__ void run_scheduler() {
    if (p.matmul.groups.ends) grid_dependency_sync(pdl);
    const TileScheduler scheduler(p.matmul, p.schedule);
    for (uint32_t step = 0;; ++step, work.advance()) {
      Segment &segment = control.segments[work.stage];
      work.producer_acquire();
      if (step > 0 || p.matmul.groups.ends) scheduler.describe(step, segment);
      warp_arrive(work.full_barrier());
      if (segment.exists) segment.prefetch<!kTransposed>(p.matmul, p.schedule, threadIdx.x % 32, 32);
      grid_dependency_sync(pdl);
      if (!segment.exists) return;
      __syncwarp();
    }
  }

  // Stream-K's flags, whose fences and polling would stall the consumers.
  __device__ __forceinline__ void run_fixup() {
    grid_dependency_sync(pdl);
    const Partials partials(p.schedule);
    for_each_segment([&](const Segment &segment) {
      if (segment.is_partial) {
        ptx::named_barrier_sync<kStoredBarrier, kFixupThreads>();
        partials.publish();
      } else if (segment.has_peers()) {
        partials.await(segment.first_peer);
        ptx::named_barrier_arrive<kFixupThreads>(kPeersBarrier);
      }
    });
  }

  template <bool kTransposed>
  __device__ __forceinline__ void load_weights() {
    bool is_first = true;
    for_each_segment([&](const Segment &segment) {
      if (threadIdx.x % 32 != 0) return grid_dependency_sync(pdl);
      const TensorMap *map = &p.maps.weights[segment.product_index];
      const int first = segment.first_row;
      const auto byte_of = [&](int k_tile) {
        return kTransposed ? first / 8 * p.shape.bits : weights.stage_bytes / WGMMA_ROWS * k_tile;
      };
      const auto row_of = [&](int k_tile) { return kTransposed ? p.schedule.k_tile_values * k_tile : first; };
      const int expert = tma_matrix_index(segment.matrix(p.matmul));
      const int end = segment.end_k_tile;
      const uint64_t hint = weight_cache_hint(p.maps);
      int k_tile = segment.first_k_tile;
      if (is_first) {
        const int opening_end = min(end, k_tile + FUSED_MIN_STAGES);
#pragma unroll 1
        for (int ahead = k_tile; ahead < opening_end; ++ahead)
          ptx::tma_prefetch_3d(map, byte_of(ahead), row_of(ahead), expert);
        grid_dependency_sync(pdl);
        // Nothing has read these stages, so they need no proxy fence.
#pragma unroll 1
        for (; k_tile < opening_end; ++k_tile)
          weights.tma_load<Proxy::Async>(map, byte_of(k_tile), row_of(k_tile), expert, hint);
        // Memory does not answer in order. Were all CTAs to fill their stages now, some would get their first one last.
        if (k_tile < end) ptx::mbarrier_wait(weights.barriers, 0);
        is_first = false;
      }
#pragma unroll 1
      for (; k_tile < end; ++k_tile)
        weights.tma_load<Proxy::Generic>(map, byte_of(k_tile), row_of(k_tile), expert, hint);
    });
  }

  // With experts a box has only some of a tile's tokens, a power of two, and a panel takes as many as it needs.
  __device__ __forceinline__ void load_x() {
    for_each_segment([&](const Segment &segment) {
      if (threadIdx.x % 32 != 0) return grid_dependency_sync(pdl);
      const int box = p.shape.x_box_tokens, panels = x.stage_bytes > p.shape.x_panel_bytes ? 2 : 1;
      const int first = segment.tokens.first;
      const int tokens = p.matmul.groups.ends ? (segment.tokens.count + box - 1) & -box : box;
      const int end = end_col(segment);
      grid_dependency_sync(pdl);
#pragma unroll 1
      for (int col = first_col(segment); col < end; x.advance()) {
        x.producer_acquire();
        ptx::mbarrier_arrive_expect_tx(x.full_barrier(), panels * tokens * kSwizzleBytes);
#pragma unroll 1
        for (int panel = 0; panel < x.stage_bytes; panel += p.shape.x_panel_bytes, col += STAGE_K) {
#pragma unroll 1
          for (int at = 0; at < tokens; at += box) {
            ptx::tma_load_3d(x.buffer() + panel + at * kSwizzleBytes, &p.x_map, col, first + at, 0, x.full_barrier(),
                             ptx::kEvictNormal);
          }
        }
      }
    });
  }

  // For buffers at any address. One warp fills each pipeline.
  template <bool kForX>
  __device__ __forceinline__ void load_without_tma() {
    grid_dependency_sync(pdl);
    Pipeline &pipeline = kForX ? x : weights;
    const int row_bytes = kForX ? kSwizzleBytes : weights.stage_bytes / WGMMA_ROWS;
    const int panel_bytes = kForX ? p.shape.x_panel_bytes : weights.stage_bytes;
    for_each_segment([&](const Segment &segment) {
      const int end = ptx::warp_uniform(kForX ? end_col(segment) / STAGE_K : segment.end_k_tile);
      for (int i = ptx::warp_uniform(kForX ? first_col(segment) / STAGE_K : segment.first_k_tile); i < end;
           pipeline.advance()) {
        pipeline.producer_acquire();
#pragma unroll 1
        for (int panel = 0; panel < pipeline.stage_bytes; panel += panel_bytes, ++i) {
#pragma unroll 1
          for (int thread = threadIdx.x % 32; thread < 64; thread += 32) {
            const GlobalTile source = (kForX ? x_tile(segment) : weight_tile(segment)).from(0, i * row_bytes);
            if (row_bytes == kSwizzleBytes) {
              load_swizzled(pipeline.buffer() + panel, source, source.rows, thread, 64);
            } else {
              load_records(pipeline.buffer(), source, row_bytes, 4 * thread);
            }
          }
        }
        cp_async_wait_and_fence();
        ptx::mbarrier_arrive(pipeline.full_barrier());
      }
    });
  }

 private:
  __device__ __forceinline__ GlobalTile x_tile(const Segment &segment) const {
    const int64_t pitch = p.matmul.x_row_stride * 2;
    return {p.matmul.x + segment.tokens.first * pitch, pitch, segment.tokens.count, p.matmul.k * 2};
  }

  __device__ __forceinline__ GlobalTile weight_tile(const Segment &segment) const {
    const int bits = p.shape.bits;
    const Matrix matrix = segment.matrix(p.matmul);
    return {row_codes(bits, matrix, segment.first_row), code_bytes(bits, matrix.p.stored_cols), segment.row_count,
            code_bytes(bits, p.matmul.k)};
  }

  __device__ __forceinline__ int first_col(const Segment &segment) const {
    return segment.first_k_tile * p.schedule.k_tile_values;
  }

  // The mainloop takes whole passes.
  __device__ __forceinline__ int end_col(const Segment &segment) const {
    return (segment.end_col(p.schedule.k_tile_values, p.matmul.k) + p.shape.pass_k - 1) & -p.shape.pass_k;
  }

  // Repacked codes are aligned to words, and their rows are whole records. This copies one word of each.
  static __device__ __forceinline__ void load_records(uint32_t stage, const GlobalTile &source, int record_bytes,
                                                      int byte) {
#pragma unroll 1
    for (int row = 0; row < source.rows && byte < record_bytes; ++row)
      ptx::cp_async_b32(stage + row * record_bytes + byte, source.base + row * source.pitch + byte);
  }
};

}  // namespace mxp
