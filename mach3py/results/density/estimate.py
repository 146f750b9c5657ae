"""A density on a grid, the heights that enclose a given probability, and the means to find their errors.

The estimate decides only the shape of a credible set. Its size comes from the draws: each block of the chain is ranked
by the density that the other blocks give, so neither smoothing nor overfitting changes what the set holds.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property, reduce

import numpy as np

from mach3py.results.density.axis import choose_axis
from mach3py.results.density.blend import HELD_OUT_SHARE, Blend
from mach3py.results.density.grid import build_grid, find_peaks, interpolate_grid, list_nodes
from mach3py.results.density.points import condense_draws
from mach3py.results.density.selection import select_windows
from mach3py.results.marginal import Domain, Marginal, compute_scale
from mach3py.results.weights import Estimate, Values

LOG_RANGE = 100.0  # a log density this far below the peak stands for 0
PEAK_LOG_RANGE = 2.0
MAX_LOG_SHIFT = 1.0  # by one block; beyond this a replica is no longer linear in the block's weight
WINDOW_INFLUENCE = 1.15  # the replicas share their windows, whose shapes add this much to a block's effect on itself
CONTENT_TOLERANCE = 0.3  # in binomial errors
BIAS_SHARE = 0.8  # of a position's shift in the finer estimate; the rest of the shift is that estimate's own noise


class Ranking:
    """Masses in order of decreasing log density, for each row of the two."""

    def __init__(self, log_densities: Values, masses: Values) -> None:
        order = np.argsort(-log_densities, axis=1) + np.arange(0, masses.size, masses.shape[1])[:, None]
        masses = masses.take(order)
        self._log_densities = log_densities.take(order)
        self._contents = np.cumsum(masses, 1) - masses / 2

    def find_log_heights(self, probability: float, row_count: int | None = None) -> Values:
        """Return the log density above which each row, or each of the first `row_count`, has this mass."""
        rows = zip(self._contents[:row_count], self._log_densities[:row_count], strict=True)
        return np.array([np.interp(probability, *row) for row in rows])


class Density:
    """Of one or two quantities. It integrates to 1 over all layers: one, or one for each ordering.

    `grid` holds the nodes of each axis, between which the log density is linear. "Halves" are the estimates that
    balanced halves of the chain would give, after the one from all of it: they scatter as separate runs would.
    """

    def __init__(self, marginals: Sequence[Marginal], layers: Values | None = None) -> None:
        """`layers` holds a boolean for each draw."""
        self.layer_count = 1 if layers is None else 2
        self.domains = [marginal.domain for marginal in marginals]
        self._ess = min(marginal.ess for marginal in marginals)
        self._axes = [choose_axis(marginal) for marginal in marginals]
        self._points = condense_draws(marginals, self._axes, layers)
        self._layer_points = self._points.split_layers()
        ranges = tuple(Domain(*axis.bounds, axis.domain.periodic) for axis in self._axes)
        scales = np.array([_measure_scale(column) for column in self._points.centroids.T])
        nodes: list[Values] = []
        for _ in range(2):  # a ridge too thin for the finest grid is fitted again, as thick as that grid needs
            self._selections = {
                layer: select_windows(points, scales, ranges, nodes) for layer, points in self._layer_points.items()
            }
            self._blends = {layer: selection.blend for layer, selection in self._selections.items()}
            nodes, is_resolved = build_grid(list(self._blends.values()))
            if is_resolved:
                break
        self.grid = [axis.to_nodes(coordinates) for axis, coordinates in zip(self._axes, nodes, strict=True)]

    @cached_property
    def log_values(self) -> Values:
        """Shaped (layer, *nodes)."""
        if len(self.grid) == 1:
            return self.half_log_values[0]
        return self._evaluate_grid(self._blends, with_replicas=False)[0]

    @cached_property
    def values(self) -> Values:
        return np.where(self.log_values > self._log_floor, np.exp(self.log_values), 0)

    @cached_property
    def half_log_values(self) -> Values:
        """Shaped (half, layer, *nodes)."""
        return _combine_replicas(self._evaluate_grid(self._blends, with_replicas=True))

    @cached_property
    def finer_log_values(self) -> Values:
        """As `log_values`, from windows of half the size, which leave a small fraction of the smoothing bias."""
        blends = {
            layer: Blend(self._selections[layer].finer_windows, points, with_replicas=False)
            for layer, points in self._layer_points.items()
        }
        return self._evaluate_grid(blends, with_replicas=False)[0]

    def find_log_height(self, probability: float) -> float:
        """Return the log density above which this share of the held-out draws lies.

        On a plateau the same height can cut the replicas and the whole chain's estimate very differently. So the set
        must also hold as many of its own draws as the replicas' sets hold of theirs.
        """
        log_height = self._held_out_ranking.find_log_heights(probability)[0]
        masses = self._points.masses.T
        training_masses = (masses.sum(0) - masses) / (len(masses) - 1)
        training_content = np.vdot(training_masses, self._held_out_logs > log_height)
        variance = probability * (1 - probability)
        tolerance = CONTENT_TOLERANCE * min(math.sqrt(variance / self._ess), variance / 10)
        highest = self._half_ranking.find_log_heights(training_content - tolerance, 1)[0]
        lowest = self._half_ranking.find_log_heights(training_content + tolerance, 1)[0]
        return float(max(min(log_height, highest), lowest, self._log_floor + 1))

    def find_half_log_heights(self, probability: float) -> Values:
        """Return the height of each half, on its own draws. Only their differences are free of overfitting."""
        return self._half_ranking.find_log_heights(probability)

    def find_finer_log_height(self, probability: float) -> float:
        """Return the height of `finer_log_values`, on the draws that they were fitted to."""
        return float(self._finer_ranking.find_log_heights(probability)[0])

    def measure_content(self, probability: float, layer: int) -> Estimate:
        """Return the share of the held-out draws in a layer's part of a set."""
        points = self._points
        log_height = self._held_out_ranking.find_log_heights(probability)[0]
        is_inside = (self._held_out_logs > log_height) & (points.layers == layer)
        block_masses = (points.masses.T * is_inside).sum(1)
        return Estimate(float(block_masses.sum()), float(block_masses.std(ddof=1)) * math.sqrt(len(block_masses)))

    def measure_volume_scatter(self, probability: float, layer: int) -> float:
        """Return the standard deviation, from run to run, of the length or area of a layer's part of a set."""
        log_heights = self.find_half_log_heights(probability)
        logs = self._half_point_logs
        volumes = self._half_masses[0] * np.exp(-np.maximum(logs[0], log_heights[0] - 2))
        volumes *= self._points.layers == layer
        totals = (logs > log_heights[:, None]) @ volumes
        centroids = [axis.to_values(column) for axis, column in zip(self._axes, self._points.centroids.T, strict=True)]
        centroid_logs = interpolate_grid(self.grid, self.log_values[layer], np.stack(centroids, 1))
        is_cut = (centroid_logs > log_heights[0]) != (logs[0] > log_heights[0])  # a sample of the bins on the edge
        binning_variance = np.square(volumes[is_cut]).sum() / 4
        return math.sqrt(totals[1:].var(ddof=2) + binning_variance)

    def find_mode(self, layer: int) -> list[Estimate]:
        """Return the position of a layer's peak on each axis."""
        if layer not in self._blends:
            return [Estimate(math.nan, math.nan)] * len(self.grid)
        halves = self.half_log_values[:, layer] if len(self.grid) == 1 else self._evaluate_halves_near_peak(layer)
        estimates = np.concatenate([halves, self.finer_log_values[None, layer]])
        peaks = find_peaks(self.grid, estimates)
        return [
            Estimate(float(column[0]), float(combine_shifts(domain.subtract(column[1:], column[0]))))
            for domain, column in zip(self.domains, peaks, strict=True)
        ]

    @cached_property
    def _log_floor(self) -> float:
        return float(self.log_values.max() - LOG_RANGE)

    def _evaluate_logs(self, blend: Blend, values: Values, with_replicas: bool) -> Values:
        """Return the log density shaped (replica, point), at `values` shaped (point, axis)."""
        columns = list(zip(self._axes, values.T, strict=True))
        coordinates = np.stack([axis.to_coordinates(column) for axis, column in columns], 1)
        densities = blend.evaluate(coordinates, with_replicas)
        densities *= math.prod(axis.compute_jacobian(column) for axis, column in columns)
        return np.log(np.maximum(densities, 1e-300))

    def _evaluate_grid(self, blends: dict[int, Blend], with_replicas: bool) -> Values:
        """Return the log density shaped (replica, layer, *nodes)."""
        nodes = list_nodes(self.grid)
        replica_count = 1 + with_replicas * self._points.masses.shape[1]
        logs = np.full((replica_count, self.layer_count, len(nodes)), -np.inf)
        for layer, blend in blends.items():
            logs[:, layer] = self._evaluate_logs(blend, nodes, with_replicas)
        return np.maximum(logs, logs[0].max() - LOG_RANGE).reshape(*logs.shape[:2], *map(len, self.grid))

    def _evaluate_halves_near_peak(self, layer: int) -> Values:
        """Return a layer's `half_log_values` where they may peak, and its `log_values` elsewhere."""
        logs = self.log_values[layer]
        is_near = logs > logs.max() - PEAK_LOG_RANGE
        halves = np.repeat(logs[None], len(self._half_masses), 0)
        replicas = self._evaluate_logs(self._blends[layer], list_nodes(self.grid)[is_near.ravel()], with_replicas=True)
        halves[:, is_near] = _combine_replicas(replicas)
        return halves

    def _interpolate_at_points(self, log_values: Values) -> Values:
        parts = [
            interpolate_grid(self.grid, log_values[layer], points.values)
            for layer, points in self._layer_points.items()
        ]
        return np.concatenate(parts)

    @cached_property
    def _point_logs(self) -> Values:
        """The log density shaped (replica, point), with the error of interpolation that the sets as drawn have."""
        parts = [
            self._evaluate_logs(self._blends[layer], points.values, True)
            for layer, points in self._layer_points.items()
        ]
        logs = np.concatenate(parts, 1)
        return logs + (self._interpolate_at_points(self.log_values) - logs[0])

    @cached_property
    def _held_out_logs(self) -> Values:
        """The log density without each block, shaped (block, point)."""
        logs = self._point_logs
        return logs[0] + WINDOW_INFLUENCE * (logs[1:] - logs[0])

    @cached_property
    def _half_point_logs(self) -> Values:
        return _combine_replicas(self._point_logs)

    @cached_property
    def _half_masses(self) -> Values:
        masses = self._points.masses
        return (1 + _build_half_signs(masses.shape[1])) @ masses.T

    @cached_property
    def _held_out_ranking(self) -> Ranking:
        masses = self._points.masses.T.ravel()
        filled = np.flatnonzero(masses > 0)[None]
        return Ranking(self._held_out_logs.take(filled), masses.take(filled))

    @cached_property
    def _half_ranking(self) -> Ranking:
        return Ranking(self._half_point_logs, self._half_masses)

    @cached_property
    def _finer_ranking(self) -> Ranking:
        return Ranking(self._interpolate_at_points(self.finer_log_values)[None], self._half_masses[:1])


