"""Writes the files in data/. Run it with `make -f examples/llama/Makefile references`."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import peer
import runner
import torch
from safetensors.numpy import save_file
from transformers import LlamaConfig, LlamaForCausalLM

BEST_COLUMNS, RANDOM_COLUMNS = 16, 112


def top_tokens(logits):
    """Each position and token whose logit is that position's largest. In bf16, several often tie."""
    return np.ascontiguousarray(np.argwhere(logits == logits.max(-1, keepdims=True)), np.int32)


def save_reference(name, folder, tokens, sampled):
    exact, rounded = (peer.logits(folder, tokens, exact=exact) for exact in (True, False))
    tensors = {"tokens": np.int32(tokens), "top_f32": top_tokens(exact), "top_bf16": top_tokens(rounded)}
    if sampled:
        others = np.random.default_rng(0).integers(exact.shape[1], size=(len(tokens), RANDOM_COLUMNS))
        columns = np.concatenate([np.argsort(-exact)[:, :BEST_COLUMNS], others], axis=1)
        exact, rounded = (np.take_along_axis(values, columns, 1) for values in (exact, rounded))
        tensors["columns"] = columns.astype(np.uint16)
    tensors |= {"logits": exact, "bf16_errors": runner.errors(rounded, exact)}
    save_file(tensors, runner.DATA / f"{name}.safetensors")


def save_tiny_reference(name: str, model: Path) -> None:
    tokens = np.random.default_rng(1).integers(peer.load(model, torch.float32).config.vocab_size, size=70)
    save_reference(name, model, tokens.tolist(), sampled=False)


def save_tiny(folder):
    """A model with what SmolLM2 lacks: shards, a head of its own, llama3's rope, and heads wider than their share."""
    rope = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    config = LlamaConfig(
        vocab_size=100,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        max_position_embeddings=256,
        rms_norm_eps=1e-3,
        initializer_range=0.15,
        rope_parameters=rope | {"original_max_position_embeddings": 32},
    )
    torch.manual_seed(0)
    model = LlamaForCausalLM(config)
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.data.uniform_(0.5, 1.5)
    model.bfloat16().save_pretrained(folder, max_shard_size="120KB")


def main():
    dense, nf4 = runner.DATA / "tiny", runner.DATA / "tiny_nf4"
    for folder in (dense, nf4):
        shutil.rmtree(folder, ignore_errors=True)
    save_tiny(dense)
    peer.save_as_nf4(dense, nf4)
    for folder in (dense, nf4):
        (folder / "generation_config.json").unlink()
    for name, model in runner.TINY_MODELS.items():
        save_tiny_reference(name, model)

    dense = runner.smollm2()
    tokens = peer.conversation_tokens(dense)
    save_reference("smollm2", dense, tokens, sampled=True)
    with tempfile.TemporaryDirectory() as nf4:
        peer.save_as_nf4(dense, nf4)
        save_reference("smollm2_nf4", nf4, tokens, sampled=True)


if __name__ == "__main__":
    main()
