// The GEMV of gemv.cuh on Hopper: each step is one TMA load. A warp is its own producer, so needs no empty barriers.
#pragma once

#include "matmul/gemv.cuh"
#include "matmul/weight_tma.cuh"
#include "ptx/barrier.cuh"
#include "ptx/mbarrier.cuh"
#include "ptx/tma.cuh"
#include "ptx/warp.cuh"

namespace mxp {

template <class Layout>
class TmaPipeline {
  static constexpr int kStepBytes = GEMV_TILE_ROWS * Layout::kBytes;
  const TensorMap *const map_;
  const uint64_t cache_hint_;
  const int first_row_, matrix_;
  const uint32_t buffers_, barriers_;
  int stage_ = 0;
  uint32_t phase_ = 0;

 public:
  static constexpr int kWarps = GEMV_SM90_WARPS;
  // Its proxy fence does.
  static constexpr bool kReleaseWaitsForLoads = true;
  static constexpr bool kPrefetches = true;

  // Brings the first step to L2.
  __device__ __forceinline__ TmaPipeline(const GemvTmaParams &p, const WarpSchedule &schedule, const Matrix &matrix,
                                         uint32_t buffers, uint32_t barriers)
      : map_(&p.maps.weights[schedule.weight_index]),
        cache_hint_(weight_cache_hint(p.maps)),
        first_row_(schedule.first_row),
        matrix_(tma_matrix_index(matrix)),
        buffers_(buffers),
        barriers_(barriers) {
    if (ptx::elect_one_sync()) {
      const StepCursor at = schedule.start;
      if (at.steps_left > 0) ptx::tma_prefetch_3d(map_, at.k_tile * Layout::kBytes, first_row_ + at.row, matrix_);
#pragma unroll
      for (int stage = 0; stage < GEMV_STAGES; ++stage) ptx::mbarrier_init(barriers_ + 8 * stage, 1);
    }
    ptx::fence_proxy_async();
    __syncwarp();
  }

  __device__ __forceinline__ void issue_load(StepCursor at) {
    if (at.steps_left > 0 && ptx::elect_one_sync()) {
      const uint32_t barrier = barriers_ + 8 * stage_;
      ptx::mbarrier_arrive_expect_tx(barrier, kStepBytes);
      ptx::tma_load_3d(buffers_ + stage_ * kStepBytes, map_, at.k_tile * Layout::kBytes, first_row_ + at.row, matrix_,
                       barrier, cache_hint_);
    }
    stage_ ^= 1;
  }

  __device__ __forceinline__ int wait() const {
    ptx::mbarrier_wait(barriers_ + 8 * stage_, phase_);
    return stage_ * kStepBytes;
  }

  // The lanes read the stage through the generic proxy, and TMA refills it through the async one.
  __device__ __forceinline__ void release(StepCursor next) {
    __syncwarp();
    ptx::fence_proxy_async();
    issue_load(next);
    phase_ ^= stage_ == 0;
  }
};

}  // namespace mxp
