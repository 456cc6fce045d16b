"""The GPU cases for what the matmul does around its product."""

import ctypes
import itertools
from collections.abc import Callable
from typing import Any

import torch

import structs
from mixprec import raw
from operands import Cases, bound, randn, stream, with_workspace
from quantized import WEIGHTS, quantized, stored_bytes
from timing import Call, Contender

BF16 = raw.constant("dtype_bf16")
SILU = raw.constant("gate_silu")
# The hidden size, the keys' and the feed-forward width.
MODELS = {"Llama-3-8B": (4096, 1024, 14336), "Llama-3.2-1B": (2048, 512, 8192)}


def in_turn(*calls: Call) -> Call:
    return lambda: [call() for call in calls]


def dense_weight(values: Any) -> Any:
    *experts, rows, cols = values.shape
    stack = {"experts": experts[0], "data_expert_stride": rows * cols} if experts else {}
    return raw.struct(
        "weight", format=raw.constant("format_dense"), dtype=BF16, rows=rows, cols=cols, data=values, **stack
    )


def linear(x: Any, weights: list[Any], y: Any, product: dict[str, Any] | None = None, **fields: Any) -> Call:
    """The weights' outputs lie side by side in y."""
    starts = itertools.accumulate((weight.rows for weight in weights), initial=0)
    products = [
        raw.struct("matmul_product", weight=weight, y=y[:, start:], y_row_stride=y.stride(0), **product or {})
        for weight, start in zip(weights, starts, strict=False)
    ]
    array = (type(products[0]) * len(products))(*products)
    listed = {"products": array, "product_count": len(array), "product_size": ctypes.sizeof(products[0])}
    types = {"x_dtype": BF16, "y_dtype": BF16, "c_dtype": BF16}
    args = raw.struct("matmul_args", x=x, m=len(y), x_row_stride=x.stride(0), **types, **listed, **fields)
    return bound("matmul", with_workspace("matmul", args), products)


def gate_call(both: Any, out: Any) -> Call:
    rows, cols = out.shape
    strides = {"gate_stride": 2 * cols, "up_stride": 2 * cols, "out_stride": cols}
    buffers = {"gate": both, "up": both[:, cols:], "out": out}
    return bound("gate", raw.struct("gate_args", dtype=BF16, rows=rows, cols=cols, **buffers, **strides))


def norm_call(x: Any, weight: Any, residual: Any = None) -> Call:
    rows, cols = x.shape
    strides = {"x_stride": cols, "y_stride": cols, "residual_stride": cols}
    buffers = {"x": x, "y": x, "weight": weight, "residual": residual}
    return bound(
        "rms_norm", raw.struct("rms_norm_args", dtype=BF16, rows=rows, cols=cols, eps=1e-5, **buffers, **strides)
    )


def layer_weights(kind: str, hidden: int, keys: int, inner: int) -> list[Any]:
    shapes = [(hidden, hidden), (keys, hidden), (keys, hidden), (hidden, hidden)]
    shapes += [(inner, hidden), (inner, hidden), (hidden, inner)]
    return [dense_weight(randn(*shape)) if kind == "bf16" else quantized(kind, *shape) for shape in shapes]


def layer_calls(weights: list[Any], m: int, fused: bool) -> list[Call]:
    """A decoder's layer, in which a norm stands for attention."""
    q, k, v, output, gate, up, down = weights
    residual, x, gamma = randn(m, q.cols), randn(m, q.cols), randn(q.cols)
    qkv, both, gated = randn(m, q.rows + 2 * k.rows), randn(m, 2 * up.rows), randn(m, up.rows)
    attention = norm_call(x, gamma)
    if fused:
        norm = {"norm_weight": gamma, "norm_dtype": BF16, "norm_eps": 1e-5}
        add = {"c": residual, "c_row_stride": q.cols}
        return [
            linear(residual, [q, k, v], qkv, **norm),
            attention,
            linear(x, [output], residual, add),
            linear(residual, [gate], gated, {"up_weight": up}, gate=SILU, **norm),
            linear(gated, [down], residual, add),
        ]
    branch = randn(m, q.cols)
    add_and_normalize = norm_call(branch, gamma, residual)
    return [
        linear(branch, [q, k, v], qkv),
        attention,
        linear(x, [output], branch),
        add_and_normalize,
        linear(branch, [gate, up], both),
        gate_call(both, gated),
        linear(gated, [down], branch),
        add_and_normalize,
    ]


