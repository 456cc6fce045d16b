"""Cuts a model down to its first layers and tokens, small enough to carry to a GPU machine: `cut.py FROM TO`."""

import json
import re
import sys
from pathlib import Path

import ml_dtypes  # noqa: F401 (gives NumPy bfloat16)
import runner
from safetensors.numpy import load_file, save_file

LAYERS, VOCABULARY = 2, 1792


def read_tensors(folder):
    return {name: tensor for path in Path(folder).glob("*.safetensors") for name, tensor in load_file(path).items()}


def write_model(folder, config, tensors):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def cut(source, target):
    kept = {}
    for name, tensor in read_tensors(source).items():
        layer = re.match(r"model\.layers\.(\d+)\.", name)
        if layer is None or int(layer[1]) < LAYERS:
            kept[name] = tensor[:VOCABULARY] if name in ("model.embed_tokens.weight", "lm_head.weight") else tensor
    return write_model(
        target, runner.read_config(source) | {"num_hidden_layers": LAYERS, "vocab_size": VOCABULARY}, kept
    )


if __name__ == "__main__":
    cut(*sys.argv[1:])
