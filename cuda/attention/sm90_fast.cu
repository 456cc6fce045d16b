// FP8 attention's fast mode on Hopper, in one pass on FP8 tensor cores. See hopper.cuh.

#include "attention/hopper.cuh"

namespace mxp {

MXP_DEFINE(e4m3, Form::Fast)

}  // namespace mxp