def layer() -> Cases:
    def contender(kind: str, sizes: tuple[int, int, int], m: int, fused: bool) -> Contender:
        hidden, keys, inner = sizes
        moved = hidden * (2 * hidden + 2 * keys + 3 * inner) * (2 if kind == "bf16" else 0.5)
        return Contender(lambda: in_turn(*layer_calls(layer_weights(kind, *sizes), m, fused)), moved)

    for (name, sizes), kind, m in itertools.product(MODELS.items(), ("nf4 nested", "bf16"), (1, 16, 2048)):
        ways = {"fused": contender(kind, sizes, m, True), "separate": contender(kind, sizes, m, False)}
        yield f"layer {name} {kind} M={m}", ways


def expert_calls(x: Any, logits: Any, up: Any, down: Any, out: Any, top: int, fused: bool) -> list[Call]:
    """A layer of experts, from the router's logits to the sum."""
    (tokens, width), experts, rows = x.shape, up.experts, len(x) * top
    choices, row_tokens, pair_rows, ends = (
        torch.empty(n, device="cuda", dtype=torch.int32) for n in (rows, rows, rows, experts)
    )
    shares, spread, hidden = randn(rows, dtype="f32"), randn(rows, width), randn(rows, down.cols)

    def flat(name: str, *arguments: object) -> Call:
        return lambda: raw.call(name, *arguments, stream())

    kinds = {"dtype": raw.constant("dtype_f32"), "scoring": raw.constant("scoring_softmax"), "renormalize": 1}
    sizes = {"tokens": tokens, "experts": experts, "k": top, "logits_stride": experts}
    routed = {"logits": logits, "choices": choices, "weights": shares}
    in_order = {"row_ends": ends, "row_tokens": row_tokens, "pair_rows": pair_rows}
    calls = [bound("route", raw.struct("route_args", **kinds, **sizes, **routed, **in_order))]
    if fused:
        calls += [linear(x, [up], hidden, row_ends=ends, x_rows=row_tokens, x_row_count=tokens, gate=SILU)]
    else:
        both = randn(rows, up.rows)
        calls += [flat("gather_bf16", x, row_tokens, spread, tokens, rows, width)]
        calls += [linear(spread, [up], both, row_ends=ends), gate_call(both, hidden)]
    calls += [linear(hidden, [down], spread, row_ends=ends)]
    return [*calls, flat("combine_bf16", spread, pair_rows, shares, out, tokens, top, width)]


def experts() -> Cases:
    """Qwen3-30B-A3B's. The calls share the weights, and each has its own routing."""
    count, top, width, inner = 128, 8, 2048, 768
    up, down = dense_weight(randn(count, 2 * inner, width)), dense_weight(randn(count, width, inner))

    def contender(tokens: int, fused: bool) -> Contender:
        def make() -> Call:
            x, logits = randn(tokens, width), randn(tokens, count, dtype="f32")
            return in_turn(*expert_calls(x, logits, up, down, torch.empty_like(x), top, fused))

        return Contender(make, 6 * min(count, tokens * top) * width * inner)

    for tokens in (1, 64, 4096):
        yield f"experts bf16 tokens={tokens}", {"fused": contender(tokens, True), "separate": contender(tokens, False)}


def input_gradients(kind: str, m: int, n: int, k: int) -> dict[str, Contender]:
    def ours() -> Call:
        return linear(randn(m, n), [quantized(kind, n, k)], randn(m, k), transpose=raw.constant("transpose_weight"))

    def peer() -> Call:
        grad_y, grad_x = randn(m, n), randn(m, k)
        args = structs.conversion("out", quantized(kind, n, k), decoded.data_ptr(), "bf16")
        return in_turn(bound("dequantize", args), lambda: torch.mm(grad_y, decoded, out=grad_x))

    decoded = randn(n, k)
    makers: dict[str, Callable[[], Call]] = {"mixprec": ours, "dequantize and cuBLAS": peer}
    return {who: Contender(make, stored_bytes(kind, n, k) + 2 * m * (n + k)) for who, make in makers.items()}


def transposed() -> Cases:
    for kind, (n, k), m in itertools.product(("nf4 nested", "fp8_block"), WEIGHTS[:3], (16, 128, 512, 2048, 4096)):
        yield f"transposed {kind} M={m} N={n} K={k}", input_gradients(kind, m, n, k)
