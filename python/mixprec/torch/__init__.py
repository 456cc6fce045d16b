"""mixprec as torch operators, with autograd and autocast, for eager mode, `torch.compile` and CUDA graphs.

Importing this registers `torch.ops.mixprec.*`. Every call runs on the current stream.
"""

from typing import Any

from torch import nn

from . import _norms
from ._attention import scaled_dot_product_attention
from ._causal import causal_dot_product
from ._linear import QuantizedLinear

__all__ = [
    "QuantizedLinear",
    "causal_dot_product",
    "scaled_dot_product_attention",
    "use_for_4bit",
    "use_for_attention",
    "use_for_norms",
]


def use_for_attention(model: Any) -> None:
    """Runs a transformers model's attention on mixprec."""
    from ._transformers import NAME

    model.set_attn_implementation(NAME)


def use_for_4bit(model: nn.Module, *, quantize_x: bool = False) -> None:
    """Runs a model's bitsandbytes 4-bit layers on mixprec, over the same parameters. peft may come before or after.

    `quantize_x` is `QuantizedLinear`'s.
    """
    from ._bitsandbytes import adopt

    adopt(model, quantize_x)


def use_for_norms(model: nn.Module) -> None:
    """Runs a transformers model's RMSNorm layers on mixprec in eager inference. Training and compiling keep torch's."""
    _norms.adopt(model)
