// What every class of operations.hpp can do.
#pragma once

#include "binder.hpp"

namespace mxp {

// An operation with its operands and options. It can be run any number of times, and a mistake in an operand is
// reported then.
template <class Form>
class Operation {
 public:
  // Throws `Error`. Most operations run without a workspace, if more slowly.
  void run(mxp_stream stream, const Buffer &workspace = {}) const { try_run(stream, workspace).value(); }

  Result<> try_run(mxp_stream stream, const Buffer &workspace = {}) const {
    return ask<std::monostate>(workspace, [&](const auto *args, auto *) { return Form::kRun(args, stream); });
  }

  // The workspace that serves it best.
  Result<size_t> workspace_bytes(mxp_stream stream) const {
    return ask<size_t>({}, [&](const auto *args, size_t *bytes) { return Form::kWorkspace(args, stream, bytes); });
  }

  // The solver that would run.
  Result<const char *> solver_name(mxp_stream stream, const Buffer &workspace = {}) const {
    return ask<const char *>(workspace,
                             [&](const auto *args, auto *name) { return Form::kSolver(args, stream, name); });
  }

 protected:
  explicit Operation(const char *name) : binder_(name) {}

  detail::Binder binder_;

 private:
  template <class T, class Call>
  Result<T> ask(const Buffer &workspace, Call call) const {
    if (binder_.fault()) return *binder_.fault();
    T value{};
    const auto with_value = [&](const auto *args) { return call(args, &value); };
    return detail::answer(static_cast<const Form *>(this)->apply(workspace, with_value), value);
  }
};

}  // namespace mxp
