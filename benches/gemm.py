"""The GPU cases for GEMM and grouped GEMM."""

from typing import Any

import torch

from mixprec import raw
from operands import Cases, bound, dense, randn, routed_ends, with_operands, with_workspace
from timing import Call, Contender

SHAPES = [(4096,) * 3, (8192,) * 3, (2048, 14336, 4096), (2048, 4096, 14336), (128, 4096, 4096), (16, 14336, 4096)]
EXPERTS = [(8, 8192, 14336, 4096), (128, 32768, 1536, 2048), (128, 512, 1536, 2048)]  # groups, rows, N, K
SIZES = {"f32": 4, "f16": 2, "bf16": 2, "e4m3": 1}


def arguments(a: Any, b: Any, d: Any, dtype: str, **fields: object) -> Any:
    """For `d = a @ b`, where b and d may be stacks. FP8 gets block scales, laid out as `mxp_quantize` leaves them."""
    (m, k), n, tag = a.shape, b.shape[-1], raw.constant(f"dtype_{dtype}")
    fields |= {"a_dtype": tag, "b_dtype": tag, "d_dtype": raw.constant("dtype_bf16") if dtype == "e4m3" else tag}
    for name, matrix in (("a", a), ("b", b), ("d", d)):
        fields |= {name: matrix, f"{name}_stride": max(matrix.stride()[-2:])}
        if name != "d":
            fields[f"{name}_layout"] = raw.constant(f"layout_{'row' if matrix.stride(-1) == 1 else 'column'}_major")
        if matrix.dim() == 3:
            fields |= {"batch": len(matrix), f"{name}_batch_stride": matrix.stride(0)}
    if dtype == "e4m3":
        a_scales, b_scales = (torch.rand(*s, k // 128, device="cuda") for s in ([m], [b.numel() // (k * n), n // 128]))
        fields |= {"scaling": raw.constant("scaling_block"), "a_scales": a_scales, "b_scales": b_scales}
        fields |= {"a_scales_row_stride": k // 128, "a_scales_k_stride": 1, "b_scales_col_stride": k // 128}
        fields |= {"b_scales_k_stride": 1, "b_scales_batch_stride": b_scales.stride(0)}
    return raw.struct("gemm_args", m=m, n=n, k=k, **fields)


def output(dtype: str, *shape: int) -> Any:
    return randn(*shape, dtype="bf16" if dtype == "e4m3" else dtype)


def multiplying(m: int, n: int, k: int, dtype: str = "bf16", extra: str = "", **fields: object) -> Contender:
    """`extra` names an epilogue: "bias", "gelu" with a bias, or "residual"."""

    def make() -> Call:
        d = output(dtype, m, n)
        args = arguments(randn(m, k, dtype=dtype), randn(n, k, dtype=dtype).t(), d, dtype, **fields)
        bias = output(dtype, n)
        if extra in ("bias", "gelu"):
            args.bias, args.bias_dtype = bias.data_ptr(), args.d_dtype
        if extra == "gelu":
            args.activation = raw.constant("activation_gelu_tanh")
        if extra == "residual":
            args.c, args.c_stride, args.c_dtype = args.d, args.d_stride, args.d_dtype
        return bound("gemm", with_workspace("gemm", args), bias)

    return Contender(make, n * k * SIZES[dtype])


def block_scaled(m: int, n: int, k: int) -> Contender:
    def operands() -> Any:
        scales = torch.rand(k // 128, m, device="cuda").t(), torch.rand(n // 128, k // 128, device="cuda").t()
        return randn(m, k, dtype="e4m3"), randn(n, k, dtype="e4m3").t(), *scales

    return with_operands(lambda *x: torch._scaled_mm(*x, out_dtype=torch.bfloat16), operands, n * k)


def gemm() -> Cases:
    for m, n, k in SHAPES:
        contenders = {"mixprec": multiplying(m, n, k), "cuBLAS": dense(m, n, k)}
        yield f"gemm bf16 M={m} N={n} K={k}", contenders
        yield (
            f"gemm fp8 M={m} N={n} K={k}",
            {"mixprec": multiplying(m, n, k, "e4m3"), "cuBLASLt": block_scaled(m, n, k)},
        )
        yield f"gemm mma M={m} N={n} K={k}", contenders | {"mixprec": multiplying(m, n, k, solver=b"mma")}


def eight_bit(dtype: str, *shape: int) -> Any:
    if dtype == "i8":
        return torch.randint(-128, 128, shape, device="cuda", dtype=torch.int8)
    return randn(*shape, dtype=dtype)


def row_scaled(dtype: str, m: int, n: int, k: int) -> dict[str, Contender]:
    def operands() -> list[Any]:
        scales = torch.rand(m, 1, device="cuda"), torch.rand(1, n, device="cuda")
        return [eight_bit(dtype, m, k), eight_bit(dtype, n, k).t(), *scales]

    def make() -> Call:
        a, b, a_scales, b_scales = operands()
        args = arguments(a, b, randn(m, n), "bf16", a_scales=a_scales, b_scales=b_scales)
        args.a_dtype = args.b_dtype = raw.constant(f"dtype_{dtype}")
        args.scaling, args.a_scales_row_stride, args.b_scales_col_stride = raw.constant("scaling_row"), 1, 1
        return bound("gemm", with_workspace("gemm", args))

    def peer(a: Any, b: Any, *scales: Any) -> Any:
        return torch._int_mm(a, b) if dtype == "i8" else torch._scaled_mm(a, b, *scales, out_dtype=torch.bfloat16)

    return {"mixprec": Contender(make, n * k), "torch": with_operands(peer, operands, n * k)}


def w8a8() -> Cases:
    """A scale for each token and each channel. torch's int8 product has no scales, and gives int32."""
    for dtype in ("e4m3", "i8"):
        for m, n, k in SHAPES[:4]:
            yield f"w8a8 {dtype} M={m} N={n} K={k}", row_scaled(dtype, m, n, k)


def grouping(kind: str, operands: Any, ends: Any, dtype: str, moved: float) -> Contender:
    def make() -> Call:
        a, b, d = operands()
        inner = arguments(a, b, d, dtype)
        args = raw.struct("grouped_gemm_args", gemm=inner, grouping=raw.constant(f"grouping_{kind}"), ends=ends)
        return bound("grouped_gemm", args)

    return Contender(make, moved)


def experts(groups: int, rows: int, n: int, k: int, dtype: str = "bf16") -> Contender:
    def operands() -> Any:
        return randn(rows, k, dtype=dtype), randn(groups, n, k, dtype=dtype).mT, output(dtype, rows, n)

    return grouping("rows", operands, routed_ends(groups, rows), dtype, groups * n * k * SIZES[dtype])


def forward(groups: int, rows: int, n: int, k: int) -> dict[str, Contender]:
    ours, ends = experts(groups, rows, n, k), routed_ends(groups, rows)
    peer = with_operands(torch._grouped_mm, lambda: (randn(rows, k), randn(groups, n, k).mT, ends), ours.moved)
    return {"mixprec": ours, "torch (CUTLASS)": peer, "mixprec fp8": experts(groups, rows, n, k, "e4m3")}


def weight_gradient(groups: int, rows: int, n: int, k: int) -> dict[str, Contender]:
    ends, moved = routed_ends(groups, rows), 2 * groups * n * k
    ours = grouping("k", lambda: (randn(rows, n).t(), randn(rows, k), randn(groups, n, k)), ends, "bf16", moved)
    peer = with_operands(torch._grouped_mm, lambda: (randn(rows, n).t(), randn(rows, k), ends), moved)
    return {"mixprec": ours, "torch (CUTLASS)": peer}


def grouped() -> Cases:
    for groups, rows, n, k in EXPERTS:
        yield f"grouped bf16 G={groups} rows={rows} N={n} K={k}", forward(groups, rows, n, k)
    for groups, rows, n, k in EXPERTS[:2]:
        yield f"weight gradient bf16 G={groups} rows={rows} N={n} K={k}", weight_gradient(groups, rows, n, k)


def fused(extra: str, m: int, n: int, k: int) -> dict[str, Contender]:
    peers: dict[str, Any] = {
        "bias": torch.addmm,
        "gelu": lambda *x: torch._addmm_activation(*x, use_gelu=True),
        "residual": torch.Tensor.addmm_,
    }
    added = (m, n) if extra == "residual" else (n,)
    peer = with_operands(peers[extra], lambda: (randn(*added), randn(m, k), randn(n, k).t()), 2 * n * k)
    return {"mixprec": multiplying(m, n, k, extra=extra), "cuBLAS": peer}


def as_tf32(a: Any, b: Any) -> Any:
    torch.set_float32_matmul_precision("high")
    product = a @ b.t()
    torch.set_float32_matmul_precision("highest")
    return product


def gemm_others() -> Cases:
    """Epilogues, other types and shapes, and what batch invariance costs."""
    m, n, k = SHAPES[0]
    for extra in ("bias", "gelu", "residual"):
        yield f"{extra} bf16 M={m} N={n} K={k}", fused(extra, m, n, k)
    yield f"f32 M={m} N={n} K={k}", {"mixprec": multiplying(m, n, k, "f32"), "cuBLAS": dense(m, n, k, "f32")}
    peer = with_operands(as_tf32, lambda: (randn(m, k, dtype="f32"), randn(n, k, dtype="f32")), 4 * n * k)
    yield f"tf32 M={m} N={n} K={k}", {"mixprec": multiplying(m, n, k, "f32", allow_tf32=1), "cuBLAS": peer}
    for m, n, k in [
        (1, 4096, 4096),
        (1, 4096, 14336),
        (64, 1024, 4096),
        (512, 4096, 4096),
        (1024, 1024, 1024),
        (64, 64, 1 << 18),
    ]:
        invariant = multiplying(m, n, k, batch_invariant=1)
        yield (
            f"bf16 M={m} N={n} K={k}",
            {"mixprec": multiplying(m, n, k), "cuBLAS": dense(m, n, k), "invariant": invariant},
        )
