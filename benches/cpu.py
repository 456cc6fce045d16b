"""The CPU cases. They need NumPy, and for the peer the files of bitsandbytes, but no torch."""

import ctypes
import importlib.util
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import structs
from mixprec import raw

N, K = 14336, 4096


def bitsandbytes_kernel(weight: Any, out: int) -> Callable[[], object] | None:
    spec = importlib.util.find_spec("bitsandbytes")
    if spec is None or spec.origin is None:
        return None
    kernel = ctypes.CDLL(str(Path(spec.origin).with_name("libbitsandbytes_cpu.so"))).cdequantize_blockwise_cpu_nf4_bf16
    kernel.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_longlong] * 3
    return lambda: kernel(weight.data, weight.scales, out, weight.blocksize, N, K)


def main() -> None:
    rng = np.random.default_rng(0)
    values = (rng.standard_normal((N, K), dtype=np.float32).view(np.uint32) >> 16).astype(np.uint16)
    out, shape = values.copy(), structs.describe("nf4", N, K)
    memory = np.zeros(raw.size_of("weight_size", shape), np.uint8)
    weight = structs.place(shape, memory.ctypes.data, raw.HOST)

    def bound(operation: str, args: Any) -> Callable[[], object]:
        return lambda: raw.call(operation, args, raw.HOST)

    calls = {
        "quantize": bound("quantize", structs.conversion("input", weight, values.ctypes.data, "bf16")),
        "dequantize": bound("dequantize", structs.conversion("out", weight, out.ctypes.data, "bf16")),
    }
    if peer := bitsandbytes_kernel(weight, out.ctypes.data):
        calls["bitsandbytes dequantize"] = peer
    for m in (1, 4, 64):
        calls[f"matmul M={m}"] = bound(
            "matmul", structs.matmul_args(values.ctypes.data, weight, out.ctypes.data, m, "bf16")
        )

    times: dict[str, list[float]] = {who: [] for who in calls}
    for _ in range(15):
        for who, call in calls.items():
            time.sleep(0.02)  # until the last contender's threads have stopped spinning
            start = time.perf_counter()
            call()
            times[who].append(1e6 * (time.perf_counter() - start))
    medians = {who: statistics.median(samples) for who, samples in times.items()}
    for who, median in medians.items():
        print(f"cpu nf4 bf16 {N}x{K}\t{who}\t{median:.0f}\t{median / medians['dequantize']:.3f}")
