// An open checkpoint of the library's.
#pragma once

#include <memory>
#include <string>

#include "mixprec.h"

using Checkpoint = std::unique_ptr<mxp_checkpoint, decltype(&mxp_checkpoint_close)>;

inline Checkpoint open_checkpoint(const std::string &path) {
  mxp_checkpoint *checkpoint;
  MXP_CHECK(mxp_checkpoint_open(path.c_str(), &checkpoint));
  return {checkpoint, mxp_checkpoint_close};
}
