"""Decides which slots of the table multiply each event of a sample."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from mach3py.config.expressions import Node
from mach3py.config.plugin_spec import Function
from mach3py.config.systematic_spec import Computed, Norm, Response, Systematic, Weight, parameter_of
from mach3py.errors import UserError, located
from mach3py.formulas.layout import UNIT, columns_in, is_scalar
from mach3py.packing import Array
from mach3py.spectra import stages
from mach3py.spectra.binning import Binning
from mach3py.spectra.context import Context
from mach3py.spectra.events import Scope
from mach3py.spectra.grouping import distinct
from mach3py.spectra.plugin_calls import argument_names, make_call
from mach3py.spectra.response_tables import Table, binned_table, event_table, make_block


@contextmanager
def acting(context: Context, position: int, sample: str) -> Iterator[None]:
    """Put errors down to one systematic in one sample."""
    with context.config.at("systematics", position), located(f"in the sample {sample}"):
        yield


def check_uses_parameter(spec: Computed, used: frozenset[int], context: Context) -> None:
    """The parameter that a systematic names first must be among the slots that its formula uses."""
    name = parameter_of(spec)
    elements = context.tracker.vectors.get(name, [name])
    if all(context.tracker.meaning(element).names.isdisjoint(used) for element in elements):
        whole = (
            f"`by` is the whole {'factor' if isinstance(spec, Weight) else 'shift'}"
            if spec.by
            else "make it an argument"
        )
        raise UserError(f"{spec.by or spec.function} does not use {name}; {whole}")


def slots_used(parameters: list[str], context: Context) -> frozenset[int]:
    """The slots of the parameters behind a plug-in's arguments."""
    names = (name for argument in parameters for name in context.tracker.vectors.get(argument, [argument]))
    return frozenset().union(*(context.tracker.meaning(name).names for name in names))


class Factors:
    """Each of `layers` holds one slot per event; factors that no event has together share a layer."""

    def __init__(self, sample: str, scope: Scope, context: Context) -> None:
        self._sample, self._scope, self._context = sample, scope, context
        self.layers: list[Array] = []
        self.event_tables: list[Table] = []
        binned: dict[object, list[tuple[int, Response]]] = {}
        for position, spec in context.systematics(sample, Systematic):
            with acting(context, position, sample):
                if isinstance(spec, Norm):
                    self._norm(position, spec)
                elif isinstance(spec, Weight):
                    self._weight(position, spec)
                elif isinstance(spec, Response) and spec.column:
                    rows = self._reach(position, scope.rows_where(spec.where))
                    self.event_tables.append(event_table(spec, self._slot(spec.response), scope, rows))
                elif isinstance(spec, Response):
                    binned.setdefault((spec.where, repr(spec.bins)), []).append((position, spec))
        for group in binned.values():
            self._binned_responses(group)

    def add_formula(self, key: object, node: Node, rows: Array) -> None:
        """Multiply these events by an expression."""
        self._add(key, rows, self.formula_slots(node, rows, stages.WEIGHT))

    def formula_slots(self, node: Node, rows: Array, stage: int) -> Array | int:
        """The slots of an expression for these events. It is computed once for each distinct set of its columns."""
        layout, scope = self._context.layout, self._scope
        if is_scalar(node):
            return layout.scalar(node, stage)
        example, kind = distinct([scope.events[name][rows] for name in columns_in(node)])
        out = layout.allocate(len(example))
        layout.use(node, stage)
        tape = layout.event_tape(node, lambda part: scope.values(part)[rows[example]], len(example), out)
        self._context.tapes.append(tape)
        return out + kind

    def plugin_slots(self, spec: Function, stage: int, rows: Array, replaced: dict[str, Array]) -> Array:
        """The slots to which a plug-in writes its values for these events. It sees each distinct event once."""
        context, scope = self._context, self._scope
        names, parameters = argument_names(spec, context.tracker, scope.has_column)
        if isinstance(spec, Computed):
            check_uses_parameter(spec, slots_used(parameters, context), context)
        columns = {
            name: replaced[name] if name in replaced else scope.values(scope.meaning(name))[rows] for name in names
        }
        example, kind = distinct([*columns.values()] or [np.zeros(len(rows), bool)])
        out = context.layout.allocate(len(example))
        columns = {name: column[example] for name, column in columns.items()}
        outputs = [slice(out, out + len(example))]
        context.calls.append(make_call(spec, stage, columns, parameters, outputs, context.tracker, context.layout))
        return out + kind

    def _slot(self, name: str) -> int:
        return self._context.layout.scalar(self._context.tracker.meaning(name), stages.WEIGHT)

    def _reach(self, position: int, rows: Array) -> Array:
        if len(rows):
            self._context.reached.add(position)
        return rows

    def _add(self, key: object, rows: Array, slots: Array | int) -> None:
        """A factor keeps its layer from sample to sample if it can, so that samples share their products."""
        if not len(rows):
            return
        index = self._context.layer_of.get(key, 0)
        while index < len(self.layers) and self.layers[index][rows].any():
            index += 1
        while index >= len(self.layers):
            self.layers.append(np.full(self._scope.events.size, UNIT, np.uint32))
        self._context.layer_of.setdefault(key, index)
        self.layers[index][rows] = slots

    def _in_bins(self, binning: Binning | None, where: str | None) -> tuple[Array, Array]:
        """The events that pass `where` and lie in a bin, and their bins."""
        rows = self._scope.rows_where(where)
        if binning is None:
            return rows, np.zeros(len(rows), int)
        bins = binning.locate([self._scope.column(dimension.variable)[rows] for dimension in binning.dimensions])
        return rows[bins < binning.size], bins[bins < binning.size]

    def _norm(self, position: int, spec: Norm) -> None:
        binning = Binning(spec.bins) if spec.bins else None
        names = self._context.tracker.vectors.get(spec.norm, [spec.norm]) if binning else [spec.norm]
        if binning and len(names) != binning.size:
            raise UserError(f"there are {binning.size} bins; give {spec.norm} `size: {binning.size}`")
        rows, bins = self._in_bins(binning, spec.where)
        self._add(position, self._reach(position, rows), np.array([self._slot(name) for name in names])[bins])

    def _weight(self, position: int, spec: Weight) -> None:
        rows = self._reach(position, self._scope.rows_where(spec.where))
        if spec.by:
            check_uses_parameter(spec, (node := self._scope.bind(spec.by)).names, self._context)
            self.add_formula(position, node, rows)
        elif len(rows):
            self._add(position, rows, self.plugin_slots(spec, stages.WEIGHT, rows, {}))

    def _binned_responses(self, group: list[tuple[int, Response]]) -> None:
        """Responses with the same bins and filter are multiplied bin by bin, once for all samples."""
        context, key, first = self._context, tuple(position for position, _ in group), group[0][1]
        if key not in context.binned_slots:
            with context.config.at("systematics", key[0]):
                binning = Binning(first.bins) if first.bins else None
            tables = []
            for position, spec in group:
                with context.config.at("systematics", position):
                    tables.append(binned_table(spec, self._slot(spec.response), binning.shape if binning else ()))
            items = np.flatnonzero(np.any([table.active for table in tables], 0))
            context.binned_blocks.append(block := make_block(tables, items, False, context.layout))
            slots = np.full(binning.size if binning else 1, UNIT)
            slots[items] = block.out + np.arange(len(items))
            context.binned_slots[key] = binning, slots
        binning, slots = context.binned_slots[key]
        with acting(context, key[0], self._sample):
            rows, bins = self._in_bins(binning, first.where)
        context.reached.update(key if len(rows) else ())
        self._add(key, rows, slots[bins])
