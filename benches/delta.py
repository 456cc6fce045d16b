"""The GPU cases for the gated delta rule, the causal convolution and the normalized causal product.

flash-linear-attention (fla) is timed too where it is installed.
"""

import importlib.util
import itertools
from typing import Any

import torch
from torch.nn import functional

import causal
from mixprec import raw
from operands import Cases, bound, randn, with_operands, with_workspace
from timing import Call, Contender, streaming

HEADS, WIDTH, PREFILL = 32, 128, 8192
CHANNELS, TAPS = 8192, 4
Tensors = dict[str, Any]


def inputs(batch: int, length: int, per_channel: bool, dtype: str = "bf16") -> Tensors:
    """Laid out [batch, length, heads, width], as fla has it."""
    tensors = {name: randn(batch, length, HEADS, WIDTH, dtype=dtype) for name in "qkv"}
    g = functional.logsigmoid(randn(batch, length, HEADS, *[WIDTH] * per_channel, dtype="f32")) / 16
    return tensors | {"g": g, "beta": randn(batch, length, HEADS, dtype=dtype).sigmoid()}


def pool(states: Any) -> Any:
    slots = {"slots": len(states), "indices": torch.randperm(len(states), device="cuda", dtype=torch.int32)}
    return raw.struct("state_pool", states=states, slot_stride=states.stride(0), **slots)


def states_for(batch: int) -> Any:
    return randn(batch, HEADS, WIDTH, WIDTH, dtype="f32")


def rule_call(tensors: Tensors, out: Any, dtype: str = "bf16", **options: object) -> Call:
    batch, length, heads, _ = out.shape
    fields = tensors | {"out": out}
    fields |= {f"{name}_strides": value.transpose(1, 2).stride()[:3] for name, value in fields.items()}
    fields |= {"batch": batch, "length": length, "key_heads": heads, "value_heads": heads, "normalize_qk": 1}
    fields |= {"dtype": raw.constant(f"dtype_{dtype}"), "g_dtype": raw.constant("dtype_f32")}
    decay = raw.constant(f"state_decay_per_{'channel' if tensors['g'].dim() == 4 else 'head'}")
    args = raw.struct("gated_delta_rule_args", key_dim=WIDTH, value_dim=WIDTH, decay=decay, **fields, **options)
    return bound("gated_delta_rule", with_workspace("gated_delta_rule", args))


def fla_call(tensors: Tensors, states: Any = None) -> Any:
    name = "kda" if tensors["g"].dim() == 4 else "gated_delta_rule"
    method = "chunk" if states is None else "fused_recurrent"
    operator = getattr(importlib.import_module(f"fla.ops.{name}"), f"{method}_{name}")
    carried = {} if states is None else {"initial_state": states, "output_final_state": True}
    return operator(**tensors, use_qk_l2norm_in_kernel=True, **carried)


def moved(batch: int, length: int, per_channel: bool) -> int:
    return batch * HEADS * WIDTH * (length * (8 + 4 * per_channel) + (8 * WIDTH if length == 1 else 0))


def ours(batch: int, length: int, per_channel: bool, dtype: str = "bf16", **options: object) -> Contender:
    def make() -> Call:
        tensors = inputs(batch, length, per_channel, dtype)
        carried = {"pool": pool(states_for(batch))} if length == 1 else {}
        return rule_call(tensors, torch.empty_like(tensors["v"]), dtype, **carried, **options)

    return Contender(make, moved(batch, length, per_channel))


def fla(batch: int, length: int, per_channel: bool) -> Contender:
    def operands() -> tuple[Tensors, Any]:
        return inputs(batch, length, per_channel), states_for(batch) if length == 1 else None

    return with_operands(fla_call, operands, moved(batch, length, per_channel))


def delta() -> Cases:
    for per_channel in (False, True):
        for batch, length in [(1, PREFILL), (1, 1), (64, 1)]:
            shape = (batch, length, per_channel)
            contenders = {"mixprec": ours(*shape)}
            if length > 1:
                contenders |= {"mixprec f16": ours(*shape, "f16"), "mixprec chunked": ours(*shape, solver=b"chunked")}
                contenders["ten times the length"] = ours(batch, 10 * length, per_channel)
            if importlib.util.find_spec("fla") is not None:
                contenders["fla"] = fla(*shape)
            yield (
                f"decay per {'channel' if per_channel else 'head'} B={batch} L={length} H={HEADS} D={WIDTH}",
                contenders | {"streaming": streaming(moved(*shape))},
            )


