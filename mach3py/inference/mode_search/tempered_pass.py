"""Sequential Monte Carlo from the prior's range to the posterior: a search that knows nothing of the modes found.

Particles start uniformly over the range of a few coordinates, and follow the profiled density raised to a power that
grows from 0 to 1 (Del Moral, Doucet and Jasra, J. R. Stat. Soc. B 68 (2006) 411).
"""

from typing import NamedTuple

import numpy as np

from mach3py.inference.mode_search.partition_search import PartitionSearch
from mach3py.inference.mode_search.profiled_density import ProfiledDensity
from mach3py.inference.mode_search.search_space import CoordinateKind
from mach3py.packing import Array, Ints, Reals

MIN_PARTICLES = 32
MIN_GENERAL_PARTICLES = 64  # if a coordinate's effect is unknown
MAX_PARTICLES = 256
WIDTHS_PER_PARTICLE = 16  # along the coordinate whose range holds the most
MAX_LINEAR_WIDTHS = 1e6
ESS_FRACTION = 0.35  # that each rise of the power leaves
MOVES_PER_LEVEL = 4
MIN_FUNNEL_MOVES = 32  # over all levels: a funnel's floor is reached in few, and a narrow signal may lie anywhere on it
MAX_LEVELS = 100


class Particles(NamedTuple):
    """The final particles, the highest first, and a few from each earlier level, the last level first."""

    positions: Array
    log_densities: Reals
    earlier_positions: Array


class _Axes:
    """The variables that particles move in, each from 0 to 1.

    They are linear in the coordinates, unless a range holds so many widths that no particle could land near a mode,
    as [-999, 999] does for a mass splitting. Such an axis is logarithmic away from 0, and covers every scale.
    """

    def __init__(self, search: PartitionSearch, coordinates: Ints) -> None:
        centres = search.best.position[coordinates]
        widths = search.widths[coordinates]
        ranges = np.array([search.get_range(*pair) for pair in zip(coordinates, centres, strict=True)]).T
        self.is_periodic = search.density.target.periodic[coordinates]
        self._is_logarithmic = (ranges[1] - ranges[0] > MAX_LINEAR_WIDTHS * widths) & ~self.is_periodic
        self._knees = np.maximum(abs(centres), 100 * widths)
        self._lower, upper = np.where(self._is_logarithmic, np.arcsinh(ranges / self._knees), ranges)
        self._spans = upper - self._lower
        self._ranges = ranges
        self.width_counts = self._spans / np.where(self._is_logarithmic, widths / self._knees, widths)

    def convert(self, unit_points: Array) -> tuple[Array, Reals]:
        """Return the coordinates at `unit_points`, and the logarithm of the Jacobian up to a constant."""
        points = self._lower + self._spans * unit_points
        exponents = points[:, self._is_logarithmic]
        points[:, self._is_logarithmic] = self._knees[self._is_logarithmic] * np.sinh(exponents)
        return np.clip(points, *self._ranges), np.log(np.cosh(exponents)).sum(1)


