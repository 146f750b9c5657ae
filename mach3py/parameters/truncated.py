"""A correlated Gaussian inside a box: exact independent draws, and the probability of the box.

By minimax tilting (Botev, J. R. Stat. Soc. B 79 (2017) 125), which stays efficient where hardly any plain draw would
fall inside.
"""

import math

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from mach3py.packing import Array

NEGLIGIBLE = 1e-6  # a bound that cuts off less than this is left to plain rejection
LOG_ROOT_TAU = math.log(2 * math.pi) / 2


def log_between(low: Array, high: Array) -> Array:
    """ln P(low < z < high) for a unit Gaussian, accurate in both tails."""
    near, far = log_ndtr(np.minimum(high, -low)), log_ndtr(np.minimum(low, -high))
    with np.errstate(divide="ignore"):
        return near + np.log(-np.expm1(far - near))


def draw_between(low: Array, high: Array, uniform: Array) -> Array:
    """Unit Gaussian draws inside the limits, from uniform ones."""
    sign = np.where(low > -high, -1, 1)  # work in the lower tail, where the distribution function is accurate
    with np.errstate(divide="ignore"):
        below = np.logaddexp(log_ndtr(np.minimum(low, -high)), np.log(uniform) + log_between(low, high))
    return np.clip(sign * ndtri_exp(np.minimum(below, -1e-300)), low, high)


class TruncatedGaussian:
    """Zero mean, this covariance, and these limits."""

    def __init__(self, covariance: Array, lower: Array, upper: Array) -> None:
        width = np.sqrt(np.diag(covariance))
        masses = log_between(lower / width, upper / width)
        self._order, self._lower, self._upper = np.argsort(masses, kind="stable"), lower, upper
        self._factor = np.linalg.cholesky(covariance[np.ix_(self._order, self._order)])
        self.bounded = n = int(np.count_nonzero(masses < -NEGLIGIBLE))
        diagonal = np.diag(self._factor)[:n]
        self._coupling = self._factor[:n, :n] / diagonal[:, None] - np.eye(n)
        self._low, self._high = (ends[self._order[:n]] / diagonal for ends in (lower, upper))
        self._tilt, self.log_ceiling = self._saddle()

    def propose(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Draws shaped (dimension, count), and their log weights, which never exceed `log_ceiling`.

        The mean of the weights is the probability of the box.
        """
        z, logs = np.empty((len(self._order), count)), np.zeros(count)
        for k, tilt in enumerate(self._tilt):
            shift = self._coupling[k, :k] @ z[:k] + tilt
            low, high = self._low[k] - shift, self._high[k] - shift
            z[k] = tilt + draw_between(low, high, rng.random(count))
            logs += log_between(low, high) + tilt * (tilt / 2 - z[k])
        z[self.bounded :] = rng.standard_normal((len(z) - self.bounded, count))
        x = (self._factor @ z)[np.argsort(self._order)]
        inside = np.clip(x, self._lower[:, None], self._upper[:, None])
        return inside, np.where((inside == x)[self._order[self.bounded :]].all(0), logs, -np.inf)

    def _saddle(self) -> tuple[Array, float]:
        """The tilt whose largest weight is least, and that weight's logarithm; by damped Newton steps."""
        point, eye = np.zeros(2 * self.bounded), np.eye(self.bounded)
        value, slope, bend = self._log_weight(point)
        for _ in range(200):
            if (size := np.linalg.norm(slope)) < 1e-8:
                break
            bent = bend[:, None] * self._coupling
            hessian = np.block([[self._coupling.T @ bent, bent.T - eye], [bent - eye, np.diag(1 + bend)]])
            step = np.linalg.solve(hessian, slope)
            while not np.linalg.norm((found := self._log_weight(point - step))[1]) < size and abs(step).max() > 1e-12:
                step /= 2
            point, (value, slope, bend) = point - step, found
        return point[self.bounded :], value

    def _log_weight(self, point: Array) -> tuple[float, Array, Array]:
        """At a draw and a tilt, end to end: the value, its gradient, and each factor's second derivative."""
        z, tilt = np.split(point, 2)
        low, high = (ends - self._coupling @ z - tilt for ends in (self._low, self._high))
        logs = log_between(low, high)
        at_low, at_high = (np.exp(-(end**2) / 2 - LOG_ROOT_TAU - logs) for end in (low, high))
        pull = at_low - at_high
        bend = np.nan_to_num(low) * at_low - np.nan_to_num(high) * at_high - pull**2
        slope = np.concatenate([self._coupling.T @ pull - tilt, tilt - z + pull])
        return float(logs.sum() + tilt @ (tilt / 2 - z)), slope, bend
