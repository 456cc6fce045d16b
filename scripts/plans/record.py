"""Records what the library does with a grid of calls, to show that an edit left it alone: `record.py [EARLIER]`.

It loads MIXPREC_LIBRARY beside a mock driver, and uses only the C interface. Given an earlier output, it prints only
what differs, and fails if anything does. A line is `SYMBOL SCALE SEED WHAT: RESULT`, where WHAT is one of:

    args        The call. A pointer is given as @slot+offset, and what is zero is left out.
    a target    For the planner's choice and each forced solver: the workspace query's answer, the solver query's, the
                call's status, and then the launches as name<<<grid,block,shared bytes>>>, or a hash of the CPU's bits.
    a field     For each other value of that field, the statuses of the queries and the call on the CPU, two GPUs and an
                invalid stream. A "+" marks a call that enqueued work, and a "-" one that was not made.
"""

import ctypes
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from draw import SCRATCH, SLOT_BYTES, WORKSPACE, Draw, Scale, cells, describe, is_buffer, show
from grid import OPERATIONS, PROTOTYPES, draw_call, flat_forms

from mixprec import raw

# How many calls are drawn at each scale. The tiny ones are then spoiled field by field.
DRAWS: dict[str, dict[Scale, int]] = {
    "mxp_matmul": {"model": 2000, "small": 400, "tiny": 30},
    "mxp_attention": {"model": 900, "small": 250, "tiny": 30},
    "mxp_(grouped_gemm|gemm)": {"model": 500, "small": 120, "tiny": 18},
    "mxp_(causal_dot_product|causal_dot_product_backward)": {"model": 400, "small": 100, "tiny": 12},
    "mxp_(quantize|dequantize)": {"model": 250, "small": 250, "tiny": 24},
    "mxp_cast": {"model": 100, "small": 300, "tiny": 12},
    "mxp_weight_.*": {"model": 30, "small": 60, "tiny": 18},
    f"mxp_({'|'.join(OPERATIONS)})": {"model": 50, "small": 60, "tiny": 12},
    ".*": {"model": 1, "small": 2, "tiny": 2},
}
SPOILED_ON = ("cpu", "sm_80", "sm_90x132", "invalid")
MOST_DIFFERENCES_SHOWN = 10  # For each symbol.
VAST, IMPOSSIBLE = 1 << 31, 1 << 62
UNKNOWN_SOLVER = ctypes.create_string_buffer(b"unknown")
KERNEL = re.compile(r"\w+(?=<<<)")

Lines = Iterator[tuple[str, str]]


