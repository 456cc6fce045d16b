"""Cross-entropy, with no f32 copy of the logits and no stored probabilities."""

from typing import Any, Literal

import torch
from torch import Tensor

from .. import _operations
from .._library import InvalidArgument
from ._dispatch import empty_like, in_rows

_REDUCTIONS = ("none", "mean", "sum")


def _empty_loss(logits: Tensor, labels: Tensor, reduction: str, *_: object) -> Tensor:
    return logits.new_empty(labels.shape if reduction == "none" else (), dtype=torch.float32)


def _run(logits: Tensor, labels: Tensor, reduction: str, **options: Any) -> Tensor:
    loss = _empty_loss(logits, labels, reduction)
    options |= {"losses": loss} if reduction == "none" else {"loss": loss, "mean": reduction == "mean"}
    _operations.cross_entropy(in_rows(logits), labels.contiguous(), **options)
    return loss


@torch.library.custom_op("mixprec::cross_entropy", mutates_args=())
def _forward(
    logits: Tensor, labels: Tensor, reduction: str, ignore_index: int, label_smoothing: float, soft_cap: float
) -> Tensor:
    return _run(
        logits, labels, reduction, ignore_index=ignore_index, label_smoothing=label_smoothing, soft_cap=soft_cap
    )


@torch.library.custom_op("mixprec::cross_entropy_backward", mutates_args=())
def _backward(
    grad_loss: Tensor,
    logits: Tensor,
    labels: Tensor,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
    soft_cap: float,
) -> Tensor:
    """Made here rather than with the loss, so that it is rounded after a loss scale has multiplied it."""
    grad_logits = empty_like(logits)
    options = {"ignore_index": ignore_index, "label_smoothing": label_smoothing, "soft_cap": soft_cap}
    _run(logits, labels, reduction, grad_logits=grad_logits, grad_loss=grad_loss.reshape(-1), **options)
    return grad_logits


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:]


_forward.register_fake(_empty_loss)
_backward.register_fake(lambda grad_loss, logits, *_: empty_like(logits))
_forward.register_autograd(
    lambda ctx, grad: (_backward(grad, *ctx.saved_tensors, *ctx.options), *[None] * 5), setup_context=_remember
)


def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    *,
    reduction: Literal["none", "mean", "sum"] = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    soft_cap: float = 0.0,
) -> Tensor:
    """torch's, in f32, for class labels and with the classes along the last axis of the logits.

    A label outside the classes is ignored too, and the mean of no rows is 0. A `soft_cap` other than 0 first makes each
    logit `soft_cap * tanh(logit / soft_cap)`.
    """
    if reduction not in _REDUCTIONS:
        raise InvalidArgument(f"reduction is {reduction!r}; it must be one of {', '.join(_REDUCTIONS)}")
    loss: Tensor = _forward(logits, labels, reduction, ignore_index, label_smoothing, soft_cap)
    return loss
