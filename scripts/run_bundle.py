#!/usr/bin/env python3
"""Runs parts of the bundle, each in its own process under a time limit, and ends with a table.

parts:
  test[:FILTER]           the test suite, or the tests whose names contain FILTER; a missing GPU is a failure
  example[:NAME]          an example, by default `dequantize`; `dlopen/with_torch.py` is another
  torch[:FILTER]          the tests of mixprec.torch, or those that pytest's -k picks
  bench:SECTION[:FILTER]  a section of benches/run.py, or its cases whose names contain FILTER

A part that ends in @memcheck, @racecheck, @synccheck or @initcheck runs under that compute-sanitizer tool.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent
SUMMARY = re.compile(r"^test result: .*?(\d+ passed; \d+ failed; \d+ ignored)|^=+ (\w+ SUMMARY: .*)", re.MULTILINE)


def command(part: str) -> list[str]:
    what, _, sanitizer = part.partition("@")
    kind, _, choice = what.partition(":")
    if kind == "test":
        words = [str(BUNDLE / "suite"), *([choice] if choice else [])]
    elif kind == "example":
        words = [sys.executable] * choice.endswith(".py") + [str(BUNDLE / "examples" / (choice or "dequantize"))]
    elif kind == "torch":
        words = [sys.executable, "-m", "pytest", "-q", str(BUNDLE / "tests/torch"), "-k", choice]
    elif kind == "bench":
        words = [sys.executable, str(BUNDLE / "benches/run.py"), *choice.split(":", 1)]
    else:
        sys.exit(f"unknown part '{part}'; see --help")
    if not sanitizer:
        return words
    # Some tests make the driver fail on purpose, and check the status themselves.
    return ["compute-sanitizer", f"--tool={sanitizer}", "--error-exitcode=9", "--report-api-errors=no", *words]


def run(part: str, limit: float) -> tuple[str, str]:
    """The part's verdict and its output."""
    settings = {"MIXPREC_REQUIRE_GPU": "1", "PYTHONUNBUFFERED": "1"}
    folders = {"LD_LIBRARY_PATH": BUNDLE, "PYTHONPATH": BUNDLE / "python"}
    search = {name: os.pathsep.join(filter(None, (str(ours), os.environ.get(name)))) for name, ours in folders.items()}
    if "@" in part:
        settings["MIXPREC_SANITIZER"] = "1"
    try:
        process = subprocess.Popen(
            command(part),
            cwd=BUNDLE,
            env=settings | dict(os.environ) | search,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        return "FAILED", str(error)
    try:
        output = process.communicate(timeout=limit)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        return "TIMED OUT", process.communicate()[0]
    return ("ok" if process.returncode == 0 else "FAILED"), output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["test", "example"])
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each part")
    options = parser.parse_args()
    rows = []
    for part in options.parts:
        start = time.monotonic()
        verdict, output = run(part, options.timeout)
        print(f"== {part}\n{output}", flush=True)
        notes = "; ".join("".join(groups) for groups in SUMMARY.findall(output))
        rows.append((verdict, f"{part:32} {verdict:9} {time.monotonic() - start:5.0f} s  {notes}"))
    print("\n".join(row for _, row in rows))
    sys.exit(any(verdict != "ok" for verdict, _ in rows))


if __name__ == "__main__":
    main()
