// Generated from src/ffi and build/bindings/forms by `make header`; do not edit.
#pragma once

#include <optional>

#include "operation.hpp"

namespace mxp {

// Softmax attention, forward. The last query lines up with the last key.
//
// - `q`: `[batch, q_heads, q_length, head_dim]`.
// - `k`: `[batch, kv_heads, kv_length, head_dim]`.
// - `v`: `[batch, kv_heads, kv_length, value_dim]`.
// - `out`: `[batch, q_heads, q_length, value_dim]`.
class Attention : public Operation<Attention> {
 public:
  explicit Attention(const ConstTensor &q, const ConstTensor &k, const ConstTensor &v, const Tensor &out) : Operation("mxp::Attention") {
    binder_.bind(args_.q, q, "q", "dtype", "[batch, q_heads, q_length, head_dim]",
                 {{"batch", "args.q_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "args.q_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"q_length", "args.q_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.k, k, "k", "dtype", "[batch, kv_heads, kv_length, head_dim]",
                 {{"batch", "args.k_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "args.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"kv_length", "args.k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.v, v, "v", "dtype", "[batch, kv_heads, kv_length, value_dim]",
                 {{"batch", "args.v_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "args.v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"kv_length", "args.v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.out, out, "out", "out_dtype", "[batch, q_heads, q_length, value_dim]",
                 {{"batch", "args.out_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "args.out_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"q_length", "args.out_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // f32 `[batch, q_heads, q_length]`. In C: NULL, or each query's log-sum-exp in natural units: contiguous
  // `[batch, q_heads, q_length]`, or with packed queries `[q_heads, q_length]`.
  Attention &log_sum_exp(const Tensor &log_sum_exp) {
    binder_.bind(args_.log_sum_exp, log_sum_exp, "log_sum_exp", "f32", "[batch, q_heads, q_length]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[batch, q_heads, q_length]`. In C: NULL, or in the same layout each query's largest score M, and
  // `1 / sum(exp(score - M))`.
  Attention &row_max(const Tensor &row_max) {
    binder_.bind(args_.row_max, row_max, "row_max", "f32", "[batch, q_heads, q_length]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[batch, q_heads, q_length]`.
  Attention &row_inverse_sum(const Tensor &row_inverse_sum) {
    binder_.bind(args_.row_inverse_sum, row_inverse_sum, "row_inverse_sum", "f32", "[batch, q_heads, q_length]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch?, q_heads?, q_length?, kv_length?]`. In C: NULL, or `[batch, q_heads, queries, keys]` with these strides,
  // where the last two are the most that a sequence can have.
  Attention &bias(const ConstTensor &bias) {
    binder_.bind(args_.bias, bias, "bias", "bias_dtype", "[batch?, q_heads?, q_length?, kv_length?]",
                 {{"batch", "args.bias_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"q_heads", "args.bias_strides[1]", detail::Axis::Optional, 1, 1, 0}, {"q_length", "args.bias_strides[2]", detail::Axis::Optional, 1, 1, 0}, {"kv_length", "args.bias_strides[3]", detail::Axis::Optional, 1, 1, 0}});
    return *this;
  }
  // i32 `[batch]`. In C: NULL, or how many of its keys each sequence has in use. Required with a cache.
  Attention &kv_lengths(const ConstTensor &kv_lengths) {
    binder_.bind(args_.kv_lengths, kv_lengths, "kv_lengths", "i32", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[batch?, q_heads]`. In C: NULL, or for each query head a slope: a score gains
  // `slope * (key's position - query's position)`.
  Attention &alibi_slopes(const ConstTensor &alibi_slopes) {
    binder_.bind(args_.alibi_slopes, alibi_slopes, "alibi_slopes", "f32", "[batch?, q_heads]",
                 {{"batch", "args.alibi_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"q_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[q_heads]`. In C: NULL, or for each query head a score that joins the softmax and has no value.
  Attention &sinks(const ConstTensor &sinks) {
    binder_.bind(args_.sinks, sinks, "sinks", "f32", "[q_heads]",
                 {{"q_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // u64 `[2]`. In C: NULL, or a seed and an offset in the stream's memory, to use instead of those.
  Attention &dropout_state(const ConstTensor &dropout_state) {
    binder_.bind(args_.dropout_state, dropout_state, "dropout_state", "u64", "[2]",
                 {{"", "", detail::Axis::Plain, 1, 1, 2}});
    return *this;
  }
  // f32 `[batch?, kv_heads?]`. In C: In the stream's memory: one value each, unless the first three are given strides.
  // NULL means 1.
  Attention &descale_q(const ConstTensor &descale_q) {
    binder_.bind(args_.descale_q, descale_q, "descale_q", "f32", "[batch?, kv_heads?]",
                 {{"batch", "args.descale_q_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"kv_heads", "args.descale_q_strides[1]", detail::Axis::Optional, 1, 1, 0}});
    return *this;
  }
  // f32 `[batch?, kv_heads?]`.
  Attention &descale_k(const ConstTensor &descale_k) {
    binder_.bind(args_.descale_k, descale_k, "descale_k", "f32", "[batch?, kv_heads?]",
                 {{"batch", "args.descale_k_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"kv_heads", "args.descale_k_strides[1]", detail::Axis::Optional, 1, 1, 0}});
    return *this;
  }
  // f32 `[batch?, kv_heads?]`.
  Attention &descale_v(const ConstTensor &descale_v) {
    binder_.bind(args_.descale_v, descale_v, "descale_v", "f32", "[batch?, kv_heads?]",
                 {{"batch", "args.descale_v_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"kv_heads", "args.descale_v_strides[1]", detail::Axis::Optional, 1, 1, 0}});
    return *this;
  }
  // f32 `[...1]`.
  Attention &descale_s(const ConstTensor &descale_s) {
    binder_.bind(args_.descale_s, descale_s, "descale_s", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`.
  Attention &scale_s(const ConstTensor &scale_s) {
    binder_.bind(args_.scale_s, scale_s, "scale_s", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`.
  Attention &scale_o(const ConstTensor &scale_o) {
    binder_.bind(args_.scale_o, scale_o, "scale_o", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`. In C: NULL, or set to the largest probability, before dropout and `scale_s`, and the largest
  // magnitude of the output, before `scale_o`.
  Attention &amax_s(const Tensor &amax_s) {
    binder_.bind(args_.amax_s, amax_s, "amax_s", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`.
  Attention &amax_o(const Tensor &amax_o) {
    binder_.bind(args_.amax_o, amax_o, "amax_o", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // u32 `[batch, q_length, tree_words]`. In C: NULL, or `tree_words` words for each query: contiguous
  // `[batch, q_length, tree_words]`, or with packed queries `[q_length, tree_words]`. With P = keys - queries, a query
  // sees the keys below P, and key `P + j` if bit `j % 32` of its word `j / 32` is set. That replaces `causal` and
  // `window_right`, and the position of query i and of key `P + i` becomes `P + max(the bits set for i, 1) - 1`. Bits
  // past a sequence's queries are ignored, and so is the mask of a sequence of more than `32 * tree_words` queries.
  Attention &tree_mask(const ConstTensor &tree_mask) {
    binder_.bind(args_.tree_mask, tree_mask, "tree_mask", "u32", "[batch, q_length, tree_words]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}, {"tree_words", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: In host memory. NULL means `1 / sqrt(head_dim)`.
  Attention &scale(float value) {
    scale_ = value;
    return *this;
  }
  // 0, or a bound on the lengths that the three arrays above give. It plans the launch, and longer ones are cut to it.
  Attention &max_q_length(int64_t value) {
    args_.max_q_length = value;
    return *this;
  }
  // The struct's `max_kv_length`.
  Attention &max_kv_length(int64_t value) {
    args_.max_kv_length = value;
    return *this;
  }
  // If not 0, a query sees no key after its position.
  Attention &causal(bool value = true) {
    args_.causal = value;
    return *this;
  }
  // If not 0, a scaled score s becomes `softcap * tanh(s / softcap)`, before the bias.
  Attention &softcap(float value) {
    args_.softcap = value;
    return *this;
  }
  // If not 0, how many keys a query sees up to its position, and from it on. Both count the position itself.
  Attention &window_left(int64_t value) {
    args_.window_left = value;
    return *this;
  }
  // The struct's `window_right`.
  Attention &window_right(int64_t value) {
    args_.window_right = value;
    return *this;
  }
  // The probability, below 1, that a key is dropped for a query.
  Attention &dropout(float value) {
    args_.dropout = value;
    return *this;
  }
  // The struct's `dropout_seed`.
  Attention &dropout_seed(uint64_t value) {
    args_.dropout_seed = value;
    return *this;
  }
  // The struct's `dropout_offset`.
  Attention &dropout_offset(uint64_t value) {
    args_.dropout_offset = value;
    return *this;
  }
  // Required for FP8. This and the next eight pointers are for FP8 alone.
  Attention &fp8_mode(Fp8Mode value) {
    args_.fp8_mode = mxp_fp8_mode(value);
    return *this;
  }
  // The name of a solver to force.
  Attention &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // If not 0, a query at position p sees only keys at a position k with `k / attention_chunk == p / attention_chunk`,
  // and none if p is negative. The other masks still apply.
  Attention &attention_chunk(int64_t value) {
    args_.attention_chunk = value;
    return *this;
  }
  // If not 0, a score gains `-slope * |key's position - query's position|` instead.
  Attention &alibi_symmetric(bool value = true) {
    args_.alibi_symmetric = value;
    return *this;
  }
  // If not 0, a token's output has the same bits in prefill, whole or in chunks, and in decoding: in any batch, paged
  // or not, and with any workspace. The types, head sizes, options, alignment and device must be the same, and there
  // can be no dropout.
  Attention &batch_invariant(bool value = true) {
    args_.batch_invariant = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_attention;
  static constexpr auto kSolver = mxp_attention_solver;
  static constexpr auto kWorkspace = mxp_attention_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    binder_.store(args.q_strides[0], "args.q_strides[0]");
    binder_.store(args.q_strides[1], "args.q_strides[1]");
    binder_.store(args.q_strides[2], "args.q_strides[2]");
    binder_.store(args.batch, "batch");
    binder_.store(args.q_heads, "q_heads");
    binder_.store(args.q_length, "q_length");
    binder_.store(args.head_dim, "head_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.k_strides[0], "args.k_strides[0]");
    binder_.store(args.k_strides[1], "args.k_strides[1]");
    binder_.store(args.k_strides[2], "args.k_strides[2]");
    binder_.store(args.kv_heads, "kv_heads");
    binder_.store(args.kv_length, "kv_length");
    binder_.store(args.v_strides[0], "args.v_strides[0]");
    binder_.store(args.v_strides[1], "args.v_strides[1]");
    binder_.store(args.v_strides[2], "args.v_strides[2]");
    binder_.store(args.value_dim, "value_dim");
    binder_.store(args.out_strides[0], "args.out_strides[0]");
    binder_.store(args.out_strides[1], "args.out_strides[1]");
    binder_.store(args.out_strides[2], "args.out_strides[2]");
    binder_.store(args.out_dtype, "out_dtype");
    binder_.store(args.bias_strides[0], "args.bias_strides[0]");
    binder_.store(args.bias_strides[1], "args.bias_strides[1]");
    binder_.store(args.bias_strides[2], "args.bias_strides[2]");
    binder_.store(args.bias_strides[3], "args.bias_strides[3]");
    binder_.store(args.bias_dtype, "bias_dtype");
    binder_.store(args.alibi_batch_stride, "args.alibi_batch_stride");
    binder_.store(args.descale_q_strides[0], "args.descale_q_strides[0]");
    binder_.store(args.descale_q_strides[1], "args.descale_q_strides[1]");
    binder_.store(args.descale_k_strides[0], "args.descale_k_strides[0]");
    binder_.store(args.descale_k_strides[1], "args.descale_k_strides[1]");
    binder_.store(args.descale_v_strides[0], "args.descale_v_strides[0]");
    binder_.store(args.descale_v_strides[1], "args.descale_v_strides[1]");
    binder_.store(args.tree_words, "tree_words");
    if (scale_) args.scale = &*scale_;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_attention_args args_ = detail::defaults(mxp_attention_args_init);
  std::optional<float> scale_;
};

// Softmax attention over sequences that lie end to end.
//
// - `q`: `[q_length, q_heads, head_dim]`.
// - `k`: `[kv_length, kv_heads, head_dim]`.
// - `v`: `[kv_length, kv_heads, value_dim]`.
// - `cu_seqlens_q`: i32 `[batch+1]`.
// - `cu_seqlens_kv`: i32 `[batch+1]`.
// - `out`: `[q_length, q_heads, value_dim]`.
class PackedAttention : public Operation<PackedAttention> {
 public:
  explicit PackedAttention(const ConstTensor &q, const ConstTensor &k, const ConstTensor &v, const ConstTensor &cu_seqlens_q, const ConstTensor &cu_seqlens_kv, const Tensor &out) : Operation("mxp::PackedAttention") {
    binder_.bind(args_.q, q, "q", "dtype", "[q_length, q_heads, head_dim]",
                 {{"q_length", "args.q_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "args.q_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.k, k, "k", "dtype", "[kv_length, kv_heads, head_dim]",
                 {{"kv_length", "args.k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "args.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.v, v, "v", "dtype", "[kv_length, kv_heads, value_dim]",
                 {{"kv_length", "args.v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "args.v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.cu_seqlens_q, cu_seqlens_q, "cu_seqlens_q", "i32", "[batch+1]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 1}});
    binder_.bind(args_.cu_seqlens_kv, cu_seqlens_kv, "cu_seqlens_kv", "i32", "[batch+1]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 1}});
    binder_.bind(args_.out, out, "out", "out_dtype", "[q_length, q_heads, value_dim]",
                 {{"q_length", "args.out_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "args.out_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // f32 `[q_heads, q_length]`. In C: NULL, or each query's log-sum-exp in natural units: contiguous
  // `[batch, q_heads, q_length]`, or with packed queries `[q_heads, q_length]`.
  PackedAttention &log_sum_exp(const Tensor &log_sum_exp) {
    binder_.bind(args_.log_sum_exp, log_sum_exp, "log_sum_exp", "f32", "[q_heads, q_length]",
                 {{"q_heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[q_heads, q_length]`. In C: NULL, or in the same layout each query's largest score M, and
  // `1 / sum(exp(score - M))`.
  PackedAttention &row_max(const Tensor &row_max) {
    binder_.bind(args_.row_max, row_max, "row_max", "f32", "[q_heads, q_length]",
                 {{"q_heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[q_heads, q_length]`.
  PackedAttention &row_inverse_sum(const Tensor &row_inverse_sum) {
    binder_.bind(args_.row_inverse_sum, row_inverse_sum, "row_inverse_sum", "f32", "[q_heads, q_length]",
                 {{"q_heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[batch]`. In C: NULL, or how many of its keys each sequence has in use. Required with a cache.
  PackedAttention &kv_lengths(const ConstTensor &kv_lengths) {
    binder_.bind(args_.kv_lengths, kv_lengths, "kv_lengths", "i32", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[batch?, q_heads]`. In C: NULL, or for each query head a slope: a score gains
  // `slope * (key's position - query's position)`.
  PackedAttention &alibi_slopes(const ConstTensor &alibi_slopes) {
    binder_.bind(args_.alibi_slopes, alibi_slopes, "alibi_slopes", "f32", "[batch?, q_heads]",
                 {{"batch", "args.alibi_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"q_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[q_heads]`. In C: NULL, or for each query head a score that joins the softmax and has no value.
  PackedAttention &sinks(const ConstTensor &sinks) {
    binder_.bind(args_.sinks, sinks, "sinks", "f32", "[q_heads]",
                 {{"q_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // u64 `[2]`. In C: NULL, or a seed and an offset in the stream's memory, to use instead of those.
  PackedAttention &dropout_state(const ConstTensor &dropout_state) {
    binder_.bind(args_.dropout_state, dropout_state, "dropout_state", "u64", "[2]",
                 {{"", "", detail::Axis::Plain, 1, 1, 2}});
    return *this;
  }
  // f32 `[batch?, kv_heads?]`. In C: In the stream's memory: one value each, unless the first three are given strides.
  // NULL means 1.
  PackedAttention &descale_q(const ConstTensor &descale_q) {
    binder_.bind(args_.descale_q, descale_q, "descale_q", "f32", "[batch?, kv_heads?]",
                 {{"batch", "args.descale_q_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"kv_heads", "args.descale_q_strides[1]", detail::Axis::Optional, 1, 1, 0}});
    return *this;
  }
  // f32 `[batch?, kv_heads?]`.
  PackedAttention &descale_k(const ConstTensor &descale_k) {
    binder_.bind(args_.descale_k, descale_k, "descale_k", "f32", "[batch?, kv_heads?]",
                 {{"batch", "args.descale_k_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"kv_heads", "args.descale_k_strides[1]", detail::Axis::Optional, 1, 1, 0}});
    return *this;
  }
  // f32 `[batch?, kv_heads?]`.
  PackedAttention &descale_v(const ConstTensor &descale_v) {
    binder_.bind(args_.descale_v, descale_v, "descale_v", "f32", "[batch?, kv_heads?]",
                 {{"batch", "args.descale_v_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"kv_heads", "args.descale_v_strides[1]", detail::Axis::Optional, 1, 1, 0}});
    return *this;
  }
  // f32 `[...1]`.
  PackedAttention &descale_s(const ConstTensor &descale_s) {
    binder_.bind(args_.descale_s, descale_s, "descale_s", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`.
  PackedAttention &scale_s(const ConstTensor &scale_s) {
    binder_.bind(args_.scale_s, scale_s, "scale_s", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`.
  PackedAttention &scale_o(const ConstTensor &scale_o) {
    binder_.bind(args_.scale_o, scale_o, "scale_o", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`. In C: NULL, or set to the largest probability, before dropout and `scale_s`, and the largest
  // magnitude of the output, before `scale_o`.
  PackedAttention &amax_s(const Tensor &amax_s) {
    binder_.bind(args_.amax_s, amax_s, "amax_s", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`.
  PackedAttention &amax_o(const Tensor &amax_o) {
    binder_.bind(args_.amax_o, amax_o, "amax_o", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // u32 `[q_length, tree_words]`. In C: NULL, or `tree_words` words for each query: contiguous
  // `[batch, q_length, tree_words]`, or with packed queries `[q_length, tree_words]`. With P = keys - queries, a query
  // sees the keys below P, and key `P + j` if bit `j % 32` of its word `j / 32` is set. That replaces `causal` and
  // `window_right`, and the position of query i and of key `P + i` becomes `P + max(the bits set for i, 1) - 1`. Bits
  // past a sequence's queries are ignored, and so is the mask of a sequence of more than `32 * tree_words` queries.
  PackedAttention &tree_mask(const ConstTensor &tree_mask) {
    binder_.bind(args_.tree_mask, tree_mask, "tree_mask", "u32", "[q_length, tree_words]",
                 {{"q_length", "", detail::Axis::Plain, 1, 1, 0}, {"tree_words", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: In host memory. NULL means `1 / sqrt(head_dim)`.
  PackedAttention &scale(float value) {
    scale_ = value;
    return *this;
  }
  // 0, or a bound on the lengths that the three arrays above give. It plans the launch, and longer ones are cut to it.
  PackedAttention &max_q_length(int64_t value) {
    args_.max_q_length = value;
    return *this;
  }
  // The struct's `max_kv_length`.
  PackedAttention &max_kv_length(int64_t value) {
    args_.max_kv_length = value;
    return *this;
  }
  // If not 0, a query sees no key after its position.
  PackedAttention &causal(bool value = true) {
    args_.causal = value;
    return *this;
  }
  // If not 0, a scaled score s becomes `softcap * tanh(s / softcap)`, before the bias.
  PackedAttention &softcap(float value) {
    args_.softcap = value;
    return *this;
  }
  // If not 0, how many keys a query sees up to its position, and from it on. Both count the position itself.
  PackedAttention &window_left(int64_t value) {
    args_.window_left = value;
    return *this;
  }
  // The struct's `window_right`.
  PackedAttention &window_right(int64_t value) {
    args_.window_right = value;
    return *this;
  }
  // The probability, below 1, that a key is dropped for a query.
  PackedAttention &dropout(float value) {
    args_.dropout = value;
    return *this;
  }
  // The struct's `dropout_seed`.
  PackedAttention &dropout_seed(uint64_t value) {
    args_.dropout_seed = value;
    return *this;
  }
  // The struct's `dropout_offset`.
  PackedAttention &dropout_offset(uint64_t value) {
    args_.dropout_offset = value;
    return *this;
  }
  // Required for FP8. This and the next eight pointers are for FP8 alone.
  PackedAttention &fp8_mode(Fp8Mode value) {
    args_.fp8_mode = mxp_fp8_mode(value);
    return *this;
  }
  // The name of a solver to force.
  PackedAttention &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // If not 0, a query at position p sees only keys at a position k with `k / attention_chunk == p / attention_chunk`,
  // and none if p is negative. The other masks still apply.
  PackedAttention &attention_chunk(int64_t value) {
    args_.attention_chunk = value;
    return *this;
  }
  // If not 0, a score gains `-slope * |key's position - query's position|` instead.
  PackedAttention &alibi_symmetric(bool value = true) {
    args_.alibi_symmetric = value;
    return *this;
  }
  // If not 0, a token's output has the same bits in prefill, whole or in chunks, and in decoding: in any batch, paged
  // or not, and with any workspace. The types, head sizes, options, alignment and device must be the same, and there
  // can be no dropout.
  PackedAttention &batch_invariant(bool value = true) {
    args_.batch_invariant = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_attention;
  static constexpr auto kSolver = mxp_attention_solver;
  static constexpr auto kWorkspace = mxp_attention_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    binder_.store(args.q_strides[2], "args.q_strides[2]");
    binder_.store(args.q_strides[1], "args.q_strides[1]");
    binder_.store(args.q_length, "q_length");
    binder_.store(args.q_heads, "q_heads");
    binder_.store(args.head_dim, "head_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.k_strides[2], "args.k_strides[2]");
    binder_.store(args.k_strides[1], "args.k_strides[1]");
    binder_.store(args.kv_length, "kv_length");
    binder_.store(args.kv_heads, "kv_heads");
    binder_.store(args.v_strides[2], "args.v_strides[2]");
    binder_.store(args.v_strides[1], "args.v_strides[1]");
    binder_.store(args.value_dim, "value_dim");
    binder_.store(args.batch, "batch");
    binder_.store(args.out_strides[2], "args.out_strides[2]");
    binder_.store(args.out_strides[1], "args.out_strides[1]");
    binder_.store(args.out_dtype, "out_dtype");
    binder_.store(args.alibi_batch_stride, "args.alibi_batch_stride");
    binder_.store(args.descale_q_strides[0], "args.descale_q_strides[0]");
    binder_.store(args.descale_q_strides[1], "args.descale_q_strides[1]");
    binder_.store(args.descale_k_strides[0], "args.descale_k_strides[0]");
    binder_.store(args.descale_k_strides[1], "args.descale_k_strides[1]");
    binder_.store(args.descale_v_strides[0], "args.descale_v_strides[0]");
    binder_.store(args.descale_v_strides[1], "args.descale_v_strides[1]");
    binder_.store(args.tree_words, "tree_words");
    if (scale_) args.scale = &*scale_;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_attention_args args_ = detail::defaults(mxp_attention_args_init);
  std::optional<float> scale_;
};

// Softmax attention over a paged cache.
//
// - `q`: `[batch, q_heads, q_length, head_dim]`.
// - `k_cache`: `[pages, kv_heads, page_size, head_dim]`.
// - `v_cache`: `[pages, kv_heads, page_size, value_dim]`.
// - `block_table`: i32 `[batch, table_pages]`.
// - `kv_lengths`: i32 `[batch]`.
// - `out`: `[batch, q_heads, q_length, value_dim]`.
class PagedAttention : public Operation<PagedAttention> {
 public:
  explicit PagedAttention(const ConstTensor &q, const ConstTensor &k_cache, const ConstTensor &v_cache, const ConstTensor &block_table, const ConstTensor &kv_lengths, const Tensor &out) : Operation("mxp::PagedAttention") {
    binder_.bind(args_.q, q, "q", "dtype", "[batch, q_heads, q_length, head_dim]",
                 {{"batch", "args.q_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "args.q_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"q_length", "args.q_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(cache_.k, k_cache, "k_cache", "cache_dtype", "[pages, kv_heads, page_size, head_dim]",
                 {{"pages", "cache.k_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "cache.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"page_size", "cache.k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(cache_.v, v_cache, "v_cache", "cache_dtype", "[pages, kv_heads, page_size, value_dim]",
                 {{"pages", "cache.v_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "cache.v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"page_size", "cache.v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.block_table, block_table, "block_table", "i32", "[batch, table_pages]",
                 {{"batch", "args.block_table_stride", detail::Axis::Plain, 1, 1, 0}, {"table_pages", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.kv_lengths, kv_lengths, "kv_lengths", "i32", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.out, out, "out", "out_dtype", "[batch, q_heads, q_length, value_dim]",
                 {{"batch", "args.out_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "args.out_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"q_length", "args.out_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // f32 `[batch, q_heads, q_length]`. In C: NULL, or each query's log-sum-exp in natural units: contiguous
  // `[batch, q_heads, q_length]`, or with packed queries `[q_heads, q_length]`.
  PagedAttention &log_sum_exp(const Tensor &log_sum_exp) {
    binder_.bind(args_.log_sum_exp, log_sum_exp, "log_sum_exp", "f32", "[batch, q_heads, q_length]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[batch, q_heads, q_length]`. In C: NULL, or in the same layout each query's largest score M, and
  // `1 / sum(exp(score - M))`.
  PagedAttention &row_max(const Tensor &row_max) {
    binder_.bind(args_.row_max, row_max, "row_max", "f32", "[batch, q_heads, q_length]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[batch, q_heads, q_length]`.
  PagedAttention &row_inverse_sum(const Tensor &row_inverse_sum) {
    binder_.bind(args_.row_inverse_sum, row_inverse_sum, "row_inverse_sum", "f32", "[batch, q_heads, q_length]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[...1]`. In C: For FP8: what a stored value is to be multiplied by. NULL means 1.
  PagedAttention &k_scale(const ConstTensor &k_scale) {
    binder_.bind(cache_.k_scale, k_scale, "k_scale", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`.
  PagedAttention &v_scale(const ConstTensor &v_scale) {
    binder_.bind(cache_.v_scale, v_scale, "v_scale", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[batch?, q_heads]`. In C: NULL, or for each query head a slope: a score gains
  // `slope * (key's position - query's position)`.
  PagedAttention &alibi_slopes(const ConstTensor &alibi_slopes) {
    binder_.bind(args_.alibi_slopes, alibi_slopes, "alibi_slopes", "f32", "[batch?, q_heads]",
                 {{"batch", "args.alibi_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"q_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[q_heads]`. In C: NULL, or for each query head a score that joins the softmax and has no value.
  PagedAttention &sinks(const ConstTensor &sinks) {
    binder_.bind(args_.sinks, sinks, "sinks", "f32", "[q_heads]",
                 {{"q_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // u64 `[2]`. In C: NULL, or a seed and an offset in the stream's memory, to use instead of those.
  PagedAttention &dropout_state(const ConstTensor &dropout_state) {
    binder_.bind(args_.dropout_state, dropout_state, "dropout_state", "u64", "[2]",
                 {{"", "", detail::Axis::Plain, 1, 1, 2}});
    return *this;
  }
  // f32 `[batch?, kv_heads?]`. In C: In the stream's memory: one value each, unless the first three are given strides.
  // NULL means 1.
  PagedAttention &descale_q(const ConstTensor &descale_q) {
    binder_.bind(args_.descale_q, descale_q, "descale_q", "f32", "[batch?, kv_heads?]",
                 {{"batch", "args.descale_q_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"kv_heads", "args.descale_q_strides[1]", detail::Axis::Optional, 1, 1, 0}});
    return *this;
  }
  // f32 `[batch?, kv_heads?]`.
  PagedAttention &descale_k(const ConstTensor &descale_k) {
    binder_.bind(args_.descale_k, descale_k, "descale_k", "f32", "[batch?, kv_heads?]",
                 {{"batch", "args.descale_k_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"kv_heads", "args.descale_k_strides[1]", detail::Axis::Optional, 1, 1, 0}});
    return *this;
  }
  // f32 `[batch?, kv_heads?]`.
  PagedAttention &descale_v(const ConstTensor &descale_v) {
    binder_.bind(args_.descale_v, descale_v, "descale_v", "f32", "[batch?, kv_heads?]",
                 {{"batch", "args.descale_v_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"kv_heads", "args.descale_v_strides[1]", detail::Axis::Optional, 1, 1, 0}});
    return *this;
  }
  // f32 `[...1]`.
  PagedAttention &descale_s(const ConstTensor &descale_s) {
    binder_.bind(args_.descale_s, descale_s, "descale_s", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`.
  PagedAttention &scale_s(const ConstTensor &scale_s) {
    binder_.bind(args_.scale_s, scale_s, "scale_s", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`.
  PagedAttention &scale_o(const ConstTensor &scale_o) {
    binder_.bind(args_.scale_o, scale_o, "scale_o", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`. In C: NULL, or set to the largest probability, before dropout and `scale_s`, and the largest
  // magnitude of the output, before `scale_o`.
  PagedAttention &amax_s(const Tensor &amax_s) {
    binder_.bind(args_.amax_s, amax_s, "amax_s", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`.
  PagedAttention &amax_o(const Tensor &amax_o) {
    binder_.bind(args_.amax_o, amax_o, "amax_o", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // u32 `[batch, q_length, tree_words]`. In C: NULL, or `tree_words` words for each query: contiguous
  // `[batch, q_length, tree_words]`, or with packed queries `[q_length, tree_words]`. With P = keys - queries, a query
  // sees the keys below P, and key `P + j` if bit `j % 32` of its word `j / 32` is set. That replaces `causal` and
  // `window_right`, and the position of query i and of key `P + i` becomes `P + max(the bits set for i, 1) - 1`. Bits
  // past a sequence's queries are ignored, and so is the mask of a sequence of more than `32 * tree_words` queries.
  PagedAttention &tree_mask(const ConstTensor &tree_mask) {
    binder_.bind(args_.tree_mask, tree_mask, "tree_mask", "u32", "[batch, q_length, tree_words]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}, {"tree_words", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: In host memory. NULL means `1 / sqrt(head_dim)`.
  PagedAttention &scale(float value) {
    scale_ = value;
    return *this;
  }
  // 0, or a bound on the lengths that the three arrays above give. It plans the launch, and longer ones are cut to it.
  PagedAttention &max_q_length(int64_t value) {
    args_.max_q_length = value;
    return *this;
  }
  // The struct's `max_kv_length`.
  PagedAttention &max_kv_length(int64_t value) {
    args_.max_kv_length = value;
    return *this;
  }
  // If not 0, a query sees no key after its position.
  PagedAttention &causal(bool value = true) {
    args_.causal = value;
    return *this;
  }
  // If not 0, a scaled score s becomes `softcap * tanh(s / softcap)`, before the bias.
  PagedAttention &softcap(float value) {
    args_.softcap = value;
    return *this;
  }
  // If not 0, how many keys a query sees up to its position, and from it on. Both count the position itself.
  PagedAttention &window_left(int64_t value) {
    args_.window_left = value;
    return *this;
  }
  // The struct's `window_right`.
  PagedAttention &window_right(int64_t value) {
    args_.window_right = value;
    return *this;
  }
  // The probability, below 1, that a key is dropped for a query.
  PagedAttention &dropout(float value) {
    args_.dropout = value;
    return *this;
  }
  // The struct's `dropout_seed`.
  PagedAttention &dropout_seed(uint64_t value) {
    args_.dropout_seed = value;
    return *this;
  }
  // The struct's `dropout_offset`.
  PagedAttention &dropout_offset(uint64_t value) {
    args_.dropout_offset = value;
    return *this;
  }
  // Required for FP8. This and the next eight pointers are for FP8 alone.
  PagedAttention &fp8_mode(Fp8Mode value) {
    args_.fp8_mode = mxp_fp8_mode(value);
    return *this;
  }
  // The name of a solver to force.
  PagedAttention &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // If not 0, a query at position p sees only keys at a position k with `k / attention_chunk == p / attention_chunk`,
  // and none if p is negative. The other masks still apply.
  PagedAttention &attention_chunk(int64_t value) {
    args_.attention_chunk = value;
    return *this;
  }
  // If not 0, a score gains `-slope * |key's position - query's position|` instead.
  PagedAttention &alibi_symmetric(bool value = true) {
    args_.alibi_symmetric = value;
    return *this;
  }
  // If not 0, a token's output has the same bits in prefill, whole or in chunks, and in decoding: in any batch, paged
  // or not, and with any workspace. The types, head sizes, options, alignment and device must be the same, and there
  // can be no dropout.
  PagedAttention &batch_invariant(bool value = true) {
    args_.batch_invariant = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_attention;
  static constexpr auto kSolver = mxp_attention_solver;
  static constexpr auto kWorkspace = mxp_attention_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto cache = cache_;
    binder_.store(cache.dtype, "cache_dtype");
    binder_.store(cache.heads, "kv_heads");
    binder_.store(args.q_strides[0], "args.q_strides[0]");
    binder_.store(args.q_strides[1], "args.q_strides[1]");
    binder_.store(args.q_strides[2], "args.q_strides[2]");
    binder_.store(args.batch, "batch");
    binder_.store(args.q_heads, "q_heads");
    binder_.store(args.q_length, "q_length");
    binder_.store(args.head_dim, "head_dim");
    binder_.store(cache.head_dim, "head_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(cache.k_strides[0], "cache.k_strides[0]");
    binder_.store(cache.k_strides[1], "cache.k_strides[1]");
    binder_.store(cache.k_strides[2], "cache.k_strides[2]");
    binder_.store(cache.pages, "pages");
    binder_.store(args.kv_heads, "kv_heads");
    binder_.store(cache.page_size, "page_size");
    binder_.store(cache.v_strides[0], "cache.v_strides[0]");
    binder_.store(cache.v_strides[1], "cache.v_strides[1]");
    binder_.store(cache.v_strides[2], "cache.v_strides[2]");
    binder_.store(args.value_dim, "value_dim");
    binder_.store(cache.value_dim, "value_dim");
    binder_.store(args.block_table_stride, "args.block_table_stride");
    binder_.store(args.table_pages, "table_pages");
    binder_.store(args.out_strides[0], "args.out_strides[0]");
    binder_.store(args.out_strides[1], "args.out_strides[1]");
    binder_.store(args.out_strides[2], "args.out_strides[2]");
    binder_.store(args.out_dtype, "out_dtype");
    binder_.store(args.alibi_batch_stride, "args.alibi_batch_stride");
    binder_.store(args.descale_q_strides[0], "args.descale_q_strides[0]");
    binder_.store(args.descale_q_strides[1], "args.descale_q_strides[1]");
    binder_.store(args.descale_k_strides[0], "args.descale_k_strides[0]");
    binder_.store(args.descale_k_strides[1], "args.descale_k_strides[1]");
    binder_.store(args.descale_v_strides[0], "args.descale_v_strides[0]");
    binder_.store(args.descale_v_strides[1], "args.descale_v_strides[1]");
    binder_.store(args.tree_words, "tree_words");
    if (scale_) args.scale = &*scale_;
    args.cache = &cache;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_attention_args args_ = detail::defaults(mxp_attention_args_init);
  mxp_kv_cache cache_ = detail::defaults(mxp_kv_cache_init);
  std::optional<float> scale_;
};

// Softmax attention over a paged cache, for queries that lie end to end.
//
// - `q`: `[q_length, q_heads, head_dim]`.
// - `k_cache`: `[pages, kv_heads, page_size, head_dim]`.
// - `v_cache`: `[pages, kv_heads, page_size, value_dim]`.
// - `block_table`: i32 `[batch, table_pages]`.
// - `kv_lengths`: i32 `[batch]`.
// - `cu_seqlens_q`: i32 `[batch+1]`.
// - `out`: `[q_length, q_heads, value_dim]`.
class PackedPagedAttention : public Operation<PackedPagedAttention> {
 public:
  explicit PackedPagedAttention(const ConstTensor &q, const ConstTensor &k_cache, const ConstTensor &v_cache, const ConstTensor &block_table, const ConstTensor &kv_lengths, const ConstTensor &cu_seqlens_q, const Tensor &out) : Operation("mxp::PackedPagedAttention") {
    binder_.bind(args_.q, q, "q", "dtype", "[q_length, q_heads, head_dim]",
                 {{"q_length", "args.q_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "args.q_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(cache_.k, k_cache, "k_cache", "cache_dtype", "[pages, kv_heads, page_size, head_dim]",
                 {{"pages", "cache.k_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "cache.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"page_size", "cache.k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(cache_.v, v_cache, "v_cache", "cache_dtype", "[pages, kv_heads, page_size, value_dim]",
                 {{"pages", "cache.v_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "cache.v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"page_size", "cache.v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.block_table, block_table, "block_table", "i32", "[batch, table_pages]",
                 {{"batch", "args.block_table_stride", detail::Axis::Plain, 1, 1, 0}, {"table_pages", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.kv_lengths, kv_lengths, "kv_lengths", "i32", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.cu_seqlens_q, cu_seqlens_q, "cu_seqlens_q", "i32", "[batch+1]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 1}});
    binder_.bind(args_.out, out, "out", "out_dtype", "[q_length, q_heads, value_dim]",
                 {{"q_length", "args.out_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "args.out_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // f32 `[q_heads, q_length]`. In C: NULL, or each query's log-sum-exp in natural units: contiguous
  // `[batch, q_heads, q_length]`, or with packed queries `[q_heads, q_length]`.
  PackedPagedAttention &log_sum_exp(const Tensor &log_sum_exp) {
    binder_.bind(args_.log_sum_exp, log_sum_exp, "log_sum_exp", "f32", "[q_heads, q_length]",
                 {{"q_heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[q_heads, q_length]`. In C: NULL, or in the same layout each query's largest score M, and
  // `1 / sum(exp(score - M))`.
  PackedPagedAttention &row_max(const Tensor &row_max) {
    binder_.bind(args_.row_max, row_max, "row_max", "f32", "[q_heads, q_length]",
                 {{"q_heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[q_heads, q_length]`.
  PackedPagedAttention &row_inverse_sum(const Tensor &row_inverse_sum) {
    binder_.bind(args_.row_inverse_sum, row_inverse_sum, "row_inverse_sum", "f32", "[q_heads, q_length]",
                 {{"q_heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[...1]`. In C: For FP8: what a stored value is to be multiplied by. NULL means 1.
  PackedPagedAttention &k_scale(const ConstTensor &k_scale) {
    binder_.bind(cache_.k_scale, k_scale, "k_scale", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`.
  PackedPagedAttention &v_scale(const ConstTensor &v_scale) {
    binder_.bind(cache_.v_scale, v_scale, "v_scale", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[batch?, q_heads]`. In C: NULL, or for each query head a slope: a score gains
  // `slope * (key's position - query's position)`.
  PackedPagedAttention &alibi_slopes(const ConstTensor &alibi_slopes) {
    binder_.bind(args_.alibi_slopes, alibi_slopes, "alibi_slopes", "f32", "[batch?, q_heads]",
                 {{"batch", "args.alibi_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"q_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[q_heads]`. In C: NULL, or for each query head a score that joins the softmax and has no value.
  PackedPagedAttention &sinks(const ConstTensor &sinks) {
    binder_.bind(args_.sinks, sinks, "sinks", "f32", "[q_heads]",
                 {{"q_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // u64 `[2]`. In C: NULL, or a seed and an offset in the stream's memory, to use instead of those.
  PackedPagedAttention &dropout_state(const ConstTensor &dropout_state) {
    binder_.bind(args_.dropout_state, dropout_state, "dropout_state", "u64", "[2]",
                 {{"", "", detail::Axis::Plain, 1, 1, 2}});
    return *this;
  }
  // f32 `[batch?, kv_heads?]`. In C: In the stream's memory: one value each, unless the first three are given strides.
  // NULL means 1.
  PackedPagedAttention &descale_q(const ConstTensor &descale_q) {
    binder_.bind(args_.descale_q, descale_q, "descale_q", "f32", "[batch?, kv_heads?]",
                 {{"batch", "args.descale_q_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"kv_heads", "args.descale_q_strides[1]", detail::Axis::Optional, 1, 1, 0}});
    return *this;
  }
  // f32 `[batch?, kv_heads?]`.
  PackedPagedAttention &descale_k(const ConstTensor &descale_k) {
    binder_.bind(args_.descale_k, descale_k, "descale_k", "f32", "[batch?, kv_heads?]",
                 {{"batch", "args.descale_k_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"kv_heads", "args.descale_k_strides[1]", detail::Axis::Optional, 1, 1, 0}});
    return *this;
  }
  // f32 `[batch?, kv_heads?]`.
  PackedPagedAttention &descale_v(const ConstTensor &descale_v) {
    binder_.bind(args_.descale_v, descale_v, "descale_v", "f32", "[batch?, kv_heads?]",
                 {{"batch", "args.descale_v_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"kv_heads", "args.descale_v_strides[1]", detail::Axis::Optional, 1, 1, 0}});
    return *this;
  }
  // f32 `[...1]`.
  PackedPagedAttention &descale_s(const ConstTensor &descale_s) {
    binder_.bind(args_.descale_s, descale_s, "descale_s", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`.
  PackedPagedAttention &scale_s(const ConstTensor &scale_s) {
    binder_.bind(args_.scale_s, scale_s, "scale_s", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`.
  PackedPagedAttention &scale_o(const ConstTensor &scale_o) {
    binder_.bind(args_.scale_o, scale_o, "scale_o", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`. In C: NULL, or set to the largest probability, before dropout and `scale_s`, and the largest
  // magnitude of the output, before `scale_o`.
  PackedPagedAttention &amax_s(const Tensor &amax_s) {
    binder_.bind(args_.amax_s, amax_s, "amax_s", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`.
  PackedPagedAttention &amax_o(const Tensor &amax_o) {
    binder_.bind(args_.amax_o, amax_o, "amax_o", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // u32 `[q_length, tree_words]`. In C: NULL, or `tree_words` words for each query: contiguous
  // `[batch, q_length, tree_words]`, or with packed queries `[q_length, tree_words]`. With P = keys - queries, a query
  // sees the keys below P, and key `P + j` if bit `j % 32` of its word `j / 32` is set. That replaces `causal` and
  // `window_right`, and the position of query i and of key `P + i` becomes `P + max(the bits set for i, 1) - 1`. Bits
  // past a sequence's queries are ignored, and so is the mask of a sequence of more than `32 * tree_words` queries.
  PackedPagedAttention &tree_mask(const ConstTensor &tree_mask) {
    binder_.bind(args_.tree_mask, tree_mask, "tree_mask", "u32", "[q_length, tree_words]",
                 {{"q_length", "", detail::Axis::Plain, 1, 1, 0}, {"tree_words", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: In host memory. NULL means `1 / sqrt(head_dim)`.
  PackedPagedAttention &scale(float value) {
    scale_ = value;
    return *this;
  }
  // 0, or a bound on the lengths that the three arrays above give. It plans the launch, and longer ones are cut to it.
  PackedPagedAttention &max_q_length(int64_t value) {
    args_.max_q_length = value;
    return *this;
  }
  // The struct's `max_kv_length`.
  PackedPagedAttention &max_kv_length(int64_t value) {
    args_.max_kv_length = value;
    return *this;
  }
  // If not 0, a query sees no key after its position.
  PackedPagedAttention &causal(bool value = true) {
    args_.causal = value;
    return *this;
  }
  // If not 0, a scaled score s becomes `softcap * tanh(s / softcap)`, before the bias.
  PackedPagedAttention &softcap(float value) {
    args_.softcap = value;
    return *this;
  }
  // If not 0, how many keys a query sees up to its position, and from it on. Both count the position itself.
  PackedPagedAttention &window_left(int64_t value) {
    args_.window_left = value;
    return *this;
  }
  // The struct's `window_right`.
  PackedPagedAttention &window_right(int64_t value) {
    args_.window_right = value;
    return *this;
  }
  // The probability, below 1, that a key is dropped for a query.
  PackedPagedAttention &dropout(float value) {
    args_.dropout = value;
    return *this;
  }
  // The struct's `dropout_seed`.
  PackedPagedAttention &dropout_seed(uint64_t value) {
    args_.dropout_seed = value;
    return *this;
  }
  // The struct's `dropout_offset`.
  PackedPagedAttention &dropout_offset(uint64_t value) {
    args_.dropout_offset = value;
    return *this;
  }
  // Required for FP8. This and the next eight pointers are for FP8 alone.
  PackedPagedAttention &fp8_mode(Fp8Mode value) {
    args_.fp8_mode = mxp_fp8_mode(value);
    return *this;
  }
  // The name of a solver to force.
  PackedPagedAttention &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // If not 0, a query at position p sees only keys at a position k with `k / attention_chunk == p / attention_chunk`,
  // and none if p is negative. The other masks still apply.
  PackedPagedAttention &attention_chunk(int64_t value) {
    args_.attention_chunk = value;
    return *this;
  }
  // If not 0, a score gains `-slope * |key's position - query's position|` instead.
  PackedPagedAttention &alibi_symmetric(bool value = true) {
    args_.alibi_symmetric = value;
    return *this;
  }
  // If not 0, a token's output has the same bits in prefill, whole or in chunks, and in decoding: in any batch, paged
  // or not, and with any workspace. The types, head sizes, options, alignment and device must be the same, and there
  // can be no dropout.
  PackedPagedAttention &batch_invariant(bool value = true) {
    args_.batch_invariant = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_attention;
  static constexpr auto kSolver = mxp_attention_solver;
  static constexpr auto kWorkspace = mxp_attention_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto cache = cache_;
    binder_.store(cache.dtype, "cache_dtype");
    binder_.store(cache.heads, "kv_heads");
    binder_.store(args.q_strides[2], "args.q_strides[2]");
    binder_.store(args.q_strides[1], "args.q_strides[1]");
    binder_.store(args.q_length, "q_length");
    binder_.store(args.q_heads, "q_heads");
    binder_.store(args.head_dim, "head_dim");
    binder_.store(cache.head_dim, "head_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(cache.k_strides[0], "cache.k_strides[0]");
    binder_.store(cache.k_strides[1], "cache.k_strides[1]");
    binder_.store(cache.k_strides[2], "cache.k_strides[2]");
    binder_.store(cache.pages, "pages");
    binder_.store(args.kv_heads, "kv_heads");
    binder_.store(cache.page_size, "page_size");
    binder_.store(cache.v_strides[0], "cache.v_strides[0]");
    binder_.store(cache.v_strides[1], "cache.v_strides[1]");
    binder_.store(cache.v_strides[2], "cache.v_strides[2]");
    binder_.store(args.value_dim, "value_dim");
    binder_.store(cache.value_dim, "value_dim");
    binder_.store(args.block_table_stride, "args.block_table_stride");
    binder_.store(args.batch, "batch");
    binder_.store(args.table_pages, "table_pages");
    binder_.store(args.out_strides[2], "args.out_strides[2]");
    binder_.store(args.out_strides[1], "args.out_strides[1]");
    binder_.store(args.out_dtype, "out_dtype");
    binder_.store(args.alibi_batch_stride, "args.alibi_batch_stride");
    binder_.store(args.descale_q_strides[0], "args.descale_q_strides[0]");
    binder_.store(args.descale_q_strides[1], "args.descale_q_strides[1]");
    binder_.store(args.descale_k_strides[0], "args.descale_k_strides[0]");
    binder_.store(args.descale_k_strides[1], "args.descale_k_strides[1]");
    binder_.store(args.descale_v_strides[0], "args.descale_v_strides[0]");
    binder_.store(args.descale_v_strides[1], "args.descale_v_strides[1]");
    binder_.store(args.tree_words, "tree_words");
    if (scale_) args.scale = &*scale_;
    args.cache = &cache;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_attention_args args_ = detail::defaults(mxp_attention_args_init);
  mxp_kv_cache cache_ = detail::defaults(mxp_kv_cache_init);
  std::optional<float> scale_;
};

// Attention's gradients for q, k, v and the sinks, from that of `out`. They have the same bits at every run. No output
// may overlap anything.
//
// - `q`: `[batch, q_heads, q_length, head_dim]`.
// - `k`: `[batch, kv_heads, kv_length, head_dim]`.
// - `v`: `[batch, kv_heads, kv_length, value_dim]`.
// - `out`: `[batch, q_heads, q_length, value_dim]`.
// - `log_sum_exp`: f32 `[batch, q_heads, q_length]`.
// - `grad_out`: `[batch, q_heads, q_length, value_dim]`.
class AttentionBackward : public Operation<AttentionBackward> {
 public:
  explicit AttentionBackward(const ConstTensor &q, const ConstTensor &k, const ConstTensor &v, const ConstTensor &out, const ConstTensor &log_sum_exp, const ConstTensor &grad_out) : Operation("mxp::AttentionBackward") {
    binder_.bind(forward_.q, q, "q", "dtype", "[batch, q_heads, q_length, head_dim]",
                 {{"batch", "forward.q_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "forward.q_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"q_length", "forward.q_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(forward_.k, k, "k", "dtype", "[batch, kv_heads, kv_length, head_dim]",
                 {{"batch", "forward.k_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "forward.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"kv_length", "forward.k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(forward_.v, v, "v", "dtype", "[batch, kv_heads, kv_length, value_dim]",
                 {{"batch", "forward.v_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "forward.v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"kv_length", "forward.v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(forward_.out, out, "out", "dtype", "[batch, q_heads, q_length, value_dim]",
                 {{"batch", "forward.out_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "forward.out_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"q_length", "forward.out_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(forward_.log_sum_exp, log_sum_exp, "log_sum_exp", "f32", "[batch, q_heads, q_length]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_out, grad_out, "grad_out", "dtype", "[batch, q_heads, q_length, value_dim]",
                 {{"batch", "args.grad_out_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "args.grad_out_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"q_length", "args.grad_out_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[batch, q_heads, q_length, head_dim]`. In C: A query that sees no key, a key that no query sees, and a token that
  // no sequence uses get zeros.
  AttentionBackward &grad_q(const Tensor &grad_q) {
    binder_.bind(args_.grad_q, grad_q, "grad_q", "dtype", "[batch, q_heads, q_length, head_dim]",
                 {{"batch", "args.grad_q_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "args.grad_q_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"q_length", "args.grad_q_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch, kv_heads, kv_length, head_dim]`.
  AttentionBackward &grad_k(const Tensor &grad_k) {
    binder_.bind(args_.grad_k, grad_k, "grad_k", "dtype", "[batch, kv_heads, kv_length, head_dim]",
                 {{"batch", "args.grad_k_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "args.grad_k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"kv_length", "args.grad_k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch, kv_heads, kv_length, value_dim]`.
  AttentionBackward &grad_v(const Tensor &grad_v) {
    binder_.bind(args_.grad_v, grad_v, "grad_v", "dtype", "[batch, kv_heads, kv_length, value_dim]",
                 {{"batch", "args.grad_v_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "args.grad_v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"kv_length", "args.grad_v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch?, q_heads?, q_length?, kv_length?]`. In C: NULL, or `[batch, q_heads, queries, keys]` with these strides,
  // where the last two are the most that a sequence can have.
  AttentionBackward &bias(const ConstTensor &bias) {
    binder_.bind(forward_.bias, bias, "bias", "bias_dtype", "[batch?, q_heads?, q_length?, kv_length?]",
                 {{"batch", "forward.bias_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"q_heads", "forward.bias_strides[1]", detail::Axis::Optional, 1, 1, 0}, {"q_length", "forward.bias_strides[2]", detail::Axis::Optional, 1, 1, 0}, {"kv_length", "forward.bias_strides[3]", detail::Axis::Optional, 1, 1, 0}});
    return *this;
  }
  // i32 `[batch]`. In C: NULL, or how many of its keys each sequence has in use. Required with a cache.
  AttentionBackward &kv_lengths(const ConstTensor &kv_lengths) {
    binder_.bind(forward_.kv_lengths, kv_lengths, "kv_lengths", "i32", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[batch?, q_heads]`. In C: NULL, or for each query head a slope: a score gains
  // `slope * (key's position - query's position)`.
  AttentionBackward &alibi_slopes(const ConstTensor &alibi_slopes) {
    binder_.bind(forward_.alibi_slopes, alibi_slopes, "alibi_slopes", "f32", "[batch?, q_heads]",
                 {{"batch", "forward.alibi_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"q_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[q_heads]`. In C: NULL, or for each query head a score that joins the softmax and has no value.
  AttentionBackward &sinks(const ConstTensor &sinks) {
    binder_.bind(forward_.sinks, sinks, "sinks", "f32", "[q_heads]",
                 {{"q_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // u64 `[2]`. In C: NULL, or a seed and an offset in the stream's memory, to use instead of those.
  AttentionBackward &dropout_state(const ConstTensor &dropout_state) {
    binder_.bind(forward_.dropout_state, dropout_state, "dropout_state", "u64", "[2]",
                 {{"", "", detail::Axis::Plain, 1, 1, 2}});
    return *this;
  }
  // f32 `[q_heads]`. In C: A value for each query head. It must be NULL if there are no sinks.
  AttentionBackward &grad_sinks(const Tensor &grad_sinks) {
    binder_.bind(args_.grad_sinks, grad_sinks, "grad_sinks", "f32", "[q_heads]",
                 {{"q_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: In host memory. NULL means `1 / sqrt(head_dim)`.
  AttentionBackward &scale(float value) {
    scale_ = value;
    return *this;
  }
  // The name of a solver to force.
  AttentionBackward &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // 0, or a bound on the lengths that the three arrays above give. It plans the launch, and longer ones are cut to it.
  AttentionBackward &max_q_length(int64_t value) {
    forward_.max_q_length = value;
    return *this;
  }
  // The struct's `max_kv_length`.
  AttentionBackward &max_kv_length(int64_t value) {
    forward_.max_kv_length = value;
    return *this;
  }
  // If not 0, a query sees no key after its position.
  AttentionBackward &causal(bool value = true) {
    forward_.causal = value;
    return *this;
  }
  // If not 0, a scaled score s becomes `softcap * tanh(s / softcap)`, before the bias.
  AttentionBackward &softcap(float value) {
    forward_.softcap = value;
    return *this;
  }
  // If not 0, how many keys a query sees up to its position, and from it on. Both count the position itself.
  AttentionBackward &window_left(int64_t value) {
    forward_.window_left = value;
    return *this;
  }
  // The struct's `window_right`.
  AttentionBackward &window_right(int64_t value) {
    forward_.window_right = value;
    return *this;
  }
  // The probability, below 1, that a key is dropped for a query.
  AttentionBackward &dropout(float value) {
    forward_.dropout = value;
    return *this;
  }
  // The struct's `dropout_seed`.
  AttentionBackward &dropout_seed(uint64_t value) {
    forward_.dropout_seed = value;
    return *this;
  }
  // The struct's `dropout_offset`.
  AttentionBackward &dropout_offset(uint64_t value) {
    forward_.dropout_offset = value;
    return *this;
  }
  // Required for FP8. This and the next eight pointers are for FP8 alone.
  AttentionBackward &fp8_mode(Fp8Mode value) {
    forward_.fp8_mode = mxp_fp8_mode(value);
    return *this;
  }
  // If not 0, a query at position p sees only keys at a position k with `k / attention_chunk == p / attention_chunk`,
  // and none if p is negative. The other masks still apply.
  AttentionBackward &attention_chunk(int64_t value) {
    forward_.attention_chunk = value;
    return *this;
  }
  // If not 0, a score gains `-slope * |key's position - query's position|` instead.
  AttentionBackward &alibi_symmetric(bool value = true) {
    forward_.alibi_symmetric = value;
    return *this;
  }
  // If not 0, a token's output has the same bits in prefill, whole or in chunks, and in decoding: in any batch, paged
  // or not, and with any workspace. The types, head sizes, options, alignment and device must be the same, and there
  // can be no dropout.
  AttentionBackward &batch_invariant(bool value = true) {
    forward_.batch_invariant = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_attention_backward;
  static constexpr auto kSolver = mxp_attention_backward_solver;
  static constexpr auto kWorkspace = mxp_attention_backward_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto forward = forward_;
    binder_.store(forward.q_strides[0], "forward.q_strides[0]");
    binder_.store(forward.q_strides[1], "forward.q_strides[1]");
    binder_.store(forward.q_strides[2], "forward.q_strides[2]");
    binder_.store(forward.batch, "batch");
    binder_.store(forward.q_heads, "q_heads");
    binder_.store(forward.q_length, "q_length");
    binder_.store(forward.head_dim, "head_dim");
    binder_.store(forward.dtype, "dtype");
    binder_.store(forward.k_strides[0], "forward.k_strides[0]");
    binder_.store(forward.k_strides[1], "forward.k_strides[1]");
    binder_.store(forward.k_strides[2], "forward.k_strides[2]");
    binder_.store(forward.kv_heads, "kv_heads");
    binder_.store(forward.kv_length, "kv_length");
    binder_.store(forward.v_strides[0], "forward.v_strides[0]");
    binder_.store(forward.v_strides[1], "forward.v_strides[1]");
    binder_.store(forward.v_strides[2], "forward.v_strides[2]");
    binder_.store(forward.value_dim, "value_dim");
    binder_.store(forward.out_strides[0], "forward.out_strides[0]");
    binder_.store(forward.out_strides[1], "forward.out_strides[1]");
    binder_.store(forward.out_strides[2], "forward.out_strides[2]");
    binder_.store(args.grad_out_strides[0], "args.grad_out_strides[0]");
    binder_.store(args.grad_out_strides[1], "args.grad_out_strides[1]");
    binder_.store(args.grad_out_strides[2], "args.grad_out_strides[2]");
    binder_.store(args.grad_q_strides[0], "args.grad_q_strides[0]");
    binder_.store(args.grad_q_strides[1], "args.grad_q_strides[1]");
    binder_.store(args.grad_q_strides[2], "args.grad_q_strides[2]");
    binder_.store(args.grad_k_strides[0], "args.grad_k_strides[0]");
    binder_.store(args.grad_k_strides[1], "args.grad_k_strides[1]");
    binder_.store(args.grad_k_strides[2], "args.grad_k_strides[2]");
    binder_.store(args.grad_v_strides[0], "args.grad_v_strides[0]");
    binder_.store(args.grad_v_strides[1], "args.grad_v_strides[1]");
    binder_.store(args.grad_v_strides[2], "args.grad_v_strides[2]");
    binder_.store(forward.bias_strides[0], "forward.bias_strides[0]");
    binder_.store(forward.bias_strides[1], "forward.bias_strides[1]");
    binder_.store(forward.bias_strides[2], "forward.bias_strides[2]");
    binder_.store(forward.bias_strides[3], "forward.bias_strides[3]");
    binder_.store(forward.bias_dtype, "bias_dtype");
    binder_.store(forward.alibi_batch_stride, "forward.alibi_batch_stride");
    if (scale_) forward.scale = &*scale_;
    args.forward = &forward;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_attention_backward_args args_ = detail::defaults(mxp_attention_backward_args_init);
  mxp_attention_args forward_ = detail::defaults(mxp_attention_args_init);
  std::optional<float> scale_;
};

// Attention's gradients, for sequences that lie end to end.
//
// - `q`: `[q_length, q_heads, head_dim]`.
// - `k`: `[kv_length, kv_heads, head_dim]`.
// - `v`: `[kv_length, kv_heads, value_dim]`.
// - `cu_seqlens_q`: i32 `[batch+1]`.
// - `cu_seqlens_kv`: i32 `[batch+1]`.
// - `out`: `[q_length, q_heads, value_dim]`.
// - `log_sum_exp`: f32 `[q_heads, q_length]`.
// - `grad_out`: `[q_length, q_heads, value_dim]`.
class PackedAttentionBackward : public Operation<PackedAttentionBackward> {
 public:
  explicit PackedAttentionBackward(const ConstTensor &q, const ConstTensor &k, const ConstTensor &v, const ConstTensor &cu_seqlens_q, const ConstTensor &cu_seqlens_kv, const ConstTensor &out, const ConstTensor &log_sum_exp, const ConstTensor &grad_out) : Operation("mxp::PackedAttentionBackward") {
    binder_.bind(forward_.q, q, "q", "dtype", "[q_length, q_heads, head_dim]",
                 {{"q_length", "forward.q_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "forward.q_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(forward_.k, k, "k", "dtype", "[kv_length, kv_heads, head_dim]",
                 {{"kv_length", "forward.k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "forward.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(forward_.v, v, "v", "dtype", "[kv_length, kv_heads, value_dim]",
                 {{"kv_length", "forward.v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "forward.v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(forward_.cu_seqlens_q, cu_seqlens_q, "cu_seqlens_q", "i32", "[batch+1]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 1}});
    binder_.bind(forward_.cu_seqlens_kv, cu_seqlens_kv, "cu_seqlens_kv", "i32", "[batch+1]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 1}});
    binder_.bind(forward_.out, out, "out", "dtype", "[q_length, q_heads, value_dim]",
                 {{"q_length", "forward.out_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "forward.out_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(forward_.log_sum_exp, log_sum_exp, "log_sum_exp", "f32", "[q_heads, q_length]",
                 {{"q_heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_out, grad_out, "grad_out", "dtype", "[q_length, q_heads, value_dim]",
                 {{"q_length", "args.grad_out_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "args.grad_out_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[q_length, q_heads, head_dim]`. In C: A query that sees no key, a key that no query sees, and a token that no
  // sequence uses get zeros.
  PackedAttentionBackward &grad_q(const Tensor &grad_q) {
    binder_.bind(args_.grad_q, grad_q, "grad_q", "dtype", "[q_length, q_heads, head_dim]",
                 {{"q_length", "args.grad_q_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"q_heads", "args.grad_q_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[kv_length, kv_heads, head_dim]`.
  PackedAttentionBackward &grad_k(const Tensor &grad_k) {
    binder_.bind(args_.grad_k, grad_k, "grad_k", "dtype", "[kv_length, kv_heads, head_dim]",
                 {{"kv_length", "args.grad_k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "args.grad_k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[kv_length, kv_heads, value_dim]`.
  PackedAttentionBackward &grad_v(const Tensor &grad_v) {
    binder_.bind(args_.grad_v, grad_v, "grad_v", "dtype", "[kv_length, kv_heads, value_dim]",
                 {{"kv_length", "args.grad_v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "args.grad_v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[batch]`. In C: NULL, or how many of its keys each sequence has in use. Required with a cache.
  PackedAttentionBackward &kv_lengths(const ConstTensor &kv_lengths) {
    binder_.bind(forward_.kv_lengths, kv_lengths, "kv_lengths", "i32", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[batch?, q_heads]`. In C: NULL, or for each query head a slope: a score gains
  // `slope * (key's position - query's position)`.
  PackedAttentionBackward &alibi_slopes(const ConstTensor &alibi_slopes) {
    binder_.bind(forward_.alibi_slopes, alibi_slopes, "alibi_slopes", "f32", "[batch?, q_heads]",
                 {{"batch", "forward.alibi_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"q_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[q_heads]`. In C: NULL, or for each query head a score that joins the softmax and has no value.
  PackedAttentionBackward &sinks(const ConstTensor &sinks) {
    binder_.bind(forward_.sinks, sinks, "sinks", "f32", "[q_heads]",
                 {{"q_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // u64 `[2]`. In C: NULL, or a seed and an offset in the stream's memory, to use instead of those.
  PackedAttentionBackward &dropout_state(const ConstTensor &dropout_state) {
    binder_.bind(forward_.dropout_state, dropout_state, "dropout_state", "u64", "[2]",
                 {{"", "", detail::Axis::Plain, 1, 1, 2}});
    return *this;
  }
  // f32 `[q_heads]`. In C: A value for each query head. It must be NULL if there are no sinks.
  PackedAttentionBackward &grad_sinks(const Tensor &grad_sinks) {
    binder_.bind(args_.grad_sinks, grad_sinks, "grad_sinks", "f32", "[q_heads]",
                 {{"q_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: In host memory. NULL means `1 / sqrt(head_dim)`.
  PackedAttentionBackward &scale(float value) {
    scale_ = value;
    return *this;
  }
  // The name of a solver to force.
  PackedAttentionBackward &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // 0, or a bound on the lengths that the three arrays above give. It plans the launch, and longer ones are cut to it.
  PackedAttentionBackward &max_q_length(int64_t value) {
    forward_.max_q_length = value;
    return *this;
  }
  // The struct's `max_kv_length`.
  PackedAttentionBackward &max_kv_length(int64_t value) {
    forward_.max_kv_length = value;
    return *this;
  }
  // If not 0, a query sees no key after its position.
  PackedAttentionBackward &causal(bool value = true) {
    forward_.causal = value;
    return *this;
  }
  // If not 0, a scaled score s becomes `softcap * tanh(s / softcap)`, before the bias.
  PackedAttentionBackward &softcap(float value) {
    forward_.softcap = value;
    return *this;
  }
  // If not 0, how many keys a query sees up to its position, and from it on. Both count the position itself.
  PackedAttentionBackward &window_left(int64_t value) {
    forward_.window_left = value;
    return *this;
  }
  // The struct's `window_right`.
  PackedAttentionBackward &window_right(int64_t value) {
    forward_.window_right = value;
    return *this;
  }
  // The probability, below 1, that a key is dropped for a query.
  PackedAttentionBackward &dropout(float value) {
    forward_.dropout = value;
    return *this;
  }
  // The struct's `dropout_seed`.
  PackedAttentionBackward &dropout_seed(uint64_t value) {
    forward_.dropout_seed = value;
    return *this;
  }
  // The struct's `dropout_offset`.
  PackedAttentionBackward &dropout_offset(uint64_t value) {
    forward_.dropout_offset = value;
    return *this;
  }
  // Required for FP8. This and the next eight pointers are for FP8 alone.
  PackedAttentionBackward &fp8_mode(Fp8Mode value) {
    forward_.fp8_mode = mxp_fp8_mode(value);
    return *this;
  }
  // If not 0, a query at position p sees only keys at a position k with `k / attention_chunk == p / attention_chunk`,
  // and none if p is negative. The other masks still apply.
  PackedAttentionBackward &attention_chunk(int64_t value) {
    forward_.attention_chunk = value;
    return *this;
  }
  // If not 0, a score gains `-slope * |key's position - query's position|` instead.
  PackedAttentionBackward &alibi_symmetric(bool value = true) {
    forward_.alibi_symmetric = value;
    return *this;
  }
  // If not 0, a token's output has the same bits in prefill, whole or in chunks, and in decoding: in any batch, paged
  // or not, and with any workspace. The types, head sizes, options, alignment and device must be the same, and there
  // can be no dropout.
  PackedAttentionBackward &batch_invariant(bool value = true) {
    forward_.batch_invariant = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_attention_backward;
  static constexpr auto kSolver = mxp_attention_backward_solver;
  static constexpr auto kWorkspace = mxp_attention_backward_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto forward = forward_;
    binder_.store(forward.q_strides[2], "forward.q_strides[2]");
    binder_.store(forward.q_strides[1], "forward.q_strides[1]");
    binder_.store(forward.q_length, "q_length");
    binder_.store(forward.q_heads, "q_heads");
    binder_.store(forward.head_dim, "head_dim");
    binder_.store(forward.dtype, "dtype");
    binder_.store(forward.k_strides[2], "forward.k_strides[2]");
    binder_.store(forward.k_strides[1], "forward.k_strides[1]");
    binder_.store(forward.kv_length, "kv_length");
    binder_.store(forward.kv_heads, "kv_heads");
    binder_.store(forward.v_strides[2], "forward.v_strides[2]");
    binder_.store(forward.v_strides[1], "forward.v_strides[1]");
    binder_.store(forward.value_dim, "value_dim");
    binder_.store(forward.batch, "batch");
    binder_.store(forward.out_strides[2], "forward.out_strides[2]");
    binder_.store(forward.out_strides[1], "forward.out_strides[1]");
    binder_.store(args.grad_out_strides[2], "args.grad_out_strides[2]");
    binder_.store(args.grad_out_strides[1], "args.grad_out_strides[1]");
    binder_.store(args.grad_q_strides[2], "args.grad_q_strides[2]");
    binder_.store(args.grad_q_strides[1], "args.grad_q_strides[1]");
    binder_.store(args.grad_k_strides[2], "args.grad_k_strides[2]");
    binder_.store(args.grad_k_strides[1], "args.grad_k_strides[1]");
    binder_.store(args.grad_v_strides[2], "args.grad_v_strides[2]");
    binder_.store(args.grad_v_strides[1], "args.grad_v_strides[1]");
    binder_.store(forward.alibi_batch_stride, "forward.alibi_batch_stride");
    if (scale_) forward.scale = &*scale_;
    args.forward = &forward;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_attention_backward_args args_ = detail::defaults(mxp_attention_backward_args_init);
  mxp_attention_args forward_ = detail::defaults(mxp_attention_args_init);
  std::optional<float> scale_;
};

// Linear attention with a causal mask. No output may overlap anything, except that the state may be updated in place.
//
// - `q`: `[batch, heads, length, key_dim]`.
// - `k`: `[batch, heads, length, key_dim]`.
// - `v`: `[batch, heads, length, value_dim]`.
// - `out`: `[batch, heads, length, value_dim]`.
class CausalDotProduct : public Operation<CausalDotProduct> {
 public:
  explicit CausalDotProduct(const ConstTensor &q, const ConstTensor &k, const ConstTensor &v, const Tensor &out) : Operation("mxp::CausalDotProduct") {
    binder_.bind(args_.q, q, "q", "dtype", "[batch, heads, length, key_dim]",
                 {{"batch", "args.q_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.q_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.q_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.k, k, "k", "dtype", "[batch, heads, length, key_dim]",
                 {{"batch", "args.k_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.v, v, "v", "dtype", "[batch, heads, length, value_dim]",
                 {{"batch", "args.v_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.out, out, "out", "out_dtype", "[batch, heads, length, value_dim]",
                 {{"batch", "args.out_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.out_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.out_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[batch, heads, key_dim, value_dim]`. In C: `[batch, heads, key_dim, value_dim]`, or NULL to start from zeros.
  CausalDotProduct &state_in(const ConstTensor &state_in) {
    binder_.bind(args_.state_in, state_in, "state_in", "real(dtype)", "[batch, heads, key_dim, value_dim]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch, heads, key_dim, value_dim]`. In C: NULL, or the state after the last token. It may be `state_in`.
  CausalDotProduct &state_out(const Tensor &state_out) {
    binder_.bind(args_.state_out, state_out, "state_out", "real(dtype)", "[batch, heads, key_dim, value_dim]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch, heads, key_dim]`. In C: Likewise for the normalized form's `[batch, heads, key_dim]` sums.
  CausalDotProduct &sums_in(const ConstTensor &sums_in) {
    binder_.bind(args_.sums_in, sums_in, "sums_in", "real(dtype)", "[batch, heads, key_dim]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch, heads, key_dim]`.
  CausalDotProduct &sums_out(const Tensor &sums_out) {
    binder_.bind(args_.sums_out, sums_out, "sums_out", "real(dtype)", "[batch, heads, key_dim]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[batch]`. In C: NULL, or a value for each sequence in the stream's memory. Its keys and values from there on
  // count as zeros.
  CausalDotProduct &key_lengths(const ConstTensor &key_lengths) {
    binder_.bind(args_.key_lengths, key_lengths, "key_lengths", "i32", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: In host memory. NULL means 1e-6.
  CausalDotProduct &eps(double value) {
    eps_ = value;
    return *this;
  }
  // Non-zero applies elu + 1 to q and k, keeps `sums += k` too, and divides the output by `q . sums + eps`.
  CausalDotProduct &normalized(bool value = true) {
    args_.normalized = value;
    return *this;
  }
  // With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them.
  CausalDotProduct &max_length(int64_t value) {
    args_.max_length = value;
    return *this;
  }
  // The name of a solver to force.
  CausalDotProduct &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_causal_dot_product;
  static constexpr auto kSolver = mxp_causal_dot_product_solver;
  static constexpr auto kWorkspace = mxp_causal_dot_product_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    binder_.store(args.q_strides[0], "args.q_strides[0]");
    binder_.store(args.q_strides[1], "args.q_strides[1]");
    binder_.store(args.q_strides[2], "args.q_strides[2]");
    binder_.store(args.batch, "batch");
    binder_.store(args.heads, "heads");
    binder_.store(args.length, "length");
    binder_.store(args.key_dim, "key_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.k_strides[0], "args.k_strides[0]");
    binder_.store(args.k_strides[1], "args.k_strides[1]");
    binder_.store(args.k_strides[2], "args.k_strides[2]");
    binder_.store(args.v_strides[0], "args.v_strides[0]");
    binder_.store(args.v_strides[1], "args.v_strides[1]");
    binder_.store(args.v_strides[2], "args.v_strides[2]");
    binder_.store(args.value_dim, "value_dim");
    binder_.store(args.out_strides[0], "args.out_strides[0]");
    binder_.store(args.out_strides[1], "args.out_strides[1]");
    binder_.store(args.out_strides[2], "args.out_strides[2]");
    binder_.store(args.out_dtype, "out_dtype");
    if (eps_) args.eps = &*eps_;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_causal_dot_product_args args_ = detail::defaults(mxp_causal_dot_product_args_init);
  std::optional<double> eps_;
};

// Causal linear attention over sequences that lie end to end.
//
// - `q`: `[length, heads, key_dim]`.
// - `k`: `[length, heads, key_dim]`.
// - `v`: `[length, heads, value_dim]`.
// - `cu_seqlens`: i32 `[batch+1]`.
// - `out`: `[length, heads, value_dim]`.
class PackedCausalDotProduct : public Operation<PackedCausalDotProduct> {
 public:
  explicit PackedCausalDotProduct(const ConstTensor &q, const ConstTensor &k, const ConstTensor &v, const ConstTensor &cu_seqlens, const Tensor &out) : Operation("mxp::PackedCausalDotProduct") {
    binder_.bind(args_.q, q, "q", "dtype", "[length, heads, key_dim]",
                 {{"length", "args.q_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.q_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.k, k, "k", "dtype", "[length, heads, key_dim]",
                 {{"length", "args.k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.v, v, "v", "dtype", "[length, heads, value_dim]",
                 {{"length", "args.v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.cu_seqlens, cu_seqlens, "cu_seqlens", "i32", "[batch+1]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 1}});
    binder_.bind(args_.out, out, "out", "out_dtype", "[length, heads, value_dim]",
                 {{"length", "args.out_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.out_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[batch, heads, key_dim, value_dim]`. In C: `[batch, heads, key_dim, value_dim]`, or NULL to start from zeros.
  PackedCausalDotProduct &state_in(const ConstTensor &state_in) {
    binder_.bind(args_.state_in, state_in, "state_in", "real(dtype)", "[batch, heads, key_dim, value_dim]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch, heads, key_dim, value_dim]`. In C: NULL, or the state after the last token. It may be `state_in`.
  PackedCausalDotProduct &state_out(const Tensor &state_out) {
    binder_.bind(args_.state_out, state_out, "state_out", "real(dtype)", "[batch, heads, key_dim, value_dim]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch, heads, key_dim]`. In C: Likewise for the normalized form's `[batch, heads, key_dim]` sums.
  PackedCausalDotProduct &sums_in(const ConstTensor &sums_in) {
    binder_.bind(args_.sums_in, sums_in, "sums_in", "real(dtype)", "[batch, heads, key_dim]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch, heads, key_dim]`.
  PackedCausalDotProduct &sums_out(const Tensor &sums_out) {
    binder_.bind(args_.sums_out, sums_out, "sums_out", "real(dtype)", "[batch, heads, key_dim]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[batch]`. In C: NULL, or a value for each sequence in the stream's memory. Its keys and values from there on
  // count as zeros.
  PackedCausalDotProduct &key_lengths(const ConstTensor &key_lengths) {
    binder_.bind(args_.key_lengths, key_lengths, "key_lengths", "i32", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: In host memory. NULL means 1e-6.
  PackedCausalDotProduct &eps(double value) {
    eps_ = value;
    return *this;
  }
  // Non-zero applies elu + 1 to q and k, keeps `sums += k` too, and divides the output by `q . sums + eps`.
  PackedCausalDotProduct &normalized(bool value = true) {
    args_.normalized = value;
    return *this;
  }
  // With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them.
  PackedCausalDotProduct &max_length(int64_t value) {
    args_.max_length = value;
    return *this;
  }
  // The name of a solver to force.
  PackedCausalDotProduct &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_causal_dot_product;
  static constexpr auto kSolver = mxp_causal_dot_product_solver;
  static constexpr auto kWorkspace = mxp_causal_dot_product_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    binder_.store(args.q_strides[2], "args.q_strides[2]");
    binder_.store(args.q_strides[1], "args.q_strides[1]");
    binder_.store(args.length, "length");
    binder_.store(args.heads, "heads");
    binder_.store(args.key_dim, "key_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.k_strides[2], "args.k_strides[2]");
    binder_.store(args.k_strides[1], "args.k_strides[1]");
    binder_.store(args.v_strides[2], "args.v_strides[2]");
    binder_.store(args.v_strides[1], "args.v_strides[1]");
    binder_.store(args.value_dim, "value_dim");
    binder_.store(args.batch, "batch");
    binder_.store(args.out_strides[2], "args.out_strides[2]");
    binder_.store(args.out_strides[1], "args.out_strides[1]");
    binder_.store(args.out_dtype, "out_dtype");
    if (eps_) args.eps = &*eps_;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_causal_dot_product_args args_ = detail::defaults(mxp_causal_dot_product_args_init);
  std::optional<double> eps_;
};

// The gradients of `mxp_causal_dot_product`, from its inputs alone. No output may overlap anything.
//
// - `q`: `[batch, heads, length, key_dim]`.
// - `k`: `[batch, heads, length, key_dim]`.
// - `v`: `[batch, heads, length, value_dim]`.
// - `grad_out`: `[batch, heads, length, value_dim]`.
// - `grad_q`: `[batch, heads, length, key_dim]`.
// - `grad_k`: `[batch, heads, length, key_dim]`.
// - `grad_v`: `[batch, heads, length, value_dim]`.
class CausalDotProductBackward : public Operation<CausalDotProductBackward> {
 public:
  explicit CausalDotProductBackward(const ConstTensor &q, const ConstTensor &k, const ConstTensor &v, const ConstTensor &grad_out, const Tensor &grad_q, const Tensor &grad_k, const Tensor &grad_v) : Operation("mxp::CausalDotProductBackward") {
    binder_.bind(forward_.q, q, "q", "dtype", "[batch, heads, length, key_dim]",
                 {{"batch", "forward.q_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"heads", "forward.q_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "forward.q_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(forward_.k, k, "k", "dtype", "[batch, heads, length, key_dim]",
                 {{"batch", "forward.k_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"heads", "forward.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "forward.k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(forward_.v, v, "v", "dtype", "[batch, heads, length, value_dim]",
                 {{"batch", "forward.v_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"heads", "forward.v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "forward.v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_out, grad_out, "grad_out", "out_dtype", "[batch, heads, length, value_dim]",
                 {{"batch", "args.grad_out_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.grad_out_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.grad_out_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_q, grad_q, "grad_q", "grad_dtype", "[batch, heads, length, key_dim]",
                 {{"batch", "args.grad_q_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.grad_q_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.grad_q_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_k, grad_k, "grad_k", "grad_dtype", "[batch, heads, length, key_dim]",
                 {{"batch", "args.grad_k_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.grad_k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.grad_k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_v, grad_v, "grad_v", "grad_dtype", "[batch, heads, length, value_dim]",
                 {{"batch", "args.grad_v_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.grad_v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.grad_v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[batch, heads, key_dim, value_dim]`. In C: `[batch, heads, key_dim, value_dim]`, or NULL to start from zeros.
  CausalDotProductBackward &state_in(const ConstTensor &state_in) {
    binder_.bind(forward_.state_in, state_in, "state_in", "real(dtype)", "[batch, heads, key_dim, value_dim]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch, heads, key_dim, value_dim]`.
  CausalDotProductBackward &grad_state_out(const ConstTensor &grad_state_out) {
    binder_.bind(args_.grad_state_out, grad_state_out, "grad_state_out", "real(dtype)", "[batch, heads, key_dim, value_dim]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch, heads, key_dim, value_dim]`.
  CausalDotProductBackward &grad_state_in(const Tensor &grad_state_in) {
    binder_.bind(args_.grad_state_in, grad_state_in, "grad_state_in", "real(dtype)", "[batch, heads, key_dim, value_dim]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch, heads, key_dim]`. In C: Likewise for the normalized form's `[batch, heads, key_dim]` sums.
  CausalDotProductBackward &sums_in(const ConstTensor &sums_in) {
    binder_.bind(forward_.sums_in, sums_in, "sums_in", "real(dtype)", "[batch, heads, key_dim]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch, heads, key_dim]`.
  CausalDotProductBackward &grad_sums_out(const ConstTensor &grad_sums_out) {
    binder_.bind(args_.grad_sums_out, grad_sums_out, "grad_sums_out", "real(dtype)", "[batch, heads, key_dim]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch, heads, key_dim]`.
  CausalDotProductBackward &grad_sums_in(const Tensor &grad_sums_in) {
    binder_.bind(args_.grad_sums_in, grad_sums_in, "grad_sums_in", "real(dtype)", "[batch, heads, key_dim]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[batch]`. In C: NULL, or a value for each sequence in the stream's memory. Its keys and values from there on
  // count as zeros.
  CausalDotProductBackward &key_lengths(const ConstTensor &key_lengths) {
    binder_.bind(forward_.key_lengths, key_lengths, "key_lengths", "i32", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: In host memory. NULL means 1e-6.
  CausalDotProductBackward &eps(double value) {
    eps_ = value;
    return *this;
  }
  // Non-zero applies elu + 1 to q and k, keeps `sums += k` too, and divides the output by `q . sums + eps`.
  CausalDotProductBackward &normalized(bool value = true) {
    forward_.normalized = value;
    return *this;
  }
  // With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them.
  CausalDotProductBackward &max_length(int64_t value) {
    forward_.max_length = value;
    return *this;
  }
  // The name of a solver to force.
  CausalDotProductBackward &solver(const char *value) {
    forward_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_causal_dot_product_backward;
  static constexpr auto kSolver = mxp_causal_dot_product_backward_solver;
  static constexpr auto kWorkspace = mxp_causal_dot_product_backward_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto forward = forward_;
    binder_.store(forward.q_strides[0], "forward.q_strides[0]");
    binder_.store(forward.q_strides[1], "forward.q_strides[1]");
    binder_.store(forward.q_strides[2], "forward.q_strides[2]");
    binder_.store(forward.batch, "batch");
    binder_.store(forward.heads, "heads");
    binder_.store(forward.length, "length");
    binder_.store(forward.key_dim, "key_dim");
    binder_.store(forward.dtype, "dtype");
    binder_.store(forward.k_strides[0], "forward.k_strides[0]");
    binder_.store(forward.k_strides[1], "forward.k_strides[1]");
    binder_.store(forward.k_strides[2], "forward.k_strides[2]");
    binder_.store(forward.v_strides[0], "forward.v_strides[0]");
    binder_.store(forward.v_strides[1], "forward.v_strides[1]");
    binder_.store(forward.v_strides[2], "forward.v_strides[2]");
    binder_.store(forward.value_dim, "value_dim");
    binder_.store(args.grad_out_strides[0], "args.grad_out_strides[0]");
    binder_.store(args.grad_out_strides[1], "args.grad_out_strides[1]");
    binder_.store(args.grad_out_strides[2], "args.grad_out_strides[2]");
    binder_.store(forward.out_dtype, "out_dtype");
    binder_.store(args.grad_q_strides[0], "args.grad_q_strides[0]");
    binder_.store(args.grad_q_strides[1], "args.grad_q_strides[1]");
    binder_.store(args.grad_q_strides[2], "args.grad_q_strides[2]");
    binder_.store(args.grad_dtype, "grad_dtype");
    binder_.store(args.grad_k_strides[0], "args.grad_k_strides[0]");
    binder_.store(args.grad_k_strides[1], "args.grad_k_strides[1]");
    binder_.store(args.grad_k_strides[2], "args.grad_k_strides[2]");
    binder_.store(args.grad_v_strides[0], "args.grad_v_strides[0]");
    binder_.store(args.grad_v_strides[1], "args.grad_v_strides[1]");
    binder_.store(args.grad_v_strides[2], "args.grad_v_strides[2]");
    if (eps_) forward.eps = &*eps_;
    args.forward = &forward;
    forward.workspace = workspace.data();
    forward.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_causal_dot_product_backward_args args_ = detail::defaults(mxp_causal_dot_product_backward_args_init);
  mxp_causal_dot_product_args forward_ = detail::defaults(mxp_causal_dot_product_args_init);
  std::optional<double> eps_;
};

// The gated delta rule, with a log-decay for each head.
//
// - `q`: `[batch, key_heads, length, key_dim]`.
// - `k`: `[batch, key_heads, length, key_dim]`.
// - `v`: `[batch, value_heads, length, value_dim]`.
// - `out`: `[batch, value_heads, length, value_dim]`.
// - `g`: `[batch, value_heads, length]`.
class GatedDeltaRule : public Operation<GatedDeltaRule> {
 public:
  explicit GatedDeltaRule(const ConstTensor &q, const ConstTensor &k, const ConstTensor &v, const Tensor &out, const ConstTensor &g) : Operation("mxp::GatedDeltaRule") {
    binder_.bind(args_.q, q, "q", "dtype", "[batch, key_heads, length, key_dim]",
                 {{"batch", "args.q_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"key_heads", "args.q_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.q_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.k, k, "k", "dtype", "[batch, key_heads, length, key_dim]",
                 {{"batch", "args.k_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"key_heads", "args.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.v, v, "v", "dtype", "[batch, value_heads, length, value_dim]",
                 {{"batch", "args.v_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "args.v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.out, out, "out", "dtype", "[batch, value_heads, length, value_dim]",
                 {{"batch", "args.out_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "args.out_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.out_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.g, g, "g", "g_dtype", "[batch, value_heads, length]",
                 {{"batch", "args.g_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "args.g_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.g_strides[2]", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[batch, value_heads, length]`. In C: One for each value head of each token.
  GatedDeltaRule &beta(const ConstTensor &beta) {
    binder_.bind(args_.beta, beta, "beta", "beta_dtype", "[batch, value_heads, length]",
                 {{"batch", "args.beta_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "args.beta_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.beta_strides[2]", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slots, value_heads, key_dim, value_dim]`. In C: Each slot is contiguous. The operation gives its shape and
  // type.
  GatedDeltaRule &states(const Tensor &states) {
    binder_.bind(pool_.states, states, "states", "f32", "[slots, value_heads, key_dim, value_dim]",
                 {{"slots", "pool.slot_stride", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[batch]`. In C: Each sequence's slot, in the stream's memory. A sequence whose slot is negative or out of
  // range is padding: its output is zeros, and it writes no state. NULL gives sequence s slot s.
  GatedDeltaRule &indices(const ConstTensor &indices) {
    binder_.bind(pool_.indices, indices, "indices", "i32", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // u8 `[batch]`. In C: A byte for each sequence, in the stream's memory. At 0 the sequence starts from zeros, and its
  // slot is not read. NULL means that all have a state.
  GatedDeltaRule &has_state(const ConstTensor &has_state) {
    binder_.bind(pool_.has_state, has_state, "has_state", "u8", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[value_heads]`. In C: For the activation: a value for each value head, in the stream's memory. NULL means
  // zeros.
  GatedDeltaRule &a_log(const ConstTensor &a_log) {
    binder_.bind(args_.a_log, a_log, "a_log", "f32", "[value_heads]",
                 {{"value_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[batch, length]`. In C: For speculative decoding: NULL, or a slot for each token, in the stream's memory, as
  // `[batch, length]` or with `cu_seqlens` as `[length]`. The state after each token then goes there, unless that slot
  // is negative or out of range, and to no other slot. One of them may be the slot that the sequence starts from.
  GatedDeltaRule &token_indices(const ConstTensor &token_indices) {
    binder_.bind(pool_.token_indices, token_indices, "token_indices", "i32", "[batch, length]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[value_heads]`. In C: The same, but with one for each of a token's log-decays.
  GatedDeltaRule &dt_bias(const ConstTensor &dt_bias) {
    binder_.bind(args_.dt_bias, dt_bias, "dt_bias", "f32", "[value_heads]",
                 {{"value_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: In host memory. NULL means `1 / sqrt(key_dim)`.
  GatedDeltaRule &scale(float value) {
    scale_ = value;
    return *this;
  }
  // Non-zero first divides each head of q and of k by `sqrt(sum of its squares + 1e-6)`.
  GatedDeltaRule &normalize_qk(bool value = true) {
    args_.normalize_qk = value;
    return *this;
  }
  // The struct's `decay_activation`.
  GatedDeltaRule &decay_activation(DecayActivation value) {
    args_.decay_activation = mxp_decay_activation(value);
    return *this;
  }
  // For `MXP_DECAY_ACTIVATION_SIGMOID`: the least log-decay, such as -5.
  GatedDeltaRule &decay_bound(float value) {
    args_.decay_bound = value;
    return *this;
  }
  // Non-zero first applies the sigmoid to `beta`.
  GatedDeltaRule &beta_sigmoid(bool value = true) {
    args_.beta_sigmoid = value;
    return *this;
  }
  // Non-zero gives gated linear attention: `delta = v`, and `beta` is not used.
  GatedDeltaRule &no_delta(bool value = true) {
    args_.no_delta = value;
    return *this;
  }
  // With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them.
  GatedDeltaRule &max_length(int64_t value) {
    args_.max_length = value;
    return *this;
  }
  // The name of a solver to force.
  GatedDeltaRule &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_gated_delta_rule;
  static constexpr auto kSolver = mxp_gated_delta_rule_solver;
  static constexpr auto kWorkspace = mxp_gated_delta_rule_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto pool = pool_;
    binder_.store(args.q_strides[0], "args.q_strides[0]");
    binder_.store(args.q_strides[1], "args.q_strides[1]");
    binder_.store(args.q_strides[2], "args.q_strides[2]");
    binder_.store(args.batch, "batch");
    binder_.store(args.key_heads, "key_heads");
    binder_.store(args.length, "length");
    binder_.store(args.key_dim, "key_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.k_strides[0], "args.k_strides[0]");
    binder_.store(args.k_strides[1], "args.k_strides[1]");
    binder_.store(args.k_strides[2], "args.k_strides[2]");
    binder_.store(args.v_strides[0], "args.v_strides[0]");
    binder_.store(args.v_strides[1], "args.v_strides[1]");
    binder_.store(args.v_strides[2], "args.v_strides[2]");
    binder_.store(args.value_heads, "value_heads");
    binder_.store(args.value_dim, "value_dim");
    binder_.store(args.out_strides[0], "args.out_strides[0]");
    binder_.store(args.out_strides[1], "args.out_strides[1]");
    binder_.store(args.out_strides[2], "args.out_strides[2]");
    binder_.store(args.beta_strides[0], "args.beta_strides[0]");
    binder_.store(args.beta_strides[1], "args.beta_strides[1]");
    binder_.store(args.beta_strides[2], "args.beta_strides[2]");
    binder_.store(args.beta_dtype, "beta_dtype");
    binder_.store(pool.slot_stride, "pool.slot_stride");
    binder_.store(pool.slots, "slots");
    binder_.store(args.g_strides[0], "args.g_strides[0]");
    binder_.store(args.g_strides[1], "args.g_strides[1]");
    binder_.store(args.g_strides[2], "args.g_strides[2]");
    binder_.store(args.g_dtype, "g_dtype");
    args.decay = MXP_STATE_DECAY_PER_HEAD;
    if (scale_) args.scale = &*scale_;
    if (pool.states) args.pool = &pool;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_gated_delta_rule_args args_ = detail::defaults(mxp_gated_delta_rule_args_init);
  mxp_state_pool pool_ = detail::defaults(mxp_state_pool_init);
  std::optional<float> scale_;
};

// The gated delta rule, with a log-decay for each channel.
//
// - `q`: `[batch, key_heads, length, key_dim]`.
// - `k`: `[batch, key_heads, length, key_dim]`.
// - `v`: `[batch, value_heads, length, value_dim]`.
// - `out`: `[batch, value_heads, length, value_dim]`.
// - `g`: `[batch, value_heads, length, key_dim]`.
class ChannelGatedDeltaRule : public Operation<ChannelGatedDeltaRule> {
 public:
  explicit ChannelGatedDeltaRule(const ConstTensor &q, const ConstTensor &k, const ConstTensor &v, const Tensor &out, const ConstTensor &g) : Operation("mxp::ChannelGatedDeltaRule") {
    binder_.bind(args_.q, q, "q", "dtype", "[batch, key_heads, length, key_dim]",
                 {{"batch", "args.q_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"key_heads", "args.q_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.q_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.k, k, "k", "dtype", "[batch, key_heads, length, key_dim]",
                 {{"batch", "args.k_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"key_heads", "args.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.v, v, "v", "dtype", "[batch, value_heads, length, value_dim]",
                 {{"batch", "args.v_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "args.v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.out, out, "out", "dtype", "[batch, value_heads, length, value_dim]",
                 {{"batch", "args.out_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "args.out_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.out_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.g, g, "g", "g_dtype", "[batch, value_heads, length, key_dim]",
                 {{"batch", "args.g_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "args.g_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.g_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[batch, value_heads, length]`. In C: One for each value head of each token.
  ChannelGatedDeltaRule &beta(const ConstTensor &beta) {
    binder_.bind(args_.beta, beta, "beta", "beta_dtype", "[batch, value_heads, length]",
                 {{"batch", "args.beta_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "args.beta_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.beta_strides[2]", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slots, value_heads, key_dim, value_dim]`. In C: Each slot is contiguous. The operation gives its shape and
  // type.
  ChannelGatedDeltaRule &states(const Tensor &states) {
    binder_.bind(pool_.states, states, "states", "f32", "[slots, value_heads, key_dim, value_dim]",
                 {{"slots", "pool.slot_stride", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[batch]`. In C: Each sequence's slot, in the stream's memory. A sequence whose slot is negative or out of
  // range is padding: its output is zeros, and it writes no state. NULL gives sequence s slot s.
  ChannelGatedDeltaRule &indices(const ConstTensor &indices) {
    binder_.bind(pool_.indices, indices, "indices", "i32", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // u8 `[batch]`. In C: A byte for each sequence, in the stream's memory. At 0 the sequence starts from zeros, and its
  // slot is not read. NULL means that all have a state.
  ChannelGatedDeltaRule &has_state(const ConstTensor &has_state) {
    binder_.bind(pool_.has_state, has_state, "has_state", "u8", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[value_heads]`. In C: For the activation: a value for each value head, in the stream's memory. NULL means
  // zeros.
  ChannelGatedDeltaRule &a_log(const ConstTensor &a_log) {
    binder_.bind(args_.a_log, a_log, "a_log", "f32", "[value_heads]",
                 {{"value_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[batch, length]`. In C: For speculative decoding: NULL, or a slot for each token, in the stream's memory, as
  // `[batch, length]` or with `cu_seqlens` as `[length]`. The state after each token then goes there, unless that slot
  // is negative or out of range, and to no other slot. One of them may be the slot that the sequence starts from.
  ChannelGatedDeltaRule &token_indices(const ConstTensor &token_indices) {
    binder_.bind(pool_.token_indices, token_indices, "token_indices", "i32", "[batch, length]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[value_heads, key_dim]`. In C: The same, but with one for each of a token's log-decays.
  ChannelGatedDeltaRule &dt_bias(const ConstTensor &dt_bias) {
    binder_.bind(args_.dt_bias, dt_bias, "dt_bias", "f32", "[value_heads, key_dim]",
                 {{"value_heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: In host memory. NULL means `1 / sqrt(key_dim)`.
  ChannelGatedDeltaRule &scale(float value) {
    scale_ = value;
    return *this;
  }
  // Non-zero first divides each head of q and of k by `sqrt(sum of its squares + 1e-6)`.
  ChannelGatedDeltaRule &normalize_qk(bool value = true) {
    args_.normalize_qk = value;
    return *this;
  }
  // The struct's `decay_activation`.
  ChannelGatedDeltaRule &decay_activation(DecayActivation value) {
    args_.decay_activation = mxp_decay_activation(value);
    return *this;
  }
  // For `MXP_DECAY_ACTIVATION_SIGMOID`: the least log-decay, such as -5.
  ChannelGatedDeltaRule &decay_bound(float value) {
    args_.decay_bound = value;
    return *this;
  }
  // Non-zero first applies the sigmoid to `beta`.
  ChannelGatedDeltaRule &beta_sigmoid(bool value = true) {
    args_.beta_sigmoid = value;
    return *this;
  }
  // Non-zero gives gated linear attention: `delta = v`, and `beta` is not used.
  ChannelGatedDeltaRule &no_delta(bool value = true) {
    args_.no_delta = value;
    return *this;
  }
  // With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them.
  ChannelGatedDeltaRule &max_length(int64_t value) {
    args_.max_length = value;
    return *this;
  }
  // The name of a solver to force.
  ChannelGatedDeltaRule &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_gated_delta_rule;
  static constexpr auto kSolver = mxp_gated_delta_rule_solver;
  static constexpr auto kWorkspace = mxp_gated_delta_rule_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto pool = pool_;
    binder_.store(args.q_strides[0], "args.q_strides[0]");
    binder_.store(args.q_strides[1], "args.q_strides[1]");
    binder_.store(args.q_strides[2], "args.q_strides[2]");
    binder_.store(args.batch, "batch");
    binder_.store(args.key_heads, "key_heads");
    binder_.store(args.length, "length");
    binder_.store(args.key_dim, "key_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.k_strides[0], "args.k_strides[0]");
    binder_.store(args.k_strides[1], "args.k_strides[1]");
    binder_.store(args.k_strides[2], "args.k_strides[2]");
    binder_.store(args.v_strides[0], "args.v_strides[0]");
    binder_.store(args.v_strides[1], "args.v_strides[1]");
    binder_.store(args.v_strides[2], "args.v_strides[2]");
    binder_.store(args.value_heads, "value_heads");
    binder_.store(args.value_dim, "value_dim");
    binder_.store(args.out_strides[0], "args.out_strides[0]");
    binder_.store(args.out_strides[1], "args.out_strides[1]");
    binder_.store(args.out_strides[2], "args.out_strides[2]");
    binder_.store(args.beta_strides[0], "args.beta_strides[0]");
    binder_.store(args.beta_strides[1], "args.beta_strides[1]");
    binder_.store(args.beta_strides[2], "args.beta_strides[2]");
    binder_.store(args.beta_dtype, "beta_dtype");
    binder_.store(pool.slot_stride, "pool.slot_stride");
    binder_.store(pool.slots, "slots");
    binder_.store(args.g_strides[0], "args.g_strides[0]");
    binder_.store(args.g_strides[1], "args.g_strides[1]");
    binder_.store(args.g_strides[2], "args.g_strides[2]");
    binder_.store(args.g_dtype, "g_dtype");
    args.decay = MXP_STATE_DECAY_PER_CHANNEL;
    if (scale_) args.scale = &*scale_;
    if (pool.states) args.pool = &pool;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_gated_delta_rule_args args_ = detail::defaults(mxp_gated_delta_rule_args_init);
  mxp_state_pool pool_ = detail::defaults(mxp_state_pool_init);
  std::optional<float> scale_;
};

// The gated delta rule over sequences that lie end to end, with a log-decay for each head.
//
// - `q`: `[length, key_heads, key_dim]`.
// - `k`: `[length, key_heads, key_dim]`.
// - `v`: `[length, value_heads, value_dim]`.
// - `out`: `[length, value_heads, value_dim]`.
// - `g`: `[length, value_heads]`.
// - `cu_seqlens`: i32 `[batch+1]`.
class PackedGatedDeltaRule : public Operation<PackedGatedDeltaRule> {
 public:
  explicit PackedGatedDeltaRule(const ConstTensor &q, const ConstTensor &k, const ConstTensor &v, const Tensor &out, const ConstTensor &g, const ConstTensor &cu_seqlens) : Operation("mxp::PackedGatedDeltaRule") {
    binder_.bind(args_.q, q, "q", "dtype", "[length, key_heads, key_dim]",
                 {{"length", "args.q_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"key_heads", "args.q_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.k, k, "k", "dtype", "[length, key_heads, key_dim]",
                 {{"length", "args.k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"key_heads", "args.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.v, v, "v", "dtype", "[length, value_heads, value_dim]",
                 {{"length", "args.v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "args.v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.out, out, "out", "dtype", "[length, value_heads, value_dim]",
                 {{"length", "args.out_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "args.out_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.g, g, "g", "g_dtype", "[length, value_heads]",
                 {{"length", "args.g_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "args.g_strides[1]", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.cu_seqlens, cu_seqlens, "cu_seqlens", "i32", "[batch+1]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 1}});
  }
  // `[length, value_heads]`. In C: One for each value head of each token.
  PackedGatedDeltaRule &beta(const ConstTensor &beta) {
    binder_.bind(args_.beta, beta, "beta", "beta_dtype", "[length, value_heads]",
                 {{"length", "args.beta_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "args.beta_strides[1]", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slots, value_heads, key_dim, value_dim]`. In C: Each slot is contiguous. The operation gives its shape and
  // type.
  PackedGatedDeltaRule &states(const Tensor &states) {
    binder_.bind(pool_.states, states, "states", "f32", "[slots, value_heads, key_dim, value_dim]",
                 {{"slots", "pool.slot_stride", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[batch]`. In C: Each sequence's slot, in the stream's memory. A sequence whose slot is negative or out of
  // range is padding: its output is zeros, and it writes no state. NULL gives sequence s slot s.
  PackedGatedDeltaRule &indices(const ConstTensor &indices) {
    binder_.bind(pool_.indices, indices, "indices", "i32", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // u8 `[batch]`. In C: A byte for each sequence, in the stream's memory. At 0 the sequence starts from zeros, and its
  // slot is not read. NULL means that all have a state.
  PackedGatedDeltaRule &has_state(const ConstTensor &has_state) {
    binder_.bind(pool_.has_state, has_state, "has_state", "u8", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[value_heads]`. In C: For the activation: a value for each value head, in the stream's memory. NULL means
  // zeros.
  PackedGatedDeltaRule &a_log(const ConstTensor &a_log) {
    binder_.bind(args_.a_log, a_log, "a_log", "f32", "[value_heads]",
                 {{"value_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[length]`. In C: For speculative decoding: NULL, or a slot for each token, in the stream's memory, as
  // `[batch, length]` or with `cu_seqlens` as `[length]`. The state after each token then goes there, unless that slot
  // is negative or out of range, and to no other slot. One of them may be the slot that the sequence starts from.
  PackedGatedDeltaRule &token_indices(const ConstTensor &token_indices) {
    binder_.bind(pool_.token_indices, token_indices, "token_indices", "i32", "[length]",
                 {{"length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[value_heads]`. In C: The same, but with one for each of a token's log-decays.
  PackedGatedDeltaRule &dt_bias(const ConstTensor &dt_bias) {
    binder_.bind(args_.dt_bias, dt_bias, "dt_bias", "f32", "[value_heads]",
                 {{"value_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: In host memory. NULL means `1 / sqrt(key_dim)`.
  PackedGatedDeltaRule &scale(float value) {
    scale_ = value;
    return *this;
  }
  // Non-zero first divides each head of q and of k by `sqrt(sum of its squares + 1e-6)`.
  PackedGatedDeltaRule &normalize_qk(bool value = true) {
    args_.normalize_qk = value;
    return *this;
  }
  // The struct's `decay_activation`.
  PackedGatedDeltaRule &decay_activation(DecayActivation value) {
    args_.decay_activation = mxp_decay_activation(value);
    return *this;
  }
  // For `MXP_DECAY_ACTIVATION_SIGMOID`: the least log-decay, such as -5.
  PackedGatedDeltaRule &decay_bound(float value) {
    args_.decay_bound = value;
    return *this;
  }
  // Non-zero first applies the sigmoid to `beta`.
  PackedGatedDeltaRule &beta_sigmoid(bool value = true) {
    args_.beta_sigmoid = value;
    return *this;
  }
  // Non-zero gives gated linear attention: `delta = v`, and `beta` is not used.
  PackedGatedDeltaRule &no_delta(bool value = true) {
    args_.no_delta = value;
    return *this;
  }
  // With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them.
  PackedGatedDeltaRule &max_length(int64_t value) {
    args_.max_length = value;
    return *this;
  }
  // The name of a solver to force.
  PackedGatedDeltaRule &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_gated_delta_rule;
  static constexpr auto kSolver = mxp_gated_delta_rule_solver;
  static constexpr auto kWorkspace = mxp_gated_delta_rule_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto pool = pool_;
    binder_.store(args.q_strides[2], "args.q_strides[2]");
    binder_.store(args.q_strides[1], "args.q_strides[1]");
    binder_.store(args.length, "length");
    binder_.store(args.key_heads, "key_heads");
    binder_.store(args.key_dim, "key_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.k_strides[2], "args.k_strides[2]");
    binder_.store(args.k_strides[1], "args.k_strides[1]");
    binder_.store(args.v_strides[2], "args.v_strides[2]");
    binder_.store(args.v_strides[1], "args.v_strides[1]");
    binder_.store(args.value_heads, "value_heads");
    binder_.store(args.value_dim, "value_dim");
    binder_.store(args.out_strides[2], "args.out_strides[2]");
    binder_.store(args.out_strides[1], "args.out_strides[1]");
    binder_.store(args.beta_strides[2], "args.beta_strides[2]");
    binder_.store(args.beta_strides[1], "args.beta_strides[1]");
    binder_.store(args.beta_dtype, "beta_dtype");
    binder_.store(pool.slot_stride, "pool.slot_stride");
    binder_.store(pool.slots, "slots");
    binder_.store(args.batch, "batch");
    binder_.store(args.g_strides[2], "args.g_strides[2]");
    binder_.store(args.g_strides[1], "args.g_strides[1]");
    binder_.store(args.g_dtype, "g_dtype");
    args.decay = MXP_STATE_DECAY_PER_HEAD;
    if (scale_) args.scale = &*scale_;
    if (pool.states) args.pool = &pool;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_gated_delta_rule_args args_ = detail::defaults(mxp_gated_delta_rule_args_init);
  mxp_state_pool pool_ = detail::defaults(mxp_state_pool_init);
  std::optional<float> scale_;
};

// The gated delta rule over sequences that lie end to end, with a log-decay for each channel.
//
// - `q`: `[length, key_heads, key_dim]`.
// - `k`: `[length, key_heads, key_dim]`.
// - `v`: `[length, value_heads, value_dim]`.
// - `out`: `[length, value_heads, value_dim]`.
// - `g`: `[length, value_heads, key_dim]`.
// - `cu_seqlens`: i32 `[batch+1]`.
class PackedChannelGatedDeltaRule : public Operation<PackedChannelGatedDeltaRule> {
 public:
  explicit PackedChannelGatedDeltaRule(const ConstTensor &q, const ConstTensor &k, const ConstTensor &v, const Tensor &out, const ConstTensor &g, const ConstTensor &cu_seqlens) : Operation("mxp::PackedChannelGatedDeltaRule") {
    binder_.bind(args_.q, q, "q", "dtype", "[length, key_heads, key_dim]",
                 {{"length", "args.q_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"key_heads", "args.q_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.k, k, "k", "dtype", "[length, key_heads, key_dim]",
                 {{"length", "args.k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"key_heads", "args.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.v, v, "v", "dtype", "[length, value_heads, value_dim]",
                 {{"length", "args.v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "args.v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.out, out, "out", "dtype", "[length, value_heads, value_dim]",
                 {{"length", "args.out_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "args.out_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.g, g, "g", "g_dtype", "[length, value_heads, key_dim]",
                 {{"length", "args.g_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "args.g_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.cu_seqlens, cu_seqlens, "cu_seqlens", "i32", "[batch+1]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 1}});
  }
  // `[length, value_heads]`. In C: One for each value head of each token.
  PackedChannelGatedDeltaRule &beta(const ConstTensor &beta) {
    binder_.bind(args_.beta, beta, "beta", "beta_dtype", "[length, value_heads]",
                 {{"length", "args.beta_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "args.beta_strides[1]", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slots, value_heads, key_dim, value_dim]`. In C: Each slot is contiguous. The operation gives its shape and
  // type.
  PackedChannelGatedDeltaRule &states(const Tensor &states) {
    binder_.bind(pool_.states, states, "states", "f32", "[slots, value_heads, key_dim, value_dim]",
                 {{"slots", "pool.slot_stride", detail::Axis::Plain, 1, 1, 0}, {"value_heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[batch]`. In C: Each sequence's slot, in the stream's memory. A sequence whose slot is negative or out of
  // range is padding: its output is zeros, and it writes no state. NULL gives sequence s slot s.
  PackedChannelGatedDeltaRule &indices(const ConstTensor &indices) {
    binder_.bind(pool_.indices, indices, "indices", "i32", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // u8 `[batch]`. In C: A byte for each sequence, in the stream's memory. At 0 the sequence starts from zeros, and its
  // slot is not read. NULL means that all have a state.
  PackedChannelGatedDeltaRule &has_state(const ConstTensor &has_state) {
    binder_.bind(pool_.has_state, has_state, "has_state", "u8", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[value_heads]`. In C: For the activation: a value for each value head, in the stream's memory. NULL means
  // zeros.
  PackedChannelGatedDeltaRule &a_log(const ConstTensor &a_log) {
    binder_.bind(args_.a_log, a_log, "a_log", "f32", "[value_heads]",
                 {{"value_heads", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[length]`. In C: For speculative decoding: NULL, or a slot for each token, in the stream's memory, as
  // `[batch, length]` or with `cu_seqlens` as `[length]`. The state after each token then goes there, unless that slot
  // is negative or out of range, and to no other slot. One of them may be the slot that the sequence starts from.
  PackedChannelGatedDeltaRule &token_indices(const ConstTensor &token_indices) {
    binder_.bind(pool_.token_indices, token_indices, "token_indices", "i32", "[length]",
                 {{"length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[value_heads, key_dim]`. In C: The same, but with one for each of a token's log-decays.
  PackedChannelGatedDeltaRule &dt_bias(const ConstTensor &dt_bias) {
    binder_.bind(args_.dt_bias, dt_bias, "dt_bias", "f32", "[value_heads, key_dim]",
                 {{"value_heads", "", detail::Axis::Plain, 1, 1, 0}, {"key_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: In host memory. NULL means `1 / sqrt(key_dim)`.
  PackedChannelGatedDeltaRule &scale(float value) {
    scale_ = value;
    return *this;
  }
  // Non-zero first divides each head of q and of k by `sqrt(sum of its squares + 1e-6)`.
  PackedChannelGatedDeltaRule &normalize_qk(bool value = true) {
    args_.normalize_qk = value;
    return *this;
  }
  // The struct's `decay_activation`.
  PackedChannelGatedDeltaRule &decay_activation(DecayActivation value) {
    args_.decay_activation = mxp_decay_activation(value);
    return *this;
  }
  // For `MXP_DECAY_ACTIVATION_SIGMOID`: the least log-decay, such as -5.
  PackedChannelGatedDeltaRule &decay_bound(float value) {
    args_.decay_bound = value;
    return *this;
  }
  // Non-zero first applies the sigmoid to `beta`.
  PackedChannelGatedDeltaRule &beta_sigmoid(bool value = true) {
    args_.beta_sigmoid = value;
    return *this;
  }
  // Non-zero gives gated linear attention: `delta = v`, and `beta` is not used.
  PackedChannelGatedDeltaRule &no_delta(bool value = true) {
    args_.no_delta = value;
    return *this;
  }
  // With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them.
  PackedChannelGatedDeltaRule &max_length(int64_t value) {
    args_.max_length = value;
    return *this;
  }
  // The name of a solver to force.
  PackedChannelGatedDeltaRule &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_gated_delta_rule;
  static constexpr auto kSolver = mxp_gated_delta_rule_solver;
  static constexpr auto kWorkspace = mxp_gated_delta_rule_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto pool = pool_;
    binder_.store(args.q_strides[2], "args.q_strides[2]");
    binder_.store(args.q_strides[1], "args.q_strides[1]");
    binder_.store(args.length, "length");
    binder_.store(args.key_heads, "key_heads");
    binder_.store(args.key_dim, "key_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.k_strides[2], "args.k_strides[2]");
    binder_.store(args.k_strides[1], "args.k_strides[1]");
    binder_.store(args.v_strides[2], "args.v_strides[2]");
    binder_.store(args.v_strides[1], "args.v_strides[1]");
    binder_.store(args.value_heads, "value_heads");
    binder_.store(args.value_dim, "value_dim");
    binder_.store(args.out_strides[2], "args.out_strides[2]");
    binder_.store(args.out_strides[1], "args.out_strides[1]");
    binder_.store(args.beta_strides[2], "args.beta_strides[2]");
    binder_.store(args.beta_strides[1], "args.beta_strides[1]");
    binder_.store(args.beta_dtype, "beta_dtype");
    binder_.store(pool.slot_stride, "pool.slot_stride");
    binder_.store(pool.slots, "slots");
    binder_.store(args.batch, "batch");
    binder_.store(args.g_strides[2], "args.g_strides[2]");
    binder_.store(args.g_strides[1], "args.g_strides[1]");
    binder_.store(args.g_dtype, "g_dtype");
    args.decay = MXP_STATE_DECAY_PER_CHANNEL;
    if (scale_) args.scale = &*scale_;
    if (pool.states) args.pool = &pool;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_gated_delta_rule_args args_ = detail::defaults(mxp_gated_delta_rule_args_init);
  mxp_state_pool pool_ = detail::defaults(mxp_state_pool_init);
  std::optional<float> scale_;
};

// A short depthwise convolution over each channel's latest tokens, for prefill and for decoding. Neither `y` nor the
// pool may overlap anything.
//
// - `x`: `[batch, length, channels]`.
// - `weight`: `[channels, width]`.
// - `y`: `[batch, length, channels]`.
class CausalConv1d : public Operation<CausalConv1d> {
 public:
  explicit CausalConv1d(const ConstTensor &x, const ConstTensor &weight, const Tensor &y) : Operation("mxp::CausalConv1d") {
    binder_.bind(args_.x, x, "x", "dtype", "[batch, length, channels]",
                 {{"batch", "args.x_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.x_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"channels", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.weight, weight, "weight", "dtype", "[channels, width]",
                 {{"channels", "", detail::Axis::Plain, 1, 1, 0}, {"width", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.y, y, "y", "dtype", "[batch, length, channels]",
                 {{"batch", "args.y_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.y_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"channels", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[channels]`. In C: NULL, or `[channels]`.
  CausalConv1d &bias(const ConstTensor &bias) {
    binder_.bind(args_.bias, bias, "bias", "dtype", "[channels]",
                 {{"channels", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[slots, channels, width-1]`. In C: Each slot is contiguous. The operation gives its shape and type.
  CausalConv1d &states(const Tensor &states) {
    binder_.bind(pool_.states, states, "states", "dtype", "[slots, channels, width-1]",
                 {{"slots", "pool.slot_stride", detail::Axis::Plain, 1, 1, 0}, {"channels", "", detail::Axis::Plain, 1, 1, 0}, {"width", "", detail::Axis::Plain, 1, 1, -1}});
    return *this;
  }
  // i32 `[batch]`. In C: Each sequence's slot, in the stream's memory. A sequence whose slot is negative or out of
  // range is padding: its output is zeros, and it writes no state. NULL gives sequence s slot s.
  CausalConv1d &indices(const ConstTensor &indices) {
    binder_.bind(pool_.indices, indices, "indices", "i32", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // u8 `[batch]`. In C: A byte for each sequence, in the stream's memory. At 0 the sequence starts from zeros, and its
  // slot is not read. NULL means that all have a state.
  CausalConv1d &has_state(const ConstTensor &has_state) {
    binder_.bind(pool_.has_state, has_state, "has_state", "u8", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[batch, length]`. In C: For speculative decoding: NULL, or a slot for each token, in the stream's memory, as
  // `[batch, length]` or with `cu_seqlens` as `[length]`. The state after each token then goes there, unless that slot
  // is negative or out of range, and to no other slot. One of them may be the slot that the sequence starts from.
  CausalConv1d &token_indices(const ConstTensor &token_indices) {
    binder_.bind(pool_.token_indices, token_indices, "token_indices", "i32", "[batch, length]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}, {"length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // 0 or `MXP_ACTIVATION_SILU`.
  CausalConv1d &activation(Activation value) {
    args_.activation = mxp_activation(value);
    return *this;
  }
  // The struct's `max_length`.
  CausalConv1d &max_length(int64_t value) {
    args_.max_length = value;
    return *this;
  }
  // The name of a solver to force.
  CausalConv1d &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_causal_conv1d;
  static constexpr auto kSolver = mxp_causal_conv1d_solver;
  static constexpr auto kWorkspace = mxp_causal_conv1d_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    auto pool = pool_;
    binder_.store(args.x_strides[0], "args.x_strides[0]");
    binder_.store(args.x_strides[1], "args.x_strides[1]");
    binder_.store(args.batch, "batch");
    binder_.store(args.length, "length");
    binder_.store(args.channels, "channels");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.width, "width");
    binder_.store(pool.slot_stride, "pool.slot_stride");
    binder_.store(pool.slots, "slots");
    binder_.store(args.y_strides[0], "args.y_strides[0]");
    binder_.store(args.y_strides[1], "args.y_strides[1]");
    if (pool.states) args.pool = &pool;
    return call(&args);
  }
  mxp_causal_conv1d_args args_ = detail::defaults(mxp_causal_conv1d_args_init);
  mxp_state_pool pool_ = detail::defaults(mxp_state_pool_init);
};

// A short depthwise convolution over sequences that lie end to end.
//
// - `x`: `[length, channels]`.
// - `weight`: `[channels, width]`.
// - `cu_seqlens`: i32 `[batch+1]`.
// - `y`: `[length, channels]`.
class PackedCausalConv1d : public Operation<PackedCausalConv1d> {
 public:
  explicit PackedCausalConv1d(const ConstTensor &x, const ConstTensor &weight, const ConstTensor &cu_seqlens, const Tensor &y) : Operation("mxp::PackedCausalConv1d") {
    binder_.bind(args_.x, x, "x", "dtype", "[length, channels]",
                 {{"length", "args.x_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"channels", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.weight, weight, "weight", "dtype", "[channels, width]",
                 {{"channels", "", detail::Axis::Plain, 1, 1, 0}, {"width", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.cu_seqlens, cu_seqlens, "cu_seqlens", "i32", "[batch+1]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 1}});
    binder_.bind(args_.y, y, "y", "dtype", "[length, channels]",
                 {{"length", "args.y_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"channels", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[channels]`. In C: NULL, or `[channels]`.
  PackedCausalConv1d &bias(const ConstTensor &bias) {
    binder_.bind(args_.bias, bias, "bias", "dtype", "[channels]",
                 {{"channels", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[slots, channels, width-1]`. In C: Each slot is contiguous. The operation gives its shape and type.
  PackedCausalConv1d &states(const Tensor &states) {
    binder_.bind(pool_.states, states, "states", "dtype", "[slots, channels, width-1]",
                 {{"slots", "pool.slot_stride", detail::Axis::Plain, 1, 1, 0}, {"channels", "", detail::Axis::Plain, 1, 1, 0}, {"width", "", detail::Axis::Plain, 1, 1, -1}});
    return *this;
  }
  // i32 `[batch]`. In C: Each sequence's slot, in the stream's memory. A sequence whose slot is negative or out of
  // range is padding: its output is zeros, and it writes no state. NULL gives sequence s slot s.
  PackedCausalConv1d &indices(const ConstTensor &indices) {
    binder_.bind(pool_.indices, indices, "indices", "i32", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // u8 `[batch]`. In C: A byte for each sequence, in the stream's memory. At 0 the sequence starts from zeros, and its
  // slot is not read. NULL means that all have a state.
  PackedCausalConv1d &has_state(const ConstTensor &has_state) {
    binder_.bind(pool_.has_state, has_state, "has_state", "u8", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[length]`. In C: For speculative decoding: NULL, or a slot for each token, in the stream's memory, as
  // `[batch, length]` or with `cu_seqlens` as `[length]`. The state after each token then goes there, unless that slot
  // is negative or out of range, and to no other slot. One of them may be the slot that the sequence starts from.
  PackedCausalConv1d &token_indices(const ConstTensor &token_indices) {
    binder_.bind(pool_.token_indices, token_indices, "token_indices", "i32", "[length]",
                 {{"length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // 0 or `MXP_ACTIVATION_SILU`.
  PackedCausalConv1d &activation(Activation value) {
    args_.activation = mxp_activation(value);
    return *this;
  }
  // The struct's `max_length`.
  PackedCausalConv1d &max_length(int64_t value) {
    args_.max_length = value;
    return *this;
  }
  // The name of a solver to force.
  PackedCausalConv1d &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_causal_conv1d;
  static constexpr auto kSolver = mxp_causal_conv1d_solver;
  static constexpr auto kWorkspace = mxp_causal_conv1d_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    auto pool = pool_;
    binder_.store(args.x_strides[1], "args.x_strides[1]");
    binder_.store(args.length, "length");
    binder_.store(args.channels, "channels");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.width, "width");
    binder_.store(pool.slot_stride, "pool.slot_stride");
    binder_.store(pool.slots, "slots");
    binder_.store(args.batch, "batch");
    binder_.store(args.y_strides[1], "args.y_strides[1]");
    if (pool.states) args.pool = &pool;
    return call(&args);
  }
  mxp_causal_conv1d_args args_ = detail::defaults(mxp_causal_conv1d_args_init);
  mxp_state_pool pool_ = detail::defaults(mxp_state_pool_init);
};

// Copies a table's rows by index, as for embeddings or routed tokens. An index outside the table gives a row of zeros.
// `out` may overlap nothing.
//
// - `table`: `[table_rows, cols]`.
// - `indices`: i32 `[...rows]`.
// - `out`: `[...rows, cols]`.
class Gather : public Operation<Gather> {
 public:
  explicit Gather(const ConstTensor &table, const ConstTensor &indices, const Tensor &out) : Operation("mxp::Gather") {
    binder_.bind(args_.table, table, "table", "dtype", "[table_rows, cols]",
                 {{"table_rows", "args.table_stride", detail::Axis::Plain, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.indices, indices, "indices", "i32", "[...rows]",
                 {{"rows", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(args_.out, out, "out", "dtype", "[...rows, cols]",
                 {{"rows", "args.out_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // The name of a solver to force.
  Gather &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_gather;
  static constexpr auto kSolver = mxp_gather_solver;
  static constexpr auto kWorkspace = mxp_gather_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.table_stride, "args.table_stride");
    binder_.store(args.table_rows, "table_rows");
    binder_.store(args.cols, "cols");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.rows, "rows");
    binder_.store(args.out_stride, "args.out_stride");
    return call(&args);
  }
  mxp_gather_args args_ = detail::defaults(mxp_gather_args_init);
};

// Converts rows from one dtype to another, with an optional scale. `y` may be `x` if its elements have the same size;
// it may overlap nothing else.
//
// - `x`: `[...rows, cols]`.
// - `y`: `[...rows, cols]`.
class Cast : public Operation<Cast> {
 public:
  explicit Cast(const ConstTensor &x, const Tensor &y) : Operation("mxp::Cast") {
    binder_.bind(args_.x, x, "x", "x_dtype", "[...rows, cols]",
                 {{"rows", "args.x_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.y, y, "y", "y_dtype", "[...rows, cols]",
                 {{"rows", "args.y_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // In C: NULL means 1.
  Cast &scale(float value) {
    scale_ = value;
    return *this;
  }
  // The name of a solver to force.
  Cast &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_cast;
  static constexpr auto kSolver = mxp_cast_solver;
  static constexpr auto kWorkspace = mxp_cast_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.x_stride, "args.x_stride");
    binder_.store(args.rows, "rows");
    binder_.store(args.cols, "cols");
    binder_.store(args.x_dtype, "x_dtype");
    binder_.store(args.y_stride, "args.y_stride");
    binder_.store(args.y_dtype, "y_dtype");
    if (scale_) args.scale = &*scale_;
    return call(&args);
  }
  mxp_cast_args args_ = detail::defaults(mxp_cast_args_init);
  std::optional<float> scale_;
};

// Copies rows into a table by index. An index outside the table writes nothing. `table` may overlap nothing.
//
// - `x`: `[...rows, cols]`.
// - `indices`: i32 `[...rows]`.
// - `table`: `[table_rows, cols]`.
class Scatter : public Operation<Scatter> {
 public:
  explicit Scatter(const ConstTensor &x, const ConstTensor &indices, const Tensor &table) : Operation("mxp::Scatter") {
    binder_.bind(args_.x, x, "x", "dtype", "[...rows, cols]",
                 {{"rows", "args.x_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.indices, indices, "indices", "i32", "[...rows]",
                 {{"rows", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(args_.table, table, "table", "dtype", "[table_rows, cols]",
                 {{"table_rows", "args.table_stride", detail::Axis::Plain, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // The name of a solver to force.
  Scatter &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_scatter;
  static constexpr auto kSolver = mxp_scatter_solver;
  static constexpr auto kWorkspace = mxp_scatter_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.x_stride, "args.x_stride");
    binder_.store(args.rows, "rows");
    binder_.store(args.cols, "cols");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.table_stride, "args.table_stride");
    binder_.store(args.table_rows, "table_rows");
    return call(&args);
  }
  mxp_scatter_args args_ = detail::defaults(mxp_scatter_args_init);
};

// Sets every element of some rows to one value.
//
// - `out`: `[...rows, cols]`.
class Fill : public Operation<Fill> {
 public:
  explicit Fill(const Tensor &out) : Operation("mxp::Fill") {
    binder_.bind(args_.out, out, "out", "dtype", "[...rows, cols]",
                 {{"rows", "args.out_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // A float type rounds it as `mxp_cast` does. Any other must hold it exactly.
  Fill &value(double value) {
    args_.value = value;
    return *this;
  }
  // The name of a solver to force.
  Fill &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_fill;
  static constexpr auto kSolver = mxp_fill_solver;
  static constexpr auto kWorkspace = mxp_fill_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.out_stride, "args.out_stride");
    binder_.store(args.rows, "rows");
    binder_.store(args.cols, "cols");
    binder_.store(args.dtype, "dtype");
    return call(&args);
  }
  mxp_fill_args args_ = detail::defaults(mxp_fill_args_init);
};

// Adds, multiplies, scales or activates, with broadcasting: `out = scale * activation(x) * factor + addend`. `out` may
// be an input that is not broadcast and whose elements have the same size; it may overlap nothing else.
//
// - `x`: `[...rows, cols]`.
// - `out`: `[...rows, cols]`.
class Elementwise : public Operation<Elementwise> {
 public:
  explicit Elementwise(const ConstTensor &x, const Tensor &out) : Operation("mxp::Elementwise") {
    binder_.bind(args_.x, x, "x", "x_dtype", "[...rows, cols]",
                 {{"rows", "args.x_strides[0]", detail::Axis::Merged, 1, 1, 0}, {"cols", "args.x_strides[1]", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.out, out, "out", "out_dtype", "[...rows, cols]",
                 {{"rows", "args.out_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[rows?, cols?]`. In C: May be NULL.
  Elementwise &factor(const ConstTensor &factor) {
    binder_.bind(args_.factor, factor, "factor", "factor_dtype", "[rows?, cols?]",
                 {{"rows", "args.factor_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"cols", "args.factor_strides[1]", detail::Axis::Optional, 1, 1, 0}});
    return *this;
  }
  // `[rows?, cols?]`. In C: May be NULL.
  Elementwise &addend(const ConstTensor &addend) {
    binder_.bind(args_.addend, addend, "addend", "addend_dtype", "[rows?, cols?]",
                 {{"rows", "args.addend_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"cols", "args.addend_strides[1]", detail::Axis::Optional, 1, 1, 0}});
    return *this;
  }
  // The struct's `activation`.
  Elementwise &activation(Activation value) {
    args_.activation = mxp_activation(value);
    return *this;
  }
  // The struct's `scale`.
  Elementwise &scale(float value) {
    args_.scale = value;
    return *this;
  }
  // The name of a solver to force.
  Elementwise &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_elementwise;
  static constexpr auto kSolver = mxp_elementwise_solver;
  static constexpr auto kWorkspace = mxp_elementwise_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.x_strides[0], "args.x_strides[0]");
    binder_.store(args.x_strides[1], "args.x_strides[1]");
    binder_.store(args.rows, "rows");
    binder_.store(args.cols, "cols");
    binder_.store(args.x_dtype, "x_dtype");
    binder_.store(args.out_stride, "args.out_stride");
    binder_.store(args.out_dtype, "out_dtype");
    binder_.store(args.factor_strides[0], "args.factor_strides[0]");
    binder_.store(args.factor_strides[1], "args.factor_strides[1]");
    binder_.store(args.factor_dtype, "factor_dtype");
    binder_.store(args.addend_strides[0], "args.addend_strides[0]");
    binder_.store(args.addend_strides[1], "args.addend_strides[1]");
    binder_.store(args.addend_dtype, "addend_dtype");
    return call(&args);
  }
  mxp_elementwise_args args_ = detail::defaults(mxp_elementwise_args_init);
};

// SwiGLU, `out = silu(gate) * up`, or that with another activation or a limit.
//
// - `gate`: `[...rows, cols]`.
// - `up`: `[...rows, cols]`.
// - `out`: `[...rows, cols]`.
class Gate : public Operation<Gate> {
 public:
  explicit Gate(const ConstTensor &gate, const ConstTensor &up, const Tensor &out) : Operation("mxp::Gate") {
    binder_.bind(args_.gate, gate, "gate", "dtype", "[...rows, cols]",
                 {{"rows", "args.gate_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.up, up, "up", "dtype", "[...rows, cols]",
                 {{"rows", "args.up_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.out, out, "out", "dtype", "[...rows, cols]",
                 {{"rows", "args.out_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // The name of a solver to force.
  Gate &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Replaces the kind's activation.
  Gate &activation(Activation value) {
    args_.activation = mxp_activation(value);
    return *this;
  }
  // Makes SiLU `x * sigmoid(alpha * x)`.
  Gate &alpha(float value) {
    args_.alpha = value;
    return *this;
  }
  // What the gate is capped at, and `up` clamped to on both sides.
  Gate &limit(float value) {
    args_.limit = value;
    return *this;
  }
  // What is added to `up`.
  Gate &offset(float value) {
    args_.offset = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_gate;
  static constexpr auto kSolver = mxp_gate_solver;
  static constexpr auto kWorkspace = mxp_gate_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.gate_stride, "args.gate_stride");
    binder_.store(args.rows, "rows");
    binder_.store(args.cols, "cols");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.up_stride, "args.up_stride");
    binder_.store(args.out_stride, "args.out_stride");
    args.kind = MXP_GATE_SILU;
    return call(&args);
  }
  mxp_gate_args args_ = detail::defaults(mxp_gate_args_init);
};

// gpt-oss's clamped gate, on rows in which each gate value comes before its up value.
//
// - `gate`: `[...rows, cols*2]`.
// - `out`: `[...rows, cols]`.
class GptOssGate : public Operation<GptOssGate> {
 public:
  explicit GptOssGate(const ConstTensor &gate, const Tensor &out) : Operation("mxp::GptOssGate") {
    binder_.bind(args_.gate, gate, "gate", "dtype", "[...rows, cols*2]",
                 {{"rows", "args.gate_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 2, 1, 0}});
    binder_.bind(args_.out, out, "out", "dtype", "[...rows, cols]",
                 {{"rows", "args.out_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // The name of a solver to force.
  GptOssGate &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Replaces the kind's activation.
  GptOssGate &activation(Activation value) {
    args_.activation = mxp_activation(value);
    return *this;
  }
  // Makes SiLU `x * sigmoid(alpha * x)`.
  GptOssGate &alpha(float value) {
    args_.alpha = value;
    return *this;
  }
  // What the gate is capped at, and `up` clamped to on both sides.
  GptOssGate &limit(float value) {
    args_.limit = value;
    return *this;
  }
  // What is added to `up`.
  GptOssGate &offset(float value) {
    args_.offset = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_gate;
  static constexpr auto kSolver = mxp_gate_solver;
  static constexpr auto kWorkspace = mxp_gate_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.gate_stride, "args.gate_stride");
    binder_.store(args.rows, "rows");
    binder_.store(args.cols, "cols");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.out_stride, "args.out_stride");
    args.kind = MXP_GATE_GPT_OSS;
    return call(&args);
  }
  mxp_gate_args args_ = detail::defaults(mxp_gate_args_init);
};

// `out = activation(min(gate, limit)) * (clamp(up, -limit, limit) + offset)`, in which every part is optional.
//
// - `gate`: `[...rows, cols]`.
// - `out`: `[...rows, cols]`.
class GeneralGate : public Operation<GeneralGate> {
 public:
  explicit GeneralGate(const ConstTensor &gate, const Tensor &out) : Operation("mxp::GeneralGate") {
    binder_.bind(args_.gate, gate, "gate", "dtype", "[...rows, cols]",
                 {{"rows", "args.gate_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.out, out, "out", "dtype", "[...rows, cols]",
                 {{"rows", "args.out_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[...rows, cols]`.
  GeneralGate &up(const ConstTensor &up) {
    binder_.bind(args_.up, up, "up", "dtype", "[...rows, cols]",
                 {{"rows", "args.up_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The name of a solver to force.
  GeneralGate &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Replaces the kind's activation.
  GeneralGate &activation(Activation value) {
    args_.activation = mxp_activation(value);
    return *this;
  }
  // Makes SiLU `x * sigmoid(alpha * x)`.
  GeneralGate &alpha(float value) {
    args_.alpha = value;
    return *this;
  }
  // What the gate is capped at, and `up` clamped to on both sides.
  GeneralGate &limit(float value) {
    args_.limit = value;
    return *this;
  }
  // What is added to `up`.
  GeneralGate &offset(float value) {
    args_.offset = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_gate;
  static constexpr auto kSolver = mxp_gate_solver;
  static constexpr auto kWorkspace = mxp_gate_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.gate_stride, "args.gate_stride");
    binder_.store(args.rows, "rows");
    binder_.store(args.cols, "cols");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.out_stride, "args.out_stride");
    binder_.store(args.up_stride, "args.up_stride");
    args.kind = MXP_GATE_GENERAL;
    return call(&args);
  }
  mxp_gate_args args_ = detail::defaults(mxp_gate_args_init);
};

// The general gate, on rows in which each gate value comes before its up value.
//
// - `gate`: `[...rows, cols*2]`.
// - `out`: `[...rows, cols]`.
class InterleavedGate : public Operation<InterleavedGate> {
 public:
  explicit InterleavedGate(const ConstTensor &gate, const Tensor &out) : Operation("mxp::InterleavedGate") {
    binder_.bind(args_.gate, gate, "gate", "dtype", "[...rows, cols*2]",
                 {{"rows", "args.gate_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 2, 1, 0}});
    binder_.bind(args_.out, out, "out", "dtype", "[...rows, cols]",
                 {{"rows", "args.out_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // The name of a solver to force.
  InterleavedGate &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Replaces the kind's activation.
  InterleavedGate &activation(Activation value) {
    args_.activation = mxp_activation(value);
    return *this;
  }
  // Makes SiLU `x * sigmoid(alpha * x)`.
  InterleavedGate &alpha(float value) {
    args_.alpha = value;
    return *this;
  }
  // What the gate is capped at, and `up` clamped to on both sides.
  InterleavedGate &limit(float value) {
    args_.limit = value;
    return *this;
  }
  // What is added to `up`.
  InterleavedGate &offset(float value) {
    args_.offset = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_gate;
  static constexpr auto kSolver = mxp_gate_solver;
  static constexpr auto kWorkspace = mxp_gate_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.gate_stride, "args.gate_stride");
    binder_.store(args.rows, "rows");
    binder_.store(args.cols, "cols");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.out_stride, "args.out_stride");
    args.kind = MXP_GATE_INTERLEAVED;
    return call(&args);
  }
  mxp_gate_args args_ = detail::defaults(mxp_gate_args_init);
};

// The gradients of `gate`.
//
// - `gate`: `[...rows, cols]`.
// - `up`: `[...rows, cols]`.
// - `grad_out`: `[...rows, cols]`.
// - `grad_gate`: `[...rows, cols]`.
// - `grad_up`: `[...rows, cols]`.
class GateBackward : public Operation<GateBackward> {
 public:
  explicit GateBackward(const ConstTensor &gate, const ConstTensor &up, const ConstTensor &grad_out, const Tensor &grad_gate, const Tensor &grad_up) : Operation("mxp::GateBackward") {
    binder_.bind(forward_.gate, gate, "gate", "dtype", "[...rows, cols]",
                 {{"rows", "forward.gate_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(forward_.up, up, "up", "dtype", "[...rows, cols]",
                 {{"rows", "forward.up_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_out, grad_out, "grad_out", "dtype", "[...rows, cols]",
                 {{"rows", "args.grad_out_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_gate, grad_gate, "grad_gate", "dtype", "[...rows, cols]",
                 {{"rows", "args.grad_gate_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_up, grad_up, "grad_up", "dtype", "[...rows, cols]",
                 {{"rows", "args.grad_up_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // The name of a solver to force.
  GateBackward &solver(const char *value) {
    forward_.solver = value;
    return *this;
  }
  // Replaces the kind's activation.
  GateBackward &activation(Activation value) {
    forward_.activation = mxp_activation(value);
    return *this;
  }
  // Makes SiLU `x * sigmoid(alpha * x)`.
  GateBackward &alpha(float value) {
    forward_.alpha = value;
    return *this;
  }
  // What the gate is capped at, and `up` clamped to on both sides.
  GateBackward &limit(float value) {
    forward_.limit = value;
    return *this;
  }
  // What is added to `up`.
  GateBackward &offset(float value) {
    forward_.offset = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_gate_backward;
  static constexpr auto kSolver = mxp_gate_backward_solver;
  static constexpr auto kWorkspace = mxp_gate_backward_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    auto forward = forward_;
    binder_.store(forward.gate_stride, "forward.gate_stride");
    binder_.store(forward.rows, "rows");
    binder_.store(forward.cols, "cols");
    binder_.store(forward.dtype, "dtype");
    binder_.store(forward.up_stride, "forward.up_stride");
    binder_.store(args.grad_out_stride, "args.grad_out_stride");
    binder_.store(args.grad_gate_stride, "args.grad_gate_stride");
    binder_.store(args.grad_up_stride, "args.grad_up_stride");
    forward.kind = MXP_GATE_SILU;
    args.forward = &forward;
    return call(&args);
  }
  mxp_gate_backward_args args_ = detail::defaults(mxp_gate_backward_args_init);
  mxp_gate_args forward_ = detail::defaults(mxp_gate_args_init);
};

// The gradients of `gpt_oss_gate`.
//
// - `gate`: `[...rows, cols*2]`.
// - `grad_out`: `[...rows, cols]`.
// - `grad_gate`: `[...rows, cols*2]`.
class GptOssGateBackward : public Operation<GptOssGateBackward> {
 public:
  explicit GptOssGateBackward(const ConstTensor &gate, const ConstTensor &grad_out, const Tensor &grad_gate) : Operation("mxp::GptOssGateBackward") {
    binder_.bind(forward_.gate, gate, "gate", "dtype", "[...rows, cols*2]",
                 {{"rows", "forward.gate_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 2, 1, 0}});
    binder_.bind(args_.grad_out, grad_out, "grad_out", "dtype", "[...rows, cols]",
                 {{"rows", "args.grad_out_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_gate, grad_gate, "grad_gate", "dtype", "[...rows, cols*2]",
                 {{"rows", "args.grad_gate_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 2, 1, 0}});
  }
  // The name of a solver to force.
  GptOssGateBackward &solver(const char *value) {
    forward_.solver = value;
    return *this;
  }
  // Replaces the kind's activation.
  GptOssGateBackward &activation(Activation value) {
    forward_.activation = mxp_activation(value);
    return *this;
  }
  // Makes SiLU `x * sigmoid(alpha * x)`.
  GptOssGateBackward &alpha(float value) {
    forward_.alpha = value;
    return *this;
  }
  // What the gate is capped at, and `up` clamped to on both sides.
  GptOssGateBackward &limit(float value) {
    forward_.limit = value;
    return *this;
  }
  // What is added to `up`.
  GptOssGateBackward &offset(float value) {
    forward_.offset = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_gate_backward;
  static constexpr auto kSolver = mxp_gate_backward_solver;
  static constexpr auto kWorkspace = mxp_gate_backward_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    auto forward = forward_;
    binder_.store(forward.gate_stride, "forward.gate_stride");
    binder_.store(forward.rows, "rows");
    binder_.store(forward.cols, "cols");
    binder_.store(forward.dtype, "dtype");
    binder_.store(args.grad_out_stride, "args.grad_out_stride");
    binder_.store(args.grad_gate_stride, "args.grad_gate_stride");
    forward.kind = MXP_GATE_GPT_OSS;
    args.forward = &forward;
    return call(&args);
  }
  mxp_gate_backward_args args_ = detail::defaults(mxp_gate_backward_args_init);
  mxp_gate_args forward_ = detail::defaults(mxp_gate_args_init);
};

// The gradients of `general_gate`. With `up` it needs `grad_up`.
//
// - `gate`: `[...rows, cols]`.
// - `grad_out`: `[...rows, cols]`.
// - `grad_gate`: `[...rows, cols]`.
class GeneralGateBackward : public Operation<GeneralGateBackward> {
 public:
  explicit GeneralGateBackward(const ConstTensor &gate, const ConstTensor &grad_out, const Tensor &grad_gate) : Operation("mxp::GeneralGateBackward") {
    binder_.bind(forward_.gate, gate, "gate", "dtype", "[...rows, cols]",
                 {{"rows", "forward.gate_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_out, grad_out, "grad_out", "dtype", "[...rows, cols]",
                 {{"rows", "args.grad_out_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_gate, grad_gate, "grad_gate", "dtype", "[...rows, cols]",
                 {{"rows", "args.grad_gate_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[...rows, cols]`.
  GeneralGateBackward &up(const ConstTensor &up) {
    binder_.bind(forward_.up, up, "up", "dtype", "[...rows, cols]",
                 {{"rows", "forward.up_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[...rows, cols]`. In C: Used only where `up` is.
  GeneralGateBackward &grad_up(const Tensor &grad_up) {
    binder_.bind(args_.grad_up, grad_up, "grad_up", "dtype", "[...rows, cols]",
                 {{"rows", "args.grad_up_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The name of a solver to force.
  GeneralGateBackward &solver(const char *value) {
    forward_.solver = value;
    return *this;
  }
  // Replaces the kind's activation.
  GeneralGateBackward &activation(Activation value) {
    forward_.activation = mxp_activation(value);
    return *this;
  }
  // Makes SiLU `x * sigmoid(alpha * x)`.
  GeneralGateBackward &alpha(float value) {
    forward_.alpha = value;
    return *this;
  }
  // What the gate is capped at, and `up` clamped to on both sides.
  GeneralGateBackward &limit(float value) {
    forward_.limit = value;
    return *this;
  }
  // What is added to `up`.
  GeneralGateBackward &offset(float value) {
    forward_.offset = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_gate_backward;
  static constexpr auto kSolver = mxp_gate_backward_solver;
  static constexpr auto kWorkspace = mxp_gate_backward_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    auto forward = forward_;
    binder_.store(forward.gate_stride, "forward.gate_stride");
    binder_.store(forward.rows, "rows");
    binder_.store(forward.cols, "cols");
    binder_.store(forward.dtype, "dtype");
    binder_.store(args.grad_out_stride, "args.grad_out_stride");
    binder_.store(args.grad_gate_stride, "args.grad_gate_stride");
    binder_.store(forward.up_stride, "forward.up_stride");
    binder_.store(args.grad_up_stride, "args.grad_up_stride");
    forward.kind = MXP_GATE_GENERAL;
    args.forward = &forward;
    return call(&args);
  }
  mxp_gate_backward_args args_ = detail::defaults(mxp_gate_backward_args_init);
  mxp_gate_args forward_ = detail::defaults(mxp_gate_args_init);
};

// The gradients of `interleaved_gate`.
//
// - `gate`: `[...rows, cols*2]`.
// - `grad_out`: `[...rows, cols]`.
// - `grad_gate`: `[...rows, cols*2]`.
class InterleavedGateBackward : public Operation<InterleavedGateBackward> {
 public:
  explicit InterleavedGateBackward(const ConstTensor &gate, const ConstTensor &grad_out, const Tensor &grad_gate) : Operation("mxp::InterleavedGateBackward") {
    binder_.bind(forward_.gate, gate, "gate", "dtype", "[...rows, cols*2]",
                 {{"rows", "forward.gate_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 2, 1, 0}});
    binder_.bind(args_.grad_out, grad_out, "grad_out", "dtype", "[...rows, cols]",
                 {{"rows", "args.grad_out_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_gate, grad_gate, "grad_gate", "dtype", "[...rows, cols*2]",
                 {{"rows", "args.grad_gate_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 2, 1, 0}});
  }
  // The name of a solver to force.
  InterleavedGateBackward &solver(const char *value) {
    forward_.solver = value;
    return *this;
  }
  // Replaces the kind's activation.
  InterleavedGateBackward &activation(Activation value) {
    forward_.activation = mxp_activation(value);
    return *this;
  }
  // Makes SiLU `x * sigmoid(alpha * x)`.
  InterleavedGateBackward &alpha(float value) {
    forward_.alpha = value;
    return *this;
  }
  // What the gate is capped at, and `up` clamped to on both sides.
  InterleavedGateBackward &limit(float value) {
    forward_.limit = value;
    return *this;
  }
  // What is added to `up`.
  InterleavedGateBackward &offset(float value) {
    forward_.offset = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_gate_backward;
  static constexpr auto kSolver = mxp_gate_backward_solver;
  static constexpr auto kWorkspace = mxp_gate_backward_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    auto forward = forward_;
    binder_.store(forward.gate_stride, "forward.gate_stride");
    binder_.store(forward.rows, "rows");
    binder_.store(forward.cols, "cols");
    binder_.store(forward.dtype, "dtype");
    binder_.store(args.grad_out_stride, "args.grad_out_stride");
    binder_.store(args.grad_gate_stride, "args.grad_gate_stride");
    forward.kind = MXP_GATE_INTERLEAVED;
    args.forward = &forward;
    return call(&args);
  }
  mxp_gate_backward_args args_ = detail::defaults(mxp_gate_backward_args_init);
  mxp_gate_args forward_ = detail::defaults(mxp_gate_args_init);
};

// `d = activation(alpha * a * b + beta * c + bias)`, for a matrix or a batch. `a` and `b` may be transposed views.
//
// - `a`: `[batch?, m, k]`.
// - `b`: `[batch?, k, n]`.
// - `d`: `[batch?, m, n]`.
class Gemm : public Operation<Gemm> {
 public:
  explicit Gemm(const ConstTensor &a, const ConstTensor &b, const Tensor &d) : Operation("mxp::Gemm") {
    binder_.bind(args_.a, a, "a", "a_dtype", "[batch?, m, k]",
                 {{"batch", "args.a_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"m", "args.a_rows", detail::Axis::Plain, 1, 1, 0}, {"k", "args.a_cols", detail::Axis::Plain, 1, 1, 0}});
    binder_.choose_layout("a", "args.a");
    binder_.bind(args_.b, b, "b", "b_dtype", "[batch?, k, n]",
                 {{"batch", "args.b_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"k", "args.b_rows", detail::Axis::Plain, 1, 1, 0}, {"n", "args.b_cols", detail::Axis::Plain, 1, 1, 0}});
    binder_.choose_layout("b", "args.b");
    binder_.bind(args_.d, d, "d", "d_dtype", "[batch?, m, n]",
                 {{"batch", "args.d_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"m", "args.d_stride", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[batch?, m?, n]`. In C: NULL, or what `beta` multiplies. It may be `d` itself, with the same type and strides.
  Gemm &c(const ConstTensor &c) {
    binder_.bind(args_.c, c, "c", "c_dtype", "[batch?, m?, n]",
                 {{"batch", "args.c_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"m", "args.c_stride", detail::Axis::Optional, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch?, n]`. In C: NULL, or a value for each column.
  Gemm &bias(const ConstTensor &bias) {
    binder_.bind(args_.bias, bias, "bias", "bias_dtype", "[batch?, n]",
                 {{"batch", "args.bias_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: NULL means 1.
  Gemm &alpha(float value) {
    alpha_ = value;
    return *this;
  }
  // In C: NULL means 1. `c` is not read when it is 0.
  Gemm &beta(float value) {
    beta_ = value;
    return *this;
  }
  // The struct's `activation`.
  Gemm &activation(Activation value) {
    args_.activation = mxp_activation(value);
    return *this;
  }
  // Non-zero lets a GPU round f32 operands to TF32, which has 11 significant bits.
  Gemm &allow_tf32(bool value = true) {
    args_.allow_tf32 = value;
    return *this;
  }
  // Non-zero gives a row of `d` the same bits whatever m, the batch, the alignment and the workspace are.
  Gemm &batch_invariant(bool value = true) {
    args_.batch_invariant = value;
    return *this;
  }
  // The name of a solver to force.
  Gemm &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_gemm;
  static constexpr auto kSolver = mxp_gemm_solver;
  static constexpr auto kWorkspace = mxp_gemm_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    binder_.store(args.a_batch_stride, "args.a_batch_stride");
    binder_.store(args.a_stride, "args.a_stride");
    binder_.store(args.a_layout, "args.a_layout");
    binder_.store(args.batch, "batch");
    binder_.store(args.m, "m");
    binder_.store(args.k, "k");
    binder_.store(args.a_dtype, "a_dtype");
    binder_.store(args.b_batch_stride, "args.b_batch_stride");
    binder_.store(args.b_stride, "args.b_stride");
    binder_.store(args.b_layout, "args.b_layout");
    binder_.store(args.n, "n");
    binder_.store(args.b_dtype, "b_dtype");
    binder_.store(args.d_batch_stride, "args.d_batch_stride");
    binder_.store(args.d_stride, "args.d_stride");
    binder_.store(args.d_dtype, "d_dtype");
    binder_.store(args.c_batch_stride, "args.c_batch_stride");
    binder_.store(args.c_stride, "args.c_stride");
    binder_.store(args.c_dtype, "c_dtype");
    binder_.store(args.bias_batch_stride, "args.bias_batch_stride");
    binder_.store(args.bias_dtype, "bias_dtype");
    if (alpha_) args.alpha = &*alpha_;
    if (beta_) args.beta = &*beta_;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_gemm_args args_ = detail::defaults(mxp_gemm_args_init);
  std::optional<float> alpha_;
  std::optional<float> beta_;
};

// A GEMM of 8-bit operands, with a scale for each matrix.
//
// - `a`: `[batch?, m, k]`.
// - `b`: `[batch?, k, n]`.
// - `d`: `[batch?, m, n]`.
// - `a_scales`: f32 `[batch?]`.
// - `b_scales`: f32 `[batch?]`.
class ScaledGemm : public Operation<ScaledGemm> {
 public:
  explicit ScaledGemm(const ConstTensor &a, const ConstTensor &b, const Tensor &d, const ConstTensor &a_scales, const ConstTensor &b_scales) : Operation("mxp::ScaledGemm") {
    binder_.bind(args_.a, a, "a", "a_dtype", "[batch?, m, k]",
                 {{"batch", "args.a_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"m", "args.a_rows", detail::Axis::Plain, 1, 1, 0}, {"k", "args.a_cols", detail::Axis::Plain, 1, 1, 0}});
    binder_.choose_layout("a", "args.a");
    binder_.bind(args_.b, b, "b", "b_dtype", "[batch?, k, n]",
                 {{"batch", "args.b_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"k", "args.b_rows", detail::Axis::Plain, 1, 1, 0}, {"n", "args.b_cols", detail::Axis::Plain, 1, 1, 0}});
    binder_.choose_layout("b", "args.b");
    binder_.bind(args_.d, d, "d", "d_dtype", "[batch?, m, n]",
                 {{"batch", "args.d_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"m", "args.d_stride", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.a_scales, a_scales, "a_scales", "f32", "[batch?]",
                 {{"batch", "args.a_scales_batch_stride", detail::Axis::Optional, 1, 1, 0}});
    binder_.bind(args_.b_scales, b_scales, "b_scales", "f32", "[batch?]",
                 {{"batch", "args.b_scales_batch_stride", detail::Axis::Optional, 1, 1, 0}});
  }
  // `[batch?, m?, n]`. In C: NULL, or what `beta` multiplies. It may be `d` itself, with the same type and strides.
  ScaledGemm &c(const ConstTensor &c) {
    binder_.bind(args_.c, c, "c", "c_dtype", "[batch?, m?, n]",
                 {{"batch", "args.c_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"m", "args.c_stride", detail::Axis::Optional, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch?, n]`. In C: NULL, or a value for each column.
  ScaledGemm &bias(const ConstTensor &bias) {
    binder_.bind(args_.bias, bias, "bias", "bias_dtype", "[batch?, n]",
                 {{"batch", "args.bias_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: NULL means 1.
  ScaledGemm &alpha(float value) {
    alpha_ = value;
    return *this;
  }
  // In C: NULL means 1. `c` is not read when it is 0.
  ScaledGemm &beta(float value) {
    beta_ = value;
    return *this;
  }
  // The struct's `activation`.
  ScaledGemm &activation(Activation value) {
    args_.activation = mxp_activation(value);
    return *this;
  }
  // Non-zero lets a GPU round f32 operands to TF32, which has 11 significant bits.
  ScaledGemm &allow_tf32(bool value = true) {
    args_.allow_tf32 = value;
    return *this;
  }
  // Non-zero gives a row of `d` the same bits whatever m, the batch, the alignment and the workspace are.
  ScaledGemm &batch_invariant(bool value = true) {
    args_.batch_invariant = value;
    return *this;
  }
  // The name of a solver to force.
  ScaledGemm &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_gemm;
  static constexpr auto kSolver = mxp_gemm_solver;
  static constexpr auto kWorkspace = mxp_gemm_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    binder_.store(args.a_batch_stride, "args.a_batch_stride");
    binder_.store(args.a_stride, "args.a_stride");
    binder_.store(args.a_layout, "args.a_layout");
    binder_.store(args.batch, "batch");
    binder_.store(args.m, "m");
    binder_.store(args.k, "k");
    binder_.store(args.a_dtype, "a_dtype");
    binder_.store(args.b_batch_stride, "args.b_batch_stride");
    binder_.store(args.b_stride, "args.b_stride");
    binder_.store(args.b_layout, "args.b_layout");
    binder_.store(args.n, "n");
    binder_.store(args.b_dtype, "b_dtype");
    binder_.store(args.d_batch_stride, "args.d_batch_stride");
    binder_.store(args.d_stride, "args.d_stride");
    binder_.store(args.d_dtype, "d_dtype");
    binder_.store(args.c_batch_stride, "args.c_batch_stride");
    binder_.store(args.c_stride, "args.c_stride");
    binder_.store(args.c_dtype, "c_dtype");
    binder_.store(args.bias_batch_stride, "args.bias_batch_stride");
    binder_.store(args.bias_dtype, "bias_dtype");
    binder_.store(args.a_scales_batch_stride, "args.a_scales_batch_stride");
    binder_.store(args.b_scales_batch_stride, "args.b_scales_batch_stride");
    args.scaling = MXP_SCALING_TENSOR;
    if (alpha_) args.alpha = &*alpha_;
    if (beta_) args.beta = &*beta_;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_gemm_args args_ = detail::defaults(mxp_gemm_args_init);
  std::optional<float> alpha_;
  std::optional<float> beta_;
};

// A GEMM of 8-bit operands, with a scale for each row of `a` and each column of `b`.
//
// - `a`: `[batch?, m, k]`.
// - `b`: `[batch?, k, n]`.
// - `d`: `[batch?, m, n]`.
// - `a_scales`: f32 `[batch?, m]`.
// - `b_scales`: f32 `[batch?, n]`.
class RowScaledGemm : public Operation<RowScaledGemm> {
 public:
  explicit RowScaledGemm(const ConstTensor &a, const ConstTensor &b, const Tensor &d, const ConstTensor &a_scales, const ConstTensor &b_scales) : Operation("mxp::RowScaledGemm") {
    binder_.bind(args_.a, a, "a", "a_dtype", "[batch?, m, k]",
                 {{"batch", "args.a_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"m", "args.a_rows", detail::Axis::Plain, 1, 1, 0}, {"k", "args.a_cols", detail::Axis::Plain, 1, 1, 0}});
    binder_.choose_layout("a", "args.a");
    binder_.bind(args_.b, b, "b", "b_dtype", "[batch?, k, n]",
                 {{"batch", "args.b_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"k", "args.b_rows", detail::Axis::Plain, 1, 1, 0}, {"n", "args.b_cols", detail::Axis::Plain, 1, 1, 0}});
    binder_.choose_layout("b", "args.b");
    binder_.bind(args_.d, d, "d", "d_dtype", "[batch?, m, n]",
                 {{"batch", "args.d_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"m", "args.d_stride", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.a_scales, a_scales, "a_scales", "f32", "[batch?, m]",
                 {{"batch", "args.a_scales_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"m", "args.a_scales_row_stride", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.b_scales, b_scales, "b_scales", "f32", "[batch?, n]",
                 {{"batch", "args.b_scales_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"n", "args.b_scales_col_stride", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[batch?, m?, n]`. In C: NULL, or what `beta` multiplies. It may be `d` itself, with the same type and strides.
  RowScaledGemm &c(const ConstTensor &c) {
    binder_.bind(args_.c, c, "c", "c_dtype", "[batch?, m?, n]",
                 {{"batch", "args.c_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"m", "args.c_stride", detail::Axis::Optional, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch?, n]`. In C: NULL, or a value for each column.
  RowScaledGemm &bias(const ConstTensor &bias) {
    binder_.bind(args_.bias, bias, "bias", "bias_dtype", "[batch?, n]",
                 {{"batch", "args.bias_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: NULL means 1.
  RowScaledGemm &alpha(float value) {
    alpha_ = value;
    return *this;
  }
  // In C: NULL means 1. `c` is not read when it is 0.
  RowScaledGemm &beta(float value) {
    beta_ = value;
    return *this;
  }
  // The struct's `activation`.
  RowScaledGemm &activation(Activation value) {
    args_.activation = mxp_activation(value);
    return *this;
  }
  // Non-zero lets a GPU round f32 operands to TF32, which has 11 significant bits.
  RowScaledGemm &allow_tf32(bool value = true) {
    args_.allow_tf32 = value;
    return *this;
  }
  // Non-zero gives a row of `d` the same bits whatever m, the batch, the alignment and the workspace are.
  RowScaledGemm &batch_invariant(bool value = true) {
    args_.batch_invariant = value;
    return *this;
  }
  // The name of a solver to force.
  RowScaledGemm &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_gemm;
  static constexpr auto kSolver = mxp_gemm_solver;
  static constexpr auto kWorkspace = mxp_gemm_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    binder_.store(args.a_batch_stride, "args.a_batch_stride");
    binder_.store(args.a_stride, "args.a_stride");
    binder_.store(args.a_layout, "args.a_layout");
    binder_.store(args.batch, "batch");
    binder_.store(args.m, "m");
    binder_.store(args.k, "k");
    binder_.store(args.a_dtype, "a_dtype");
    binder_.store(args.b_batch_stride, "args.b_batch_stride");
    binder_.store(args.b_stride, "args.b_stride");
    binder_.store(args.b_layout, "args.b_layout");
    binder_.store(args.n, "n");
    binder_.store(args.b_dtype, "b_dtype");
    binder_.store(args.d_batch_stride, "args.d_batch_stride");
    binder_.store(args.d_stride, "args.d_stride");
    binder_.store(args.d_dtype, "d_dtype");
    binder_.store(args.c_batch_stride, "args.c_batch_stride");
    binder_.store(args.c_stride, "args.c_stride");
    binder_.store(args.c_dtype, "c_dtype");
    binder_.store(args.bias_batch_stride, "args.bias_batch_stride");
    binder_.store(args.bias_dtype, "bias_dtype");
    binder_.store(args.a_scales_batch_stride, "args.a_scales_batch_stride");
    binder_.store(args.a_scales_row_stride, "args.a_scales_row_stride");
    binder_.store(args.b_scales_batch_stride, "args.b_scales_batch_stride");
    binder_.store(args.b_scales_col_stride, "args.b_scales_col_stride");
    args.scaling = MXP_SCALING_ROW;
    if (alpha_) args.alpha = &*alpha_;
    if (beta_) args.beta = &*beta_;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_gemm_args args_ = detail::defaults(mxp_gemm_args_init);
  std::optional<float> alpha_;
  std::optional<float> beta_;
};

// A GEMM of FP8 operands, with a scale for each 1 x 128 of `a` and each 128 x 128 of `b`.
//
// - `a`: `[batch?, m, k]`.
// - `b`: `[batch?, k, n]`.
// - `d`: `[batch?, m, n]`.
// - `a_scales`: f32 `[batch?, m, k/128]`.
// - `b_scales`: f32 `[batch?, k/128, n/128]`.
class BlockScaledGemm : public Operation<BlockScaledGemm> {
 public:
  explicit BlockScaledGemm(const ConstTensor &a, const ConstTensor &b, const Tensor &d, const ConstTensor &a_scales, const ConstTensor &b_scales) : Operation("mxp::BlockScaledGemm") {
    binder_.bind(args_.a, a, "a", "a_dtype", "[batch?, m, k]",
                 {{"batch", "args.a_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"m", "args.a_rows", detail::Axis::Plain, 1, 1, 0}, {"k", "args.a_cols", detail::Axis::Plain, 1, 1, 0}});
    binder_.choose_layout("a", "args.a");
    binder_.bind(args_.b, b, "b", "b_dtype", "[batch?, k, n]",
                 {{"batch", "args.b_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"k", "args.b_rows", detail::Axis::Plain, 1, 1, 0}, {"n", "args.b_cols", detail::Axis::Plain, 1, 1, 0}});
    binder_.choose_layout("b", "args.b");
    binder_.bind(args_.d, d, "d", "d_dtype", "[batch?, m, n]",
                 {{"batch", "args.d_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"m", "args.d_stride", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.a_scales, a_scales, "a_scales", "f32", "[batch?, m, k/128]",
                 {{"batch", "args.a_scales_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"m", "args.a_scales_row_stride", detail::Axis::Plain, 1, 1, 0}, {"k", "args.a_scales_k_stride", detail::Axis::Plain, 1, 128, 0}});
    binder_.bind(args_.b_scales, b_scales, "b_scales", "f32", "[batch?, k/128, n/128]",
                 {{"batch", "args.b_scales_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"k", "args.b_scales_k_stride", detail::Axis::Plain, 1, 128, 0}, {"n", "args.b_scales_col_stride", detail::Axis::Plain, 1, 128, 0}});
  }
  // `[batch?, m?, n]`. In C: NULL, or what `beta` multiplies. It may be `d` itself, with the same type and strides.
  BlockScaledGemm &c(const ConstTensor &c) {
    binder_.bind(args_.c, c, "c", "c_dtype", "[batch?, m?, n]",
                 {{"batch", "args.c_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"m", "args.c_stride", detail::Axis::Optional, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch?, n]`. In C: NULL, or a value for each column.
  BlockScaledGemm &bias(const ConstTensor &bias) {
    binder_.bind(args_.bias, bias, "bias", "bias_dtype", "[batch?, n]",
                 {{"batch", "args.bias_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: NULL means 1.
  BlockScaledGemm &alpha(float value) {
    alpha_ = value;
    return *this;
  }
  // In C: NULL means 1. `c` is not read when it is 0.
  BlockScaledGemm &beta(float value) {
    beta_ = value;
    return *this;
  }
  // The struct's `activation`.
  BlockScaledGemm &activation(Activation value) {
    args_.activation = mxp_activation(value);
    return *this;
  }
  // Non-zero lets a GPU round f32 operands to TF32, which has 11 significant bits.
  BlockScaledGemm &allow_tf32(bool value = true) {
    args_.allow_tf32 = value;
    return *this;
  }
  // Non-zero gives a row of `d` the same bits whatever m, the batch, the alignment and the workspace are.
  BlockScaledGemm &batch_invariant(bool value = true) {
    args_.batch_invariant = value;
    return *this;
  }
  // The name of a solver to force.
  BlockScaledGemm &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_gemm;
  static constexpr auto kSolver = mxp_gemm_solver;
  static constexpr auto kWorkspace = mxp_gemm_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    binder_.store(args.a_batch_stride, "args.a_batch_stride");
    binder_.store(args.a_stride, "args.a_stride");
    binder_.store(args.a_layout, "args.a_layout");
    binder_.store(args.batch, "batch");
    binder_.store(args.m, "m");
    binder_.store(args.k, "k");
    binder_.store(args.a_dtype, "a_dtype");
    binder_.store(args.b_batch_stride, "args.b_batch_stride");
    binder_.store(args.b_stride, "args.b_stride");
    binder_.store(args.b_layout, "args.b_layout");
    binder_.store(args.n, "n");
    binder_.store(args.b_dtype, "b_dtype");
    binder_.store(args.d_batch_stride, "args.d_batch_stride");
    binder_.store(args.d_stride, "args.d_stride");
    binder_.store(args.d_dtype, "d_dtype");
    binder_.store(args.c_batch_stride, "args.c_batch_stride");
    binder_.store(args.c_stride, "args.c_stride");
    binder_.store(args.c_dtype, "c_dtype");
    binder_.store(args.bias_batch_stride, "args.bias_batch_stride");
    binder_.store(args.bias_dtype, "bias_dtype");
    binder_.store(args.a_scales_batch_stride, "args.a_scales_batch_stride");
    binder_.store(args.a_scales_row_stride, "args.a_scales_row_stride");
    binder_.store(args.a_scales_k_stride, "args.a_scales_k_stride");
    binder_.store(args.b_scales_batch_stride, "args.b_scales_batch_stride");
    binder_.store(args.b_scales_k_stride, "args.b_scales_k_stride");
    binder_.store(args.b_scales_col_stride, "args.b_scales_col_stride");
    args.scaling = MXP_SCALING_BLOCK;
    if (alpha_) args.alpha = &*alpha_;
    if (beta_) args.beta = &*beta_;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_gemm_args args_ = detail::defaults(mxp_gemm_args_init);
  std::optional<float> alpha_;
  std::optional<float> beta_;
};

// Multiplies the rows of `a` from `ends[g - 1]` up to `ends[g]` by `b[g]`. Rows after the last end become zeros.
//
// - `a`: `[m, k]`.
// - `b`: `[batch, k, n]`.
// - `ends`: i32 `[batch]`.
// - `d`: `[m, n]`.
class GroupedGemm : public Operation<GroupedGemm> {
 public:
  explicit GroupedGemm(const ConstTensor &a, const ConstTensor &b, const ConstTensor &ends, const Tensor &d) : Operation("mxp::GroupedGemm") {
    binder_.bind(gemm_.a, a, "a", "a_dtype", "[m, k]",
                 {{"m", "gemm.a_rows", detail::Axis::Plain, 1, 1, 0}, {"k", "gemm.a_cols", detail::Axis::Plain, 1, 1, 0}});
    binder_.choose_layout("a", "gemm.a");
    binder_.bind(gemm_.b, b, "b", "b_dtype", "[batch, k, n]",
                 {{"batch", "gemm.b_batch_stride", detail::Axis::Plain, 1, 1, 0}, {"k", "gemm.b_rows", detail::Axis::Plain, 1, 1, 0}, {"n", "gemm.b_cols", detail::Axis::Plain, 1, 1, 0}});
    binder_.choose_layout("b", "gemm.b");
    binder_.bind(args_.ends, ends, "ends", "i32", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(gemm_.d, d, "d", "d_dtype", "[m, n]",
                 {{"m", "gemm.d_stride", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[m, n]`. In C: NULL, or what `beta` multiplies. It may be `d` itself, with the same type and strides.
  GroupedGemm &c(const ConstTensor &c) {
    binder_.bind(gemm_.c, c, "c", "c_dtype", "[m, n]",
                 {{"m", "gemm.c_stride", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[batch?, n]`. In C: NULL, or a value for each column.
  GroupedGemm &bias(const ConstTensor &bias) {
    binder_.bind(gemm_.bias, bias, "bias", "bias_dtype", "[batch?, n]",
                 {{"batch", "gemm.bias_batch_stride", detail::Axis::Optional, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: NULL means 1.
  GroupedGemm &alpha(float value) {
    alpha_ = value;
    return *this;
  }
  // In C: NULL means 1. `c` is not read when it is 0.
  GroupedGemm &beta(float value) {
    beta_ = value;
    return *this;
  }
  // The struct's `activation`.
  GroupedGemm &activation(Activation value) {
    gemm_.activation = mxp_activation(value);
    return *this;
  }
  // Non-zero lets a GPU round f32 operands to TF32, which has 11 significant bits.
  GroupedGemm &allow_tf32(bool value = true) {
    gemm_.allow_tf32 = value;
    return *this;
  }
  // Non-zero gives a row of `d` the same bits whatever m, the batch, the alignment and the workspace are.
  GroupedGemm &batch_invariant(bool value = true) {
    gemm_.batch_invariant = value;
    return *this;
  }
  // The name of a solver to force.
  GroupedGemm &solver(const char *value) {
    gemm_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_grouped_gemm;
  static constexpr auto kSolver = mxp_grouped_gemm_solver;
  static constexpr auto kWorkspace = mxp_grouped_gemm_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto gemm = gemm_;
    binder_.store(gemm.a_stride, "gemm.a_stride");
    binder_.store(gemm.a_layout, "gemm.a_layout");
    binder_.store(gemm.m, "m");
    binder_.store(gemm.k, "k");
    binder_.store(gemm.a_dtype, "a_dtype");
    binder_.store(gemm.b_batch_stride, "gemm.b_batch_stride");
    binder_.store(gemm.b_stride, "gemm.b_stride");
    binder_.store(gemm.b_layout, "gemm.b_layout");
    binder_.store(gemm.batch, "batch");
    binder_.store(gemm.n, "n");
    binder_.store(gemm.b_dtype, "b_dtype");
    binder_.store(gemm.d_stride, "gemm.d_stride");
    binder_.store(gemm.d_dtype, "d_dtype");
    binder_.store(gemm.c_stride, "gemm.c_stride");
    binder_.store(gemm.c_dtype, "c_dtype");
    binder_.store(gemm.bias_batch_stride, "gemm.bias_batch_stride");
    binder_.store(gemm.bias_dtype, "bias_dtype");
    args.grouping = MXP_GROUPING_ROWS;
    if (alpha_) gemm.alpha = &*alpha_;
    if (beta_) gemm.beta = &*beta_;
    args.gemm = &gemm;
    gemm.workspace = workspace.data();
    gemm.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_grouped_gemm_args args_ = detail::defaults(mxp_grouped_gemm_args_init);
  mxp_gemm_args gemm_ = detail::defaults(mxp_gemm_args_init);
  std::optional<float> alpha_;
  std::optional<float> beta_;
};

// `d[g]` is the product over K from `ends[g - 1]` up to `ends[g]`: the weight gradient of a grouped GEMM.
//
// - `a`: `[m, k]`.
// - `b`: `[k, n]`.
// - `ends`: i32 `[batch]`.
// - `d`: `[batch, m, n]`.
class KGroupedGemm : public Operation<KGroupedGemm> {
 public:
  explicit KGroupedGemm(const ConstTensor &a, const ConstTensor &b, const ConstTensor &ends, const Tensor &d) : Operation("mxp::KGroupedGemm") {
    binder_.bind(gemm_.a, a, "a", "a_dtype", "[m, k]",
                 {{"m", "gemm.a_rows", detail::Axis::Plain, 1, 1, 0}, {"k", "gemm.a_cols", detail::Axis::Plain, 1, 1, 0}});
    binder_.choose_layout("a", "gemm.a");
    binder_.bind(gemm_.b, b, "b", "b_dtype", "[k, n]",
                 {{"k", "gemm.b_rows", detail::Axis::Plain, 1, 1, 0}, {"n", "gemm.b_cols", detail::Axis::Plain, 1, 1, 0}});
    binder_.choose_layout("b", "gemm.b");
    binder_.bind(args_.ends, ends, "ends", "i32", "[batch]",
                 {{"batch", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(gemm_.d, d, "d", "d_dtype", "[batch, m, n]",
                 {{"batch", "gemm.d_batch_stride", detail::Axis::Plain, 1, 1, 0}, {"m", "gemm.d_stride", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[batch, m, n]`. In C: NULL, or what `beta` multiplies. It may be `d` itself, with the same type and strides.
  KGroupedGemm &c(const ConstTensor &c) {
    binder_.bind(gemm_.c, c, "c", "c_dtype", "[batch, m, n]",
                 {{"batch", "gemm.c_batch_stride", detail::Axis::Plain, 1, 1, 0}, {"m", "gemm.c_stride", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: NULL means 1.
  KGroupedGemm &alpha(float value) {
    alpha_ = value;
    return *this;
  }
  // In C: NULL means 1. `c` is not read when it is 0.
  KGroupedGemm &beta(float value) {
    beta_ = value;
    return *this;
  }
  // The struct's `activation`.
  KGroupedGemm &activation(Activation value) {
    gemm_.activation = mxp_activation(value);
    return *this;
  }
  // Non-zero lets a GPU round f32 operands to TF32, which has 11 significant bits.
  KGroupedGemm &allow_tf32(bool value = true) {
    gemm_.allow_tf32 = value;
    return *this;
  }
  // Non-zero gives a row of `d` the same bits whatever m, the batch, the alignment and the workspace are.
  KGroupedGemm &batch_invariant(bool value = true) {
    gemm_.batch_invariant = value;
    return *this;
  }
  // The name of a solver to force.
  KGroupedGemm &solver(const char *value) {
    gemm_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_grouped_gemm;
  static constexpr auto kSolver = mxp_grouped_gemm_solver;
  static constexpr auto kWorkspace = mxp_grouped_gemm_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto gemm = gemm_;
    binder_.store(gemm.a_stride, "gemm.a_stride");
    binder_.store(gemm.a_layout, "gemm.a_layout");
    binder_.store(gemm.m, "m");
    binder_.store(gemm.k, "k");
    binder_.store(gemm.a_dtype, "a_dtype");
    binder_.store(gemm.b_stride, "gemm.b_stride");
    binder_.store(gemm.b_layout, "gemm.b_layout");
    binder_.store(gemm.n, "n");
    binder_.store(gemm.b_dtype, "b_dtype");
    binder_.store(gemm.batch, "batch");
    binder_.store(gemm.d_batch_stride, "gemm.d_batch_stride");
    binder_.store(gemm.d_stride, "gemm.d_stride");
    binder_.store(gemm.d_dtype, "d_dtype");
    binder_.store(gemm.c_batch_stride, "gemm.c_batch_stride");
    binder_.store(gemm.c_stride, "gemm.c_stride");
    binder_.store(gemm.c_dtype, "c_dtype");
    args.grouping = MXP_GROUPING_K;
    if (alpha_) gemm.alpha = &*alpha_;
    if (beta_) gemm.beta = &*beta_;
    args.gemm = &gemm;
    gemm.workspace = workspace.data();
    gemm.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_grouped_gemm_args args_ = detail::defaults(mxp_grouped_gemm_args_init);
  mxp_gemm_args gemm_ = detail::defaults(mxp_gemm_args_init);
  std::optional<float> alpha_;
  std::optional<float> beta_;
};

// A linear layer on a weight of any format: `y = activation(alpha * x * weight^T + beta * c + bias)`.
//
// - `x`: `[...m, k]`.
// - `weight`: `[experts, n, k]`.
// - `y`: `[...m, n]`.
class Matmul : public Operation<Matmul> {
 public:
  explicit Matmul(const ConstTensor &x, const Weight &weight, const Tensor &y) : Operation("mxp::Matmul") {
    products_.push_back(detail::defaults(mxp_matmul_product_init));
    binder_.bind(args_.x, x, "x", "x_dtype", "[...m, k]",
                 {{"m", "args.x_row_stride", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().weight, weight, "weight", "[experts, n, k]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().y, y, "y", "y_dtype", "[...m, n]",
                 {{"m", "products.y_row_stride", detail::Axis::Merged, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[experts?, n]`. In C: NULL, or a value for each column of `y`.
  Matmul &bias(const ConstTensor &bias) {
    binder_.bind(products_.back().bias, bias, "bias", "bias_dtype", "[experts?, n]",
                 {{"experts", "products.bias_expert_stride", detail::Axis::Optional, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[...m, n]`. In C: NULL, or what `beta` multiplies. It may be `y` itself, with the same type and stride.
  Matmul &c(const ConstTensor &c) {
    binder_.bind(products_.back().c, c, "c", "c_dtype", "[...m, n]",
                 {{"m", "products.c_row_stride", detail::Axis::Merged, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[experts]`. In C: For stacked weights, one value per expert in the stream's memory: expert e takes x's rows
  // from `row_ends[e - 1]` up to `row_ends[e]`. Each end is clamped between the one before and `m`. Rows after the last
  // end become zeros.
  Matmul &row_ends(const ConstTensor &row_ends) {
    binder_.bind(args_.row_ends, row_ends, "row_ends", "i32", "[experts]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[k]`. In C: With `norm_dtype`, x first goes through RMSNorm with these k values. NULL means ones, whatever the
  // offset.
  Matmul &norm_weight(const ConstTensor &norm_weight) {
    binder_.bind(args_.norm_weight, norm_weight, "norm_weight", "norm_dtype", "[k]",
                 {{"k", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: NULL means 1.
  Matmul &alpha(float value) {
    alpha_ = value;
    return *this;
  }
  // In C: NULL means 1. `c` is not read when it is 0.
  Matmul &beta(float value) {
    beta_ = value;
    return *this;
  }
  // The struct's `activation`.
  Matmul &activation(Activation value) {
    args_.activation = mxp_activation(value);
    return *this;
  }
  // Non-zero gives a row of `y` the same bits whatever m, the other rows and the alignment are.
  Matmul &batch_invariant(bool value = true) {
    args_.batch_invariant = value;
    return *this;
  }
  // The name of a solver to force.
  Matmul &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Non-zero rounds x to 8 bits where the weight's format has an 8-bit product, which is faster and less exact.
  // docs/matmul.md lists those formats and the rounding.
  Matmul &quantize_x(bool value = true) {
    args_.quantize_x = value;
    return *this;
  }
  // What the norm adds to the mean square.
  Matmul &norm_eps(float value) {
    args_.norm_eps = value;
    return *this;
  }
  // What the norm adds to its weight: 1 for Gemma.
  Matmul &norm_weight_offset(float value) {
    args_.norm_weight_offset = value;
    return *this;
  }
  // Makes the gate's SiLU `x * sigmoid(gate_alpha * x)`. 0 means 1.
  Matmul &gate_alpha(float value) {
    args_.gate_alpha = value;
    return *this;
  }
  // The gate's limit, or 0 for none.
  Matmul &gate_limit(float value) {
    args_.gate_limit = value;
    return *this;
  }
  // What the gate adds to the up values.
  Matmul &gate_offset(float value) {
    args_.gate_offset = value;
    return *this;
  }
  // Adds another of the `products`. The setters of such operands then apply to it.
  Matmul &also(const Weight &weight, const Tensor &y) {
    store_entry(products_.back());
    binder_.forget({"n", "products.bias_expert_stride", "products.c_row_stride", "products.y_row_stride"});
    products_.push_back(detail::defaults(mxp_matmul_product_init));
    binder_.bind(products_.back().weight, weight, "weight", "[experts, n, k]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().y, y, "y", "y_dtype", "[...m, n]",
                 {{"m", "products.y_row_stride", detail::Axis::Merged, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_matmul;
  static constexpr auto kSolver = mxp_matmul_solver;
  static constexpr auto kWorkspace = mxp_matmul_workspace;
  void store_entry(mxp_matmul_product &entry) const {
    binder_.store(entry.y_row_stride, "products.y_row_stride");
    binder_.store(entry.bias_expert_stride, "products.bias_expert_stride");
    binder_.store(entry.c_row_stride, "products.c_row_stride");
  }
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto products = products_;
    binder_.store(args.x_row_stride, "args.x_row_stride");
    binder_.store(args.m, "m");
    binder_.store(args.x_dtype, "x_dtype");
    binder_.store(args.y_dtype, "y_dtype");
    binder_.store(args.bias_dtype, "bias_dtype");
    binder_.store(args.c_dtype, "c_dtype");
    binder_.store(args.norm_dtype, "norm_dtype");
    if (alpha_) args.alpha = &*alpha_;
    if (beta_) args.beta = &*beta_;
    store_entry(products.back());
    args.products = products.data();
    args.product_count = int64_t(products.size());
    args.product_size = sizeof products[0];
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_matmul_args args_ = detail::defaults(mxp_matmul_args_init);
  std::vector<mxp_matmul_product> products_;
  std::optional<float> alpha_;
  std::optional<float> beta_;
};

// Two linear layers and their gate: `y = activation(x * weight^T + bias) * (x * up_weight^T + up_bias)`.
//
// - `x`: `[...m, k]`.
// - `weight`: `[experts, n, k]`.
// - `up_weight`: `[experts, n, k]`.
// - `y`: `[...m, n]`.
class GatedMatmul : public Operation<GatedMatmul> {
 public:
  explicit GatedMatmul(const ConstTensor &x, const Weight &weight, const Weight &up_weight, const Tensor &y) : Operation("mxp::GatedMatmul") {
    products_.push_back(detail::defaults(mxp_matmul_product_init));
    binder_.bind(args_.x, x, "x", "x_dtype", "[...m, k]",
                 {{"m", "args.x_row_stride", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().weight, weight, "weight", "[experts, n, k]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().up_weight, up_weight, "up_weight", "[experts, n, k]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().y, y, "y", "y_dtype", "[...m, n]",
                 {{"m", "products.y_row_stride", detail::Axis::Merged, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[experts?, n]`. In C: NULL, or a value for each column of `y`.
  GatedMatmul &bias(const ConstTensor &bias) {
    binder_.bind(products_.back().bias, bias, "bias", "bias_dtype", "[experts?, n]",
                 {{"experts", "products.bias_expert_stride", detail::Axis::Optional, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[experts?, n]`. In C: NULL, or the bias of `up_weight`, which `bias_expert_stride` serves too.
  GatedMatmul &up_bias(const ConstTensor &up_bias) {
    binder_.bind(products_.back().up_bias, up_bias, "up_bias", "bias_dtype", "[experts?, n]",
                 {{"experts", "products.bias_expert_stride", detail::Axis::Optional, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[experts]`. In C: For stacked weights, one value per expert in the stream's memory: expert e takes x's rows
  // from `row_ends[e - 1]` up to `row_ends[e]`. Each end is clamped between the one before and `m`. Rows after the last
  // end become zeros.
  GatedMatmul &row_ends(const ConstTensor &row_ends) {
    binder_.bind(args_.row_ends, row_ends, "row_ends", "i32", "[experts]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[k]`. In C: With `norm_dtype`, x first goes through RMSNorm with these k values. NULL means ones, whatever the
  // offset.
  GatedMatmul &norm_weight(const ConstTensor &norm_weight) {
    binder_.bind(args_.norm_weight, norm_weight, "norm_weight", "norm_dtype", "[k]",
                 {{"k", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: NULL means 1.
  GatedMatmul &alpha(float value) {
    alpha_ = value;
    return *this;
  }
  // The struct's `activation`.
  GatedMatmul &activation(Activation value) {
    args_.activation = mxp_activation(value);
    return *this;
  }
  // Non-zero gives a row of `y` the same bits whatever m, the other rows and the alignment are.
  GatedMatmul &batch_invariant(bool value = true) {
    args_.batch_invariant = value;
    return *this;
  }
  // The name of a solver to force.
  GatedMatmul &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Non-zero rounds x to 8 bits where the weight's format has an 8-bit product, which is faster and less exact.
  // docs/matmul.md lists those formats and the rounding.
  GatedMatmul &quantize_x(bool value = true) {
    args_.quantize_x = value;
    return *this;
  }
  // What the norm adds to the mean square.
  GatedMatmul &norm_eps(float value) {
    args_.norm_eps = value;
    return *this;
  }
  // What the norm adds to its weight: 1 for Gemma.
  GatedMatmul &norm_weight_offset(float value) {
    args_.norm_weight_offset = value;
    return *this;
  }
  // Makes the gate's SiLU `x * sigmoid(gate_alpha * x)`. 0 means 1.
  GatedMatmul &gate_alpha(float value) {
    args_.gate_alpha = value;
    return *this;
  }
  // The gate's limit, or 0 for none.
  GatedMatmul &gate_limit(float value) {
    args_.gate_limit = value;
    return *this;
  }
  // What the gate adds to the up values.
  GatedMatmul &gate_offset(float value) {
    args_.gate_offset = value;
    return *this;
  }
  // Adds another of the `products`. The setters of such operands then apply to it.
  GatedMatmul &also(const Weight &weight, const Weight &up_weight, const Tensor &y) {
    store_entry(products_.back());
    binder_.forget({"n", "products.bias_expert_stride", "products.y_row_stride"});
    products_.push_back(detail::defaults(mxp_matmul_product_init));
    binder_.bind(products_.back().weight, weight, "weight", "[experts, n, k]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().up_weight, up_weight, "up_weight", "[experts, n, k]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().y, y, "y", "y_dtype", "[...m, n]",
                 {{"m", "products.y_row_stride", detail::Axis::Merged, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_matmul;
  static constexpr auto kSolver = mxp_matmul_solver;
  static constexpr auto kWorkspace = mxp_matmul_workspace;
  void store_entry(mxp_matmul_product &entry) const {
    binder_.store(entry.y_row_stride, "products.y_row_stride");
    binder_.store(entry.bias_expert_stride, "products.bias_expert_stride");
  }
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto products = products_;
    binder_.store(args.x_row_stride, "args.x_row_stride");
    binder_.store(args.m, "m");
    binder_.store(args.x_dtype, "x_dtype");
    binder_.store(args.y_dtype, "y_dtype");
    binder_.store(args.bias_dtype, "bias_dtype");
    binder_.store(args.norm_dtype, "norm_dtype");
    args.gate = MXP_GATE_GENERAL;
    if (alpha_) args.alpha = &*alpha_;
    store_entry(products.back());
    args.products = products.data();
    args.product_count = int64_t(products.size());
    args.product_size = sizeof products[0];
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_matmul_args args_ = detail::defaults(mxp_matmul_args_init);
  std::vector<mxp_matmul_product> products_;
  std::optional<float> alpha_;
};

// A linear layer and its gate, on a weight in which each gate row comes before its up row.
//
// - `x`: `[...m, k]`.
// - `weight`: `[experts, n*2, k]`.
// - `y`: `[...m, n]`.
class InterleavedGatedMatmul : public Operation<InterleavedGatedMatmul> {
 public:
  explicit InterleavedGatedMatmul(const ConstTensor &x, const Weight &weight, const Tensor &y) : Operation("mxp::InterleavedGatedMatmul") {
    products_.push_back(detail::defaults(mxp_matmul_product_init));
    binder_.bind(args_.x, x, "x", "x_dtype", "[...m, k]",
                 {{"m", "args.x_row_stride", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().weight, weight, "weight", "[experts, n*2, k]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 2, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().y, y, "y", "y_dtype", "[...m, n]",
                 {{"m", "products.y_row_stride", detail::Axis::Merged, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[experts?, n*2]`. In C: NULL, or a value for each column of `y`.
  InterleavedGatedMatmul &bias(const ConstTensor &bias) {
    binder_.bind(products_.back().bias, bias, "bias", "bias_dtype", "[experts?, n*2]",
                 {{"experts", "products.bias_expert_stride", detail::Axis::Optional, 1, 1, 0}, {"n", "", detail::Axis::Plain, 2, 1, 0}});
    return *this;
  }
  // i32 `[experts]`. In C: For stacked weights, one value per expert in the stream's memory: expert e takes x's rows
  // from `row_ends[e - 1]` up to `row_ends[e]`. Each end is clamped between the one before and `m`. Rows after the last
  // end become zeros.
  InterleavedGatedMatmul &row_ends(const ConstTensor &row_ends) {
    binder_.bind(args_.row_ends, row_ends, "row_ends", "i32", "[experts]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[k]`. In C: With `norm_dtype`, x first goes through RMSNorm with these k values. NULL means ones, whatever the
  // offset.
  InterleavedGatedMatmul &norm_weight(const ConstTensor &norm_weight) {
    binder_.bind(args_.norm_weight, norm_weight, "norm_weight", "norm_dtype", "[k]",
                 {{"k", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: NULL means 1.
  InterleavedGatedMatmul &alpha(float value) {
    alpha_ = value;
    return *this;
  }
  // The struct's `activation`.
  InterleavedGatedMatmul &activation(Activation value) {
    args_.activation = mxp_activation(value);
    return *this;
  }
  // Non-zero gives a row of `y` the same bits whatever m, the other rows and the alignment are.
  InterleavedGatedMatmul &batch_invariant(bool value = true) {
    args_.batch_invariant = value;
    return *this;
  }
  // The name of a solver to force.
  InterleavedGatedMatmul &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Non-zero rounds x to 8 bits where the weight's format has an 8-bit product, which is faster and less exact.
  // docs/matmul.md lists those formats and the rounding.
  InterleavedGatedMatmul &quantize_x(bool value = true) {
    args_.quantize_x = value;
    return *this;
  }
  // What the norm adds to the mean square.
  InterleavedGatedMatmul &norm_eps(float value) {
    args_.norm_eps = value;
    return *this;
  }
  // What the norm adds to its weight: 1 for Gemma.
  InterleavedGatedMatmul &norm_weight_offset(float value) {
    args_.norm_weight_offset = value;
    return *this;
  }
  // Makes the gate's SiLU `x * sigmoid(gate_alpha * x)`. 0 means 1.
  InterleavedGatedMatmul &gate_alpha(float value) {
    args_.gate_alpha = value;
    return *this;
  }
  // The gate's limit, or 0 for none.
  InterleavedGatedMatmul &gate_limit(float value) {
    args_.gate_limit = value;
    return *this;
  }
  // What the gate adds to the up values.
  InterleavedGatedMatmul &gate_offset(float value) {
    args_.gate_offset = value;
    return *this;
  }
  // Adds another of the `products`. The setters of such operands then apply to it.
  InterleavedGatedMatmul &also(const Weight &weight, const Tensor &y) {
    store_entry(products_.back());
    binder_.forget({"n", "products.bias_expert_stride", "products.y_row_stride"});
    products_.push_back(detail::defaults(mxp_matmul_product_init));
    binder_.bind(products_.back().weight, weight, "weight", "[experts, n*2, k]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 2, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().y, y, "y", "y_dtype", "[...m, n]",
                 {{"m", "products.y_row_stride", detail::Axis::Merged, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_matmul;
  static constexpr auto kSolver = mxp_matmul_solver;
  static constexpr auto kWorkspace = mxp_matmul_workspace;
  void store_entry(mxp_matmul_product &entry) const {
    binder_.store(entry.y_row_stride, "products.y_row_stride");
    binder_.store(entry.bias_expert_stride, "products.bias_expert_stride");
  }
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto products = products_;
    binder_.store(args.x_row_stride, "args.x_row_stride");
    binder_.store(args.m, "m");
    binder_.store(args.x_dtype, "x_dtype");
    binder_.store(args.y_dtype, "y_dtype");
    binder_.store(args.bias_dtype, "bias_dtype");
    binder_.store(args.norm_dtype, "norm_dtype");
    args.gate = MXP_GATE_INTERLEAVED;
    if (alpha_) args.alpha = &*alpha_;
    store_entry(products.back());
    args.products = products.data();
    args.product_count = int64_t(products.size());
    args.product_size = sizeof products[0];
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_matmul_args args_ = detail::defaults(mxp_matmul_args_init);
  std::vector<mxp_matmul_product> products_;
  std::optional<float> alpha_;
};

// A linear layer on the rows of x that `x_rows` names, as for routed tokens.
//
// - `x`: `[...x_row_count, k]`.
// - `x_rows`: i32 `[...m]`.
// - `weight`: `[experts, n, k]`.
// - `y`: `[...m, n]`.
class GatheredMatmul : public Operation<GatheredMatmul> {
 public:
  explicit GatheredMatmul(const ConstTensor &x, const ConstTensor &x_rows, const Weight &weight, const Tensor &y) : Operation("mxp::GatheredMatmul") {
    products_.push_back(detail::defaults(mxp_matmul_product_init));
    binder_.bind(args_.x, x, "x", "x_dtype", "[...x_row_count, k]",
                 {{"x_row_count", "args.x_row_stride", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.x_rows, x_rows, "x_rows", "i32", "[...m]",
                 {{"m", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(products_.back().weight, weight, "weight", "[experts, n, k]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().y, y, "y", "y_dtype", "[...m, n]",
                 {{"m", "products.y_row_stride", detail::Axis::Merged, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[experts?, n]`. In C: NULL, or a value for each column of `y`.
  GatheredMatmul &bias(const ConstTensor &bias) {
    binder_.bind(products_.back().bias, bias, "bias", "bias_dtype", "[experts?, n]",
                 {{"experts", "products.bias_expert_stride", detail::Axis::Optional, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[...m, n]`. In C: NULL, or what `beta` multiplies. It may be `y` itself, with the same type and stride.
  GatheredMatmul &c(const ConstTensor &c) {
    binder_.bind(products_.back().c, c, "c", "c_dtype", "[...m, n]",
                 {{"m", "products.c_row_stride", detail::Axis::Merged, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[experts]`. In C: For stacked weights, one value per expert in the stream's memory: expert e takes x's rows
  // from `row_ends[e - 1]` up to `row_ends[e]`. Each end is clamped between the one before and `m`. Rows after the last
  // end become zeros.
  GatheredMatmul &row_ends(const ConstTensor &row_ends) {
    binder_.bind(args_.row_ends, row_ends, "row_ends", "i32", "[experts]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[k]`. In C: With `norm_dtype`, x first goes through RMSNorm with these k values. NULL means ones, whatever the
  // offset.
  GatheredMatmul &norm_weight(const ConstTensor &norm_weight) {
    binder_.bind(args_.norm_weight, norm_weight, "norm_weight", "norm_dtype", "[k]",
                 {{"k", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: NULL means 1.
  GatheredMatmul &alpha(float value) {
    alpha_ = value;
    return *this;
  }
  // In C: NULL means 1. `c` is not read when it is 0.
  GatheredMatmul &beta(float value) {
    beta_ = value;
    return *this;
  }
  // The struct's `activation`.
  GatheredMatmul &activation(Activation value) {
    args_.activation = mxp_activation(value);
    return *this;
  }
  // Non-zero gives a row of `y` the same bits whatever m, the other rows and the alignment are.
  GatheredMatmul &batch_invariant(bool value = true) {
    args_.batch_invariant = value;
    return *this;
  }
  // The name of a solver to force.
  GatheredMatmul &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Non-zero rounds x to 8 bits where the weight's format has an 8-bit product, which is faster and less exact.
  // docs/matmul.md lists those formats and the rounding.
  GatheredMatmul &quantize_x(bool value = true) {
    args_.quantize_x = value;
    return *this;
  }
  // What the norm adds to the mean square.
  GatheredMatmul &norm_eps(float value) {
    args_.norm_eps = value;
    return *this;
  }
  // What the norm adds to its weight: 1 for Gemma.
  GatheredMatmul &norm_weight_offset(float value) {
    args_.norm_weight_offset = value;
    return *this;
  }
  // Makes the gate's SiLU `x * sigmoid(gate_alpha * x)`. 0 means 1.
  GatheredMatmul &gate_alpha(float value) {
    args_.gate_alpha = value;
    return *this;
  }
  // The gate's limit, or 0 for none.
  GatheredMatmul &gate_limit(float value) {
    args_.gate_limit = value;
    return *this;
  }
  // What the gate adds to the up values.
  GatheredMatmul &gate_offset(float value) {
    args_.gate_offset = value;
    return *this;
  }
  // Adds another of the `products`. The setters of such operands then apply to it.
  GatheredMatmul &also(const Weight &weight, const Tensor &y) {
    store_entry(products_.back());
    binder_.forget({"n", "products.bias_expert_stride", "products.c_row_stride", "products.y_row_stride"});
    products_.push_back(detail::defaults(mxp_matmul_product_init));
    binder_.bind(products_.back().weight, weight, "weight", "[experts, n, k]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().y, y, "y", "y_dtype", "[...m, n]",
                 {{"m", "products.y_row_stride", detail::Axis::Merged, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_matmul;
  static constexpr auto kSolver = mxp_matmul_solver;
  static constexpr auto kWorkspace = mxp_matmul_workspace;
  void store_entry(mxp_matmul_product &entry) const {
    binder_.store(entry.y_row_stride, "products.y_row_stride");
    binder_.store(entry.bias_expert_stride, "products.bias_expert_stride");
    binder_.store(entry.c_row_stride, "products.c_row_stride");
  }
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto products = products_;
    binder_.store(args.x_row_stride, "args.x_row_stride");
    binder_.store(args.x_row_count, "x_row_count");
    binder_.store(args.x_dtype, "x_dtype");
    binder_.store(args.m, "m");
    binder_.store(args.y_dtype, "y_dtype");
    binder_.store(args.bias_dtype, "bias_dtype");
    binder_.store(args.c_dtype, "c_dtype");
    binder_.store(args.norm_dtype, "norm_dtype");
    if (alpha_) args.alpha = &*alpha_;
    if (beta_) args.beta = &*beta_;
    store_entry(products.back());
    args.products = products.data();
    args.product_count = int64_t(products.size());
    args.product_size = sizeof products[0];
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_matmul_args args_ = detail::defaults(mxp_matmul_args_init);
  std::vector<mxp_matmul_product> products_;
  std::optional<float> alpha_;
  std::optional<float> beta_;
};

// Two linear layers and their gate, on the rows of x that `x_rows` names.
//
// - `x`: `[...x_row_count, k]`.
// - `x_rows`: i32 `[...m]`.
// - `weight`: `[experts, n, k]`.
// - `up_weight`: `[experts, n, k]`.
// - `y`: `[...m, n]`.
class GatheredGatedMatmul : public Operation<GatheredGatedMatmul> {
 public:
  explicit GatheredGatedMatmul(const ConstTensor &x, const ConstTensor &x_rows, const Weight &weight, const Weight &up_weight, const Tensor &y) : Operation("mxp::GatheredGatedMatmul") {
    products_.push_back(detail::defaults(mxp_matmul_product_init));
    binder_.bind(args_.x, x, "x", "x_dtype", "[...x_row_count, k]",
                 {{"x_row_count", "args.x_row_stride", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.x_rows, x_rows, "x_rows", "i32", "[...m]",
                 {{"m", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(products_.back().weight, weight, "weight", "[experts, n, k]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().up_weight, up_weight, "up_weight", "[experts, n, k]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().y, y, "y", "y_dtype", "[...m, n]",
                 {{"m", "products.y_row_stride", detail::Axis::Merged, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[experts?, n]`. In C: NULL, or a value for each column of `y`.
  GatheredGatedMatmul &bias(const ConstTensor &bias) {
    binder_.bind(products_.back().bias, bias, "bias", "bias_dtype", "[experts?, n]",
                 {{"experts", "products.bias_expert_stride", detail::Axis::Optional, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[experts?, n]`. In C: NULL, or the bias of `up_weight`, which `bias_expert_stride` serves too.
  GatheredGatedMatmul &up_bias(const ConstTensor &up_bias) {
    binder_.bind(products_.back().up_bias, up_bias, "up_bias", "bias_dtype", "[experts?, n]",
                 {{"experts", "products.bias_expert_stride", detail::Axis::Optional, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[experts]`. In C: For stacked weights, one value per expert in the stream's memory: expert e takes x's rows
  // from `row_ends[e - 1]` up to `row_ends[e]`. Each end is clamped between the one before and `m`. Rows after the last
  // end become zeros.
  GatheredGatedMatmul &row_ends(const ConstTensor &row_ends) {
    binder_.bind(args_.row_ends, row_ends, "row_ends", "i32", "[experts]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[k]`. In C: With `norm_dtype`, x first goes through RMSNorm with these k values. NULL means ones, whatever the
  // offset.
  GatheredGatedMatmul &norm_weight(const ConstTensor &norm_weight) {
    binder_.bind(args_.norm_weight, norm_weight, "norm_weight", "norm_dtype", "[k]",
                 {{"k", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: NULL means 1.
  GatheredGatedMatmul &alpha(float value) {
    alpha_ = value;
    return *this;
  }
  // The struct's `activation`.
  GatheredGatedMatmul &activation(Activation value) {
    args_.activation = mxp_activation(value);
    return *this;
  }
  // Non-zero gives a row of `y` the same bits whatever m, the other rows and the alignment are.
  GatheredGatedMatmul &batch_invariant(bool value = true) {
    args_.batch_invariant = value;
    return *this;
  }
  // The name of a solver to force.
  GatheredGatedMatmul &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Non-zero rounds x to 8 bits where the weight's format has an 8-bit product, which is faster and less exact.
  // docs/matmul.md lists those formats and the rounding.
  GatheredGatedMatmul &quantize_x(bool value = true) {
    args_.quantize_x = value;
    return *this;
  }
  // What the norm adds to the mean square.
  GatheredGatedMatmul &norm_eps(float value) {
    args_.norm_eps = value;
    return *this;
  }
  // What the norm adds to its weight: 1 for Gemma.
  GatheredGatedMatmul &norm_weight_offset(float value) {
    args_.norm_weight_offset = value;
    return *this;
  }
  // Makes the gate's SiLU `x * sigmoid(gate_alpha * x)`. 0 means 1.
  GatheredGatedMatmul &gate_alpha(float value) {
    args_.gate_alpha = value;
    return *this;
  }
  // The gate's limit, or 0 for none.
  GatheredGatedMatmul &gate_limit(float value) {
    args_.gate_limit = value;
    return *this;
  }
  // What the gate adds to the up values.
  GatheredGatedMatmul &gate_offset(float value) {
    args_.gate_offset = value;
    return *this;
  }
  // Adds another of the `products`. The setters of such operands then apply to it.
  GatheredGatedMatmul &also(const Weight &weight, const Weight &up_weight, const Tensor &y) {
    store_entry(products_.back());
    binder_.forget({"n", "products.bias_expert_stride", "products.y_row_stride"});
    products_.push_back(detail::defaults(mxp_matmul_product_init));
    binder_.bind(products_.back().weight, weight, "weight", "[experts, n, k]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().up_weight, up_weight, "up_weight", "[experts, n, k]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().y, y, "y", "y_dtype", "[...m, n]",
                 {{"m", "products.y_row_stride", detail::Axis::Merged, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_matmul;
  static constexpr auto kSolver = mxp_matmul_solver;
  static constexpr auto kWorkspace = mxp_matmul_workspace;
  void store_entry(mxp_matmul_product &entry) const {
    binder_.store(entry.y_row_stride, "products.y_row_stride");
    binder_.store(entry.bias_expert_stride, "products.bias_expert_stride");
  }
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto products = products_;
    binder_.store(args.x_row_stride, "args.x_row_stride");
    binder_.store(args.x_row_count, "x_row_count");
    binder_.store(args.x_dtype, "x_dtype");
    binder_.store(args.m, "m");
    binder_.store(args.y_dtype, "y_dtype");
    binder_.store(args.bias_dtype, "bias_dtype");
    binder_.store(args.norm_dtype, "norm_dtype");
    args.gate = MXP_GATE_GENERAL;
    if (alpha_) args.alpha = &*alpha_;
    store_entry(products.back());
    args.products = products.data();
    args.product_count = int64_t(products.size());
    args.product_size = sizeof products[0];
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_matmul_args args_ = detail::defaults(mxp_matmul_args_init);
  std::vector<mxp_matmul_product> products_;
  std::optional<float> alpha_;
};

// A linear layer and its interleaved gate, on the rows of x that `x_rows` names.
//
// - `x`: `[...x_row_count, k]`.
// - `x_rows`: i32 `[...m]`.
// - `weight`: `[experts, n*2, k]`.
// - `y`: `[...m, n]`.
class GatheredInterleavedGatedMatmul : public Operation<GatheredInterleavedGatedMatmul> {
 public:
  explicit GatheredInterleavedGatedMatmul(const ConstTensor &x, const ConstTensor &x_rows, const Weight &weight, const Tensor &y) : Operation("mxp::GatheredInterleavedGatedMatmul") {
    products_.push_back(detail::defaults(mxp_matmul_product_init));
    binder_.bind(args_.x, x, "x", "x_dtype", "[...x_row_count, k]",
                 {{"x_row_count", "args.x_row_stride", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.x_rows, x_rows, "x_rows", "i32", "[...m]",
                 {{"m", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(products_.back().weight, weight, "weight", "[experts, n*2, k]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 2, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().y, y, "y", "y_dtype", "[...m, n]",
                 {{"m", "products.y_row_stride", detail::Axis::Merged, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[experts?, n*2]`. In C: NULL, or a value for each column of `y`.
  GatheredInterleavedGatedMatmul &bias(const ConstTensor &bias) {
    binder_.bind(products_.back().bias, bias, "bias", "bias_dtype", "[experts?, n*2]",
                 {{"experts", "products.bias_expert_stride", detail::Axis::Optional, 1, 1, 0}, {"n", "", detail::Axis::Plain, 2, 1, 0}});
    return *this;
  }
  // i32 `[experts]`. In C: For stacked weights, one value per expert in the stream's memory: expert e takes x's rows
  // from `row_ends[e - 1]` up to `row_ends[e]`. Each end is clamped between the one before and `m`. Rows after the last
  // end become zeros.
  GatheredInterleavedGatedMatmul &row_ends(const ConstTensor &row_ends) {
    binder_.bind(args_.row_ends, row_ends, "row_ends", "i32", "[experts]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[k]`. In C: With `norm_dtype`, x first goes through RMSNorm with these k values. NULL means ones, whatever the
  // offset.
  GatheredInterleavedGatedMatmul &norm_weight(const ConstTensor &norm_weight) {
    binder_.bind(args_.norm_weight, norm_weight, "norm_weight", "norm_dtype", "[k]",
                 {{"k", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: NULL means 1.
  GatheredInterleavedGatedMatmul &alpha(float value) {
    alpha_ = value;
    return *this;
  }
  // The struct's `activation`.
  GatheredInterleavedGatedMatmul &activation(Activation value) {
    args_.activation = mxp_activation(value);
    return *this;
  }
  // Non-zero gives a row of `y` the same bits whatever m, the other rows and the alignment are.
  GatheredInterleavedGatedMatmul &batch_invariant(bool value = true) {
    args_.batch_invariant = value;
    return *this;
  }
  // The name of a solver to force.
  GatheredInterleavedGatedMatmul &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Non-zero rounds x to 8 bits where the weight's format has an 8-bit product, which is faster and less exact.
  // docs/matmul.md lists those formats and the rounding.
  GatheredInterleavedGatedMatmul &quantize_x(bool value = true) {
    args_.quantize_x = value;
    return *this;
  }
  // What the norm adds to the mean square.
  GatheredInterleavedGatedMatmul &norm_eps(float value) {
    args_.norm_eps = value;
    return *this;
  }
  // What the norm adds to its weight: 1 for Gemma.
  GatheredInterleavedGatedMatmul &norm_weight_offset(float value) {
    args_.norm_weight_offset = value;
    return *this;
  }
  // Makes the gate's SiLU `x * sigmoid(gate_alpha * x)`. 0 means 1.
  GatheredInterleavedGatedMatmul &gate_alpha(float value) {
    args_.gate_alpha = value;
    return *this;
  }
  // The gate's limit, or 0 for none.
  GatheredInterleavedGatedMatmul &gate_limit(float value) {
    args_.gate_limit = value;
    return *this;
  }
  // What the gate adds to the up values.
  GatheredInterleavedGatedMatmul &gate_offset(float value) {
    args_.gate_offset = value;
    return *this;
  }
  // Adds another of the `products`. The setters of such operands then apply to it.
  GatheredInterleavedGatedMatmul &also(const Weight &weight, const Tensor &y) {
    store_entry(products_.back());
    binder_.forget({"n", "products.bias_expert_stride", "products.y_row_stride"});
    products_.push_back(detail::defaults(mxp_matmul_product_init));
    binder_.bind(products_.back().weight, weight, "weight", "[experts, n*2, k]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 2, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().y, y, "y", "y_dtype", "[...m, n]",
                 {{"m", "products.y_row_stride", detail::Axis::Merged, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_matmul;
  static constexpr auto kSolver = mxp_matmul_solver;
  static constexpr auto kWorkspace = mxp_matmul_workspace;
  void store_entry(mxp_matmul_product &entry) const {
    binder_.store(entry.y_row_stride, "products.y_row_stride");
    binder_.store(entry.bias_expert_stride, "products.bias_expert_stride");
  }
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto products = products_;
    binder_.store(args.x_row_stride, "args.x_row_stride");
    binder_.store(args.x_row_count, "x_row_count");
    binder_.store(args.x_dtype, "x_dtype");
    binder_.store(args.m, "m");
    binder_.store(args.y_dtype, "y_dtype");
    binder_.store(args.bias_dtype, "bias_dtype");
    binder_.store(args.norm_dtype, "norm_dtype");
    args.gate = MXP_GATE_INTERLEAVED;
    if (alpha_) args.alpha = &*alpha_;
    store_entry(products.back());
    args.products = products.data();
    args.product_count = int64_t(products.size());
    args.product_size = sizeof products[0];
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_matmul_args args_ = detail::defaults(mxp_matmul_args_init);
  std::vector<mxp_matmul_product> products_;
  std::optional<float> alpha_;
};

// The gradient of a linear layer's input, from that of its output in x: `y = alpha * x * weight + beta * c`.
//
// - `x`: `[...m, n]`.
// - `weight`: `[experts, n, k]`.
// - `y`: `[...m, k]`.
class TransposedMatmul : public Operation<TransposedMatmul> {
 public:
  explicit TransposedMatmul(const ConstTensor &x, const Weight &weight, const Tensor &y) : Operation("mxp::TransposedMatmul") {
    products_.push_back(detail::defaults(mxp_matmul_product_init));
    binder_.bind(args_.x, x, "x", "x_dtype", "[...m, n]",
                 {{"m", "args.x_row_stride", detail::Axis::Merged, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().weight, weight, "weight", "[experts, n, k]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().y, y, "y", "y_dtype", "[...m, k]",
                 {{"m", "products.y_row_stride", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[...m, k]`. In C: NULL, or what `beta` multiplies. It may be `y` itself, with the same type and stride.
  TransposedMatmul &c(const ConstTensor &c) {
    binder_.bind(products_.back().c, c, "c", "c_dtype", "[...m, k]",
                 {{"m", "products.c_row_stride", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[experts]`. In C: For stacked weights, one value per expert in the stream's memory: expert e takes x's rows
  // from `row_ends[e - 1]` up to `row_ends[e]`. Each end is clamped between the one before and `m`. Rows after the last
  // end become zeros.
  TransposedMatmul &row_ends(const ConstTensor &row_ends) {
    binder_.bind(args_.row_ends, row_ends, "row_ends", "i32", "[experts]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // In C: NULL means 1.
  TransposedMatmul &alpha(float value) {
    alpha_ = value;
    return *this;
  }
  // In C: NULL means 1. `c` is not read when it is 0.
  TransposedMatmul &beta(float value) {
    beta_ = value;
    return *this;
  }
  // The struct's `activation`.
  TransposedMatmul &activation(Activation value) {
    args_.activation = mxp_activation(value);
    return *this;
  }
  // Non-zero gives a row of `y` the same bits whatever m, the other rows and the alignment are.
  TransposedMatmul &batch_invariant(bool value = true) {
    args_.batch_invariant = value;
    return *this;
  }
  // The name of a solver to force.
  TransposedMatmul &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Non-zero rounds x to 8 bits where the weight's format has an 8-bit product, which is faster and less exact.
  // docs/matmul.md lists those formats and the rounding.
  TransposedMatmul &quantize_x(bool value = true) {
    args_.quantize_x = value;
    return *this;
  }
  // What the norm adds to the mean square.
  TransposedMatmul &norm_eps(float value) {
    args_.norm_eps = value;
    return *this;
  }
  // What the norm adds to its weight: 1 for Gemma.
  TransposedMatmul &norm_weight_offset(float value) {
    args_.norm_weight_offset = value;
    return *this;
  }
  // Makes the gate's SiLU `x * sigmoid(gate_alpha * x)`. 0 means 1.
  TransposedMatmul &gate_alpha(float value) {
    args_.gate_alpha = value;
    return *this;
  }
  // The gate's limit, or 0 for none.
  TransposedMatmul &gate_limit(float value) {
    args_.gate_limit = value;
    return *this;
  }
  // What the gate adds to the up values.
  TransposedMatmul &gate_offset(float value) {
    args_.gate_offset = value;
    return *this;
  }
  // Adds another of the `products`. The setters of such operands then apply to it.
  TransposedMatmul &also(const Weight &weight, const Tensor &y) {
    store_entry(products_.back());
    binder_.forget({"k", "products.c_row_stride", "products.y_row_stride"});
    products_.push_back(detail::defaults(mxp_matmul_product_init));
    binder_.bind(products_.back().weight, weight, "weight", "[experts, n, k]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"n", "", detail::Axis::Plain, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(products_.back().y, y, "y", "y_dtype", "[...m, k]",
                 {{"m", "products.y_row_stride", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_matmul;
  static constexpr auto kSolver = mxp_matmul_solver;
  static constexpr auto kWorkspace = mxp_matmul_workspace;
  void store_entry(mxp_matmul_product &entry) const {
    binder_.store(entry.y_row_stride, "products.y_row_stride");
    binder_.store(entry.c_row_stride, "products.c_row_stride");
  }
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto products = products_;
    binder_.store(args.x_row_stride, "args.x_row_stride");
    binder_.store(args.m, "m");
    binder_.store(args.x_dtype, "x_dtype");
    binder_.store(args.y_dtype, "y_dtype");
    binder_.store(args.c_dtype, "c_dtype");
    args.transpose = MXP_TRANSPOSE_WEIGHT;
    if (alpha_) args.alpha = &*alpha_;
    if (beta_) args.beta = &*beta_;
    store_entry(products.back());
    args.products = products.data();
    args.product_count = int64_t(products.size());
    args.product_size = sizeof products[0];
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_matmul_args args_ = detail::defaults(mxp_matmul_args_init);
  std::vector<mxp_matmul_product> products_;
  std::optional<float> alpha_;
  std::optional<float> beta_;
};

// Merges attention states over disjoint keys. `out` may be `other`, and `log_sum_exp` may be `other_log_sum_exp`; an
// output may overlap nothing else.
//
// - `x`: `[parts?, batch, heads, length, value_dim]`.
// - `x_log_sum_exp`: f32 `[parts?, batch, heads, length]`.
// - `out`: `[batch, heads, length, value_dim]`.
class AttentionMerge : public Operation<AttentionMerge> {
 public:
  explicit AttentionMerge(const ConstTensor &x, const ConstTensor &x_log_sum_exp, const Tensor &out) : Operation("mxp::AttentionMerge") {
    binder_.bind(args_.x, x, "x", "dtype", "[parts?, batch, heads, length, value_dim]",
                 {{"parts", "args.x_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"batch", "args.x_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.x_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.x_strides[3]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.x_log_sum_exp, x_log_sum_exp, "x_log_sum_exp", "f32", "[parts?, batch, heads, length]",
                 {{"parts", "args.x_log_sum_exp_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"batch", "args.x_log_sum_exp_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.x_log_sum_exp_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.x_log_sum_exp_strides[3]", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.out, out, "out", "dtype", "[batch, heads, length, value_dim]",
                 {{"batch", "args.out_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.out_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.out_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[batch, heads, length, value_dim]`. In C: NULL, or one more state, which has no axis of parts.
  AttentionMerge &other(const ConstTensor &other) {
    binder_.bind(args_.other, other, "other", "dtype", "[batch, heads, length, value_dim]",
                 {{"batch", "args.other_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.other_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.other_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[batch, heads, length]`. In C: Required with `other`.
  AttentionMerge &other_log_sum_exp(const ConstTensor &other_log_sum_exp) {
    binder_.bind(args_.other_log_sum_exp, other_log_sum_exp, "other_log_sum_exp", "f32", "[batch, heads, length]",
                 {{"batch", "args.other_log_sum_exp_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.other_log_sum_exp_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.other_log_sum_exp_strides[2]", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[batch, heads, length]`. In C: NULL, or the merged state's.
  AttentionMerge &log_sum_exp(const Tensor &log_sum_exp) {
    binder_.bind(args_.log_sum_exp, log_sum_exp, "log_sum_exp", "f32", "[batch, heads, length]",
                 {{"batch", "args.log_sum_exp_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.log_sum_exp_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.log_sum_exp_strides[2]", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The name of a solver to force.
  AttentionMerge &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_attention_merge;
  static constexpr auto kSolver = mxp_attention_merge_solver;
  static constexpr auto kWorkspace = mxp_attention_merge_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.x_strides[0], "args.x_strides[0]");
    binder_.store(args.x_strides[1], "args.x_strides[1]");
    binder_.store(args.x_strides[2], "args.x_strides[2]");
    binder_.store(args.x_strides[3], "args.x_strides[3]");
    binder_.store(args.parts, "parts");
    binder_.store(args.batch, "batch");
    binder_.store(args.heads, "heads");
    binder_.store(args.length, "length");
    binder_.store(args.value_dim, "value_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.x_log_sum_exp_strides[0], "args.x_log_sum_exp_strides[0]");
    binder_.store(args.x_log_sum_exp_strides[1], "args.x_log_sum_exp_strides[1]");
    binder_.store(args.x_log_sum_exp_strides[2], "args.x_log_sum_exp_strides[2]");
    binder_.store(args.x_log_sum_exp_strides[3], "args.x_log_sum_exp_strides[3]");
    binder_.store(args.out_strides[0], "args.out_strides[0]");
    binder_.store(args.out_strides[1], "args.out_strides[1]");
    binder_.store(args.out_strides[2], "args.out_strides[2]");
    binder_.store(args.other_strides[0], "args.other_strides[0]");
    binder_.store(args.other_strides[1], "args.other_strides[1]");
    binder_.store(args.other_strides[2], "args.other_strides[2]");
    binder_.store(args.other_log_sum_exp_strides[0], "args.other_log_sum_exp_strides[0]");
    binder_.store(args.other_log_sum_exp_strides[1], "args.other_log_sum_exp_strides[1]");
    binder_.store(args.other_log_sum_exp_strides[2], "args.other_log_sum_exp_strides[2]");
    binder_.store(args.log_sum_exp_strides[0], "args.log_sum_exp_strides[0]");
    binder_.store(args.log_sum_exp_strides[1], "args.log_sum_exp_strides[1]");
    binder_.store(args.log_sum_exp_strides[2], "args.log_sum_exp_strides[2]");
    return call(&args);
  }
  mxp_attention_merge_args args_ = detail::defaults(mxp_attention_merge_args_init);
};

// Merges attention states over disjoint keys, for queries that lie end to end.
//
// - `x`: `[parts?, length, heads, value_dim]`.
// - `x_log_sum_exp`: f32 `[parts?, heads, length]`.
// - `out`: `[length, heads, value_dim]`.
class PackedAttentionMerge : public Operation<PackedAttentionMerge> {
 public:
  explicit PackedAttentionMerge(const ConstTensor &x, const ConstTensor &x_log_sum_exp, const Tensor &out) : Operation("mxp::PackedAttentionMerge") {
    binder_.bind(args_.x, x, "x", "dtype", "[parts?, length, heads, value_dim]",
                 {{"parts", "args.x_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"length", "args.x_strides[3]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.x_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.x_log_sum_exp, x_log_sum_exp, "x_log_sum_exp", "f32", "[parts?, heads, length]",
                 {{"parts", "args.x_log_sum_exp_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"heads", "args.x_log_sum_exp_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.x_log_sum_exp_strides[3]", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.out, out, "out", "dtype", "[length, heads, value_dim]",
                 {{"length", "args.out_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.out_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[length, heads, value_dim]`. In C: NULL, or one more state, which has no axis of parts.
  PackedAttentionMerge &other(const ConstTensor &other) {
    binder_.bind(args_.other, other, "other", "dtype", "[length, heads, value_dim]",
                 {{"length", "args.other_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"heads", "args.other_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[heads, length]`. In C: Required with `other`.
  PackedAttentionMerge &other_log_sum_exp(const ConstTensor &other_log_sum_exp) {
    binder_.bind(args_.other_log_sum_exp, other_log_sum_exp, "other_log_sum_exp", "f32", "[heads, length]",
                 {{"heads", "args.other_log_sum_exp_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.other_log_sum_exp_strides[2]", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[heads, length]`. In C: NULL, or the merged state's.
  PackedAttentionMerge &log_sum_exp(const Tensor &log_sum_exp) {
    binder_.bind(args_.log_sum_exp, log_sum_exp, "log_sum_exp", "f32", "[heads, length]",
                 {{"heads", "args.log_sum_exp_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"length", "args.log_sum_exp_strides[2]", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The name of a solver to force.
  PackedAttentionMerge &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_attention_merge;
  static constexpr auto kSolver = mxp_attention_merge_solver;
  static constexpr auto kWorkspace = mxp_attention_merge_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.x_strides[0], "args.x_strides[0]");
    binder_.store(args.x_strides[3], "args.x_strides[3]");
    binder_.store(args.x_strides[2], "args.x_strides[2]");
    binder_.store(args.parts, "parts");
    binder_.store(args.length, "length");
    binder_.store(args.heads, "heads");
    binder_.store(args.value_dim, "value_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.x_log_sum_exp_strides[0], "args.x_log_sum_exp_strides[0]");
    binder_.store(args.x_log_sum_exp_strides[2], "args.x_log_sum_exp_strides[2]");
    binder_.store(args.x_log_sum_exp_strides[3], "args.x_log_sum_exp_strides[3]");
    binder_.store(args.out_strides[2], "args.out_strides[2]");
    binder_.store(args.out_strides[1], "args.out_strides[1]");
    binder_.store(args.other_strides[2], "args.other_strides[2]");
    binder_.store(args.other_strides[1], "args.other_strides[1]");
    binder_.store(args.other_log_sum_exp_strides[1], "args.other_log_sum_exp_strides[1]");
    binder_.store(args.other_log_sum_exp_strides[2], "args.other_log_sum_exp_strides[2]");
    binder_.store(args.log_sum_exp_strides[1], "args.log_sum_exp_strides[1]");
    binder_.store(args.log_sum_exp_strides[2], "args.log_sum_exp_strides[2]");
    return call(&args);
  }
  mxp_attention_merge_args args_ = detail::defaults(mxp_attention_merge_args_init);
};

// RMSNorm: divides each row or head by its root mean square and multiplies it by a weight, optionally after adding it
// to a residual, and optionally by a gate. `y` may be `x` or `gate`; an output may overlap nothing else.
//
// - `x`: `[...rows, cols]`.
// - `y`: `[...rows, cols]`.
class RmsNorm : public Operation<RmsNorm> {
 public:
  explicit RmsNorm(const ConstTensor &x, const Tensor &y) : Operation("mxp::RmsNorm") {
    binder_.bind(args_.x, x, "x", "dtype", "[...rows, cols]",
                 {{"rows", "args.x_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.y, y, "y", "dtype", "[...rows, cols]",
                 {{"rows", "args.y_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[cols]`. In C: NULL means ones.
  RmsNorm &weight(const ConstTensor &weight) {
    binder_.bind(args_.weight, weight, "weight", "weight_dtype", "[cols]",
                 {{"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[...rows, cols]`. In C: NULL, or rows that first become `x + residual`, and are then normalized in x's place.
  RmsNorm &residual(const Tensor &residual) {
    binder_.bind(args_.residual, residual, "residual", "residual_dtype", "[...rows, cols]",
                 {{"rows", "args.residual_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[...rows, cols]`. In C: NULL, or values of y's shape whose activation multiplies it.
  RmsNorm &gate(const ConstTensor &gate) {
    binder_.bind(args_.gate, gate, "gate", "dtype", "[...rows, cols]",
                 {{"rows", "args.gate_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[cols]`. In C: NULL, or the weight of a norm that x goes through before it is added to the residual, as in Gemma
  // 3.
  RmsNorm &branch_weight(const ConstTensor &branch_weight) {
    binder_.bind(args_.branch_weight, branch_weight, "branch_weight", "weight_dtype", "[cols]",
                 {{"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The struct's `eps`.
  RmsNorm &eps(double value) {
    args_.eps = value;
    return *this;
  }
  // The name of a solver to force.
  RmsNorm &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Added in f32 to each weight that is not NULL: 1 for Gemma's `1 + weight`.
  RmsNorm &weight_offset(float value) {
    args_.weight_offset = value;
    return *this;
  }
  // SiLU, which 0 also means, or the sigmoid.
  RmsNorm &gate_activation(Activation value) {
    args_.gate_activation = mxp_activation(value);
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_rms_norm;
  static constexpr auto kSolver = mxp_rms_norm_solver;
  static constexpr auto kWorkspace = mxp_rms_norm_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.x_stride, "args.x_stride");
    binder_.store(args.rows, "rows");
    binder_.store(args.cols, "cols");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.y_stride, "args.y_stride");
    binder_.store(args.weight_dtype, "weight_dtype");
    binder_.store(args.residual_stride, "args.residual_stride");
    binder_.store(args.residual_dtype, "residual_dtype");
    binder_.store(args.gate_stride, "args.gate_stride");
    return call(&args);
  }
  mxp_rms_norm_args args_ = detail::defaults(mxp_rms_norm_args_init);
};

// `sum = x + residual`, and `y` is its RMSNorm. No input changes.
//
// - `x`: `[...rows, cols]`.
// - `residual`: `[...rows, cols]`.
// - `y`: `[...rows, cols]`.
// - `sum`: `[...rows, cols]`.
class AddRmsNorm : public Operation<AddRmsNorm> {
 public:
  explicit AddRmsNorm(const ConstTensor &x, const ConstTensor &residual, const Tensor &y, const Tensor &sum) : Operation("mxp::AddRmsNorm") {
    binder_.bind(args_.x, x, "x", "dtype", "[...rows, cols]",
                 {{"rows", "args.x_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.residual, residual, "residual", "residual_dtype", "[...rows, cols]",
                 {{"rows", "args.residual_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.y, y, "y", "dtype", "[...rows, cols]",
                 {{"rows", "args.y_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.sum, sum, "sum", "residual_dtype", "[...rows, cols]",
                 {{"rows", "args.sum_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[cols]`. In C: NULL means ones.
  AddRmsNorm &weight(const ConstTensor &weight) {
    binder_.bind(args_.weight, weight, "weight", "weight_dtype", "[cols]",
                 {{"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[...rows, cols]`. In C: NULL, or values of y's shape whose activation multiplies it.
  AddRmsNorm &gate(const ConstTensor &gate) {
    binder_.bind(args_.gate, gate, "gate", "dtype", "[...rows, cols]",
                 {{"rows", "args.gate_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[cols]`. In C: NULL, or the weight of a norm that x goes through before it is added to the residual, as in Gemma
  // 3.
  AddRmsNorm &branch_weight(const ConstTensor &branch_weight) {
    binder_.bind(args_.branch_weight, branch_weight, "branch_weight", "weight_dtype", "[cols]",
                 {{"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The struct's `eps`.
  AddRmsNorm &eps(double value) {
    args_.eps = value;
    return *this;
  }
  // The name of a solver to force.
  AddRmsNorm &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Added in f32 to each weight that is not NULL: 1 for Gemma's `1 + weight`.
  AddRmsNorm &weight_offset(float value) {
    args_.weight_offset = value;
    return *this;
  }
  // SiLU, which 0 also means, or the sigmoid.
  AddRmsNorm &gate_activation(Activation value) {
    args_.gate_activation = mxp_activation(value);
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_rms_norm;
  static constexpr auto kSolver = mxp_rms_norm_solver;
  static constexpr auto kWorkspace = mxp_rms_norm_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.x_stride, "args.x_stride");
    binder_.store(args.rows, "rows");
    binder_.store(args.cols, "cols");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.residual_stride, "args.residual_stride");
    binder_.store(args.residual_dtype, "residual_dtype");
    binder_.store(args.y_stride, "args.y_stride");
    binder_.store(args.sum_stride, "args.sum_stride");
    binder_.store(args.weight_dtype, "weight_dtype");
    binder_.store(args.gate_stride, "args.gate_stride");
    return call(&args);
  }
  mxp_rms_norm_args args_ = detail::defaults(mxp_rms_norm_args_init);
};

// RMSNorm of each head, with one weight for all. `y` may be `x` or `gate`.
//
// - `x`: `[...rows, heads, head_dim]`.
// - `y`: `[...rows, heads, head_dim]`.
class HeadRmsNorm : public Operation<HeadRmsNorm> {
 public:
  explicit HeadRmsNorm(const ConstTensor &x, const Tensor &y) : Operation("mxp::HeadRmsNorm") {
    binder_.bind(args_.x, x, "x", "dtype", "[...rows, heads, head_dim]",
                 {{"rows", "args.x_stride", detail::Axis::Merged, 1, 1, 0}, {"heads", "args.x_head_stride", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.y, y, "y", "dtype", "[...rows, heads, head_dim]",
                 {{"rows", "args.y_stride", detail::Axis::Merged, 1, 1, 0}, {"heads", "args.y_head_stride", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[head_dim]`. In C: NULL means ones.
  HeadRmsNorm &weight(const ConstTensor &weight) {
    binder_.bind(args_.weight, weight, "weight", "weight_dtype", "[head_dim]",
                 {{"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[...rows, heads, head_dim]`. In C: NULL, or values of y's shape whose activation multiplies it.
  HeadRmsNorm &gate(const ConstTensor &gate) {
    binder_.bind(args_.gate, gate, "gate", "dtype", "[...rows, heads, head_dim]",
                 {{"rows", "args.gate_stride", detail::Axis::Merged, 1, 1, 0}, {"heads", "args.gate_head_stride", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The struct's `eps`.
  HeadRmsNorm &eps(double value) {
    args_.eps = value;
    return *this;
  }
  // The name of a solver to force.
  HeadRmsNorm &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Added in f32 to each weight that is not NULL: 1 for Gemma's `1 + weight`.
  HeadRmsNorm &weight_offset(float value) {
    args_.weight_offset = value;
    return *this;
  }
  // SiLU, which 0 also means, or the sigmoid.
  HeadRmsNorm &gate_activation(Activation value) {
    args_.gate_activation = mxp_activation(value);
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_rms_norm;
  static constexpr auto kSolver = mxp_rms_norm_solver;
  static constexpr auto kWorkspace = mxp_rms_norm_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.x_stride, "args.x_stride");
    binder_.store(args.x_head_stride, "args.x_head_stride");
    binder_.store(args.rows, "rows");
    binder_.store(args.heads, "heads");
    binder_.store(args.head_dim, "head_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.y_stride, "args.y_stride");
    binder_.store(args.y_head_stride, "args.y_head_stride");
    binder_.store(args.weight_dtype, "weight_dtype");
    binder_.store(args.gate_stride, "args.gate_stride");
    binder_.store(args.gate_head_stride, "args.gate_head_stride");
    return call(&args);
  }
  mxp_rms_norm_args args_ = detail::defaults(mxp_rms_norm_args_init);
};

// The gradients of `rms_norm` with no residual.
//
// - `x`: `[...rows, cols]`.
// - `grad_y`: `[...rows, cols]`.
// - `grad_x`: `[...rows, cols]`.
class RmsNormBackward : public Operation<RmsNormBackward> {
 public:
  explicit RmsNormBackward(const ConstTensor &x, const ConstTensor &grad_y, const Tensor &grad_x) : Operation("mxp::RmsNormBackward") {
    binder_.bind(forward_.x, x, "x", "dtype", "[...rows, cols]",
                 {{"rows", "forward.x_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_y, grad_y, "grad_y", "dtype", "[...rows, cols]",
                 {{"rows", "args.grad_y_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_x, grad_x, "grad_x", "dtype", "[...rows, cols]",
                 {{"rows", "args.grad_x_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[cols]`. In C: NULL means ones.
  RmsNormBackward &weight(const ConstTensor &weight) {
    binder_.bind(forward_.weight, weight, "weight", "weight_dtype", "[cols]",
                 {{"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[...rows, cols]`. In C: NULL, or values of y's shape whose activation multiplies it.
  RmsNormBackward &gate(const ConstTensor &gate) {
    binder_.bind(forward_.gate, gate, "gate", "dtype", "[...rows, cols]",
                 {{"rows", "forward.gate_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[cols]`.
  RmsNormBackward &grad_weight(const Tensor &grad_weight) {
    binder_.bind(args_.grad_weight, grad_weight, "grad_weight", "weight_dtype", "[cols]",
                 {{"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[...rows, cols]`.
  RmsNormBackward &grad_gate(const Tensor &grad_gate) {
    binder_.bind(args_.grad_gate, grad_gate, "grad_gate", "dtype", "[...rows, cols]",
                 {{"rows", "args.grad_gate_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The struct's `eps`.
  RmsNormBackward &eps(double value) {
    forward_.eps = value;
    return *this;
  }
  // The name of a solver to force.
  RmsNormBackward &solver(const char *value) {
    forward_.solver = value;
    return *this;
  }
  // Added in f32 to each weight that is not NULL: 1 for Gemma's `1 + weight`.
  RmsNormBackward &weight_offset(float value) {
    forward_.weight_offset = value;
    return *this;
  }
  // SiLU, which 0 also means, or the sigmoid.
  RmsNormBackward &gate_activation(Activation value) {
    forward_.gate_activation = mxp_activation(value);
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_rms_norm_backward;
  static constexpr auto kSolver = mxp_rms_norm_backward_solver;
  static constexpr auto kWorkspace = mxp_rms_norm_backward_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto forward = forward_;
    binder_.store(forward.x_stride, "forward.x_stride");
    binder_.store(forward.rows, "rows");
    binder_.store(forward.cols, "cols");
    binder_.store(forward.dtype, "dtype");
    binder_.store(args.grad_y_stride, "args.grad_y_stride");
    binder_.store(args.grad_x_stride, "args.grad_x_stride");
    binder_.store(forward.weight_dtype, "weight_dtype");
    binder_.store(forward.gate_stride, "forward.gate_stride");
    binder_.store(args.grad_gate_stride, "args.grad_gate_stride");
    args.forward = &forward;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_rms_norm_backward_args args_ = detail::defaults(mxp_rms_norm_backward_args_init);
  mxp_rms_norm_args forward_ = detail::defaults(mxp_rms_norm_args_init);
};

// The gradients of `add_rms_norm`, from its `sum`. `grad_x` is also the residual's, unless that has another type.
//
// - `sum`: `[...rows, cols]`.
// - `grad_y`: `[...rows, cols]`.
// - `grad_x`: `[...rows, cols]`.
class AddRmsNormBackward : public Operation<AddRmsNormBackward> {
 public:
  explicit AddRmsNormBackward(const ConstTensor &sum, const ConstTensor &grad_y, const Tensor &grad_x) : Operation("mxp::AddRmsNormBackward") {
    binder_.bind(forward_.sum, sum, "sum", "residual_dtype", "[...rows, cols]",
                 {{"rows", "forward.sum_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_y, grad_y, "grad_y", "dtype", "[...rows, cols]",
                 {{"rows", "args.grad_y_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_x, grad_x, "grad_x", "dtype", "[...rows, cols]",
                 {{"rows", "args.grad_x_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[...rows, cols]`. In C: The gradient that `x + residual` has from its later uses.
  AddRmsNormBackward &grad_sum(const ConstTensor &grad_sum) {
    binder_.bind(args_.grad_sum, grad_sum, "grad_sum", "residual_dtype", "[...rows, cols]",
                 {{"rows", "args.grad_sum_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[cols]`. In C: NULL means ones.
  AddRmsNormBackward &weight(const ConstTensor &weight) {
    binder_.bind(forward_.weight, weight, "weight", "weight_dtype", "[cols]",
                 {{"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[...rows, cols]`. In C: NULL, or values of y's shape whose activation multiplies it.
  AddRmsNormBackward &gate(const ConstTensor &gate) {
    binder_.bind(forward_.gate, gate, "gate", "dtype", "[...rows, cols]",
                 {{"rows", "forward.gate_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[...rows, cols]`. In C: The same values as `grad_x`, in the residual's type.
  AddRmsNormBackward &grad_residual(const Tensor &grad_residual) {
    binder_.bind(args_.grad_residual, grad_residual, "grad_residual", "residual_dtype", "[...rows, cols]",
                 {{"rows", "args.grad_residual_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[cols]`.
  AddRmsNormBackward &grad_weight(const Tensor &grad_weight) {
    binder_.bind(args_.grad_weight, grad_weight, "grad_weight", "weight_dtype", "[cols]",
                 {{"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[...rows, cols]`.
  AddRmsNormBackward &grad_gate(const Tensor &grad_gate) {
    binder_.bind(args_.grad_gate, grad_gate, "grad_gate", "dtype", "[...rows, cols]",
                 {{"rows", "args.grad_gate_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The struct's `eps`.
  AddRmsNormBackward &eps(double value) {
    forward_.eps = value;
    return *this;
  }
  // The name of a solver to force.
  AddRmsNormBackward &solver(const char *value) {
    forward_.solver = value;
    return *this;
  }
  // Added in f32 to each weight that is not NULL: 1 for Gemma's `1 + weight`.
  AddRmsNormBackward &weight_offset(float value) {
    forward_.weight_offset = value;
    return *this;
  }
  // SiLU, which 0 also means, or the sigmoid.
  AddRmsNormBackward &gate_activation(Activation value) {
    forward_.gate_activation = mxp_activation(value);
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_rms_norm_backward;
  static constexpr auto kSolver = mxp_rms_norm_backward_solver;
  static constexpr auto kWorkspace = mxp_rms_norm_backward_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto forward = forward_;
    binder_.store(forward.sum_stride, "forward.sum_stride");
    binder_.store(forward.rows, "rows");
    binder_.store(forward.cols, "cols");
    binder_.store(forward.residual_dtype, "residual_dtype");
    binder_.store(args.grad_y_stride, "args.grad_y_stride");
    binder_.store(forward.dtype, "dtype");
    binder_.store(args.grad_x_stride, "args.grad_x_stride");
    binder_.store(args.grad_sum_stride, "args.grad_sum_stride");
    binder_.store(forward.weight_dtype, "weight_dtype");
    binder_.store(forward.gate_stride, "forward.gate_stride");
    binder_.store(args.grad_residual_stride, "args.grad_residual_stride");
    binder_.store(args.grad_gate_stride, "args.grad_gate_stride");
    args.forward = &forward;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_rms_norm_backward_args args_ = detail::defaults(mxp_rms_norm_backward_args_init);
  mxp_rms_norm_args forward_ = detail::defaults(mxp_rms_norm_args_init);
};

// The gradients of `head_rms_norm`.
//
// - `x`: `[...rows, heads, head_dim]`.
// - `grad_y`: `[...rows, heads, head_dim]`.
// - `grad_x`: `[...rows, heads, head_dim]`.
class HeadRmsNormBackward : public Operation<HeadRmsNormBackward> {
 public:
  explicit HeadRmsNormBackward(const ConstTensor &x, const ConstTensor &grad_y, const Tensor &grad_x) : Operation("mxp::HeadRmsNormBackward") {
    binder_.bind(forward_.x, x, "x", "dtype", "[...rows, heads, head_dim]",
                 {{"rows", "forward.x_stride", detail::Axis::Merged, 1, 1, 0}, {"heads", "forward.x_head_stride", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_y, grad_y, "grad_y", "dtype", "[...rows, heads, head_dim]",
                 {{"rows", "args.grad_y_stride", detail::Axis::Merged, 1, 1, 0}, {"heads", "args.grad_y_head_stride", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_x, grad_x, "grad_x", "dtype", "[...rows, heads, head_dim]",
                 {{"rows", "args.grad_x_stride", detail::Axis::Merged, 1, 1, 0}, {"heads", "args.grad_x_head_stride", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[head_dim]`. In C: NULL means ones.
  HeadRmsNormBackward &weight(const ConstTensor &weight) {
    binder_.bind(forward_.weight, weight, "weight", "weight_dtype", "[head_dim]",
                 {{"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[...rows, heads, head_dim]`. In C: NULL, or values of y's shape whose activation multiplies it.
  HeadRmsNormBackward &gate(const ConstTensor &gate) {
    binder_.bind(forward_.gate, gate, "gate", "dtype", "[...rows, heads, head_dim]",
                 {{"rows", "forward.gate_stride", detail::Axis::Merged, 1, 1, 0}, {"heads", "forward.gate_head_stride", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[head_dim]`.
  HeadRmsNormBackward &grad_weight(const Tensor &grad_weight) {
    binder_.bind(args_.grad_weight, grad_weight, "grad_weight", "weight_dtype", "[head_dim]",
                 {{"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[...rows, heads, head_dim]`.
  HeadRmsNormBackward &grad_gate(const Tensor &grad_gate) {
    binder_.bind(args_.grad_gate, grad_gate, "grad_gate", "dtype", "[...rows, heads, head_dim]",
                 {{"rows", "args.grad_gate_stride", detail::Axis::Merged, 1, 1, 0}, {"heads", "args.grad_gate_head_stride", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The struct's `eps`.
  HeadRmsNormBackward &eps(double value) {
    forward_.eps = value;
    return *this;
  }
  // The name of a solver to force.
  HeadRmsNormBackward &solver(const char *value) {
    forward_.solver = value;
    return *this;
  }
  // Added in f32 to each weight that is not NULL: 1 for Gemma's `1 + weight`.
  HeadRmsNormBackward &weight_offset(float value) {
    forward_.weight_offset = value;
    return *this;
  }
  // SiLU, which 0 also means, or the sigmoid.
  HeadRmsNormBackward &gate_activation(Activation value) {
    forward_.gate_activation = mxp_activation(value);
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_rms_norm_backward;
  static constexpr auto kSolver = mxp_rms_norm_backward_solver;
  static constexpr auto kWorkspace = mxp_rms_norm_backward_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto forward = forward_;
    binder_.store(forward.x_stride, "forward.x_stride");
    binder_.store(forward.x_head_stride, "forward.x_head_stride");
    binder_.store(forward.rows, "rows");
    binder_.store(forward.heads, "heads");
    binder_.store(forward.head_dim, "head_dim");
    binder_.store(forward.dtype, "dtype");
    binder_.store(args.grad_y_stride, "args.grad_y_stride");
    binder_.store(args.grad_y_head_stride, "args.grad_y_head_stride");
    binder_.store(args.grad_x_stride, "args.grad_x_stride");
    binder_.store(args.grad_x_head_stride, "args.grad_x_head_stride");
    binder_.store(forward.weight_dtype, "weight_dtype");
    binder_.store(forward.gate_stride, "forward.gate_stride");
    binder_.store(forward.gate_head_stride, "forward.gate_head_stride");
    binder_.store(args.grad_gate_stride, "args.grad_gate_stride");
    binder_.store(args.grad_gate_head_stride, "args.grad_gate_head_stride");
    args.forward = &forward;
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_rms_norm_backward_args args_ = detail::defaults(mxp_rms_norm_backward_args_init);
  mxp_rms_norm_args forward_ = detail::defaults(mxp_rms_norm_args_init);
};

// LayerNorm: gives each row a mean of 0 and a variance of 1, and then scales and shifts it. It can keep each row's
// statistics for the backward pass. `y` may be `x` if it has the same type; an output may overlap nothing else.
//
// - `x`: `[...rows, cols]`.
// - `y`: `[...rows, cols]`.
class LayerNorm : public Operation<LayerNorm> {
 public:
  explicit LayerNorm(const ConstTensor &x, const Tensor &y) : Operation("mxp::LayerNorm") {
    binder_.bind(args_.x, x, "x", "x_dtype", "[...rows, cols]",
                 {{"rows", "args.x_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.y, y, "y", "y_dtype", "[...rows, cols]",
                 {{"rows", "args.y_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[cols]`. In C: NULL means ones.
  LayerNorm &gamma(const ConstTensor &gamma) {
    binder_.bind(args_.gamma, gamma, "gamma", "y_dtype", "[cols]",
                 {{"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[cols]`. In C: NULL means zeros.
  LayerNorm &beta(const ConstTensor &beta) {
    binder_.bind(args_.beta, beta, "beta", "y_dtype", "[cols]",
                 {{"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[...rows]`. In C: Each is NULL, or gets a value for each row, in f32, or in f64 for f64.
  LayerNorm &mean(const Tensor &mean) {
    binder_.bind(args_.mean, mean, "mean", "real(x_dtype)", "[...rows]",
                 {{"rows", "", detail::Axis::Merged, 1, 1, 0}});
    return *this;
  }
  // `[...rows]`.
  LayerNorm &rstd(const Tensor &rstd) {
    binder_.bind(args_.rstd, rstd, "rstd", "real(x_dtype)", "[...rows]",
                 {{"rows", "", detail::Axis::Merged, 1, 1, 0}});
    return *this;
  }
  // The struct's `eps`.
  LayerNorm &eps(double value) {
    args_.eps = value;
    return *this;
  }
  // The name of a solver to force.
  LayerNorm &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_layer_norm;
  static constexpr auto kSolver = mxp_layer_norm_solver;
  static constexpr auto kWorkspace = mxp_layer_norm_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.x_stride, "args.x_stride");
    binder_.store(args.rows, "rows");
    binder_.store(args.cols, "cols");
    binder_.store(args.x_dtype, "x_dtype");
    binder_.store(args.y_stride, "args.y_stride");
    binder_.store(args.y_dtype, "y_dtype");
    return call(&args);
  }
  mxp_layer_norm_args args_ = detail::defaults(mxp_layer_norm_args_init);
};

// LayerNorm's gradients for x, gamma and beta, from that of y and the statistics that the forward pass kept. `grad_x`
// may be `grad_y` if it has the same type; an output may overlap nothing else.
//
// - `x`: `[...rows, cols]`.
// - `mean`: `[...rows]`.
// - `rstd`: `[...rows]`.
// - `grad_y`: `[...rows, cols]`.
// - `grad_x`: `[...rows, cols]`.
class LayerNormBackward : public Operation<LayerNormBackward> {
 public:
  explicit LayerNormBackward(const ConstTensor &x, const ConstTensor &mean, const ConstTensor &rstd, const ConstTensor &grad_y, const Tensor &grad_x) : Operation("mxp::LayerNormBackward") {
    binder_.bind(forward_.x, x, "x", "x_dtype", "[...rows, cols]",
                 {{"rows", "forward.x_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(forward_.mean, mean, "mean", "real(x_dtype)", "[...rows]",
                 {{"rows", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(forward_.rstd, rstd, "rstd", "real(x_dtype)", "[...rows]",
                 {{"rows", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(args_.grad_y, grad_y, "grad_y", "y_dtype", "[...rows, cols]",
                 {{"rows", "args.grad_y_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_x, grad_x, "grad_x", "x_dtype", "[...rows, cols]",
                 {{"rows", "args.grad_x_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[cols]`. In C: NULL means ones.
  LayerNormBackward &gamma(const ConstTensor &gamma) {
    binder_.bind(forward_.gamma, gamma, "gamma", "y_dtype", "[cols]",
                 {{"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[cols]`.
  LayerNormBackward &grad_gamma(const Tensor &grad_gamma) {
    binder_.bind(args_.grad_gamma, grad_gamma, "grad_gamma", "y_dtype", "[cols]",
                 {{"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[cols]`.
  LayerNormBackward &grad_beta(const Tensor &grad_beta) {
    binder_.bind(args_.grad_beta, grad_beta, "grad_beta", "y_dtype", "[cols]",
                 {{"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The struct's `eps`.
  LayerNormBackward &eps(double value) {
    forward_.eps = value;
    return *this;
  }
  // The name of a solver to force.
  LayerNormBackward &solver(const char *value) {
    forward_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_layer_norm_backward;
  static constexpr auto kSolver = mxp_layer_norm_backward_solver;
  static constexpr auto kWorkspace = mxp_layer_norm_backward_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    auto forward = forward_;
    binder_.store(forward.x_stride, "forward.x_stride");
    binder_.store(forward.rows, "rows");
    binder_.store(forward.cols, "cols");
    binder_.store(forward.x_dtype, "x_dtype");
    binder_.store(args.grad_y_stride, "args.grad_y_stride");
    binder_.store(forward.y_dtype, "y_dtype");
    binder_.store(args.grad_x_stride, "args.grad_x_stride");
    args.forward = &forward;
    return call(&args);
  }
  mxp_layer_norm_backward_args args_ = detail::defaults(mxp_layer_norm_backward_args_init);
  mxp_layer_norm_args forward_ = detail::defaults(mxp_layer_norm_args_init);
};

// One step of Adam or AdamW for every tensor of a list: updates the moments `m` and `v` from the gradient, and then the
// parameter from the bias-corrected moments, all in place. No buffers may overlap.
//
// - `grad`: `[...count]`.
// - `param`: `[...count]`.
// - `m`: `[...count]`.
// - `v`: `[...count]`.
class Adam : public Operation<Adam> {
 public:
  explicit Adam(const ConstTensor &grad, const Tensor &param, const Tensor &m, const Tensor &v) : Operation("mxp::Adam") {
    tensors_.push_back(detail::defaults(mxp_adam_tensor_init));
    binder_.bind(tensors_.back().grad, grad, "grad", "grad_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(tensors_.back().param, param, "param", "param_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(tensors_.back().m, m, "m", "moment_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(tensors_.back().v, v, "v", "moment_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
  }
  // `[...count]`. In C: NULL, or where an f32 parameter's new values also go.
  Adam &copy(const Tensor &copy) {
    binder_.bind(tensors_.back().copy, copy, "copy", "copy_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    return *this;
  }
  // f32 `[...1]`. In C: This and the next three are NULL, or in the stream's memory. This one replaces `lr`.
  Adam &lr_in_stream(const ConstTensor &lr_in_stream) {
    binder_.bind(args_.lr_in_stream, lr_in_stream, "lr_in_stream", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // i64 `[...1]`. In C: Replaces `step` by one more than its value, and is then counted up unless the step is skipped.
  Adam &steps_taken(const Tensor &steps_taken) {
    binder_.bind(args_.steps_taken, steps_taken, "steps_taken", "i64", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`. In C: What the gradients are divided by.
  Adam &grad_scale(const ConstTensor &grad_scale) {
    binder_.bind(args_.grad_scale, grad_scale, "grad_scale", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // i32 `[...1]`. In C: If its value is not 0, nothing is written.
  Adam &skip(const ConstTensor &skip) {
    binder_.bind(args_.skip, skip, "skip", "i32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[count/256]`. In C: For moments of u8: a scale for each 256 of them, or fewer at the end. Codes and scales all
  // start as 0.
  Adam &m_absmax(const Tensor &m_absmax) {
    binder_.bind(tensors_.back().m_absmax, m_absmax, "m_absmax", "f32", "[count/256]",
                 {{"count", "", detail::Axis::Plain, 1, 256, 0}});
    return *this;
  }
  // f32 `[count/256]`.
  Adam &v_absmax(const Tensor &v_absmax) {
    binder_.bind(tensors_.back().v_absmax, v_absmax, "v_absmax", "f32", "[count/256]",
                 {{"count", "", detail::Axis::Plain, 1, 256, 0}});
    return *this;
  }
  // The struct's `decay`.
  Adam &decay(Decay value) {
    args_.decay = mxp_decay(value);
    return *this;
  }
  // The struct's `weight_decay`.
  Adam &weight_decay(float value) {
    args_.weight_decay = value;
    return *this;
  }
  // The struct's `beta1`.
  Adam &beta1(float value) {
    args_.beta1 = value;
    return *this;
  }
  // The struct's `beta2`.
  Adam &beta2(float value) {
    args_.beta2 = value;
    return *this;
  }
  // The struct's `eps`.
  Adam &eps(float value) {
    args_.eps = value;
    return *this;
  }
  // The struct's `lr`.
  Adam &lr(float value) {
    args_.lr = value;
    return *this;
  }
  // This step's number, from 1.
  Adam &step(int64_t value) {
    args_.step = value;
    return *this;
  }
  // The name of a solver to force.
  Adam &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Non-zero to round bf16 parameters and moments up or down at random, without bias. f16 parameters are refused.
  Adam &stochastic_rounding(bool value = true) {
    args_.stochastic_rounding = value;
    return *this;
  }
  // The random bits depend on this, the step's number, a tensor's place in the list and a value's in the tensor.
  Adam &seed(uint64_t value) {
    args_.seed = value;
    return *this;
  }
  // Adds another of the `tensors`. The setters of such operands then apply to it.
  Adam &also(const ConstTensor &grad, const Tensor &param, const Tensor &m, const Tensor &v) {
    store_entry(tensors_.back());
    binder_.forget({"copy_dtype", "count", "grad_dtype", "moment_dtype", "param_dtype"});
    tensors_.push_back(detail::defaults(mxp_adam_tensor_init));
    binder_.bind(tensors_.back().grad, grad, "grad", "grad_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(tensors_.back().param, param, "param", "param_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(tensors_.back().m, m, "m", "moment_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(tensors_.back().v, v, "v", "moment_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_adam;
  static constexpr auto kSolver = mxp_adam_solver;
  static constexpr auto kWorkspace = mxp_adam_workspace;
  void store_entry(mxp_adam_tensor &entry) const {
    binder_.store(entry.count, "count");
    binder_.store(entry.grad_dtype, "grad_dtype");
    binder_.store(entry.param_dtype, "param_dtype");
    binder_.store(entry.moment_dtype, "moment_dtype");
    binder_.store(entry.copy_dtype, "copy_dtype");
  }
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    auto tensors = tensors_;
    store_entry(tensors.back());
    args.tensors = tensors.data();
    args.tensor_count = int64_t(tensors.size());
    args.tensor_size = sizeof tensors[0];
    return call(&args);
  }
  mxp_adam_args args_ = detail::defaults(mxp_adam_args_init);
  std::vector<mxp_adam_tensor> tensors_;
};

// One step of LAMB for every tensor of a list, in place: Adam's update u, times the tensor's trust ratio
// `|param| / |u|`. The ratio is 1 if either norm is 0. `mxp_grad_norm` gives the `grad_scale` that clips. No buffers
// may overlap.
//
// - `grad`: `[...count]`.
// - `param`: `[...count]`.
// - `m`: `[...count]`.
// - `v`: `[...count]`.
class Lamb : public Operation<Lamb> {
 public:
  explicit Lamb(const ConstTensor &grad, const Tensor &param, const Tensor &m, const Tensor &v) : Operation("mxp::Lamb") {
    tensors_.push_back(detail::defaults(mxp_adam_tensor_init));
    binder_.bind(tensors_.back().grad, grad, "grad", "grad_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(tensors_.back().param, param, "param", "param_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(tensors_.back().m, m, "m", "moment_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(tensors_.back().v, v, "v", "moment_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
  }
  // `[...count]`. In C: NULL, or where an f32 parameter's new values also go.
  Lamb &copy(const Tensor &copy) {
    binder_.bind(tensors_.back().copy, copy, "copy", "copy_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    return *this;
  }
  // f32 `[...1]`. In C: This and the next three are as in `mxp_adam_args`.
  Lamb &lr_in_stream(const ConstTensor &lr_in_stream) {
    binder_.bind(args_.lr_in_stream, lr_in_stream, "lr_in_stream", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // i64 `[...1]`.
  Lamb &steps_taken(const Tensor &steps_taken) {
    binder_.bind(args_.steps_taken, steps_taken, "steps_taken", "i64", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`.
  Lamb &grad_scale(const ConstTensor &grad_scale) {
    binder_.bind(args_.grad_scale, grad_scale, "grad_scale", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // i32 `[...1]`.
  Lamb &skip(const ConstTensor &skip) {
    binder_.bind(args_.skip, skip, "skip", "i32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // The struct's `decay`.
  Lamb &decay(Decay value) {
    args_.decay = mxp_decay(value);
    return *this;
  }
  // The struct's `weight_decay`.
  Lamb &weight_decay(float value) {
    args_.weight_decay = value;
    return *this;
  }
  // The struct's `beta1`.
  Lamb &beta1(float value) {
    args_.beta1 = value;
    return *this;
  }
  // The struct's `beta2`.
  Lamb &beta2(float value) {
    args_.beta2 = value;
    return *this;
  }
  // The struct's `eps`.
  Lamb &eps(float value) {
    args_.eps = value;
    return *this;
  }
  // The struct's `lr`.
  Lamb &lr(float value) {
    args_.lr = value;
    return *this;
  }
  // Non-zero to divide the moments by `1 - beta^step`.
  Lamb &bias_correction(bool value = true) {
    args_.bias_correction = value;
    return *this;
  }
  // Non-zero for the gradient to enter `m` times `1 - beta1`, rather than times 1.
  Lamb &grad_averaging(bool value = true) {
    args_.grad_averaging = value;
    return *this;
  }
  // Non-zero to use the trust ratio even if `weight_decay` is 0, as NVLAMB does.
  Lamb &always_adapt(bool value = true) {
    args_.always_adapt = value;
    return *this;
  }
  // Non-zero to round as `mxp_adam_args` describes.
  Lamb &stochastic_rounding(bool value = true) {
    args_.stochastic_rounding = value;
    return *this;
  }
  // This step's number, from 1.
  Lamb &step(int64_t value) {
    args_.step = value;
    return *this;
  }
  // Of the stochastic rounding.
  Lamb &seed(uint64_t value) {
    args_.seed = value;
    return *this;
  }
  // The name of a solver to force.
  Lamb &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Adds another of the `tensors`. The setters of such operands then apply to it.
  Lamb &also(const ConstTensor &grad, const Tensor &param, const Tensor &m, const Tensor &v) {
    store_entry(tensors_.back());
    binder_.forget({"copy_dtype", "count", "grad_dtype", "moment_dtype", "param_dtype"});
    tensors_.push_back(detail::defaults(mxp_adam_tensor_init));
    binder_.bind(tensors_.back().grad, grad, "grad", "grad_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(tensors_.back().param, param, "param", "param_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(tensors_.back().m, m, "m", "moment_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(tensors_.back().v, v, "v", "moment_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_lamb;
  static constexpr auto kSolver = mxp_lamb_solver;
  static constexpr auto kWorkspace = mxp_lamb_workspace;
  void store_entry(mxp_adam_tensor &entry) const {
    binder_.store(entry.count, "count");
    binder_.store(entry.grad_dtype, "grad_dtype");
    binder_.store(entry.param_dtype, "param_dtype");
    binder_.store(entry.moment_dtype, "moment_dtype");
    binder_.store(entry.copy_dtype, "copy_dtype");
  }
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto tensors = tensors_;
    store_entry(tensors.back());
    args.tensors = tensors.data();
    args.tensor_count = int64_t(tensors.size());
    args.tensor_size = sizeof tensors[0];
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_lamb_args args_ = detail::defaults(mxp_lamb_args_init);
  std::vector<mxp_adam_tensor> tensors_;
};

// One step of SGD for every tensor of a list, in place. At step 1 `m` becomes the gradient, whatever it held. Decoupled
// decay is added after the momentum. No buffers may overlap.
//
// - `grad`: `[...count]`.
// - `param`: `[...count]`.
class Sgd : public Operation<Sgd> {
 public:
  explicit Sgd(const ConstTensor &grad, const Tensor &param) : Operation("mxp::Sgd") {
    tensors_.push_back(detail::defaults(mxp_adam_tensor_init));
    binder_.bind(tensors_.back().grad, grad, "grad", "grad_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(tensors_.back().param, param, "param", "param_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
  }
  // `[...count]`.
  Sgd &m(const Tensor &m) {
    binder_.bind(tensors_.back().m, m, "m", "moment_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    return *this;
  }
  // `[...count]`. In C: NULL, or where an f32 parameter's new values also go.
  Sgd &copy(const Tensor &copy) {
    binder_.bind(tensors_.back().copy, copy, "copy", "copy_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    return *this;
  }
  // f32 `[...1]`. In C: This and the next three are as in `mxp_adam_args`.
  Sgd &lr_in_stream(const ConstTensor &lr_in_stream) {
    binder_.bind(args_.lr_in_stream, lr_in_stream, "lr_in_stream", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // i64 `[...1]`.
  Sgd &steps_taken(const Tensor &steps_taken) {
    binder_.bind(args_.steps_taken, steps_taken, "steps_taken", "i64", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`.
  Sgd &grad_scale(const ConstTensor &grad_scale) {
    binder_.bind(args_.grad_scale, grad_scale, "grad_scale", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // i32 `[...1]`.
  Sgd &skip(const ConstTensor &skip) {
    binder_.bind(args_.skip, skip, "skip", "i32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // The struct's `decay`.
  Sgd &decay(Decay value) {
    args_.decay = mxp_decay(value);
    return *this;
  }
  // The struct's `weight_decay`.
  Sgd &weight_decay(float value) {
    args_.weight_decay = value;
    return *this;
  }
  // The struct's `lr`.
  Sgd &lr(float value) {
    args_.lr = value;
    return *this;
  }
  // The struct's `momentum`.
  Sgd &momentum(float value) {
    args_.momentum = value;
    return *this;
  }
  // The gradient enters `m` times 1 less this.
  Sgd &dampening(float value) {
    args_.dampening = value;
    return *this;
  }
  // Non-zero to step by `g + momentum * m` rather than by `m`.
  Sgd &nesterov(bool value = true) {
    args_.nesterov = value;
    return *this;
  }
  // Non-zero to round as `mxp_adam_args` describes.
  Sgd &stochastic_rounding(bool value = true) {
    args_.stochastic_rounding = value;
    return *this;
  }
  // This step's number, from 1.
  Sgd &step(int64_t value) {
    args_.step = value;
    return *this;
  }
  // Of the stochastic rounding.
  Sgd &seed(uint64_t value) {
    args_.seed = value;
    return *this;
  }
  // The name of a solver to force.
  Sgd &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Adds another of the `tensors`. The setters of such operands then apply to it.
  Sgd &also(const ConstTensor &grad, const Tensor &param) {
    store_entry(tensors_.back());
    binder_.forget({"copy_dtype", "count", "grad_dtype", "moment_dtype", "param_dtype"});
    tensors_.push_back(detail::defaults(mxp_adam_tensor_init));
    binder_.bind(tensors_.back().grad, grad, "grad", "grad_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(tensors_.back().param, param, "param", "param_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_sgd;
  static constexpr auto kSolver = mxp_sgd_solver;
  static constexpr auto kWorkspace = mxp_sgd_workspace;
  void store_entry(mxp_adam_tensor &entry) const {
    binder_.store(entry.count, "count");
    binder_.store(entry.grad_dtype, "grad_dtype");
    binder_.store(entry.param_dtype, "param_dtype");
    binder_.store(entry.moment_dtype, "moment_dtype");
    binder_.store(entry.copy_dtype, "copy_dtype");
  }
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    auto tensors = tensors_;
    store_entry(tensors.back());
    args.tensors = tensors.data();
    args.tensor_count = int64_t(tensors.size());
    args.tensor_size = sizeof tensors[0];
    return call(&args);
  }
  mxp_sgd_args args_ = detail::defaults(mxp_sgd_args_init);
  std::vector<mxp_adam_tensor> tensors_;
};

// Computes the L2 norm of all a list's gradients, and from it the scale that clips them and whether the step must be
// skipped. No output may overlap anything.
//
// - `grad`: `[...count]`.
class GradNorm : public Operation<GradNorm> {
 public:
  explicit GradNorm(const ConstTensor &grad) : Operation("mxp::GradNorm") {
    tensors_.push_back(detail::defaults(mxp_adam_tensor_init));
    binder_.bind(tensors_.back().grad, grad, "grad", "grad_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
  }
  // f32 `[...1]`. In C: The norm over `loss_scale`.
  GradNorm &norm(const Tensor &norm) {
    binder_.bind(args_.norm, norm, "norm", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`. In C: `loss_scale * max(1, (norm + 1e-6) / max_norm)`.
  GradNorm &grad_scale(const Tensor &grad_scale) {
    binder_.bind(args_.grad_scale, grad_scale, "grad_scale", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // i32 `[...1]`. In C: 1 if a gradient is not finite, and otherwise 0.
  GradNorm &skip(const Tensor &skip) {
    binder_.bind(args_.skip, skip, "skip", "i32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`. In C: This and the outputs are NULL, or in the stream's memory. The gradients are this many times too
  // large.
  GradNorm &loss_scale(const ConstTensor &loss_scale) {
    binder_.bind(args_.loss_scale, loss_scale, "loss_scale", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // In C: In host memory: NULL, or the norm to clip to.
  GradNorm &max_norm(float value) {
    max_norm_ = value;
    return *this;
  }
  // The name of a solver to force.
  GradNorm &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Adds another of the `tensors`. The setters of such operands then apply to it.
  GradNorm &also(const ConstTensor &grad) {
    store_entry(tensors_.back());
    binder_.forget({"count", "grad_dtype"});
    tensors_.push_back(detail::defaults(mxp_adam_tensor_init));
    binder_.bind(tensors_.back().grad, grad, "grad", "grad_dtype", "[...count]",
                 {{"count", "", detail::Axis::Merged, 1, 1, 0}});
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_grad_norm;
  static constexpr auto kSolver = mxp_grad_norm_solver;
  static constexpr auto kWorkspace = mxp_grad_norm_workspace;
  void store_entry(mxp_adam_tensor &entry) const {
    binder_.store(entry.count, "count");
    binder_.store(entry.grad_dtype, "grad_dtype");
  }
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    auto tensors = tensors_;
    if (max_norm_) args.max_norm = &*max_norm_;
    store_entry(tensors.back());
    args.tensors = tensors.data();
    args.tensor_count = int64_t(tensors.size());
    args.tensor_size = sizeof tensors[0];
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_grad_norm_args args_ = detail::defaults(mxp_grad_norm_args_init);
  std::vector<mxp_adam_tensor> tensors_;
  std::optional<float> max_norm_;
};

// Rotates every head of `x`, and of `k`, in place. `cos` and `sin` have a row for each token.
//
// - `x`: `[...tokens, heads, head_dim]`.
// - `cos`: `[...tokens, width/2]`.
// - `sin`: `[...tokens, width/2]`.
class Rope : public Operation<Rope> {
 public:
  explicit Rope(const Tensor &x, const ConstTensor &cos, const ConstTensor &sin) : Operation("mxp::Rope") {
    binder_.bind(args_.x, x, "x", "dtype", "[...tokens, heads, head_dim]",
                 {{"tokens", "args.x_strides[0]", detail::Axis::Merged, 1, 1, 0}, {"heads", "args.x_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.cos, cos, "cos", "table_dtype", "[...tokens, width/2]",
                 {{"tokens", "args.table_stride", detail::Axis::Merged, 1, 1, 0}, {"width", "", detail::Axis::Plain, 1, 2, 0}});
    binder_.bind(args_.sin, sin, "sin", "table_dtype", "[...tokens, width/2]",
                 {{"tokens", "args.table_stride", detail::Axis::Merged, 1, 1, 0}, {"width", "", detail::Axis::Plain, 1, 2, 0}});
  }
  // `[...tokens, k_heads, head_dim]`. In C: A second such tensor, if `k_heads` is not 0.
  Rope &k(const Tensor &k) {
    binder_.bind(args_.k, k, "k", "dtype", "[...tokens, k_heads, head_dim]",
                 {{"tokens", "args.k_strides[0]", detail::Axis::Merged, 1, 1, 0}, {"k_heads", "args.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[norm_width]`. In C: NULL, or a weight with which each head of x is first normalized, as `mxp_rms_norm` does it,
  // and rounded.
  Rope &x_norm_weight(const ConstTensor &x_norm_weight) {
    binder_.bind(args_.x_norm_weight, x_norm_weight, "x_norm_weight", "norm_dtype", "[norm_width]",
                 {{"norm_width", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[norm_width]`. In C: NULL, or the same for the heads of k, or for the keys of a cache write.
  Rope &k_norm_weight(const ConstTensor &k_norm_weight) {
    binder_.bind(args_.k_norm_weight, k_norm_weight, "k_norm_weight", "norm_dtype", "[norm_width]",
                 {{"norm_width", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // Non-zero pairs elements 2i and 2i + 1. Otherwise i pairs with `i + width / 2`.
  Rope &interleaved(bool value = true) {
    args_.interleaved = value;
    return *this;
  }
  // Non-zero computes in f32 and rounds once. Otherwise each product and then the sum is rounded to x's type, as
  // transformers does.
  Rope &high_precision(bool value = true) {
    args_.high_precision = value;
    return *this;
  }
  // The name of a solver to force.
  Rope &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // The first element of a head that is rotated.
  Rope &offset(int64_t value) {
    args_.offset = value;
    return *this;
  }
  // Added to the mean of the squares.
  Rope &norm_eps(float value) {
    args_.norm_eps = value;
    return *this;
  }
  // Added in f32 to the weights: 1 for Gemma's `1 + weight`.
  Rope &norm_weight_offset(float value) {
    args_.norm_weight_offset = value;
    return *this;
  }
  // Non-zero negates sin. On a gradient, that is the rotation's backward pass.
  Rope &inverse(bool value = true) {
    args_.inverse = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_rope;
  static constexpr auto kSolver = mxp_rope_solver;
  static constexpr auto kWorkspace = mxp_rope_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.x_strides[0], "args.x_strides[0]");
    binder_.store(args.x_strides[1], "args.x_strides[1]");
    binder_.store(args.tokens, "tokens");
    binder_.store(args.heads, "heads");
    binder_.store(args.head_dim, "head_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.table_stride, "args.table_stride");
    binder_.store(args.width, "width");
    binder_.store(args.table_dtype, "table_dtype");
    binder_.store(args.k_strides[0], "args.k_strides[0]");
    binder_.store(args.k_strides[1], "args.k_strides[1]");
    binder_.store(args.k_heads, "k_heads");
    binder_.store(args.norm_width, "norm_width");
    binder_.store(args.norm_dtype, "norm_dtype");
    return call(&args);
  }
  mxp_rope_args args_ = detail::defaults(mxp_rope_args_init);
};

// Rotates every head of `x`, and of `k`, in place, by the rows of `cos` and `sin` that `positions` names.
//
// - `x`: `[...tokens, heads, head_dim]`.
// - `cos`: `[table_rows, width/2]`.
// - `sin`: `[table_rows, width/2]`.
// - `positions`: i32 `[...tokens]`.
class RopeAt : public Operation<RopeAt> {
 public:
  explicit RopeAt(const Tensor &x, const ConstTensor &cos, const ConstTensor &sin, const ConstTensor &positions) : Operation("mxp::RopeAt") {
    binder_.bind(args_.x, x, "x", "dtype", "[...tokens, heads, head_dim]",
                 {{"tokens", "args.x_strides[0]", detail::Axis::Merged, 1, 1, 0}, {"heads", "args.x_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.cos, cos, "cos", "table_dtype", "[table_rows, width/2]",
                 {{"table_rows", "args.table_stride", detail::Axis::Plain, 1, 1, 0}, {"width", "", detail::Axis::Plain, 1, 2, 0}});
    binder_.bind(args_.sin, sin, "sin", "table_dtype", "[table_rows, width/2]",
                 {{"table_rows", "args.table_stride", detail::Axis::Plain, 1, 1, 0}, {"width", "", detail::Axis::Plain, 1, 2, 0}});
    binder_.bind(args_.positions, positions, "positions", "i32", "[...tokens]",
                 {{"tokens", "", detail::Axis::Merged, 1, 1, 0}});
  }
  // `[...tokens, k_heads, head_dim]`. In C: A second such tensor, if `k_heads` is not 0.
  RopeAt &k(const Tensor &k) {
    binder_.bind(args_.k, k, "k", "dtype", "[...tokens, k_heads, head_dim]",
                 {{"tokens", "args.k_strides[0]", detail::Axis::Merged, 1, 1, 0}, {"k_heads", "args.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[norm_width]`. In C: NULL, or a weight with which each head of x is first normalized, as `mxp_rms_norm` does it,
  // and rounded.
  RopeAt &x_norm_weight(const ConstTensor &x_norm_weight) {
    binder_.bind(args_.x_norm_weight, x_norm_weight, "x_norm_weight", "norm_dtype", "[norm_width]",
                 {{"norm_width", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[norm_width]`. In C: NULL, or the same for the heads of k, or for the keys of a cache write.
  RopeAt &k_norm_weight(const ConstTensor &k_norm_weight) {
    binder_.bind(args_.k_norm_weight, k_norm_weight, "k_norm_weight", "norm_dtype", "[norm_width]",
                 {{"norm_width", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // Non-zero pairs elements 2i and 2i + 1. Otherwise i pairs with `i + width / 2`.
  RopeAt &interleaved(bool value = true) {
    args_.interleaved = value;
    return *this;
  }
  // Non-zero computes in f32 and rounds once. Otherwise each product and then the sum is rounded to x's type, as
  // transformers does.
  RopeAt &high_precision(bool value = true) {
    args_.high_precision = value;
    return *this;
  }
  // The name of a solver to force.
  RopeAt &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // The first element of a head that is rotated.
  RopeAt &offset(int64_t value) {
    args_.offset = value;
    return *this;
  }
  // Added to the mean of the squares.
  RopeAt &norm_eps(float value) {
    args_.norm_eps = value;
    return *this;
  }
  // Added in f32 to the weights: 1 for Gemma's `1 + weight`.
  RopeAt &norm_weight_offset(float value) {
    args_.norm_weight_offset = value;
    return *this;
  }
  // Non-zero negates sin. On a gradient, that is the rotation's backward pass.
  RopeAt &inverse(bool value = true) {
    args_.inverse = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_rope;
  static constexpr auto kSolver = mxp_rope_solver;
  static constexpr auto kWorkspace = mxp_rope_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.x_strides[0], "args.x_strides[0]");
    binder_.store(args.x_strides[1], "args.x_strides[1]");
    binder_.store(args.tokens, "tokens");
    binder_.store(args.heads, "heads");
    binder_.store(args.head_dim, "head_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.table_stride, "args.table_stride");
    binder_.store(args.table_rows, "table_rows");
    binder_.store(args.width, "width");
    binder_.store(args.table_dtype, "table_dtype");
    binder_.store(args.k_strides[0], "args.k_strides[0]");
    binder_.store(args.k_strides[1], "args.k_strides[1]");
    binder_.store(args.k_heads, "k_heads");
    binder_.store(args.norm_width, "norm_width");
    binder_.store(args.norm_dtype, "norm_dtype");
    return call(&args);
  }
  mxp_rope_args args_ = detail::defaults(mxp_rope_args_init);
};

// Stores new tokens' keys and values in a paged cache, at `slots` or where `block_table` and `lengths` say.
//
// - `k`: `[...tokens, kv_heads, head_dim]`.
// - `v`: `[...tokens, kv_heads, value_dim]`.
// - `k_cache`: `[pages, kv_heads, page_size, head_dim]`.
// - `v_cache`: `[pages, kv_heads, page_size, value_dim]`.
class CacheWrite : public Operation<CacheWrite> {
 public:
  explicit CacheWrite(const ConstTensor &k, const ConstTensor &v, const Tensor &k_cache, const Tensor &v_cache) : Operation("mxp::CacheWrite") {
    binder_.bind(args_.k, k, "k", "dtype", "[...tokens, kv_heads, head_dim]",
                 {{"tokens", "args.k_strides[0]", detail::Axis::Merged, 1, 1, 0}, {"kv_heads", "args.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.v, v, "v", "dtype", "[...tokens, kv_heads, value_dim]",
                 {{"tokens", "args.v_strides[0]", detail::Axis::Merged, 1, 1, 0}, {"kv_heads", "args.v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(cache_.k, k_cache, "k_cache", "cache_dtype", "[pages, kv_heads, page_size, head_dim]",
                 {{"pages", "cache.k_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "cache.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"page_size", "cache.k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(cache_.v, v_cache, "v_cache", "cache_dtype", "[pages, kv_heads, page_size, value_dim]",
                 {{"pages", "cache.v_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "cache.v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"page_size", "cache.v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // f32 `[...1]`. In C: For FP8: what a stored value is to be multiplied by. NULL means 1.
  CacheWrite &k_scale(const ConstTensor &k_scale) {
    binder_.bind(cache_.k_scale, k_scale, "k_scale", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`.
  CacheWrite &v_scale(const ConstTensor &v_scale) {
    binder_.bind(cache_.v_scale, v_scale, "v_scale", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // i32 `[...tokens]`. In C: NULL, or each token's `page * page_size + slot`. The next six fields are then not used.
  CacheWrite &slots(const ConstTensor &slots) {
    binder_.bind(args_.slots, slots, "slots", "i32", "[...tokens]",
                 {{"tokens", "", detail::Axis::Merged, 1, 1, 0}});
    return *this;
  }
  // i32 `[sequences, table_pages]`. In C: `[sequences, table_pages]`: position p of sequence s is in page
  // `block_table[s][p / page_size]`.
  CacheWrite &block_table(const ConstTensor &block_table) {
    binder_.bind(args_.block_table, block_table, "block_table", "i32", "[sequences, table_pages]",
                 {{"sequences", "args.block_table_stride", detail::Axis::Plain, 1, 1, 0}, {"table_pages", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[sequences+1]`. In C: `sequences + 1` rising values, where each sequence's tokens start. NULL gives each
  // sequence one token.
  CacheWrite &cu_seqlens(const ConstTensor &cu_seqlens) {
    binder_.bind(args_.cu_seqlens, cu_seqlens, "cu_seqlens", "i32", "[sequences+1]",
                 {{"sequences", "", detail::Axis::Plain, 1, 1, 1}});
    return *this;
  }
  // i32 `[sequences]`. In C: Each sequence's length with these tokens, which are its last. With `cu_seqlens`, NULL
  // means that they are all of it.
  CacheWrite &lengths(const ConstTensor &lengths) {
    binder_.bind(args_.lengths, lengths, "lengths", "i32", "[sequences]",
                 {{"sequences", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The name of a solver to force.
  CacheWrite &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_cache_write;
  static constexpr auto kSolver = mxp_cache_write_solver;
  static constexpr auto kWorkspace = mxp_cache_write_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    auto cache = cache_;
    binder_.store(cache.dtype, "cache_dtype");
    binder_.store(cache.heads, "kv_heads");
    binder_.store(args.k_strides[0], "args.k_strides[0]");
    binder_.store(args.k_strides[1], "args.k_strides[1]");
    binder_.store(args.tokens, "tokens");
    binder_.store(cache.head_dim, "head_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.v_strides[0], "args.v_strides[0]");
    binder_.store(args.v_strides[1], "args.v_strides[1]");
    binder_.store(cache.value_dim, "value_dim");
    binder_.store(cache.k_strides[0], "cache.k_strides[0]");
    binder_.store(cache.k_strides[1], "cache.k_strides[1]");
    binder_.store(cache.k_strides[2], "cache.k_strides[2]");
    binder_.store(cache.pages, "pages");
    binder_.store(cache.page_size, "page_size");
    binder_.store(cache.v_strides[0], "cache.v_strides[0]");
    binder_.store(cache.v_strides[1], "cache.v_strides[1]");
    binder_.store(cache.v_strides[2], "cache.v_strides[2]");
    binder_.store(args.block_table_stride, "args.block_table_stride");
    binder_.store(args.sequences, "sequences");
    binder_.store(args.table_pages, "table_pages");
    args.cache = &cache;
    return call(&args);
  }
  mxp_cache_write_args args_ = detail::defaults(mxp_cache_write_args_init);
  mxp_kv_cache cache_ = detail::defaults(mxp_kv_cache_init);
};

// A cache write of keys alone, for values that are their first elements.
//
// - `k`: `[...tokens, kv_heads, head_dim]`.
// - `k_cache`: `[pages, kv_heads, page_size, head_dim]`.
class KeyCacheWrite : public Operation<KeyCacheWrite> {
 public:
  explicit KeyCacheWrite(const ConstTensor &k, const Tensor &k_cache) : Operation("mxp::KeyCacheWrite") {
    binder_.bind(args_.k, k, "k", "dtype", "[...tokens, kv_heads, head_dim]",
                 {{"tokens", "args.k_strides[0]", detail::Axis::Merged, 1, 1, 0}, {"kv_heads", "args.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(cache_.k, k_cache, "k_cache", "cache_dtype", "[pages, kv_heads, page_size, head_dim]",
                 {{"pages", "cache.k_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "cache.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"page_size", "cache.k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // f32 `[...1]`. In C: For FP8: what a stored value is to be multiplied by. NULL means 1.
  KeyCacheWrite &k_scale(const ConstTensor &k_scale) {
    binder_.bind(cache_.k_scale, k_scale, "k_scale", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // i32 `[...tokens]`. In C: NULL, or each token's `page * page_size + slot`. The next six fields are then not used.
  KeyCacheWrite &slots(const ConstTensor &slots) {
    binder_.bind(args_.slots, slots, "slots", "i32", "[...tokens]",
                 {{"tokens", "", detail::Axis::Merged, 1, 1, 0}});
    return *this;
  }
  // i32 `[sequences, table_pages]`. In C: `[sequences, table_pages]`: position p of sequence s is in page
  // `block_table[s][p / page_size]`.
  KeyCacheWrite &block_table(const ConstTensor &block_table) {
    binder_.bind(args_.block_table, block_table, "block_table", "i32", "[sequences, table_pages]",
                 {{"sequences", "args.block_table_stride", detail::Axis::Plain, 1, 1, 0}, {"table_pages", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[sequences+1]`. In C: `sequences + 1` rising values, where each sequence's tokens start. NULL gives each
  // sequence one token.
  KeyCacheWrite &cu_seqlens(const ConstTensor &cu_seqlens) {
    binder_.bind(args_.cu_seqlens, cu_seqlens, "cu_seqlens", "i32", "[sequences+1]",
                 {{"sequences", "", detail::Axis::Plain, 1, 1, 1}});
    return *this;
  }
  // i32 `[sequences]`. In C: Each sequence's length with these tokens, which are its last. With `cu_seqlens`, NULL
  // means that they are all of it.
  KeyCacheWrite &lengths(const ConstTensor &lengths) {
    binder_.bind(args_.lengths, lengths, "lengths", "i32", "[sequences]",
                 {{"sequences", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The name of a solver to force.
  KeyCacheWrite &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_cache_write;
  static constexpr auto kSolver = mxp_cache_write_solver;
  static constexpr auto kWorkspace = mxp_cache_write_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    auto cache = cache_;
    binder_.store(cache.dtype, "cache_dtype");
    binder_.store(cache.heads, "kv_heads");
    binder_.store(args.k_strides[0], "args.k_strides[0]");
    binder_.store(args.k_strides[1], "args.k_strides[1]");
    binder_.store(args.tokens, "tokens");
    binder_.store(cache.head_dim, "head_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(cache.k_strides[0], "cache.k_strides[0]");
    binder_.store(cache.k_strides[1], "cache.k_strides[1]");
    binder_.store(cache.k_strides[2], "cache.k_strides[2]");
    binder_.store(cache.pages, "pages");
    binder_.store(cache.page_size, "page_size");
    binder_.store(args.block_table_stride, "args.block_table_stride");
    binder_.store(args.sequences, "sequences");
    binder_.store(args.table_pages, "table_pages");
    args.cache = &cache;
    return call(&args);
  }
  mxp_cache_write_args args_ = detail::defaults(mxp_cache_write_args_init);
  mxp_kv_cache cache_ = detail::defaults(mxp_kv_cache_init);
};

// A cache write that also applies RoPE, and before it any QK-norm: to `q` in place, and to the keys on their way.
//
// - `q`: `[...tokens, q_heads, head_dim]`.
// - `k`: `[...tokens, kv_heads, head_dim]`.
// - `v`: `[...tokens, kv_heads, value_dim]`.
// - `k_cache`: `[pages, kv_heads, page_size, head_dim]`.
// - `v_cache`: `[pages, kv_heads, page_size, value_dim]`.
// - `cos`: `[table_rows, width/2]`.
// - `sin`: `[table_rows, width/2]`.
// - `positions`: i32 `[...tokens]`.
class RopeCacheWrite : public Operation<RopeCacheWrite> {
 public:
  explicit RopeCacheWrite(const Tensor &q, const ConstTensor &k, const ConstTensor &v, const Tensor &k_cache, const Tensor &v_cache, const ConstTensor &cos, const ConstTensor &sin, const ConstTensor &positions) : Operation("mxp::RopeCacheWrite") {
    binder_.bind(rope_.x, q, "q", "dtype", "[...tokens, q_heads, head_dim]",
                 {{"tokens", "rope.x_strides[0]", detail::Axis::Merged, 1, 1, 0}, {"q_heads", "rope.x_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.k, k, "k", "dtype", "[...tokens, kv_heads, head_dim]",
                 {{"tokens", "args.k_strides[0]", detail::Axis::Merged, 1, 1, 0}, {"kv_heads", "args.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.v, v, "v", "dtype", "[...tokens, kv_heads, value_dim]",
                 {{"tokens", "args.v_strides[0]", detail::Axis::Merged, 1, 1, 0}, {"kv_heads", "args.v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(cache_.k, k_cache, "k_cache", "cache_dtype", "[pages, kv_heads, page_size, head_dim]",
                 {{"pages", "cache.k_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "cache.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"page_size", "cache.k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(cache_.v, v_cache, "v_cache", "cache_dtype", "[pages, kv_heads, page_size, value_dim]",
                 {{"pages", "cache.v_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "cache.v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"page_size", "cache.v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(rope_.cos, cos, "cos", "table_dtype", "[table_rows, width/2]",
                 {{"table_rows", "rope.table_stride", detail::Axis::Plain, 1, 1, 0}, {"width", "", detail::Axis::Plain, 1, 2, 0}});
    binder_.bind(rope_.sin, sin, "sin", "table_dtype", "[table_rows, width/2]",
                 {{"table_rows", "rope.table_stride", detail::Axis::Plain, 1, 1, 0}, {"width", "", detail::Axis::Plain, 1, 2, 0}});
    binder_.bind(rope_.positions, positions, "positions", "i32", "[...tokens]",
                 {{"tokens", "", detail::Axis::Merged, 1, 1, 0}});
  }
  // f32 `[...1]`. In C: For FP8: what a stored value is to be multiplied by. NULL means 1.
  RopeCacheWrite &k_scale(const ConstTensor &k_scale) {
    binder_.bind(cache_.k_scale, k_scale, "k_scale", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // f32 `[...1]`.
  RopeCacheWrite &v_scale(const ConstTensor &v_scale) {
    binder_.bind(cache_.v_scale, v_scale, "v_scale", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // i32 `[...tokens]`. In C: NULL, or each token's `page * page_size + slot`. The next six fields are then not used.
  RopeCacheWrite &slots(const ConstTensor &slots) {
    binder_.bind(args_.slots, slots, "slots", "i32", "[...tokens]",
                 {{"tokens", "", detail::Axis::Merged, 1, 1, 0}});
    return *this;
  }
  // i32 `[sequences, table_pages]`. In C: `[sequences, table_pages]`: position p of sequence s is in page
  // `block_table[s][p / page_size]`.
  RopeCacheWrite &block_table(const ConstTensor &block_table) {
    binder_.bind(args_.block_table, block_table, "block_table", "i32", "[sequences, table_pages]",
                 {{"sequences", "args.block_table_stride", detail::Axis::Plain, 1, 1, 0}, {"table_pages", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[sequences+1]`. In C: `sequences + 1` rising values, where each sequence's tokens start. NULL gives each
  // sequence one token.
  RopeCacheWrite &cu_seqlens(const ConstTensor &cu_seqlens) {
    binder_.bind(args_.cu_seqlens, cu_seqlens, "cu_seqlens", "i32", "[sequences+1]",
                 {{"sequences", "", detail::Axis::Plain, 1, 1, 1}});
    return *this;
  }
  // i32 `[sequences]`. In C: Each sequence's length with these tokens, which are its last. With `cu_seqlens`, NULL
  // means that they are all of it.
  RopeCacheWrite &lengths(const ConstTensor &lengths) {
    binder_.bind(args_.lengths, lengths, "lengths", "i32", "[sequences]",
                 {{"sequences", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[norm_width]`. In C: NULL, or a weight with which each head of x is first normalized, as `mxp_rms_norm` does it,
  // and rounded.
  RopeCacheWrite &q_norm_weight(const ConstTensor &q_norm_weight) {
    binder_.bind(rope_.x_norm_weight, q_norm_weight, "q_norm_weight", "norm_dtype", "[norm_width]",
                 {{"norm_width", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[norm_width]`. In C: NULL, or the same for the heads of k, or for the keys of a cache write.
  RopeCacheWrite &k_norm_weight(const ConstTensor &k_norm_weight) {
    binder_.bind(rope_.k_norm_weight, k_norm_weight, "k_norm_weight", "norm_dtype", "[norm_width]",
                 {{"norm_width", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The name of a solver to force.
  RopeCacheWrite &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Non-zero pairs elements 2i and 2i + 1. Otherwise i pairs with `i + width / 2`.
  RopeCacheWrite &interleaved(bool value = true) {
    rope_.interleaved = value;
    return *this;
  }
  // Non-zero computes in f32 and rounds once. Otherwise each product and then the sum is rounded to x's type, as
  // transformers does.
  RopeCacheWrite &high_precision(bool value = true) {
    rope_.high_precision = value;
    return *this;
  }
  // The first element of a head that is rotated.
  RopeCacheWrite &offset(int64_t value) {
    rope_.offset = value;
    return *this;
  }
  // Added to the mean of the squares.
  RopeCacheWrite &norm_eps(float value) {
    rope_.norm_eps = value;
    return *this;
  }
  // Added in f32 to the weights: 1 for Gemma's `1 + weight`.
  RopeCacheWrite &norm_weight_offset(float value) {
    rope_.norm_weight_offset = value;
    return *this;
  }
  // Non-zero negates sin. On a gradient, that is the rotation's backward pass.
  RopeCacheWrite &inverse(bool value = true) {
    rope_.inverse = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_cache_write;
  static constexpr auto kSolver = mxp_cache_write_solver;
  static constexpr auto kWorkspace = mxp_cache_write_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    auto rope = rope_;
    auto cache = cache_;
    binder_.store(cache.dtype, "cache_dtype");
    binder_.store(cache.heads, "kv_heads");
    binder_.store(rope.heads, "q_heads");
    binder_.store(rope.x_strides[0], "rope.x_strides[0]");
    binder_.store(rope.x_strides[1], "rope.x_strides[1]");
    binder_.store(args.tokens, "tokens");
    binder_.store(rope.tokens, "tokens");
    binder_.store(rope.head_dim, "head_dim");
    binder_.store(cache.head_dim, "head_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(rope.dtype, "dtype");
    binder_.store(args.k_strides[0], "args.k_strides[0]");
    binder_.store(args.k_strides[1], "args.k_strides[1]");
    binder_.store(args.v_strides[0], "args.v_strides[0]");
    binder_.store(args.v_strides[1], "args.v_strides[1]");
    binder_.store(cache.value_dim, "value_dim");
    binder_.store(cache.k_strides[0], "cache.k_strides[0]");
    binder_.store(cache.k_strides[1], "cache.k_strides[1]");
    binder_.store(cache.k_strides[2], "cache.k_strides[2]");
    binder_.store(cache.pages, "pages");
    binder_.store(cache.page_size, "page_size");
    binder_.store(cache.v_strides[0], "cache.v_strides[0]");
    binder_.store(cache.v_strides[1], "cache.v_strides[1]");
    binder_.store(cache.v_strides[2], "cache.v_strides[2]");
    binder_.store(args.block_table_stride, "args.block_table_stride");
    binder_.store(args.sequences, "sequences");
    binder_.store(args.table_pages, "table_pages");
    binder_.store(rope.table_stride, "rope.table_stride");
    binder_.store(rope.table_rows, "table_rows");
    binder_.store(rope.width, "width");
    binder_.store(rope.table_dtype, "table_dtype");
    binder_.store(rope.norm_width, "norm_width");
    binder_.store(rope.norm_dtype, "norm_dtype");
    args.rope = &rope;
    args.cache = &cache;
    return call(&args);
  }
  mxp_cache_write_args args_ = detail::defaults(mxp_cache_write_args_init);
  mxp_rope_args rope_ = detail::defaults(mxp_rope_args_init);
  mxp_kv_cache cache_ = detail::defaults(mxp_kv_cache_init);
};

// A cache write of keys alone that also applies RoPE, and before it any norm: to the keys, and to `q` in place.
//
// - `k`: `[...tokens, kv_heads, head_dim]`.
// - `k_cache`: `[pages, kv_heads, page_size, head_dim]`.
// - `cos`: `[table_rows, width/2]`.
// - `sin`: `[table_rows, width/2]`.
// - `positions`: i32 `[...tokens]`.
class RopeKeyCacheWrite : public Operation<RopeKeyCacheWrite> {
 public:
  explicit RopeKeyCacheWrite(const ConstTensor &k, const Tensor &k_cache, const ConstTensor &cos, const ConstTensor &sin, const ConstTensor &positions) : Operation("mxp::RopeKeyCacheWrite") {
    binder_.bind(args_.k, k, "k", "dtype", "[...tokens, kv_heads, head_dim]",
                 {{"tokens", "args.k_strides[0]", detail::Axis::Merged, 1, 1, 0}, {"kv_heads", "args.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(cache_.k, k_cache, "k_cache", "cache_dtype", "[pages, kv_heads, page_size, head_dim]",
                 {{"pages", "cache.k_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"kv_heads", "cache.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"page_size", "cache.k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(rope_.cos, cos, "cos", "table_dtype", "[table_rows, width/2]",
                 {{"table_rows", "rope.table_stride", detail::Axis::Plain, 1, 1, 0}, {"width", "", detail::Axis::Plain, 1, 2, 0}});
    binder_.bind(rope_.sin, sin, "sin", "table_dtype", "[table_rows, width/2]",
                 {{"table_rows", "rope.table_stride", detail::Axis::Plain, 1, 1, 0}, {"width", "", detail::Axis::Plain, 1, 2, 0}});
    binder_.bind(rope_.positions, positions, "positions", "i32", "[...tokens]",
                 {{"tokens", "", detail::Axis::Merged, 1, 1, 0}});
  }
  // f32 `[...1]`. In C: For FP8: what a stored value is to be multiplied by. NULL means 1.
  RopeKeyCacheWrite &k_scale(const ConstTensor &k_scale) {
    binder_.bind(cache_.k_scale, k_scale, "k_scale", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // i32 `[...tokens]`. In C: NULL, or each token's `page * page_size + slot`. The next six fields are then not used.
  RopeKeyCacheWrite &slots(const ConstTensor &slots) {
    binder_.bind(args_.slots, slots, "slots", "i32", "[...tokens]",
                 {{"tokens", "", detail::Axis::Merged, 1, 1, 0}});
    return *this;
  }
  // i32 `[sequences, table_pages]`. In C: `[sequences, table_pages]`: position p of sequence s is in page
  // `block_table[s][p / page_size]`.
  RopeKeyCacheWrite &block_table(const ConstTensor &block_table) {
    binder_.bind(args_.block_table, block_table, "block_table", "i32", "[sequences, table_pages]",
                 {{"sequences", "args.block_table_stride", detail::Axis::Plain, 1, 1, 0}, {"table_pages", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[sequences+1]`. In C: `sequences + 1` rising values, where each sequence's tokens start. NULL gives each
  // sequence one token.
  RopeKeyCacheWrite &cu_seqlens(const ConstTensor &cu_seqlens) {
    binder_.bind(args_.cu_seqlens, cu_seqlens, "cu_seqlens", "i32", "[sequences+1]",
                 {{"sequences", "", detail::Axis::Plain, 1, 1, 1}});
    return *this;
  }
  // i32 `[sequences]`. In C: Each sequence's length with these tokens, which are its last. With `cu_seqlens`, NULL
  // means that they are all of it.
  RopeKeyCacheWrite &lengths(const ConstTensor &lengths) {
    binder_.bind(args_.lengths, lengths, "lengths", "i32", "[sequences]",
                 {{"sequences", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[...tokens, q_heads, head_dim]`. In C: `[tokens, heads, head_dim]`, with the strides of the token and the head.
  RopeKeyCacheWrite &q(const Tensor &q) {
    binder_.bind(rope_.x, q, "q", "dtype", "[...tokens, q_heads, head_dim]",
                 {{"tokens", "rope.x_strides[0]", detail::Axis::Merged, 1, 1, 0}, {"q_heads", "rope.x_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[norm_width]`. In C: NULL, or a weight with which each head of x is first normalized, as `mxp_rms_norm` does it,
  // and rounded.
  RopeKeyCacheWrite &q_norm_weight(const ConstTensor &q_norm_weight) {
    binder_.bind(rope_.x_norm_weight, q_norm_weight, "q_norm_weight", "norm_dtype", "[norm_width]",
                 {{"norm_width", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[norm_width]`. In C: NULL, or the same for the heads of k, or for the keys of a cache write.
  RopeKeyCacheWrite &k_norm_weight(const ConstTensor &k_norm_weight) {
    binder_.bind(rope_.k_norm_weight, k_norm_weight, "k_norm_weight", "norm_dtype", "[norm_width]",
                 {{"norm_width", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The name of a solver to force.
  RopeKeyCacheWrite &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // Non-zero pairs elements 2i and 2i + 1. Otherwise i pairs with `i + width / 2`.
  RopeKeyCacheWrite &interleaved(bool value = true) {
    rope_.interleaved = value;
    return *this;
  }
  // Non-zero computes in f32 and rounds once. Otherwise each product and then the sum is rounded to x's type, as
  // transformers does.
  RopeKeyCacheWrite &high_precision(bool value = true) {
    rope_.high_precision = value;
    return *this;
  }
  // The first element of a head that is rotated.
  RopeKeyCacheWrite &offset(int64_t value) {
    rope_.offset = value;
    return *this;
  }
  // Added to the mean of the squares.
  RopeKeyCacheWrite &norm_eps(float value) {
    rope_.norm_eps = value;
    return *this;
  }
  // Added in f32 to the weights: 1 for Gemma's `1 + weight`.
  RopeKeyCacheWrite &norm_weight_offset(float value) {
    rope_.norm_weight_offset = value;
    return *this;
  }
  // Non-zero negates sin. On a gradient, that is the rotation's backward pass.
  RopeKeyCacheWrite &inverse(bool value = true) {
    rope_.inverse = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_cache_write;
  static constexpr auto kSolver = mxp_cache_write_solver;
  static constexpr auto kWorkspace = mxp_cache_write_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    auto cache = cache_;
    auto rope = rope_;
    binder_.store(cache.dtype, "cache_dtype");
    binder_.store(cache.heads, "kv_heads");
    binder_.store(rope.heads, "q_heads");
    binder_.store(args.k_strides[0], "args.k_strides[0]");
    binder_.store(args.k_strides[1], "args.k_strides[1]");
    binder_.store(args.tokens, "tokens");
    binder_.store(rope.tokens, "tokens");
    binder_.store(cache.head_dim, "head_dim");
    binder_.store(rope.head_dim, "head_dim");
    binder_.store(args.dtype, "dtype");
    binder_.store(rope.dtype, "dtype");
    binder_.store(cache.k_strides[0], "cache.k_strides[0]");
    binder_.store(cache.k_strides[1], "cache.k_strides[1]");
    binder_.store(cache.k_strides[2], "cache.k_strides[2]");
    binder_.store(cache.pages, "pages");
    binder_.store(cache.page_size, "page_size");
    binder_.store(args.block_table_stride, "args.block_table_stride");
    binder_.store(args.sequences, "sequences");
    binder_.store(args.table_pages, "table_pages");
    binder_.store(rope.x_strides[0], "rope.x_strides[0]");
    binder_.store(rope.x_strides[1], "rope.x_strides[1]");
    binder_.store(rope.table_stride, "rope.table_stride");
    binder_.store(rope.table_rows, "table_rows");
    binder_.store(rope.width, "width");
    binder_.store(rope.table_dtype, "table_dtype");
    binder_.store(rope.norm_width, "norm_width");
    binder_.store(rope.norm_dtype, "norm_dtype");
    args.cache = &cache;
    args.rope = &rope;
    return call(&args);
  }
  mxp_cache_write_args args_ = detail::defaults(mxp_cache_write_args_init);
  mxp_kv_cache cache_ = detail::defaults(mxp_kv_cache_init);
  mxp_rope_args rope_ = detail::defaults(mxp_rope_args_init);
};

// Copies pages or slots within a paged cache, bit for bit.
//
// - `k_cache`: `[pages, heads, page_size, head_dim]`.
// - `sources`: i32 `[...sequences, copies]`.
// - `destinations`: i32 `[...sequences, copies]`.
class CacheCopy : public Operation<CacheCopy> {
 public:
  explicit CacheCopy(const Tensor &k_cache, const ConstTensor &sources, const ConstTensor &destinations) : Operation("mxp::CacheCopy") {
    binder_.bind(cache_.k, k_cache, "k_cache", "dtype", "[pages, heads, page_size, head_dim]",
                 {{"pages", "cache.k_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"heads", "cache.k_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"page_size", "cache.k_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"head_dim", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.sources, sources, "sources", "i32", "[...sequences, copies]",
                 {{"sequences", "", detail::Axis::Merged, 1, 1, 0}, {"copies", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.destinations, destinations, "destinations", "i32", "[...sequences, copies]",
                 {{"sequences", "", detail::Axis::Merged, 1, 1, 0}, {"copies", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // `[pages, heads, page_size, value_dim]`.
  CacheCopy &v_cache(const Tensor &v_cache) {
    binder_.bind(cache_.v, v_cache, "v_cache", "dtype", "[pages, heads, page_size, value_dim]",
                 {{"pages", "cache.v_strides[0]", detail::Axis::Plain, 1, 1, 0}, {"heads", "cache.v_strides[1]", detail::Axis::Plain, 1, 1, 0}, {"page_size", "cache.v_strides[2]", detail::Axis::Plain, 1, 1, 0}, {"value_dim", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // Non-zero copies pages, and not slots.
  CacheCopy &whole_pages(bool value = true) {
    args_.whole_pages = value;
    return *this;
  }
  // The name of a solver to force.
  CacheCopy &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_cache_copy;
  static constexpr auto kSolver = mxp_cache_copy_solver;
  static constexpr auto kWorkspace = mxp_cache_copy_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    auto cache = cache_;
    binder_.store(cache.k_strides[0], "cache.k_strides[0]");
    binder_.store(cache.k_strides[1], "cache.k_strides[1]");
    binder_.store(cache.k_strides[2], "cache.k_strides[2]");
    binder_.store(cache.pages, "pages");
    binder_.store(cache.heads, "heads");
    binder_.store(cache.page_size, "page_size");
    binder_.store(cache.head_dim, "head_dim");
    binder_.store(cache.dtype, "dtype");
    binder_.store(args.sequences, "sequences");
    binder_.store(args.copies, "copies");
    binder_.store(cache.v_strides[0], "cache.v_strides[0]");
    binder_.store(cache.v_strides[1], "cache.v_strides[1]");
    binder_.store(cache.v_strides[2], "cache.v_strides[2]");
    binder_.store(cache.value_dim, "value_dim");
    args.cache = &cache;
    return call(&args);
  }
  mxp_cache_copy_args args_ = detail::defaults(mxp_cache_copy_args_init);
  mxp_kv_cache cache_ = detail::defaults(mxp_kv_cache_init);
};

// Finds each row's largest value and its index, as for greedy decoding. No output may overlap anything.
//
// - `x`: `[...rows, cols]`.
// - `indices`: i32 `[...rows]`.
class Argmax : public Operation<Argmax> {
 public:
  explicit Argmax(const ConstTensor &x, const Tensor &indices) : Operation("mxp::Argmax") {
    binder_.bind(args_.x, x, "x", "dtype", "[...rows, cols]",
                 {{"rows", "args.x_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.indices, indices, "indices", "i32", "[...rows]",
                 {{"rows", "", detail::Axis::Merged, 1, 1, 0}});
  }
  // `[...rows]`. In C: In x's type. May be NULL.
  Argmax &values(const Tensor &values) {
    binder_.bind(args_.values, values, "values", "dtype", "[...rows]",
                 {{"rows", "", detail::Axis::Merged, 1, 1, 0}});
    return *this;
  }
  // The name of a solver to force.
  Argmax &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_argmax;
  static constexpr auto kSolver = mxp_argmax_solver;
  static constexpr auto kWorkspace = mxp_argmax_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.x_stride, "args.x_stride");
    binder_.store(args.rows, "rows");
    binder_.store(args.cols, "cols");
    binder_.store(args.dtype, "dtype");
    return call(&args);
  }
  mxp_argmax_args args_ = detail::defaults(mxp_argmax_args_init);
};

// Chooses each token's top k experts from a router's logits, and gives their weights. It can also sort the choices by
// expert. No output may overlap anything.
//
// - `logits`: `[...tokens, experts]`.
// - `choices`: i32 `[...tokens, k]`.
// - `weights`: f32 `[...tokens, k]`.
class Route : public Operation<Route> {
 public:
  explicit Route(const ConstTensor &logits, const Tensor &choices, const Tensor &weights) : Operation("mxp::Route") {
    binder_.bind(args_.logits, logits, "logits", "dtype", "[...tokens, experts]",
                 {{"tokens", "args.logits_stride", detail::Axis::Merged, 1, 1, 0}, {"experts", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.choices, choices, "choices", "i32", "[...tokens, k]",
                 {{"tokens", "", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.weights, weights, "weights", "f32", "[...tokens, k]",
                 {{"tokens", "", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // f32 `[experts]`. In C: NULL, or for each expert what is added to its score for the choice. It never enters the
  // weights.
  Route &selection_bias(const ConstTensor &selection_bias) {
    binder_.bind(args_.selection_bias, selection_bias, "selection_bias", "f32", "[experts]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[experts]`. In C: NULL, or as `mxp_expert_sort` would write it from `choices`.
  Route &row_ends(const Tensor &row_ends) {
    binder_.bind(args_.row_ends, row_ends, "row_ends", "i32", "[experts]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[...tokens, k]`. In C: NULL, or as `mxp_expert_sort` would write it.
  Route &row_pairs(const Tensor &row_pairs) {
    binder_.bind(args_.row_pairs, row_pairs, "row_pairs", "i32", "[...tokens, k]",
                 {{"tokens", "", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[...tokens, k]`. In C: NULL, or as `mxp_expert_sort` would write it.
  Route &row_tokens(const Tensor &row_tokens) {
    binder_.bind(args_.row_tokens, row_tokens, "row_tokens", "i32", "[...tokens, k]",
                 {{"tokens", "", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[...tokens, k]`. In C: NULL, or as `mxp_expert_sort` would write it.
  Route &pair_rows(const Tensor &pair_rows) {
    binder_.bind(args_.pair_rows, pair_rows, "pair_rows", "i32", "[...tokens, k]",
                 {{"tokens", "", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The struct's `scoring`.
  Route &scoring(Scoring value) {
    args_.scoring = mxp_scoring(value);
    return *this;
  }
  // Non-zero makes each token's weights add up to 1.
  Route &renormalize(bool value = true) {
    args_.renormalize = value;
    return *this;
  }
  // The name of a solver to force.
  Route &solver(const char *value) {
    args_.solver = value;
    return *this;
  }
  // 0, or the number of equal runs that the experts form, at most 32.
  Route &groups(int64_t value) {
    args_.groups = value;
    return *this;
  }
  // The number of groups, the best ones, from which a token chooses. It is 0 if `groups` is.
  Route &top_groups(int64_t value) {
    args_.top_groups = value;
    return *this;
  }
  // A group ranks by the sum of this many of its best biased scores: 2 as in DeepSeek-V3, or 1. 0 means 2.
  Route &group_terms(int32_t value) {
    args_.group_terms = value;
    return *this;
  }
  // Multiplies the weights, last. 0 means 1.
  Route &scale(float value) {
    args_.scale = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_route;
  static constexpr auto kSolver = mxp_route_solver;
  static constexpr auto kWorkspace = mxp_route_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.logits_stride, "args.logits_stride");
    binder_.store(args.tokens, "tokens");
    binder_.store(args.experts, "experts");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.k, "k");
    return call(&args);
  }
  mxp_route_args args_ = detail::defaults(mxp_route_args_init);
};

// Sorts the tokens' choices by expert, so that each expert's rows are adjacent, and gives the maps between tokens and
// rows. No output may overlap anything.
//
// - `choices`: i32 `[...tokens, k]`.
// - `row_ends`: i32 `[experts]`.
// - `row_tokens`: i32 `[...tokens, k]`.
// - `pair_rows`: i32 `[...tokens, k]`.
class ExpertSort : public Operation<ExpertSort> {
 public:
  explicit ExpertSort(const ConstTensor &choices, const Tensor &row_ends, const Tensor &row_tokens, const Tensor &pair_rows) : Operation("mxp::ExpertSort") {
    binder_.bind(args_.choices, choices, "choices", "i32", "[...tokens, k]",
                 {{"tokens", "", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.row_ends, row_ends, "row_ends", "i32", "[experts]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.row_tokens, row_tokens, "row_tokens", "i32", "[...tokens, k]",
                 {{"tokens", "", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.pair_rows, pair_rows, "pair_rows", "i32", "[...tokens, k]",
                 {{"tokens", "", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // i32 `[...tokens, k]`. In C: For each row: its pair, `token * k + choice`.
  ExpertSort &row_pairs(const Tensor &row_pairs) {
    binder_.bind(args_.row_pairs, row_pairs, "row_pairs", "i32", "[...tokens, k]",
                 {{"tokens", "", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The name of a solver to force.
  ExpertSort &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_expert_sort;
  static constexpr auto kSolver = mxp_expert_sort_solver;
  static constexpr auto kWorkspace = mxp_expert_sort_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.tokens, "tokens");
    binder_.store(args.k, "k");
    binder_.store(args.experts, "experts");
    return call(&args);
  }
  mxp_expert_sort_args args_ = detail::defaults(mxp_expert_sort_args_init);
};

// Adds up the rows that each token's experts gave, each times its routing weight. `out` may be `addend`; it may overlap
// nothing else.
//
// - `x`: `[...rows, cols]`.
// - `pair_rows`: i32 `[...tokens, k]`.
// - `out`: `[...tokens, cols]`.
class Combine : public Operation<Combine> {
 public:
  explicit Combine(const ConstTensor &x, const ConstTensor &pair_rows, const Tensor &out) : Operation("mxp::Combine") {
    binder_.bind(args_.x, x, "x", "dtype", "[...rows, cols]",
                 {{"rows", "args.x_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.pair_rows, pair_rows, "pair_rows", "i32", "[...tokens, k]",
                 {{"tokens", "", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.out, out, "out", "dtype", "[...tokens, cols]",
                 {{"tokens", "args.out_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // f32 `[...tokens, k]`. In C: NULL means ones.
  Combine &weights(const ConstTensor &weights) {
    binder_.bind(args_.weights, weights, "weights", "f32", "[...tokens, k]",
                 {{"tokens", "", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // `[...tokens, cols]`. In C: NULL, or a row for each token that is added to its sum before the rounding.
  Combine &addend(const ConstTensor &addend) {
    binder_.bind(args_.addend, addend, "addend", "dtype", "[...tokens, cols]",
                 {{"tokens", "args.addend_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The name of a solver to force.
  Combine &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_combine;
  static constexpr auto kSolver = mxp_combine_solver;
  static constexpr auto kWorkspace = mxp_combine_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.x_stride, "args.x_stride");
    binder_.store(args.rows, "rows");
    binder_.store(args.cols, "cols");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.tokens, "tokens");
    binder_.store(args.k, "k");
    binder_.store(args.out_stride, "args.out_stride");
    binder_.store(args.addend_stride, "args.addend_stride");
    return call(&args);
  }
  mxp_combine_args args_ = detail::defaults(mxp_combine_args_init);
};

// Draws each row's next token from its logits, under its own penalties, temperature, top-k, top-p and min-p.
//
// - `logits`: `[rows, vocab]`.
// - `tokens`: i32 `[rows]`.
class Sample : public Operation<Sample> {
 public:
  explicit Sample(const ConstTensor &logits, const Tensor &tokens) : Operation("mxp::Sample") {
    binder_.bind(args_.logits, logits, "logits", "dtype", "[rows, vocab]",
                 {{"rows", "args.logits_stride", detail::Axis::Plain, 1, 1, 0}, {"vocab", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.tokens, tokens, "tokens", "i32", "[rows]",
                 {{"rows", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // f32 `[rows]`. In C: NULL, or for each position its token's log-probability under the soft-capped logits.
  Sample &logprobs(const Tensor &logprobs) {
    binder_.bind(args_.logprobs, logprobs, "logprobs", "f32", "[rows]",
                 {{"rows", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[rows, vocab]`. In C: NULL, or `vocab` for each position: the distribution after every setting, as a drafter
  // gives it to `draft_probs`.
  Sample &probs(const Tensor &probs) {
    binder_.bind(args_.probs, probs, "probs", "f32", "[rows, vocab]",
                 {{"rows", "args.probs_stride", detail::Axis::Plain, 1, 1, 0}, {"vocab", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[rows, vocab/32]`. In C: `ceil(vocab / 32)` words for each position. Token i is allowed if bit `i % 32` of
  // word `i / 32` is set.
  Sample &mask(const ConstTensor &mask) {
    binder_.bind(args_.mask, mask, "mask", "i32", "[rows, vocab/32]",
                 {{"rows", "args.mask_stride", detail::Axis::Plain, 1, 1, 0}, {"vocab", "", detail::Axis::Plain, 1, 32, 0}});
    return *this;
  }
  // i32 `[rows]`. In C: For each row: the slot that has its settings. One outside `slot_count` gives -1. NULL gives row
  // i slot i.
  Sample &slots(const ConstTensor &slots) {
    binder_.bind(args_.slots, slots, "slots", "i32", "[rows]",
                 {{"rows", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slot_count]`. In C: A logit z becomes `soft_cap * tanh(z / soft_cap)`. 0 is off.
  Sample &soft_cap(const ConstTensor &soft_cap) {
    binder_.bind(args_.soft_cap, soft_cap, "soft_cap", "f32", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slot_count, vocab]`. In C: `vocab` for each slot, added to the logits.
  Sample &bias(const ConstTensor &bias) {
    binder_.bind(args_.bias, bias, "bias", "f32", "[slot_count, vocab]",
                 {{"slot_count", "args.bias_stride", detail::Axis::Plain, 1, 1, 0}, {"vocab", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[slot_count, vocab]`. In C: `vocab` for each slot: how often the output has the token, or -1 if only the
  // prompt has it. The penalties need it.
  Sample &counts(const Tensor &counts) {
    binder_.bind(args_.counts, counts, "counts", "i32", "[slot_count, vocab]",
                 {{"slot_count", "args.counts_stride", detail::Axis::Plain, 1, 1, 0}, {"vocab", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slot_count]`. In C: Divides the positive logits of the tokens whose count is not 0, and multiplies their
  // negative ones. 1 or 0 is off.
  Sample &repetition_penalty(const ConstTensor &repetition_penalty) {
    binder_.bind(args_.repetition_penalty, repetition_penalty, "repetition_penalty", "f32", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slot_count]`. In C: Is subtracted for each time that the output has the token.
  Sample &frequency_penalty(const ConstTensor &frequency_penalty) {
    binder_.bind(args_.frequency_penalty, frequency_penalty, "frequency_penalty", "f32", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slot_count]`. In C: Is subtracted once if the output has the token.
  Sample &presence_penalty(const ConstTensor &presence_penalty) {
    binder_.bind(args_.presence_penalty, presence_penalty, "presence_penalty", "f32", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slot_count]`. In C: Divides the logits. Below 1e-5 the row is greedy: it takes the first of its largest
  // logits.
  Sample &temperature(const ConstTensor &temperature) {
    binder_.bind(args_.temperature, temperature, "temperature", "f32", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[slot_count]`. In C: Keeps the k largest logits, and all that equal the last. 0 or less is off.
  Sample &top_k(const ConstTensor &top_k) {
    binder_.bind(args_.top_k, top_k, "top_k", "i32", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slot_count]`. In C: Keeps a token if the likelier ones hold less than p of what top-k left. 1 or more is off.
  Sample &top_p(const ConstTensor &top_p) {
    binder_.bind(args_.top_p, top_p, "top_p", "f32", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slot_count]`. In C: Keeps the tokens that have at least this share of the likeliest one's probability. 0 is
  // off.
  Sample &min_p(const ConstTensor &min_p) {
    binder_.bind(args_.min_p, min_p, "min_p", "f32", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // u64 `[slot_count]`. In C: Philox's key. NULL means 0.
  Sample &seeds(const ConstTensor &seeds) {
    binder_.bind(args_.seeds, seeds, "seeds", "u64", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // u64 `[slot_count]`. In C: Half of Philox's counter. Each draw under one seed needs its own, and position j takes
  // `offset + j`. NULL means 0.
  Sample &offsets(const Tensor &offsets) {
    binder_.bind(args_.offsets, offsets, "offsets", "u64", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // Non-zero adds the number of a row's tokens to its entry in `offsets`, and counts them in `counts`, so that the next
  // step is the same call. No two rows may then share a slot.
  Sample &advance(bool value = true) {
    args_.advance = value;
    return *this;
  }
  // Non-zero takes `logprobs` from the distribution that was drawn from, after every setting.
  Sample &processed_logprobs(bool value = true) {
    args_.processed_logprobs = value;
    return *this;
  }
  // The name of a solver to force.
  Sample &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_sample;
  static constexpr auto kSolver = mxp_sample_solver;
  static constexpr auto kWorkspace = mxp_sample_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.logits_stride, "args.logits_stride");
    binder_.store(args.rows, "rows");
    binder_.store(args.vocab, "vocab");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.probs_stride, "args.probs_stride");
    binder_.store(args.mask_stride, "args.mask_stride");
    binder_.store(args.slot_count, "slot_count");
    binder_.store(args.bias_stride, "args.bias_stride");
    binder_.store(args.counts_stride, "args.counts_stride");
    return call(&args);
  }
  mxp_sample_args args_ = detail::defaults(mxp_sample_args_init);
};

// Accepts each row's first drafts and draws one token more, so that the tokens follow the distribution of the logits.
//
// - `logits`: `[rows, drafts+1, vocab]`.
// - `draft_tokens`: i32 `[rows, drafts]`.
// - `tokens`: i32 `[rows, drafts+1]`.
// - `accepted`: i32 `[rows]`.
class VerifyDrafts : public Operation<VerifyDrafts> {
 public:
  explicit VerifyDrafts(const ConstTensor &logits, const ConstTensor &draft_tokens, const Tensor &tokens, const Tensor &accepted) : Operation("mxp::VerifyDrafts") {
    binder_.bind(args_.logits, logits, "logits", "dtype", "[rows, drafts+1, vocab]",
                 {{"rows", "", detail::Axis::Plain, 1, 1, 0}, {"drafts", "", detail::Axis::Plain, 1, 1, 1}, {"vocab", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.draft_tokens, draft_tokens, "draft_tokens", "i32", "[rows, drafts]",
                 {{"rows", "", detail::Axis::Plain, 1, 1, 0}, {"drafts", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.tokens, tokens, "tokens", "i32", "[rows, drafts+1]",
                 {{"rows", "", detail::Axis::Plain, 1, 1, 0}, {"drafts", "", detail::Axis::Plain, 1, 1, 1}});
    binder_.bind(args_.accepted, accepted, "accepted", "i32", "[rows]",
                 {{"rows", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // f32 `[rows, drafts, vocab]`. In C: `vocab` for each draft: the distribution that it was drawn from, under another
  // seed. NULL means that it was certain.
  VerifyDrafts &draft_probs(const ConstTensor &draft_probs) {
    binder_.bind(args_.draft_probs, draft_probs, "draft_probs", "f32", "[rows, drafts, vocab]",
                 {{"rows", "", detail::Axis::Plain, 1, 1, 0}, {"drafts", "", detail::Axis::Plain, 1, 1, 0}, {"vocab", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[rows, drafts+1]`. In C: NULL, or for each position its token's log-probability under the soft-capped logits.
  VerifyDrafts &logprobs(const Tensor &logprobs) {
    binder_.bind(args_.logprobs, logprobs, "logprobs", "f32", "[rows, drafts+1]",
                 {{"rows", "", detail::Axis::Plain, 1, 1, 0}, {"drafts", "", detail::Axis::Plain, 1, 1, 1}});
    return *this;
  }
  // i32 `[rows, drafts+1, vocab/32]`. In C: `ceil(vocab / 32)` words for each position. Token i is allowed if bit
  // `i % 32` of word `i / 32` is set.
  VerifyDrafts &mask(const ConstTensor &mask) {
    binder_.bind(args_.mask, mask, "mask", "i32", "[rows, drafts+1, vocab/32]",
                 {{"rows", "", detail::Axis::Plain, 1, 1, 0}, {"drafts", "args.mask_stride", detail::Axis::Plain, 1, 1, 1}, {"vocab", "", detail::Axis::Plain, 1, 32, 0}});
    return *this;
  }
  // i32 `[rows]`. In C: For each row: the slot that has its settings. One outside `slot_count` gives -1. NULL gives row
  // i slot i.
  VerifyDrafts &slots(const ConstTensor &slots) {
    binder_.bind(args_.slots, slots, "slots", "i32", "[rows]",
                 {{"rows", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slot_count]`. In C: A logit z becomes `soft_cap * tanh(z / soft_cap)`. 0 is off.
  VerifyDrafts &soft_cap(const ConstTensor &soft_cap) {
    binder_.bind(args_.soft_cap, soft_cap, "soft_cap", "f32", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slot_count, vocab]`. In C: `vocab` for each slot, added to the logits.
  VerifyDrafts &bias(const ConstTensor &bias) {
    binder_.bind(args_.bias, bias, "bias", "f32", "[slot_count, vocab]",
                 {{"slot_count", "args.bias_stride", detail::Axis::Plain, 1, 1, 0}, {"vocab", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[slot_count, vocab]`. In C: `vocab` for each slot: how often the output has the token, or -1 if only the
  // prompt has it. The penalties need it.
  VerifyDrafts &counts(const Tensor &counts) {
    binder_.bind(args_.counts, counts, "counts", "i32", "[slot_count, vocab]",
                 {{"slot_count", "args.counts_stride", detail::Axis::Plain, 1, 1, 0}, {"vocab", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slot_count]`. In C: Divides the positive logits of the tokens whose count is not 0, and multiplies their
  // negative ones. 1 or 0 is off.
  VerifyDrafts &repetition_penalty(const ConstTensor &repetition_penalty) {
    binder_.bind(args_.repetition_penalty, repetition_penalty, "repetition_penalty", "f32", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slot_count]`. In C: Is subtracted for each time that the output has the token.
  VerifyDrafts &frequency_penalty(const ConstTensor &frequency_penalty) {
    binder_.bind(args_.frequency_penalty, frequency_penalty, "frequency_penalty", "f32", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slot_count]`. In C: Is subtracted once if the output has the token.
  VerifyDrafts &presence_penalty(const ConstTensor &presence_penalty) {
    binder_.bind(args_.presence_penalty, presence_penalty, "presence_penalty", "f32", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slot_count]`. In C: Divides the logits. Below 1e-5 the row is greedy: it takes the first of its largest
  // logits.
  VerifyDrafts &temperature(const ConstTensor &temperature) {
    binder_.bind(args_.temperature, temperature, "temperature", "f32", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // i32 `[slot_count]`. In C: Keeps the k largest logits, and all that equal the last. 0 or less is off.
  VerifyDrafts &top_k(const ConstTensor &top_k) {
    binder_.bind(args_.top_k, top_k, "top_k", "i32", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slot_count]`. In C: Keeps a token if the likelier ones hold less than p of what top-k left. 1 or more is off.
  VerifyDrafts &top_p(const ConstTensor &top_p) {
    binder_.bind(args_.top_p, top_p, "top_p", "f32", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[slot_count]`. In C: Keeps the tokens that have at least this share of the likeliest one's probability. 0 is
  // off.
  VerifyDrafts &min_p(const ConstTensor &min_p) {
    binder_.bind(args_.min_p, min_p, "min_p", "f32", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // u64 `[slot_count]`. In C: Philox's key. NULL means 0.
  VerifyDrafts &seeds(const ConstTensor &seeds) {
    binder_.bind(args_.seeds, seeds, "seeds", "u64", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // u64 `[slot_count]`. In C: Half of Philox's counter. Each draw under one seed needs its own, and position j takes
  // `offset + j`. NULL means 0.
  VerifyDrafts &offsets(const Tensor &offsets) {
    binder_.bind(args_.offsets, offsets, "offsets", "u64", "[slot_count]",
                 {{"slot_count", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // Non-zero adds the number of a row's tokens to its entry in `offsets`, and counts them in `counts`, so that the next
  // step is the same call. No two rows may then share a slot.
  VerifyDrafts &advance(bool value = true) {
    args_.advance = value;
    return *this;
  }
  // Non-zero takes `logprobs` from the distribution that was drawn from, after every setting.
  VerifyDrafts &processed_logprobs(bool value = true) {
    args_.processed_logprobs = value;
    return *this;
  }
  // The name of a solver to force.
  VerifyDrafts &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_sample;
  static constexpr auto kSolver = mxp_sample_solver;
  static constexpr auto kWorkspace = mxp_sample_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.logits_stride, "vocab");
    binder_.store(args.draft_probs_stride, "vocab");
    binder_.store(args.rows, "rows");
    binder_.store(args.drafts, "drafts");
    binder_.store(args.vocab, "vocab");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.mask_stride, "args.mask_stride");
    binder_.store(args.slot_count, "slot_count");
    binder_.store(args.bias_stride, "args.bias_stride");
    binder_.store(args.counts_stride, "args.counts_stride");
    return call(&args);
  }
  mxp_sample_args args_ = detail::defaults(mxp_sample_args_init);
};

// Finds the k largest values of each row of a vocabulary's length, with their indices and log-probabilities. No output
// may overlap anything.
//
// - `x`: `[...rows, cols]`.
// - `indices`: i32 `[...rows, k]`.
// - `values`: `[...rows, k]`.
class TopK : public Operation<TopK> {
 public:
  explicit TopK(const ConstTensor &x, const Tensor &indices, const Tensor &values) : Operation("mxp::TopK") {
    binder_.bind(args_.x, x, "x", "dtype", "[...rows, cols]",
                 {{"rows", "args.x_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.indices, indices, "indices", "i32", "[...rows, k]",
                 {{"rows", "", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.values, values, "values", "dtype", "[...rows, k]",
                 {{"rows", "", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // f32 `[...rows, k]`. In C: `[rows, k]`, or NULL: the chosen entries of the row's log-softmax, in which NaN counts as
  // minus infinity.
  TopK &logprobs(const Tensor &logprobs) {
    binder_.bind(args_.logprobs, logprobs, "logprobs", "f32", "[...rows, k]",
                 {{"rows", "", detail::Axis::Merged, 1, 1, 0}, {"k", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // Unless it is 0, `logprobs` are those of `soft_cap * tanh(x / soft_cap)`.
  TopK &soft_cap(float value) {
    args_.soft_cap = value;
    return *this;
  }
  // The name of a solver to force.
  TopK &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_top_k;
  static constexpr auto kSolver = mxp_top_k_solver;
  static constexpr auto kWorkspace = mxp_top_k_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.x_stride, "args.x_stride");
    binder_.store(args.rows, "rows");
    binder_.store(args.cols, "cols");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.k, "k");
    return call(&args);
  }
  mxp_top_k_args args_ = detail::defaults(mxp_top_k_args_init);
};

// Computes the cross-entropy of logits against class labels, and in the same pass its gradient. `grad_logits` may be
// `logits`; no output may overlap anything else.
//
// - `logits`: `[...rows, vocab]`.
// - `labels`: `[...rows]`.
// - `losses`: f32 `[...rows]`.
class CrossEntropy : public Operation<CrossEntropy> {
 public:
  explicit CrossEntropy(const ConstTensor &logits, const ConstTensor &labels, const Tensor &losses) : Operation("mxp::CrossEntropy") {
    binder_.bind(args_.logits, logits, "logits", "dtype", "[...rows, vocab]",
                 {{"rows", "args.logits_stride", detail::Axis::Merged, 1, 1, 0}, {"vocab", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.labels, labels, "labels", "label_dtype", "[...rows]",
                 {{"rows", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(args_.losses, losses, "losses", "f32", "[...rows]",
                 {{"rows", "", detail::Axis::Merged, 1, 1, 0}});
  }
  // f32 `[...1]`. In C: NULL, or one value: the sum of `losses`.
  CrossEntropy &loss(const Tensor &loss) {
    binder_.bind(args_.loss, loss, "loss", "f32", "[...1]",
                 {{"", "", detail::Axis::Merged, 1, 1, 1}});
    return *this;
  }
  // `[...rows, vocab]`. In C: NULL, or the gradient with respect to the logits, which it may replace.
  CrossEntropy &grad_logits(const Tensor &grad_logits) {
    binder_.bind(args_.grad_logits, grad_logits, "grad_logits", "dtype", "[...rows, vocab]",
                 {{"rows", "args.grad_logits_stride", detail::Axis::Merged, 1, 1, 0}, {"vocab", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // f32 `[rows?]`. In C: NULL, or in the stream's memory a factor for each row's gradient, such as a loss scale.
  CrossEntropy &grad_loss(const ConstTensor &grad_loss) {
    binder_.bind(args_.grad_loss, grad_loss, "grad_loss", "f32", "[rows?]",
                 {{"rows", "args.grad_loss_stride", detail::Axis::Optional, 1, 1, 0}});
    return *this;
  }
  // The struct's `ignore_index`.
  CrossEntropy &ignore_index(int64_t value) {
    args_.ignore_index = value;
    return *this;
  }
  // The share of the target that is spread over all classes, from 0 to 1.
  CrossEntropy &label_smoothing(float value) {
    args_.label_smoothing = value;
    return *this;
  }
  // Unless it is 0, a logit z first becomes `soft_cap * tanh(z / soft_cap)`.
  CrossEntropy &soft_cap(float value) {
    args_.soft_cap = value;
    return *this;
  }
  // Non-zero divides `loss`, which it needs, and the gradient by the number of rows that are not ignored, if there are
  // any.
  CrossEntropy &mean(bool value = true) {
    args_.mean = value;
    return *this;
  }
  // The name of a solver to force.
  CrossEntropy &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_cross_entropy;
  static constexpr auto kSolver = mxp_cross_entropy_solver;
  static constexpr auto kWorkspace = mxp_cross_entropy_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.logits_stride, "args.logits_stride");
    binder_.store(args.rows, "rows");
    binder_.store(args.vocab, "vocab");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.label_dtype, "label_dtype");
    binder_.store(args.grad_logits_stride, "args.grad_logits_stride");
    binder_.store(args.grad_loss_stride, "args.grad_loss_stride");
    return call(&args);
  }
  mxp_cross_entropy_args args_ = detail::defaults(mxp_cross_entropy_args_init);
};

// Computes the softmax of scaled attention scores, under a padding mask or a causal one. `y` may be `x`; it may overlap
// nothing else.
//
// - `x`: `[...batch, heads, q_length, kv_length]`.
// - `y`: `[...batch, heads, q_length, kv_length]`.
class ScaledSoftmax : public Operation<ScaledSoftmax> {
 public:
  explicit ScaledSoftmax(const ConstTensor &x, const Tensor &y) : Operation("mxp::ScaledSoftmax") {
    binder_.bind(args_.x, x, "x", "dtype", "[...batch, heads, q_length, kv_length]",
                 {{"batch", "", detail::Axis::Merged, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}, {"kv_length", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.y, y, "y", "dtype", "[...batch, heads, q_length, kv_length]",
                 {{"batch", "", detail::Axis::Merged, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}, {"kv_length", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // u8 `[batch?, heads?, q_length?, kv_length]`. In C: NULL, or a byte for each score. Where it is 1, -10000 takes the
  // place of `scale * x`.
  ScaledSoftmax &mask(const ConstTensor &mask) {
    binder_.bind(args_.mask, mask, "mask", "u8", "[batch?, heads?, q_length?, kv_length]",
                 {{"batch", "args.mask_strides[0]", detail::Axis::Optional, 1, 1, 0}, {"heads", "args.mask_strides[1]", detail::Axis::Optional, 1, 1, 0}, {"q_length", "args.mask_strides[2]", detail::Axis::Optional, 1, 1, 0}, {"kv_length", "", detail::Axis::Plain, 1, 1, 0}});
    return *this;
  }
  // The struct's `scale`.
  ScaledSoftmax &scale(float value) {
    args_.scale = value;
    return *this;
  }
  // Non-zero gives exactly 0 for the keys after a query's own. The last query lines up with the last key.
  ScaledSoftmax &causal(bool value = true) {
    args_.causal = value;
    return *this;
  }
  // The name of a solver to force.
  ScaledSoftmax &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_scaled_softmax;
  static constexpr auto kSolver = mxp_scaled_softmax_solver;
  static constexpr auto kWorkspace = mxp_scaled_softmax_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.x_stride, "kv_length");
    binder_.store(args.y_stride, "kv_length");
    binder_.store(args.batch, "batch");
    binder_.store(args.heads, "heads");
    binder_.store(args.q_length, "q_length");
    binder_.store(args.kv_length, "kv_length");
    binder_.store(args.dtype, "dtype");
    binder_.store(args.mask_strides[0], "args.mask_strides[0]");
    binder_.store(args.mask_strides[1], "args.mask_strides[1]");
    binder_.store(args.mask_strides[2], "args.mask_strides[2]");
    return call(&args);
  }
  mxp_scaled_softmax_args args_ = detail::defaults(mxp_scaled_softmax_args_init);
};

// Computes the gradient of `mxp_scaled_softmax` with respect to x. `grad_x` may be `grad_y`; it may overlap nothing
// else.
//
// - `y`: `[...batch, heads, q_length, kv_length]`.
// - `grad_y`: `[...batch, heads, q_length, kv_length]`.
// - `grad_x`: `[...batch, heads, q_length, kv_length]`.
class ScaledSoftmaxBackward : public Operation<ScaledSoftmaxBackward> {
 public:
  explicit ScaledSoftmaxBackward(const ConstTensor &y, const ConstTensor &grad_y, const Tensor &grad_x) : Operation("mxp::ScaledSoftmaxBackward") {
    binder_.bind(args_.y, y, "y", "dtype", "[...batch, heads, q_length, kv_length]",
                 {{"batch", "", detail::Axis::Merged, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}, {"kv_length", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_y, grad_y, "grad_y", "dtype", "[...batch, heads, q_length, kv_length]",
                 {{"batch", "", detail::Axis::Merged, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}, {"kv_length", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.grad_x, grad_x, "grad_x", "dtype", "[...batch, heads, q_length, kv_length]",
                 {{"batch", "", detail::Axis::Merged, 1, 1, 0}, {"heads", "", detail::Axis::Plain, 1, 1, 0}, {"q_length", "", detail::Axis::Plain, 1, 1, 0}, {"kv_length", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // The struct's `scale`.
  ScaledSoftmaxBackward &scale(float value) {
    args_.scale = value;
    return *this;
  }
  // Non-zero gives exactly 0 for the keys after a query's own, whatever `y` and `grad_y` hold there.
  ScaledSoftmaxBackward &causal(bool value = true) {
    args_.causal = value;
    return *this;
  }
  // The name of a solver to force.
  ScaledSoftmaxBackward &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_scaled_softmax_backward;
  static constexpr auto kSolver = mxp_scaled_softmax_backward_solver;
  static constexpr auto kWorkspace = mxp_scaled_softmax_backward_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.y_stride, "kv_length");
    binder_.store(args.grad_y_stride, "kv_length");
    binder_.store(args.grad_x_stride, "kv_length");
    binder_.store(args.batch, "batch");
    binder_.store(args.heads, "heads");
    binder_.store(args.q_length, "q_length");
    binder_.store(args.kv_length, "kv_length");
    binder_.store(args.dtype, "dtype");
    return call(&args);
  }
  mxp_scaled_softmax_backward_args args_ = detail::defaults(mxp_scaled_softmax_backward_args_init);
};

// Decodes a weight of any format, or chosen rows of it, in one launch; a dense f32, f16 or bf16 one is converted. `out`
// must not overlap it.
//
// - `weight`: `[experts, rows, cols]`.
// - `out`: `[experts?, rows, cols]`.
class Dequantize : public Operation<Dequantize> {
 public:
  explicit Dequantize(const Weight &weight, const Tensor &out) : Operation("mxp::Dequantize") {
    binder_.bind(args_.weight, weight, "weight", "[experts, rows, cols]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"rows", "", detail::Axis::Plain, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.out, out, "out", "out_dtype", "[experts?, rows, cols]",
                 {{"experts", "args.out_expert_stride", detail::Axis::Optional, 1, 1, 0}, {"rows", "args.out_row_stride", detail::Axis::Plain, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // The name of a solver to force.
  Dequantize &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_dequantize;
  static constexpr auto kSolver = mxp_dequantize_solver;
  static constexpr auto kWorkspace = mxp_dequantize_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.out_expert_stride, "args.out_expert_stride");
    binder_.store(args.out_row_stride, "args.out_row_stride");
    binder_.store(args.out_dtype, "out_dtype");
    return call(&args);
  }
  mxp_dequantize_args args_ = detail::defaults(mxp_dequantize_args_init);
};

// Decodes the rows of a weight that the indices name. An index outside it gives zeros.
//
// - `weight`: `[1, rows, cols]`.
// - `indices`: i32 `[...index_count]`.
// - `out`: `[...index_count, cols]`.
class Embedding : public Operation<Embedding> {
 public:
  explicit Embedding(const Weight &weight, const ConstTensor &indices, const Tensor &out) : Operation("mxp::Embedding") {
    binder_.bind(args_.weight, weight, "weight", "[1, rows, cols]",
                 {{"", "", detail::Axis::Plain, 1, 1, 1}, {"rows", "", detail::Axis::Plain, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.indices, indices, "indices", "i32", "[...index_count]",
                 {{"index_count", "", detail::Axis::Merged, 1, 1, 0}});
    binder_.bind(args_.out, out, "out", "out_dtype", "[...index_count, cols]",
                 {{"index_count", "args.out_row_stride", detail::Axis::Merged, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // The name of a solver to force.
  Embedding &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_dequantize;
  static constexpr auto kSolver = mxp_dequantize_solver;
  static constexpr auto kWorkspace = mxp_dequantize_workspace;
  template <class Call>
  mxp_status apply(const Buffer &, Call call) const {
    auto args = args_;
    binder_.store(args.index_count, "index_count");
    binder_.store(args.out_row_stride, "args.out_row_stride");
    binder_.store(args.out_dtype, "out_dtype");
    return call(&args);
  }
  mxp_dequantize_args args_ = detail::defaults(mxp_dequantize_args_init);
};

// Encodes values in any format that has an encoder. The CPU and the GPU give the same bytes. No buffers may overlap.
//
// - `input`: `[experts?, rows, cols]`.
// - `weight`: `[experts, rows, cols]`.
class QuantizeInto : public Operation<QuantizeInto> {
 public:
  explicit QuantizeInto(const ConstTensor &input, const Weight &weight) : Operation("mxp::QuantizeInto") {
    binder_.bind(args_.input, input, "input", "input_dtype", "[experts?, rows, cols]",
                 {{"experts", "args.input_expert_stride", detail::Axis::Optional, 1, 1, 0}, {"rows", "args.input_row_stride", detail::Axis::Plain, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
    binder_.bind(args_.weight, weight, "weight", "[experts, rows, cols]",
                 {{"experts", "", detail::Axis::Plain, 1, 1, 0}, {"rows", "", detail::Axis::Plain, 1, 1, 0}, {"cols", "", detail::Axis::Plain, 1, 1, 0}});
  }
  // Non-zero rounds each scale up to a power of two: DeepSeek's "ue8m0" for FP8, and no clipping for MXFP4.
  QuantizeInto &round_scales_up(bool value = true) {
    args_.round_scales_up = value;
    return *this;
  }
  // NVFP4: non-zero reads `tensor_scale` instead of computing it.
  QuantizeInto &keep_tensor_scale(int32_t value) {
    args_.keep_tensor_scale = value;
    return *this;
  }
  // The name of a solver to force.
  QuantizeInto &solver(const char *value) {
    args_.solver = value;
    return *this;
  }

 private:
  friend Operation;
  static constexpr auto kRun = mxp_quantize;
  static constexpr auto kSolver = mxp_quantize_solver;
  static constexpr auto kWorkspace = mxp_quantize_workspace;
  template <class Call>
  mxp_status apply(const Buffer &workspace, Call call) const {
    auto args = args_;
    binder_.store(args.input_expert_stride, "args.input_expert_stride");
    binder_.store(args.input_row_stride, "args.input_row_stride");
    binder_.store(args.input_dtype, "input_dtype");
    args.workspace = workspace.data();
    args.workspace_bytes = workspace.size();
    return call(&args);
  }
  mxp_quantize_args args_ = detail::defaults(mxp_quantize_args_init);
};

}  // namespace mxp
