"""Quantizes a torch tensor to NF4 and multiplies by it, on the GPU and in a CUDA graph."""

import sys

import torch

import mixprec

torch.manual_seed(0)
x, values = (torch.randn(rows, 2048, dtype=torch.bfloat16, device="cuda") for rows in (4, 1024))
weight = mixprec.quantize(values, "nf4")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = mixprec.matmul(x, weight)
x.normal_()
graph.replay()

decoded = mixprec.dequantize(weight, out_dtype="bf16").double()
expected = x.double() @ decoded.T
loss = float((decoded - values).norm() / values.double().norm())
error = float((y - expected).norm() / expected.norm())
print(f"{torch.cuda.get_device_name()}: relative error: {loss:.3f} from quantizing, {error:.1e} from the product")
sys.exit(0 if loss < 0.1 and error <= 8e-3 else "that is too much")