def combine_shifts(shifts: Values) -> Values:
    """Return the error of positions from their shifts in each half, and then in the finer estimate, along axis 0."""
    variances = np.square(shifts[:-1]).sum(0) / (len(shifts) - 3)  # that of Student's t, as the halves are few
    return np.sqrt(variances + np.square(BIAS_SHARE * shifts[-1]))


@cache
def _build_half_signs(block_count: int) -> Values:
    """Return zeros for the whole chain, then a row for each half: 1 for its blocks, and −1 for the others."""
    signs = reduce(np.kron, [np.array([[1.0, 1.0], [1.0, -1.0]])] * int(math.log2(block_count)))  # Hadamard's matrix
    signs[0] = 0
    return signs


def _combine_replicas(logs: Values) -> Values:
    """Return the log densities of the halves, to first order, from those of the replicas along the first dimension."""
    block_count = len(logs) - 1
    shifts = (logs[0] - logs[1:]).clip(-MAX_LOG_SHIFT, MAX_LOG_SHIFT).reshape(block_count, -1)
    signs = _build_half_signs(block_count) * (1 / HELD_OUT_SHARE - 1 / block_count)
    return logs[0] + (signs @ shifts).reshape(block_count, *logs.shape[1:])


def _measure_scale(coordinates: Values) -> float:
    quantiles = np.sort(coordinates)[np.linspace(0, len(coordinates) - 1, 26).astype(int)]
    return compute_scale(quantiles) or float(coordinates.std()) or 1.0
