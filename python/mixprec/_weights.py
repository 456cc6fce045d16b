"""A weight's descriptor, with the memory that it describes."""

import ctypes
from collections.abc import Mapping, Sequence
from functools import lru_cache
from importlib import import_module
from math import prod
from typing import Any

from . import _abi, raw
from ._arrays import NUMPY, READERS, Array, Library, Reading, read, torch_library
from ._library import InvalidArgument, assign, tag, tag_name
from ._machine import CPU, Memory, device_name, own_stream, parse_device
from ._shapes import contiguous_strides

PLANES = [name for name, kind in _abi.STRUCTS["mxp_weight"] if kind is ctypes.c_void_p]
NUMBERS = [name for name, _ in _abi.STRUCTS["mxp_weight"][1:] if name not in PLANES]
_TABLE_BYTES = 256 * 4
_Descriptor = raw.struct_type("weight")
_SIZE = ctypes.sizeof(_Descriptor)


def describe(format: str, shape: Sequence[int], **fields: Any) -> Any:
    """A descriptor with no buffers. A field that is None stays unset, and a dtype goes by its name."""
    if len(shape) not in (2, 3) or 0 in shape[:-2]:
        raise InvalidArgument(f"the shape is {list(shape)}; a weight is [rows, cols] or [experts, rows, cols]")
    descriptor = raw.struct("weight", format=tag("mxp_format", "format", format))
    for name, value in (fields | dict(zip(("experts", "rows", "cols"), (0, *shape)[-3:], strict=True))).items():
        if name not in NUMBERS:
            raise TypeError(f"a weight has no {name}")
        if value is not None:
            assign(descriptor, name, tag("mxp_dtype", name, value) if isinstance(value, str) else value)
    return descriptor


@lru_cache(maxsize=256)
def _measure(numbers: tuple[int, ...]) -> tuple[bytes, dict[str, int]]:
    """The descriptor with contiguous experts, and each plane's bytes: those between two experts of a placed weight."""
    pair, second = raw.struct("weight", **dict(zip(NUMBERS, numbers, strict=True))), raw.struct("weight")
    experts, row_offset, pair.experts = pair.experts, pair.row_offset, 2
    # Only its tables are ever touched.
    memory = Memory(raw.size_of("weight_size", pair), CPU)
    raw.call("weight_place", pair, memory, memory.size, pair, _SIZE, raw.HOST)
    raw.call("weight_experts", pair, 1, 1, second, _SIZE)
    if pair.row_offset != row_offset or experts < 0:
        raise InvalidArgument("the buffers must be those of a whole weight, or of a copy")
    steps = {name: getattr(second, name) - start for name in PLANES if (start := getattr(pair, name))}
    pair.experts = experts
    return bytes(pair), {name: step * max(experts, 1) or _TABLE_BYTES for name, step in steps.items()}


def attach(descriptor: Any, planes: Mapping[str, tuple[int, int]], exactly: bool) -> Any:
    """A descriptor over buffers, each given as its address and its bytes."""
    template, sizes = _measure(tuple(getattr(descriptor, name) for name in NUMBERS))
    attached = _Descriptor.from_buffer_copy(template)
    if sizes and sizes.keys() != planes.keys():
        raise InvalidArgument(f"the weight's buffers are {', '.join(planes)}; they must be {', '.join(sizes)}")
    for name, needed in sizes.items():
        address, size = planes[name]
        if size < needed or (exactly and size != needed):
            raise InvalidArgument(f"the weight's {name} has {size} bytes; it must have {needed}")
        setattr(attached, name, address)
    return attached


