"""The GPU cases for attention's backward pass. Tensors lie as `[batch, tokens, heads, dim]`, as in transformers."""

from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import mixprec
from operands import Cases, randn
from timing import Call, Contender


class Case(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    length: int
    dim: int
    value_dim: int
    causal: bool = True

    def __str__(self) -> str:
        dims = f"{self.dim}" + f"/{self.value_dim}" * (self.value_dim != self.dim)
        return f"B={self.batch} H={self.heads}/{self.kv_heads} S={self.length} D={dims}" + " causal" * self.causal

    def operands(self) -> list[Any]:
        """q, k, v and the output's gradient."""
        heads = self.heads, self.kv_heads, self.kv_heads, self.heads
        dims = self.dim, self.dim, self.value_dim, self.value_dim
        return [randn(self.batch, self.length, *head).transpose(1, 2) for head in zip(heads, dims, strict=True)]

    def moved(self) -> int:
        return 4 * self.batch * self.length * (self.heads + self.kv_heads) * (self.dim + self.value_dim)


CASES = [
    Case(4, 16, 16, 4096, 128, 128, causal=False),
    Case(4, 16, 16, 4096, 128, 128),
    Case(1, 16, 16, 16384, 128, 128),
    Case(4, 32, 32, 4096, 64, 64),
    Case(2, 8, 8, 8192, 256, 256),
    Case(2, 32, 8, 4096, 128, 128),
]


def ours(case: Case, solver: str | None = None, **options: Any) -> Contender:
    def make() -> Call:
        q, k, v, grad_out = case.operands()
        out, lse = torch.empty_like(grad_out), torch.empty(q.shape[:3], device="cuda")
        mixprec.attention(q, k, v, out=out, log_sum_exp=lse, causal=case.causal, **options)
        grads = {"grad_q": torch.empty_like(q), "grad_k": torch.empty_like(k), "grad_v": torch.empty_like(v)}
        return lambda: mixprec.attention_backward(
            q, k, v, out, lse, grad_out, causal=case.causal, solver=solver, **grads, **options
        )

    return Contender(make, case.moved())


def through_torch(backend: Any, case: Case, dropout: float = 0.0) -> Contender:
    def make() -> Call:
        *inputs, grad_out = case.operands()
        with sdpa_kernel(backend):
            out = torch.nn.functional.scaled_dot_product_attention(
                *(it.requires_grad_() for it in inputs), dropout_p=dropout, is_causal=case.causal, enable_gqa=True
            )

        def call() -> object:
            # The node itself, since autograd's engine would move to the forward pass's stream.
            with torch.no_grad():
                return out.grad_fn(grad_out)

        return call

    return Contender(make, case.moved())


def attention_backward() -> Cases:
    for case in CASES:
        yield str(case), {"mixprec": ours(case), "cuDNN": through_torch(SDPBackend.CUDNN_ATTENTION, case)}
        yield f"{case}, mma", {"mixprec": ours(case, "mma"), "FA2": through_torch(SDPBackend.FLASH_ATTENTION, case)}


def attention_backward_others() -> Cases:
    mla, llama = Case(2, 16, 16, 4096, 192, 128), Case(2, 32, 8, 2048, 128, 128)
    for case, dropout in (mla, 0.0), (llama, 0.0), (llama, 0.1):
        theirs = through_torch(SDPBackend.CUDNN_ATTENTION, case, dropout)
        yield f"{case}{', dropout' * (dropout > 0)}", {"mixprec": ours(case, dropout=dropout), "cuDNN": theirs}
    yield f"{llama}, softcap", {"mixprec": ours(llama, softcap=50.0), "without": ours(llama)}
    mask = torch.ones(llama.length, llama.length, dtype=torch.bool, device="cuda")
    yield f"{llama}, bool mask", {"mixprec": ours(llama, bias=mask), "without": ours(llama)}
