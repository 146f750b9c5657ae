"""The coordinate in which a quantity's density is fitted: the quantity itself, or a logarithm of it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mach3py.results.marginal import Domain, Marginal
from mach3py.results.weights import Values

PROBED_PROBABILITIES = np.array([0.005, 0.03, 0.3, 0.9])
MAX_INNER_RATIO = 35  # of the distances from a bound at 30% and at 3%: 10 for a flat density, 100 for 1/√x
MAX_OUTER_RATIO = 20  # at 90% and at 30%: 6.5 for an exponential
KNEE_FRACTION = 0.01  # of the least distance from the origin that the domain allows


@dataclass(frozen=True)
class Axis:
    """Maps x to asinh((x − origin) / knee), or to x − origin if `knee` is None. A gap around 0 is closed."""

    domain: Domain
    origin: float
    knee: float | None = None

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The coordinates of the ends of the domain."""
        lower, upper = self.to_coordinates(np.array([self.domain.lower, self.domain.upper]))
        return float(lower), float(upper)

    def to_coordinates(self, values: Values) -> Values:
        coordinates = self._compress(values - self.origin)
        if self.domain.gap:
            return np.copysign(np.maximum(abs(coordinates) - self._compress(self.domain.gap), 0), coordinates)
        return coordinates

    def to_values(self, coordinates: Values) -> Values:
        """The inverse of `to_coordinates`, which returns the ends of the domain exactly."""
        lower, upper = self.bounds
        offsets = coordinates + np.copysign(self._compress(self.domain.gap), coordinates)
        values = self.origin + (offsets if self.knee is None else self.knee * np.sinh(offsets))
        values = np.where(coordinates <= lower, self.domain.lower, values)
        return np.where(coordinates >= upper, self.domain.upper, values)

    def to_nodes(self, coordinates: Values) -> Values:
        """Return the increasing values of a grid's `coordinates`, with nodes on both sides of each end of the gap."""
        values = self.to_values(coordinates)
        if self.domain.gap:
            ends = np.array([-self.domain.gap, self.domain.gap])
            values = np.concatenate([values, ends, np.nextafter(ends, 0)])
        return np.unique(values)

    def compute_jacobian(self, values: Values) -> Values:
        """Return d coordinate / dx, which turns a density of the coordinate into one of x."""
        slopes = 1.0 if self.knee is None else 1 / np.hypot(self.knee, values - self.origin)
        return slopes * (abs(values) >= self.domain.gap)

    def _compress(self, offsets: Values | float) -> Values:
        return np.asarray(offsets) if self.knee is None else np.arcsinh(offsets / self.knee)


def choose_axis(marginal: Marginal) -> Axis:
    """Return a logarithmic axis if the prior is log-flat, or if the draws span decades from 0 or from a bound."""
    domain = marginal.domain
    if domain.periodic:
        return Axis(domain, domain.lower)
    least, median, greatest = marginal.quantiles([0, 0.5, 1]).tolist()
    if domain.gap and least < 0 < greatest:
        return Axis(domain, 0.0, KNEE_FRACTION * domain.gap if marginal.is_log_flat else None)
    if domain.gap:  # the draws have one sign, so the gap is a bound
        domain = domain.intersect(Domain(lower=0) if least > 0 else Domain(upper=0))
    origins = [0.0] if least >= 0 or greatest <= 0 else []
    origins += [bound for bound in (domain.lower, domain.upper) if math.isfinite(bound)]
    for origin in origins:
        is_above = median > origin
        quantiles = marginal.quantiles(PROBED_PROBABILITIES if is_above else 1 - PROBED_PROBABILITIES)
        nearest, near, middle, far = abs(quantiles - origin).tolist()
        spans_decades = middle > MAX_INNER_RATIO * near or far > MAX_OUTER_RATIO * middle
        if nearest > 0 and (spans_decades or marginal.is_log_flat):
            clearance = domain.lower - origin if is_above else origin - domain.upper
            return Axis(domain, origin, KNEE_FRACTION * clearance if clearance > 0 else nearest)
    return Axis(domain, median)
