"""Decoding speed of examples/llama, on random weights in real models' shapes. Prints tab-separated rows.

transformers is timed too where it is installed, on Llama-3-8B's shape, with bitsandbytes for NF4. Both quantize the
layers' matrices to nested NF4, and leave the embeddings and the head in bf16.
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
from typing import Any, NamedTuple

import products
from models import CONFIGS

LLAMA_3_8B = CONFIGS["Llama-3-8B"]
FORMATS, BATCHES = ("bf16", "nf4"), (1, 16)
ENGINE_STEPS, PEER_STEPS = 64, 12
# The engine's options, and the bytes for a value in the other layers and in the experts. gpt-oss is published so.
WEIGHTS = {
    "bf16": ([], 2, 2),
    "nf4": (["--quantize", "nf4"], 4.127 / 8, 4.127 / 8),
    "mxfp4 experts": (["--quantize-experts", "mxfp4"], 2, 4.25 / 8),
}
# Bytes per second, from NVIDIA's data sheets.
BANDWIDTHS = {"NVIDIA H100 80GB HBM3": 3.35e12, "NVIDIA H200": 4.8e12}
Prompts = list[list[int]]


class Case(NamedTuple):
    model: str
    weights: str
    batch: int


class Speeds(NamedTuple):
    """Tokens per second in prefill, and in the median decoding step."""

    device: str
    prefill: float
    decode: float


CASES = [
    *(Case("Llama-3-8B", weights, batch) for batch in BATCHES for weights in FORMATS),
    Case("Llama-3.2-1B", "nf4", 1),
    Case("gpt-oss-20b", "mxfp4 experts", 1),
    Case("Qwen3-30B-A3B", "nf4", 1),
]


def step_bytes(config: dict[str, Any], case: Case, context: int) -> float:
    """What a step must read: each weight that it uses, and the cache. No two tokens are taken to share an expert."""
    _, layer_bytes, expert_bytes = WEIGHTS[case.weights]
    hidden, layers, heads = config["hidden_size"], config["num_hidden_layers"], config["num_attention_heads"]
    head_dim, kv_heads = config.get("head_dim", hidden // heads), config["num_key_value_heads"]
    attention = 2 * (heads + kv_heads) * head_dim * hidden * layer_bytes
    if experts := config.get("num_local_experts"):
        width = config.get("moe_intermediate_size") or config["intermediate_size"]
        used = min(experts, case.batch * config["num_experts_per_tok"])
        mlp = hidden * (3 * used * width * expert_bytes + 2 * experts)
    else:
        mlp = 3 * hidden * config["intermediate_size"] * layer_bytes
    sliding = config.get("layer_types", []).count("sliding_attention")
    keys = (layers - sliding) * context + sliding * min(context, config.get("sliding_window") or context)
    cache = case.batch * keys * 2 * kv_heads * head_dim * 2
    return float(layers * (attention + mlp) + 2 * hidden * config["vocab_size"] + cache)


def draw_prompts(config: dict[str, Any], batch: int, context: int) -> Prompts:
    generator = random.Random(0)
    return [generator.choices(range(config["vocab_size"]), k=context) for _ in range(batch)]


def engine_speeds(engine: Path, config: dict[str, Any], options: list[str], prompts: Prompts) -> Speeds:
    lines = "\n".join(" ".join(map(str, prompt)) for prompt in prompts)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        command = [str(engine), folder, "--random-weights", "--report", "--steps", str(ENGINE_STEPS), "--chunk", "2048"]
        result = subprocess.run(command + options, input=lines, capture_output=True, text=True)
    found = re.search(r"(.*): prefill (\S+) tokens/s, decode (\S+) tokens/s", result.stderr)
    if result.returncode != 0 or found is None:
        sys.exit(f"{' '.join(result.args)} ended with {result.returncode}: {result.stderr}")
    return Speeds(found[1], float(found[2]), float(found[3]))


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


def run_engine(config: dict[str, Any], case: Case, options: argparse.Namespace) -> None:
    run = (
        config,
        ["--device", options.device, *WEIGHTS[case.weights][0]],
        draw_prompts(config, case.batch, options.context),
    )
    speeds = engine_speeds(products.built("examples/llama/llama", "target/c"), *run)
    rate = step_bytes(config, case, options.context + ENGINE_STEPS // 2) * speeds.decode / case.batch
    notes = [f"{rate / 1e9:.0f} GB/s", f"prefill {speeds.prefill:.0f}", speeds.device]
    if speeds.device in BANDWIDTHS:
        notes[0] += f", {rate / BANDWIDTHS[speeds.device]:.0%} of the bandwidth"
    if options.baseline and config.get("model_type") == "llama":
        baseline = engine_speeds(options.baseline, *run).decode
        notes.insert(0, f"{speeds.decode / baseline:.2f} x the baseline's {baseline:.1f}")
    print(
        case.model,
        f"batch {case.batch}",
        f"mixprec {case.weights}",
        f"{speeds.decode:.1f}",
        *notes,
        sep="\t",
        flush=True,
    )


def run_peer(name: str, config: dict[str, Any], device: str, context: int) -> None:
    from transformers import AutoConfig

    model = peer_model(AutoConfig.for_model(**config), device)
    for weights in FORMATS if importlib.util.find_spec("bitsandbytes") else ["bf16"]:
        if weights == "nf4":
            quantize_peer(model)
        for batch in BATCHES:
            # The first run also makes cuDNN's attention plan for each length.
            speed = max(peer_speed(model, device, draw_prompts(config, batch, context)) for _ in range(2))
            print(f"{name}\tbatch {batch}\ttransformers {weights}\t{speed:.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for cases, such as '8B nf4 16'")
    parser.add_argument("--config", type=Path, help="a config.json whose shape to use in place of Llama-3-8B's")
    parser.add_argument("--context", type=int, default=1024, help="each prompt's tokens")
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--only", choices=["mixprec", "transformers"])
    parser.add_argument("--baseline", type=Path, help="another build of the engine, to time on the Llamas too")
    options = parser.parse_args()
    configs, cases = CONFIGS, CASES
    if options.config:
        configs = {str(options.config): json.loads(options.config.read_text())}
        cases = [Case(str(options.config), weights, batch) for batch in BATCHES for weights in FORMATS]
    print(f"# tokens per second after prompts of {options.context}")
    for case in cases:
        if options.only != "transformers" and re.search(options.filter, " ".join(map(str, case))):
            run_engine(configs[case.model], case, options)
    if options.only != "mixprec" and importlib.util.find_spec("transformers"):
        name = cases[0].model
        run_peer(name, configs[name], "cuda" if options.device == "gpu" else "cpu", options.context)


if __name__ == "__main__":
    main()
