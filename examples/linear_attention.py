"""Trains a small linear-attention model under autocast, with mixprec's causal dot product as a torch function.

usage: linear_attention.py [LIBRARY]. It runs on the GPU in f16 if there is one, and otherwise on the CPU in bf16.
"""

import ctypes
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

ROOT = Path(__file__).resolve().parents[1]
BUILT = next((path for path in ROOT.glob("libmixprec.so.1")), ROOT / "target/release/libmixprec.so.1")
LIBRARY = ctypes.CDLL(sys.argv[1] if len(sys.argv) > 1 else str(BUILT))
LIBRARY.mxp_last_error.restype = ctypes.c_char_p
NAMES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32", torch.float64: "f64"}
HOST_STREAM = -1


def call(name: str, *tensors: Tensor | None, like: tuple[Tensor, Tensor]) -> None:
    """Calls a typed form on contiguous tensors, on the current stream. `like` is q and v, which give the sizes."""
    q, v = like
    stream = torch.cuda.current_stream(q.device).cuda_stream if q.is_cuda else HOST_STREAM
    # The workspace is optional, and more than the inputs' size is never used.
    workspace = torch.empty(min(v.nbytes, 32 << 20), dtype=torch.uint8, device=q.device)
    status = getattr(LIBRARY, f"mxp_{name}_{NAMES[q.dtype]}")(
        *(ctypes.c_void_p(None if tensor is None else tensor.data_ptr()) for tensor in tensors),
        *map(ctypes.c_int64, (*q.shape, v.shape[-1])),
        ctypes.c_void_p(workspace.data_ptr()),
        ctypes.c_size_t(workspace.nbytes),
        ctypes.c_void_p(stream),
    )
    if status != 0:
        raise RuntimeError(LIBRARY.mxp_last_error().decode())


class CausalDotProduct(torch.autograd.Function):
    """For [batch, heads, length, dim] tensors of any one float type."""

    @staticmethod
    def forward(context: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if (
            k.shape != q.shape
            or v.shape[:-1] != q.shape[:-1]
            or q.dim() != 4
            or len({(x.dtype, x.device) for x in (q, k, v)}) > 1
        ):
            raise ValueError("q, k and v must be [batch, heads, length, dim], of one type and on one device")
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        context.save_for_backward(q, k, v)
        out = torch.empty_like(v)
        call("causal_dot_product", q, k, v, out, like=(q, v))
        return out

    @staticmethod
    def backward(context: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v = context.saved_tensors
        grads = [
            torch.empty_like(x) if wanted else None
            for x, wanted in zip((q, k, v), context.needs_input_grad, strict=True)
        ]
        call("causal_dot_product_backward", q, k, v, grad_out.contiguous(), *grads, like=(q, v))
        return tuple(grads)


def causal_dot_product(q: Tensor, k: Tensor, v: Tensor) -> Any:
    """fast-transformers' function of that name. Its length mask makes k f32, even if autocast made q and v 16-bit."""
    if torch.is_autocast_enabled(q.device.type) and q.dtype != torch.float64:
        dtype = torch.get_autocast_dtype(q.device.type)
    else:
        dtype = torch.promote_types(torch.promote_types(q.dtype, k.dtype), v.dtype)
    return CausalDotProduct.apply(q.to(dtype), k.to(dtype), v.to(dtype))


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
            print(f"{device} {NAMES[dtype]} step {step}: loss {loss.item():.3f}")
    sys.exit(0 if loss.item() < 0.3 else "the model did not learn")


if __name__ == "__main__":
    main()
