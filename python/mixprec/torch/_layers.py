"""Puts transformers' layers on mixprec. Only their forward passes change, and only in the model that is given."""

from collections.abc import Callable
from functools import cache, partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from .._library import InvalidArgument
from ._gates import gated_activation
from ._loss import cross_entropy
from ._norms import rms_norm
from ._rotary import rope

# Their norms multiply by the weight as it is, and their rotations pair a head's halves.
_FAMILIES = ("Llama", "Mistral", "Mixtral", "Phi3", "Qwen2", "Qwen2Moe", "Qwen3", "Qwen3Moe")
_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_ROTATION = "apply_rotary_pos_emb"


def _layers(model: nn.Module, kind: str) -> list[Any]:
    known = [family + kind for family in _FAMILIES]
    return [module for module in model.modules() if type(module).__name__ in known]


def replace_forward(layer: nn.Module, forward: Callable[..., Any]) -> None:
    # accelerate's hooks keep the method that they wrap.
    setattr(layer, "_old_forward" if hasattr(layer, "_old_forward") else "forward", partial(forward, layer))


def _norm(layer: Any, hidden_states: Tensor) -> Any:
    if hidden_states.dtype == layer.weight.dtype and hidden_states.dtype in _DTYPES:
        return rms_norm(hidden_states, layer.weight, layer.variance_epsilon)
    return type(layer).forward(layer, hidden_states)


def _feed_forward(layer: Any, x: Tensor) -> Any:
    gate, up = layer.gate_proj(x), layer.up_proj(x)
    dtype = torch.promote_types(gate.dtype, up.dtype)
    return layer.down_proj(gated_activation(gate.to(dtype), up.to(dtype)))


def _rotate(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """The heads come before the tokens, and the tables have each value twice."""
    cos, sin = (table[..., : table.shape[-1] // 2].float() for table in (cos, sin))
    q, k = (rope(x.transpose(1, 2), cos, sin).transpose(1, 2) for x in (q, k))
    return q, k


@cache
def _with_our_rotation(forward: FunctionType) -> FunctionType:
    """It finds the rotation among its globals, which other models share. So the same code gets a copy of those."""
    names = forward.__globals__ | {_ROTATION: _rotate}
    # Or `torch.compile` would look them up in the module of that name.
    del names["__name__"]
    copy = FunctionType(forward.__code__, names, None, forward.__defaults__, forward.__closure__)
    copy.__kwdefaults__ = forward.__kwdefaults__
    return copy


def _causal_loss(
    logits: Tensor,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: object,
) -> Tensor:
    if shift_labels is None:
        shift_labels = nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    rows = logits.reshape(-1, vocab_size), shift_labels.reshape(-1).to(logits.device)
    if num_items_in_batch is None:
        return cross_entropy(*rows, ignore_index=ignore_index)
    count = num_items_in_batch.to(logits.device) if isinstance(num_items_in_batch, Tensor) else num_items_in_batch
    return cross_entropy(*rows, ignore_index=ignore_index, reduction="sum") / count


def adopt_norms(model: nn.Module) -> None:
    layers = _layers(model, "RMSNorm")
    if not layers:
        raise InvalidArgument(f"the model has none of {', '.join(f'{family}RMSNorm' for family in _FAMILIES)}")
    for layer in layers:
        replace_forward(layer, _norm)


def adopt_gates_rotations_and_loss(model: nn.Module) -> None:
    for layer in _layers(model, "MLP"):
        if hasattr(layer, "gate_proj") and layer.config.hidden_act == "silu":
            replace_forward(layer, _feed_forward)
    for layer in _layers(model, "Attention"):
        replace_forward(layer, _with_our_rotation(type(layer).forward))
    for head in _layers(model, "ForCausalLM"):
        head.loss_function = _causal_loss
