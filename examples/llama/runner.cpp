#include "runner.h"

// Freeing the old buffer waits for the work that uses it.
void Runner::grow(mxp::Buffer &buffer, size_t bytes) {
  if (bytes > buffer.size()) buffer = device_.allocate(bytes);
}

mxp::Tensor Runner::scratch(std::initializer_list<int64_t> shape, std::optional<mxp::DType> dtype) {
  if (lent_ == scratch_.size()) scratch_.emplace_back();
  mxp::Buffer &buffer = scratch_[lent_++];
  grow(buffer, bytes_of(dtype.value_or(dtype_), shape));
  return {buffer.data(), dtype.value_or(dtype_), shape};
}

// A capture cannot allocate, so a dry run grows the memory first.
Work Runner::record(const Work &work) {
  is_dry_ = true;
  work();
  is_dry_ = false;
  return device_.record(work);
}
