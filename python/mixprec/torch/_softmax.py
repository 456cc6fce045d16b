"""The softmax of scaled attention scores."""

from typing import Any

import torch
from torch import Tensor

from .. import _operations
from ._dispatch import empty_like, with_adjacent_columns


def _with_heads(scores: Tensor) -> Tensor:
    return scores.contiguous()[(None,) * (4 - scores.dim())]


@torch.library.custom_op("mixprec::scaled_softmax", mutates_args=())
def _forward(x: Tensor, mask: Tensor | None, scale: float, causal: bool) -> Tensor:
    y = empty_like(x)
    if mask is not None:
        mask = with_adjacent_columns(mask.view(torch.uint8) if mask.dtype == torch.bool else mask)
    _operations.scaled_softmax(_with_heads(x), y=_with_heads(y), mask=mask, scale=scale, causal=causal)
    return y


@torch.library.custom_op("mixprec::scaled_softmax_backward", mutates_args=())
def _backward(grad_y: Tensor, y: Tensor, scale: float, causal: bool) -> Tensor:
    grad_x = empty_like(y)
    _operations.scaled_softmax_backward(
        _with_heads(y), _with_heads(grad_y), grad_x=_with_heads(grad_x), scale=scale, causal=causal
    )
    return grad_x


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(output)
    ctx.options = inputs[2:]


_forward.register_fake(lambda x, *_: empty_like(x))
_backward.register_fake(lambda grad_y, y, *_: empty_like(y))
_forward.register_autograd(
    lambda ctx, grad: (_backward(grad, *ctx.saved_tensors, *ctx.options), *[None] * 3), setup_context=_remember
)


def scaled_softmax(x: Tensor, mask: Tensor | None = None, scale: float = 1.0, *, causal: bool = False) -> Tensor:
    """`softmax(scale * x)` along the keys of `x[batch, heads, queries, keys]`, whose first axes may be missing.

    As in Megatron, a true or a 1 in `mask` hides a key by making its score -10000. `causal` gives exact zeros after a
    query's own key, with the last query lined up with the last key.
    """
    y: Tensor = _forward(x, mask, scale, causal)
    return y
