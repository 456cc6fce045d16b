"""examples/qlora.py against stock transformers, peft and bitsandbytes. The CPU runs a few steps of a few layers."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from test_models import MODEL, TEXT, Operators
from transformers import AutoConfig, AutoModelForCausalLM

from mixprec.torch import use_for_training

qlora = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples/qlora.py")))


def losses_and_adapters(device, steps, *flags):
    options = qlora.parse(["--model", MODEL, "--device", device, "--steps", str(steps), "--length", "12", *flags])
    model = qlora.load(options)
    if device == "cpu":
        del model.get_base_model().model.layers[2:]
    tokens = torch.tensor(list(map(int, TEXT.split()))) % model.config.vocab_size
    # A few steps only show progress on a single batch, which fifty would learn by heart.
    count = options.length if device == "cpu" else 5000
    shuffled = tokens[torch.randint(len(tokens), (count,), generator=torch.Generator().manual_seed(0))]
    losses = [loss for _, loss in qlora.train(model, shuffled, options)]
    return losses, torch.cat([it.detach().flatten() for it in model.parameters() if it.requires_grad])


def test_the_loss_follows_stocks_and_resuming_gives_the_same_bits(device, tmp_path):
    steps, state = 4 if device == "cpu" else 50, ["--state", str(tmp_path / "state.pt")]
    (ours, adapters), (stock, _) = (losses_and_adapters(device, steps, *flags) for flags in ([], ["--stock"]))
    worst = max(abs(mine / theirs - 1) for mine, theirs in zip(ours, stock, strict=True))
    print(f"the loss goes from {ours[0]:.3f} to {ours[-1]:.3f}, within {worst:.2%} of stock's")
    assert worst < 0.01 and ours[-1] < ours[0]
    (first, _), (second, resumed) = (losses_and_adapters(device, until, *state) for until in (steps // 2, steps))
    assert first + second == ours and torch.equal(resumed, adapters)


@pytest.mark.parametrize("family", ["llama", "mistral", "mixtral", "phi3", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe"])
def test_each_family_keeps_its_loss_and_gradients(device, family):
    sizes = {"vocab_size": 99, "hidden_size": 64, "intermediate_size": 48, "num_hidden_layers": 1, "head_dim": 32}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "pad_token_id": 0, "eos_token_id": 1}
    if "moe" in family:
        sizes |= {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes)).to(device)
    tokens = torch.randint(99, (2, 11), device=device)

    def loss_and_gradients(**options):
        loss = model(tokens, labels=tokens, **options).loss
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    stock = loss_and_gradients(), loss_and_gradients(num_items_in_batch=7)
    use_for_training(model)
    with Operators() as operators:
        ours = loss_and_gradients(), loss_and_gradients(num_items_in_batch=7)
    torch.testing.assert_close(ours, stock, rtol=1e-3, atol=1e-5)
    gates = ["gate"] * (family not in ("mixtral", "phi3", "qwen3_moe"))
    assert {f"mixprec::{name}" for name in ("rms_norm", "rope", "cross_entropy", *gates)} <= operators.seen
