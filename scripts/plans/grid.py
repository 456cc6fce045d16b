"""Draws a call to each general form, to each typed form, and to what views or copies a weight.

Each operation's function returns its argument struct. A draw need not be valid, but its buffers must cover it.
"""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from draw import ITEM_BYTES, WORKSPACE, Draw, Fields

FLOATS = ("f32", "f16", "bf16")
MOSTLY_HALVES = (*FLOATS, "f16", "bf16")
NUMBERS = (*FLOATS, "f64")
STORED = (*NUMBERS, "e4m3", "e5m2", "e4m3_fnuz", "u8")
# A block's values and bytes, for each width of code.
GGUF = {"q2_k": (256, 84), "q3_k": (256, 110), "q4_0": (32, 18), "q4_k": (256, 144), "q5_0": (32, 22)}
GGUF |= {"q6_k": (256, 210), "q8_0": (32, 34)}
QUANTIZED = ("int8", "fp4", "nf4", "fp8_block", "mxfp4", "nvfp4", *GGUF)
ACTIVATIONS = (0, 0, 0, 0, "activation_relu", "activation_gelu", "activation_gelu_tanh", "activation_silu")
TOKENS = (1, 1, 2, 4, 8, 9, 16, 17, 32, 48, 64, 100, 128, 129, 256, 384, 512, 1000, 4096, 16384, 70000)
FEATURES = (64, 128, 512, 768, 1024, 2048, 2880, 4096, 4096, 7168, 8192, 11008, 14336, 28672, 128256)
LENGTHS = (1, 8, 9, 32, 33, 128, 500, 1024, 2048, 4096, 8192, 32768, 131072)

HEADER = re.sub(r"/\*.*?\*/", "", (Path(__file__).parents[2] / "include/mixprec.h").read_text(), flags=re.DOTALL)
PROTOTYPES: dict[str, str] = dict(re.findall(r"\bmxp_status\s+(\w+)\((.*?)\);", HEADER, flags=re.DOTALL))
OPERATIONS: dict[str, Callable[[Draw], Any]] = {}


def operation(function: Callable[[Draw], Any]) -> Callable[[Draw], Any]:
    OPERATIONS[function.__name__] = function
    return function


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def weight(g: Draw, name: str, dtype: str, experts: int, rows: int, cols: int, views: bool = True) -> Fields:
    """The fields of a weight in the format `name`, or sometimes of a view of a larger one."""
    w: Fields = {"format": f"format_{name}", "dtype": dtype, "experts": experts, "rows": rows, "cols": cols}
    if views and g.chance(0.15):
        w |= {"row_offset": g.pick(0, 3, 128), "col_offset": g.pick(0, 5, 128, 128), "stored_cols": cols + 128}
        rows, cols = rows + w["row_offset"], w["stored_cols"]

    def plane(field: str, kind: str, count: int) -> None:
        w.update(g.rows(field, kind, max(experts, 1), count, "expert_stride"))

    values = rows * cols
    if name == "dense":
        plane("data", dtype, values)
    elif name in GGUF:
        block_values, block_bytes = GGUF[name]
        plane("data", "e4m3+", ceil_div(values, block_values) * block_bytes)
    elif name == "fp8_block":
        w["block_rows"], w["blocksize"] = g.pick((128, 128), (128, 128), (1, 128), (1, cols), (rows, cols), (24, 40))
        w["scale_dtype"] = g.pick("f32", "f32", "f16", "bf16", "e8m0")
        plane("data", "e4m3", values)
        plane("scales", w["scale_dtype"] + "+", ceil_div(rows, w["block_rows"]) * ceil_div(cols, w["blocksize"]))
    elif name == "mxfp4":
        plane("data", "u8", ceil_div(values, 2))
        plane("scales", "e8m0", ceil_div(values, 32))
    elif name == "nvfp4":
        plane("data", "u8", ceil_div(values, 2))
        plane("scales", "e4m3+", ceil_div(values, 16))
        plane("tensor_scale", "f32+", 1)
    else:
        w["blocksize"], w["nested_blocksize"] = g.pick(32, 64, 64, 64, 128, 256, 4096), g.pick(0, 0, 0, 256, 256, 32)
        w["code"], blocks = g.table() if name == "int8" else 0, ceil_div(values, w["blocksize"])
        plane("data", "u8", values if name == "int8" else ceil_div(values, 2))
        plane("scales", "u8" if w["nested_blocksize"] else "f32+", blocks)
        if w["nested_blocksize"]:
            plane("nested_scales", "f32+", ceil_div(blocks, w["nested_blocksize"]))
            plane("nested_offset", "f32+", 1)
            w["nested_code"] = g.table()
    return w


def any_weight(g: Draw, *formats: str, views: bool = True) -> Any:
    shape = g.maybe(0.25, g.count(3, 8, 128)), g.count(160, 1, *FEATURES), g.width(640, g.pick(32, 128), *FEATURES)
    return g.passed("weight", "weight", weight(g, g.pick(*formats), g.pick(*FLOATS), *shape, views))


