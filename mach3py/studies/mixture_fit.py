"""Fits a mixture of Gaussians, cut off at the bounds, to weighted draws.

By expectation-maximisation. Each component is moved until its part inside the bounds has the mean and the covariance
of its share of the draws. The density therefore need not fall at a bound, and none of it leaks across.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.stats import norm, qmc

from mach3py.packing import Array
from mach3py.parameters.mixtures import Mixture

MOST_COMPONENTS = 32
MOST_STEPS = 300
DRAWS_PER_NUMBER = 4  # effective draws for each number that describes the mixture
WIDEST = 4.0  # a component, in widths of its draws; a flat posterior would widen it for ever
FARTHEST = 2.0  # its mean from theirs, in its own widths


class MixtureFit:
    """`x` is shaped (dimension, draw), and the `weights` sum to 1. `allows` tells which such points are in bounds."""

    def __init__(self, x: Array, weights: Array, ess: float, periods: Array, allows: Callable[[Array], Array]) -> None:
        self._x, self._weights, self._ess, self._periods, self._allows = x, weights, ess, periods, allows
        self._count = 1 << max(12, math.ceil(math.log2(32 * len(x))))
        unit = norm.ppf(qmc.Sobol(len(x), seed=0).random(self._count).clip(1e-9)).T
        centre, covariance = _moments(unit, np.ones(self._count))
        self._unit = np.linalg.solve(np.linalg.cholesky(covariance), unit - centre[:, None])

    def moments(self, groups: Array) -> Mixture:
        """A component for each group of draws, with its mean and its covariance."""
        parts, on = [], self._periods > 0
        for group in np.unique(groups):
            x, weights = self._x[:, groups == group], self._weights[groups == group]
            centre, turns = x @ weights / weights.sum(), self._periods[on] / (2 * np.pi)
            centre[on] = turns * np.angle(np.exp(1j * x[on] / turns[:, None]) @ weights)
            distances = Mixture(np.zeros(1), centre[None], np.empty(0), self._periods).distances(x, 0)
            shift, covariance = _moments(distances, weights)
            parts.append((np.log(weights.sum()), centre + shift, covariance))
        logs, means, covariances = map(np.array, zip(*parts, strict=True))
        return Mixture(logs, means, covariances, self._periods)

    def best(self, start: Mixture) -> Mixture:
        """Components are split for as long as the gain in likelihood pays for them."""
        d, pooled = len(self._x), np.tensordot(np.exp(start.log_weights), start.covariances, 1)
        numbers = (d + 1) * (d + 2) / 2
        mixture, found, misses = start, list[tuple[float, Mixture]](), 0
        while misses < 2:
            k = len(mixture.means)
            mixture, level = self._refined(mixture, pooled / k ** (2 / d))
            score = self._ess * level - k * numbers  # Akaike's criterion
            misses = 0 if all(score > before for before, _ in found) else misses + 1
            found.append((score, mixture))
            more = min(max(k // 2, 1), min(MOST_COMPONENTS, int(self._ess / numbers / DRAWS_PER_NUMBER)) - k)
            if more < 1:
                break
            mixture = self._split(mixture, more)
        return max(found, key=lambda pair: pair[0])[1]

    def probes(self, mixture: Mixture) -> tuple[Array, Array]:
        """Evenly spread points of the mixture that lie in bounds, and weights that sum to the share of those."""
        found = [self._probe(mixture, k) for k in range(len(mixture.means))]
        points = [
            mean[:, None] + offsets[:, inside] for mean, (offsets, inside) in zip(mixture.means, found, strict=True)
        ]
        return np.hstack(points), np.repeat(
            np.exp(mixture.log_weights) / self._count, [part.shape[1] for part in points]
        )

    def _probe(self, mixture: Mixture, k: int) -> tuple[Array, Array]:
        offsets, on = np.linalg.cholesky(mixture.covariances[k]) @ self._unit, self._periods > 0
        reached = (abs(offsets[on]) <= self._periods[on, None] / 2).all(0)
        return offsets, reached & self._allows(mixture.means[k, :, None] + offsets)

    def _shares(self, mixture: Mixture) -> tuple[Array, Array]:
        """Of each draw's weight, by component; and each draw's log density."""
        parts = mixture.log_parts(self._x)
        shares = np.exp(parts - (top := parts.max(0)))
        return shares * (self._weights / (total := shares.sum(0))), top + np.log(total)

    def _refined(self, mixture: Mixture, usual: Array) -> tuple[Mixture, float]:
        """With its mean log density. A component of few draws keeps close to the `usual` covariance.

        The weights that come in are the components' shares of the draws.
        """
        levels, best, trust = [-np.inf], mixture, (1 + len(self._x) / 2) / self._ess * (len(mixture.means) > 1)
        for _ in range(MOST_STEPS):
            probes = [
                offsets[:, inside] for offsets, inside in map(partial(self._probe, mixture), range(len(mixture.means)))
            ]
            if (sizes := np.array([points.shape[1] for points in probes])).min() < 8 * (len(self._x) + 4):
                break
            logs = mixture.log_weights - np.log(sizes / self._count)
            mixture = mixture._replace(log_weights=logs - (outside := np.logaddexp.reduce(logs)))
            shares, logs = self._shares(mixture)
            levels.append(float(logs @ self._weights + outside))
            best = mixture if levels[-1] >= max(levels) else best
            if len(levels) > 5 and (max(levels) - max(levels[:-4])) * self._ess < 0.2:
                break
            masses, parts = shares.sum(1) + 1e-12, []
            for k, points in enumerate(probes):
                centre, covariance = _moments(mixture.distances(self._x, k), shares[k] + 1e-300)
                covariance = (masses[k] * covariance + trust * usual) / (masses[k] + trust)
                shift, covariance = _matched(mixture.covariances[k], points, centre, covariance)
                parts.append((mixture.means[k] + shift, covariance))
            means, covariances = map(np.array, zip(*parts, strict=True))
            mixture = Mixture(np.log(masses / masses.sum()), means, covariances, self._periods)
        return best, max(levels)

    def _split(self, mixture: Mixture, count: int) -> Mixture:
        """Halves the components whose draws are least Gaussian, each along the direction in which they are so."""
        shares, found = self._shares(mixture)[0] + 1e-300, []
        for k, (offsets, inside) in enumerate(map(partial(self._probe, mixture), range(len(shares)))):
            centre, covariance = _moments(distances := mixture.distances(self._x, k), shares[k])
            factor = np.linalg.cholesky(covariance + 1e-9 * mixture.covariances[k])
            z, own = (np.linalg.solve(factor, x - centre[:, None]) for x in (distances, offsets[:, inside]))
            weights = np.r_[shares[k] / shares[k].sum(), np.full(own.shape[1], -1 / own.shape[1])]
            gain, direction = _least_gaussian(np.hstack([z, own]), weights, factor)
            found.append((gain * shares[k].sum(), mixture.means[k] + centre, covariance, 0.7 * factor @ direction))
        parts = []
        for rank, k in enumerate(np.argsort([-gain for gain, *_ in found])):
            mass, (_, centre, covariance, step) = shares[k].sum(), found[k]
            if rank < count:
                parts += [(mass / 2, centre + sign * step, covariance - np.outer(step, step)) for sign in (1, -1)]
            else:
                parts.append((mass, mixture.means[k], mixture.covariances[k]))
        masses, means, covariances = map(np.array, zip(*parts, strict=True))
        return Mixture(np.log(masses), means, covariances, self._periods)


def _moments(x: Array, weights: Array) -> tuple[Array, Array]:
    centre = x @ (weights := weights / weights.sum())
    scaled = (x - centre[:, None]) * np.sqrt(weights)
    return centre, scaled @ scaled.T


def _least_gaussian(z: Array, weights: Array, factor: Array) -> tuple[float, Array]:
    """The direction in which two sets of whitened points, weighted + and -, differ most in skewness and kurtosis."""
    radial = weights * np.square(z).sum(0)
    directions = np.vstack([factor, z @ radial, np.linalg.eigh((z * radial) @ z.T)[1].T[[0, -1]]])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    cubes = (along := directions @ z) * along * along
    gains = (cubes @ weights) ** 2 / 12 + (cubes * along @ weights) ** 2 / 48
    return float(gains.max()), directions[np.argmax(gains)]


def _matched(covariance: Array, inside: Array, centre: Array, wanted: Array) -> tuple[Array, Array]:
    """A new mean and covariance for a Gaussian at 0, whose points `inside` should have this centre and covariance.

    Its logarithm gains the difference between those of two Gaussians: with the wanted moments, and with the present.
    """
    factor = np.linalg.cholesky(wanted)
    whiten, (now, spread) = np.linalg.inv(factor), _moments(inside, np.ones(inside.shape[1]))
    own, present = (np.linalg.inv(whiten @ matrix @ whiten.T) for matrix in (covariance, spread))
    slope = present @ whiten @ (centre - now) - own @ whiten @ centre
    values, vectors = np.linalg.eigh(own + np.eye(len(own)) - present)
    widths = values.clip(WIDEST**-2) ** -0.5
    offset = widths * (vectors.T @ slope)
    offset *= min(1.0, FARTHEST / (float(np.linalg.norm(offset)) + 1e-300))
    axes = factor @ vectors * widths
    return centre + axes @ offset, axes @ axes.T
