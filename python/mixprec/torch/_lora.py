"""peft's LoRA over a 4-bit layer as one autograd node, whose GEMMs add the adapter's terms in their epilogues."""

from typing import Any

import torch
from peft.tuners.lora import bnb
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from .. import _operations
from .._weights import Weight
from ._bitsandbytes import Linear4bit
from ._dispatch import is_unobserved
from ._layers import replace_forward
from ._layouts import weight_of


def _weight(ctx: Any) -> Weight:
    # Each look at a Params4bit would otherwise go through Python.
    with torch._C.DisableTorchFunctionSubclass():
        return weight_of(*ctx.planes)


class _Adapted(torch.autograd.Function):
    """`x W^T + bias + scale * (dropped A^T) B^T`, in x's type. `dropped` is x after dropout, or None for x itself."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, dropped: Tensor | None, a: Tensor, b: Tensor, scale: float, base: Any) -> Tensor:
        ctx.scale, ctx.planes = scale, base.planes()
        y: Tensor = _operations.matmul(x, _weight(ctx), bias=base.bias)
        inputs, a, b = (x if dropped is None else dropped).flatten(0, -2), a.to(x.dtype), b.to(x.dtype)
        low_rank = inputs.mm(a.T)
        y.flatten(0, -2).addmm_(low_rank, b.T, alpha=scale)
        ctx.save_for_backward(inputs, low_rank, a, b)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        inputs, low_rank, a, b = ctx.saved_tensors
        wants_x, wants_dropped, wants_a, wants_b, *_ = ctx.needs_input_grad
        grad_y = grad_y.contiguous()
        grad_x = _operations.transposed_matmul(grad_y, _weight(ctx)) if wants_x else None
        rows = grad_y.flatten(0, -2)
        grad_low_rank = rows.mm(b).mul_(ctx.scale)
        if grad_x is not None and not wants_dropped:
            grad_x.flatten(0, -2).addmm_(grad_low_rank, a)
        grad_dropped = grad_low_rank.mm(a).unflatten(0, grad_y.shape[:-1]) if wants_dropped else None
        grad_a = grad_low_rank.T.mm(inputs) if wants_a else None
        grad_b = rows.T.mm(low_rank).mul_(ctx.scale) if wants_b else None
        return grad_x, grad_dropped, grad_a, grad_b, None, None


def _is_bare(layer: nn.Module, kind: type) -> bool:
    """Whether calling it would only run `kind.forward`."""
    hooks = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks
    return type(layer) is kind and not hooks and "forward" not in vars(layer)


def _only_adapter(layer: Any) -> str | None:
    """The one that is active, if it is plain LoRA and is not merged."""
    names = layer.active_adapters
    if len(names) != 1 or layer.disable_adapters or layer.merged or layer.lora_variant:
        return None
    return names[0] if names[0] in layer.lora_A else None


def _can_fuse(x: Tensor, base: Any, a: Any, b: Any) -> bool:
    """Whether peft would only call these three, and all would multiply in x's type."""
    if not (_is_bare(base, Linear4bit) and _is_bare(a, nn.Linear) and _is_bare(b, nn.Linear)):
        return False
    if b.bias is not None or (base.bias is not None and base.bias.requires_grad) or x.dim() < 2:
        return False
    device = x.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else a.weight.dtype
    return bool(x.dtype == dtype == base.compute_dtype)


def _forward(layer: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    name = _only_adapter(layer) if is_unobserved(x) and torch.is_grad_enabled() and not (args or kwargs) else None
    if name is not None:
        base, a, b, dropout = layer.base_layer, layer.lora_A[name], layer.lora_B[name], layer.lora_dropout[name]
        if _can_fuse(x, base, a, b):
            x = x.contiguous()
            dropped = None if type(dropout) is nn.Identity else dropout(x)
            return _Adapted.apply(x, dropped, a.weight, b.weight, layer.scaling[name], base)
    return type(layer).forward(layer, x, *args, **kwargs)


def adopt(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is bnb.Linear4bit:
            replace_forward(layer, _forward)
