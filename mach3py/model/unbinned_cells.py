"""A run's live range in small cells, from which replicas of its events are drawn and compared with the data."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import kl_div

from mach3py.model.runs import Columns
from mach3py.packing import Array


class Grid(NamedTuple):
    columns: Columns
    weights: Array


class Cells:
    """`widths` is shaped (variable, cell), in the order of `observed`. `masses` are the rate's integrals over cells."""

    def __init__(self, grid: Grid, widths: Array, observed: Columns) -> None:
        self.grid, self._widths, self._observed = grid, widths, {name: np.sort(x) for name, x in observed.items()}
        self._size = len(next(iter(observed.values())))
        self._slices = [  # along each variable: the distinct upper edges, and which of them each cell has
            np.unique(grid.columns[name] + width / 2, return_inverse=True)
            for name, width in zip(observed, widths, strict=True)
        ]

    def events(self, masses: Array, rng: np.random.Generator, size: int | None) -> Columns:
        """That many, or a Poisson number."""
        n, below = rng.poisson(masses.sum()) if size is None else size, np.cumsum(masses)
        cells = np.searchsorted(below, rng.random(n) * below[-1], "right")
        offsets = self._widths[:, cells] * (rng.random((len(self._widths), n)) - 0.5)
        return {name: self.grid.columns[name][cells] + x for name, x in zip(self._observed, offsets, strict=True)}

    def deviances(self, masses: Array, rng: np.random.Generator, extended: bool) -> tuple[float, float]:
        """Poisson χ² of the data and of a replica, summed over the variables.

        Each variable has 2 n^0.4 bins, of equal shares of the n expected events. The bins follow from the parameters
        alone, so data and replica are treated alike, however few their events.
        """
        total = masses.sum() if extended else self._size
        shares, found = masses / (masses.sum() or 1), np.zeros(2)
        replica = rng.multinomial(rng.poisson(total) if extended else self._size, shares)
        levels = np.linspace(0, 1, max(math.ceil(2 * total**0.4), 1) + 1)[1:-1]
        for values, (edges, slices) in zip(self._observed.values(), self._slices, strict=True):
            expected, drawn = np.bincount(slices, shares), np.bincount(slices, replica)
            firsts = np.unique(np.r_[0, np.searchsorted(expected.cumsum(), levels) + 1].clip(max=len(edges) - 1))
            counts = np.diff(np.r_[0, np.searchsorted(values, edges[firsts[1:] - 1], "right"), len(values)])
            both = np.array([counts, np.add.reduceat(drawn, firsts)])
            found += 2 * kl_div(both, total * np.add.reduceat(expected, firsts)).sum(1)
        return float(found[0]), float(found[1])
