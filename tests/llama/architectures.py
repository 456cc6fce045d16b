"""Holds each architecture to transformers' logits: `architectures.py DEVICE [NAME...]`. It needs only NumPy."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import runner

# The last tokens of each prompt go through decoding steps. The chunks cut two prompts, and one is left a single row.
FORCED = 12
OPTIONS = ["--force", FORCED, "--chunk", 40, "--page-size", 16]
DTYPES = ("f32", "bf16")


def names() -> list[str]:
    return sorted(path.stem for path in runner.models().glob("*.npz"))


def reference(name: str) -> tuple[list[list[int]], np.ndarray, np.ndarray]:
    """The prompts, transformers' logits for them in f32, and its errors in bf16."""
    with np.load(runner.models() / f"{name}.npz") as stored:
        prompts = np.split(stored["tokens"], np.cumsum(stored["lengths"])[:-1])
        return [prompt.tolist() for prompt in prompts], stored["logits"], stored["noise"]


def check(name: str, dtype: str, device: str) -> tuple[bool, str]:
    """Whether prefill and decoding are both close enough, and what was measured."""
    prompts, exact, noise = reference(name)
    try:
        actual = runner.logits(runner.models() / name, prompts, *OPTIONS, "--dtype", dtype, device=device)
    except AssertionError as error:
        return False, f"{name}, {dtype}: FAILED: {error}"
    decoded = np.concatenate([np.arange(len(prompt)) >= len(prompt) - FORCED for prompt in prompts])
    limit = np.full(2, runner.F32_ERROR * np.abs(exact).max()) if dtype == "f32" else runner.NOISE_MULTIPLE * noise
    prefill, decode = (np.max(runner.errors(actual[rows], exact[rows]) / limit) for rows in (~decoded, decoded))
    passed = bool(prefill <= 1 and decode <= 1)
    measured = f"{prefill:.2g} of the limit in prefill, {decode:.2g} in decoding"
    return passed, f"{name}, {dtype}: {'' if passed else 'FAILED: '}{measured}"


def main(device: str, *chosen: str) -> int:
    jobs = [(name, dtype, device) for name in chosen or names() for dtype in DTYPES]
    runner.models()  # before the threads start
    with ThreadPoolExecutor(8 if device == "gpu" else 1) as pool:
        results = list(pool.map(lambda job: check(*job), jobs))
    print(*(text for _, text in results), sep="\n")
    return sum(not passed for passed, _ in results)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) > 0)
