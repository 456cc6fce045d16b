"""Runs SmolLM2-135M from the same GGUF files in examples/llama and in llama.cpp: `smollm.py ENGINE PEER [TYPE...]`."""

import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

import convert  # type: ignore[import-not-found]
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = Path("target/cpu-bench")
PROMPT = " ".join(str(1000 + 37 * i) for i in range(256))
STEPS = 64
TURNS = 5


def model_file(peer: str, kind: str) -> Path:
    path = FILES / f"smollm2-{kind}.gguf"
    if path.exists():
        return path
    partial = path.with_suffix(".partial")
    if kind == "bf16":
        folder = Path(snapshot_download(MODEL, allow_patterns=["config.json", "tokenizer*", "model.safetensors"]))
        convert.write(folder, partial, convert.tokenizer_metadata(folder), "BF16")
    else:
        subprocess.run([peer, "quantize", model_file(peer, "bf16"), partial, kind], check=True)
    return partial.rename(path)


def speeds(command: list[str]) -> list[float]:
    """Of prefill and of decoding."""
    report = subprocess.run(command, input=PROMPT, capture_output=True, text=True, check=True).stderr
    return [float(speed) for speed in re.findall(r"(\S+) tokens/s", report)]


def main(engine: str, peer: str, *kinds: str) -> None:
    threads = len(os.sched_getaffinity(0))
    print(f"{threads} threads. Median (best) tokens/s.\n")
    print("| File | Contender | Prefill | of llama.cpp | Decoding | of llama.cpp |\n|---|---|---|---|---|---|")
    for kind in kinds or ("bf16", "q4_0", "q4_k_m"):
        path = str(model_file(peer, kind))
        ours = [engine, path, "--device", "cpu", "--steps", str(STEPS), "--report"]
        commands = {"llama.cpp": [peer, "run", path, str(threads), str(STEPS)], "exact": ours}
        if kind != "bf16":
            commands["8-bit"] = [*ours, "--quantize-x"]
        turns = [{who: speeds(command) for who, command in commands.items()} for _ in range(TURNS)]
        for who in commands:
            cells = [kind, who]
            for phase in (0, 1):
                own, theirs = ([turn[name][phase] for turn in turns] for name in (who, "llama.cpp"))
                median = statistics.median(own)
                cells += [f"{median:.0f} ({max(own):.0f})", f"{median / statistics.median(theirs):.2f}"]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
