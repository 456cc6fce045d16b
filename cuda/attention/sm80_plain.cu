// Attention by mma.sync in f16 and bf16, on aligned heads, with masks and sinks. See portable.cuh.

#include "attention/portable.cuh"

namespace mxp {

MXP_FOR_HALVES(MXP_DEFINE, false)

}  // namespace mxp
