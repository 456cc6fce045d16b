"""What Python's users see: an eager call's host time, and transformers' generation with 4-bit weights.

It needs transformers and bitsandbytes. Its rows have the columns of the other sections'.
"""

import copy
import statistics
import time
from collections.abc import Callable
from typing import Any

import bitsandbytes
import torch
from transformers import LlamaConfig, LogitsProcessorList

import mixprec
from engine import BATCHES, LLAMA_3_8B, peer_model, quantize_peer
from mixprec.torch import QuantizedLinear, use_for_4bit, use_for_attention, use_for_norms

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ROUNDS = 3
# Few enough to fit in the driver's queue, so that none waits for the GPU.
CALLS = 200
PROMPT_TOKENS, NEW_TOKENS = 128, 12


def report(case: str, contenders: dict[str, Callable[[], float]], rounds: int) -> None:
    """They take turns, after a round to warm up. Each gives its seconds."""
    seconds = [[measure() for measure in contenders.values()] for _ in range(1 + rounds)][1:]
    medians = list(map(statistics.median, zip(*seconds, strict=True)))
    for who, median in zip(contenders, medians, strict=True):
        print(f"{case}\t{who}\t{median * 1e6:.1f}\t{median / medians[0]:.3f}", flush=True)


def enqueuing(function: Callable[..., object], *arguments: object) -> Callable[[], float]:
    def measure() -> float:
        getattr(torch, DEVICE).synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            function(*arguments)
        return (time.perf_counter() - start) / CALLS

    return measure


def host_time(size: int) -> None:
    dense = torch.nn.Linear(size, size, False, DEVICE, torch.bfloat16)
    stock = bitsandbytes.nn.Linear4bit(size, size, False, torch.bfloat16, quant_type="nf4").to(DEVICE)
    adopted = copy.deepcopy(stock)
    use_for_4bit(adopted)
    ours = QuantizedLinear.from_linear(dense, "nf4", nested_blocksize=256)
    for rows in (1, 16, 64):
        x = torch.randn(rows, 1, size, device=DEVICE, dtype=torch.bfloat16)
        functions = {
            "mixprec.matmul": enqueuing(mixprec.matmul, x, ours.weight),
            "bitsandbytes.matmul_4bit": enqueuing(
                bitsandbytes.matmul_4bit, x, stock.weight.data, stock.weight.quant_state
            ),
        }
        report(f"host time of a function M={rows}", functions, 3 * ROUNDS)
        layers = {"use_for_4bit": adopted, "bitsandbytes": stock, "QuantizedLinear": ours, "nn.Linear": dense}
        report(f"host time of a layer M={rows}", {who: enqueuing(it, x) for who, it in layers.items()}, 3 * ROUNDS)


def stepping(model: Any, tokens: Any) -> Callable[[], float]:
    """The median time between two tokens of `generate`, which waits for each."""

    def measure() -> float:
        times = []

        def note(_: object, scores: object) -> object:
            times.append(time.perf_counter())
            return scores

        options = {"do_sample": False, "max_new_tokens": NEW_TOKENS, "logits_processor": LogitsProcessorList([note])}
        model.generate(tokens, attention_mask=torch.ones_like(tokens), **options)
        return statistics.median(later - earlier for earlier, later in zip(times[1:], times[2:], strict=False))

    return measure


def generation(shape: dict[str, Any]) -> None:
    stock = peer_model(LlamaConfig(**shape, eos_token_id=None), DEVICE)
    quantize_peer(stock)
    both, layers_only = copy.deepcopy(stock), copy.deepcopy(stock)
    use_for_4bit(layers_only)
    use_for_4bit(both)
    use_for_attention(both)
    everything = copy.deepcopy(both)
    use_for_norms(everything)
    models = {"mixprec": everything, "bitsandbytes": stock, "torch's norms": both, "use_for_4bit alone": layers_only}
    for batch in BATCHES:
        tokens = torch.randint(shape["vocab_size"], (batch, PROMPT_TOKENS), device=DEVICE)
        report(f"generate batch={batch}", {who: stepping(model, tokens) for who, model in models.items()}, ROUNDS)


def main(wanted: str = "") -> None:
    """Without a GPU it only rehearses, on a tiny model."""
    tiny = {"vocab_size": 256, "hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}
    print(f"# {torch.cuda.get_device_name() if DEVICE == 'cuda' else 'CPU'}, torch {torch.__version__}")
    torch.set_grad_enabled(False)
    if wanted in "host time":
        host_time(4096 if DEVICE == "cuda" else 64)
    if wanted in "generate":
        generation(LLAMA_3_8B if DEVICE == "cuda" else LLAMA_3_8B | tiny)
