// The narrowest `wgmma`, of eight columns.
#pragma once

#include "ptx/wgmma.cuh"

namespace mxp::ptx {

#define MXP_ACC_4 "%0, %1, %2, %3"
#define MXP_BIND_4(as) as(d[0]), as(d[1]), as(d[2]), as(d[3])
MXP_WGMMA(8, 4, 4, 5, 6, 7, 8, 9, 10)

}  // namespace mxp::ptx
