"""Attention problems as a server poses them, and mixprec's call on each. Tensors are [tokens, heads, dim]."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from mixprec import raw
from operands import bound, randn, with_workspace
from timing import Call, Contender


def integers(values: list[int]) -> Any:
    return torch.tensor(values, dtype=torch.int32).cuda()


def starts(lengths: list[int]) -> Any:
    return integers([0, *itertools.accumulate(lengths)])


@dataclass
class Step:
    """With a `page_size`, k and v are [pages, page_size, heads, dim] in a shuffled order."""

    q_lengths: list[int]
    kv_lengths: list[int]
    heads: int = 32
    kv_heads: int = 8
    dim: int = 128
    value_dim: int = 128
    causal: bool = True
    # Of k and v. Without pages it is q's too.
    dtype: str = "bf16"
    page_size: int = 0
    values_in_keys: bool = False

    @property
    def batch(self) -> int:
        return len(self.q_lengths)

    @property
    def is_ragged(self) -> bool:
        return len(set(self.q_lengths)) > 1

    @property
    def moved(self) -> int:
        size = 1 if self.dtype == "e4m3" else 2
        per_key = size * self.kv_heads * (self.dim + (0 if self.values_in_keys else self.value_dim))
        per_query = self.heads * ((2 if self.page_size else size) * self.dim + 2 * self.value_dim)
        return per_key * sum(self.kv_lengths) + per_query * sum(self.q_lengths)

    @cached_property
    def page_counts(self) -> list[int]:
        return [-(-length // self.page_size) for length in self.kv_lengths]

    @cached_property
    def table(self) -> Any:
        order = torch.randperm(sum(self.page_counts), dtype=torch.int32, generator=torch.Generator().manual_seed(0))
        return torch.nn.utils.rnn.pad_sequence(list(order.split(self.page_counts)), batch_first=True).cuda()

    @cached_property
    def indices(self) -> dict[str, Any]:
        """The fields that say how long the sequences are, and where they lie."""
        fields: dict[str, Any] = {"q_length": self.q_lengths[0]}
        if self.is_ragged:
            fields = {"q_length": sum(self.q_lengths), "max_q_length": max(self.q_lengths)}
            fields["cu_seqlens_q"] = starts(self.q_lengths)
        if self.page_size:
            fields |= dict.fromkeys(["table_pages", "block_table_stride"], self.table.shape[1])
            fields |= {"block_table": self.table, "kv_lengths": integers(self.kv_lengths)}
        elif self.is_ragged:
            fields |= {"kv_length": sum(self.kv_lengths), "cu_seqlens_kv": starts(self.kv_lengths)}
        else:
            return fields | {"kv_length": self.kv_lengths[0]}
        return fields | {"max_kv_length": max(self.kv_lengths)}

    @cached_property
    def _values(self) -> list[Any]:
        keys = (sum(self.page_counts), self.page_size) if self.page_size else (sum(self.kv_lengths),)
        q = randn(sum(self.q_lengths), self.heads, self.dim, dtype="bf16" if self.page_size else self.dtype)
        dims = [self.dim] if self.values_in_keys else [self.dim, self.value_dim]
        return [q, *(randn(*keys, self.kv_heads, dim, dtype=self.dtype) for dim in dims)]

    def operands(self) -> list[Any]:
        """q, k and v: the same values each time, at new addresses."""
        q, k, *v = (tensor.clone() for tensor in self._values)
        return [q, k, v[0] if v else k[..., : self.value_dim]]

    def args(self, q: Any, k: Any, v: Any, out: Any, **options: object) -> Any:
        def tokens(**tensors: Any) -> dict[str, object]:
            strides = {
                name: (len(x) // self.batch * x.stride(0), x.stride(1), x.stride(0)) for name, x in tensors.items()
            }
            return tensors | {f"{name}_strides": value for name, value in strides.items()}

        sizes = {"head_dim": self.dim, "value_dim": self.value_dim}
        stored, wide = raw.constant(f"dtype_{self.dtype}"), raw.constant("dtype_bf16")
        fields = {"batch": self.batch, "q_heads": self.heads, "kv_heads": self.kv_heads, "causal": self.causal}
        fields |= sizes | self.indices | tokens(q=q, out=out) | options
        if self.page_size:
            pages = {"pages": len(k), "page_size": self.page_size, "heads": self.kv_heads, "k": k, "v": v}
            pages |= {"k_strides": k.transpose(1, 2).stride()[:3], "v_strides": v.transpose(1, 2).stride()[:3]}
            fields |= {"dtype": wide, "cache": raw.struct("kv_cache", dtype=stored, **sizes, **pages)}
        else:
            mode = raw.constant("fp8_mode_fast") if self.dtype == "e4m3" else 0
            fields |= tokens(k=k, v=v) | {"dtype": stored, "out_dtype": wide, "fp8_mode": mode}
        return with_workspace("attention", raw.struct("attention_args", **fields))

    def ours(self, **options: object) -> Contender:
        def make() -> Call:
            q, k, v = self.operands()
            out = torch.empty(len(q), self.heads, self.value_dim, device="cuda", dtype=torch.bfloat16)
            return bound("attention", self.args(q, k, v, out, **options))

        return Contender(make, self.moved)
