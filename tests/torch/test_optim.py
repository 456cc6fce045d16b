"""mixprec.torch.optim against torch.optim."""

import io

import pytest
import torch

from mixprec.torch import optim

SHAPES = [(70, 65), (9,), (), (0, 3), (4, 3, 2, 2)]


def parameters(device, dtype=torch.float32):
    generator = torch.Generator().manual_seed(1)
    *plain, convolution = [torch.randn(shape, generator=generator).to(device, dtype) for shape in SHAPES]
    return [torch.nn.Parameter(it) for it in (*plain, convolution.to(memory_format=torch.channels_last))]


def groups(params):
    return [{"params": params[:3]}, {"params": params[3:], "lr": 0.02}]


def train(optimizer, params, steps):
    """The second parameter has a gradient only at odd steps."""
    for step in steps:
        generator = torch.Generator().manual_seed(step)
        for index, param in enumerate(params):
            grad = torch.randn(param.shape, generator=generator).to(param)
            param.grad = None if index == 1 and step % 2 == 0 else grad
        optimizer.step()


def saved_and_loaded(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, map_location="cpu")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Adam", {"weight_decay": 0.1}),
        ("AdamW", {"betas": (0.8, 0.9), "eps": 1e-3}),
        ("SGD", {"weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "dampening": 0.3}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ],
)
def test_they_follow_torch_and_take_its_state(device, name, options):
    ours, theirs, resumed = (parameters(device) for _ in range(3))
    optimizer = getattr(optim, name)(groups(ours), lr=0.01, **options)
    reference = getattr(torch.optim, name)(groups(theirs), lr=0.01, **options)
    for it, params in ((optimizer, ours), (reference, theirs)):
        schedule = torch.optim.lr_scheduler.StepLR(it, 2, 0.5)
        for step in range(5):
            train(it, params, [step])
            schedule.step()
    with torch.no_grad():
        torch._foreach_copy_(resumed, theirs)
    heir = getattr(optim, name)(groups(resumed))
    heir.load_state_dict(saved_and_loaded(reference.state_dict()))
    for it, params in ((optimizer, ours), (reference, theirs), (heir, resumed)):
        train(it, params, range(5, 10))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(resumed, theirs)


def test_lamb_moves_each_tensor_by_a_share_of_its_norm(device):
    params, before = parameters(device), parameters(device)
    train(optim.LAMB(params, lr=0.1), params, [1])
    for param, old in zip(params, before, strict=True):
        update = param.grad / (param.grad.abs() + 1e-6) + 0.01 * old
        torch.testing.assert_close(param, old - 0.1 * update * old.norm() / update.norm())


def test_8_bit_moments_stay_near_f32_ones(device):
    ours, theirs, start = (parameters(device) for _ in range(3))
    optimizer = optim.AdamW(ours, moment_dtype=torch.uint8)
    train(optimizer, ours, range(20))
    train(torch.optim.AdamW(theirs), theirs, range(20))
    assert [optimizer.state[param]["exp_avg"].dtype for param in ours[:2]] == [torch.uint8, torch.float32]
    assert (ours[0] - theirs[0]).norm() < 0.05 * (theirs[0] - start[0]).norm()
    torch.testing.assert_close(ours[1:], theirs[1:])


def test_the_8_bit_state_is_bitsandbytes(device):
    functional = pytest.importorskip("bitsandbytes.functional")
    params = parameters(device)[:1]
    optimizer = optim.AdamW(params, moment_dtype=torch.uint8)
    train(optimizer, params, [1])
    state, grad = optimizer.state[params[0]], params[0].grad
    for key, signed, exact in (("exp_avg", True, 0.1 * grad), ("exp_avg_sq", False, 0.001 * grad**2)):
        table = functional.create_dynamic_map(signed=signed).to(device)
        decoded = functional.dequantize_blockwise(state[key], absmax=state[f"{key}_absmax"], code=table, blocksize=256)
        assert (decoded - exact).norm() < 0.02 * exact.norm()


@pytest.mark.parametrize(("stochastic_rounding", "expected"), [(False, 1.0), (True, 0.8)])
def test_small_steps_move_bf16_only_with_stochastic_rounding(device, stochastic_rounding, expected):
    param = torch.nn.Parameter(torch.ones(1024, device=device, dtype=torch.bfloat16))
    optimizer = optim.Adam([param], lr=1e-3, stochastic_rounding=stochastic_rounding)
    param.grad = torch.ones_like(param)
    for _ in range(200):
        optimizer.step()
    assert param.detach().float().mean().item() == pytest.approx(expected, abs=0.004)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("AdamW", {"moment_dtype": torch.uint8}),
        ("Adam", {"moment_dtype": torch.float32}),
        ("SGD", {"momentum": 0.9}),
        ("SGD", {}),
        ("LAMB", {}),
    ],
)
def test_resuming_gives_the_same_bits(device, name, options):
    params = parameters(device, torch.bfloat16)
    optimizer = getattr(optim, name)(groups(params), stochastic_rounding=True, seed=5, **options)
    train(optimizer, params, range(3))
    saved = saved_and_loaded({"params": params, "optimizer": optimizer.state_dict()})
    train(optimizer, params, range(3, 7))
    resumed = [torch.nn.Parameter(param.detach().to(device)) for param in saved["params"]]
    heir = getattr(optim, name)(groups(resumed))
    heir.load_state_dict(saved["optimizer"])
    train(heir, resumed, range(3, 7))
    torch.testing.assert_close(resumed, params, rtol=0, atol=0)
    torch.testing.assert_close(heir.state_dict()["state"], optimizer.state_dict()["state"], rtol=0, atol=0)


def test_a_closure_runs_and_autograd_sees_the_step(device):
    param = torch.nn.Parameter(torch.ones(3, device=device))
    stale = param.square().sum()

    def closure():
        loss = param.square().sum()
        loss.backward()
        return loss

    assert optim.SGD([param], lr=0.25).step(closure) == 3
    assert param.tolist() == [0.5] * 3
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_refusals():
    params = parameters("cpu")
    for make, words in (
        (lambda: optim.Adam(params, lr=-1), "lr is -1"),
        (lambda: optim.AdamW(params, betas=(0.9, 1)), "betas"),
        (lambda: optim.SGD(params, nesterov=True), "nesterov"),
        (lambda: optim.Adam([{"params": params, "amsgrad": True}]), "amsgrad"),
        (lambda: optim.LAMB(params, moment_dtype=torch.uint8), "8-bit"),
    ):
        with pytest.raises(ValueError, match=words):
            train(make(), params, [1])
