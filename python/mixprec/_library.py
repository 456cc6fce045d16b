"""Loads the shared library, and turns its statuses into exceptions."""

import ctypes
import os
from functools import cache
from pathlib import Path
from typing import Any

from . import _abi

_SONAME = "libmixprec.so.1"
_BESIDE = Path(__file__).with_name(_SONAME)
_LIBRARY = ctypes.CDLL(os.environ.get("MIXPREC_LIBRARY") or (str(_BESIDE) if _BESIDE.exists() else _SONAME))


class Error(RuntimeError):
    """A call failed. The message names the call, the argument and the rule."""


class InvalidArgument(Error, ValueError):
    """The caller's mistake. Nothing was written."""


class Unsupported(Error, NotImplementedError):
    """A valid request that the library cannot serve: use your fallback. Nothing was written."""


class NoDevice(Error):
    """There is no usable driver or GPU."""


class CudaError(Error):
    """The driver failed."""


class CheckpointError(Error, OSError):
    """A file cannot be read, or is truncated or inconsistent."""


class OutOfMemory(Error, MemoryError):
    """An allocation failed, on the host or on the GPU."""


class NotFound(Error, KeyError):
    """A checkpoint has nothing of that name."""

    __str__ = Error.__str__


_STATUSES = _abi.TAGS["mxp_status"]
_ERRORS: dict[int, type[Error]] = {
    _STATUSES["invalid_argument"]: InvalidArgument,
    _STATUSES["unsupported"]: Unsupported,
    _STATUSES["no_device"]: NoDevice,
    _STATUSES["cuda_error"]: CudaError,
    _STATUSES["io_error"]: CheckpointError,
    _STATUSES["out_of_memory"]: OutOfMemory,
    _STATUSES["not_found"]: NotFound,
}


@cache
def function(name: str) -> Any:
    """An export with its signature. It returns its status, for `check`."""
    result, parameters = _abi.FUNCTIONS[name]
    export = _LIBRARY[name]
    export.restype, export.argtypes = ctypes.c_int32 if result is _abi.STATUS else result, parameters
    return export


def check(status: int) -> None:
    if status:
        raise _ERRORS.get(status, Error)(function("mxp_last_error")().decode(errors="replace"))


def tag(kind: str, argument: str, name: str) -> int:
    """The number of a name, as of "nf4" among the `mxp_format`s."""
    tags = _abi.TAGS[kind]
    if name not in tags:
        raise InvalidArgument(f"{argument} is {name!r}; it must be one of {', '.join(tags)}")
    return tags[name]


def tag_name(kind: str, number: int) -> Any:
    """The name of a number, or None for 0."""
    return next((name for name, known in _abi.TAGS[kind].items() if known == number), None)


def assign(struct: ctypes.Structure, field: str, value: Any) -> None:
    """ctypes would cut an integer that does not fit, and take any name."""
    getattr(struct, field)
    setattr(struct, field, value)
    if isinstance(kept := getattr(struct, field), int) and kept != value:
        raise InvalidArgument(f"{field} is {value}, which is out of range")
