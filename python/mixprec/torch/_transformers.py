"""Registers an attention implementation with transformers."""

from typing import Any

from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations import sdpa_attention
from transformers.masking_utils import sdpa_mask

from .._library import Unsupported
from ._attention import scaled_dot_product_attention

NAME = "mixprec"


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """It takes the masks of "sdpa", which leaves out one that is only causal."""
    for option in ("softcap", "s_aux"):
        if others.get(option) is not None:
            raise Unsupported(f"this model's attention has `{option}`, which mixprec.torch lacks")
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    causal = True if causal and attention_mask is None and query.shape[2] > 1 else False  # noqa: SIM210 (no SymBool)
    if (bias := others.get("position_bias")) is not None:
        attention_mask, causal = (
            sdpa_attention.create_position_bias_mask(bias, attention_mask, causal, query, key),
            False,
        )
    out = scaled_dot_product_attention(
        query, key, value, attention_mask, dropout, causal, scale=scaling, enable_gqa=True
    )
    return out.transpose(1, 2).contiguous(), None


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, sdpa_mask)
