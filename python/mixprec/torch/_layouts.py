"""A weight as an operator can take it: a list of tensors, and a string that says what they hold."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from .. import raw
from .._arrays import read, torch_library
from .._library import InvalidArgument
from .._weights import NUMBERS, Weight, attach

# By their buffers' addresses. They own nothing, so they keep no tensor alive.
_WEIGHTS: dict[tuple[object, ...], Weight] = {}
_MOST_WEIGHTS = 1 << 14


def layout_of(descriptor: Any, planes: Mapping[str, tuple[int, int]]) -> str:
    """`planes` has, for each pointer of the descriptor, its tensor's place in the list and a byte offset."""
    numbers = {name: value for name in NUMBERS if (value := getattr(descriptor, name))}
    return json.dumps(numbers | {"planes": planes}, separators=(",", ":"))


def shape_of(layout: str) -> tuple[int, int]:
    fields = json.loads(layout)
    return fields.get("rows", 0), fields.get("cols", 0)


def weight_of(buffers: Sequence[Tensor], layout: str) -> Weight:
    """It is valid while the caller holds the buffers."""
    key = (layout, *map(Tensor.data_ptr, buffers), *[buffer.nbytes for buffer in buffers])
    if (weight := _WEIGHTS.get(key)) is None:
        if len(_WEIGHTS) >= _MOST_WEIGHTS:
            _WEIGHTS.clear()
        weight = _WEIGHTS[key] = _checked(buffers, layout)
    return weight


def _checked(buffers: Sequence[Tensor], layout: str) -> Weight:
    fields = json.loads(layout)
    devices = {read(buffer)[1].device for buffer in buffers}
    if len(devices) != 1 or not all(buffer.is_contiguous() for buffer in buffers):
        raise InvalidArgument("a weight's buffers must be contiguous, and on one device")
    planes = {
        name: (buffers[index].data_ptr() + offset, buffers[index].nbytes - offset if offset >= 0 else 0)
        for name, (index, offset) in fields.pop("planes").items()
    }
    return Weight(attach(raw.struct("weight", **fields), planes, exactly=False), None, devices.pop(), torch_library())
