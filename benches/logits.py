"""The GPU cases for sampling, routing, the elementwise operation, cross-entropy and softmax."""

from functools import partial
from typing import Any

import torch
from torch.nn import functional

import mixprec
from operands import DTYPES, Cases, randn, with_operands
from timing import Contender, streaming

VOCAB = 151936


def calling(function: Any, operands: Any, moved: float) -> Contender:
    """`operands` makes the function's keyword arguments."""
    return Contender(lambda: partial(function, **operands()), moved)


def sampler(rows: int, dtype: str, settings: dict[str, Any]) -> dict[str, Any]:
    given = {name: torch.full((rows,), value, device="cuda") for name, value in settings.items()}
    if "top_k" in given:
        given["top_k"] = given["top_k"].int()
    if "repetition_penalty" in given:
        given["counts"] = (torch.rand(rows, VOCAB, device="cuda") < 0.01).int()
    seeds = torch.arange(rows, device="cuda").view(torch.uint64)
    return {"logits": 3 * randn(rows, VOCAB, dtype=dtype), "seeds": seeds, **given}


def sampling() -> Cases:
    both = {"temperature": 0.7, "top_k": 50, "top_p": 0.9}
    kinds: list[tuple[str, str, dict[str, Any]]] = [
        ("top-k, top-p", "bf16", both),
        ("top-k, top-p", "f32", both),
        ("top-k, top-p, penalty", "bf16", both | {"repetition_penalty": 1.1}),
        ("top-p", "bf16", {"temperature": 0.7, "top_p": 0.9}),
        ("temperature", "bf16", {"temperature": 0.7}),
        ("greedy", "bf16", {"temperature": 0.0}),
    ]
    for rows in (1, 256):
        for name, dtype, settings in kinds:
            size = rows * VOCAB * DTYPES[dtype].itemsize
            # A single row's operands are rotated as if they were larger, which keeps their number small.
            ours = calling(mixprec.sample, partial(sampler, rows, dtype, settings), max(size, 1 << 24))
            yield (
                f"{name} {dtype} rows={rows}",
                {"mixprec": ours} | ({"streaming": streaming(size)} if rows > 1 else {}),
            )
        logits, size = partial(lambda rows: (randn(rows, VOCAB),), rows), max(2 * rows * VOCAB, 1 << 24)
        finders = {"mixprec": partial(mixprec.top_k, k=20), "torch": partial(torch.topk, k=20)}
        yield f"top 20 bf16 rows={rows}", {who: with_operands(find, logits, size) for who, find in finders.items()}


def router(tokens: int, experts: int, sorts: bool, options: dict[str, Any]) -> dict[str, Any]:
    shapes = {"row_ends": (experts,), "row_tokens": (tokens, 8), "pair_rows": (tokens, 8)} if sorts else {}
    maps = {name: torch.empty(shape, device="cuda", dtype=torch.int32) for name, shape in shapes.items()}
    bias = {"selection_bias": 0.1 * randn(experts, dtype="f32")} if options else {}
    return {"logits": randn(tokens, experts, dtype="f32"), "k": 8, "renormalize": True, **maps, **bias, **options}


def routing() -> Cases:
    def apart(**operands: Any) -> object:
        return mixprec.expert_sort(mixprec.route(**operands)[0], experts=operands["logits"].shape[1])

    deepseek = {"scoring": "sigmoid", "groups": 8, "top_groups": 4, "scale": 2.5}
    for model, experts, options in (("Qwen3-30B-A3B", 128, {}), ("DeepSeek-V3", 256, deepseek)):
        for tokens in (1, 16, 4096):
            ways = {
                "with the sort": (mixprec.route, True),
                "two calls": (apart, False),
                "no sort": (mixprec.route, False),
            }
            yield (
                f"route {model} tokens={tokens}",
                {
                    who: calling(function, partial(router, tokens, experts, sorts, options), 1 << 24)
                    for who, (function, sorts) in ways.items()
                },
            )


def elementwise() -> Cases:
    shape = 16384, 4096
    moved = 6 * shape[0] * shape[1]
    kinds: list[tuple[str, str, Any]] = [("add", "addend", None), ("sigmoid times", "factor", "sigmoid")]
    for name, other, activation in kinds:
        operands = partial(lambda other: {"x": randn(*shape), other: randn(*shape)}, other)
        ours = calling(partial(mixprec.elementwise, activation=activation), operands, moved)
        yield name, {"mixprec": ours, "streaming": streaming(moved)}


def cross_entropy() -> Cases:
    def ours(logits: Any, labels: Any, soft_cap: float) -> object:
        loss = torch.empty(1, device="cuda")
        return mixprec.cross_entropy(logits, labels, loss=loss, mean=True, grad_logits=logits, soft_cap=soft_cap)

    def stock(logits: Any, labels: Any) -> object:
        return torch.autograd.grad(functional.cross_entropy(logits.requires_grad_(), labels), logits)

    def operands(rows: int, vocab: int, dtype: str) -> tuple[Any, Any]:
        return randn(rows, vocab, dtype=dtype), torch.randint(vocab, (rows,), device="cuda")

    shapes = [(8192, 32000, "bf16", 0), (4096, 50257, "bf16", 0), (2048, 128256, "bf16", 0), (2048, VOCAB, "bf16", 0)]
    for rows, vocab, dtype, cap in [
        *shapes,
        (1024, 128256, "f32", 0),
        (1024, 262144, "bf16", 0),
        (1024, 256000, "bf16", 30),
    ]:
        made, moved = partial(operands, rows, vocab, dtype), 2 * rows * vocab * DTYPES[dtype].itemsize
        contenders = {"mixprec": with_operands(partial(ours, soft_cap=cap), made, moved), "streaming": streaming(moved)}
        peer = {} if cap else {"torch": with_operands(stock, made, moved)}
        yield f"{rows} x {vocab} {dtype} soft_cap={cap}", contenders | peer


def softmax() -> Cases:
    def scores(shape: tuple[int, ...], names: list[str], masked: bool) -> dict[str, Any]:
        mask = {"mask": (torch.rand(shape[0], 1, *shape[2:], device="cuda") < 0.1).byte()} if masked else {}
        return {name: randn(*shape) for name in names} | mask

    def backward(**operands: Any) -> object:
        return mixprec.scaled_softmax_backward(**operands, grad_x=operands["grad_y"])

    for shape in ((16, 32, 512, 512), (1, 32, 2048, 2048), (1, 2, 8192, 8192)):
        size = 2 * torch.Size(shape).numel()
        # Under a causal mask, half of each input is read.
        kinds: list[tuple[str, Any, list[str], float]] = [
            ("masked", mixprec.scaled_softmax, ["x"], 2 + 0.5 / shape[1]),
            ("causal", partial(mixprec.scaled_softmax, causal=True), ["x"], 1.5),
            ("backward", backward, ["y", "grad_y"], 3),
            ("causal backward", partial(backward, causal=True), ["y", "grad_y"], 2),
        ]
        for name, function, inputs, passes in kinds:
            ours = calling(
                partial(function, scale=0.125), partial(scores, shape, inputs, name == "masked"), passes * size
            )
            yield f"{name} {' x '.join(map(str, shape))}", {"mixprec": ours, "streaming": streaming(ours.moved)}
