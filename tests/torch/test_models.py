"""transformers, bitsandbytes and peft on mixprec, against their own kernels.

MIXPREC_TEST_MODEL names another Llama-style model than SmolLM2, for a machine with no network.
"""

import copy
import os

import bitsandbytes
import peft
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM, BitsAndBytesConfig
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from mixprec.torch import use_for_4bit, use_for_attention, use_for_norms, use_for_training

MODEL = os.environ.get("MIXPREC_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
# "The capital of France is Paris, and the capital of Italy is Rome. Water boils at one hundred degrees, and it". On
# random tokens the model's own rounding errors vary threefold.
TEXT = "504 3575 282 4649 314 7042 28 284 260 3575 282 7158 314 7268 30 4643 36411 418 582 3822 5027 28 284 357"


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.seen.add(operator.name())
        return operator(*args, **kwargs or {})


def load(device, is_4bit):
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
    config.bnb_4bit_compute_dtype = torch.bfloat16
    options = {"quantization_config": config} if is_4bit else {}
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16, device_map=device, **options)


def widened(model):
    """The same weights, dense and in f32."""
    wide = copy.deepcopy(model)
    for name, layer in list(wide.named_modules()):
        if isinstance(layer, bitsandbytes.nn.Linear4bit):
            layer.weight.quant_state.dtype = torch.float32
            dense = torch.nn.Linear(layer.in_features, layer.out_features, False, "meta")
            dense.weight = torch.nn.Parameter(
                bitsandbytes.functional.dequantize_4bit(layer.weight.data, layer.weight.quant_state)
            )
            wide.set_submodule(name, dense)
    return torch.nn.Module.float(wide)


def batch(model, is_padded):
    tokens = torch.tensor(list(map(int, TEXT.split()))).view(2, -1) % model.config.vocab_size
    mask = torch.ones_like(tokens)
    if is_padded:
        tokens[0], mask[0, :5] = tokens[0].roll(5), 0
    return tokens.to(model.device), mask.to(model.device)


@torch.no_grad()
def logits(model, is_padded):
    """Of a prefill, and of a decoding step after it."""
    tokens, mask = batch(model, is_padded)
    prefill = model(tokens[:, :-1], attention_mask=mask[:, :-1], use_cache=True)
    step = model(tokens[:, -1:], attention_mask=mask, past_key_values=prefill.past_key_values)
    return torch.cat([prefill.logits, step.logits], 1)[mask.bool()].float()


@pytest.mark.parametrize("is_4bit", [False, True], ids=["dense", "4bit"])
def test_the_logits_are_as_near_to_f32s_as_stocks_are(device, is_4bit):
    model = load(device, is_4bit)
    wide = widened(model)
    for layer in model.modules():
        # So that stock rounds its weights to bf16 on every CPU, as mixprec and its own GPU kernels do.
        layer.support_avx512bf16_for_cpu = False
    exact, stock = ([logits(each, is_padded) for is_padded in (False, True)] for each in (wide, model))
    use_for_attention(model)
    use_for_norms(model)
    if is_4bit:
        use_for_4bit(model)
    for is_padded in (False, True):
        ours, theirs = ((it - exact[is_padded]).abs().mean() for it in (logits(model, is_padded), stock[is_padded]))
        print(f"padded {is_padded}: mean error {ours:.4f}, stock's {theirs:.4f}")
        assert ours < 1.5 * theirs
    with Operators() as operators:
        logits(model, True)
    assert {"mixprec::attention", *["mixprec::linear"] * is_4bit} <= operators.seen
    assert not any("bitsandbytes" in name or "scaled_dot_product" in name for name in operators.seen)


@torch.no_grad()
def test_a_model_compiles_as_one_graph(device):
    model = load(device, True)
    del model.model.layers[2:]
    use_for_training(model)
    compiled, (tokens, mask) = torch.compile(model, fullgraph=True, backend="aot_eager"), batch(model, True)
    assert torch.equal(*(each(tokens, attention_mask=mask, use_cache=False).logits for each in (compiled, model)))


def test_peft_trains_a_step_and_merges(device):
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "down_proj"], task_type="CAUSAL_LM")
    model = peft.get_peft_model(peft.prepare_model_for_kbit_training(load(device, True)), config).train()
    trained, (tokens, mask) = [it for it in model.parameters() if it.requires_grad], batch(model, True)

    def loss_and_gradient():
        model.zero_grad()
        loss = model(tokens, attention_mask=mask, labels=tokens.masked_fill(mask.roll(1, 1) * mask == 0, -100)).loss
        loss.backward()
        return loss.item(), torch.cat([it.grad.flatten() for it in trained])

    stock_gradient = loss_and_gradient()[1]
    use_for_attention(model)
    use_for_4bit(model)
    before, gradient = loss_and_gradient()
    assert torch.cosine_similarity(gradient, stock_gradient, 0) > 0.99
    torch.optim.AdamW(trained, lr=1e-3).step()
    after = loss_and_gradient()[0]
    assert after < before

    layer = model.merge_and_unload().model.layers[0].mlp.down_proj
    x = torch.randn(3, layer.in_features, device=device)
    expected = x @ bitsandbytes.functional.dequantize_4bit(layer.weight.data, layer.weight.quant_state).float().T
    assert (layer(x) - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize(("kind", "is_nested"), [("fp4", False), ("nf4", True)])
@torch.no_grad()
def test_a_4bit_layer_compiles_as_one_graph(device, kind, is_nested):
    layer = bitsandbytes.nn.Linear4bit(256, 128, compress_statistics=is_nested, quant_type=kind).to(device)
    x = torch.randn(5, 256, device=device)
    expected = layer(x)
    use_for_4bit(layer)
    torch.testing.assert_close(layer(x), expected, rtol=1e-4, atol=1e-4)
    assert torch.equal(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), layer(x))
    with pytest.raises(ValueError, match="must have 4-bit layers"):
        use_for_4bit(torch.nn.Linear(2, 2))


def test_a_norm_rounds_once_and_keeps_its_gradient(device):
    stock = LlamaRMSNorm(256, 0.5).to(device, torch.bfloat16)
    torch.nn.init.normal_(stock.weight)
    layer, x = copy.deepcopy(stock), torch.randn(40, 256, device=device, dtype=torch.bfloat16)
    use_for_norms(layer)
    layer = copy.deepcopy(layer)
    with torch.no_grad():
        exact = stock(x.float())
        assert (layer(x) - exact).norm() < 0.9 * (stock(x) - exact).norm()
    for each in (layer, stock):
        each(x).sum().backward()
    assert (layer.weight.grad - stock.weight.grad).norm() < 0.01 * stock.weight.grad.norm()
    with pytest.raises(ValueError, match="none of LlamaRMSNorm"):
        use_for_norms(GemmaRMSNorm(8))


@pytest.mark.parametrize("is_nested", [False, True], ids=["plain", "nested"])
def test_a_layer_that_bitsandbytes_has_packed_for_its_cpu_kernel(is_nested):
    """It does that at a layer's first use, on a CPU with AVX-512 BF16."""
    layer = bitsandbytes.nn.Linear4bit(128, 64, False, torch.bfloat16, is_nested, "nf4").bfloat16().to("cpu")
    weight, x = layer.weight, torch.randn(3, 128, dtype=torch.bfloat16)
    exact = x.float() @ bitsandbytes.functional.dequantize_4bit(weight.data, weight.quant_state).float().T
    weight.data, _ = bitsandbytes.functional._convert_weight_packed_for_cpu(weight.data, weight.quant_state)
    use_for_4bit(layer)
    assert (layer(x) - exact).norm() < 0.02 * exact.norm()
