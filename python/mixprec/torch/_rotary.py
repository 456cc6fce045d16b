"""Rotary position embedding."""

from typing import Any

import torch
from torch import Tensor

from .. import _operations
from .._library import InvalidArgument
from ._dispatch import empty_like, in_rows, is_plain


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, inverse: bool) -> Tensor:
    out = x.clone(memory_format=torch.contiguous_format)
    cos, sin = (in_rows(table.expand(*x.shape[:-2], -1)) for table in (cos, sin))
    if cos.stride() != sin.stride():
        cos, sin = cos.contiguous(), sin.contiguous()
    _operations.rope(out, cos, sin, interleaved=interleaved, inverse=inverse, high_precision=True)
    return out


_forward = torch.library.custom_op("mixprec::rope", _rotate, mutates_args=())


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, cos, sin, interleaved, inverse = inputs
    ctx.save_for_backward(cos, sin)
    ctx.options = interleaved, not inverse


_forward.register_fake(lambda x, *_: empty_like(x))
_forward.register_autograd(
    lambda ctx, grad: (_forward(grad, *ctx.saved_tensors, *ctx.options), *[None] * 4), setup_context=_remember
)


def rope(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False) -> Tensor:
    """Rotates the first `width` values of each head of `x[..., heads, head_dim]`, rounding once.

    The tables broadcast to `[..., width / 2]`, and are constants of x's type or f32. Value i pairs with
    `i + width / 2`, or if `interleaved` 2i with 2i + 1.
    """
    if torch.is_grad_enabled() and (cos.requires_grad or sin.requires_grad):
        raise InvalidArgument("cos or sin requires a gradient; rope has one only for x")
    return (_rotate if is_plain(x) else _forward)(x, cos, sin, interleaved, False)
