// The Hopper GEMV for dense weights.

#include "matmul/sm90_gemv.cuh"

namespace mxp {

#define MXP_DEFINE(T, tokens)                                          \
  MXP_KERNEL(gemv_##tokens##_##T, GemvTmaParams, 32 * GEMV_SM90_WARPS, 1) { \
    gemv<T, DenseRows<T>, tokens, TmaPipeline>(p, this_tile(first));         \
  }
MXP_FOR_HALVES(MXP_DEFINE, 8)
MXP_FOR_HALVES(MXP_DEFINE, 16)

}  // namespace mxp
