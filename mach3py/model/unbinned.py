"""Unbinned data as terms of the likelihood: their integrals, their tapes, and replicas of them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from mach3py.config.expressions import Node, evaluate
from mach3py.config.spec import Config
from mach3py.config.unbinned_spec import Unbinned
from mach3py.errors import UserError, listing, located
from mach3py.formulas.interpreter import Tape
from mach3py.formulas.layout import Layout, columns_in
from mach3py.model.runs import Columns, Run, read_runs
from mach3py.model.unbinned_cells import Cells, Grid
from mach3py.model.unbinned_terms import UnbinnedTerm
from mach3py.packing import Array
from mach3py.parameters.quadrature import NODES, gauss_points
from mach3py.parameters.tracker import Tracker
from mach3py.spectra import stages
from mach3py.spectra.event_files import Opener
from mach3py.spectra.prepare import Prepared

MOST_POINTS = 30_000  # of a run, in the finest integral that is tried
TOLERANCE = 1e-6  # of an integral, relative
LARGEST_ERROR = 0.01  # in ln L, where that tolerance is out of reach
PROBES = 20  # draws from the prior at which integrals are checked
CELLS = 4096  # of a run, for replicas


class DataSet:
    """One entry of `unbinned`, with a term for each run."""

    def __init__(self, spec: Unbinned, runs: list[Run], layout: Layout, probes: Callable[[], Array]) -> None:
        self._spec, self.runs, self.terms = spec, runs, []
        for run in runs:
            with located(f"run {run.label}") if run.label else located("rate" if spec.rate else "density"):
                grid = self._checked_grid(run, probes())
            events = _tape(run.formula, Grid(run.events, np.ones(run.size)), layout)
            points = _tape(run.integral or run.formula, grid, layout)
            self.terms.append(UnbinnedTerm(*events, *points, grid.weights, int(bool(spec.rate)), np.zeros(2)))

    @property
    def events(self) -> Columns:
        """The observed events' variables, and their runs."""
        return self._joined([{name: run.events[name] for name in self._spec.range} for run in self.runs])

    def observations(self, name: str) -> dict[str, Any]:
        """By run, all that was observed: the events, in no order, and where they were looked for."""
        return {
            f"{name}/{run.label}".rstrip("/"): [
                *(np.sort(run.events[key]) for key in self._spec.range),
                run.lows,
                run.highs,
            ]
            for run in self.runs
        }

    def simulate(self, vector: Array, rng: np.random.Generator, size: int | None = None) -> Columns:
        """A replica, shaped as `events`. With `size`, each run has that many events."""
        replicas = []
        for run, cells in zip(self.runs, self._cells, strict=True):
            if cells is None:
                raise UserError(f"events cannot be simulated: {self._why_no_grid(run)}")
            count = size if size is not None or self._spec.rate else run.size
            replicas.append(cells.events(_masses(run, cells, vector), rng, count))
        return self._joined(replicas)

    def deviances(self, vector: Array, rng: np.random.Generator) -> dict[str, tuple[float, float]]:
        """By run, the χ² of the observed events and of a replica. Runs that cannot be simulated are left out."""
        return {
            run.label: cells.deviances(_masses(run, cells, vector), rng, bool(self._spec.rate))
            for run, cells in zip(self.runs, self._cells, strict=True)
            if cells
        }

    def _joined(self, parts: list[Columns]) -> Columns:
        columns = {name: np.concatenate([part[name] for part in parts]) for name in self._spec.range}
        if key := self._spec.runs:
            counts = [len(next(iter(part.values()))) for part in parts]
            columns[key] = np.repeat([run.windows[key][0] for run in self.runs], counts)
        return columns

    @cached_property
    def _cells(self) -> list[Cells | None]:
        return [
            None if self._why_no_grid(run) else self._cells_of(run, max(CELLS, 8 * term.points.size))
            for run, term in zip(self.runs, self.terms, strict=True)
        ]

    def _cells_of(self, run: Run, count: int) -> Cells:
        n = math.ceil((count / run.lows.shape[1]) ** (1 / len(run.lows)))
        grid = self._grid(run, (np.arange(n) + 0.5) / n, np.full(n, 1 / n))
        widths = np.repeat((run.highs - run.lows) / n, n ** len(run.lows), 1)
        return Cells(grid, widths, {name: run.events[name] for name in self._spec.range})

    def _why_no_grid(self, run: Run) -> str | None:
        used = {name for node in (run.formula, *run.cuts) for name in columns_in(node)}
        if foreign := sorted(used - self._spec.range.keys() - run.windows.keys()):
            return f"the column {listing(foreign)} is neither a variable of `range` nor one of the windows"
        return None if np.isfinite(run.highs - run.lows).all() else "the range is infinite"

    def _grid(self, run: Run, shares: Array, weights: Array) -> Grid:
        """A rule on [0, 1], applied to every variable in every window."""
        index, sizes = np.indices([len(shares)] * len(run.lows)).reshape(len(run.lows), -1), run.highs - run.lows
        places = (run.lows[..., None] + sizes[..., None] * shares[index][:, None]).reshape(len(index), -1)
        columns = {name: np.repeat(column, index.shape[1]) for name, column in run.windows.items()}
        return Grid(
            columns | dict(zip(self._spec.range, places, strict=True)),
            np.outer(sizes.prod(0), weights[index].prod(0)).ravel(),
        )

    def _gauss_grid(self, run: Run, panels: int) -> Grid:
        edges = np.linspace(0, 1, panels + 1)
        return self._grid(run, *map(np.ravel, gauss_points(edges[:-1], edges[1:])))

    def _checked_grid(self, run: Run, vectors: Array) -> Grid:
        """The smallest grid that agrees with the finest at the start, and at most draws from the prior."""
        n, stated = run.size, Grid(run.windows, np.ones(run.lows.shape[1]))
        rates = _values(run.formula, Grid(run.events, np.ones(n)), vectors[0])
        if not (rates > 0).all():
            raise UserError(
                f"at the starting values it is {rates[~(rates > 0)][0]:g} at an event; change it or `value`"
            )
        if problem := self._why_no_grid(run):
            if not run.integral:
                raise UserError(f"it cannot be integrated numerically: {problem}; give `integral`")
            return stated
        most = max(int((MOST_POINTS / run.lows.shape[1]) ** (1 / len(run.lows)) / len(NODES)), 2)
        finest = self._gauss_grid(run, most)
        if not all(_values(cut, finest, vectors[0]).all() for cut in run.cuts):
            raise UserError("`select` cuts into the range, and the integral would not know; narrow `range` to match")
        if self._spec.points:
            return self._gauss_grid(run, math.ceil(self._spec.points / len(NODES)))

        def integrals(node: Node, grid: Grid) -> Array:
            return np.array([_values(node, grid, vector) @ grid.weights for vector in vectors])

        with np.errstate(all="ignore"):
            exact, panels = integrals(run.formula, finest), 1
            while True:
                errors = abs(integrals(run.formula, grid := self._gauss_grid(run, panels)) / exact - 1)
                if (
                    settled := not errors[0] > TOLERANCE and np.mean(errors > TOLERANCE) <= 0.1
                ) or 2 * panels > most // 2:
                    break
                panels *= 2
            if run.integral:
                if settled and abs((given := integrals(run.integral, stated)[0]) / exact[0] - 1) > 1e3 * TOLERANCE:
                    raise UserError(
                        f"at the starting values `integral` is {given:g}, and should be {exact[0]:g}; mend it"
                    )
                return stated
        if not settled and errors[0] * (exact[0] if self._spec.rate else n) > LARGEST_ERROR:
            raise UserError("its numerical integral does not settle; give `integral` or `points`, or split the windows")
        return grid


