"""Seeded choices of shapes, types and buffers, from which `grid.py` makes a call."""

import ctypes
import math
import mmap
import random
import zlib
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, TypeVar

from mixprec import raw

T = TypeVar("T")
Fields = dict[str, Any]
Scale = Literal["tiny", "small", "model"]
"""Only the first two have memory behind their buffers."""

ITEM_BYTES = {"f64": 8, "i64": 8, "u64": 8, "f32": 4, "i32": 4, "f16": 2, "bf16": 2}
SLOT_BYTES = 16 << 20
POOL_BYTES = 8 << 20
_MAP_NORESERVE = 0x4000
_MEMORY = mmap.mmap(-1, 1024 * SLOT_BYTES, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
_START = ctypes.addressof(ctypes.c_char.from_buffer(_MEMORY))
SCRATCH, WORKSPACE, _FIRST_BUFFER = (_START + slot * SLOT_BYTES for slot in range(3))

constant = cache(raw.constant)


@cache
def _pool(kind: str) -> bytes:
    """Random elements of a dtype, of moderate size and never NaN. A "+" after its name keeps them positive."""
    dtype = kind.removesuffix("+")
    pool, size = bytearray(random.Random(kind).randbytes(2 * POOL_BYTES)), ITEM_BYTES.get(dtype, 1)
    top_bytes = {"f64": [0x3F], "f32": [0x3E, 0x3F], "bf16": [0x3E, 0x3F], "e8m0": range(120, 128), "bool": [0, 1, 1]}
    if dtype[0] in "fbe":
        choices: Sequence[int] = top_bytes.get(dtype, range(0x28, 0x40))
        sign = 0x80 if kind == dtype and dtype not in ("e8m0", "bool") else 0
        table = bytes(choices[byte % len(choices)] | byte & sign for byte in range(256))
        pool[size - 1 :: size] = pool[size - 1 :: size].translate(table)
    if dtype == "f64":
        pool[6::8] = pool[6::8].translate(bytes(byte | 0xC0 for byte in range(256)))
    return bytes(pool)


def is_buffer(address: int) -> bool:
    """As opposed to a struct or a scalar in the host's memory."""
    return 0 <= address - _START < len(_MEMORY)


def cells(struct: Any, prefix: str = "") -> Fields:
    """Each number and pointer in a struct, by name, as a ctypes scalar over the struct's own memory."""
    found = {}
    for name, ctype in struct._fields_:
        address = ctypes.addressof(struct) + getattr(type(struct), name).offset
        if issubclass(ctype, ctypes.Array):
            item: Any = ctype._type_
            for index in range(ctypes.sizeof(ctype) // ctypes.sizeof(item)):
                found[f"{prefix}{name}[{index}]"] = item.from_address(address + index * ctypes.sizeof(item))
        else:
            found[prefix + name] = ctype.from_address(address)
    return found


def show(cell: Any) -> str:
    """The same in every process: a buffer's address is given as its slot and offset."""
    if not isinstance(cell, ctypes.c_void_p) or not cell.value:
        return f"{cell.value:.6g}" if isinstance(cell.value, float) else str(cell.value or 0)
    return "@{}+{}".format(*divmod(cell.value - _START, SLOT_BYTES)) if is_buffer(cell.value) else "host"


def describe(named: Fields) -> str:
    return " ".join(f"{name}={show(cell)}" for name, cell in named.items() if cell.value and "struct_size" not in name)


class Draw:
    """One call. The same seed gives the same one. Only the latest draw's buffers are in memory."""

    def __init__(self, seed: str, scale: Scale) -> None:
        self.rng, self.scale = random.Random(seed), scale
        self.ragged = self.chance(0.2)
        self.padding, self.shift = self.pick(0, 0, 0, 0, 0, 16, 1), self.pick(*[0] * 9, 1)
        self.cells: Fields = {}
        """Everything that the caller passes."""
        self.arguments: list[Any] = []
        """Those of the cells that are the C function's arguments, but for the stream."""
        self.stream_at: int | None = None
        """The stream's place among them, if it is not last."""
        self.answer: Any = None
        """A struct or a number that the call writes."""
        self._buffers: list[tuple[int, bytes, bool]] = []
        self._kept: list[Any] = []

    def chance(self, chance: float) -> bool:
        return self.rng.random() < chance

    def pick(self, *choices: T) -> T:
        return choices[int(self.rng.random() * len(choices))]

    def maybe(self, chance: float, value: T) -> T | Literal[0]:
        return value if self.chance(chance) else 0

    def some(self, chance: float, **fields: Any) -> Fields:
        return {name: value for name, value in fields.items() if self.chance(chance)}

    def count(self, most: int, *in_models: int) -> int:
        """Up to `most`, or for the largest scale one of the others."""
        if self.scale == "model" and in_models:
            return self.pick(*in_models)
        bound = min(most, 4) if self.scale == "tiny" else self.pick(most, most, math.isqrt(most))
        return 1 + int(self.rng.random() * bound)

    def width(self, most: int, step: int, *in_models: int) -> int:
        """The same, in whole steps unless the call is ragged."""
        whole = self.pick(*in_models) if self.scale == "model" else step * self.count(most // step)
        return whole - self.pick(1, 2, 4) * self.ragged

    def _place(self, contents: bytes, shift: int, hashed: bool = True) -> int:
        address = _FIRST_BUFFER + len(self._buffers) * SLOT_BYTES + shift
        self._buffers.append((address - _START, contents, hashed))
        return address

    def array(self, kind: str, *shape: int, aligned: bool = False) -> int:
        """The address of random elements."""
        size = ITEM_BYTES.get(kind.removesuffix("+"), 1)
        first, length = 8 * int(self.rng.random() * POOL_BYTES / 8), math.prod(shape) * size * (self.scale != "model")
        assert length <= POOL_BYTES, shape
        return self._place(_pool(kind)[first : first + length], 0 if aligned else self.shift * size)

    def values(self, ctype: Any, values: Sequence[float]) -> int:
        """The address of a list. One of pointers differs from one process to the next, and is not hashed."""
        contents = b"" if self.scale == "model" else bytes((ctype * len(values))(*values))
        return self._place(contents, 0, hashed=ctype is not ctypes.c_void_p)

    def indices(self, count: int, bound: int, rising: bool = False) -> int:
        values = [] if self.scale == "model" else [int(self.rng.random() * bound) for _ in range(count)]
        return self.values(ctypes.c_int32, sorted(values) if rising else values)

    def table(self) -> int:
        """256 sorted values from -1 to 1."""
        return self.values(ctypes.c_float, [(index / 127.5 - 1) ** 3 for index in range(256)])

    def rows(self, name: str, kind: str, rows: int, cols: int, suffix: str = "stride") -> Fields:
        return {name: self.array(kind, rows, cols + self.padding), f"{name}_{suffix}": cols + self.padding}

    def tensor(self, name: str, kind: str, *shape: int) -> Fields:
        padded = (*shape[:-1], shape[-1] + self.padding)
        strides = tuple(math.prod(padded[axis:]) for axis in range(1, len(shape)))
        return {name: self.array(kind, *padded), f"{name}_strides": strides}

    def host(self, value: Any) -> int:
        self._kept.append(value)
        return ctypes.addressof(value)

    def struct(self, name: str, *groups: Fields, **fields: Any) -> Any:
        """An `mxp_NAME`. A string stands for a constant: "f16" for a dtype, and otherwise as in "format_nf4"."""
        for group in groups:
            fields |= group
        for field, value in fields.items():
            if isinstance(value, str):
                fields[field] = constant(f"dtype_{value}" if field.endswith("dtype") else value)
        made = raw.struct(name, **fields)
        self.host(made)
        return made

    def passed(self, label: str, name: str, *groups: Fields, **fields: Any) -> Any:
        """The same, with its fields among the cells."""
        made = self.struct(name, *groups, **fields)
        self.cells |= cells(made, label + ".")
        return made

    def struct_list(self, label: str, structs: Sequence[Any]) -> int:
        """The address of an array that has a spare element of zeros. The first two are among the cells."""
        array = (type(structs[0]) * (len(structs) + 1))(*structs)
        for index in range(min(len(structs), 2)):
            self.cells |= cells(array[index], f"{label}[{index}].")
        return self.host(array)

    def argument(self, name: str, cell: Any) -> None:
        self.cells[name] = cell
        self.arguments.append(cell)

    def with_stream(self, stream: Any) -> list[Any]:
        at = self.stream_at or len(self.arguments)
        return [*self.arguments[:at], stream, *self.arguments[at:]]

    def fill(self) -> None:
        for offset, contents, _ in self._buffers:
            _MEMORY[offset : offset + len(contents)] = contents

    def hash(self) -> str:
        """Of the inputs as well as the outputs."""
        value = 0
        for offset, contents, hashed in self._buffers:
            value = zlib.crc32(_MEMORY[offset : offset + len(contents) * hashed], value)
        return f"{value:08x}"
