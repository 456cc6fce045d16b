"""The GPU cases for GGUF's and the integer formats, whose weights are random bytes."""

import ctypes
from typing import Any

import torch

import structs
from mixprec import raw
from operands import Cases, bound, dense, randn, scratch, stream, with_workspace
from quantized import WEIGHTS, multiplying
from timing import Call, Contender, streaming

GGUF = [
    "q4_0",
    "q4_k",
    "iq4_nl",
    "q5_0",
    "q5_k",
    "q6_k",
    "q8_0",
    "q4_1",
    "q5_1",
    "q2_k",
    "q3_k",
    "iq4_xs",
    "gguf_mxfp4",
]
# Each kind's format, and the other fields of its descriptor.
KINDS: dict[str, tuple[str, dict[str, int]]] = {
    "int4 g128": ("ct_packed", {"bits": 4, "blocksize": 128, "scale_dtype": raw.constant("dtype_bf16")}),
    "gptq 4 g128": ("gptq", {"bits": 4, "blocksize": 128}),
    "gptq 4 g128 desc_act": ("gptq", {"bits": 4, "blocksize": 128, "even_groups": 1}),
    "awq g128": ("awq", {"blocksize": 128}),
    "gptq 8 g128": ("gptq", {"bits": 8, "blocksize": 128}),
    "ct_int8": ("ct_int8", {}),
    "llm_int8": ("llm_int8", {}),
    "int8": ("int8", {"blocksize": 256}),
    **{name: (name, {}) for name in GGUF},
    "gptq 3 g128": ("gptq", {"bits": 3, "blocksize": 128}),
    "gptq 2 g128": ("gptq", {"bits": 2, "blocksize": 128}),
}
# With this bit of every byte clear, any scale is finite and under 2.
EXPONENT_TOP = 0x40


def describe(kind: str, n: int, k: int) -> Any:
    name, fields = KINDS[kind]
    groups = k // fields["blocksize"] if "even_groups" in fields else 0
    return raw.struct("weight", format=raw.constant(f"format_{name}"), rows=n, cols=k, indexed_groups=groups, **fields)


def stored_bytes(kind: str, n: int, k: int) -> int:
    return raw.size_of("weight_size", describe(kind, n, k))


def stored(kind: str, n: int, k: int) -> Any:
    memory = scratch(stored_bytes(kind, n, k)).random_(256) & (0xFF ^ EXPONENT_TOP)
    weight = structs.place(describe(kind, n, k), memory.data_ptr(), stream())
    groups = (torch.randperm(k, device="cuda") // weight.blocksize).int()
    weight.group_index = groups.data_ptr()
    weight.kept += [memory, groups]
    return weight


def repacker(weight: Any) -> tuple[Any, Call]:
    """A descriptor, and the call that makes it the weight's repacked form."""
    memory, result = scratch(raw.size_of("weight_repack_size", weight, stream())), raw.struct("weight")
    result.kept.append(memory)
    size = ctypes.sizeof(result)
    return result, lambda: raw.call("weight_repack", weight, memory, memory.numel(), result, size, stream())


def repacked(kind: str, n: int, k: int) -> Any:
    weight, repack = repacker(stored(kind, n, k))
    repack()
    return weight


def product(kind: str, m: int, n: int, k: int, weight_of: Any = repacked) -> Contender:
    def make() -> Call:
        x, y = randn(m, k), randn(m, n)
        args = structs.matmul_args(x.data_ptr(), weight_of(kind, n, k), y.data_ptr(), m, "bf16")
        return bound("matmul", with_workspace("matmul", args), x, y)

    return Contender(make, stored_bytes(kind, n, k))


def formats() -> Cases:
    """Repacked weights beside NF4 and cuBLAS, and at one row beside the bandwidth for their stored bytes."""
    for n, k in WEIGHTS[1:]:
        for m in (1, 16, 64, 512):
            contenders = {"nf4": multiplying("nf4", m, n, k), "cuBLAS bf16": dense(m, n, k)}
            for kind in KINDS:
                contenders[kind] = product(kind, m, n, k)
                if m == 1:
                    contenders[f"streaming {kind}"] = streaming(stored_bytes(kind, n, k))
            yield f"formats M={m} N={n} K={k}", contenders


def decoding(kind: str, n: int, k: int, weight_of: Any) -> Contender:
    def make() -> Call:
        out = randn(n, k)
        return bound("dequantize", structs.conversion("out", weight_of(kind, n, k), out.data_ptr(), "bf16"), out)

    return Contender(make, stored_bytes(kind, n, k) + 2 * n * k)


def layouts() -> Cases:
    """Dequantizing both layouts, repacking, and multiplying by the stored one."""
    n, k = WEIGHTS[1]
    for kind in KINDS:

        def repacking(kind: str = kind) -> Call:
            return repacker(stored(kind, n, k))[1]

        from_stored = decoding(kind, n, k, stored)
        yield (
            f"layouts {kind} N={n} K={k}",
            {
                "streaming": streaming(from_stored.moved),
                "dequantize stored": from_stored,
                "dequantize repacked": decoding(kind, n, k, repacked),
                "repack": Contender(repacking, 2 * stored_bytes(kind, n, k)),
                **{f"stored M={m}": product(kind, m, n, k, stored) for m in (1, 16, 512)},
            },
        )
