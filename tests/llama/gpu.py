"""Compares the engine on the GPU with the engine on the CPU: `gpu.py [MODEL...]`. It needs only NumPy.

A model is a folder or a GGUF file. With none, it takes the tiny ones of the tests.
The CPU's f32 logits are the reference, and the error of its own bf16 or f16 run is the noise that the GPU is held to.
MIXPREC_ENGINE names the program, if it is not the checkout's.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import runner

# The prompts' lengths, the type, and options. The last `--force` tokens of each prompt go through the graph.
CASES = {
    "one sequence": ([200], "bf16", "--force", 40),
    "five, in chunks": ([150, 21, 77, 33, 130], "bf16", "--force", 20, "--chunk", 96),
    "twenty, in f16": (range(12, 52, 2), "f16", "--force", 10, "--page-size", 32),
    "three, in f32": ([60, 9, 35], "f32", "--force", 8, "--chunk", 50, "--page-size", 5),
}
FREE_STEPS = 6


def check(folder, case, *common, device="gpu"):
    """Gives whether it passed, and what was measured."""
    lengths, dtype, *options = CASES[case]
    rng = np.random.default_rng(0)
    vocabulary = runner.vocabulary(folder)
    prompts = [rng.integers(vocabulary, size=length).tolist() for length in lengths]
    options = [*common, *options, "--dtype", dtype]
    tokens, actual = runner.generate_with_logits(folder, prompts, *options, "--steps", FREE_STEPS, device=device)
    # The CPU prefills what the GPU went on to choose, so a token that was fed back wrongly shows too.
    whole = [prompt + new[:-1] for prompt, new in zip(prompts, tokens, strict=True)]
    exact, rounded = (runner.logits(folder, whole, *common, "--dtype", kind) for kind in ("f32", dtype))
    passed = all(new == own[-FREE_STEPS:].argmax(-1).tolist() for new, own in zip(tokens, actual, strict=True))
    lines = [] if passed else ["FAILED: a chosen token is not the one with the largest logit"]

    actual = np.concatenate(actual)
    places = np.array([(sequence, position) for sequence, ids in enumerate(whole) for position in range(len(ids))])
    first_decoded = np.array(lengths) - options[options.index("--force") + 1]
    decoded = places[:, 1] >= first_decoded[places[:, 0]]
    noise = runner.errors(rounded, exact)
    limit = np.full(2, runner.F32_ERROR * np.abs(exact).max()) if dtype == "f32" else runner.NOISE_MULTIPLE * noise
    for phase, rows in (("prefill", ~decoded), ("decode", decoded)):
        error = runner.errors(actual[rows], exact[rows])
        top = runner.agreement(actual[rows], exact[rows].argmax(-1))
        lines.append(
            f"{phase}: RMS error {error[0]:.2g} (CPU {noise[0]:.2g}), largest {error[1]:.2g} (CPU {noise[1]:.2g}), "
            f"top token {top:.1%}"
        )
        if not np.all(error <= limit):
            passed = False
            by_row = np.nan_to_num(np.abs(actual - exact).max(-1), nan=np.inf)
            wrong = [
                (*places[i].tolist(), round(float(by_row[i]), 4)) for i in np.flatnonzero(rows & (by_row > limit[1]))
            ]
            lines.append(f"FAILED: the limits are {limit}; {len(wrong)} of {rows.sum()} rows exceed the second")
            lines.append(f"the first, as (sequence, position, error): {wrong[:8]}")
    return passed, "\n  ".join([f"{' '.join([str(folder), *common])}: {case}", *lines])


def replays_one_graph(model: Path) -> bool:
    """Whether only the first decoding step calls the library, so that the rest, sampling too, replay its graph."""
    options = ["--temperature", 1, "--top-p", 0.9, "--presence-penalty", 0.5, "--steps"]
    few, many = (runner.attempt(model, [[1, 2], [3]], *options, steps, device="gpu", log=True) for steps in (2, 9))
    calls = [result.stderr.count("mxp_") for result in (few, many)]
    return few.stderr.count("mxp_sample") == 2 and calls[0] == calls[1] and len(many.stdout.splitlines()) == 9


def main(folders, device="gpu"):
    def attempt(job):
        try:
            return check(*job, device=device)
        except AssertionError as error:
            return False, f"{job}\n  FAILED: {error}"

    configured = [folder for folder in folders if Path(folder, "config.json").exists()]
    dense = [folder for folder in configured if "quantization_config" not in runner.read_config(folder)]
    jobs = [(folder, case) for folder in folders for case in CASES]
    jobs += [(folder, "five, in chunks", "--quantize", "nf4") for folder in dense]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(attempt, jobs))
    print(*(text for _, text in results), sep="\n")
    failures = sum(not passed for passed, _ in results)
    print(f"{len(results) - failures} passed, {failures} failed")
    return failures


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(runner.TINY_MODELS.values())) > 0)
