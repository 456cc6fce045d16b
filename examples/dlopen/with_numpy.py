"""Quantizes a NumPy matrix to NF4 and multiplies by it, on the CPU."""

import sys

import numpy as np

import mixprec

random = np.random.default_rng(0)
x, values = random.standard_normal((4, 512), np.float32), random.standard_normal((256, 512), np.float32)
weight = mixprec.quantize(values, "nf4")
y, decoded = mixprec.matmul(x, weight), mixprec.dequantize(weight)

expected = x.astype(np.float64) @ decoded.T
loss = np.linalg.norm(decoded - values) / np.linalg.norm(values)
error = np.linalg.norm(y - expected) / np.linalg.norm(expected)
print(f"relative error: {loss:.3f} from quantizing, {error:.1e} from the product")
sys.exit(0 if loss < 0.1 and error <= 4e-6 else "that is too much")
