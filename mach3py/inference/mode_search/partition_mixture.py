"""A mixture that approximates the posterior in one partition, fitted by adaptive importance sampling.

It is a density of a few coordinates. In each component the others, the nuisances, follow a regression line and have a
Gaussian residual. Components start at the modes, and more are added where importance weights are large, as in
Raftery and Bao, Biometrics 66 (2010) 1162. So the mixture also covers mass that is near no mode, as in a funnel.
"""

import math
from typing import NamedTuple

import numpy as np

from mach3py.inference.covariances import condition_covariance
from mach3py.inference.mixture import StudentMixture
from mach3py.inference.mode_search.partition_search import PartitionSearch
from mach3py.inference.mode_search.profiled_density import ProfiledDensity
from mach3py.inference.mode_search.search_density import Mode
from mach3py.inference.mode_search.tempered_pass import Particles
from mach3py.packing import Array, Ints, Reals
from mach3py.samplers.warmup import factor_of

GOOD_EFFICIENCY = 0.35  # the fraction of draws that are effective
MAX_HEAVY_FRACTION = 0.04  # of a pass's particles
MIN_REGRESSION_FACTOR = 0.03  # bounds what a poor regression line adds to a draw's importance weight
RIDGE_TOLERANCE = 0.05  # of the log densities of local maxima that may be points on one flat, curved ridge
MIN_RIDGE_MODES = 5
UNCOVERED_WEIGHT = 100.0  # times the mean: a particle with a larger importance weight shows mass that was missed
MAX_SAMPLED_NUISANCES = 40  # with more, importance sampling of their residuals fails, and Laplace's method is used


class _Effort(NamedTuple):
    min_draw_count: int  # in a round
    max_new_components: int  # in a round
    max_rounds: int
    max_stalled_rounds: int  # that do not raise the efficiency
    heavy_weight: float  # times the mean: a draw with a larger importance weight gets a component of its own


REGULAR_EFFORT = _Effort(min_draw_count=0, max_new_components=4, max_rounds=5, max_stalled_rounds=2, heavy_weight=15)
THOROUGH_EFFORT = _Effort(
    min_draw_count=1200, max_new_components=10, max_rounds=10, max_stalled_rounds=5, heavy_weight=6
)


class Component(NamedTuple):
    """The Gaussian approximation that a component of the mixture starts from."""

    anchor: Reals  # all coordinates at its centre
    factor: Array  # of the mixture's coordinates
    regression: Array  # the derivatives of all coordinates by those of the mixture
    residual_factor: Array | None  # of the nuisances, unless there are more than MAX_SAMPLED_NUISANCES
    log_residual_volume: float  # of the nuisances' Gaussian, whose peak is 1


class WeightedDraws(NamedTuple):
    """The mean of the weights estimates the integral of the density over a partition."""

    positions: Array
    log_weights: Reals

    @property
    def log_mass(self) -> float:
        return float(np.logaddexp.reduce(self.log_weights)) - math.log(len(self.log_weights))

    @property
    def weights(self) -> Reals:
        """Normalized to a sum of 1, unless all are 0."""
        if self.log_weights.max() == -np.inf:
            return np.zeros(len(self.log_weights))
        return np.exp(self.log_weights - np.logaddexp.reduce(self.log_weights))

    @property
    def ess(self) -> float:
        weights = self.weights
        return float(1 / (weights @ weights)) if weights.any() else 0.0


