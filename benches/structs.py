"""The structs that the benchmarks share. They are filled once, so that a timed call is the C call alone."""

import ctypes
from typing import Any

from mixprec import raw


def describe(kind: str, rows: int, cols: int, experts: int = 0) -> Any:
    """A weight with no buffers. `kind` is a format's name, with " nested" after it for nested absmax."""
    name, _, nested = kind.partition(" ")
    block_rows, blocksize = {"fp8_block": (128, 128), "int8": (1, 256), "nf4": (1, 64), "fp4": (1, 64)}.get(
        name, (1, 0)
    )
    shape = {"experts": experts, "rows": rows, "cols": cols, "block_rows": block_rows, "blocksize": blocksize}
    return raw.struct("weight", format=raw.constant(f"format_{name}"), nested_blocksize=256 if nested else 0, **shape)


def place(weight: Any, address: int, stream: int) -> Any:
    """A weight of the same shape, laid out from `address` on."""
    placed = raw.struct("weight")
    raw.call("weight_place", weight, address, raw.size_of("weight_size", weight), placed, ctypes.sizeof(placed), stream)
    return placed


def conversion(side: str, weight: Any, address: int, dtype: str) -> Any:
    """Arguments for quantizing (`side` "input") or dequantizing ("out"), with contiguous values."""
    fields = {
        side: address,
        f"{side}_dtype": raw.constant(f"dtype_{dtype}"),
        f"{side}_row_stride": weight.cols,
        f"{side}_expert_stride": weight.rows * weight.cols,
    }
    return raw.struct("quantize_args" if side == "input" else "dequantize_args", weight=weight, **fields)


def matmul_args(x: int, weight: Any, y: int, m: int, dtype: str, **fields: object) -> Any:
    product = raw.struct("matmul_product", weight=weight, y=y, y_row_stride=weight.rows)
    tag = raw.constant(f"dtype_{dtype}")
    shape = {"m": m, "x_row_stride": weight.cols, "x_dtype": tag, "y_dtype": tag}
    return raw.struct("matmul_args", x=x, products=product, product_size=ctypes.sizeof(product), **shape, **fields)
