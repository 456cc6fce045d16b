"""Writes gguf_encoded.safetensors with the gguf package's port of ggml's quantizers. Needs numpy and safetensors."""

from importlib.metadata import version
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file

rng = np.random.default_rng(0)
bell = rng.standard_normal((32, 32)) * np.exp2(rng.integers(-24, 12, (32, 1)))
# Halves under a scale of 1 are ties, and either sign of the largest magnitude may come first.
ties = [
    rng.permutation([most, -most, *rng.integers(-2 * most, 2 * most, 30) / 2]) for most in (8, 127) for _ in range(8)
]
values = np.vstack([bell, *ties, np.zeros(32)]).astype(np.float32)
tensors = {name.lower(): gguf.quantize(values, gguf.GGMLQuantizationType[name]) for name in ("Q4_0", "Q8_0")}
save_file(tensors | {"input": values}, Path(__file__).with_name("gguf_encoded.safetensors"), {"gguf": version("gguf")})
