"""Makes a quantized weight from values."""

from . import _abi, raw
from ._arrays import Array, read
from ._operations import quantize_into
from ._weights import Weight, describe, rewritten

# What each format's checkpoints usually have.
_USUAL = {
    "nf4": {"blocksize": 64},
    "fp4": {"blocksize": 64},
    "int8": {"blocksize": 256},
    "fp8_block": {"block_rows": 128, "blocksize": 128},
    "ct_packed": {"bits": 4, "blocksize": 128},
}


def quantize(
    values: Array,
    format: _abi.Format,
    *,
    blocksize: int | None = None,
    block_rows: int | None = None,
    nested_blocksize: int | None = None,
    bits: int | None = None,
    scale_dtype: _abi.DType | None = None,
    zero_points: bool = False,
    round_scales_up: bool = False,
) -> Weight:
    """Encodes `[rows, cols]` or `[experts, rows, cols]` values, on their device.

    The options mean what `mxp_weight`'s fields do, and default to what the format's checkpoints usually have.
    `nested_blocksize=256` is bitsandbytes' double quantization.
    """
    values = values.detach() if hasattr(values, "detach") else values
    view = read(values)[1]
    given = {"blocksize": blocksize, "block_rows": block_rows, "nested_blocksize": nested_blocksize, "bits": bits}
    fields = _USUAL.get(format, {}) | {name: value for name, value in given.items() if value is not None}
    zero_dtype = ("i32" if "bits" in fields else "i8") if zero_points else None
    empty = describe(format, view.shape, dtype=view.dtype, scale_dtype=scale_dtype, zero_dtype=zero_dtype, **fields)
    weight = rewritten("weight_place", (empty,), raw.size_of("weight_size", empty), view.device, view.library)
    quantize_into(values, weight, round_scales_up=round_scales_up)
    return weight
