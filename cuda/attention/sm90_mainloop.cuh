// Hopper attention's shared memory, pipelines and producer warps. The consumers are in sm90_kernel.cuh.
//
//   | Q | FP8's promoted accumulators | KV stage 0 | KV stage 1 | ... | Control |
//
// Each tile is kPanels panels in the 128-byte swizzle, side by side along the head. K and V share one pipeline, in the
// order in which the consumers issue their MMAs: K0, K1, V0, K2, V1, ...
#pragma once

#include "attention/work_tile.cuh"
#include "ptx/barrier.cuh"
#include "ptx/mbarrier.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"
#include "ptx/tma.cuh"
#include "ptx/warp.cuh"
#include "tile/pipeline.cuh"
#include "tile/swizzle.cuh"

namespace mxp {

enum class Form { Plain, Options, Strict, Fast };

// Into `HopperParams::maps`.
enum MapIndex : int { kMapQ, kMapK, kMapV };

// Every thread has a copy.
template <int kHeadDim, Form kForm>
struct Mainloop {
  static constexpr bool kFp8 = kForm == Form::Fast;
  static constexpr int kElementBytes = kFp8 ? 1 : 2;
  static constexpr int kPanels = (kHeadDim * kElementBytes + kSwizzleBytes - 1) / kSwizzleBytes;
  static constexpr int kNumWarpgroups =
      kForm == Form::Options ? HOPPER_OPTIONS_WARPGROUPS : HOPPER_WARPGROUPS[kSizeClass<kHeadDim>];
  static constexpr int kBlockM = 64 * kNumWarpgroups;
  static constexpr int kBlockN =
      kFp8 ? TRANSPOSED_KEYS : (kForm == Form::Options ? HOPPER_OPTIONS_BLOCK_N : HOPPER_BLOCK_N)[kSizeClass<kHeadDim>];
  static constexpr int kThreads = 128 * (kNumWarpgroups + 1);
  static constexpr int kNumConsumerWarps = 4 * kNumWarpgroups;
  static constexpr int kQPanelBytes = kBlockM * kSwizzleBytes;
  static constexpr int kKvPanelBytes = kBlockN * kSwizzleBytes;
  static constexpr int kPromotedOffset = kPanels * kQPanelBytes;
  static constexpr int kPromotedBytes = kFp8 && kHeadDim < 256 ? kBlockM * kHeadDim * 4 : 0;
  static constexpr int kKvOffset = kPromotedOffset + kPromotedBytes;
  static constexpr int kControlOffset = HOPPER_SHARED_BYTES - CONTROL_BYTES;
  static constexpr int kStagesThatFit = (kControlOffset - kKvOffset) / (kPanels * kKvPanelBytes);
  static constexpr int kStages = kStagesThatFit < 8 ? kStagesThatFit : 8;
  static constexpr int kWorkStages = 4;

  struct Control {
    // Each pipeline's (full, empty) pairs, and the barrier on which a ragged V tile lands before its end is zeroed.
    uint64_t work_barriers[2 * kWorkStages], q_barriers[2], kv_barriers[2 * kStages], ragged_barrier;
    WorkTile work_tiles[kWorkStages];
  };
  static_assert(sizeof(Control) <= CONTROL_BYTES && kStages >= 4);

  const HopperParams &p;
  uint8_t *const smem;
  Control &control = *reinterpret_cast<Control *>(smem + kControlOffset);
  Pipeline work_pipeline = {0, ptx::smem_address(control.work_barriers), kWorkStages, 0};
  Pipeline q_pipeline = {ptx::smem_address(smem), ptx::smem_address(control.q_barriers), 1, 0};
  Pipeline kv_pipeline = {ptx::smem_address(smem + kKvOffset), ptx::smem_address(control.kv_barriers), kStages,
                          kPanels * kKvPanelBytes};
  uint32_t ragged_phase = 0;

  // A barrier for the block must follow.
  __device__ __forceinline__ void init() const {
    if (threadIdx.x == 0) ptx::mbarrier_init(ptx::smem_address(&control.ragged_barrier), 1);
    work_pipeline.init(32 * (kNumConsumerWarps + 1));
    q_pipeline.init(32 * kNumConsumerWarps);
    kv_pipeline.init(kNumConsumerWarps);
    if (threadIdx.x - 32 < 3) ptx::prefetch_tensormap(&p.maps[threadIdx.x - 32]);
  }

  // FP8's promoted accumulators: in shared memory, or for the widest head in the workspace.
  __device__ __forceinline__ float4 *promoted() const {
    return reinterpret_cast<float4 *>(kPromotedBytes > 0 ? reinterpret_cast<float *>(smem + kPromotedOffset)
                                                         : p.promoted + blockIdx.x * kBlockM * kHeadDim);
  }

  // Calls visit(work) for each of the CTA's work tiles. Whole warps call this.
  template <class Visit>
  __device__ __forceinline__ void for_each_work_tile(Visit visit) {
    for (;; work_pipeline.advance()) {
      work_pipeline.consumer_wait();
      const WorkTile &work = control.work_tiles[work_pipeline.stage];
      if (static_cast<int>(ptx::warp_uniform(work.rows)) <= 0) return;
      visit(work);
      ptx::mbarrier_arrive(work_pipeline.empty_barrier());
    }
  }

