"""Trains a small linear-attention model under autocast: in f16 on a GPU, or else in bf16 on the CPU."""

import sys
from typing import Any

import torch
from torch import Tensor, nn

from mixprec.torch import causal_dot_product


class Model(nn.Module):
    """One layer of attention between an embedding and a classifier."""

    def __init__(self, vocabulary: int, length: int, heads: int = 4, width: int = 16) -> None:
        super().__init__()
        self.heads, size = heads, heads * width
        self.tokens, self.positions = nn.Embedding(vocabulary, size), nn.Embedding(length, size)
        self.project, self.norm = nn.Linear(size, 3 * size), nn.LayerNorm(size)
        self.classify = nn.Linear(size, vocabulary)

    def forward(self, tokens: Tensor) -> Any:
        x = self.tokens(tokens) + self.positions.weight
        q, k, v = self.project(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        # As in fast-transformers, an f32 mask zeroes the keys past each sequence's length. Here all are whole.
        k = k * torch.ones_like(tokens, dtype=torch.float32)[:, None, :, None]
        return self.classify(self.norm(causal_dot_product(q, k, v).transpose(1, 2).flatten(2)))


def main() -> None:
    """The task is to give the first token at every position, which only attention can carry there."""
    device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.bfloat16)
    torch.manual_seed(0)
    small = [torch.randn(1, 2, 5, 3, dtype=torch.float64, device=device, requires_grad=True) for _ in range(3)]
    torch.autograd.gradcheck(causal_dot_product, small)

    vocabulary, length = 16, 32
    model = Model(vocabulary, length).to(device)
    optimizer, scaler = (
        torch.optim.AdamW(model.parameters(), lr=1e-2),
        torch.amp.GradScaler(device, enabled=device == "cuda"),
    )
    for step in range(301):
        tokens = torch.randint(vocabulary, (32, length), device=device)
        with torch.autocast(device, dtype):
            loss = nn.functional.cross_entropy(model(tokens).mT, tokens[:, :1].expand(-1, length))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        if step % 100 == 0:
            print(f"{device} {dtype} step {step}: loss {loss.item():.3f}")
    sys.exit(0 if loss.item() < 0.3 else "the model did not learn")


if __name__ == "__main__":
    main()
