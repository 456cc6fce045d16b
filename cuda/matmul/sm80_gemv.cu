// The GEMV of gemv.cuh from sm_80 on: each lane loads its part of a step by `cp.async`.

#include "matmul/gemv.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/registers.cuh"

namespace mxp {

class CpAsyncPipeline {
  const WarpSchedule &schedule_;
  const uint8_t *const data_;
  const int stride_, row_bytes_;
  // A lane loads 16 bytes of every fourth row.
  const int row_ = ptx::keep_in_register(threadIdx.x % 32 / 8);
  const int byte_ = ptx::keep_in_register(threadIdx.x % 8 * 16);
  const uint32_t write_at_;
  StepCursor ahead_ = schedule_.start;
  int stage_ = 0;

 public:
  static constexpr int kWarps = GEMV_SM80_WARPS;

  __device__ __forceinline__ CpAsyncPipeline(const GemvParams &p, const WarpSchedule &schedule, const Matrix &matrix,
                                             int per_byte, uint32_t buffers, uint32_t)
      : schedule_(schedule),
        data_(ptx::keep_in_register(matrix.data() + matrix.index(schedule.rows.first, 0) / per_byte)),
        stride_(matrix.p.stored_cols / per_byte),
        row_bytes_(p.matmul.k / per_byte),
        write_at_(ptx::keep_in_register(buffers + row_ * K_TILE_BYTES + (byte_ ^ 16 * row_))) {}

  __device__ __forceinline__ int wait() const {
    ptx::cp_async_wait_group<GEMV_STAGES - 1>();
    __syncwarp();
    return stage_;
  }

  __device__ __forceinline__ void release() {
    __syncwarp();
    issue_load();
  }

  __device__ __forceinline__ void issue_load() {
    const int row = ahead_.row + row_;
    const int byte = ahead_.k_tile * K_TILE_BYTES + byte_;
    const int rows_left = ahead_.steps_left > 0 && byte < row_bytes_ ? schedule_.rows.count - row : 0;
#pragma unroll
    for (int i = 0; i < GEMV_TILE_ROWS; i += 4) {
      const uint32_t to = ((write_at_ + stage_) ^ 16 * (i % 8)) + i * K_TILE_BYTES;
      ptx::cp_async_zfill(to, data_ + static_cast<uint32_t>((row + i) * stride_ + byte), i < rows_left);
    }
    ptx::cp_async_commit_group();
    schedule_.advance(ahead_);
    stage_ = stage_ == (GEMV_STAGES - 1) * GEMV_STEP_BYTES ? 0 : stage_ + GEMV_STEP_BYTES;
  }
};

#define MXP_DEFINE(T, name, Format, tokens)                                               \
  MXP_KERNEL(gemv_##name##_##tokens##_##T, GemvParams, 32 * CpAsyncPipeline::kWarps, 1) { \
    gemv<T, Format, tokens, CpAsyncPipeline>(p, this_tile(first));                        \
  }
MXP_FOR_FUSED_DECODERS(MXP_DEFINE, 8)
MXP_FOR_FUSED_DECODERS(MXP_DEFINE, 16)

}  // namespace mxp
