"""Training with mixprec.torch's attention. test_operators.py has its shapes and types."""

import pytest
import torch
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile
from torch.utils.checkpoint import checkpoint

from mixprec.torch import scaled_dot_product_attention


def inputs(device, *shapes, dtype=torch.float32):
    return [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes]


def assert_close(actual, expected):
    for ours, exact in zip(actual, expected, strict=True):
        assert ours.shape == exact.shape and (ours - exact).norm() <= 1e-5 * exact.norm()


def test_the_gradients_are_the_librarys_and_repeat(device):
    tensors = inputs(device, (2, 4, 150, 64), (2, 2, 150, 64), (2, 2, 150, 32), dtype=torch.bfloat16)
    out = scaled_dot_product_attention(*tensors, is_causal=True, enable_gqa=True)
    with profile(activities=[ProfilerActivity.CPU]) as trace:
        first = torch.autograd.grad(out.sum(), tensors, retain_graph=True)
    names = {event.name for event in trace.events() if "attention" in event.name and "::" in event.name[:9]}
    assert {name for name in names if not name.startswith("autograd")} == {"mixprec::attention_backward"}
    assert all(map(torch.equal, first, torch.autograd.grad(out.sum(), tensors)))


def test_dropout_has_one_mask_for_both_passes(device):
    q, k, v = inputs(device, (2, 2, 40, 16), (2, 2, 48, 16), (2, 2, 48, 24))

    def attend(values):
        torch.manual_seed(1)
        return scaled_dot_product_attention(q, k, values, dropout_p=0.25)

    identity = torch.eye(48, device=device).expand(2, 2, 48, 48)
    kept = attend(identity) != 0
    assert 0.72 < kept.float().mean() < 0.78
    assert not torch.equal(kept, scaled_dot_product_attention(q, k, identity, dropout_p=0.25) != 0)
    out, expected = attend(v), ((q @ k.mT / 4).softmax(-1) * kept / 0.75) @ v
    grad = torch.randn_like(out)
    assert_close(*([it, *torch.autograd.grad(it, (q, k, v), grad)] for it in (out, expected)))


def test_dropout_survives_checkpointing_and_compiling(device):
    (x,) = inputs(device, (1, 2, 20, 16))

    def attend(x):
        return scaled_dot_product_attention(x, x, x, dropout_p=0.5, is_causal=True)

    def gradient(function):
        torch.manual_seed(1)
        return torch.autograd.grad(function(x).square().sum(), x)

    assert_close(gradient(lambda x: checkpoint(attend, x, use_reentrant=False)), gradient(attend))
    assert_close(gradient(torch.compile(attend, fullgraph=True, backend="aot_eager")), gradient(attend))


def test_a_learned_mask_under_dropout_gets_a_gradient(device):
    q, mask = inputs(device, (1, 2, 8, 16), (8, 8))
    assert torch.autograd.grad(scaled_dot_product_attention(q, q, q, mask, 0.5).sum(), mask)[0].any()
    with pytest.raises(ValueError, match="dropout"):
        scaled_dot_product_attention(q, q, q, dropout_p=-0.1)


def test_queries_that_see_no_key_get_zeros(device):
    tensors = q, k, v, bias = inputs(device, (1, 4, 9, 16), (1, 2, 5, 16), (1, 2, 5, 16), (4, 9, 5))
    actual = torch.autograd.grad(torch.ops.mixprec.attention(*tensors, True, None).square().sum(), tensors)
    hidden = torch.ones(5, 5, dtype=torch.bool, device=device).triu(1)
    mask = bias[:, 4:].masked_fill(hidden, -torch.inf)
    out = functional.scaled_dot_product_attention(q[:, :, 4:], k, v, mask, enable_gqa=True)
    assert_close(actual, torch.autograd.grad(out.square().sum(), tensors))
    assert not actual[0][:, :, :4].any()


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 3, 3), (2, 0, 3), (2, 3, 0)])
def test_empty_tensors_give_zeros(device, batch, queries, keys):
    tensors = inputs(device, (batch, 2, queries, 16), *[(batch, 2, keys, 16)] * 2)
    out = scaled_dot_product_attention(*tensors)
    assert not any(it.any() for it in (out, *torch.autograd.grad(out.sum(), tensors)))


def test_opcheck(device):
    q, k, v = inputs(device, (2, 8, 4, 16), (2, 2, 8, 16), (2, 2, 8, 24))
    tensors, options = (q.detach().transpose(1, 2), k, v), (None, True, None, 0.5, torch.tensor([1, 2], device=device))
    torch.library.opcheck(torch.ops.mixprec.attention_forward, (*tensors, *options))
    tensors = [it.detach() for it in tensors]
    out, lse = torch.ops.mixprec.attention_forward(*tensors, *options)
    torch.library.opcheck(torch.ops.mixprec.attention_backward, (*tensors, out, lse, out, *options))
