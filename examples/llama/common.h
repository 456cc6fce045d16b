// What every part of the engine uses.
#pragma once

#include <cerrno>
#include <cstring>
#include <iostream>
#include <sstream>
#include <stdexcept>

#include "mixprec.hpp"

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
