"""Safetensors and GGUF files, mapped."""

import ctypes
import os
import weakref
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from . import _abi, raw
from ._library import InvalidArgument, tag_name
from ._weights import Weight, mapped


class RawTensor(NamedTuple):
    """A tensor as its file stores it."""

    type_name: str
    dtype: _abi.DType | None
    shape: tuple[int, ...]
    data: memoryview


def _encoded(text: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise InvalidArgument(f"{text!r} has a NUL")
    return encoded


class _Handle:
    """Closed when the last weight and the last raw tensor are gone."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.pointer = ctypes.c_void_p()
        raw.call("checkpoint_open", _encoded(path), ctypes.byref(self.pointer))
        weakref.finalize(self, raw.call, "checkpoint_close", self.pointer).atexit = False


class Checkpoint(Mapping[str, Weight]):
    """The weights of a safetensors file, a shard index, a GGUF file or a model's folder, by name.

    Each is over the file's own bytes, on the CPU. The files must not change while any is in use.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._handle = _Handle(path)
        self._names = dict.fromkeys(self._list("checkpoint_count", "checkpoint_name"))

    def __getitem__(self, name: str) -> Weight:
        return mapped(self._find("weight", "checkpoint_get", name), self._handle)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def shape(self, name: str) -> tuple[int, ...]:
        """A weight's original shape. In its `Weight` a vector is one row, and leading axes are experts."""
        sizes, rank = ctypes.POINTER(ctypes.c_int64)(), ctypes.c_int64()
        raw.call("checkpoint_shape", self._handle.pointer, _encoded(name), ctypes.byref(sizes), ctypes.byref(rank))
        return tuple(sizes[: rank.value])

    def raw_keys(self) -> list[str]:
        """Of the stored tensors. A quantized weight's codes and each of its scales count apart."""
        return self._list("checkpoint_raw_count", "checkpoint_raw_key")

    def raw_tensor(self, key: str) -> RawTensor:
        found = self._find("raw_tensor", "checkpoint_raw_get", key)
        data: Any = (ctypes.c_uint8 * found.bytes).from_address(found.data or 0)
        data.owner = self._handle
        shape = tuple(ctypes.cast(found.shape, ctypes.POINTER(ctypes.c_int64))[: found.rank])
        type_name, dtype = ctypes.string_at(found.type_name).decode(), tag_name("mxp_dtype", found.dtype)
        return RawTensor(type_name, dtype, shape, memoryview(data).cast("B").toreadonly())

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """A GGUF file's keys and values. A safetensors checkpoint has none."""
        keys = self._list("checkpoint_metadata_count", "checkpoint_metadata_key")
        return {key: _decoded(self._find("value", "checkpoint_metadata_get", key)) for key in keys}

    def _list(self, count: str, item: str) -> list[str]:
        name, names = ctypes.c_char_p(), []
        for index in range(raw.size_of(count, self._handle.pointer)):
            raw.call(item, self._handle.pointer, index, ctypes.byref(name))
            names.append(os.fsdecode(name.value or b""))
        return names

    def _find(self, kind: str, getter: str, key: str) -> Any:
        found = raw.struct(kind)
        raw.call(getter, self._handle.pointer, _encoded(key), found, ctypes.sizeof(found))
        return found


def _decoded(value: Any) -> Any:
    match tag_name("mxp_value_kind", value.kind):
        case "array":
            item, items = raw.struct("value"), []
            while value.count:
                raw.call("value_next", value, item, ctypes.sizeof(item))
                items.append(_decoded(item))
            return items
        case "string":
            return ctypes.string_at(value.data, value.bytes).decode(errors="replace")
        case "real":
            return value.real
        case "bool":
            return value.integer == 1
    return value.integer % (1 << 64) if value.dtype == raw.constant("dtype_u64") else value.integer
