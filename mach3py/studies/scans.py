"""Likelihood scans: χ² along a line or over a grid, with every other parameter held."""

from collections.abc import Mapping
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from mach3py.errors import UserError
from mach3py.fitting.beginning import reproducibly
from mach3py.fitting.progress import Report
from mach3py.model.evaluator import Evaluator
from mach3py.model.model import Model
from mach3py.model.posterior import PRIOR, UNBOUNDED
from mach3py.packing import Array, Reals
from mach3py.parameters.tracker import Values
from mach3py.studies.quantities import Axes, grid_points, parameter_axes
from mach3py.studies.terms import sample_chi2
from mach3py.studies.threads import Threads, at_least
from mach3py.studies.widths import Widths

CHUNK = 100  # points in a task


class Scan(NamedTuple):
    """-2 ln of the terms of the posterior, with a dimension for each of `axes`."""

    axes: dict[str, Reals]
    total: Array
    samples: dict[str, Array]  # with covariances by their names, and "measurements"
    penalty: Array


class Scans(NamedTuple):
    scans: list[Scan]

    def of(self, name: str) -> Scan:
        return next(scan for scan in self.scans if name in scan.axes)


def scan(
    model: Model, parameters: Axes | None = None, *,
    joint: bool = False, points: int = 50, sigmas: float = 3.0, at: Values = None, unblind: bool = False,
    progress: Report | None = None,
) -> Scans:  # fmt: skip
    """Scan each parameter in turn or, with `joint`, all of them over one grid. The others stay at `at`.

    `parameters` are names, groups and patterns, or values by name; by default all free ones. Without values a scan
    has `points`, over a whole circle or over ±`sigmas` widths inside the bounds.
    """
    at_least(2, points=points)
    if not 0 < sigmas < np.inf:
        raise UserError(f"sigmas is {sigmas}; give a positive number")
    tracker, threads, vector = model.parameters, Threads(model, progress), model.vector(at)
    given, widths = parameter_axes(model, parameters, unblind), Widths(model, vector)

    def default(name: str) -> Reals:
        (low, high), centre = widths.limits(name), vector[tracker.slots[name] - 1]
        if not tracker[name].periodic:
            centres = [centre, 1 - centre] if tracker[name] is tracker.role("sin2_theta23") else [centre]
            reach = sigmas * widths[name]
            low, high = np.clip([min(centres) - reach, max(centres) + reach], low, high)
        for end in low, high:
            model.vector({name: end})  # refuses a fixed parameter's range beyond its knots
        return np.linspace(low, high, points)

    with reproducibly():
        axes = {name: default(name) if values is None else values for name, values in given.items()}
        grids = [axes] if joint else [{name: values} for name, values in axes.items()]
        chunks = [np.array_split(every := grid_points(grid), -(-len(every) // CHUNK)) for grid in grids]
        tasks = [(grid, chunk) for grid, some in zip(grids, chunks, strict=True) for chunk in some]
        make = partial(Evaluator, tracker, model.prepared, model.likelihood)
        done = iter(threads.map("scanning", partial(_evaluate, model, vector), tasks, make))
    found = []
    for grid, some in zip(grids, chunks, strict=True):
        parts = list(islice(done, len(some)))
        rows = np.concatenate([rows for _, rows in parts]).T.reshape(-1, *map(len, grid.values()))
        found.append(Scan(grid, rows[0], dict(zip(parts[0][0], rows[2:], strict=True)), rows[1]))
    return Scans(found)


def _evaluate(
    model: Model, vector: Reals, evaluator: Evaluator, task: tuple[Mapping[str, Reals], Array]
) -> tuple[list[str], Array]:
    """The names of the parts, and for each point the total, the penalty and the parts."""
    vector, rows, peak = vector.copy(), [], model.likelihood.measurements.normalisation
    moved = [model.parameters.slots[name] - 1 for name in task[0]]
    for point in task[1]:
        vector[moved] = point
        total, parts = 2 * (peak - evaluator(vector, UNBOUNDED)), sample_chi2(model, evaluator)
        rows.append([total, 0.0 - 2 * evaluator.terms[PRIOR], *parts.values()])
    return list(parts), np.array(rows)
