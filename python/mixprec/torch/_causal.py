"""The causal dot product of linear attention."""

from typing import Any

import torch
from torch import Tensor

from .. import _operations
from ._dispatch import register_autocast, with_adjacent_columns


@torch.library.custom_op("mixprec::causal_dot_product", mutates_args=())
def _forward(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    out: Tensor = _operations.causal_dot_product(*map(with_adjacent_columns, (q, k, v)))
    return out


@torch.library.custom_op("mixprec::causal_dot_product_backward", mutates_args=())
def _backward(q: Tensor, k: Tensor, v: Tensor, grad_out: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return _operations.causal_dot_product_backward(*map(with_adjacent_columns, (q, k, v, grad_out)))


def _remember(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


_forward.register_fake(lambda q, k, v: v.new_empty(v.shape))
_backward.register_fake(lambda *tensors: tuple(it.new_empty(it.shape) for it in tensors[:3]))
_forward.register_autograd(lambda ctx, grad_out: _backward(*ctx.saved_tensors, grad_out), setup_context=_remember)
register_autocast("causal_dot_product")


def causal_dot_product(Q: Tensor, K: Tensor, V: Tensor) -> Tensor:
    """fast-transformers' function of this name, on `[batch, heads, length, width]` tensors of any float type.

    The result has autocast's type, or else the widest of theirs.
    """
    if not torch.is_autocast_enabled(Q.device.type) or torch.float64 in (Q.dtype, K.dtype, V.dtype):
        dtype = torch.promote_types(torch.promote_types(Q.dtype, K.dtype), V.dtype)
        Q, K, V = Q.to(dtype), K.to(dtype), V.to(dtype)
    out: Tensor = _forward(Q, K, V)
    return out
