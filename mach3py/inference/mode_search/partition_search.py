"""Finds the modes of one partition by scanning lines through known modes and maximizing from the scans' peaks."""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mach3py.errors import UserError
from mach3py.inference.covariances import condition_covariance, invert_precision
from mach3py.inference.mode_search.line_scan import LineScan, build_grid, scan_line
from mach3py.inference.mode_search.local_approximation import approximate_covariance, measure_barrier, probe_widths
from mach3py.inference.mode_search.search_density import Bounds, Mode, SearchDensity
from mach3py.inference.mode_search.search_space import CoordinateKind, SearchSpace
from mach3py.packing import Array, Ints, Reals

MAX_MODES = 1024  # in a partition; lower ones are left to the mixture's wide components
MIN_BARRIER = 0.5  # in log density; a point behind a lower barrier is in a mode's basin
MIN_DISCONTINUOUS_BARRIER = 5.0  # the same along coordinates in which the density is piecewise constant, and noisy
DISCONTINUOUS_STEPS = (-4, -2, -1, 1, 2, 4)  # in widths, that are tried along such a coordinate
MIN_DISCONTINUOUS_GAIN = 0.3  # of such a step, in log density; a smaller gain is noise
ISOLATING_BARRIER = 10.0  # no wide component stands in for modes behind this
MAX_FAILURES = 4  # consecutive maximizations that give no new mode, after which the remaining starts are dropped
SCAN_SPACING = 4.0  # in widths of the mode that a line passes through
UNRESOLVABLE_STEPS = 1e6
SCAN_TOLERANCE = 0.2
MAX_CURVATURE_ROWS = 16_000  # over a partition's approximations; later ones start from its covariance
TRIAL_ITERATIONS = 60  # of a maximization, which goes on only if it has reached a significant height
MIN_COMB_PEAKS = 5
MAX_STEP = 30.0  # of a line search, in widths
MIN_SCAN_POINTS = {
    CoordinateKind.LINEAR: 5,
    CoordinateKind.NUISANCE: 17,
    CoordinateKind.AMPLITUDE: 17,
    CoordinateKind.OSCILLATION: 33,
    CoordinateKind.GENERAL: 257,
}


class SearchEffort(NamedTuple):
    """How far a search goes. Depths are in log density."""

    depth: float  # a mode within this of the best is significant, and lower ones are not sought
    scan_depth: float  # peaks of a scan that lie further below its highest are not maximized from
    min_rescans: int  # modes that are scanned through, plus two for each whose scans gave a new mode
    max_distance: float  # of a scan from its origin, in steps of the grid, if the range is too long to resolve


FULL_EFFORT = SearchEffort(depth=20, scan_depth=math.inf, min_rescans=3, max_distance=math.inf)


