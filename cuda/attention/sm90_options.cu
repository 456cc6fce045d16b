// Attention on Hopper with any option, cache and output. See sm90_kernel.cuh.

#include "attention/sm90_kernel.cuh"

namespace mxp {

MXP_FOR_HALVES(MXP_DEFINE, Form::Options)

}  // namespace mxp
