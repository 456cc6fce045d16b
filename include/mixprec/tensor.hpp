// Views that carry a type, a shape and strides. They own nothing.
#pragma once

#include <array>
#include <initializer_list>
#include <type_traits>
#include <utility>

#include "enums.hpp"

namespace mxp {

inline size_t size_of(DType dtype) { return mxp_dtype_size(mxp_dtype(dtype)); }
inline const char *name_of(DType dtype) { return mxp_dtype_name(mxp_dtype(dtype)); }

// The dtype of a C++ type. Specialize it for one of your own, such as `__nv_bfloat16`.
template <class T>
inline constexpr DType dtype_of{};
template <>
inline constexpr DType dtype_of<float> = DType::F32;
template <>
inline constexpr DType dtype_of<double> = DType::F64;
template <>
inline constexpr DType dtype_of<bool> = DType::Bool;
template <>
inline constexpr DType dtype_of<int8_t> = DType::I8;
template <>
inline constexpr DType dtype_of<uint8_t> = DType::U8;
template <>
inline constexpr DType dtype_of<int32_t> = DType::I32;
template <>
inline constexpr DType dtype_of<int64_t> = DType::I64;
template <>
inline constexpr DType dtype_of<uint64_t> = DType::U64;

// `Void` is `void` or `const void`. Sizes and strides count elements. A view that was asked for wrongly, such as a
// slice past the end, is not `valid`, and every operation refuses it.
template <class Void>
class BasicTensor {
  using Sizes = std::initializer_list<int64_t>;
  using Byte = std::conditional_t<std::is_const_v<Void>, const char, char>;

 public:
  static constexpr int kMaxRank = 6;

  BasicTensor() = default;

  // Without strides it is contiguous and row-major.
  BasicTensor(Void *data, DType dtype, Sizes shape, Sizes strides = {}) : data_(data), dtype_(dtype) {
    if (shape.size() > kMaxRank || (strides.size() != 0 && strides.size() != shape.size())) return;
    uint64_t span = 1;
    for (size_t axis = shape.size(); axis-- > 0; span *= uint64_t(shape_[axis])) {
      shape_[axis] = shape.begin()[axis];
      strides_[axis] = strides.size() != 0 ? strides.begin()[axis] : int64_t(span);
      if (shape_[axis] < 0) return;
    }
    rank_ = int(shape.size());
  }

  template <class T>
  BasicTensor(T *data, Sizes shape, Sizes strides = {})
      : BasicTensor(data, dtype_of<std::remove_cv_t<T>>, shape, strides) {
    static_assert(dtype_of<std::remove_cv_t<T>> != DType{}, "give the DType, or specialize mxp::dtype_of");
  }

  // What may be written may be read.
  template <class Other, class = std::enable_if_t<std::is_convertible_v<Other *, Void *>>>
  BasicTensor(const BasicTensor<Other> &other)
      : data_(other.data_), dtype_(other.dtype_), rank_(other.rank_), shape_(other.shape_), strides_(other.strides_) {}

  bool valid() const noexcept { return rank_ >= 0; }
  Void *data() const noexcept { return data_; }
  DType dtype() const noexcept { return dtype_; }
  int rank() const noexcept { return rank_; }
  int64_t size(int axis) const noexcept { return has(axis) ? shape_[size_t(axis)] : 0; }
  int64_t stride(int axis) const noexcept { return has(axis) ? strides_[size_t(axis)] : 0; }

  // `count` of an axis's entries, from `first` on.
  BasicTensor slice(int axis, int64_t first, int64_t count) const {
    if (!has(axis) || first < 0 || count < 0 || count > size(axis) - first) return {};
    BasicTensor part = *this;
    if (data_) part.data_ = static_cast<Byte *>(data_) + first * stride(axis) * int64_t(size_of(dtype_));
    part.shape_[size_t(axis)] = count;
    return part;
  }

  // One entry of the first axis.
  BasicTensor operator[](int64_t index) const {
    BasicTensor entry = slice(0, index, 1);
    if (!entry.valid()) return {};
    for (int axis = 1; axis < rank_; ++axis) entry.set(axis - 1, size(axis), stride(axis));
    --entry.rank_;
    return entry;
  }

  BasicTensor transpose(int one, int other) const {
    if (!has(one) || !has(other)) return {};
    BasicTensor swapped = *this;
    swapped.set(one, size(other), stride(other));
    swapped.set(other, size(one), stride(one));
    return swapped;
  }

  // An axis as two, of which the second has the size `inner`: a row as heads, for example.
  BasicTensor split(int axis, int64_t inner) const {
    if (!has(axis) || rank_ == kMaxRank || inner < 1 || size(axis) % inner != 0) return {};
    BasicTensor parts = *this;
    for (int later = axis + 1; later < rank_; ++later) parts.set(later + 1, size(later), stride(later));
    parts.set(axis, size(axis) / inner, stride(axis) * inner);
    parts.set(axis + 1, inner, stride(axis));
    ++parts.rank_;
    return parts;
  }

 private:
  template <class>
  friend class BasicTensor;

  bool has(int axis) const noexcept { return axis >= 0 && axis < rank_; }
  void set(int axis, int64_t count, int64_t step) {
    shape_[size_t(axis)] = count;
    strides_[size_t(axis)] = step;
  }

  Void *data_ = nullptr;
  DType dtype_{};
  int rank_ = -1;
  std::array<int64_t, kMaxRank> shape_{}, strides_{};
};

using Tensor = BasicTensor<void>;
using ConstTensor = BasicTensor<const void>;

}  // namespace mxp
