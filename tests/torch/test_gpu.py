"""Streams, graphs and moves between devices."""

import numpy as np
import pytest
import torch
from test_operators import Block, error

import mixprec

pytestmark = pytest.mark.usefixtures("gpu")
VALUES = np.random.default_rng(0).standard_normal((64, 256), np.float32)


def test_the_self_test_names_the_gpu():
    assert torch.cuda.get_device_name() in mixprec.self_test()


def test_a_call_keeps_its_place_in_the_current_stream():
    weight, x = mixprec.quantize(torch.randn(128, 256, device="cuda"), "nf4"), torch.ones(4, 256, device="cuda")
    expected, stream = 2 * mixprec.matmul(x, weight), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        # Loading a kernel, or the allocator's first block for a stream, may wait for the GPU.
        mixprec.matmul(x.add_(0), weight)
        torch.cuda._sleep(200_000_000)
        y = mixprec.matmul(x.add_(1), weight)
    assert not stream.query()
    stream.synchronize()
    assert torch.equal(y, expected)


@pytest.mark.parametrize("length", [1, 100])
@torch.no_grad()
def test_a_cuda_graph(length):
    block, graph = Block("cuda"), torch.cuda.CUDAGraph()
    x = torch.randn(2, length, 256, device="cuda", dtype=torch.bfloat16)
    with torch.cuda.graph(graph):
        out = block(x)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert torch.equal(out, block(x))


@torch.no_grad()
def test_the_compilers_cuda_graphs():
    block = Block("cuda")
    compiled = torch.compile(block.forward, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        x = torch.randn(2, 40, 256, device="cuda", dtype=torch.bfloat16)
        assert torch.equal(compiled(x), block(x))


def test_a_weight_moves_and_devices_are_checked():
    weight, x = mixprec.quantize(VALUES, "q8_0"), torch.from_numpy(VALUES).cuda()
    expected = torch.from_numpy(mixprec.matmul(VALUES, weight)).cuda()
    for moved in (weight.to("cuda"), weight.to(x), weight.to(x.device).repack(), weight.to("cuda:0").repack()):
        assert error(mixprec.matmul(x, moved), expected) < 1e-5
    assert (mixprec.dequantize(weight.to("cuda").to("cpu")) == mixprec.dequantize(weight)).all()
    with pytest.raises(ValueError, match="weight is on cpu, and x on cuda:0"):
        mixprec.matmul(x, weight)


@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_other_libraries_arrays(library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    x = pytest.importorskip(library).asarray(VALUES) * 2
    y = mixprec.matmul(x, mixprec.quantize(x, "nf4", nested_blocksize=256))
    expected = mixprec.matmul(2 * VALUES, mixprec.quantize(2 * VALUES, "nf4", nested_blocksize=256))
    assert type(y) is type(x) and error(torch.from_dlpack(y).cpu(), torch.from_numpy(expected)) < 1e-5
