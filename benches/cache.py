"""The GPU cases for what surrounds attention: QK-norm, rotary embedding and the cache write, copies, and merging."""

from typing import Any

import torch

from mixprec import raw
from operands import Cases, bound, randn
from timing import Call, Contender, streaming

BF16 = raw.constant("dtype_bf16")
HEADS, KV_HEADS, DIM, PAGE, POSITIONS = 32, 8, 128, 16, 8192
SLOT = KV_HEADS * DIM


def shuffled(count: int) -> Any:
    return torch.randperm(count, device="cuda").int()


def cache_of(pages: int) -> Any:
    sizes = {"pages": pages, "page_size": PAGE, "heads": KV_HEADS, "head_dim": DIM}
    strides = dict.fromkeys(["k_strides", "v_strides"], (PAGE * SLOT, DIM, SLOT))
    return raw.struct(
        "kv_cache", dtype=BF16, k=randn(pages, PAGE, SLOT), v=randn(pages, PAGE, SLOT), **sizes, **strides
    )


def after_projection(tokens: int, normalizes: bool, fused: bool = True) -> Contender:
    """From the rows of a QKV projection to rotated queries and a filled cache, for one token of each sequence."""

    def make() -> Call:
        q, k, v = randn(tokens, HEADS + 2 * KV_HEADS, DIM).split([HEADS, KV_HEADS, KV_HEADS], 1)
        strides = q.stride()[:2]
        rope = {"dtype": BF16, "table_dtype": BF16, "tokens": tokens, "head_dim": DIM, "x": q, "x_strides": strides}
        rope |= {"heads": HEADS, "cos": randn(POSITIONS, DIM // 2), "sin": randn(POSITIONS, DIM // 2)}
        rope |= {"table_stride": DIM // 2, "table_rows": POSITIONS, "positions": shuffled(POSITIONS)}
        if normalizes:
            rope |= {"x_norm_weight": randn(DIM), "k_norm_weight": randn(DIM), "norm_eps": 1e-6}
        write = {"dtype": BF16, "cache": cache_of(tokens // PAGE + 1), "tokens": tokens, "sequences": tokens}
        write |= {"k": k, "k_strides": strides, "v": v, "v_strides": strides, "table_pages": 1, "block_table_stride": 1}
        slots = shuffled(tokens)
        write |= {"block_table": slots // PAGE, "lengths": slots % PAGE + 1}
        if fused:
            return bound("cache_write", raw.struct("cache_write_args", rope=raw.struct("rope_args", **rope), **write))
        calls = [
            bound("rope", raw.struct("rope_args", k=k, k_strides=strides, k_heads=KV_HEADS, **rope)),
            bound("cache_write", raw.struct("cache_write_args", **write)),
        ]
        return lambda: [call() for call in calls]

    return Contender(make, 4 * tokens * (HEADS + 2 * KV_HEADS) * DIM)


def page_copies(count: int) -> Contender:
    def make() -> Call:
        sources, destinations = shuffled(2 * count).chunk(2)
        indices = {"sequences": count, "sources": sources, "destinations": destinations}
        return bound("cache_copy", raw.struct("cache_copy_args", cache=cache_of(2 * count), whole_pages=1, **indices))

    return Contender(make, 8 * count * PAGE * SLOT)


def merging(parts: int, tokens: int) -> Contender:
    def make() -> Call:
        rows, sums = (0, DIM, HEADS * DIM), (0, tokens, 1)
        args = raw.struct(
            "attention_merge_args",
            **{"dtype": BF16, "parts": parts, "heads": HEADS, "length": tokens, "value_dim": DIM},
            x=randn(parts, tokens, HEADS, DIM),
            x_strides=(tokens * HEADS * DIM, *rows),
            x_log_sum_exp=randn(parts, HEADS, tokens, dtype="f32"),
            x_log_sum_exp_strides=(HEADS * tokens, *sums),
            out=randn(tokens, HEADS, DIM),
            out_strides=rows,
            log_sum_exp=randn(HEADS, tokens, dtype="f32"),
            log_sum_exp_strides=sums,
        )
        return bound("attention_merge", args)

    return Contender(make, (parts + 1) * tokens * HEADS * (2 * DIM + 4))


def cache() -> Cases:
    for tokens in (1, 16, 256, 8192):
        contenders = {
            "QK-norm, rope and write": after_projection(tokens, True),
            "in two calls": after_projection(tokens, True, fused=False),
            "rope and write": after_projection(tokens, False),
        }
        yield f"{tokens} tokens", contenders | {"streaming": streaming(contenders["in two calls"].moved)}
    others = {f"copy {count} pages": page_copies(count) for count in (16, 1024)}
    others |= {f"merge {parts} x {tokens} tokens": merging(parts, tokens) for parts, tokens in [(2, 8192), (8, 64)]}
    for name, ours in others.items():
        yield name, {"mixprec": ours, "streaming": streaming(ours.moved)}
