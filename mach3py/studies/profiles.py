"""Profile likelihoods in one or two quantities."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from mach3py.errors import UserError
from mach3py.fitting.beginning import reproducibly
from mach3py.fitting.progress import Report
from mach3py.model.model import Model
from mach3py.packing import Array, Reals
from mach3py.results.levels import Level, level_name, probability_of
from mach3py.studies.landscape import Landscape
from mach3py.studies.marginals import MarginalCurve, Thrower, marginal_curve
from mach3py.studies.minimiser import Minimiser, Minimum, lowest
from mach3py.studies.pieces import Part, Piece, Pieces
from mach3py.studies.profile_intervals import find_intervals
from mach3py.studies.quantities import Axes, given_axes, grid_points
from mach3py.studies.ranges import Pair, profile_axes
from mach3py.studies.survey import require_minimum, survey
from mach3py.studies.threads import Threads, at_least

LEVELS = "1sigma", "90%", "2sigma", "3sigma"


class Failure(NamedTuple):
    at: dict[str, float]
    reason: str


class Profile(NamedTuple):
    """Arrays have a dimension for each of `axes`. Δχ² is NaN where a search failed, and infinite if none can begin."""

    axes: dict[str, Reals]
    delta_chi2: Array
    by_ordering: dict[str, Array]  # from the same minimum
    best: dict[str, float]
    chi2: float  # at the best fit
    thresholds: dict[str, float]  # by level, from Wilks' theorem
    intervals: dict[str, list[Pair]]  # by level, for one quantity
    marginal: MarginalCurve | None
    failures: list[Failure]


def profile(
    model: Model, quantities: Axes, output: str | Path | None = None, *,
    points: int | None = None, levels: Sequence[Level] | None = None, throws: int = 0, seed: int = 1,
    starts: int | None = None, part: Part | None = None, unblind: bool = False, progress: Report | None = None,
) -> Profile | None:  # fmt: skip
    """The least χ² at each value of one or two parameters or expressions, over all other parameters and all regions.

    `quantities` are names, or values by name. Without values there are about `points` on each axis: 41, or 21 for
    two. With `throws`, the marginal Δχ² is found too, from that many in each region at each point.

    Points are kept in the folder `output`, and a second call reuses them. With `part=(k, n)` only the k-th of n shares
    is computed, and None is returned; a call without it then gathers them, and writes `output`/profile.json.
    """
    given, threads = given_axes(model.parameters, quantities, unblind), Threads(model, progress)
    points, probabilities = (
        (41, 21)[len(given) > 1] if points is None else points,
        [*map(probability_of, levels or LEVELS)],
    )
    at_least(2, points=points)
    at_least(0, throws=throws, seed=seed)
    if len(given) > 2:
        raise UserError(f"a profile is of one or two quantities, not {len(given)}; use `scan` for more")
    with reproducibly():
        landscape = Landscape(model, list(given), starts)
        if throws and landscape.formulas:
            raise UserError("throws need a grid of free parameters; for an expression, read its posterior from a fit")
        landscape, minima = survey(landscape, threads)
        require_minimum(minima)
        grid = grid_points(axes := profile_axes(given, points, landscape, minima, threads))
        settings = {"model": model.identity.model, "grid": list(axes.items()), "starts": starts, "throws": throws}
        pieces = Pieces(output, part, "profile", settings | {"seed": seed if throws else None})
        tasks = {f"point-{i}": values for i, values in enumerate(grid)}
        work = partial(_point, minima, Thrower(landscape, throws, seed) if throws else None)
        made = pieces.gather(threads, "profile", work, tasks, partial(Minimiser, landscape))
        if part:
            return None
        found = [list(map(Minimum, p["x"], p["chi2"].tolist(), p["failure"].tolist())) for p in made]
        shape, minimiser = tuple(map(len, axes.values())), Minimiser(landscape)
        _learn_from_neighbours(minimiser, grid, shape, found)
        minima = minimiser.lower(minima, (m for point in found for m in point))
        best = require_minimum(minima)
        thresholds = {level_name(p): float(chdtri(len(axes), 1 - p)) for p in probabilities}
        result = _result(landscape, axes, found, best, thresholds, unblind)
        if len(axes) == 1:
            (values,) = axes.values()
            result = result._replace(intervals=find_intervals(minimiser, minima, values, result.delta_chi2, thresholds))
    if throws:
        sums, odds = np.array([p["sums"] for p in made]).reshape(*shape, -1, 2), model.parameters.ordering
        curve = marginal_curve(sums, throws, landscape.orderings(unblind), odds.normal if odds else 1)
        result = result._replace(marginal=curve)
    pieces.finish(result)
    return result


def _point(minima: list[Minimum], thrower: Thrower | None, minimiser: Minimiser, values: Reals) -> Piece:
    found = minimiser.holding(values, minima)
    piece = {key: np.array(column) for key, column in zip(Minimum._fields, zip(*found, strict=True), strict=True)}
    if thrower:
        piece["sums"] = thrower(found)
    return piece


def _learn_from_neighbours(
    minimiser: Minimiser, grid: Array, shape: tuple[int, ...], found: list[list[Minimum]]
) -> None:
    """Search again wherever the next point's solution shows that a better one exists, or where a search has failed."""
    land, index = minimiser.landscape, np.arange(len(grid)).reshape(shape)
    lines = [line for axis in range(len(shape)) for line in np.moveaxis(index, axis, -1).reshape(-1, shape[axis])]
    pairs = [(int(i), int(j)) for line in lines for i, j in pairwise(line)]
    for source, i in [*pairs, *((j, i) for i, j in reversed(pairs))]:
        for region, (other, own) in enumerate(zip(found[source], found[i], strict=True)):
            if other.failure:
                continue
            guess = own.x.copy()
            guess[: land.target.rough] = other.x[: land.target.rough]
            starts = other.x.copy(), guess
            for x in starts:
                x[list(land.held.values())] = grid[i, list(land.held)]
            if own.failure or min(map(minimiser.chi2, starts[: 1 if land.formulas else 2])) < own.chi2 - 1e-3:
                start = starts[0] if own.failure or land.formulas else min(starts, key=minimiser.chi2)
                again = minimiser.in_region(region, start, grid[i], search=False)
                found[i][region] = again if again.chi2 < own.chi2 and not again.failure else own


def _result(
    landscape: Landscape, axes: dict[str, Reals], found: list[list[Minimum]], best: Minimum,
    thresholds: dict[str, float], unblind: bool,
) -> Profile:  # fmt: skip
    def curve(regions: Sequence[int]) -> Array:
        least = [lowest(point[r] for r in regions) for point in found]
        rises = [math.nan if m.is_doubtful else max(m.chi2 - best.chi2, 0) for m in least]
        return np.reshape(rises, [len(values) for values in axes.values()])

    delta_chi2, place = curve(range(len(landscape.boxes))), landscape.values(best.x).tolist()
    failures = [
        Failure(dict(zip(axes, at.tolist(), strict=True)), reason)
        for at, point in zip(grid_points(axes), found, strict=True)
        if (reason := lowest(point).failure)
    ]
    by_ordering = {name: curve(regions) for name, regions in landscape.orderings(unblind).items()}
    place_by_name = dict(zip(axes, place, strict=True))
    return Profile(axes, delta_chi2, by_ordering, place_by_name, best.chi2, thresholds, {}, None, failures)