def load_mock() -> ctypes.CDLL:
    """Under the name that the library asks for first, so that no real driver is ever opened."""
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("mock_cuda.c"), f"{folder}/libcuda.so"
        flags = ["-std=c99", "-O1", "-Wall", "-Wextra", "-shared", "-fPIC", "-Wl,-soname,libcuda.so"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", built], check=True)
        return ctypes.CDLL(built)


take_log = load_mock().mock_take_log
take_log.restype = ctypes.c_char_p
LIBRARY = ctypes.CDLL(os.environ["MIXPREC_LIBRARY"])
LIBRARY.mxp_solver_name.restype = ctypes.c_char_p


def streams() -> dict[str, ctypes.c_void_p]:
    found, gpus = {"cpu": ctypes.c_void_p(raw.HOST)}, ctypes.c_int32()
    LIBRARY.mxp_device_count(ctypes.byref(gpus))
    for gpu in range(gpus.value):
        name, stream = ctypes.create_string_buffer(32), ctypes.c_void_p()
        ctypes.CDLL("libcuda.so").cuDeviceGetName(name, len(name), gpu)
        raw.call("stream_create", gpu, ctypes.addressof(stream))
        found[name.value.decode()] = stream
    return found


STREAMS = streams()
SPOILED_STREAMS = [(STREAMS | {"invalid": ctypes.c_void_p(0xBAD)}).get(name) for name in SPOILED_ON]


@cache
def solvers(symbol: str) -> dict[str, ctypes.Array[ctypes.c_char]]:
    names = (LIBRARY.mxp_solver_name(symbol.removeprefix("mxp_").encode(), index) for index in count())
    return {name.decode(): ctypes.create_string_buffer(name) for name in takewhile(bool, names)}


class Call:
    def __init__(self, symbol: str, scale: Scale, seed: int) -> None:
        self.symbol, self.draw = symbol, Draw(f"{symbol} {scale} {seed}", scale)
        draw_call(symbol, self.draw)
        self.as_drawn = {name: cell.value for name, cell in self.draw.cells.items()}
        self.function = getattr(LIBRARY, symbol)
        self.is_general = f"{symbol}_solver" in PROTOTYPES
        self.queries = [getattr(LIBRARY, f"{symbol}_{query}") for query in ("workspace", "solver") if self.is_general]
        if self.is_general:
            # Where two structs have these, the outer one's count, and it is drawn last.
            by_field = {name.split(".")[-1]: cell for name, cell in self.draw.cells.items()}
            self.solver = by_field["solver"]
            self.workspace = by_field.get("workspace", ctypes.c_void_p())
            self.workspace_bytes = by_field.get("workspace_bytes", ctypes.c_size_t())

    def give_workspace(self, size: int) -> None:
        self.workspace.value, self.workspace_bytes.value = WORKSPACE if size else None, size

    def run(self, target: str) -> str:
        """The status, and what the call did."""
        on_cpu = target == "cpu"
        if on_cpu and self.draw.scale == "model":
            return "-"
        if on_cpu:
            self.draw.fill()
        result = [str(self.function(*self.draw.with_stream(STREAMS[target])))]
        if self.draw.answer is not None and result == ["0"]:
            answer = self.draw.answer
            result.append(describe(cells(answer)) if isinstance(answer, ctypes.Structure) else show(answer))
        if on_cpu:
            return " ".join([*result, self.draw.hash()])
        # Only work on the stream has an order.
        log = take_log().decode().split()
        maps = sorted(entry for entry in log if entry.startswith("tma("))
        return " ".join([*result, *(entry for entry in log if not entry.startswith("tma(")), *maps])

    def plan(self, target: str, fraction: int) -> tuple[int, str]:
        """With that many quarters of the workspace that the call asks for."""
        (ask_workspace, ask_solver), size, name = self.queries, ctypes.c_size_t(), ctypes.c_char_p()
        self.give_workspace(0)
        sized = ask_workspace(*self.draw.arguments, STREAMS[target], ctypes.byref(size))
        self.give_workspace(size.value * fraction // 4)
        chosen = ask_solver(*self.draw.arguments, STREAMS[target], ctypes.byref(name))
        answers = f"!{sized}" if sized else size.value, f"!{chosen}" if chosen else (name.value or b"").decode()
        return size.value, "{} {} {}".format(*answers, self.run(target))

    def plans(self, target: str) -> Iterator[str]:
        self.solver.value = None
        size, plan = self.plan(target, 4)
        yield plan
        for fraction in (1, 0) if size else ():
            yield f"{fraction}/4 of the workspace: {self.plan(target, fraction)[1]}"
        for name, string in solvers(self.symbol).items():
            # The other side's solvers are among the spoiled values.
            if name.startswith("cpu_") == (target == "cpu"):
                self.solver.value = ctypes.addressof(string)
                forced = self.plan(target, 4)[1]
                yield f"{name}: {'same' if forced == plan else forced}"

    def statuses(self, fits_memory: bool) -> str:
        arguments, answer, results = self.draw.arguments, ctypes.byref(ctypes.c_size_t()), []
        for target, stream in zip(SPOILED_ON, SPOILED_STREAMS, strict=True):
            if stream is not None:
                ctypes.memset(SCRATCH, 0, 1024)
                text = "".join([str(query(*arguments, stream, answer)) for query in self.queries])
                is_safe = fits_memory or target != "cpu"
                text += str(self.function(*self.draw.with_stream(stream))) if is_safe else "-"
                results.append(text + "+" * bool(take_log()))
        return "/".join(results)

    def spoiled_values(self, name: str) -> dict[str, Any]:
        cell = self.draw.cells[name]
        if name.endswith("solver"):
            names = solvers(self.symbol) | {"unknown": UNKNOWN_SOLVER}
            return {label: ctypes.addressof(string) for label, string in names.items()}
        if isinstance(cell, ctypes.c_void_p):
            if not cell.value:
                return {"zeros": SCRATCH}
            return {"NULL": None} | ({"+1": cell.value + 1} if is_buffer(cell.value) else {})
        values: tuple[float, ...] = (0, -1, 1, cell.value - 1, cell.value + 1, VAST, IMPOSSIBLE)
        if isinstance(cell, ctypes.c_int32):
            values = (-1, *range(8), 99)
        elif isinstance(cell, ctypes.c_size_t):
            values = (0, 8, max(cell.value - 8, 0)) if cell.value else ()
        elif isinstance(cell.value, float):
            values = (0, -1, 1, float("inf"), float("nan"))
        return {str(value): value for value in values if value != cell.value}

    def spoil(self, name: str, value: Any) -> bool:
        """Sets a field, and returns whether the buffers still cover the call, if the library accepts it."""
        cell = self.draw.cells[name]
        grows = isinstance(cell, ctypes.c_int64) and self.as_drawn[name] < value < IMPOSSIBLE
        cell.value = value
        return not grows

    def spoiled(self, seed: int) -> Lines:
        """A third of the calls are valid but for the field in question, a third are empty too, and a third worse."""
        named, fits_memory = self.draw.cells, True
        self.draw.fill()
        if self.is_general:
            self.give_workspace(SLOT_BYTES)
        sizes = [name for name, cell in named.items() if isinstance(cell, ctypes.c_int64) and cell.value]
        sizes = [name for name in sizes if not re.search("stride|block|offset|stored|step|window|max_", name)]
        if seed % 3 == 1 and sizes:
            self.spoil(self.draw.pick(*sizes), 0)
        elif seed % 3 == 2:
            name = self.draw.pick(*[name for name in named if self.spoiled_values(name)])
            fits_memory = self.spoil(name, self.draw.pick(*self.spoiled_values(name).values()))
        yield "args", describe(named)
        yield "as is", self.statuses(fits_memory)
        for name, cell in named.items():
            before, results = cell.value, []
            for label, value in self.spoiled_values(name).items():
                results.append(f"{label}={self.statuses(self.spoil(name, value) and fits_memory)}")
                cell.value = before
            yield name, " ".join(results)

    def planned(self) -> Lines:
        yield "args", describe(self.draw.cells)
        for target in STREAMS:
            yield target, " | ".join(self.plans(target)) if self.is_general else self.run(target)


def record() -> Lines:
    missing = {name.removeprefix("mxp_").removesuffix("_solver") for name in PROTOTYPES if name.endswith("_solver")}
    if missing := missing - set(OPERATIONS):
        sys.exit(f"grid.py draws no calls to {sorted(missing)}")
    # An earlier library may lack some.
    for symbol in filter(lambda name: hasattr(LIBRARY, name), [f"mxp_{name}" for name in OPERATIONS] + flat_forms()):
        for scale, draws in next(draws for pattern, draws in DRAWS.items() if re.fullmatch(pattern, symbol)).items():
            for seed in range(draws):
                call = Call(symbol, scale, seed)
                for what, result in call.spoiled(seed) if scale == "tiny" else call.planned():
                    yield f"{symbol} {scale} {seed} {what}", result


def compare(before: dict[str, str], now: dict[str, str]) -> bool:
    """Prints the differences, and returns whether there are any. A kernel's new name is listed once."""
    keys = [key for key in before | now if before.get(key) != now.get(key)]
    names_before, names_now = (set(KERNEL.findall("\n".join(lines.values()))) for lines in (before, now))
    renames: set[tuple[str, str]] = set()

    def is_renamed(old: str, new: str) -> bool:
        pairs = {pair for pair in zip(KERNEL.findall(old), KERNEL.findall(new), strict=False) if pair[0] != pair[1]}
        only_new_names = all(was not in names_now and name not in names_before for was, name in pairs)
        renamed = only_new_names and KERNEL.sub("", old) == KERNEL.sub("", new)
        renames.update(pairs if renamed else ())
        return renamed

    changed: Counter[str] = Counter()
    added: Counter[str] = Counter()
    for key in keys:
        symbol, scale, seed, _ = key.split(maxsplit=3)
        if key not in before:
            added[symbol] += 1
        elif key not in now or not is_renamed(before[key], now[key]):
            changed[symbol] += 1
            if changed[symbol] <= MOST_DIFFERENCES_SHOWN:
                args = before[f"{symbol} {scale} {seed} args"]
                print(key, f"args   {args}", f"before {before[key]}", f"now    {now.get(key)}", sep="\n  ")
    for was, name in sorted(renames):
        print(f"the kernel {was} is now {name}")
    for symbol in changed | added:
        print(f"{symbol}: {changed[symbol]} lines changed, {added[symbol]} are new")
    print(f"{changed.total()} of {len(before)} lines changed, {added.total()} are new, {len(renames)} kernels renamed")
    return bool(keys)


def main(earlier: str | None = None) -> None:
    if earlier is None:
        sys.stdout.writelines(f"{key}: {result}\n" for key, result in record())
        return
    lines = (line.partition(": ") for line in Path(earlier).read_text().splitlines())
    sys.exit(compare({key: result for key, _, result in lines}, dict(record())))


if __name__ == "__main__":
    main(*sys.argv[1:])
