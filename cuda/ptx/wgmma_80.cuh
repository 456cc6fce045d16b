// `wgmma` with 80 columns.
#pragma once

#include "ptx/wgmma.cuh"

namespace mxp::ptx {

#define MXP_SUMS_40 MXP_SUMS_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define MXP_BIND_40(i) MXP_BIND_32(i), MXP_BIND_8(i + 32)
MXP_WGMMA(80, 40, 40, 41, 42, 43, 44, 45, 46)

}  // namespace mxp::ptx
