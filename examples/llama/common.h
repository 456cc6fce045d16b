// What every part of the engine uses.
#pragma once

#include <cerrno>
#include <cstring>
#include <iostream>
#include <sstream>
#include <stdexcept>

#include "mixprec.h"

// Ends the run with a message made of the parts.
template <class... Parts>
[[noreturn]] void fail(const Parts &...parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::runtime_error(message.str());
}

// Ends the run unless all that was written to the stream has reached the system.
inline void flush_or_fail(std::ostream &stream, const std::string &name) {
  if (!stream.flush()) fail(name, " cannot be written: ", std::strerror(errno));
}

// The longest name of a setting or a weight. std::regex recurses for each character that it matches.
constexpr size_t kLongestName = 512;

// A struct of the library's, as its initializer fills it.
template <class Struct>
Struct defaults(mxp_status (*init)(Struct *, size_t)) {
  Struct filled;
  MXP_CHECK(init(&filled, sizeof filled));
  return filled;
}

// The bytes of `count` f32, f16 or bf16 values.
inline size_t bytes_of(mxp_dtype dtype, int64_t count) { return count * (dtype == MXP_DTYPE_F32 ? 4 : 2); }
