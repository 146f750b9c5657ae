"""Highest-density regions of two quantities."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mach3py.results.density.estimate import Density
from mach3py.results.density.grid import interpolate_grid
from mach3py.results.weights import Estimate, Values

BIAS_SHARE = 0.5  # of the excess over the area of the finer estimate, which overfits and so is too small
MARGIN = 0.15  # of `box`, relative to the extent of the contours


class Region:
    """Where the density exceeds the height that encloses `level`. In a joint region, this is one ordering's part.

    It is the density of the two quantities `names`: a region of their logarithms is another region.
    """

    def __init__(self, names: tuple[str, str], density: Density, level: float, layer: int = 0) -> None:
        self.names = names
        self.level = level
        self._density = density
        self._layer = layer
        self._log_height = density.find_log_height(level)
        self.height = math.exp(self._log_height)

    @property
    def grid(self) -> tuple[Values, Values, Values]:
        """x and y, which are not evenly spaced, and the density shaped (x, y)."""
        x, y = self._density.grid
        return x, y, self._density.values[self._layer]

    @property
    def box(self) -> list[tuple[float, float]]:
        """Ranges of x and y that hold the contours with a margin; all of a circle."""
        ranges = []
        for values, domain in zip(np.concatenate(self.contours).T, self._density.domains, strict=True):
            margin = np.inf if domain.periodic else MARGIN * np.ptp(values)
            ranges.append((max(values.min() - margin, domain.lower), min(values.max() + margin, domain.upper)))
        return ranges

    @property
    def peak(self) -> tuple[float, float]:
        """The node of `grid` at which the density is highest; `mode` is more precise, and has errors."""
        x, y, values = self.grid
        row, column = np.unravel_index(values.argmax(), values.shape)
        return float(x[row]), float(y[column])

    @cached_property
    def contours(self) -> list[Values]:
        """Closed outlines, each shaped (point, 2): anticlockwise round a piece, and clockwise round a hole."""
        return self._trace_contours(self._density.log_values, self._log_height)

    @cached_property
    def area(self) -> Estimate:
        """Its error holds the scatter from run to run, and the excess that smoothing and noise add to the area."""
        density = self._density
        area = _compute_area(self.contours)
        finer_contours = self._trace_contours(density.finer_log_values, density.find_finer_log_height(self.level))
        bias = BIAS_SHARE * (area - _compute_area(finer_contours))
        return Estimate(area, math.hypot(density.measure_volume_scatter(self.level, self._layer), bias))

    @cached_property
    def content(self) -> Estimate:
        """The probability inside the contours as they are drawn, measured on draws that did not shape them."""
        return self._density.measure_content(self.level, self._layer)

    @cached_property
    def mode(self) -> tuple[Estimate, Estimate]:
        """Where the density of the two quantities peaks."""
        x, y = self._density.find_mode(self._layer)
        return x, y

    def contains(self, x: ArrayLike, y: ArrayLike) -> Values:
        density = self._density
        columns = [
            domain.wrap(values) for domain, values in zip(density.domains, np.broadcast_arrays(x, y), strict=True)
        ]
        points = np.stack(columns, -1).reshape(-1, 2)
        lower, upper = np.transpose([nodes[[0, -1]] for nodes in density.grid])
        is_inside: Values = np.asarray(((points >= lower) & (points <= upper)).all(1))
        logs = interpolate_grid(density.grid, density.log_values[self._layer], points[is_inside])
        is_inside[is_inside] = logs > self._log_height
        return is_inside.reshape(columns[0].shape)

    def _trace_contours(self, log_values: Values, log_height: float) -> list[Values]:
        from contourpy import contour_generator

        x, y = self._density.grid
        generator = contour_generator(x, y, log_values[self._layer].T, fill_type="OuterOffset")
        points, offsets = generator.filled(log_height, np.inf)  # type: ignore[misc]
        return [line for piece, starts in zip(points, offsets, strict=True) for line in np.split(piece, starts[1:-1])]  # type: ignore[arg-type,index]

    def _asdict(self) -> dict[str, Any]:
        keys = "names", "level", "content", "area", "mode", "contours"
        return {key: getattr(self, key) for key in keys}


def _compute_area(contours: list[Values]) -> float:
    centred = [line - line[0] for line in contours]
    return float(sum(line[:-1, 0] @ line[1:, 1] - line[1:, 0] @ line[:-1, 1] for line in centred)) / 2
