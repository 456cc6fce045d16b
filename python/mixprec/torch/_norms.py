"""transformers' RMSNorm layers, each as one call instead of torch's eight."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .. import _operations
from .._library import InvalidArgument
from ._dispatch import is_plain

# Those that multiply by their weight as it is. Gemma's add 1 to it, and others have gates.
_FAMILIES = ("Llama", "Mistral", "Mixtral", "Phi3", "Qwen2", "Qwen2Moe", "Qwen3", "Qwen3Moe")
_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def _forward(layer: Any, hidden_states: Tensor) -> Any:
    x, weight = hidden_states, layer.weight
    if is_plain(x, weight) and x.dtype == weight.dtype and x.dtype in _DTYPES:
        return _operations.rms_norm(x.contiguous(), weight=weight, eps=layer.variance_epsilon)
    return type(layer).forward(layer, x)


def adopt(model: nn.Module) -> None:
    known = [f"{family}RMSNorm" for family in _FAMILIES]
    layers = [module for module in model.modules() if type(module).__name__ in known]
    if not layers:
        raise InvalidArgument(f"the model has none of {', '.join(known)}")
    for layer in layers:
        # accelerate's hooks keep the method that they wrap.
        setattr(layer, "_old_forward" if hasattr(layer, "_old_forward") else "forward", partial(_forward, layer))
