"""Draws the `rows` section's output: `run.py rows | chart.py docs/matmul.svg`. Needs matplotlib."""

import re
import sys
from collections import defaultdict

import matplotlib.pyplot as plt

LABELS = {"mixprec": "mixprec, NF4", "bitsandbytes": "bitsandbytes, NF4", "cuBLAS bf16": "cuBLAS, bf16 weights"}


def main(path: str) -> None:
    card, shape = "", ""
    points: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for line in sys.stdin:
        if line.startswith("# "):
            card = line[2:].split(",")[0]
        elif row := re.match(r"rows M=(\d+) (.*?)\t(.*?)\t([\d.]+)", line):
            shape = row[2]
            points[row[3]].append((int(row[1]), float(row[4])))
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for who, label in LABELS.items():
        if points[who]:
            axes.loglog(*zip(*points[who], strict=True), marker="o", markersize=4, label=label)
    rows, times = [m for m, _ in points["mixprec"]], [10, 20, 50, 100, 200, 500]
    axes.minorticks_off()
    axes.set_xticks(rows, map(str, rows))
    axes.set_yticks(times, map(str, times))
    axes.set(xlabel="Rows of x", ylabel="Microseconds", title=f"bf16 matmul, {shape}, {card}")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    main(sys.argv[1])
