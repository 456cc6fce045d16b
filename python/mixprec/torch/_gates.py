"""The gated activations of feed-forward layers."""

from typing import Any

import torch
from torch import Tensor

from .. import _abi, _operations
from ._dispatch import empty_like, in_rows, is_plain


def _options(activation: str, alpha: float, limit: float, offset: float) -> dict[str, Any]:
    return {"activation": activation, "alpha": alpha, "limit": limit, "offset": offset}


def _activate(gate: Tensor, up: Tensor | None, activation: str, alpha: float, limit: float, offset: float) -> Tensor:
    """With no `up`, the two are interleaved in `gate`."""
    options = _options(activation, alpha, limit, offset)
    out: Tensor
    if up is None:
        out = _operations.interleaved_gate(in_rows(gate), **options)
    else:
        out = _operations.general_gate(in_rows(gate), up=in_rows(up), **options)
    return out


_forward = torch.library.custom_op("mixprec::gate", _activate, mutates_args=())


@torch.library.custom_op("mixprec::gate_backward", mutates_args=())
def _backward(
    grad_out: Tensor, gate: Tensor, up: Tensor | None, activation: str, alpha: float, limit: float, offset: float
) -> list[Tensor]:
    options = _options(activation, alpha, limit, offset)
    if up is None:
        return [_operations.interleaved_gate_backward(in_rows(gate), in_rows(grad_out), **options)]
    grad_up = empty_like(up)
    options |= {"up": in_rows(up), "grad_up": grad_up}
    return [_operations.general_gate_backward(in_rows(gate), in_rows(grad_out), **options), grad_up]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:]


def _gradients(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    grads = _backward(grad_out, *ctx.saved_tensors, *ctx.options)
    return *grads, *[None] * (6 - len(grads))


_forward.register_fake(lambda gate, up, *_: empty_like(gate[..., 1::2] if up is None else gate))
_backward.register_fake(lambda grad_out, gate, up, *_: [empty_like(it) for it in (gate, up) if it is not None])
_forward.register_autograd(_gradients, setup_context=_remember)


def gated_activation(
    gate: Tensor,
    up: Tensor | None = None,
    activation: _abi.Activation = "silu",
    *,
    alpha: float = 0.0,
    limit: float = 0.0,
    offset: float = 0.0,
) -> Tensor:
    """`activation(min(gate, limit)) * (clamp(up, -limit, limit) + offset)`, rounded once. By default it is SwiGLU.

    With no `up`, each gate value in `gate` is followed by its up value. A limit of 0 is none, and an `alpha` other than
    0 makes SiLU `x * sigmoid(alpha * x)`. gpt-oss has `alpha=1.702, limit=7, offset=1`.
    """
    return (_activate if is_plain(gate, up) else _forward)(gate, up, activation, alpha, limit, offset)
