"""Decides at load time which bin each event is in, and how far shifts must go before that can change."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from mach3py.config import expressions
from mach3py.config.expressions import Node, chained, constant, evaluate, rewrite
from mach3py.config.systematic_spec import Shift
from mach3py.errors import located, unknown
from mach3py.formulas.interpreter import TILE
from mach3py.formulas.intervals import limits
from mach3py.formulas.layout import Computed, is_static, parameters_in
from mach3py.packing import Array
from mach3py.spectra import stages
from mach3py.spectra.binning import OUTSIDE, Binning, Dimension, dimension
from mach3py.spectra.context import Context
from mach3py.spectra.events import Scope
from mach3py.spectra.factors import acting, check_uses_parameter, slots_used
from mach3py.spectra.linear import collected
from mach3py.spectra.migration import MOVER, Coordinate, Movers
from mach3py.spectra.plugin_calls import argument_names, make_call

RADII = np.r_[-1, 2.0 ** np.linspace(-9, 6.5, 63)]  # in a parameter's scale; -1 for events that are always looked at
CHUNK = 1 << 14  # events whose intervals fit the processor's cache


def _conditions(node: Node) -> Iterator[Node]:
    if node.op == "and":
        for part in node.args:
            yield from _conditions(part)
    else:
        yield node


class Placement:
    """The bins of a sample's events. Making it drops the events that no shift can bring into one."""

    def __init__(self, sample: str, binning: Binning, scope: Scope, context: Context) -> None:
        self._sample, self._binning, self._scope, self._context = sample, binning, scope, context
        self._shifts: list[tuple[int, Shift, Node, Node]] = []  # with where it acts, and what it adds
        for position, spec in context.systematics(sample, Shift):
            with acting(context, position, sample):
                self._bind_shift(position, spec)
        self._moving: list[tuple[Dimension, Node]] = []
        with context.config.at("samples", sample, "select"):
            self._select(context.config.samples[sample].select)
        with context.config.at("samples", sample, "bins"):
            bound = [(d, scope.bind(d.variable, shifted=True)) for d in binning.dimensions]
            self._moving += [(d, node) for d, node in bound if not is_static(node)]
            still = (d.offsets[d.interval(scope.numbers(node, d.variable))] for d, node in bound if is_static(node))
            grid = sum(still, np.zeros(scope.events.size, np.int64))
            scope.keep(inside := grid < OUTSIDE if self._moving else binning.at(grid) < binning.size)
            self._position = grid[inside]  # in the grid, from the unshifted variables

    @cached_property
    def bins(self) -> Array:
        """Each event's bin with the parameters at their nominal."""
        return self._binning.at(sum((d.offsets[self._home(d, node)] for d, node in self._moving), self._position))

    def movers(self, weights: Array, squares: Array) -> list[Movers]:
        """What migration needs, if anything moves, with each mover's `entry` set to its row."""
        scope, layout = self._scope, self._context.layout
        rows = self._reachable()
        if not len(rows):
            return []
        self._add_calls(rows)
        self._moving = [(d, collected(node)) for d, node in self._moving]
        nodes = [node for _, node in self._moving]
        slots = sorted({slot for node in nodes for slot in parameters_in(node)})
        parameters = [list(self._context.tracker.values())[slot - 1] for slot in slots]
        nominal, scales = (np.array([getattr(p, key) for p in parameters], float) for key in ("nominal", "scale"))
        homes = [self._home(d, node) for d, node in self._moving]
        chunks = (rows[i : i + CHUNK] for i in range(0, len(rows), CHUNK))
        rung = np.concatenate([self._safe_rung(chunk, homes, slots, nominal, scales) for chunk in chunks])
        order = np.lexsort((self.bins[rows], rung))
        rows, radius = rows[order], np.r_[-np.inf, RADII[rung[order]], np.inf]
        events = np.empty(len(rows), MOVER)
        events["entry"], events["bin"] = rows, self.bins[rows]
        events["weight"], events["square"] = weights[rows], squares[rows]
        coordinates = [
            Coordinate(d.edges, d.offsets, home[rows].astype(np.uint32), layout.allocate(TILE))
            for (d, _), home in zip(self._moving, homes, strict=True)
        ]
        for node in nodes:
            layout.use(node, stages.SHIFT)
        outputs = [(node, coordinate.slot) for node, coordinate in zip(nodes, coordinates, strict=True)]
        tape = layout.tile_tape(outputs, lambda part: scope.values(part)[rows], len(rows))
        position = self._position[rows]
        slot_array = np.array(slots, np.int64)
        return [Movers(events, radius, position, coordinates, tape, self._binning.table, slot_array, nominal, scales)]

    def _bind_shift(self, position: int, spec: Shift) -> None:
        scope, context = self._scope, self._context
        if not scope.has_column(spec.variable):
            raise unknown("column", spec.variable, [*context.config.samples[self._sample].columns, *scope.events.names])
        if spec.by:
            check_uses_parameter(spec, (amount := scope.bind(spec.by)).names, context)
        else:
            amount = expressions.name(Computed(context.layout.allocate(scope.events.size)))
        where = scope.bind(spec.where or "1")
        term = Node("where", where, amount, constant(0)) if spec.where else amount
        scope.shifts.setdefault(spec.variable, []).append(term)
        self._shifts.append((position, spec, where, term))

    def _select(self, text: str | None) -> None:
        moving = []
        for condition in _conditions(self._scope.bind(text or "1", shifted=True)):
            if is_static(condition):
                self._scope.keep(self._scope.truth(condition, text or ""))
            else:
                moving.append(condition)
        if moving:  # a cut is a dimension with one bin, which holds the value "true"
            passes = Node("!=", chained("and", moving), constant(0))
            self._moving.append((dimension(text or "", np.array([0.5, 1.5]), 0), passes))

    def _home(self, d: Dimension, node: Node) -> Array:
        nominal = self._context.tracker.nominal

        def at_nominal(part: Node) -> Node | None:
            if part.op != "name" or isinstance(part.value, str):
                return None
            return constant(0 if isinstance(part.value, Computed) else nominal[part.value - 1])

        with located(f"in the sample {self._sample}"):
            return d.interval(self._scope.numbers(rewrite(node, at_nominal), d.variable))

    def _used(self) -> list[tuple[int, Shift, Node, Node]]:
        """The shifts of variables that the selection or the bins depend on."""
        parts: set[Node] = set()
        for _, node in self._moving:
            rewrite(node, parts.add)
        return [shift for shift in self._shifts if shift[3] in parts]

    def _reachable(self) -> Array:
        """The events that something can move."""
        scope, used = self._scope, self._used()
        terms = {term for *_, term in used}
        without = (rewrite(node, lambda part: constant(0) if part in terms else None) for _, node in self._moving)
        mask = np.full(scope.events.size, not all(map(is_static, without)))
        for position, spec, where, _ in used:
            with acting(self._context, position, self._sample):
                mask |= (own := scope.truth(where, spec.where or ""))
            self._context.reached.update([position] if own.any() else [])
        return np.flatnonzero(mask)

    def _safe_rung(self, rows: Array, homes: list[Array], slots: list[int], nominal: Array, scales: Array) -> Array:
        """By bisection, the largest of RADII within which these events provably stay in their bins."""
        exact: dict[Node, Any] = {}

        def static(part: Node) -> Any:
            if part not in exact:
                exact[part] = evaluate(part, lambda name: self._scope.events[name][rows])
            return exact[part]

        unknowable = {
            name: (-np.inf, np.inf) for _, node in self._moving for name in node.names if isinstance(name, Computed)
        }
        rung, step = np.zeros(len(rows), np.int64), len(RADII) // 2
        while step:
            reach = RADII[rung + step] * (1 + 1e-9)
            varying: dict[Any, Any] = {
                s: (x - reach * w, x + reach * w) for s, x, w in zip(slots, nominal, scales, strict=True)
            }
            safe = np.ones(len(rows), bool)
            for (d, node), home in zip(self._moving, homes, strict=True):
                low, high = limits(node, varying | unknowable, static)
                safe &= (d.edges[home[rows]] <= low) & (high < d.edges[home[rows] + 1])
            rung, step = rung + step * safe, step // 2
        return rung

    def _add_calls(self, rows: Array) -> None:
        context, scope = self._context, self._scope
        for position, spec, _, term in self._used():
            if spec.function:
                with acting(context, position, self._sample):
                    names, parameters = argument_names(spec, context.tracker, scope.has_column)
                    check_uses_parameter(spec, slots_used(parameters, context), context)
                    columns = {name: scope.values(scope.meaning(name))[rows] for name in names}
                out = next(name.slot for name in term.names if isinstance(name, Computed))
                outputs = [slice(out, out + len(rows))]
                call = make_call(spec, stages.SHIFT, columns, parameters, outputs, context.tracker, context.layout)
                context.calls.append(call)
