// The Hopper matmul's shared memory, pipelines and producer warps. The consumers are in sm90_kernel.cuh.
//
//   | decoding tables | the weight's stages | x's stages | Control |
#pragma once

#include "matmul/k_tile.cuh"
#include "matmul/partials.cuh"
#include "matmul/scheduler.cuh"
#include "matmul/weight_tma.cuh"
#include "ptx/barrier.cuh"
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

  // A barrier for the CTA must follow.
  __device__ __forceinline__ void init() const {
    weights.init(p.use_tma ? kNumConsumerWarps : FUSED_THREADS, p.use_tma ? 1 : 32);
    x.init(kNumConsumerWarps, p.use_tma ? 1 : 32);
    work.init(32 * kSchedulerWarp);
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
      int ahead = segment.first_k_tile;
      for (; is_first && ahead < min(end, segment.first_k_tile + p.shape.prefetch_k_tiles); ++ahead)
        ptx::tma_prefetch_3d(map, byte_of(ahead), row_of(ahead), expert);
      is_first = false;
      grid_dependency_sync(pdl);
      for (int k_tile = segment.first_k_tile; k_tile < end; ++k_tile)
        weights.tma_load<Proxy::Generic>(map, byte_of(k_tile), row_of(k_tile), expert, weight_cache_hint(p.maps));
    });
  }

  // With experts a box has only some of a tile's tokens, and a stage takes as many as it needs.
  __device__ __forceinline__ void load_x() {
    if (ptx::elect_one_sync()) ptx::prefetch_tensormap(&p.x_map);
    grid_dependency_sync(pdl);
    for_each_segment([&](const Segment &segment) {
      if (threadIdx.x % 32 != 0) return;
      const int box = p.shape.x_box_tokens;
      const int first = segment.tokens.first;
      const int tokens = (segment.tokens.count + box - 1) / box * box;
      const int end = end_x_stage(segment);
      for (int stage = first_x_stage(segment); stage < end; ++stage, x.advance()) {
        x.producer_acquire();
        ptx::mbarrier_arrive_expect_tx(x.full_barrier(), tokens * kSwizzleBytes);
#pragma unroll 1
        for (int at = 0; at < tokens; at += box) {
          ptx::tma_load_3d(x.buffer() + at * kSwizzleBytes, &p.x_map, stage * STAGE_K, first + at, 0, x.full_barrier(),
                           ptx::kEvictNormal);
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
    for_each_segment([&](const Segment &segment) {
      const int end = ptx::warp_uniform(kForX ? end_x_stage(segment) : segment.end_k_tile);
      for (int i = ptx::warp_uniform(kForX ? first_x_stage(segment) : segment.first_k_tile); i < end;
           ++i, pipeline.advance()) {
        pipeline.producer_acquire();
#pragma unroll 1
        for (int thread = threadIdx.x % 32; thread < 64; thread += 32) {
          const GlobalTile source = (kForX ? x_tile(segment) : weight_tile(segment)).from(0, i * row_bytes);
          if (row_bytes == kSwizzleBytes) {
            load_swizzled(pipeline.buffer(), source, source.rows, thread, 64);
          } else {
            load_records(pipeline.buffer(), source, row_bytes, 4 * thread);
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

  __device__ __forceinline__ int first_x_stage(const Segment &segment) const {
    return segment.first_pass(p.schedule.k_tile_values) * (WGMMA_PASS_K / STAGE_K);
  }

  __device__ __forceinline__ int end_x_stage(const Segment &segment) const {
    return segment.end_pass(p.schedule.k_tile_values, p.matmul.k) * (WGMMA_PASS_K / STAGE_K);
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
