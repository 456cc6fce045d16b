// Works out a struct's sizes, strides and dtypes from its operands, and checks that they agree.
#pragma once

#include <string_view>

#include "weight.hpp"

namespace mxp::detail {

// Its size is `ceil(symbol * times / per) + plus`. `stride` is a symbol too, or empty if the axis must be contiguous.
struct Axis {
  // An optional axis may be missing or of size 1. A merged one stands for any number of leading axes that step as one.
  enum Kind { Plain, Optional, Merged };

  std::string_view symbol, stride;
  Kind kind;
  int64_t times, per, plus;
};

class Binder {
  using Axes = std::initializer_list<Axis>;

 public:
  explicit Binder(const char *call) : call_(call) {}

  // The first operand that broke its rule.
  const std::optional<Error> &fault() const { return fault_; }

  // `dtype` is a dtype's name, a symbol, or `real(SYMBOL)`.
  template <class T, class Void>
  void bind(T *&field, const BasicTensor<Void> &tensor, const char *name, std::string_view dtype, const char *shape,
            Axes axes) {
    // A struct that serves both reading and writing calls, as a cache's does, has no const.
    field = static_cast<T *>(const_cast<void *>(tensor.data()));
    if (!tensor.valid()) return refuse(name, "is not a valid view");
    const std::string_view wanted = bind_dtype(tensor.dtype(), dtype);
    if (wanted != name_of(tensor.dtype()))
      return refuse(name, std::string("is ") + name_of(tensor.dtype()) + "; it must be " + std::string(wanted));
    bind_axes(tensor, name, shape, axes);
  }

  void bind(const mxp_weight *&field, const Weight &weight, const char *name, const char *shape, Axes axes) {
    field = &weights_.emplace_back(weight).raw();
    const ConstTensor like(nullptr, weight.dtype(),
                           {std::max<int64_t>(weight.experts(), 1), weight.rows(), weight.cols()});
    bind_axes(like, name, shape, axes);
  }

  // Turns the strides of a matrix's rows and columns into its layout and its one stride.
  void choose_layout(const char *name, const std::string &field) {
    const int64_t rows = get(field + "_rows").value_or(1), cols = get(field + "_cols").value_or(1);
    if (rows != 1 && cols != 1) refuse(name, "must have a stride of 1 along its rows or its columns");
    symbols_.emplace_back(field + "_layout", cols == 1 ? MXP_LAYOUT_ROW_MAJOR : MXP_LAYOUT_COLUMN_MAJOR);
    symbols_.emplace_back(field + "_stride", cols == 1 ? rows : cols);
  }

  void forget(std::initializer_list<std::string_view> symbols) {
    const auto is_named = [&](const auto &known) { return std::count(symbols.begin(), symbols.end(), known.first); };
    symbols_.erase(std::remove_if(symbols_.begin(), symbols_.end(), is_named), symbols_.end());
  }

  // Leaves the field as it is if no operand has the symbol.
  template <class T>
  void store(T &field, std::string_view symbol) const {
    field = T(get(symbol).value_or(field));
  }

 private:
  std::optional<int64_t> get(std::string_view symbol) const {
    for (const auto &[known, value] : symbols_) {
      if (known == symbol) return value;
    }
    return {};
  }

  // The symbol's value, which is `value` if it had none.
  int64_t settle(std::string_view symbol, int64_t value) {
    if (const std::optional<int64_t> known = get(symbol)) return *known;
    return symbols_.emplace_back(symbol, value).second;
  }

  void refuse(const char *name, const std::string &reason) {
    if (!fault_) fault_.emplace(Status::InvalidArgument, std::string(call_) + ": " + name + " " + reason);
  }

  std::string_view bind_dtype(DType dtype, std::string_view rule) {
    if (rule.back() == ')') return get(rule.substr(5, rule.size() - 6)) == MXP_DTYPE_F64 ? "f64" : "f32";
    return rule.find("dtype") == rule.npos ? rule : name_of(DType(settle(rule, int64_t(dtype))));
  }

  // Wraps round, where the library would refuse the sizes.
  static int64_t product(int64_t one, int64_t other) { return int64_t(uint64_t(one) * uint64_t(other)); }

  static std::string list(const ConstTensor &tensor, int64_t (ConstTensor::*of)(int) const) {
    std::string text;
    for (int axis = 0; axis < tensor.rank(); ++axis) text += (axis ? ", " : "") + std::to_string((tensor.*of)(axis));
    return "[" + text + "]";
  }

  void bind_axes(const ConstTensor &tensor, const char *name, const char *shape, Axes axes) {
    const auto misshapen = [&](const std::string &detail) {
      refuse(name, "has the shape " + list(tensor, &ConstTensor::size) + "; it must be " + shape + detail);
    };
    const auto scattered = [&](const std::string &detail) {
      refuse(name, "has the strides " + list(tensor, &ConstTensor::stride) + "; " + detail);
    };
    int left = tensor.rank();
    bool is_empty = false;
    for (int axis = 0; axis < left; ++axis) is_empty |= tensor.size(axis) == 0;
    // The stride that the next axis has if it is contiguous.
    int64_t span = 1;
    for (auto axis = std::rbegin(axes); axis != std::rend(axes); ++axis) {
      if (left == 0 && axis->kind == Axis::Plain) return misshapen("");
      // A single row keeps its stride, by which the library sees that outputs lie side by side.
      const int64_t row_stride = axis->kind == Axis::Merged ? tensor.stride(left - 1) : 0;
      int64_t size = 1, stride = 0;
      for (const int end = axis->kind == Axis::Merged ? 0 : std::max(left - 1, 0); left > end;) {
        if (tensor.size(--left) == 1) continue;
        if (size == 1) stride = tensor.stride(left);
        if (!is_empty && tensor.stride(left) != product(size, stride))
          return scattered("its leading axes must step as one");
        size = product(size, tensor.size(left));
      }
      if (axis->kind == Axis::Optional && size == 1) continue;

      const int64_t implied = product(std::max<int64_t>(size - axis->plus, 0), axis->per) / axis->times;
      const int64_t value = axis->symbol.empty() ? 0 : settle(axis->symbol, implied);
      if (size != (product(value, axis->times) + axis->per - 1) / axis->per + axis->plus)
        return misshapen(
            axis->symbol.empty() ? "" : ", where " + std::string(axis->symbol) + " is " + std::to_string(value));
      if (is_empty) stride = span;
      if (size == 1) stride = std::max(span, row_stride);
      const int64_t wanted = axis->stride.empty() ? span : settle(axis->stride, stride);
      if (stride != wanted && size != 1)
        return scattered("that of " + std::string(axis->symbol) + " must be " + std::to_string(wanted));
      span = product(span, size);
    }
    if (left != 0) misshapen("");
  }

  const char *call_;
  std::vector<std::pair<std::string, int64_t>> symbols_;
  // The struct points to their descriptors.
  std::vector<Weight> weights_;
  std::optional<Error> fault_;
};

}  // namespace mxp::detail
