"""A mixture of Student's t distributions, and its fit to weighted points."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from mach3py.packing import Array, Ints, Reals
from mach3py.samplers.warmup import factor_of

DEFENSIVE_WEIGHT = 0.05  # of the last component, which is never fitted
UNIFORM_WEIGHT = 0.05  # is divided equally among the other components, so that each gets draws


class StudentMixture(NamedTuple):
    """The last component covers the prior, so that importance weights stay bounded where the others do not reach.

    Attributes
    ----------
    weights : shape (component,)
    centres : shape (component, coordinate)
    factors : shape (component, coordinate, coordinate)
        Upper triangular; Fᵀ F is a component's scale matrix.
    periods : shape (coordinate,)
        0 unless the coordinate is periodic. A component is then truncated half a period from its centre.
    """

    weights: Reals
    centres: Array
    factors: Array
    periods: Reals

    @classmethod
    def from_components(cls, weights: Reals, centres: Array, factors: Array, periods: Reals) -> Self:
        """Build a mixture from unnormalized `weights`, which omit the last component."""
        weights = (1 - UNIFORM_WEIGHT) * weights / weights.sum() + UNIFORM_WEIGHT / len(weights)
        return cls(np.append((1 - DEFENSIVE_WEIGHT) * weights, DEFENSIVE_WEIGHT), centres, factors, periods)

    @property
    def degrees_of_freedom(self) -> int:
        """Grows with the dimension, since heavy tails waste most draws in many dimensions."""
        return max(5, round(0.6 * self.centres.shape[1]))

    def draw_offsets(self, rng: np.random.Generator, count: int) -> tuple[Ints, Array]:
        """Return the component of each of `count` draws, and the draw's offset from that component's centre."""
        components = rng.choice(len(self.weights), count, p=self.weights)
        whitened = rng.standard_normal((count, self.centres.shape[1]))
        whitened *= np.sqrt(self.degrees_of_freedom / rng.chisquare(self.degrees_of_freedom, (count, 1)))
        return components, np.einsum("ni,nij->nj", whitened, self.factors[components])

    def is_truncated(self, offsets: Array) -> Array:
        """Return which `offsets` exceed half a period. Such draws have zero importance weight."""
        return np.asarray(((self.periods > 0) & (abs(offsets) > self.periods / 2)).any(1))

    def compute_offsets(self, points: Array, component: int | Ints) -> Array:
        """Return `points` minus the centre of `component`, with periodic coordinates within half a period."""
        offsets = points - self.centres[component]
        for index in np.flatnonzero(self.periods):
            offsets[:, index] -= self.periods[index] * np.rint(offsets[:, index] / self.periods[index])
        return offsets

    def compute_log_density(self, points: Array) -> Reals:
        total = np.full(len(points), -np.inf)
        for term in self._iterate_log_terms(points):
            total = np.logaddexp(total, term)
        return total

    def compute_responsibilities(self, points: Array, log_factors: Array | float = 0.0) -> Array:
        """Return the probability of each component at each point, shaped (component, point).

        `log_factors`, of the same shape, are the log likelihoods of whatever else is known about the points.
        """
        terms = np.array(list(self._iterate_log_terms(points))) + log_factors
        terms = np.exp(terms - terms.max(0))
        return terms / terms.sum(0)

    def fit_step(self, points: Array, weights: Reals, log_factors: Array | float = 0.0) -> "StudentMixture":
        """Apply one step of expectation-maximization. A component with few points keeps its centre and shape."""
        dimension = points.shape[1]
        component_weights = (weights * self.compute_responsibilities(points, log_factors))[:-1] + 1e-100
        centres = self.centres.copy()
        factors = self.factors.copy()
        total_count = 1 / (weights @ weights)
        for component, point_weights in enumerate(component_weights):
            mass = point_weights.sum()
            effective_count = min(mass**2 / (point_weights @ point_weights), 10 * mass * total_count)
            step_size = effective_count / (effective_count + dimension + 2)
            if step_size < 0.01:
                continue
            offsets = self.compute_offsets(points, component)
            mean = point_weights @ offsets / mass
            offsets -= mean
            covariance = offsets.T * (point_weights / mass) @ offsets * (1 - 1 / self.degrees_of_freedom)
            previous = factors[component].T @ factors[component]
            factors[component] = factor_of(step_size * covariance + (1 - step_size) * previous)
            centres[component] += step_size * mean
        return StudentMixture.from_components(component_weights.sum(1), centres, factors, self.periods)

    def split_components(self, rng: np.random.Generator, min_weight: float) -> "StudentMixture":
        """Replace each component whose weight exceeds `min_weight` by two, to follow a curved or skewed density."""
        selected = np.flatnonzero(self.weights[:-1] > min_weight)
        directions = rng.standard_normal((len(selected), self.centres.shape[1]))
        directions /= np.linalg.norm(directions, axis=1)[:, None]
        steps = np.einsum("ki,kij->kj", directions, self.factors[selected])
        weights = self.weights.copy()
        centres = self.centres.copy()
        weights[selected] /= 2
        centres[selected] -= steps / 2
        return StudentMixture(
            np.concatenate([weights[selected], weights]),
            np.concatenate([centres[selected] + steps, centres]),
            np.concatenate([self.factors[selected], self.factors]),
            self.periods,
        )

    def _iterate_log_terms(self, points: Array) -> Iterator[Reals]:
        """Yield, for each component, the logarithm of its weight times its density."""
        dimension = points.shape[1]
        freedom = self.degrees_of_freedom
        constant = math.lgamma((freedom + dimension) / 2) - math.lgamma(freedom / 2)
        constant -= dimension / 2 * math.log(freedom * math.pi)
        log_peaks = constant + np.log(self.weights) - np.log(np.diagonal(self.factors, 0, 1, 2)).sum(1)
        for component, inverse in enumerate(np.linalg.inv(self.factors)):
            whitened = self.compute_offsets(points, component) @ inverse
            squared_distances = np.einsum("ni,ni->n", whitened, whitened)
            yield log_peaks[component] - (freedom + dimension) / 2 * np.log1p(squared_distances / freedom)
