"""mixprec.torch against torch."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import mixprec
from mixprec.torch import QuantizedLinear, causal_dot_product, scaled_dot_product_attention

# The relative L2 error that each type is allowed.
BOUNDS = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def error(actual, expected):
    assert actual.shape == expected.shape
    return float((actual.detach().double() - expected.detach()).norm() / expected.detach().double().norm())


def inputs(device, dtype, *shapes):
    return [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes]


def check_both_passes(ours, exact, tensors):
    wide = [tensor.detach().double().requires_grad_() for tensor in tensors]
    actual, expected = ours(*tensors), exact(*wide)
    grad, bound = torch.randn_like(actual), BOUNDS[actual.dtype]
    assert error(actual, expected) < bound
    for ours_grad, exact_grad in zip(
        torch.autograd.grad(actual, tensors, grad), torch.autograd.grad(expected, wide, grad.double()), strict=True
    ):
        assert error(ours_grad, exact_grad) < bound
    with torch.no_grad():
        assert torch.equal(ours(*tensors), actual)


def layer(device, name="nf4", **options):
    return QuantizedLinear.from_linear(nn.Linear(256, 128, device=device), name, **options)


def exact_causal(q, k, v):
    return (q @ k.mT).tril() @ v


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("rows", [1, 40])
def test_linear(device, dtype, rows):
    for name, options in [("nf4", {"nested_blocksize": 256}), ("q4_0", {}), ("ct_packed", {}), ("fp8_block", {})]:
        ours = layer(device, name, **options)
        weight, bias = mixprec.dequantize(ours.weight).double(), ours.bias.detach().double()
        (x,) = inputs(device, dtype, (rows, 2, 256))
        for each in (ours, copy.deepcopy(ours).repack()):
            check_both_passes(lambda x: each(x.transpose(0, 1)), lambda x: (x @ weight.T + bias).transpose(0, 1), [x])  # noqa: B023


def test_a_layer_is_saved_moved_and_trains_its_bias(device):
    first, second, x = layer("cpu"), layer(device), torch.randn(3, 256, device=device)
    second.load_state_dict(first.state_dict())
    assert torch.equal(first.to(device)(x), second(x))
    assert error(second.half()(x.half()), first(x)) < BOUNDS[torch.float16]
    first(x).sum().backward()
    assert (first.bias.grad == 3).all()
    first.storage = first.storage[:-300]
    with pytest.raises(ValueError, match="bytes"):
        first(x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(2, 4, 33, 64)] * 3, {"is_causal": True}),
        ([(2, 4, 1, 64), (2, 2, 70, 64), (2, 2, 70, 64)], {"enable_gqa": True, "scale": 0.2}),
        ([(1, 2, 5, 32), (1, 2, 9, 32), (1, 2, 9, 32)], {"is_causal": True}),
        ([(1, 2, 9, 32), (1, 2, 5, 32), (1, 2, 5, 32)], {"is_causal": True}),
        ([(2, 2, 5, 32), (2, 2, 9, 32), (2, 2, 9, 32), (2, 1, 5, 9)], {}),
        ([(5, 32), (9, 32), (9, 48)], {}),
        ([(3, 5, 32), (1, 9, 32), (1, 9, 16), (5, 9)], {}),
        ([(2, 3, 2, 5, 32)] * 3, {"is_causal": True}),
    ],
)
def test_attention(device, dtype, shapes, options):
    def bound(function):
        return lambda *tensors: function(*tensors, **options)

    tensors = inputs(device, dtype, *shapes)
    check_both_passes(bound(scaled_dot_product_attention), bound(functional.scaled_dot_product_attention), tensors)


def test_attention_with_padding_and_tokens_before_heads(device):
    q, k, v = torch.randn(3, 2, 40, 4, 64, device=device, dtype=torch.float16).transpose(2, 3)
    mask = torch.ones(2, 1, 40, 40, dtype=torch.bool, device=device).tril()
    mask[0, :, :, :7] = False
    out = scaled_dot_product_attention(q, k, v, mask)
    assert (
        error(out, functional.scaled_dot_product_attention(q.double(), k.double(), v.double(), mask))
        < BOUNDS[out.dtype]
    )
    assert out.transpose(1, 2).is_contiguous() and not out[0, :, :7].any()
    with pytest.raises(ValueError, match="enable_gqa"):
        scaled_dot_product_attention(q, k[:, :2], v[:, :2])


@pytest.mark.parametrize("dtype", BOUNDS)
def test_the_causal_dot_product(device, dtype):
    check_both_passes(
        causal_dot_product, exact_causal, inputs(device, dtype, (2, 3, 70, 32), (2, 3, 70, 32), (2, 3, 70, 16))
    )


@pytest.mark.parametrize(
    "name", ["linear", "linear_backward", "attention", "causal_dot_product", "causal_dot_product_backward"]
)
def test_opcheck(device, name):
    ours, (q, k, v, x) = layer(device), inputs(device, torch.float32, *[(2, 2, 8, 16)] * 3, (2, 3, 256))
    arguments = {
        "linear": (x, [ours.storage], ours.layout, ours.bias, False),
        "linear_backward": (torch.randn(3, 128, device=device), [ours.storage], ours.layout),
        "attention": (q.detach().transpose(1, 2).contiguous().transpose(1, 2).requires_grad_(), k, v, None, True, None),
        "causal_dot_product": (q, k, v, False),
        "causal_dot_product_backward": (q.detach(), k.detach(), v.detach(), v.detach()),
    }
    torch.library.opcheck(getattr(torch.ops.mixprec, name), arguments[name])


class Block(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.project = layer(device, nested_blocksize=256)

    def forward(self, x):
        heads = self.project(x).unflatten(-1, (2, 64)).transpose(1, 2)
        return causal_dot_product(
            heads, heads.float(), scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(device, dtype):
    block, (x,) = Block(device), inputs(device, torch.float32, (2, 20, 256))
    with torch.autocast(device, dtype):
        narrow = block(x)
    wide = block(x)
    assert narrow.dtype == (dtype if dtype == torch.bfloat16 else torch.float32) and error(narrow, wide) < BOUNDS[dtype]
    assert error(*(torch.autograd.grad(out.float().sum(), x)[0] for out in (narrow, wide))) < BOUNDS[dtype]


def test_a_long_sequence_does_not_overflow_under_f16_autocast(device):
    x = torch.ones(1, 1, 2000, 64, device=device, dtype=torch.float16)
    with torch.autocast(device, torch.float16):
        assert (causal_dot_product(x, x.float(), x)[0, 0, -1] == 128000).all()


def test_compiled_as_one_graph(device):
    block = Block(device)
    compiled = torch.compile(block, fullgraph=True)
    # The second length compiles it again, with symbolic shapes.
    for length in (20, 9):
        (x,) = inputs(device, torch.float32, (2, length, 256))
        with torch.autocast(device, torch.bfloat16):
            outs = compiled(x), block(x)
        assert torch.equal(*outs)
        assert error(*(torch.autograd.grad(out.sum(), x)[0] for out in outs)) < BOUNDS[torch.bfloat16]


def test_the_plain_functions_do_not_drop_a_gradient(device):
    (x,) = inputs(device, torch.float32, (2, 8))
    with pytest.raises(ValueError, match="requires a gradient"):
        mixprec.rms_norm(x)
    with pytest.raises(ValueError, match="meta"):
        mixprec.rms_norm(x.detach().to("meta"))
    with torch.no_grad():
        assert error(mixprec.rms_norm(x), functional.rms_norm(x, [8], eps=0)) < BOUNDS[x.dtype]
