"""The causal dot product of linear attention."""

from typing import Any

import torch
from torch import Tensor

from .. import _operations
from ._dispatch import register_autocast, with_adjacent_columns


@torch.library.custom_op("mixprec::causal_dot_product", mutates_args=())
def _forward(q: Tensor, k: Tensor, v: Tensor, in_f32: bool) -> Tensor:
    """`in_f32` gives an f32 result of 16-bit inputs."""
    out: Tensor = _operations.causal_dot_product(
        *map(with_adjacent_columns, (q, k, v)), out_dtype="f32" if in_f32 else None
    )
    return out


@torch.library.custom_op("mixprec::causal_dot_product_backward", mutates_args=())
def _backward(q: Tensor, k: Tensor, v: Tensor, grad_out: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return _operations.causal_dot_product_backward(*map(with_adjacent_columns, (q, k, v, grad_out)))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])


_forward.register_fake(lambda q, k, v, in_f32: v.new_empty(v.shape, dtype=torch.float32 if in_f32 else v.dtype))
_backward.register_fake(lambda *tensors: tuple(it.new_empty(it.shape) for it in tensors[:3]))
_forward.register_autograd(lambda ctx, grad: (*_backward(*ctx.saved_tensors, grad), None), setup_context=_remember)
register_autocast("causal_dot_product")


def causal_dot_product(Q: Tensor, K: Tensor, V: Tensor) -> Tensor:
    """fast-transformers' function of this name, on `[batch, heads, length, width]` tensors of any float type.

    The result has the widest of their types. Under autocast it is bf16, or else f32: long sequences overflow f16.
    """
    device, dtype = Q.device.type, torch.promote_types(torch.promote_types(Q.dtype, K.dtype), V.dtype)
    out: Tensor
    if torch.is_autocast_enabled(device) and dtype != torch.float64:
        out = _forward(Q, K, V, torch.get_autocast_dtype(device) == torch.float16)
    else:
        out = _forward(Q.to(dtype), K.to(dtype), V.to(dtype), False)
    return out
