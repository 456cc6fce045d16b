"""One timing method for every contender: graph replay, a cold L2, taking turns, and medians."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

import torch

COLD_BYTES = 400 << 20  # eight times an H100's L2
ROUNDS = 9
Call = Callable[[], object]


@dataclass
class Contender:
    """`make` allocates fresh operands and returns the call on them, which moves `moved` bytes."""

    make: Callable[[], Call]
    moved: float


class Captured:
    """A graph of calls that rotate over enough operands that none is served from L2."""

    def __init__(self, contender: Contender) -> None:
        calls = [contender.make() for _ in range(min(96, max(2, -(-COLD_BYTES // int(contender.moved)))))]
        self.calls = calls * max(1, 8 // len(calls))
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for call in calls:
                call()
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.results = [call() for call in self.calls]  # kept, so that outputs rotate too

    def microseconds(self) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(400_000)  # cycles, to keep the card busy while the graph is submitted
        start.record()
        self.graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / len(self.calls)


def streaming(moved: float) -> Contender:
    """A plain elementwise kernel that moves as many bytes: the practical ceiling for memory-bound work."""

    def make() -> Call:
        source, target = (torch.randn(int(moved) // 8 // 1024 * 1024, device="cuda") for _ in range(2))
        return lambda: torch.neg(source, out=target)

    return Contender(make, moved)


def race(contenders: dict[str, Contender]) -> dict[str, float]:
    """Each one's median microseconds per call. They take turns, because a card slows as it warms."""
    graphs = [Captured(contender) for contender in contenders.values()]
    rounds = [[graph.microseconds() for graph in graphs] for _ in range(ROUNDS + 2)][2:]
    return dict(zip(contenders, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def report(case: str, contenders: dict[str, Contender]) -> None:
    """Prints a row for each: case, contender, microseconds, and the first one's speed as a multiple of its speed."""
    times = race(contenders)
    first = next(iter(times.values()))
    for who, time in times.items():
        print(f"{case}\t{who}\t{time:.2f}\t{time / first:.3f}")
