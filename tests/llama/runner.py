"""Runs the engine, and measures its logits. It needs only NumPy."""

import atexit
import functools
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(__file__).resolve().parent / "data"
ARCHIVE = DATA / "models.tar.xz"
ENGINE = os.environ.get("MIXPREC_ENGINE", ROOT / "target/c/examples/llama/llama")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Each has transformers' results in DATA, under its name here.
TINY_MODELS = {
    "tiny": DATA / "tiny",
    "tiny_nf4": DATA / "tiny_nf4",
    "tiny_gptq": DATA / "tiny_gptq",
    "tiny_q4_k_m": ROOT / "tests/data/writers/gguf-llama-q4_k_m.gguf",
}

# An error is within a type's noise if it is at most this many times that of the peer in the same type.
NOISE_MULTIPLE = 2
# For f32, whose sums differ only in their order: the largest error, as a part of the largest logit.
F32_ERROR = 1e-4
TOP_AGREEMENT = 0.95


def smollm2():
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(SMOLLM2, allow_patterns=["config.json", "model.safetensors", "tokenizer*.json"]))


@functools.cache
def models() -> Path:
    """A folder with a tiny model of each architecture, and transformers' results for it in NAME.npz."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return Path(folder)


def read_config(folder):
    return json.loads((Path(folder) / "config.json").read_text())


def attempt(folder, prompts, *options, device="cpu", log=False):
    lines = "".join(" ".join(map(str, prompt)) + "\n" for prompt in prompts)
    command = [str(word) for word in (ENGINE, folder, "--device", device, *options)]
    environment = os.environ | {"MIXPREC_LOG": "1"} if log else None
    return subprocess.run(command, env=environment, input=lines, capture_output=True, text=True, timeout=600)


def generate(folder, prompts, *options, device="cpu"):
    """Each sequence's new tokens."""
    result = attempt(folder, prompts, *options, device=device)
    if result.returncode != 0:
        raise AssertionError(f"{' '.join(result.args)} ended with {result.returncode}: {result.stderr}")
    columns = zip(*(line.split() for line in result.stdout.splitlines()), strict=True)
    return [[int(word) for word in column if word != "-"] for column in columns]


def vocabulary(model: Path) -> int:
    """Where no config.json has it at the top, it comes from the size of one position's record."""
    if (Path(model) / "config.json").exists() and "vocab_size" in read_config(model):
        return read_config(model)["vocab_size"]
    with tempfile.NamedTemporaryFile() as file:
        generate(model, [[0]], "--steps", 1, "--logits", file.name)
        return os.path.getsize(file.name) // 4 - 2


def generate_with_logits(folder, prompts, *options, device="cpu"):
    """Each sequence's new tokens, and each one's logits as [positions, vocabulary]."""
    record = np.dtype([("sequence", "i4"), ("position", "i4"), ("logits", "f4", vocabulary(folder))])
    with tempfile.NamedTemporaryFile() as file:
        tokens = generate(folder, prompts, "--logits", file.name, *options, device=device)
        records = np.fromfile(file.name, record)
    own = [records[records["sequence"] == sequence] for sequence in range(len(prompts))]
    for rows, prompt, new in zip(own, prompts, tokens, strict=True):
        np.testing.assert_array_equal(rows["position"], np.arange(len(prompt) + len(new) - 1))
    return tokens, [rows["logits"] for rows in own]


def logits(folder, prompts, *options, device="cpu"):
    """The logits after every token of every prompt, as [tokens, vocabulary]."""
    return np.concatenate(generate_with_logits(folder, prompts, "--steps", 1, *options, device=device)[1])


def errors(actual, exact):
    """The root mean square and the largest. Both are NaN if any value is."""
    difference = np.abs(actual.astype(np.float64) - exact)
    return np.array([np.sqrt(np.mean(difference**2)), difference.max()])


def is_within_noise(error, noise):
    return bool(np.all(error <= NOISE_MULTIPLE * noise))


def agreement(actual, top_tokens):
    return float(np.mean(actual.argmax(-1) == top_tokens))
