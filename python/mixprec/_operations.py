"""The operations. Generated from src/ffi and build/bindings/forms by `make header`; do not edit."""

from collections.abc import Sequence
from typing import Any

from . import _abi
from ._arrays import Array
from ._forms import Form, Setting
from ._shapes import Axis, Operand
from ._weights import Weight

__all__ = [
    "attention",
    "packed_attention",
    "paged_attention",
    "packed_paged_attention",
    "attention_backward",
    "packed_attention_backward",
    "causal_dot_product",
    "packed_causal_dot_product",
    "causal_dot_product_backward",
    "gated_delta_rule",
    "channel_gated_delta_rule",
    "packed_gated_delta_rule",
    "packed_channel_gated_delta_rule",
    "causal_conv1d",
    "packed_causal_conv1d",
    "gather",
    "cast",
    "scatter",
    "fill",
    "elementwise",
    "gate",
    "gpt_oss_gate",
    "general_gate",
    "interleaved_gate",
    "gate_backward",
    "gpt_oss_gate_backward",
    "general_gate_backward",
    "interleaved_gate_backward",
    "gemm",
    "scaled_gemm",
    "row_scaled_gemm",
    "block_scaled_gemm",
    "grouped_gemm",
    "k_grouped_gemm",
    "matmul",
    "gated_matmul",
    "interleaved_gated_matmul",
    "gathered_matmul",
    "gathered_gated_matmul",
    "gathered_interleaved_gated_matmul",
    "transposed_matmul",
    "attention_merge",
    "packed_attention_merge",
    "rms_norm",
    "add_rms_norm",
    "head_rms_norm",
    "rms_norm_backward",
    "add_rms_norm_backward",
    "head_rms_norm_backward",
    "layer_norm",
    "layer_norm_backward",
    "adam",
    "lamb",
    "sgd",
    "grad_norm",
    "rope",
    "rope_at",
    "cache_write",
    "key_cache_write",
    "rope_cache_write",
    "rope_key_cache_write",
    "cache_copy",
    "argmax",
    "route",
    "expert_sort",
    "combine",
    "sample",
    "verify_drafts",
    "top_k",
    "cross_entropy",
    "scaled_softmax",
    "scaled_softmax_backward",
    "dequantize",
    "embedding",
    "quantize_into",
]


_ATTENTION = Form(
    name="attention",
    operation="attention",
    holders={"args": "attention_args"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("q", "args.q", "in", True, "dtype", "", "[batch, q_heads, q_length, head_dim]", [Axis("batch", "args.q_strides[0]", "plain", 1, 1, 0), Axis("q_heads", "args.q_strides[1]", "plain", 1, 1, 0), Axis("q_length", "args.q_strides[2]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("log_sum_exp", "args.log_sum_exp", "out", False, "f32", "", "[batch, q_heads, q_length]", [Axis("batch", "", "plain", 1, 1, 0), Axis("q_heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0)], False),
        Operand("row_max", "args.row_max", "out", False, "f32", "", "[batch, q_heads, q_length]", [Axis("batch", "", "plain", 1, 1, 0), Axis("q_heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0)], False),
        Operand("row_inverse_sum", "args.row_inverse_sum", "out", False, "f32", "", "[batch, q_heads, q_length]", [Axis("batch", "", "plain", 1, 1, 0), Axis("q_heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0)], False),
        Operand("k", "args.k", "in", True, "dtype", "", "[batch, kv_heads, kv_length, head_dim]", [Axis("batch", "args.k_strides[0]", "plain", 1, 1, 0), Axis("kv_heads", "args.k_strides[1]", "plain", 1, 1, 0), Axis("kv_length", "args.k_strides[2]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("v", "args.v", "in", True, "dtype", "", "[batch, kv_heads, kv_length, value_dim]", [Axis("batch", "args.v_strides[0]", "plain", 1, 1, 0), Axis("kv_heads", "args.v_strides[1]", "plain", 1, 1, 0), Axis("kv_length", "args.v_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("out", "args.out", "out", True, "out_dtype", "dtype", "[batch, q_heads, q_length, value_dim]", [Axis("batch", "args.out_strides[0]", "plain", 1, 1, 0), Axis("q_heads", "args.out_strides[1]", "plain", 1, 1, 0), Axis("q_length", "args.out_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("bias", "args.bias", "in", False, "bias_dtype", "", "[batch?, q_heads?, q_length?, kv_length?]", [Axis("batch", "args.bias_strides[0]", "optional", 1, 1, 0), Axis("q_heads", "args.bias_strides[1]", "optional", 1, 1, 0), Axis("q_length", "args.bias_strides[2]", "optional", 1, 1, 0), Axis("kv_length", "args.bias_strides[3]", "optional", 1, 1, 0)], False),
        Operand("kv_lengths", "args.kv_lengths", "in", False, "i32", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("alibi_slopes", "args.alibi_slopes", "in", False, "f32", "", "[batch?, q_heads]", [Axis("batch", "args.alibi_batch_stride", "optional", 1, 1, 0), Axis("q_heads", "", "plain", 1, 1, 0)], False),
        Operand("sinks", "args.sinks", "in", False, "f32", "", "[q_heads]", [Axis("q_heads", "", "plain", 1, 1, 0)], False),
        Operand("dropout_state", "args.dropout_state", "in", False, "u64", "", "[2]", [Axis("", "", "plain", 1, 1, 2)], False),
        Operand("descale_q", "args.descale_q", "in", False, "f32", "", "[batch?, kv_heads?]", [Axis("batch", "args.descale_q_strides[0]", "optional", 1, 1, 0), Axis("kv_heads", "args.descale_q_strides[1]", "optional", 1, 1, 0)], False),
        Operand("descale_k", "args.descale_k", "in", False, "f32", "", "[batch?, kv_heads?]", [Axis("batch", "args.descale_k_strides[0]", "optional", 1, 1, 0), Axis("kv_heads", "args.descale_k_strides[1]", "optional", 1, 1, 0)], False),
        Operand("descale_v", "args.descale_v", "in", False, "f32", "", "[batch?, kv_heads?]", [Axis("batch", "args.descale_v_strides[0]", "optional", 1, 1, 0), Axis("kv_heads", "args.descale_v_strides[1]", "optional", 1, 1, 0)], False),
        Operand("descale_s", "args.descale_s", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("scale_s", "args.scale_s", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("scale_o", "args.scale_o", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("amax_s", "args.amax_s", "out", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("amax_o", "args.amax_o", "out", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("tree_mask", "args.tree_mask", "in", False, "u32", "", "[batch, q_length, tree_words]", [Axis("batch", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0), Axis("tree_words", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.scale", "f32", True),
        Setting("args.max_q_length", "i64", False),
        Setting("args.max_kv_length", "i64", False),
        Setting("args.causal", "bool", False),
        Setting("args.softcap", "f32", False),
        Setting("args.window_left", "i64", False),
        Setting("args.window_right", "i64", False),
        Setting("args.dropout", "f32", False),
        Setting("args.dropout_seed", "u64", False),
        Setting("args.dropout_offset", "u64", False),
        Setting("args.fp8_mode", "mxp_fp8_mode", False),
        Setting("args.solver", "str", False),
        Setting("args.attention_chunk", "i64", False),
        Setting("args.alibi_symmetric", "bool", False),
        Setting("args.batch_invariant", "bool", False),
    ],
    givens=["out_dtype"],
    stores={"args.q_strides[0]": "args.q_strides[0]", "args.q_strides[1]": "args.q_strides[1]", "args.q_strides[2]": "args.q_strides[2]", "args.batch": "batch", "args.q_heads": "q_heads", "args.q_length": "q_length", "args.head_dim": "head_dim", "args.dtype": "dtype", "args.k_strides[0]": "args.k_strides[0]", "args.k_strides[1]": "args.k_strides[1]", "args.k_strides[2]": "args.k_strides[2]", "args.kv_heads": "kv_heads", "args.kv_length": "kv_length", "args.v_strides[0]": "args.v_strides[0]", "args.v_strides[1]": "args.v_strides[1]", "args.v_strides[2]": "args.v_strides[2]", "args.value_dim": "value_dim", "args.out_strides[0]": "args.out_strides[0]", "args.out_strides[1]": "args.out_strides[1]", "args.out_strides[2]": "args.out_strides[2]", "args.out_dtype": "out_dtype", "args.bias_strides[0]": "args.bias_strides[0]", "args.bias_strides[1]": "args.bias_strides[1]", "args.bias_strides[2]": "args.bias_strides[2]", "args.bias_strides[3]": "args.bias_strides[3]", "args.bias_dtype": "bias_dtype", "args.alibi_batch_stride": "args.alibi_batch_stride", "args.descale_q_strides[0]": "args.descale_q_strides[0]", "args.descale_q_strides[1]": "args.descale_q_strides[1]", "args.descale_k_strides[0]": "args.descale_k_strides[0]", "args.descale_k_strides[1]": "args.descale_k_strides[1]", "args.descale_v_strides[0]": "args.descale_v_strides[0]", "args.descale_v_strides[1]": "args.descale_v_strides[1]", "args.tree_words": "tree_words"},
    constants={},
)


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    log_sum_exp: Array | None = None,
    row_max: Array | None = None,
    row_inverse_sum: Array | None = None,
    out: Array | None = None,
    bias: Array | None = None,
    kv_lengths: Array | None = None,
    alibi_slopes: Array | None = None,
    sinks: Array | None = None,
    dropout_state: Array | None = None,
    descale_q: Array | None = None,
    descale_k: Array | None = None,
    descale_v: Array | None = None,
    descale_s: Array | None = None,
    scale_s: Array | None = None,
    scale_o: Array | None = None,
    amax_s: Array | None = None,
    amax_o: Array | None = None,
    tree_mask: Array | None = None,
    out_dtype: _abi.DType | None = None,
    scale: float | None = None,
    max_q_length: int | None = None,
    max_kv_length: int | None = None,
    causal: bool | None = None,
    softcap: float | None = None,
    window_left: int | None = None,
    window_right: int | None = None,
    dropout: float | None = None,
    dropout_seed: int | None = None,
    dropout_offset: int | None = None,
    fp8_mode: _abi.Fp8Mode | None = None,
    solver: str | None = None,
    attention_chunk: int | None = None,
    alibi_symmetric: bool | None = None,
    batch_invariant: bool | None = None,
) -> Any:
    """Softmax attention, forward. The last query lines up with the last key. Returns `out`.

    q: `[batch, q_heads, q_length, head_dim]`.
    log_sum_exp: f32 `[batch, q_heads, q_length]`. In C: NULL, or each query's log-sum-exp in natural units:
        contiguous `[batch, q_heads, q_length]`, or with packed queries `[q_heads, q_length]`.
    row_max: f32 `[batch, q_heads, q_length]`. In C: NULL, or in the same layout each query's largest score M, and
        `1 / sum(exp(score - M))`.
    row_inverse_sum: f32 `[batch, q_heads, q_length]`.
    k: `[batch, kv_heads, kv_length, head_dim]`.
    v: `[batch, kv_heads, kv_length, value_dim]`.
    out: `[batch, q_heads, q_length, value_dim]`.
    bias: `[batch?, q_heads?, q_length?, kv_length?]`. In C: NULL, or `[batch, q_heads, queries, keys]` with these
        strides, where the last two are the most that a sequence can have.
    kv_lengths: i32 `[batch]`. In C: NULL, or how many of its keys each sequence has in use. Required with a cache.
    alibi_slopes: f32 `[batch?, q_heads]`. In C: NULL, or for each query head a slope: a score gains
        `slope * (key's position - query's position)`.
    sinks: f32 `[q_heads]`. In C: NULL, or for each query head a score that joins the softmax and has no value.
    dropout_state: u64 `[2]`. In C: NULL, or a seed and an offset in the stream's memory, to use instead of those.
    descale_q: f32 `[batch?, kv_heads?]`. In C: In the stream's memory: one value each, unless the first three are
        given strides. NULL means 1.
    descale_k: f32 `[batch?, kv_heads?]`.
    descale_v: f32 `[batch?, kv_heads?]`.
    descale_s: f32 `[...1]`.
    scale_s: f32 `[...1]`.
    scale_o: f32 `[...1]`.
    amax_s: f32 `[...1]`. In C: NULL, or set to the largest probability, before dropout and `scale_s`, and the
        largest magnitude of the output, before `scale_o`.
    amax_o: f32 `[...1]`.
    tree_mask: u32 `[batch, q_length, tree_words]`. In C: NULL, or `tree_words` words for each query: contiguous
        `[batch, q_length, tree_words]`, or with packed queries `[q_length, tree_words]`. With P = keys - queries, a
        query sees the keys below P, and key `P + j` if bit `j % 32` of its word `j / 32` is set. That replaces `causal`
        and `window_right`, and the position of query i and of key `P + i` becomes `P + max(the bits set for i, 1) - 1`.
        Bits past a sequence's queries are ignored, and so is the mask of a sequence of more than `32 * tree_words`
        queries.
    scale: In C: In host memory. NULL means `1 / sqrt(head_dim)`.
    max_q_length: 0, or a bound on the lengths that the three arrays above give. It plans the launch, and longer
        ones are cut to it.
    max_kv_length: The struct's `max_kv_length`.
    causal: If not 0, a query sees no key after its position.
    softcap: If not 0, a scaled score s becomes `softcap * tanh(s / softcap)`, before the bias.
    window_left: If not 0, how many keys a query sees up to its position, and from it on. Both count the position
        itself.
    window_right: The struct's `window_right`.
    dropout: The probability, below 1, that a key is dropped for a query.
    dropout_seed: The struct's `dropout_seed`.
    dropout_offset: The struct's `dropout_offset`.
    fp8_mode: Required for FP8. This and the next eight pointers are for FP8 alone.
    solver: The name of a solver to force.
    attention_chunk: If not 0, a query at position p sees only keys at a position k with
        `k / attention_chunk == p / attention_chunk`, and none if p is negative. The other masks still apply.
    alibi_symmetric: If not 0, a score gains `-slope * |key's position - query's position|` instead.
    batch_invariant: If not 0, a token's output has the same bits in prefill, whole or in chunks, and in decoding:
        in any batch, paged or not, and with any workspace. The types, head sizes, options, alignment and device must be
        the same, and there can be no dropout.
    """
    return _ATTENTION.run((q, log_sum_exp, row_max, row_inverse_sum, k, v, out, bias, kv_lengths, alibi_slopes, sinks, dropout_state, descale_q, descale_k, descale_v, descale_s, scale_s, scale_o, amax_s, amax_o, tree_mask,), (scale, max_q_length, max_kv_length, causal, softcap, window_left, window_right, dropout, dropout_seed, dropout_offset, fp8_mode, solver, attention_chunk, alibi_symmetric, batch_invariant, out_dtype,))


_PACKED_ATTENTION = Form(
    name="packed_attention",
    operation="attention",
    holders={"args": "attention_args"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("q", "args.q", "in", True, "dtype", "", "[q_length, q_heads, head_dim]", [Axis("q_length", "args.q_strides[2]", "plain", 1, 1, 0), Axis("q_heads", "args.q_strides[1]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("log_sum_exp", "args.log_sum_exp", "out", False, "f32", "", "[q_heads, q_length]", [Axis("q_heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0)], False),
        Operand("row_max", "args.row_max", "out", False, "f32", "", "[q_heads, q_length]", [Axis("q_heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0)], False),
        Operand("row_inverse_sum", "args.row_inverse_sum", "out", False, "f32", "", "[q_heads, q_length]", [Axis("q_heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0)], False),
        Operand("k", "args.k", "in", True, "dtype", "", "[kv_length, kv_heads, head_dim]", [Axis("kv_length", "args.k_strides[2]", "plain", 1, 1, 0), Axis("kv_heads", "args.k_strides[1]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("v", "args.v", "in", True, "dtype", "", "[kv_length, kv_heads, value_dim]", [Axis("kv_length", "args.v_strides[2]", "plain", 1, 1, 0), Axis("kv_heads", "args.v_strides[1]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("cu_seqlens_q", "args.cu_seqlens_q", "in", True, "i32", "", "[batch+1]", [Axis("batch", "", "plain", 1, 1, 1)], False),
        Operand("cu_seqlens_kv", "args.cu_seqlens_kv", "in", True, "i32", "", "[batch+1]", [Axis("batch", "", "plain", 1, 1, 1)], False),
        Operand("out", "args.out", "out", True, "out_dtype", "dtype", "[q_length, q_heads, value_dim]", [Axis("q_length", "args.out_strides[2]", "plain", 1, 1, 0), Axis("q_heads", "args.out_strides[1]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("kv_lengths", "args.kv_lengths", "in", False, "i32", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("alibi_slopes", "args.alibi_slopes", "in", False, "f32", "", "[batch?, q_heads]", [Axis("batch", "args.alibi_batch_stride", "optional", 1, 1, 0), Axis("q_heads", "", "plain", 1, 1, 0)], False),
        Operand("sinks", "args.sinks", "in", False, "f32", "", "[q_heads]", [Axis("q_heads", "", "plain", 1, 1, 0)], False),
        Operand("dropout_state", "args.dropout_state", "in", False, "u64", "", "[2]", [Axis("", "", "plain", 1, 1, 2)], False),
        Operand("descale_q", "args.descale_q", "in", False, "f32", "", "[batch?, kv_heads?]", [Axis("batch", "args.descale_q_strides[0]", "optional", 1, 1, 0), Axis("kv_heads", "args.descale_q_strides[1]", "optional", 1, 1, 0)], False),
        Operand("descale_k", "args.descale_k", "in", False, "f32", "", "[batch?, kv_heads?]", [Axis("batch", "args.descale_k_strides[0]", "optional", 1, 1, 0), Axis("kv_heads", "args.descale_k_strides[1]", "optional", 1, 1, 0)], False),
        Operand("descale_v", "args.descale_v", "in", False, "f32", "", "[batch?, kv_heads?]", [Axis("batch", "args.descale_v_strides[0]", "optional", 1, 1, 0), Axis("kv_heads", "args.descale_v_strides[1]", "optional", 1, 1, 0)], False),
        Operand("descale_s", "args.descale_s", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("scale_s", "args.scale_s", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("scale_o", "args.scale_o", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("amax_s", "args.amax_s", "out", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("amax_o", "args.amax_o", "out", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("tree_mask", "args.tree_mask", "in", False, "u32", "", "[q_length, tree_words]", [Axis("q_length", "", "plain", 1, 1, 0), Axis("tree_words", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.scale", "f32", True),
        Setting("args.max_q_length", "i64", False),
        Setting("args.max_kv_length", "i64", False),
        Setting("args.causal", "bool", False),
        Setting("args.softcap", "f32", False),
        Setting("args.window_left", "i64", False),
        Setting("args.window_right", "i64", False),
        Setting("args.dropout", "f32", False),
        Setting("args.dropout_seed", "u64", False),
        Setting("args.dropout_offset", "u64", False),
        Setting("args.fp8_mode", "mxp_fp8_mode", False),
        Setting("args.solver", "str", False),
        Setting("args.attention_chunk", "i64", False),
        Setting("args.alibi_symmetric", "bool", False),
        Setting("args.batch_invariant", "bool", False),
    ],
    givens=["out_dtype"],
    stores={"args.q_strides[2]": "args.q_strides[2]", "args.q_strides[1]": "args.q_strides[1]", "args.q_length": "q_length", "args.q_heads": "q_heads", "args.head_dim": "head_dim", "args.dtype": "dtype", "args.k_strides[2]": "args.k_strides[2]", "args.k_strides[1]": "args.k_strides[1]", "args.kv_length": "kv_length", "args.kv_heads": "kv_heads", "args.v_strides[2]": "args.v_strides[2]", "args.v_strides[1]": "args.v_strides[1]", "args.value_dim": "value_dim", "args.batch": "batch", "args.out_strides[2]": "args.out_strides[2]", "args.out_strides[1]": "args.out_strides[1]", "args.out_dtype": "out_dtype", "args.alibi_batch_stride": "args.alibi_batch_stride", "args.descale_q_strides[0]": "args.descale_q_strides[0]", "args.descale_q_strides[1]": "args.descale_q_strides[1]", "args.descale_k_strides[0]": "args.descale_k_strides[0]", "args.descale_k_strides[1]": "args.descale_k_strides[1]", "args.descale_v_strides[0]": "args.descale_v_strides[0]", "args.descale_v_strides[1]": "args.descale_v_strides[1]", "args.tree_words": "tree_words"},
    constants={},
)


def packed_attention(
    q: Array,
    k: Array,
    v: Array,
    cu_seqlens_q: Array,
    cu_seqlens_kv: Array,
    *,
    log_sum_exp: Array | None = None,
    row_max: Array | None = None,
    row_inverse_sum: Array | None = None,
    out: Array | None = None,
    kv_lengths: Array | None = None,
    alibi_slopes: Array | None = None,
    sinks: Array | None = None,
    dropout_state: Array | None = None,
    descale_q: Array | None = None,
    descale_k: Array | None = None,
    descale_v: Array | None = None,
    descale_s: Array | None = None,
    scale_s: Array | None = None,
    scale_o: Array | None = None,
    amax_s: Array | None = None,
    amax_o: Array | None = None,
    tree_mask: Array | None = None,
    out_dtype: _abi.DType | None = None,
    scale: float | None = None,
    max_q_length: int | None = None,
    max_kv_length: int | None = None,
    causal: bool | None = None,
    softcap: float | None = None,
    window_left: int | None = None,
    window_right: int | None = None,
    dropout: float | None = None,
    dropout_seed: int | None = None,
    dropout_offset: int | None = None,
    fp8_mode: _abi.Fp8Mode | None = None,
    solver: str | None = None,
    attention_chunk: int | None = None,
    alibi_symmetric: bool | None = None,
    batch_invariant: bool | None = None,
) -> Any:
    """Softmax attention over sequences that lie end to end. Returns `out`.

    q: `[q_length, q_heads, head_dim]`.
    log_sum_exp: f32 `[q_heads, q_length]`. In C: NULL, or each query's log-sum-exp in natural units: contiguous
        `[batch, q_heads, q_length]`, or with packed queries `[q_heads, q_length]`.
    row_max: f32 `[q_heads, q_length]`. In C: NULL, or in the same layout each query's largest score M, and
        `1 / sum(exp(score - M))`.
    row_inverse_sum: f32 `[q_heads, q_length]`.
    k: `[kv_length, kv_heads, head_dim]`.
    v: `[kv_length, kv_heads, value_dim]`.
    cu_seqlens_q: i32 `[batch+1]`.
    cu_seqlens_kv: i32 `[batch+1]`.
    out: `[q_length, q_heads, value_dim]`.
    kv_lengths: i32 `[batch]`. In C: NULL, or how many of its keys each sequence has in use. Required with a cache.
    alibi_slopes: f32 `[batch?, q_heads]`. In C: NULL, or for each query head a slope: a score gains
        `slope * (key's position - query's position)`.
    sinks: f32 `[q_heads]`. In C: NULL, or for each query head a score that joins the softmax and has no value.
    dropout_state: u64 `[2]`. In C: NULL, or a seed and an offset in the stream's memory, to use instead of those.
    descale_q: f32 `[batch?, kv_heads?]`. In C: In the stream's memory: one value each, unless the first three are
        given strides. NULL means 1.
    descale_k: f32 `[batch?, kv_heads?]`.
    descale_v: f32 `[batch?, kv_heads?]`.
    descale_s: f32 `[...1]`.
    scale_s: f32 `[...1]`.
    scale_o: f32 `[...1]`.
    amax_s: f32 `[...1]`. In C: NULL, or set to the largest probability, before dropout and `scale_s`, and the
        largest magnitude of the output, before `scale_o`.
    amax_o: f32 `[...1]`.
    tree_mask: u32 `[q_length, tree_words]`. In C: NULL, or `tree_words` words for each query: contiguous
        `[batch, q_length, tree_words]`, or with packed queries `[q_length, tree_words]`. With P = keys - queries, a
        query sees the keys below P, and key `P + j` if bit `j % 32` of its word `j / 32` is set. That replaces `causal`
        and `window_right`, and the position of query i and of key `P + i` becomes `P + max(the bits set for i, 1) - 1`.
        Bits past a sequence's queries are ignored, and so is the mask of a sequence of more than `32 * tree_words`
        queries.
    scale: In C: In host memory. NULL means `1 / sqrt(head_dim)`.
    max_q_length: 0, or a bound on the lengths that the three arrays above give. It plans the launch, and longer
        ones are cut to it.
    max_kv_length: The struct's `max_kv_length`.
    causal: If not 0, a query sees no key after its position.
    softcap: If not 0, a scaled score s becomes `softcap * tanh(s / softcap)`, before the bias.
    window_left: If not 0, how many keys a query sees up to its position, and from it on. Both count the position
        itself.
    window_right: The struct's `window_right`.
    dropout: The probability, below 1, that a key is dropped for a query.
    dropout_seed: The struct's `dropout_seed`.
    dropout_offset: The struct's `dropout_offset`.
    fp8_mode: Required for FP8. This and the next eight pointers are for FP8 alone.
    solver: The name of a solver to force.
    attention_chunk: If not 0, a query at position p sees only keys at a position k with
        `k / attention_chunk == p / attention_chunk`, and none if p is negative. The other masks still apply.
    alibi_symmetric: If not 0, a score gains `-slope * |key's position - query's position|` instead.
    batch_invariant: If not 0, a token's output has the same bits in prefill, whole or in chunks, and in decoding:
        in any batch, paged or not, and with any workspace. The types, head sizes, options, alignment and device must be
        the same, and there can be no dropout.
    """
    return _PACKED_ATTENTION.run((q, log_sum_exp, row_max, row_inverse_sum, k, v, cu_seqlens_q, cu_seqlens_kv, out, kv_lengths, alibi_slopes, sinks, dropout_state, descale_q, descale_k, descale_v, descale_s, scale_s, scale_o, amax_s, amax_o, tree_mask,), (scale, max_q_length, max_kv_length, causal, softcap, window_left, window_right, dropout, dropout_seed, dropout_offset, fp8_mode, solver, attention_chunk, alibi_symmetric, batch_invariant, out_dtype,))


_PAGED_ATTENTION = Form(
    name="paged_attention",
    operation="attention",
    holders={"args": "attention_args", "cache": "kv_cache"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("q", "args.q", "in", True, "dtype", "", "[batch, q_heads, q_length, head_dim]", [Axis("batch", "args.q_strides[0]", "plain", 1, 1, 0), Axis("q_heads", "args.q_strides[1]", "plain", 1, 1, 0), Axis("q_length", "args.q_strides[2]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("log_sum_exp", "args.log_sum_exp", "out", False, "f32", "", "[batch, q_heads, q_length]", [Axis("batch", "", "plain", 1, 1, 0), Axis("q_heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0)], False),
        Operand("row_max", "args.row_max", "out", False, "f32", "", "[batch, q_heads, q_length]", [Axis("batch", "", "plain", 1, 1, 0), Axis("q_heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0)], False),
        Operand("row_inverse_sum", "args.row_inverse_sum", "out", False, "f32", "", "[batch, q_heads, q_length]", [Axis("batch", "", "plain", 1, 1, 0), Axis("q_heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0)], False),
        Operand("k_cache", "cache.k", "in", True, "cache_dtype", "", "[pages, kv_heads, page_size, head_dim]", [Axis("pages", "cache.k_strides[0]", "plain", 1, 1, 0), Axis("kv_heads", "cache.k_strides[1]", "plain", 1, 1, 0), Axis("page_size", "cache.k_strides[2]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("v_cache", "cache.v", "in", True, "cache_dtype", "", "[pages, kv_heads, page_size, value_dim]", [Axis("pages", "cache.v_strides[0]", "plain", 1, 1, 0), Axis("kv_heads", "cache.v_strides[1]", "plain", 1, 1, 0), Axis("page_size", "cache.v_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("block_table", "args.block_table", "in", True, "i32", "", "[batch, table_pages]", [Axis("batch", "args.block_table_stride", "plain", 1, 1, 0), Axis("table_pages", "", "plain", 1, 1, 0)], False),
        Operand("kv_lengths", "args.kv_lengths", "in", True, "i32", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("k_scale", "cache.k_scale", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("v_scale", "cache.v_scale", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("out", "args.out", "out", True, "out_dtype", "dtype", "[batch, q_heads, q_length, value_dim]", [Axis("batch", "args.out_strides[0]", "plain", 1, 1, 0), Axis("q_heads", "args.out_strides[1]", "plain", 1, 1, 0), Axis("q_length", "args.out_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("alibi_slopes", "args.alibi_slopes", "in", False, "f32", "", "[batch?, q_heads]", [Axis("batch", "args.alibi_batch_stride", "optional", 1, 1, 0), Axis("q_heads", "", "plain", 1, 1, 0)], False),
        Operand("sinks", "args.sinks", "in", False, "f32", "", "[q_heads]", [Axis("q_heads", "", "plain", 1, 1, 0)], False),
        Operand("dropout_state", "args.dropout_state", "in", False, "u64", "", "[2]", [Axis("", "", "plain", 1, 1, 2)], False),
        Operand("descale_q", "args.descale_q", "in", False, "f32", "", "[batch?, kv_heads?]", [Axis("batch", "args.descale_q_strides[0]", "optional", 1, 1, 0), Axis("kv_heads", "args.descale_q_strides[1]", "optional", 1, 1, 0)], False),
        Operand("descale_k", "args.descale_k", "in", False, "f32", "", "[batch?, kv_heads?]", [Axis("batch", "args.descale_k_strides[0]", "optional", 1, 1, 0), Axis("kv_heads", "args.descale_k_strides[1]", "optional", 1, 1, 0)], False),
        Operand("descale_v", "args.descale_v", "in", False, "f32", "", "[batch?, kv_heads?]", [Axis("batch", "args.descale_v_strides[0]", "optional", 1, 1, 0), Axis("kv_heads", "args.descale_v_strides[1]", "optional", 1, 1, 0)], False),
        Operand("descale_s", "args.descale_s", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("scale_s", "args.scale_s", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("scale_o", "args.scale_o", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("amax_s", "args.amax_s", "out", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("amax_o", "args.amax_o", "out", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("tree_mask", "args.tree_mask", "in", False, "u32", "", "[batch, q_length, tree_words]", [Axis("batch", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0), Axis("tree_words", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.scale", "f32", True),
        Setting("args.max_q_length", "i64", False),
        Setting("args.max_kv_length", "i64", False),
        Setting("args.causal", "bool", False),
        Setting("args.softcap", "f32", False),
        Setting("args.window_left", "i64", False),
        Setting("args.window_right", "i64", False),
        Setting("args.dropout", "f32", False),
        Setting("args.dropout_seed", "u64", False),
        Setting("args.dropout_offset", "u64", False),
        Setting("args.fp8_mode", "mxp_fp8_mode", False),
        Setting("args.solver", "str", False),
        Setting("args.attention_chunk", "i64", False),
        Setting("args.alibi_symmetric", "bool", False),
        Setting("args.batch_invariant", "bool", False),
    ],
    givens=["out_dtype"],
    stores={"cache.dtype": "cache_dtype", "cache.heads": "kv_heads", "args.q_strides[0]": "args.q_strides[0]", "args.q_strides[1]": "args.q_strides[1]", "args.q_strides[2]": "args.q_strides[2]", "args.batch": "batch", "args.q_heads": "q_heads", "args.q_length": "q_length", "args.head_dim": "head_dim", "cache.head_dim": "head_dim", "args.dtype": "dtype", "cache.k_strides[0]": "cache.k_strides[0]", "cache.k_strides[1]": "cache.k_strides[1]", "cache.k_strides[2]": "cache.k_strides[2]", "cache.pages": "pages", "args.kv_heads": "kv_heads", "cache.page_size": "page_size", "cache.v_strides[0]": "cache.v_strides[0]", "cache.v_strides[1]": "cache.v_strides[1]", "cache.v_strides[2]": "cache.v_strides[2]", "args.value_dim": "value_dim", "cache.value_dim": "value_dim", "args.block_table_stride": "args.block_table_stride", "args.table_pages": "table_pages", "args.out_strides[0]": "args.out_strides[0]", "args.out_strides[1]": "args.out_strides[1]", "args.out_strides[2]": "args.out_strides[2]", "args.out_dtype": "out_dtype", "args.alibi_batch_stride": "args.alibi_batch_stride", "args.descale_q_strides[0]": "args.descale_q_strides[0]", "args.descale_q_strides[1]": "args.descale_q_strides[1]", "args.descale_k_strides[0]": "args.descale_k_strides[0]", "args.descale_k_strides[1]": "args.descale_k_strides[1]", "args.descale_v_strides[0]": "args.descale_v_strides[0]", "args.descale_v_strides[1]": "args.descale_v_strides[1]", "args.tree_words": "tree_words"},
    constants={},
)


def paged_attention(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    block_table: Array,
    kv_lengths: Array,
    *,
    log_sum_exp: Array | None = None,
    row_max: Array | None = None,
    row_inverse_sum: Array | None = None,
    k_scale: Array | None = None,
    v_scale: Array | None = None,
    out: Array | None = None,
    alibi_slopes: Array | None = None,
    sinks: Array | None = None,
    dropout_state: Array | None = None,
    descale_q: Array | None = None,
    descale_k: Array | None = None,
    descale_v: Array | None = None,
    descale_s: Array | None = None,
    scale_s: Array | None = None,
    scale_o: Array | None = None,
    amax_s: Array | None = None,
    amax_o: Array | None = None,
    tree_mask: Array | None = None,
    out_dtype: _abi.DType | None = None,
    scale: float | None = None,
    max_q_length: int | None = None,
    max_kv_length: int | None = None,
    causal: bool | None = None,
    softcap: float | None = None,
    window_left: int | None = None,
    window_right: int | None = None,
    dropout: float | None = None,
    dropout_seed: int | None = None,
    dropout_offset: int | None = None,
    fp8_mode: _abi.Fp8Mode | None = None,
    solver: str | None = None,
    attention_chunk: int | None = None,
    alibi_symmetric: bool | None = None,
    batch_invariant: bool | None = None,
) -> Any:
    """Softmax attention over a paged cache. Returns `out`.

    q: `[batch, q_heads, q_length, head_dim]`.
    log_sum_exp: f32 `[batch, q_heads, q_length]`. In C: NULL, or each query's log-sum-exp in natural units:
        contiguous `[batch, q_heads, q_length]`, or with packed queries `[q_heads, q_length]`.
    row_max: f32 `[batch, q_heads, q_length]`. In C: NULL, or in the same layout each query's largest score M, and
        `1 / sum(exp(score - M))`.
    row_inverse_sum: f32 `[batch, q_heads, q_length]`.
    k_cache: `[pages, kv_heads, page_size, head_dim]`.
    v_cache: `[pages, kv_heads, page_size, value_dim]`.
    block_table: i32 `[batch, table_pages]`.
    kv_lengths: i32 `[batch]`.
    k_scale: f32 `[...1]`. In C: For FP8: what a stored value is to be multiplied by. NULL means 1.
    v_scale: f32 `[...1]`.
    out: `[batch, q_heads, q_length, value_dim]`.
    alibi_slopes: f32 `[batch?, q_heads]`. In C: NULL, or for each query head a slope: a score gains
        `slope * (key's position - query's position)`.
    sinks: f32 `[q_heads]`. In C: NULL, or for each query head a score that joins the softmax and has no value.
    dropout_state: u64 `[2]`. In C: NULL, or a seed and an offset in the stream's memory, to use instead of those.
    descale_q: f32 `[batch?, kv_heads?]`. In C: In the stream's memory: one value each, unless the first three are
        given strides. NULL means 1.
    descale_k: f32 `[batch?, kv_heads?]`.
    descale_v: f32 `[batch?, kv_heads?]`.
    descale_s: f32 `[...1]`.
    scale_s: f32 `[...1]`.
    scale_o: f32 `[...1]`.
    amax_s: f32 `[...1]`. In C: NULL, or set to the largest probability, before dropout and `scale_s`, and the
        largest magnitude of the output, before `scale_o`.
    amax_o: f32 `[...1]`.
    tree_mask: u32 `[batch, q_length, tree_words]`. In C: NULL, or `tree_words` words for each query: contiguous
        `[batch, q_length, tree_words]`, or with packed queries `[q_length, tree_words]`. With P = keys - queries, a
        query sees the keys below P, and key `P + j` if bit `j % 32` of its word `j / 32` is set. That replaces `causal`
        and `window_right`, and the position of query i and of key `P + i` becomes `P + max(the bits set for i, 1) - 1`.
        Bits past a sequence's queries are ignored, and so is the mask of a sequence of more than `32 * tree_words`
        queries.
    scale: In C: In host memory. NULL means `1 / sqrt(head_dim)`.
    max_q_length: 0, or a bound on the lengths that the three arrays above give. It plans the launch, and longer
        ones are cut to it.
    max_kv_length: The struct's `max_kv_length`.
    causal: If not 0, a query sees no key after its position.
    softcap: If not 0, a scaled score s becomes `softcap * tanh(s / softcap)`, before the bias.
    window_left: If not 0, how many keys a query sees up to its position, and from it on. Both count the position
        itself.
    window_right: The struct's `window_right`.
    dropout: The probability, below 1, that a key is dropped for a query.
    dropout_seed: The struct's `dropout_seed`.
    dropout_offset: The struct's `dropout_offset`.
    fp8_mode: Required for FP8. This and the next eight pointers are for FP8 alone.
    solver: The name of a solver to force.
    attention_chunk: If not 0, a query at position p sees only keys at a position k with
        `k / attention_chunk == p / attention_chunk`, and none if p is negative. The other masks still apply.
    alibi_symmetric: If not 0, a score gains `-slope * |key's position - query's position|` instead.
    batch_invariant: If not 0, a token's output has the same bits in prefill, whole or in chunks, and in decoding:
        in any batch, paged or not, and with any workspace. The types, head sizes, options, alignment and device must be
        the same, and there can be no dropout.
    """
    return _PAGED_ATTENTION.run((q, log_sum_exp, row_max, row_inverse_sum, k_cache, v_cache, block_table, kv_lengths, k_scale, v_scale, out, alibi_slopes, sinks, dropout_state, descale_q, descale_k, descale_v, descale_s, scale_s, scale_o, amax_s, amax_o, tree_mask,), (scale, max_q_length, max_kv_length, causal, softcap, window_left, window_right, dropout, dropout_seed, dropout_offset, fp8_mode, solver, attention_chunk, alibi_symmetric, batch_invariant, out_dtype,))


_PACKED_PAGED_ATTENTION = Form(
    name="packed_paged_attention",
    operation="attention",
    holders={"args": "attention_args", "cache": "kv_cache"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("q", "args.q", "in", True, "dtype", "", "[q_length, q_heads, head_dim]", [Axis("q_length", "args.q_strides[2]", "plain", 1, 1, 0), Axis("q_heads", "args.q_strides[1]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("log_sum_exp", "args.log_sum_exp", "out", False, "f32", "", "[q_heads, q_length]", [Axis("q_heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0)], False),
        Operand("row_max", "args.row_max", "out", False, "f32", "", "[q_heads, q_length]", [Axis("q_heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0)], False),
        Operand("row_inverse_sum", "args.row_inverse_sum", "out", False, "f32", "", "[q_heads, q_length]", [Axis("q_heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0)], False),
        Operand("k_cache", "cache.k", "in", True, "cache_dtype", "", "[pages, kv_heads, page_size, head_dim]", [Axis("pages", "cache.k_strides[0]", "plain", 1, 1, 0), Axis("kv_heads", "cache.k_strides[1]", "plain", 1, 1, 0), Axis("page_size", "cache.k_strides[2]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("v_cache", "cache.v", "in", True, "cache_dtype", "", "[pages, kv_heads, page_size, value_dim]", [Axis("pages", "cache.v_strides[0]", "plain", 1, 1, 0), Axis("kv_heads", "cache.v_strides[1]", "plain", 1, 1, 0), Axis("page_size", "cache.v_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("block_table", "args.block_table", "in", True, "i32", "", "[batch, table_pages]", [Axis("batch", "args.block_table_stride", "plain", 1, 1, 0), Axis("table_pages", "", "plain", 1, 1, 0)], False),
        Operand("kv_lengths", "args.kv_lengths", "in", True, "i32", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("k_scale", "cache.k_scale", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("v_scale", "cache.v_scale", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("cu_seqlens_q", "args.cu_seqlens_q", "in", True, "i32", "", "[batch+1]", [Axis("batch", "", "plain", 1, 1, 1)], False),
        Operand("out", "args.out", "out", True, "out_dtype", "dtype", "[q_length, q_heads, value_dim]", [Axis("q_length", "args.out_strides[2]", "plain", 1, 1, 0), Axis("q_heads", "args.out_strides[1]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("alibi_slopes", "args.alibi_slopes", "in", False, "f32", "", "[batch?, q_heads]", [Axis("batch", "args.alibi_batch_stride", "optional", 1, 1, 0), Axis("q_heads", "", "plain", 1, 1, 0)], False),
        Operand("sinks", "args.sinks", "in", False, "f32", "", "[q_heads]", [Axis("q_heads", "", "plain", 1, 1, 0)], False),
        Operand("dropout_state", "args.dropout_state", "in", False, "u64", "", "[2]", [Axis("", "", "plain", 1, 1, 2)], False),
        Operand("descale_q", "args.descale_q", "in", False, "f32", "", "[batch?, kv_heads?]", [Axis("batch", "args.descale_q_strides[0]", "optional", 1, 1, 0), Axis("kv_heads", "args.descale_q_strides[1]", "optional", 1, 1, 0)], False),
        Operand("descale_k", "args.descale_k", "in", False, "f32", "", "[batch?, kv_heads?]", [Axis("batch", "args.descale_k_strides[0]", "optional", 1, 1, 0), Axis("kv_heads", "args.descale_k_strides[1]", "optional", 1, 1, 0)], False),
        Operand("descale_v", "args.descale_v", "in", False, "f32", "", "[batch?, kv_heads?]", [Axis("batch", "args.descale_v_strides[0]", "optional", 1, 1, 0), Axis("kv_heads", "args.descale_v_strides[1]", "optional", 1, 1, 0)], False),
        Operand("descale_s", "args.descale_s", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("scale_s", "args.scale_s", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("scale_o", "args.scale_o", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("amax_s", "args.amax_s", "out", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("amax_o", "args.amax_o", "out", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("tree_mask", "args.tree_mask", "in", False, "u32", "", "[q_length, tree_words]", [Axis("q_length", "", "plain", 1, 1, 0), Axis("tree_words", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.scale", "f32", True),
        Setting("args.max_q_length", "i64", False),
        Setting("args.max_kv_length", "i64", False),
        Setting("args.causal", "bool", False),
        Setting("args.softcap", "f32", False),
        Setting("args.window_left", "i64", False),
        Setting("args.window_right", "i64", False),
        Setting("args.dropout", "f32", False),
        Setting("args.dropout_seed", "u64", False),
        Setting("args.dropout_offset", "u64", False),
        Setting("args.fp8_mode", "mxp_fp8_mode", False),
        Setting("args.solver", "str", False),
        Setting("args.attention_chunk", "i64", False),
        Setting("args.alibi_symmetric", "bool", False),
        Setting("args.batch_invariant", "bool", False),
    ],
    givens=["out_dtype"],
    stores={"cache.dtype": "cache_dtype", "cache.heads": "kv_heads", "args.q_strides[2]": "args.q_strides[2]", "args.q_strides[1]": "args.q_strides[1]", "args.q_length": "q_length", "args.q_heads": "q_heads", "args.head_dim": "head_dim", "cache.head_dim": "head_dim", "args.dtype": "dtype", "cache.k_strides[0]": "cache.k_strides[0]", "cache.k_strides[1]": "cache.k_strides[1]", "cache.k_strides[2]": "cache.k_strides[2]", "cache.pages": "pages", "args.kv_heads": "kv_heads", "cache.page_size": "page_size", "cache.v_strides[0]": "cache.v_strides[0]", "cache.v_strides[1]": "cache.v_strides[1]", "cache.v_strides[2]": "cache.v_strides[2]", "args.value_dim": "value_dim", "cache.value_dim": "value_dim", "args.block_table_stride": "args.block_table_stride", "args.batch": "batch", "args.table_pages": "table_pages", "args.out_strides[2]": "args.out_strides[2]", "args.out_strides[1]": "args.out_strides[1]", "args.out_dtype": "out_dtype", "args.alibi_batch_stride": "args.alibi_batch_stride", "args.descale_q_strides[0]": "args.descale_q_strides[0]", "args.descale_q_strides[1]": "args.descale_q_strides[1]", "args.descale_k_strides[0]": "args.descale_k_strides[0]", "args.descale_k_strides[1]": "args.descale_k_strides[1]", "args.descale_v_strides[0]": "args.descale_v_strides[0]", "args.descale_v_strides[1]": "args.descale_v_strides[1]", "args.tree_words": "tree_words"},
    constants={},
)


def packed_paged_attention(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    block_table: Array,
    kv_lengths: Array,
    cu_seqlens_q: Array,
    *,
    log_sum_exp: Array | None = None,
    row_max: Array | None = None,
    row_inverse_sum: Array | None = None,
    k_scale: Array | None = None,
    v_scale: Array | None = None,
    out: Array | None = None,
    alibi_slopes: Array | None = None,
    sinks: Array | None = None,
    dropout_state: Array | None = None,
    descale_q: Array | None = None,
    descale_k: Array | None = None,
    descale_v: Array | None = None,
    descale_s: Array | None = None,
    scale_s: Array | None = None,
    scale_o: Array | None = None,
    amax_s: Array | None = None,
    amax_o: Array | None = None,
    tree_mask: Array | None = None,
    out_dtype: _abi.DType | None = None,
    scale: float | None = None,
    max_q_length: int | None = None,
    max_kv_length: int | None = None,
    causal: bool | None = None,
    softcap: float | None = None,
    window_left: int | None = None,
    window_right: int | None = None,
    dropout: float | None = None,
    dropout_seed: int | None = None,
    dropout_offset: int | None = None,
    fp8_mode: _abi.Fp8Mode | None = None,
    solver: str | None = None,
    attention_chunk: int | None = None,
    alibi_symmetric: bool | None = None,
    batch_invariant: bool | None = None,
) -> Any:
    """Softmax attention over a paged cache, for queries that lie end to end. Returns `out`.

    q: `[q_length, q_heads, head_dim]`.
    log_sum_exp: f32 `[q_heads, q_length]`. In C: NULL, or each query's log-sum-exp in natural units: contiguous
        `[batch, q_heads, q_length]`, or with packed queries `[q_heads, q_length]`.
    row_max: f32 `[q_heads, q_length]`. In C: NULL, or in the same layout each query's largest score M, and
        `1 / sum(exp(score - M))`.
    row_inverse_sum: f32 `[q_heads, q_length]`.
    k_cache: `[pages, kv_heads, page_size, head_dim]`.
    v_cache: `[pages, kv_heads, page_size, value_dim]`.
    block_table: i32 `[batch, table_pages]`.
    kv_lengths: i32 `[batch]`.
    k_scale: f32 `[...1]`. In C: For FP8: what a stored value is to be multiplied by. NULL means 1.
    v_scale: f32 `[...1]`.
    cu_seqlens_q: i32 `[batch+1]`.
    out: `[q_length, q_heads, value_dim]`.
    alibi_slopes: f32 `[batch?, q_heads]`. In C: NULL, or for each query head a slope: a score gains
        `slope * (key's position - query's position)`.
    sinks: f32 `[q_heads]`. In C: NULL, or for each query head a score that joins the softmax and has no value.
    dropout_state: u64 `[2]`. In C: NULL, or a seed and an offset in the stream's memory, to use instead of those.
    descale_q: f32 `[batch?, kv_heads?]`. In C: In the stream's memory: one value each, unless the first three are
        given strides. NULL means 1.
    descale_k: f32 `[batch?, kv_heads?]`.
    descale_v: f32 `[batch?, kv_heads?]`.
    descale_s: f32 `[...1]`.
    scale_s: f32 `[...1]`.
    scale_o: f32 `[...1]`.
    amax_s: f32 `[...1]`. In C: NULL, or set to the largest probability, before dropout and `scale_s`, and the
        largest magnitude of the output, before `scale_o`.
    amax_o: f32 `[...1]`.
    tree_mask: u32 `[q_length, tree_words]`. In C: NULL, or `tree_words` words for each query: contiguous
        `[batch, q_length, tree_words]`, or with packed queries `[q_length, tree_words]`. With P = keys - queries, a
        query sees the keys below P, and key `P + j` if bit `j % 32` of its word `j / 32` is set. That replaces `causal`
        and `window_right`, and the position of query i and of key `P + i` becomes `P + max(the bits set for i, 1) - 1`.
        Bits past a sequence's queries are ignored, and so is the mask of a sequence of more than `32 * tree_words`
        queries.
    scale: In C: In host memory. NULL means `1 / sqrt(head_dim)`.
    max_q_length: 0, or a bound on the lengths that the three arrays above give. It plans the launch, and longer
        ones are cut to it.
    max_kv_length: The struct's `max_kv_length`.
    causal: If not 0, a query sees no key after its position.
    softcap: If not 0, a scaled score s becomes `softcap * tanh(s / softcap)`, before the bias.
    window_left: If not 0, how many keys a query sees up to its position, and from it on. Both count the position
        itself.
    window_right: The struct's `window_right`.
    dropout: The probability, below 1, that a key is dropped for a query.
    dropout_seed: The struct's `dropout_seed`.
    dropout_offset: The struct's `dropout_offset`.
    fp8_mode: Required for FP8. This and the next eight pointers are for FP8 alone.
    solver: The name of a solver to force.
    attention_chunk: If not 0, a query at position p sees only keys at a position k with
        `k / attention_chunk == p / attention_chunk`, and none if p is negative. The other masks still apply.
    alibi_symmetric: If not 0, a score gains `-slope * |key's position - query's position|` instead.
    batch_invariant: If not 0, a token's output has the same bits in prefill, whole or in chunks, and in decoding:
        in any batch, paged or not, and with any workspace. The types, head sizes, options, alignment and device must be
        the same, and there can be no dropout.
    """
    return _PACKED_PAGED_ATTENTION.run((q, log_sum_exp, row_max, row_inverse_sum, k_cache, v_cache, block_table, kv_lengths, k_scale, v_scale, cu_seqlens_q, out, alibi_slopes, sinks, dropout_state, descale_q, descale_k, descale_v, descale_s, scale_s, scale_o, amax_s, amax_o, tree_mask,), (scale, max_q_length, max_kv_length, causal, softcap, window_left, window_right, dropout, dropout_seed, dropout_offset, fp8_mode, solver, attention_chunk, alibi_symmetric, batch_invariant, out_dtype,))


_ATTENTION_BACKWARD = Form(
    name="attention_backward",
    operation="attention_backward",
    holders={"args": "attention_backward_args", "forward": "attention_args"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("q", "forward.q", "in", True, "dtype", "", "[batch, q_heads, q_length, head_dim]", [Axis("batch", "forward.q_strides[0]", "plain", 1, 1, 0), Axis("q_heads", "forward.q_strides[1]", "plain", 1, 1, 0), Axis("q_length", "forward.q_strides[2]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("k", "forward.k", "in", True, "dtype", "", "[batch, kv_heads, kv_length, head_dim]", [Axis("batch", "forward.k_strides[0]", "plain", 1, 1, 0), Axis("kv_heads", "forward.k_strides[1]", "plain", 1, 1, 0), Axis("kv_length", "forward.k_strides[2]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("v", "forward.v", "in", True, "dtype", "", "[batch, kv_heads, kv_length, value_dim]", [Axis("batch", "forward.v_strides[0]", "plain", 1, 1, 0), Axis("kv_heads", "forward.v_strides[1]", "plain", 1, 1, 0), Axis("kv_length", "forward.v_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("out", "forward.out", "in", True, "dtype", "", "[batch, q_heads, q_length, value_dim]", [Axis("batch", "forward.out_strides[0]", "plain", 1, 1, 0), Axis("q_heads", "forward.out_strides[1]", "plain", 1, 1, 0), Axis("q_length", "forward.out_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("log_sum_exp", "forward.log_sum_exp", "in", True, "f32", "", "[batch, q_heads, q_length]", [Axis("batch", "", "plain", 1, 1, 0), Axis("q_heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0)], False),
        Operand("grad_out", "args.grad_out", "in", True, "dtype", "", "[batch, q_heads, q_length, value_dim]", [Axis("batch", "args.grad_out_strides[0]", "plain", 1, 1, 0), Axis("q_heads", "args.grad_out_strides[1]", "plain", 1, 1, 0), Axis("q_length", "args.grad_out_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("grad_q", "args.grad_q", "out", False, "dtype", "", "[batch, q_heads, q_length, head_dim]", [Axis("batch", "args.grad_q_strides[0]", "plain", 1, 1, 0), Axis("q_heads", "args.grad_q_strides[1]", "plain", 1, 1, 0), Axis("q_length", "args.grad_q_strides[2]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("grad_k", "args.grad_k", "out", False, "dtype", "", "[batch, kv_heads, kv_length, head_dim]", [Axis("batch", "args.grad_k_strides[0]", "plain", 1, 1, 0), Axis("kv_heads", "args.grad_k_strides[1]", "plain", 1, 1, 0), Axis("kv_length", "args.grad_k_strides[2]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("grad_v", "args.grad_v", "out", False, "dtype", "", "[batch, kv_heads, kv_length, value_dim]", [Axis("batch", "args.grad_v_strides[0]", "plain", 1, 1, 0), Axis("kv_heads", "args.grad_v_strides[1]", "plain", 1, 1, 0), Axis("kv_length", "args.grad_v_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("bias", "forward.bias", "in", False, "bias_dtype", "", "[batch?, q_heads?, q_length?, kv_length?]", [Axis("batch", "forward.bias_strides[0]", "optional", 1, 1, 0), Axis("q_heads", "forward.bias_strides[1]", "optional", 1, 1, 0), Axis("q_length", "forward.bias_strides[2]", "optional", 1, 1, 0), Axis("kv_length", "forward.bias_strides[3]", "optional", 1, 1, 0)], False),
        Operand("kv_lengths", "forward.kv_lengths", "in", False, "i32", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("alibi_slopes", "forward.alibi_slopes", "in", False, "f32", "", "[batch?, q_heads]", [Axis("batch", "forward.alibi_batch_stride", "optional", 1, 1, 0), Axis("q_heads", "", "plain", 1, 1, 0)], False),
        Operand("sinks", "forward.sinks", "in", False, "f32", "", "[q_heads]", [Axis("q_heads", "", "plain", 1, 1, 0)], False),
        Operand("dropout_state", "forward.dropout_state", "in", False, "u64", "", "[2]", [Axis("", "", "plain", 1, 1, 2)], False),
        Operand("grad_sinks", "args.grad_sinks", "out", False, "f32", "", "[q_heads]", [Axis("q_heads", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("forward.scale", "f32", True),
        Setting("args.solver", "str", False),
        Setting("forward.max_q_length", "i64", False),
        Setting("forward.max_kv_length", "i64", False),
        Setting("forward.causal", "bool", False),
        Setting("forward.softcap", "f32", False),
        Setting("forward.window_left", "i64", False),
        Setting("forward.window_right", "i64", False),
        Setting("forward.dropout", "f32", False),
        Setting("forward.dropout_seed", "u64", False),
        Setting("forward.dropout_offset", "u64", False),
        Setting("forward.fp8_mode", "mxp_fp8_mode", False),
        Setting("forward.attention_chunk", "i64", False),
        Setting("forward.alibi_symmetric", "bool", False),
        Setting("forward.batch_invariant", "bool", False),
    ],
    givens=[],
    stores={"forward.q_strides[0]": "forward.q_strides[0]", "forward.q_strides[1]": "forward.q_strides[1]", "forward.q_strides[2]": "forward.q_strides[2]", "forward.batch": "batch", "forward.q_heads": "q_heads", "forward.q_length": "q_length", "forward.head_dim": "head_dim", "forward.dtype": "dtype", "forward.k_strides[0]": "forward.k_strides[0]", "forward.k_strides[1]": "forward.k_strides[1]", "forward.k_strides[2]": "forward.k_strides[2]", "forward.kv_heads": "kv_heads", "forward.kv_length": "kv_length", "forward.v_strides[0]": "forward.v_strides[0]", "forward.v_strides[1]": "forward.v_strides[1]", "forward.v_strides[2]": "forward.v_strides[2]", "forward.value_dim": "value_dim", "forward.out_strides[0]": "forward.out_strides[0]", "forward.out_strides[1]": "forward.out_strides[1]", "forward.out_strides[2]": "forward.out_strides[2]", "args.grad_out_strides[0]": "args.grad_out_strides[0]", "args.grad_out_strides[1]": "args.grad_out_strides[1]", "args.grad_out_strides[2]": "args.grad_out_strides[2]", "args.grad_q_strides[0]": "args.grad_q_strides[0]", "args.grad_q_strides[1]": "args.grad_q_strides[1]", "args.grad_q_strides[2]": "args.grad_q_strides[2]", "args.grad_k_strides[0]": "args.grad_k_strides[0]", "args.grad_k_strides[1]": "args.grad_k_strides[1]", "args.grad_k_strides[2]": "args.grad_k_strides[2]", "args.grad_v_strides[0]": "args.grad_v_strides[0]", "args.grad_v_strides[1]": "args.grad_v_strides[1]", "args.grad_v_strides[2]": "args.grad_v_strides[2]", "forward.bias_strides[0]": "forward.bias_strides[0]", "forward.bias_strides[1]": "forward.bias_strides[1]", "forward.bias_strides[2]": "forward.bias_strides[2]", "forward.bias_strides[3]": "forward.bias_strides[3]", "forward.bias_dtype": "bias_dtype", "forward.alibi_batch_stride": "forward.alibi_batch_stride"},
    constants={},
)


def attention_backward(
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    log_sum_exp: Array,
    grad_out: Array,
    *,
    grad_q: Array | None = None,
    grad_k: Array | None = None,
    grad_v: Array | None = None,
    bias: Array | None = None,
    kv_lengths: Array | None = None,
    alibi_slopes: Array | None = None,
    sinks: Array | None = None,
    dropout_state: Array | None = None,
    grad_sinks: Array | None = None,
    scale: float | None = None,
    solver: str | None = None,
    max_q_length: int | None = None,
    max_kv_length: int | None = None,
    causal: bool | None = None,
    softcap: float | None = None,
    window_left: int | None = None,
    window_right: int | None = None,
    dropout: float | None = None,
    dropout_seed: int | None = None,
    dropout_offset: int | None = None,
    fp8_mode: _abi.Fp8Mode | None = None,
    attention_chunk: int | None = None,
    alibi_symmetric: bool | None = None,
    batch_invariant: bool | None = None,
) -> None:
    """Attention's gradients for q, k, v and the sinks, from that of `out`. They have the same bits at every run. No output
    may overlap anything.

    q: `[batch, q_heads, q_length, head_dim]`.
    k: `[batch, kv_heads, kv_length, head_dim]`.
    v: `[batch, kv_heads, kv_length, value_dim]`.
    out: `[batch, q_heads, q_length, value_dim]`.
    log_sum_exp: f32 `[batch, q_heads, q_length]`.
    grad_out: `[batch, q_heads, q_length, value_dim]`.
    grad_q: `[batch, q_heads, q_length, head_dim]`. In C: A query that sees no key, a key that no query sees, and a
        token that no sequence uses get zeros.
    grad_k: `[batch, kv_heads, kv_length, head_dim]`.
    grad_v: `[batch, kv_heads, kv_length, value_dim]`.
    bias: `[batch?, q_heads?, q_length?, kv_length?]`. In C: NULL, or `[batch, q_heads, queries, keys]` with these
        strides, where the last two are the most that a sequence can have.
    kv_lengths: i32 `[batch]`. In C: NULL, or how many of its keys each sequence has in use. Required with a cache.
    alibi_slopes: f32 `[batch?, q_heads]`. In C: NULL, or for each query head a slope: a score gains
        `slope * (key's position - query's position)`.
    sinks: f32 `[q_heads]`. In C: NULL, or for each query head a score that joins the softmax and has no value.
    dropout_state: u64 `[2]`. In C: NULL, or a seed and an offset in the stream's memory, to use instead of those.
    grad_sinks: f32 `[q_heads]`. In C: A value for each query head. It must be NULL if there are no sinks.
    scale: In C: In host memory. NULL means `1 / sqrt(head_dim)`.
    solver: The name of a solver to force.
    max_q_length: 0, or a bound on the lengths that the three arrays above give. It plans the launch, and longer
        ones are cut to it.
    max_kv_length: The struct's `max_kv_length`.
    causal: If not 0, a query sees no key after its position.
    softcap: If not 0, a scaled score s becomes `softcap * tanh(s / softcap)`, before the bias.
    window_left: If not 0, how many keys a query sees up to its position, and from it on. Both count the position
        itself.
    window_right: The struct's `window_right`.
    dropout: The probability, below 1, that a key is dropped for a query.
    dropout_seed: The struct's `dropout_seed`.
    dropout_offset: The struct's `dropout_offset`.
    fp8_mode: Required for FP8. This and the next eight pointers are for FP8 alone.
    attention_chunk: If not 0, a query at position p sees only keys at a position k with
        `k / attention_chunk == p / attention_chunk`, and none if p is negative. The other masks still apply.
    alibi_symmetric: If not 0, a score gains `-slope * |key's position - query's position|` instead.
    batch_invariant: If not 0, a token's output has the same bits in prefill, whole or in chunks, and in decoding:
        in any batch, paged or not, and with any workspace. The types, head sizes, options, alignment and device must be
        the same, and there can be no dropout.
    """
    _ATTENTION_BACKWARD.run((q, k, v, out, log_sum_exp, grad_out, grad_q, grad_k, grad_v, bias, kv_lengths, alibi_slopes, sinks, dropout_state, grad_sinks,), (scale, solver, max_q_length, max_kv_length, causal, softcap, window_left, window_right, dropout, dropout_seed, dropout_offset, fp8_mode, attention_chunk, alibi_symmetric, batch_invariant,))


_PACKED_ATTENTION_BACKWARD = Form(
    name="packed_attention_backward",
    operation="attention_backward",
    holders={"args": "attention_backward_args", "forward": "attention_args"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("q", "forward.q", "in", True, "dtype", "", "[q_length, q_heads, head_dim]", [Axis("q_length", "forward.q_strides[2]", "plain", 1, 1, 0), Axis("q_heads", "forward.q_strides[1]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("k", "forward.k", "in", True, "dtype", "", "[kv_length, kv_heads, head_dim]", [Axis("kv_length", "forward.k_strides[2]", "plain", 1, 1, 0), Axis("kv_heads", "forward.k_strides[1]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("v", "forward.v", "in", True, "dtype", "", "[kv_length, kv_heads, value_dim]", [Axis("kv_length", "forward.v_strides[2]", "plain", 1, 1, 0), Axis("kv_heads", "forward.v_strides[1]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("cu_seqlens_q", "forward.cu_seqlens_q", "in", True, "i32", "", "[batch+1]", [Axis("batch", "", "plain", 1, 1, 1)], False),
        Operand("cu_seqlens_kv", "forward.cu_seqlens_kv", "in", True, "i32", "", "[batch+1]", [Axis("batch", "", "plain", 1, 1, 1)], False),
        Operand("out", "forward.out", "in", True, "dtype", "", "[q_length, q_heads, value_dim]", [Axis("q_length", "forward.out_strides[2]", "plain", 1, 1, 0), Axis("q_heads", "forward.out_strides[1]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("log_sum_exp", "forward.log_sum_exp", "in", True, "f32", "", "[q_heads, q_length]", [Axis("q_heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0)], False),
        Operand("grad_out", "args.grad_out", "in", True, "dtype", "", "[q_length, q_heads, value_dim]", [Axis("q_length", "args.grad_out_strides[2]", "plain", 1, 1, 0), Axis("q_heads", "args.grad_out_strides[1]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("grad_q", "args.grad_q", "out", False, "dtype", "", "[q_length, q_heads, head_dim]", [Axis("q_length", "args.grad_q_strides[2]", "plain", 1, 1, 0), Axis("q_heads", "args.grad_q_strides[1]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("grad_k", "args.grad_k", "out", False, "dtype", "", "[kv_length, kv_heads, head_dim]", [Axis("kv_length", "args.grad_k_strides[2]", "plain", 1, 1, 0), Axis("kv_heads", "args.grad_k_strides[1]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("grad_v", "args.grad_v", "out", False, "dtype", "", "[kv_length, kv_heads, value_dim]", [Axis("kv_length", "args.grad_v_strides[2]", "plain", 1, 1, 0), Axis("kv_heads", "args.grad_v_strides[1]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("kv_lengths", "forward.kv_lengths", "in", False, "i32", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("alibi_slopes", "forward.alibi_slopes", "in", False, "f32", "", "[batch?, q_heads]", [Axis("batch", "forward.alibi_batch_stride", "optional", 1, 1, 0), Axis("q_heads", "", "plain", 1, 1, 0)], False),
        Operand("sinks", "forward.sinks", "in", False, "f32", "", "[q_heads]", [Axis("q_heads", "", "plain", 1, 1, 0)], False),
        Operand("dropout_state", "forward.dropout_state", "in", False, "u64", "", "[2]", [Axis("", "", "plain", 1, 1, 2)], False),
        Operand("grad_sinks", "args.grad_sinks", "out", False, "f32", "", "[q_heads]", [Axis("q_heads", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("forward.scale", "f32", True),
        Setting("args.solver", "str", False),
        Setting("forward.max_q_length", "i64", False),
        Setting("forward.max_kv_length", "i64", False),
        Setting("forward.causal", "bool", False),
        Setting("forward.softcap", "f32", False),
        Setting("forward.window_left", "i64", False),
        Setting("forward.window_right", "i64", False),
        Setting("forward.dropout", "f32", False),
        Setting("forward.dropout_seed", "u64", False),
        Setting("forward.dropout_offset", "u64", False),
        Setting("forward.fp8_mode", "mxp_fp8_mode", False),
        Setting("forward.attention_chunk", "i64", False),
        Setting("forward.alibi_symmetric", "bool", False),
        Setting("forward.batch_invariant", "bool", False),
    ],
    givens=[],
    stores={"forward.q_strides[2]": "forward.q_strides[2]", "forward.q_strides[1]": "forward.q_strides[1]", "forward.q_length": "q_length", "forward.q_heads": "q_heads", "forward.head_dim": "head_dim", "forward.dtype": "dtype", "forward.k_strides[2]": "forward.k_strides[2]", "forward.k_strides[1]": "forward.k_strides[1]", "forward.kv_length": "kv_length", "forward.kv_heads": "kv_heads", "forward.v_strides[2]": "forward.v_strides[2]", "forward.v_strides[1]": "forward.v_strides[1]", "forward.value_dim": "value_dim", "forward.batch": "batch", "forward.out_strides[2]": "forward.out_strides[2]", "forward.out_strides[1]": "forward.out_strides[1]", "args.grad_out_strides[2]": "args.grad_out_strides[2]", "args.grad_out_strides[1]": "args.grad_out_strides[1]", "args.grad_q_strides[2]": "args.grad_q_strides[2]", "args.grad_q_strides[1]": "args.grad_q_strides[1]", "args.grad_k_strides[2]": "args.grad_k_strides[2]", "args.grad_k_strides[1]": "args.grad_k_strides[1]", "args.grad_v_strides[2]": "args.grad_v_strides[2]", "args.grad_v_strides[1]": "args.grad_v_strides[1]", "forward.alibi_batch_stride": "forward.alibi_batch_stride"},
    constants={},
)


def packed_attention_backward(
    q: Array,
    k: Array,
    v: Array,
    cu_seqlens_q: Array,
    cu_seqlens_kv: Array,
    out: Array,
    log_sum_exp: Array,
    grad_out: Array,
    *,
    grad_q: Array | None = None,
    grad_k: Array | None = None,
    grad_v: Array | None = None,
    kv_lengths: Array | None = None,
    alibi_slopes: Array | None = None,
    sinks: Array | None = None,
    dropout_state: Array | None = None,
    grad_sinks: Array | None = None,
    scale: float | None = None,
    solver: str | None = None,
    max_q_length: int | None = None,
    max_kv_length: int | None = None,
    causal: bool | None = None,
    softcap: float | None = None,
    window_left: int | None = None,
    window_right: int | None = None,
    dropout: float | None = None,
    dropout_seed: int | None = None,
    dropout_offset: int | None = None,
    fp8_mode: _abi.Fp8Mode | None = None,
    attention_chunk: int | None = None,
    alibi_symmetric: bool | None = None,
    batch_invariant: bool | None = None,
) -> None:
    """Attention's gradients, for sequences that lie end to end.

    q: `[q_length, q_heads, head_dim]`.
    k: `[kv_length, kv_heads, head_dim]`.
    v: `[kv_length, kv_heads, value_dim]`.
    cu_seqlens_q: i32 `[batch+1]`.
    cu_seqlens_kv: i32 `[batch+1]`.
    out: `[q_length, q_heads, value_dim]`.
    log_sum_exp: f32 `[q_heads, q_length]`.
    grad_out: `[q_length, q_heads, value_dim]`.
    grad_q: `[q_length, q_heads, head_dim]`. In C: A query that sees no key, a key that no query sees, and a token
        that no sequence uses get zeros.
    grad_k: `[kv_length, kv_heads, head_dim]`.
    grad_v: `[kv_length, kv_heads, value_dim]`.
    kv_lengths: i32 `[batch]`. In C: NULL, or how many of its keys each sequence has in use. Required with a cache.
    alibi_slopes: f32 `[batch?, q_heads]`. In C: NULL, or for each query head a slope: a score gains
        `slope * (key's position - query's position)`.
    sinks: f32 `[q_heads]`. In C: NULL, or for each query head a score that joins the softmax and has no value.
    dropout_state: u64 `[2]`. In C: NULL, or a seed and an offset in the stream's memory, to use instead of those.
    grad_sinks: f32 `[q_heads]`. In C: A value for each query head. It must be NULL if there are no sinks.
    scale: In C: In host memory. NULL means `1 / sqrt(head_dim)`.
    solver: The name of a solver to force.
    max_q_length: 0, or a bound on the lengths that the three arrays above give. It plans the launch, and longer
        ones are cut to it.
    max_kv_length: The struct's `max_kv_length`.
    causal: If not 0, a query sees no key after its position.
    softcap: If not 0, a scaled score s becomes `softcap * tanh(s / softcap)`, before the bias.
    window_left: If not 0, how many keys a query sees up to its position, and from it on. Both count the position
        itself.
    window_right: The struct's `window_right`.
    dropout: The probability, below 1, that a key is dropped for a query.
    dropout_seed: The struct's `dropout_seed`.
    dropout_offset: The struct's `dropout_offset`.
    fp8_mode: Required for FP8. This and the next eight pointers are for FP8 alone.
    attention_chunk: If not 0, a query at position p sees only keys at a position k with
        `k / attention_chunk == p / attention_chunk`, and none if p is negative. The other masks still apply.
    alibi_symmetric: If not 0, a score gains `-slope * |key's position - query's position|` instead.
    batch_invariant: If not 0, a token's output has the same bits in prefill, whole or in chunks, and in decoding:
        in any batch, paged or not, and with any workspace. The types, head sizes, options, alignment and device must be
        the same, and there can be no dropout.
    """
    _PACKED_ATTENTION_BACKWARD.run((q, k, v, cu_seqlens_q, cu_seqlens_kv, out, log_sum_exp, grad_out, grad_q, grad_k, grad_v, kv_lengths, alibi_slopes, sinks, dropout_state, grad_sinks,), (scale, solver, max_q_length, max_kv_length, causal, softcap, window_left, window_right, dropout, dropout_seed, dropout_offset, fp8_mode, attention_chunk, alibi_symmetric, batch_invariant,))


_CAUSAL_DOT_PRODUCT = Form(
    name="causal_dot_product",
    operation="causal_dot_product",
    holders={"args": "causal_dot_product_args"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("q", "args.q", "in", True, "dtype", "", "[batch, heads, length, key_dim]", [Axis("batch", "args.q_strides[0]", "plain", 1, 1, 0), Axis("heads", "args.q_strides[1]", "plain", 1, 1, 0), Axis("length", "args.q_strides[2]", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("k", "args.k", "in", True, "dtype", "", "[batch, heads, length, key_dim]", [Axis("batch", "args.k_strides[0]", "plain", 1, 1, 0), Axis("heads", "args.k_strides[1]", "plain", 1, 1, 0), Axis("length", "args.k_strides[2]", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("v", "args.v", "in", True, "dtype", "", "[batch, heads, length, value_dim]", [Axis("batch", "args.v_strides[0]", "plain", 1, 1, 0), Axis("heads", "args.v_strides[1]", "plain", 1, 1, 0), Axis("length", "args.v_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("out", "args.out", "out", True, "out_dtype", "dtype", "[batch, heads, length, value_dim]", [Axis("batch", "args.out_strides[0]", "plain", 1, 1, 0), Axis("heads", "args.out_strides[1]", "plain", 1, 1, 0), Axis("length", "args.out_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("state_in", "args.state_in", "in", False, "real(dtype)", "", "[batch, heads, key_dim, value_dim]", [Axis("batch", "", "plain", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("state_out", "args.state_out", "out", False, "real(dtype)", "", "[batch, heads, key_dim, value_dim]", [Axis("batch", "", "plain", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("sums_in", "args.sums_in", "in", False, "real(dtype)", "", "[batch, heads, key_dim]", [Axis("batch", "", "plain", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("sums_out", "args.sums_out", "out", False, "real(dtype)", "", "[batch, heads, key_dim]", [Axis("batch", "", "plain", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("key_lengths", "args.key_lengths", "in", False, "i32", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.eps", "f64", True),
        Setting("args.normalized", "bool", False),
        Setting("args.max_length", "i64", False),
        Setting("args.solver", "str", False),
    ],
    givens=["out_dtype"],
    stores={"args.q_strides[0]": "args.q_strides[0]", "args.q_strides[1]": "args.q_strides[1]", "args.q_strides[2]": "args.q_strides[2]", "args.batch": "batch", "args.heads": "heads", "args.length": "length", "args.key_dim": "key_dim", "args.dtype": "dtype", "args.k_strides[0]": "args.k_strides[0]", "args.k_strides[1]": "args.k_strides[1]", "args.k_strides[2]": "args.k_strides[2]", "args.v_strides[0]": "args.v_strides[0]", "args.v_strides[1]": "args.v_strides[1]", "args.v_strides[2]": "args.v_strides[2]", "args.value_dim": "value_dim", "args.out_strides[0]": "args.out_strides[0]", "args.out_strides[1]": "args.out_strides[1]", "args.out_strides[2]": "args.out_strides[2]", "args.out_dtype": "out_dtype"},
    constants={},
)


def causal_dot_product(
    q: Array,
    k: Array,
    v: Array,
    *,
    out: Array | None = None,
    state_in: Array | None = None,
    state_out: Array | None = None,
    sums_in: Array | None = None,
    sums_out: Array | None = None,
    key_lengths: Array | None = None,
    out_dtype: _abi.DType | None = None,
    eps: float | None = None,
    normalized: bool | None = None,
    max_length: int | None = None,
    solver: str | None = None,
) -> Any:
    """Linear attention with a causal mask. No output may overlap anything, except that the state may be updated in place.
    Returns `out`.

    q: `[batch, heads, length, key_dim]`.
    k: `[batch, heads, length, key_dim]`.
    v: `[batch, heads, length, value_dim]`.
    out: `[batch, heads, length, value_dim]`.
    state_in: `[batch, heads, key_dim, value_dim]`. In C: `[batch, heads, key_dim, value_dim]`, or NULL to start
        from zeros.
    state_out: `[batch, heads, key_dim, value_dim]`. In C: NULL, or the state after the last token. It may be
        `state_in`.
    sums_in: `[batch, heads, key_dim]`. In C: Likewise for the normalized form's `[batch, heads, key_dim]` sums.
    sums_out: `[batch, heads, key_dim]`.
    key_lengths: i32 `[batch]`. In C: NULL, or a value for each sequence in the stream's memory. Its keys and values
        from there on count as zeros.
    eps: In C: In host memory. NULL means 1e-6.
    normalized: Non-zero applies elu + 1 to q and k, keeps `sums += k` too, and divides the output by
        `q . sums + eps`.
    max_length: With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them.
    solver: The name of a solver to force.
    """
    return _CAUSAL_DOT_PRODUCT.run((q, k, v, out, state_in, state_out, sums_in, sums_out, key_lengths,), (eps, normalized, max_length, solver, out_dtype,))


_PACKED_CAUSAL_DOT_PRODUCT = Form(
    name="packed_causal_dot_product",
    operation="causal_dot_product",
    holders={"args": "causal_dot_product_args"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("q", "args.q", "in", True, "dtype", "", "[length, heads, key_dim]", [Axis("length", "args.q_strides[2]", "plain", 1, 1, 0), Axis("heads", "args.q_strides[1]", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("k", "args.k", "in", True, "dtype", "", "[length, heads, key_dim]", [Axis("length", "args.k_strides[2]", "plain", 1, 1, 0), Axis("heads", "args.k_strides[1]", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("v", "args.v", "in", True, "dtype", "", "[length, heads, value_dim]", [Axis("length", "args.v_strides[2]", "plain", 1, 1, 0), Axis("heads", "args.v_strides[1]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("cu_seqlens", "args.cu_seqlens", "in", True, "i32", "", "[batch+1]", [Axis("batch", "", "plain", 1, 1, 1)], False),
        Operand("out", "args.out", "out", True, "out_dtype", "dtype", "[length, heads, value_dim]", [Axis("length", "args.out_strides[2]", "plain", 1, 1, 0), Axis("heads", "args.out_strides[1]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("state_in", "args.state_in", "in", False, "real(dtype)", "", "[batch, heads, key_dim, value_dim]", [Axis("batch", "", "plain", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("state_out", "args.state_out", "out", False, "real(dtype)", "", "[batch, heads, key_dim, value_dim]", [Axis("batch", "", "plain", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("sums_in", "args.sums_in", "in", False, "real(dtype)", "", "[batch, heads, key_dim]", [Axis("batch", "", "plain", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("sums_out", "args.sums_out", "out", False, "real(dtype)", "", "[batch, heads, key_dim]", [Axis("batch", "", "plain", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("key_lengths", "args.key_lengths", "in", False, "i32", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.eps", "f64", True),
        Setting("args.normalized", "bool", False),
        Setting("args.max_length", "i64", False),
        Setting("args.solver", "str", False),
    ],
    givens=["out_dtype"],
    stores={"args.q_strides[2]": "args.q_strides[2]", "args.q_strides[1]": "args.q_strides[1]", "args.length": "length", "args.heads": "heads", "args.key_dim": "key_dim", "args.dtype": "dtype", "args.k_strides[2]": "args.k_strides[2]", "args.k_strides[1]": "args.k_strides[1]", "args.v_strides[2]": "args.v_strides[2]", "args.v_strides[1]": "args.v_strides[1]", "args.value_dim": "value_dim", "args.batch": "batch", "args.out_strides[2]": "args.out_strides[2]", "args.out_strides[1]": "args.out_strides[1]", "args.out_dtype": "out_dtype"},
    constants={},
)


def packed_causal_dot_product(
    q: Array,
    k: Array,
    v: Array,
    cu_seqlens: Array,
    *,
    out: Array | None = None,
    state_in: Array | None = None,
    state_out: Array | None = None,
    sums_in: Array | None = None,
    sums_out: Array | None = None,
    key_lengths: Array | None = None,
    out_dtype: _abi.DType | None = None,
    eps: float | None = None,
    normalized: bool | None = None,
    max_length: int | None = None,
    solver: str | None = None,
) -> Any:
    """Causal linear attention over sequences that lie end to end. Returns `out`.

    q: `[length, heads, key_dim]`.
    k: `[length, heads, key_dim]`.
    v: `[length, heads, value_dim]`.
    cu_seqlens: i32 `[batch+1]`.
    out: `[length, heads, value_dim]`.
    state_in: `[batch, heads, key_dim, value_dim]`. In C: `[batch, heads, key_dim, value_dim]`, or NULL to start
        from zeros.
    state_out: `[batch, heads, key_dim, value_dim]`. In C: NULL, or the state after the last token. It may be
        `state_in`.
    sums_in: `[batch, heads, key_dim]`. In C: Likewise for the normalized form's `[batch, heads, key_dim]` sums.
    sums_out: `[batch, heads, key_dim]`.
    key_lengths: i32 `[batch]`. In C: NULL, or a value for each sequence in the stream's memory. Its keys and values
        from there on count as zeros.
    eps: In C: In host memory. NULL means 1e-6.
    normalized: Non-zero applies elu + 1 to q and k, keeps `sums += k` too, and divides the output by
        `q . sums + eps`.
    max_length: With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them.
    solver: The name of a solver to force.
    """
    return _PACKED_CAUSAL_DOT_PRODUCT.run((q, k, v, cu_seqlens, out, state_in, state_out, sums_in, sums_out, key_lengths,), (eps, normalized, max_length, solver, out_dtype,))


_CAUSAL_DOT_PRODUCT_BACKWARD = Form(
    name="causal_dot_product_backward",
    operation="causal_dot_product_backward",
    holders={"args": "causal_dot_product_backward_args", "forward": "causal_dot_product_args"},
    listed="",
    entry_symbols=[],
    workspace="forward",
    operands=[
        Operand("q", "forward.q", "in", True, "dtype", "", "[batch, heads, length, key_dim]", [Axis("batch", "forward.q_strides[0]", "plain", 1, 1, 0), Axis("heads", "forward.q_strides[1]", "plain", 1, 1, 0), Axis("length", "forward.q_strides[2]", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("k", "forward.k", "in", True, "dtype", "", "[batch, heads, length, key_dim]", [Axis("batch", "forward.k_strides[0]", "plain", 1, 1, 0), Axis("heads", "forward.k_strides[1]", "plain", 1, 1, 0), Axis("length", "forward.k_strides[2]", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("v", "forward.v", "in", True, "dtype", "", "[batch, heads, length, value_dim]", [Axis("batch", "forward.v_strides[0]", "plain", 1, 1, 0), Axis("heads", "forward.v_strides[1]", "plain", 1, 1, 0), Axis("length", "forward.v_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("grad_out", "args.grad_out", "in", True, "out_dtype", "", "[batch, heads, length, value_dim]", [Axis("batch", "args.grad_out_strides[0]", "plain", 1, 1, 0), Axis("heads", "args.grad_out_strides[1]", "plain", 1, 1, 0), Axis("length", "args.grad_out_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("grad_q", "args.grad_q", "out", True, "grad_dtype", "dtype", "[batch, heads, length, key_dim]", [Axis("batch", "args.grad_q_strides[0]", "plain", 1, 1, 0), Axis("heads", "args.grad_q_strides[1]", "plain", 1, 1, 0), Axis("length", "args.grad_q_strides[2]", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("grad_k", "args.grad_k", "out", True, "grad_dtype", "dtype", "[batch, heads, length, key_dim]", [Axis("batch", "args.grad_k_strides[0]", "plain", 1, 1, 0), Axis("heads", "args.grad_k_strides[1]", "plain", 1, 1, 0), Axis("length", "args.grad_k_strides[2]", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("grad_v", "args.grad_v", "out", True, "grad_dtype", "dtype", "[batch, heads, length, value_dim]", [Axis("batch", "args.grad_v_strides[0]", "plain", 1, 1, 0), Axis("heads", "args.grad_v_strides[1]", "plain", 1, 1, 0), Axis("length", "args.grad_v_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("state_in", "forward.state_in", "in", False, "real(dtype)", "", "[batch, heads, key_dim, value_dim]", [Axis("batch", "", "plain", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("grad_state_out", "args.grad_state_out", "in", False, "real(dtype)", "", "[batch, heads, key_dim, value_dim]", [Axis("batch", "", "plain", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("grad_state_in", "args.grad_state_in", "out", False, "real(dtype)", "", "[batch, heads, key_dim, value_dim]", [Axis("batch", "", "plain", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("sums_in", "forward.sums_in", "in", False, "real(dtype)", "", "[batch, heads, key_dim]", [Axis("batch", "", "plain", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("grad_sums_out", "args.grad_sums_out", "in", False, "real(dtype)", "", "[batch, heads, key_dim]", [Axis("batch", "", "plain", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("grad_sums_in", "args.grad_sums_in", "out", False, "real(dtype)", "", "[batch, heads, key_dim]", [Axis("batch", "", "plain", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("key_lengths", "forward.key_lengths", "in", False, "i32", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("forward.eps", "f64", True),
        Setting("forward.normalized", "bool", False),
        Setting("forward.max_length", "i64", False),
        Setting("forward.solver", "str", False),
    ],
    givens=["grad_dtype"],
    stores={"forward.q_strides[0]": "forward.q_strides[0]", "forward.q_strides[1]": "forward.q_strides[1]", "forward.q_strides[2]": "forward.q_strides[2]", "forward.batch": "batch", "forward.heads": "heads", "forward.length": "length", "forward.key_dim": "key_dim", "forward.dtype": "dtype", "forward.k_strides[0]": "forward.k_strides[0]", "forward.k_strides[1]": "forward.k_strides[1]", "forward.k_strides[2]": "forward.k_strides[2]", "forward.v_strides[0]": "forward.v_strides[0]", "forward.v_strides[1]": "forward.v_strides[1]", "forward.v_strides[2]": "forward.v_strides[2]", "forward.value_dim": "value_dim", "args.grad_out_strides[0]": "args.grad_out_strides[0]", "args.grad_out_strides[1]": "args.grad_out_strides[1]", "args.grad_out_strides[2]": "args.grad_out_strides[2]", "forward.out_dtype": "out_dtype", "args.grad_q_strides[0]": "args.grad_q_strides[0]", "args.grad_q_strides[1]": "args.grad_q_strides[1]", "args.grad_q_strides[2]": "args.grad_q_strides[2]", "args.grad_dtype": "grad_dtype", "args.grad_k_strides[0]": "args.grad_k_strides[0]", "args.grad_k_strides[1]": "args.grad_k_strides[1]", "args.grad_k_strides[2]": "args.grad_k_strides[2]", "args.grad_v_strides[0]": "args.grad_v_strides[0]", "args.grad_v_strides[1]": "args.grad_v_strides[1]", "args.grad_v_strides[2]": "args.grad_v_strides[2]"},
    constants={},
)


def causal_dot_product_backward(
    q: Array,
    k: Array,
    v: Array,
    grad_out: Array,
    *,
    grad_q: Array | None = None,
    grad_k: Array | None = None,
    grad_v: Array | None = None,
    state_in: Array | None = None,
    grad_state_out: Array | None = None,
    grad_state_in: Array | None = None,
    sums_in: Array | None = None,
    grad_sums_out: Array | None = None,
    grad_sums_in: Array | None = None,
    key_lengths: Array | None = None,
    grad_dtype: _abi.DType | None = None,
    eps: float | None = None,
    normalized: bool | None = None,
    max_length: int | None = None,
    solver: str | None = None,
) -> tuple[Any, Any, Any]:
    """The gradients of `mxp_causal_dot_product`, from its inputs alone. No output may overlap anything. Returns `grad_q`,
    `grad_k`, `grad_v`.

    q: `[batch, heads, length, key_dim]`.
    k: `[batch, heads, length, key_dim]`.
    v: `[batch, heads, length, value_dim]`.
    grad_out: `[batch, heads, length, value_dim]`.
    grad_q: `[batch, heads, length, key_dim]`.
    grad_k: `[batch, heads, length, key_dim]`.
    grad_v: `[batch, heads, length, value_dim]`.
    state_in: `[batch, heads, key_dim, value_dim]`. In C: `[batch, heads, key_dim, value_dim]`, or NULL to start
        from zeros.
    grad_state_out: `[batch, heads, key_dim, value_dim]`.
    grad_state_in: `[batch, heads, key_dim, value_dim]`.
    sums_in: `[batch, heads, key_dim]`. In C: Likewise for the normalized form's `[batch, heads, key_dim]` sums.
    grad_sums_out: `[batch, heads, key_dim]`.
    grad_sums_in: `[batch, heads, key_dim]`.
    key_lengths: i32 `[batch]`. In C: NULL, or a value for each sequence in the stream's memory. Its keys and values
        from there on count as zeros.
    eps: In C: In host memory. NULL means 1e-6.
    normalized: Non-zero applies elu + 1 to q and k, keeps `sums += k` too, and divides the output by
        `q . sums + eps`.
    max_length: With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them.
    solver: The name of a solver to force.
    """
    results: tuple[Any, ...] = _CAUSAL_DOT_PRODUCT_BACKWARD.run((q, k, v, grad_out, grad_q, grad_k, grad_v, state_in, grad_state_out, grad_state_in, sums_in, grad_sums_out, grad_sums_in, key_lengths,), (eps, normalized, max_length, solver, grad_dtype,))
    return results


_GATED_DELTA_RULE = Form(
    name="gated_delta_rule",
    operation="gated_delta_rule",
    holders={"args": "gated_delta_rule_args", "pool": "state_pool"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("q", "args.q", "in", True, "dtype", "", "[batch, key_heads, length, key_dim]", [Axis("batch", "args.q_strides[0]", "plain", 1, 1, 0), Axis("key_heads", "args.q_strides[1]", "plain", 1, 1, 0), Axis("length", "args.q_strides[2]", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("k", "args.k", "in", True, "dtype", "", "[batch, key_heads, length, key_dim]", [Axis("batch", "args.k_strides[0]", "plain", 1, 1, 0), Axis("key_heads", "args.k_strides[1]", "plain", 1, 1, 0), Axis("length", "args.k_strides[2]", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("v", "args.v", "in", True, "dtype", "", "[batch, value_heads, length, value_dim]", [Axis("batch", "args.v_strides[0]", "plain", 1, 1, 0), Axis("value_heads", "args.v_strides[1]", "plain", 1, 1, 0), Axis("length", "args.v_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("out", "args.out", "out", True, "dtype", "", "[batch, value_heads, length, value_dim]", [Axis("batch", "args.out_strides[0]", "plain", 1, 1, 0), Axis("value_heads", "args.out_strides[1]", "plain", 1, 1, 0), Axis("length", "args.out_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("beta", "args.beta", "in", False, "beta_dtype", "", "[batch, value_heads, length]", [Axis("batch", "args.beta_strides[0]", "plain", 1, 1, 0), Axis("value_heads", "args.beta_strides[1]", "plain", 1, 1, 0), Axis("length", "args.beta_strides[2]", "plain", 1, 1, 0)], False),
        Operand("states", "pool.states", "inout", False, "f32", "", "[slots, value_heads, key_dim, value_dim]", [Axis("slots", "pool.slot_stride", "plain", 1, 1, 0), Axis("value_heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("indices", "pool.indices", "in", False, "i32", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("has_state", "pool.has_state", "in", False, "u8", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("a_log", "args.a_log", "in", False, "f32", "", "[value_heads]", [Axis("value_heads", "", "plain", 1, 1, 0)], False),
        Operand("token_indices", "pool.token_indices", "in", False, "i32", "", "[batch, length]", [Axis("batch", "", "plain", 1, 1, 0), Axis("length", "", "plain", 1, 1, 0)], False),
        Operand("g", "args.g", "in", True, "g_dtype", "", "[batch, value_heads, length]", [Axis("batch", "args.g_strides[0]", "plain", 1, 1, 0), Axis("value_heads", "args.g_strides[1]", "plain", 1, 1, 0), Axis("length", "args.g_strides[2]", "plain", 1, 1, 0)], False),
        Operand("dt_bias", "args.dt_bias", "in", False, "f32", "", "[value_heads]", [Axis("value_heads", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.scale", "f32", True),
        Setting("args.normalize_qk", "bool", False),
        Setting("args.decay_activation", "mxp_decay_activation", False),
        Setting("args.decay_bound", "f32", False),
        Setting("args.beta_sigmoid", "bool", False),
        Setting("args.no_delta", "bool", False),
        Setting("args.max_length", "i64", False),
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.q_strides[0]": "args.q_strides[0]", "args.q_strides[1]": "args.q_strides[1]", "args.q_strides[2]": "args.q_strides[2]", "args.batch": "batch", "args.key_heads": "key_heads", "args.length": "length", "args.key_dim": "key_dim", "args.dtype": "dtype", "args.k_strides[0]": "args.k_strides[0]", "args.k_strides[1]": "args.k_strides[1]", "args.k_strides[2]": "args.k_strides[2]", "args.v_strides[0]": "args.v_strides[0]", "args.v_strides[1]": "args.v_strides[1]", "args.v_strides[2]": "args.v_strides[2]", "args.value_heads": "value_heads", "args.value_dim": "value_dim", "args.out_strides[0]": "args.out_strides[0]", "args.out_strides[1]": "args.out_strides[1]", "args.out_strides[2]": "args.out_strides[2]", "args.beta_strides[0]": "args.beta_strides[0]", "args.beta_strides[1]": "args.beta_strides[1]", "args.beta_strides[2]": "args.beta_strides[2]", "args.beta_dtype": "beta_dtype", "pool.slot_stride": "pool.slot_stride", "pool.slots": "slots", "args.g_strides[0]": "args.g_strides[0]", "args.g_strides[1]": "args.g_strides[1]", "args.g_strides[2]": "args.g_strides[2]", "args.g_dtype": "g_dtype"},
    constants={"args.decay": "MXP_STATE_DECAY_PER_HEAD"},
)


def gated_delta_rule(
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    *,
    out: Array | None = None,
    beta: Array | None = None,
    states: Array | None = None,
    indices: Array | None = None,
    has_state: Array | None = None,
    a_log: Array | None = None,
    token_indices: Array | None = None,
    dt_bias: Array | None = None,
    scale: float | None = None,
    normalize_qk: bool | None = None,
    decay_activation: _abi.DecayActivation | None = None,
    decay_bound: float | None = None,
    beta_sigmoid: bool | None = None,
    no_delta: bool | None = None,
    max_length: int | None = None,
    solver: str | None = None,
) -> Any:
    """The gated delta rule, with a log-decay for each head. Returns `out`.

    q: `[batch, key_heads, length, key_dim]`.
    k: `[batch, key_heads, length, key_dim]`.
    v: `[batch, value_heads, length, value_dim]`.
    out: `[batch, value_heads, length, value_dim]`.
    beta: `[batch, value_heads, length]`. In C: One for each value head of each token.
    states: f32 `[slots, value_heads, key_dim, value_dim]`. In C: Each slot is contiguous. The operation gives its
        shape and type.
    indices: i32 `[batch]`. In C: Each sequence's slot, in the stream's memory. A sequence whose slot is negative or
        out of range is padding: its output is zeros, and it writes no state. NULL gives sequence s slot s.
    has_state: u8 `[batch]`. In C: A byte for each sequence, in the stream's memory. At 0 the sequence starts from
        zeros, and its slot is not read. NULL means that all have a state.
    a_log: f32 `[value_heads]`. In C: For the activation: a value for each value head, in the stream's memory. NULL
        means zeros.
    token_indices: i32 `[batch, length]`. In C: For speculative decoding: NULL, or a slot for each token, in the
        stream's memory, as `[batch, length]` or with `cu_seqlens` as `[length]`. The state after each token then goes
        there, unless that slot is negative or out of range, and to no other slot. One of them may be the slot that the
        sequence starts from.
    g: `[batch, value_heads, length]`.
    dt_bias: f32 `[value_heads]`. In C: The same, but with one for each of a token's log-decays.
    scale: In C: In host memory. NULL means `1 / sqrt(key_dim)`.
    normalize_qk: Non-zero first divides each head of q and of k by `sqrt(sum of its squares + 1e-6)`.
    decay_activation: The struct's `decay_activation`.
    decay_bound: For `MXP_DECAY_ACTIVATION_SIGMOID`: the least log-decay, such as -5.
    beta_sigmoid: Non-zero first applies the sigmoid to `beta`.
    no_delta: Non-zero gives gated linear attention: `delta = v`, and `beta` is not used.
    max_length: With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them.
    solver: The name of a solver to force.
    """
    return _GATED_DELTA_RULE.run((q, k, v, out, beta, states, indices, has_state, a_log, token_indices, g, dt_bias,), (scale, normalize_qk, decay_activation, decay_bound, beta_sigmoid, no_delta, max_length, solver,))


_CHANNEL_GATED_DELTA_RULE = Form(
    name="channel_gated_delta_rule",
    operation="gated_delta_rule",
    holders={"args": "gated_delta_rule_args", "pool": "state_pool"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("q", "args.q", "in", True, "dtype", "", "[batch, key_heads, length, key_dim]", [Axis("batch", "args.q_strides[0]", "plain", 1, 1, 0), Axis("key_heads", "args.q_strides[1]", "plain", 1, 1, 0), Axis("length", "args.q_strides[2]", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("k", "args.k", "in", True, "dtype", "", "[batch, key_heads, length, key_dim]", [Axis("batch", "args.k_strides[0]", "plain", 1, 1, 0), Axis("key_heads", "args.k_strides[1]", "plain", 1, 1, 0), Axis("length", "args.k_strides[2]", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("v", "args.v", "in", True, "dtype", "", "[batch, value_heads, length, value_dim]", [Axis("batch", "args.v_strides[0]", "plain", 1, 1, 0), Axis("value_heads", "args.v_strides[1]", "plain", 1, 1, 0), Axis("length", "args.v_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("out", "args.out", "out", True, "dtype", "", "[batch, value_heads, length, value_dim]", [Axis("batch", "args.out_strides[0]", "plain", 1, 1, 0), Axis("value_heads", "args.out_strides[1]", "plain", 1, 1, 0), Axis("length", "args.out_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("beta", "args.beta", "in", False, "beta_dtype", "", "[batch, value_heads, length]", [Axis("batch", "args.beta_strides[0]", "plain", 1, 1, 0), Axis("value_heads", "args.beta_strides[1]", "plain", 1, 1, 0), Axis("length", "args.beta_strides[2]", "plain", 1, 1, 0)], False),
        Operand("states", "pool.states", "inout", False, "f32", "", "[slots, value_heads, key_dim, value_dim]", [Axis("slots", "pool.slot_stride", "plain", 1, 1, 0), Axis("value_heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("indices", "pool.indices", "in", False, "i32", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("has_state", "pool.has_state", "in", False, "u8", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("a_log", "args.a_log", "in", False, "f32", "", "[value_heads]", [Axis("value_heads", "", "plain", 1, 1, 0)], False),
        Operand("token_indices", "pool.token_indices", "in", False, "i32", "", "[batch, length]", [Axis("batch", "", "plain", 1, 1, 0), Axis("length", "", "plain", 1, 1, 0)], False),
        Operand("g", "args.g", "in", True, "g_dtype", "", "[batch, value_heads, length, key_dim]", [Axis("batch", "args.g_strides[0]", "plain", 1, 1, 0), Axis("value_heads", "args.g_strides[1]", "plain", 1, 1, 0), Axis("length", "args.g_strides[2]", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("dt_bias", "args.dt_bias", "in", False, "f32", "", "[value_heads, key_dim]", [Axis("value_heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.scale", "f32", True),
        Setting("args.normalize_qk", "bool", False),
        Setting("args.decay_activation", "mxp_decay_activation", False),
        Setting("args.decay_bound", "f32", False),
        Setting("args.beta_sigmoid", "bool", False),
        Setting("args.no_delta", "bool", False),
        Setting("args.max_length", "i64", False),
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.q_strides[0]": "args.q_strides[0]", "args.q_strides[1]": "args.q_strides[1]", "args.q_strides[2]": "args.q_strides[2]", "args.batch": "batch", "args.key_heads": "key_heads", "args.length": "length", "args.key_dim": "key_dim", "args.dtype": "dtype", "args.k_strides[0]": "args.k_strides[0]", "args.k_strides[1]": "args.k_strides[1]", "args.k_strides[2]": "args.k_strides[2]", "args.v_strides[0]": "args.v_strides[0]", "args.v_strides[1]": "args.v_strides[1]", "args.v_strides[2]": "args.v_strides[2]", "args.value_heads": "value_heads", "args.value_dim": "value_dim", "args.out_strides[0]": "args.out_strides[0]", "args.out_strides[1]": "args.out_strides[1]", "args.out_strides[2]": "args.out_strides[2]", "args.beta_strides[0]": "args.beta_strides[0]", "args.beta_strides[1]": "args.beta_strides[1]", "args.beta_strides[2]": "args.beta_strides[2]", "args.beta_dtype": "beta_dtype", "pool.slot_stride": "pool.slot_stride", "pool.slots": "slots", "args.g_strides[0]": "args.g_strides[0]", "args.g_strides[1]": "args.g_strides[1]", "args.g_strides[2]": "args.g_strides[2]", "args.g_dtype": "g_dtype"},
    constants={"args.decay": "MXP_STATE_DECAY_PER_CHANNEL"},
)


def channel_gated_delta_rule(
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    *,
    out: Array | None = None,
    beta: Array | None = None,
    states: Array | None = None,
    indices: Array | None = None,
    has_state: Array | None = None,
    a_log: Array | None = None,
    token_indices: Array | None = None,
    dt_bias: Array | None = None,
    scale: float | None = None,
    normalize_qk: bool | None = None,
    decay_activation: _abi.DecayActivation | None = None,
    decay_bound: float | None = None,
    beta_sigmoid: bool | None = None,
    no_delta: bool | None = None,
    max_length: int | None = None,
    solver: str | None = None,
) -> Any:
    """The gated delta rule, with a log-decay for each channel. Returns `out`.

    q: `[batch, key_heads, length, key_dim]`.
    k: `[batch, key_heads, length, key_dim]`.
    v: `[batch, value_heads, length, value_dim]`.
    out: `[batch, value_heads, length, value_dim]`.
    beta: `[batch, value_heads, length]`. In C: One for each value head of each token.
    states: f32 `[slots, value_heads, key_dim, value_dim]`. In C: Each slot is contiguous. The operation gives its
        shape and type.
    indices: i32 `[batch]`. In C: Each sequence's slot, in the stream's memory. A sequence whose slot is negative or
        out of range is padding: its output is zeros, and it writes no state. NULL gives sequence s slot s.
    has_state: u8 `[batch]`. In C: A byte for each sequence, in the stream's memory. At 0 the sequence starts from
        zeros, and its slot is not read. NULL means that all have a state.
    a_log: f32 `[value_heads]`. In C: For the activation: a value for each value head, in the stream's memory. NULL
        means zeros.
    token_indices: i32 `[batch, length]`. In C: For speculative decoding: NULL, or a slot for each token, in the
        stream's memory, as `[batch, length]` or with `cu_seqlens` as `[length]`. The state after each token then goes
        there, unless that slot is negative or out of range, and to no other slot. One of them may be the slot that the
        sequence starts from.
    g: `[batch, value_heads, length, key_dim]`.
    dt_bias: f32 `[value_heads, key_dim]`. In C: The same, but with one for each of a token's log-decays.
    scale: In C: In host memory. NULL means `1 / sqrt(key_dim)`.
    normalize_qk: Non-zero first divides each head of q and of k by `sqrt(sum of its squares + 1e-6)`.
    decay_activation: The struct's `decay_activation`.
    decay_bound: For `MXP_DECAY_ACTIVATION_SIGMOID`: the least log-decay, such as -5.
    beta_sigmoid: Non-zero first applies the sigmoid to `beta`.
    no_delta: Non-zero gives gated linear attention: `delta = v`, and `beta` is not used.
    max_length: With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them.
    solver: The name of a solver to force.
    """
    return _CHANNEL_GATED_DELTA_RULE.run((q, k, v, out, beta, states, indices, has_state, a_log, token_indices, g, dt_bias,), (scale, normalize_qk, decay_activation, decay_bound, beta_sigmoid, no_delta, max_length, solver,))


_PACKED_GATED_DELTA_RULE = Form(
    name="packed_gated_delta_rule",
    operation="gated_delta_rule",
    holders={"args": "gated_delta_rule_args", "pool": "state_pool"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("q", "args.q", "in", True, "dtype", "", "[length, key_heads, key_dim]", [Axis("length", "args.q_strides[2]", "plain", 1, 1, 0), Axis("key_heads", "args.q_strides[1]", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("k", "args.k", "in", True, "dtype", "", "[length, key_heads, key_dim]", [Axis("length", "args.k_strides[2]", "plain", 1, 1, 0), Axis("key_heads", "args.k_strides[1]", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("v", "args.v", "in", True, "dtype", "", "[length, value_heads, value_dim]", [Axis("length", "args.v_strides[2]", "plain", 1, 1, 0), Axis("value_heads", "args.v_strides[1]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("out", "args.out", "out", True, "dtype", "", "[length, value_heads, value_dim]", [Axis("length", "args.out_strides[2]", "plain", 1, 1, 0), Axis("value_heads", "args.out_strides[1]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("beta", "args.beta", "in", False, "beta_dtype", "", "[length, value_heads]", [Axis("length", "args.beta_strides[2]", "plain", 1, 1, 0), Axis("value_heads", "args.beta_strides[1]", "plain", 1, 1, 0)], False),
        Operand("states", "pool.states", "inout", False, "f32", "", "[slots, value_heads, key_dim, value_dim]", [Axis("slots", "pool.slot_stride", "plain", 1, 1, 0), Axis("value_heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("indices", "pool.indices", "in", False, "i32", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("has_state", "pool.has_state", "in", False, "u8", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("a_log", "args.a_log", "in", False, "f32", "", "[value_heads]", [Axis("value_heads", "", "plain", 1, 1, 0)], False),
        Operand("token_indices", "pool.token_indices", "in", False, "i32", "", "[length]", [Axis("length", "", "plain", 1, 1, 0)], False),
        Operand("g", "args.g", "in", True, "g_dtype", "", "[length, value_heads]", [Axis("length", "args.g_strides[2]", "plain", 1, 1, 0), Axis("value_heads", "args.g_strides[1]", "plain", 1, 1, 0)], False),
        Operand("cu_seqlens", "args.cu_seqlens", "in", True, "i32", "", "[batch+1]", [Axis("batch", "", "plain", 1, 1, 1)], False),
        Operand("dt_bias", "args.dt_bias", "in", False, "f32", "", "[value_heads]", [Axis("value_heads", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.scale", "f32", True),
        Setting("args.normalize_qk", "bool", False),
        Setting("args.decay_activation", "mxp_decay_activation", False),
        Setting("args.decay_bound", "f32", False),
        Setting("args.beta_sigmoid", "bool", False),
        Setting("args.no_delta", "bool", False),
        Setting("args.max_length", "i64", False),
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.q_strides[2]": "args.q_strides[2]", "args.q_strides[1]": "args.q_strides[1]", "args.length": "length", "args.key_heads": "key_heads", "args.key_dim": "key_dim", "args.dtype": "dtype", "args.k_strides[2]": "args.k_strides[2]", "args.k_strides[1]": "args.k_strides[1]", "args.v_strides[2]": "args.v_strides[2]", "args.v_strides[1]": "args.v_strides[1]", "args.value_heads": "value_heads", "args.value_dim": "value_dim", "args.out_strides[2]": "args.out_strides[2]", "args.out_strides[1]": "args.out_strides[1]", "args.beta_strides[2]": "args.beta_strides[2]", "args.beta_strides[1]": "args.beta_strides[1]", "args.beta_dtype": "beta_dtype", "pool.slot_stride": "pool.slot_stride", "pool.slots": "slots", "args.batch": "batch", "args.g_strides[2]": "args.g_strides[2]", "args.g_strides[1]": "args.g_strides[1]", "args.g_dtype": "g_dtype"},
    constants={"args.decay": "MXP_STATE_DECAY_PER_HEAD"},
)


def packed_gated_delta_rule(
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    cu_seqlens: Array,
    *,
    out: Array | None = None,
    beta: Array | None = None,
    states: Array | None = None,
    indices: Array | None = None,
    has_state: Array | None = None,
    a_log: Array | None = None,
    token_indices: Array | None = None,
    dt_bias: Array | None = None,
    scale: float | None = None,
    normalize_qk: bool | None = None,
    decay_activation: _abi.DecayActivation | None = None,
    decay_bound: float | None = None,
    beta_sigmoid: bool | None = None,
    no_delta: bool | None = None,
    max_length: int | None = None,
    solver: str | None = None,
) -> Any:
    """The gated delta rule over sequences that lie end to end, with a log-decay for each head. Returns `out`.

    q: `[length, key_heads, key_dim]`.
    k: `[length, key_heads, key_dim]`.
    v: `[length, value_heads, value_dim]`.
    out: `[length, value_heads, value_dim]`.
    beta: `[length, value_heads]`. In C: One for each value head of each token.
    states: f32 `[slots, value_heads, key_dim, value_dim]`. In C: Each slot is contiguous. The operation gives its
        shape and type.
    indices: i32 `[batch]`. In C: Each sequence's slot, in the stream's memory. A sequence whose slot is negative or
        out of range is padding: its output is zeros, and it writes no state. NULL gives sequence s slot s.
    has_state: u8 `[batch]`. In C: A byte for each sequence, in the stream's memory. At 0 the sequence starts from
        zeros, and its slot is not read. NULL means that all have a state.
    a_log: f32 `[value_heads]`. In C: For the activation: a value for each value head, in the stream's memory. NULL
        means zeros.
    token_indices: i32 `[length]`. In C: For speculative decoding: NULL, or a slot for each token, in the stream's
        memory, as `[batch, length]` or with `cu_seqlens` as `[length]`. The state after each token then goes there,
        unless that slot is negative or out of range, and to no other slot. One of them may be the slot that the
        sequence starts from.
    g: `[length, value_heads]`.
    cu_seqlens: i32 `[batch+1]`.
    dt_bias: f32 `[value_heads]`. In C: The same, but with one for each of a token's log-decays.
    scale: In C: In host memory. NULL means `1 / sqrt(key_dim)`.
    normalize_qk: Non-zero first divides each head of q and of k by `sqrt(sum of its squares + 1e-6)`.
    decay_activation: The struct's `decay_activation`.
    decay_bound: For `MXP_DECAY_ACTIVATION_SIGMOID`: the least log-decay, such as -5.
    beta_sigmoid: Non-zero first applies the sigmoid to `beta`.
    no_delta: Non-zero gives gated linear attention: `delta = v`, and `beta` is not used.
    max_length: With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them.
    solver: The name of a solver to force.
    """
    return _PACKED_GATED_DELTA_RULE.run((q, k, v, out, beta, states, indices, has_state, a_log, token_indices, g, cu_seqlens, dt_bias,), (scale, normalize_qk, decay_activation, decay_bound, beta_sigmoid, no_delta, max_length, solver,))


_PACKED_CHANNEL_GATED_DELTA_RULE = Form(
    name="packed_channel_gated_delta_rule",
    operation="gated_delta_rule",
    holders={"args": "gated_delta_rule_args", "pool": "state_pool"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("q", "args.q", "in", True, "dtype", "", "[length, key_heads, key_dim]", [Axis("length", "args.q_strides[2]", "plain", 1, 1, 0), Axis("key_heads", "args.q_strides[1]", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("k", "args.k", "in", True, "dtype", "", "[length, key_heads, key_dim]", [Axis("length", "args.k_strides[2]", "plain", 1, 1, 0), Axis("key_heads", "args.k_strides[1]", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("v", "args.v", "in", True, "dtype", "", "[length, value_heads, value_dim]", [Axis("length", "args.v_strides[2]", "plain", 1, 1, 0), Axis("value_heads", "args.v_strides[1]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("out", "args.out", "out", True, "dtype", "", "[length, value_heads, value_dim]", [Axis("length", "args.out_strides[2]", "plain", 1, 1, 0), Axis("value_heads", "args.out_strides[1]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("beta", "args.beta", "in", False, "beta_dtype", "", "[length, value_heads]", [Axis("length", "args.beta_strides[2]", "plain", 1, 1, 0), Axis("value_heads", "args.beta_strides[1]", "plain", 1, 1, 0)], False),
        Operand("states", "pool.states", "inout", False, "f32", "", "[slots, value_heads, key_dim, value_dim]", [Axis("slots", "pool.slot_stride", "plain", 1, 1, 0), Axis("value_heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("indices", "pool.indices", "in", False, "i32", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("has_state", "pool.has_state", "in", False, "u8", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("a_log", "args.a_log", "in", False, "f32", "", "[value_heads]", [Axis("value_heads", "", "plain", 1, 1, 0)], False),
        Operand("token_indices", "pool.token_indices", "in", False, "i32", "", "[length]", [Axis("length", "", "plain", 1, 1, 0)], False),
        Operand("g", "args.g", "in", True, "g_dtype", "", "[length, value_heads, key_dim]", [Axis("length", "args.g_strides[2]", "plain", 1, 1, 0), Axis("value_heads", "args.g_strides[1]", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
        Operand("cu_seqlens", "args.cu_seqlens", "in", True, "i32", "", "[batch+1]", [Axis("batch", "", "plain", 1, 1, 1)], False),
        Operand("dt_bias", "args.dt_bias", "in", False, "f32", "", "[value_heads, key_dim]", [Axis("value_heads", "", "plain", 1, 1, 0), Axis("key_dim", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.scale", "f32", True),
        Setting("args.normalize_qk", "bool", False),
        Setting("args.decay_activation", "mxp_decay_activation", False),
        Setting("args.decay_bound", "f32", False),
        Setting("args.beta_sigmoid", "bool", False),
        Setting("args.no_delta", "bool", False),
        Setting("args.max_length", "i64", False),
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.q_strides[2]": "args.q_strides[2]", "args.q_strides[1]": "args.q_strides[1]", "args.length": "length", "args.key_heads": "key_heads", "args.key_dim": "key_dim", "args.dtype": "dtype", "args.k_strides[2]": "args.k_strides[2]", "args.k_strides[1]": "args.k_strides[1]", "args.v_strides[2]": "args.v_strides[2]", "args.v_strides[1]": "args.v_strides[1]", "args.value_heads": "value_heads", "args.value_dim": "value_dim", "args.out_strides[2]": "args.out_strides[2]", "args.out_strides[1]": "args.out_strides[1]", "args.beta_strides[2]": "args.beta_strides[2]", "args.beta_strides[1]": "args.beta_strides[1]", "args.beta_dtype": "beta_dtype", "pool.slot_stride": "pool.slot_stride", "pool.slots": "slots", "args.batch": "batch", "args.g_strides[2]": "args.g_strides[2]", "args.g_strides[1]": "args.g_strides[1]", "args.g_dtype": "g_dtype"},
    constants={"args.decay": "MXP_STATE_DECAY_PER_CHANNEL"},
)


def packed_channel_gated_delta_rule(
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    cu_seqlens: Array,
    *,
    out: Array | None = None,
    beta: Array | None = None,
    states: Array | None = None,
    indices: Array | None = None,
    has_state: Array | None = None,
    a_log: Array | None = None,
    token_indices: Array | None = None,
    dt_bias: Array | None = None,
    scale: float | None = None,
    normalize_qk: bool | None = None,
    decay_activation: _abi.DecayActivation | None = None,
    decay_bound: float | None = None,
    beta_sigmoid: bool | None = None,
    no_delta: bool | None = None,
    max_length: int | None = None,
    solver: str | None = None,
) -> Any:
    """The gated delta rule over sequences that lie end to end, with a log-decay for each channel. Returns `out`.

    q: `[length, key_heads, key_dim]`.
    k: `[length, key_heads, key_dim]`.
    v: `[length, value_heads, value_dim]`.
    out: `[length, value_heads, value_dim]`.
    beta: `[length, value_heads]`. In C: One for each value head of each token.
    states: f32 `[slots, value_heads, key_dim, value_dim]`. In C: Each slot is contiguous. The operation gives its
        shape and type.
    indices: i32 `[batch]`. In C: Each sequence's slot, in the stream's memory. A sequence whose slot is negative or
        out of range is padding: its output is zeros, and it writes no state. NULL gives sequence s slot s.
    has_state: u8 `[batch]`. In C: A byte for each sequence, in the stream's memory. At 0 the sequence starts from
        zeros, and its slot is not read. NULL means that all have a state.
    a_log: f32 `[value_heads]`. In C: For the activation: a value for each value head, in the stream's memory. NULL
        means zeros.
    token_indices: i32 `[length]`. In C: For speculative decoding: NULL, or a slot for each token, in the stream's
        memory, as `[batch, length]` or with `cu_seqlens` as `[length]`. The state after each token then goes there,
        unless that slot is negative or out of range, and to no other slot. One of them may be the slot that the
        sequence starts from.
    g: `[length, value_heads, key_dim]`.
    cu_seqlens: i32 `[batch+1]`.
    dt_bias: f32 `[value_heads, key_dim]`. In C: The same, but with one for each of a token's log-decays.
    scale: In C: In host memory. NULL means `1 / sqrt(key_dim)`.
    normalize_qk: Non-zero first divides each head of q and of k by `sqrt(sum of its squares + 1e-6)`.
    decay_activation: The struct's `decay_activation`.
    decay_bound: For `MXP_DECAY_ACTIVATION_SIGMOID`: the least log-decay, such as -5.
    beta_sigmoid: Non-zero first applies the sigmoid to `beta`.
    no_delta: Non-zero gives gated linear attention: `delta = v`, and `beta` is not used.
    max_length: With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them.
    solver: The name of a solver to force.
    """
    return _PACKED_CHANNEL_GATED_DELTA_RULE.run((q, k, v, out, beta, states, indices, has_state, a_log, token_indices, g, cu_seqlens, dt_bias,), (scale, normalize_qk, decay_activation, decay_bound, beta_sigmoid, no_delta, max_length, solver,))


_CAUSAL_CONV1D = Form(
    name="causal_conv1d",
    operation="causal_conv1d",
    holders={"args": "causal_conv1d_args", "pool": "state_pool"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("x", "args.x", "in", True, "dtype", "", "[batch, length, channels]", [Axis("batch", "args.x_strides[0]", "plain", 1, 1, 0), Axis("length", "args.x_strides[1]", "plain", 1, 1, 0), Axis("channels", "", "plain", 1, 1, 0)], False),
        Operand("weight", "args.weight", "in", True, "dtype", "", "[channels, width]", [Axis("channels", "", "plain", 1, 1, 0), Axis("width", "", "plain", 1, 1, 0)], False),
        Operand("bias", "args.bias", "in", False, "dtype", "", "[channels]", [Axis("channels", "", "plain", 1, 1, 0)], False),
        Operand("states", "pool.states", "inout", False, "dtype", "", "[slots, channels, width-1]", [Axis("slots", "pool.slot_stride", "plain", 1, 1, 0), Axis("channels", "", "plain", 1, 1, 0), Axis("width", "", "plain", 1, 1, -1)], False),
        Operand("indices", "pool.indices", "in", False, "i32", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("has_state", "pool.has_state", "in", False, "u8", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("y", "args.y", "out", True, "dtype", "", "[batch, length, channels]", [Axis("batch", "args.y_strides[0]", "plain", 1, 1, 0), Axis("length", "args.y_strides[1]", "plain", 1, 1, 0), Axis("channels", "", "plain", 1, 1, 0)], False),
        Operand("token_indices", "pool.token_indices", "in", False, "i32", "", "[batch, length]", [Axis("batch", "", "plain", 1, 1, 0), Axis("length", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.activation", "mxp_activation", False),
        Setting("args.max_length", "i64", False),
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.x_strides[0]": "args.x_strides[0]", "args.x_strides[1]": "args.x_strides[1]", "args.batch": "batch", "args.length": "length", "args.channels": "channels", "args.dtype": "dtype", "args.width": "width", "pool.slot_stride": "pool.slot_stride", "pool.slots": "slots", "args.y_strides[0]": "args.y_strides[0]", "args.y_strides[1]": "args.y_strides[1]"},
    constants={},
)


def causal_conv1d(
    x: Array,
    weight: Array,
    *,
    bias: Array | None = None,
    states: Array | None = None,
    indices: Array | None = None,
    has_state: Array | None = None,
    y: Array | None = None,
    token_indices: Array | None = None,
    activation: _abi.Activation | None = None,
    max_length: int | None = None,
    solver: str | None = None,
) -> Any:
    """A short depthwise convolution over each channel's latest tokens, for prefill and for decoding. Neither `y` nor the
    pool may overlap anything. Returns `y`.

    x: `[batch, length, channels]`.
    weight: `[channels, width]`.
    bias: `[channels]`. In C: NULL, or `[channels]`.
    states: `[slots, channels, width-1]`. In C: Each slot is contiguous. The operation gives its shape and type.
    indices: i32 `[batch]`. In C: Each sequence's slot, in the stream's memory. A sequence whose slot is negative or
        out of range is padding: its output is zeros, and it writes no state. NULL gives sequence s slot s.
    has_state: u8 `[batch]`. In C: A byte for each sequence, in the stream's memory. At 0 the sequence starts from
        zeros, and its slot is not read. NULL means that all have a state.
    y: `[batch, length, channels]`.
    token_indices: i32 `[batch, length]`. In C: For speculative decoding: NULL, or a slot for each token, in the
        stream's memory, as `[batch, length]` or with `cu_seqlens` as `[length]`. The state after each token then goes
        there, unless that slot is negative or out of range, and to no other slot. One of them may be the slot that the
        sequence starts from.
    activation: 0 or `MXP_ACTIVATION_SILU`.
    max_length: The struct's `max_length`.
    solver: The name of a solver to force.
    """
    return _CAUSAL_CONV1D.run((x, weight, bias, states, indices, has_state, y, token_indices,), (activation, max_length, solver,))


_PACKED_CAUSAL_CONV1D = Form(
    name="packed_causal_conv1d",
    operation="causal_conv1d",
    holders={"args": "causal_conv1d_args", "pool": "state_pool"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("x", "args.x", "in", True, "dtype", "", "[length, channels]", [Axis("length", "args.x_strides[1]", "plain", 1, 1, 0), Axis("channels", "", "plain", 1, 1, 0)], False),
        Operand("weight", "args.weight", "in", True, "dtype", "", "[channels, width]", [Axis("channels", "", "plain", 1, 1, 0), Axis("width", "", "plain", 1, 1, 0)], False),
        Operand("bias", "args.bias", "in", False, "dtype", "", "[channels]", [Axis("channels", "", "plain", 1, 1, 0)], False),
        Operand("states", "pool.states", "inout", False, "dtype", "", "[slots, channels, width-1]", [Axis("slots", "pool.slot_stride", "plain", 1, 1, 0), Axis("channels", "", "plain", 1, 1, 0), Axis("width", "", "plain", 1, 1, -1)], False),
        Operand("indices", "pool.indices", "in", False, "i32", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("has_state", "pool.has_state", "in", False, "u8", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("cu_seqlens", "args.cu_seqlens", "in", True, "i32", "", "[batch+1]", [Axis("batch", "", "plain", 1, 1, 1)], False),
        Operand("y", "args.y", "out", True, "dtype", "", "[length, channels]", [Axis("length", "args.y_strides[1]", "plain", 1, 1, 0), Axis("channels", "", "plain", 1, 1, 0)], False),
        Operand("token_indices", "pool.token_indices", "in", False, "i32", "", "[length]", [Axis("length", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.activation", "mxp_activation", False),
        Setting("args.max_length", "i64", False),
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.x_strides[1]": "args.x_strides[1]", "args.length": "length", "args.channels": "channels", "args.dtype": "dtype", "args.width": "width", "pool.slot_stride": "pool.slot_stride", "pool.slots": "slots", "args.batch": "batch", "args.y_strides[1]": "args.y_strides[1]"},
    constants={},
)


def packed_causal_conv1d(
    x: Array,
    weight: Array,
    cu_seqlens: Array,
    *,
    bias: Array | None = None,
    states: Array | None = None,
    indices: Array | None = None,
    has_state: Array | None = None,
    y: Array | None = None,
    token_indices: Array | None = None,
    activation: _abi.Activation | None = None,
    max_length: int | None = None,
    solver: str | None = None,
) -> Any:
    """A short depthwise convolution over sequences that lie end to end. Returns `y`.

    x: `[length, channels]`.
    weight: `[channels, width]`.
    bias: `[channels]`. In C: NULL, or `[channels]`.
    states: `[slots, channels, width-1]`. In C: Each slot is contiguous. The operation gives its shape and type.
    indices: i32 `[batch]`. In C: Each sequence's slot, in the stream's memory. A sequence whose slot is negative or
        out of range is padding: its output is zeros, and it writes no state. NULL gives sequence s slot s.
    has_state: u8 `[batch]`. In C: A byte for each sequence, in the stream's memory. At 0 the sequence starts from
        zeros, and its slot is not read. NULL means that all have a state.
    cu_seqlens: i32 `[batch+1]`.
    y: `[length, channels]`.
    token_indices: i32 `[length]`. In C: For speculative decoding: NULL, or a slot for each token, in the stream's
        memory, as `[batch, length]` or with `cu_seqlens` as `[length]`. The state after each token then goes there,
        unless that slot is negative or out of range, and to no other slot. One of them may be the slot that the
        sequence starts from.
    activation: 0 or `MXP_ACTIVATION_SILU`.
    max_length: The struct's `max_length`.
    solver: The name of a solver to force.
    """
    return _PACKED_CAUSAL_CONV1D.run((x, weight, bias, states, indices, has_state, cu_seqlens, y, token_indices,), (activation, max_length, solver,))


_GATHER = Form(
    name="gather",
    operation="gather",
    holders={"args": "gather_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("table", "args.table", "in", True, "dtype", "", "[table_rows, cols]", [Axis("table_rows", "args.table_stride", "plain", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("indices", "args.indices", "in", True, "i32", "", "[...rows]", [Axis("rows", "", "merged", 1, 1, 0)], False),
        Operand("out", "args.out", "out", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.out_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.table_stride": "args.table_stride", "args.table_rows": "table_rows", "args.cols": "cols", "args.dtype": "dtype", "args.rows": "rows", "args.out_stride": "args.out_stride"},
    constants={},
)


def gather(
    table: Array,
    indices: Array,
    *,
    out: Array | None = None,
    solver: str | None = None,
) -> Any:
    """Copies a table's rows by index, as for embeddings or routed tokens. An index outside the table gives a row of zeros.
    `out` may overlap nothing. Returns `out`.

    table: `[table_rows, cols]`.
    indices: i32 `[...rows]`.
    out: `[...rows, cols]`.
    solver: The name of a solver to force.
    """
    return _GATHER.run((table, indices, out,), (solver,))


_CAST = Form(
    name="cast",
    operation="cast",
    holders={"args": "cast_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("x", "args.x", "in", True, "x_dtype", "", "[...rows, cols]", [Axis("rows", "args.x_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("y", "args.y", "out", True, "y_dtype", "", "[...rows, cols]", [Axis("rows", "args.y_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.scale", "f32", True),
        Setting("args.solver", "str", False),
    ],
    givens=["y_dtype"],
    stores={"args.x_stride": "args.x_stride", "args.rows": "rows", "args.cols": "cols", "args.x_dtype": "x_dtype", "args.y_stride": "args.y_stride", "args.y_dtype": "y_dtype"},
    constants={},
)


def cast(
    x: Array,
    *,
    y: Array | None = None,
    y_dtype: _abi.DType | None = None,
    scale: float | None = None,
    solver: str | None = None,
) -> Any:
    """Converts rows from one dtype to another, with an optional scale. `y` may be `x` if its elements have the same size;
    it may overlap nothing else. Returns `y`.

    x: `[...rows, cols]`.
    y: `[...rows, cols]`.
    scale: In C: NULL means 1.
    solver: The name of a solver to force.
    """
    return _CAST.run((x, y,), (scale, solver, y_dtype,))


_SCATTER = Form(
    name="scatter",
    operation="scatter",
    holders={"args": "scatter_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("x", "args.x", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.x_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("indices", "args.indices", "in", True, "i32", "", "[...rows]", [Axis("rows", "", "merged", 1, 1, 0)], False),
        Operand("table", "args.table", "inout", True, "dtype", "", "[table_rows, cols]", [Axis("table_rows", "args.table_stride", "plain", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.x_stride": "args.x_stride", "args.rows": "rows", "args.cols": "cols", "args.dtype": "dtype", "args.table_stride": "args.table_stride", "args.table_rows": "table_rows"},
    constants={},
)


def scatter(
    x: Array,
    indices: Array,
    table: Array,
    *,
    solver: str | None = None,
) -> None:
    """Copies rows into a table by index. An index outside the table writes nothing. `table` may overlap nothing.

    x: `[...rows, cols]`.
    indices: i32 `[...rows]`.
    table: `[table_rows, cols]`.
    solver: The name of a solver to force.
    """
    _SCATTER.run((x, indices, table,), (solver,))


_FILL = Form(
    name="fill",
    operation="fill",
    holders={"args": "fill_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("out", "args.out", "inout", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.out_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.value", "f64", False),
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.out_stride": "args.out_stride", "args.rows": "rows", "args.cols": "cols", "args.dtype": "dtype"},
    constants={},
)


def fill(
    out: Array,
    *,
    value: float | None = None,
    solver: str | None = None,
) -> None:
    """Sets every element of some rows to one value.

    out: `[...rows, cols]`.
    value: A float type rounds it as `mxp_cast` does. Any other must hold it exactly.
    solver: The name of a solver to force.
    """
    _FILL.run((out,), (value, solver,))


_ELEMENTWISE = Form(
    name="elementwise",
    operation="elementwise",
    holders={"args": "elementwise_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("x", "args.x", "in", True, "x_dtype", "", "[...rows, cols]", [Axis("rows", "args.x_strides[0]", "merged", 1, 1, 0), Axis("cols", "args.x_strides[1]", "plain", 1, 1, 0)], False),
        Operand("out", "args.out", "out", True, "out_dtype", "x_dtype", "[...rows, cols]", [Axis("rows", "args.out_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("factor", "args.factor", "in", False, "factor_dtype", "", "[rows?, cols?]", [Axis("rows", "args.factor_strides[0]", "optional", 1, 1, 0), Axis("cols", "args.factor_strides[1]", "optional", 1, 1, 0)], False),
        Operand("addend", "args.addend", "in", False, "addend_dtype", "", "[rows?, cols?]", [Axis("rows", "args.addend_strides[0]", "optional", 1, 1, 0), Axis("cols", "args.addend_strides[1]", "optional", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.activation", "mxp_activation", False),
        Setting("args.scale", "f32", False),
        Setting("args.solver", "str", False),
    ],
    givens=["out_dtype"],
    stores={"args.x_strides[0]": "args.x_strides[0]", "args.x_strides[1]": "args.x_strides[1]", "args.rows": "rows", "args.cols": "cols", "args.x_dtype": "x_dtype", "args.out_stride": "args.out_stride", "args.out_dtype": "out_dtype", "args.factor_strides[0]": "args.factor_strides[0]", "args.factor_strides[1]": "args.factor_strides[1]", "args.factor_dtype": "factor_dtype", "args.addend_strides[0]": "args.addend_strides[0]", "args.addend_strides[1]": "args.addend_strides[1]", "args.addend_dtype": "addend_dtype"},
    constants={},
)


def elementwise(
    x: Array,
    *,
    out: Array | None = None,
    factor: Array | None = None,
    addend: Array | None = None,
    out_dtype: _abi.DType | None = None,
    activation: _abi.Activation | None = None,
    scale: float | None = None,
    solver: str | None = None,
) -> Any:
    """Adds, multiplies, scales or activates, with broadcasting: `out = scale * activation(x) * factor + addend`. `out` may
    be an input that is not broadcast and whose elements have the same size; it may overlap nothing else. Returns `out`.

    x: `[...rows, cols]`.
    out: `[...rows, cols]`.
    factor: `[rows?, cols?]`. In C: May be NULL.
    addend: `[rows?, cols?]`. In C: May be NULL.
    activation: The struct's `activation`.
    scale: The struct's `scale`.
    solver: The name of a solver to force.
    """
    return _ELEMENTWISE.run((x, out, factor, addend,), (activation, scale, solver, out_dtype,))


_GATE = Form(
    name="gate",
    operation="gate",
    holders={"args": "gate_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("gate", "args.gate", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.gate_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("up", "args.up", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.up_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("out", "args.out", "out", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.out_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.solver", "str", False),
        Setting("args.activation", "mxp_activation", False),
        Setting("args.alpha", "f32", False),
        Setting("args.limit", "f32", False),
        Setting("args.offset", "f32", False),
    ],
    givens=[],
    stores={"args.gate_stride": "args.gate_stride", "args.rows": "rows", "args.cols": "cols", "args.dtype": "dtype", "args.up_stride": "args.up_stride", "args.out_stride": "args.out_stride"},
    constants={"args.kind": "MXP_GATE_SILU"},
)


def gate(
    gate: Array,
    up: Array,
    *,
    out: Array | None = None,
    solver: str | None = None,
    activation: _abi.Activation | None = None,
    alpha: float | None = None,
    limit: float | None = None,
    offset: float | None = None,
) -> Any:
    """SwiGLU, `out = silu(gate) * up`, or that with another activation or a limit. Returns `out`.

    gate: `[...rows, cols]`.
    up: `[...rows, cols]`.
    out: `[...rows, cols]`.
    solver: The name of a solver to force.
    activation: Replaces the kind's activation.
    alpha: Makes SiLU `x * sigmoid(alpha * x)`.
    limit: What the gate is capped at, and `up` clamped to on both sides.
    offset: What is added to `up`.
    """
    return _GATE.run((gate, up, out,), (solver, activation, alpha, limit, offset,))


_GPT_OSS_GATE = Form(
    name="gpt_oss_gate",
    operation="gate",
    holders={"args": "gate_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("gate", "args.gate", "in", True, "dtype", "", "[...rows, cols*2]", [Axis("rows", "args.gate_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 2, 1, 0)], False),
        Operand("out", "args.out", "out", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.out_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.solver", "str", False),
        Setting("args.activation", "mxp_activation", False),
        Setting("args.alpha", "f32", False),
        Setting("args.limit", "f32", False),
        Setting("args.offset", "f32", False),
    ],
    givens=[],
    stores={"args.gate_stride": "args.gate_stride", "args.rows": "rows", "args.cols": "cols", "args.dtype": "dtype", "args.out_stride": "args.out_stride"},
    constants={"args.kind": "MXP_GATE_GPT_OSS"},
)


def gpt_oss_gate(
    gate: Array,
    *,
    out: Array | None = None,
    solver: str | None = None,
    activation: _abi.Activation | None = None,
    alpha: float | None = None,
    limit: float | None = None,
    offset: float | None = None,
) -> Any:
    """gpt-oss's clamped gate, on rows in which each gate value comes before its up value. Returns `out`.

    gate: `[...rows, cols*2]`.
    out: `[...rows, cols]`.
    solver: The name of a solver to force.
    activation: Replaces the kind's activation.
    alpha: Makes SiLU `x * sigmoid(alpha * x)`.
    limit: What the gate is capped at, and `up` clamped to on both sides.
    offset: What is added to `up`.
    """
    return _GPT_OSS_GATE.run((gate, out,), (solver, activation, alpha, limit, offset,))


_GENERAL_GATE = Form(
    name="general_gate",
    operation="gate",
    holders={"args": "gate_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("gate", "args.gate", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.gate_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("out", "args.out", "out", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.out_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("up", "args.up", "in", False, "dtype", "", "[...rows, cols]", [Axis("rows", "args.up_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.solver", "str", False),
        Setting("args.activation", "mxp_activation", False),
        Setting("args.alpha", "f32", False),
        Setting("args.limit", "f32", False),
        Setting("args.offset", "f32", False),
    ],
    givens=[],
    stores={"args.gate_stride": "args.gate_stride", "args.rows": "rows", "args.cols": "cols", "args.dtype": "dtype", "args.out_stride": "args.out_stride", "args.up_stride": "args.up_stride"},
    constants={"args.kind": "MXP_GATE_GENERAL"},
)


def general_gate(
    gate: Array,
    *,
    out: Array | None = None,
    up: Array | None = None,
    solver: str | None = None,
    activation: _abi.Activation | None = None,
    alpha: float | None = None,
    limit: float | None = None,
    offset: float | None = None,
) -> Any:
    """`out = activation(min(gate, limit)) * (clamp(up, -limit, limit) + offset)`, in which every part is optional. Returns
    `out`.

    gate: `[...rows, cols]`.
    out: `[...rows, cols]`.
    up: `[...rows, cols]`.
    solver: The name of a solver to force.
    activation: Replaces the kind's activation.
    alpha: Makes SiLU `x * sigmoid(alpha * x)`.
    limit: What the gate is capped at, and `up` clamped to on both sides.
    offset: What is added to `up`.
    """
    return _GENERAL_GATE.run((gate, out, up,), (solver, activation, alpha, limit, offset,))


_INTERLEAVED_GATE = Form(
    name="interleaved_gate",
    operation="gate",
    holders={"args": "gate_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("gate", "args.gate", "in", True, "dtype", "", "[...rows, cols*2]", [Axis("rows", "args.gate_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 2, 1, 0)], False),
        Operand("out", "args.out", "out", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.out_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.solver", "str", False),
        Setting("args.activation", "mxp_activation", False),
        Setting("args.alpha", "f32", False),
        Setting("args.limit", "f32", False),
        Setting("args.offset", "f32", False),
    ],
    givens=[],
    stores={"args.gate_stride": "args.gate_stride", "args.rows": "rows", "args.cols": "cols", "args.dtype": "dtype", "args.out_stride": "args.out_stride"},
    constants={"args.kind": "MXP_GATE_INTERLEAVED"},
)


def interleaved_gate(
    gate: Array,
    *,
    out: Array | None = None,
    solver: str | None = None,
    activation: _abi.Activation | None = None,
    alpha: float | None = None,
    limit: float | None = None,
    offset: float | None = None,
) -> Any:
    """The general gate, on rows in which each gate value comes before its up value. Returns `out`.

    gate: `[...rows, cols*2]`.
    out: `[...rows, cols]`.
    solver: The name of a solver to force.
    activation: Replaces the kind's activation.
    alpha: Makes SiLU `x * sigmoid(alpha * x)`.
    limit: What the gate is capped at, and `up` clamped to on both sides.
    offset: What is added to `up`.
    """
    return _INTERLEAVED_GATE.run((gate, out,), (solver, activation, alpha, limit, offset,))


_GATE_BACKWARD = Form(
    name="gate_backward",
    operation="gate_backward",
    holders={"args": "gate_backward_args", "forward": "gate_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("gate", "forward.gate", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "forward.gate_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("up", "forward.up", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "forward.up_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_out", "args.grad_out", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.grad_out_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_gate", "args.grad_gate", "out", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.grad_gate_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_up", "args.grad_up", "out", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.grad_up_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("forward.solver", "str", False),
        Setting("forward.activation", "mxp_activation", False),
        Setting("forward.alpha", "f32", False),
        Setting("forward.limit", "f32", False),
        Setting("forward.offset", "f32", False),
    ],
    givens=[],
    stores={"forward.gate_stride": "forward.gate_stride", "forward.rows": "rows", "forward.cols": "cols", "forward.dtype": "dtype", "forward.up_stride": "forward.up_stride", "args.grad_out_stride": "args.grad_out_stride", "args.grad_gate_stride": "args.grad_gate_stride", "args.grad_up_stride": "args.grad_up_stride"},
    constants={"forward.kind": "MXP_GATE_SILU"},
)


def gate_backward(
    gate: Array,
    up: Array,
    grad_out: Array,
    *,
    grad_gate: Array | None = None,
    grad_up: Array | None = None,
    solver: str | None = None,
    activation: _abi.Activation | None = None,
    alpha: float | None = None,
    limit: float | None = None,
    offset: float | None = None,
) -> tuple[Any, Any]:
    """The gradients of `gate`. Returns `grad_gate`, `grad_up`.

    gate: `[...rows, cols]`.
    up: `[...rows, cols]`.
    grad_out: `[...rows, cols]`.
    grad_gate: `[...rows, cols]`.
    grad_up: `[...rows, cols]`.
    solver: The name of a solver to force.
    activation: Replaces the kind's activation.
    alpha: Makes SiLU `x * sigmoid(alpha * x)`.
    limit: What the gate is capped at, and `up` clamped to on both sides.
    offset: What is added to `up`.
    """
    results: tuple[Any, ...] = _GATE_BACKWARD.run((gate, up, grad_out, grad_gate, grad_up,), (solver, activation, alpha, limit, offset,))
    return results


_GPT_OSS_GATE_BACKWARD = Form(
    name="gpt_oss_gate_backward",
    operation="gate_backward",
    holders={"args": "gate_backward_args", "forward": "gate_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("gate", "forward.gate", "in", True, "dtype", "", "[...rows, cols*2]", [Axis("rows", "forward.gate_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 2, 1, 0)], False),
        Operand("grad_out", "args.grad_out", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.grad_out_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_gate", "args.grad_gate", "out", True, "dtype", "", "[...rows, cols*2]", [Axis("rows", "args.grad_gate_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 2, 1, 0)], False),
    ],
    settings=[
        Setting("forward.solver", "str", False),
        Setting("forward.activation", "mxp_activation", False),
        Setting("forward.alpha", "f32", False),
        Setting("forward.limit", "f32", False),
        Setting("forward.offset", "f32", False),
    ],
    givens=[],
    stores={"forward.gate_stride": "forward.gate_stride", "forward.rows": "rows", "forward.cols": "cols", "forward.dtype": "dtype", "args.grad_out_stride": "args.grad_out_stride", "args.grad_gate_stride": "args.grad_gate_stride"},
    constants={"forward.kind": "MXP_GATE_GPT_OSS"},
)


def gpt_oss_gate_backward(
    gate: Array,
    grad_out: Array,
    *,
    grad_gate: Array | None = None,
    solver: str | None = None,
    activation: _abi.Activation | None = None,
    alpha: float | None = None,
    limit: float | None = None,
    offset: float | None = None,
) -> Any:
    """The gradients of `gpt_oss_gate`. Returns `grad_gate`.

    gate: `[...rows, cols*2]`.
    grad_out: `[...rows, cols]`.
    grad_gate: `[...rows, cols*2]`.
    solver: The name of a solver to force.
    activation: Replaces the kind's activation.
    alpha: Makes SiLU `x * sigmoid(alpha * x)`.
    limit: What the gate is capped at, and `up` clamped to on both sides.
    offset: What is added to `up`.
    """
    return _GPT_OSS_GATE_BACKWARD.run((gate, grad_out, grad_gate,), (solver, activation, alpha, limit, offset,))


_GENERAL_GATE_BACKWARD = Form(
    name="general_gate_backward",
    operation="gate_backward",
    holders={"args": "gate_backward_args", "forward": "gate_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("gate", "forward.gate", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "forward.gate_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_out", "args.grad_out", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.grad_out_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_gate", "args.grad_gate", "out", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.grad_gate_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("up", "forward.up", "in", False, "dtype", "", "[...rows, cols]", [Axis("rows", "forward.up_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_up", "args.grad_up", "out", False, "dtype", "", "[...rows, cols]", [Axis("rows", "args.grad_up_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("forward.solver", "str", False),
        Setting("forward.activation", "mxp_activation", False),
        Setting("forward.alpha", "f32", False),
        Setting("forward.limit", "f32", False),
        Setting("forward.offset", "f32", False),
    ],
    givens=[],
    stores={"forward.gate_stride": "forward.gate_stride", "forward.rows": "rows", "forward.cols": "cols", "forward.dtype": "dtype", "args.grad_out_stride": "args.grad_out_stride", "args.grad_gate_stride": "args.grad_gate_stride", "forward.up_stride": "forward.up_stride", "args.grad_up_stride": "args.grad_up_stride"},
    constants={"forward.kind": "MXP_GATE_GENERAL"},
)


def general_gate_backward(
    gate: Array,
    grad_out: Array,
    *,
    grad_gate: Array | None = None,
    up: Array | None = None,
    grad_up: Array | None = None,
    solver: str | None = None,
    activation: _abi.Activation | None = None,
    alpha: float | None = None,
    limit: float | None = None,
    offset: float | None = None,
) -> Any:
    """The gradients of `general_gate`. With `up` it needs `grad_up`. Returns `grad_gate`.

    gate: `[...rows, cols]`.
    grad_out: `[...rows, cols]`.
    grad_gate: `[...rows, cols]`.
    up: `[...rows, cols]`.
    grad_up: `[...rows, cols]`. In C: Used only where `up` is.
    solver: The name of a solver to force.
    activation: Replaces the kind's activation.
    alpha: Makes SiLU `x * sigmoid(alpha * x)`.
    limit: What the gate is capped at, and `up` clamped to on both sides.
    offset: What is added to `up`.
    """
    return _GENERAL_GATE_BACKWARD.run((gate, grad_out, grad_gate, up, grad_up,), (solver, activation, alpha, limit, offset,))


_INTERLEAVED_GATE_BACKWARD = Form(
    name="interleaved_gate_backward",
    operation="gate_backward",
    holders={"args": "gate_backward_args", "forward": "gate_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("gate", "forward.gate", "in", True, "dtype", "", "[...rows, cols*2]", [Axis("rows", "forward.gate_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 2, 1, 0)], False),
        Operand("grad_out", "args.grad_out", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.grad_out_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_gate", "args.grad_gate", "out", True, "dtype", "", "[...rows, cols*2]", [Axis("rows", "args.grad_gate_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 2, 1, 0)], False),
    ],
    settings=[
        Setting("forward.solver", "str", False),
        Setting("forward.activation", "mxp_activation", False),
        Setting("forward.alpha", "f32", False),
        Setting("forward.limit", "f32", False),
        Setting("forward.offset", "f32", False),
    ],
    givens=[],
    stores={"forward.gate_stride": "forward.gate_stride", "forward.rows": "rows", "forward.cols": "cols", "forward.dtype": "dtype", "args.grad_out_stride": "args.grad_out_stride", "args.grad_gate_stride": "args.grad_gate_stride"},
    constants={"forward.kind": "MXP_GATE_INTERLEAVED"},
)


def interleaved_gate_backward(
    gate: Array,
    grad_out: Array,
    *,
    grad_gate: Array | None = None,
    solver: str | None = None,
    activation: _abi.Activation | None = None,
    alpha: float | None = None,
    limit: float | None = None,
    offset: float | None = None,
) -> Any:
    """The gradients of `interleaved_gate`. Returns `grad_gate`.

    gate: `[...rows, cols*2]`.
    grad_out: `[...rows, cols]`.
    grad_gate: `[...rows, cols*2]`.
    solver: The name of a solver to force.
    activation: Replaces the kind's activation.
    alpha: Makes SiLU `x * sigmoid(alpha * x)`.
    limit: What the gate is capped at, and `up` clamped to on both sides.
    offset: What is added to `up`.
    """
    return _INTERLEAVED_GATE_BACKWARD.run((gate, grad_out, grad_gate,), (solver, activation, alpha, limit, offset,))


_GEMM = Form(
    name="gemm",
    operation="gemm",
    holders={"args": "gemm_args"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("a", "args.a", "in", True, "a_dtype", "", "[batch?, m, k]", [Axis("batch", "args.a_batch_stride", "optional", 1, 1, 0), Axis("m", "args.a_rows", "plain", 1, 1, 0), Axis("k", "args.a_cols", "plain", 1, 1, 0)], True),
        Operand("b", "args.b", "in", True, "b_dtype", "", "[batch?, k, n]", [Axis("batch", "args.b_batch_stride", "optional", 1, 1, 0), Axis("k", "args.b_rows", "plain", 1, 1, 0), Axis("n", "args.b_cols", "plain", 1, 1, 0)], True),
        Operand("d", "args.d", "out", True, "d_dtype", "a_dtype", "[batch?, m, n]", [Axis("batch", "args.d_batch_stride", "optional", 1, 1, 0), Axis("m", "args.d_stride", "plain", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("c", "args.c", "in", False, "c_dtype", "", "[batch?, m?, n]", [Axis("batch", "args.c_batch_stride", "optional", 1, 1, 0), Axis("m", "args.c_stride", "optional", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("bias", "args.bias", "in", False, "bias_dtype", "", "[batch?, n]", [Axis("batch", "args.bias_batch_stride", "optional", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.alpha", "f32", True),
        Setting("args.beta", "f32", True),
        Setting("args.activation", "mxp_activation", False),
        Setting("args.allow_tf32", "bool", False),
        Setting("args.batch_invariant", "bool", False),
        Setting("args.solver", "str", False),
    ],
    givens=["d_dtype"],
    stores={"args.a_batch_stride": "args.a_batch_stride", "args.a_stride": "args.a_stride", "args.a_layout": "args.a_layout", "args.batch": "batch", "args.m": "m", "args.k": "k", "args.a_dtype": "a_dtype", "args.b_batch_stride": "args.b_batch_stride", "args.b_stride": "args.b_stride", "args.b_layout": "args.b_layout", "args.n": "n", "args.b_dtype": "b_dtype", "args.d_batch_stride": "args.d_batch_stride", "args.d_stride": "args.d_stride", "args.d_dtype": "d_dtype", "args.c_batch_stride": "args.c_batch_stride", "args.c_stride": "args.c_stride", "args.c_dtype": "c_dtype", "args.bias_batch_stride": "args.bias_batch_stride", "args.bias_dtype": "bias_dtype"},
    constants={},
)


def gemm(
    a: Array,
    b: Array,
    *,
    d: Array | None = None,
    c: Array | None = None,
    bias: Array | None = None,
    d_dtype: _abi.DType | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    activation: _abi.Activation | None = None,
    allow_tf32: bool | None = None,
    batch_invariant: bool | None = None,
    solver: str | None = None,
) -> Any:
    """`d = activation(alpha * a * b + beta * c + bias)`, for a matrix or a batch. `a` and `b` may be transposed views.
    Returns `d`.

    a: `[batch?, m, k]`.
    b: `[batch?, k, n]`.
    d: `[batch?, m, n]`.
    c: `[batch?, m?, n]`. In C: NULL, or what `beta` multiplies. It may be `d` itself, with the same type and
        strides.
    bias: `[batch?, n]`. In C: NULL, or a value for each column.
    alpha: In C: NULL means 1.
    beta: In C: NULL means 1. `c` is not read when it is 0.
    activation: The struct's `activation`.
    allow_tf32: Non-zero lets a GPU round f32 operands to TF32, which has 11 significant bits.
    batch_invariant: Non-zero gives a row of `d` the same bits whatever m, the batch, the alignment and the
        workspace are.
    solver: The name of a solver to force.
    """
    return _GEMM.run((a, b, d, c, bias,), (alpha, beta, activation, allow_tf32, batch_invariant, solver, d_dtype,))


_SCALED_GEMM = Form(
    name="scaled_gemm",
    operation="gemm",
    holders={"args": "gemm_args"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("a", "args.a", "in", True, "a_dtype", "", "[batch?, m, k]", [Axis("batch", "args.a_batch_stride", "optional", 1, 1, 0), Axis("m", "args.a_rows", "plain", 1, 1, 0), Axis("k", "args.a_cols", "plain", 1, 1, 0)], True),
        Operand("b", "args.b", "in", True, "b_dtype", "", "[batch?, k, n]", [Axis("batch", "args.b_batch_stride", "optional", 1, 1, 0), Axis("k", "args.b_rows", "plain", 1, 1, 0), Axis("n", "args.b_cols", "plain", 1, 1, 0)], True),
        Operand("d", "args.d", "out", True, "d_dtype", "a_dtype", "[batch?, m, n]", [Axis("batch", "args.d_batch_stride", "optional", 1, 1, 0), Axis("m", "args.d_stride", "plain", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("c", "args.c", "in", False, "c_dtype", "", "[batch?, m?, n]", [Axis("batch", "args.c_batch_stride", "optional", 1, 1, 0), Axis("m", "args.c_stride", "optional", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("bias", "args.bias", "in", False, "bias_dtype", "", "[batch?, n]", [Axis("batch", "args.bias_batch_stride", "optional", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("a_scales", "args.a_scales", "in", True, "f32", "", "[batch?]", [Axis("batch", "args.a_scales_batch_stride", "optional", 1, 1, 0)], False),
        Operand("b_scales", "args.b_scales", "in", True, "f32", "", "[batch?]", [Axis("batch", "args.b_scales_batch_stride", "optional", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.alpha", "f32", True),
        Setting("args.beta", "f32", True),
        Setting("args.activation", "mxp_activation", False),
        Setting("args.allow_tf32", "bool", False),
        Setting("args.batch_invariant", "bool", False),
        Setting("args.solver", "str", False),
    ],
    givens=["d_dtype"],
    stores={"args.a_batch_stride": "args.a_batch_stride", "args.a_stride": "args.a_stride", "args.a_layout": "args.a_layout", "args.batch": "batch", "args.m": "m", "args.k": "k", "args.a_dtype": "a_dtype", "args.b_batch_stride": "args.b_batch_stride", "args.b_stride": "args.b_stride", "args.b_layout": "args.b_layout", "args.n": "n", "args.b_dtype": "b_dtype", "args.d_batch_stride": "args.d_batch_stride", "args.d_stride": "args.d_stride", "args.d_dtype": "d_dtype", "args.c_batch_stride": "args.c_batch_stride", "args.c_stride": "args.c_stride", "args.c_dtype": "c_dtype", "args.bias_batch_stride": "args.bias_batch_stride", "args.bias_dtype": "bias_dtype", "args.a_scales_batch_stride": "args.a_scales_batch_stride", "args.b_scales_batch_stride": "args.b_scales_batch_stride"},
    constants={"args.scaling": "MXP_SCALING_TENSOR"},
)


def scaled_gemm(
    a: Array,
    b: Array,
    a_scales: Array,
    b_scales: Array,
    *,
    d: Array | None = None,
    c: Array | None = None,
    bias: Array | None = None,
    d_dtype: _abi.DType | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    activation: _abi.Activation | None = None,
    allow_tf32: bool | None = None,
    batch_invariant: bool | None = None,
    solver: str | None = None,
) -> Any:
    """A GEMM of 8-bit operands, with a scale for each matrix. Returns `d`.

    a: `[batch?, m, k]`.
    b: `[batch?, k, n]`.
    d: `[batch?, m, n]`.
    c: `[batch?, m?, n]`. In C: NULL, or what `beta` multiplies. It may be `d` itself, with the same type and
        strides.
    bias: `[batch?, n]`. In C: NULL, or a value for each column.
    a_scales: f32 `[batch?]`.
    b_scales: f32 `[batch?]`.
    alpha: In C: NULL means 1.
    beta: In C: NULL means 1. `c` is not read when it is 0.
    activation: The struct's `activation`.
    allow_tf32: Non-zero lets a GPU round f32 operands to TF32, which has 11 significant bits.
    batch_invariant: Non-zero gives a row of `d` the same bits whatever m, the batch, the alignment and the
        workspace are.
    solver: The name of a solver to force.
    """
    return _SCALED_GEMM.run((a, b, d, c, bias, a_scales, b_scales,), (alpha, beta, activation, allow_tf32, batch_invariant, solver, d_dtype,))


_ROW_SCALED_GEMM = Form(
    name="row_scaled_gemm",
    operation="gemm",
    holders={"args": "gemm_args"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("a", "args.a", "in", True, "a_dtype", "", "[batch?, m, k]", [Axis("batch", "args.a_batch_stride", "optional", 1, 1, 0), Axis("m", "args.a_rows", "plain", 1, 1, 0), Axis("k", "args.a_cols", "plain", 1, 1, 0)], True),
        Operand("b", "args.b", "in", True, "b_dtype", "", "[batch?, k, n]", [Axis("batch", "args.b_batch_stride", "optional", 1, 1, 0), Axis("k", "args.b_rows", "plain", 1, 1, 0), Axis("n", "args.b_cols", "plain", 1, 1, 0)], True),
        Operand("d", "args.d", "out", True, "d_dtype", "a_dtype", "[batch?, m, n]", [Axis("batch", "args.d_batch_stride", "optional", 1, 1, 0), Axis("m", "args.d_stride", "plain", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("c", "args.c", "in", False, "c_dtype", "", "[batch?, m?, n]", [Axis("batch", "args.c_batch_stride", "optional", 1, 1, 0), Axis("m", "args.c_stride", "optional", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("bias", "args.bias", "in", False, "bias_dtype", "", "[batch?, n]", [Axis("batch", "args.bias_batch_stride", "optional", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("a_scales", "args.a_scales", "in", True, "f32", "", "[batch?, m]", [Axis("batch", "args.a_scales_batch_stride", "optional", 1, 1, 0), Axis("m", "args.a_scales_row_stride", "plain", 1, 1, 0)], False),
        Operand("b_scales", "args.b_scales", "in", True, "f32", "", "[batch?, n]", [Axis("batch", "args.b_scales_batch_stride", "optional", 1, 1, 0), Axis("n", "args.b_scales_col_stride", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.alpha", "f32", True),
        Setting("args.beta", "f32", True),
        Setting("args.activation", "mxp_activation", False),
        Setting("args.allow_tf32", "bool", False),
        Setting("args.batch_invariant", "bool", False),
        Setting("args.solver", "str", False),
    ],
    givens=["d_dtype"],
    stores={"args.a_batch_stride": "args.a_batch_stride", "args.a_stride": "args.a_stride", "args.a_layout": "args.a_layout", "args.batch": "batch", "args.m": "m", "args.k": "k", "args.a_dtype": "a_dtype", "args.b_batch_stride": "args.b_batch_stride", "args.b_stride": "args.b_stride", "args.b_layout": "args.b_layout", "args.n": "n", "args.b_dtype": "b_dtype", "args.d_batch_stride": "args.d_batch_stride", "args.d_stride": "args.d_stride", "args.d_dtype": "d_dtype", "args.c_batch_stride": "args.c_batch_stride", "args.c_stride": "args.c_stride", "args.c_dtype": "c_dtype", "args.bias_batch_stride": "args.bias_batch_stride", "args.bias_dtype": "bias_dtype", "args.a_scales_batch_stride": "args.a_scales_batch_stride", "args.a_scales_row_stride": "args.a_scales_row_stride", "args.b_scales_batch_stride": "args.b_scales_batch_stride", "args.b_scales_col_stride": "args.b_scales_col_stride"},
    constants={"args.scaling": "MXP_SCALING_ROW"},
)


def row_scaled_gemm(
    a: Array,
    b: Array,
    a_scales: Array,
    b_scales: Array,
    *,
    d: Array | None = None,
    c: Array | None = None,
    bias: Array | None = None,
    d_dtype: _abi.DType | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    activation: _abi.Activation | None = None,
    allow_tf32: bool | None = None,
    batch_invariant: bool | None = None,
    solver: str | None = None,
) -> Any:
    """A GEMM of 8-bit operands, with a scale for each row of `a` and each column of `b`. Returns `d`.

    a: `[batch?, m, k]`.
    b: `[batch?, k, n]`.
    d: `[batch?, m, n]`.
    c: `[batch?, m?, n]`. In C: NULL, or what `beta` multiplies. It may be `d` itself, with the same type and
        strides.
    bias: `[batch?, n]`. In C: NULL, or a value for each column.
    a_scales: f32 `[batch?, m]`.
    b_scales: f32 `[batch?, n]`.
    alpha: In C: NULL means 1.
    beta: In C: NULL means 1. `c` is not read when it is 0.
    activation: The struct's `activation`.
    allow_tf32: Non-zero lets a GPU round f32 operands to TF32, which has 11 significant bits.
    batch_invariant: Non-zero gives a row of `d` the same bits whatever m, the batch, the alignment and the
        workspace are.
    solver: The name of a solver to force.
    """
    return _ROW_SCALED_GEMM.run((a, b, d, c, bias, a_scales, b_scales,), (alpha, beta, activation, allow_tf32, batch_invariant, solver, d_dtype,))


_BLOCK_SCALED_GEMM = Form(
    name="block_scaled_gemm",
    operation="gemm",
    holders={"args": "gemm_args"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("a", "args.a", "in", True, "a_dtype", "", "[batch?, m, k]", [Axis("batch", "args.a_batch_stride", "optional", 1, 1, 0), Axis("m", "args.a_rows", "plain", 1, 1, 0), Axis("k", "args.a_cols", "plain", 1, 1, 0)], True),
        Operand("b", "args.b", "in", True, "b_dtype", "", "[batch?, k, n]", [Axis("batch", "args.b_batch_stride", "optional", 1, 1, 0), Axis("k", "args.b_rows", "plain", 1, 1, 0), Axis("n", "args.b_cols", "plain", 1, 1, 0)], True),
        Operand("d", "args.d", "out", True, "d_dtype", "a_dtype", "[batch?, m, n]", [Axis("batch", "args.d_batch_stride", "optional", 1, 1, 0), Axis("m", "args.d_stride", "plain", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("c", "args.c", "in", False, "c_dtype", "", "[batch?, m?, n]", [Axis("batch", "args.c_batch_stride", "optional", 1, 1, 0), Axis("m", "args.c_stride", "optional", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("bias", "args.bias", "in", False, "bias_dtype", "", "[batch?, n]", [Axis("batch", "args.bias_batch_stride", "optional", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("a_scales", "args.a_scales", "in", True, "f32", "", "[batch?, m, k/128]", [Axis("batch", "args.a_scales_batch_stride", "optional", 1, 1, 0), Axis("m", "args.a_scales_row_stride", "plain", 1, 1, 0), Axis("k", "args.a_scales_k_stride", "plain", 1, 128, 0)], False),
        Operand("b_scales", "args.b_scales", "in", True, "f32", "", "[batch?, k/128, n/128]", [Axis("batch", "args.b_scales_batch_stride", "optional", 1, 1, 0), Axis("k", "args.b_scales_k_stride", "plain", 1, 128, 0), Axis("n", "args.b_scales_col_stride", "plain", 1, 128, 0)], False),
    ],
    settings=[
        Setting("args.alpha", "f32", True),
        Setting("args.beta", "f32", True),
        Setting("args.activation", "mxp_activation", False),
        Setting("args.allow_tf32", "bool", False),
        Setting("args.batch_invariant", "bool", False),
        Setting("args.solver", "str", False),
    ],
    givens=["d_dtype"],
    stores={"args.a_batch_stride": "args.a_batch_stride", "args.a_stride": "args.a_stride", "args.a_layout": "args.a_layout", "args.batch": "batch", "args.m": "m", "args.k": "k", "args.a_dtype": "a_dtype", "args.b_batch_stride": "args.b_batch_stride", "args.b_stride": "args.b_stride", "args.b_layout": "args.b_layout", "args.n": "n", "args.b_dtype": "b_dtype", "args.d_batch_stride": "args.d_batch_stride", "args.d_stride": "args.d_stride", "args.d_dtype": "d_dtype", "args.c_batch_stride": "args.c_batch_stride", "args.c_stride": "args.c_stride", "args.c_dtype": "c_dtype", "args.bias_batch_stride": "args.bias_batch_stride", "args.bias_dtype": "bias_dtype", "args.a_scales_batch_stride": "args.a_scales_batch_stride", "args.a_scales_row_stride": "args.a_scales_row_stride", "args.a_scales_k_stride": "args.a_scales_k_stride", "args.b_scales_batch_stride": "args.b_scales_batch_stride", "args.b_scales_k_stride": "args.b_scales_k_stride", "args.b_scales_col_stride": "args.b_scales_col_stride"},
    constants={"args.scaling": "MXP_SCALING_BLOCK"},
)


def block_scaled_gemm(
    a: Array,
    b: Array,
    a_scales: Array,
    b_scales: Array,
    *,
    d: Array | None = None,
    c: Array | None = None,
    bias: Array | None = None,
    d_dtype: _abi.DType | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    activation: _abi.Activation | None = None,
    allow_tf32: bool | None = None,
    batch_invariant: bool | None = None,
    solver: str | None = None,
) -> Any:
    """A GEMM of FP8 operands, with a scale for each 1 x 128 of `a` and each 128 x 128 of `b`. Returns `d`.

    a: `[batch?, m, k]`.
    b: `[batch?, k, n]`.
    d: `[batch?, m, n]`.
    c: `[batch?, m?, n]`. In C: NULL, or what `beta` multiplies. It may be `d` itself, with the same type and
        strides.
    bias: `[batch?, n]`. In C: NULL, or a value for each column.
    a_scales: f32 `[batch?, m, k/128]`.
    b_scales: f32 `[batch?, k/128, n/128]`.
    alpha: In C: NULL means 1.
    beta: In C: NULL means 1. `c` is not read when it is 0.
    activation: The struct's `activation`.
    allow_tf32: Non-zero lets a GPU round f32 operands to TF32, which has 11 significant bits.
    batch_invariant: Non-zero gives a row of `d` the same bits whatever m, the batch, the alignment and the
        workspace are.
    solver: The name of a solver to force.
    """
    return _BLOCK_SCALED_GEMM.run((a, b, d, c, bias, a_scales, b_scales,), (alpha, beta, activation, allow_tf32, batch_invariant, solver, d_dtype,))


_GROUPED_GEMM = Form(
    name="grouped_gemm",
    operation="grouped_gemm",
    holders={"args": "grouped_gemm_args", "gemm": "gemm_args"},
    listed="",
    entry_symbols=[],
    workspace="gemm",
    operands=[
        Operand("a", "gemm.a", "in", True, "a_dtype", "", "[m, k]", [Axis("m", "gemm.a_rows", "plain", 1, 1, 0), Axis("k", "gemm.a_cols", "plain", 1, 1, 0)], True),
        Operand("b", "gemm.b", "in", True, "b_dtype", "", "[batch, k, n]", [Axis("batch", "gemm.b_batch_stride", "plain", 1, 1, 0), Axis("k", "gemm.b_rows", "plain", 1, 1, 0), Axis("n", "gemm.b_cols", "plain", 1, 1, 0)], True),
        Operand("ends", "args.ends", "in", True, "i32", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("d", "gemm.d", "out", True, "d_dtype", "a_dtype", "[m, n]", [Axis("m", "gemm.d_stride", "plain", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("c", "gemm.c", "in", False, "c_dtype", "", "[m, n]", [Axis("m", "gemm.c_stride", "plain", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("bias", "gemm.bias", "in", False, "bias_dtype", "", "[batch?, n]", [Axis("batch", "gemm.bias_batch_stride", "optional", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("gemm.alpha", "f32", True),
        Setting("gemm.beta", "f32", True),
        Setting("gemm.activation", "mxp_activation", False),
        Setting("gemm.allow_tf32", "bool", False),
        Setting("gemm.batch_invariant", "bool", False),
        Setting("gemm.solver", "str", False),
    ],
    givens=["d_dtype"],
    stores={"gemm.a_stride": "gemm.a_stride", "gemm.a_layout": "gemm.a_layout", "gemm.m": "m", "gemm.k": "k", "gemm.a_dtype": "a_dtype", "gemm.b_batch_stride": "gemm.b_batch_stride", "gemm.b_stride": "gemm.b_stride", "gemm.b_layout": "gemm.b_layout", "gemm.batch": "batch", "gemm.n": "n", "gemm.b_dtype": "b_dtype", "gemm.d_stride": "gemm.d_stride", "gemm.d_dtype": "d_dtype", "gemm.c_stride": "gemm.c_stride", "gemm.c_dtype": "c_dtype", "gemm.bias_batch_stride": "gemm.bias_batch_stride", "gemm.bias_dtype": "bias_dtype"},
    constants={"args.grouping": "MXP_GROUPING_ROWS"},
)


def grouped_gemm(
    a: Array,
    b: Array,
    ends: Array,
    *,
    d: Array | None = None,
    c: Array | None = None,
    bias: Array | None = None,
    d_dtype: _abi.DType | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    activation: _abi.Activation | None = None,
    allow_tf32: bool | None = None,
    batch_invariant: bool | None = None,
    solver: str | None = None,
) -> Any:
    """Multiplies the rows of `a` from `ends[g - 1]` up to `ends[g]` by `b[g]`. Rows after the last end become zeros.
    Returns `d`.

    a: `[m, k]`.
    b: `[batch, k, n]`.
    ends: i32 `[batch]`.
    d: `[m, n]`.
    c: `[m, n]`. In C: NULL, or what `beta` multiplies. It may be `d` itself, with the same type and strides.
    bias: `[batch?, n]`. In C: NULL, or a value for each column.
    alpha: In C: NULL means 1.
    beta: In C: NULL means 1. `c` is not read when it is 0.
    activation: The struct's `activation`.
    allow_tf32: Non-zero lets a GPU round f32 operands to TF32, which has 11 significant bits.
    batch_invariant: Non-zero gives a row of `d` the same bits whatever m, the batch, the alignment and the
        workspace are.
    solver: The name of a solver to force.
    """
    return _GROUPED_GEMM.run((a, b, ends, d, c, bias,), (alpha, beta, activation, allow_tf32, batch_invariant, solver, d_dtype,))


_K_GROUPED_GEMM = Form(
    name="k_grouped_gemm",
    operation="grouped_gemm",
    holders={"args": "grouped_gemm_args", "gemm": "gemm_args"},
    listed="",
    entry_symbols=[],
    workspace="gemm",
    operands=[
        Operand("a", "gemm.a", "in", True, "a_dtype", "", "[m, k]", [Axis("m", "gemm.a_rows", "plain", 1, 1, 0), Axis("k", "gemm.a_cols", "plain", 1, 1, 0)], True),
        Operand("b", "gemm.b", "in", True, "b_dtype", "", "[k, n]", [Axis("k", "gemm.b_rows", "plain", 1, 1, 0), Axis("n", "gemm.b_cols", "plain", 1, 1, 0)], True),
        Operand("ends", "args.ends", "in", True, "i32", "", "[batch]", [Axis("batch", "", "plain", 1, 1, 0)], False),
        Operand("d", "gemm.d", "out", True, "d_dtype", "a_dtype", "[batch, m, n]", [Axis("batch", "gemm.d_batch_stride", "plain", 1, 1, 0), Axis("m", "gemm.d_stride", "plain", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("c", "gemm.c", "in", False, "c_dtype", "", "[batch, m, n]", [Axis("batch", "gemm.c_batch_stride", "plain", 1, 1, 0), Axis("m", "gemm.c_stride", "plain", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("gemm.alpha", "f32", True),
        Setting("gemm.beta", "f32", True),
        Setting("gemm.activation", "mxp_activation", False),
        Setting("gemm.allow_tf32", "bool", False),
        Setting("gemm.batch_invariant", "bool", False),
        Setting("gemm.solver", "str", False),
    ],
    givens=["d_dtype"],
    stores={"gemm.a_stride": "gemm.a_stride", "gemm.a_layout": "gemm.a_layout", "gemm.m": "m", "gemm.k": "k", "gemm.a_dtype": "a_dtype", "gemm.b_stride": "gemm.b_stride", "gemm.b_layout": "gemm.b_layout", "gemm.n": "n", "gemm.b_dtype": "b_dtype", "gemm.batch": "batch", "gemm.d_batch_stride": "gemm.d_batch_stride", "gemm.d_stride": "gemm.d_stride", "gemm.d_dtype": "d_dtype", "gemm.c_batch_stride": "gemm.c_batch_stride", "gemm.c_stride": "gemm.c_stride", "gemm.c_dtype": "c_dtype"},
    constants={"args.grouping": "MXP_GROUPING_K"},
)


def k_grouped_gemm(
    a: Array,
    b: Array,
    ends: Array,
    *,
    d: Array | None = None,
    c: Array | None = None,
    d_dtype: _abi.DType | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    activation: _abi.Activation | None = None,
    allow_tf32: bool | None = None,
    batch_invariant: bool | None = None,
    solver: str | None = None,
) -> Any:
    """`d[g]` is the product over K from `ends[g - 1]` up to `ends[g]`: the weight gradient of a grouped GEMM. Returns `d`.

    a: `[m, k]`.
    b: `[k, n]`.
    ends: i32 `[batch]`.
    d: `[batch, m, n]`.
    c: `[batch, m, n]`. In C: NULL, or what `beta` multiplies. It may be `d` itself, with the same type and strides.
    alpha: In C: NULL means 1.
    beta: In C: NULL means 1. `c` is not read when it is 0.
    activation: The struct's `activation`.
    allow_tf32: Non-zero lets a GPU round f32 operands to TF32, which has 11 significant bits.
    batch_invariant: Non-zero gives a row of `d` the same bits whatever m, the batch, the alignment and the
        workspace are.
    solver: The name of a solver to force.
    """
    return _K_GROUPED_GEMM.run((a, b, ends, d, c,), (alpha, beta, activation, allow_tf32, batch_invariant, solver, d_dtype,))


_MATMUL = Form(
    name="matmul",
    operation="matmul",
    holders={"args": "matmul_args", "products": "matmul_product"},
    listed="products",
    entry_symbols=["n", "products.bias_expert_stride", "products.c_row_stride", "products.y_row_stride"],
    workspace="args",
    operands=[
        Operand("x", "args.x", "in", True, "x_dtype", "", "[...m, k]", [Axis("m", "args.x_row_stride", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("weight", "products.weight", "weight", True, "-", "", "[experts, n, k]", [Axis("experts", "", "plain", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("y", "products.y", "out", True, "y_dtype", "x_dtype", "[...m, n]", [Axis("m", "products.y_row_stride", "merged", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("bias", "products.bias", "in", False, "bias_dtype", "", "[experts?, n]", [Axis("experts", "products.bias_expert_stride", "optional", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("c", "products.c", "in", False, "c_dtype", "", "[...m, n]", [Axis("m", "products.c_row_stride", "merged", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("row_ends", "args.row_ends", "in", False, "i32", "", "[experts]", [Axis("experts", "", "plain", 1, 1, 0)], False),
        Operand("norm_weight", "args.norm_weight", "in", False, "norm_dtype", "", "[k]", [Axis("k", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.alpha", "f32", True),
        Setting("args.beta", "f32", True),
        Setting("args.activation", "mxp_activation", False),
        Setting("args.batch_invariant", "bool", False),
        Setting("args.solver", "str", False),
        Setting("args.quantize_x", "bool", False),
        Setting("args.norm_eps", "f32", False),
        Setting("args.norm_weight_offset", "f32", False),
        Setting("args.gate_alpha", "f32", False),
        Setting("args.gate_limit", "f32", False),
        Setting("args.gate_offset", "f32", False),
    ],
    givens=["y_dtype"],
    stores={"args.x_row_stride": "args.x_row_stride", "args.m": "m", "args.x_dtype": "x_dtype", "products.y_row_stride": "products.y_row_stride", "args.y_dtype": "y_dtype", "products.bias_expert_stride": "products.bias_expert_stride", "args.bias_dtype": "bias_dtype", "products.c_row_stride": "products.c_row_stride", "args.c_dtype": "c_dtype", "args.norm_dtype": "norm_dtype"},
    constants={},
)


def matmul(
    x: Array,
    weight: Weight | Sequence[Weight | None],
    *,
    y: Array | Sequence[Array | None] | None = None,
    bias: Array | Sequence[Array | None] | None = None,
    c: Array | Sequence[Array | None] | None = None,
    row_ends: Array | None = None,
    norm_weight: Array | None = None,
    y_dtype: _abi.DType | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    activation: _abi.Activation | None = None,
    batch_invariant: bool | None = None,
    solver: str | None = None,
    quantize_x: bool | None = None,
    norm_eps: float | None = None,
    norm_weight_offset: float | None = None,
    gate_alpha: float | None = None,
    gate_limit: float | None = None,
    gate_offset: float | None = None,
) -> Any:
    """A linear layer on a weight of any format: `y = activation(alpha * x * weight^T + beta * c + bias)`. Returns `y`.

    x: `[...m, k]`.
    weight: `[experts, n, k]`.
    y: `[...m, n]`.
    bias: `[experts?, n]`. In C: NULL, or a value for each column of `y`.
    c: `[...m, n]`. In C: NULL, or what `beta` multiplies. It may be `y` itself, with the same type and stride.
    row_ends: i32 `[experts]`. In C: For stacked weights, one value per expert in the stream's memory: expert e
        takes x's rows from `row_ends[e - 1]` up to `row_ends[e]`. Each end is clamped between the one before and `m`.
        Rows after the last end become zeros.
    norm_weight: `[k]`. In C: With `norm_dtype`, x first goes through RMSNorm with these k values. NULL means ones,
        whatever the offset.
    alpha: In C: NULL means 1.
    beta: In C: NULL means 1. `c` is not read when it is 0.
    activation: The struct's `activation`.
    batch_invariant: Non-zero gives a row of `y` the same bits whatever m, the other rows and the alignment are.
    solver: The name of a solver to force.
    quantize_x: Non-zero rounds x to 8 bits where the weight's format has an 8-bit product, which is faster and less
        exact. docs/matmul.md lists those formats and the rounding.
    norm_eps: What the norm adds to the mean square.
    norm_weight_offset: What the norm adds to its weight: 1 for Gemma.
    gate_alpha: Makes the gate's SiLU `x * sigmoid(gate_alpha * x)`. 0 means 1.
    gate_limit: The gate's limit, or 0 for none.
    gate_offset: What the gate adds to the up values.
    """
    return _MATMUL.run((x, weight, y, bias, c, row_ends, norm_weight,), (alpha, beta, activation, batch_invariant, solver, quantize_x, norm_eps, norm_weight_offset, gate_alpha, gate_limit, gate_offset, y_dtype,))


_GATED_MATMUL = Form(
    name="gated_matmul",
    operation="matmul",
    holders={"args": "matmul_args", "products": "matmul_product"},
    listed="products",
    entry_symbols=["n", "products.bias_expert_stride", "products.y_row_stride"],
    workspace="args",
    operands=[
        Operand("x", "args.x", "in", True, "x_dtype", "", "[...m, k]", [Axis("m", "args.x_row_stride", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("weight", "products.weight", "weight", True, "-", "", "[experts, n, k]", [Axis("experts", "", "plain", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("up_weight", "products.up_weight", "weight", True, "-", "", "[experts, n, k]", [Axis("experts", "", "plain", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("y", "products.y", "out", True, "y_dtype", "x_dtype", "[...m, n]", [Axis("m", "products.y_row_stride", "merged", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("bias", "products.bias", "in", False, "bias_dtype", "", "[experts?, n]", [Axis("experts", "products.bias_expert_stride", "optional", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("up_bias", "products.up_bias", "in", False, "bias_dtype", "", "[experts?, n]", [Axis("experts", "products.bias_expert_stride", "optional", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("row_ends", "args.row_ends", "in", False, "i32", "", "[experts]", [Axis("experts", "", "plain", 1, 1, 0)], False),
        Operand("norm_weight", "args.norm_weight", "in", False, "norm_dtype", "", "[k]", [Axis("k", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.alpha", "f32", True),
        Setting("args.activation", "mxp_activation", False),
        Setting("args.batch_invariant", "bool", False),
        Setting("args.solver", "str", False),
        Setting("args.quantize_x", "bool", False),
        Setting("args.norm_eps", "f32", False),
        Setting("args.norm_weight_offset", "f32", False),
        Setting("args.gate_alpha", "f32", False),
        Setting("args.gate_limit", "f32", False),
        Setting("args.gate_offset", "f32", False),
    ],
    givens=["y_dtype"],
    stores={"args.x_row_stride": "args.x_row_stride", "args.m": "m", "args.x_dtype": "x_dtype", "products.y_row_stride": "products.y_row_stride", "args.y_dtype": "y_dtype", "products.bias_expert_stride": "products.bias_expert_stride", "args.bias_dtype": "bias_dtype", "args.norm_dtype": "norm_dtype"},
    constants={"args.gate": "MXP_GATE_GENERAL"},
)


def gated_matmul(
    x: Array,
    weight: Weight | Sequence[Weight | None],
    up_weight: Weight | Sequence[Weight | None],
    *,
    y: Array | Sequence[Array | None] | None = None,
    bias: Array | Sequence[Array | None] | None = None,
    up_bias: Array | Sequence[Array | None] | None = None,
    row_ends: Array | None = None,
    norm_weight: Array | None = None,
    y_dtype: _abi.DType | None = None,
    alpha: float | None = None,
    activation: _abi.Activation | None = None,
    batch_invariant: bool | None = None,
    solver: str | None = None,
    quantize_x: bool | None = None,
    norm_eps: float | None = None,
    norm_weight_offset: float | None = None,
    gate_alpha: float | None = None,
    gate_limit: float | None = None,
    gate_offset: float | None = None,
) -> Any:
    """Two linear layers and their gate: `y = activation(x * weight^T + bias) * (x * up_weight^T + up_bias)`. Returns `y`.

    x: `[...m, k]`.
    weight: `[experts, n, k]`.
    up_weight: `[experts, n, k]`.
    y: `[...m, n]`.
    bias: `[experts?, n]`. In C: NULL, or a value for each column of `y`.
    up_bias: `[experts?, n]`. In C: NULL, or the bias of `up_weight`, which `bias_expert_stride` serves too.
    row_ends: i32 `[experts]`. In C: For stacked weights, one value per expert in the stream's memory: expert e
        takes x's rows from `row_ends[e - 1]` up to `row_ends[e]`. Each end is clamped between the one before and `m`.
        Rows after the last end become zeros.
    norm_weight: `[k]`. In C: With `norm_dtype`, x first goes through RMSNorm with these k values. NULL means ones,
        whatever the offset.
    alpha: In C: NULL means 1.
    activation: The struct's `activation`.
    batch_invariant: Non-zero gives a row of `y` the same bits whatever m, the other rows and the alignment are.
    solver: The name of a solver to force.
    quantize_x: Non-zero rounds x to 8 bits where the weight's format has an 8-bit product, which is faster and less
        exact. docs/matmul.md lists those formats and the rounding.
    norm_eps: What the norm adds to the mean square.
    norm_weight_offset: What the norm adds to its weight: 1 for Gemma.
    gate_alpha: Makes the gate's SiLU `x * sigmoid(gate_alpha * x)`. 0 means 1.
    gate_limit: The gate's limit, or 0 for none.
    gate_offset: What the gate adds to the up values.
    """
    return _GATED_MATMUL.run((x, weight, up_weight, y, bias, up_bias, row_ends, norm_weight,), (alpha, activation, batch_invariant, solver, quantize_x, norm_eps, norm_weight_offset, gate_alpha, gate_limit, gate_offset, y_dtype,))


_INTERLEAVED_GATED_MATMUL = Form(
    name="interleaved_gated_matmul",
    operation="matmul",
    holders={"args": "matmul_args", "products": "matmul_product"},
    listed="products",
    entry_symbols=["n", "products.bias_expert_stride", "products.y_row_stride"],
    workspace="args",
    operands=[
        Operand("x", "args.x", "in", True, "x_dtype", "", "[...m, k]", [Axis("m", "args.x_row_stride", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("weight", "products.weight", "weight", True, "-", "", "[experts, n*2, k]", [Axis("experts", "", "plain", 1, 1, 0), Axis("n", "", "plain", 2, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("y", "products.y", "out", True, "y_dtype", "x_dtype", "[...m, n]", [Axis("m", "products.y_row_stride", "merged", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("bias", "products.bias", "in", False, "bias_dtype", "", "[experts?, n*2]", [Axis("experts", "products.bias_expert_stride", "optional", 1, 1, 0), Axis("n", "", "plain", 2, 1, 0)], False),
        Operand("row_ends", "args.row_ends", "in", False, "i32", "", "[experts]", [Axis("experts", "", "plain", 1, 1, 0)], False),
        Operand("norm_weight", "args.norm_weight", "in", False, "norm_dtype", "", "[k]", [Axis("k", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.alpha", "f32", True),
        Setting("args.activation", "mxp_activation", False),
        Setting("args.batch_invariant", "bool", False),
        Setting("args.solver", "str", False),
        Setting("args.quantize_x", "bool", False),
        Setting("args.norm_eps", "f32", False),
        Setting("args.norm_weight_offset", "f32", False),
        Setting("args.gate_alpha", "f32", False),
        Setting("args.gate_limit", "f32", False),
        Setting("args.gate_offset", "f32", False),
    ],
    givens=["y_dtype"],
    stores={"args.x_row_stride": "args.x_row_stride", "args.m": "m", "args.x_dtype": "x_dtype", "products.y_row_stride": "products.y_row_stride", "args.y_dtype": "y_dtype", "products.bias_expert_stride": "products.bias_expert_stride", "args.bias_dtype": "bias_dtype", "args.norm_dtype": "norm_dtype"},
    constants={"args.gate": "MXP_GATE_INTERLEAVED"},
)


def interleaved_gated_matmul(
    x: Array,
    weight: Weight | Sequence[Weight | None],
    *,
    y: Array | Sequence[Array | None] | None = None,
    bias: Array | Sequence[Array | None] | None = None,
    row_ends: Array | None = None,
    norm_weight: Array | None = None,
    y_dtype: _abi.DType | None = None,
    alpha: float | None = None,
    activation: _abi.Activation | None = None,
    batch_invariant: bool | None = None,
    solver: str | None = None,
    quantize_x: bool | None = None,
    norm_eps: float | None = None,
    norm_weight_offset: float | None = None,
    gate_alpha: float | None = None,
    gate_limit: float | None = None,
    gate_offset: float | None = None,
) -> Any:
    """A linear layer and its gate, on a weight in which each gate row comes before its up row. Returns `y`.

    x: `[...m, k]`.
    weight: `[experts, n*2, k]`.
    y: `[...m, n]`.
    bias: `[experts?, n*2]`. In C: NULL, or a value for each column of `y`.
    row_ends: i32 `[experts]`. In C: For stacked weights, one value per expert in the stream's memory: expert e
        takes x's rows from `row_ends[e - 1]` up to `row_ends[e]`. Each end is clamped between the one before and `m`.
        Rows after the last end become zeros.
    norm_weight: `[k]`. In C: With `norm_dtype`, x first goes through RMSNorm with these k values. NULL means ones,
        whatever the offset.
    alpha: In C: NULL means 1.
    activation: The struct's `activation`.
    batch_invariant: Non-zero gives a row of `y` the same bits whatever m, the other rows and the alignment are.
    solver: The name of a solver to force.
    quantize_x: Non-zero rounds x to 8 bits where the weight's format has an 8-bit product, which is faster and less
        exact. docs/matmul.md lists those formats and the rounding.
    norm_eps: What the norm adds to the mean square.
    norm_weight_offset: What the norm adds to its weight: 1 for Gemma.
    gate_alpha: Makes the gate's SiLU `x * sigmoid(gate_alpha * x)`. 0 means 1.
    gate_limit: The gate's limit, or 0 for none.
    gate_offset: What the gate adds to the up values.
    """
    return _INTERLEAVED_GATED_MATMUL.run((x, weight, y, bias, row_ends, norm_weight,), (alpha, activation, batch_invariant, solver, quantize_x, norm_eps, norm_weight_offset, gate_alpha, gate_limit, gate_offset, y_dtype,))


_GATHERED_MATMUL = Form(
    name="gathered_matmul",
    operation="matmul",
    holders={"args": "matmul_args", "products": "matmul_product"},
    listed="products",
    entry_symbols=["n", "products.bias_expert_stride", "products.c_row_stride", "products.y_row_stride"],
    workspace="args",
    operands=[
        Operand("x", "args.x", "in", True, "x_dtype", "", "[...x_row_count, k]", [Axis("x_row_count", "args.x_row_stride", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("x_rows", "args.x_rows", "in", True, "i32", "", "[...m]", [Axis("m", "", "merged", 1, 1, 0)], False),
        Operand("weight", "products.weight", "weight", True, "-", "", "[experts, n, k]", [Axis("experts", "", "plain", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("y", "products.y", "out", True, "y_dtype", "x_dtype", "[...m, n]", [Axis("m", "products.y_row_stride", "merged", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("bias", "products.bias", "in", False, "bias_dtype", "", "[experts?, n]", [Axis("experts", "products.bias_expert_stride", "optional", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("c", "products.c", "in", False, "c_dtype", "", "[...m, n]", [Axis("m", "products.c_row_stride", "merged", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("row_ends", "args.row_ends", "in", False, "i32", "", "[experts]", [Axis("experts", "", "plain", 1, 1, 0)], False),
        Operand("norm_weight", "args.norm_weight", "in", False, "norm_dtype", "", "[k]", [Axis("k", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.alpha", "f32", True),
        Setting("args.beta", "f32", True),
        Setting("args.activation", "mxp_activation", False),
        Setting("args.batch_invariant", "bool", False),
        Setting("args.solver", "str", False),
        Setting("args.quantize_x", "bool", False),
        Setting("args.norm_eps", "f32", False),
        Setting("args.norm_weight_offset", "f32", False),
        Setting("args.gate_alpha", "f32", False),
        Setting("args.gate_limit", "f32", False),
        Setting("args.gate_offset", "f32", False),
    ],
    givens=["y_dtype"],
    stores={"args.x_row_stride": "args.x_row_stride", "args.x_row_count": "x_row_count", "args.x_dtype": "x_dtype", "args.m": "m", "products.y_row_stride": "products.y_row_stride", "args.y_dtype": "y_dtype", "products.bias_expert_stride": "products.bias_expert_stride", "args.bias_dtype": "bias_dtype", "products.c_row_stride": "products.c_row_stride", "args.c_dtype": "c_dtype", "args.norm_dtype": "norm_dtype"},
    constants={},
)


def gathered_matmul(
    x: Array,
    x_rows: Array,
    weight: Weight | Sequence[Weight | None],
    *,
    y: Array | Sequence[Array | None] | None = None,
    bias: Array | Sequence[Array | None] | None = None,
    c: Array | Sequence[Array | None] | None = None,
    row_ends: Array | None = None,
    norm_weight: Array | None = None,
    y_dtype: _abi.DType | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    activation: _abi.Activation | None = None,
    batch_invariant: bool | None = None,
    solver: str | None = None,
    quantize_x: bool | None = None,
    norm_eps: float | None = None,
    norm_weight_offset: float | None = None,
    gate_alpha: float | None = None,
    gate_limit: float | None = None,
    gate_offset: float | None = None,
) -> Any:
    """A linear layer on the rows of x that `x_rows` names, as for routed tokens. Returns `y`.

    x: `[...x_row_count, k]`.
    x_rows: i32 `[...m]`.
    weight: `[experts, n, k]`.
    y: `[...m, n]`.
    bias: `[experts?, n]`. In C: NULL, or a value for each column of `y`.
    c: `[...m, n]`. In C: NULL, or what `beta` multiplies. It may be `y` itself, with the same type and stride.
    row_ends: i32 `[experts]`. In C: For stacked weights, one value per expert in the stream's memory: expert e
        takes x's rows from `row_ends[e - 1]` up to `row_ends[e]`. Each end is clamped between the one before and `m`.
        Rows after the last end become zeros.
    norm_weight: `[k]`. In C: With `norm_dtype`, x first goes through RMSNorm with these k values. NULL means ones,
        whatever the offset.
    alpha: In C: NULL means 1.
    beta: In C: NULL means 1. `c` is not read when it is 0.
    activation: The struct's `activation`.
    batch_invariant: Non-zero gives a row of `y` the same bits whatever m, the other rows and the alignment are.
    solver: The name of a solver to force.
    quantize_x: Non-zero rounds x to 8 bits where the weight's format has an 8-bit product, which is faster and less
        exact. docs/matmul.md lists those formats and the rounding.
    norm_eps: What the norm adds to the mean square.
    norm_weight_offset: What the norm adds to its weight: 1 for Gemma.
    gate_alpha: Makes the gate's SiLU `x * sigmoid(gate_alpha * x)`. 0 means 1.
    gate_limit: The gate's limit, or 0 for none.
    gate_offset: What the gate adds to the up values.
    """
    return _GATHERED_MATMUL.run((x, x_rows, weight, y, bias, c, row_ends, norm_weight,), (alpha, beta, activation, batch_invariant, solver, quantize_x, norm_eps, norm_weight_offset, gate_alpha, gate_limit, gate_offset, y_dtype,))


_GATHERED_GATED_MATMUL = Form(
    name="gathered_gated_matmul",
    operation="matmul",
    holders={"args": "matmul_args", "products": "matmul_product"},
    listed="products",
    entry_symbols=["n", "products.bias_expert_stride", "products.y_row_stride"],
    workspace="args",
    operands=[
        Operand("x", "args.x", "in", True, "x_dtype", "", "[...x_row_count, k]", [Axis("x_row_count", "args.x_row_stride", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("x_rows", "args.x_rows", "in", True, "i32", "", "[...m]", [Axis("m", "", "merged", 1, 1, 0)], False),
        Operand("weight", "products.weight", "weight", True, "-", "", "[experts, n, k]", [Axis("experts", "", "plain", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("up_weight", "products.up_weight", "weight", True, "-", "", "[experts, n, k]", [Axis("experts", "", "plain", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("y", "products.y", "out", True, "y_dtype", "x_dtype", "[...m, n]", [Axis("m", "products.y_row_stride", "merged", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("bias", "products.bias", "in", False, "bias_dtype", "", "[experts?, n]", [Axis("experts", "products.bias_expert_stride", "optional", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("up_bias", "products.up_bias", "in", False, "bias_dtype", "", "[experts?, n]", [Axis("experts", "products.bias_expert_stride", "optional", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("row_ends", "args.row_ends", "in", False, "i32", "", "[experts]", [Axis("experts", "", "plain", 1, 1, 0)], False),
        Operand("norm_weight", "args.norm_weight", "in", False, "norm_dtype", "", "[k]", [Axis("k", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.alpha", "f32", True),
        Setting("args.activation", "mxp_activation", False),
        Setting("args.batch_invariant", "bool", False),
        Setting("args.solver", "str", False),
        Setting("args.quantize_x", "bool", False),
        Setting("args.norm_eps", "f32", False),
        Setting("args.norm_weight_offset", "f32", False),
        Setting("args.gate_alpha", "f32", False),
        Setting("args.gate_limit", "f32", False),
        Setting("args.gate_offset", "f32", False),
    ],
    givens=["y_dtype"],
    stores={"args.x_row_stride": "args.x_row_stride", "args.x_row_count": "x_row_count", "args.x_dtype": "x_dtype", "args.m": "m", "products.y_row_stride": "products.y_row_stride", "args.y_dtype": "y_dtype", "products.bias_expert_stride": "products.bias_expert_stride", "args.bias_dtype": "bias_dtype", "args.norm_dtype": "norm_dtype"},
    constants={"args.gate": "MXP_GATE_GENERAL"},
)


def gathered_gated_matmul(
    x: Array,
    x_rows: Array,
    weight: Weight | Sequence[Weight | None],
    up_weight: Weight | Sequence[Weight | None],
    *,
    y: Array | Sequence[Array | None] | None = None,
    bias: Array | Sequence[Array | None] | None = None,
    up_bias: Array | Sequence[Array | None] | None = None,
    row_ends: Array | None = None,
    norm_weight: Array | None = None,
    y_dtype: _abi.DType | None = None,
    alpha: float | None = None,
    activation: _abi.Activation | None = None,
    batch_invariant: bool | None = None,
    solver: str | None = None,
    quantize_x: bool | None = None,
    norm_eps: float | None = None,
    norm_weight_offset: float | None = None,
    gate_alpha: float | None = None,
    gate_limit: float | None = None,
    gate_offset: float | None = None,
) -> Any:
    """Two linear layers and their gate, on the rows of x that `x_rows` names. Returns `y`.

    x: `[...x_row_count, k]`.
    x_rows: i32 `[...m]`.
    weight: `[experts, n, k]`.
    up_weight: `[experts, n, k]`.
    y: `[...m, n]`.
    bias: `[experts?, n]`. In C: NULL, or a value for each column of `y`.
    up_bias: `[experts?, n]`. In C: NULL, or the bias of `up_weight`, which `bias_expert_stride` serves too.
    row_ends: i32 `[experts]`. In C: For stacked weights, one value per expert in the stream's memory: expert e
        takes x's rows from `row_ends[e - 1]` up to `row_ends[e]`. Each end is clamped between the one before and `m`.
        Rows after the last end become zeros.
    norm_weight: `[k]`. In C: With `norm_dtype`, x first goes through RMSNorm with these k values. NULL means ones,
        whatever the offset.
    alpha: In C: NULL means 1.
    activation: The struct's `activation`.
    batch_invariant: Non-zero gives a row of `y` the same bits whatever m, the other rows and the alignment are.
    solver: The name of a solver to force.
    quantize_x: Non-zero rounds x to 8 bits where the weight's format has an 8-bit product, which is faster and less
        exact. docs/matmul.md lists those formats and the rounding.
    norm_eps: What the norm adds to the mean square.
    norm_weight_offset: What the norm adds to its weight: 1 for Gemma.
    gate_alpha: Makes the gate's SiLU `x * sigmoid(gate_alpha * x)`. 0 means 1.
    gate_limit: The gate's limit, or 0 for none.
    gate_offset: What the gate adds to the up values.
    """
    return _GATHERED_GATED_MATMUL.run((x, x_rows, weight, up_weight, y, bias, up_bias, row_ends, norm_weight,), (alpha, activation, batch_invariant, solver, quantize_x, norm_eps, norm_weight_offset, gate_alpha, gate_limit, gate_offset, y_dtype,))


_GATHERED_INTERLEAVED_GATED_MATMUL = Form(
    name="gathered_interleaved_gated_matmul",
    operation="matmul",
    holders={"args": "matmul_args", "products": "matmul_product"},
    listed="products",
    entry_symbols=["n", "products.bias_expert_stride", "products.y_row_stride"],
    workspace="args",
    operands=[
        Operand("x", "args.x", "in", True, "x_dtype", "", "[...x_row_count, k]", [Axis("x_row_count", "args.x_row_stride", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("x_rows", "args.x_rows", "in", True, "i32", "", "[...m]", [Axis("m", "", "merged", 1, 1, 0)], False),
        Operand("weight", "products.weight", "weight", True, "-", "", "[experts, n*2, k]", [Axis("experts", "", "plain", 1, 1, 0), Axis("n", "", "plain", 2, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("y", "products.y", "out", True, "y_dtype", "x_dtype", "[...m, n]", [Axis("m", "products.y_row_stride", "merged", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("bias", "products.bias", "in", False, "bias_dtype", "", "[experts?, n*2]", [Axis("experts", "products.bias_expert_stride", "optional", 1, 1, 0), Axis("n", "", "plain", 2, 1, 0)], False),
        Operand("row_ends", "args.row_ends", "in", False, "i32", "", "[experts]", [Axis("experts", "", "plain", 1, 1, 0)], False),
        Operand("norm_weight", "args.norm_weight", "in", False, "norm_dtype", "", "[k]", [Axis("k", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.alpha", "f32", True),
        Setting("args.activation", "mxp_activation", False),
        Setting("args.batch_invariant", "bool", False),
        Setting("args.solver", "str", False),
        Setting("args.quantize_x", "bool", False),
        Setting("args.norm_eps", "f32", False),
        Setting("args.norm_weight_offset", "f32", False),
        Setting("args.gate_alpha", "f32", False),
        Setting("args.gate_limit", "f32", False),
        Setting("args.gate_offset", "f32", False),
    ],
    givens=["y_dtype"],
    stores={"args.x_row_stride": "args.x_row_stride", "args.x_row_count": "x_row_count", "args.x_dtype": "x_dtype", "args.m": "m", "products.y_row_stride": "products.y_row_stride", "args.y_dtype": "y_dtype", "products.bias_expert_stride": "products.bias_expert_stride", "args.bias_dtype": "bias_dtype", "args.norm_dtype": "norm_dtype"},
    constants={"args.gate": "MXP_GATE_INTERLEAVED"},
)


def gathered_interleaved_gated_matmul(
    x: Array,
    x_rows: Array,
    weight: Weight | Sequence[Weight | None],
    *,
    y: Array | Sequence[Array | None] | None = None,
    bias: Array | Sequence[Array | None] | None = None,
    row_ends: Array | None = None,
    norm_weight: Array | None = None,
    y_dtype: _abi.DType | None = None,
    alpha: float | None = None,
    activation: _abi.Activation | None = None,
    batch_invariant: bool | None = None,
    solver: str | None = None,
    quantize_x: bool | None = None,
    norm_eps: float | None = None,
    norm_weight_offset: float | None = None,
    gate_alpha: float | None = None,
    gate_limit: float | None = None,
    gate_offset: float | None = None,
) -> Any:
    """A linear layer and its interleaved gate, on the rows of x that `x_rows` names. Returns `y`.

    x: `[...x_row_count, k]`.
    x_rows: i32 `[...m]`.
    weight: `[experts, n*2, k]`.
    y: `[...m, n]`.
    bias: `[experts?, n*2]`. In C: NULL, or a value for each column of `y`.
    row_ends: i32 `[experts]`. In C: For stacked weights, one value per expert in the stream's memory: expert e
        takes x's rows from `row_ends[e - 1]` up to `row_ends[e]`. Each end is clamped between the one before and `m`.
        Rows after the last end become zeros.
    norm_weight: `[k]`. In C: With `norm_dtype`, x first goes through RMSNorm with these k values. NULL means ones,
        whatever the offset.
    alpha: In C: NULL means 1.
    activation: The struct's `activation`.
    batch_invariant: Non-zero gives a row of `y` the same bits whatever m, the other rows and the alignment are.
    solver: The name of a solver to force.
    quantize_x: Non-zero rounds x to 8 bits where the weight's format has an 8-bit product, which is faster and less
        exact. docs/matmul.md lists those formats and the rounding.
    norm_eps: What the norm adds to the mean square.
    norm_weight_offset: What the norm adds to its weight: 1 for Gemma.
    gate_alpha: Makes the gate's SiLU `x * sigmoid(gate_alpha * x)`. 0 means 1.
    gate_limit: The gate's limit, or 0 for none.
    gate_offset: What the gate adds to the up values.
    """
    return _GATHERED_INTERLEAVED_GATED_MATMUL.run((x, x_rows, weight, y, bias, row_ends, norm_weight,), (alpha, activation, batch_invariant, solver, quantize_x, norm_eps, norm_weight_offset, gate_alpha, gate_limit, gate_offset, y_dtype,))


_TRANSPOSED_MATMUL = Form(
    name="transposed_matmul",
    operation="matmul",
    holders={"args": "matmul_args", "products": "matmul_product"},
    listed="products",
    entry_symbols=["k", "products.c_row_stride", "products.y_row_stride"],
    workspace="args",
    operands=[
        Operand("x", "args.x", "in", True, "x_dtype", "", "[...m, n]", [Axis("m", "args.x_row_stride", "merged", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0)], False),
        Operand("weight", "products.weight", "weight", True, "-", "", "[experts, n, k]", [Axis("experts", "", "plain", 1, 1, 0), Axis("n", "", "plain", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("y", "products.y", "out", True, "y_dtype", "x_dtype", "[...m, k]", [Axis("m", "products.y_row_stride", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("c", "products.c", "in", False, "c_dtype", "", "[...m, k]", [Axis("m", "products.c_row_stride", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("row_ends", "args.row_ends", "in", False, "i32", "", "[experts]", [Axis("experts", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.alpha", "f32", True),
        Setting("args.beta", "f32", True),
        Setting("args.activation", "mxp_activation", False),
        Setting("args.batch_invariant", "bool", False),
        Setting("args.solver", "str", False),
        Setting("args.quantize_x", "bool", False),
        Setting("args.norm_eps", "f32", False),
        Setting("args.norm_weight_offset", "f32", False),
        Setting("args.gate_alpha", "f32", False),
        Setting("args.gate_limit", "f32", False),
        Setting("args.gate_offset", "f32", False),
    ],
    givens=["y_dtype"],
    stores={"args.x_row_stride": "args.x_row_stride", "args.m": "m", "args.x_dtype": "x_dtype", "products.y_row_stride": "products.y_row_stride", "args.y_dtype": "y_dtype", "products.c_row_stride": "products.c_row_stride", "args.c_dtype": "c_dtype"},
    constants={"args.transpose": "MXP_TRANSPOSE_WEIGHT"},
)


def transposed_matmul(
    x: Array,
    weight: Weight | Sequence[Weight | None],
    *,
    y: Array | Sequence[Array | None] | None = None,
    c: Array | Sequence[Array | None] | None = None,
    row_ends: Array | None = None,
    y_dtype: _abi.DType | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    activation: _abi.Activation | None = None,
    batch_invariant: bool | None = None,
    solver: str | None = None,
    quantize_x: bool | None = None,
    norm_eps: float | None = None,
    norm_weight_offset: float | None = None,
    gate_alpha: float | None = None,
    gate_limit: float | None = None,
    gate_offset: float | None = None,
) -> Any:
    """The gradient of a linear layer's input, from that of its output in x: `y = alpha * x * weight + beta * c`. Returns
    `y`.

    x: `[...m, n]`.
    weight: `[experts, n, k]`.
    y: `[...m, k]`.
    c: `[...m, k]`. In C: NULL, or what `beta` multiplies. It may be `y` itself, with the same type and stride.
    row_ends: i32 `[experts]`. In C: For stacked weights, one value per expert in the stream's memory: expert e
        takes x's rows from `row_ends[e - 1]` up to `row_ends[e]`. Each end is clamped between the one before and `m`.
        Rows after the last end become zeros.
    alpha: In C: NULL means 1.
    beta: In C: NULL means 1. `c` is not read when it is 0.
    activation: The struct's `activation`.
    batch_invariant: Non-zero gives a row of `y` the same bits whatever m, the other rows and the alignment are.
    solver: The name of a solver to force.
    quantize_x: Non-zero rounds x to 8 bits where the weight's format has an 8-bit product, which is faster and less
        exact. docs/matmul.md lists those formats and the rounding.
    norm_eps: What the norm adds to the mean square.
    norm_weight_offset: What the norm adds to its weight: 1 for Gemma.
    gate_alpha: Makes the gate's SiLU `x * sigmoid(gate_alpha * x)`. 0 means 1.
    gate_limit: The gate's limit, or 0 for none.
    gate_offset: What the gate adds to the up values.
    """
    return _TRANSPOSED_MATMUL.run((x, weight, y, c, row_ends,), (alpha, beta, activation, batch_invariant, solver, quantize_x, norm_eps, norm_weight_offset, gate_alpha, gate_limit, gate_offset, y_dtype,))


_ATTENTION_MERGE = Form(
    name="attention_merge",
    operation="attention_merge",
    holders={"args": "attention_merge_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("x", "args.x", "in", True, "dtype", "", "[parts?, batch, heads, length, value_dim]", [Axis("parts", "args.x_strides[0]", "optional", 1, 1, 0), Axis("batch", "args.x_strides[1]", "plain", 1, 1, 0), Axis("heads", "args.x_strides[2]", "plain", 1, 1, 0), Axis("length", "args.x_strides[3]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("x_log_sum_exp", "args.x_log_sum_exp", "in", True, "f32", "", "[parts?, batch, heads, length]", [Axis("parts", "args.x_log_sum_exp_strides[0]", "optional", 1, 1, 0), Axis("batch", "args.x_log_sum_exp_strides[1]", "plain", 1, 1, 0), Axis("heads", "args.x_log_sum_exp_strides[2]", "plain", 1, 1, 0), Axis("length", "args.x_log_sum_exp_strides[3]", "plain", 1, 1, 0)], False),
        Operand("out", "args.out", "out", True, "dtype", "", "[batch, heads, length, value_dim]", [Axis("batch", "args.out_strides[0]", "plain", 1, 1, 0), Axis("heads", "args.out_strides[1]", "plain", 1, 1, 0), Axis("length", "args.out_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("other", "args.other", "in", False, "dtype", "", "[batch, heads, length, value_dim]", [Axis("batch", "args.other_strides[0]", "plain", 1, 1, 0), Axis("heads", "args.other_strides[1]", "plain", 1, 1, 0), Axis("length", "args.other_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("other_log_sum_exp", "args.other_log_sum_exp", "in", False, "f32", "", "[batch, heads, length]", [Axis("batch", "args.other_log_sum_exp_strides[0]", "plain", 1, 1, 0), Axis("heads", "args.other_log_sum_exp_strides[1]", "plain", 1, 1, 0), Axis("length", "args.other_log_sum_exp_strides[2]", "plain", 1, 1, 0)], False),
        Operand("log_sum_exp", "args.log_sum_exp", "out", False, "f32", "", "[batch, heads, length]", [Axis("batch", "args.log_sum_exp_strides[0]", "plain", 1, 1, 0), Axis("heads", "args.log_sum_exp_strides[1]", "plain", 1, 1, 0), Axis("length", "args.log_sum_exp_strides[2]", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.x_strides[0]": "args.x_strides[0]", "args.x_strides[1]": "args.x_strides[1]", "args.x_strides[2]": "args.x_strides[2]", "args.x_strides[3]": "args.x_strides[3]", "args.parts": "parts", "args.batch": "batch", "args.heads": "heads", "args.length": "length", "args.value_dim": "value_dim", "args.dtype": "dtype", "args.x_log_sum_exp_strides[0]": "args.x_log_sum_exp_strides[0]", "args.x_log_sum_exp_strides[1]": "args.x_log_sum_exp_strides[1]", "args.x_log_sum_exp_strides[2]": "args.x_log_sum_exp_strides[2]", "args.x_log_sum_exp_strides[3]": "args.x_log_sum_exp_strides[3]", "args.out_strides[0]": "args.out_strides[0]", "args.out_strides[1]": "args.out_strides[1]", "args.out_strides[2]": "args.out_strides[2]", "args.other_strides[0]": "args.other_strides[0]", "args.other_strides[1]": "args.other_strides[1]", "args.other_strides[2]": "args.other_strides[2]", "args.other_log_sum_exp_strides[0]": "args.other_log_sum_exp_strides[0]", "args.other_log_sum_exp_strides[1]": "args.other_log_sum_exp_strides[1]", "args.other_log_sum_exp_strides[2]": "args.other_log_sum_exp_strides[2]", "args.log_sum_exp_strides[0]": "args.log_sum_exp_strides[0]", "args.log_sum_exp_strides[1]": "args.log_sum_exp_strides[1]", "args.log_sum_exp_strides[2]": "args.log_sum_exp_strides[2]"},
    constants={},
)


def attention_merge(
    x: Array,
    x_log_sum_exp: Array,
    *,
    out: Array | None = None,
    other: Array | None = None,
    other_log_sum_exp: Array | None = None,
    log_sum_exp: Array | None = None,
    solver: str | None = None,
) -> Any:
    """Merges attention states over disjoint keys. `out` may be `other`, and `log_sum_exp` may be `other_log_sum_exp`; an
    output may overlap nothing else. Returns `out`.

    x: `[parts?, batch, heads, length, value_dim]`.
    x_log_sum_exp: f32 `[parts?, batch, heads, length]`.
    out: `[batch, heads, length, value_dim]`.
    other: `[batch, heads, length, value_dim]`. In C: NULL, or one more state, which has no axis of parts.
    other_log_sum_exp: f32 `[batch, heads, length]`. In C: Required with `other`.
    log_sum_exp: f32 `[batch, heads, length]`. In C: NULL, or the merged state's.
    solver: The name of a solver to force.
    """
    return _ATTENTION_MERGE.run((x, x_log_sum_exp, out, other, other_log_sum_exp, log_sum_exp,), (solver,))


_PACKED_ATTENTION_MERGE = Form(
    name="packed_attention_merge",
    operation="attention_merge",
    holders={"args": "attention_merge_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("x", "args.x", "in", True, "dtype", "", "[parts?, length, heads, value_dim]", [Axis("parts", "args.x_strides[0]", "optional", 1, 1, 0), Axis("length", "args.x_strides[3]", "plain", 1, 1, 0), Axis("heads", "args.x_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("x_log_sum_exp", "args.x_log_sum_exp", "in", True, "f32", "", "[parts?, heads, length]", [Axis("parts", "args.x_log_sum_exp_strides[0]", "optional", 1, 1, 0), Axis("heads", "args.x_log_sum_exp_strides[2]", "plain", 1, 1, 0), Axis("length", "args.x_log_sum_exp_strides[3]", "plain", 1, 1, 0)], False),
        Operand("out", "args.out", "out", True, "dtype", "", "[length, heads, value_dim]", [Axis("length", "args.out_strides[2]", "plain", 1, 1, 0), Axis("heads", "args.out_strides[1]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("other", "args.other", "in", False, "dtype", "", "[length, heads, value_dim]", [Axis("length", "args.other_strides[2]", "plain", 1, 1, 0), Axis("heads", "args.other_strides[1]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("other_log_sum_exp", "args.other_log_sum_exp", "in", False, "f32", "", "[heads, length]", [Axis("heads", "args.other_log_sum_exp_strides[1]", "plain", 1, 1, 0), Axis("length", "args.other_log_sum_exp_strides[2]", "plain", 1, 1, 0)], False),
        Operand("log_sum_exp", "args.log_sum_exp", "out", False, "f32", "", "[heads, length]", [Axis("heads", "args.log_sum_exp_strides[1]", "plain", 1, 1, 0), Axis("length", "args.log_sum_exp_strides[2]", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.x_strides[0]": "args.x_strides[0]", "args.x_strides[3]": "args.x_strides[3]", "args.x_strides[2]": "args.x_strides[2]", "args.parts": "parts", "args.length": "length", "args.heads": "heads", "args.value_dim": "value_dim", "args.dtype": "dtype", "args.x_log_sum_exp_strides[0]": "args.x_log_sum_exp_strides[0]", "args.x_log_sum_exp_strides[2]": "args.x_log_sum_exp_strides[2]", "args.x_log_sum_exp_strides[3]": "args.x_log_sum_exp_strides[3]", "args.out_strides[2]": "args.out_strides[2]", "args.out_strides[1]": "args.out_strides[1]", "args.other_strides[2]": "args.other_strides[2]", "args.other_strides[1]": "args.other_strides[1]", "args.other_log_sum_exp_strides[1]": "args.other_log_sum_exp_strides[1]", "args.other_log_sum_exp_strides[2]": "args.other_log_sum_exp_strides[2]", "args.log_sum_exp_strides[1]": "args.log_sum_exp_strides[1]", "args.log_sum_exp_strides[2]": "args.log_sum_exp_strides[2]"},
    constants={},
)


def packed_attention_merge(
    x: Array,
    x_log_sum_exp: Array,
    *,
    out: Array | None = None,
    other: Array | None = None,
    other_log_sum_exp: Array | None = None,
    log_sum_exp: Array | None = None,
    solver: str | None = None,
) -> Any:
    """Merges attention states over disjoint keys, for queries that lie end to end. Returns `out`.

    x: `[parts?, length, heads, value_dim]`.
    x_log_sum_exp: f32 `[parts?, heads, length]`.
    out: `[length, heads, value_dim]`.
    other: `[length, heads, value_dim]`. In C: NULL, or one more state, which has no axis of parts.
    other_log_sum_exp: f32 `[heads, length]`. In C: Required with `other`.
    log_sum_exp: f32 `[heads, length]`. In C: NULL, or the merged state's.
    solver: The name of a solver to force.
    """
    return _PACKED_ATTENTION_MERGE.run((x, x_log_sum_exp, out, other, other_log_sum_exp, log_sum_exp,), (solver,))


_RMS_NORM = Form(
    name="rms_norm",
    operation="rms_norm",
    holders={"args": "rms_norm_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("x", "args.x", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.x_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("y", "args.y", "out", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.y_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("weight", "args.weight", "in", False, "weight_dtype", "", "[cols]", [Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("residual", "args.residual", "inout", False, "residual_dtype", "", "[...rows, cols]", [Axis("rows", "args.residual_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("gate", "args.gate", "in", False, "dtype", "", "[...rows, cols]", [Axis("rows", "args.gate_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("branch_weight", "args.branch_weight", "in", False, "weight_dtype", "", "[cols]", [Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.eps", "f64", False),
        Setting("args.solver", "str", False),
        Setting("args.weight_offset", "f32", False),
        Setting("args.gate_activation", "mxp_activation", False),
    ],
    givens=[],
    stores={"args.x_stride": "args.x_stride", "args.rows": "rows", "args.cols": "cols", "args.dtype": "dtype", "args.y_stride": "args.y_stride", "args.weight_dtype": "weight_dtype", "args.residual_stride": "args.residual_stride", "args.residual_dtype": "residual_dtype", "args.gate_stride": "args.gate_stride"},
    constants={},
)


def rms_norm(
    x: Array,
    *,
    y: Array | None = None,
    weight: Array | None = None,
    residual: Array | None = None,
    gate: Array | None = None,
    branch_weight: Array | None = None,
    eps: float | None = None,
    solver: str | None = None,
    weight_offset: float | None = None,
    gate_activation: _abi.Activation | None = None,
) -> Any:
    """RMSNorm: divides each row or head by its root mean square and multiplies it by a weight, optionally after adding it
    to a residual, and optionally by a gate. `y` may be `x` or `gate`; an output may overlap nothing else. Returns `y`.

    x: `[...rows, cols]`.
    y: `[...rows, cols]`.
    weight: `[cols]`. In C: NULL means ones.
    residual: `[...rows, cols]`. In C: NULL, or rows that first become `x + residual`, and are then normalized in
        x's place.
    gate: `[...rows, cols]`. In C: NULL, or values of y's shape whose activation multiplies it.
    branch_weight: `[cols]`. In C: NULL, or the weight of a norm that x goes through before it is added to the
        residual, as in Gemma 3.
    eps: The struct's `eps`.
    solver: The name of a solver to force.
    weight_offset: Added in f32 to each weight that is not NULL: 1 for Gemma's `1 + weight`.
    gate_activation: SiLU, which 0 also means, or the sigmoid.
    """
    return _RMS_NORM.run((x, y, weight, residual, gate, branch_weight,), (eps, solver, weight_offset, gate_activation,))


_ADD_RMS_NORM = Form(
    name="add_rms_norm",
    operation="rms_norm",
    holders={"args": "rms_norm_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("x", "args.x", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.x_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("residual", "args.residual", "in", True, "residual_dtype", "", "[...rows, cols]", [Axis("rows", "args.residual_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("y", "args.y", "out", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.y_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("sum", "args.sum", "out", True, "residual_dtype", "", "[...rows, cols]", [Axis("rows", "args.sum_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("weight", "args.weight", "in", False, "weight_dtype", "", "[cols]", [Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("gate", "args.gate", "in", False, "dtype", "", "[...rows, cols]", [Axis("rows", "args.gate_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("branch_weight", "args.branch_weight", "in", False, "weight_dtype", "", "[cols]", [Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.eps", "f64", False),
        Setting("args.solver", "str", False),
        Setting("args.weight_offset", "f32", False),
        Setting("args.gate_activation", "mxp_activation", False),
    ],
    givens=[],
    stores={"args.x_stride": "args.x_stride", "args.rows": "rows", "args.cols": "cols", "args.dtype": "dtype", "args.residual_stride": "args.residual_stride", "args.residual_dtype": "residual_dtype", "args.y_stride": "args.y_stride", "args.sum_stride": "args.sum_stride", "args.weight_dtype": "weight_dtype", "args.gate_stride": "args.gate_stride"},
    constants={},
)


def add_rms_norm(
    x: Array,
    residual: Array,
    *,
    y: Array | None = None,
    sum: Array | None = None,
    weight: Array | None = None,
    gate: Array | None = None,
    branch_weight: Array | None = None,
    eps: float | None = None,
    solver: str | None = None,
    weight_offset: float | None = None,
    gate_activation: _abi.Activation | None = None,
) -> tuple[Any, Any]:
    """`sum = x + residual`, and `y` is its RMSNorm. No input changes. Returns `y`, `sum`.

    x: `[...rows, cols]`.
    residual: `[...rows, cols]`.
    y: `[...rows, cols]`.
    sum: `[...rows, cols]`.
    weight: `[cols]`. In C: NULL means ones.
    gate: `[...rows, cols]`. In C: NULL, or values of y's shape whose activation multiplies it.
    branch_weight: `[cols]`. In C: NULL, or the weight of a norm that x goes through before it is added to the
        residual, as in Gemma 3.
    eps: The struct's `eps`.
    solver: The name of a solver to force.
    weight_offset: Added in f32 to each weight that is not NULL: 1 for Gemma's `1 + weight`.
    gate_activation: SiLU, which 0 also means, or the sigmoid.
    """
    results: tuple[Any, ...] = _ADD_RMS_NORM.run((x, residual, y, sum, weight, gate, branch_weight,), (eps, solver, weight_offset, gate_activation,))
    return results


_HEAD_RMS_NORM = Form(
    name="head_rms_norm",
    operation="rms_norm",
    holders={"args": "rms_norm_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("x", "args.x", "in", True, "dtype", "", "[...rows, heads, head_dim]", [Axis("rows", "args.x_stride", "merged", 1, 1, 0), Axis("heads", "args.x_head_stride", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("y", "args.y", "out", True, "dtype", "", "[...rows, heads, head_dim]", [Axis("rows", "args.y_stride", "merged", 1, 1, 0), Axis("heads", "args.y_head_stride", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("weight", "args.weight", "in", False, "weight_dtype", "", "[head_dim]", [Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("gate", "args.gate", "in", False, "dtype", "", "[...rows, heads, head_dim]", [Axis("rows", "args.gate_stride", "merged", 1, 1, 0), Axis("heads", "args.gate_head_stride", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.eps", "f64", False),
        Setting("args.solver", "str", False),
        Setting("args.weight_offset", "f32", False),
        Setting("args.gate_activation", "mxp_activation", False),
    ],
    givens=[],
    stores={"args.x_stride": "args.x_stride", "args.x_head_stride": "args.x_head_stride", "args.rows": "rows", "args.heads": "heads", "args.head_dim": "head_dim", "args.dtype": "dtype", "args.y_stride": "args.y_stride", "args.y_head_stride": "args.y_head_stride", "args.weight_dtype": "weight_dtype", "args.gate_stride": "args.gate_stride", "args.gate_head_stride": "args.gate_head_stride"},
    constants={},
)


def head_rms_norm(
    x: Array,
    *,
    y: Array | None = None,
    weight: Array | None = None,
    gate: Array | None = None,
    eps: float | None = None,
    solver: str | None = None,
    weight_offset: float | None = None,
    gate_activation: _abi.Activation | None = None,
) -> Any:
    """RMSNorm of each head, with one weight for all. `y` may be `x` or `gate`. Returns `y`.

    x: `[...rows, heads, head_dim]`.
    y: `[...rows, heads, head_dim]`.
    weight: `[head_dim]`. In C: NULL means ones.
    gate: `[...rows, heads, head_dim]`. In C: NULL, or values of y's shape whose activation multiplies it.
    eps: The struct's `eps`.
    solver: The name of a solver to force.
    weight_offset: Added in f32 to each weight that is not NULL: 1 for Gemma's `1 + weight`.
    gate_activation: SiLU, which 0 also means, or the sigmoid.
    """
    return _HEAD_RMS_NORM.run((x, y, weight, gate,), (eps, solver, weight_offset, gate_activation,))


_RMS_NORM_BACKWARD = Form(
    name="rms_norm_backward",
    operation="rms_norm_backward",
    holders={"args": "rms_norm_backward_args", "forward": "rms_norm_args"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("x", "forward.x", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "forward.x_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_y", "args.grad_y", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.grad_y_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_x", "args.grad_x", "out", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.grad_x_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("weight", "forward.weight", "in", False, "weight_dtype", "", "[cols]", [Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("gate", "forward.gate", "in", False, "dtype", "", "[...rows, cols]", [Axis("rows", "forward.gate_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_weight", "args.grad_weight", "out", False, "weight_dtype", "", "[cols]", [Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_gate", "args.grad_gate", "out", False, "dtype", "", "[...rows, cols]", [Axis("rows", "args.grad_gate_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("forward.eps", "f64", False),
        Setting("forward.solver", "str", False),
        Setting("forward.weight_offset", "f32", False),
        Setting("forward.gate_activation", "mxp_activation", False),
    ],
    givens=[],
    stores={"forward.x_stride": "forward.x_stride", "forward.rows": "rows", "forward.cols": "cols", "forward.dtype": "dtype", "args.grad_y_stride": "args.grad_y_stride", "args.grad_x_stride": "args.grad_x_stride", "forward.weight_dtype": "weight_dtype", "forward.gate_stride": "forward.gate_stride", "args.grad_gate_stride": "args.grad_gate_stride"},
    constants={},
)


def rms_norm_backward(
    x: Array,
    grad_y: Array,
    *,
    grad_x: Array | None = None,
    weight: Array | None = None,
    gate: Array | None = None,
    grad_weight: Array | None = None,
    grad_gate: Array | None = None,
    eps: float | None = None,
    solver: str | None = None,
    weight_offset: float | None = None,
    gate_activation: _abi.Activation | None = None,
) -> Any:
    """The gradients of `rms_norm` with no residual. Returns `grad_x`.

    x: `[...rows, cols]`.
    grad_y: `[...rows, cols]`.
    grad_x: `[...rows, cols]`.
    weight: `[cols]`. In C: NULL means ones.
    gate: `[...rows, cols]`. In C: NULL, or values of y's shape whose activation multiplies it.
    grad_weight: `[cols]`.
    grad_gate: `[...rows, cols]`.
    eps: The struct's `eps`.
    solver: The name of a solver to force.
    weight_offset: Added in f32 to each weight that is not NULL: 1 for Gemma's `1 + weight`.
    gate_activation: SiLU, which 0 also means, or the sigmoid.
    """
    return _RMS_NORM_BACKWARD.run((x, grad_y, grad_x, weight, gate, grad_weight, grad_gate,), (eps, solver, weight_offset, gate_activation,))


_ADD_RMS_NORM_BACKWARD = Form(
    name="add_rms_norm_backward",
    operation="rms_norm_backward",
    holders={"args": "rms_norm_backward_args", "forward": "rms_norm_args"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("sum", "forward.sum", "in", True, "residual_dtype", "", "[...rows, cols]", [Axis("rows", "forward.sum_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_y", "args.grad_y", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.grad_y_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_x", "args.grad_x", "out", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.grad_x_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_sum", "args.grad_sum", "in", False, "residual_dtype", "", "[...rows, cols]", [Axis("rows", "args.grad_sum_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("weight", "forward.weight", "in", False, "weight_dtype", "", "[cols]", [Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("gate", "forward.gate", "in", False, "dtype", "", "[...rows, cols]", [Axis("rows", "forward.gate_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_residual", "args.grad_residual", "out", False, "residual_dtype", "", "[...rows, cols]", [Axis("rows", "args.grad_residual_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_weight", "args.grad_weight", "out", False, "weight_dtype", "", "[cols]", [Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_gate", "args.grad_gate", "out", False, "dtype", "", "[...rows, cols]", [Axis("rows", "args.grad_gate_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("forward.eps", "f64", False),
        Setting("forward.solver", "str", False),
        Setting("forward.weight_offset", "f32", False),
        Setting("forward.gate_activation", "mxp_activation", False),
    ],
    givens=[],
    stores={"forward.sum_stride": "forward.sum_stride", "forward.rows": "rows", "forward.cols": "cols", "forward.residual_dtype": "residual_dtype", "args.grad_y_stride": "args.grad_y_stride", "forward.dtype": "dtype", "args.grad_x_stride": "args.grad_x_stride", "args.grad_sum_stride": "args.grad_sum_stride", "forward.weight_dtype": "weight_dtype", "forward.gate_stride": "forward.gate_stride", "args.grad_residual_stride": "args.grad_residual_stride", "args.grad_gate_stride": "args.grad_gate_stride"},
    constants={},
)


def add_rms_norm_backward(
    sum: Array,
    grad_y: Array,
    *,
    grad_x: Array | None = None,
    grad_sum: Array | None = None,
    weight: Array | None = None,
    gate: Array | None = None,
    grad_residual: Array | None = None,
    grad_weight: Array | None = None,
    grad_gate: Array | None = None,
    eps: float | None = None,
    solver: str | None = None,
    weight_offset: float | None = None,
    gate_activation: _abi.Activation | None = None,
) -> Any:
    """The gradients of `add_rms_norm`, from its `sum`. `grad_x` is also the residual's, unless that has another type.
    Returns `grad_x`.

    sum: `[...rows, cols]`.
    grad_y: `[...rows, cols]`.
    grad_x: `[...rows, cols]`.
    grad_sum: `[...rows, cols]`. In C: The gradient that `x + residual` has from its later uses.
    weight: `[cols]`. In C: NULL means ones.
    gate: `[...rows, cols]`. In C: NULL, or values of y's shape whose activation multiplies it.
    grad_residual: `[...rows, cols]`. In C: The same values as `grad_x`, in the residual's type.
    grad_weight: `[cols]`.
    grad_gate: `[...rows, cols]`.
    eps: The struct's `eps`.
    solver: The name of a solver to force.
    weight_offset: Added in f32 to each weight that is not NULL: 1 for Gemma's `1 + weight`.
    gate_activation: SiLU, which 0 also means, or the sigmoid.
    """
    return _ADD_RMS_NORM_BACKWARD.run((sum, grad_y, grad_x, grad_sum, weight, gate, grad_residual, grad_weight, grad_gate,), (eps, solver, weight_offset, gate_activation,))


_HEAD_RMS_NORM_BACKWARD = Form(
    name="head_rms_norm_backward",
    operation="rms_norm_backward",
    holders={"args": "rms_norm_backward_args", "forward": "rms_norm_args"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("x", "forward.x", "in", True, "dtype", "", "[...rows, heads, head_dim]", [Axis("rows", "forward.x_stride", "merged", 1, 1, 0), Axis("heads", "forward.x_head_stride", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("grad_y", "args.grad_y", "in", True, "dtype", "", "[...rows, heads, head_dim]", [Axis("rows", "args.grad_y_stride", "merged", 1, 1, 0), Axis("heads", "args.grad_y_head_stride", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("grad_x", "args.grad_x", "out", True, "dtype", "", "[...rows, heads, head_dim]", [Axis("rows", "args.grad_x_stride", "merged", 1, 1, 0), Axis("heads", "args.grad_x_head_stride", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("weight", "forward.weight", "in", False, "weight_dtype", "", "[head_dim]", [Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("gate", "forward.gate", "in", False, "dtype", "", "[...rows, heads, head_dim]", [Axis("rows", "forward.gate_stride", "merged", 1, 1, 0), Axis("heads", "forward.gate_head_stride", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("grad_weight", "args.grad_weight", "out", False, "weight_dtype", "", "[head_dim]", [Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("grad_gate", "args.grad_gate", "out", False, "dtype", "", "[...rows, heads, head_dim]", [Axis("rows", "args.grad_gate_stride", "merged", 1, 1, 0), Axis("heads", "args.grad_gate_head_stride", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("forward.eps", "f64", False),
        Setting("forward.solver", "str", False),
        Setting("forward.weight_offset", "f32", False),
        Setting("forward.gate_activation", "mxp_activation", False),
    ],
    givens=[],
    stores={"forward.x_stride": "forward.x_stride", "forward.x_head_stride": "forward.x_head_stride", "forward.rows": "rows", "forward.heads": "heads", "forward.head_dim": "head_dim", "forward.dtype": "dtype", "args.grad_y_stride": "args.grad_y_stride", "args.grad_y_head_stride": "args.grad_y_head_stride", "args.grad_x_stride": "args.grad_x_stride", "args.grad_x_head_stride": "args.grad_x_head_stride", "forward.weight_dtype": "weight_dtype", "forward.gate_stride": "forward.gate_stride", "forward.gate_head_stride": "forward.gate_head_stride", "args.grad_gate_stride": "args.grad_gate_stride", "args.grad_gate_head_stride": "args.grad_gate_head_stride"},
    constants={},
)


def head_rms_norm_backward(
    x: Array,
    grad_y: Array,
    *,
    grad_x: Array | None = None,
    weight: Array | None = None,
    gate: Array | None = None,
    grad_weight: Array | None = None,
    grad_gate: Array | None = None,
    eps: float | None = None,
    solver: str | None = None,
    weight_offset: float | None = None,
    gate_activation: _abi.Activation | None = None,
) -> Any:
    """The gradients of `head_rms_norm`. Returns `grad_x`.

    x: `[...rows, heads, head_dim]`.
    grad_y: `[...rows, heads, head_dim]`.
    grad_x: `[...rows, heads, head_dim]`.
    weight: `[head_dim]`. In C: NULL means ones.
    gate: `[...rows, heads, head_dim]`. In C: NULL, or values of y's shape whose activation multiplies it.
    grad_weight: `[head_dim]`.
    grad_gate: `[...rows, heads, head_dim]`.
    eps: The struct's `eps`.
    solver: The name of a solver to force.
    weight_offset: Added in f32 to each weight that is not NULL: 1 for Gemma's `1 + weight`.
    gate_activation: SiLU, which 0 also means, or the sigmoid.
    """
    return _HEAD_RMS_NORM_BACKWARD.run((x, grad_y, grad_x, weight, gate, grad_weight, grad_gate,), (eps, solver, weight_offset, gate_activation,))


_LAYER_NORM = Form(
    name="layer_norm",
    operation="layer_norm",
    holders={"args": "layer_norm_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("x", "args.x", "in", True, "x_dtype", "", "[...rows, cols]", [Axis("rows", "args.x_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("y", "args.y", "out", True, "y_dtype", "x_dtype", "[...rows, cols]", [Axis("rows", "args.y_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("gamma", "args.gamma", "in", False, "y_dtype", "", "[cols]", [Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("beta", "args.beta", "in", False, "y_dtype", "", "[cols]", [Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("mean", "args.mean", "out", False, "real(x_dtype)", "", "[...rows]", [Axis("rows", "", "merged", 1, 1, 0)], False),
        Operand("rstd", "args.rstd", "out", False, "real(x_dtype)", "", "[...rows]", [Axis("rows", "", "merged", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.eps", "f64", False),
        Setting("args.solver", "str", False),
    ],
    givens=["y_dtype"],
    stores={"args.x_stride": "args.x_stride", "args.rows": "rows", "args.cols": "cols", "args.x_dtype": "x_dtype", "args.y_stride": "args.y_stride", "args.y_dtype": "y_dtype"},
    constants={},
)


def layer_norm(
    x: Array,
    *,
    y: Array | None = None,
    gamma: Array | None = None,
    beta: Array | None = None,
    mean: Array | None = None,
    rstd: Array | None = None,
    y_dtype: _abi.DType | None = None,
    eps: float | None = None,
    solver: str | None = None,
) -> Any:
    """LayerNorm: gives each row a mean of 0 and a variance of 1, and then scales and shifts it. It can keep each row's
    statistics for the backward pass. `y` may be `x` if it has the same type; an output may overlap nothing else.
    Returns `y`.

    x: `[...rows, cols]`.
    y: `[...rows, cols]`.
    gamma: `[cols]`. In C: NULL means ones.
    beta: `[cols]`. In C: NULL means zeros.
    mean: `[...rows]`. In C: Each is NULL, or gets a value for each row, in f32, or in f64 for f64.
    rstd: `[...rows]`.
    eps: The struct's `eps`.
    solver: The name of a solver to force.
    """
    return _LAYER_NORM.run((x, y, gamma, beta, mean, rstd,), (eps, solver, y_dtype,))


_LAYER_NORM_BACKWARD = Form(
    name="layer_norm_backward",
    operation="layer_norm_backward",
    holders={"args": "layer_norm_backward_args", "forward": "layer_norm_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("x", "forward.x", "in", True, "x_dtype", "", "[...rows, cols]", [Axis("rows", "forward.x_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("mean", "forward.mean", "in", True, "real(x_dtype)", "", "[...rows]", [Axis("rows", "", "merged", 1, 1, 0)], False),
        Operand("rstd", "forward.rstd", "in", True, "real(x_dtype)", "", "[...rows]", [Axis("rows", "", "merged", 1, 1, 0)], False),
        Operand("grad_y", "args.grad_y", "in", True, "y_dtype", "", "[...rows, cols]", [Axis("rows", "args.grad_y_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_x", "args.grad_x", "out", True, "x_dtype", "", "[...rows, cols]", [Axis("rows", "args.grad_x_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("gamma", "forward.gamma", "in", False, "y_dtype", "", "[cols]", [Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_gamma", "args.grad_gamma", "out", False, "y_dtype", "", "[cols]", [Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("grad_beta", "args.grad_beta", "out", False, "y_dtype", "", "[cols]", [Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("forward.eps", "f64", False),
        Setting("forward.solver", "str", False),
    ],
    givens=[],
    stores={"forward.x_stride": "forward.x_stride", "forward.rows": "rows", "forward.cols": "cols", "forward.x_dtype": "x_dtype", "args.grad_y_stride": "args.grad_y_stride", "forward.y_dtype": "y_dtype", "args.grad_x_stride": "args.grad_x_stride"},
    constants={},
)


def layer_norm_backward(
    x: Array,
    mean: Array,
    rstd: Array,
    grad_y: Array,
    *,
    grad_x: Array | None = None,
    gamma: Array | None = None,
    grad_gamma: Array | None = None,
    grad_beta: Array | None = None,
    eps: float | None = None,
    solver: str | None = None,
) -> Any:
    """LayerNorm's gradients for x, gamma and beta, from that of y and the statistics that the forward pass kept. `grad_x`
    may be `grad_y` if it has the same type; an output may overlap nothing else. Returns `grad_x`.

    x: `[...rows, cols]`.
    mean: `[...rows]`.
    rstd: `[...rows]`.
    grad_y: `[...rows, cols]`.
    grad_x: `[...rows, cols]`.
    gamma: `[cols]`. In C: NULL means ones.
    grad_gamma: `[cols]`.
    grad_beta: `[cols]`.
    eps: The struct's `eps`.
    solver: The name of a solver to force.
    """
    return _LAYER_NORM_BACKWARD.run((x, mean, rstd, grad_y, grad_x, gamma, grad_gamma, grad_beta,), (eps, solver,))


_ADAM = Form(
    name="adam",
    operation="adam",
    holders={"args": "adam_args", "tensors": "adam_tensor"},
    listed="tensors",
    entry_symbols=["copy_dtype", "count", "grad_dtype", "moment_dtype", "param_dtype"],
    workspace="",
    operands=[
        Operand("grad", "tensors.grad", "in", True, "grad_dtype", "", "[...count]", [Axis("count", "", "merged", 1, 1, 0)], False),
        Operand("param", "tensors.param", "inout", True, "param_dtype", "", "[...count]", [Axis("count", "", "merged", 1, 1, 0)], False),
        Operand("m", "tensors.m", "inout", True, "moment_dtype", "", "[...count]", [Axis("count", "", "merged", 1, 1, 0)], False),
        Operand("v", "tensors.v", "inout", True, "moment_dtype", "", "[...count]", [Axis("count", "", "merged", 1, 1, 0)], False),
        Operand("copy", "tensors.copy", "out", False, "copy_dtype", "", "[...count]", [Axis("count", "", "merged", 1, 1, 0)], False),
        Operand("lr_in_stream", "args.lr_in_stream", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("steps_taken", "args.steps_taken", "inout", False, "i64", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("grad_scale", "args.grad_scale", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("skip", "args.skip", "in", False, "i32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("m_absmax", "tensors.m_absmax", "inout", False, "f32", "", "[count/256]", [Axis("count", "", "plain", 1, 256, 0)], False),
        Operand("v_absmax", "tensors.v_absmax", "inout", False, "f32", "", "[count/256]", [Axis("count", "", "plain", 1, 256, 0)], False),
    ],
    settings=[
        Setting("args.decay", "mxp_decay", False),
        Setting("args.weight_decay", "f32", False),
        Setting("args.beta1", "f32", False),
        Setting("args.beta2", "f32", False),
        Setting("args.eps", "f32", False),
        Setting("args.lr", "f32", False),
        Setting("args.step", "i64", False),
        Setting("args.solver", "str", False),
        Setting("args.stochastic_rounding", "bool", False),
        Setting("args.seed", "u64", False),
    ],
    givens=[],
    stores={"tensors.count": "count", "tensors.grad_dtype": "grad_dtype", "tensors.param_dtype": "param_dtype", "tensors.moment_dtype": "moment_dtype", "tensors.copy_dtype": "copy_dtype"},
    constants={},
)


def adam(
    grad: Array | Sequence[Array | None],
    param: Array | Sequence[Array | None],
    m: Array | Sequence[Array | None],
    v: Array | Sequence[Array | None],
    *,
    copy: Array | Sequence[Array | None] | None = None,
    lr_in_stream: Array | None = None,
    steps_taken: Array | None = None,
    grad_scale: Array | None = None,
    skip: Array | None = None,
    m_absmax: Array | Sequence[Array | None] | None = None,
    v_absmax: Array | Sequence[Array | None] | None = None,
    decay: _abi.Decay | None = None,
    weight_decay: float | None = None,
    beta1: float | None = None,
    beta2: float | None = None,
    eps: float | None = None,
    lr: float | None = None,
    step: int | None = None,
    solver: str | None = None,
    stochastic_rounding: bool | None = None,
    seed: int | None = None,
) -> None:
    """One step of Adam or AdamW for every tensor of a list: updates the moments `m` and `v` from the gradient, and then
    the parameter from the bias-corrected moments, all in place. No buffers may overlap.

    grad: `[...count]`.
    param: `[...count]`.
    m: `[...count]`.
    v: `[...count]`.
    copy: `[...count]`. In C: NULL, or where an f32 parameter's new values also go.
    lr_in_stream: f32 `[...1]`. In C: This and the next three are NULL, or in the stream's memory. This one replaces
        `lr`.
    steps_taken: i64 `[...1]`. In C: Replaces `step` by one more than its value, and is then counted up unless the
        step is skipped.
    grad_scale: f32 `[...1]`. In C: What the gradients are divided by.
    skip: i32 `[...1]`. In C: If its value is not 0, nothing is written.
    m_absmax: f32 `[count/256]`. In C: For moments of u8: a scale for each 256 of them, or fewer at the end. Codes
        and scales all start as 0.
    v_absmax: f32 `[count/256]`.
    decay: The struct's `decay`.
    weight_decay: The struct's `weight_decay`.
    beta1: The struct's `beta1`.
    beta2: The struct's `beta2`.
    eps: The struct's `eps`.
    lr: The struct's `lr`.
    step: This step's number, from 1.
    solver: The name of a solver to force.
    stochastic_rounding: Non-zero to round bf16 parameters and moments up or down at random, without bias. f16
        parameters are refused.
    seed: The random bits depend on this, the step's number, a tensor's place in the list and a value's in the
        tensor.
    """
    _ADAM.run((grad, param, m, v, copy, lr_in_stream, steps_taken, grad_scale, skip, m_absmax, v_absmax,), (decay, weight_decay, beta1, beta2, eps, lr, step, solver, stochastic_rounding, seed,))


_LAMB = Form(
    name="lamb",
    operation="lamb",
    holders={"args": "lamb_args", "tensors": "adam_tensor"},
    listed="tensors",
    entry_symbols=["copy_dtype", "count", "grad_dtype", "moment_dtype", "param_dtype"],
    workspace="args",
    operands=[
        Operand("grad", "tensors.grad", "in", True, "grad_dtype", "", "[...count]", [Axis("count", "", "merged", 1, 1, 0)], False),
        Operand("param", "tensors.param", "inout", True, "param_dtype", "", "[...count]", [Axis("count", "", "merged", 1, 1, 0)], False),
        Operand("m", "tensors.m", "inout", True, "moment_dtype", "", "[...count]", [Axis("count", "", "merged", 1, 1, 0)], False),
        Operand("v", "tensors.v", "inout", True, "moment_dtype", "", "[...count]", [Axis("count", "", "merged", 1, 1, 0)], False),
        Operand("copy", "tensors.copy", "out", False, "copy_dtype", "", "[...count]", [Axis("count", "", "merged", 1, 1, 0)], False),
        Operand("lr_in_stream", "args.lr_in_stream", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("steps_taken", "args.steps_taken", "inout", False, "i64", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("grad_scale", "args.grad_scale", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("skip", "args.skip", "in", False, "i32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
    ],
    settings=[
        Setting("args.decay", "mxp_decay", False),
        Setting("args.weight_decay", "f32", False),
        Setting("args.beta1", "f32", False),
        Setting("args.beta2", "f32", False),
        Setting("args.eps", "f32", False),
        Setting("args.lr", "f32", False),
        Setting("args.bias_correction", "bool", False),
        Setting("args.grad_averaging", "bool", False),
        Setting("args.always_adapt", "bool", False),
        Setting("args.stochastic_rounding", "bool", False),
        Setting("args.step", "i64", False),
        Setting("args.seed", "u64", False),
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"tensors.count": "count", "tensors.grad_dtype": "grad_dtype", "tensors.param_dtype": "param_dtype", "tensors.moment_dtype": "moment_dtype", "tensors.copy_dtype": "copy_dtype"},
    constants={},
)


def lamb(
    grad: Array | Sequence[Array | None],
    param: Array | Sequence[Array | None],
    m: Array | Sequence[Array | None],
    v: Array | Sequence[Array | None],
    *,
    copy: Array | Sequence[Array | None] | None = None,
    lr_in_stream: Array | None = None,
    steps_taken: Array | None = None,
    grad_scale: Array | None = None,
    skip: Array | None = None,
    decay: _abi.Decay | None = None,
    weight_decay: float | None = None,
    beta1: float | None = None,
    beta2: float | None = None,
    eps: float | None = None,
    lr: float | None = None,
    bias_correction: bool | None = None,
    grad_averaging: bool | None = None,
    always_adapt: bool | None = None,
    stochastic_rounding: bool | None = None,
    step: int | None = None,
    seed: int | None = None,
    solver: str | None = None,
) -> None:
    """One step of LAMB for every tensor of a list, in place: Adam's update u, times the tensor's trust ratio
    `|param| / |u|`. The ratio is 1 if either norm is 0. `mxp_grad_norm` gives the `grad_scale` that clips. No buffers
    may overlap.

    grad: `[...count]`.
    param: `[...count]`.
    m: `[...count]`.
    v: `[...count]`.
    copy: `[...count]`. In C: NULL, or where an f32 parameter's new values also go.
    lr_in_stream: f32 `[...1]`. In C: This and the next three are as in `mxp_adam_args`.
    steps_taken: i64 `[...1]`.
    grad_scale: f32 `[...1]`.
    skip: i32 `[...1]`.
    decay: The struct's `decay`.
    weight_decay: The struct's `weight_decay`.
    beta1: The struct's `beta1`.
    beta2: The struct's `beta2`.
    eps: The struct's `eps`.
    lr: The struct's `lr`.
    bias_correction: Non-zero to divide the moments by `1 - beta^step`.
    grad_averaging: Non-zero for the gradient to enter `m` times `1 - beta1`, rather than times 1.
    always_adapt: Non-zero to use the trust ratio even if `weight_decay` is 0, as NVLAMB does.
    stochastic_rounding: Non-zero to round as `mxp_adam_args` describes.
    step: This step's number, from 1.
    seed: Of the stochastic rounding.
    solver: The name of a solver to force.
    """
    _LAMB.run((grad, param, m, v, copy, lr_in_stream, steps_taken, grad_scale, skip,), (decay, weight_decay, beta1, beta2, eps, lr, bias_correction, grad_averaging, always_adapt, stochastic_rounding, step, seed, solver,))


_SGD = Form(
    name="sgd",
    operation="sgd",
    holders={"args": "sgd_args", "tensors": "adam_tensor"},
    listed="tensors",
    entry_symbols=["copy_dtype", "count", "grad_dtype", "moment_dtype", "param_dtype"],
    workspace="",
    operands=[
        Operand("grad", "tensors.grad", "in", True, "grad_dtype", "", "[...count]", [Axis("count", "", "merged", 1, 1, 0)], False),
        Operand("param", "tensors.param", "inout", True, "param_dtype", "", "[...count]", [Axis("count", "", "merged", 1, 1, 0)], False),
        Operand("m", "tensors.m", "inout", False, "moment_dtype", "", "[...count]", [Axis("count", "", "merged", 1, 1, 0)], False),
        Operand("copy", "tensors.copy", "out", False, "copy_dtype", "", "[...count]", [Axis("count", "", "merged", 1, 1, 0)], False),
        Operand("lr_in_stream", "args.lr_in_stream", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("steps_taken", "args.steps_taken", "inout", False, "i64", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("grad_scale", "args.grad_scale", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("skip", "args.skip", "in", False, "i32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
    ],
    settings=[
        Setting("args.decay", "mxp_decay", False),
        Setting("args.weight_decay", "f32", False),
        Setting("args.lr", "f32", False),
        Setting("args.momentum", "f32", False),
        Setting("args.dampening", "f32", False),
        Setting("args.nesterov", "bool", False),
        Setting("args.stochastic_rounding", "bool", False),
        Setting("args.step", "i64", False),
        Setting("args.seed", "u64", False),
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"tensors.count": "count", "tensors.grad_dtype": "grad_dtype", "tensors.param_dtype": "param_dtype", "tensors.moment_dtype": "moment_dtype", "tensors.copy_dtype": "copy_dtype"},
    constants={},
)


def sgd(
    grad: Array | Sequence[Array | None],
    param: Array | Sequence[Array | None],
    *,
    m: Array | Sequence[Array | None] | None = None,
    copy: Array | Sequence[Array | None] | None = None,
    lr_in_stream: Array | None = None,
    steps_taken: Array | None = None,
    grad_scale: Array | None = None,
    skip: Array | None = None,
    decay: _abi.Decay | None = None,
    weight_decay: float | None = None,
    lr: float | None = None,
    momentum: float | None = None,
    dampening: float | None = None,
    nesterov: bool | None = None,
    stochastic_rounding: bool | None = None,
    step: int | None = None,
    seed: int | None = None,
    solver: str | None = None,
) -> None:
    """One step of SGD for every tensor of a list, in place. At step 1 `m` becomes the gradient, whatever it held.
    Decoupled decay is added after the momentum. No buffers may overlap.

    grad: `[...count]`.
    param: `[...count]`.
    m: `[...count]`.
    copy: `[...count]`. In C: NULL, or where an f32 parameter's new values also go.
    lr_in_stream: f32 `[...1]`. In C: This and the next three are as in `mxp_adam_args`.
    steps_taken: i64 `[...1]`.
    grad_scale: f32 `[...1]`.
    skip: i32 `[...1]`.
    decay: The struct's `decay`.
    weight_decay: The struct's `weight_decay`.
    lr: The struct's `lr`.
    momentum: The struct's `momentum`.
    dampening: The gradient enters `m` times 1 less this.
    nesterov: Non-zero to step by `g + momentum * m` rather than by `m`.
    stochastic_rounding: Non-zero to round as `mxp_adam_args` describes.
    step: This step's number, from 1.
    seed: Of the stochastic rounding.
    solver: The name of a solver to force.
    """
    _SGD.run((grad, param, m, copy, lr_in_stream, steps_taken, grad_scale, skip,), (decay, weight_decay, lr, momentum, dampening, nesterov, stochastic_rounding, step, seed, solver,))


_GRAD_NORM = Form(
    name="grad_norm",
    operation="grad_norm",
    holders={"args": "grad_norm_args", "tensors": "adam_tensor"},
    listed="tensors",
    entry_symbols=["count", "grad_dtype"],
    workspace="args",
    operands=[
        Operand("grad", "tensors.grad", "in", True, "grad_dtype", "", "[...count]", [Axis("count", "", "merged", 1, 1, 0)], False),
        Operand("norm", "args.norm", "out", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("grad_scale", "args.grad_scale", "out", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("skip", "args.skip", "out", False, "i32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("loss_scale", "args.loss_scale", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
    ],
    settings=[
        Setting("args.max_norm", "f32", True),
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"tensors.count": "count", "tensors.grad_dtype": "grad_dtype"},
    constants={},
)


def grad_norm(
    grad: Array | Sequence[Array | None],
    *,
    norm: Array | None = None,
    grad_scale: Array | None = None,
    skip: Array | None = None,
    loss_scale: Array | None = None,
    max_norm: float | None = None,
    solver: str | None = None,
) -> None:
    """Computes the L2 norm of all a list's gradients, and from it the scale that clips them and whether the step must be
    skipped. No output may overlap anything.

    grad: `[...count]`.
    norm: f32 `[...1]`. In C: The norm over `loss_scale`.
    grad_scale: f32 `[...1]`. In C: `loss_scale * max(1, (norm + 1e-6) / max_norm)`.
    skip: i32 `[...1]`. In C: 1 if a gradient is not finite, and otherwise 0.
    loss_scale: f32 `[...1]`. In C: This and the outputs are NULL, or in the stream's memory. The gradients are this
        many times too large.
    max_norm: In C: In host memory: NULL, or the norm to clip to.
    solver: The name of a solver to force.
    """
    _GRAD_NORM.run((grad, norm, grad_scale, skip, loss_scale,), (max_norm, solver,))


_ROPE = Form(
    name="rope",
    operation="rope",
    holders={"args": "rope_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("x", "args.x", "inout", True, "dtype", "", "[...tokens, heads, head_dim]", [Axis("tokens", "args.x_strides[0]", "merged", 1, 1, 0), Axis("heads", "args.x_strides[1]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("cos", "args.cos", "in", True, "table_dtype", "", "[...tokens, width/2]", [Axis("tokens", "args.table_stride", "merged", 1, 1, 0), Axis("width", "", "plain", 1, 2, 0)], False),
        Operand("sin", "args.sin", "in", True, "table_dtype", "", "[...tokens, width/2]", [Axis("tokens", "args.table_stride", "merged", 1, 1, 0), Axis("width", "", "plain", 1, 2, 0)], False),
        Operand("k", "args.k", "inout", False, "dtype", "", "[...tokens, k_heads, head_dim]", [Axis("tokens", "args.k_strides[0]", "merged", 1, 1, 0), Axis("k_heads", "args.k_strides[1]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("x_norm_weight", "args.x_norm_weight", "in", False, "norm_dtype", "", "[norm_width]", [Axis("norm_width", "", "plain", 1, 1, 0)], False),
        Operand("k_norm_weight", "args.k_norm_weight", "in", False, "norm_dtype", "", "[norm_width]", [Axis("norm_width", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.interleaved", "bool", False),
        Setting("args.high_precision", "bool", False),
        Setting("args.solver", "str", False),
        Setting("args.offset", "i64", False),
        Setting("args.norm_eps", "f32", False),
        Setting("args.norm_weight_offset", "f32", False),
        Setting("args.inverse", "bool", False),
    ],
    givens=[],
    stores={"args.x_strides[0]": "args.x_strides[0]", "args.x_strides[1]": "args.x_strides[1]", "args.tokens": "tokens", "args.heads": "heads", "args.head_dim": "head_dim", "args.dtype": "dtype", "args.table_stride": "args.table_stride", "args.width": "width", "args.table_dtype": "table_dtype", "args.k_strides[0]": "args.k_strides[0]", "args.k_strides[1]": "args.k_strides[1]", "args.k_heads": "k_heads", "args.norm_width": "norm_width", "args.norm_dtype": "norm_dtype"},
    constants={},
)


def rope(
    x: Array,
    cos: Array,
    sin: Array,
    *,
    k: Array | None = None,
    x_norm_weight: Array | None = None,
    k_norm_weight: Array | None = None,
    interleaved: bool | None = None,
    high_precision: bool | None = None,
    solver: str | None = None,
    offset: int | None = None,
    norm_eps: float | None = None,
    norm_weight_offset: float | None = None,
    inverse: bool | None = None,
) -> None:
    """Rotates every head of `x`, and of `k`, in place. `cos` and `sin` have a row for each token.

    x: `[...tokens, heads, head_dim]`.
    cos: `[...tokens, width/2]`.
    sin: `[...tokens, width/2]`.
    k: `[...tokens, k_heads, head_dim]`. In C: A second such tensor, if `k_heads` is not 0.
    x_norm_weight: `[norm_width]`. In C: NULL, or a weight with which each head of x is first normalized, as
        `mxp_rms_norm` does it, and rounded.
    k_norm_weight: `[norm_width]`. In C: NULL, or the same for the heads of k, or for the keys of a cache write.
    interleaved: Non-zero pairs elements 2i and 2i + 1. Otherwise i pairs with `i + width / 2`.
    high_precision: Non-zero computes in f32 and rounds once. Otherwise each product and then the sum is rounded to
        x's type, as transformers does.
    solver: The name of a solver to force.
    offset: The first element of a head that is rotated.
    norm_eps: Added to the mean of the squares.
    norm_weight_offset: Added in f32 to the weights: 1 for Gemma's `1 + weight`.
    inverse: Non-zero negates sin. On a gradient, that is the rotation's backward pass.
    """
    _ROPE.run((x, cos, sin, k, x_norm_weight, k_norm_weight,), (interleaved, high_precision, solver, offset, norm_eps, norm_weight_offset, inverse,))


_ROPE_AT = Form(
    name="rope_at",
    operation="rope",
    holders={"args": "rope_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("x", "args.x", "inout", True, "dtype", "", "[...tokens, heads, head_dim]", [Axis("tokens", "args.x_strides[0]", "merged", 1, 1, 0), Axis("heads", "args.x_strides[1]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("cos", "args.cos", "in", True, "table_dtype", "", "[table_rows, width/2]", [Axis("table_rows", "args.table_stride", "plain", 1, 1, 0), Axis("width", "", "plain", 1, 2, 0)], False),
        Operand("sin", "args.sin", "in", True, "table_dtype", "", "[table_rows, width/2]", [Axis("table_rows", "args.table_stride", "plain", 1, 1, 0), Axis("width", "", "plain", 1, 2, 0)], False),
        Operand("positions", "args.positions", "in", True, "i32", "", "[...tokens]", [Axis("tokens", "", "merged", 1, 1, 0)], False),
        Operand("k", "args.k", "inout", False, "dtype", "", "[...tokens, k_heads, head_dim]", [Axis("tokens", "args.k_strides[0]", "merged", 1, 1, 0), Axis("k_heads", "args.k_strides[1]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("x_norm_weight", "args.x_norm_weight", "in", False, "norm_dtype", "", "[norm_width]", [Axis("norm_width", "", "plain", 1, 1, 0)], False),
        Operand("k_norm_weight", "args.k_norm_weight", "in", False, "norm_dtype", "", "[norm_width]", [Axis("norm_width", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.interleaved", "bool", False),
        Setting("args.high_precision", "bool", False),
        Setting("args.solver", "str", False),
        Setting("args.offset", "i64", False),
        Setting("args.norm_eps", "f32", False),
        Setting("args.norm_weight_offset", "f32", False),
        Setting("args.inverse", "bool", False),
    ],
    givens=[],
    stores={"args.x_strides[0]": "args.x_strides[0]", "args.x_strides[1]": "args.x_strides[1]", "args.tokens": "tokens", "args.heads": "heads", "args.head_dim": "head_dim", "args.dtype": "dtype", "args.table_stride": "args.table_stride", "args.table_rows": "table_rows", "args.width": "width", "args.table_dtype": "table_dtype", "args.k_strides[0]": "args.k_strides[0]", "args.k_strides[1]": "args.k_strides[1]", "args.k_heads": "k_heads", "args.norm_width": "norm_width", "args.norm_dtype": "norm_dtype"},
    constants={},
)


def rope_at(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array,
    *,
    k: Array | None = None,
    x_norm_weight: Array | None = None,
    k_norm_weight: Array | None = None,
    interleaved: bool | None = None,
    high_precision: bool | None = None,
    solver: str | None = None,
    offset: int | None = None,
    norm_eps: float | None = None,
    norm_weight_offset: float | None = None,
    inverse: bool | None = None,
) -> None:
    """Rotates every head of `x`, and of `k`, in place, by the rows of `cos` and `sin` that `positions` names.

    x: `[...tokens, heads, head_dim]`.
    cos: `[table_rows, width/2]`.
    sin: `[table_rows, width/2]`.
    positions: i32 `[...tokens]`.
    k: `[...tokens, k_heads, head_dim]`. In C: A second such tensor, if `k_heads` is not 0.
    x_norm_weight: `[norm_width]`. In C: NULL, or a weight with which each head of x is first normalized, as
        `mxp_rms_norm` does it, and rounded.
    k_norm_weight: `[norm_width]`. In C: NULL, or the same for the heads of k, or for the keys of a cache write.
    interleaved: Non-zero pairs elements 2i and 2i + 1. Otherwise i pairs with `i + width / 2`.
    high_precision: Non-zero computes in f32 and rounds once. Otherwise each product and then the sum is rounded to
        x's type, as transformers does.
    solver: The name of a solver to force.
    offset: The first element of a head that is rotated.
    norm_eps: Added to the mean of the squares.
    norm_weight_offset: Added in f32 to the weights: 1 for Gemma's `1 + weight`.
    inverse: Non-zero negates sin. On a gradient, that is the rotation's backward pass.
    """
    _ROPE_AT.run((x, cos, sin, positions, k, x_norm_weight, k_norm_weight,), (interleaved, high_precision, solver, offset, norm_eps, norm_weight_offset, inverse,))


_CACHE_WRITE = Form(
    name="cache_write",
    operation="cache_write",
    holders={"args": "cache_write_args", "cache": "kv_cache"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("k", "args.k", "in", True, "dtype", "", "[...tokens, kv_heads, head_dim]", [Axis("tokens", "args.k_strides[0]", "merged", 1, 1, 0), Axis("kv_heads", "args.k_strides[1]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("v", "args.v", "in", True, "dtype", "", "[...tokens, kv_heads, value_dim]", [Axis("tokens", "args.v_strides[0]", "merged", 1, 1, 0), Axis("kv_heads", "args.v_strides[1]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("k_cache", "cache.k", "inout", True, "cache_dtype", "", "[pages, kv_heads, page_size, head_dim]", [Axis("pages", "cache.k_strides[0]", "plain", 1, 1, 0), Axis("kv_heads", "cache.k_strides[1]", "plain", 1, 1, 0), Axis("page_size", "cache.k_strides[2]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("v_cache", "cache.v", "inout", True, "cache_dtype", "", "[pages, kv_heads, page_size, value_dim]", [Axis("pages", "cache.v_strides[0]", "plain", 1, 1, 0), Axis("kv_heads", "cache.v_strides[1]", "plain", 1, 1, 0), Axis("page_size", "cache.v_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("k_scale", "cache.k_scale", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("v_scale", "cache.v_scale", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("slots", "args.slots", "in", False, "i32", "", "[...tokens]", [Axis("tokens", "", "merged", 1, 1, 0)], False),
        Operand("block_table", "args.block_table", "in", False, "i32", "", "[sequences, table_pages]", [Axis("sequences", "args.block_table_stride", "plain", 1, 1, 0), Axis("table_pages", "", "plain", 1, 1, 0)], False),
        Operand("cu_seqlens", "args.cu_seqlens", "in", False, "i32", "", "[sequences+1]", [Axis("sequences", "", "plain", 1, 1, 1)], False),
        Operand("lengths", "args.lengths", "in", False, "i32", "", "[sequences]", [Axis("sequences", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"cache.dtype": "cache_dtype", "cache.heads": "kv_heads", "args.k_strides[0]": "args.k_strides[0]", "args.k_strides[1]": "args.k_strides[1]", "args.tokens": "tokens", "cache.head_dim": "head_dim", "args.dtype": "dtype", "args.v_strides[0]": "args.v_strides[0]", "args.v_strides[1]": "args.v_strides[1]", "cache.value_dim": "value_dim", "cache.k_strides[0]": "cache.k_strides[0]", "cache.k_strides[1]": "cache.k_strides[1]", "cache.k_strides[2]": "cache.k_strides[2]", "cache.pages": "pages", "cache.page_size": "page_size", "cache.v_strides[0]": "cache.v_strides[0]", "cache.v_strides[1]": "cache.v_strides[1]", "cache.v_strides[2]": "cache.v_strides[2]", "args.block_table_stride": "args.block_table_stride", "args.sequences": "sequences", "args.table_pages": "table_pages"},
    constants={},
)


def cache_write(
    k: Array,
    v: Array,
    k_cache: Array,
    v_cache: Array,
    *,
    k_scale: Array | None = None,
    v_scale: Array | None = None,
    slots: Array | None = None,
    block_table: Array | None = None,
    cu_seqlens: Array | None = None,
    lengths: Array | None = None,
    solver: str | None = None,
) -> None:
    """Stores new tokens' keys and values in a paged cache, at `slots` or where `block_table` and `lengths` say.

    k: `[...tokens, kv_heads, head_dim]`.
    v: `[...tokens, kv_heads, value_dim]`.
    k_cache: `[pages, kv_heads, page_size, head_dim]`.
    v_cache: `[pages, kv_heads, page_size, value_dim]`.
    k_scale: f32 `[...1]`. In C: For FP8: what a stored value is to be multiplied by. NULL means 1.
    v_scale: f32 `[...1]`.
    slots: i32 `[...tokens]`. In C: NULL, or each token's `page * page_size + slot`. The next six fields are then
        not used.
    block_table: i32 `[sequences, table_pages]`. In C: `[sequences, table_pages]`: position p of sequence s is in
        page `block_table[s][p / page_size]`.
    cu_seqlens: i32 `[sequences+1]`. In C: `sequences + 1` rising values, where each sequence's tokens start. NULL
        gives each sequence one token.
    lengths: i32 `[sequences]`. In C: Each sequence's length with these tokens, which are its last. With
        `cu_seqlens`, NULL means that they are all of it.
    solver: The name of a solver to force.
    """
    _CACHE_WRITE.run((k, v, k_cache, v_cache, k_scale, v_scale, slots, block_table, cu_seqlens, lengths,), (solver,))


_KEY_CACHE_WRITE = Form(
    name="key_cache_write",
    operation="cache_write",
    holders={"args": "cache_write_args", "cache": "kv_cache"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("k", "args.k", "in", True, "dtype", "", "[...tokens, kv_heads, head_dim]", [Axis("tokens", "args.k_strides[0]", "merged", 1, 1, 0), Axis("kv_heads", "args.k_strides[1]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("k_cache", "cache.k", "inout", True, "cache_dtype", "", "[pages, kv_heads, page_size, head_dim]", [Axis("pages", "cache.k_strides[0]", "plain", 1, 1, 0), Axis("kv_heads", "cache.k_strides[1]", "plain", 1, 1, 0), Axis("page_size", "cache.k_strides[2]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("k_scale", "cache.k_scale", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("slots", "args.slots", "in", False, "i32", "", "[...tokens]", [Axis("tokens", "", "merged", 1, 1, 0)], False),
        Operand("block_table", "args.block_table", "in", False, "i32", "", "[sequences, table_pages]", [Axis("sequences", "args.block_table_stride", "plain", 1, 1, 0), Axis("table_pages", "", "plain", 1, 1, 0)], False),
        Operand("cu_seqlens", "args.cu_seqlens", "in", False, "i32", "", "[sequences+1]", [Axis("sequences", "", "plain", 1, 1, 1)], False),
        Operand("lengths", "args.lengths", "in", False, "i32", "", "[sequences]", [Axis("sequences", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"cache.dtype": "cache_dtype", "cache.heads": "kv_heads", "args.k_strides[0]": "args.k_strides[0]", "args.k_strides[1]": "args.k_strides[1]", "args.tokens": "tokens", "cache.head_dim": "head_dim", "args.dtype": "dtype", "cache.k_strides[0]": "cache.k_strides[0]", "cache.k_strides[1]": "cache.k_strides[1]", "cache.k_strides[2]": "cache.k_strides[2]", "cache.pages": "pages", "cache.page_size": "page_size", "args.block_table_stride": "args.block_table_stride", "args.sequences": "sequences", "args.table_pages": "table_pages"},
    constants={},
)


def key_cache_write(
    k: Array,
    k_cache: Array,
    *,
    k_scale: Array | None = None,
    slots: Array | None = None,
    block_table: Array | None = None,
    cu_seqlens: Array | None = None,
    lengths: Array | None = None,
    solver: str | None = None,
) -> None:
    """A cache write of keys alone, for values that are their first elements.

    k: `[...tokens, kv_heads, head_dim]`.
    k_cache: `[pages, kv_heads, page_size, head_dim]`.
    k_scale: f32 `[...1]`. In C: For FP8: what a stored value is to be multiplied by. NULL means 1.
    slots: i32 `[...tokens]`. In C: NULL, or each token's `page * page_size + slot`. The next six fields are then
        not used.
    block_table: i32 `[sequences, table_pages]`. In C: `[sequences, table_pages]`: position p of sequence s is in
        page `block_table[s][p / page_size]`.
    cu_seqlens: i32 `[sequences+1]`. In C: `sequences + 1` rising values, where each sequence's tokens start. NULL
        gives each sequence one token.
    lengths: i32 `[sequences]`. In C: Each sequence's length with these tokens, which are its last. With
        `cu_seqlens`, NULL means that they are all of it.
    solver: The name of a solver to force.
    """
    _KEY_CACHE_WRITE.run((k, k_cache, k_scale, slots, block_table, cu_seqlens, lengths,), (solver,))


_ROPE_CACHE_WRITE = Form(
    name="rope_cache_write",
    operation="cache_write",
    holders={"args": "cache_write_args", "rope": "rope_args", "cache": "kv_cache"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("q", "rope.x", "inout", True, "dtype", "", "[...tokens, q_heads, head_dim]", [Axis("tokens", "rope.x_strides[0]", "merged", 1, 1, 0), Axis("q_heads", "rope.x_strides[1]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("k", "args.k", "in", True, "dtype", "", "[...tokens, kv_heads, head_dim]", [Axis("tokens", "args.k_strides[0]", "merged", 1, 1, 0), Axis("kv_heads", "args.k_strides[1]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("v", "args.v", "in", True, "dtype", "", "[...tokens, kv_heads, value_dim]", [Axis("tokens", "args.v_strides[0]", "merged", 1, 1, 0), Axis("kv_heads", "args.v_strides[1]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("k_cache", "cache.k", "inout", True, "cache_dtype", "", "[pages, kv_heads, page_size, head_dim]", [Axis("pages", "cache.k_strides[0]", "plain", 1, 1, 0), Axis("kv_heads", "cache.k_strides[1]", "plain", 1, 1, 0), Axis("page_size", "cache.k_strides[2]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("v_cache", "cache.v", "inout", True, "cache_dtype", "", "[pages, kv_heads, page_size, value_dim]", [Axis("pages", "cache.v_strides[0]", "plain", 1, 1, 0), Axis("kv_heads", "cache.v_strides[1]", "plain", 1, 1, 0), Axis("page_size", "cache.v_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
        Operand("k_scale", "cache.k_scale", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("v_scale", "cache.v_scale", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("slots", "args.slots", "in", False, "i32", "", "[...tokens]", [Axis("tokens", "", "merged", 1, 1, 0)], False),
        Operand("block_table", "args.block_table", "in", False, "i32", "", "[sequences, table_pages]", [Axis("sequences", "args.block_table_stride", "plain", 1, 1, 0), Axis("table_pages", "", "plain", 1, 1, 0)], False),
        Operand("cu_seqlens", "args.cu_seqlens", "in", False, "i32", "", "[sequences+1]", [Axis("sequences", "", "plain", 1, 1, 1)], False),
        Operand("lengths", "args.lengths", "in", False, "i32", "", "[sequences]", [Axis("sequences", "", "plain", 1, 1, 0)], False),
        Operand("cos", "rope.cos", "in", True, "table_dtype", "", "[table_rows, width/2]", [Axis("table_rows", "rope.table_stride", "plain", 1, 1, 0), Axis("width", "", "plain", 1, 2, 0)], False),
        Operand("sin", "rope.sin", "in", True, "table_dtype", "", "[table_rows, width/2]", [Axis("table_rows", "rope.table_stride", "plain", 1, 1, 0), Axis("width", "", "plain", 1, 2, 0)], False),
        Operand("positions", "rope.positions", "in", True, "i32", "", "[...tokens]", [Axis("tokens", "", "merged", 1, 1, 0)], False),
        Operand("q_norm_weight", "rope.x_norm_weight", "in", False, "norm_dtype", "", "[norm_width]", [Axis("norm_width", "", "plain", 1, 1, 0)], False),
        Operand("k_norm_weight", "rope.k_norm_weight", "in", False, "norm_dtype", "", "[norm_width]", [Axis("norm_width", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.solver", "str", False),
        Setting("rope.interleaved", "bool", False),
        Setting("rope.high_precision", "bool", False),
        Setting("rope.offset", "i64", False),
        Setting("rope.norm_eps", "f32", False),
        Setting("rope.norm_weight_offset", "f32", False),
        Setting("rope.inverse", "bool", False),
    ],
    givens=[],
    stores={"cache.dtype": "cache_dtype", "cache.heads": "kv_heads", "rope.heads": "q_heads", "rope.x_strides[0]": "rope.x_strides[0]", "rope.x_strides[1]": "rope.x_strides[1]", "args.tokens": "tokens", "rope.tokens": "tokens", "rope.head_dim": "head_dim", "cache.head_dim": "head_dim", "args.dtype": "dtype", "rope.dtype": "dtype", "args.k_strides[0]": "args.k_strides[0]", "args.k_strides[1]": "args.k_strides[1]", "args.v_strides[0]": "args.v_strides[0]", "args.v_strides[1]": "args.v_strides[1]", "cache.value_dim": "value_dim", "cache.k_strides[0]": "cache.k_strides[0]", "cache.k_strides[1]": "cache.k_strides[1]", "cache.k_strides[2]": "cache.k_strides[2]", "cache.pages": "pages", "cache.page_size": "page_size", "cache.v_strides[0]": "cache.v_strides[0]", "cache.v_strides[1]": "cache.v_strides[1]", "cache.v_strides[2]": "cache.v_strides[2]", "args.block_table_stride": "args.block_table_stride", "args.sequences": "sequences", "args.table_pages": "table_pages", "rope.table_stride": "rope.table_stride", "rope.table_rows": "table_rows", "rope.width": "width", "rope.table_dtype": "table_dtype", "rope.norm_width": "norm_width", "rope.norm_dtype": "norm_dtype"},
    constants={},
)


def rope_cache_write(
    q: Array,
    k: Array,
    v: Array,
    k_cache: Array,
    v_cache: Array,
    cos: Array,
    sin: Array,
    positions: Array,
    *,
    k_scale: Array | None = None,
    v_scale: Array | None = None,
    slots: Array | None = None,
    block_table: Array | None = None,
    cu_seqlens: Array | None = None,
    lengths: Array | None = None,
    q_norm_weight: Array | None = None,
    k_norm_weight: Array | None = None,
    solver: str | None = None,
    interleaved: bool | None = None,
    high_precision: bool | None = None,
    offset: int | None = None,
    norm_eps: float | None = None,
    norm_weight_offset: float | None = None,
    inverse: bool | None = None,
) -> None:
    """A cache write that also applies RoPE, and before it any QK-norm: to `q` in place, and to the keys on their way.

    q: `[...tokens, q_heads, head_dim]`.
    k: `[...tokens, kv_heads, head_dim]`.
    v: `[...tokens, kv_heads, value_dim]`.
    k_cache: `[pages, kv_heads, page_size, head_dim]`.
    v_cache: `[pages, kv_heads, page_size, value_dim]`.
    k_scale: f32 `[...1]`. In C: For FP8: what a stored value is to be multiplied by. NULL means 1.
    v_scale: f32 `[...1]`.
    slots: i32 `[...tokens]`. In C: NULL, or each token's `page * page_size + slot`. The next six fields are then
        not used.
    block_table: i32 `[sequences, table_pages]`. In C: `[sequences, table_pages]`: position p of sequence s is in
        page `block_table[s][p / page_size]`.
    cu_seqlens: i32 `[sequences+1]`. In C: `sequences + 1` rising values, where each sequence's tokens start. NULL
        gives each sequence one token.
    lengths: i32 `[sequences]`. In C: Each sequence's length with these tokens, which are its last. With
        `cu_seqlens`, NULL means that they are all of it.
    cos: `[table_rows, width/2]`.
    sin: `[table_rows, width/2]`.
    positions: i32 `[...tokens]`.
    q_norm_weight: `[norm_width]`. In C: NULL, or a weight with which each head of x is first normalized, as
        `mxp_rms_norm` does it, and rounded.
    k_norm_weight: `[norm_width]`. In C: NULL, or the same for the heads of k, or for the keys of a cache write.
    solver: The name of a solver to force.
    interleaved: Non-zero pairs elements 2i and 2i + 1. Otherwise i pairs with `i + width / 2`.
    high_precision: Non-zero computes in f32 and rounds once. Otherwise each product and then the sum is rounded to
        x's type, as transformers does.
    offset: The first element of a head that is rotated.
    norm_eps: Added to the mean of the squares.
    norm_weight_offset: Added in f32 to the weights: 1 for Gemma's `1 + weight`.
    inverse: Non-zero negates sin. On a gradient, that is the rotation's backward pass.
    """
    _ROPE_CACHE_WRITE.run((q, k, v, k_cache, v_cache, k_scale, v_scale, slots, block_table, cu_seqlens, lengths, cos, sin, positions, q_norm_weight, k_norm_weight,), (solver, interleaved, high_precision, offset, norm_eps, norm_weight_offset, inverse,))


_ROPE_KEY_CACHE_WRITE = Form(
    name="rope_key_cache_write",
    operation="cache_write",
    holders={"args": "cache_write_args", "cache": "kv_cache", "rope": "rope_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("k", "args.k", "in", True, "dtype", "", "[...tokens, kv_heads, head_dim]", [Axis("tokens", "args.k_strides[0]", "merged", 1, 1, 0), Axis("kv_heads", "args.k_strides[1]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("k_cache", "cache.k", "inout", True, "cache_dtype", "", "[pages, kv_heads, page_size, head_dim]", [Axis("pages", "cache.k_strides[0]", "plain", 1, 1, 0), Axis("kv_heads", "cache.k_strides[1]", "plain", 1, 1, 0), Axis("page_size", "cache.k_strides[2]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("k_scale", "cache.k_scale", "in", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("slots", "args.slots", "in", False, "i32", "", "[...tokens]", [Axis("tokens", "", "merged", 1, 1, 0)], False),
        Operand("block_table", "args.block_table", "in", False, "i32", "", "[sequences, table_pages]", [Axis("sequences", "args.block_table_stride", "plain", 1, 1, 0), Axis("table_pages", "", "plain", 1, 1, 0)], False),
        Operand("cu_seqlens", "args.cu_seqlens", "in", False, "i32", "", "[sequences+1]", [Axis("sequences", "", "plain", 1, 1, 1)], False),
        Operand("lengths", "args.lengths", "in", False, "i32", "", "[sequences]", [Axis("sequences", "", "plain", 1, 1, 0)], False),
        Operand("q", "rope.x", "inout", False, "dtype", "", "[...tokens, q_heads, head_dim]", [Axis("tokens", "rope.x_strides[0]", "merged", 1, 1, 0), Axis("q_heads", "rope.x_strides[1]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("cos", "rope.cos", "in", True, "table_dtype", "", "[table_rows, width/2]", [Axis("table_rows", "rope.table_stride", "plain", 1, 1, 0), Axis("width", "", "plain", 1, 2, 0)], False),
        Operand("sin", "rope.sin", "in", True, "table_dtype", "", "[table_rows, width/2]", [Axis("table_rows", "rope.table_stride", "plain", 1, 1, 0), Axis("width", "", "plain", 1, 2, 0)], False),
        Operand("positions", "rope.positions", "in", True, "i32", "", "[...tokens]", [Axis("tokens", "", "merged", 1, 1, 0)], False),
        Operand("q_norm_weight", "rope.x_norm_weight", "in", False, "norm_dtype", "", "[norm_width]", [Axis("norm_width", "", "plain", 1, 1, 0)], False),
        Operand("k_norm_weight", "rope.k_norm_weight", "in", False, "norm_dtype", "", "[norm_width]", [Axis("norm_width", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.solver", "str", False),
        Setting("rope.interleaved", "bool", False),
        Setting("rope.high_precision", "bool", False),
        Setting("rope.offset", "i64", False),
        Setting("rope.norm_eps", "f32", False),
        Setting("rope.norm_weight_offset", "f32", False),
        Setting("rope.inverse", "bool", False),
    ],
    givens=[],
    stores={"cache.dtype": "cache_dtype", "cache.heads": "kv_heads", "rope.heads": "q_heads", "args.k_strides[0]": "args.k_strides[0]", "args.k_strides[1]": "args.k_strides[1]", "args.tokens": "tokens", "rope.tokens": "tokens", "cache.head_dim": "head_dim", "rope.head_dim": "head_dim", "args.dtype": "dtype", "rope.dtype": "dtype", "cache.k_strides[0]": "cache.k_strides[0]", "cache.k_strides[1]": "cache.k_strides[1]", "cache.k_strides[2]": "cache.k_strides[2]", "cache.pages": "pages", "cache.page_size": "page_size", "args.block_table_stride": "args.block_table_stride", "args.sequences": "sequences", "args.table_pages": "table_pages", "rope.x_strides[0]": "rope.x_strides[0]", "rope.x_strides[1]": "rope.x_strides[1]", "rope.table_stride": "rope.table_stride", "rope.table_rows": "table_rows", "rope.width": "width", "rope.table_dtype": "table_dtype", "rope.norm_width": "norm_width", "rope.norm_dtype": "norm_dtype"},
    constants={},
)


def rope_key_cache_write(
    k: Array,
    k_cache: Array,
    cos: Array,
    sin: Array,
    positions: Array,
    *,
    k_scale: Array | None = None,
    slots: Array | None = None,
    block_table: Array | None = None,
    cu_seqlens: Array | None = None,
    lengths: Array | None = None,
    q: Array | None = None,
    q_norm_weight: Array | None = None,
    k_norm_weight: Array | None = None,
    solver: str | None = None,
    interleaved: bool | None = None,
    high_precision: bool | None = None,
    offset: int | None = None,
    norm_eps: float | None = None,
    norm_weight_offset: float | None = None,
    inverse: bool | None = None,
) -> None:
    """A cache write of keys alone that also applies RoPE, and before it any norm: to the keys, and to `q` in place.

    k: `[...tokens, kv_heads, head_dim]`.
    k_cache: `[pages, kv_heads, page_size, head_dim]`.
    k_scale: f32 `[...1]`. In C: For FP8: what a stored value is to be multiplied by. NULL means 1.
    slots: i32 `[...tokens]`. In C: NULL, or each token's `page * page_size + slot`. The next six fields are then
        not used.
    block_table: i32 `[sequences, table_pages]`. In C: `[sequences, table_pages]`: position p of sequence s is in
        page `block_table[s][p / page_size]`.
    cu_seqlens: i32 `[sequences+1]`. In C: `sequences + 1` rising values, where each sequence's tokens start. NULL
        gives each sequence one token.
    lengths: i32 `[sequences]`. In C: Each sequence's length with these tokens, which are its last. With
        `cu_seqlens`, NULL means that they are all of it.
    q: `[...tokens, q_heads, head_dim]`. In C: `[tokens, heads, head_dim]`, with the strides of the token and the
        head.
    cos: `[table_rows, width/2]`.
    sin: `[table_rows, width/2]`.
    positions: i32 `[...tokens]`.
    q_norm_weight: `[norm_width]`. In C: NULL, or a weight with which each head of x is first normalized, as
        `mxp_rms_norm` does it, and rounded.
    k_norm_weight: `[norm_width]`. In C: NULL, or the same for the heads of k, or for the keys of a cache write.
    solver: The name of a solver to force.
    interleaved: Non-zero pairs elements 2i and 2i + 1. Otherwise i pairs with `i + width / 2`.
    high_precision: Non-zero computes in f32 and rounds once. Otherwise each product and then the sum is rounded to
        x's type, as transformers does.
    offset: The first element of a head that is rotated.
    norm_eps: Added to the mean of the squares.
    norm_weight_offset: Added in f32 to the weights: 1 for Gemma's `1 + weight`.
    inverse: Non-zero negates sin. On a gradient, that is the rotation's backward pass.
    """
    _ROPE_KEY_CACHE_WRITE.run((k, k_cache, k_scale, slots, block_table, cu_seqlens, lengths, q, cos, sin, positions, q_norm_weight, k_norm_weight,), (solver, interleaved, high_precision, offset, norm_eps, norm_weight_offset, inverse,))


_CACHE_COPY = Form(
    name="cache_copy",
    operation="cache_copy",
    holders={"args": "cache_copy_args", "cache": "kv_cache"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("k_cache", "cache.k", "inout", True, "dtype", "", "[pages, heads, page_size, head_dim]", [Axis("pages", "cache.k_strides[0]", "plain", 1, 1, 0), Axis("heads", "cache.k_strides[1]", "plain", 1, 1, 0), Axis("page_size", "cache.k_strides[2]", "plain", 1, 1, 0), Axis("head_dim", "", "plain", 1, 1, 0)], False),
        Operand("sources", "args.sources", "in", True, "i32", "", "[...sequences, copies]", [Axis("sequences", "", "merged", 1, 1, 0), Axis("copies", "", "plain", 1, 1, 0)], False),
        Operand("destinations", "args.destinations", "in", True, "i32", "", "[...sequences, copies]", [Axis("sequences", "", "merged", 1, 1, 0), Axis("copies", "", "plain", 1, 1, 0)], False),
        Operand("v_cache", "cache.v", "inout", False, "dtype", "", "[pages, heads, page_size, value_dim]", [Axis("pages", "cache.v_strides[0]", "plain", 1, 1, 0), Axis("heads", "cache.v_strides[1]", "plain", 1, 1, 0), Axis("page_size", "cache.v_strides[2]", "plain", 1, 1, 0), Axis("value_dim", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.whole_pages", "bool", False),
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"cache.k_strides[0]": "cache.k_strides[0]", "cache.k_strides[1]": "cache.k_strides[1]", "cache.k_strides[2]": "cache.k_strides[2]", "cache.pages": "pages", "cache.heads": "heads", "cache.page_size": "page_size", "cache.head_dim": "head_dim", "cache.dtype": "dtype", "args.sequences": "sequences", "args.copies": "copies", "cache.v_strides[0]": "cache.v_strides[0]", "cache.v_strides[1]": "cache.v_strides[1]", "cache.v_strides[2]": "cache.v_strides[2]", "cache.value_dim": "value_dim"},
    constants={},
)


def cache_copy(
    k_cache: Array,
    sources: Array,
    destinations: Array,
    *,
    v_cache: Array | None = None,
    whole_pages: bool | None = None,
    solver: str | None = None,
) -> None:
    """Copies pages or slots within a paged cache, bit for bit.

    k_cache: `[pages, heads, page_size, head_dim]`.
    sources: i32 `[...sequences, copies]`.
    destinations: i32 `[...sequences, copies]`.
    v_cache: `[pages, heads, page_size, value_dim]`.
    whole_pages: Non-zero copies pages, and not slots.
    solver: The name of a solver to force.
    """
    _CACHE_COPY.run((k_cache, sources, destinations, v_cache,), (whole_pages, solver,))


_ARGMAX = Form(
    name="argmax",
    operation="argmax",
    holders={"args": "argmax_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("x", "args.x", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.x_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("indices", "args.indices", "out", True, "i32", "", "[...rows]", [Axis("rows", "", "merged", 1, 1, 0)], False),
        Operand("values", "args.values", "out", False, "dtype", "", "[...rows]", [Axis("rows", "", "merged", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.x_stride": "args.x_stride", "args.rows": "rows", "args.cols": "cols", "args.dtype": "dtype"},
    constants={},
)


def argmax(
    x: Array,
    *,
    indices: Array | None = None,
    values: Array | None = None,
    solver: str | None = None,
) -> Any:
    """Finds each row's largest value and its index, as for greedy decoding. No output may overlap anything. Returns
    `indices`.

    x: `[...rows, cols]`.
    indices: i32 `[...rows]`.
    values: `[...rows]`. In C: In x's type. May be NULL.
    solver: The name of a solver to force.
    """
    return _ARGMAX.run((x, indices, values,), (solver,))


_ROUTE = Form(
    name="route",
    operation="route",
    holders={"args": "route_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("logits", "args.logits", "in", True, "dtype", "", "[...tokens, experts]", [Axis("tokens", "args.logits_stride", "merged", 1, 1, 0), Axis("experts", "", "plain", 1, 1, 0)], False),
        Operand("choices", "args.choices", "out", True, "i32", "", "[...tokens, k]", [Axis("tokens", "", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("weights", "args.weights", "out", True, "f32", "", "[...tokens, k]", [Axis("tokens", "", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("selection_bias", "args.selection_bias", "in", False, "f32", "", "[experts]", [Axis("experts", "", "plain", 1, 1, 0)], False),
        Operand("row_ends", "args.row_ends", "out", False, "i32", "", "[experts]", [Axis("experts", "", "plain", 1, 1, 0)], False),
        Operand("row_pairs", "args.row_pairs", "out", False, "i32", "", "[...tokens, k]", [Axis("tokens", "", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("row_tokens", "args.row_tokens", "out", False, "i32", "", "[...tokens, k]", [Axis("tokens", "", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("pair_rows", "args.pair_rows", "out", False, "i32", "", "[...tokens, k]", [Axis("tokens", "", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.scoring", "mxp_scoring", False),
        Setting("args.renormalize", "bool", False),
        Setting("args.solver", "str", False),
        Setting("args.groups", "i64", False),
        Setting("args.top_groups", "i64", False),
        Setting("args.group_terms", "i32", False),
        Setting("args.scale", "f32", False),
    ],
    givens=["k"],
    stores={"args.logits_stride": "args.logits_stride", "args.tokens": "tokens", "args.experts": "experts", "args.dtype": "dtype", "args.k": "k"},
    constants={},
)


def route(
    logits: Array,
    *,
    choices: Array | None = None,
    weights: Array | None = None,
    selection_bias: Array | None = None,
    row_ends: Array | None = None,
    row_pairs: Array | None = None,
    row_tokens: Array | None = None,
    pair_rows: Array | None = None,
    k: int | None = None,
    scoring: _abi.Scoring | None = None,
    renormalize: bool | None = None,
    solver: str | None = None,
    groups: int | None = None,
    top_groups: int | None = None,
    group_terms: int | None = None,
    scale: float | None = None,
) -> tuple[Any, Any]:
    """Chooses each token's top k experts from a router's logits, and gives their weights. It can also sort the choices by
    expert. No output may overlap anything. Returns `choices`, `weights`.

    logits: `[...tokens, experts]`.
    choices: i32 `[...tokens, k]`.
    weights: f32 `[...tokens, k]`.
    selection_bias: f32 `[experts]`. In C: NULL, or for each expert what is added to its score for the choice. It
        never enters the weights.
    row_ends: i32 `[experts]`. In C: NULL, or as `mxp_expert_sort` would write it from `choices`.
    row_pairs: i32 `[...tokens, k]`. In C: NULL, or as `mxp_expert_sort` would write it.
    row_tokens: i32 `[...tokens, k]`. In C: NULL, or as `mxp_expert_sort` would write it.
    pair_rows: i32 `[...tokens, k]`. In C: NULL, or as `mxp_expert_sort` would write it.
    scoring: The struct's `scoring`.
    renormalize: Non-zero makes each token's weights add up to 1.
    solver: The name of a solver to force.
    groups: 0, or the number of equal runs that the experts form, at most 32.
    top_groups: The number of groups, the best ones, from which a token chooses. It is 0 if `groups` is.
    group_terms: A group ranks by the sum of this many of its best biased scores: 2 as in DeepSeek-V3, or 1. 0 means
        2.
    scale: Multiplies the weights, last. 0 means 1.
    """
    results: tuple[Any, ...] = _ROUTE.run((logits, choices, weights, selection_bias, row_ends, row_pairs, row_tokens, pair_rows,), (scoring, renormalize, solver, groups, top_groups, group_terms, scale, k,))
    return results


_EXPERT_SORT = Form(
    name="expert_sort",
    operation="expert_sort",
    holders={"args": "expert_sort_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("choices", "args.choices", "in", True, "i32", "", "[...tokens, k]", [Axis("tokens", "", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("row_ends", "args.row_ends", "out", True, "i32", "", "[experts]", [Axis("experts", "", "plain", 1, 1, 0)], False),
        Operand("row_tokens", "args.row_tokens", "out", True, "i32", "", "[...tokens, k]", [Axis("tokens", "", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("pair_rows", "args.pair_rows", "out", True, "i32", "", "[...tokens, k]", [Axis("tokens", "", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("row_pairs", "args.row_pairs", "out", False, "i32", "", "[...tokens, k]", [Axis("tokens", "", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.solver", "str", False),
    ],
    givens=["experts"],
    stores={"args.tokens": "tokens", "args.k": "k", "args.experts": "experts"},
    constants={},
)


def expert_sort(
    choices: Array,
    *,
    row_ends: Array | None = None,
    row_tokens: Array | None = None,
    pair_rows: Array | None = None,
    row_pairs: Array | None = None,
    experts: int | None = None,
    solver: str | None = None,
) -> tuple[Any, Any, Any]:
    """Sorts the tokens' choices by expert, so that each expert's rows are adjacent, and gives the maps between tokens and
    rows. No output may overlap anything. Returns `row_ends`, `row_tokens`, `pair_rows`.

    choices: i32 `[...tokens, k]`.
    row_ends: i32 `[experts]`.
    row_tokens: i32 `[...tokens, k]`.
    pair_rows: i32 `[...tokens, k]`.
    row_pairs: i32 `[...tokens, k]`. In C: For each row: its pair, `token * k + choice`.
    solver: The name of a solver to force.
    """
    results: tuple[Any, ...] = _EXPERT_SORT.run((choices, row_ends, row_tokens, pair_rows, row_pairs,), (solver, experts,))
    return results


_COMBINE = Form(
    name="combine",
    operation="combine",
    holders={"args": "combine_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("x", "args.x", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.x_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("pair_rows", "args.pair_rows", "in", True, "i32", "", "[...tokens, k]", [Axis("tokens", "", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("out", "args.out", "out", True, "dtype", "", "[...tokens, cols]", [Axis("tokens", "args.out_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("weights", "args.weights", "in", False, "f32", "", "[...tokens, k]", [Axis("tokens", "", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("addend", "args.addend", "in", False, "dtype", "", "[...tokens, cols]", [Axis("tokens", "args.addend_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.x_stride": "args.x_stride", "args.rows": "rows", "args.cols": "cols", "args.dtype": "dtype", "args.tokens": "tokens", "args.k": "k", "args.out_stride": "args.out_stride", "args.addend_stride": "args.addend_stride"},
    constants={},
)


def combine(
    x: Array,
    pair_rows: Array,
    *,
    out: Array | None = None,
    weights: Array | None = None,
    addend: Array | None = None,
    solver: str | None = None,
) -> Any:
    """Adds up the rows that each token's experts gave, each times its routing weight. `out` may be `addend`; it may
    overlap nothing else. Returns `out`.

    x: `[...rows, cols]`.
    pair_rows: i32 `[...tokens, k]`.
    out: `[...tokens, cols]`.
    weights: f32 `[...tokens, k]`. In C: NULL means ones.
    addend: `[...tokens, cols]`. In C: NULL, or a row for each token that is added to its sum before the rounding.
    solver: The name of a solver to force.
    """
    return _COMBINE.run((x, pair_rows, out, weights, addend,), (solver,))


_SAMPLE = Form(
    name="sample",
    operation="sample",
    holders={"args": "sample_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("logits", "args.logits", "in", True, "dtype", "", "[rows, vocab]", [Axis("rows", "args.logits_stride", "plain", 1, 1, 0), Axis("vocab", "", "plain", 1, 1, 0)], False),
        Operand("tokens", "args.tokens", "out", True, "i32", "", "[rows]", [Axis("rows", "", "plain", 1, 1, 0)], False),
        Operand("logprobs", "args.logprobs", "out", False, "f32", "", "[rows]", [Axis("rows", "", "plain", 1, 1, 0)], False),
        Operand("probs", "args.probs", "out", False, "f32", "", "[rows, vocab]", [Axis("rows", "args.probs_stride", "plain", 1, 1, 0), Axis("vocab", "", "plain", 1, 1, 0)], False),
        Operand("mask", "args.mask", "in", False, "i32", "", "[rows, vocab/32]", [Axis("rows", "args.mask_stride", "plain", 1, 1, 0), Axis("vocab", "", "plain", 1, 32, 0)], False),
        Operand("slots", "args.slots", "in", False, "i32", "", "[rows]", [Axis("rows", "", "plain", 1, 1, 0)], False),
        Operand("soft_cap", "args.soft_cap", "in", False, "f32", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
        Operand("bias", "args.bias", "in", False, "f32", "", "[slot_count, vocab]", [Axis("slot_count", "args.bias_stride", "plain", 1, 1, 0), Axis("vocab", "", "plain", 1, 1, 0)], False),
        Operand("counts", "args.counts", "inout", False, "i32", "", "[slot_count, vocab]", [Axis("slot_count", "args.counts_stride", "plain", 1, 1, 0), Axis("vocab", "", "plain", 1, 1, 0)], False),
        Operand("repetition_penalty", "args.repetition_penalty", "in", False, "f32", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
        Operand("frequency_penalty", "args.frequency_penalty", "in", False, "f32", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
        Operand("presence_penalty", "args.presence_penalty", "in", False, "f32", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
        Operand("temperature", "args.temperature", "in", False, "f32", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
        Operand("top_k", "args.top_k", "in", False, "i32", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
        Operand("top_p", "args.top_p", "in", False, "f32", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
        Operand("min_p", "args.min_p", "in", False, "f32", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
        Operand("seeds", "args.seeds", "in", False, "u64", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
        Operand("offsets", "args.offsets", "inout", False, "u64", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.advance", "bool", False),
        Setting("args.processed_logprobs", "bool", False),
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.logits_stride": "args.logits_stride", "args.rows": "rows", "args.vocab": "vocab", "args.dtype": "dtype", "args.probs_stride": "args.probs_stride", "args.mask_stride": "args.mask_stride", "args.slot_count": "slot_count", "args.bias_stride": "args.bias_stride", "args.counts_stride": "args.counts_stride"},
    constants={},
)


def sample(
    logits: Array,
    *,
    tokens: Array | None = None,
    logprobs: Array | None = None,
    probs: Array | None = None,
    mask: Array | None = None,
    slots: Array | None = None,
    soft_cap: Array | None = None,
    bias: Array | None = None,
    counts: Array | None = None,
    repetition_penalty: Array | None = None,
    frequency_penalty: Array | None = None,
    presence_penalty: Array | None = None,
    temperature: Array | None = None,
    top_k: Array | None = None,
    top_p: Array | None = None,
    min_p: Array | None = None,
    seeds: Array | None = None,
    offsets: Array | None = None,
    advance: bool | None = None,
    processed_logprobs: bool | None = None,
    solver: str | None = None,
) -> Any:
    """Draws each row's next token from its logits, under its own penalties, temperature, top-k, top-p and min-p. Returns
    `tokens`.

    logits: `[rows, vocab]`.
    tokens: i32 `[rows]`.
    logprobs: f32 `[rows]`. In C: NULL, or for each position its token's log-probability under the soft-capped
        logits.
    probs: f32 `[rows, vocab]`. In C: NULL, or `vocab` for each position: the distribution after every setting, as a
        drafter gives it to `draft_probs`.
    mask: i32 `[rows, vocab/32]`. In C: `ceil(vocab / 32)` words for each position. Token i is allowed if bit
        `i % 32` of word `i / 32` is set.
    slots: i32 `[rows]`. In C: For each row: the slot that has its settings. One outside `slot_count` gives -1. NULL
        gives row i slot i.
    soft_cap: f32 `[slot_count]`. In C: A logit z becomes `soft_cap * tanh(z / soft_cap)`. 0 is off.
    bias: f32 `[slot_count, vocab]`. In C: `vocab` for each slot, added to the logits.
    counts: i32 `[slot_count, vocab]`. In C: `vocab` for each slot: how often the output has the token, or -1 if
        only the prompt has it. The penalties need it.
    repetition_penalty: f32 `[slot_count]`. In C: Divides the positive logits of the tokens whose count is not 0,
        and multiplies their negative ones. 1 or 0 is off.
    frequency_penalty: f32 `[slot_count]`. In C: Is subtracted for each time that the output has the token.
    presence_penalty: f32 `[slot_count]`. In C: Is subtracted once if the output has the token.
    temperature: f32 `[slot_count]`. In C: Divides the logits. Below 1e-5 the row is greedy: it takes the first of
        its largest logits.
    top_k: i32 `[slot_count]`. In C: Keeps the k largest logits, and all that equal the last. 0 or less is off.
    top_p: f32 `[slot_count]`. In C: Keeps a token if the likelier ones hold less than p of what top-k left. 1 or
        more is off.
    min_p: f32 `[slot_count]`. In C: Keeps the tokens that have at least this share of the likeliest one's
        probability. 0 is off.
    seeds: u64 `[slot_count]`. In C: Philox's key. NULL means 0.
    offsets: u64 `[slot_count]`. In C: Half of Philox's counter. Each draw under one seed needs its own, and
        position j takes `offset + j`. NULL means 0.
    advance: Non-zero adds the number of a row's tokens to its entry in `offsets`, and counts them in `counts`, so
        that the next step is the same call. No two rows may then share a slot.
    processed_logprobs: Non-zero takes `logprobs` from the distribution that was drawn from, after every setting.
    solver: The name of a solver to force.
    """
    return _SAMPLE.run((logits, tokens, logprobs, probs, mask, slots, soft_cap, bias, counts, repetition_penalty, frequency_penalty, presence_penalty, temperature, top_k, top_p, min_p, seeds, offsets,), (advance, processed_logprobs, solver,))


_VERIFY_DRAFTS = Form(
    name="verify_drafts",
    operation="sample",
    holders={"args": "sample_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("logits", "args.logits", "in", True, "dtype", "", "[rows, drafts+1, vocab]", [Axis("rows", "", "plain", 1, 1, 0), Axis("drafts", "", "plain", 1, 1, 1), Axis("vocab", "", "plain", 1, 1, 0)], False),
        Operand("draft_tokens", "args.draft_tokens", "in", True, "i32", "", "[rows, drafts]", [Axis("rows", "", "plain", 1, 1, 0), Axis("drafts", "", "plain", 1, 1, 0)], False),
        Operand("tokens", "args.tokens", "out", True, "i32", "", "[rows, drafts+1]", [Axis("rows", "", "plain", 1, 1, 0), Axis("drafts", "", "plain", 1, 1, 1)], False),
        Operand("accepted", "args.accepted", "out", True, "i32", "", "[rows]", [Axis("rows", "", "plain", 1, 1, 0)], False),
        Operand("draft_probs", "args.draft_probs", "in", False, "f32", "", "[rows, drafts, vocab]", [Axis("rows", "", "plain", 1, 1, 0), Axis("drafts", "", "plain", 1, 1, 0), Axis("vocab", "", "plain", 1, 1, 0)], False),
        Operand("logprobs", "args.logprobs", "out", False, "f32", "", "[rows, drafts+1]", [Axis("rows", "", "plain", 1, 1, 0), Axis("drafts", "", "plain", 1, 1, 1)], False),
        Operand("mask", "args.mask", "in", False, "i32", "", "[rows, drafts+1, vocab/32]", [Axis("rows", "", "plain", 1, 1, 0), Axis("drafts", "args.mask_stride", "plain", 1, 1, 1), Axis("vocab", "", "plain", 1, 32, 0)], False),
        Operand("slots", "args.slots", "in", False, "i32", "", "[rows]", [Axis("rows", "", "plain", 1, 1, 0)], False),
        Operand("soft_cap", "args.soft_cap", "in", False, "f32", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
        Operand("bias", "args.bias", "in", False, "f32", "", "[slot_count, vocab]", [Axis("slot_count", "args.bias_stride", "plain", 1, 1, 0), Axis("vocab", "", "plain", 1, 1, 0)], False),
        Operand("counts", "args.counts", "inout", False, "i32", "", "[slot_count, vocab]", [Axis("slot_count", "args.counts_stride", "plain", 1, 1, 0), Axis("vocab", "", "plain", 1, 1, 0)], False),
        Operand("repetition_penalty", "args.repetition_penalty", "in", False, "f32", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
        Operand("frequency_penalty", "args.frequency_penalty", "in", False, "f32", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
        Operand("presence_penalty", "args.presence_penalty", "in", False, "f32", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
        Operand("temperature", "args.temperature", "in", False, "f32", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
        Operand("top_k", "args.top_k", "in", False, "i32", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
        Operand("top_p", "args.top_p", "in", False, "f32", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
        Operand("min_p", "args.min_p", "in", False, "f32", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
        Operand("seeds", "args.seeds", "in", False, "u64", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
        Operand("offsets", "args.offsets", "inout", False, "u64", "", "[slot_count]", [Axis("slot_count", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.advance", "bool", False),
        Setting("args.processed_logprobs", "bool", False),
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.logits_stride": "vocab", "args.draft_probs_stride": "vocab", "args.rows": "rows", "args.drafts": "drafts", "args.vocab": "vocab", "args.dtype": "dtype", "args.mask_stride": "args.mask_stride", "args.slot_count": "slot_count", "args.bias_stride": "args.bias_stride", "args.counts_stride": "args.counts_stride"},
    constants={},
)


def verify_drafts(
    logits: Array,
    draft_tokens: Array,
    *,
    tokens: Array | None = None,
    accepted: Array | None = None,
    draft_probs: Array | None = None,
    logprobs: Array | None = None,
    mask: Array | None = None,
    slots: Array | None = None,
    soft_cap: Array | None = None,
    bias: Array | None = None,
    counts: Array | None = None,
    repetition_penalty: Array | None = None,
    frequency_penalty: Array | None = None,
    presence_penalty: Array | None = None,
    temperature: Array | None = None,
    top_k: Array | None = None,
    top_p: Array | None = None,
    min_p: Array | None = None,
    seeds: Array | None = None,
    offsets: Array | None = None,
    advance: bool | None = None,
    processed_logprobs: bool | None = None,
    solver: str | None = None,
) -> tuple[Any, Any]:
    """Accepts each row's first drafts and draws one token more, so that the tokens follow the distribution of the logits.
    Returns `tokens`, `accepted`.

    logits: `[rows, drafts+1, vocab]`.
    draft_tokens: i32 `[rows, drafts]`.
    tokens: i32 `[rows, drafts+1]`.
    accepted: i32 `[rows]`.
    draft_probs: f32 `[rows, drafts, vocab]`. In C: `vocab` for each draft: the distribution that it was drawn from,
        under another seed. NULL means that it was certain.
    logprobs: f32 `[rows, drafts+1]`. In C: NULL, or for each position its token's log-probability under the
        soft-capped logits.
    mask: i32 `[rows, drafts+1, vocab/32]`. In C: `ceil(vocab / 32)` words for each position. Token i is allowed if
        bit `i % 32` of word `i / 32` is set.
    slots: i32 `[rows]`. In C: For each row: the slot that has its settings. One outside `slot_count` gives -1. NULL
        gives row i slot i.
    soft_cap: f32 `[slot_count]`. In C: A logit z becomes `soft_cap * tanh(z / soft_cap)`. 0 is off.
    bias: f32 `[slot_count, vocab]`. In C: `vocab` for each slot, added to the logits.
    counts: i32 `[slot_count, vocab]`. In C: `vocab` for each slot: how often the output has the token, or -1 if
        only the prompt has it. The penalties need it.
    repetition_penalty: f32 `[slot_count]`. In C: Divides the positive logits of the tokens whose count is not 0,
        and multiplies their negative ones. 1 or 0 is off.
    frequency_penalty: f32 `[slot_count]`. In C: Is subtracted for each time that the output has the token.
    presence_penalty: f32 `[slot_count]`. In C: Is subtracted once if the output has the token.
    temperature: f32 `[slot_count]`. In C: Divides the logits. Below 1e-5 the row is greedy: it takes the first of
        its largest logits.
    top_k: i32 `[slot_count]`. In C: Keeps the k largest logits, and all that equal the last. 0 or less is off.
    top_p: f32 `[slot_count]`. In C: Keeps a token if the likelier ones hold less than p of what top-k left. 1 or
        more is off.
    min_p: f32 `[slot_count]`. In C: Keeps the tokens that have at least this share of the likeliest one's
        probability. 0 is off.
    seeds: u64 `[slot_count]`. In C: Philox's key. NULL means 0.
    offsets: u64 `[slot_count]`. In C: Half of Philox's counter. Each draw under one seed needs its own, and
        position j takes `offset + j`. NULL means 0.
    advance: Non-zero adds the number of a row's tokens to its entry in `offsets`, and counts them in `counts`, so
        that the next step is the same call. No two rows may then share a slot.
    processed_logprobs: Non-zero takes `logprobs` from the distribution that was drawn from, after every setting.
    solver: The name of a solver to force.
    """
    results: tuple[Any, ...] = _VERIFY_DRAFTS.run((logits, draft_tokens, tokens, accepted, draft_probs, logprobs, mask, slots, soft_cap, bias, counts, repetition_penalty, frequency_penalty, presence_penalty, temperature, top_k, top_p, min_p, seeds, offsets,), (advance, processed_logprobs, solver,))
    return results


_TOP_K = Form(
    name="top_k",
    operation="top_k",
    holders={"args": "top_k_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("x", "args.x", "in", True, "dtype", "", "[...rows, cols]", [Axis("rows", "args.x_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("indices", "args.indices", "out", True, "i32", "", "[...rows, k]", [Axis("rows", "", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("values", "args.values", "out", True, "dtype", "", "[...rows, k]", [Axis("rows", "", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
        Operand("logprobs", "args.logprobs", "out", False, "f32", "", "[...rows, k]", [Axis("rows", "", "merged", 1, 1, 0), Axis("k", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.soft_cap", "f32", False),
        Setting("args.solver", "str", False),
    ],
    givens=["k"],
    stores={"args.x_stride": "args.x_stride", "args.rows": "rows", "args.cols": "cols", "args.dtype": "dtype", "args.k": "k"},
    constants={},
)


def top_k(
    x: Array,
    *,
    indices: Array | None = None,
    values: Array | None = None,
    logprobs: Array | None = None,
    k: int | None = None,
    soft_cap: float | None = None,
    solver: str | None = None,
) -> tuple[Any, Any]:
    """Finds the k largest values of each row of a vocabulary's length, with their indices and log-probabilities. No output
    may overlap anything. Returns `indices`, `values`.

    x: `[...rows, cols]`.
    indices: i32 `[...rows, k]`.
    values: `[...rows, k]`.
    logprobs: f32 `[...rows, k]`. In C: `[rows, k]`, or NULL: the chosen entries of the row's log-softmax, in which
        NaN counts as minus infinity.
    soft_cap: Unless it is 0, `logprobs` are those of `soft_cap * tanh(x / soft_cap)`.
    solver: The name of a solver to force.
    """
    results: tuple[Any, ...] = _TOP_K.run((x, indices, values, logprobs,), (soft_cap, solver, k,))
    return results


_CROSS_ENTROPY = Form(
    name="cross_entropy",
    operation="cross_entropy",
    holders={"args": "cross_entropy_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("logits", "args.logits", "in", True, "dtype", "", "[...rows, vocab]", [Axis("rows", "args.logits_stride", "merged", 1, 1, 0), Axis("vocab", "", "plain", 1, 1, 0)], False),
        Operand("labels", "args.labels", "in", True, "label_dtype", "", "[...rows]", [Axis("rows", "", "merged", 1, 1, 0)], False),
        Operand("losses", "args.losses", "out", True, "f32", "", "[...rows]", [Axis("rows", "", "merged", 1, 1, 0)], False),
        Operand("loss", "args.loss", "out", False, "f32", "", "[...1]", [Axis("", "", "merged", 1, 1, 1)], False),
        Operand("grad_logits", "args.grad_logits", "out", False, "dtype", "", "[...rows, vocab]", [Axis("rows", "args.grad_logits_stride", "merged", 1, 1, 0), Axis("vocab", "", "plain", 1, 1, 0)], False),
        Operand("grad_loss", "args.grad_loss", "in", False, "f32", "", "[rows?]", [Axis("rows", "args.grad_loss_stride", "optional", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.ignore_index", "i64", False),
        Setting("args.label_smoothing", "f32", False),
        Setting("args.soft_cap", "f32", False),
        Setting("args.mean", "bool", False),
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.logits_stride": "args.logits_stride", "args.rows": "rows", "args.vocab": "vocab", "args.dtype": "dtype", "args.label_dtype": "label_dtype", "args.grad_logits_stride": "args.grad_logits_stride", "args.grad_loss_stride": "args.grad_loss_stride"},
    constants={},
)


def cross_entropy(
    logits: Array,
    labels: Array,
    *,
    losses: Array | None = None,
    loss: Array | None = None,
    grad_logits: Array | None = None,
    grad_loss: Array | None = None,
    ignore_index: int | None = None,
    label_smoothing: float | None = None,
    soft_cap: float | None = None,
    mean: bool | None = None,
    solver: str | None = None,
) -> Any:
    """Computes the cross-entropy of logits against class labels, and in the same pass its gradient. `grad_logits` may be
    `logits`; no output may overlap anything else. Returns `losses`.

    logits: `[...rows, vocab]`.
    labels: `[...rows]`.
    losses: f32 `[...rows]`.
    loss: f32 `[...1]`. In C: NULL, or one value: the sum of `losses`.
    grad_logits: `[...rows, vocab]`. In C: NULL, or the gradient with respect to the logits, which it may replace.
    grad_loss: f32 `[rows?]`. In C: NULL, or in the stream's memory a factor for each row's gradient, such as a loss
        scale.
    ignore_index: The struct's `ignore_index`.
    label_smoothing: The share of the target that is spread over all classes, from 0 to 1.
    soft_cap: Unless it is 0, a logit z first becomes `soft_cap * tanh(z / soft_cap)`.
    mean: Non-zero divides `loss`, which it needs, and the gradient by the number of rows that are not ignored, if
        there are any.
    solver: The name of a solver to force.
    """
    return _CROSS_ENTROPY.run((logits, labels, losses, loss, grad_logits, grad_loss,), (ignore_index, label_smoothing, soft_cap, mean, solver,))


_SCALED_SOFTMAX = Form(
    name="scaled_softmax",
    operation="scaled_softmax",
    holders={"args": "scaled_softmax_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("x", "args.x", "in", True, "dtype", "", "[...batch, heads, q_length, kv_length]", [Axis("batch", "", "merged", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0), Axis("kv_length", "", "plain", 1, 1, 0)], False),
        Operand("y", "args.y", "out", True, "dtype", "", "[...batch, heads, q_length, kv_length]", [Axis("batch", "", "merged", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0), Axis("kv_length", "", "plain", 1, 1, 0)], False),
        Operand("mask", "args.mask", "in", False, "u8", "", "[batch?, heads?, q_length?, kv_length]", [Axis("batch", "args.mask_strides[0]", "optional", 1, 1, 0), Axis("heads", "args.mask_strides[1]", "optional", 1, 1, 0), Axis("q_length", "args.mask_strides[2]", "optional", 1, 1, 0), Axis("kv_length", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.scale", "f32", False),
        Setting("args.causal", "bool", False),
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.x_stride": "kv_length", "args.y_stride": "kv_length", "args.batch": "batch", "args.heads": "heads", "args.q_length": "q_length", "args.kv_length": "kv_length", "args.dtype": "dtype", "args.mask_strides[0]": "args.mask_strides[0]", "args.mask_strides[1]": "args.mask_strides[1]", "args.mask_strides[2]": "args.mask_strides[2]"},
    constants={},
)


def scaled_softmax(
    x: Array,
    *,
    y: Array | None = None,
    mask: Array | None = None,
    scale: float | None = None,
    causal: bool | None = None,
    solver: str | None = None,
) -> Any:
    """Computes the softmax of scaled attention scores, under a padding mask or a causal one. `y` may be `x`; it may
    overlap nothing else. Returns `y`.

    x: `[...batch, heads, q_length, kv_length]`.
    y: `[...batch, heads, q_length, kv_length]`.
    mask: u8 `[batch?, heads?, q_length?, kv_length]`. In C: NULL, or a byte for each score. Where it is 1, -10000
        takes the place of `scale * x`.
    scale: The struct's `scale`.
    causal: Non-zero gives exactly 0 for the keys after a query's own. The last query lines up with the last key.
    solver: The name of a solver to force.
    """
    return _SCALED_SOFTMAX.run((x, y, mask,), (scale, causal, solver,))


_SCALED_SOFTMAX_BACKWARD = Form(
    name="scaled_softmax_backward",
    operation="scaled_softmax_backward",
    holders={"args": "scaled_softmax_backward_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("y", "args.y", "in", True, "dtype", "", "[...batch, heads, q_length, kv_length]", [Axis("batch", "", "merged", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0), Axis("kv_length", "", "plain", 1, 1, 0)], False),
        Operand("grad_y", "args.grad_y", "in", True, "dtype", "", "[...batch, heads, q_length, kv_length]", [Axis("batch", "", "merged", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0), Axis("kv_length", "", "plain", 1, 1, 0)], False),
        Operand("grad_x", "args.grad_x", "out", True, "dtype", "", "[...batch, heads, q_length, kv_length]", [Axis("batch", "", "merged", 1, 1, 0), Axis("heads", "", "plain", 1, 1, 0), Axis("q_length", "", "plain", 1, 1, 0), Axis("kv_length", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.scale", "f32", False),
        Setting("args.causal", "bool", False),
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.y_stride": "kv_length", "args.grad_y_stride": "kv_length", "args.grad_x_stride": "kv_length", "args.batch": "batch", "args.heads": "heads", "args.q_length": "q_length", "args.kv_length": "kv_length", "args.dtype": "dtype"},
    constants={},
)


def scaled_softmax_backward(
    y: Array,
    grad_y: Array,
    *,
    grad_x: Array | None = None,
    scale: float | None = None,
    causal: bool | None = None,
    solver: str | None = None,
) -> Any:
    """Computes the gradient of `mxp_scaled_softmax` with respect to x. `grad_x` may be `grad_y`; it may overlap nothing
    else. Returns `grad_x`.

    y: `[...batch, heads, q_length, kv_length]`.
    grad_y: `[...batch, heads, q_length, kv_length]`.
    grad_x: `[...batch, heads, q_length, kv_length]`.
    scale: The struct's `scale`.
    causal: Non-zero gives exactly 0 for the keys after a query's own, whatever `y` and `grad_y` hold there.
    solver: The name of a solver to force.
    """
    return _SCALED_SOFTMAX_BACKWARD.run((y, grad_y, grad_x,), (scale, causal, solver,))


_DEQUANTIZE = Form(
    name="dequantize",
    operation="dequantize",
    holders={"args": "dequantize_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("weight", "args.weight", "weight", True, "-", "", "[experts, rows, cols]", [Axis("experts", "", "plain", 1, 1, 0), Axis("rows", "", "plain", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("out", "args.out", "out", True, "out_dtype", "f32", "[experts?, rows, cols]", [Axis("experts", "args.out_expert_stride", "optional", 1, 1, 0), Axis("rows", "args.out_row_stride", "plain", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.solver", "str", False),
    ],
    givens=["out_dtype"],
    stores={"args.out_expert_stride": "args.out_expert_stride", "args.out_row_stride": "args.out_row_stride", "args.out_dtype": "out_dtype"},
    constants={},
)


def dequantize(
    weight: Weight,
    *,
    out: Array | None = None,
    out_dtype: _abi.DType | None = None,
    solver: str | None = None,
) -> Any:
    """Decodes a weight of any format, or chosen rows of it, in one launch; a dense f32, f16 or bf16 one is converted.
    `out` must not overlap it. Returns `out`.

    weight: `[experts, rows, cols]`.
    out: `[experts?, rows, cols]`.
    solver: The name of a solver to force.
    """
    return _DEQUANTIZE.run((weight, out,), (solver, out_dtype,))


_EMBEDDING = Form(
    name="embedding",
    operation="dequantize",
    holders={"args": "dequantize_args"},
    listed="",
    entry_symbols=[],
    workspace="",
    operands=[
        Operand("weight", "args.weight", "weight", True, "-", "", "[1, rows, cols]", [Axis("", "", "plain", 1, 1, 1), Axis("rows", "", "plain", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("indices", "args.indices", "in", True, "i32", "", "[...index_count]", [Axis("index_count", "", "merged", 1, 1, 0)], False),
        Operand("out", "args.out", "out", True, "out_dtype", "f32", "[...index_count, cols]", [Axis("index_count", "args.out_row_stride", "merged", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.solver", "str", False),
    ],
    givens=["out_dtype"],
    stores={"args.index_count": "index_count", "args.out_row_stride": "args.out_row_stride", "args.out_dtype": "out_dtype"},
    constants={},
)


def embedding(
    weight: Weight,
    indices: Array,
    *,
    out: Array | None = None,
    out_dtype: _abi.DType | None = None,
    solver: str | None = None,
) -> Any:
    """Decodes the rows of a weight that the indices name. An index outside it gives zeros. Returns `out`.

    weight: `[1, rows, cols]`.
    indices: i32 `[...index_count]`.
    out: `[...index_count, cols]`.
    solver: The name of a solver to force.
    """
    return _EMBEDDING.run((weight, indices, out,), (solver, out_dtype,))


_QUANTIZE_INTO = Form(
    name="quantize_into",
    operation="quantize",
    holders={"args": "quantize_args"},
    listed="",
    entry_symbols=[],
    workspace="args",
    operands=[
        Operand("input", "args.input", "in", True, "input_dtype", "", "[experts?, rows, cols]", [Axis("experts", "args.input_expert_stride", "optional", 1, 1, 0), Axis("rows", "args.input_row_stride", "plain", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
        Operand("weight", "args.weight", "encoded", True, "-", "", "[experts, rows, cols]", [Axis("experts", "", "plain", 1, 1, 0), Axis("rows", "", "plain", 1, 1, 0), Axis("cols", "", "plain", 1, 1, 0)], False),
    ],
    settings=[
        Setting("args.round_scales_up", "bool", False),
        Setting("args.keep_tensor_scale", "i32", False),
        Setting("args.solver", "str", False),
    ],
    givens=[],
    stores={"args.input_expert_stride": "args.input_expert_stride", "args.input_row_stride": "args.input_row_stride", "args.input_dtype": "input_dtype"},
    constants={},
)


def quantize_into(
    input: Array,
    weight: Weight,
    *,
    round_scales_up: bool | None = None,
    keep_tensor_scale: int | None = None,
    solver: str | None = None,
) -> None:
    """Encodes values in any format that has an encoder. The CPU and the GPU give the same bytes. No buffers may overlap.

    input: `[experts?, rows, cols]`.
    weight: `[experts, rows, cols]`.
    round_scales_up: Non-zero rounds each scale up to a power of two: DeepSeek's "ue8m0" for FP8, and no clipping
        for MXFP4.
    keep_tensor_scale: NVFP4: non-zero reads `tensor_scale` instead of computing it.
    solver: The name of a solver to force.
    """
    _QUANTIZE_INTO.run((input, weight,), (round_scales_up, keep_tensor_scale, solver,))