def dense_side(g: Draw, name: str, w: Any) -> Fields:
    dtype = g.pick(*FLOATS)
    fields = g.rows(name, dtype, max(w.experts, 1) * w.rows, w.cols, "row_stride")
    return fields | {f"{name}_dtype": dtype, f"{name}_expert_stride": w.rows * (w.cols + g.padding), "weight": w}


@operation
def dequantize(g: Draw) -> Any:
    return g.passed("args", "dequantize_args", dense_side(g, "out", any_weight(g, "dense", *QUANTIZED)))


@operation
def quantize(g: Draw) -> Any:
    name = g.pick(*QUANTIZED)
    options = {"fp8_block": "round_scales_up", "mxfp4": "round_scales_up", "nvfp4": "keep_tensor_scale"}
    option = {options[name]: g.pick(0, 1)} if name in options else {}
    return g.passed("args", "quantize_args", dense_side(g, "input", any_weight(g, name, views=False)), option)


def scalars(g: Draw, *names: str) -> Fields:
    in_stream = g.pick(0, 1)
    values = {name: g.array("f32+", 1) if in_stream else g.host(ctypes.c_float(0.75)) for name in names}
    return g.some(0.4, **values) | {"scalars_in_stream_memory": in_stream}


def epilogue(g: Draw, dtype: str) -> Fields:
    options: Fields = {"c_dtype": dtype, "bias_dtype": g.pick(*FLOATS), "activation": g.pick(*ACTIVATIONS)}
    return options | scalars(g, "alpha", "beta") | g.some(0.2, batch_invariant=1)


@operation
def matmul(g: Draw) -> Any:
    name, dtype, experts = g.pick("dense", *QUANTIZED), g.pick(*MOSTLY_HALVES), g.maybe(0.25, g.count(3, 8, 32, 256))
    m, k, y_dtype = g.count(100, *TOKENS), g.width(640, g.pick(32, 128), *FEATURES), g.pick(dtype, dtype, *FLOATS)
    options, products = epilogue(g, y_dtype), []
    for index in range(g.pick(1, 1, 1, 1, 2, 3, 5)):
        n = g.count(200, *FEATURES)
        fields = g.rows("y", y_dtype, m, n, "row_stride")
        if g.chance(0.3):
            fields |= g.rows("c", y_dtype, m, n, "row_stride")
        if g.chance(0.3):
            fields |= g.rows("bias", options["bias_dtype"], max(experts, 1), n, "expert_stride")
        w = g.passed(f"weight{index}", "weight", weight(g, name, dtype, experts, n, k))
        products.append(g.struct("matmul_product", fields, weight=w))
    options |= {"products": g.struct_list("products", products), "product_size": ctypes.sizeof(products[0])}
    options |= {"product_count": len(products), "row_ends": experts and g.indices(experts, m + 1, rising=True)}
    x = g.rows("x", dtype, m, k, "row_stride")
    return g.passed("args", "matmul_args", options, x, m=m, x_dtype=dtype, y_dtype=y_dtype)


def gemm_fields(g: Draw, batch: int) -> Fields:
    dtype, d_dtype = g.pick(*MOSTLY_HALVES, "e4m3", "e4m3"), g.pick(*FLOATS)
    m, n = g.count(150, *TOKENS), g.width(160, 8, *FEATURES)
    k = g.width(g.pick(320, 1280), 16, *FEATURES)
    a: Fields = epilogue(g, d_dtype) | {"m": m, "n": n, "k": k, "batch": batch, "allow_tf32": g.pick(0, 1)}
    a |= {"a_dtype": dtype, "b_dtype": dtype, "d_dtype": d_dtype}
    a["a_layout"], a_shape = g.pick(*[("layout_row_major", (m, k))] * 3, ("layout_column_major", (k, m)))
    a["b_layout"], b_shape = g.pick(*[("layout_column_major", (n, k))] * 2, ("layout_row_major", (k, n)))
    matrices = [("a", dtype, a_shape), ("b", dtype, b_shape), ("d", d_dtype, (m, n)), ("c", d_dtype, (m, n))]
    for name, kind, (rows, cols) in matrices[: g.pick(3, 3, 4)]:
        a |= g.rows(name, kind, batch * rows, cols) | {f"{name}_batch_stride": rows * (cols + g.padding)}
    if g.chance(0.3):
        a |= g.rows("bias", a["bias_dtype"], batch, n, "batch_stride")
    if dtype == "e4m3" and g.chance(0.8):
        a["scaling"], blocks = g.pick("scaling_tensor", "scaling_block"), ceil_div(k, 128)
        a |= {"a_scales": g.array("f32+", m, blocks), "b_scales": g.array("f32+", n, blocks)}
        if a["scaling"] == "scaling_block":
            a |= {"a_scales_row_stride": blocks, "b_scales_col_stride": blocks}
            a |= {"a_scales_k_stride": 1, "b_scales_k_stride": 1}
    return a


@operation
def gemm(g: Draw) -> Any:
    return g.passed("args", "gemm_args", gemm_fields(g, g.count(3, 1, 1, 1, 1, 4, 64)))


