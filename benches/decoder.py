"""The GPU cases for the decoder and optimizer operations."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from mixprec import raw
from operands import Cases, bound, randn, stream, with_operands, with_workspace
from timing import Call, Contender, streaming

ROWS, COLS, HEADS, DIM, PAGE = 16384, 4096, 32, 128, 16
VALUES = ROWS * COLS
BF16, F32 = raw.constant("dtype_bf16"), raw.constant("dtype_f32")


def typed(name: str, arguments: Callable[[], Any], moved: float) -> Contender:
    return with_operands(lambda *given: raw.call(name, *given, stream()), arguments, moved)


def against(ours: Contender, peer: Callable[..., object] | None = None, operands: Any = None) -> dict[str, Contender]:
    contenders = {"mixprec": ours, "streaming": streaming(ours.moved)}
    return contenders if peer is None else contenders | {"torch": with_operands(peer, operands, ours.moved)}


def matrices(count: int, dtype: str = "bf16") -> list[Any]:
    return [randn(ROWS, COLS, dtype=dtype) for _ in range(count)]


def indices(count: int) -> Any:
    return torch.randperm(count, device="cuda").int()


def cache_write(dtype: str, size: int) -> Contender:
    """Sixteen whole prompts, into shuffled pages."""

    def make() -> Call:
        (k, v), pages = matrices(2), ROWS // PAGE
        strides, shape = (
            (COLS * PAGE, DIM * PAGE, DIM),
            {"pages": pages, "page_size": PAGE, "heads": HEADS, "head_dim": DIM},
        )
        stored = dict(zip("kv", matrices(2, dtype), strict=True))
        cache = raw.struct(
            "kv_cache",
            dtype=raw.constant(f"dtype_{dtype}"),
            k_strides=strides,
            v_strides=strides,
            **shape,
            **stored,
        )
        starts = torch.arange(0, ROWS + 1, ROWS // 16, device="cuda").int()
        table = {"block_table": indices(pages), "block_table_stride": pages // 16, "table_pages": pages // 16}
        inputs = {"k": k, "v": v, "k_strides": (COLS, DIM), "v_strides": (COLS, DIM)}
        return bound(
            "cache_write",
            raw.struct(
                "cache_write_args",
                dtype=BF16,
                cache=cache,
                tokens=ROWS,
                sequences=16,
                cu_seqlens=starts,
                **table,
                **inputs,
            ),
        )

    return Contender(make, 2 * VALUES * (2 + size))


def optimizing(operation: str, count: int, size: int) -> Contender:
    def make() -> Call:
        types = dict.fromkeys(("grad_dtype", "param_dtype", "moment_dtype"), F32)
        buffers = [
            {name: torch.rand(size, device="cuda") for name in ("grad", "param", "m", "v")} for _ in range(count)
        ]
        tensors = [raw.struct("adam_tensor", count=size, **types, **fields) for fields in buffers]
        listed = {
            "tensors": (type(tensors[0]) * count)(*tensors),
            "tensor_count": count,
            "tensor_size": ctypes.sizeof(tensors[0]),
        }
        if operation == "adam":
            return bound("adam", raw.struct("adam_args", weight_decay=0.01, **listed), tensors)
        args = raw.struct("grad_norm_args", norm=randn(1, dtype="f32"), **listed)
        return bound("grad_norm", with_workspace("grad_norm", args), tensors)

    return Contender(make, (28 if operation == "adam" else 4) * count * size)


def torch_adamw(count: int, size: int) -> Contender:
    def make() -> Any:
        params = [randn(size, dtype="f32") for _ in range(count)]
        for param in params:
            param.grad = torch.randn_like(param)
        return torch.optim.AdamW(params, fused=True, capturable=True).step

    return Contender(make, 28 * count * size)


def decoder() -> Cases:
    def weighted(count: int) -> list[Any]:
        return [randn(COLS) for _ in range(count)]

    ours = typed("rms_norm_bf16", lambda: (*matrices(1), *weighted(1), *matrices(1), ROWS, COLS, 1e-6), 4 * VALUES)
    yield "rms_norm", against(ours, functional.rms_norm, lambda: (*matrices(1), (COLS,), *weighted(1)))
    yield (
        "add_rms_norm",
        against(
            typed("add_rms_norm_bf16", lambda: (*matrices(2), *weighted(1), *matrices(1), ROWS, COLS, 1e-6), 8 * VALUES)
        ),
    )

    def statistics() -> list[Any]:
        return [randn(ROWS, dtype="f32") for _ in range(2)]

    ours = typed(
        "layer_norm_bf16_bf16",
        lambda: (*matrices(1), *weighted(2), *matrices(1), *statistics(), ROWS, COLS, 1e-5),
        4 * VALUES,
    )
    yield "layer_norm", against(ours, functional.layer_norm, lambda: (*matrices(1), (COLS,), *weighted(2)))
    ours = typed(
        "layer_norm_backward_bf16_bf16",
        lambda: (*matrices(1), *weighted(1), *statistics(), *matrices(2), *weighted(2), ROWS, COLS),
        6 * VALUES,
    )
    yield "layer_norm_backward", against(ours)
    for high in (0, 1):

        def angles(high: int = high) -> Any:
            return *matrices(1), randn(ROWS, DIM // 2), randn(ROWS, DIM // 2), ROWS, HEADS, DIM, high

        yield f"rope high_precision={high}", against(typed("rope_bf16", angles, 4 * VALUES))
    yield "silu_gate", against(typed("silu_gate_bf16", lambda: (*matrices(3), ROWS, COLS), 6 * VALUES))
    yield "cache_write bf16", against(cache_write("bf16", 2))
    yield "cache_write e4m3", against(cache_write("e4m3", 1))
    for x, y, size in (("bf16", "f32", 6), ("f32", "bf16", 6), ("bf16", "f16", 4), ("bf16", "e4m3", 3)):

        def sides(x: str = x, y: str = y) -> Any:
            return *matrices(1, x), *matrices(1, y), VALUES

        yield f"cast {x} to {y}", against(typed(f"cast_{x}_{y}", sides, size * VALUES))
    yield (
        "gather",
        against(
            typed("gather_bf16", lambda: (*matrices(1), indices(ROWS), *matrices(1), ROWS, ROWS, COLS), 4 * VALUES)
        ),
    )
    yield "argmax", against(typed("argmax_bf16", lambda: (*matrices(1), indices(ROWS), None, ROWS, COLS), 2 * VALUES))
    yield (
        "combine k=4",
        against(
            typed(
                "combine_bf16",
                lambda: (*matrices(1), indices(ROWS), None, *matrices(1), ROWS // 4, 4, COLS),
                2.5 * VALUES,
            )
        ),
    )
    for count, size in ((64, 1 << 22), (2000, 4099)):
        yield f"adamw {count} x {size}", against(optimizing("adam", count, size)) | {"torch": torch_adamw(count, size)}
    yield "grad_norm 64 x 4194304", against(optimizing("grad_norm", 64, 1 << 22))
