// Hopper attention's shared memory, and the two warps that keep it filled.
#pragma once

#include "attention/work.cuh"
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

// A tile is panels of 128-byte lines, side by side along the head. Keys and values take turns in one ring.
template <int kDim, Form kForm>
struct Mainloop {
  static constexpr bool kFp8 = kForm == Form::Fast;
  static constexpr int kSize = kFp8 ? 1 : 2, kPanels = (kDim * kSize + kSwizzleBytes - 1) / kSwizzleBytes;
  static constexpr int kGroups = kForm == Form::Options ? HOPPER_OPTION_GROUPS : HOPPER_GROUPS[kSizeClass<kDim>];
  static constexpr int kRows = 64 * kGroups,
                       kKeys = kFp8 ? TRANSPOSED_KEYS
                                    : (kForm == Form::Options ? HOPPER_OPTION_KEYS : HOPPER_KEYS)[kSizeClass<kDim>];
  static constexpr int kThreads = 128 * (kGroups + 1), kWarps = 4 * kGroups;
  static constexpr int kQueryPanel = kRows * kSwizzleBytes, kKeyPanel = kKeys * kSwizzleBytes;
  static constexpr int kTotalsAt = kPanels * kQueryPanel, kTotalsBytes = kFp8 && kDim < 256 ? kRows * kDim * 4 : 0;
  static constexpr int kRingAt = kTotalsAt + kTotalsBytes, kControlAt = HOPPER_SHARED_BYTES - CONTROL_BYTES;
  static constexpr int kFitting = (kControlAt - kRingAt) / (kPanels * kKeyPanel), kSlots = kFitting < 8 ? kFitting : 8;
  static constexpr int kWorks = 4;

  struct Control {
    // Each ring's barriers, and one for values that need their end cleared.
    uint64_t works_barriers[2 * kWorks], query_barriers[2], slot_barriers[2 * kSlots], landed;
    Work works[kWorks];
  };
  static_assert(sizeof(Control) <= CONTROL_BYTES && kSlots >= 4);

  const MappedParams &p;
  uint8_t *const memory;
  Control &control = *reinterpret_cast<Control *>(memory + kControlAt);
  Pipeline works = {0, ptx::smem_address(control.works_barriers), kWorks, 0};
  Pipeline queries = {ptx::smem_address(memory), ptx::smem_address(control.query_barriers), 1, 0};
  Pipeline slots = {ptx::smem_address(memory + kRingAt), ptx::smem_address(control.slot_barriers), kSlots,
                    kPanels * kKeyPanel};
  uint32_t landed_parity = 0;

  // A barrier for the block must follow.
  __device__ __forceinline__ void init() const {
    if (threadIdx.x == 0) ptx::mbarrier_init(ptx::smem_address(&control.landed), 1);
    works.init(32 * (kWarps + 1)), queries.init(32 * kWarps), slots.init(kWarps);
    if (threadIdx.x - 32 < 3) ptx::prefetch_tensormap(&p.maps[threadIdx.x - 32]);
  }

  // Room for FP8's totals.
  __device__ __forceinline__ float4 *totals() const {
    return reinterpret_cast<float4 *>(kTotalsBytes > 0 ? reinterpret_cast<float *>(memory + kTotalsAt)
                                                       : p.totals + blockIdx.x * kRows * kDim);
  }

  // Calls visit(work) for each of the block's tiles. Whole warps call this.
  template <class Visit>
  __device__ __forceinline__ void for_each_work(Visit visit) {
    for (;; works.advance()) {
      works.consumer_wait();
      const Work &work = control.works[works.stage];
      if (static_cast<int>(ptx::warp_uniform(work.rows)) <= 0) return;
      visit(work);
      ptx::mbarrier_arrive(works.empty_barrier());
    }
  }

  // A pair of causal tiles, one from each end of a sequence, takes as long as any other.
  __device__ __forceinline__ void schedule(int64_t block) {
    const AttentionParams &common = p.common;
    Work *work = nullptr;
    const auto claim = [&] { works.producer_acquire(), work = &control.works[works.stage]; };
    const auto publish = [&] { warp_arrive(works.full_barrier()), works.advance(); };
#pragma unroll 1
    for (int64_t turn = 2 * block; turn < 2 * p.units; turn += turn & 1 ? 2 * p.blocks - 1 : 1) {
      int64_t split = turn / 2, index = take_multiples(split, common.partials.splits);
      const int64_t run = take_multiples(index, p.paired ? (common.cut.tiles + 1) / 2 : common.cut.tiles);
      const int64_t from_end = common.cut.tiles - 1 - index;
      if (turn & 1 && (!p.paired || index == from_end)) continue;
      claim();
      work->template find<kKeys, kForm == Form::Options>(common, run, turn & 1 ? index : from_end, split);
      if (work->rows > 0) publish();
    }
    claim();
    __syncwarp();
    if (threadIdx.x % 32 == 0) work->rows = 0;
    publish();
  }

