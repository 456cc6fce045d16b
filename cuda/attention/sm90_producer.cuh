// Hopper attention's producer warpgroup, which finds the work tiles and loads Q, K and V in place.
//
//   warp   by TMA      when gathering           in FP8
//   0      schedules   schedules, and gathers   schedules
//   1      Q           Q, and gathers           transposes half of V
//   2      K           gathers                  Q, K and V
//   3      V           gathers                  transposes half of V
//
// Q's tensor map has the axes (column, head, token, sequence), and a box of `pack` heads of several tokens.
//
// A lane loads one box of K or V, which lies in one page. A sequence or a page may be followed by NaN, which P = 0
// would not hide. So, after Triton's ragged descriptors, these maps have the axes (column, row in a box, low offset,
// high offset). The last two reach any address, modulo 2^64. To read `count` keys, a load starts at row `box - count`,
// from an offset that many rows before the first. The box's other rows are then out of bounds, and TMA fills them with
// zeros.
//
// sm90_gather.cuh loads what TMA cannot.
#pragma once

#include "attention/scheduler.cuh"
#include "attention/sm90_gather.cuh"
#include "ptx/ldmatrix.cuh"

namespace mxp {

template <class T, class Loop>
struct Producer {
  static constexpr int kBlockN = Loop::kBlockN;
  // A CTA claims its next work item this many n-blocks before its loads end: in time to hide the latency, and late
  // enough to balance the work.
  static constexpr int kClaimLead = 4;

  Loop &mainloop;
  const int warp;
  const HopperParams &p = mainloop.p;
  const Attention &a = p.common.attention;

  __device__ __forceinline__ void run(int64_t block) {
    const bool is_v = warp % 2 == 1 && !mainloop.values_in_keys();
    Pipeline pipeline = is_v ? mainloop.v_pipeline : mainloop.k_pipeline;
    if (warp == 0) {
      return run_scheduler(block, [&](const WorkTile &work) {
        if (mainloop.gathers()) gather_kv(work);
      });
    }
    if (Loop::kFp8 && is_v) return transpose_values();
    const bool loads_kv = warp == 2 || (warp == 3 && is_v);
    mainloop.for_each_work_tile([&](const WorkTile &work) {
      if (Loop::kFp8 || warp == 1) load_q(work);
      if (mainloop.gathers()) return gather_kv(work);
      if (loads_kv) load_kv(work, pipeline, is_v);
    });
    if constexpr (Loop::kFp8) {
      const Pipeline &raw = mainloop.raw_v_pipeline;
      raw.producer_acquire();
      if (threadIdx.x % 32 == 0) mainloop.control.raw_v_ended[raw.stage] = true;
      warp_arrive(raw.full_barrier());
    }
  }

 private:
  __device__ __forceinline__ uint32_t claim_barrier() const {
    return ptx::smem_address(&mainloop.control.claim_barrier);
  }

  // The host's order counts half units. Under a causal mask a unit is two tiles, one from each end of a sequence, so
  // that all units take equally long. Otherwise its second half is skipped.
  __device__ __forceinline__ void assign_half_unit(WorkTile &work, int64_t half_unit) const {
    const Tiling &tiling = p.common.tiling;
    int64_t split = half_unit / 2;
    int64_t index = divmod(split, p.common.partials.splits);
    const int64_t head_group = divmod(index, p.paired ? (tiling.tiles + 1) / 2 : tiling.tiles);
    const int64_t from_end = tiling.tiles - 1 - index;
    const int64_t tile = half_unit % 2 == 0 ? from_end : index == from_end ? -1 : index;
    assign_fixed(work, p.common, head_group, tile, split);
  }

