"""Works out a struct's sizes, strides and dtypes from its operands, and checks that they agree."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from . import _abi
from ._arrays import View
from ._library import InvalidArgument, tag_name

_DTYPES, _LAYOUTS = _abi.TAGS["mxp_dtype"], _abi.TAGS["mxp_layout"]


class Axis(NamedTuple):
    """Its size is `ceil(symbol * times / per) + plus`. `stride` is a symbol too, or empty if it must be contiguous."""

    symbol: str
    stride: str
    # "optional" may be missing or of size 1. "merged" stands for any number of leading axes that step as one.
    kind: str
    times: int
    per: int
    plus: int

    def size(self, value: int) -> int:
        return -(-value * self.times // self.per) + self.plus


class Operand(NamedTuple):
    """A line of build/bindings/forms."""

    name: str
    path: str
    role: str
    is_required: bool
    dtype: str
    usual_dtype: str
    shape: str
    axes: Sequence[Axis]
    has_layout: bool

    @property
    def is_result(self) -> bool:
        return self.is_required and self.role == "out"

    @property
    def is_weight(self) -> bool:
        return self.role in ("weight", "encoded")


def contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Binder:
    def __init__(self, call: str) -> None:
        self.call = call
        self.symbols: dict[str, int] = {}
        # The axes that a symbol stood for in the first operand that had any. Results get the same.
        self._spellings: dict[str, Sequence[int]] = {}

    def refuse(self, operand: Operand, reason: str) -> InvalidArgument:
        return InvalidArgument(f"mixprec.{self.call}: {operand.name} {reason}")

    def bind(self, operand: Operand, view: View) -> None:
        if operand.is_weight != (view.dtype == "weight"):
            raise TypeError(
                f"mixprec.{self.call}: {operand.name} must be {'a Weight' if operand.is_weight else 'an array'}"
            )
        if operand.role not in ("in", "weight") and not view.is_writable:
            raise self.refuse(operand, "is read-only")
        if operand.is_weight:
            shape = (1, *view.shape)[-3:]
            self._spellings["experts"] = view.shape[:-2]
            view = view._replace(shape=shape, strides=contiguous_strides(shape))
        else:
            self._bind_dtype(operand, view.dtype)
        self._bind_axes(operand, view)
        if operand.has_layout:
            self._choose_layout(operand)

    def result(self, operand: Operand) -> tuple[tuple[int, ...], str]:
        """The shape and the dtype of an output that the caller has not given."""
        shape: list[int] = []
        for axis in operand.axes:
            if axis.kind != "plain":
                shape += [
                    self.symbols.get(axis.symbol, size) if axis.kind == "optional" else size
                    for size in self._spellings.get(axis.symbol, ())
                ]
            elif axis.symbol in self.symbols:
                shape.append(axis.size(self.symbols[axis.symbol]))
            else:
                raise TypeError(f"mixprec.{self.call} needs `{axis.symbol}` or `{operand.name}`")
        dtype = self._dtype(operand.dtype) or self._dtype(operand.usual_dtype)
        if dtype is None:
            raise TypeError(f"mixprec.{self.call} needs `{operand.dtype}` or `{operand.name}`")
        return tuple(shape), dtype

    def _dtype(self, rule: str) -> Any:
        """The name of the dtype that a rule asks for, or None if that is still open."""
        if rule.startswith("real("):
            return "f64" if self._dtype(rule[5:-1]) == "f64" else "f32"
        return rule if rule in _DTYPES else tag_name("mxp_dtype", self.symbols.get(rule, 0))

    def _bind_dtype(self, operand: Operand, dtype: str) -> None:
        wanted = self._dtype(operand.dtype)
        if wanted is None and dtype in _DTYPES:
            self.symbols[operand.dtype] = _DTYPES[dtype]
        elif dtype != wanted:
            raise self.refuse(
                operand, f"is {dtype}; " + (f"it must be {wanted}" if wanted else "the library has no such type")
            )

    def _bind_axes(self, operand: Operand, view: View) -> None:
        def misshapen(detail: str = "") -> InvalidArgument:
            return self.refuse(operand, f"has the shape {list(view.shape)}; it must be {operand.shape}{detail}")

        def scattered(detail: str) -> InvalidArgument:
            return self.refuse(
                operand, f"has the strides {list(view.strides)} for the shape {list(view.shape)}; {detail}"
            )

        left, is_empty = len(view.shape), 0 in view.shape
        # The stride that the next axis has if it is contiguous.
        span = 1
        for axis in reversed(operand.axes):
            if left == 0 and axis.kind == "plain":
                raise misshapen()
            first = 0 if axis.kind == "merged" else max(left - 1, 0)
            sizes, strides, left = view.shape[first:left], view.strides[first:left], first
            if sizes or axis.kind == "merged":
                self._spellings.setdefault(axis.symbol, sizes)
            size, stride = 1, span
            for part, step in zip(reversed(sizes), reversed(strides), strict=True):
                if part != 1 and not is_empty:
                    stride = step if size == 1 else stride
                    if step != size * stride:
                        raise scattered("its leading axes must step as one")
                size *= part
            if axis.kind == "optional" and size == 1:
                continue
            implied = max(size - axis.plus, 0) * axis.per // axis.times
            value = self.symbols.setdefault(axis.symbol, implied) if axis.symbol else 0
            if size != axis.size(value):
                raise misshapen(f", where {axis.symbol} is {value}" if axis.symbol else "")
            if size == 1 and axis.kind == "merged" and strides:
                # A single row keeps its stride, by which the library sees that outputs lie side by side.
                stride = max(span, strides[-1])
            wanted = self.symbols.setdefault(axis.stride, stride) if axis.stride else span
            if stride != wanted and size != 1:
                raise scattered(f"that of {axis.symbol} must be {wanted}")
            span *= size
        if left:
            raise misshapen()

    def _choose_layout(self, operand: Operand) -> None:
        rows, cols = (self.symbols[f"{operand.path}_{axis}"] for axis in ("rows", "cols"))
        if 1 not in (rows, cols):
            raise self.refuse(operand, f"has the strides {rows} and {cols}; one must be 1")
        self.symbols[f"{operand.path}_layout"] = _LAYOUTS["row_major" if cols == 1 else "column_major"]
        self.symbols[f"{operand.path}_stride"] = rows if cols == 1 else cols
