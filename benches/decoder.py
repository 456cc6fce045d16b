"""The GPU cases for the decoder and optimizer operations."""

import ctypes
import math
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from mixprec import raw
from operands import Cases, bound, randn, stream, with_operands, with_workspace
from timing import ROUNDS, Call, Contender, streaming

ROWS, COLS, HEADS, DIM, PAGE = 16384, 4096, 32, 128, 16
VALUES = ROWS * COLS
# Other models' widths, on which the norms' backward passes depend.
OTHER_SHAPES = (8192, 3072), (8192, 5120), (8192, 8192), (4096, 16384)
# The count and size of an optimizer's tensors.
LARGE_LIST = 8, 1 << 24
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


def general(operation: str, moved: float, make_args: Callable[[], Any], wants_workspace: bool = False) -> Contender:
    def make() -> Call:
        args = make_args()
        return bound(operation, with_workspace(operation, args) if wants_workspace else args)

    return Contender(make, moved)


def operands(names: str, shape: tuple[int, ...], dtype: str = "bf16") -> dict[str, Any]:
    """A contiguous `[rows, cols]` or `[rows, heads, head_dim]` for each name, and its strides."""
    fields: dict[str, Any] = {}
    for name in names.split():
        fields[name] = randn(*shape, dtype=dtype)
        fields |= dict(zip((f"{name}_stride", f"{name}_head_stride"), fields[name].stride()[:-1], strict=False))
    return fields


def rms_norm(shape: tuple[int, ...], names: str, residual: str = "") -> Any:
    axes = ("rows", "cols") if len(shape) == 2 else ("rows", "heads", "head_dim")
    fields = dict(zip(axes, shape, strict=True)) | operands(names, shape)
    if residual:
        fields |= operands("residual", shape, residual) | {"residual_dtype": raw.constant(f"dtype_{residual}")}
    return raw.struct("rms_norm_args", dtype=BF16, eps=1e-6, weight=randn(shape[-1]), **fields)


def gate(activation: str, names: str) -> Any:
    tags = {"dtype": BF16, "kind": raw.constant("gate_general"), "activation": raw.constant(f"activation_{activation}")}
    return raw.struct("gate_args", rows=ROWS, cols=COLS, **tags, **operands(names, (ROWS, COLS)))


def norms_and_gates() -> Cases:
    rows, heads = (ROWS, COLS), (ROWS, HEADS, DIM)
    shape: tuple[int, ...]
    for case, size, shape, names, residual in (
        ("rms_norm f32 residual", 12, rows, "x y", "f32"),
        ("rms_norm by head", 4, heads, "x y", ""),
        ("rms_norm by head, gated", 6, heads, "x y gate", ""),
    ):
        yield case, against(general("rms_norm", size * VALUES, partial(rms_norm, shape, names, residual)))

    def rms_norm_backward(shape: tuple[int, ...], inputs: str, gradients: str, residual: str) -> Any:
        fields = operands(f"grad_y grad_x {gradients}", shape) | {"grad_weight": randn(shape[-1])}
        return raw.struct("rms_norm_backward_args", forward=rms_norm(shape, inputs, residual), **fields)

    for case, size, shape, names, gradients, residual in (
        ("", 6, rows, "x", "", ""),
        (" with residual", 8, rows, "x", "grad_sum", "bf16"),
        (" by head, gated", 10, heads, "x gate", "grad_gate", ""),
        *((f" {shape[0]} x {shape[1]}", 6, shape, "x", "", "") for shape in OTHER_SHAPES),
    ):
        make_args = partial(rms_norm_backward, shape, names, gradients, residual)
        ours = general("rms_norm_backward", size * math.prod(shape), make_args, wants_workspace=True)
        yield f"rms_norm_backward{case}", against(ours)

    def gate_backward(activation: str) -> Any:
        fields = operands("grad_out grad_gate grad_up", rows)
        return raw.struct("gate_backward_args", forward=gate(activation, "gate up"), **fields)

    for name in ("gelu_tanh", "gelu"):
        yield f"gate {name}", against(general("gate", 6 * VALUES, partial(gate, name, "gate up out")))
    for name in ("silu", "gelu_tanh", "gelu"):
        yield f"gate_backward {name}", against(general("gate_backward", 10 * VALUES, partial(gate_backward, name)))


