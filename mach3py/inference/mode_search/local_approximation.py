"""Gaussian approximations at a point, checked against the density itself."""

import math
from collections.abc import Sequence

import numpy as np

from mach3py.inference.covariances import invert_precision
from mach3py.inference.mode_search.search_density import Bounds, Mode, SearchDensity
from mach3py.packing import Array, Ints, Reals

MIN_CHANGE = 0.2  # a probe's distance is accepted if the log density changes by between these
MAX_CHANGE = 1.5
MAX_PROBES = 20
TRUSTED_RATIO = 2.0  # a width from the curvature stands unless the probed one differs by more than this factor


def get_spans(density: SearchDensity, bounds: Bounds) -> Reals:
    """Return the length of each coordinate's range in `bounds`, which for a periodic one is its period."""
    return np.where(density.target.periodic, density.target.period, bounds.upper - bounds.lower)


def probe_widths(density: SearchDensity, point: Mode, coordinates: Ints, guesses: Reals, bounds: Bounds) -> Reals:
    """Return the distance along each of `coordinates` at which the log density differs from that at `point` by 1/2.

    The side on which it changes less is taken. No width exceeds half the coordinate's range.
    """
    limits = get_spans(density, bounds)[coordinates] / 2
    widths = np.minimum(guesses, limits)
    too_short = np.zeros(len(widths))
    too_long = np.full(len(widths), np.inf)
    active = np.flatnonzero(widths > 0) if math.isfinite(point.log_density) else np.empty(0, int)
    for _ in range(MAX_PROBES):
        if not len(active):
            break
        trials = np.tile(point.position, (2, len(active), 1))
        trials[:, np.arange(len(active)), coordinates[active]] += np.outer([-1, 1], widths[active])
        inside = bounds.contains(trials)
        values = np.full(inside.shape, -np.inf)
        values[inside] = density.evaluate_points(trials[inside])
        changes = abs(values - point.log_density).min(0)

        current = widths[active]
        too_short[active] = np.where(changes < MIN_CHANGE, current, too_short[active])
        too_long[active] = np.where(changes > MAX_CHANGE, current, too_long[active])
        parabolic = np.minimum(current * np.sqrt(0.5 / changes.clip(1e-4, 1e4)), limits[active])
        is_bracketed = (too_short[active] > 0) & (too_long[active] < np.inf)
        is_accepted = (changes >= MIN_CHANGE) & (changes <= MAX_CHANGE)
        midpoints = np.sqrt(too_short[active] * np.where(is_bracketed, too_long[active], 0))
        widths[active] = np.where(is_bracketed & ~is_accepted, midpoints, parabolic)
        is_done = is_accepted | (too_short[active] >= limits[active]) | (too_long[active] < 2 * too_short[active])
        active = active[~is_done]
    return widths


def approximate_covariance(
    density: SearchDensity, point: Mode, bounds: Bounds, precision: Array, probed: Sequence[int] = ()
) -> Array:
    """Return the covariance of a Gaussian approximation at `point`, from an estimate of its `precision`.

    The curvature misleads at a bound, in a bin that predicts nothing and at a turning point of the prediction. So the
    width of each coordinate that is near a bound, is in `probed` or has no Gaussian prior is probed and corrected.
    """
    target = density.target
    spans = get_spans(density, bounds)
    precision = precision.copy()
    diagonal = np.einsum("ii->i", precision)
    diagonal[:] = np.maximum(diagonal, 12 / np.where(spans > 0, spans, np.inf) ** 2)
    widths = diagonal**-0.5
    is_probed = np.minimum(point.position - bounds.lower, bounds.upper - point.position) < widths
    is_probed[[*target.uncertain, *probed]] = True
    is_probed[: target.rough] = False
    coordinates = np.flatnonzero(is_probed & (spans > 0))
    probed_widths = probe_widths(density, point, coordinates, widths[coordinates], bounds)
    probed_widths = np.minimum(probed_widths, spans[coordinates] / math.sqrt(12))
    for index, width in zip(coordinates.tolist(), probed_widths, strict=True):
        if width > TRUSTED_RATIO * widths[index]:
            precision[index] *= widths[index] / width
            precision[:, index] *= widths[index] / width
        elif width < widths[index] / TRUSTED_RATIO:
            diagonal[index] = width**-2
    covariance = invert_precision(precision)
    if math.isfinite(point.log_density):
        for index in [*target.uncertain] * 2:
            _narrow_marginal(density, point, bounds, covariance, index)
    return covariance


def _narrow_marginal(density: SearchDensity, point: Mode, bounds: Bounds, covariance: Array, index: int) -> None:
    """Shrink `covariance` along a coordinate's regression line if the density falls much sooner than it implies."""
    line = covariance[index] / math.sqrt(covariance[index, index])
    scale = 1.0
    while scale > 1e-9:
        ends = point.position + np.outer([scale, -scale], line)
        ends = ends[(bounds.lower[index] <= ends[:, index]) & (ends[:, index] <= bounds.upper[index])]
        if (density.evaluate_points(bounds.clip(ends)) > point.log_density - MAX_CHANGE).any():
            break
        scale /= 1.5
    if 1e-9 < scale < 1:
        covariance -= (1 - max(scale, 1e-5) ** 2) * np.outer(line, line)


def measure_barrier(density: SearchDensity, start: Reals, end: Reals, point_count: int = 9) -> tuple[float, Reals]:
    """Return how far the log density on the line from `start` to `end` falls below both sides, and where."""
    line = start + np.linspace(0, 1, point_count)[:, None] * density.target.difference(end, start)
    values = np.maximum(density.evaluate_points(line), -1e300)
    depths = np.minimum(np.maximum.accumulate(values), np.maximum.accumulate(values[::-1])[::-1]) - values
    return float(depths.max()), line[np.argmax(depths)]
