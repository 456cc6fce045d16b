"""Fine-tunes SmolLM2 with QLoRA: the layers stay in NF4, and only low-rank adapters learn.

It needs transformers, peft and bitsandbytes. Without a text of yours it learns Python's language reference.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import peft
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

import mixprec.torch
from mixprec.torch import optim


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--text", type=Path, help="a file to learn from")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--state", type=Path, help="where to save the run, and to resume it from if it is there")
    parser.add_argument("--stock", action="store_true", help="train without mixprec, to compare")
    return parser.parse_args(arguments)


def load(options: argparse.Namespace) -> Any:
    """Most CPUs multiply f32 faster than bf16."""
    dtype = torch.float32 if options.device == "cpu" else torch.bfloat16
    nf4 = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=dtype
    )
    model = AutoModelForCausalLM.from_pretrained(
        options.model, dtype=dtype, device_map=options.device, quantization_config=nf4
    )
    torch.manual_seed(0)
    model = peft.get_peft_model(model, peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    if not options.stock:
        mixprec.torch.use_for_training(model)
    return model.train()


def batch_for(step: int, tokens: Tensor, options: argparse.Namespace) -> Tensor:
    """It depends on the step alone, so a resumed run sees the same text."""
    windows = tokens.unfold(0, options.length, 1)
    chosen = torch.randint(len(windows), (options.batch,), generator=torch.Generator().manual_seed(step))
    return windows[chosen].to(options.device)


def train(model: Any, tokens: Tensor, options: argparse.Namespace) -> Iterator[tuple[int, float]]:
    """Gives each step's number and loss."""
    adapters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = (torch.optim.AdamW if options.stock else optim.AdamW)(adapters, lr=2e-4)
    done = 0
    if options.state and options.state.exists():
        saved = torch.load(options.state, options.device)
        peft.set_peft_model_state_dict(model, saved["adapters"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["steps"]
    while done < options.steps:
        batch = batch_for(done, tokens, options)
        with torch.autocast(batch.device.type, torch.bfloat16, enabled=batch.is_cuda):
            loss = model(batch, labels=batch, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        done += 1
        yield done, loss.item()
    if options.state:
        state = {"adapters": peft.get_peft_model_state_dict(model), "optimizer": optimizer.state_dict(), "steps": done}
        torch.save(state, options.state)


def main() -> None:
    options = parse()
    text = options.text.read_text(encoding="utf-8") if options.text else "\n".join(topics.values())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(options.model)(text, verbose=False).input_ids)
    if len(tokens) < options.length:
        raise SystemExit(f"the text has {len(tokens)} tokens, and --length is {options.length}")
    model, last = load(options), time.perf_counter()
    for step, loss in train(model, tokens, options):
        seconds, last = time.perf_counter() - last, time.perf_counter()
        speed = options.batch * options.length / seconds
        print(f"step {step}/{options.steps}: loss {loss:.4f}, {speed:.0f} tokens/s", flush=True)


if __name__ == "__main__":
    main()
