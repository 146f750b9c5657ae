"""Covariances and correlations, in memory that grows with the matrix and not with the chain."""

import math
from itertools import count, product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mach3py.results.weights import Values

if TYPE_CHECKING:
    from mach3py.results.chain import Chain

PANEL = 1 << 25  # numbers that are held at once, twice over
TILE = 128  # rows of a matrix that are worked on at once
BATCHES = 20


class Covariance(NamedTuple):
    """Matrices in the order of `names`. Quantities that never change have no correlations, and are named in `constant`.

    Errors come from the scatter between 20 stretches of the chain. A periodic quantity is measured from its mean.
    """

    names: list[str]
    covariance: Values
    correlation: Values
    covariance_error: Values
    correlation_error: Values
    constant: list[str]


def covariance(chain: "Chain", names: list[str], errors: bool = True) -> Covariance:
    """Without `errors`, which take most of the time, they are 0."""
    averages = chain.averages
    shares = np.full(averages.size, 1 / averages.size) if averages.shares is None else averages.shares
    rows = np.append(averages.cuts(BATCHES)[0][:-1], averages.size)
    stretches, step = list(map(slice, rows, rows[1:])), max(PANEL // averages.size, 1)
    stretch_shares = np.array([shares[part].sum() for part in stretches])
    widths = np.zeros(len(names))

    def panel(part: slice) -> tuple[Values, Values]:
        """Standardised draws times the root of their weights, and their share of the variance in each stretch."""
        scaled = np.empty((len(names[part]), averages.size))
        for row, name in zip(scaled, names[part], strict=True):
            row[:] = chain.marginal(name).deviations() * np.sqrt(shares)
        widths[part] = np.sqrt(np.einsum("ij,ij->i", scaled, scaled))
        scaled /= np.where(widths[part], widths[part], 1)[:, None]
        return scaled, np.array([np.square(scaled[:, stretch]).sum(1) for stretch in stretches])

    correlation, scatter, own_scatter = np.zeros((3, len(names), len(names)))
    for start in range(0, len(names), step):
        left, left_shares = panel(first := slice(start, start + step))
        for second in (slice(other, other + step) for other in range(start, len(names), step)):
            right, right_shares = (left, left_shares) if second == first else panel(second)
            rho = correlation[first, second] = left @ right.T
            for k, tile in product(range(BATCHES * errors), map(slice, range(0, len(left), TILE), count(TILE, TILE))):
                own = left[tile, stretches[k]] @ right[:, stretches[k]].T
                scatter[first, second][tile] += np.square(own - stretch_shares[k] * rho[tile])
                own -= rho[tile] * np.add.outer(left_shares[k, tile] / 2, right_shares[k] / 2)
                own_scatter[first, second][tile] += np.square(own)
            for matrix in correlation, scatter, own_scatter:
                matrix[second, first] = matrix[first, second].T
    for matrix in scatter, own_scatter:
        np.sqrt(matrix, out=matrix)
        matrix *= math.sqrt(BATCHES / (BATCHES - 1))
    np.fill_diagonal(correlation, 1)
    np.fill_diagonal(own_scatter, 0)
    scatter *= (scales := np.outer(widths, widths))
    scales *= correlation
    kept = np.flatnonzero(widths)
    matrices = (m if widths.all() else m[np.ix_(kept, kept)] for m in (scales, correlation, scatter, own_scatter))
    return Covariance._make([[names[i] for i in kept], *matrices, [names[i] for i in np.flatnonzero(widths == 0)]])
