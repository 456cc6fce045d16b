"""Quantizes a NumPy matrix to NF4 and multiplies by it, on the CPU: with_numpy.py [LIBRARY]"""

import sys

import numpy as np

from nf4 import STREAM_HOST, Nf4

M, N, K, BLOCK = 4, 256, 512, 64


def main(path: str = "libmixprec.so.1") -> None:
    nf4, random = Nf4(path, "f32"), np.random.default_rng(0)
    x, weight = random.standard_normal((M, K), np.float32), random.standard_normal((N, K), np.float32)
    packed, absmax = np.empty(N * K // 2, np.uint8), np.empty(N * K // BLOCK, np.float32)
    y, decoded = np.empty((M, N), np.float32), np.empty_like(weight)

    # The typed calls take C-contiguous arrays, which these are.
    quantized = packed.ctypes.data, absmax.ctypes.data
    nf4.quantize(None, weight.ctypes.data, *quantized, BLOCK, N * K, STREAM_HOST)
    nf4.matmul(x.ctypes.data, *quantized, y.ctypes.data, M, N, K, BLOCK, None, 0, STREAM_HOST)
    nf4.dequantize(None, *quantized, decoded.ctypes.data, BLOCK, N * K, STREAM_HOST)

    expected = x.astype(np.float64) @ decoded.T
    loss = np.linalg.norm(decoded - weight) / np.linalg.norm(weight)
    error = np.linalg.norm(y - expected) / np.linalg.norm(expected)
    print(f"relative error: {loss:.3f} from quantizing, {error:.1e} from the product")
    sys.exit(0 if loss < 0.1 and error <= 4e-6 else "that is too much")


if __name__ == "__main__":
    main(*sys.argv[1:])
