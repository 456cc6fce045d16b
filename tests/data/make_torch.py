"""Writes torch.safetensors: rotary embedding as transformers computes it, and 100 steps of torch.optim.AdamW."""

import json
from pathlib import Path

import torch

torch.manual_seed(0)
tensors = {}
for name, dtype in (("f16", torch.float16), ("bf16", torch.bfloat16)):
    x = torch.randn(16, 3, 64).to(dtype)
    angles = torch.arange(16)[:, None] * 37 / 10000 ** (torch.arange(32) / 32)
    cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)
    turned = torch.cat((-x[..., 32:], x[..., :32]), -1)
    out = x * cos.repeat(1, 2)[:, None] + turned * sin.repeat(1, 2)[:, None]
    tensors |= {f"rope.{name}.{part}": value for part, value in dict(x=x, cos=cos, sin=sin, out=out).items()}

param = torch.randn(64, requires_grad=True)
tensors |= {"adamw.first": param.detach().clone(), "adamw.grads": torch.randn(100, 64) * torch.logspace(-6, 2, 64)}
optimizer = torch.optim.AdamW([param], lr=0.01, weight_decay=0.1)
for grad in tensors["adamw.grads"]:
    param.grad = grad.clone()
    optimizer.step()
tensors["adamw.last"] = param.detach()

header, data = {}, b""
for name, value in tensors.items():
    raw = bytes(value.flatten().view(torch.uint8).tolist())
    tag = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}[value.dtype]
    header[name] = {"dtype": tag, "shape": value.shape, "data_offsets": [len(data), len(data) + len(raw)]}
    data += raw
text = json.dumps(header).encode()
Path(__file__).with_name("torch.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