class PartitionSearch:
    """The modes found so far within `bounds`, best first.

    Parameters
    ----------
    covariance
        Of a Gaussian approximation in the partition. Coordinates with no variance stay fixed.
    open_coordinates
        Those along which lines are scanned through every important mode. It grows as others turn out multimodal.
    """

    def __init__(
        self,
        density: SearchDensity,
        space: SearchSpace,
        bounds: Bounds,
        covariance: Array,
        open_coordinates: Iterable[int],
        effort: SearchEffort = FULL_EFFORT,
    ) -> None:
        self.density = density
        self.space = space
        self.bounds = bounds
        self.modes: list[Mode] = []
        self.has_dropped_modes = False
        """High, isolated modes were found beyond `MAX_MODES`."""
        self.min_barrier = MIN_BARRIER
        """A local maximum counts as a mode if it lies behind a barrier of at least this, in log density."""
        self.multimodal_coordinates: set[int] = set()
        """Those along which a scan has led to a further significant mode."""
        self.peak_counts = np.zeros(density.size, int)
        """For each coordinate, the most local maxima that a scan has shown."""
        self.open_coordinates = np.array(sorted(open_coordinates), np.int64)
        self._effort = effort
        self._curvature_count = 0
        self._scanned: list[Reals] = []
        self.set_covariance(covariance)

    @property
    def best(self) -> Mode:
        return self.modes[0]

    @property
    def significant_modes(self) -> list[Mode]:
        return [mode for mode in self.modes if mode.log_density >= self.best.log_density - self._effort.depth]

    @property
    def is_frequency(self) -> Array:
        """For each coordinate, whether it may be the frequency of a funnel: log-flat, or with a comb of peaks."""
        is_comb = (self.peak_counts >= MIN_COMB_PEAKS) & (self.space.kinds == CoordinateKind.GENERAL)
        return np.asarray(is_comb | self.space.is_logarithmic)

    def set_covariance(self, covariance: Array) -> None:
        self.covariance = covariance
        self.widths = np.sqrt(np.diag(covariance).clip(0))
        self._nuisance_covariance: Array | None = None

    def approximate_at(self, point: Mode) -> Array:
        """Return the covariance of a Gaussian approximation at `point`."""
        precision = None
        self._curvature_count += 1
        if self._curvature_count * self.density.size <= MAX_CURVATURE_ROWS:
            with suppress(UserError):  # the model is undefined beside this point
                precision = self.density.compute_curvature(point.position)
        if precision is None or not np.isfinite(precision).all():
            precision = invert_precision(self.covariance)
        return approximate_covariance(self.density, point, self.bounds, precision, self.open_coordinates.tolist())

    def add_open_coordinates(self, coordinates: Iterable[int]) -> None:
        self.open_coordinates = np.union1d(self.open_coordinates, np.array(list(coordinates), np.int64))
        self._nuisance_covariance = None

    def get_range(self, coordinate: int, centre: float) -> tuple[float, float]:
        """Return the range that is searched along `coordinate`: the prior's, extended to cover `centre`."""
        if self.density.target.periodic[coordinate]:
            half_period = self.density.target.period[coordinate] / 2
            return centre - half_period, centre + half_period
        margin = 5 * self.widths[coordinate]
        lower = max(min(self.space.lower[coordinate], centre - margin), self.bounds.lower[coordinate])
        upper = min(max(self.space.upper[coordinate], centre + margin), self.bounds.upper[coordinate])
        return lower, upper

    def maximize_from_guess(self, start: Reals) -> bool:
        """Maximize from a point near which `covariance` holds. Return whether that gave a new significant mode."""
        covariance = condition_covariance(self.covariance, range(self.density.target.rough))[0]
        mode = self.density.find_maximum(start, covariance, MAX_STEP * self.widths + 1e-300, self.bounds)
        return self.add_mode(mode, self.widths)

    def maximize_from_points(self, points: Array) -> int:
        """Maximize from those of `points` that a barrier separates from known modes, and return how many are new."""
        new_count = failure_count = 0
        for position in self.bounds.clip(points):
            if failure_count >= MAX_FAILURES + new_count // 4:
                break
            point = self.density.evaluate_mode(position)
            if point.log_density == -math.inf:
                continue
            nearest, barrier = self._find_lowest_barrier(point, self.widths, MIN_BARRIER)
            if barrier == 0 and point.log_density < self.modes[nearest].log_density + 0.01:
                continue
            is_new = self._maximize_from_start(position, self._probe_widths(point, self.open_coordinates))
            new_count += is_new
            failure_count = 0 if is_new else failure_count + 1
        return new_count

    def scan_new_modes(self) -> None:
        """Scan through each mode that has not been scanned, best first, for as long as that keeps giving new ones."""
        remaining_rescans = self._effort.min_rescans
        while remaining_rescans > 0 and len(self.modes) < MAX_MODES and len(self.open_coordinates):
            mode = next(filter(self._needs_scan, self.modes), None)
            if mode is None:
                return
            self._scanned.append(mode.position)
            remaining_rescans += 2 if self.scan_through(mode, self.open_coordinates) else -1

    def scan_through(self, point: Mode, coordinates: Ints) -> int:
        """Scan a line along each of `coordinates` through `point`, and return the number of new significant modes."""
        widths = self._probe_widths(point, np.union1d(self.open_coordinates, coordinates))
        # With an amplitude at 0 nothing depends on the frequency, so the lines pass one width inside such a bound.
        inward = np.zeros(self.density.size)
        inward[self.open_coordinates] = widths[self.open_coordinates]
        inward[self.space.kinds == CoordinateKind.OSCILLATION] = 0
        base = np.clip(point.position, self.bounds.lower + inward, self.bounds.upper - inward)
        new_count = 0
        for coordinate in coordinates[self.widths[coordinates] > 0].tolist():
            origin = base.copy()
            origin[coordinate] = point.position[coordinate]
            scan = self._scan_axis(origin, coordinate, widths[coordinate])
            line_count = self._maximize_from_scan(scan, origin, coordinate, widths)
            if line_count and len(self.significant_modes) > 1:
                self.multimodal_coordinates.add(coordinate)
            new_count += line_count
        return new_count

    def add_mode(self, mode: Mode, widths: Reals) -> bool:
        """Add `mode`, or let it replace a lower one in its basin. Return whether it is significant and new."""
        if not self.modes or self.best.log_density == -math.inf:
            self.modes = [mode]
            return mode.log_density > -math.inf
        if mode.log_density == -math.inf:
            return False
        is_new = True
        nearest, barrier = self._find_lowest_barrier(mode, widths, self.min_barrier)
        gain = mode.log_density - self.modes[nearest].log_density
        if barrier == 0:
            if gain <= 1e-3:
                return False
            is_new = gain > MIN_BARRIER
            del self.modes[nearest]
        self.modes.append(mode)
        self.modes.sort(key=lambda known: -known.log_density)
        if len(self.modes) > MAX_MODES:
            is_high = self.modes.pop().log_density > self.best.log_density - ISOLATING_BARRIER / 2
            self.has_dropped_modes |= is_high and barrier > ISOLATING_BARRIER
            return mode is self.best and gain > MIN_BARRIER
        return is_new and mode.log_density > self.best.log_density - self._effort.depth

    def _needs_scan(self, mode: Mode) -> bool:
        is_important = mode.log_density > self.best.log_density - self._effort.depth or len(self._scanned) < 2
        if not is_important or mode.log_density == -math.inf:
            return False
        return not any(position is mode.position for position in self._scanned)

    def _probe_widths(self, point: Mode, coordinates: Ints) -> Reals:
        """Return `widths`, with those of the smooth `coordinates` replaced by their conditional widths at `point`."""
        coordinates = coordinates[coordinates >= self.density.target.rough]
        coordinates = coordinates[self.space.kinds[coordinates] != CoordinateKind.LINEAR]
        widths = self.widths.copy()
        widths[coordinates] = probe_widths(self.density, point, coordinates, widths[coordinates], self.bounds)
        return widths

    def _scan_axis(self, origin: Reals, coordinate: int, width: float) -> LineScan:
        def evaluate_grid(grid: Reals) -> Reals:
            points = np.tile(origin, (len(grid), 1))
            points[:, coordinate] = grid
            return self.density.evaluate_points(points)

        kind = CoordinateKind(self.space.kinds[coordinate])
        is_discontinuous = coordinate < self.density.target.rough
        lower, upper = self.get_range(coordinate, origin[coordinate])
        spacing = math.inf if kind == CoordinateKind.LINEAR else SCAN_SPACING * width
        if upper - lower > UNRESOLVABLE_STEPS * spacing:
            distance = self._effort.max_distance * spacing
            lower, upper = max(lower, origin[coordinate] - distance), min(upper, origin[coordinate] + distance)
        grid = build_grid(origin[coordinate], lower, upper, spacing, MIN_SCAN_POINTS[kind])
        if kind == CoordinateKind.LINEAR:
            return LineScan(grid, evaluate_grid(grid))
        if is_discontinuous:
            return scan_line(evaluate_grid, grid, self._effort.depth, MIN_DISCONTINUOUS_BARRIER, 4 * len(grid))
        return scan_line(evaluate_grid, grid, self._effort.depth, SCAN_TOLERANCE)

    def _maximize_from_scan(self, scan: LineScan, origin: Reals, coordinate: int, widths: Reals) -> int:
        peaks = scan.find_maxima().tolist()
        self.peak_counts[coordinate] = max(self.peak_counts[coordinate], len(peaks))
        new_count = failure_count = 0
        for peak in peaks:
            is_too_low = scan.values[peak] < scan.values[peaks[0]] - self._effort.scan_depth
            if is_too_low or failure_count >= MAX_FAILURES + new_count // 4:
                break
            start = origin.copy()
            start[coordinate] = scan.grid[peak]
            lower, upper = scan.get_bracket(peak)
            start_widths = widths.copy()
            start_widths[coordinate] = (upper - lower) / 2
            if self._is_near_mode(start, start_widths) or self._is_discontinuity(scan, peak, origin, coordinate):
                continue
            is_new = self._maximize_from_start(start, start_widths, coordinate)
            new_count += is_new
            failure_count = 0 if is_new else failure_count + 1
        return new_count

    def _is_near_mode(self, start: Reals, widths: Reals) -> bool:
        """Return whether a known mode lies within about one of `widths` of `start` in every coordinate."""
        positions = np.array([mode.position for mode in self.modes])
        return bool((abs(self.density.target.difference(positions, start)) <= 1.001 * widths).all(1).any())

    def _is_discontinuity(self, scan: LineScan, peak: int, origin: Reals, coordinate: int) -> bool:
        """Return whether `peak` is only a step of a piecewise constant density, on the slope of the scan's own mode."""
        if coordinate >= self.density.target.rough:
            return False
        first, last = sorted((peak, int(np.searchsorted(scan.grid, origin[coordinate]))))
        between = scan.values[first : last + 1]
        is_low_barrier = scan.values[peak] - between.min() < MIN_DISCONTINUOUS_BARRIER
        return bool(is_low_barrier and scan.values[peak] < self.best.log_density + MIN_DISCONTINUOUS_BARRIER)

    def _build_covariance(self, widths: Reals) -> Array:
        """Return a covariance with these `widths` for the smooth open coordinates, and the nuisances' given those."""
        discontinuous_count = self.density.target.rough
        if self._nuisance_covariance is None:
            fixed = np.union1d(self.open_coordinates, np.arange(discontinuous_count))
            self._nuisance_covariance = condition_covariance(self.covariance, fixed.tolist())[0]
        covariance = self._nuisance_covariance.copy()
        moving = self.open_coordinates[self.open_coordinates >= discontinuous_count]
        covariance[moving, moving] = widths[moving] ** 2
        return covariance

    def _maximize_from_start(self, start: Reals, widths: Reals, scanned: int | None = None) -> bool:
        """Maximize from `start`, where the open coordinates and the `scanned` one have these `widths`."""
        covariance = self._build_covariance(widths)
        moving = self.open_coordinates
        max_step = MAX_STEP * np.maximum(self.widths, widths) + 1e-300
        max_step[moving] = 3 * widths[moving] + 1e-300
        if scanned is not None:
            max_step[scanned] = widths[scanned] / 2
        mode = self.density.find_maximum(start, covariance, max_step, self.bounds, TRIAL_ITERATIONS)
        if mode.log_density > self.best.log_density - self._effort.depth:
            mode = self.density.find_maximum(mode.position, covariance, max_step, self.bounds)
        return self.add_mode(mode, widths)

    def _find_lowest_barrier(self, point: Mode, widths: Reals, min_barrier: float) -> tuple[int, float]:
        """Return the index of a nearby mode and the barrier between it and `point` (the hill-valley test).

        That is the first mode behind less than `min_barrier`, which counts as 0, or else the nearest.
        """
        offsets = self.density.target.difference(np.array([mode.position for mode in self.modes]), point.position)
        distances = np.square(offsets / np.where(widths > 0, widths, 1)).sum(1)
        nearest = np.argsort(distances)[:2].tolist()
        lowest = math.inf
        for index in nearest:
            mode = self.modes[index]
            if mode.log_density == -math.inf:
                continue
            is_discontinuous = offsets[index, : self.density.target.rough].any()
            barrier = measure_barrier(self.density, point.position, mode.position)[0] if distances[index] > 0.01 else 0
            if barrier < (MIN_DISCONTINUOUS_BARRIER if is_discontinuous else min_barrier):
                return index, 0.0
            lowest = min(lowest, barrier)
        return nearest[0], lowest

    def optimize_discontinuous(self) -> None:
        """Improve the best mode along the discontinuous coordinates."""
        covariance, lines = condition_covariance(self.covariance, range(self.density.target.rough))
        best = self.best
        for _ in range(20):
            previous = best
            for line in lines:
                trials = self.bounds.clip(best.position + np.outer(DISCONTINUOUS_STEPS, line))
                values = self.density.evaluate_points(trials)
                if values.max() > best.log_density + MIN_DISCONTINUOUS_GAIN:
                    best = Mode(trials[np.argmax(values)], float(values.max()))
            if best is previous:
                break
            best = self.density.find_maximum(best.position, covariance, MAX_STEP * self.widths + 1e-300, self.bounds)
        self.modes[0] = best
