// `wgmma` of 72 columns: a panel's 64, and a tile of eight more.
#pragma once

#include "ptx/wgmma.cuh"

namespace mxp::ptx {

#define MXP_ACC_36 MXP_ACC_32 ", %32, %33, %34, %35"
#define MXP_BIND_36(as) MXP_BIND_32(as), as(d[32]), as(d[33]), as(d[34]), as(d[35])
MXP_WGMMA(72, 36, 36, 37, 38, 39, 40, 41, 42)

}  // namespace mxp::ptx
