"""examples/qlora.py against stock transformers, peft and bitsandbytes. The CPU runs a few steps of a few layers."""

import copy
import runpy
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import bitsandbytes
import peft
import pytest
import torch
from test_models import MODEL, TEXT, Operators
from transformers import AutoConfig, AutoModelForCausalLM

from mixprec.torch import _lora, use_for_4bit, use_for_training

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


def test_a_deep_models_gradients_in_bf16_err_about_as_much_as_stocks(device):
    """Random layers amplify each rounding, so two bf16 runs lie far apart. Each is held against f32."""
    sizes = {"vocab_size": 256, "hidden_size": 128, "intermediate_size": 448, "num_hidden_layers": 32}
    # The gain of Llama-3-8B's shape with weights of 0.02.
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.02 * (4096 / 128) ** 0.5}
    stock = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **sizes), dtype=torch.bfloat16)
    for name, dense in list(stock.model.layers.named_modules()):
        if isinstance(dense, torch.nn.Linear):
            layer = bitsandbytes.nn.Linear4bit(dense.in_features, dense.out_features, False, quant_type="nf4")
            layer.weight = bitsandbytes.nn.Params4bit(dense.weight.data, False, quant_type="nf4", module=layer)
            stock.model.layers.set_submodule(name, layer)
    stock.to(device).is_loaded_in_4bit = True
    stock = peft.get_peft_model(stock, peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")).train()
    ours, wide = copy.deepcopy(stock), copy.deepcopy(stock).float()
    use_for_training(ours)
    tokens = torch.randint(256, (2, 32), device=device)

    def gradients(model):
        with torch.autocast(device, torch.bfloat16, enabled=model is not wide):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        trained = [it for it in model.parameters() if it.requires_grad]
        return torch.cat([it.flatten() for it in torch.autograd.grad(loss, trained)])

    exact, mine, theirs = map(gradients, (wide, ours, stock))
    apart, my_error, their_error = ((a - b).norm() / exact.norm() for a, b in combinations((mine, theirs, exact), 2))
    print(f"the gradients lie {apart:.1%} apart; ours err by {my_error:.1%}, and stock's by {their_error:.1%}")
    assert my_error <= 1.25 * their_error < 0.5


def adapted_layer(device, **options):
    layer = bitsandbytes.nn.Linear4bit(128, 192, True, torch.bfloat16, quant_type="nf4").bfloat16()
    model = torch.nn.Sequential(layer).to(device)
    model.is_loaded_in_4bit = True
    config = peft.LoraConfig(r=4, lora_alpha=6, target_modules=["0"], init_lora_weights=False, **options)
    model = peft.get_peft_model(model, config).train()
    use_for_4bit(model)
    return model


@pytest.mark.parametrize(
    ("options", "autocast", "is_fused"),
    [
        ({}, True, True),
        ({"lora_dropout": 0.5}, True, True),
        ({}, False, False),
        ({"use_dora": True}, True, False),
        ({"lora_bias": True}, True, False),
    ],
)
def test_a_layer_that_takes_in_its_adapter_keeps_pefts_results(device, options, autocast, is_fused):
    model = adapted_layer(device, **options)
    x, grad_y = (torch.randn(2, 9, size, device=device, dtype=torch.bfloat16) for size in (128, 192))
    trained = [x.requires_grad_(), *(it for it in model.parameters() if it.requires_grad)]

    def results():
        torch.manual_seed(1)
        with torch.autocast(device, torch.bfloat16, autocast):
            y = model(x)
        return y, *torch.autograd.grad(y, trained, grad_y)

    stock = results()
    _lora.adopt(model)
    ours = results()
    assert ("Adapted" in ours[0].grad_fn.name()) == is_fused
    for mine, theirs in zip(ours, stock, strict=True):
        assert mine.dtype == theirs.dtype and (mine - theirs).norm() <= 0.01 * theirs.norm()


def test_a_layer_leaves_hooks_and_disabled_adapters_to_peft(device):
    model, seen = adapted_layer(device), []
    _lora.adopt(model)
    layer, x = model.get_base_model()[0], torch.randn(3, 128, device=device, dtype=torch.bfloat16)
    with torch.autocast(device, torch.bfloat16):
        with model.disable_adapter():
            assert torch.equal(layer(x), layer.base_layer(x))
        layer.lora_A["default"].register_forward_hook(lambda *_: seen.append(True))
        layer(x)
    assert seen
