// FP8 attention's strict mode on Hopper, in two passes over f16 copies. See sm90_kernel.cuh.

#include "attention/sm90_kernel.cuh"

namespace mxp {

MXP_DEFINE(f16, Form::Strict)

}  // namespace mxp
