"""Reads a GGUF file's metadata through the library."""

import ctypes
from ctypes import byref, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

LIBRARY = Path(__file__).resolve().parents[2] / "target/release/libmixprec.so"
INTEGER, REAL, BOOL, STRING, ARRAY = range(1, 6)


class Value(ctypes.Structure):
    """An mxp_value."""

    _fields_ = [
        ("struct_size", c_size_t),
        ("kind", c_int32),
        ("item_kind", c_int32),
        ("dtype", c_int32),
        ("reserved", c_int32),
        ("integer", c_int64),
        ("real", c_double),
        ("data", c_void_p),
        ("bytes", c_size_t),
        ("count", c_int64),
    ]


def read(path: Path) -> dict[str, Any]:
    """Every key with its value. A file that cannot be opened raises OSError."""
    library = ctypes.CDLL(str(LIBRARY))
    library.mxp_last_error.restype = c_char_p

    def check(status: int) -> None:
        if status != 0:
            raise OSError(library.mxp_last_error().decode(errors="replace"))

    def decode(function: Any, *arguments: Any) -> Any:
        """The value that a call describes."""
        value = Value()
        check(function(*arguments, byref(value), c_size_t(ctypes.sizeof(value))))
        if value.kind == ARRAY:
            return [decode(library.mxp_value_next, byref(value)) for _ in range(value.count)]
        if value.kind == STRING:
            return ctypes.string_at(value.data, value.bytes).decode(errors="replace")
        return {INTEGER: value.integer, REAL: value.real, BOOL: value.integer == 1}[value.kind]

    checkpoint, count, key = c_void_p(), c_int64(), c_char_p()
    check(library.mxp_checkpoint_open(bytes(path), byref(checkpoint)))
    try:
        check(library.mxp_checkpoint_metadata_count(checkpoint, byref(count)))
        metadata = {}
        for index in range(count.value):
            check(library.mxp_checkpoint_metadata_key(checkpoint, c_int64(index), byref(key)))
            metadata[ctypes.string_at(key).decode()] = decode(library.mxp_checkpoint_metadata_get, checkpoint, key)
        return metadata
    finally:
        library.mxp_checkpoint_close(checkpoint)
