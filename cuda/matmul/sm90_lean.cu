// The kernels of sm90_kernel.cuh that only the lean decoders have: three more widths.

#include "matmul/sm90_kernel.cuh"

namespace mxp {

MXP_FOR_HALVES(MXP_WGMMA_KERNEL, lean, LeanDecoders, wgmma, 160)
MXP_FOR_HALVES(MXP_WGMMA_KERNEL, lean, LeanAndMxDecoders, wgmma, 192)
MXP_FOR_HALVES(MXP_WGMMA_KERNEL, lean, LeanDecoders, wgmma, 224)

}  // namespace mxp
