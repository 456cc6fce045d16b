// GPTQ's first version, which stores each zero point less one. Its writers subtract from whole words, so a zero point
// of 0 borrows from the next, and one addition undoes that. Fields of 3 bits straddle words, and are stored apart.
#pragma once

#include "format/gptq_v2.cuh"

namespace mxp::format {

using Gptq = GptqLayout<true>;

}  // namespace mxp::format
