"""The C interface itself, with none of the package's checks. Names have no `mxp_`, and a bad status raises.

Wherever a pointer is wanted, an address, a ctypes struct or array, or anything with a `data_ptr()` will do.
"""

import ctypes
from functools import cache
from typing import Any

from . import _abi
from ._library import check, function

__all__ = ["HOST", "call", "constant", "size_of", "struct", "struct_type"]

HOST = -1
"""`MXP_STREAM_HOST`."""


def constant(name: str) -> int:
    """As in `constant("dtype_bf16")`."""
    return _abi.CONSTANTS[f"MXP_{name.upper()}"]


def _passed(item: Any) -> Any:
    if isinstance(item, ctypes.Structure | ctypes.Array):
        return ctypes.addressof(item)
    return item.data_ptr() if hasattr(item, "data_ptr") else item


def call(name: str, *arguments: object) -> Any:
    """Calls `mxp_NAME`. Gives its result, unless that is a status."""
    result = function(f"mxp_{name}")(*map(_passed, arguments))
    if _abi.FUNCTIONS[f"mxp_{name}"][0] is not _abi.STATUS:
        return result
    check(result)


@cache
def struct_type(name: str) -> Any:
    """The ctypes class of `mxp_NAME`."""
    return type(name, (ctypes.Structure,), {"_fields_": _abi.STRUCTS[f"mxp_{name}"]})


def struct(name: str, **fields: object) -> Any:
    """An initialized `mxp_NAME`. A field given a struct, a tensor or bytes points to it, and `kept` keeps it alive."""
    value = struct_type(name)()
    call(f"{name}_init", value, ctypes.sizeof(value))
    value.kept = [ctypes.create_string_buffer(item) if isinstance(item, bytes) else item for item in fields.values()]
    for field, item in zip(fields, value.kept, strict=True):
        getattr(value, field)
        setattr(value, field, _passed(item))
    return value


def size_of(name: str, *arguments: object) -> int:
    """The answer of a call whose last argument points to a size or a 64-bit count."""
    answer = ctypes.c_size_t()
    call(name, *arguments, ctypes.byref(answer))
    return answer.value
