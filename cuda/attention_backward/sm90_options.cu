// Attention's gradients on Hopper, with soft-capping, ALiBi, a bias or dropout. See sm90_kernel.cuh.

#include "attention_backward/sm90_kernel.cuh"

namespace mxp {

MXP_FOR_HALVES(MXP_DEFINE, dq, Dq, 128, true)
MXP_FOR_HALVES(MXP_DEFINE, dq, Dq, 256, true)
MXP_FOR_HALVES(MXP_DEFINE, dkv, Dkv, 128, true)
MXP_FOR_HALVES(MXP_DEFINE, dk, Dk, 256, true)
MXP_FOR_HALVES(MXP_DEFINE, dv, Dv, 256, true)

}  // namespace mxp