def convolution(batch: int, length: int) -> Contender:
    def make() -> Call:
        fields = {name: randn(batch, length, CHANNELS) for name in "xy"}
        fields |= {f"{name}_strides": value.stride()[:2] for name, value in fields.items()}
        fields |= {"weight": randn(CHANNELS, TAPS), "pool": pool(randn(batch, CHANNELS, TAPS - 1))}
        fields |= {"dtype": raw.constant("dtype_bf16"), "activation": raw.constant("activation_silu")}
        args = raw.struct("causal_conv1d_args", batch=batch, length=length, channels=CHANNELS, width=TAPS, **fields)
        return bound("causal_conv1d", args)

    return Contender(make, 2 * CHANNELS * (2 * batch * (length + TAPS - 1) + TAPS))


def conv1d() -> Cases:
    for batch, length in [(1, PREFILL), (1, 10 * PREFILL), (16, 512), (1, 1), (64, 1), (512, 1)]:
        contender = convolution(batch, length)
        yield (
            f"conv1d B={batch} L={length} C={CHANNELS}",
            {"mixprec": contender, "streaming": streaming(contender.moved)},
        )


def fla_normalized(kernel: str, shape: causal.Shape, dtype: str, backward: bool) -> Contender:
    """It is given the features, which our time includes."""
    operator = getattr(importlib.import_module("fla.ops.linear_attn"), f"{kernel}_linear_attn")

    def run(q: Any, k: Any, v: Any, grad: Any) -> Any:
        out = operator(q, k, v, scale=1.0, normalize=True)[0]
        return torch.autograd.grad(out, (q, k, v), grad) if backward else out

    def operands() -> list[Any]:
        q, k, v, grad = (causal.tensor(shape, dtype) for _ in range(4))
        return [*(x.requires_grad_(backward) for x in (functional.elu(q) + 1, functional.elu(k) + 1, v)), grad]

    return with_operands(run, operands, causal.moved(shape, dtype, backward))


def normalized() -> Cases:
    for shape, backward, dtype in itertools.product(causal.SHAPES, (False, True), ("bf16", "f16")):
        contenders = {
            "mixprec": causal.ours(shape, dtype, backward, True),
            "plain": causal.ours(shape, dtype, backward),
        }
        if importlib.util.find_spec("fla") is not None:
            kernels = ("chunk", "fused_chunk")
            contenders |= {f"fla {kernel}": fla_normalized(kernel, shape, dtype, backward) for kernel in kernels}
        yield f"normalized {dtype} {causal.named(shape, backward)}", contenders


def exact(tensors: Tensors) -> Any:
    """The first sequence's output, in f64."""
    q, k, v, g, beta = (value[0].double() for value in tensors.values())
    q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    state, outputs = v.new_zeros(v.shape[1], WIDTH, WIDTH), []
    for t in range(len(q)):
        state = state * g[t].exp().view(len(state), -1, 1)
        new = beta[t, :, None] * (v[t] - (k[t, ..., None] * state).sum(-2))
        state = state + k[t, ..., None] * new[:, None]
        outputs.append((q[t, ..., None] * state).sum(-2))
    return torch.stack(outputs) * WIDTH**-0.5


def errors() -> None:
    """Prints our relative L2 error and fla's, in bf16."""
    for per_channel in (False, True):
        for data in ("random", "nearly equal keys", "strong decay"):
            torch.manual_seed(0)
            tensors = inputs(1, 1024, per_channel)
            if data == "nearly equal keys":
                tensors["k"] = tensors["k"][:, :1] + tensors["k"] / 100
                tensors |= {"g": tensors["g"] / 1024, "beta": torch.full_like(tensors["beta"], 255 / 256)}
            if data == "strong decay":
                tensors["g"] *= 256
            outputs, wanted = {"mixprec": torch.empty_like(tensors["v"])}, exact(tensors)
            rule_call(tensors, outputs["mixprec"])()
            if importlib.util.find_spec("fla") is not None:
                outputs["fla"] = fla_call(tensors)[0]
            for who, out in outputs.items():
                error = (out[0] - wanted).norm() / wanted.norm()
                print(f"decay per {'channel' if per_channel else 'head'}, {data}\t{who}\t{error:.5f}")
