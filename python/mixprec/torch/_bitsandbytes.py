"""bitsandbytes' 4-bit layers, with mixprec's matmul."""

from functools import cache
from typing import Any

import bitsandbytes
import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from .._library import InvalidArgument
from .._weights import describe
from ._dispatch import is_plain
from ._layouts import layout_of
from ._linear import linear, multiply

_PLANES = ("data", "scales", "nested_scales", "nested_code", "nested_offset")


@cache
def _layout(kind: str, shape: tuple[int, int], blocksize: int, nested_blocksize: int) -> str:
    descriptor = describe(kind, shape, blocksize=blocksize, nested_blocksize=nested_blocksize)
    return layout_of(
        descriptor, {name: (index, 0) for index, name in enumerate(_PLANES[: 5 if nested_blocksize else 2])}
    )


def _layout_of(state: Any) -> str:
    return _layout(state.quant_type, state.shape, state.blocksize, state.state2.blocksize if state.nested else 0)


class Linear4bit(bitsandbytes.nn.Linear4bit):
    """Only the forward pass differs, so saving, moving and peft's merging work as before."""

    compute_type_is_set: bool
    quantize_x: bool
    # For `torch.compile`, which cannot make one.
    _last_layout: str

    def planes(self) -> tuple[list[Tensor], str]:
        """The weight's buffers, and their layout."""
        weight = self.weight
        if getattr(weight, "quant_state", None) is None:
            # FSDP replaces the parameter.
            bitsandbytes.nn.modules.fix_4bit_weight_quant_state_from_module(self)
            weight = self.weight
        state = weight.quant_state
        scales = (
            [state.absmax, state.state2.absmax, state.state2.code, state.offset] if state.nested else [state.absmax]
        )
        return [weight, *scales], self._last_layout if is_compiling() else _layout_of(state)

    def forward(self, x: Tensor) -> Any:
        given, bias, (buffers, layout) = x.dtype, self.bias, self.planes()
        if not self.compute_type_is_set:
            self.set_compute_type(x)
            self.compute_type_is_set = True
        if self.compute_dtype not in (None, given):
            x = x.to(self.compute_dtype)
        if is_plain(x, bias):
            # Each look at a Params4bit would otherwise go through Python.
            with torch._C.DisableTorchFunctionSubclass():
                y = multiply(x, buffers, layout, bias, self.quantize_x)
        else:
            y = linear(x, [buffers[0].data, *buffers[1:]], layout, bias, False)
        return y if y.dtype == given else y.to(given)


def _unpack(layer: Any) -> None:
    """Undoes the layout that the layer took on for its own CPU kernel, whose scales are transposed and never nested.

    Saving restores the codes. It would also nest the scales again, in bf16, and so change the weight.
    """
    state = layer.weight.quant_state
    absmax = state.absmax.T.flatten().float()
    layer.state_dict()
    state.absmax, state.nested, state.offset, state.state2 = absmax, False, None, None


def adopt(model: nn.Module, quantize_x: bool) -> None:
    known = (bitsandbytes.nn.Linear4bit, bitsandbytes.nn.LinearNF4, bitsandbytes.nn.LinearFP4, Linear4bit)
    layers: list[Any] = [module for module in model.modules() if type(module) in known]
    if not layers or any(getattr(layer.weight, "quant_state", None) is None for layer in layers):
        raise InvalidArgument("the model must have 4-bit layers, and they must be quantized already")
    for layer in layers:
        if getattr(layer.weight.quant_state, "packing_format_for_cpu", False):
            _unpack(layer)
        layer.__class__, layer._last_layout = Linear4bit, _layout_of(layer.weight.quant_state)
        layer.quantize_x = quantize_x
        # accelerate's hooks keep the method that they wrap.
        if hasattr(layer, "_old_forward"):
            layer._old_forward = Linear4bit.forward.__get__(layer)
        if getattr(vars(layer).get("forward"), "__self__", None) is layer:
            del vars(layer)["forward"]
