"""The draws of one quantity: moments and quantiles, on a line or on a circle."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mach3py.results.weights import Estimate, Values, Weights


class Domain(NamedTuple):
    """Where a quantity can lie."""

    lower: float = -math.inf
    upper: float = math.inf
    periodic: bool = False
    gap: float = 0.0  # if positive, the values in (−gap, gap) are excluded

    @property
    def period(self) -> float:
        return self.upper - self.lower

    def wrap(self, values: Values | float, lower: float | None = None) -> Values:
        """On a circle, into the turn that begins at `lower`."""
        lower = self.lower if lower is None else lower
        return np.asarray(values - self.period * np.floor((values - lower) / self.period) if self.periodic else values)

    def intersect(self, other: "Domain") -> "Domain":
        """Return this domain within the bounds of `other`. A gap that only one side is left of becomes a bound."""
        lower = max(self.lower, other.lower)
        upper = min(self.upper, other.upper)
        if self.gap and lower > -self.gap:
            return Domain(max(lower, self.gap), upper)
        if self.gap and upper < self.gap:
            return Domain(lower, min(upper, -self.gap))
        return self._replace(lower=lower, upper=upper)

    def subtract(self, first: Values | float, second: Values | float) -> Values:
        """Return `first` − `second`; on a circle, the short way round."""
        return self.wrap(first - second, -self.period / 2)


def compute_scale(quantiles: Values) -> float:
    """Return half the length that holds the densest 68%, from quantiles at evenly spaced probabilities."""
    lengths = np.sort(np.diff(quantiles))
    return float(lengths[: round(0.68 * len(lengths))].sum() / 2)


class Marginal:
    """On a circle the mean is the circular one, and widths and quantiles are measured from it the short way round."""

    def __init__(
        self, name: str, values: Values, weights: Weights, domain: Domain, free: bool, is_log_flat: bool = False
    ) -> None:
        """If it is `free` and yet constant, the chain is stuck or too short, and the value is not `exact`."""
        self.name, self.weights, self.domain = name, weights, domain
        self.is_log_flat = is_log_flat
        low, high = values.min(), values.max()
        self.constant = bool(low == high)
        self.exact = self.constant and not free
        self.values = values if domain.lower <= low and high < domain.upper else domain.wrap(values)

    @cached_property
    def mean(self) -> Estimate:
        if self.constant:
            return Estimate(float(self.values[0]), 0.0 if self.exact else math.nan)
        return Estimate(self._centre, self.weights.error(self._pull_on_mean()))

    @cached_property
    def sd(self) -> Estimate:
        squares = np.square(deviations := self._unwrapped - self._centre)
        if self.constant or not (sd := math.sqrt(self.weights.mean(squares))):
            return Estimate(0.0, 0.0 if self.exact else math.nan)
        if self.domain.periodic:
            squares -= 2 * self.weights.mean(deviations) * self._pull_on_mean()
        return Estimate(sd, self.weights.error(squares) / (2 * sd))

    @cached_property
    def ess(self) -> float:
        """The least effective number of draws behind the centre, the tails and the width."""
        sides = [self.weights.effective(self._unwrapped <= edge) for edge in self.quantiles([0.05, 0.5, 0.95])]
        squares = self._unwrapped - self._centre
        width = self.weights.effective(np.square(squares, out=squares))
        return float(np.nan_to_num(np.fmin.reduce([*sides, width]), nan=1.0))

    @cached_property
    def scale(self) -> float:
        """Half the length that holds the densest 68%: the width of the peaks, however far apart they are."""
        return compute_scale(self.quantiles(np.linspace(0, 1, 26)))

    @cached_property
    def atoms(self) -> tuple[Values, Values] | None:
        """If a few values hold much of the probability: those values and their probabilities, the likeliest first."""
        if np.count_nonzero(np.diff(points := self.quantiles(np.linspace(0, 1, 101))) == 0) < 50:
            return None
        masses = np.array([self.weights.mean(self._unwrapped == point) for point in np.unique(points)])
        order = np.argsort(-masses)
        return self.domain.wrap(np.unique(points)[order]), masses[order]

    def deviations(self) -> Values:
        """Of each draw from the mean; on a circle, from the mean of the turn about the circular one."""
        return np.zeros(len(self.values)) if self.constant else self._unwrapped - self.weights.mean(self._unwrapped)

    def quantiles(self, probabilities: Values | list[float]) -> Values:
        """On a circle they increase through the turn about the mean, and so can lie outside the domain."""
        wanted, last = np.asarray(probabilities) - 1e-11, len(self.values) - 1
        if self.weights.shares is None:
            return self._sorted[(np.ceil(wanted * (last + 1)).astype(int) - 1).clip(0, last)]
        order, ends = self._ranks
        return self._unwrapped[order[np.searchsorted(ends, wanted).clip(0, last)]]

    def quantile(self, probability: float) -> Estimate:
        value = self.quantiles([probability])[0]
        below = self._unwrapped <= value
        if self.domain.periodic:  # where the circle is cut moves with the mean, and takes draws from end to end
            near_cut = self.weights.mean(abs(self._unwrapped - self._centre) > 0.475 * self.domain.period)
            below = below - near_cut / (0.05 * self.domain.period) * self._pull_on_mean()
        error = self.weights.error(below)
        low, high = self.quantiles([probability - 2 * error, probability + 2 * error])
        return Estimate(float(self.domain.wrap(value)), float(high - low) / 4)

    @cached_property
    def _resultant(self) -> complex:
        angles = (self.values * (2 * np.pi / self.domain.period)).astype(np.float32)  # ample, and several times faster
        return complex(*(self.weights.mean(function(angles).astype(float)) for function in (np.cos, np.sin)))

    @cached_property
    def _centre(self) -> float:
        if not self.domain.periodic:
            return self.weights.mean(self.values)
        return float(self.domain.wrap(float(np.angle(self._resultant)) * self.domain.period / (2 * np.pi)))

    def _pull_on_mean(self) -> Values:
        """How far each draw moves the mean, to first order."""
        if not self.domain.periodic:
            return self.values - self._centre
        unit = self.domain.period / (2 * np.pi)
        return np.sin((self.values - self._centre) / unit, dtype="f") * np.float64(
            unit / max(abs(self._resultant), 1e-12)
        )

    @cached_property
    def _unwrapped(self) -> Values:
        return (
            self.domain.wrap(self.values, self._centre - self.domain.period / 2)
            if self.domain.periodic
            else self.values
        )

    @cached_property
    def _sorted(self) -> Values:
        return np.sort(self._unwrapped)

    @cached_property
    def _ranks(self) -> tuple[Values, Values]:
        """The draws in increasing order, and the weight up to each.

        Sorting is four times as fast as argsort, so each draw's index takes the place of its least significant bits.
        """
        assert self.weights.shares is not None
        keys, mask = self._unwrapped - self._centre, (1 << len(self.values).bit_length()) - 1
        order = keys.view(np.int64)
        order &= ~mask
        order |= np.arange(len(keys))
        keys.sort()
        order &= mask
        ends = self.weights.shares.take(order)
        return order, np.cumsum(ends, out=ends)