def _tape(node: Node, grid: Grid, layout: Layout) -> tuple[Tape, int]:
    """With the first of the slots that it fills."""
    layout.use(node, stages.GENERATOR)
    out = layout.allocate(size := len(grid.weights))
    return layout.event_tape(node, lambda part: evaluate(part, grid.columns.__getitem__), size, out), out


def _values(node: Node, grid: Grid, vector: Array) -> Array:
    found = evaluate(node, lambda name: grid.columns[name] if isinstance(name, str) else vector[name - 1])
    return np.broadcast_to(found, len(grid.weights))


def _masses(run: Run, cells: Cells, vector: Array) -> Array:
    if not ((masses := _values(run.formula, cells.grid, vector) * cells.grid.weights) >= 0).all():
        raise UserError("the rate is negative or undefined at these values; bound the parameters")
    return masses


def with_unbinned(
    config: Config, tracker: Tracker, prepared: Prepared, opener: Opener
) -> tuple[Prepared, dict[str, DataSet]]:
    """The data sets, and the prepared model with slots for them."""

    @cache
    def probes() -> Array:
        """Vectors to check integrals at: the start, then draws from the prior, or around the start if it has none."""
        rng, start = np.random.default_rng(0), tracker.vector()
        try:
            draws = tracker.draw(rng, PROBES).T
        except UserError:
            scales, lows, highs = np.array(
                [(p.scale * (p.fixed_at is None), p.lower, p.upper) for p in tracker.values()]
            ).T
            draws = np.clip(start + scales * rng.uniform(-0.5, 0.5, (PROBES, len(start))), lows, highs)
        return np.vstack([start, draws])

    layout, found = prepared.layout.continued(), {}
    for name, spec in config.unbinned.items():
        with config.at("unbinned", name):
            found[name] = DataSet(spec, list(read_runs(spec, tracker, opener)), layout, probes)
    return replace(prepared, layout=layout, scalars=layout.scalar_tape()) if found else prepared, found
