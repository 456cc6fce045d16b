// Attention on Hopper in f16 and bf16, with masks and sinks but no rarer option. See sm90_kernel.cuh.

#include "attention/sm90_kernel.cuh"

namespace mxp {

MXP_FOR_HALVES(MXP_DEFINE, Form::Plain)
MXP_FOR_HALVES(MXP_DEFINE_DIM, Form::Plain, 192)

}  // namespace mxp
