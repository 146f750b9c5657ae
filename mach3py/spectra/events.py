"""The events of one sample, as checked columns, and what names in expressions mean for them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from mach3py.config import expressions
from mach3py.config.expressions import Node, chained, constant, evaluate, parse, rewrite
from mach3py.config.sample_spec import Source
from mach3py.config.tables import labels_or_numbers
from mach3py.errors import UserError, unknown
from mach3py.formulas.layout import is_static
from mach3py.packing import Array
from mach3py.parameters.tracker import Tracker
from mach3py.spectra.event_files import Opener, Part

PER_EXPOSURE = "1/simulated_exposure"  # a column that no config can name


Parts = list[tuple[Source, Part]]


def in_chunks(sources: Sequence[Source], opener: Opener, stack: ExitStack, most: int) -> Iterator["Events"]:
    """A sample's events, at most so many at a time. Empty files are left out, unless all are empty."""
    chunk: Parts = []
    empty: Parts = []
    for source in sources:
        for piece in (piece for part in opener.parts(source, stack) for piece in part.pieces(most)):
            if sum(part.size for _, part in chunk) + piece.size > most:
                yield Events(chunk)
                chunk = []
            (chunk if piece.size else empty).append((source, piece))
    yield Events(chunk or empty)


class Events:
    """Columns over several files. Only those that are used are read."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self.names = {name: None for source, part in self._parts for name in _visible(source, part)}
        self.size = sum(part.size for _, part in self._parts)
        self._rows: Array | slice = slice(None)
        self._loaded: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self._loaded:
            pieces = [_read(source, part, name) for source, part in self._parts]
            if len({(piece.dtype.kind == "U", piece.shape[1:]) for piece in pieces}) > 1:
                raise UserError(f"the column {name} has a different type or shape in different files")
            self._loaded[name] = (pieces[0] if len(pieces) == 1 else np.concatenate(pieces))[self._rows]
        return self._loaded[name]

    def __setitem__(self, name: str, column: Array) -> None:
        self._loaded[name] = column

    def keep(self, mask: Array) -> None:
        """Drop the other events."""
        if not mask.all():
            rows = np.flatnonzero(mask)
            self._rows = rows if isinstance(self._rows, slice) else self._rows[rows]
            self._loaded = {name: column[rows] for name, column in self._loaded.items()}
            self.size = len(rows)


def _visible(source: Source, part: Part) -> list[str]:
    return [*(name for name in part.names if name not in source.rename.values()), *source.rename, *source.constants]


def _read(source: Source, part: Part, name: str) -> Array:
    if name == PER_EXPOSURE:
        return np.full(part.size, 1 / (source.simulated_exposure or 1))
    if name in source.constants:
        return np.full(part.size, source.constants[name])
    if (stored := source.rename.get(name, name)) not in part.names:
        raise UserError(f"{part.label}: {unknown('column', stored, part.names)}")
    column, what = np.asarray(part.read(stored)), f"{part.label}: the column {stored}"
    if column.dtype == object and column.size and np.ndim(column[0]):
        if len({len(row) for row in column}) > 1:
            raise UserError(f"{what} has rows of different lengths")
        column = np.stack(list(column))
    if not column.ndim:
        column = np.full(part.size, column)
    if len(column) != part.size:
        raise UserError(f"{what} has {part.first + len(column)} rows, which is not as many as the others have")
    if column.dtype.kind in "OSU" and column.size:
        column = labels_or_numbers(column.astype(str), lambda row: f"{what}, row {part.first + row} counted from 0")
        if column.dtype.kind == "U":
            return column
    if column.dtype.kind in "cV":
        raise UserError(f"{what} has the type {column.dtype}; store each real number as a column of its own")
    if column.ndim == 1 or column.dtype.newbyteorder("=") != np.float32:
        column = column.astype(float, copy=False)
    else:  # response tables are large, and stay single
        column = column.astype(np.float32, copy=False)
    if np.isnan(column).any():
        row = part.first + np.argwhere(np.isnan(column))[0, 0]
        raise UserError(f"{what} is NaN or empty in row {row}, counted from 0; mend or remove such events")
    return column


class Scope:
    """Binds expressions to the columns of one sample, its modes and the parameters."""

    def __init__(
        self, events: Events, computed: Mapping[str, str], modes: Mapping[str, tuple[int, ...]], tracker: Tracker
    ) -> None:
        self.events, self.modes, self.tracker = events, modes, tracker
        self.shifts: dict[str, list[Node]] = {}
        self._computed = computed
        self._known: dict[Node, Any] = {}

    def has_column(self, name: str) -> bool:
        return name in self._computed or name in self.events.names

    def bind(self, expression: str, shifted: bool = False, within: tuple[str, ...] = ()) -> Node:
        """The expression in terms of stored columns and slots. With `shifted`, columns include their `shifts`."""

        def replace(node: Node) -> Node | None:
            if node.op in ("==", "!=") and (membership := self._mode_test(node)):
                return rewrite(membership, replace)
            return self.meaning(node.value, shifted, within) if node.op == "name" else None

        return rewrite(parse(expression), replace)

    def meaning(self, name: str, shifted: bool = False, within: tuple[str, ...] = ()) -> Node:
        if not self.has_column(name):
            if self.tracker.defines(name) or name in self.tracker.vectors:
                return self.tracker.meaning(name)
            raise unknown(
                "column or parameter", name, [*self._computed, *self.events.names, *self.tracker.known, *self.modes]
            )
        if self.tracker.defines(name):
            raise UserError(f"{name} is both a column and a parameter; give the column another name with `rename`")
        if within[-1:] == (name,) and name in self.events.names:  # as in `energy: energy / 1000`
            return expressions.name(name)
        if name in within:
            raise UserError(f"the column {name} is defined by itself: {' -> '.join((*within, name))}")
        if name in self._computed:
            node = self.bind(self._computed[name], shifted, (*within, name))
        else:
            node = expressions.name(name)
        return chained("+", [node, *self.shifts.get(name, ())]) if shifted else node

    def values(self, node: Node) -> Array:
        """A bound expression without parameters, for every event."""
        if not is_static(node):
            raise UserError("only unshifted columns can be used here, and no parameters")
        for name in node.names:
            if self.events[name].ndim > 1:
                raise UserError(f"the column {name} has several values per event, and only a response can use it")
        return np.broadcast_to(evaluate(node, self.events.__getitem__, self._known), self.events.size)

    def numbers(self, node: Node, what: str) -> Array:
        """As `values`, refusing text and NaN."""
        values = self.values(node)
        if values.dtype.kind == "U":
            raise UserError(f"{what} is text, such as '{values[0]}', where a number is needed")
        if np.isnan(values).any():
            inputs = ", ".join(f"{name} = {self.events[name][np.isnan(values)][0]}" for name in sorted(node.names))
            raise UserError(f"{what} is NaN for {np.isnan(values).sum()} events, such as at {inputs}; select them out")
        return values.astype(float, copy=False)

    def column(self, expression: str) -> Array:
        return self.numbers(self.bind(expression), expression)

    def rows_where(self, condition: str | None) -> Array:
        """The positions of the events for which an unshifted condition holds; all for `None`."""
        return np.flatnonzero(self.truth(self.bind(condition or "1"), condition or ""))

    def truth(self, node: Node, what: str) -> Array:
        values = self.values(node)
        return values if values.dtype == bool else self.numbers(node, what) != 0

    def keep(self, mask: Array) -> None:
        self.events.keep(mask)
        self._known.clear()

    def _mode_test(self, node: Node) -> Node | None:
        for side, other in node.args, node.args[::-1]:
            is_label = side.op == "constant" or (side.op == "name" and not self.has_column(side.value))
            if is_label and side.value in self.modes:
                found = chained(
                    "or", [Node("==", other, constant(code)) for code in self.modes[side.value]] or [constant(0)]
                )
                return found if node.op == "==" else Node("not", found)
        return None
