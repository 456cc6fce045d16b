"""Real models' configurations, and their linear layers for sweeps that no kernel can be tuned to."""

import math
import random
from typing import Any, NamedTuple


class Model(NamedTuple):
    hidden: int
    intermediate: int
    q: int
    kv: int

    def layers(self) -> list[tuple[int, int]]:
        """Each one's N and K: q, k and v together, the output, the gate alone and with the up projection, and down."""
        wide = [self.q + 2 * self.kv, self.intermediate, 2 * self.intermediate]
        return [*((n, self.hidden) for n in wide), (self.hidden, self.q), (self.hidden, self.intermediate)]


SMALL = {
    "Qwen2.5-0.5B": Model(896, 4864, 896, 128),
    "Qwen3-0.6B": Model(1024, 3072, 2048, 1024),
    "Llama-3.2-1B": Model(2048, 8192, 2048, 512),
    "Gemma-3-1B": Model(1152, 6912, 1024, 256),
    "Qwen2.5-1.5B": Model(1536, 8960, 1536, 256),
    "Qwen2.5-3B": Model(2048, 11008, 2048, 256),
    "Llama-3.2-3B": Model(3072, 8192, 3072, 1024),
}
LARGE = {
    "Llama-2-7B": Model(4096, 11008, 4096, 4096),
    "Qwen2.5-7B": Model(3584, 18944, 3584, 512),
    "Llama-3-8B": Model(4096, 14336, 4096, 1024),
    "Qwen3-14B": Model(5120, 17408, 5120, 1024),
    "Gemma-3-27B": Model(5376, 21504, 4096, 2048),
    "Qwen3-32B": Model(5120, 25600, 8192, 1024),
    "Llama-3-70B": Model(8192, 28672, 8192, 1024),
}

LLAMA_3: dict[str, Any] = {
    "model_type": "llama",
    "vocab_size": 128256,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
    "dtype": "bfloat16",
}
CONFIGS: dict[str, dict[str, Any]] = {
    "Llama-3-8B": LLAMA_3 | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
    "Llama-3.2-1B": LLAMA_3
    | {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "tie_word_embeddings": True},
    "gpt-oss-20b": {
        "model_type": "gpt_oss",
        "vocab_size": 201088,
        "hidden_size": 2880,
        "intermediate_size": 2880,
        "num_hidden_layers": 24,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "head_dim": 64,
        "num_local_experts": 32,
        "num_experts_per_tok": 4,
        "sliding_window": 128,
        "layer_types": ["sliding_attention", "full_attention"] * 12,
    },
    "Qwen3-30B-A3B": {
        "model_type": "qwen3_moe",
        "vocab_size": 151936,
        "hidden_size": 2048,
        "moe_intermediate_size": 768,
        "num_hidden_layers": 48,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "num_local_experts": 128,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
    },
}


def draw_layer(models: dict[str, Model]) -> tuple[int, int]:
    return random.choice(random.choice(list(models.values())).layers())


def draw_rows(fewest: int, most: int) -> int:
    """Evenly on a log scale."""
    return round(math.exp(random.uniform(math.log(fewest), math.log(most))))
