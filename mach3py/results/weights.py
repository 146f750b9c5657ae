"""Weighted averages over a chain, and their Monte Carlo errors.

A chain is taken as a path that stays at each draw for as long as its weight. Batches are equal stretches of that path,
so a weighted chain and one with its rows repeated give the same numbers, errors included.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mach3py.results.autocorrelation import ess_of_mean

Values = NDArray[Any]

BATCHES = 4096


class Estimate(NamedTuple):
    """A number, and its Monte Carlo standard error."""

    value: float
    error: float

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        """As 0.5512(13): the error of the last digits is in brackets."""
        if not 0 < self.error < math.inf:
            return f"{self.value:.6g}"
        size = math.floor(math.log10(max(abs(self.value), self.error)))
        exponent = 0 if size < 5 and (size >= -2 or self.error > 2.5e-4) else size
        error = max(self.error / 10.0**exponent, 1e-9)
        decimals = max(math.ceil(math.log10(2.5 / error)), 0)
        digits = f"{self.value / 10.0**exponent:z.{decimals}f}({max(round(error * 10**decimals), 1)})"
        return f"{digits}e{exponent}" if exponent else digits


class Weights:
    """The positive weights of `size` draws, in the chain's order. `shares` sum to 1, or are None if all are equal."""

    def __init__(self, size: int, weights: Values | None = None) -> None:
        self.size, self.shares = size, None if weights is None else weights / weights.sum()

    def mean(self, values: Values) -> float:
        return float(values.mean() if self.shares is None else self.shares @ values)

    def error(self, values: Values) -> float:
        """The standard error of the mean of these values, with their autocorrelation."""
        return self.estimate(values).error

    def estimate(self, values: Values) -> Estimate:
        """The mean of these values, and its error."""
        rows, before, starts, which = self._batches
        terms = values if self.shares is None else values * self.shares
        sums = np.add.reduceat(terms, starts, dtype=np.int32 if terms.dtype == bool else float)
        sums = sums / (self.size if self.shares is None else 1)
        means = np.diff((np.cumsum(sums) - sums)[which] + before * values[rows]) * BATCHES
        total = float(sums.sum())
        variance = (means - total) @ (means - total) / BATCHES
        is_constant = math.sqrt(variance) <= 1e-9 * abs(means).max()
        return Estimate(total, 0.0 if is_constant else math.sqrt(variance / ess_of_mean(means.reshape(4, -1))))

    def effective(self, values: Values) -> float:
        """How many independent draws would give the mean of these values as well; NaN for a constant."""
        mean, error = self.estimate(values)
        square = (
            mean
            if values.dtype == bool
            else values @ values / self.size
            if self.shares is None
            else self.mean(values * values)
        )
        return float(square - mean * mean) / error**2 if error else math.nan

    def cuts(self, parts: int) -> tuple[Values, Values]:
        """Where equal stretches begin and end: the draws that the cuts fall in, and their weight before the cut."""
        times = np.linspace(0, 1, parts + 1)
        if self.shares is None:
            rows = np.minimum((times * self.size).astype(int), self.size - 1)
            return rows, times - rows / self.size
        rows = np.minimum(np.searchsorted(self._ends, times), self.size - 1)
        rows[-1] = self.size - 1  # rounding must not lose or magnify draws of tiny weight
        before = np.clip(times - (self._ends[rows] - self.shares[rows]), 0, self.shares[rows])
        return rows, np.append(before[:-1], self.shares[-1])

    def histograms(self, cells: Values, count: int, parts: int) -> Values:
        """The weight in each of `count` cells, shaped (stretch, cell)."""
        rows, before = self.cuts(parts)
        found = np.empty((parts, count))
        for i, part in enumerate(map(slice, rows, rows[1:])):
            found[i] = np.bincount(cells[part], None if self.shares is None else self.shares[part], count)
        found /= self.size if self.shares is None else 1
        found[np.arange(parts), cells[rows[:-1]]] -= before[:-1]
        found[np.arange(parts), cells[rows[1:]]] += before[1:]
        return found

    @cached_property
    def _ends(self) -> Values:
        assert self.shares is not None
        return np.cumsum(self.shares)

    @cached_property
    def _batches(self) -> tuple[Values, Values, Values, Values]:
        rows, before = self.cuts(BATCHES)
        return rows, before, *np.unique(rows, return_inverse=True)
