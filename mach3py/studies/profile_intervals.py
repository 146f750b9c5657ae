"""The intervals of a profile in one quantity, which must not depend on how coarse its grid is."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from mach3py.packing import Array, Reals
from mach3py.studies.minimiser import Minimiser, Minimum, lowest
from mach3py.studies.quantities import support
from mach3py.studies.ranges import Pair, accepted

MAX_ROOT_STEP = 1.0  # of √Δχ² between two points, for an end between them to be interpolated
MAX_ROOT_MISS = 0.02  # or, between one of them and the threshold
MAX_REFINEMENTS = 10


def find_intervals(
    minimiser: Minimiser, minima: Sequence[Minimum], values: Reals, delta_chi2: Array, thresholds: Mapping[str, float]
) -> dict[str, list[Pair]]:
    """Return, by level, the ranges within those of `values` in which the profile is below its threshold.

    The local minima are added to the grid, and so are further points wherever an end lies in a steep step.
    """
    landscape = minimiser.landscape
    least = lowest(minima).chi2

    def compute_rise(value: float) -> float:
        minimum = lowest(minimiser.holding(np.array([value]), minima))
        return math.nan if minimum.is_doubtful else max(minimum.chi2 - least, 0)

    rises = dict(zip(values.tolist(), delta_chi2.tolist(), strict=True))
    inserted = set()
    for value, rise in list_local_minima(minimiser, minima, range(len(minima)), least):
        if values[0] < value < values[-1] and rise < max(thresholds.values()):
            rises[value] = compute_rise(value) if rise else 0.0  # another mode may be lower at this value
            inserted.add(value)
    for lower, upper in pairwise(sorted(rises)):
        if inserted & {lower, upper} and max(rises[lower], rises[upper]) < max(thresholds.values()):
            middle = (lower + upper) / 2
            rises[middle] = compute_rise(middle)  # a barrier may separate the two
    for _ in range(MAX_REFINEMENTS):
        new_values = _select_new_values(*_sort_roots(rises), np.sqrt(list(thresholds.values())))
        if not new_values:
            break
        for value in new_values:
            rises[value] = compute_rise(value)
    points, roots = _sort_roots(rises)
    parameter = support(landscape.model.parameters, landscape.quantities[0])
    return {level: accepted(points, roots - math.sqrt(cut), parameter) for level, cut in thresholds.items()}


def list_local_minima(
    minimiser: Minimiser, minima: Sequence[Minimum], regions: Sequence[int], least: float
) -> list[tuple[float, float]]:
    """Return the quantity and χ² - `least` at the minimum of each of `regions`, and at its other modes."""
    landscape = minimiser.landscape
    points = [(minima[region].x, minima[region].chi2) for region in regions if not minima[region].failure]
    points += [(x, minimiser.chi2(x)) for region in regions for x in landscape.modes[region][1:]]
    return [(float(landscape.values(x)[0]), max(chi2 - least, 0)) for x, chi2 in points]


def _sort_roots(rises: Mapping[float, float]) -> tuple[Reals, Reals]:
    values = sorted(rises)
    return np.array(values), np.sqrt([rises[value] for value in values])


def _select_new_values(values: Reals, roots: Reals, cuts: Reals) -> list[float]:
    """Return a value inside each step of the grid that crosses one of `cuts` too steeply to be interpolated."""
    new_values = []
    for left in np.flatnonzero(np.isfinite(roots[:-1]) & np.isfinite(roots[1:])):
        first, second = roots[left : left + 2]
        crossed = cuts[(min(first, second) + MAX_ROOT_MISS < cuts) & (cuts < max(first, second) - MAX_ROOT_MISS)]
        if len(crossed) and abs(second - first) > MAX_ROOT_STEP:
            fraction = np.clip((np.median(crossed) - first) / (second - first), 0.02, 0.98)
            new_values.append(float(values[left] + fraction * (values[left + 1] - values[left])))
    return new_values
