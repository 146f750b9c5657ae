"""Searches along the lines of shifts, in which the likelihood is piecewise constant and has no useful gradient."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from mach3py.inference.mode_search.line_scan import scan_line
from mach3py.packing import Array, Reals

COARSE_STEPS = np.array([0.5, -0.5, 1, -1, 1.5, -1.5, 2, -2])  # in widths of the shift
SCALES = (1, 1 / 5, 1 / 25)  # of those steps, each around the best point so far
JOINT_SCALES = (1, 0.5, 0.2)  # of steps along all lines at once, which find what no one shift reaches alone
JOINT_STEP_COUNT = 12
MIN_JOINT_NOISE = 0.02
SCAN_GRID = np.linspace(-6, 6, 49)
SCAN_TOLERANCE = 0.02  # in ln L
SCAN_POINTS_PER_NOISE = 1000  # that refine the grid, for each unit of noise
MAX_COUNTED_NOISE = 4.0


class ShiftSearch:
    """Maximizes `evaluate`, the log density at rows of steps along each shift's line, from the steps 0.

    Attributes
    ----------
    steps, log_density
        The best point so far.
    """

    def __init__(self, evaluate: Callable[[Array], Reals], shift_count: int, log_density: float) -> None:
        self._evaluate = evaluate
        self.steps = np.zeros(shift_count)
        self.log_density = log_density

    def run_sweep(self, max_smooth_noise: float) -> None:
        """Try steps along each line at each of `SCALES`, and then along random combinations of the lines.

        Each event that crosses a bin edge makes ln L jump. If that noise exceeds `max_smooth_noise`, the best step can
        lie anywhere in the shift's range, which is then scanned more finely the noisier it is.
        """
        axes = np.eye(len(self.steps))
        noises = np.zeros(len(axes))
        for scale in SCALES:
            for index, axis in enumerate(axes):
                values = np.append(self.log_density, self._try_steps(self.steps, axis, scale * COARSE_STEPS))
                noises[index] = max(noises[index], _measure_noise(np.append(0, COARSE_STEPS), values))
        for axis, noise in zip(axes, noises, strict=True):
            if noise > max_smooth_noise:
                max_points = len(SCAN_GRID) + int(SCAN_POINTS_PER_NOISE * min(noise, MAX_COUNTED_NOISE))
                scan_line(partial(self._try_steps, self.steps, axis), SCAN_GRID, 0, SCAN_TOLERANCE, max_points)
        if len(axes) > 1 and noises.max(initial=0) > MIN_JOINT_NOISE:
            for scale, offsets in zip(JOINT_SCALES, _draw_joint_offsets(len(axes)), strict=True):
                self._try_points(self.steps + scale * offsets)

    def _try_steps(self, origin: Reals, axis: Reals, distances: Reals) -> Reals:
        return self._try_points(origin + np.outer(distances, axis))

    def _try_points(self, points: Array) -> Reals:
        values = self._evaluate(points)
        if values.max() > self.log_density:
            self.steps = points[np.argmax(values)]
            self.log_density = float(values.max())
        return values


def _draw_joint_offsets(shift_count: int) -> Array:
    """Return the same random offsets in every call, about one width long, shaped (scale, offset, shift)."""
    shape = len(JOINT_SCALES), JOINT_STEP_COUNT, shift_count
    return np.random.default_rng(0).standard_normal(shape) / math.sqrt(shift_count)


def _measure_noise(steps: Reals, values: Reals) -> float:
    """Return the rms residual of `values` about a quartic in `steps`, which absorbs any smooth shape."""
    if not np.isfinite(values).all():
        return MAX_COUNTED_NOISE
    coefficient_count = 5
    squared_residuals = np.linalg.lstsq(np.vander(steps, coefficient_count), values, rcond=None)[1]
    return math.sqrt(squared_residuals[0] / (len(steps) - coefficient_count))
