"""What the GPU cases share: random tensors, and calls bound to them."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from mixprec import raw
from timing import Call, Contender

Cases = Iterator[tuple[str, dict[str, Contender]]]
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def stream() -> int:
    return int(torch.cuda.current_stream().cuda_stream)


def randn(*shape: int, dtype: str = "bf16") -> Any:
    if dtype == "e4m3":
        return randn(*shape).to(torch.float8_e4m3fn)
    return torch.randn(*shape, device="cuda", dtype=DTYPES[dtype])


def scratch(size: int) -> Any:
    return torch.empty(size, device="cuda", dtype=torch.uint8)


def bound(operation: str, args: Any, *tensors: object) -> Call:
    args.kept.extend(tensors)
    return lambda: raw.call(operation, args, stream())


def with_workspace(operation: str, args: Any, holder: Any = None) -> Any:
    """Gives `args`, or the struct that holds its workspace fields, all that the operation wants."""
    workspace, holder = scratch(raw.size_of(f"{operation}_workspace", args, stream())), holder or args
    holder.workspace, holder.workspace_bytes = workspace.data_ptr(), workspace.numel()
    args.kept.append(workspace)
    return args


def with_operands(function: Callable[..., object], operands: Callable[[], Any], moved: float) -> Contender:
    def make() -> Call:
        made = operands()
        return lambda: function(*made)

    return Contender(make, moved)


def dense(m: int, n: int, k: int, dtype: str = "bf16") -> Contender:
    return with_operands(
        torch.nn.functional.linear,
        lambda: (randn(m, k, dtype=dtype), randn(n, k, dtype=dtype)),
        n * k * DTYPES[dtype].itemsize,
    )


def routed_ends(groups: int, rows: int) -> Any:
    """Each group's end, when every row picks one at random."""
    choices = torch.randint(groups, (rows,), generator=torch.Generator().manual_seed(0))
    return torch.bincount(choices, minlength=groups).cumsum(0).int().cuda()
