// Attention by mma.sync with any option, cache, alignment and FP8 mode. See portable.cuh.

#include "attention/portable.cuh"

namespace mxp {

MXP_FOR_HALVES(MXP_DEFINE, true)

}  // namespace mxp
