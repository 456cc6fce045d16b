"""What transformers and bitsandbytes compute, on the CPU."""

from pathlib import Path

import torch
from bitsandbytes.functional import dequantize_4bit
from bitsandbytes.nn import Linear4bit
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

POSITIONS = 200
CONVERSATION = [
    {"role": "user", "content": "Why does a lighthouse flash, and how did keepers run one before electricity?"},
    {
        "role": "assistant",
        "content": "A lighthouse flashes so that sailors can tell it from the stars, from the lamps of a town and from "
        "other lighthouses. Each one has its own pattern, such as two white flashes every 15 seconds, which is printed "
        "on the chart. The lamp itself usually burns steadily, while a ring of lenses turns around it and sweeps the "
        "beams across the sea.\n\nBefore electricity, the keeper had three main jobs:\n\n1. Carry oil up the stairs, "
        "and trim the wick so that it did not smoke.\n2. Wind the clockwork that turned the lenses, often every two "
        "hours through the night.\n3. Clean the soot and the salt from the glass each morning.\n\nIn fog the light was "
        "of little use, so the keeper also rang a bell or fired a small cannon until the weather cleared, and wrote "
        "all of it down in the station's log.",
    },
]


def conversation_tokens(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer(tokenizer.apply_chat_template(CONVERSATION, tokenize=False), add_special_tokens=False).input_ids
    assert len(tokens) >= POSITIONS
    return tokens[:POSITIONS]


def save_as_nf4(dense, folder):
    settings = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=torch.bfloat16,
    )
    model = AutoModelForCausalLM.from_pretrained(dense, quantization_config=settings, device_map="cpu")
    model.save_pretrained(folder)


def widen(model):
    """Makes a model dense and f32, with the values that its codes and scales stand for."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, Linear4bit):
            layer.weight.quant_state.dtype = torch.float32
            dense = torch.nn.Linear(layer.in_features, layer.out_features, bias=False, device="meta")
            dense.weight = torch.nn.Parameter(dequantize_4bit(layer.weight.data, layer.weight.quant_state))
            model.set_submodule(name, dense)
    for parameter in model.parameters():
        parameter.data = parameter.data.float()


def from_gptq(folder: Path, dtype: torch.dtype) -> torch.nn.Module:
    """A dense model with the values of 4-bit GPTQ's first version, which transformers needs another package to read."""

    def fields(words: torch.Tensor) -> torch.Tensor:
        return (words[..., None] >> torch.arange(0, 32, 4) & 15).flatten(-2)

    tensors = load_file(next(folder.glob("*.safetensors")))
    for layer in [key.removesuffix("qweight") for key in tensors if key.endswith("qweight")]:
        codes, zeros, scales, groups = (tensors.pop(layer + part) for part in ("qweight", "qzeros", "scales", "g_idx"))
        tensors[layer + "weight"] = (fields(codes.T) - (fields(zeros) + 1)[groups].T) * scales.float()[groups].T
    config = AutoConfig.from_pretrained(folder)
    del config.quantization_config
    model = AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.load_state_dict(tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"]}, strict=False)
    return model.eval()


def load(path: Path, dtype: torch.dtype) -> torch.nn.Module:
    if path.suffix == ".gguf":
        return AutoModelForCausalLM.from_pretrained(path.parent, gguf_file=path.name, dtype=dtype, device_map="cpu")
    if (path / "quantize_config.json").exists():
        return from_gptq(path, dtype)
    model = AutoModelForCausalLM.from_pretrained(path, dtype=torch.bfloat16, device_map="cpu")
    if dtype == torch.float32:
        widen(model)
    return model


@torch.no_grad()
def logits(folder, tokens, *, exact):
    """[tokens, vocabulary], in f32 if `exact`, and otherwise as transformers runs the model: in bf16."""
    model = load(Path(folder), torch.float32 if exact else torch.bfloat16)
    return model(torch.tensor([tokens])).logits[0].float().numpy()
