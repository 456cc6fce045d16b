// FP8 attention's strict mode on Hopper, in two passes over f16 copies. See hopper.cuh.

#include "attention/hopper.cuh"

namespace mxp {

MXP_DEFINE(f16, Form::Strict)

}  // namespace mxp
