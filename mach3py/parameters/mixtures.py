"""A mixture of correlated Gaussians, which is how a posterior of any shape becomes a prior."""

import math
from typing import NamedTuple

import numpy as np

from mach3py.arrays import Array


class Mixture(NamedTuple):
    """On a circle, each component reaches half way round from its mean, and no farther."""

    log_weights: Array  # (component,)
    means: Array  # (component, dimension)
    covariances: Array
    periods: Array  # 0 for a dimension that is no circle

    @property
    def log_heights(self) -> Array:
        """Of each component's peak."""
        return self.log_weights - np.linalg.slogdet(2 * math.pi * self.covariances)[1] / 2

    def distances(self, x: Array, k: int) -> Array:
        """From the k-th mean, the short way round, for points shaped (dimension, n)."""
        distance, on = x - self.means[k, :, None], self.periods > 0
        distance[on] -= self.periods[on, None] * np.rint(distance[on] / self.periods[on, None])
        return distance

    def log_parts(self, x: Array) -> Array:
        """What each component adds to the density, shaped (component, n)."""
        whitening = np.linalg.inv(np.linalg.cholesky(self.covariances))
        squares = [np.square(matrix @ self.distances(x, k)).sum(0) for k, matrix in enumerate(whitening)]
        return self.log_heights[:, None] - np.array(squares) / 2

    def log_density(self, x: Array) -> Array:
        return np.logaddexp.reduce(self.log_parts(x))

    def draw(self, rng: np.random.Generator, n: int) -> tuple[Array, Array, Array]:
        """Points that know no bounds, their components, and whether each is within its component's reach."""
        shares = np.exp(self.log_weights - self.log_weights.max())
        labels, x = rng.choice(len(shares), n, p=shares / shares.sum()), rng.standard_normal((len(self.periods), n))
        for k, factor in enumerate(np.linalg.cholesky(self.covariances)):
            x[:, labels == k] = factor @ x[:, labels == k]
        reached = (abs(x) <= np.where(self.periods, self.periods / 2, np.inf)[:, None]).all(0)
        return x + self.means[labels].T, labels, np.asarray(reached)

    def given(self, held: Array, values: Array) -> "Mixture":
        """The same density as a function of the other dimensions, with those marked `held` at these values."""
        own, across, rest = (self.covariances[:, a][:, :, b] for a, b in ((held, held), (held, ~held), (~held, ~held)))
        part = Mixture(self.log_weights, self.means[:, held], own, self.periods[held])
        slopes = np.linalg.solve(own, across).mT
        shifts = np.array([slope @ part.distances(values[:, None], k)[:, 0] for k, slope in enumerate(slopes)])
        weights = part.log_parts(values[:, None])[:, 0]
        return Mixture(weights, self.means[:, ~held] + shifts, rest - slopes @ across, self.periods[~held])

    def precision(self, x: Array) -> Array:
        """That of the components, by their shares at one point."""
        parts = self.log_parts(x[:, None])[:, 0]
        return np.tensordot(np.exp(parts - np.logaddexp.reduce(parts)), np.linalg.inv(self.covariances), 1)

    def sensitivity(self, x: Array, weights: Array) -> float:
        """The variance of the log density, averaged over weighted points, if the mixture were fitted to one draw.

        To first order, with each component's weight, mean and covariance taken as measured apart from the others'.
        The moments of two halves of the points are multiplied, so that their own noise adds nothing.
        """
        parts, own = self.log_parts(x), np.exp(self.log_weights - np.logaddexp.reduce(self.log_weights))
        shares, total = np.exp(parts - np.logaddexp.reduce(parts)) * weights / weights.sum(), -1.0
        for k, factor in enumerate(np.linalg.cholesky(self.covariances)):
            z, scores = np.linalg.solve(factor, self.distances(x, k)), []
            for half in slice(0, None, 2), slice(1, None, 2):
                w, y = 2 * shares[k, half], z[:, half]
                scores.append(np.r_[y @ w, ((y * w) @ y.T - w.sum() * np.eye(len(y))).ravel() / math.sqrt(2)])
            total += (shares[k].sum() ** 2 + max(scores[0] @ scores[1], 0)) / own[k]
        return max(total, 0.0)
