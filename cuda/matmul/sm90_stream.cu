// The streaming matmul of stream.cuh on Hopper: the copy engine brings each step, and prefetches the first ones while the
// kernel before is still running.

#include "matmul/mapped.cuh"
#include "matmul/stream.cuh"

namespace mxp {

class EngineRing {
  const Share &share_;
  const TensorMap *const map_;
  const uint64_t policy_;
  const int first_row_, matrix_;
  const uint32_t buffers_, barriers_;
  int slice_ = share_.first_slice, row_ = share_.first_row, stage_ = 0;
  uint32_t parity_ = 0;

  __device__ __forceinline__ uint32_t barrier(int stage) const { return barriers_ + stage / (STREAM_STEP_BYTES / 8); }

  __device__ __forceinline__ void refill() {
    if (slice_ < share_.slices && ptx::elect_one()) {
      ptx::barrier_arrive_expecting(barrier(stage_), STREAM_STEP_BYTES);
      ptx::copy_tile(buffers_ + stage_, map_, slice_ * SLICE_BYTES, first_row_ + row_, matrix_, barrier(stage_), policy_);
    }
    share_.advance(slice_, row_);
    stage_ = next_stage(stage_);
  }

 public:
  __device__ __forceinline__ EngineRing(const MappedStreamParams &p, const Share &share, const Matrix &matrix, int, uint32_t buffers)
      : share_(share), map_(&p.maps.weights[share.rows.product_index]), policy_(weight_policy(p.maps)), first_row_(share.rows.first), matrix_(mapped_matrix(matrix)), buffers_(buffers),
        barriers_(buffers - share.warp * STREAM_STAGES * (STREAM_STEP_BYTES - 8) - (STREAM_RINGS_AT - TABLE_BYTES)) {
    if (threadIdx.x % 32 < STREAM_STAGES) ptx::barrier_init(barriers_ + threadIdx.x % 32 * 8, 1);
    ptx::fence_async();
    __syncwarp();
  }

  __device__ __forceinline__ void warm_up() const {
    if (!ptx::elect_one()) return;
    ptx::prefetch_tensor_map(map_);
    share_.for_first_steps([&](int slice, int row) { ptx::prefetch_tile_to_l2(map_, slice * SLICE_BYTES, first_row_ + row, matrix_); });
  }

  __device__ __forceinline__ void start() {
#pragma unroll
    for (int stage = 0; stage < STREAM_STAGES; ++stage) refill();
  }

  __device__ __forceinline__ int await() const {
    ptx::barrier_wait(barrier(stage_), parity_);
    return stage_;
  }

  __device__ __forceinline__ void release() {
    __syncwarp();
    refill();
    parity_ ^= stage_ == 0;
  }
};

#define MXP_DEFINE(T, name, Format, tokens, blocks) \
  MXP_KERNEL(stream_##name##_##tokens##_##T, MappedStreamParams, 32 * STREAM_WARPS, blocks) { stream<T, Format, tokens, EngineRing>(p, this_tile(first)); }
MXP_FOR_DECODERS(MXP_DEFINE, 8, 2)
MXP_FOR_DECODERS(MXP_DEFINE, 16, 1)

}  // namespace mxp
