"""Turns a catalogue into what chains need: where to start, their metrics, and a proposal that reaches every mode."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mach3py.inference.covariances import condition_covariance
from mach3py.inference.mode_search.catalogue import ModeCatalogue, find_nearest_modes
from mach3py.inference.mode_search.partition_mixture import PartitionMixture, WeightedDraws
from mach3py.inference.mode_search.partition_search import PartitionSearch
from mach3py.inference.mode_search.search_density import SearchDensity, SearchMonitor
from mach3py.inference.mode_search.search_space import SearchSpace
from mach3py.packing import Array, Ints
from mach3py.samplers.mixture_proposal import NO_PROPOSAL, MixtureProposal
from mach3py.samplers.state import Survey
from mach3py.samplers.target import Target
from mach3py.samplers.warmup import factor_of

MAX_FURTHER_STARTS = 8  # modes beside each partition's best that get chains, and maps to all others
MIN_START_MASS = 1e-3
MAX_LOGARITHMIC_SPREAD = 1.0  # a log-flat parameter that is spread wider than this lies on a plateau with steep sides
WEIGHT_EXPONENT = 0.75  # favours the light components, in which a chain would otherwise stay for long
UNIFORM_WEIGHT = 0.05  # of the proposals, divided equally among the partitions


class _Irregularity(NamedTuple):
    """A degree to which no single metric fits a partition, and the mixture's efficiency that justifies replacing it.

    It is reached if components that hold `min_mass` are `min_ratio` times narrower than their partition.
    """

    min_ratio: float
    min_mass: float
    min_efficiency: float


IRREGULARITIES = (_Irregularity(4, 0.005, 0.2), _Irregularity(15, 0.05, 0.05))
LAPLACE_DISCOUNT = 0.3  # of an efficiency in which the nuisances' residuals are not sampled
IRREGULAR_UPDATES = 2  # in each step, where trajectories have to serve an irregular posterior too


def build_survey(catalogue: ModeCatalogue, fixed: Ints) -> Survey:
    """Return the best mode of each partition, the heaviest further ones, and metrics given the `fixed` coordinates."""
    survey = _summarize_partitions(catalogue.partitions, fixed)
    assert catalogue.masses
    further = [
        mode
        for mode, log_mass in zip(catalogue.masses.modes, catalogue.masses.log_masses, strict=True)
        if log_mass > math.log(MIN_START_MASS) and not any(mode is mixture.modes[0] for mixture in catalogue.mixtures)
    ][:MAX_FURTHER_STARTS]
    positions = np.array([*survey.modes, *(mode.position for mode in further)])
    heights = np.array([*survey.heights, *(mode.log_density for mode in further)])
    order = np.argsort(-heights, kind="stable")
    return Survey(positions[order], heights[order], survey.factors)


def approximate_nearest_modes(target: Target, monitor: SearchMonitor | None = None) -> Survey:
    """Return the mode nearest to the image of the target's start in each partition, without any search."""
    size = len(target.start)
    no_flags = np.zeros(size, bool)
    space = SearchSpace(
        target.start, target.start, np.zeros(size, np.int64), no_flags, no_flags, np.full((size, 2), np.nan)
    )
    return _summarize_partitions(find_nearest_modes(SearchDensity(target, monitor), space), np.empty(0, np.int64))


def build_proposal(catalogue: ModeCatalogue) -> MixtureProposal:
    """Join the partitions' mixtures into a proposal. It is empty if trajectories alone cover the posterior."""
    masses = catalogue.masses
    assert masses
    mixtures = catalogue.mixtures
    shares = masses.partition_masses
    efficiency = float(shares @ [draws.ess / len(draws.log_weights) for draws in masses.draws])
    trusted_efficiency = efficiency * (1 if masses.is_exact else LAPLACE_DISCOUNT)
    if mixtures[0].can_sample_nuisances and not masses.is_exact:
        trusted_efficiency = 0
    is_irregular = is_exclusive = False
    for min_ratio, min_mass, min_efficiency in IRREGULARITIES:
        narrow_masses = [_measure_narrow_mass(*pair, min_ratio) for pair in zip(mixtures, masses.draws, strict=True)]
        if shares @ narrow_masses > min_mass:
            is_irregular = True
            is_exclusive |= trusted_efficiency > min_efficiency
    if len(masses.modes) == 1 and not is_irregular:
        return NO_PROPOSAL
    shares = (1 - UNIFORM_WEIGHT) * shares + UNIFORM_WEIGHT / len(shares)
    weights = np.concatenate([share * mixture.mixture.weights for share, mixture in zip(shares, mixtures, strict=True)])
    weights = weights**WEIGHT_EXPONENT / (weights**WEIGHT_EXPONENT).sum()
    components = [component for mixture in mixtures for component in mixture.components]
    factors = np.array([component.factor for component in components])
    return MixtureProposal(
        coordinates=mixtures[0].coordinates,
        weights=weights,
        centres=np.array([component.anchor for component in components]),
        lines=np.array([component.factor @ component.regression for component in components]),
        inverse_factors=np.linalg.inv(factors),
        log_peaks=np.log(weights) - np.log(np.diagonal(factors, 0, 1, 2)).sum(1),
        degrees_of_freedom=mixtures[0].mixture.degrees_of_freedom,
        update_count=math.ceil(min(1.2 / efficiency, 20)) if is_exclusive else IRREGULAR_UPDATES * is_irregular,
        is_exclusive=int(is_exclusive),
    )


def _measure_narrow_mass(mixture: PartitionMixture, draws: WeightedDraws, min_ratio: float) -> float:
    """Return the fraction of a partition's mass in components that are `min_ratio` times narrower than all of it."""
    weights = draws.weights
    points = draws.positions[:, mixture.coordinates]
    offsets = mixture.mixture.compute_offsets(points, 0)
    spreads = np.sqrt(weights @ np.square(offsets - weights @ offsets))
    if (spreads[mixture.search.space.is_logarithmic[mixture.coordinates]] > MAX_LOGARITHMIC_SPREAD).any():
        return 1.0
    is_narrow = (spreads > min_ratio * np.linalg.norm(mixture.mixture.factors, axis=1)).any(1)
    return float(is_narrow @ mixture.mixture.compute_responsibilities(points) @ weights)


def _summarize_partitions(searches: Sequence[PartitionSearch], fixed: Ints) -> Survey:
    factors = np.array([_build_metric_factor(search.covariance, fixed) for search in searches], np.float32)
    modes = sorted((search.best for search in searches), key=lambda mode: -mode.log_density)
    return Survey(np.array([mode.position for mode in modes]), np.array([mode.log_density for mode in modes]), factors)


def _build_metric_factor(covariance: Array, fixed: Ints) -> Array:
    """Return the factor of `covariance` given `fixed`, which keep their variances and lose their correlations."""
    conditional = condition_covariance(covariance, fixed.tolist())[0]
    conditional[fixed, fixed] = covariance[fixed, fixed]
    return factor_of(conditional).astype(np.float32)