class PartitionMixture:
    """The mixture over `coordinates` for the significant modes of `search`, which are its first components."""

    def __init__(self, search: PartitionSearch, coordinates: Ints, rng: np.random.Generator) -> None:
        self.search = search
        self.coordinates = coordinates
        self.modes = search.significant_modes
        self._rng = rng
        self.may_be_funnel = bool(search.is_frequency[coordinates].any())
        heights = np.array([mode.log_density for mode in self.modes])
        is_ridge = np.count_nonzero(heights > heights[0] - RIDGE_TOLERANCE) >= MIN_RIDGE_MODES
        self._effort = THOROUGH_EFFORT if self.may_be_funnel or is_ridge else REGULAR_EFFORT
        self._nuisances = np.setdiff1d(np.arange(search.density.size), coordinates)
        self._whitening: Array | None = None
        if self.may_be_funnel and len(self._nuisances):
            self._whitening = np.linalg.inv(self._compute_residual_factor(search.covariance))
        self._profile = ProfiledDensity(search, coordinates)
        self.components = [self._build_component(search.best.position, search.covariance)]
        self.components += [self._approximate_component(mode) for mode in self.modes[1:]]
        self.mode_widths = np.array([np.linalg.norm(component.factor, axis=0) for component in self.components])
        log_masses = heights + [
            np.log(np.diag(part.factor)).sum() + part.log_residual_volume for part in self.components
        ]
        self.components.append(self._build_defensive_component())
        self._set_mixture(np.exp(log_masses - log_masses.max()))
        self.profiled_draws = self._draw_profiled()[0]
        """The last draws, weighted by the profiled density."""

    @property
    def efficiency(self) -> float:
        return self.profiled_draws.ess / len(self.profiled_draws.log_weights)

    @property
    def can_sample_nuisances(self) -> bool:
        return len(self._nuisances) <= MAX_SAMPLED_NUISANCES

    def adapt_components(self, particles: Particles | None = None) -> None:
        """Refine the mixture until its importance weights are even. With `particles`, only if they are uneven there."""
        effort = self._effort
        best_efficiency = 0.0
        stalled_rounds = 0
        is_needed = particles is None
        for _ in range(effort.max_rounds):
            draws = self.profiled_draws
            if not draws.ess:
                return
            uncovered = draws.positions[:0]
            if (
                particles
                and len(particles.positions)
                and self._find_heavy(particles, effort.heavy_weight).mean() > MAX_HEAVY_FRACTION
            ):
                uncovered = particles.positions[self._find_heavy(particles, effort.heavy_weight)]
                is_needed = True
            log_excess = draws.log_weights - draws.log_mass + self._measure_regression_errors(draws.positions)
            heavy = draws.positions[log_excess > math.log(effort.heavy_weight)]
            stalled_rounds += self.efficiency < 1.1 * best_efficiency
            best_efficiency = max(best_efficiency, self.efficiency)
            is_good = self.efficiency > GOOD_EFFICIENCY and not len(heavy) and not len(uncovered)
            if is_good or not is_needed or stalled_rounds >= effort.max_stalled_rounds:
                return
            positions = self._rng.permutation(np.concatenate([uncovered, heavy]))[: effort.max_new_components]
            self._add_components([self.search.density.evaluate_mode(position) for position in positions])
            self._fit(draws)
            self.profiled_draws = self._draw_profiled()[0]

    def measure_uncovered_fraction(self, particles: Particles) -> float:
        """Return the fraction of `particles` at which the posterior far exceeds this mixture."""
        if not len(particles.positions):
            return 0.0
        return float(self._find_heavy(particles, UNCOVERED_WEIGHT).mean())

    def draw_exact(self, count: int) -> WeightedDraws:
        """Draw all coordinates, with weights that are exact for the whole density. Needs `can_sample_nuisances`."""
        positions, components, log_proposal = self._draw_positions(self._get_covering_mixture(), count)
        if size := len(self._nuisances):
            residual = StudentMixture(np.ones(1), np.zeros((1, size)), np.eye(size)[None], np.zeros(size))
            whitened = residual.draw_offsets(self._rng, count)[1]
            factors = np.array([component.residual_factor for component in self.components])
            offsets = np.einsum("ni,nij->nj", whitened, factors[components])
            positions[:, self._nuisances] += offsets
            log_proposal += residual.compute_log_density(whitened)
            log_proposal -= np.log(np.diagonal(factors, 0, 1, 2)).sum(1)[components]
            periods = self.search.density.target.period[self._nuisances]
            log_proposal[residual._replace(periods=periods).is_truncated(offsets)] = np.inf
        is_valid = self.search.bounds.contains(positions) & (log_proposal < np.inf)
        log_weights = np.full(count, -np.inf)
        log_weights[is_valid] = self.search.density.evaluate_points(positions[is_valid]) - log_proposal[is_valid]
        return WeightedDraws(self.search.density.target.wrap(positions), log_weights)

    def draw_laplace(self, count: int) -> WeightedDraws:
        """Draw the mixture's coordinates, with weights in which the nuisances are integrated by Laplace's method."""
        draws, components = self._draw_profiled(self._get_covering_mixture(), count)
        log_volumes = np.array([component.log_residual_volume for component in self.components])
        return draws._replace(log_weights=draws.log_weights + log_volumes[components])

    def _get_covering_mixture(self) -> StudentMixture:
        """Return the mixture with more weight on the minor components, so that every mode's mass is estimated."""
        weights = self.mixture.weights
        return self.mixture._replace(weights=0.8 * weights + 0.2 / len(weights))

    def _set_mixture(self, weights: Reals) -> None:
        centres = np.array([component.anchor[self.coordinates] for component in self.components])
        factors = np.array([component.factor for component in self.components])
        periods = self.search.density.target.period[self.coordinates]
        self.mixture = StudentMixture.from_components(weights, centres, factors, periods)

    def _approximate_component(self, point: Mode) -> Component:
        return self._build_component(point.position, self.search.approximate_at(point))

    def _build_component(self, anchor: Reals, covariance: Array) -> Component:
        factor = factor_of(covariance[np.ix_(self.coordinates, self.coordinates)])
        regression = np.linalg.solve(factor, np.linalg.solve(factor.T, covariance[self.coordinates]))
        regression[:, self.coordinates] = np.eye(len(self.coordinates))
        residual_factor = self._compute_residual_factor(covariance)
        log_volume = float(np.log(math.sqrt(2 * math.pi) * np.diag(residual_factor)).sum())
        return Component(anchor, factor, regression, residual_factor if self.can_sample_nuisances else None, log_volume)

    def _compute_residual_factor(self, covariance: Array) -> Array:
        conditional = condition_covariance(covariance, self.coordinates.tolist())[0]
        return factor_of(conditional[np.ix_(self._nuisances, self._nuisances)])

    def _build_defensive_component(self) -> Component:
        best = self.components[0]
        lower, upper = np.array([self.search.get_range(index, best.anchor[index]) for index in self.coordinates]).T
        anchor = best.anchor.copy()
        anchor[self.coordinates] = (lower + upper) / 2
        regression = np.zeros_like(best.regression)
        regression[:, self.coordinates] = np.eye(len(self.coordinates))
        return best._replace(anchor=anchor, factor=np.diag(upper - lower) / 3, regression=regression)

    def _draw_positions(self, mixture: StudentMixture, count: int) -> tuple[Array, Ints, Reals]:
        """Return draws with the nuisances on their regression lines, their components, and the log proposal density."""
        components, offsets = mixture.draw_offsets(self._rng, count)
        positions = np.empty((count, self.search.density.size))
        for index in np.unique(components).tolist():
            rows = components == index
            positions[rows] = self.components[index].anchor + offsets[rows] @ self.components[index].regression
        log_proposal = mixture.compute_log_density(positions[:, self.coordinates])
        log_proposal[mixture.is_truncated(offsets)] = np.inf
        return positions, components, log_proposal

    def _draw_profiled(self, mixture: StudentMixture | None = None, count: int = 0) -> tuple[WeightedDraws, Ints]:
        min_count = max(self._effort.min_draw_count, 100 + 25 * len(self.coordinates))
        count = count or int(np.clip(30 * len(self.components), min_count, 4000))
        positions, components, log_proposal = self._draw_positions(mixture or self.mixture, count)
        clipped = self.search.bounds.clip(positions)
        is_valid = (clipped == positions)[:, self.coordinates].all(1) & (log_proposal < np.inf)
        log_weights = np.full(count, -np.inf)
        clipped[is_valid], values = self._profile.evaluate_points(clipped[is_valid])
        log_weights[is_valid] = values - log_proposal[is_valid]
        return WeightedDraws(self.search.density.target.wrap(clipped), log_weights), components

    def _find_heavy(self, particles: Particles, min_weight: float) -> Array:
        """Return which of `particles` have an importance weight above `min_weight` times the mean."""
        log_proposal = self.mixture.compute_log_density(particles.positions[:, self.coordinates])
        return particles.log_densities - log_proposal > self.profiled_draws.log_mass + math.log(min_weight)

    def _compute_residual_terms(self, positions: Array) -> Array:
        """Return the log density of the nuisances about each component's regression line, shaped (component, point).

        It is 0 on the line. Only a funnel's nuisances are expected to leave their lines, so elsewhere all terms are 0.
        """
        terms = np.zeros((len(self.components), len(positions)))
        if self._whitening is None:
            return terms
        target = self.search.density.target
        reference = self.search.best.position
        whitened = target.difference(positions, reference)[:, self._nuisances] @ self._whitening
        for index, component in enumerate(self.components):
            offsets = self.mixture.compute_offsets(positions[:, self.coordinates], index)
            expected = offsets @ (component.regression[:, self._nuisances] @ self._whitening)
            expected += target.difference(component.anchor, reference)[self._nuisances] @ self._whitening
            terms[index] = -np.square(whitened - expected).sum(1) / 2
        return terms

    def _measure_regression_errors(self, positions: Array) -> Reals:
        """Return how much lower, in logarithm, the proposal is at `positions` because they are off its lines."""
        if self._whitening is None:
            return np.zeros(len(positions))
        responsibilities = self.mixture.compute_responsibilities(positions[:, self.coordinates])
        factors = (responsibilities * np.exp(self._compute_residual_terms(positions))).sum(0)
        return -np.log(np.maximum(factors, MIN_REGRESSION_FACTOR))

    def _add_components(self, points: list[Mode]) -> None:
        weights = self.mixture.weights[:-1]
        self.components[-1:-1] = [self._approximate_component(point) for point in points]
        self._set_mixture(np.concatenate([weights, np.full(len(points), 1 / (16 + len(weights)))]))

    def _fit(self, draws: WeightedDraws) -> None:
        """Fit the mixture, and then each component's regression line, to `draws`."""
        # Truncated weights (Ionides, J. Comput. Graph. Stat. 17 (2008) 295) keep one draw from capturing a component.
        is_used = draws.weights > 0
        positions = draws.positions[is_used]
        weights = np.minimum(draws.weights[is_used], len(draws.weights) ** -0.5)
        while 1 / np.square(weights / weights.sum()).sum() < min(5 * len(self.coordinates) + 10, len(weights) / 2):
            weights = weights**0.7
        weights /= weights.sum()
        points = positions[:, self.coordinates]
        residual_terms = self._compute_residual_terms(positions)
        for _ in range(3):
            self.mixture = self.mixture.fit_step(points, weights, residual_terms)
        pseudo_counts = self.mixture.compute_responsibilities(points, residual_terms) * weights / (weights @ weights)
        for index, component in enumerate(self.components[:-1]):
            shift = self.mixture.centres[index] - component.anchor[self.coordinates]
            anchor = component.anchor + shift @ component.regression
            component = component._replace(anchor=anchor, factor=self.mixture.factors[index])
            if len(self._nuisances) and pseudo_counts[index].sum() > 1:
                offsets = self.mixture.compute_offsets(points, index)
                component = self._fit_regression(component, offsets, positions, pseudo_counts[index])
            self.components[index] = component

    def _fit_regression(self, component: Component, offsets: Array, positions: Array, weights: Reals) -> Component:
        """Correct the regression line by ridge regression, in which the present line counts as two draws."""
        expected = component.anchor + offsets @ component.regression
        residuals = self.search.density.target.difference(positions, expected)
        residuals[:, self.coordinates] = 0
        inverse_factor = np.linalg.inv(component.factor)
        design = np.column_stack([np.ones(len(offsets)), offsets @ inverse_factor])
        weighted = design.T * weights
        corrections = np.linalg.solve(weighted @ design + 2 * np.eye(len(weighted)), weighted @ residuals)
        return component._replace(
            anchor=component.anchor + corrections[0], regression=component.regression + inverse_factor @ corrections[1:]
        )
