"""Fits the costs in src/ops/matmul/plan/cost.rs: `fit_matmul.py [SECONDS]`, with a library built with MIXPREC_TUNING=1.

It times every tiling that the planner considers, on random layers and row counts, and prints the tables to paste.
"""

import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

import models
import structs
from operands import bound, randn, scratch
from quantized import quantized, stored_bytes
from timing import Call

COLD_BYTES = 150 << 20
WORKSPACE_BYTES = 32 << 20


class Sample(NamedTuple):
    case: str
    kernel: str
    tiling: str
    terms: list[int]
    microseconds: float


def described(call: Call) -> str:
    """What the planner prints of the candidate that it takes."""
    with tempfile.TemporaryFile("w+") as log:
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            call()
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        log.seek(0)
        return log.readline()


def microseconds(calls: list[Call]) -> float:
    graph = torch.cuda.CUDAGraph()

    def capture() -> None:
        graph.capture_begin()
        for call in calls:
            call()
        graph.capture_end()

    described(capture)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(4)]
    for event in events:
        graph.replay()
        event.record()
    events[-1].synchronize()
    return float(min(a.elapsed_time(b) for a, b in itertools.pairwise(events))) * 1e3 / len(calls)


def measure(solver: str, m: int, weights: list[Any]) -> Iterator[Sample]:
    n, k = weights[0].rows, weights[0].cols
    x, y, workspace = randn(m, k), randn(m, n), scratch(WORKSPACE_BYTES)
    fields = {"solver": solver.encode(), "workspace": workspace, "workspace_bytes": WORKSPACE_BYTES}
    calls = [bound("matmul", structs.matmul_args(x.data_ptr(), w, y.data_ptr(), m, "bf16", **fields)) for w in weights]
    for candidate in itertools.count():
        os.environ["MIXPREC_CANDIDATE"] = str(candidate)
        try:
            kernel, tiling, terms = described(calls[0]).split("\t")
        except RuntimeError as error:
            if "does not apply" in str(error):
                return
            raise
        yield Sample(f"{solver} M={m} N={n} K={k}", kernel, tiling, json.loads(terms), microseconds(calls))


def weights_of(kind: str, n: int, k: int) -> list[Any]:
    return [quantized(kind, n, k) for _ in range(min(40, max(3, COLD_BYTES // stored_bytes(kind, n, k))))]


def sweep(seconds: float) -> Iterator[Sample]:
    end = time.monotonic() + seconds
    for group, most in itertools.cycle([(models.SMALL, 1024), (models.LARGE, 2048)]):
        if time.monotonic() > end:
            return
        weights = weights_of("nf4", *models.draw_layer(group))
        for solver in ("wgmma", "wgmma", "wgmma", "mma_fused"):
            yield from measure(solver, models.draw_rows(17, most), weights)


def fit(samples: list[Sample]) -> Any:
    """Picoseconds for each term, with the least relative error. A term that comes out negative is left out."""
    terms = np.array([np.array(sample.terms) / (1e6 * sample.microseconds) for sample in samples])
    used = terms.any(axis=0)
    while True:
        costs = np.zeros(len(used))
        costs[used] = np.linalg.lstsq(terms[:, used], np.ones(len(terms)), rcond=None)[0]
        if costs.min() >= 0:
            return costs.round().astype(int)
        used[np.argmin(costs * terms.mean(axis=0))] = False


def report(samples: list[Sample]) -> None:
    costs = {kernel: fit([s for s in samples if s.kernel == kernel]) for kernel in {s.kernel for s in samples}}
    for kernel, table in sorted(costs.items()):
        print(f"const {kernel}: [i64; TERMS] = [{', '.join(f'{cost:_}' for cost in table)}];")
    losses = []
    for _, group in itertools.groupby(samples, key=lambda sample: sample.case):
        tilings = list(group)
        chosen = min(tilings, key=lambda sample: costs[sample.kernel] @ sample.terms)
        losses.append(chosen.microseconds / min(sample.microseconds for sample in tilings) - 1)
    print(f"In {len(losses)} cases its choice loses {np.mean(losses):.1%} to the best, and at worst {max(losses):.1%}.")


if __name__ == "__main__":
    torch.cuda.set_stream(torch.cuda.Stream())
    report(list(sweep(float(sys.argv[1]) if sys.argv[1:] else 30)))
