// Errors, as values and as exceptions.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <variant>

#include "enums.hpp"

namespace mxp {

// A failure. `what()` names the call, the argument and the rule.
class Error : public std::runtime_error {
 public:
  Error(Status status, const std::string &message) : std::runtime_error(message), status_(status) {}
  // `Status::Unsupported` means "use your fallback".
  Status status() const noexcept { return status_; }

 private:
  Status status_;
};

// A value or an error. Taking the value of an error throws it, or aborts in a program built without exceptions.
template <class T = std::monostate>
class [[nodiscard]] Result {
 public:
  Result(T value = {}) : state_(std::move(value)) {}
  Result(Error error) : state_(std::move(error)) {}

  bool ok() const noexcept { return state_.index() == 0; }
  Status status() const noexcept { return ok() ? Status::Ok : error().status(); }
  // Only if it is not `ok`.
  const Error &error() const { return std::get<Error>(state_); }

  const T &value() const & { return *checked(); }
  T value() && {
    checked();
    return std::get<T>(std::move(state_));
  }
  const T &operator*() const & { return value(); }
  T operator*() && { return std::move(*this).value(); }
  const T *operator->() const { return checked(); }

 private:
  const T *checked() const {
#ifdef __cpp_exceptions
    if (!ok()) throw error();
#else
    if (!ok()) abort();
#endif
    return std::get_if<T>(&state_);
  }

  std::variant<T, Error> state_;
};

namespace detail {

inline Error last_error(mxp_status status) { return {Status(status), mxp_last_error()}; }

// `value` is read only once the call has written it.
template <class T>
Result<T> answer(mxp_status status, const T &value) {
  if (status != MXP_OK) return last_error(status);
  return value;
}

// A C struct, as its initializer fills it.
template <class Struct>
Struct defaults(mxp_status (*init)(Struct *, size_t)) {
  Struct filled{};
  init(&filled, sizeof filled);
  return filled;
}

}  // namespace detail

// What a C function has just returned. `mxp::result_of(mxp_preload(stream)).value()` throws if it failed.
inline Result<> result_of(mxp_status status) { return detail::answer(status, std::monostate()); }

}  // namespace mxp
