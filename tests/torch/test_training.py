"""The operators of a training step, against torch in f64."""

import pytest
import torch
from test_operators import BOUNDS, check_both_passes, error, inputs
from torch.nn import functional

from mixprec.torch import add_rms_norm, cross_entropy, gated_activation, rms_norm, rope, scaled_softmax

ACTIVATIONS = {"silu": functional.silu, "gelu": functional.gelu, "relu_squared": lambda x: x.relu() ** 2}
GPT_OSS = {"alpha": 1.702, "limit": 1.5, "offset": 1.0}


def exact_norm(x, weight):
    return functional.rms_norm(x, x.shape[-1:], weight + 1, 0.25)


def exact_rope(x, cos, sin, interleaved):
    cos, sin, width = cos.double()[..., None, :], sin.double()[..., None, :], 2 * cos.shape[-1]
    axis = -1 if interleaved else -2
    a, b = x[..., :width].unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(axis)
    return torch.cat([torch.stack([a * cos - b * sin, b * cos + a * sin], axis).flatten(-2), x[..., width:]], -1)


def everything(x, weight, labels):
    """`x` is `[2, length, 2, 16]`."""
    angles = torch.arange(x.shape[1] * 8, device=x.device).view(-1, 8).float()
    y, total = add_rms_norm(rope(x, angles.cos(), angles.sin()), x, weight)
    scores = scaled_softmax(gated_activation(rms_norm(y, weight), total), scale=0.5, causal=True)
    return cross_entropy(gated_activation(scores.flatten(2)), labels)


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("is_wide", [False, True], ids=["one type", "f32 beside"])
def test_norms(device, dtype, is_wide):
    (x,) = inputs(device, dtype, (3, 5, 72))
    residual, weight = inputs(device, torch.float32 if is_wide else dtype, (3, 5, 72), (72,))
    options = {"eps": 0.25, "weight_offset": 1.0}
    check_both_passes(lambda x, weight: rms_norm(x, weight, **options), exact_norm, [x, weight])
    check_both_passes(lambda x: rms_norm(x.mT, eps=0.25), lambda x: exact_norm(x.mT, x.new_zeros(5)), [x])
    check_both_passes(
        lambda *tensors: torch.mul(*add_rms_norm(*tensors, **options)).to(dtype),
        lambda x, residual, weight: exact_norm(x + residual, weight) * (x + residual),
        [x, residual, weight],
    )


@pytest.mark.parametrize("dtype", BOUNDS)
def test_gates(device, dtype):
    both = inputs(device, dtype, (3, 5, 80))
    for name, activation in ACTIVATIONS.items():
        check_both_passes(
            lambda x, name=name: gated_activation(*x.chunk(2, -1), name),
            lambda x, activation=activation: activation(x[..., :40]) * x[..., 40:],
            both,
        )

    def exact(x):
        gate, up = x[..., ::2].clamp(max=1.51), x[..., 1::2].clamp(-1.51, 1.51)
        return gate * (1.702 * gate).sigmoid() * (up + 1)

    check_both_passes(lambda x: gated_activation(x, **GPT_OSS | {"limit": 1.51}), exact, both)


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize(("width", "interleaved"), [(32, False), (16, False), (32, True)])
def test_rope(device, dtype, width, interleaved):
    cos, sin = torch.randn(2, 7, width // 2, device=device)
    check_both_passes(
        lambda x: rope(x.transpose(1, 2), cos, sin, interleaved=interleaved),
        lambda x: exact_rope(x.transpose(1, 2), cos, sin, interleaved),
        inputs(device, dtype, (2, 3, 7, 32)),
    )
    with pytest.raises(ValueError, match="only for x"):
        rope(torch.ones(7, 1, 32, device=device), cos.clone().requires_grad_(), sin)


@pytest.mark.parametrize("dtype", BOUNDS)
def test_softmaxes(device, dtype):
    mask, later = torch.rand(2, 1, 9, 20, device=device) < 0.3, torch.ones(9, 9, device=device).triu(1).bool()
    check_both_passes(
        lambda x: scaled_softmax(x, mask, 0.7),
        lambda x: (0.7 * x).masked_fill(mask, -10000).softmax(-1),
        inputs(device, dtype, (2, 3, 9, 20)),
    )
    check_both_passes(
        lambda x: scaled_softmax(x, scale=0.7, causal=True),
        lambda x: (0.7 * x).masked_fill(later, -torch.inf).softmax(-1),
        inputs(device, dtype, (6, 9, 9)),
    )


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_cross_entropy(device, dtype, reduction):
    (logits,), labels = inputs(device, dtype, (2, 6, 301)), torch.randint(301, (2, 5), device=device)
    labels[1, 2] = -100
    wide, options = logits.detach().double().requires_grad_(), {"reduction": reduction, "label_smoothing": 0.1}
    actual = cross_entropy(logits[:, :-1], labels, soft_cap=3.0, **options)
    expected = functional.cross_entropy(3 * (wide[:, :-1] / 3).tanh().mT, labels, **options)
    # Without a loss scale, f16 could not hold these gradients.
    grad = 1024 * torch.randn_like(actual)
    assert error(actual, expected) < BOUNDS[torch.float32]
    (ours,), (exact,) = torch.autograd.grad(actual, logits, grad), torch.autograd.grad(expected, wide, grad.double())
    assert error(ours, exact) < BOUNDS[dtype]


def test_gradcheck_in_f64(device):
    x, other, weight = inputs(device, torch.float64, (2, 3, 6), (2, 3, 6), (6,))
    assert torch.autograd.gradcheck(rms_norm, [x, weight])
    assert torch.autograd.gradcheck(add_rms_norm, [x, other, weight])
    assert torch.autograd.gradcheck(lambda x: gated_activation(x, **GPT_OSS), [x])
    for name in ACTIVATIONS:
        assert torch.autograd.gradcheck(gated_activation, [x, other, name])


@pytest.mark.parametrize("length", [0, 3], ids=["empty", "ignored"])
def test_nothing_to_learn_from_gives_zeros(device, length):
    tensors = inputs(device, torch.bfloat16, (2, length, 2, 16), (16,))
    loss = everything(*tensors, torch.full((2, length), -100, device=device))
    assert loss == 0 and not any(grad.any() for grad in torch.autograd.grad(loss, tensors))


def test_compiled_as_one_graph(device):
    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    for length in (5, 9):
        tensors = inputs(device, torch.float32, (2, length, 2, 16), (16,))
        labels = torch.randint(16, (2, length), device=device)
        losses = compiled(*tensors, labels), everything(*tensors, labels)
        assert torch.equal(*losses)
        torch.testing.assert_close(*(torch.autograd.grad(loss, tensors) for loss in losses))


def test_opcheck(device):
    x, up, weight = inputs(device, torch.float32, (3, 2, 16), (3, 2, 16), (16,))
    table, labels = torch.randn(3, 8, device=device), torch.randint(16, (3, 2), device=device)
    for name, arguments in {
        "rms_norm": (x, weight, 1e-6, 0.0),
        "add_rms_norm": (x, up, weight, 1e-6, 0.0),
        "gate": (x, up, "silu", 0.0, 0.0, 0.0),
        "rope": (x, table, -table, False, False),
        "scaled_softmax": (x, None, 0.5, True),
        "cross_entropy": (x, labels, "mean", -100, 0.0, 0.0),
    }.items():
        torch.library.opcheck(getattr(torch.ops.mixprec, name), arguments)
