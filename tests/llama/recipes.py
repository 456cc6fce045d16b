"""The tiny models of data/models.tar.xz.

No setting has its default, unless the hub's files leave it out or GGUF cannot hold it.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

Settings = dict[str, Any]
Tensors = dict[str, torch.Tensor]
# A prime, so that the cycle does not line up with any rows.
RUNS = 257


@dataclass
class Recipe:
    settings: Settings
    # Factors for the weights whose names have these parts.
    gains: dict[str, float] = field(default_factory=dict)
    # With these, config.json has them and `settings` alone, as transformers 4 and the models' publishers wrote it.
    as_on_hub: Settings = field(default_factory=dict)
    rewrite: Callable[[Tensors], Tensors] | None = None


def random_codes(shape: Sequence[int]) -> torch.Tensor:
    """Normal whole numbers, with 127 or -127 in each run of 32. All are windows of one cycle, to compress well."""
    generator = torch.Generator().manual_seed(0)
    runs = (torch.randn(RUNS, 32, generator=generator) * 40).round().clamp(-127, 127)
    runs.scatter_(1, runs.abs().argmax(1, keepdim=True), 254.0 * torch.randint(2, (RUNS, 1), generator=generator) - 127)
    places = 32 * torch.randint(RUNS, ()) + torch.arange(math.prod(shape))
    return runs.flatten()[places % runs.numel()].view(*shape)


def as_mxfp4(tensors: Tensors) -> Tensors:
    """gpt-oss's experts, with random codes and scales."""
    for name in [name for name in tensors if re.search(r"experts\.\w+_proj$", name)]:
        experts, cols, rows = tensors.pop(name).shape
        least = 123 if "gate_up" in name else 118
        tensors[name + "_blocks"] = random_codes((experts, rows, cols // 32, 16)).to(torch.int8).view(torch.uint8)
        tensors[name + "_scales"] = torch.randint(least, least + 3, (experts, rows, cols // 32), dtype=torch.uint8)
    return tensors


def as_fp8(tensors: Tensors) -> Tensors:
    """DeepSeek's, in tiles of 32 x 32. It has a layer for multi-token prediction after the last."""
    for name in [name for name in tensors if re.search(r"proj(_with_mqa)?\.weight", name)]:
        scales = 2.0 ** -torch.randint(6, 10, [size // 32 for size in tensors[name].shape])
        tensors[name] = (tensors[name] / scales.kron(torch.ones(32, 32))).to(torch.float8_e4m3fn)
        tensors[name + "_scale_inv"] = scales
    return tensors | {"model.layers.2.enorm.weight": torch.ones(64)}


def with_stacked_experts(tensors: Tensors) -> Tensors:
    """Qwen3.5's, with a tensor of its multi-token prediction."""
    for prefix in sorted({match[1] for name in tensors if (match := re.match(r"(.*experts\.)\d", name))}):
        gate, up, down = (
            torch.stack([tensors.pop(f"{prefix}{index}.{part}_proj.weight") for index in range(8)])
            for part in ("gate", "up", "down")
        )
        tensors |= {prefix + "gate_up_proj": torch.cat([gate, up], 1), prefix + "down_proj": down}
    return tensors | {"mtp.norm.weight": torch.ones(64)}


SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
BASE: Settings = {
    "vocab_size": 48,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "rms_norm_eps": 0.01,
    "rope_theta": 300.0,
}
NARROW: Settings = {"hidden_size": 32, "intermediate_size": 64}
YARN: Settings = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
BETAS: Settings = {"beta_fast": 4.0, "beta_slow": 0.5}
WINDOW: Settings = {"use_sliding_window": True, "sliding_window": 9}
EXPERTS: Settings = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
VISION: Settings = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}

LLAMA = BASE | {"model_type": "llama", "attention_bias": True, "mlp_bias": True}
LLAMA |= {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}
MISTRAL = BASE | {"model_type": "mistral", "head_dim": 32, "sliding_window": 9}
MISTRAL3: Settings = {
    "model_type": "mistral3",
    "text_config": MISTRAL | NARROW | {"sliding_window": None, "num_hidden_layers": 1},
    "vision_config": VISION | {"model_type": "pixtral", "head_dim": 8, "image_size": 8, "patch_size": 2},
    "tie_word_embeddings": False,
}
QWEN2 = BASE | {"model_type": "qwen2", "tie_word_embeddings": True, "rope_scaling": YARN | BETAS}
QWEN3 = BASE | {"model_type": "qwen3", "head_dim": 32}
QWEN3_MOE = BASE | EXPERTS | {"model_type": "qwen3_moe", "head_dim": 16}
GEMMA3 = {key: value for key, value in BASE.items() if key != "rope_theta"}
GEMMA3 |= {"model_type": "gemma3_text", "head_dim": 32, "sliding_window": 9, "query_pre_attn_scalar": 32}
GEMMA3_WRAPPED: Settings = {
    "model_type": "gemma3",
    "text_config": GEMMA3
    | NARROW
    | {"num_hidden_layers": 6, "num_attention_heads": 2, "num_key_value_heads": 1}
    | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "vision_config": VISION | {"image_size": 4, "patch_size": 2},
    "mm_tokens_per_image": 4,
}
GPT_OSS = BASE | {
    "model_type": "gpt_oss",
    "head_dim": 16,
    "intermediate_size": 32,
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
    "sliding_window": 9,
    "rope_scaling": YARN | BETAS | {"truncate": False},
}
GPT_OSS_MXFP4 = Recipe(
    GPT_OSS | {"intermediate_size": 64, "head_dim": 64, "num_attention_heads": 2, "num_key_value_heads": 1},
    as_on_hub={
        "experts_per_token": 2,
        "initial_context_length": 32,
        "swiglu_limit": 7.0,
        "router_aux_loss_coef": 0.9,
        "quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]},
    },
    rewrite=as_mxfp4,
)
DEEPSEEK = BASE | {
    "model_type": "deepseek_v3",
    "num_key_value_heads": 4,
    "q_lora_rank": 32,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 32,
    "v_head_dim": 24,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 32,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "n_group": 3,
    "topk_group": 2,
    "n_shared_experts": 2,
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.75,
    "rope_scaling": YARN | BETAS | {"mscale": 1.0, "mscale_all_dim": 1.0},
}
DEEPSEEK_HUB: Settings = {
    "auto_map": {"AutoConfig": "configuration_deepseek.DeepseekV3Config"},
    "aux_loss_alpha": 0.001,
    "ep_size": 1,
    "moe_layer_freq": 1,
    "num_nextn_predict_layers": 1,
    "scoring_func": "sigmoid",
    "seq_aux": True,
    "topk_method": "noaux_tc",
}
FP8: Settings = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [32, 32]}
QWEN3_5 = {key: value for key, value in BASE.items() if key != "rope_theta"} | {
    "model_type": "qwen3_5_text",
    "head_dim": 32,
    "layer_types": [LINEAR, FULL],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    "linear_conv_kernel_dim": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 300.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
QWEN3_5_MOE = {key: value for key, value in QWEN3_5.items() if key != "intermediate_size"} | EXPERTS
QWEN3_5_MOE |= {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 64, "hidden_size": 32}
QWEN3_5_HUB: Settings = {
    "attn_output_gate": True,
    "full_attention_interval": 2,
    "mamba_ssm_dtype": "float32",
    "mlp_only_layers": [],
    "mtp_num_hidden_layers": 1,
    "mtp_use_dedicated_embeddings": False,
}


def wrapped(text: Settings) -> Settings:
    """Qwen3.5 with a vision tower."""
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "patch_size": 2}
    vision |= {"out_hidden_size": text["hidden_size"], "num_position_embeddings": 4}
    model_type = text["model_type"].removesuffix("_text")
    return {"model_type": model_type, "text_config": text | QWEN3_5_HUB, "vision_config": vision}


RECIPES = {
    "llama": Recipe(LLAMA),
    "mistral": Recipe(MISTRAL),
    "mistral3": Recipe(MISTRAL3),
    "qwen2": Recipe(QWEN2 | WINDOW, as_on_hub={"max_window_layers": 1, "use_mrope": False, "unsloth_fixed": True}),
    "qwen3": Recipe(
        QWEN3
        | WINDOW
        | {"attention_bias": True, "layer_types": [SLIDING, FULL], "rope_scaling": YARN | {"attention_factor": 1.25}}
    ),
    "qwen3_moe": Recipe(
        QWEN3_MOE | NARROW | WINDOW | {"num_hidden_layers": 6, "decoder_sparse_step": 2, "mlp_only_layers": [3]}
    ),
    "gemma3_text": Recipe(
        GEMMA3
        | {"layer_types": [FULL, SLIDING], "query_pre_attn_scalar": 20, "final_logit_softcapping": 3.0}
        | {"hidden_size": 72, "attention_bias": True, "rope_theta": 300.0, "rope_local_base_freq": 40.0}
        | {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}
    ),
    "gemma3": Recipe(GEMMA3_WRAPPED, as_on_hub={"eos_token_id": [1, 6]}),
    # The gain takes the gate past its limit.
    "gpt_oss": Recipe(GPT_OSS | {"layer_types": [FULL, SLIDING]}, {"gate_up_proj": 4, "down_proj": 1 / 8}),
    "gpt_oss_mxfp4": GPT_OSS_MXFP4,
    "deepseek_v3": Recipe(
        DEEPSEEK | {"attention_bias": True, "rope_scaling": YARN | BETAS | {"mscale": 0.5, "mscale_all_dim": 1.5}},
        # The latents are then small enough to show that their norms do not take the model's eps.
        {"q_a_proj": 1 / 4, "kv_a_proj": 1 / 4},
    ),
    "deepseek_v3_lite": Recipe(
        DEEPSEEK
        | NARROW
        | {"q_lora_rank": None, "rope_interleave": False, "rope_scaling": None, "norm_topk_prob": False}
        | {"num_hidden_layers": 1, "first_k_dense_replace": 0, "n_group": 1, "topk_group": 1}
    ),
    "deepseek_v3_fp8": Recipe(DEEPSEEK, as_on_hub=DEEPSEEK_HUB | {"quantization_config": FP8}, rewrite=as_fp8),
    "qwen3_5_text": Recipe(QWEN3_5 | {"linear_conv_kernel_dim": 3, "attention_bias": True}),
    "qwen3_5": Recipe(wrapped(QWEN3_5 | NARROW | {"tie_word_embeddings": True}) | {"tie_word_embeddings": True}),
    "qwen3_5_moe_text": Recipe(QWEN3_5_MOE),
    "qwen3_5_moe": Recipe(wrapped(QWEN3_5_MOE), as_on_hub={"video_token_id": 248057}, rewrite=with_stacked_experts),
    "qwen2.gguf": Recipe(QWEN2),
    "qwen3.gguf": Recipe(QWEN3),
    "qwen3moe.gguf": Recipe(QWEN3_MOE | NARROW | {"norm_topk_prob": True}),
    "gemma3.gguf": Recipe(GEMMA3_WRAPPED, as_on_hub={"eos_token_id": [1, 6]}),
    "gpt-oss.gguf": GPT_OSS_MXFP4,
    # llama.cpp gives the latents' norms the model's eps.
    "deepseek2.gguf": Recipe(DEEPSEEK | {"rms_norm_eps": 1e-6}, as_on_hub=DEEPSEEK_HUB),
    "qwen35.gguf": Recipe(wrapped(QWEN3_5)),
    "qwen35moe.gguf": Recipe(wrapped(QWEN3_5_MOE)),
}
