"""mixprec as torch operators, with autograd and autocast, for eager mode, `torch.compile` and CUDA graphs.

Importing this registers `torch.ops.mixprec.*`. Every call runs on the current stream.
"""

from typing import Any

from torch import nn

from . import _layers
from ._attention import scaled_dot_product_attention
from ._causal import causal_dot_product
from ._gates import gated_activation
from ._linear import QuantizedLinear
from ._loss import cross_entropy
from ._norms import add_rms_norm, rms_norm
from ._rotary import rope
from ._softmax import scaled_softmax

__all__ = [
    "QuantizedLinear",
    "add_rms_norm",
    "causal_dot_product",
    "cross_entropy",
    "gated_activation",
    "rms_norm",
    "rope",
    "scaled_dot_product_attention",
    "scaled_softmax",
    "use_for_4bit",
    "use_for_attention",
    "use_for_norms",
    "use_for_training",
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
    """Runs a transformers model's RMSNorm layers on mixprec."""
    _layers.adopt_norms(model)


def use_for_training(model: nn.Module) -> None:
    """Runs a Llama-style model's attention, norms, gates, rotations, loss and any 4-bit layers on mixprec.

    If peft came first, each 4-bit layer also takes in its LoRA adapter, which is faster.
    """
    use_for_norms(model)
    use_for_attention(model)
    _layers.adopt_gates_rotations_and_loss(model)
    if any(type(parameter).__name__ == "Params4bit" for parameter in model.parameters()):
        use_for_4bit(model)
        if any(hasattr(layer, "lora_A") for layer in model.modules()):
            from ._lora import adopt

            adopt(model)
