"""The GPU cases for attention. cuDNN's FP8 kernels are timed too where its Python front end is installed."""

import importlib
import importlib.util
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from mixprec import raw
from operands import Cases, bound, randn, scratch, stream, with_operands, with_workspace
from timing import Call, Contender, streaming

Shape = tuple[int, int, int, int]  # batch, heads, length, head size
SHAPES = [(4, 16, 4096, 128), (1, 16, 16384, 128), (4, 32, 4096, 64), (2, 8, 8192, 256)]
STANDARD = [(shape, causal) for shape in SHAPES for causal in (False, True)]
CONTEXTS = [(1, 32768), (32, 4096)]  # batch and length, for heads as Llama-3-8B has them
Q_HEADS, KV_HEADS, HEAD_DIM = 32, 8, 128


def named(shape: Shape, causal: bool) -> str:
    return "B={} H={} S={} D={}".format(*shape) + " causal" * causal


def moved(shape: Shape, size: int) -> int:
    return int(4 * size * torch.Size(shape).numel())


def strided(**tensors: Any) -> dict[str, object]:
    return tensors | {f"{name}_strides": tensor.stride()[:3] for name, tensor in tensors.items()}


def ours(shape: Shape, causal: bool, dtype: str = "bf16", mode: str = "", **options: object) -> Contender:
    def make() -> Call:
        batch, heads, length, dim = shape
        fields = strided(**{name: randn(*shape, dtype=dtype) for name in ("q", "k", "v", "out")}) | options
        fields |= {"batch": batch, "q_heads": heads, "kv_heads": heads, "q_length": length, "kv_length": length}
        if mode:
            scales = ["descale_q", "descale_k", "descale_v", "descale_s", "scale_s", "scale_o", "amax_s", "amax_o"]
            fields |= {name: torch.ones(1, device="cuda") for name in scales}
            fields["fp8_mode"] = raw.constant(f"fp8_mode_{mode}")
        tag = raw.constant(f"dtype_{dtype}")
        args = raw.struct("attention_args", dtype=tag, head_dim=dim, causal=causal, **fields)
        return bound("attention", with_workspace("attention", args))

    return Contender(make, moved(shape, 1 if mode else 2))


def through_torch(backend: Any, shapes: list[Shape], size: int, **options: bool) -> Contender:
    def run(*tensors: Any) -> Any:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(*tensors, **options)

    return with_operands(run, lambda: [randn(*shape) for shape in shapes], size)


def cudnn_fp8(shape: Shape, causal: bool) -> Contender:
    cudnn = importlib.import_module("cudnn")
    handle, wide, narrow = cudnn.create_handle(), cudnn.data_type.FLOAT, cudnn.data_type.FP8_E4M3

    def make() -> Call:
        graph = cudnn.pygraph(io_data_type=narrow, intermediate_data_type=wide, compute_data_type=wide, handle=handle)
        values = [randn(*shape, dtype="e4m3") for _ in range(4)]
        strides, one = list(values[0].stride()), [1] * 4
        inputs = [graph.tensor(dim=list(shape), stride=strides, data_type=narrow) for _ in range(3)]
        scales = [graph.tensor(dim=one, stride=one, data_type=wide) for _ in range(6)]
        options = {"generate_stats": False, "attn_scale": shape[3] ** -0.5, "use_causal_mask": causal}
        out, _, *peaks = graph.sdpa_fp8(*inputs, *scales, **options)
        out.set_output(True).set_dim(list(shape)).set_stride(strides).set_data_type(narrow)
        for peak in peaks:
            peak.set_output(True).set_dim(one).set_stride(one).set_data_type(wide)
        graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        buffers = dict(zip([*inputs, out], values, strict=True))
        buffers |= {scalar: torch.ones(one, device="cuda") for scalar in [*scales, *peaks]}
        workspace = scratch(graph.get_workspace_size() + 1)

        def call() -> None:
            cudnn.set_stream(handle=handle, stream=stream())
            graph.execute(buffers, workspace, handle=handle)

        return call

    return Contender(make, moved(shape, 1))


def cache_bytes(batch: int, length: int, dtype: str = "bf16") -> int:
    return (2 if dtype == "e4m3" else 4) * batch * length * KV_HEADS * HEAD_DIM


