// FP8 attention's fast mode on Hopper, in one pass on FP8 tensor cores. See sm90_kernel.cuh.

#include "attention/sm90_kernel.cuh"

namespace mxp {

MXP_DEFINE(e4m3, Form::Fast)

}  // namespace mxp
