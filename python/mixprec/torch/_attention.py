"""Softmax attention."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .. import _operations
from .._library import InvalidArgument
from ._dispatch import is_plain, register_autocast, with_adjacent_columns


def _empty_output(q: Tensor, *_: object) -> Tensor:
    """With its heads and tokens in the order in which q has them."""
    batch, heads, length, width = q.shape
    if q.stride(1) < q.stride(2):
        return q.new_empty_strided(q.shape, (length * heads * width, width, heads * width, 1))
    return q.new_empty(q.shape)


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float | None) -> Tensor:
    """As in the C call, a causal mask lines the last query up with the last key."""
    out = _empty_output(q)
    _operations.attention(*map(with_adjacent_columns, (q, k, v)), out=out, bias=mask, causal=causal, scale=scale)
    return out


attention = torch.library.custom_op("mixprec::attention", _attend, mutates_args=())


def _with_triangle(mask: Tensor | None, q: Tensor, k: Tensor, diagonal: int) -> Tensor:
    seen = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device).tril(diagonal)
    if mask is None:
        return seen
    return mask & seen if mask.dtype == torch.bool else mask.masked_fill(~seen, -torch.inf)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.causal, ctx.scale = inputs[4:]


def _backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    """The library has no backward pass, so torch's kernels run both passes again."""
    wanted = ctx.needs_input_grad[:4]
    with torch.enable_grad():
        inputs = [
            it.detach().requires_grad_() if is_wanted else it
            for it, is_wanted in zip(ctx.saved_tensors, wanted, strict=True)
        ]
        q, k, v, mask = inputs
        is_square = ctx.causal and mask is None and bool(q.shape[2] == k.shape[2])
        if ctx.causal and not is_square:
            mask = _with_triangle(mask, q, k, k.shape[2] - q.shape[2])
        if mask is not None:
            mask = torch.atleast_2d(mask if mask.dtype == torch.bool else mask.to(q.dtype))
        is_grouped = bool(q.shape[1] != k.shape[1])
        out = functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=is_square, scale=ctx.scale, enable_gqa=is_grouped
        )
        grads = iter(
            torch.autograd.grad(out, [it for it, is_wanted in zip(inputs, wanted, strict=True) if is_wanted], grad_out)
        )
    return *(next(grads) if is_wanted else None for is_wanted in wanted), None, None


attention.register_fake(_empty_output)
attention.register_autograd(_backward, setup_context=_remember)
register_autocast("attention")


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """torch's function of this name, in f32, f16 and bf16.

    torch's own kernels compute the gradients, and so also take a call with dropout, whose mask they must know.
    """
    if dropout_p > 0:
        return functional.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    q_shape, k_shape = query.shape, key.shape
    if (
        len(q_shape) != 4
        or len(k_shape) != 4
        or k_shape != value.shape
        or q_shape[0] != k_shape[0]
        or q_shape[1] < k_shape[1]
    ):
        return _reshaped(query, key, value, attn_mask, is_causal, scale, enable_gqa)
    if not enable_gqa and k_shape[1] not in (1, q_shape[1]):
        raise InvalidArgument(f"query has {q_shape[1]} heads and key has {k_shape[1]}; that needs enable_gqa")
    # torch lines the first query up with the first key.
    queries, keys = q_shape[2], k_shape[2]
    if is_causal and queries < keys and attn_mask is None:
        key, value = key[:, :, :queries], value[:, :, :queries]
    elif is_causal and queries != keys:
        attn_mask, is_causal = _with_triangle(attn_mask, query, key, 0), False
    run = _attend if is_plain(query, key, value, attn_mask) else attention
    return run(query, key, value, attn_mask, is_causal, scale)


def _reshaped(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float | None, grouped: bool
) -> Tensor:
    """For other ranks, broadcast batches, and values of another width."""
    if min(q.dim(), k.dim(), v.dim()) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise InvalidArgument(
            f"query, key and value are {list(q.shape)}, {list(k.shape)} and {list(v.shape)}, which disagree"
        )
    if grouped:
        k, v = (it.repeat_interleave(q.shape[-3] // it.shape[-3], -3) for it in (k, v))
    leading = torch.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    result, width = (*leading, q.shape[-2], v.shape[-1]), max(q.shape[-1], v.shape[-1])
    scale = q.shape[-1] ** -0.5 if scale is None else scale

    def in_four_axes(tensor: Tensor) -> Tensor:
        return tensor.expand(*leading, *tensor.shape[-2:])[None, None].flatten(0, -4 if leading else 0)

    # Zeros add nothing to a score, and those of the output are cut off.
    q, k, v = (
        in_four_axes(functional.pad(it, (0, width - it.shape[-1])) if it.shape[-1] < width else it) for it in (q, k, v)
    )
    mask = None if mask is None else in_four_axes(torch.atleast_2d(mask))
    return scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale)[..., : result[-1]].reshape(result)
