// A weight's descriptor, with the memory that it describes.
#pragma once

#include <vector>

#include "memory.hpp"
#include "tensor.hpp"

namespace mxp {

// A `[rows, cols]` matrix in any format, or a stack of them. Copies and views share its buffers, and keep them alive.
//
// A method that makes new buffers allocates them, unless it is given `memory`. The weight that it reads must last until
// the stream has done that work.
class Weight {
 public:
  using Memory = std::optional<Buffer>;

  // `owner` is whatever keeps the descriptor's buffers alive, if anything.
  Weight(const mxp_weight &raw = detail::defaults(mxp_weight_init), std::shared_ptr<const void> owner = {})
      : state_(std::make_shared<State>(State{raw, std::move(owner)})) {}

  // Borrows contiguous `[rows, cols]` or `[experts, rows, cols]` values.
  static Result<Weight> dense(const ConstTensor &values) {
    const int last = values.rank() - 1;
    mxp_weight raw = detail::defaults(mxp_weight_init);
    raw.format = MXP_FORMAT_DENSE;
    raw.dtype = mxp_dtype(values.dtype());
    raw.experts = last == 2 ? values.size(0) : 0;
    raw.rows = values.size(last - 1);
    raw.cols = values.size(last);
    raw.data = const_cast<void *>(values.data());
    raw.data_expert_stride = values.stride(last - 2);
    const bool has_rank = last == 1 || raw.experts > 0;
    if (!has_rank || (raw.cols > 1 && values.stride(last) != 1) ||
        (raw.rows > 1 && values.stride(last - 1) != raw.cols))
      return Error(Status::InvalidArgument, "mxp::Weight::dense: values must be contiguous [experts?, rows, cols]");
    return Weight(raw);
  }

  // Weights of one shape and format, from any memory, as the experts of one stack.
  static Result<Weight> stack(const std::vector<Weight> &weights, const Stream &stream, const Memory &memory = {}) {
    std::vector<mxp_weight> all;
    for (const Weight &weight : weights) all.push_back(weight.raw());
    const int64_t count = int64_t(all.size());
    size_t bytes = 0;
    const auto needed = detail::answer(mxp_weight_stack_size(all.data(), count, sizeof(mxp_weight), &bytes), bytes);
    return Weight().rewrite(needed, stream, memory, [&](const mxp_weight *, auto... rest) {
      return mxp_weight_stack(all.data(), count, rest...);
    });
  }

  const mxp_weight &raw() const noexcept { return state_->raw; }
  Format format() const noexcept { return Format(raw().format); }
  DType dtype() const noexcept { return DType(raw().dtype); }
  // 0 for a plain matrix.
  int64_t experts() const noexcept { return raw().experts; }
  int64_t rows() const noexcept { return raw().rows; }
  int64_t cols() const noexcept { return raw().cols; }

  // `row_count` rows from `row` and `col_count` columns from `col`, over the same buffers.
  Result<Weight> view(int64_t row, int64_t row_count, int64_t col, int64_t col_count) const {
    mxp_weight part;
    return sharing(mxp_weight_view(&raw(), row, row_count, col, col_count, &part, sizeof part), part, state_);
  }

  // `count` experts from `first`, over the same buffers.
  Result<Weight> experts(int64_t first, int64_t count) const {
    mxp_weight part;
    return sharing(mxp_weight_experts(&raw(), first, count, &part, sizeof part), part, state_);
  }

  // The memory that `copy` and `place` need.
  Result<size_t> bytes() const {
    size_t count = 0;
    return detail::answer(mxp_weight_size(&raw(), &count), count);
  }

  Result<size_t> repacked_bytes(const Stream &stream) const {
    size_t count = 0;
    return detail::answer(mxp_weight_repack_size(&raw(), stream, &count), count);
  }

  Result<size_t> shard_bytes() const {
    size_t count = 0;
    return detail::answer(mxp_weight_shard_size(&raw(), &count), count);
  }

  // From any memory to the stream's.
  Result<Weight> copy(const Stream &stream, const Memory &memory = {}) const {
    return rewrite(bytes(), stream, memory, mxp_weight_copy);
  }

  // A weight of the same shape and format, to quantize into.
  Result<Weight> place(const Stream &stream, const Memory &memory = {}) const {
    return rewrite(bytes(), stream, memory, mxp_weight_place);
  }

  // The same values in the layout that multiplies fastest on the stream, where the weight must already be.
  Result<Weight> repack(const Stream &stream, const Memory &memory = {}) const {
    return rewrite(repacked_bytes(stream), stream, memory, mxp_weight_repack);
  }

  // A view's values as a weight of their own.
  Result<Weight> shard(const Stream &stream, const Memory &memory = {}) const {
    return rewrite(shard_bytes(), stream, memory, mxp_weight_shard);
  }

 private:
  struct State {
    mxp_weight raw;
    std::shared_ptr<const void> owner;
  };

  static Result<Weight> sharing(mxp_status status, const mxp_weight &raw, std::shared_ptr<const void> owner) {
    if (status != MXP_OK) return detail::last_error(status);
    return Weight(raw, std::move(owner));
  }

  template <class Call>
  Result<Weight> rewrite(const Result<size_t> &needed, const Stream &stream, const Memory &memory, Call call) const {
    if (!needed.ok()) return needed.error();
    const Result<Buffer> to = memory ? Result<Buffer>(*memory) : Buffer::allocate(*needed, stream);
    if (!to.ok()) return to.error();
    mxp_weight made;
    const mxp_status status = call(&raw(), to->data(), to->size(), &made, sizeof made, mxp_stream(stream));
    return sharing(status, made, std::make_shared<Buffer>(*to));
  }

  std::shared_ptr<const State> state_;
};

}  // namespace mxp
