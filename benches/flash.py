"""The peers of `steps.py`: torch's kernels, and FlashAttention-3 and FlashMLA where vLLM or SGLang is installed.

`PEER_LIBRARIES` may instead list their shared libraries, as `PATH` lists folders.
"""

import contextlib
import importlib
import os
from functools import cache
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from operands import with_operands
from steps import Step, integers, starts
from timing import Call, Contender

MODULES = ["vllm.vllm_flash_attn._vllm_fa3_C", "vllm._flashmla_C", "sgl_kernel.flash_ops"]
FA3_BUILDS = {"vLLM": "_vllm_fa3_C", "SGLang": "sgl_kernel"}
FA3_DEFAULTS = {
    **dict.fromkeys(["window_size_left", "window_size_right"], -1),
    **dict.fromkeys(["attention_chunk", "sm_margin", "cp_rank", "max_seqlen_k_new"], 0),
    **dict.fromkeys(["has_softcap", "is_rotary_interleaved", "only_qv"], False),
    "softcap": 0.0,
    "cp_world_size": 1,
}


@cache
def load() -> None:
    for path in filter(None, os.environ.get("PEER_LIBRARIES", "").split(os.pathsep)):
        torch.ops.load_library(path)
    for module in MODULES:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)


def is_installed(namespace: str, name: str) -> bool:
    load()
    return hasattr(getattr(torch.ops, namespace), name)


def call_fa3(build: str, name: str, **given: object) -> Any:
    """The two builds' arguments differ a little, so they go by name. What is not given is None."""
    operator = getattr(getattr(torch.ops, FA3_BUILDS[build]), name).default
    return operator(*((FA3_DEFAULTS | given).get(argument.name) for argument in operator._schema.arguments))


def fa3_options(build: str, step: Step) -> dict[str, Any]:
    """As its engine calls it. vLLM plans once a step for all layers, so that is not timed."""
    options: dict[str, Any] = {"is_causal": step.causal, "num_splits": 1}
    if step.page_size or step.is_ragged or build == "vLLM":
        options |= {"max_seqlen_q": max(step.q_lengths), "max_seqlen_k": max(step.kv_lengths)}
        options["cu_seqlens_q"] = starts(step.q_lengths)
        if not step.page_size:
            options["cu_seqlens_k"] = starts(step.kv_lengths)
    if step.page_size:
        # 32 is vLLM's bound in the steps that it captures in a graph, and 0 is FA3's own choice.
        options["num_splits"] = 32 if build == "vLLM" and sum(step.q_lengths) <= 512 else 0
        options["seqused_k"] = integers(step.kv_lengths)
        if build == "vLLM":
            options["scheduler_metadata"] = call_fa3(
                build,
                "get_scheduler_metadata",
                batch_size=step.batch,
                num_heads=step.heads,
                num_heads_k=step.kv_heads,
                headdim=step.dim - step.value_dim if step.values_in_keys else step.dim,
                headdim_v=step.value_dim,
                qkv_dtype=torch.float8_e4m3fn if step.dtype == "e4m3" else torch.bfloat16,
                page_size=step.page_size,
                **options,
            )
        options["page_table"] = step.table
    if step.dtype == "e4m3":
        options |= {f"{name}_descale": torch.ones(step.batch, step.kv_heads, device="cuda") for name in "qkv"}
    return options | {"softmax_scale": step.dim**-0.5}


def fa3(build: str, step: Step) -> Contender:
    shared_options = cache(lambda: fa3_options(build, step))

    def make() -> Call:
        options = shared_options()
        q, k, v = step.operands()
        tensors = {"q": q.to(k.dtype), "k": k, "v": v}
        if step.values_in_keys:
            split = step.value_dim
            tensors |= {"q": q[..., split:], "q_v": q[..., :split], "k": k[..., split:]}
        elif "cu_seqlens_q" not in options:
            tensors = {name: tensor.unflatten(0, (step.batch, -1)) for name, tensor in tensors.items()}
        return lambda: call_fa3(build, "fwd", **tensors, **options)[0]

    return Contender(make, step.moved)


def flash_mla(step: Step) -> Contender:
    decode = torch.ops._flashmla_C.dense_decode_fwd
    plan: list[Any] = []

    def make() -> Call:
        q, k, _ = step.operands()
        queries, lengths = q.unflatten(0, (step.batch, -1)), step.indices["kv_lengths"]
        arguments = queries, k, step.value_dim, lengths, step.table, step.dim**-0.5, max(step.q_lengths) > 1
        if not plan:
            plan.extend(decode(*arguments, None, None, None)[2:])
        return lambda: decode(*arguments, *plan, None)[0]

    return Contender(make, step.moved)


def through_torch(backend: Any, step: Step) -> Contender:
    def run(*tensors: Any) -> Any:
        by_head = (tensor.unflatten(0, (step.batch, -1)).transpose(1, 2) for tensor in tensors)
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(
                *by_head, is_causal=step.causal, enable_gqa=step.heads != step.kv_heads
            )

    return with_operands(run, step.operands, step.moved)


def peers(step: Step) -> dict[str, Contender]:
    """Those that are installed and take the step."""
    builds = [build for build, namespace in FA3_BUILDS.items() if is_installed(namespace, "fwd")]
    if step.values_in_keys:
        found = {"FlashMLA": flash_mla(step)} if is_installed("_flashmla_C", "dense_decode_fwd") else {}
        return found | ({"FA3 vLLM": fa3("vLLM", step)} if "vLLM" in builds else {})
    if step.dim > 256:
        return {"memory-efficient": through_torch(SDPBackend.EFFICIENT_ATTENTION, step)}
    found = {f"FA3 {build}": fa3(build, step) for build in builds if step.dim == step.value_dim}
    if step.dtype == "bf16" and not step.is_ragged and not step.page_size:
        found["cuDNN"] = through_torch(SDPBackend.CUDNN_ATTENTION, step)
    return found
