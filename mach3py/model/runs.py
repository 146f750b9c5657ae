"""Sorts unbinned events into their runs and live windows, and checks that they belong there."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from mach3py.config.expressions import Node, quoted
from mach3py.config.sample_spec import Source
from mach3py.config.unbinned_spec import Unbinned
from mach3py.errors import UserError, listing, located
from mach3py.packing import Array
from mach3py.parameters.tracker import Tracker
from mach3py.spectra.event_files import Opener
from mach3py.spectra.events import Events, Scope, in_chunks

Columns = dict[str, Array]


class Run(NamedTuple):
    label: str  # empty if there are no runs
    formula: Node  # the rate or density
    integral: Node | None  # over one window
    cuts: list[Node]  # those of `select` that involve the variables
    events: Columns  # the variables, and what the formula uses
    windows: Columns
    lows: Array  # (variable, window)
    highs: Array

    @property
    def size(self) -> int:
        return len(next(iter(self.events.values())))


def read_runs(spec: Unbinned, tracker: Tracker, opener: Opener) -> Iterator[Run]:
    with ExitStack() as stack:
        with located("windows"):
            table = _opened(spec.windows or [Source(arrays={"/one": np.zeros(1)})], opener, stack)
        windows, events = Scope(table, {}, {}, tracker), _opened(spec.events, opener, stack)
        computed = {name: text for name, text in spec.columns.items() if name not in spec.range}
        with located("range"):
            for name in spec.range:
                events[name] = Scope(events, spec.columns, {}, tracker).column(quoted(name))
                events.names[name] = None
        # Events get their windows' columns once they are placed.
        borrowed = [name for name in table.names if name not in events.names]
        events.names |= dict.fromkeys(borrowed)
        scope, cuts = Scope(events, computed, {}, tracker), []
        with located("select"):
            for cut in _conjuncts(scope.bind(spec.select or "1")):
                if cut.names <= table.names.keys():
                    windows.keep(windows.truth(cut, "a cut"))
                if not cut.names & set(borrowed):
                    scope.keep(scope.truth(cut, "a cut"))
                elif not cut.names <= table.names.keys() or cut.names & spec.range.keys():
                    raise UserError("a condition mixes the columns of events and of windows; join two with `and`")
                cuts += [cut] * bool(cut.names & spec.range.keys())
        with located("range"):
            lows, highs = (np.array([windows.column(ends[k]) for ends in spec.range.values()]) for k in (0, 1))
            if not table.size or not (lows < highs).all():
                raise UserError("there must be a window, and each must end after it starts; check them and `select`")
        of_windows, of_events = (_labels(part, spec.runs) for part in (table, events))
        if len(strays := np.setdiff1d(of_events, of_windows)):
            raise UserError(
                f"run {listing(strays)} has events, and no window; give it one, or leave it out by `select`"
            )
        for label in dict.fromkeys(of_windows.tolist()):
            with located(f"run {label}") if label else ExitStack():
                own = {name: quoted(f"{name}_{label}") for name in spec.per_run or ()}
                scope, rows = Scope(events, computed | own, {}, tracker), np.flatnonzero(of_events == label)
                formula = scope.bind(spec.rate or spec.density or "")
                integral = scope.bind(spec.integral) if spec.integral else None
                live = np.flatnonzero(of_windows == label)
                live = live[np.argsort(lows[0, live])]
                variables = {name: events[name][rows] for name in spec.range}
                places = live[_window_of(variables, lows[:, live], highs[:, live])]
                used = {
                    name
                    for node in (formula, integral or formula, *cuts)
                    for name in node.names
                    if isinstance(name, str)
                }
                if integral and (foreign := used & integral.names - table.names.keys()):
                    raise UserError(f"the integral cannot use {listing(foreign)}, which is no column of the windows")
                columns = {name: table[name][places] if name in borrowed else events[name][rows] for name in used}
                known = {name: table[name][live] for name in (used | {spec.runs or ""}) & table.names.keys()}
                yield Run(label, formula, integral, cuts, variables | columns, known, lows[:, live], highs[:, live])


def _opened(sources: Sequence[Source], opener: Opener, stack: ExitStack) -> Events:
    return next(in_chunks(sources, opener, stack, sys.maxsize))


def _conjuncts(node: Node) -> list[Node]:
    return [part for arg in node.args for part in _conjuncts(arg)] if node.op == "and" else [node]


def _labels(table: Events, column: str | None) -> Array:
    if column is None:
        return np.full(table.size, "")
    values, index = np.unique(table[column], return_inverse=True)
    return np.array([value if isinstance(value, str) else f"{value:.15g}" for value in values.tolist()], str)[index]


def _window_of(variables: Mapping[str, Any], lows: Array, highs: Array) -> Array:
    """Both ends of a window belong to it: an event there was seen, and a point adds nothing to the integral."""
    names, x = list(variables), np.array(list(variables.values()))
    if (overlaps := lows[0, 1:] < highs[0, :-1]).any():
        raise UserError(f"two windows overlap at {names[0]} = {lows[0, 1:][overlaps][0]:g}; join them")
    found = np.maximum(np.searchsorted(lows[0], x[0], "right") - 1, 0)
    if (outside := ((x < lows[:, found]) | (x > highs[:, found])).any(0)).any():
        place = listing(f"{name} = {value:g}" for name, value in zip(names, x[:, outside][:, 0], strict=True))
        raise UserError(f"{outside.sum()} event(s) lie outside the range, such as at {place}; mend it, or use `select`")
    return found
