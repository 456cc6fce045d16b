"""Every form against NumPy, which shows that it gives each field its size and its stride."""

import re

import numpy as np
import pytest

import mixprec
from built import ROOT
from mixprec import _abi, _operations

RANDOM = np.random.default_rng(0)
TESTED = {
    name for file in ROOT.glob("tests/python/test_*.py") for name in re.findall(r"mixprec\.(\w+)\(", file.read_text())
}


def normal(*shape):
    """With padding after every axis but the first, so that no stride is the contiguous one."""
    padded = RANDOM.standard_normal([shape[0], *(size + 8 for size in shape[1:])], np.float32)
    return padded[tuple(map(slice, shape))]


def ints(*values):
    return np.array(values, np.int32)


def close(actual, expected, tolerance=2e-5):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def test_every_operation_has_a_form_and_every_form_a_test():
    forms = [value for value in vars(_operations).values() if isinstance(value, _operations.Form)]
    assert {f"mxp_{form.operation}_args" for form in forms} == {name for name in _abi.STRUCTS if name.endswith("_args")}
    assert set(_operations.__all__) <= TESTED


def test_quantizing_and_decoding():
    values = normal(3, 10, 64)
    weight = mixprec.quantize(values, "q8_0")
    close(mixprec.dequantize(weight), values, 0.02)
    mixprec.quantize_into(2 * values, weight)
    decoded = mixprec.dequantize(weight, out=normal(3, 10, 64))
    close(decoded, 2 * values, 0.04)
    assert mixprec.dequantize(weight, out_dtype="f16").dtype == np.float16
    close(mixprec.embedding(weight[1], ints([9, 0], [2, 2])), decoded[1][ints([9, 0], [2, 2])], 0)


def test_matmul():
    weight = mixprec.quantize(normal(24, 64), "nf4", nested_blocksize=256)
    w, x, c, bias = mixprec.dequantize(weight), normal(6, 64), normal(6, 24), normal(24)
    close(mixprec.matmul(x[0], weight), x[0] @ w.T)
    close(mixprec.matmul(x.reshape(2, 3, 64), weight), (x @ w.T).reshape(2, 3, 24))
    y = mixprec.matmul(x, weight, y=normal(6, 24), bias=bias, c=c, alpha=2, beta=0.5, activation="relu")
    close(y, np.maximum(2 * x @ w.T + 0.5 * c + bias, 0))
    # The same shapes, so the same plan, with the options unset again.
    close(mixprec.matmul(x, weight, y=normal(6, 24), bias=bias, c=c), x @ w.T + c + bias)
    close(mixprec.matmul(x, weight, quantize_x=True), x @ w.T, 0.3)
    first, second = mixprec.matmul(x, [weight[:8], weight[8:]], bias=[None, bias[8:]])
    close(first, x @ w[:8].T)
    close(second, x @ w[8:].T + bias[8:])


def test_matmul_by_experts():
    weight, x, bias = mixprec.quantize(normal(2, 8, 64), "mxfp4"), normal(5, 64), normal(2, 8)
    w = mixprec.dequantize(weight)
    expected = np.concatenate([x[:2] @ w[0].T + bias[0], x[2:] @ w[1].T + bias[1]])
    close(mixprec.matmul(x, weight, row_ends=ints(2, 5), bias=bias), expected)


def test_gemm():
    a, b, c, bias = normal(2, 5, 7), normal(2, 7, 3), normal(2, 5, 3), normal(3)
    close(mixprec.gemm(a, b, c=c, bias=bias, beta=2), a @ b + 2 * c + bias)
    close(mixprec.gemm(a[0], b), a[0] @ b)
    close(mixprec.gemm(a[:1], b[0]), a[:1] @ b[0])
    close(mixprec.gemm(b[0].T, a[0].T), b[0].T @ a[0].T)
    close(mixprec.grouped_gemm(a[0], b, ints(1, 5)), np.concatenate([a[0, :1] @ b[0], a[0, 1:] @ b[1]]))
    close(mixprec.k_grouped_gemm(a[0], b[0], ints(4, 7)), [a[0, :, :4] @ b[0, :4], a[0, :, 4:] @ b[0, 4:]])


