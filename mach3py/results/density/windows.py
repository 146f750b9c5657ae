"""Overlapping windows of any size and orientation, within a domain that may be bounded or periodic."""

import itertools
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from mach3py.results.marginal import Domain
from mach3py.results.weights import Values

NODE_COUNTS = {1: 32, 2: 20}  # of the quadrature along each axis of a window, by dimension
BACKGROUND = 1e-3  # added to the sum of a partition's weights, so that they fall smoothly to 0 where the windows end
MIN_REACH = 0.2  # of a trimmed window from its former centre, in local coordinates


class Overlaps(NamedTuple):
    """The pairs of a window and a point inside it, sorted by window. On a circle a pair can occur more than once."""

    starts: Values  # of each window's pairs, and the end of the last
    points: Values
    local_coordinates: Values  # shaped (axis, pair)
    weights: Values


@dataclass(frozen=True)
class Windows:
    """Window j covers `centres[j] + factors[j] @ u` for u in [−1, 1] on each axis. `factors` are lower triangular.

    With `priorities` the windows are a partition of unity: they share each point in proportion to those.
    """

    centres: Values
    factors: Values
    domains: tuple[Domain, ...]
    priorities: Values | None = None

    def __len__(self) -> int:
        return len(self.centres)

    @property
    def dimension(self) -> int:
        return len(self.domains)

    @property
    def volumes(self) -> Values:
        return np.diagonal(self.factors, axis1=1, axis2=2).prod(1) * 2**self.dimension

    def build_partition(self, priorities: Values) -> Self:
        """Return the partition of those windows whose priority is positive."""
        is_used = priorities > 0
        priorities = priorities[is_used] / priorities[is_used].min()
        return replace(self, centres=self.centres[is_used], factors=self.factors[is_used], priorities=priorities)

    def trim_windows(self, coordinates: Values) -> Self:
        """Return the partition with each window ending no later than the one that has most of its outermost point.

        A wide window would otherwise reach past a steep edge, where no narrower one stops it from extrapolating.
        """
        overlaps = self._find_pairs(coordinates)
        local_coordinates = overlaps.local_coordinates.T
        pair_windows = np.repeat(np.arange(len(self)), np.diff(overlaps.starts))
        max_weights = np.zeros(len(coordinates))
        np.maximum.at(max_weights, overlaps.points, overlaps.weights)
        heaviest = np.flatnonzero(overlaps.weights == max_weights[overlaps.points])
        owner_pairs = np.zeros(len(coordinates), np.intp)
        owner_pairs[overlaps.points[heaviest]] = heaviest
        inverse_factors = np.linalg.inv(self.factors)
        reaches = np.ones((2, len(self), self.dimension))
        for axis, (side, sign) in itertools.product(range(self.dimension), enumerate((-1, 1))):
            outward = sign * local_coordinates[:, axis]
            is_outermost = outward == np.maximum.reduceat(outward, overlaps.starts[:-1])[pair_windows]
            outermost = np.flatnonzero(is_outermost)
            windows = pair_windows[outermost]
            owners = owner_pairs[overlaps.points[outermost]]
            slopes = sign * (inverse_factors[windows] @ self.factors[pair_windows[owners]])[:, axis]
            margins = (abs(slopes) - slopes * local_coordinates[owners]).sum(1)
            reaches[side, windows, axis] = (outward[outermost] + margins).clip(MIN_REACH, 1)
        centres = self.centres + (self.factors @ (reaches[1] - reaches[0])[..., None])[..., 0] / 2
        return replace(self, centres=centres, factors=self.factors * reaches.mean(0)[:, None])

    def find_overlaps(self, coordinates: Values) -> Overlaps:
        """Return the pairs of these windows and of points shaped (point, axis)."""
        overlaps = self._find_pairs(coordinates)
        if self.priorities is None:
            return overlaps
        return overlaps._replace(weights=overlaps.weights / _sum_weights(overlaps, len(coordinates))[overlaps.points])

    def build_quadrature(self) -> tuple[Values, Values]:
        """Return nodes shaped (axis, window, node), and weights, to integrate over each window's part of the domain.

        The nodes are local coordinates, and the weights hold the window's own.
        """
        unit_nodes, unit_weights = _get_legendre_rule(NODE_COUNTS[self.dimension])
        nodes = np.zeros((0, len(self), 1))
        weights = np.ones((len(self), 1))
        for axis, domain in enumerate(self.domains):
            domain = Domain() if domain.periodic else domain
            origins = self.centres[:, axis, None] + (self.factors[:, axis, :axis].T[..., None] * nodes).sum(0)
            widths = self.factors[:, axis, axis, None]
            starts = ((domain.lower - origins) / widths).clip(-1, 1)[..., None]
            lengths = ((domain.upper - origins) / widths).clip(-1, 1)[..., None] - starts
            new_nodes = (starts + lengths * unit_nodes).reshape(1, len(self), -1)
            nodes = np.concatenate([np.repeat(nodes, len(unit_nodes), 2), new_nodes])
            weights = ((weights * widths)[..., None] * lengths * unit_weights).reshape(len(self), -1)
        weights *= _compute_profile(nodes)
        if self.priorities is not None:
            columns = self.centres.T[..., None] + np.einsum("wij,jwn->iwn", self.factors, nodes)
            wrapped = [domain.wrap(column.ravel()) for domain, column in zip(self.domains, columns, strict=True)]
            totals = _sum_weights(self._find_pairs(np.stack(wrapped, 1)), weights.size)
            weights *= self.priorities[:, None] / totals.reshape(weights.shape)
        return nodes, weights

    def _find_pairs(self, coordinates: Values) -> Overlaps:
        """Return the overlaps, with weights that are not normalised."""
        shifts = np.array(list(itertools.product(*map(list_shifts, self.domains))))
        images = (coordinates + shifts[:, None]).reshape(-1, self.dimension)
        order = np.argsort(images[:, 0])
        columns = images.T.take(order, 1)
        centres = self.centres.T
        widths = self.factors[:, 0, 0]
        firsts = np.searchsorted(columns[0], centres[0] - widths)
        counts = np.searchsorted(columns[0], centres[0] + widths) - firsts
        starts = np.append(0, np.cumsum(counts))
        rows = np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], counts)
        along = (columns[0][rows] - np.repeat(centres[0], counts)) / np.repeat(widths, counts)
        local_coordinates = along[None]
        if self.dimension == 2:
            across = columns[1][rows] - np.repeat(centres[1], counts) - along * np.repeat(self.factors[:, 1, 0], counts)
            across /= np.repeat(self.factors[:, 1, 1], counts)
            inside = np.flatnonzero(abs(across) < 1)
            starts = np.searchsorted(inside, starts)
            rows = rows[inside]
            local_coordinates = np.stack([along[inside], across[inside]])
        weights = _compute_profile(local_coordinates)
        if self.priorities is not None:
            weights *= np.repeat(self.priorities, np.diff(starts))
        return Overlaps(starts, (order % len(coordinates))[rows], local_coordinates, weights)


def list_shifts(domain: Domain) -> list[float]:
    """Return 0, and on a circle the translations to the neighbouring turns."""
    return [0.0, -domain.period, domain.period] if domain.periodic else [0.0]


def _sum_weights(overlaps: Overlaps, point_count: int) -> Values:
    return np.bincount(overlaps.points, overlaps.weights, point_count) + BACKGROUND


def _compute_profile(local_coordinates: Values) -> Values:
    """Return the product of the triweight kernels of the axes, which are the first dimension."""
    parabola = np.maximum((1 - local_coordinates**2).prod(0), 0)
    return parabola * parabola * parabola


@cache
def _get_legendre_rule(node_count: int) -> tuple[Values, Values]:
    """Return the Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(node_count)
    return (nodes + 1) / 2, weights / 2
