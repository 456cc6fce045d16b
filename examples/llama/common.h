// What every part of the engine uses.
#pragma once

#include <cerrno>
#include <cstring>
#include <optional>
#include <sstream>
#include <stdexcept>

// The parts, one after another.
template <class... Parts>
std::string text(const Parts &...parts) {
  std::ostringstream all;
  (all << ... << parts);
  return all.str();
}

// Ends the run with a message made of the parts.
template <class... Parts>
[[noreturn]] void fail(const Parts &...parts) {
  throw std::runtime_error(text(parts...));
}

// Ends the run unless all that was written to the stream has reached the system.
inline void flush_or_fail(std::ostream &stream, const std::string &name) {
  if (!stream.flush()) fail(name, " cannot be written: ", std::strerror(errno));
}

// If all of a setting's or a weight's name matches a regular expression, `form` with its groups in place of $1 and so
// on.
std::optional<std::string> rewrite(const std::string &name, const std::string &pattern, const std::string &form);
inline bool matches(const std::string &name, const std::string &pattern) {
  return rewrite(name, pattern, "").has_value();
}

// The longest such name. std::regex recurses for each character that it matches.
constexpr size_t kLongestName = 512;
