"""Softmax attention."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .. import _operations
from .._library import InvalidArgument, Unsupported
from ._dispatch import is_plain, register_autocast, with_adjacent_columns


def _empty_like(tensor: Tensor, width: int) -> Tensor:
    """With its heads and tokens in the order in which `tensor` has them."""
    batch, heads, length, _ = tensor.shape
    if tensor.stride(1) < tensor.stride(2):
        return tensor.new_empty_strided(
            (batch, heads, length, width), (length * heads * width, width, heads * width, 1)
        )
    return tensor.new_empty((batch, heads, length, width))


def _empty_results(q: Tensor, k: Tensor, v: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return _empty_like(q, v.shape[3]), q.new_empty(q.shape[:3], dtype=torch.float32)


def _empty_gradients(q: Tensor, k: Tensor, v: Tensor, *_: object) -> tuple[Tensor, Tensor, Tensor]:
    return _empty_like(q, q.shape[3]), _empty_like(k, k.shape[3]), _empty_like(v, v.shape[3])


def _options(
    mask: Tensor | None, causal: bool, scale: float | None, dropout: float, seed: Tensor | None
) -> dict[str, Any]:
    state = None if seed is None else seed.view(torch.uint64)
    return {"bias": mask, "causal": causal, "scale": scale, "dropout": dropout, "dropout_state": state}


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float | None) -> Tensor:
    """As in the C call, a causal mask lines the last query up with the last key."""
    out = _empty_like(q, v.shape[3])
    _operations.attention(*map(with_adjacent_columns, (q, k, v)), out=out, bias=mask, causal=causal, scale=scale)
    return out


attention = torch.library.custom_op("mixprec::attention", _attend, mutates_args=())


@torch.library.custom_op("mixprec::attention_forward", mutates_args=())
def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
    dropout: float,
    seed: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """For training: it also gives the log-sum-exp. `seed` is dropout's seed and offset, as two int64."""
    out, lse = _empty_results(q, k, v)
    options = _options(mask, causal, scale, dropout, seed)
    _operations.attention(*map(with_adjacent_columns, (q, k, v)), out=out, log_sum_exp=lse, **options)
    return out, lse


@torch.library.custom_op("mixprec::attention_backward", mutates_args=())
def _backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    grad_out: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
    dropout: float,
    seed: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    grad_q, grad_k, grad_v = _empty_gradients(q, k, v)
    q, k, v, grad_out = map(with_adjacent_columns, (q, k, v, grad_out))
    options = _options(mask, causal, scale, dropout, seed)
    _operations.attention_backward(q, k, v, out, lse, grad_out, grad_q=grad_q, grad_k=grad_k, grad_v=grad_v, **options)
    return grad_q, grad_k, grad_v


def _with_triangle(mask: Tensor | None, q: Tensor, k: Tensor, diagonal: int) -> Tensor:
    seen = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device).tril(diagonal)
    if mask is None:
        return seen
    return mask & seen if mask.dtype == torch.bool else mask.masked_fill(~seen, -torch.inf)


def _mask_gradient(ctx: Any, out: Tensor, lse: Tensor, grad_out: Tensor) -> Tensor:
    """dS itself, which the library never stores."""
    q, k, v, mask = ctx.saved_tensors[:4]
    causal, scale, dropout = ctx.options
    if dropout > 0:
        raise Unsupported("the operator has no gradient for a mask under dropout")
    k, v = (it.float().repeat_interleave(q.shape[1] // it.shape[1], 1) for it in (k, v))
    added = _with_triangle(mask, q, k, k.shape[2] - q.shape[2]) if causal else mask
    scores = q.float() @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale) + added
    probs = (scores - lse.masked_fill(lse == -torch.inf, torch.inf)[..., None]).exp()
    grads: Tensor = probs * (grad_out.float() @ v.mT - (grad_out.float() * out).sum(-1, keepdim=True))
    return grads.sum_to_size(mask.shape).to(mask.dtype)


def _gradients(ctx: Any, grad_out: Tensor, *_: object) -> tuple[Tensor | None, ...]:
    q, k, v, mask, seed, *results = ctx.saved_tensors
    out, lse = results or _forward(q, k, v, mask, *ctx.options, seed)
    grad_mask = _mask_gradient(ctx, out, lse, grad_out) if mask is not None and ctx.needs_input_grad[3] else None
    return *_backward(q, k, v, out, lse, grad_out, mask, *ctx.options, seed), grad_mask, *[None] * (4 if results else 2)


def _remember_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    """Without the log-sum-exp, the backward pass begins by running the forward pass again."""
    ctx.save_for_backward(*inputs[:4], None)
    ctx.options = (*inputs[4:], 0.0)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:4], inputs[7], *output)
    ctx.mark_non_differentiable(output[1])
    ctx.options = inputs[4:7]


