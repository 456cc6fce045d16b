// The Hopper GEMV for quantized weights.

#include "matmul/sm90_gemv.cuh"

namespace mxp {

#define MXP_DEFINE(T, name, Format, tokens)                                              \
  MXP_KERNEL(gemv_##name##_##tokens##_##T, GemvTmaParams, 32 * GEMV_SM90_WARPS, 1) {     \
    gemv<T, QuantizedRows<T, Format, tokens>, tokens, TmaPipeline>(p, this_tile(first)); \
  }
MXP_FOR_ONE_TOKEN_DECODERS(MXP_DEFINE, 1)
MXP_FOR_FUSED_DECODERS(MXP_DEFINE, 8)
MXP_FOR_FUSED_DECODERS(MXP_DEFINE, 16)

}  // namespace mxp
