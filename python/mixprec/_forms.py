"""Runs an operation from its table in `_operations.py`.

The first call with some types, shapes and strides checks them and fills the structs. Later ones only set the pointers.
"""

import ctypes
import operator
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from . import _abi, raw
from ._arrays import READERS, View
from ._library import InvalidArgument, assign, check, function, tag
from ._machine import CPU, device_name
from ._shapes import Binder, Operand, contiguous_strides

# For each form and thread. Decoding brings a new shape with every token.
_MOST_PLANS = 256


class Setting(NamedTuple):
    path: str
    # The Rust type of its value, or "bool" or "str".
    kind: str
    # Whether the field points to the value.
    is_indirect: bool


@dataclass
class Form:
    name: str
    operation: str
    # Each struct's type, by the field of `args` that points to it.
    holders: Mapping[str, str]
    # The holder that is an array, if any, and the symbols that each of its entries has for itself.
    listed: str
    entry_symbols: Sequence[str]
    # The holder of the workspace, if any.
    workspace: str
    operands: Sequence[Operand]
    settings: Sequence[Setting]
    # The sizes and dtypes of results that the caller may give.
    givens: Sequence[str]
    stores: Mapping[str, str]
    constants: Mapping[str, str]
    _threads: threading.local = field(default_factory=threading.local)

    def __post_init__(self) -> None:
        self.shared = [operand for operand in self.operands if not self.is_listed(operand.path)]
        self.entry = [operand for operand in self.operands if self.is_listed(operand.path)]
        self._first_listed = self.operands.index(self.entry[0]) if self.entry else None

    def is_listed(self, path: str) -> bool:
        return path.partition(".")[0] == self.listed

    def run(self, operands: Sequence[Any], values: tuple[Any, ...]) -> Any:
        """`values` has the settings, and then the givens."""
        count = None
        if self._first_listed is not None and isinstance(operands[self._first_listed], list | tuple):
            count = len(operands[self._first_listed])
            operands = self._flatten(operands, count)
        readings = [None if operand is None else READERS[type(operand)](operand) for operand in operands]
        key = count, values[len(self.settings) :], tuple([reading and reading[1] for reading in readings])
        plans: dict[Any, Plan] = self._threads.__dict__
        # Taken out while it is in use, in case a signal handler or a finalizer makes the same call.
        plan = plans.pop(key, None) or Plan(self, *key)
        results = plan.run(operands, readings, values)
        if len(plans) >= _MOST_PLANS:
            del plans[next(iter(plans))]
        plans[key] = plan
        if count is not None:
            return results or None
        return results[0] if len(results) == 1 else tuple(results) or None

    def _flatten(self, operands: Sequence[Any], count: int) -> list[Any]:
        """The shared operands, and then each entry's."""
        given = dict(zip((operand.name for operand in self.operands), operands, strict=True))
        columns = [[None] * count if given[operand.name] is None else given[operand.name] for operand in self.entry]
        if count == 0 or any(not isinstance(column, list | tuple) or len(column) != count for column in columns):
            names = ", ".join(operand.name for operand in self.entry)
            raise InvalidArgument(f"mixprec.{self.name}: {names} must be lists of one length, which is not 0")
        return [given[operand.name] for operand in self.shared] + [
            item for row in zip(*columns, strict=True) for item in row
        ]


