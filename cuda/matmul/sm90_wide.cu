// The kernels of sm90_kernel.cuh that are bound by the tensor cores.

#include "matmul/sm90_kernel.cuh"

namespace mxp {

MXP_FOR_DECODER_SETS(MXP_WGMMA_KERNEL, wgmma, 256)

}  // namespace mxp
