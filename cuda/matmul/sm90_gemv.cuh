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
  const WarpSchedule &schedule_;
  const TensorMap *const map_;
  const uint64_t cache_hint_;
  const int first_row_, matrix_;
  const uint32_t buffers_, barriers_;
  StepCursor ahead_ = schedule_.start;
  int stage_ = 0;
  uint32_t phase_ = 0;

 public:
  static constexpr int kWarps = GEMV_SM90_WARPS;
  // Its proxy fence does.
  static constexpr bool kReleaseWaitsForLoads = true;
  static constexpr bool kPrefetches = true;

  __device__ __forceinline__ TmaPipeline(const GemvTmaParams &p, const WarpSchedule &schedule, const Matrix &matrix,
                                         uint32_t buffers, uint32_t barriers)
      : schedule_(schedule),
        map_(&p.maps.weights[schedule.rows.product_index]),
        cache_hint_(weight_cache_hint(p.maps)),
        first_row_(schedule.rows.first),
        matrix_(tma_matrix_index(matrix)),
        buffers_(buffers),
        barriers_(barriers) {
    if (ptx::elect_one_sync()) ptx::prefetch_tensormap(map_);
    if (threadIdx.x % 32 < GEMV_STAGES) ptx::mbarrier_init(barriers_ + threadIdx.x % 32 * 8, 1);
    ptx::fence_proxy_async();
    __syncwarp();
  }

  // Brings the first steps to L2.
  __device__ __forceinline__ void prefetch(int count) const {
    StepCursor at = ahead_;
#pragma unroll 1
    for (; count > 0 && at.steps_left > 0; --count, schedule_.advance(at)) {
      if (ptx::elect_one_sync()) ptx::tma_prefetch_3d(map_, at.k_tile * Layout::kBytes, first_row_ + at.row, matrix_);
    }
  }

  __device__ __forceinline__ void issue_load() {
    if (ahead_.steps_left > 0 && ptx::elect_one_sync()) {
      const uint32_t barrier = barriers_ + 8 * stage_;
      ptx::mbarrier_arrive_expect_tx(barrier, kStepBytes);
      ptx::tma_load_3d(buffers_ + stage_ * kStepBytes, map_, ahead_.k_tile * Layout::kBytes, first_row_ + ahead_.row,
                       matrix_, barrier, cache_hint_);
    }
    schedule_.advance(ahead_);
    if (++stage_ == GEMV_STAGES) stage_ = 0;
  }

  __device__ __forceinline__ int wait() const {
    ptx::mbarrier_wait(barriers_ + 8 * stage_, phase_);
    return stage_ * kStepBytes;
  }

  // The lanes read the stage through the generic proxy, and TMA refills it through the async one.
  __device__ __forceinline__ void release() {
    __syncwarp();
    ptx::fence_proxy_async();
    issue_load();
    phase_ ^= stage_ == 0;
  }
};

}  // namespace mxp