  __device__ __forceinline__ void copy(const Work &work) {
    const Attention &a = p.common.attention;
    const int steps = ptx::warp_uniform(work.steps), first = ptx::warp_uniform(work.first_key);
    if (steps == 0) return;
    const auto origin = [&](const Tensor &tensor, int head, int token) {
      return make_int4(0, token, tensor.pitches[1] ? head : 0, tensor.pitches[0] ? work.sequence : 0);
    };
    const auto copy_queries = [&] {
      const int4 at = origin(a.q, work.first_head, work.queries.start + work.first_row);
      if (ptx::elect_one_sync()) for_panels(at, [&](int4 box, int) { ptx::tma_prefetch_4d(&p.maps[0], box); });
      queries.producer_acquire();
      fill(queries.buffer(), 0, at, kQueryPanel, queries.full_barrier());
      queries.advance();
    };
    // Strict mode's first pass has no values. After that, each step's values follow the next one's keys.
#pragma unroll 1
    for (int i = kForm == Form::Strict ? -steps : 0, begin = i; i <= steps; ++i) {
      if (i < steps) {
        slots.producer_acquire();
        fill(slots.buffer(), 1, origin(a.k, work.kv_head, work.keys.start + first + (i < 0 ? i + steps : i) * kKeys),
             kKeyPanel, slots.full_barrier());
        slots.advance();
      }
      if (i == begin) copy_queries();
      if (i <= 0) continue;
      const int key = first + (i - 1) * kKeys;
      slots.producer_acquire();
      if constexpr (kFp8) {
        copy_transposed_values(work, key);
      } else {
        copy_values(origin(a.v, work.kv_head, work.keys.start + key), work.keys.length - key);
      }
      slots.advance();
    }
  }

 private:
  template <class Visit>
  static __device__ __forceinline__ void for_panels(int4 at, Visit visit) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel, at.x += kSwizzleBytes / kSize) visit(at, panel);
  }

  __device__ __forceinline__ void fill(uint32_t tile, int map, int4 at, int panel_bytes, uint32_t barrier) const {
    if (ptx::elect_one_sync()) {
      ptx::mbarrier_arrive_expect_tx(barrier, kPanels * panel_bytes);
      for_panels(
          at, [&](int4 box, int panel) { ptx::tma_load_4d(tile + panel * panel_bytes, &p.maps[map], box, barrier); });
    }
    __syncwarp();
  }

  // What follows a sequence's last value may be NaN, which a weight of 0 would not hide. The map's own end gives zeros.
  __device__ __forceinline__ void copy_values(int4 at, int remaining) {
    const bool ragged = remaining < kKeys && at.y + remaining < p.mapped_keys;
    const uint32_t landed = ptx::smem_address(&control.landed);
    fill(slots.buffer(), 2, at, kKeyPanel, ragged ? landed : slots.full_barrier());
    if (!ragged) return;
    ptx::mbarrier_wait(landed, landed_parity);
    landed_parity ^= 1;
#pragma unroll 1
    for (int byte = remaining * kSwizzleBytes + threadIdx.x % 32 * 16; byte < kKeyPanel; byte += 32 * 16)
      for_panels(at, [&](int4, int panel) { ptx::st_shared_v4(slots.buffer() + panel * kKeyPanel + byte, {}); });
    ptx::fence_proxy_async();
    warp_arrive(slots.full_barrier());
  }

  // The tiles are numbered as the transposing kernel's blocks are.
  __device__ __forceinline__ void copy_transposed_values(const Work &work, int key) const {
    const Cut &cut = p.values_cut;
    const int before = cut.searched ? work.keys.start / kKeys + work.sequence : work.sequence * cut.packs * cut.tiles;
    if (ptx::elect_one_sync()) {
      ptx::mbarrier_arrive_expect_tx(slots.full_barrier(), kDim * kSwizzleBytes);
      ptx::tma_load_4d(slots.buffer(), &p.maps[2], make_int4(0, 0, before + work.kv_head * cut.tiles + key / kKeys, 0),
                       slots.full_barrier());
    }
    __syncwarp();
  }
};

}  // namespace mxp