class Plan:
    """A form's structs, filled for operands of some types, shapes and strides."""

    def __init__(self, form: Form, count: int | None, givens: Sequence[Any], views: Sequence[Any]) -> None:
        self._form, self._binder = form, Binder(form.name)
        self._make_structs(count or 1)
        # Each operand and its entry, in the order of the views.
        slots = [(operand, 0) for operand in (form.operands if count is None else form.shared)]
        slots += [(operand, entry) for entry in range(count or 0) for operand in form.entry]
        self._slots = slots
        self._views = [view and View(*view) for view in views]
        self._choose_device()
        self._cells = [(index, self._cell(it.path, entry)) for index, (it, entry) in enumerate(slots) if views[index]]
        self._results: dict[int, tuple[ctypes.c_void_p, Sequence[int], str]] = {}
        for symbol, value in zip(form.givens, givens, strict=True):
            if value is not None:
                self._binder.symbols[symbol] = (
                    tag("mxp_dtype", symbol, value) if "dtype" in symbol else operator.index(value)
                )
        self._bind_all(count or 1)
        self._leave_out_unused_structs()
        self._outputs = [(index, *self._results[index]) for index in sorted(self._results)]
        self._function = function(f"mxp_{form.operation}")
        self._defaults = [getattr(*self._locate(setting.path)) for setting in form.settings]
        self._pointed_to: list[Any] = []
        self._values: tuple[Any, ...] | None = None
        self._workspace_bytes: dict[int, int] = {}

    def run(self, operands: Sequence[Any], readings: Sequence[Any], values: tuple[Any, ...]) -> list[Any]:
        library, device = self._library, self._device
        if values != self._values:
            self._configure(values)
        for index, cell in self._cells:
            cell.value = readings[index][0]
        results = []
        for index, cell, shape, dtype in self._outputs:
            result = operands[index]
            if result is None:
                result, cell.value = library.empty(
                    shape, dtype, device, None if self._like is None else operands[self._like]
                )
            results.append(result)
        stream = library.stream(device)
        if self._form.workspace:
            size = self._workspace_bytes.get(stream)
            if size is None:
                size = self._workspace_bytes[stream] = raw.size_of(
                    f"{self._form.operation}_workspace", self._address, stream
                )
            workspace: Any = size and library.workspace(size, device)
            holder = self._structs[self._form.workspace][0]
            holder.workspace, holder.workspace_bytes = size and workspace.data_ptr(), size
        check(self._function(self._address, stream))
        library.finish(stream)
        return results

    def _make_structs(self, count: int) -> None:
        form = self._form
        self._structs = {
            holder: (raw.struct_type(kind) * (count if holder == form.listed else 1))(raw.struct(kind))
            for holder, kind in form.holders.items()
        }
        args = self._structs["args"][0]
        self._address = ctypes.addressof(args)
        for holder, structs in list(self._structs.items())[1:]:
            structs[:] = [structs[0]] * len(structs)
            setattr(args, holder, ctypes.addressof(structs))
        if form.listed:
            assign(args, f"{form.listed[:-1]}_count", count)
            assign(args, f"{form.listed[:-1]}_size", ctypes.sizeof(self._structs[form.listed][0]))
        for path, name in form.constants.items():
            assign(*self._locate(path), _abi.CONSTANTS[name])

    def _leave_out_unused_structs(self) -> None:
        """One whose operands are all optional goes by the first of them."""
        for holder in list(self._structs)[1:]:
            inside = [index for index, (operand, _) in enumerate(self._slots) if operand.path.startswith(f"{holder}.")]
            if self._views[inside[0]] is None and not any(self._slots[index][0].is_required for index in inside):
                setattr(self._structs["args"][0], holder, None)

    def _locate(self, path: str, entry: int = 0) -> tuple[Any, str]:
        holder, _, name = path.partition(".")
        return self._structs[holder][entry], name

    def _cell(self, path: str, entry: int) -> ctypes.c_void_p:
        struct, name = self._locate(path, entry)
        return ctypes.c_void_p.from_buffer(struct, getattr(type(struct), name).offset)

    def _choose_device(self) -> None:
        """The first array decides on the library, or else the first weight."""
        given = [(operand, view) for (operand, _), view in zip(self._slots, self._views, strict=True) if view]
        for (operand, _), view in zip(self._slots, self._views, strict=True):
            if view is None and operand.is_required and not operand.is_result:
                raise TypeError(f"mixprec.{self._form.name}: {operand.name} is required")
        self._like = next((index for index, view in enumerate(self._views) if view and view.dtype != "weight"), None)
        leader, first = min(given, key=lambda pair: pair[1].dtype == "weight")
        self._device, self._library = first.device, first.library
        for operand, view in given:
            if view.device != first.device:
                places = f"is on {device_name(view.device)}, and {leader.name} on {device_name(first.device)}"
                raise self._binder.refuse(operand, places)
            if view.library is not first.library and view.device != CPU and view.dtype != "weight":
                raise self._binder.refuse(operand, f"and {leader.name} are of libraries with different streams")

    def _bind_all(self, count: int) -> None:
        form, symbols = self._form, self._binder.symbols
        groups: list[list[int]] = [[] for _ in range(count + 1)]
        for index, (operand, entry) in enumerate(self._slots):
            groups[entry + 1 if form.is_listed(operand.path) else 0].append(index)
        inputs = [index for index in groups[0] if self._rank(index) == 0]
        self._bind(inputs)
        for entry, group in enumerate(groups[1:]):
            self._bind(group)
            self._store(entry, listed=True)
            for symbol in form.entry_symbols:
                symbols.pop(symbol, None)
        self._bind([index for index in groups[0] if index not in inputs])
        self._store(0, listed=False)

    def _rank(self, index: int) -> int:
        """Required inputs are bound first, and results that must be made last."""
        operand = self._slots[index][0]
        return 2 if self._views[index] is None else int(not operand.is_required or operand.is_result)

    def _bind(self, indices: Sequence[int]) -> None:
        for index in sorted(indices, key=self._rank):
            (operand, entry), view = self._slots[index], self._views[index]
            if view is None and operand.is_result:
                shape, dtype = self._binder.result(operand)
                if min(shape, default=0) < 0:
                    raise self._binder.refuse(operand, f"would have the shape {list(shape)}")
                view = View(dtype, shape, contiguous_strides(shape), self._device, True, self._library, 0)
            if view is not None:
                self._binder.bind(operand, view)
                if operand.is_result:
                    self._results[index] = self._cell(operand.path, entry), view.shape, view.dtype

    def _store(self, entry: int, listed: bool) -> None:
        for path, symbol in self._form.stores.items():
            if self._form.is_listed(path) == listed and (value := self._binder.symbols.get(symbol)) is not None:
                struct, name = self._locate(path, entry)
                name, _, index = name.partition("[")
                if index:
                    getattr(struct, name)[int(index[:-1])] = value
                else:
                    assign(struct, name, value)

    def _configure(self, values: tuple[Any, ...]) -> None:
        self._values, self._workspace_bytes, self._pointed_to = None, {}, []
        for setting, default, value in zip(self._form.settings, self._defaults, values, strict=False):
            struct, name = self._locate(setting.path)
            if value is None:
                value = default
            elif setting.kind == "str":
                self._pointed_to.append(ctypes.create_string_buffer(value.encode()))
                value = ctypes.addressof(self._pointed_to[-1])
            elif setting.is_indirect:
                self._pointed_to.append(((ctypes.c_float if setting.kind == "f32" else ctypes.c_double) * 1)(value))
                value = ctypes.addressof(self._pointed_to[-1])
            elif setting.kind.startswith("mxp_"):
                value = tag(setting.kind, name, value)
            assign(struct, name, bool(value) if setting.kind == "bool" else value)
        # An array that stands for a number could change while it stays the same object.
        if all(value is None or isinstance(value, int | float | str) for value in values):
            self._values = values
