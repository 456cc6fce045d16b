// Hopper attention's shared memory and pipelines, between the producer (sm90_producer.cuh) and the consumers.
//
//   | Q's stages | scratch | raw V's stages | K's stages | V's stages | ... | Control |
//
// Each tile is panels in the 128-byte swizzle, side by side along the head. The scratch holds FP8's promoted
// accumulators, or the P that the wide kernel's warpgroups share. FP8's V passes through raw stages, to be transposed.
#pragma once

#include "attention/work_tile.cuh"
#include "ptx/registers.cuh"
#include "ptx/shared.cuh"
#include "ptx/warp.cuh"
#include "tile/pipeline.cuh"
#include "tile/swizzle.cuh"

namespace mxp {

enum class Form { Plain, Options, Strict, Fast, Wide };

// Into `HopperParams::maps`.
enum MapIndex : int { kMapQ, kMapK, kMapV };

// Every thread has a copy.
template <int kHeadDim, Form kForm>
struct Mainloop {
  static constexpr bool kFp8 = kForm == Form::Fast, kStrict = kForm == Form::Strict, kWide = kForm == Form::Wide;
  static constexpr bool kOptions = kForm == Form::Options || kWide;
  static constexpr bool kMayBePaged = !kStrict;
  static constexpr int kValueDim = kValueDimOf<kHeadDim>;
  static constexpr int kPanelCols = kSwizzleBytes / (kFp8 ? 1 : 2);
  static constexpr int kKeyPanels = (kHeadDim + kPanelCols - 1) / kPanelCols;
  static constexpr int kValuePanels = kValueDim / 64;

  static constexpr int kNumWarpgroups = kOptions ? HOPPER_OPTIONS_WARPGROUPS : HOPPER_WARPGROUPS[kSizeClass<kHeadDim>];
  static constexpr int kNumConsumerWarps = 4 * kNumWarpgroups;
  static constexpr int kThreads = 128 * (kNumWarpgroups + 1);
  static constexpr int kBlockM = WARPGROUP_ROWS * (kWide ? 1 : kNumWarpgroups);
  static constexpr int kBlockN = kFp8    ? HOPPER_FP8_BLOCK_N
                                 : kWide ? HOPPER_WIDE_BLOCK_N
                                         : (kOptions ? HOPPER_OPTIONS_BLOCK_N : HOPPER_BLOCK_N)[kSizeClass<kHeadDim>];

  // A thread of each warpgroup has 512 registers between them. The consumers get all that the producer can spare, in
  // multiples of 8, as in FlashAttention-3. Gathering and transposing take more than TMA.
  static constexpr int kNumTMARegisters = kNumWarpgroups == 3 ? 32 : kOptions || (kFp8 && kHeadDim < 256) ? 40 : 24;
  static constexpr int kNumMathRegisters = (512 - kNumTMARegisters) / kNumWarpgroups / 8 * 8;

  static constexpr int kQPanelBytes = kBlockM * kSwizzleBytes;
  static constexpr int kKvPanelBytes = kBlockN * kSwizzleBytes;
  static constexpr int kQBytes = kKeyPanels * kQPanelBytes;
  static constexpr int kKBytes = kKeyPanels * kKvPanelBytes;
  static constexpr int kVBytes = kFp8 ? kValueDim * kBlockN : kValuePanels * kKvPanelBytes;
  static constexpr int kScratchBytes = kWide                    ? kBlockM * (2 * kBlockN + 16)
                                       : kFp8 && kHeadDim < 256 ? kBlockM * kValueDim * 4
                                                                : 0;
  static constexpr int kRawVStages = kFp8 ? 2 : 0;

  // A second stage lets the next tile's Q load early, but K and V need two each more than that.
  static constexpr int kControlOffset = HOPPER_SHARED_BYTES - CONTROL_BYTES;
  static constexpr int kMaxStages = 4;
  static constexpr int kQStages =
      2 * (kQBytes + kKBytes + kVBytes) + kRawVStages * kKBytes + kScratchBytes <= kControlOffset ? 2 : 1;
  static constexpr int kScratchOffset = kQStages * kQBytes;
  static constexpr int kRawVOffset = kScratchOffset + kScratchBytes;
  static constexpr int kKOffset = kRawVOffset + kRawVStages * kKBytes;
  static constexpr int capped(int stages) { return stages < kMaxStages ? stages : kMaxStages; }
  // An odd stage goes to K, unless they may be gathered. V's is then needed as early as K's, and released later.
  static constexpr int kRoom = kControlOffset - kKOffset, kPairedStages = capped(kRoom / (kKBytes + kVBytes));
  static constexpr int kVStages =
      kForm == Form::Options ? capped((kRoom - kPairedStages * kKBytes) / kVBytes) : kPairedStages;
  static constexpr int kKStages = capped((kRoom - kVStages * kVBytes) / kKBytes);
  static constexpr int kVOffset = kKOffset + kKStages * kKBytes;