  // Calls visit(work) on each work tile that it has handed out. One with no rows ends the kernel.
  template <class Visit>
  __device__ __forceinline__ void run_scheduler(int64_t block, Visit visit) {
    const Schedule &schedule = p.common.schedule;
    Pipeline &pipeline = mainloop.work_pipeline;
    uint32_t claim_phase = 0;
#pragma unroll 1
    for (int64_t turn = schedule.entries ? block : 2 * block;;) {
      pipeline.producer_acquire();
      WorkTile &work = mainloop.control.work_tiles[pipeline.stage];
      const bool exists = schedule.entries ? assign_scheduled(work, p.common, turn) : turn < 2 * p.units;
      if (!exists) {
        __syncwarp();
        if (threadIdx.x % 32 == 0) work.rows = 0;
        return ptx::mbarrier_arrive(pipeline.full_barrier());
      }
      if (!schedule.entries) assign_half_unit(work, turn);
      work.complete<kBlockN, Loop::kMayBePaged>(p.common);
      if (work.rows > 0) {
        __syncwarp();
        ptx::mbarrier_arrive(pipeline.full_barrier());
        pipeline.advance();
        visit(work);
      }
      if (!schedule.entries) {
        turn += p.paired && turn % 2 == 0 ? 1 : 2 * p.common.blocks - turn % 2;
        continue;
      }
      if (work.n_blocks > kClaimLead) {
        ptx::mbarrier_wait(claim_barrier(), claim_phase);
        claim_phase ^= 1;
      }
      turn = p.common.blocks + ptx::warp_uniform(threadIdx.x % 32 == 0 ? atomicAdd(schedule.claimed, 1) : 0);
    }
  }

  __device__ __forceinline__ void load_q(const WorkTile &work) {
    if (work.n_blocks == 0) return;
    Pipeline &pipeline = mainloop.q_pipeline;
    const auto for_panels = [&](auto visit) {
      int4 at =
          make_int4(0, work.first_head, work.queries.start + work.first_token, a.q.pitches[0] ? work.sequence : 0);
#pragma unroll 1
      for (int panel = 0; panel < Loop::kKeyPanels; ++panel, at.x += Loop::kPanelCols) visit(at, panel);
    };
    // A single stage is free only after the last tile's final S.
    if (Loop::kQStages == 1 && ptx::elect_one_sync())
      for_panels([&](int4 at, int) { ptx::tma_prefetch_4d(&p.maps[kMapQ], at); });
    pipeline.producer_acquire();
    if (ptx::elect_one_sync()) {
      ptx::mbarrier_arrive_expect_tx(pipeline.full_barrier(), Loop::kKeyPanels * p.common.tiling.rows * kSwizzleBytes);
      for_panels([&](int4 at, int panel) {
        ptx::tma_load_4d(pipeline.buffer() + panel * Loop::kQPanelBytes, &p.maps[kMapQ], at, pipeline.full_barrier());
      });
    }
    __syncwarp();
    pipeline.advance();
  }

  __device__ __forceinline__ void let_claim(const WorkTile &work, int n_block) const {
    if (warp == 2 && p.common.schedule.entries && n_block > 0 && n_block == work.n_blocks - kClaimLead)
      warp_arrive(claim_barrier());
  }

  __device__ __forceinline__ void gather_kv(const WorkTile &work) const {
    if constexpr (Loop::kOptions) {
      Gather<T, Loop> gather(mainloop, work, warp);
#pragma unroll 1
      for (int n_block = 0; n_block < work.n_blocks; ++n_block) {
        let_claim(work, n_block);
        gather.load(n_block);
      }
    }
  }

  // Strict mode's first pass, with i < 0, loads only K.
  __device__ __forceinline__ void load_kv(const WorkTile &work, Pipeline &pipeline, bool is_v) const {
#pragma unroll 1
    for (int i = Loop::kStrict && !is_v ? -work.n_blocks : 0; i < work.n_blocks; ++i, pipeline.advance()) {
      const int key = work.first_key + (i < 0 ? i + work.n_blocks : i) * kBlockN;
      let_claim(work, i);
      load_boxes(work, pipeline, is_v, key);
      if constexpr (Loop::kFp8) {
        load_boxes(work, mainloop.raw_v_pipeline, true, key);
        mainloop.raw_v_pipeline.advance();
      }
    }
  }

