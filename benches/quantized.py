"""The GPU cases for quantized weights."""

import importlib.util
from typing import Any

import torch

import structs
from mixprec import raw
from operands import DTYPES, Cases, bound, dense, randn, routed_ends, scratch, stream, with_operands, with_workspace
from timing import Call, Contender, streaming

WEIGHTS = [(4096, 4096), (14336, 4096), (4096, 14336), (28672, 8192)]
KINDS = ["nf4", "nf4 nested", "fp4", "int8", "fp8_block", "mxfp4", "nvfp4"]
GROUPS = {"blocksize": 128, "scale_dtype": raw.constant("dtype_bf16")}
ZERO_POINTS = {"zero_dtype": raw.constant("dtype_i32")}
# What else is quantized to: each one's format, and the other fields of its descriptor.
ENCODINGS: dict[str, tuple[str, dict[str, int]]] = {
    "fp8_block 1x128": ("fp8_block", {"block_rows": 1, "blocksize": 128}),
    "q4_0": ("q4_0", {}),
    "q8_0": ("q8_0", {}),
    "int4 g128": ("ct_packed", {"bits": 4, **GROUPS}),
    "int4 g128 zero points": ("ct_packed", {"bits": 4, **GROUPS, **ZERO_POINTS}),
    "int8 g128": ("ct_packed", {"bits": 8, **GROUPS}),
    "int8 g128 zero points": ("ct_packed", {"bits": 8, **GROUPS, **ZERO_POINTS}),
    "ct_int8": ("ct_int8", {}),
}
HAS_BITSANDBYTES = importlib.util.find_spec("bitsandbytes") is not None


def describe(kind: str, n: int, k: int, experts: int) -> Any:
    if kind not in ENCODINGS:
        return structs.describe(kind, n, k, experts)
    name, fields = ENCODINGS[kind]
    return raw.struct("weight", format=raw.constant(f"format_{name}"), experts=experts, rows=n, cols=k, **fields)


def stored_bytes(kind: str, n: int, k: int, experts: int = 0) -> int:
    return raw.size_of("weight_size", describe(kind, n, k, experts))


def quantizer(kind: str, n: int, k: int, experts: int = 0) -> tuple[Any, Call]:
    """A fresh weight, and the call that fills it from random bf16 values."""
    values, memory = randn(max(experts, 1), n, k), scratch(stored_bytes(kind, n, k, experts))
    weight = structs.place(describe(kind, n, k, experts), memory.data_ptr(), stream())
    weight.kept.append(memory)
    args = structs.conversion("input", weight, values.data_ptr(), "bf16")
    return weight, bound("quantize", with_workspace("quantize", args), values)


def quantized(kind: str, n: int, k: int, experts: int = 0) -> Any:
    weight, fill = quantizer(kind, n, k, experts)
    fill()
    return weight


def dequantizing(kind: str, dtype: str, n: int, k: int) -> dict[str, Contender]:
    def make() -> Call:
        out = torch.empty(n, k, device="cuda", dtype=DTYPES[dtype])
        return bound("dequantize", structs.conversion("out", quantized(kind, n, k), out.data_ptr(), dtype), out)

    moved = stored_bytes(kind, n, k) + n * k * DTYPES[dtype].itemsize
    contenders = {"mixprec": Contender(make, moved), "streaming": streaming(moved)}
    if HAS_BITSANDBYTES and dtype == "bf16" and kind in KINDS[:4]:
        import bitsandbytes.functional as bnb

        def pack() -> Any:
            if kind == "int8":
                return bnb.quantize_blockwise(randn(n, k), blocksize=256)
            return bnb.quantize_4bit(randn(n, k), blocksize=64, quant_type=kind[:3], compress_statistics=" " in kind)

        contenders["bitsandbytes"] = with_operands(
            bnb.dequantize_blockwise if kind == "int8" else bnb.dequantize_4bit, pack, moved
        )
    return contenders


def quantizing(kind: str, n: int, k: int) -> dict[str, Contender]:
    moved = stored_bytes(kind, n, k) + 2 * n * k
    return {"mixprec": Contender(lambda: quantizer(kind, n, k)[1], moved), "streaming": streaming(moved)}


def keeping_tensor_scale(n: int, k: int) -> Call:
    values = randn(n, k)
    args = structs.conversion("input", quantized("nvfp4", n, k), values.data_ptr(), "bf16")
    args.keep_tensor_scale = 1
    return bound("quantize", args, values)


def convert() -> Cases:
    n, k = WEIGHTS[1]
    for kind in KINDS:
        for dtype in DTYPES:
            yield f"dequantize {kind} {dtype} {n}x{k}", dequantizing(kind, dtype, n, k)
    for kind in [*KINDS, *ENCODINGS]:
        yield f"quantize {kind} bf16 {n}x{k}", quantizing(kind, n, k)
    moved = stored_bytes("nvfp4", n, k) + 2 * n * k
    one_pass = Contender(lambda: keeping_tensor_scale(n, k), moved)
    yield f"quantize nvfp4 keep_tensor_scale bf16 {n}x{k}", {"mixprec": one_pass, "streaming": streaming(moved)}


