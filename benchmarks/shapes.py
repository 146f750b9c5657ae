"""Simulated posteriors of one and two quantities, with their exact highest-density sets.

Each shape maps standard normal variates to draws, so one shape gives plain, autocorrelated and weighted chains.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import stats
from scipy.signal import lfilter
from scipy.special import logsumexp, ndtr

import mach3py

SAMPLINGS = "plain", "autocorrelated", "weighted"
CIRCLE = {"lower": -np.pi, "upper": np.pi, "periodic": True}
AUTOCORRELATION = 0.6  # of neighbouring variates: the autocorrelation time is 4
PROPOSAL_SHIFT = 0.4  # of the variates of a weighted chain
REFERENCE_DRAW_COUNT = 400_000


@dataclass
class Shape:
    """`transform` maps `variate_count` standard normal arrays to one array for each quantity."""

    transform: Callable
    density: Callable
    parameters: dict = field(default_factory=dict)
    variate_count: int = 2
    is_hard: bool = False

    def simulate_chain(self, ess, sampling, rng):
        inflation = {"plain": 1, "autocorrelated": 4, "weighted": 2.4}[sampling]  # for the ESS of the tails
        variates = rng.normal(size=(self.variate_count, 4, round(ess * inflation / 4) + 50))
        weights = None
        if sampling == "autocorrelated":
            variates = lfilter([np.sqrt(1 - AUTOCORRELATION**2)], [1, -AUTOCORRELATION], variates)
        variates = variates[..., 50:]
        if sampling == "weighted":
            variates[0] += PROPOSAL_SHIFT
            weights = np.exp(-PROPOSAL_SHIFT * variates[0])
        draws = dict(zip("xy", self.transform(*variates), strict=False))
        return mach3py.Chain.from_draws(draws, weights, self.parameters)

    @cached_property
    def reference_draws(self):
        """Quasi-random, so that averages over them are exact to about 1e-4."""
        uniform = stats.qmc.Halton(self.variate_count, seed=0).random(REFERENCE_DRAW_COUNT)
        return np.array(self.transform(*stats.norm.ppf(uniform.T)))

    @cached_property
    def reference_densities(self):
        return self.density(*self.reference_draws)

    def compute_height(self, level):
        return np.quantile(self.reference_densities, 1 - level)

    def compute_volume(self, is_inside):
        """Return the length or area of the part of the support whose reference draws are marked."""
        return np.mean(is_inside / self.reference_densities)

    def find_ends(self, level):
        """Return the ends of the exact set of one quantity, and the bounds."""
        draws = np.sort(self.reference_draws[0])
        height = self.compute_height(level)
        grid = np.sort(np.concatenate([draws, (draws[1:] + draws[:-1]) / 2]))
        changes = np.flatnonzero(np.diff(self.density(grid) > height))
        prior = self.parameters["x"]
        bounds = [] if prior.get("periodic") else list(prior.values())
        return np.append((grid[changes] + grid[changes + 1]) / 2, bounds)


def tabulate_shape(edges, density, prior, is_hard=False):
    """Return the shape of one quantity whose density is proportional to `density` between `edges`."""
    centres = (edges[1:] + edges[:-1]) / 2
    masses = density(centres) * np.diff(edges)
    cumulative = np.append(0, np.cumsum(masses)) / masses.sum()
    values = masses / masses.sum() / np.diff(edges)
    return Shape(
        lambda variate: [np.interp(ndtr(variate), cumulative, edges)],
        lambda x: np.interp(x, centres, values),
        {"x": prior},
        1,
        is_hard,
    )


def wrap_distribution(distribution, prior, is_hard=False):
    return Shape(lambda variate: [distribution.ppf(ndtr(variate))], distribution.pdf, {"x": prior}, 1, is_hard)


def compute_gaussian(x, mean=0.0, sd=1.0):
    return np.exp(-0.5 * ((x - mean) / sd) ** 2) / (sd * np.sqrt(2 * np.pi))


def compute_sterile_marginal(log_splitting):
    """The posterior of log10 Δm²41 in a simulated disappearance search: a peak, its aliases and plateaus."""
    ratios = np.linspace(0.85, 3.95, 30)
    rates = 2e3 * compute_gaussian(ratios, 2, 0.9)

    def compute_deficit(splitting):
        phase = 2.534 * np.multiply.outer(splitting, ratios)
        return rates * 0.5 * (1 - np.cos(phase) * np.exp(-0.5 * (0.03 * phase) ** 2))

    counts = np.random.default_rng(5).poisson(rates - 0.08 * compute_deficit(4.0))
    deficit = compute_deficit(10**log_splitting)
    logs = [(counts * np.log(rates - a * deficit) + a * deficit).sum(1) for a in np.geomspace(1e-3, 1, 100)]
    return np.exp(logsumexp(logs, axis=0) - np.max(logs))


def build_shapes_1d():
    octants = np.linspace(0.3, 0.7, 20001)
    separated = np.append(np.linspace(-0.07, 0.07, 5001), np.linspace(93, 107, 5001))
    return {
        "Gaussian": wrap_distribution(stats.norm(), {}),
        "mildly skewed": wrap_distribution(stats.gamma(15), {"lower": 0}),
        "skewed": wrap_distribution(stats.gamma(3), {"lower": 0}),
        "Gaussian cut by a bound": wrap_distribution(stats.truncnorm(-0.5, np.inf), {"lower": -0.5}),
        "heavy tails": wrap_distribution(stats.t(2), {}),
        "phase": tabulate_shape(
            np.linspace(-np.pi, np.pi, 20001), lambda x: np.exp(1.2 * np.cos(x - 2.6) - 0.3 * np.sin(2 * x)), CIRCLE
        ),
        "near maximal mixing": tabulate_shape(
            octants,
            lambda x: compute_gaussian(4 * x * (1 - x), 0.985, 0.01) * compute_gaussian(x, 0.56, 0.08),
            {"lower": 0, "upper": 1},
        ),
        "minor octant": tabulate_shape(
            octants,
            lambda x: 0.15 * compute_gaussian(x, 0.46, 0.013) + 0.85 * compute_gaussian(x, 0.57, 0.014),
            {"lower": 0, "upper": 1},
        ),
        "separated modes": tabulate_shape(
            separated,
            lambda x: np.where(abs(x - 50) < 45, 0, compute_gaussian(x, 0, 0.01) + compute_gaussian(x, 100, 1)),
            {},
            True,
        ),
        "log-flat": wrap_distribution(stats.loguniform(1e-4, 1e3), {"lower": 1e-4, "upper": 1e3}, True),
        "log-normal over decades": wrap_distribution(stats.lognorm(2.5), {"lower": 0}, True),
        "sterile search": tabulate_shape(
            np.linspace(-2, 2, 4001), compute_sterile_marginal, {"lower": -2, "upper": 2}, True
        ),
    }


def compute_band_centre(log_splitting):
    """Return log10 sin²2θ along a band like LSND's: the amplitude falls as 1/Δm⁴ until the oscillation averages."""
    return -2.6 + 0.5 * np.log10(1 + 10 ** (-4 * log_splitting)) + 0.15 * np.sin(5 * log_splitting)