def test_fp8_gemm():
    a, b = mixprec.cast(normal(5, 300), y_dtype="e4m3"), mixprec.cast(normal(130, 300), y_dtype="e4m3").T
    wide_a, wide_b, two = a.astype(np.float64), b.astype(np.float64), np.full((), 2, np.float32)
    close(mixprec.scaled_gemm(a, b, two, two, d_dtype="f32"), 4 * wide_a @ wide_b, 1e-4)
    a_scales, b_scales = normal(5, 3), normal(3, 2)
    wide_a *= a_scales.repeat(128, 1)[:, :300]
    wide_b *= b_scales.repeat(128, 0).repeat(128, 1)[:300, :130]
    close(mixprec.block_scaled_gemm(a, b, a_scales, b_scales, d_dtype="f32"), wide_a @ wide_b, 1e-4)


def test_int8_gemm():
    a, b = (RANDOM.integers(-128, 128, shape, np.int8) for shape in ((5, 40), (7, 40)))
    a_scales, b_scales = normal(10)[::2], normal(21)[::3]
    expected = a_scales[:, None] * (a.astype(np.float64) @ b.T) * b_scales
    close(mixprec.row_scaled_gemm(a, b.T, a_scales, b_scales, d_dtype="f32"), expected)


def test_norms():
    x, residual, gain = normal(4, 10), normal(4, 10), normal(10)
    total = x + residual
    y = mixprec.rms_norm(x, weight=gain, residual=residual, eps=0.5)
    close(y, total / np.sqrt((total**2).mean(1, keepdims=True) + 0.5) * gain)
    close(residual, total)

    mean, rstd, grad_y, grad_beta = normal(4), normal(4), normal(4, 10), normal(10)
    unit = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    close(mixprec.layer_norm(x, gamma=gain, mean=mean, rstd=rstd), unit * gain)
    g = grad_y * gain
    expected = (g - g.mean(1, keepdims=True) - unit * (g * unit).mean(1, keepdims=True)) / x.std(1, keepdims=True)
    close(mixprec.layer_norm_backward(x, mean, rstd, grad_y, gamma=gain, grad_beta=grad_beta), expected)
    close(grad_beta, grad_y.sum(0))


def test_elementwise():
    x, up = normal(4, 10), normal(4, 10)
    close(mixprec.gate(x, up), x / (1 + np.exp(-x)) * up)
    close(mixprec.gpt_oss_gate(x), x[:, ::2] / (1 + np.exp(-1.702 * x[:, ::2])) * (x[:, 1::2] + 1))
    close(mixprec.gather(x, ints(3, 0, 3)), x[[3, 0, 3]], 0)
    close(mixprec.cast(x, y_dtype="f16", scale=2), (2 * x).astype(np.float16), 0)
    close(mixprec.argmax(x), x.argmax(1), 0)


def rotated(x, cos, sin):
    a, b, cos, sin = *np.split(x, 2, -1), cos[:, None], sin[:, None]
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def test_rope():
    q, k, cos, sin, positions = normal(3, 4, 8), normal(3, 2, 8), normal(5, 4), normal(5, 4), ints(4, 0, 2)
    expected = [rotated(x, cos[:3], sin[:3]) for x in (q, k)]
    mixprec.rope(q, cos[:3], sin[:3], k=k)
    close(q, expected[0])
    close(k, expected[1])
    mixprec.rope_at(q, cos, sin, positions)
    close(q, rotated(expected[0], cos[positions], sin[positions]))