class Weight:
    """A `[rows, cols]` matrix in any format, or a stack of them. It keeps its buffers alive.

    It comes from `quantize`, a `Checkpoint`, or one of the static methods. Slicing it gives a view.
    """

    __slots__ = ("_device", "_is_writable", "_library", "_reading", "descriptor", "owner")

    def __init__(self, descriptor: Any, owner: object, device: int, library: Library, is_writable: bool = True) -> None:
        self.descriptor = descriptor
        """The `mxp_weight`, for `mixprec.raw`."""
        self.owner = owner
        """What holds its buffers."""
        self._device, self._library, self._is_writable = device, library, is_writable
        layout = [getattr(descriptor, name) for name in NUMBERS] + [
            (getattr(descriptor, name) or 0) & 15 for name in PLANES
        ]
        # Bytes remember their hash.
        view = ("weight", self.shape, (), device, is_writable, library, repr(layout).encode())
        self._reading: Reading = (ctypes.addressof(descriptor), view, None)

    @staticmethod
    def dense(values: Array) -> "Weight":
        """Contiguous values as an unquantized weight, over the same memory."""
        view = read(values)[1]
        return Weight.from_buffers("dense", view.shape, dtype=view.dtype, data=values)

    @staticmethod
    def from_buffers(format: _abi.Format, shape: Sequence[int], **fields: Any) -> "Weight":
        """A weight over contiguous arrays that hold its codes and scales. Each keyword is a field of `mxp_weight`.

        >>> Weight.from_buffers("nf4", (rows, cols), blocksize=64, data=packed, scales=absmax)
        """
        arrays = {name: array for name in PLANES if (array := fields.pop(name, None)) is not None}
        readings = {name: read(array) for name, array in arrays.items()}
        views = {name: view for name, (_, view, _) in readings.items()}
        if "data" not in views or len({view.device for view in views.values()}) != 1:
            raise InvalidArgument("a weight needs `data`, and all its buffers on one device")
        planes = {}
        for name, (address, view, _) in readings.items():
            steps = zip(view.shape, view.strides, contiguous_strides(view.shape), strict=True)
            if 0 not in view.shape and any(size > 1 and stride != wanted for size, stride, wanted in steps):
                raise InvalidArgument(
                    f"the weight's {name} has the strides {list(view.strides)}; it must be contiguous"
                )
            planes[name] = (
                address,
                prod(view.shape) * raw.call("dtype_size", tag("mxp_dtype", f"the type of {name}", view.dtype)),
            )
        if "scales" in views and views["scales"].dtype in ("f32", "f16", "bf16", "e8m0"):
            fields.setdefault("scale_dtype", views["scales"].dtype)
        descriptor = attach(describe(format, shape, **fields), planes, exactly=True)
        is_writable = all(view.is_writable for view in views.values())
        return Weight(descriptor, (arrays, readings), views["data"].device, views["data"].library, is_writable)

    @staticmethod
    def stack(weights: Sequence["Weight"]) -> "Weight":
        """Weights of one shape, format and device as the experts of one stack."""
        if len({weight.device for weight in weights}) != 1:
            raise InvalidArgument("a stack needs one or more weights on one device")
        first, descriptors = weights[0], (_Descriptor * len(weights))(*(weight.descriptor for weight in weights))
        size = raw.size_of("weight_stack_size", descriptors, len(weights), _SIZE)
        return rewritten("weight_stack", (descriptors, len(weights)), size, first._device, first._library)

    @property
    def format(self) -> _abi.Format:
        name: _abi.Format = tag_name("mxp_format", self.descriptor.format)
        return name

    @property
    def dtype(self) -> _abi.DType | None:
        """A dense weight's type. For the others, what they were made from, if that is known."""
        name: _abi.DType | None = tag_name("mxp_dtype", self.descriptor.dtype)
        return name

    @property
    def shape(self) -> tuple[int, ...]:
        experts = (self.descriptor.experts,) if self.descriptor.experts else ()
        return (*experts, self.descriptor.rows, self.descriptor.cols)

    @property
    def device(self) -> str:
        return device_name(self._device)

    @property
    def nbytes(self) -> int:
        """What a copy takes."""
        return raw.size_of("weight_size", self.descriptor)

    def to(self, where: object) -> "Weight":
        """A copy on "cpu", "cuda:N", a torch device, or an array's device. It returns when the copy is done."""
        if hasattr(where, "__dlpack__"):
            view = read(where.detach() if hasattr(where, "detach") else where)[1]
            device, library = view.device, view.library
        elif type(where).__module__ == "torch":
            # "cuda" is the current GPU.
            library, device = torch_library(), parse_device(import_module("torch").empty(0, device=where).device)
        else:
            device, library = parse_device(where), self._library
        memory, copy = library.allocate(self.nbytes, device), raw.struct("weight")
        # The work that makes the source, and any that used the target's memory before, comes first.
        self._library.wait(self._device)
        library.wait(device)
        stream = own_stream(self._device if device == CPU else device)
        raw.call("weight_copy", self.descriptor, memory, self.nbytes, copy, _SIZE, stream)
        raw.call("stream_synchronize", stream)
        return Weight(copy, memory, device, library)

    def repack(self) -> "Weight":
        """The same values in the layout that multiplies fastest on its device. Only this process can read that."""
        size = raw.size_of("weight_repack_size", self.descriptor, self._library.stream(self._device))
        return rewritten("weight_repack", (self.descriptor,), size, self._device, self._library)

    def shard(self) -> "Weight":
        """A view's values as a weight of their own. The view must start on a block."""
        size = raw.size_of("weight_shard_size", self.descriptor)
        return rewritten("weight_shard", (self.descriptor,), size, self._device, self._library)

    def __getitem__(self, key: int | slice | tuple[int | slice, ...]) -> "Weight":
        """A view, as in `weight[:128, 64:]`. A stack's first index may pick one expert."""
        keys, shape = list(key) if isinstance(key, tuple) else [key], self.shape
        if len(keys) > len(shape):
            raise IndexError(f"a weight of the shape {list(shape)} has no {len(keys)} axes")
        spans = [range(size)[index] for size, index in zip(shape, keys + [slice(None)] * 3, strict=False)]
        is_one_expert = len(spans) == 3 and isinstance(spans[0], int)
        bounds = []
        for axis, span in enumerate(spans):
            if isinstance(span, range) and span.step == 1:
                bounds += [span.start, len(span)]
            elif isinstance(span, int) and axis == 0 and is_one_expert:
                bounds += [span, 1]
            else:
                raise IndexError("a weight's rows and columns take slices with a step of 1")
        view = raw.struct("weight")
        raw.call("weight_view", self.descriptor, *bounds[-4:], view, _SIZE)
        if len(spans) == 3:
            raw.call("weight_experts", view, *bounds[:2], view, _SIZE)
            view.experts *= not is_one_expert
        return Weight(view, self.owner, self._device, self._library, self._is_writable)

    def __reduce__(self) -> Any:
        raise TypeError("a Weight holds addresses; copy it with `to`")

    def __repr__(self) -> str:
        return f"<mixprec.Weight {self.format} {list(self.shape)} on {self.device}>"


def rewritten(call: str, sources: Sequence[object], size: int, device: int, library: Library) -> Weight:
    """What a call such as `mxp_weight_repack` writes into new memory."""
    memory, made, stream = library.allocate(size, device), raw.struct("weight"), library.stream(device)
    raw.call(call, *sources, memory, size, made, _SIZE, stream)
    library.finish(stream)
    return Weight(made, memory, device, library)


def mapped(descriptor: Any, owner: object) -> Weight:
    """A weight over a checkpoint's bytes."""
    return Weight(descriptor, owner, CPU, NUMPY, is_writable=False)


READERS[Weight] = lambda weight: weight._reading
