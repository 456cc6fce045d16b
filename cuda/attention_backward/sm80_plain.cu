// Attention's gradients by `mma.sync`, with masks but no rarer option. See sm80_kernel.cuh.

#include "attention_backward/sm80_kernel.cuh"

namespace mxp {

MXP_FOR_HALVES(MXP_DEFINE, dq, Dq, 64, false)
MXP_FOR_HALVES(MXP_DEFINE, dq, Dq, 128, false)
MXP_FOR_HALVES(MXP_DEFINE, dq, Dq, 256, false)
MXP_FOR_HALVES(MXP_DEFINE, dkv, Dkv, 64, false)
MXP_FOR_HALVES(MXP_DEFINE, dkv, Dkv, 128, false)
MXP_FOR_HALVES(MXP_DEFINE, dk, Dk, 256, false)
MXP_FOR_HALVES(MXP_DEFINE, dv, Dv, 256, false)

}  // namespace mxp
