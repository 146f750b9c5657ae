"""A Gaussian in a box, and a distribution close to it that can be drawn exactly and has a known normalisation."""

import math

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import log_ndtr, ndtri_exp

from mach3py.packing import Array, Reals


class BoxedGaussian:
    """Each coordinate is drawn given the earlier ones, and inside its own bounds: the GHK simulator.

    Rejection would not do, since a hundred parameters that each lie at a bound leave no draw inside.
    """

    def __init__(self, centre: Reals, factor: Array, lower: Reals, upper: Reals) -> None:
        self.centre, self._factor, self._lower, self._upper = centre, factor, lower, upper
        self._inverse = solve_triangular(factor, np.eye(len(centre)))
        self.precision = self._inverse @ self._inverse.T
        self.log_volume = float(np.log(np.diag(factor) * math.sqrt(2 * math.pi)).sum())
        self._bounded = np.flatnonzero(np.isfinite(lower) | np.isfinite(upper))

    def draw(self, rng: np.random.Generator, n: int) -> Array:
        z = np.asfortranarray(rng.standard_normal((n, len(self.centre))))
        for i in self._bounded:
            mean, width = self.centre[i] + z[:, :i] @ self._factor[:i, i], self._factor[i, i]
            low, high = (self._lower[i] - mean) / width, (self._upper[i] - mean) / width
            if len(again := np.flatnonzero((z[:, i] < low) | (z[:, i] > high))):
                sign, below, mass = _tail(low[again], high[again])
                z[again, i] = sign * ndtri_exp(np.logaddexp(below, mass + np.log(rng.random(len(again)))))
        return np.clip(self.centre + z @ self._factor, self._lower, self._upper)

    def logs(self, x: Array) -> tuple[Reals, Reals]:
        """ln of the Gaussian, 0 at its centre; and the normalised log density of `draw`."""
        z, on = (x - self.centre) @ self._inverse, self._bounded
        low, high = (z[:, on] + (end[on] - x[:, on]) / np.diag(self._factor)[on] for end in (self._lower, self._upper))
        masses, near = np.zeros_like(low), (low > -7) | (high < 7)
        masses[near] = _tail(low[near], high[near])[2]
        shape = -np.square(z).sum(1) / 2
        return shape, shape - self.log_volume - masses.sum(1)


def _tail(low: Reals, high: Reals) -> tuple[Reals, Reals, Reals]:
    """The sign that mirrors an interval into the lower tail, where Φ is precise; then ln Φ below it and inside it."""
    sign = np.where(low > -high, -1.0, 1.0)
    below, above = log_ndtr(np.minimum(sign * low, sign * high)), log_ndtr(np.maximum(sign * low, sign * high))
    return sign, below, above + np.log(-np.expm1(np.minimum(below - above, -1e-300)))
