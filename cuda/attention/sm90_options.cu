// Attention on Hopper with any option and any output, on 16-bit inputs or copies. See sm90_kernel.cuh.

#include "attention/sm90_kernel.cuh"

namespace mxp {

MXP_FOR_HALVES(MXP_DEFINE, Form::Options)

}  // namespace mxp
