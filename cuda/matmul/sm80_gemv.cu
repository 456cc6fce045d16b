// The GEMV of gemv.cuh from sm_80 on: each lane loads its part of a step by `cp.async`.

#include "matmul/gemv.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/registers.cuh"

namespace mxp {

template <class Layout>
class CpAsyncPipeline {
  static constexpr int kStepBytes = GEMV_TILE_ROWS * Layout::kBytes;
  const WarpSchedule &schedule_;
  const uint8_t *const data_;
  const int stride_, row_bytes_;
  const uint32_t buffers_;
  const uint32_t lane_ = ptx::keep_in_register(threadIdx.x % 32);
  int stage_ = 0;

 public:
  static constexpr int kWarps = GEMV_SM80_WARPS;
  static constexpr bool kReleaseWaitsForLoads = false;
  // Where it runs there is no PDL.
  static constexpr bool kPrefetches = false;

  __device__ __forceinline__ CpAsyncPipeline(const GemvParams &p, const WarpSchedule &schedule, const Matrix &matrix,
                                             uint32_t buffers, uint32_t)
      : schedule_(schedule),
        data_(ptx::keep_in_register(row_codes(Layout::kBits, matrix, schedule.first_row))),
        stride_(code_bytes(Layout::kBits, matrix.p.stored_cols)),
        row_bytes_(code_bytes(Layout::kBits, p.matmul.k)),
        buffers_(buffers) {}

  __device__ __forceinline__ int wait() const {
    ptx::cp_async_wait_group<GEMV_STAGES - 1>();
    __syncwarp();
    return stage_;
  }

  __device__ __forceinline__ void release(StepCursor next) {
    __syncwarp();
    issue_load(next);
  }

  // The lanes take the step's pieces in turn.
  __device__ __forceinline__ void issue_load(StepCursor at) {
    const int rows_left = at.steps_left > 0 ? schedule_.row_count - at.row : 0;
#pragma unroll
    for (uint32_t first = 0; first < GEMV_TILE_ROWS * Layout::kPieces; first += 32) {
      const int row = first / Layout::kPieces + (first % Layout::kPieces + lane_) / Layout::kPieces;
      const int in_tile = (first % Layout::kPieces + lane_) % Layout::kPieces * 16;
      const int byte = at.k_tile * Layout::kBytes + in_tile;
      const uint8_t *from = data_ + static_cast<uint32_t>((at.row + row) * stride_ + byte);
      ptx::cp_async_zfill(buffers_ + stage_ + Layout::offset(row, in_tile), from, row < rows_left && byte < row_bytes_);
    }
    ptx::cp_async_commit_group();
    stage_ ^= kStepBytes;
  }
};

#define MXP_DEFINE(T, name, Format, tokens)                                                  \
  MXP_KERNEL(gemv_##name##_##tokens##_##T, GemvParams, 32 * GEMV_SM80_WARPS, 1) {            \
    gemv<T, QuantizedRows<T, Format, tokens>, tokens, CpAsyncPipeline>(p, this_tile(first)); \
  }
MXP_FOR_ONE_TOKEN_DECODERS(MXP_DEFINE, 1)
MXP_FOR_FUSED_DECODERS(MXP_DEFINE, 8)
MXP_FOR_FUSED_DECODERS(MXP_DEFINE, 16)

}  // namespace mxp
