// The multiples of 16 columns up to 160 that wgmma.cuh lacks.
#pragma once

#include "ptx/wgmma.cuh"

namespace mxp::ptx {

MXP_WGMMA(16, 8, 8, 9, 10, 11, 12, 13, 14)
MXP_WGMMA(48, 24, 24, 25, 26, 27, 28, 29, 30)
MXP_WGMMA(96, 48, 48, 49, 50, 51, 52, 53, 54)
MXP_WGMMA(112, 56, 56, 57, 58, 59, 60, 61, 62)
MXP_WGMMA(144, 72, 72, 73, 74, 75, 76, 77, 78)

}  // namespace mxp::ptx
