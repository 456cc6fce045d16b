"""What the operators share: autocast, and the way round the dispatcher."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

_AUTOCAST = torch.library.Library("mixprec", "FRAGMENT")


def register_autocast(name: str) -> None:
    """Under autocast the operator's floating-point tensors take its type, as `linear`'s do. Those in lists stay."""
    operator = getattr(torch.ops.mixprec, name).default

    def kernel(device: str) -> Callable[..., Any]:
        def cast(value: Any) -> Any:
            is_cast = isinstance(value, Tensor) and value.is_floating_point() and value.dtype != torch.float64
            return value.to(torch.get_autocast_dtype(device)) if is_cast else value

        def run(*arguments: Any) -> Any:
            with torch._C._ExcludeDispatchKeyGuard(keys):
                return operator(*map(cast, arguments))

        return run

    keys = torch.DispatchKeySet(torch.DispatchKey.AutocastCPU).add(torch.DispatchKey.AutocastCUDA)
    _AUTOCAST.impl(name, kernel("cpu"), "AutocastCPU")
    _AUTOCAST.impl(name, kernel("cuda"), "AutocastCUDA")


def is_unobserved(first: Tensor) -> bool:
    """Whether no compiler, tracer, dispatch mode or tensor subclass needs to see the operator."""
    if is_compiling() or type(first) is not Tensor or first.is_meta:
        return False
    return not (torch._C._len_torch_dispatch_stack() or torch._C._is_tracing())


def is_plain(first: Tensor, *others: Tensor | None) -> bool:
    """Whether nothing needs to see the operator. A trip through the dispatcher takes longer than the launch itself."""
    if not is_unobserved(first) or torch._C._is_any_autocast_enabled():
        return False
    return not torch.is_grad_enabled() or not any(it is not None and it.requires_grad for it in (first, *others))


def with_adjacent_columns(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def in_rows(tensor: Tensor) -> Tensor:
    """With adjacent columns, and rows that one stride describes. Half of a wider tensor's columns needs no copy."""
    if tensor.is_contiguous():
        return tensor
    return with_adjacent_columns(tensor.reshape(-1, tensor.shape[-1])).view(tensor.shape)


def empty_like(tensor: Tensor) -> Tensor:
    """Contiguous, as the library's results are."""
    return tensor.new_empty(tensor.shape)
