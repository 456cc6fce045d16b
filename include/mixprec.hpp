// mixprec for C++17: a header-only layer over mixprec.h. docs/languages.md is its manual.
// SPDX-License-Identifier: Apache-2.0 OR MIT
//
//   mxp::Matmul(x, weight, y).bias(b).run(stream);
#pragma once

#include "mixprec/checkpoint.hpp"
#include "mixprec/operations.hpp"
#include "mixprec/quantize.hpp"