  __device__ __forceinline__ void load_boxes(const WorkTile &work, const Pipeline &pipeline, bool is_v, int key) const {
    const int box = Loop::kMayBePaged ? p.box_keys : kBlockN;
    const int row = threadIdx.x % 32 * box;
    key += row;
    const bool wanted = row < kBlockN && key + box > work.visible_begin && key < work.visible_end;
    const KvSlot slot = KvSlot::of(a.paging, work.sequence, work.keys.start, key, wanted);
    pipeline.producer_acquire();
    if (row == 0) ptx::mbarrier_arrive_expect_tx(pipeline.full_barrier(), pipeline.stage_bytes);
    __syncwarp();
    if (row < kBlockN) {
      const Tensor &tensor = is_v ? a.v : a.k;
      const int skipped = slot.exists(a.paging) ? max(key + box - work.visible_end, 0) : box;
      const uint64_t offset =
          address_of(tensor, slot.sequence + slot.page, work.kv_head, slot.inner - skipped) - tensor.base;
      int4 at = make_int4(0, skipped, offset % (uint64_t{1} << HIGH_OFFSET_BITS) / 16, offset >> HIGH_OFFSET_BITS);
#pragma unroll 1
      for (int panel = 0; panel < pipeline.stage_bytes; panel += Loop::kKvPanelBytes, at.x += Loop::kPanelCols)
        ptx::tma_load_4d(pipeline.buffer() + panel + row * kSwizzleBytes, &p.maps[kMapK + is_v], at,
                         pipeline.full_barrier());
    }
    __syncwarp();
  }

  // FP8 `wgmma` needs V to be K-major, with its keys adjacent. `ldmatrix` transposes pairs of bytes, so that lane
  // (g, q) has columns 2g and 2g + 1 of keys 2q, 2q + 1, 2q + 8 and 2q + 9. That is the order of the keys in P's
  // fragments, so each column's four become a word. Half of the lanes store the odd column first, against bank
  // conflicts.
  __device__ __forceinline__ void transpose_values() const {
    constexpr int kChunks = Loop::kValueDim / 32, kGroups = kBlockN / 32, kSteps = kChunks * kGroups;
    Pipeline &from = mainloop.raw_v_pipeline, &to = mainloop.v_pipeline;
#pragma unroll 1
    for (;;) {
      // Hoisted out of the loop, these would spill.
      const uint32_t lane = ptx::keep_in_register(ptx::opaque(threadIdx.x) % 32), first = warp / 2 * kChunks;
      const int column = 16 * first + lane % 8 * 2 + (lane / 4 + lane / 8) % 2;
      const uint32_t bytes = lane < 16 ? 0x6420u : 0x7531u;
      const uint32_t source =
          ptx::keep_in_register(from.buffer() + first / 8 * Loop::kKvPanelBytes + swizzle_128b(lane, first % 8));
      const uint32_t target = ptx::keep_in_register(to.buffer() + swizzle_128b(column, lane / 16));
      from.consumer_wait();
      if (ptx::warp_uniform(threadIdx.x % 32 == 0 && mainloop.control.raw_v_ended[from.stage])) return;

      // A step is 16 columns of 32 keys, and two steps' loads are in flight.
      uint32_t pairs[2][4];
      const auto load = [&](int step) {
        ptx::ldmatrix_trans(pairs[step % 2], (source ^ step / kGroups * 16) + step % kGroups * 32 * kSwizzleBytes);
      };
      load(0);
      load(1);
      to.producer_acquire();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        uint32_t words[4];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          words[i] = __byte_perm(pairs[step % 2][i & 2], pairs[step % 2][i | 1], bytes ^ i % 2 * 0x1111);
        ptx::stmatrix((target ^ step % kGroups * 32) + step / kGroups * 16 * kSwizzleBytes, words);
        if (step + 2 < kSteps) load(step + 2);
      }
      ptx::fence_proxy_async();
      warp_arrive(to.full_barrier());
      to.advance();
      warp_arrive(from.empty_barrier());
      from.advance();
    }
  }
};

// A whole warp-specialized kernel. Its consumer warps call consume(mainloop, warp).
template <class T, class Loop, class Consume>
__device__ __forceinline__ void specialize_warps(const HopperParams &p, Tile tile, Consume consume) {
  extern __shared__ __align__(1024) uint8_t smem[];
  Loop mainloop = {p, smem};
  mainloop.init();
  __syncthreads();
  const int warp = ptx::warp_uniform(threadIdx.x / 32);
  if (warp >= Loop::kNumConsumerWarps) {
    ptx::setmaxnreg_dec<Loop::kNumTMARegisters>();
    grid_dependency_sync(tile.pdl);
    Producer<T, Loop>{mainloop, warp - Loop::kNumConsumerWarps}.run(tile.x);
  } else {
    ptx::setmaxnreg_inc<Loop::kNumMathRegisters>();
    grid_dependency_sync(tile.pdl);
    consume(mainloop, warp);
  }
}

}  // namespace mxp
