// The kernels of sm90_kernel.cuh that only the lean decoders have: the narrow ones, and three more widths.

#include "matmul/sm90_kernel.cuh"

namespace mxp {

MXP_FOR_LEAN_DECODERS(MXP_WGMMA_KERNEL, narrow, 32, true)
MXP_FOR_LEAN_DECODERS(MXP_WGMMA_KERNEL, narrow, 64, true)
MXP_FOR_HALVES(MXP_WGMMA_KERNEL, lean, LeanDecoders, wgmma, 160, false)
MXP_FOR_HALVES(MXP_WGMMA_KERNEL, lean, LeanAndMxDecoders, wgmma, 192, false)
MXP_FOR_HALVES(MXP_WGMMA_KERNEL, lean, LeanDecoders, wgmma, 224, false)

}  // namespace mxp
