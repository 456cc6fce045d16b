// Attention by mma.sync with any option, cache, alignment and FP8 mode. See sm80_kernel.cuh.

#include "attention/sm80_kernel.cuh"

namespace mxp {

MXP_FOR_HALVES(MXP_DEFINE, true)

}  // namespace mxp
