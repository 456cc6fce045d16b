"""The linear layers of real models, for sweeps that no kernel can be tuned to."""

import math
import random
from typing import NamedTuple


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


def draw_layer(models: dict[str, Model]) -> tuple[int, int]:
    return random.choice(random.choice(list(models.values())).layers())


def draw_rows(fewest: int, most: int) -> int:
    """Evenly on a log scale."""
    return round(math.exp(random.uniform(math.log(fewest), math.log(most))))
