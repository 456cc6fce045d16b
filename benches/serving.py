"""The GPU cases for attention as a server calls it. A case's name starts with its group."""

import itertools
import random
from collections.abc import Iterator

import flash
from operands import Cases
from steps import Step

Steps = Iterator[tuple[str, Step]]
Shape = tuple[int, int, int, int, int]  # batch, heads, KV heads, length, head size
LONG = [(4, 16, 16, 4096, 128), (1, 16, 16, 16384, 128), (4, 32, 32, 4096, 64), (2, 8, 8, 8192, 256)]
SHORT = [(batch, 32, 8, length, 128) for batch, length in [(1, 512), (1, 1024), (16, 512), (8, 1024), (1, 4096)]]


def drawn(count: int, low: int, high: int) -> list[int]:
    generator = random.Random(0)
    return [generator.randint(low, high) for _ in range(count)]


def whole(group: str, shape: Shape, causal: bool, dtype: str = "bf16", value_dim: int = 0) -> tuple[str, Step]:
    batch, heads, kv_heads, length, dim = shape
    name = f"B={batch} H={heads}/{kv_heads} S={length} D={dim}" + f"/{value_dim}" * bool(value_dim) + " causal" * causal
    lengths = [length] * batch
    return f"{group}: {name}", Step(lengths, lengths, heads, kv_heads, dim, value_dim or dim, causal, dtype)


def prefills() -> Steps:
    for dtype in ("bf16", "e4m3"):
        for shape, causal in [*itertools.product(LONG, (False, True)), *((shape, True) for shape in SHORT)]:
            yield whole(f"prefill {dtype}", shape, causal, dtype)
        for count, low, high in ((16, 100, 4000), (64, 16, 512)):
            lengths = drawn(count, low, high)
            yield f"prefill {dtype}: packed {count} of {low}..{high}", Step(lengths, lengths, dtype=dtype)


def paged_steps() -> Steps:
    for context in (2048, 8192):
        mixed = Step([2048] + [1] * 63, [context, *drawn(63, 100, 8000)], page_size=16)
        yield f"mixed: 2048 of {context} + 63 decodes of 100..8000", mixed
        yield f"mixed: chunk 2048 of {context}", Step([2048], [context], page_size=16)
    for batch, queries, context in [(8, 4, 4096), (8, 8, 4096), (8, 32, 4096), (1, 64, 32768)]:
        step = Step([queries] * batch, [context] * batch, page_size=16)
        yield f"mixed: speculative B={batch} Q={queries} S={context}", step
    decodes = {f"B={batch} S={length}": [length] * batch for batch, length in [(1, 1024), (1, 32768), (32, 4096)]}
    decodes["B=128 S=100..8000"] = drawn(128, 100, 8000)
    for dtype, (name, lengths) in itertools.product(("bf16", "e4m3"), decodes.items()):
        yield f"decoding: {dtype} cache {name}", Step([1] * len(lengths), lengths, dtype=dtype, page_size=16)
    for (batch, length), heads in itertools.product([(128, 4096), (1, 8192)], (128, 16)):
        step = Step([1] * batch, [length] * batch, heads, 1, 576, 512, page_size=64, values_in_keys=True)
        yield f"MLA: B={batch} H={heads} S={length}", step


def other_heads() -> Steps:
    for batch, heads in [(1, 16), (4, 16)]:
        yield whole("heads of 512", (batch, heads, heads, 2048, 512), True)
    yield whole("images", (64, 12, 12, 197, 64), False)
    yield whole("MLA prefill", (1, 128, 128, 4096, 192), True, value_dim=128)


def steps() -> Steps:
    return itertools.chain(prefills(), paged_steps(), other_heads())


def serving() -> Cases:
    for name, step in steps():
        yield name, {"mixprec": step.ours()} | flash.peers(step)
