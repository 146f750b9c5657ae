"""Scans a function of one variable on a grid that is refined wherever a high maximum may lie between its points."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mach3py.packing import Ints, Reals

MAX_INITIAL_POINTS = 2048
MAX_POINTS = 16384
MAX_REFINEMENTS = 10
GROWTH = 1.05  # of the spacing, beyond the even part of a grid whose range holds too many widths
ERROR_MARGIN = 4.0  # a maximum may exceed the interpolated value by this many interpolation errors


class LineScan(NamedTuple):
    grid: Reals
    values: Reals

    def find_maxima(self) -> Ints:
        """Return the indices of the local maxima, the highest first. A plateau gives its first point."""
        padded = np.concatenate([[-np.inf], self.values, [-np.inf]])
        noise = 1e-12 * abs(np.nan_to_num(self.values, neginf=0))
        indices = np.flatnonzero((self.values - noise > padded[:-2]) & (self.values + noise >= padded[2:]))
        return indices[np.argsort(-self.values[indices], kind="stable")]

    def get_bracket(self, index: int) -> tuple[float, float]:
        """Return the grid points on either side of `index`."""
        return self.grid[max(index - 1, 0)], self.grid[min(index + 1, len(self.grid) - 1)]


def build_grid(centre: float, lower: float, upper: float, spacing: float, min_points: int) -> Reals:
    """Return points from `lower` to `upper` that include `centre`, at most `spacing` apart near it.

    If that takes more than `MAX_INITIAL_POINTS`, the spacing grows geometrically away from `centre` until it is that
    of an even grid of so many points.
    """
    span = upper - lower
    spacing = min(spacing, span / (min_points - 1))
    coarse_spacing = max(spacing, span / MAX_INITIAL_POINTS)
    steps = np.full(math.ceil(span / coarse_spacing), coarse_spacing)
    if coarse_spacing > 2 * spacing:
        growing = spacing * GROWTH ** np.arange(math.ceil(math.log(coarse_spacing / spacing, GROWTH)))
        steps = np.concatenate([np.full(MAX_INITIAL_POINTS // 4, spacing), growing, steps])
    distances = np.cumsum(steps)
    grid = np.concatenate([centre - distances[::-1], [centre], centre + distances])
    margin = spacing / 10
    return np.unique(np.concatenate([[lower, centre, upper], grid[(grid > lower + margin) & (grid < upper - margin)]]))


def scan_line(
    evaluate: Callable[[Reals], Reals], grid: Reals, depth: float, tolerance: float, max_points: int = MAX_POINTS
) -> LineScan:
    """Evaluate `grid`, then bisect its intervals until all maxima within `depth` of the highest are resolved.

    An interval is resolved once the parabolas through the points on its left and on its right agree to `tolerance`
    at its middle. A function that varies by less than that is resolved relative to its own variation, so that a weak
    signal's maxima are located as well as a strong one's.
    """
    values = evaluate(grid)
    for _ in range(MAX_REFINEMENTS):
        intervals = _select_intervals(grid, values, depth, tolerance)[: max(max_points - len(grid), 0)]
        if not len(intervals):
            break
        intervals.sort()
        midpoints = (grid[intervals] + grid[intervals + 1]) / 2
        grid = np.insert(grid, intervals + 1, midpoints)
        values = np.insert(values, intervals + 1, evaluate(midpoints))
    return LineScan(grid, values)


def _select_intervals(grid: Reals, values: Reals, depth: float, tolerance: float) -> Ints:
    """Return the indices of the unresolved intervals that may hold a high maximum, the most promising first."""
    is_finite = np.isfinite(values)
    spacings = np.diff(grid)
    if is_finite.sum() < 4 or not spacings.all():
        return np.empty(0, np.int64)
    highest = values[is_finite].max()
    variation = highest - np.median(values[is_finite])
    values = np.where(is_finite, values, values[is_finite].min())
    curvatures = np.diff(np.diff(values) / spacings) / (spacings[:-1] + spacings[1:])
    curvatures = np.concatenate([curvatures[:1], curvatures, curvatures[-1:]])
    left_rise = -curvatures[:-1] * spacings**2 / 4
    right_rise = -curvatures[1:] * spacings**2 / 4
    errors = abs(left_rise - right_rise)
    errors[[0, -1]] = errors[[1, -2]]
    errors[1:-1] = np.maximum(errors[1:-1], np.minimum(errors[:-2], errors[2:]))  # agreement can be an accident
    higher_ends = np.maximum(values[:-1], values[1:])
    estimates = (values[:-1] + values[1:] + left_rise + right_rise) / 2
    ceilings = np.maximum(estimates + ERROR_MARGIN * errors, higher_ends)
    tolerance = max(min(tolerance, 0.02 * variation), 1e-9 * (1 + abs(highest)))
    is_unresolved = (errors > tolerance) | (estimates > higher_ends + 5 * tolerance)
    intervals = np.flatnonzero(is_unresolved & (ceilings > highest - min(depth, max(variation, 10 * tolerance))))
    return intervals[np.argsort(-ceilings[intervals], kind="stable")]
