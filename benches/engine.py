"""Decoding speed of examples/llama, on random weights in Llama-3-8B's shape. Prints tab-separated rows.

transformers is timed too where it is installed, with bitsandbytes for NF4. Both quantize the layers' matrices to nested
NF4, and leave the embeddings and the head in bf16.
"""

import argparse
import importlib.util
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import products

LLAMA_3_8B: dict[str, Any] = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
    "dtype": "bfloat16",
}
FORMATS, BATCHES = ("bf16", "nf4"), (1, 16)
ENGINE_STEPS, PEER_STEPS = 64, 12
Prompts = list[list[int]]


def engine_speeds(folder: str, device: str, weights: str, prompts: Prompts) -> tuple[str, float, float]:
    """The device's name, and tokens per second in prefill and in the median decoding step."""
    command = [str(products.built("examples/llama/llama", "target/c")), folder, "--random-weights", "--report"]
    command += ["--device", device, "--steps", str(ENGINE_STEPS), "--chunk", "2048"]
    command += [] if weights == "bf16" else ["--quantize", weights]
    lines = "\n".join(" ".join(map(str, prompt)) for prompt in prompts)
    result = subprocess.run(command, input=lines, capture_output=True, text=True)
    found = re.search(r"(.*): prefill (\S+) tokens/s, decode (\S+) tokens/s", result.stderr)
    if result.returncode != 0 or found is None:
        sys.exit(f"{' '.join(command)} ended with {result.returncode}: {result.stderr}")
    return found[1], float(found[2]), float(found[3])


def peer_model(config: Any, device: str) -> Any:
    import torch
    from transformers import AutoModelForCausalLM

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.to_empty(device=device).requires_grad_(False).eval()
    for parameter in model.parameters():
        parameter.normal_(*((1.0, 0.0) if parameter.dim() == 1 else (0.0, 0.02)))
    model.model.rotary_emb = type(model.model.rotary_emb)(config).to(device)
    return model


def quantize_peer(model: Any) -> None:
    """Puts in the layers that transformers does for `load_in_4bit`."""
    import torch
    from bitsandbytes.nn import Linear4bit, Params4bit

    layers = model.model.layers
    for name in [name for name, module in layers.named_modules() if isinstance(module, torch.nn.Linear)]:
        dense = layers.get_submodule(name).weight.data
        layer = Linear4bit(dense.shape[1], dense.shape[0], False, torch.bfloat16, quant_type="nf4", device="meta")
        layer.weight = Params4bit(dense, compress_statistics=True, quant_type="nf4", module=layer).to(dense.device)
        layers.set_submodule(name, layer.eval())


def peer_speed(model: Any, device: str, prompts: Prompts) -> float:
    """Tokens per second in the median step, uncompiled and with the default cache, as `generate` runs."""
    import torch

    tokens, cache, seconds = torch.tensor(prompts, device=device), None, []
    with torch.inference_mode():
        for _ in range(1 + PEER_STEPS):
            start = time.perf_counter()
            output = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
            tokens, cache = output.logits.argmax(-1), output.past_key_values
            tokens.tolist()  # waits for the device
            seconds.append(time.perf_counter() - start)
    return len(prompts) / statistics.median(seconds[1:])


def run_engine(folder: str, device: str, prompts: Prompts) -> None:
    for batch in BATCHES:
        speeds = {weights: engine_speeds(folder, device, weights, prompts[:batch]) for weights in FORMATS}
        for weights, (name, prefill, decode) in speeds.items():
            notes = f"{decode / speeds['bf16'][2]:.2f} x bf16\tprefill {prefill:.0f}\t{name}"
            print(f"batch {batch}\tmixprec {weights}\t{decode:.1f}\t{notes}", flush=True)


def run_peer(folder: str, device: str, prompts: Prompts) -> None:
    from transformers import AutoConfig

    model = peer_model(AutoConfig.from_pretrained(folder), device)
    for weights in FORMATS if importlib.util.find_spec("bitsandbytes") else ["bf16"]:
        if weights == "nf4":
            quantize_peer(model)
        for batch in BATCHES:
            # The first run also makes cuDNN's attention plan for each length.
            speed = max(peer_speed(model, device, prompts[:batch]) for _ in range(2))
            print(f"batch {batch}\ttransformers {weights}\t{speed:.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, help="a config.json whose shape to use instead")
    parser.add_argument("--context", type=int, default=1024, help="each prompt's tokens")
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--only", choices=["mixprec", "transformers"])
    options = parser.parse_args()
    config = json.loads(options.config.read_text()) if options.config else LLAMA_3_8B
    generator = random.Random(0)
    prompts = [generator.choices(range(config["vocab_size"]), k=options.context) for _ in range(max(BATCHES))]
    print(f"# tokens per second after prompts of {options.context}")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        if options.only != "transformers":
            run_engine(folder, options.device, prompts)
        if options.only != "mixprec" and importlib.util.find_spec("transformers"):
            run_peer(folder, "cuda" if options.device == "gpu" else "cpu", prompts)


if __name__ == "__main__":
    main()