  // The scheduler warp. Under a causal mask a unit is two tiles, one from each end of a sequence, so that all units
  // take equally long. A work tile with no rows ends the kernel.
  __device__ __forceinline__ void run_scheduler(int64_t block) {
    const AttentionParams &common = p.common;
    WorkTile *work = nullptr;
    const auto acquire = [&] {
      work_pipeline.producer_acquire();
      work = &control.work_tiles[work_pipeline.stage];
    };
    const auto commit = [&] {
      warp_arrive(work_pipeline.full_barrier());
      work_pipeline.advance();
    };
#pragma unroll 1
    for (int64_t half_unit = 2 * block; half_unit < 2 * p.units; half_unit += half_unit & 1 ? 2 * p.blocks - 1 : 1) {
      int64_t split = half_unit / 2;
      int64_t index = divmod(split, common.partials.splits);
      const int64_t head_group = divmod(index, p.paired ? (common.tiling.tiles + 1) / 2 : common.tiling.tiles);
      const int64_t from_end = common.tiling.tiles - 1 - index;
      if (half_unit & 1 && (!p.paired || index == from_end)) continue;
      acquire();
      work->template find<kBlockN, kForm == Form::Options>(common, head_group, half_unit & 1 ? index : from_end, split);
      if (work->rows > 0) commit();
    }
    acquire();
    __syncwarp();
    if (threadIdx.x % 32 == 0) work->rows = 0;
    commit();
  }

  // The load warp. Q is requested after the first K, since its one stage is free only after the last tile's final S.
  __device__ __forceinline__ void load(const WorkTile &work) {
    const Attention &a = p.common.attention;
    const int n_blocks = ptx::warp_uniform(work.n_blocks);
    const int first = ptx::warp_uniform(work.first_key);
    if (n_blocks == 0) return;
    const auto origin = [&](const Tensor &tensor, int head, int token) {
      return make_int4(0, token, tensor.pitches[1] ? head : 0, tensor.pitches[0] ? work.sequence : 0);
    };
    const auto load_q = [&] {
      const int4 at = origin(a.q, work.first_head, work.queries.start + work.first_row);
      if (ptx::elect_one_sync()) for_panels(at, [&](int4 box, int) { ptx::tma_prefetch_4d(&p.maps[kMapQ], box); });
      q_pipeline.producer_acquire();
      tma_load_tile(q_pipeline.buffer(), kMapQ, at, kQPanelBytes, q_pipeline.full_barrier());
      q_pipeline.advance();
    };
    // Strict mode's first pass, with i < 0, loads only K. After that, V of n-block i - 1 follows K of n-block i.
#pragma unroll 1
    for (int i = kForm == Form::Strict ? -n_blocks : 0, begin = i; i <= n_blocks; ++i) {
      if (i < n_blocks) {
        kv_pipeline.producer_acquire();
        tma_load_tile(kv_pipeline.buffer(), kMapK,
                      origin(a.k, work.kv_head, work.keys.start + first + (i < 0 ? i + n_blocks : i) * kBlockN),
                      kKvPanelBytes, kv_pipeline.full_barrier());
        kv_pipeline.advance();
      }
      if (i == begin) load_q();
      if (i <= 0) continue;
      const int key = first + (i - 1) * kBlockN;
      kv_pipeline.producer_acquire();
      if constexpr (kFp8) {
        load_v_transposed(work, key);
      } else {
        load_v(origin(a.v, work.kv_head, work.keys.start + key), work.keys.length - key);
      }
      kv_pipeline.advance();
    }
  }

 private:
  template <class Visit>
  static __device__ __forceinline__ void for_panels(int4 at, Visit visit) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel, at.x += kSwizzleBytes / kElementBytes) visit(at, panel);
  }

  __device__ __forceinline__ void tma_load_tile(uint32_t tile, MapIndex map, int4 at, int panel_bytes,
                                                uint32_t barrier) const {
    if (ptx::elect_one_sync()) {
      ptx::mbarrier_arrive_expect_tx(barrier, kPanels * panel_bytes);
      for_panels(
          at, [&](int4 box, int panel) { ptx::tma_load_4d(tile + panel * panel_bytes, &p.maps[map], box, barrier); });
    }
    __syncwarp();
  }

  // What follows a sequence's last row of V may be NaN, which P = 0 would not hide, so the warp zeroes it. Past the
  // tensor's own end, TMA does that.
  __device__ __forceinline__ void load_v(int4 at, int remaining) {
    const bool ragged = remaining < kBlockN && at.y + remaining < p.tma_keys;
    const uint32_t ragged_barrier = ptx::smem_address(&control.ragged_barrier);
    tma_load_tile(kv_pipeline.buffer(), kMapV, at, kKvPanelBytes, ragged ? ragged_barrier : kv_pipeline.full_barrier());
    if (!ragged) return;
    ptx::mbarrier_wait(ragged_barrier, ragged_phase);
    ragged_phase ^= 1;
#pragma unroll 1
    for (int byte = remaining * kSwizzleBytes + threadIdx.x % 32 * 16; byte < kKvPanelBytes; byte += 32 * 16)
      for_panels(at,
                 [&](int4, int panel) { ptx::st_shared_v4(kv_pipeline.buffer() + panel * kKvPanelBytes + byte, {}); });
    ptx::fence_proxy_async();
    warp_arrive(kv_pipeline.full_barrier());
  }

  // The tiles are numbered as the transposing kernel's blocks are.
  __device__ __forceinline__ void load_v_transposed(const WorkTile &work, int key) const {
    const Tiling &tiling = p.v_tiling;
    const int before =
        tiling.varlen ? work.keys.start / kBlockN + work.sequence : work.sequence * tiling.head_groups * tiling.tiles;
    if (ptx::elect_one_sync()) {
      ptx::mbarrier_arrive_expect_tx(kv_pipeline.full_barrier(), kHeadDim * kSwizzleBytes);
      ptx::tma_load_4d(kv_pipeline.buffer(), &p.maps[kMapV],
                       make_int4(0, 0, before + work.kv_head * tiling.tiles + key / kBlockN, 0),
                       kv_pipeline.full_barrier());
    }
    __syncwarp();
  }
};

}  // namespace mxp
