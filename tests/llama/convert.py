"""Writes a dense Llama's folder as a GGUF file, laid out as llama.cpp's converter does."""

import json
from pathlib import Path
from typing import Any

import cut
import gguf
import numpy as np
import runner

KEYS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
}


def rope_divisors(rope: dict[str, Any], head_dim: int) -> np.ndarray:
    """Llama 3.1's scaling, as what each frequency is divided by."""
    wavelengths = 2 * np.pi * rope["rope_theta"] ** (np.arange(0, head_dim, 2) / head_dim)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    smooth = np.clip((rope["original_max_position_embeddings"] / wavelengths - low) / (high - low), 0, 1)
    return np.float32(1 / ((1 - smooth) / rope["factor"] + smooth))


def tokenizer_metadata(folder: Path) -> dict[str, Any]:
    """For a model with SmolLM's tokenizer."""
    stored, settings = (json.loads((folder / f"tokenizer{end}.json").read_text()) for end in ("", "_config"))
    ids, special = stored["model"]["vocab"], {token["id"] for token in stored["added_tokens"]}
    kinds = [gguf.TokenType.CONTROL if index in special else gguf.TokenType.NORMAL for index in range(len(ids))]
    return {
        "tokenizer.chat_template": settings["chat_template"],
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": sorted(ids, key=ids.get),
        "tokenizer.ggml.token_type": [int(kind) for kind in kinds],
        "tokenizer.ggml.merges": stored["model"]["merges"],
        "tokenizer.ggml.eos_token_id": ids[settings["eos_token"]],
    }


def write(folder: Path, path: Path, changes: dict[str, Any], matrices: str = "F32") -> Path:
    """`changes` adds or replaces metadata, or tensors if they are arrays. What it sets to None is left out."""
    config = runner.read_config(folder)
    rope = config.get("rope_parameters", config)
    head_dim = config.setdefault("head_dim", config["hidden_size"] // config["num_attention_heads"])
    contents = {f"llama.{key}": config[setting] for key, setting in KEYS.items()}
    contents |= {"general.architecture": "llama", "llama.rope.freq_base": float(rope["rope_theta"])}
    if rope.get("rope_type") == "llama3":
        contents["rope_freqs.weight"] = rope_divisors(rope, head_dim)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in cut.read_tensors(folder).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            tensor = tensor.reshape(-1, 2, head_dim // 2, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        contents[names.get_name(name, [".weight"])] = tensor.astype(np.float32)
    contents |= changes

    writer = gguf.GGUFWriter(path, contents.pop("general.architecture"))
    for key, value in contents.items():
        if isinstance(value, np.ndarray):
            kind = gguf.GGMLQuantizationType[matrices if value.ndim > 1 else "F32"]
            writer.add_tensor(key, gguf.quantize(value, kind), raw_dtype=kind)
        elif type(value) is int and value >= 0:
            writer.add_uint32(key, value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
