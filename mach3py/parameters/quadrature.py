"""Integrates a density of one variable, however steep at its bounds or long in its tails, and inverts it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mach3py.arrays import Array

NODES, WEIGHTS = np.polynomial.legendre.leggauss(6)
REACH = 4.0 ** np.arange(-60, 61)  # panels grow geometrically away from each anchor
TOLERANCE = 1e-11  # of each panel, as a share of the whole
LARGEST_SHARE = 1e-3
UNSETTLED = 1e-4  # the integral is taken to diverge if an outermost panel still holds this share


def gauss_points(starts: Array, ends: Array) -> tuple[Array, Array]:
    """The points and weights of Gauss-Legendre rules on these panels, shaped (panel, point)."""
    half = (ends - starts)[:, None] / 2
    return starts[:, None] + half * (1 + NODES), half * WEIGHTS


class Quadrature:
    """Of exp(`log_density`) from `lower` to `upper`. `log_integral` is infinite if it diverges, NaN if undefined."""

    def __init__(
        self, log_density: Callable[[Array], Array], lower: float, upper: float, start: float, landmarks: Array
    ) -> None:
        self._log_density = log_density
        anchors = np.array([x for x in (lower, upper, start, 0.0) if math.isfinite(x)])
        even = np.linspace(lower, upper, 257) if math.isfinite(upper - lower) else np.empty(0)
        edges = np.unique(np.r_[np.add.outer(anchors, np.r_[-REACH, 0, REACH]).ravel(), landmarks, even])
        edges = edges[(edges >= lower) & (edges <= upper)]
        with np.errstate(all="ignore"):
            logs = self._logs(edges)
            for _ in range(50):
                finer = np.insert(edges, np.arange(1, len(edges)), (edges[1:] + edges[:-1]) / 2)
                halves = np.logaddexp(*self._logs(finer).reshape(-1, 2).T)
                shares, before = (np.exp(x - np.logaddexp.reduce(halves)) for x in (halves, logs))
                split = (abs(shares - before) > TOLERANCE) | (shares > LARGEST_SHARE)
                split &= np.diff(edges) > 1e-14 * abs(edges[1:])
                if not split.any() or len(edges) > 50_000:
                    break
                logs = self._logs(edges := np.unique(np.r_[edges, finer[1::2][split]]))
            self.edges, self.log_integral = edges, float(np.logaddexp.reduce(logs))
            self._below = np.r_[0, np.cumsum(np.exp(logs - self.log_integral))]
        for end, sign in (lower, 1), (upper, -1):
            inner = end + sign * max(REACH[1], 1e-14 * abs(end)) if math.isfinite(end) else -sign * REACH[-2]
            if abs(self.below(inner) - (sign < 0)) > UNSETTLED:
                self.log_integral = math.inf

    def below(self, x: Any) -> Any:
        return np.interp(x, self.edges, self._below)

    def quantile(self, share: Any) -> Any:
        return np.interp(share, self._below, self.edges)

    def peak(self) -> float:
        """The largest log density; infinite if it has no limit."""
        points = self.edges
        for _ in range(4):
            best = int(np.argmax(logs := np.nan_to_num(self._log_density(points), nan=-np.inf, posinf=np.inf)))
            points = np.r_[
                np.linspace(points[max(best - 1, 0)], points[best], 50),
                np.linspace(points[best], points[min(best + 1, len(points) - 1)], 50)[1:],
            ]
        return float(logs[best])

    def _logs(self, edges: Array) -> Array:
        points, weights = gauss_points(edges[:-1], edges[1:])
        logs = self._log_density(points) + np.log(weights)
        # A pole is a single point, and so is 0 / 0; a stretch without values is a fault.
        extreme = (weights < 1e-9 * np.maximum(abs(points), 1e-9)) | (abs(points) > 1e15)
        on_edge = (points <= edges[:-1, None]) | (points >= edges[1:, None])
        isolated = on_edge | (logs == np.inf) | (np.isnan(logs) & extreme)
        return np.logaddexp.reduce(np.where(isolated, -np.inf, logs), 1)