def multiplying(kind: str, m: int, n: int, k: int, dtype: str = "bf16", solver: str | None = None) -> Contender:
    def make() -> Call:
        x, y = randn(m, k, dtype=dtype), randn(m, n, dtype=dtype)
        args = structs.matmul_args(
            x.data_ptr(), quantized(kind, n, k), y.data_ptr(), m, dtype, solver=solver and solver.encode()
        )
        return bound("matmul", with_workspace("matmul", args), x, y)

    return Contender(make, stored_bytes(kind, n, k))


def nf4_and_peers(m: int, n: int, k: int) -> dict[str, Contender]:
    moved = stored_bytes("nf4", n, k)
    contenders = {"mixprec": multiplying("nf4", m, n, k), "cuBLAS bf16": dense(m, n, k)}
    if m == 1:
        contenders["streaming"] = streaming(moved)
    if HAS_BITSANDBYTES:
        import bitsandbytes

        def operands() -> Any:
            packed, state = bitsandbytes.functional.quantize_4bit(randn(n, k), blocksize=64, quant_type="nf4")
            return randn(m, k), packed.t(), state

        contenders["bitsandbytes"] = with_operands(bitsandbytes.matmul_4bit, operands, moved)
    return contenders


def matmul() -> Cases:
    for n, k in WEIGHTS:
        for m in (1, 16, 64, 512):
            others = {kind: multiplying(kind, m, n, k) for kind in ("nf4 nested", "mxfp4", "nvfp4")}
            yield f"matmul nf4 M={m} N={n} K={k}", nf4_and_peers(m, n, k) | others
        fp8 = multiplying("fp8_block", 1, n, k)
        yield f"matmul fp8_block M=1 N={n} K={k}", {"mixprec": fp8, "streaming": streaming(fp8.moved)}


def f16() -> Cases:
    """f16 activations, whose scales the kernels check for range, beside bf16."""
    n, k = WEIGHTS[1]
    for kind in ("nf4", "mxfp4", "fp8_block"):
        for m in (1, 16, 64, 512):
            yield (
                f"f16 {kind} M={m} N={n} K={k}",
                {dtype: multiplying(kind, m, n, k, dtype) for dtype in ("f16", "bf16")},
            )


def without_pdl(contender: Contender) -> Contender:
    def make() -> Call:
        call = contender.make()

        def launch() -> None:
            raw.call("set_pdl", 0)
            call()
            raw.call("set_pdl", 1)

        return launch

    return Contender(make, contender.moved)


def pdl() -> Cases:
    """What programmatic dependent launch is worth to back-to-back calls."""
    for m, (n, k) in ((1, WEIGHTS[0]), (1, WEIGHTS[1]), (64, WEIGHTS[1]), (512, WEIGHTS[1])):
        ours = multiplying("nf4", m, n, k)
        yield f"pdl nf4 M={m} N={n} K={k}", {"on": ours, "off": without_pdl(ours)}


def routed(kind: str, experts: int, m: int, n: int, k: int) -> dict[str, Contender]:
    ends = routed_ends(experts, m)
    used = ends[ends > 0].unique().numel()

    def make() -> Call:
        x, y = randn(m, k), randn(m, n)
        args = structs.matmul_args(
            x.data_ptr(), quantized(kind, n, k, experts), y.data_ptr(), m, "bf16", row_ends=ends.data_ptr()
        )
        return bound("matmul", with_workspace("matmul", args), x, y)

    peer = with_operands(
        torch._grouped_mm, lambda: (randn(m, k), randn(experts, n, k).transpose(1, 2), ends), 2 * used * n * k
    )
    return {"mixprec": Contender(make, used * stored_bytes(kind, n, k)), "torch grouped bf16": peer}


def others() -> Cases:
    """Experts in gpt-oss's shape, FP8 with more rows, and the solvers of other GPUs."""
    for m in (4, 256, 8192):
        yield f"experts mxfp4 E=32 M={m} N=5760 K=2880", routed("mxfp4", 32, m, 5760, 2880)
    n, k = WEIGHTS[1]
    for m in (16, 64, 512):
        yield (
            f"fp8_block M={m} N={n} K={k}",
            {"mixprec": multiplying("fp8_block", m, n, k), "cuBLAS bf16": dense(m, n, k)},
        )
    for solver, m, dtype in [
        ("stream", 1, "bf16"),
        ("stream", 16, "bf16"),
        ("mma_fused", 64, "bf16"),
        ("mma_fused", 512, "bf16"),
        ("mma", 512, "bf16"),
        ("simt", 1, "f32"),
        ("simt", 512, "f32"),
    ]:
        ours = multiplying("nf4", m, n, k, dtype, solver)
        yield f"{solver} nf4 {dtype} M={m} N={n} K={k}", {"mixprec": ours, f"cuBLAS {dtype}": dense(m, n, k, dtype)}
