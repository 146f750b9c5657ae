"""Plug-in functions inside a model: what they are called with, and their values and gradients in the table."""

import inspect
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mach3py.config.expressions import Node
from mach3py.config.plugin_spec import Function
from mach3py.config.plugins import find_plugin, running
from mach3py.errors import UserError, listing, unknown
from mach3py.formulas import intervals
from mach3py.formulas.layout import Layout
from mach3py.packing import Array, Reals
from mach3py.parameters.tracker import Tracker

# Plain Python may keep state between calls, so it runs in one thread at a time.
_PYTHON_LOCK = threading.RLock()


class Call(NamedTuple):
    """A plug-in that fills `outputs`, each a slice of the table. A generator's second output is optional."""

    spec: Function
    stage: int
    columns: dict[str, Array]
    slots: dict[str, Array]  # of each argument that is a parameter, or a vector of them
    limits: dict[
        int, tuple[float, float, float, float]
    ]  # by slot: lower, upper, gap, and the step for finite differences
    outputs: list[slice]
    blind: frozenset[str]  # arguments whose values no message may show


def _instantiate(spec: Function) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The callable, and the options that each call passes on."""
    assert spec.function
    is_class = inspect.isclass(found := find_plugin(spec.function))
    with running(spec.function):
        return (found(**spec.options), {}) if is_class else (found, spec.options)


def argument_names(spec: Function, tracker: Tracker, is_column: Callable[[str], bool]) -> tuple[list[str], list[str]]:
    """The columns and the parameters that a plug-in asks for, by the names of its arguments."""
    assert spec.function
    found, columns, parameters = find_plugin(spec.function), [], tracker.expand(spec.parameters or ())
    is_class = inspect.isclass(found)
    arguments = inspect.signature(found.__call__ if is_class else getattr(found, "py_func", found)).parameters
    for name, argument in list(arguments.items())[is_class:]:
        if argument.kind == argument.VAR_KEYWORD or (name in spec.options and not is_class):
            continue
        if tracker.defines(name) or name in tracker.vectors:
            parameters.append(name)
        elif is_column(name):
            columns.append(name)
        elif argument.default is argument.empty:
            problem = unknown("column, parameter or option", name, tracker.known)
            raise UserError(f"an argument of {spec.function} is an {problem}")
    return columns, parameters


def make_call(
    spec: Function, stage: int, columns: dict[str, Array], parameters: list[str], outputs: list[slice],
    tracker: Tracker, layout: Layout,
) -> Call:  # fmt: skip
    slots, limits = {}, {}
    for argument in parameters:
        names = tracker.vectors.get(argument, [argument])
        found = [layout.scalar(tracker.meaning(name), stage) for name in names]
        slots[argument] = np.array(found if argument in tracker.vectors else found[0])
        for name, slot in zip(names, found, strict=True):
            if name not in tracker:
                size = abs(tracker.value(tracker.meaning(name), tracker.nominal)) or 1
                limits[slot] = *_reach(tracker.meaning(name), tracker), 0.0, 1e-6 * size
            else:
                item = tracker[name]
                step = 1e-6 * min(item.scale, 10 * abs(item.nominal) or np.inf)
                limits[slot] = item.lower, item.upper, item.gap or 0.0, step
    return Call(spec, stage, columns, slots, limits, outputs, frozenset(filter(tracker.is_blind, slots)))


def _reach(node: Node, tracker: Tracker) -> tuple[float, float]:
    """Limits that an expression keeps to while the parameters keep to their bounds."""
    bounds = {
        slot: (np.array(tracker[name].lower), np.array(tracker[name].upper))
        for name, slot in tracker.slots.items()
        if slot in node.names
    }
    low, high = intervals.limits(node, bounds, lambda part: tracker.value(part, tracker.nominal))
    return float(low), float(high)


class Runner:
    """Runs one call for one thread. A class is instantiated for each."""

    def __init__(self, call: Call, wanted: Array) -> None:
        """`wanted` marks the slots whose gradient anyone needs."""
        self.call, self._wanted = call, wanted
        function, options = _instantiate(call.spec)
        for column in call.columns.values():
            column.flags.writeable = False
        self._function = partial(function, **call.columns, **options)
        gradient = getattr(function, "gradient", None)
        self._gradient = gradient and partial(gradient, **call.columns, **options)
        self._lock = threading.RLock() if hasattr(function, "py_func") else _PYTHON_LOCK
        self._last: Array | None = None
        self._inputs = np.array(list(call.limits), np.int64)

    def forward(self, table: Reals) -> None:
        if self._last is None or (self._last != table[self._inputs]).any():
            self._last = None
            for output, values in zip(self.call.outputs, self._values(table), strict=True):
                table[output] = values
            self._last = table[self._inputs]

    def backward(self, table: Reals, adjoint: Reals) -> None:
        """With the plug-in's own derivatives where it gives them, else by central differences."""
        seeds = np.concatenate([adjoint[output] for output in self.call.outputs])
        with self._lock, running(str(self.call.spec.function)):
            given: Mapping[str, Any] = self._gradient(**self._arguments(table)) if self._gradient else {}
            slopes = {
                int(slot): np.concatenate(self._outputs(given[name][i] if slots.ndim else given[name]))
                for name, slots in self.call.slots.items() if name in given for i, slot in enumerate(slots.flat)
            }  # fmt: skip
        for slot in self._inputs[self._wanted[self._inputs]]:
            adjoint[slot] += seeds @ (slopes[slot] if slot in slopes else self._difference(table, slot))

    def _difference(self, table: Reals, slot: int) -> Array:
        (lower, upper, gap, step), centre = self.call.limits[slot], table[slot]
        if gap:
            lower, upper = (gap, upper) if centre > 0 else (lower, -gap)
        ends = (
            centre - step * (centre - step >= lower or centre < lower),
            centre + step * (centre + step <= upper or centre > upper),
        )
        try:
            sides = []
            for table[slot] in ends:
                sides.append(np.concatenate(self._values(table)))
        finally:
            table[slot] = centre
        return (sides[1] - sides[0]) / (ends[1] - ends[0])

    def _arguments(self, table: Reals) -> dict[str, Any]:
        return {name: table[slots] for name, slots in self.call.slots.items()}

    def _values(self, table: Reals) -> list[Array]:
        arguments = self._arguments(table)
        try:
            with self._lock, running(str(self.call.spec.function)):
                values = self._outputs(self._function(**arguments))
            if any(np.isnan(array).any() for array in values):
                raise UserError(f"the plug-in {self.call.spec.function} returned NaN")
        except UserError as error:
            shown = (f"{name} = {'(blind)' if name in self.call.blind else x}" for name, x in arguments.items())
            error.args = (f"{error} (at {listing(shown, 50)})",)
            raise
        return values

    def _outputs(self, result: Any) -> list[Array]:
        """Copies of what a plug-in returned, one per output; 0 for an output that it leaves out."""
        parts = [*result, 0.0] if isinstance(result, tuple) else [result, 0.0]
        arrays = []
        for output, part in zip(self.call.outputs, parts, strict=False):
            size, array = output.stop - output.start, np.array(part, float)
            if array.ndim and array.size != size:
                raise UserError(f"the plug-in {self.call.spec.function} returned {array.size} values, not {size}")
            arrays.append(array.ravel() if array.ndim else np.full(size, array))
        return arrays