def paged(batch: int, queries: int, length: int, dtype: str = "bf16", page_size: int = 16) -> Contender:
    """The last queries of each sequence, on a cache of shuffled pages."""

    def make() -> Call:
        pages = batch * length // page_size
        stored = strided(**{name: randn(pages, KV_HEADS, page_size, HEAD_DIM, dtype=dtype) for name in "kv"})
        sizes = {"pages": pages, "page_size": page_size, "heads": KV_HEADS, "head_dim": HEAD_DIM}
        fields = strided(**{name: randn(batch, Q_HEADS, queries, HEAD_DIM) for name in ("q", "out")}) | {
            "cache": raw.struct("kv_cache", dtype=raw.constant(f"dtype_{dtype}"), **sizes, **stored),
            "block_table": torch.randperm(pages, device="cuda", dtype=torch.int32),
            "kv_lengths": torch.full((batch,), length, device="cuda", dtype=torch.int32),
        }
        fields |= dict.fromkeys(["table_pages", "block_table_stride"], length // page_size)
        fields |= {"batch": batch, "q_heads": Q_HEADS, "kv_heads": KV_HEADS, "q_length": queries, "head_dim": HEAD_DIM}
        args = raw.struct("attention_args", dtype=raw.constant("dtype_bf16"), causal=1, **fields)
        return bound("attention", with_workspace("attention", args))

    return Contender(make, cache_bytes(batch, length, dtype))


def attention() -> Cases:
    for shape, causal in STANDARD:
        backends = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}
        contenders = {"mixprec": ours(shape, causal), "portable": ours(shape, causal, solver=b"mma")}
        for who, backend in backends.items():
            contenders[who] = through_torch(backend, [shape] * 3, moved(shape, 2), is_causal=causal)
        yield f"bf16 {named(shape, causal)}", contenders


def attention_fp8() -> Cases:
    for shape, causal in STANDARD:
        contenders = {f"mixprec {mode}": ours(shape, causal, "e4m3", mode) for mode in ("fast", "strict")}
        contenders["mixprec bf16"] = ours(shape, causal)
        if importlib.util.find_spec("cudnn") is not None:
            contenders["cuDNN"] = cudnn_fp8(shape, causal)
        yield f"e4m3 {named(shape, causal)}", contenders


def decode() -> Cases:
    for batch, length in CONTEXTS:
        shapes, size = (
            [(batch, Q_HEADS, 1, HEAD_DIM)] + [(batch, KV_HEADS, length, HEAD_DIM)] * 2,
            cache_bytes(batch, length),
        )
        contenders = {
            "mixprec": paged(batch, 1, length),
            "FP8 cache": paged(batch, 1, length, "e4m3"),
            "pages of 1": paged(batch, 1, length, page_size=1),
            "cuDNN": through_torch(SDPBackend.CUDNN_ATTENTION, shapes, size, enable_gqa=True),
        }
        yield f"decode B={batch} S={length}", contenders | {"streaming": streaming(size)}


def attention_others() -> Cases:
    """What the options and the other solvers cost, and a chunk of a prompt on a paged cache."""
    shape = SHAPES[0]
    contenders = {
        "plain": ours(shape, True),
        "f16": ours(shape, True, "f16"),
        "window of 1024": ours(shape, True, window_left=1024),
        "soft-capping": ours(shape, True, softcap=50.0),
        "ALiBi": ours(shape, True, alibi_slopes=torch.full((shape[1],), 0.01, device="cuda")),
        "bias": ours(
            shape,
            True,
            bias=randn(shape[2], shape[2]),
            bias_strides=(0, 0, shape[2], 1),
            bias_dtype=raw.constant("dtype_bf16"),
        ),
        "chunks of 1024": ours(shape, True, attention_chunk=1024),
        "batch-invariant": ours(shape, True, batch_invariant=1),
        "dropout": ours(shape, True, dropout=0.1),
        "portable strict": ours(shape, True, "e4m3", "strict", solver=b"mma"),
        "f32": ours(shape, True, "f32"),
    }
    yield f"options {named(shape, True)}", contenders
    yield "chunk of 1024 S=8192", {"bf16 cache": paged(1, 1024, 8192), "FP8 cache": paged(1, 1024, 8192, "e4m3")}


def errors() -> None:
    """Prints each mode's rms error as a share of exact attention's rms, with f16 output and a `scale_s` of 256."""
    one, scale = torch.ones(1, device="cuda"), torch.full((1,), 256.0, device="cuda")
    for length, mean in [(128, 0), (1024, 0), (8192, 0), (65536, 0), (8192, 4)]:
        torch.manual_seed(0)
        q, k = randn(1, 8, 2048, 128, dtype="e4m3"), randn(1, 8, length, 128, dtype="e4m3")
        v, out = (randn(*k.shape) + mean).to(k.dtype), randn(*q.shape, dtype="f16")
        exact = (q[0, 0].double() @ k[0, 0].double().T * 128**-0.5).softmax(-1) @ v[0, 0].double()
        fields = strided(q=q, k=k, v=v, out=out) | {"scale_s": scale, "descale_s": one / scale, "head_dim": 128}
        fields |= {"batch": 1, "q_heads": 8, "kv_heads": 8, "q_length": 2048, "kv_length": length}
        fields |= {"dtype": raw.constant("dtype_e4m3"), "out_dtype": raw.constant("dtype_f16")}
        for mode in ("strict", "fast"):
            args = raw.struct("attention_args", fp8_mode=raw.constant(f"fp8_mode_{mode}"), **fields)
            bound("attention", with_workspace("attention", args))()
            print(f"keys={length} mean of V={mean}\t{mode}\t{(out[0, 0] - exact).norm() / exact.norm():.2%}")
