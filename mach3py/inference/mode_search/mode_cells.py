"""Boxes that tile the space, one around each mode. A mode's mass and its visits are both those of its box.

Boxes keep their meaning under a monotonic change of each coordinate, so a chain's draws can be counted without a model.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mach3py.arrays import Array


class ModeCells(NamedTuple):
    """Mode k owns `lower[k] <= x < upper[k]`, with a periodic coordinate taken in the period that starts at its origin.

    Attributes
    ----------
    lower, upper : shape (mode, coordinate)
    origins, periods : shape (coordinate,)
        The period is 0 unless the coordinate is periodic.
    """

    lower: Array
    upper: Array
    origins: Array
    periods: Array

    def classify_points(self, points: Array) -> Array:
        """Return the index of the mode that owns each row of `points`, or -1 if none does."""
        points = _unwrap_points(points, self.origins, self.periods)
        modes = np.full(len(points), -1)
        remaining = np.arange(len(points))
        for mode, (lower, upper) in enumerate(zip(self.lower, self.upper, strict=True)):
            is_inside = ((lower <= points) & (points < upper)).all(1)
            modes[remaining[is_inside]] = mode
            if is_inside.any():
                remaining = remaining[~is_inside]
                points = points[~is_inside]
        return modes


def build_cells(positions: Array, widths: Array, periods: Array, pivots: Sequence[tuple[int, float]]) -> ModeCells:
    """Cut the space at each (coordinate, value) of `pivots`, and then between modes until each has its own box.

    `positions` and `widths` are shaped (mode, coordinate). Each cut goes through the gap that is widest in `widths`.
    """
    origins = np.array([_find_origin(column, period) for column, period in zip(positions.T, periods, strict=True)])
    positions = _unwrap_points(positions, origins, periods)
    cells = ModeCells(np.full(positions.shape, -np.inf), np.full(positions.shape, np.inf), origins, periods)
    groups = [np.arange(len(positions))]
    for coordinate, value in pivots:
        groups = [side for group in groups for side in _cut_group(cells, positions, group, coordinate, value)]
    while groups:
        group = groups.pop()
        if len(group) < 2:
            continue
        order = group[np.argsort(positions[group], axis=0)]
        sorted_positions = np.take_along_axis(positions, order, 0)
        sorted_widths = np.take_along_axis(widths, order, 0)
        gaps = np.diff(sorted_positions, axis=0) / (sorted_widths[:-1] + sorted_widths[1:])
        row, column = np.unravel_index(np.argmax(gaps), gaps.shape)
        value = sorted_positions[row, column] + gaps[row, column] * sorted_widths[row, column]
        sides = list(_cut_group(cells, positions, group, int(column), value))
        if min(map(len, sides)) > 0:  # modes that coincide in these coordinates share a box, which the first owns
            groups += sides
    return cells


def _cut_group(cells: ModeCells, positions: Array, group: Array, coordinate: int, value: float) -> Iterable[Array]:
    is_below = positions[group, coordinate] < value
    if is_below.any() and not is_below.all():
        cells.upper[group[is_below], coordinate] = value
        cells.lower[group[~is_below], coordinate] = value
    return group[is_below], group[~is_below]


def _find_origin(values: Array, period: float) -> float:
    """Return the middle of the widest gap between `values` on a circle."""
    if not period:
        return 0.0
    values = np.sort(values % period)
    gaps = np.diff(values, append=values[0] + period)
    return float(values[np.argmax(gaps)] + gaps.max() / 2)


def _unwrap_points(points: Array, origins: Array, periods: Array) -> Array:
    points = np.array(points, float)
    for index in np.flatnonzero(periods):
        points[:, index] = origins[index] + (points[:, index] - origins[index]) % periods[index]
    return points
