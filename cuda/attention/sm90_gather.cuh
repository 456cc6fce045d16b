// How Hopper attention's producer loads the K and V that TMA cannot: FP8 caches under 16-bit queries, and pages that
// are not whole 8-row groups of the swizzle.
//
// Each of its four warps takes a quarter of an n-block's keys, and a lane looks one of them up. A quad copies a row by
// `cp.async`, and lane q takes these 16-byte chunks of each panel:
//
//   chunk     0 1 2 3 4 5 6 7
//   16 bits   0 1 2 3 0 1 2 3
//   FP8       0 0 1 1 2 2 3 3      the codes land in the lane's first chunk, from where it widens them
//
// Bound by each warp's latency, as its instructions compete with the softmax's. So the loops over rows are unrolled.
#pragma once

#include "attention/elements.cuh"
#include "attention/sm90_mainloop.cuh"

namespace mxp {

// One warp's part of a work tile.
template <class T, class Loop>
class Gather {
  static constexpr int kRows = Loop::kBlockN / 4, kSteps = kRows / 8, kStepBytes = 8 * kSwizzleBytes;

  // Made afresh at each use. Hoisted out of the loops, what follows from it would spill.
  struct Lane {
    const uint32_t thread = ptx::keep_in_register(ptx::opaque(threadIdx.x));
    const int q = thread % 4;
    // The quad's row in each eight. Neighbouring quads' rows differ by 5 in the swizzle, so they share no bank.
    const int g = thread / 8 % 4 ^ thread / 4 % 2 * 5;
  };

  Loop &mainloop_;
  const Attention &a_ = mainloop_.p.common.attention;
  const WorkTile &work_;
  const int first_row_;
  // Whether pairs of codes make whole vectors, so that 16 can be copied at once.
  const bool in_sixteens_ =
      is_vectorizable(a_.k, DType::F16, a_.head_dim / 2) && is_vectorizable(a_.v, DType::F16, a_.value_dim / 2);
  // Of this lane's key in the next n-block.
  KvSlot slot_ = look_up(0);

 public:
  __device__ __forceinline__ Gather(Loop &mainloop, const WorkTile &work, int warp)
      : mainloop_(mainloop), work_(work), first_row_(warp * kRows) {}

  // Loads the n-blocks, in order.
  __device__ __forceinline__ void load(int n_block) {
    const bool has_v = !mainloop_.values_in_keys();
    copy<Loop::kKeyPanels>(mainloop_.k_pipeline, a_.k, a_.head_dim);
    // V's copies start while K's are on their way, unless that would wait for the consumers of the last n-block.
    constexpr bool kOverlaps = !Loop::kWide;
    static_assert(!kOverlaps || Loop::kVStages > 1);
    if (!kOverlaps) finish<0>(mainloop_.k_pipeline);
    if (has_v) copy<Loop::kValuePanels>(mainloop_.v_pipeline, a_.v, a_.value_dim);
    slot_ = look_up(n_block + 1);
    if (kOverlaps) finish<1>(mainloop_.k_pipeline);
    if (has_v) finish<0>(mainloop_.v_pipeline);
  }

 private:
  __device__ __forceinline__ KvSlot look_up(int n_block) const {
    return KvSlot::of(a_, work_, work_.first_key + n_block * Loop::kBlockN + first_row_ + Lane().thread % kRows);
  }

  __device__ __forceinline__ uint32_t place(const Pipeline &pipeline, int g, int chunk) const {
    return pipeline.buffer() + swizzle_128b(first_row_ + g, chunk);
  }

  // Starts the copies into the pipeline's next stage.
  template <int kPanels>
  __device__ __forceinline__ void copy(const Pipeline &pipeline, const Tensor &tensor, int dim) const {
    const Lane lane;
    const uintptr_t own = reinterpret_cast<uintptr_t>(slot_.in(a_, tensor, work_.kv_head));
    uintptr_t heads[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) heads[step] = __shfl_sync(kFullMask, own, 8 * step + lane.g);
    pipeline.producer_acquire();

    // Calls visit(to, from, left) for a chunk of every row and panel. The head has `left` values from there on.
    const auto for_each_chunk = [&](int size, int chunk, auto visit) {
      int64_t offset = offset_in_head(tensor, 8 * size * chunk);
      uint32_t to = place(pipeline, lane.g, chunk);
#pragma unroll 1
      for (int col = 8 * chunk; col < 64 * kPanels; col += 64, to += Loop::kKvPanelBytes) {
#pragma unroll
        for (int step = 0; step < kSteps; ++step)
          visit(to + step * kStepBytes, reinterpret_cast<const uint8_t *>(heads[step] + offset),
                heads[step] ? dim - col : 0);
        offset += 4 * size * tensor.chunk_pitch;
      }
    };
    const auto whole = [](uint32_t to, const uint8_t *from, int left) { ptx::cp_async_zfill(to, from, left > 0); };
    if (log2_size(a_.kv_dtype) == 1) {
      for_each_chunk(2, lane.q, whole);
      for_each_chunk(2, lane.q + 4, whole);
    } else if (in_sixteens_) {
      for_each_chunk(1, 2 * lane.q, whole);
    } else {
      for_each_chunk(1, 2 * lane.q, [](uint32_t to, const uint8_t *from, int left) {
        ptx::cp_async_b64_zfill(to, from, left > 0);
        ptx::cp_async_b64_zfill(to + 8, from + 8, left > 8);
      });
    }
    ptx::cp_async_commit_group();
  }

  // Hands the stage to the consumers. kPending stages' copies were started after its own.
  template <int kPending>
  __device__ __forceinline__ void finish(Pipeline &pipeline) const {
    ptx::cp_async_wait_group<kPending>();
    if (a_.kv_dtype == DType::E4M3) {
      widen<kSteps>(pipeline, DType::E4M3);
    } else if (log2_size(a_.kv_dtype) == 0) {
      widen<1>(pipeline, a_.kv_dtype);
    }
    ptx::fence_proxy_async();
    warp_arrive(pipeline.full_barrier());
    pipeline.advance();
  }

  // Each read comes a step before its use.
  template <int kUnrolled>
  __device__ __forceinline__ void widen(const Pipeline &pipeline, DType dtype) const {
    const Lane lane;
    uint32_t at = place(pipeline, lane.g, 2 * lane.q);
    uint4 next = ptx::ld_shared_v4(at);
#pragma unroll 1
    for (int left = pipeline.stage_bytes / Loop::kKvPanelBytes; left > 0; --left, at += Loop::kKvPanelBytes) {
#pragma unroll kUnrolled
      for (int step = 0; step < kSteps; ++step) {
        const uint4 codes = next;
        if (step + 1 < kSteps) {
          next = ptx::ld_shared_v4(at + (step + 1) * kStepBytes);
        } else if (left > 1) {
          next = ptx::ld_shared_v4(at + Loop::kKvPanelBytes);
        }
        ptx::st_shared_v4(at + step * kStepBytes, widen_fp8x8<T>(dtype, {codes.x, codes.y}));
        ptx::st_shared_v4((at ^ 16) + step * kStepBytes, widen_fp8x8<T>(dtype, {codes.z, codes.w}));
      }
    }
  }
};

}  // namespace mxp
