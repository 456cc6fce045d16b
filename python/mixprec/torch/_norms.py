"""RMSNorm, alone or after adding a residual."""

from typing import Any

import torch
from torch import Tensor

from .. import _operations
from ._dispatch import empty_like, in_rows, is_plain


def _options(weight: Tensor | None, eps: float, weight_offset: float) -> dict[str, Any]:
    return {"weight": None if weight is None else weight.contiguous(), "eps": eps, "weight_offset": weight_offset}


def _normalize(x: Tensor, weight: Tensor | None, eps: float, weight_offset: float) -> Tensor:
    y: Tensor = _operations.rms_norm(in_rows(x), **_options(weight, eps, weight_offset))
    return y


def _add_and_normalize(
    x: Tensor, residual: Tensor, weight: Tensor | None, eps: float, weight_offset: float
) -> tuple[Tensor, Tensor]:
    return _operations.add_rms_norm(in_rows(x), in_rows(residual), **_options(weight, eps, weight_offset))


_norm = torch.library.custom_op("mixprec::rms_norm", _normalize, mutates_args=())
_add_norm = torch.library.custom_op("mixprec::add_rms_norm", _add_and_normalize, mutates_args=())


def _empty_gradients(
    x: Tensor, grad_y: Tensor, grad_sum: Tensor | None, weight: Tensor | None, wants_weight: bool, *_: object
) -> list[Tensor]:
    """x's; the residual's, if it has a type of its own; and the weight's, if it is wanted."""
    grads = [empty_like(grad_y), *([empty_like(x)] if x.dtype != grad_y.dtype else [])]
    return [*grads, empty_like(weight)] if weight is not None and wants_weight else grads


@torch.library.custom_op("mixprec::rms_norm_backward", mutates_args=())
def _backward(
    x: Tensor,
    grad_y: Tensor,
    grad_sum: Tensor | None,
    weight: Tensor | None,
    wants_weight: bool,
    eps: float,
    weight_offset: float,
) -> list[Tensor]:
    """`x` is what was normalized: with a residual, the sum."""
    grads = _empty_gradients(x, grad_y, grad_sum, weight, wants_weight)
    _operations.add_rms_norm_backward(
        in_rows(x),
        in_rows(grad_y),
        grad_sum=None if grad_sum is None else in_rows(grad_sum),
        grad_x=grads[0],
        grad_residual=grads[1] if x.dtype != grad_y.dtype else None,
        grad_weight=grads[-1] if wants_weight else None,
        **_options(weight, eps, weight_offset),
    )
    return grads


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    *_, weight, eps, weight_offset = inputs
    ctx.save_for_backward(inputs[0] if isinstance(output, Tensor) else output[1], weight)
    ctx.options = weight is not None and weight.requires_grad, eps, weight_offset


def _gradients(ctx: Any, grad_y: Tensor, grad_sum: Tensor | None = None) -> tuple[Tensor | None, ...]:
    x, weight = ctx.saved_tensors
    grads = _backward(x, grad_y, grad_sum, weight, *ctx.options)
    grad_weight = grads.pop() if ctx.options[0] else None
    return *(grads if grad_sum is None else (grads[0], grads[-1])), grad_weight, None, None


_norm.register_fake(lambda x, *_: empty_like(x))
_add_norm.register_fake(lambda x, residual, *_: (empty_like(x), empty_like(residual)))
_backward.register_fake(_empty_gradients)
_norm.register_autograd(_gradients, setup_context=_remember)
_add_norm.register_autograd(_gradients, setup_context=_remember)


def rms_norm(x: Tensor, weight: Tensor | None = None, eps: float = 1e-6, *, weight_offset: float = 0.0) -> Tensor:
    """`x * rsqrt(mean(x**2) + eps) * (weight + weight_offset)` along the last axis, rounded once to x's type.

    The weight has that type, or beside 16 bits f32. An offset of 1 gives Gemma's norm.
    """
    return (_normalize if is_plain(x, weight) else _norm)(x, weight, eps, weight_offset)


def add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor | None = None, eps: float = 1e-6, *, weight_offset: float = 0.0
) -> tuple[Tensor, Tensor]:
    """`rms_norm(x + residual)` in x's type, and that sum in the residual's, which beside 16 bits may be f32."""
    add = _add_and_normalize if is_plain(x, residual, weight) else _add_norm
    return add(x, residual, weight, eps, weight_offset)
