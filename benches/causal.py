"""The GPU cases for the causal dot product. flash-linear-attention (fla) is timed too where it is installed."""

import importlib.util
from typing import Any

import torch

from mixprec import raw
from operands import DTYPES, Cases, bound, randn, with_operands, with_workspace
from timing import Call, Contender, streaming

SHAPES = [(8, 16, 4096, 64), (4, 16, 4096, 128), (1, 8, 32768, 64)]  # batch, heads, length, key and value width
Shape = tuple[int, int, int, int]


def tensor(shape: Shape, dtype: str = "bf16") -> Any:
    """Laid out [batch, length, heads, width], as fla has it."""
    return randn(shape[0], shape[2], shape[1], shape[3], dtype=dtype)


def series(names: str, shape: Shape, dtype: str) -> dict[str, object]:
    tensors = {name: tensor(shape, dtype) for name in names.split()}
    return tensors | {f"{name}_strides": value.transpose(1, 2).stride()[:3] for name, value in tensors.items()}


def moved(shape: Shape, dtype: str, backward: bool) -> int:
    return int((11 if backward else 4) * torch.Size(shape).numel() * DTYPES[dtype].itemsize)


def ours(shape: Shape, dtype: str, backward: bool, normalized: bool = False) -> Contender:
    def make() -> Call:
        sizes = dict(zip(("batch", "heads", "length", "key_dim", "value_dim"), (*shape, shape[3]), strict=True))
        options = {"dtype": raw.constant(f"dtype_{dtype}"), "normalized": normalized}
        args = raw.struct("causal_dot_product_args", **sizes, **options, **series("q k v out", shape, dtype))
        calls = [bound("causal_dot_product", with_workspace("causal_dot_product", args))]
        if backward:
            gradients = series("grad_out grad_q grad_k grad_v", shape, dtype)
            back = raw.struct("causal_dot_product_backward_args", forward=args, **gradients)
            calls.append(
                bound("causal_dot_product_backward", with_workspace("causal_dot_product_backward", back, args))
            )
        return lambda: [call() for call in calls]

    return Contender(make, moved(shape, dtype, backward))


def fla(kernel: str, shape: Shape, backward: bool) -> Contender:
    operator = getattr(importlib.import_module("fla.ops.linear_attn"), f"{kernel}_linear_attn")

    def run(q: Any, k: Any, v: Any, grad: Any) -> Any:
        out = operator(q, k, v, scale=1.0, normalize=False)[0]
        return torch.autograd.grad(out, (q, k, v), grad) if backward else out

    return with_operands(
        run,
        lambda: [tensor(shape).requires_grad_(backward and i < 3) for i in range(4)],
        moved(shape, "bf16", backward),
    )


def named(shape: Shape, backward: bool) -> str:
    return f"{'forward+backward' if backward else 'forward'} B={shape[0]} H={shape[1]} L={shape[2]} E=M={shape[3]}"


def causal() -> Cases:
    for shape in SHAPES:
        for backward in (False, True):
            contenders = {f"mixprec {dtype}": ours(shape, dtype, backward) for dtype in ("bf16", "f16", "f32")}
            if importlib.util.find_spec("fla") is not None:
                contenders |= {f"fla {kernel}": fla(kernel, shape, backward) for kernel in ("chunk", "fused_chunk")}
            yield (
                f"causal {named(shape, backward)}",
                contenders | {"streaming": streaming(moved(shape, "bf16", backward))},
            )


def causal_others() -> Cases:
    """Ten times the length, and the normalized form."""
    for batch, heads, length, width in SHAPES:
        shape, longer = (batch, heads, length, width), (batch, heads, 10 * length, width)
        yield (
            f"length {named(shape, False)}",
            {"mixprec": ours(shape, "bf16", False), "ten times": ours(longer, "bf16", False)},
        )
        for backward in (False, True):
            yield (
                f"normalized {named(shape, backward)}",
                {f"mixprec {dtype}": ours(shape, dtype, backward, True) for dtype in ("bf16", "f16")},
            )