def attended(q, k, v, bias=0):
    """For [heads, length, width]."""
    k, v = (x.repeat(len(q) // len(k), 0) for x in (k, v))
    weights = np.exp(q @ k.mT / q.shape[-1] ** 0.5 + bias)
    return weights / weights.sum(-1, keepdims=True) @ v


def tokens_first(*sequences):
    return np.concatenate([sequence.swapaxes(0, 1) for sequence in sequences])


def test_attention():
    q, k, v, bias, sums = normal(2, 4, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 8), normal(4, 1, 5), normal(24)
    out = mixprec.attention(q, k, v, bias=bias, log_sum_exp=sums.reshape(2, 4, 3))
    close(out, [attended(q[i], k[i], v[i], bias) for i in range(2)])
    close(sums[0], np.log(np.exp(k[0, 0] @ q[0, 0, 0] / 8**0.5 + bias[0, 0]).sum()))
    packed = [tokens_first(*x) for x in (q, k, v)]
    out = mixprec.packed_attention(*packed, ints(0, 3, 6), ints(0, 5, 10))
    close(out, tokens_first(*map(attended, q, k, v)))


def test_a_paged_cache():
    q, k, v, cos, sin = normal(2, 4, 3, 8), normal(2, 2, 3, 8), normal(2, 2, 3, 8), normal(3, 4), normal(3, 4)
    caches, table = (normal(5, 2, 2, 8), normal(5, 2, 2, 8)), ints([3, 1], [0, 4])
    starts, lengths, positions = ints(0, 3, 6), ints(3, 3), ints(0, 1, 2, 0, 1, 2)
    packed_q, packed_k, packed_v = (tokens_first(*x) for x in (q, k, v))
    mixprec.cache_write(packed_k, packed_v, *caches, block_table=table, cu_seqlens=starts, lengths=lengths)
    expected = list(map(attended, q, k, v))
    close(mixprec.paged_attention(q, *caches, table, lengths), expected)
    close(mixprec.packed_paged_attention(packed_q, *caches, table, lengths, starts), tokens_first(*expected))

    turned_q, turned_k = (rotated(x, cos[positions], sin[positions]) for x in (packed_q, packed_k))
    mixprec.rope_cache_write(packed_q, packed_k, packed_v, *caches, cos, sin, positions, slots=ints(*range(6)))
    close(packed_q, turned_q)
    close(tokens_first(*caches[0][:3]), turned_k)

    mixprec.cache_copy(caches[0], ints([0], [1]), ints([3], [4]), v_cache=caches[1], whole_pages=True)
    assert all((cache[3:] == cache[:2]).all() for cache in caches)


def test_latent_attention():
    q, k, weight, cos, sin = normal(3, 4, 12), normal(3, 1, 12), normal(8), normal(3, 2), normal(3, 2)
    cache, latent = normal(2, 1, 4, 12), k[..., :8] / np.sqrt((k[..., :8] ** 2).mean(-1, keepdims=True)) * weight
    keys = np.concatenate([latent, rotated(k[..., 8:], cos, sin)], -1).swapaxes(0, 1)
    queries = np.concatenate([q[..., :8], rotated(q[..., 8:], cos, sin)], -1).swapaxes(0, 1)
    mixprec.rope_key_cache_write(
        k, cache, cos, sin, ints(0, 1, 2), q=q, k_norm_weight=weight, offset=8, slots=ints(4, 5, 6)
    )
    tree = np.array([[0b001], [0b011], [0b101]], np.uint32)
    out = mixprec.packed_paged_attention(q, cache, cache[..., :8], ints([1]), ints(3), ints(0, 3), tree_mask=tree)
    bias = np.where(tree >> np.arange(3) & 1, 0, -np.inf)
    close(out, tokens_first(attended(queries, keys, keys[..., :8], bias)))
    mixprec.key_cache_write(k, cache, slots=ints(0, 1, 2))
    close(cache[0, 0, :3], k[:, 0])


def test_merging_attention_states():
    q, k, v, sums = normal(1, 4, 3, 8), normal(1, 2, 6, 8), normal(1, 2, 6, 5), np.empty((2, 1, 4, 3), np.float32)
    parts = [mixprec.attention(q, k[:, :, i::2], v[:, :, i::2], log_sum_exp=sums[i]) for i in range(2)]
    expected = attended(q[0], k[0], v[0])
    close(mixprec.attention_merge(np.stack(parts), sums), [expected])
    first, second = (tokens_first(*part) for part in parts)
    mixprec.packed_attention_merge(first, sums[0, 0], out=second, other=second, other_log_sum_exp=sums[1, 0])
    close(second, tokens_first(expected))


def test_the_causal_dot_product():
    q, k, v, grad = normal(2, 3, 5, 4), normal(2, 3, 5, 4), normal(2, 3, 5, 6), normal(2, 3, 5, 6)
    scores, state = np.tril(q @ k.mT), np.empty((2, 3, 4, 6), np.float32)
    close(mixprec.causal_dot_product(q, k, v, state_out=state), scores @ v)
    close(state, k.mT @ v)
    packed = [tokens_first(*x) for x in (q, k, v)]
    close(mixprec.packed_causal_dot_product(*packed, ints(0, 5, 10)), tokens_first(*scores @ v))
    back = np.tril(grad @ v.mT)
    expected = back @ k, back.mT @ q, scores.mT @ grad
    for actual, wanted in zip(mixprec.causal_dot_product_backward(q, k, v, grad), expected, strict=True):
        close(actual, wanted)
    # This form cannot do without a workspace.
    assert np.isfinite(mixprec.causal_dot_product_backward(q, k, v, grad, normalized=True)[0]).all()


def delta_rule(q, k, v, g, beta):
    """The outputs and the last states, with a log-decay for each channel."""
    state, out = np.zeros((*q.shape[:2], k.shape[-1], v.shape[-1])), []
    for t in range(q.shape[2]):
        state *= np.exp(g[:, :, t, :, None])
        state += k[:, :, t, :, None] * beta[:, :, t, None, None] * (v[:, :, t, None] - k[:, :, t, None] @ state)
        out.append(q[:, :, t, None] @ state / q.shape[-1] ** 0.5)
    return np.concatenate(out, 2), state


def test_the_gated_delta_rule():
    q, k, v, g, beta = normal(2, 3, 4, 8), normal(2, 3, 4, 8), normal(2, 3, 4, 6), normal(2, 3, 4, 8), normal(2, 3, 4)
    g[:], k[:] = -abs(g), k / 4
    by_channel, by_head = delta_rule(q, k, v, g, beta), delta_rule(q, k, v, g[..., :1], beta)
    states = np.zeros((6, 3, 8, 6), np.float32)[::2]
    close(mixprec.channel_gated_delta_rule(q, k, v, g, beta=beta, states=states, indices=ints(2, 0)), by_channel[0])
    close(states[[2, 0]], by_channel[1])
    close(mixprec.gated_delta_rule(q, k, v, g[..., 0], beta=beta), by_head[0])
    (q, k, v, g, beta), starts = (tokens_first(*x) for x in (q, k, v, g, beta)), ints(0, 4, 8)
    close(mixprec.packed_channel_gated_delta_rule(q, k, v, g, starts, beta=beta), tokens_first(*by_channel[0]))
    close(mixprec.packed_gated_delta_rule(q, k, v, g[..., 0], starts, beta=beta), tokens_first(*by_head[0]))


def test_the_causal_convolution():
    x, weight, bias, states = normal(2, 5, 8), normal(8, 3).copy(), normal(8), np.zeros((2, 8, 2), np.float32)
    padded = np.pad(x, [(0, 0), (2, 0), (0, 0)])
    expected = bias + sum(padded[:, tap : tap + 5] * weight[:, tap] for tap in range(3))
    close(mixprec.causal_conv1d(x, weight, bias=bias, states=states), expected)
    close(states, x[:, -2:].mT)
    close(mixprec.packed_causal_conv1d(np.concatenate(x), weight, ints(0, 5, 10), bias=bias), np.concatenate(expected))


def test_routing():
    logits, x = normal(5, 4), normal(5, 6)
    choices, weights = mixprec.route(logits, k=2, renormalize=True)
    close(choices, np.argsort(-logits)[:, :2], 0)
    row_ends, row_tokens, pair_rows = mixprec.expert_sort(choices, experts=4)
    close(row_ends, np.bincount(choices.ravel(), minlength=4).cumsum(), 0)
    close(mixprec.combine(mixprec.gather(x, row_tokens), pair_rows, weights=weights), x)


@pytest.mark.parametrize("sizes", [[7], [7, 3, 20]])
def test_the_optimizer(sizes):
    grads, params = [normal(size) for size in sizes], [normal(size) for size in sizes]
    m, v = ([np.zeros_like(grad) for grad in grads] for _ in range(2))
    norm, expected = normal(1), [param - 0.25 * np.sign(grad) for param, grad in zip(params, grads, strict=True)]
    mixprec.grad_norm(grads, norm=norm)
    close(norm, [np.linalg.norm(np.concatenate(grads))])
    mixprec.adam(grads, params, m, v, lr=0.25)
    close(np.concatenate(params), np.concatenate(expected))
