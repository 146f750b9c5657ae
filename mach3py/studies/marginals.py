"""The marginal Δχ²: at each point of a grid, the likelihood averaged over throws of all other parameters.

Throws from the prior itself nearly all miss what a near detector allows. These are aimed at each region's minimum
and weighted back to the prior, which estimates the same average.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from mach3py.inference.covariances import invert_precision
from mach3py.model.curvature import Linearised, straightening
from mach3py.model.evaluator import Evaluator
from mach3py.packing import Array, Reals
from mach3py.studies.landscape import Landscape
from mach3py.studies.minimiser import NO_POINT, Minimum
from mach3py.studies.truths import has_prior

LEAST_THROWS = 20  # effective ones, below which an average is not given
ROUNDS = 3  # of aiming
TAILS = 4  # degrees of freedom of the throws of parameters with flat priors


class MarginalCurve(NamedTuple):
    """-2 ln of the average, from its least. It is NaN where too few throws carry any weight."""

    delta_chi2: Array
    error: Array
    effective_throws: Array
    by_ordering: dict[str, Array]  # given each ordering, from the least of both


class Thrower:
    """Throws in the samplers' coordinates, in which ridges are straight. All points get the same random numbers."""

    def __init__(self, landscape: Landscape, throws: int, seed: int) -> None:
        self._land, self._throws, self._seed = landscape, throws, seed
        self._held, self._coordinates = list(landscape.held.values()), straightening(landscape.model)
        self._coordinates.knees[self._held] = self._coordinates.shear[:, self._held] = 0
        others = set(range(len(landscape.names))) - set(self._held)
        self._free = sorted(others, key=lambda i: (has_prior(landscape.items[i]), i))
        self._flat = sum(not has_prior(landscape.items[i]) for i in others)

    def __call__(self, minima: Sequence[Minimum]) -> Array:
        """For each region, ln of the integral over it, and of the integral's variance."""
        model = self._land.model
        evaluator = Evaluator(model.parameters, model.prepared, model.likelihood, model.sampled, self._coordinates)
        return np.array([
            [-math.inf, -math.inf] if minimum.failure == NO_POINT
            else [math.nan, math.nan] if minimum.failure
            else self._integrate(evaluator, region, minimum.x)
            for region, minimum in enumerate(minima)
        ])  # fmt: skip

    def _integrate(self, evaluator: Evaluator, region: int, x: Reals) -> Reals:
        land, coordinates, free, throws = self._land, self._coordinates, self._free, self._throws
        rng, (lower, upper) = np.random.default_rng([self._seed, region]), land.boxes[region]
        centre = coordinates.unsheared(x) - (x[coordinates.bent] - coordinates.centres) ** 2 @ coordinates.shear
        hessian = coordinates.curvature(centre, Linearised(land.model, x).hessian)[np.ix_(free, free)]
        width = np.sqrt(np.diag(covariance := invert_precision(hessian)))
        covariance, half_turns = covariance / np.outer(width, width), land.target.period / 2
        for count in [*[max(throws // 3, 100)] * ROUNDS, throws]:
            factor = np.linalg.cholesky(covariance + 1e-12 * np.eye(len(free)))
            wide = rng.standard_t(TAILS, (count, self._flat))
            rest = rng.standard_normal((count, len(free) - self._flat))
            steps, points = np.hstack([wide, rest]) @ factor.T, np.tile(centre, (count, 1))
            points[:, free] += steps * width
            with np.errstate(over="ignore"):
                values = coordinates.parameters(points)[0]
            inside = np.where(half_turns, abs(points - centre) <= half_turns, (values >= lower) & (values <= upper))
            logs = np.full(count, -math.inf)
            logs[inside.all(1)] = [evaluator(point) for point in points[inside.all(1)]]
            logs += (TAILS + 1) / 2 * np.log1p(wide**2 / TAILS).sum(1) + (rest**2).sum(1) / 2
            logs += np.log(np.diag(factor) * width).sum()
            if logs.max() == -math.inf:
                return np.full(2, math.nan)
            weights = np.exp(logs - logsumexp(logs))
            noise, mean = weights @ weights, weights @ steps
            centre[free] += mean * width / (1 + 10 * noise)
            found = 1.1 * (weights * (steps - mean).T) @ (steps - mean)
            covariance += (found - covariance) / (1 + 10 * len(free) * noise)
        return np.array([logsumexp(logs), logsumexp(2 * logs)]) - np.log([throws, throws**2])


def marginal_curve(sums: Array, throws: int, orderings: Mapping[str, Sequence[int]], normal: float) -> MarginalCurve:
    """From what a `Thrower` gave, shaped (..., region, 2). `normal` is that ordering's prior probability."""

    def curve(regions: Sequence[int]) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            total, squares = np.moveaxis(np.logaddexp.reduce(sums[..., regions, :], -2), -1, 0)
            effective = np.exp(2 * total - squares)
        return np.where(effective < min(LEAST_THROWS, throws / 4), np.nan, -2 * total), effective

    def least(*curves: Array) -> float:
        return min(found[np.isfinite(found)].min(initial=math.inf) for found in curves)

    everywhere = list(range(sums.shape[-2]))
    chi2, effective = curve(everywhere)
    odds = {"normal": normal, "inverted": 1 - normal}
    parts = {name: curve(regions)[0] + 2 * math.log(odds[name]) for name, regions in orderings.items()}
    with np.errstate(all="ignore"):
        error = 2 * np.sqrt((1 / effective - 1 / throws / len(everywhere)).clip(0))
        parts = {name: part - least(*parts.values()) for name, part in parts.items()}
        return MarginalCurve(chi2 - least(chi2), error, effective, parts)