  struct Control {
    // Each pipeline's (full, empty) pairs.
    uint64_t work_barriers[2 * kMaxStages], q_barriers[2 * kQStages];
    uint64_t k_barriers[2 * kMaxStages], v_barriers[2 * kMaxStages], raw_v_barriers[2 * kMaxStages];
    // Completes when a long work tile's loads are near their end.
    uint64_t claim_barrier;
    // A raw stage that is marked so holds nothing, and is the last.
    bool raw_v_ended[kMaxStages];
    WorkTile work_tiles[kMaxStages];
  };
  static_assert(sizeof(Control) <= CONTROL_BYTES && kKOffset % 1024 == 0 && kKOffset + 2 * kKBytes <= kControlOffset);

  const HopperParams &p;
  uint8_t *const smem;
  Control &control = *reinterpret_cast<Control *>(smem + kControlOffset);
  Pipeline work_pipeline = {0, ptx::smem_address(control.work_barriers), kMaxStages, 0};
  Pipeline q_pipeline = {ptx::smem_address(smem), ptx::smem_address(control.q_barriers), kQStages, kQBytes};
  Pipeline k_pipeline = {ptx::smem_address(smem + kKOffset), ptx::smem_address(control.k_barriers),
                         values_in_keys() ? 2 : kKStages, kKBytes};
  Pipeline v_pipeline = {ptx::smem_address(smem + kVOffset), ptx::smem_address(control.v_barriers), kVStages, kVBytes};
  Pipeline raw_v_pipeline = {ptx::smem_address(smem + kRawVOffset), ptx::smem_address(control.raw_v_barriers),
                             kRawVStages, kKBytes};

  // V then has no pipeline, and K takes its room.
  __device__ __forceinline__ bool values_in_keys() const { return kWide && p.common.values_in_keys; }
  __device__ __forceinline__ bool gathers() const { return kOptions && p.box_keys == 0; }
  // The producer warps that fill one stage of K or V.
  __device__ __forceinline__ int load_warps() const { return gathers() ? 4 : 1; }

  // A barrier for the block must follow.
  __device__ __forceinline__ void init() const {
    if (threadIdx.x == 0) ptx::mbarrier_init(ptx::smem_address(&control.claim_barrier), 1);
    // Every lane arrives for its own accesses to a work tile, which race checkers can follow.
    work_pipeline.init(32 * (kNumConsumerWarps + (kFp8 ? 1 : 3)), 32);
    q_pipeline.init(kNumConsumerWarps);
    k_pipeline.init(kNumConsumerWarps, load_warps());
    v_pipeline.init(kNumConsumerWarps, kFp8 ? 2 : load_warps());
    if (kFp8) raw_v_pipeline.init(2);
    if (static_cast<int>(threadIdx.x) < kRawVStages) control.raw_v_ended[threadIdx.x] = false;
    if (threadIdx.x - 32 < (gathers() ? 1 : 3)) ptx::prefetch_tensormap(&p.maps[threadIdx.x - 32]);
  }

  // FP8's promoted accumulators: in the scratch, or for the widest head in the workspace.
  __device__ __forceinline__ float4 *promoted() const {
    return reinterpret_cast<float4 *>(kScratchBytes > 0 ? reinterpret_cast<float *>(smem + kScratchOffset)
                                                        : p.promoted + blockIdx.x * kBlockM * kValueDim);
  }

  // Calls visit(work) for each of the CTA's work tiles. Every warp calls this, but for the scheduler and those that
  // transpose.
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
};

// A consumer warp is done with the pipeline's stage, and moves to the next.
__device__ __forceinline__ void consumer_release(Pipeline &pipeline) {
  if (ptx::elect_one_sync()) ptx::mbarrier_arrive(pipeline.empty_barrier());
  pipeline.advance();
}

}  // namespace mxp
