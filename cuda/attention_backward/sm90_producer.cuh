// The Hopper kernel's shared memory, pipelines and producer warp. The consumers are in sm90_kernel.cuh.
//
//   | score rows | value rows | stage 0 | stage 1 | ... | Control |
//
// Each tile is panels in the 128-byte swizzle, side by side along the head. A block of columns takes two stages, one
// for each operand, in the order in which the consumers first use them.
#pragma once

#include "attention_backward/softmax.cuh"
#include "ptx/registers.cuh"
#include "ptx/warp.cuh"
#include "tile/pipeline.cuh"
#include "tile/swizzle.cuh"

namespace mxp {

// Every thread has a copy.
template <Pass kPass, int kHeadDim, bool kOptions>
struct Producer : PassTraits<kPass> {
  using PassTraits<kPass>::kRowsAreKeys;
  using PassTraits<kPass>::kSumsDs;
  static constexpr int kValueDim = kHeadDim == 192 ? 128 : kHeadDim;
  static constexpr int kBlockM = BACKWARD_HOPPER_ROWS;
  static constexpr int kBlockN =
      kOptions ? BACKWARD_HOPPER_OPTIONS_COLS
               : (kRowsAreKeys ? BACKWARD_HOPPER_QUERIES : BACKWARD_HOPPER_KEYS)[kHeadDim / 64 - 1];
  static constexpr int kNumConsumerWarps = kBlockM / 16;
  static constexpr int kScorePanels = kHeadDim / 64, kValuePanels = kValueDim / 64;
  static constexpr int kRowPanelBytes = kBlockM * kSwizzleBytes, kColPanelBytes = kBlockN * kSwizzleBytes;
  static constexpr int kValueRowsOffset = kScorePanels * kRowPanelBytes;
  static constexpr int kRowBytes = kValueRowsOffset + (kSumsDs ? kValuePanels * kRowPanelBytes : 0);
  static constexpr int kStageBytes = kScorePanels * kColPanelBytes;
  using Statistics = BlockStatistics<kBlockN>;
  static constexpr int kStagesThatFit =
      (HOPPER_SHARED_BYTES - CONTROL_BYTES / 2 - kRowBytes) / (kStageBytes + (kRowsAreKeys ? sizeof(Statistics) : 0));
  static constexpr int kStages = kStagesThatFit < 8 ? kStagesThatFit : 8;
  // With S before dP, the exponentials overlap an MMA. But three stages only keep ahead if the operand that is released
  // first, that of dP, is also used first.
  static constexpr bool kScoresFirst = kStages > 3;
  static constexpr int kWorkStages = 2;

  struct Control {
    // Each pipeline's (full, empty) pairs, and the barrier on which a ragged block lands before its end is zeroed.
    uint64_t work_barriers[2 * kWorkStages], row_barriers[2], col_barriers[2 * kStages], ragged_barrier;
    PassTile<kPass> tiles[kWorkStages];
    // These come with the stage of Q.
    Statistics statistics[kRowsAreKeys ? kStages : 1];
  };
  static constexpr int kControlOffset = kRowBytes + kStages * kStageBytes;
  static_assert(kControlOffset + sizeof(Control) <= HOPPER_SHARED_BYTES && kStages >= 3);

  const BackwardHopperParams &p;
  uint8_t *const smem;
  Control &control = *reinterpret_cast<Control *>(smem + kControlOffset);
  Pipeline work_pipeline = {0, ptx::smem_address(control.work_barriers), kWorkStages, 0};
  Pipeline row_pipeline = {ptx::smem_address(smem), ptx::smem_address(control.row_barriers), 1, 0};
  Pipeline col_pipeline = {ptx::smem_address(smem + kRowBytes), ptx::smem_address(control.col_barriers), kStages,
                           kStageBytes};
  uint32_t ragged_phase = 0;

  // A barrier for the block must follow.
  __device__ __forceinline__ void init() const {
    if (threadIdx.x == 0) ptx::mbarrier_init(ptx::smem_address(&control.ragged_barrier), 1);
    work_pipeline.init(32 * kNumConsumerWarps);
    row_pipeline.init(kNumConsumerWarps);
    col_pipeline.init(kNumConsumerWarps * (kRowsAreKeys ? 32 : 1), kRowsAreKeys ? 1 + 32 : 1);
    if (threadIdx.x - 32 < 2) {
      ptx::prefetch_tensormap(&p.rows[threadIdx.x - 32]);
      ptx::prefetch_tensormap(&p.cols[threadIdx.x - 32]);
    }
  }

  // A consumer warp's release of a stage. Where lanes read statistics from the stages, each arrives for its own reads.
  static __device__ __forceinline__ void release_cols(uint32_t empty_barrier) {
    kRowsAreKeys ? ptx::mbarrier_arrive(empty_barrier) : warp_arrive(empty_barrier);
  }

  // Takes tiles until there are none. No result depends on which CTA takes which. A tile with no rows ends the kernel.
  __device__ __forceinline__ void run() {
    const int64_t count = p.pass.head_groups * p.pass.tiling.tiles;
#pragma unroll 1
    for (int64_t index = blockIdx.x; index < count; index = gridDim.x + take_ticket()) {
      PassTile<kPass> &tile = acquire_tile();
      tile.template find<kBlockN>(p.pass, index);
      if (tile.rows <= 0) continue;
      commit_tile();
      load(tile);
    }
    PassTile<kPass> &end = acquire_tile();
    __syncwarp();
    if (threadIdx.x % 32 == 0) end.rows = 0;
    commit_tile();
  }