@operation
def grouped_gemm(g: Draw) -> Any:
    grouping, groups = g.pick("rows", "k", "list"), g.count(4, 1, 8, 32, 256)
    a = gemm_fields(g, groups)
    if grouping == "list":
        lists = {"sizes": g.values(ctypes.c_int64, [a["m"], a["n"], a["k"]] * groups)}
        lists["strides"] = g.values(ctypes.c_int64, [a.get(f"{name}_stride", 0) for name in "abcd"] * groups)
        for name in [name for name in "abcd" if name in a]:
            first, step = a.pop(name), a[f"{name}_batch_stride"] * ITEM_BYTES.get(a[f"{name}_dtype"], 1)
            lists[name] = g.values(ctypes.c_void_p, [first + group * step for group in range(groups)])
    else:
        lists = {"ends": g.indices(groups, 1 + a["m" if grouping == "rows" else "k"], rising=True)}
    shared = g.passed("gemm", "gemm_args", a)
    return g.passed("args", "grouped_gemm_args", lists, gemm=shared, grouping=f"grouping_{grouping}")


def causal(g: Draw, backward: bool) -> Any:
    dtype, batch, heads = g.pick(*MOSTLY_HALVES, "f64"), g.count(3, 1, 2, 16), g.count(2, 1, 4, 32)
    length, normalized, packed = g.count(700, *LENGTHS), g.maybe(0.3, 1), g.chance(0.25)
    key_dim, value_dim = (g.width(96, 16, 16, 32, 64, 64, 128, 128, 256, 512) for _ in range(2))
    out_dtype, grad_dtype = (g.pick(dtype, dtype, dtype, "f32") for _ in range(2))

    def series(prefix: str, *names: str) -> Fields:
        fields: Fields = {}
        for name in names:
            width = key_dim if name in ("q", "k") else value_dim
            kind = out_dtype if name == "out" else grad_dtype if prefix else dtype
            fields |= g.tensor(prefix + name, kind, batch, heads, length, width)
        return fields

    def states(prefix: str) -> Fields:
        real, fields = "f64+" if dtype == "f64" else "f32+", {}
        for end in ("in", "out"):
            fields[f"{prefix}state_{end}"] = g.array(real, batch, heads, key_dim, value_dim)
            fields[f"{prefix}sums_{end}"] = normalized and g.array(real, batch, heads, key_dim)
        return g.some(0.4, **fields)

    a = {"dtype": dtype, "out_dtype": out_dtype, "batch": batch, "heads": heads, "length": length}
    a |= {"normalized": normalized}
    a |= {"key_dim": key_dim, "value_dim": value_dim} | series("", "q", "k", "v", "out") | states("")
    a |= g.some(0.2, key_lengths=g.indices(batch, length + 1), eps=g.host(ctypes.c_double(1e-3)))
    if packed:
        a |= {"cu_seqlens": g.indices(batch + 1, length + 1, rising=True), "max_length": g.pick(0, length // 2)}
    if not backward:
        return g.passed("args", "causal_dot_product_args", a)
    forward = g.passed("forward", "causal_dot_product_args", a)
    gradients = series("grad_", "out", *g.pick("qkv", "qkv", "qkv", "q", "k", "kv")) | states("grad_")
    return g.passed("args", "causal_dot_product_backward_args", gradients, forward=forward, grad_dtype=grad_dtype)


@operation
def causal_dot_product(g: Draw) -> Any:
    return causal(g, backward=False)


@operation
def causal_dot_product_backward(g: Draw) -> Any:
    return causal(g, backward=True)


def pooled_batch(g: Draw, dtype: str, slot_size: int) -> Fields:
    """Sequences, perhaps packed, and perhaps a pool of states for them."""
    batch, length = g.count(3, 1, 2, 64), g.count(200, *LENGTHS)
    a: Fields = {"batch": batch, "length": length}
    if g.chance(0.3):
        a |= {"cu_seqlens": g.indices(batch + 1, length + 1, rising=True), "max_length": g.pick(0, 1, length // 2)}
    if g.chance(0.7):
        pool = {"states": g.array(dtype, batch + 1, slot_size), "slots": batch + 1, "slot_stride": slot_size}
        pool |= g.some(0.5, indices=g.values(ctypes.c_int32, range(-1, batch - 1)), has_state=g.array("bool", batch))
        pool |= g.some(0.2, token_indices=g.values(ctypes.c_int32, range(batch, batch + batch * length)))
        a["pool"] = g.passed("pool", "state_pool", pool)
    return a


@operation
def gated_delta_rule(g: Draw) -> Any:
    dtype, gates, key_heads = g.pick(*MOSTLY_HALVES), g.pick(*FLOATS), g.count(2, 1, 16)
    heads, decay = key_heads * g.count(2, 1, 2), g.pick(0, 1, 1, 2)
    key_dim, value_dim = (g.width(96, 16, 64, 128, 128, 128, 256) for _ in range(2))
    a = pooled_batch(g, "f32", heads * key_dim * value_dim)
    decays = key_dim if decay == 2 else 1
    for names, kind, count, width in [
        (("q", "k"), dtype, key_heads, key_dim),
        (("v", "out"), dtype, heads, value_dim),
        (("g",), gates, heads, decays),
        (("beta",), gates + "+", heads, 1),
    ]:
        for name in names:
            a |= g.tensor(name, kind, a["batch"], count, a["length"], width)
    a |= {"dtype": dtype, "key_heads": key_heads, "value_heads": heads, "key_dim": key_dim, "value_dim": value_dim}
    a |= {"g_dtype": gates, "beta_dtype": gates, "decay": decay, "decay_activation": g.pick(1, 2), "decay_bound": -5.0}
    a |= g.some(0.5, a_log=g.array("f32", heads), dt_bias=g.array("f32", heads, decays), beta_sigmoid=1, no_delta=1)
    return g.passed("args", "gated_delta_rule_args", a, normalize_qk=1)


@operation
def causal_conv1d(g: Draw) -> Any:
    dtype, channels, width = g.pick(*FLOATS), g.width(600, 8, 4096, 8192), g.pick(1, 2, 3, 4, 4)
    a = pooled_batch(g, dtype, channels * (width - 1))
    for name in "xy":
        a |= g.tensor(name, dtype, a["batch"], a["length"], channels)
    a |= g.some(0.5, bias=g.array(dtype, channels), activation="activation_silu")
    a |= {"dtype": dtype, "channels": channels, "width": width, "weight": g.array(dtype, channels, width)}
    return g.passed("args", "causal_conv1d_args", a)


def paged_cache(g: Draw, dtype: str, heads: int, head_dim: int, sequences: int, length: int) -> Fields:
    """A cache, and a block table that gives each sequence pages of its own for `length` tokens."""
    stored, page_size = g.pick(dtype, dtype, "e4m3", "e5m2") if dtype in FLOATS else dtype, g.pick(1, 16, 16, 64, 256)
    each = ceil_div(length, page_size)
    shape = {"pages": sequences * each, "heads": heads, "page_size": page_size, "head_dim": head_dim}
    cache = shape | g.tensor("k", stored, *shape.values()) | g.tensor("v", stored, *shape.values())
    if stored not in FLOATS:
        cache |= g.some(0.5, k_scale=g.array("f32+", 1), v_scale=g.array("f32+", 1))
    table = {"block_table": g.values(ctypes.c_int32, range(sequences * each)[::-1]), "block_table_stride": each}
    return table | {"table_pages": each, "cache": g.passed("cache", "kv_cache", cache, dtype=stored)}


@operation
def attention_backward(g: Draw) -> Any:
    dtype, batch, kv_heads = g.pick(*MOSTLY_HALVES), g.count(2, 1, 4), g.count(2, 1, 8)
    heads, queries, keys = kv_heads * g.count(3, 1, 4), g.count(200, *LENGTHS), g.count(200, *LENGTHS)
    dim = g.width(128, 16, 64, 80, 128, 192, 256, 512)
    value_dim = g.pick(dim, dim, min(dim, 128))
    shapes = {"q": (heads, queries, dim), "k": (kv_heads, keys, dim), "v": (kv_heads, keys, value_dim)}
    shapes["out"] = heads, queries, value_dim
    a: Fields = {"dtype": dtype, "batch": batch, "q_heads": heads, "kv_heads": kv_heads, "causal": g.pick(0, 1)}
    a |= {"q_length": queries, "kv_length": keys, "head_dim": dim, "value_dim": value_dim}
    a |= g.some(0.2, cu_seqlens_q=g.indices(batch + 1, queries + 1, rising=True), kv_lengths=g.indices(batch, keys + 1))
    a |= g.some(0.1, softcap=30.0, dropout=0.25, window_left=g.count(100, 4096))
    tensors = (g.tensor(name, dtype, batch, *shape) for name, shape in shapes.items())
    forward = g.passed("forward", "attention_args", a, *tensors, log_sum_exp=g.array("f32", batch, heads, queries))
    gradients = (g.tensor(f"grad_{name}", dtype, batch, *shapes[name]) for name in ("out", *g.pick("qkv", "qkv", "kv")))
    return g.passed("args", "attention_backward_args", *gradients, forward=forward)


@operation
def attention(g: Draw) -> Any:
    dtype = g.pick(*MOSTLY_HALVES, "f16", "bf16", "e4m3", "e4m3", "e5m2", "e4m3_fnuz")
    batch, kv_heads = g.count(2, 1, 1, 4, 64), g.count(2, 1, 2, 8, 32)
    heads, dim = kv_heads * g.count(3, 1, 1, 4, 8), g.width(128, 16, 32, 64, 64, 80, 96, 128, 128, 128, 192, 256, 512)
    queries, keys = g.count(g.pick(1, 100), 1, 1, 1, 4, 48, 64, *LENGTHS[:-2]), g.count(400, *LENGTHS)
    a: Fields = {"dtype": dtype, "batch": batch, "q_heads": heads, "kv_heads": kv_heads, "head_dim": dim}
    a |= {"q_length": queries, "causal": g.pick(0, 1)} | g.tensor("q", dtype, batch, heads, queries, dim)
    if g.chance(0.35):
        a |= paged_cache(g, dtype, kv_heads, dim, batch, keys) | {"kv_lengths": g.indices(batch, keys + 1)}
    else:
        a |= g.tensor("k", dtype, batch, kv_heads, keys, dim) | g.tensor("v", dtype, batch, kv_heads, keys, dim)
        a |= {"kv_length": keys} | g.some(0.15, cu_seqlens_kv=g.indices(batch + 1, keys + 1, rising=True))
    a |= g.some(0.2, cu_seqlens_q=g.indices(batch + 1, queries + 1, rising=True), max_kv_length=ceil_div(keys, 2))
    a |= g.some(0.15, max_q_length=ceil_div(queries, 2), window_left=g.count(100, 128, 4096), window_right=3)
    a |= g.some(0.2, scale=g.host(ctypes.c_float(0.1)), sinks=g.array("f32", heads))
    a |= g.some(0.06, softcap=30.0, dropout=0.25, alibi_slopes=g.array("f32+", heads))
    a |= g.some(0.2, **{name: g.array("f32", batch, heads, queries) for name in ("log_sum_exp", "row_max")})
    if g.chance(0.1):
        kind = g.pick(*FLOATS, "bool")
        a |= {"bias_dtype": kind, "bias": g.array(kind, queries, keys + 256), "bias_strides": (0, 0, keys + 256, 1)}
    if dtype not in FLOATS:
        a |= {"fp8_mode": g.pick("fp8_mode_strict", "fp8_mode_fast")} | g.some(0.5, out_dtype=g.pick("f16", "bf16"))
        names = ("descale_q", "descale_k", "descale_v", "descale_s", "scale_s", "scale_o", "amax_s", "amax_o")
        a |= g.some(0.4, **{name: g.array("f32+", 1) for name in names})
    return g.passed("args", "attention_args", a, g.tensor("out", a.get("out_dtype", dtype), batch, heads, queries, dim))


def rotation(g: Draw, dtype: str, tokens: int, head_dim: int) -> Fields:
    heads, table_dtype = g.count(8, 1, 8, 32), g.pick(dtype, "f32")
    a = {"dtype": dtype, "table_dtype": table_dtype, "tokens": tokens, "heads": heads, "head_dim": head_dim}
    a |= {name: g.array(table_dtype, tokens, head_dim) for name in ("cos", "sin")}
    a |= g.some(0.4, interleaved=1, high_precision=1, width=head_dim // 4 * 2, positions=g.indices(tokens, tokens))
    a |= g.some(0.3, inverse=1, x_norm_weight=g.array(dtype, head_dim), k_norm_weight=g.array(dtype, head_dim))
    return a | {"table_stride": head_dim, "table_rows": tokens} | g.tensor("x", dtype, tokens, heads, head_dim)


@operation
def rope(g: Draw) -> Any:
    dtype, tokens, dim = g.pick(*FLOATS), g.count(60, *TOKENS), g.width(256, 16, 64, 80, 128, 256)
    keys = g.tensor("k", dtype, tokens, 2, dim) | {"k_heads": 2} if g.chance(0.5) else {}
    return g.passed("args", "rope_args", rotation(g, dtype, tokens, dim), keys)


@operation
def cache_write(g: Draw) -> Any:
    dtype, tokens, heads = g.pick(*FLOATS), g.count(12, *TOKENS), g.count(3, 1, 8)
    dim = g.width(128, 16, 64, 80, 128, 256)
    a = paged_cache(g, dtype, heads, dim, tokens, 20)
    if g.chance(0.5):
        a = {"cache": a["cache"], "slots": g.values(ctypes.c_int32, range(0, 3 * tokens, 3))}
    else:
        a |= {"sequences": tokens, "lengths": g.indices(tokens, 20)}
    if g.chance(0.5):
        a["rope"] = g.passed("rope", "rope_args", rotation(g, dtype, tokens, dim))
    a |= g.tensor("k", dtype, tokens, heads, dim) | g.tensor("v", dtype, tokens, heads, dim)
    return g.passed("args", "cache_write_args", a, dtype=dtype, tokens=tokens)


@operation
def cache_copy(g: Draw) -> Any:
    sequences = g.count(12, 1, 16, 256)
    cache = paged_cache(g, g.pick(*FLOATS), g.count(3, 1, 8), g.width(128, 16, 64, 128), 2 * sequences, 1)["cache"]
    a = {"sources": g.values(ctypes.c_int32, range(sequences)), "sequences": sequences, "copies": 1}
    a["destinations"] = g.values(ctypes.c_int32, range(sequences, 2 * sequences))
    return g.passed("args", "cache_copy_args", a, g.some(0.5, whole_pages=1), cache=cache)


@operation
def attention_merge(g: Draw) -> Any:
    dtype, parts, dim = g.pick(*FLOATS), g.count(4, 2, 8), g.width(128, 16, 64, 128, 512)
    heads, length = g.count(4, 8, 32), g.count(12, *TOKENS)
    a = {"dtype": dtype, "parts": parts, "batch": 1, "heads": heads, "length": length, "value_dim": dim}
    a |= g.tensor("x", dtype, parts, 1, heads, length, dim) | g.tensor("out", dtype, 1, heads, length, dim)
    a |= g.tensor("x_log_sum_exp", "f32", parts, 1, heads, length, 1)
    return g.passed("args", "attention_merge_args", a)


def matrices(g: Draw, **dtypes: str) -> Fields:
    """Matrices of one shape, and that shape."""
    most_rows, most_cols = g.pick((60, 600), (60, 600), (3, 40000))
    a = {"rows": g.count(most_rows, *TOKENS), "cols": g.width(most_cols, 8, *FEATURES)}
    for name, dtype in dtypes.items():
        a |= g.rows(name, dtype, a["rows"], a["cols"])
    return a


def rms_norm_fields(g: Draw) -> Fields:
    dtype = g.pick(*NUMBERS)
    a = matrices(g, x=dtype, y=dtype, **g.some(0.5, residual=dtype))
    return a | {"dtype": dtype, "eps": 1e-5, "weight": g.maybe(0.7, g.array(dtype, a["cols"]))}


@operation
def rms_norm(g: Draw) -> Any:
    return g.passed("args", "rms_norm_args", rms_norm_fields(g))


@operation
def rms_norm_backward(g: Draw) -> Any:
    a = rms_norm_fields(g)
    b = g.rows("grad_y", a["dtype"], a["rows"], a["cols"]) | g.rows("grad_x", a["dtype"], a["rows"], a["cols"])
    b |= g.some(0.6, grad_weight=g.array(a["dtype"], a["cols"]))
    return g.passed("args", "rms_norm_backward_args", b, forward=g.passed("forward", "rms_norm_args", a))


def layer_norm_fields(g: Draw, statistics: float) -> Fields:
    x, y = g.pick(*[(dtype, dtype) for dtype in NUMBERS], ("f32", "f16"), ("f32", "bf16"))
    a, real = matrices(g, x=x, y=y), "f64+" if x == "f64" else "f32+"
    a |= g.some(0.7, gamma=g.array(y, a["cols"]), beta=g.array(y, a["cols"]))
    a |= g.some(statistics, mean=g.array(real, a["rows"]), rstd=g.array(real, a["rows"]))
    return a | {"x_dtype": x, "y_dtype": y, "eps": 1e-5}


@operation
def layer_norm(g: Draw) -> Any:
    return g.passed("args", "layer_norm_args", layer_norm_fields(g, 0.5))


@operation
def layer_norm_backward(g: Draw) -> Any:
    a = layer_norm_fields(g, 1)
    b = g.rows("grad_y", a["y_dtype"], a["rows"], a["cols"])
    b |= g.rows("grad_x", a["x_dtype"], a["rows"], a["cols"]) if g.chance(0.8) else {}
    b |= g.some(0.6, grad_gamma=g.array(a["y_dtype"], a["cols"]), grad_beta=g.array(a["y_dtype"], a["cols"]))
    return g.passed("args", "layer_norm_backward_args", b, forward=g.passed("forward", "layer_norm_args", a))


@operation
def gate(g: Draw) -> Any:
    dtype = g.pick(*NUMBERS)
    if g.chance(0.5):
        return g.passed(
            "args", "gate_args", matrices(g, gate=dtype, up=dtype, out=dtype), dtype=dtype, kind="gate_silu"
        )
    a = matrices(g, out=dtype)
    a |= g.rows("gate", dtype, a["rows"], 2 * a["cols"])
    return g.passed("args", "gate_args", a, dtype=dtype, kind="gate_gpt_oss")


@operation
def gate_backward(g: Draw) -> Any:
    dtype = g.pick(*NUMBERS)
    a = matrices(g, gate=dtype, up=dtype)
    b: Fields = {}
    for name in ("grad_out", "grad_gate", "grad_up"):
        b |= g.rows(name, dtype, a["rows"], a["cols"])
    forward = g.passed("forward", "gate_args", a, dtype=dtype, kind="gate_general", activation=g.pick(*range(7)))
    return g.passed("args", "gate_backward_args", b, forward=forward)


@operation
def gather(g: Draw) -> Any:
    dtype = g.pick(*STORED, "i32", "i64")
    a = matrices(g, table=dtype, out=dtype)
    return g.passed(
        "args", "gather_args", a, dtype=dtype, table_rows=a["rows"], indices=g.indices(a["rows"], a["rows"])
    )


@operation
def cast(g: Draw) -> Any:
    x, y = g.pick(*STORED), g.pick(*STORED)
    return g.passed("args", "cast_args", matrices(g, x=x, y=y), scalars(g, "scale"), x_dtype=x, y_dtype=y)


@operation
def argmax(g: Draw) -> Any:
    dtype = g.pick(*FLOATS)
    a = matrices(g, x=dtype)
    outputs = {"indices": g.array("i32", a["rows"]), "values": g.maybe(0.5, g.array(dtype, a["rows"]))}
    return g.passed("args", "argmax_args", a, outputs, dtype=dtype)


@operation
def scatter(g: Draw) -> Any:
    dtype, table_rows = g.pick(*STORED), g.count(20)
    a = matrices(g, x=dtype)
    a |= g.rows("table", dtype, table_rows, a["cols"]) | {"indices": g.indices(a["rows"], table_rows)}
    return g.passed("args", "scatter_args", a, dtype=dtype, table_rows=table_rows)


@operation
def fill(g: Draw) -> Any:
    dtype = g.pick(*STORED)
    return g.passed("args", "fill_args", matrices(g, out=dtype), dtype=dtype, value=g.pick(0.0, 3.0, 0.1))


@operation
def elementwise(g: Draw) -> Any:
    out = g.pick(*FLOATS)
    a: Fields = matrices(g, out=out) | {"out_dtype": out, "activation": g.pick(*ACTIVATIONS)}
    for name, dtype in {"x": g.pick(*FLOATS), **g.some(0.6, factor=g.pick(*FLOATS), addend=out)}.items():
        strides = g.pick((a["cols"], 1), (a["cols"], 1), (0, 1), (1, 0))
        a |= {name: g.array(dtype, a["rows"], a["cols"]), f"{name}_dtype": dtype, f"{name}_strides": strides}
    return g.passed("args", "elementwise_args", a)


@operation
def sample(g: Draw) -> Any:
    dtype = g.pick(*FLOATS)
    a = matrices(g, logits=dtype)
    rows, vocab = a["rows"], a.pop("cols")
    a |= g.some(0.5, **{name: g.array("f32+", rows) for name in ("temperature", "top_p", "logprobs")})
    a |= g.some(0.5, top_k=g.indices(rows, 100))
    return g.passed("args", "sample_args", a, dtype=dtype, vocab=vocab, tokens=g.array("i32", rows))


@operation
def top_k(g: Draw) -> Any:
    dtype = g.pick(*FLOATS)
    a = matrices(g, x=dtype)
    k = min(a["cols"], g.count(50))
    a |= {"indices": g.array("i32", a["rows"], k), "logprobs": g.maybe(0.5, g.array("f32", a["rows"], k))}
    return g.passed("args", "top_k_args", a, dtype=dtype, k=k)


@operation
def cross_entropy(g: Draw) -> Any:
    dtype = g.pick(*FLOATS)
    a = matrices(g, logits=dtype, **g.some(0.7, grad_logits=dtype))
    rows, vocab = a["rows"], a.pop("cols")
    a |= {"labels": g.indices(rows, vocab), "losses": g.array("f32", rows), "loss": g.array("f32", 1)}
    a |= g.some(0.5, mean=1, label_smoothing=0.1, soft_cap=2.0)
    return g.passed("args", "cross_entropy_args", a, dtype=dtype, label_dtype="i32", vocab=vocab)


def score_matrices(g: Draw, *names: str) -> Fields:
    dtype = g.pick(*FLOATS)
    a = matrices(g, **dict.fromkeys(names, dtype))
    shape = {"batch": 1, "heads": 1, "q_length": a.pop("rows"), "kv_length": a.pop("cols")}
    return a | shape | {"dtype": dtype} | g.some(0.5, causal=1, scale=0.125)


@operation
def scaled_softmax(g: Draw) -> Any:
    return g.passed("args", "scaled_softmax_args", score_matrices(g, "x", "y"))


@operation
def scaled_softmax_backward(g: Draw) -> Any:
    return g.passed("args", "scaled_softmax_backward_args", score_matrices(g, "y", "grad_y", "grad_x"))


def routing_shape(g: Draw) -> Fields:
    experts = g.width(320, 8, 8, 32, 128, 256, 1024)
    return {"tokens": g.count(100, *TOKENS), "experts": experts, "k": min(experts, g.count(8))}


@operation
def route(g: Draw) -> Any:
    dtype, a = g.pick(*FLOATS), routing_shape(g)
    a |= {"choices": g.array("i32", a["tokens"], a["k"]), "scoring": g.pick("scoring_softmax", "scoring_sigmoid")}
    a |= g.some(0.6, weights=g.array("f32", a["tokens"], a["k"]), renormalize=1)
    return g.passed("args", "route_args", a, g.rows("logits", dtype, a["tokens"], a["experts"]), dtype=dtype)


@operation
def expert_sort(g: Draw) -> Any:
    a = routing_shape(g)
    pairs = a["tokens"] * a["k"]
    a |= g.some(0.6, **{name: g.array("i32", pairs) for name in ("row_pairs", "row_tokens", "pair_rows")})
    a |= {"choices": g.indices(pairs, a["experts"]), "row_ends": g.array("i32", a["experts"])}
    return g.passed("args", "expert_sort_args", a)


@operation
def combine(g: Draw) -> Any:
    dtype, k = g.pick(*FLOATS), g.count(8)
    a = matrices(g, x=dtype, out=dtype)
    a |= {"pair_rows": g.indices(a["rows"] * k, a["rows"]), "weights": g.maybe(0.7, g.array("f32", a["rows"], k))}
    return g.passed("args", "combine_args", a, dtype=dtype, tokens=a["rows"], k=k)


def tensor_list(g: Draw) -> Fields:
    tensors = []
    for _ in range(g.count(5, 1, 2, 30, 150)):
        count, param = g.width(20000, 8, *FEATURES, 4096 * 4096), g.pick(*FLOATS)
        grad, moment = g.pick(*FLOATS) if param == "f32" else g.pick(param, "f32"), g.pick(param, "f32")
        t = {"count": count, "param_dtype": param, "grad_dtype": grad, "moment_dtype": moment, "copy_dtype": "bf16"}
        kinds = {"grad": grad, "param": param, "m": moment, "v": moment + "+"}
        kinds |= g.some(0.5 * (param == "f32"), copy="bf16")
        tensors.append(g.struct("adam_tensor", t, {name: g.array(kind, count) for name, kind in kinds.items()}))
    address = g.struct_list("tensors", tensors)
    return {"tensors": address, "tensor_count": len(tensors), "tensor_size": ctypes.sizeof(tensors[0])}


@operation
def adam(g: Draw) -> Any:
    a = tensor_list(g) | {"decay": g.pick("decay_coupled", "decay_decoupled"), "step": g.count(1000)}
    a |= g.some(0.3, lr_in_stream=g.array("f32+", 1), grad_scale=g.array("f32+", 1), skip=g.indices(1, 2))
    a |= g.some(0.3, steps_taken=g.values(ctypes.c_int64, [3]))
    return g.passed("args", "adam_args", a, weight_decay=0.1, beta1=0.9, beta2=0.99, eps=1e-8, lr=0.01)


@operation
def sgd(g: Draw) -> Any:
    return g.passed("args", "sgd_args", tensor_list(g), step=g.count(3), momentum=g.pick(0.0, 0.9), lr=0.01)


@operation
def lamb(g: Draw) -> Any:
    return g.passed("args", "lamb_args", tensor_list(g), step=g.count(1000), weight_decay=g.pick(0.0, 0.1), lr=0.01)


@operation
def grad_norm(g: Draw) -> Any:
    a = g.some(0.5, max_norm=g.host(ctypes.c_float(1)), loss_scale=g.array("f32+", 1), grad_scale=g.array("f32", 1))
    a |= g.some(0.5, skip=g.array("i32", 1))
    return g.passed("args", "grad_norm_args", tensor_list(g), a, norm=g.array("f32", 1))


def flat_forms() -> list[str]:
    """The typed forms, whose names end in a dtype or a format, and the calls on weights."""
    typed = r"_(b?f\d\d(_\w+)?|e\dm\d\w*|[iu]\d+|int8|\w*fp?4|fp8_block)$"
    return [name for name in PROTOTYPES if re.search(rf"{typed}|^mxp_weight_(?!init)", name)]


def flat_argument(g: Draw, symbol: str, kind: str, name: str) -> Any:
    """A value that suits a parameter's C type and name. Every buffer is as long as the largest problem needs."""
    if "mxp_weight" in kind or kind == "size_t *":
        if kind.startswith("const"):
            views = symbol != "mxp_weight_place"
            drawn = any_weight(g, "dense", *QUANTIZED, views=views)
            return ctypes.c_void_p(g.struct_list(name, [drawn] * 2) if name == "weights" else ctypes.addressof(drawn))
        g.answer = g.struct("weight") if "mxp_weight" in kind else ctypes.c_size_t()
        return ctypes.c_void_p(ctypes.addressof(g.answer))
    if kind == "size_t":
        room = 1 << 40 if g.scale == "model" else 1 << 21
        return ctypes.c_size_t(ctypes.sizeof(g.struct("weight")) if name == "size" else room)
    if kind == "float":
        return ctypes.c_float(0.5)
    if "*" not in kind:
        is_width = re.fullmatch(r"n|cols|\w+_dim|block\w+" + ("|k" if "tokens" not in PROTOTYPES[symbol] else ""), name)
        value = g.pick(32, 64) if is_width else g.pick(2, 4)
        if symbol.startswith("mxp_weight_stack"):
            value = g.pick(1, 2)
        elif symbol.startswith("mxp_weight"):
            value = g.pick(0, 0, 1, 128) if name in ("row", "col", "first") else g.pick(1, 2, 32, 128)
        elif kind == "int32_t":
            value = g.pick(0, 1)
        elif g.scale == "model" and not name.startswith("block"):
            value *= g.pick(1, 2, 64)
        return ctypes.c_int64(value) if kind == "int64_t" else ctypes.c_int32(value)
    if name == "workspace":
        return ctypes.c_void_p(WORKSPACE)
    if name.endswith("code"):
        return ctypes.c_void_p(g.table())
    if "const int32_t" in kind:
        return ctypes.c_void_p(g.values(ctypes.c_int32, range(64)))
    # Bytes from 0x28 to 0x3F make a positive, finite number of any type.
    by_type = {"float": "f32+", "double": "f64+", "uint8_t": "e8m0" if name == "scales" else "u8"}
    elements = by_type.get(kind.split()[-2], "e4m3+")
    return ctypes.c_void_p(g.array(elements, 1 << 21 if name == "memory" else 1 << 15, aligned=True))


def draw_call(symbol: str, g: Draw) -> None:
    if symbol.removeprefix("mxp_") in OPERATIONS:
        g.argument("&args", ctypes.c_void_p(ctypes.addressof(OPERATIONS[symbol.removeprefix("mxp_")](g))))
        return
    for kind, name in re.findall(r"\s*([^,]*?) ?(\w+)(?:,|$)", " ".join(PROTOTYPES[symbol].split())):
        if kind == "mxp_stream":
            g.stream_at = len(g.arguments)
        else:
            g.argument(name, flat_argument(g, symbol, kind, name))
