"""Optimizers that follow `torch.optim`, and step a whole parameter group in one call.

Beside torch's arguments, each takes these, for all groups or for one:

moment_dtype: The type of the moments: by default the parameter's, or `torch.float32`. For Adam and AdamW, `torch.uint8`
    gives bitsandbytes' 8-bit blockwise moments.
stochastic_rounding: Rounds bf16 parameters and moments up or down at random, so that small steps are not lost.
seed: Of that rounding, which does not touch torch's generators. Data-parallel replicas need the same one.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

import mixprec

__all__ = ["LAMB", "SGD", "Adam", "AdamW"]

_Dict = dict[str, Any]
# As in bitsandbytes: the 8-bit moments that share a scale, and the smallest tensor that has them.
_BLOCK, _MIN_8BIT_SIZE = 256, 4096


def _in_memory_order(tensor: Tensor, param: Tensor) -> Tensor:
    """With its axes sorted by the parameter's strides, which makes a channels-last tensor contiguous."""
    if param.is_contiguous() or tensor.shape != param.shape:
        return tensor
    return tensor.permute(sorted(range(param.dim()), key=param.stride, reverse=True))


class _Optimizer(torch.optim.Optimizer):
    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        for name in ("lr", "eps", "weight_decay", "momentum"):
            if not defaults.get(name, 0) >= 0:
                raise ValueError(f"{name} is {defaults[name]}; it must be 0 or more")
        if not all(0 <= beta < 1 for beta in defaults.get("betas", ())):
            raise ValueError(f"betas is {defaults['betas']}; each must be at least 0 and below 1")
        super().__init__(params, defaults)

    def _moments(self, group: _Dict) -> dict[str, str]:
        """The state's key for each of the operation's operands."""
        return {"m": "exp_avg", "v": "exp_avg_sq"}

    def _run(self, group: _Dict, **arguments: Any) -> None:
        raise NotImplementedError

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("the step's number is on the host, so a graph cannot capture this optimizer")
        calls = 0
        for group in self.param_groups:
            if group.get("amsgrad") or group.get("maximize"):
                raise ValueError("amsgrad and maximize are not supported")
            lists = defaultdict(list)
            for param in group["params"]:
                if param.grad is not None:
                    lists[param.device, self.state[param].get("step", 0) + 1].append(param)
            for (_, step), params in lists.items():
                self._step_list(group, params, step, seed=(group["seed"] + (calls << 32)) % 2**64)
                calls += 1
        return loss

    def _step_list(self, group: _Dict, params: list[Tensor], step: int, seed: int) -> None:
        keys, states = self._moments(group), [self.state[param] for param in params]
        for param, state in zip(params, states, strict=True):
            if param.grad.is_sparse:
                raise RuntimeError("sparse gradients are not supported")
            for key in keys.values():
                if state.get(key) is None:
                    self._start_moment(state, key, param, group["moment_dtype"] or param.dtype)
        operands: _Dict = {
            "param": [_in_memory_order(param, param) for param in params],
            "grad": [_in_memory_order(param.grad, param).contiguous() for param in params],
        }
        for name, key in keys.items():
            operands[name] = [_in_memory_order(state[key], param) for param, state in zip(params, states, strict=True)]
            scales = [state.get(f"{key}_absmax") for state in states]
            if any(scale is not None for scale in scales):
                operands[f"{name}_absmax"] = scales
        settings = {name: group[name] for name in ("weight_decay", "stochastic_rounding")}
        self._run(group, lr=float(group["lr"]), step=step, seed=seed, **settings, **operands)
        torch.autograd.graph.increment_version(params)
        for state in states:
            state["step"] = step

    def _start_moment(self, state: _Dict, key: str, param: Tensor, dtype: torch.dtype) -> None:
        if dtype == torch.uint8 and not isinstance(self, Adam):
            raise ValueError("moment_dtype is torch.uint8; only Adam and AdamW have 8-bit moments")
        if dtype == torch.uint8 and param.numel() < _MIN_8BIT_SIZE:
            dtype = torch.float32
        state[key] = torch.zeros_like(param, dtype=dtype)
        if dtype == torch.uint8:
            state[f"{key}_absmax"] = param.new_zeros(-(-param.numel() // _BLOCK), dtype=torch.float32)

    def load_state_dict(self, state_dict: _Dict) -> None:
        """As torch's, but the moments keep their types. It also takes the state of torch's own optimizer."""
        saved: _Dict = {}

        def withhold_state(_: Any, given: _Dict) -> _Dict:
            saved.update(given)
            return given | {"state": {}}

        def restore_state(_: Any) -> None:
            for group, saved_group in zip(self.param_groups, saved["param_groups"], strict=True):
                group.update(self.defaults | group)
                for param, index in zip(group["params"], saved_group["params"], strict=True):
                    if state := saved["state"].get(index):
                        copies = {key: _copied(value, param) for key, value in state.items() if key != "step"}
                        # torch's SGD does not count its steps, but has taken one if it has a state.
                        self.state[param] = copies | {"step": int(state.get("step", 1))}

        with (
            self.register_load_state_dict_pre_hook(withhold_state),
            self.register_load_state_dict_post_hook(restore_state, prepend=True),
        ):
            super().load_state_dict(state_dict)


def _copied(value: Any, param: Tensor) -> Any:
    """A tensor on the parameter's device, and in its layout if it has its shape."""
    if not isinstance(value, Tensor):
        return value
    like = param if value.shape == param.shape else value
    return torch.empty_like(like, dtype=value.dtype, device=param.device).copy_(value)


class Adam(_Optimizer):
    """`torch.optim.Adam`, without `amsgrad` and `maximize`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        decoupled_weight_decay: bool = False,
        moment_dtype: torch.dtype | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
    ) -> None:
        own = {"betas": betas, "eps": eps, "decoupled_weight_decay": decoupled_weight_decay}
        shared = {"moment_dtype": moment_dtype, "stochastic_rounding": stochastic_rounding, "seed": seed}
        super().__init__(params, lr=lr, weight_decay=weight_decay, **own, **shared)

    def _run(self, group: _Dict, **arguments: Any) -> None:
        beta1, beta2 = map(float, group["betas"])
        decay: Any = "decoupled" if group["decoupled_weight_decay"] else "coupled"
        mixprec.adam(beta1=beta1, beta2=beta2, eps=group["eps"], decay=decay, **arguments)


class AdamW(Adam):
    """`torch.optim.AdamW`, without `amsgrad` and `maximize`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        moment_dtype: torch.dtype | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
    ) -> None:
        shared: _Dict = {"moment_dtype": moment_dtype, "stochastic_rounding": stochastic_rounding, "seed": seed}
        super().__init__(params, lr, betas, eps, weight_decay, decoupled_weight_decay=True, **shared)


class SGD(_Optimizer):
    """`torch.optim.SGD`, without `maximize`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        moment_dtype: torch.dtype | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("nesterov needs momentum and no dampening")
        own = {"momentum": momentum, "dampening": dampening, "nesterov": nesterov}
        shared = {"moment_dtype": moment_dtype, "stochastic_rounding": stochastic_rounding, "seed": seed}
        super().__init__(params, lr=lr, weight_decay=weight_decay, **own, **shared)

    def _moments(self, group: _Dict) -> dict[str, str]:
        return {"m": "momentum_buffer"} if group["momentum"] else {}

    def _run(self, group: _Dict, **arguments: Any) -> None:
        mixprec.sgd(**{name: group[name] for name in ("momentum", "dampening", "nesterov")}, **arguments)


class LAMB(_Optimizer):
    """AdamW with each tensor's update scaled to the tensor's own norm, as apex's `FusedLAMB`.

    It does not clip: call `torch.nn.utils.clip_grad_norm_` first. With `always_adapt`, as in NVLAMB, groups with no
    weight decay are scaled too.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 1e-2,
        *,
        bias_correction: bool = True,
        grad_averaging: bool = True,
        always_adapt: bool = False,
        moment_dtype: torch.dtype | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
    ) -> None:
        own = {"bias_correction": bias_correction, "grad_averaging": grad_averaging, "always_adapt": always_adapt}
        shared = {"moment_dtype": moment_dtype, "stochastic_rounding": stochastic_rounding, "seed": seed}
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, **own, **shared)

    def _run(self, group: _Dict, **arguments: Any) -> None:
        beta1, beta2 = map(float, group["betas"])
        own = {name: group[name] for name in ("eps", "bias_correction", "grad_averaging", "always_adapt")}
        mixprec.lamb(beta1=beta1, beta2=beta2, **own, **arguments)
