"""Quantizes a torch tensor to NF4 and multiplies by it, on the GPU and in a CUDA graph: with_torch.py [LIBRARY]"""

import sys

import torch

from nf4 import Nf4

M, N, K, BLOCK = 4, 1024, 2048, 64


def stream() -> int:
    """On torch's current stream our kernels keep their order among its own, and are captured with them."""
    return int(torch.cuda.current_stream().cuda_stream)


def main(path: str = "libmixprec.so.1") -> None:
    nf4 = Nf4(path, "bf16")
    torch.manual_seed(0)
    x, weight = (torch.randn(rows, K, dtype=torch.bfloat16, device="cuda") for rows in (M, N))
    packed, absmax = x.new_empty(N * K // 2, dtype=torch.uint8), x.new_empty(N * K // BLOCK, dtype=torch.float32)
    y, decoded = x.new_empty(M, N), torch.empty_like(weight)

    # The typed calls take contiguous tensors, which these are.
    quantized = packed.data_ptr(), absmax.data_ptr()
    nf4.quantize(None, weight.data_ptr(), *quantized, BLOCK, N * K, stream())
    nf4.dequantize(None, *quantized, decoded.data_ptr(), BLOCK, N * K, stream())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        nf4.matmul(x.data_ptr(), *quantized, y.data_ptr(), M, N, K, BLOCK, None, 0, stream())
    x.normal_()
    graph.replay()

    expected = x.double() @ decoded.double().T
    loss = float((decoded.double() - weight).norm() / weight.double().norm())
    error = float((y - expected).norm() / expected.norm())
    print(f"{torch.cuda.get_device_name()}: relative error: {loss:.3f} from quantizing, {error:.1e} from the product")
    sys.exit(0 if loss < 0.1 and error <= 8e-3 else "that is too much")


if __name__ == "__main__":
    main(*sys.argv[1:])
