"""The quantized matmul beside Marlin and Machete where vLLM is installed, and Humming where that is.

The peers multiply by int4 in groups of 128. `PEER_LIBRARIES` may name vLLM's library, as for `flash.py`.
"""

import contextlib
import importlib
import importlib.util
import json
from functools import cache
from typing import Any

import torch

import flash
from formats import product
from operands import Cases, dense, randn, with_operands
from quantized import WEIGHTS, multiplying
from timing import Contender

ROWS = [1, 4, 16, 32, 64, 128, 512, 4096]
GROUP = 128
UINT4B8 = 1125899907892224  # vllm.scalar_type.scalar_types.uint4b8.id


def codes(n: int, k: int) -> Any:
    """GPTQ's [K / 8, N] words, column-major."""
    return torch.randint(256, (n, k // 2), device="cuda", dtype=torch.uint8).view(torch.int32).t()


def marlin(m: int, n: int, k: int) -> Contender:
    none = torch.empty(0, device="cuda", dtype=torch.int32)
    locks = torch.zeros(torch.cuda.get_device_properties(0).multi_processor_count, device="cuda", dtype=torch.int32)

    def operands() -> Any:
        packed = torch.ops._C.gptq_marlin_repack(codes(n, k).contiguous(), none, k, n, 4, False)
        return randn(m, k), packed, randn(k // GROUP, n)

    def run(x: Any, packed: Any, scales: Any) -> Any:
        tensors = x, None, packed, None, scales, None, None, none, none, none, locks
        whole_k, atomic_add, f32_reduction, float_zeros = True, False, True, False
        return torch.ops._C.marlin_gemm(*tensors, UINT4B8, m, n, k, whole_k, atomic_add, f32_reduction, float_zeros)

    return with_operands(run, operands, n * k // 2)


def machete(m: int, n: int, k: int) -> Contender:
    def operands() -> Any:
        packed = torch.ops._C.machete_prepack_B(codes(n, k), torch.bfloat16, UINT4B8, torch.bfloat16)
        return randn(m, k), packed, randn(k // GROUP, n)

    def run(x: Any, packed: Any, scales: Any) -> Any:
        return torch.ops._C.machete_mm(x, packed, UINT4B8, None, scales, None, GROUP, None, None, None)

    return with_operands(run, operands, n * k // 2)


@cache
def humming_layer(n: int, k: int) -> Any:
    weights = {"dtype": "int4", "group_size": GROUP}
    layer = importlib.import_module("humming.layer").HummingLayer(
        shape_n=n, shape_k=k, weight_config=weights, torch_dtype=torch.bfloat16
    )
    layer.cuda().load_from_unquantized(randn(n, k))
    layer.transform()
    return layer


def humming(m: int, n: int, k: int) -> Contender:
    """With its default tuning, cut to this row count so that only that kernel is compiled."""
    layer, forward = humming_layer(n, k), importlib.import_module("humming.forward").humming_forward
    spans = importlib.import_module("humming.tune").get_heuristics_config(layer.humming_config)
    tuning = json.dumps([span for span in spans if span[0] < m <= span[1]])
    others = {name: getattr(layer, name, None) for name in ("zero_point", "bias", "weight_scale_2", "locks")}

    def run(x: Any, packed: Any, scales: Any) -> Any:
        config = layer.humming_config
        return forward(config, inputs=x, weight=packed, weight_scale=scales, tuning_config=tuning, **others)

    return with_operands(
        run, lambda: (randn(m, k), layer.weight.data.clone(), layer.weight_scale.data.clone()), n * k // 2
    )


def contenders(m: int, n: int, k: int) -> dict[str, Contender]:
    with contextlib.suppress(ImportError):
        importlib.import_module("vllm._custom_ops")
    found = {"mixprec int4": product("int4 g128", m, n, k), "mixprec NF4": multiplying("nf4", m, n, k)}
    if flash.is_installed("_C", "marlin_gemm"):
        found["Marlin"] = marlin(m, n, k)
    if flash.is_installed("_C", "machete_mm") and torch.cuda.get_device_capability() == (9, 0):
        found["Machete"] = machete(m, n, k)
    if importlib.util.find_spec("humming"):
        found["Humming"] = humming(m, n, k)
    return found | {"cuBLAS bf16": dense(m, n, k)}


def w4a16() -> Cases:
    for n, k in WEIGHTS[:3]:
        for m in ROWS:
            yield f"w4a16 M={m} N={n} K={k}", contenders(m, n, k)


def rows() -> Cases:
    """The chart's cases."""
    n, k = WEIGHTS[1]
    for m in ROWS:
        yield f"rows M={m} N={n} K={k}", contenders(m, n, k)