 private:
  enum Role : int { kScore, kValue };

  __device__ __forceinline__ int64_t take_ticket() const {
    unsigned long long ticket = 0;
    if (threadIdx.x % 32 == 0) ticket = atomicAdd(reinterpret_cast<unsigned long long *>(p.tickets), 1);
    return __shfl_sync(kFullMask, ticket, 0);
  }

  __device__ __forceinline__ PassTile<kPass> &acquire_tile() {
    work_pipeline.producer_acquire();
    return control.tiles[work_pipeline.stage];
  }

  __device__ __forceinline__ void commit_tile() {
    warp_arrive(work_pipeline.full_barrier());
    work_pipeline.advance();
  }

  // Calls visit(box, panel) for each panel of an operand.
  template <Role kRole, class Visit>
  static __device__ __forceinline__ void for_panels(const Side &side, int64_t sequence, Visit visit) {
    const Tensor &tensor = kRole == kScore ? side.score : side.value;
    int4 box = make_int4(0, side.tokens.start, tensor.pitches[1] ? side.head : 0, tensor.pitches[0] ? sequence : 0);
#pragma unroll
    for (int panel = 0; panel < (kRole == kScore ? kScorePanels : kValuePanels); ++panel, box.x += 64)
      visit(box, panel);
  }

  // The rows are requested after the first block, since their one stage is free only after the last tile's final S.
  __device__ __forceinline__ void load(const PassTile<kPass> &tile) {
    bool first = true;
#pragma unroll 1
    for (ColumnBlock block = tile.first_block(); tile.has(block); block = tile.template after<kBlockN>(block)) {
      if (first) for_row_panels(tile, [](const TensorMap *map, int4 box, int) { ptx::tma_prefetch_4d(map, box); });
      load_cols<kScoresFirst ? kScore : kValue>(tile, block);
      load_cols<kScoresFirst ? kValue : kScore>(tile, block);
      if (first) load_rows(tile);
      first = false;
    }
  }

  // One lane calls visit(map, box, offset in shared memory) for each panel of the rows.
  template <class Visit>
  __device__ __forceinline__ void for_row_panels(const PassTile<kPass> &tile, Visit visit) const {
    const Side side = tile.row_side(p.pass.backward);
    if (ptx::elect_one_sync()) {
      for_panels<kScore>(side, tile.sequence,
                         [&](int4 box, int panel) { visit(&p.rows[kScore], box, panel * kRowPanelBytes); });
      if constexpr (kSumsDs) {
        for_panels<kValue>(side, tile.sequence, [&](int4 box, int panel) {
          visit(&p.rows[kValue], box, kValueRowsOffset + panel * kRowPanelBytes);
        });
      }
    }
    __syncwarp();
  }

  __device__ __forceinline__ void load_rows(const PassTile<kPass> &tile) {
    row_pipeline.producer_acquire();
    for_row_panels(tile, [&](const TensorMap *map, int4 box, int offset) {
      if (offset == 0) ptx::mbarrier_arrive_expect_tx(row_pipeline.full_barrier(), kRowBytes);
      ptx::tma_load_4d(row_pipeline.buffer() + offset, map, box, row_pipeline.full_barrier());
    });
    row_pipeline.advance();
  }

  // What follows a sequence's last token may be NaN, which P = 0 would not hide, so the warp zeroes it. Past the
  // tensor's own end, TMA does that.
  template <Role kRole>
  __device__ __forceinline__ void load_cols(const PassTile<kPass> &tile, ColumnBlock block) {
    constexpr int kPanels = kRole == kScore ? kScorePanels : kValuePanels;
    const Backward &b = p.pass.backward;
    const Side side = tile.col_side(b, block);
    const int total = (kRowsAreKeys ? b.attention.queries : b.attention.keys).total;
    const bool ragged = side.tokens.length < kBlockN && side.tokens.start + side.tokens.length < total;
    const uint32_t landing = ragged ? ptx::smem_address(&control.ragged_barrier) : col_pipeline.full_barrier();
    col_pipeline.producer_acquire();
    if (ptx::elect_one_sync()) {
      ptx::mbarrier_arrive_expect_tx(landing, kPanels * kColPanelBytes);
      for_panels<kRole>(side, tile.sequence, [&](int4 box, int panel) {
        ptx::tma_load_4d(col_pipeline.buffer() + panel * kColPanelBytes, &p.cols[kRole], box, landing);
      });
    }
    __syncwarp();
    if constexpr (kRowsAreKeys) {
      const auto copy = [](float *to, const float *from) { ptx::cp_async_b32(ptx::smem_address(to), from); };
      if (kRole == kScore) control.statistics[col_pipeline.stage].load(b, tile, block, threadIdx.x % 32, 32, copy);
      ptx::cp_async_mbarrier_arrive(col_pipeline.full_barrier());
    }
    if (ragged) {
      ptx::mbarrier_wait(landing, ragged_phase);
      ragged_phase ^= 1;
#pragma unroll 1
      for (int byte = side.tokens.length * kSwizzleBytes + threadIdx.x % 32 * 16; byte < kColPanelBytes; byte += 512) {
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel)
          ptx::st_shared_v4(col_pipeline.buffer() + panel * kColPanelBytes + byte, {});
      }
      ptx::fence_proxy_async();
      warp_arrive(col_pipeline.full_barrier());
    }
    col_pipeline.advance();
  }
};

}  // namespace mxp