attention.register_fake(lambda q, k, v, *_: _empty_like(q, v.shape[3]))
_forward.register_fake(_empty_results)
_backward.register_fake(_empty_gradients)
attention.register_autograd(_gradients, setup_context=_remember_inputs)
_forward.register_autograd(_gradients, setup_context=_remember)
register_autocast("attention")
register_autocast("attention_forward")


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

    Dropout takes its seed from torch's generator. torch's own kernels take a call that drops everything, or that has
    both dropout and a mask that wants a gradient.
    """
    is_mask_learned = attn_mask is not None and attn_mask.requires_grad and torch.is_grad_enabled()
    if dropout_p == 1 or (dropout_p > 0 and is_mask_learned):
        return functional.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    q_shape, k_shape = query.shape, key.shape
    if (
        len(q_shape) != 4
        or len(k_shape) != 4
        or k_shape[:3] != value.shape[:-1]
        or q_shape[0] != k_shape[0]
        or q_shape[1] < k_shape[1]
    ):
        return _reshaped(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    if not enable_gqa and k_shape[1] not in (1, q_shape[1]):
        raise InvalidArgument(f"query has {q_shape[1]} heads and key has {k_shape[1]}; that needs enable_gqa")
    # torch lines the first query up with the first key.
    queries, keys = q_shape[2], k_shape[2]
    if is_causal and queries < keys and attn_mask is None:
        key, value = key[:, :, :queries], value[:, :, :queries]
    elif is_causal and queries != keys:
        attn_mask, is_causal = _with_triangle(attn_mask, query, key, 0), False
    if dropout_p == 0 and is_plain(query, key, value, attn_mask):
        return _attend(query, key, value, attn_mask, is_causal, scale)
    out: Tensor
    is_trained = torch.is_grad_enabled() and (query.requires_grad or key.requires_grad or value.requires_grad)
    if dropout_p != 0 or is_trained or is_mask_learned:
        seed = torch.randint(1 << 62, (2,), device=query.device) if dropout_p != 0 else None
        out, _ = _forward(query, key, value, attn_mask, is_causal, scale, dropout_p, seed)
    else:
        out = attention(query, key, value, attn_mask, is_causal, scale)
    return out


def _reshaped(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    grouped: bool,
) -> Tensor:
    """For other ranks, and broadcast batches."""
    if min(q.dim(), k.dim(), v.dim()) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise InvalidArgument(
            f"query, key and value are {list(q.shape)}, {list(k.shape)} and {list(v.shape)}, which disagree"
        )
    if grouped:
        k, v = (it.repeat_interleave(q.shape[-3] // it.shape[-3], -3) for it in (k, v))
    leading = torch.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])

    def in_four_axes(tensor: Tensor) -> Tensor:
        return tensor.expand(*leading, *tensor.shape[-2:])[None, None].flatten(0, -4 if leading else 0)

    mask = None if mask is None else in_four_axes(torch.atleast_2d(mask))
    out = scaled_dot_product_attention(
        in_four_axes(q), in_four_axes(k), in_four_axes(v), mask, dropout, causal, scale=scale
    )
    return out.reshape(*leading, *out.shape[-2:])
