// The streaming matmul of stream.cuh on Hopper: the copy engine brings each step.

#include "matmul/mapped.cuh"
#include "matmul/stream.cuh"
#include "ptx/barrier.cuh"
#include "ptx/mbarrier.cuh"
#include "ptx/tma.cuh"
#include "ptx/warp.cuh"

namespace mxp {

class EngineRing {
  const Share &share_;
  const TensorMap *const map_;
  const uint64_t policy_;
  const int first_row_, matrix_;
  const uint32_t buffers_, barriers_;
  Cursor ahead_ = share_.start;
  int stage_ = 0;
  uint32_t parity_ = 0;

 public:
  static constexpr int kWarps = STREAM_HOPPER_WARPS;

  __device__ __forceinline__ EngineRing(const MappedStreamParams &p, const Share &share, const Matrix &matrix, int,
                                        uint32_t buffers, uint32_t barriers)
      : share_(share),
        map_(&p.maps.weights[share.rows.product_index]),
        policy_(weight_policy(p.maps)),
        first_row_(share.rows.first),
        matrix_(mapped_matrix(matrix)),
        buffers_(buffers),
        barriers_(barriers + 8 * share.warp * STREAM_STAGES) {
    if (ptx::elect_one_sync()) ptx::prefetch_tensormap(map_);
    if (threadIdx.x % 32 < STREAM_STAGES) ptx::mbarrier_init(barriers_ + threadIdx.x % 32 * 8, 1);
    ptx::fence_proxy_async();
    __syncwarp();
  }

  __device__ __forceinline__ void fill() {
    if (ahead_.steps_left > 0 && ptx::elect_one_sync()) {
      const uint32_t barrier = barriers_ + 8 * stage_;
      ptx::mbarrier_arrive_expect_tx(barrier, STREAM_STEP_BYTES);
      ptx::tma_load_3d(buffers_ + stage_ * STREAM_STEP_BYTES, map_, ahead_.slice * SLICE_BYTES, first_row_ + ahead_.row,
                       matrix_, barrier, policy_);
    }
    share_.advance(ahead_);
    if (++stage_ == STREAM_STAGES) stage_ = 0;
  }

  __device__ __forceinline__ int await() const {
    ptx::mbarrier_wait(barriers_ + 8 * stage_, parity_);
    return stage_ * STREAM_STEP_BYTES;
  }

  __device__ __forceinline__ void release() {
    __syncwarp();
    fill();
    parity_ ^= stage_ == 0;
  }
};

#define MXP_DEFINE(T, name, Format, tokens)                                                    \
  MXP_KERNEL(stream_##name##_##tokens##_##T, MappedStreamParams, 32 * EngineRing::kWarps, 1) { \
    stream<T, Format, tokens, EngineRing>(p, this_tile(first));                                \
  }
MXP_FOR_FUSED_DECODERS(MXP_DEFINE, 8)
MXP_FOR_FUSED_DECODERS(MXP_DEFINE, 16)

}  // namespace mxp
