"""A QLoRA step in Llama-3-8B's shape, on mixprec and on stock transformers, peft and bitsandbytes.

Both keep the model in bf16, and adapters of rank 16 on every linear layer in f32, under autocast. The rows have the
columns of the other sections', and the memory's have megabytes in place of microseconds.
"""

import copy
import time
from collections.abc import Callable
from typing import Any

import peft
import torch
from transformers import LlamaConfig

from eager import ROUNDS, report
from engine import LLAMA_3_8B, peer_model, quantize_peer
from mixprec.torch import optim, use_for_training

BATCH, LENGTH = 2, 2048


def stepping(model: Any, optimizer: Any, tokens: Any, peaks: list[int]) -> Callable[[], float]:
    """Each step notes the most memory that it takes beyond the model's and the optimizer's."""

    def measure() -> float:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        peaks.append(torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated())
        return time.perf_counter() - start

    return measure


def main(wanted: str = "", rounds: int = ROUNDS) -> None:
    print(f"# {torch.cuda.get_device_name()}, torch {torch.__version__}")
    stock = peer_model(LlamaConfig(**LLAMA_3_8B), "cuda")
    quantize_peer(stock)
    stock.is_loaded_in_4bit = True
    with torch.device("cuda"):
        stock = peft.get_peft_model(stock, peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")).train()
    models = {"mixprec": copy.deepcopy(stock), "stock": stock}
    use_for_training(models["mixprec"])
    ours, theirs = ([it for it in model.parameters() if it.requires_grad] for model in models.values())
    optimizers = {"mixprec": optim.AdamW(ours, 2e-4), "stock": torch.optim.AdamW(theirs, 2e-4, fused=True)}
    tokens = torch.randint(LLAMA_3_8B["vocab_size"], (BATCH, LENGTH), device="cuda")
    for kind in ("activations kept", "checkpointed"):
        if wanted not in kind:
            continue
        if kind == "checkpointed":
            for model in models.values():
                model.gradient_checkpointing_enable({"use_reentrant": False})
        case = f"QLoRA {BATCH} x {LENGTH}, {kind}"
        peaks: dict[str, list[int]] = {who: [] for who in models}
        report(case, {who: stepping(models[who], optimizers[who], tokens, peaks[who]) for who in models}, rounds)
        for who, (*_, peak) in peaks.items():
            print(f"{case}, memory\t{who}\t{peak / 1e6:.0f}\t{peak / peaks['mixprec'][-1]:.3f}", flush=True)
