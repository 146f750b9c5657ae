"""Condenses a chain of any length to a few thousand points, each with its weight in every block of the chain."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from mach3py.results.density.axis import Axis
from mach3py.results.marginal import Marginal
from mach3py.results.weights import Values

BLOCK_COUNT = 16  # or half as many, if each would hold fewer than MIN_BLOCK_ESS effective draws
MIN_BLOCK_ESS = 10
BIN_COUNTS = {2: 360, 3: 640, 4: 1140, 6: 2400, 8: 8000}  # in one dimension, by log10 of the ESS
BIN_BITS = 10  # in two dimensions an axis has up to 2**BIN_BITS bins
POINTS_PER_ROOT_ESS = 50  # in two dimensions
POINT_COUNT_RANGE = 4000, 40_000
MIN_MASS = 1e-30
MAX_LOOKUP_SIZE = 1 << 19
CHUNK_SIZE = 1 << 15
_NORMAL_SCORES = np.linspace(-6.5, 6.5, 131)
_NORMAL_PROBABILITIES = np.array([NormalDist().cdf(score) for score in _NORMAL_SCORES])


class Points(NamedTuple):
    """One point for each occupied bin.

    Densities are fitted to the bins' centroids. Windows are placed and sets are sized on `values`, one draw from each
    bin: centroids form rows, and lie closer to a narrow peak or ridge than the draws do.
    """

    centroids: Values  # as coordinates, shaped (point, axis)
    values: Values  # shaped (point, axis)
    coordinates: Values  # of `values`
    masses: Values  # shaped (point, block); they sum to 1
    layers: Values  # shaped (point,), in increasing order

    def split_layers(self) -> dict[int, "Points"]:
        """Return the points of each layer that has any."""
        boundary = int(np.searchsorted(self.layers, 1))
        parts = slice(0, boundary), slice(boundary, len(self.layers))
        return {
            layer: Points(*(field[part] for field in self))
            for layer, part in enumerate(parts)
            if part.stop > part.start
        }


def condense_draws(marginals: Sequence[Marginal], axes: Sequence[Axis], layers: Values | None) -> Points:
    """Bin the draws, and keep those of different `layers` apart. A block is a stretch of the chain."""
    ess = min(marginal.ess for marginal in marginals)
    weights = marginals[0].weights
    if len(marginals) == 1:
        bins = _assign_bins(
            marginals[0], axes[0], int(np.interp(np.log10(ess), list(BIN_COUNTS), list(BIN_COUNTS.values())))
        )
    else:
        first, second = (_assign_bins(*pair, 1 << BIN_BITS) for pair in zip(marginals, axes, strict=True))
        bins = _merge_bins(first, second, float(np.clip(POINTS_PER_ROOT_ESS * ess**0.5, *POINT_COUNT_RANGE)))
    layer_size = int(bins.max()) + 1
    bin_count = layer_size
    if layers is not None:
        bins += layer_size * layers
        bin_count *= 2
    masses = weights.histograms(bins, bin_count, BLOCK_COUNT // (1 if ess >= MIN_BLOCK_ESS * BLOCK_COUNT else 2)).T
    occupied = np.flatnonzero(masses.sum(1) > MIN_MASS)
    totals = masses[occupied].sum(1) * (weights.size if weights.shares is None else 1)
    terms = (marginal.values if weights.shares is None else weights.shares * marginal.values for marginal in marginals)
    means = [np.bincount(bins, column)[occupied] / totals for column in terms]
    centroids = np.stack([axis.to_coordinates(column) for axis, column in zip(axes, means, strict=True)], 1)
    values = np.empty((len(marginals), bin_count))
    for row, marginal in zip(values, marginals, strict=True):
        row[bins] = marginal.values  # the last draw of each bin
    values = values[:, occupied]
    coordinates = np.stack([axis.to_coordinates(column) for axis, column in zip(axes, values, strict=True)], 1)
    return Points(centroids, values.T, coordinates, masses[occupied].clip(0), occupied // layer_size)


def _assign_bins(marginal: Marginal, axis: Axis, max_count: int) -> Values:
    """Return each draw's bin. Half of the edges are evenly spaced, and half follow the quantiles far into the tails."""
    probed = marginal.quantiles(_NORMAL_PROBABILITIES)
    max_score = (
        abs(_NORMAL_SCORES[(probed > probed[0]) & (probed < probed[-1])]).max(initial=1) + 0.2
    )  # the draws' reach
    ranks = _NORMAL_PROBABILITIES + _NORMAL_SCORES.clip(-max_score, max_score) / (4 * max_score)
    probabilities = np.interp(np.linspace(ranks[0], ranks[-1], max_count // 4), ranks, _NORMAL_PROBABILITIES)
    quantiles = np.unique(marginal.domain.wrap(marginal.quantiles(probabilities)))
    midpoints = (quantiles[1:] + quantiles[:-1]) / 2  # so that no bin spans the space between two modes
    first, last = axis.to_coordinates(quantiles[[0, -1]])
    even_edges = axis.to_values(np.linspace(first, last, max_count // 2)[1:-1])
    return _search_edges(np.sort(np.concatenate([quantiles, midpoints, even_edges])), marginal.values)


def _search_edges(edges: Values, values: Values) -> Values:
    """Return `np.searchsorted(edges, values)`, several times faster for a long chain."""
    if len(values) < CHUNK_SIZE or edges[0] == edges[-1]:
        return np.searchsorted(edges, values)
    last_slot = min(len(values) // 2, MAX_LOOKUP_SIZE)

    def find_slots(x: Values) -> Values:
        scaled = x - edges[0]
        scaled *= last_slot / (edges[-1] - edges[0])
        return scaled.clip(0, last_slot, out=scaled).astype(np.intp)

    edge_slots = find_slots(edges)
    lookup = np.repeat(np.arange(len(edges) + 1, dtype=np.int16), np.diff(edge_slots, prepend=0, append=last_slot + 1))
    lookup[edge_slots] = -1  # a value in the slot of an edge can lie on either side
    bins = np.empty(len(values), np.intp)
    for start in range(0, len(values), CHUNK_SIZE):
        chunk = values[start : start + CHUNK_SIZE]
        chunk_bins = lookup.take(find_slots(chunk))
        undecided = np.flatnonzero(chunk_bins < 0)
        chunk_bins[undecided] = np.searchsorted(edges, chunk[undecided])
        bins[start : start + CHUNK_SIZE] = chunk_bins
    return bins


def _merge_bins(first: Values, second: Values, max_count: float) -> Values:
    """Return each draw's bin in two dimensions, on the finest grid that has `max_count` occupied bins at most."""
    size = 1 << BIN_BITS
    fine_bins = first * size + second
    is_occupied = np.zeros(size * size, bool)
    is_occupied[fine_bins] = True
    occupied = np.flatnonzero(is_occupied)
    rows, columns = np.divmod(occupied, size)
    lookup = np.empty(size * size, np.intp)
    while True:
        coarse_bins = (rows * size >> BIN_BITS) * size + (columns * size >> BIN_BITS)
        is_occupied = np.zeros(size * size, bool)
        is_occupied[coarse_bins] = True
        if np.count_nonzero(is_occupied) <= max_count:
            lookup[occupied] = np.searchsorted(np.flatnonzero(is_occupied), coarse_bins)
            return lookup[fine_bins]
        size = size * 3 // 4