def build_band():
    splittings = stats.beta(2, 2, -1.2, 2.7)

    def transform_variates(along, across):
        log_splitting = splittings.ppf(ndtr(along))
        return compute_band_centre(log_splitting) + 0.02 * across, log_splitting

    def compute_density(x, y):
        return splittings.pdf(y) * compute_gaussian(x, compute_band_centre(y), 0.02)

    return Shape(
        transform_variates,
        compute_density,
        {"x": {"lower": -4, "upper": 0}, "y": {"lower": -2, "upper": 2}},
        is_hard=True,
    )


def build_ring():
    angles = tabulate_shape(np.linspace(-np.pi, np.pi, 4001), lambda x: np.exp(0.5 * np.cos(x)), CIRCLE)

    def transform_variates(along, across):
        (angle,) = angles.transform(along)
        return (1 + 0.015 * across) * np.cos(angle), (1 + 0.015 * across) * np.sin(angle)

    def compute_density(x, y):
        radius = np.hypot(x, y)
        return angles.density(np.arctan2(y, x)) * compute_gaussian(radius, 1, 0.015) / radius

    return Shape(transform_variates, compute_density, is_hard=True)


def build_islands():
    def transform_variates(choice, first, second):
        is_narrow = choice < 0
        return np.where(is_narrow, 0.05 * first, 12 + first), np.where(is_narrow, 0.05 * second, 8 + second)

    def compute_density(x, y):
        return (
            compute_gaussian(x, 0, 0.05) * compute_gaussian(y, 0, 0.05)
            + compute_gaussian(x, 12) * compute_gaussian(y, 8)
        ) / 2

    return Shape(transform_variates, compute_density, variate_count=3, is_hard=True)


def build_product(first, second, shift=np.zeros_like):
    """Return the shape of x from `first`, and y − shift(x) from `second`."""

    def transform_variates(along, across):
        (x,) = first.transform(along)
        return x, second.transform(across)[0] + shift(x)

    parameters = {"x": first.parameters["x"], "y": second.parameters["x"]}
    return Shape(transform_variates, lambda x, y: first.density(x) * second.density(y - shift(x)), parameters)


def build_shapes_2d():
    lines = build_shapes_1d()
    gaussian = lines["Gaussian"]
    return {
        "Gaussian": build_product(gaussian, gaussian),
        "Gaussian, correlation 0.99": build_product(gaussian, gaussian, lambda x: 7 * x),
        "banana": build_product(gaussian, gaussian, lambda x: x**2),
        "corner": build_product(lines["Gaussian cut by a bound"], wrap_distribution(stats.expon(), {"lower": 0})),
        "phase and angle": build_product(lines["phase"], gaussian, lambda x: 1.5 * np.sin(x)),
        "octants": build_product(lines["near maximal mixing"], gaussian),
        "thin band": build_band(),
        "thin ring": build_ring(),
        "islands": build_islands(),
        "funnel": Shape(
            lambda along, across: (along, np.exp(1.2 * along) * across),
            lambda x, y: compute_gaussian(x) * compute_gaussian(y, 0, np.exp(1.2 * x)),
            is_hard=True,
        ),
    }