def optimizing(
    operation: str, count: int, size: int, moved: float, dtype: str = "f32", moments: str = "f32", **settings: object
) -> Contender:
    """`moved` is the bytes for each parameter."""

    def tensor() -> Any:
        fields = {name: randn(size, dtype=dtype) for name in ("grad", "param")}
        if moments == "u8":
            fields |= {name: torch.randint(256, (size,), device="cuda", dtype=torch.uint8) for name in "mv"}
            fields |= {f"{name}_absmax": torch.rand(-(-size // 256), device="cuda") for name in "mv"}
        else:
            fields |= {name: randn(size, dtype=moments).abs_() for name in "mv"}
        types = {"grad_dtype": dtype, "param_dtype": dtype, "moment_dtype": moments}
        tags = {name: raw.constant(f"dtype_{kind}") for name, kind in types.items()}
        return raw.struct("adam_tensor", count=size, **tags, **fields)

    def make_args() -> Any:
        tensors = [tensor() for _ in range(count)]
        listed = {"tensors": (type(tensors[0]) * count)(*tensors), "tensor_size": ctypes.sizeof(tensors[0])}
        own = {"norm": randn(1, dtype="f32")} if operation == "grad_norm" else {"weight_decay": 0.01, "step": 2}
        args = raw.struct(f"{operation}_args", tensor_count=count, **listed, **own, **settings)
        args.kept.append(tensors)
        return args

    return general(operation, moved * count * size, make_args, wants_workspace=operation in ("grad_norm", "lamb"))


def bitsandbytes_adamw(count: int, size: int, dtype: str) -> Call:
    """Its kernels alone, without its optimizer's synchronization."""
    from bitsandbytes.functional import create_dynamic_map, optimizer_update_8bit_blockwise

    tables = [create_dynamic_map(signed=signed).cuda() for signed in (True, False)]

    def arguments() -> tuple[Any, ...]:
        codes = [torch.randint(256, (size,), device="cuda", dtype=torch.uint8) for _ in range(2)]
        absmax = [torch.rand(-(-size // 256), device="cuda") for _ in range(2)]
        grad, param = (randn(size, dtype=dtype) for _ in range(2))
        return "adam", grad, param, *codes, 0.9, 0.999, 0.0, 0.0, 1e-8, 2, 1e-3, *tables, *absmax, 0.01

    tensors = [arguments() for _ in range(count)]
    return lambda: [optimizer_update_8bit_blockwise(*tensor) for tensor in tensors]


def adam_8bit() -> None:
    """bitsandbytes' optimizers launch on the default stream, which no graph captures. So this times eager calls."""

    def microseconds(call: Call) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(4_000_000)  # cycles, to keep the card busy while the launches are made
        start.record()
        call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3

    print(f"# {torch.cuda.get_device_name()}, torch {torch.__version__}")
    for dtype in ("f32", "bf16"):
        calls = optimizing("adam", *LARGE_LIST, 0, dtype, "u8").make(), bitsandbytes_adamw(*LARGE_LIST, dtype)
        rounds = [list(map(microseconds, calls)) for _ in range(ROUNDS + 2)][2:]
        times = list(map(statistics.median, zip(*rounds, strict=True)))
        for who, time in zip(("mixprec", "bitsandbytes"), times, strict=True):
            print(f"adamw 8-bit {dtype}\t{who}\t{time:.2f}\t{time / times[0]:.3f}")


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
    yield from norms_and_gates()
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
    yield from optimizers()


def optimizers() -> Cases:
    for count, size in ((64, 1 << 22), (2000, 4099)):
        ours = optimizing("adam", count, size, 28)
        yield f"adamw {count} x {size}", against(ours) | {"torch": torch_adamw(count, size)}
    yield "grad_norm 64 x 4194304", against(optimizing("grad_norm", 64, 1 << 22, 4))
    count, size = LARGE_LIST
    many = partial(optimizing, count=count, size=size)
    yield "adamw bf16, stochastic", against(many("adam", moved=14, dtype="bf16", moments="bf16", stochastic_rounding=1))
    for dtype, moved in (("f32", 16), ("bf16", 10)):
        yield f"adamw 8-bit {dtype}", against(many("adam", moved=moved, dtype=dtype, moments="u8"))
    for dtype, width in (("f32", 4), ("bf16", 2)):
        yield f"sgd {dtype}", against(many("sgd", moved=3 * width, dtype=dtype))
        yield f"sgd {dtype}, momentum", against(many("sgd", moved=5 * width, dtype=dtype, moments=dtype, momentum=0.9))
    yield "lamb f32", against(many("lamb", moved=44))
