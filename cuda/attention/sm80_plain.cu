// Attention by mma.sync in f16 and bf16, on aligned heads, with masks and sinks. See sm80_kernel.cuh.

#include "attention/sm80_kernel.cuh"

namespace mxp {

MXP_FOR_HALVES(MXP_DEFINE, false)
MXP_FOR_HALVES(MXP_DEFINE_DIM, false, 192)

}  // namespace mxp
