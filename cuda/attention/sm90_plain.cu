// Attention on Hopper in f16 and bf16, with masks and sinks but no rarer option. See hopper.cuh.

#include "attention/hopper.cuh"

namespace mxp {

MXP_FOR_HALVES(MXP_DEFINE, Form::Plain)

}  // namespace mxp
