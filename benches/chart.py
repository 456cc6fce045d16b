"""Draws each contender's time against rows: `run.py rows | chart.py docs/matmul.svg`. Needs matplotlib."""

import re
import sys
from collections import defaultdict

import matplotlib.pyplot as plt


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
    for who, times in points.items():
        axes.loglog(*zip(*times, strict=True), marker="o", markersize=4, label=who)
    rows, ticks = [m for m, _ in next(iter(points.values()))], [10, 20, 50, 100, 200, 500, 1000]
    axes.minorticks_off()
    axes.set_xticks(rows, map(str, rows))
    axes.set_yticks(ticks, map(str, ticks))
    axes.set(xlabel="Rows of x", ylabel="Microseconds", title=f"bf16 matmul, {shape}, {card}")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    main(sys.argv[1])
