// The kernels of sm90_kernel.cuh that are bound by the decoding.

#include "matmul/sm90_kernel.cuh"

namespace mxp {

MXP_FOR_DECODER_SETS(MXP_WGMMA_KERNEL, wgmma, 32)
MXP_FOR_DECODER_SETS(MXP_WGMMA_KERNEL, wgmma, 64)
MXP_FOR_DECODER_SETS(MXP_WGMMA_KERNEL, wgmma, 128)

}  // namespace mxp