def run_tempered_pass(search: PartitionSearch, coordinates: Ints, rng: np.random.Generator) -> Particles:
    """Return particles that approximate the posterior of `coordinates` in the partition of `search`.

    The other coordinates start at the best mode. The result is empty if the density is 0 at every first draw.
    """
    profile = ProfiledDensity(search, coordinates)
    axes = _Axes(search, coordinates)
    count = _count_particles(search, coordinates, axes)

    def evaluate_particles(unit_points: Array, starts: Array, thresholds: Reals | float) -> tuple[Array, Reals]:
        starts[:, coordinates], log_jacobians = axes.convert(unit_points)
        positions, values = profile.evaluate_points(starts, thresholds - log_jacobians)
        return positions, np.where(values < np.inf, values + log_jacobians, -np.inf)

    strata = rng.permuted(np.tile(np.arange(2 * count), (len(coordinates), 1)), axis=1).T
    unit_points = (strata + rng.random(strata.shape)) / (2 * count)
    positions, values = evaluate_particles(unit_points, np.tile(search.best.position, (2 * count, 1)), -np.inf)
    rows = np.flatnonzero(values > -np.inf)
    unit_points, positions, values = unit_points[rows], positions[rows], values[rows]
    earlier = [positions[:0]]
    power = 0.0
    min_moves = MIN_FUNNEL_MOVES if search.is_frequency[coordinates].any() else 0
    while power < 1 and len(values):
        increment = _find_increment(values, 1 - power) if len(earlier) < MAX_LEVELS else 1 - power
        power = 1.0 if increment >= 1 - power else power + increment
        earlier.append(positions[np.argsort(-values)[[0, len(values) // 3]]])
        cumulative = np.cumsum(np.exp(increment * (values - values.max())))
        rows = np.searchsorted(cumulative, (np.arange(count) + rng.random()) * cumulative[-1] / count)
        unit_points, positions, values = unit_points[rows], positions[rows], values[rows]
        missing_moves = min_moves - MOVES_PER_LEVEL * len(earlier) if power == 1 else 0
        for _ in range(max(MOVES_PER_LEVEL, missing_moves)):
            proposed = _propose_points(unit_points, rng)
            proposed[:, axes.is_periodic] %= 1
            rows = np.flatnonzero(((proposed >= 0) & (proposed <= 1)).all(1))
            thresholds = values[rows] - rng.standard_exponential(len(rows)) / power
            trials, trial_values = evaluate_particles(proposed[rows], positions[rows], thresholds)
            is_accepted = trial_values > thresholds
            rows = rows[is_accepted]
            unit_points[rows] = proposed[rows]
            positions[rows] = trials[is_accepted]
            values[rows] = trial_values[is_accepted]
    values -= axes.convert(unit_points)[1]
    order = np.argsort(-values, kind="stable")
    wrap = search.density.target.wrap
    return Particles(wrap(positions[order]), values[order], wrap(np.concatenate(earlier[::-1])))


def _count_particles(search: PartitionSearch, coordinates: Ints, axes: _Axes) -> int:
    """Return a particle count that follows the prior's range over the modes' width."""
    general = coordinates[search.space.kinds[coordinates] == CoordinateKind.GENERAL]
    count = max(axes.width_counts.max() / WIDTHS_PER_PARTICLE, search.peak_counts[general].max(initial=0))
    min_count = MIN_GENERAL_PARTICLES if len(general) else MIN_PARTICLES
    if search.is_frequency[coordinates].any():
        min_count = MAX_PARTICLES // 2
    return int(np.clip(count, min_count, MAX_PARTICLES))


def _find_increment(values: Reals, max_increment: float) -> float:
    """Return the largest rise of the power, to within a factor of √2, that leaves `ESS_FRACTION` of the particles."""
    increment = max_increment
    differences = values - values.max()
    while True:
        weights = np.exp(increment * differences)
        if weights.sum() ** 2 >= ESS_FRACTION * len(values) * (weights @ weights):
            return increment
        increment /= np.sqrt(2)


def _propose_points(points: Array, rng: np.random.Generator) -> Array:
    """Return a symmetric proposal for each of `points`, which lie in the unit cube.

    A quarter redraw one coordinate from its whole range, which finds modes that no particle is in. A quarter step
    along one coordinate at a random scale. The rest add a multiple of the difference of two other particles.
    """
    count, dimension = points.shape
    rows = np.arange(count)
    axes = rng.integers(dimension, size=count)
    kinds: Ints = rng.integers(4, size=(count,))
    steps = (points.std(0) + 1e-6)[axes] * 10 ** rng.uniform(-2, 1, count) * rng.standard_normal(count)
    along_axis = points.copy()
    along_axis[rows, axes] = np.where(kinds == 0, rng.random(count), points[rows, axes] + steps)
    differences = points[rng.permutation(count)] - points[rng.permutation(count)]
    multiples = np.minimum(2.4 / np.sqrt(dimension) * 10 ** rng.uniform(-1, 0, count), 1)
    return np.where(kinds[:, None] < 2, along_axis, points + multiples[:, None] * differences)
