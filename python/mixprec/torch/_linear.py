"""The quantized linear layer."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import _abi, _operations, raw
from .._library import InvalidArgument, tag_name
from .._quantize import quantize
from .._weights import PLANES, Weight
from ._dispatch import is_plain, register_autocast
from ._layouts import layout_of, shape_of, weight_of


def multiply(x: Tensor, buffers: Sequence[Tensor], layout: str, bias: Tensor | None, quantize_x: bool) -> Tensor:
    y: Tensor = _operations.matmul(x.contiguous(), weight_of(buffers, layout), bias=bias, quantize_x=quantize_x)
    return y


linear = torch.library.custom_op("mixprec::linear", multiply, mutates_args=())


@linear.register_fake
def _(x: Tensor, buffers: Sequence[Tensor], layout: str, bias: Tensor | None, quantize_x: bool) -> Tensor:
    rows, cols = shape_of(layout)
    torch._check(x.shape[-1] == cols, lambda: f"x has {x.shape[-1]} columns; the weight has {cols}")
    return x.new_empty((*x.shape[:-1], rows))


@torch.library.custom_op("mixprec::linear_backward", mutates_args=())
def _transposed(grad_y: Tensor, buffers: Sequence[Tensor], layout: str) -> Tensor:
    grad_x: Tensor = _operations.transposed_matmul(grad_y.contiguous(), weight_of(buffers, layout))
    return grad_x


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1])
    ctx.layout, ctx.has_bias = inputs[2], inputs[3] is not None


def _backward(ctx: Any, grad_y: Tensor) -> tuple[Any, ...]:
    """The weight is frozen."""
    buffers = list(ctx.saved_tensors)
    grad_x = _transposed(grad_y, buffers, ctx.layout) if ctx.needs_input_grad[0] else None
    wants_bias = ctx.has_bias and ctx.needs_input_grad[3]
    grad_bias = grad_y.reshape(-1, grad_y.shape[-1]).sum(0, dtype=torch.float32) if wants_bias else None
    return grad_x, [None] * len(buffers), None, grad_bias, None


_transposed.register_fake(lambda grad_y, _, layout: grad_y.new_empty((*grad_y.shape[:-1], shape_of(layout)[1])))
linear.register_autograd(_backward, setup_context=_remember)
register_autocast("linear")


class QuantizedLinear(nn.Module):
    """`nn.Linear` with a frozen weight in any format. Gradients reach its input and its bias.

    >>> layer = QuantizedLinear.from_linear(dense, "nf4")
    >>> layer = QuantizedLinear(mixprec.Checkpoint(path)[name]).cuda().repack()

    `quantize_x` rounds the input to 8 bits where the format has an 8-bit product.
    """

    storage: Tensor
    bias: nn.Parameter | None

    def __init__(self, weight: Weight, bias: Tensor | None = None, *, quantize_x: bool = False) -> None:
        super().__init__()
        if len(weight.shape) != 2 or (bias is not None and tuple(bias.shape) != weight.shape[:1]):
            raise InvalidArgument(
                f"the weight is {list(weight.shape)}; it must be one matrix, with a bias for each row"
            )
        self.out_features, self.in_features = weight.shape
        self.quantize_x = quantize_x
        self._take(weight)
        is_trained = bias is not None and bias.requires_grad
        self.register_parameter("bias", None if bias is None else nn.Parameter(bias.detach().clone(), is_trained))

    @classmethod
    def from_linear(
        cls, layer: nn.Linear, format: _abi.Format, *, quantize_x: bool = False, **options: Any
    ) -> "QuantizedLinear":
        """`options` are `mixprec.quantize`'s."""
        return cls(quantize(layer.weight, format, **options), layer.bias, quantize_x=quantize_x)

    @property
    def weight(self) -> Weight:
        found = weight_of([self.storage], self.layout)
        return Weight(found.descriptor, self.storage.detach(), found._device, found._library)

    def repack(self) -> "QuantizedLinear":
        """Changes to the layout that multiplies fastest on its device. GGUF's and the integer formats need it."""
        self._take(self.weight.repack())
        return self

    def forward(self, x: Tensor) -> Tensor:
        bias = self.bias
        return (multiply if is_plain(x, bias) else linear)(x, [self.storage], self.layout, bias, self.quantize_x)

    def extra_repr(self) -> str:
        kind = tag_name("mxp_format", json.loads(self.layout)["format"])
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, format={kind}, bias={self.bias is not None}"

    def get_extra_state(self) -> Tensor:
        if json.loads(self.layout)["format"] == raw.constant("format_repacked"):
            raise InvalidArgument("a repacked weight belongs to its process; save the layer before `repack`")
        return torch.tensor(list(self.layout.encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        self.layout = bytes(state.tolist()).decode()
        self.out_features, self.in_features = shape_of(self.layout)

    def _take(self, weight: Weight) -> None:
        copy = weight.to(torch.device(weight.device))
        storage: Any = copy.owner
        addresses = {name: getattr(copy.descriptor, name) for name in PLANES}
        self.register_buffer("storage", storage)
        self.layout = layout_of(
            copy.descriptor, {name: (0, at - storage.data_ptr()) for name, at in addresses.items() if at}
        )
