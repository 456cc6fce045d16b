"""What the package needs of an array library: to read its arrays, to make new ones, and a stream."""

import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, Protocol

from . import _dlpack, raw
from ._library import InvalidArgument
from ._machine import CPU, Memory, own_stream

# As NumPy, ml_dtypes, torch and JAX all call them.
USUAL_NAMES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f64": "float64",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e4m3_fnuz": "float8_e4m3fnuz",
    "e8m0": "float8_e8m0fnu",
    "bool": "bool",
    **{f"{short}{bits}": f"{long}{bits}" for short, long in (("i", "int"), ("u", "uint")) for bits in (8, 16, 32, 64)},
}
_SHORT_NAMES = {usual: short for short, usual in USUAL_NAMES.items()}


class Array(Protocol):
    """Anything that speaks DLPack."""

    def __dlpack_device__(self) -> Any: ...


class View(NamedTuple):
    """All of an operand but its address. A reader gives it as a plain tuple, which is quicker to make."""

    dtype: str
    shape: Sequence[int]
    strides: Sequence[int]
    device: int
    is_writable: bool
    library: "Library"
    # What else a plan depends on: the address's low bits, or a weight's layout.
    detail: object


# An operand's address, its view, and anything that must last until the call has returned.
Reading = tuple[int, tuple[Any, ...], object]


class Library:
    """Any library that speaks DLPack. It has no stream to share, so calls run on the package's own and wait for it."""

    def __init__(self) -> None:
        self._workspaces = threading.local()

    def read(self, array: Any) -> Reading:
        address, facts, capsule = _dlpack.read(array)
        return address, (*facts, self, address & 15), capsule

    def stream(self, device: int) -> int:
        return own_stream(device)

    def finish(self, stream: int) -> None:
        """Ends a call."""
        if stream != raw.HOST:
            raw.call("stream_synchronize", stream)

    def wait(self, device: int) -> None:
        """For earlier calls, of which none is still running."""

    def allocate(self, size: int, device: int) -> Any:
        """Something with a `data_ptr()`, which owns that many bytes."""
        return Memory(size, device)

    def workspace(self, size: int, device: int) -> Any:
        """The same, for one call."""
        kept: dict[Any, Memory] = vars(self._workspaces)
        if device not in kept or kept[device].size < size:
            kept[device] = Memory(size, device)
        return kept[device]

    def empty(self, shape: Sequence[int], dtype: str, device: int, like: Any) -> tuple[Any, int]:
        """A contiguous array and its address. `like` is one of this library's on that device, or None."""
        home = sys.modules.get(type(like).__module__.partition(".")[0])
        namespace: Any = like.__array_namespace__() if hasattr(like, "__array_namespace__") else home
        if like is None or not hasattr(namespace, "empty"):
            raise TypeError("there is no array library to make the result with, so give the output")
        # CuPy chooses a device by a context, and the array API by an argument.
        kind = getattr(namespace, USUAL_NAMES[dtype], USUAL_NAMES[dtype])
        if hasattr(like.device, "__enter__"):
            with like.device:
                array = namespace.empty(shape, dtype=kind)
        else:
            array = namespace.empty(shape, dtype=kind, device=like.device)
        address, view, _ = self.read(array)
        if view[0] != dtype:
            raise TypeError(f"{namespace.__name__} makes no arrays of {dtype}")
        return array, address


class NumPy(Library):
    """Its DLPack export refuses ml_dtypes' types."""

    def read(self, array: Any) -> Reading:
        dtype, address, size = array.dtype, array.ctypes.data, array.itemsize or 1
        if any(stride % size for stride in array.strides):
            raise InvalidArgument(f"an array has strides of {array.strides} bytes, which cut its elements")
        strides = tuple(stride // size for stride in array.strides)
        return address, (self._name(dtype), array.shape, strides, CPU, array.flags.writeable, self, address & 15), None

    @staticmethod
    @cache
    def _name(dtype: Any) -> str:
        return _SHORT_NAMES.get(str(dtype), str(dtype))

    def empty(self, shape: Sequence[int], dtype: str, device: int, like: Any) -> tuple[Any, int]:
        if device != CPU:
            return super().empty(shape, dtype, device, None)
        import numpy

        usual = USUAL_NAMES[dtype]
        is_numpys = usual in numpy.sctypeDict
        array = numpy.empty(shape, usual if is_numpys else getattr(import_module("ml_dtypes"), usual))
        return array, array.ctypes.data


class Torch(Library):
    """Calls only enqueue on the current stream, and memory comes from its allocator, so graphs can capture both."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._dtypes = {short: getattr(torch, usual) for short, usual in USUAL_NAMES.items() if hasattr(torch, usual)}
        self._names = {dtype: short for short, dtype in self._dtypes.items()}
        self._device = cache(lambda number: torch.device("cpu") if number == CPU else torch.device("cuda", number))

    def read(self, array: Any) -> Reading:
        if array.requires_grad and self._torch.is_grad_enabled():
            raise InvalidArgument("a tensor requires a gradient; use mixprec.torch, or torch.no_grad()")
        if not (array.is_cuda or array.is_cpu) or array.is_neg():
            raise InvalidArgument(f"a tensor on {array.device} has no plain values on the CPU or a CUDA GPU")
        address, dtype = array.data_ptr(), array.dtype
        name = self._names.get(dtype) or str(dtype)
        return address, (name, array.shape, array.stride(), array.get_device(), True, self, address & 15), None

    def stream(self, device: int) -> int:
        # What Triton's launcher uses too: `current_stream()` takes longer than a whole launch.
        return raw.HOST if device == CPU else self._torch._C._cuda_getCurrentRawStream(device)

    def finish(self, stream: int) -> None:
        pass

    def wait(self, device: int) -> None:
        if device != CPU:
            self._torch.cuda.synchronize(device)

    def allocate(self, size: int, device: int) -> Any:
        return self._torch.empty(size, dtype=self._torch.uint8, device=self._device(device))

    workspace = allocate

    def empty(self, shape: Sequence[int], dtype: str, device: int, like: Any) -> tuple[Any, int]:
        array = self._torch.empty(shape, dtype=self._dtypes[dtype], device=self._device(device))
        return array, array.data_ptr()


DLPACK, NUMPY = Library(), NumPy()


@cache
def torch_library() -> Torch:
    import torch

    return Torch(torch)


class _Readers(dict[type, Callable[[Any], Reading]]):
    def __missing__(self, kind: type) -> Callable[[Any], Reading]:
        ancestors = {f"{ancestor.__module__}.{ancestor.__name__}" for ancestor in kind.__mro__}
        if "torch.Tensor" in ancestors:
            self[kind] = torch_library().read
        elif "numpy.ndarray" in ancestors:
            self[kind] = NUMPY.read
        elif hasattr(kind, "__dlpack__"):
            self[kind] = DLPACK.read
        else:
            raise TypeError(f"a {kind.__name__} is given where an array that speaks DLPack, or a Weight, is needed")
        return self[kind]


READERS = _Readers()


def read(array: object) -> tuple[int, View, object]:
    address, view, held = READERS[type(array)](array)
    return address, View(*view), held
