"""The library through ctypes. Constants, structs and signatures are read from its header."""

import ctypes
import os
import re
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
HOST = -1
_HEADER = re.sub(r"/\*.*?\*/", "", (ROOT / "include/mixprec.h").read_text(), flags=re.DOTALL)
_SCALARS: dict[str, Any] = {
    "size_t": ctypes.c_size_t,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "mxp_stream": ctypes.c_void_p,
}


def built(name: str, *folders: str) -> Path:
    """A build product: at the top of the bundle, or in the checkout's target folder."""
    return next((path for folder in folders if (path := ROOT / folder / name).exists()), ROOT / name)


_LIBRARY = ctypes.CDLL(os.environ.get("MIXPREC_LIBRARY", str(built("libmixprec.so.1", "target/release"))))
_LIBRARY.mxp_last_error.restype = ctypes.c_char_p


def _ctype(declaration: str) -> Any:
    element = ctypes.c_void_p if "*" in declaration else _SCALARS.get(declaration.split()[0], ctypes.c_int32)
    array = re.search(r"\[(\d+)\]", declaration)
    return element * int(array[1]) if array else element


def _between(pattern: str, separator: str) -> list[str]:
    found = re.search(pattern, _HEADER, flags=re.DOTALL)
    if found is None:
        raise KeyError(f"nothing in mixprec.h matches {pattern}")
    return [part.strip() for part in found[1].split(separator) if part.strip()]


def constant(name: str) -> int:
    return int(_between(rf"#define MXP_{name.upper()} (\d+)", ";")[0])


def _passed(item: Any) -> Any:
    if isinstance(item, ctypes.Structure | ctypes.Array):
        return ctypes.addressof(item)
    return item.data_ptr() if hasattr(item, "data_ptr") else item


def call(name: str, *arguments: object) -> None:
    function = getattr(_LIBRARY, f"mxp_{name}")
    if function.argtypes is None:
        function.argtypes = [_ctype(parameter) for parameter in _between(rf"\bmxp_{name}\((.*?)\);", ",")]
    if function(*map(_passed, arguments)) != 0:
        raise RuntimeError(_LIBRARY.mxp_last_error().decode())


_STRUCTS: dict[str, Any] = {}


def struct(name: str, **fields: object) -> Any:
    """An initialized `mxp_NAME`. A field given a struct, a tensor or bytes points to it, and keeps it alive."""
    if name not in _STRUCTS:
        declarations = _between(rf"typedef struct mxp_{name} \{{(.*?)\}}", ";")
        layout = [(re.split(r"[ *]", field.split("[")[0])[-1], _ctype(field)) for field in declarations]
        _STRUCTS[name] = type(name, (ctypes.Structure,), {"_fields_": layout})
    value = _STRUCTS[name]()
    call(f"{name}_init", value, ctypes.sizeof(value))
    value.kept = [ctypes.create_string_buffer(item) if isinstance(item, bytes) else item for item in fields.values()]
    for field, item in zip(fields, value.kept, strict=True):
        getattr(value, field)
        setattr(value, field, _passed(item))
    return value


def size_of(name: str, *arguments: object) -> int:
    """The answer of a call whose last argument is `size_t *`."""
    answer = ctypes.c_size_t()
    call(name, *arguments, ctypes.addressof(answer))
    return answer.value


def describe(kind: str, rows: int, cols: int, experts: int = 0) -> Any:
    """A weight with no buffers. `kind` is a format's name, with " nested" after it for nested absmax."""
    name, _, nested = kind.partition(" ")
    block_rows, blocksize = {"fp8_block": (128, 128), "int8": (1, 256), "nf4": (1, 64), "fp4": (1, 64)}.get(
        name, (1, 0)
    )
    shape = {"experts": experts, "rows": rows, "cols": cols, "block_rows": block_rows, "blocksize": blocksize}
    return struct("weight", format=constant(f"format_{name}"), nested_blocksize=256 if nested else 0, **shape)


def place(weight: Any, address: int, stream: int) -> Any:
    """A weight of the same shape, laid out from `address` on."""
    placed = struct("weight")
    call("weight_place", weight, address, size_of("weight_size", weight), placed, ctypes.sizeof(placed), stream)
    return placed


def conversion(side: str, weight: Any, address: int, dtype: str) -> Any:
    """Arguments for quantizing (`side` "input") or dequantizing ("out"), with contiguous values."""
    fields = {
        side: address,
        f"{side}_dtype": constant(f"dtype_{dtype}"),
        f"{side}_row_stride": weight.cols,
        f"{side}_expert_stride": weight.rows * weight.cols,
    }
    return struct("quantize_args" if side == "input" else "dequantize_args", weight=weight, **fields)


def matmul_args(x: int, weight: Any, y: int, m: int, dtype: str, **fields: object) -> Any:
    product = struct("matmul_product", weight=weight, y=y, y_row_stride=weight.rows)
    tag = constant(f"dtype_{dtype}")
    shape = {"m": m, "x_row_stride": weight.cols, "x_dtype": tag, "y_dtype": tag}
    return struct("matmul_args", x=x, products=product, product_size=ctypes.sizeof(product), **shape, **fields)
