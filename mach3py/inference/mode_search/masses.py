"""The posterior mass of each mode, by importance sampling from the partitions' mixtures."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mach3py.inference.mode_search.mode_cells import ModeCells, build_cells
from mach3py.inference.mode_search.partition_mixture import PartitionMixture, WeightedDraws
from mach3py.inference.mode_search.search_density import Mode
from mach3py.inference.mode_search.search_space import CoordinateKind
from mach3py.packing import Array, Ints, Reals

BATCH_SIZE = 300
MAX_BATCHES = 5
TARGET_ESS = 200  # in each partition
MIN_ESS = 60  # where draws are inefficient, or more would not lower LAPLACE_ERROR
MIN_EXACT_EFFICIENCY = 0.03
# The errors of a mode's log mass relative to the others, when the nuisances are integrated by Laplace's method:
LAPLACE_ERROR = 0.15
NON_GAUSSIAN_LAPLACE_ERROR = 0.4  # if any has a flat prior, or sampling them from their Gaussian has failed


class ModeMasses(NamedTuple):
    """The modes that hold any mass, the heaviest first.

    Attributes
    ----------
    log_masses, log_errors : shape (mode,)
        The logarithm of each mode's posterior probability, and the standard error of its unnormalized logarithm.
    cells
        In the mixtures' coordinates.
    draws : one for each mixture
        Weighted draws, on one scale for all partitions.
    draw_modes : one for each mixture
        The index of the mode that owns each of `draws`.
    is_exact
        False if the nuisances were integrated by Laplace's method.
    """

    modes: list[Mode]
    log_masses: Reals
    log_errors: Reals
    cells: ModeCells
    draws: list[WeightedDraws]
    draw_modes: list[Ints]
    is_exact: bool

    @property
    def partition_masses(self) -> Reals:
        log_masses = np.array([draws.log_mass for draws in self.draws])
        return np.exp(log_masses - np.logaddexp.reduce(log_masses))


def estimate_masses(mixtures: Sequence[PartitionMixture]) -> ModeMasses:
    """Estimate all masses by one method, so that the error of Laplace's method mostly cancels between them."""
    draws = _draw_exact(mixtures)
    is_exact = draws is not None
    if draws is None:
        draws = [_draw_until(mixture, mixture.draw_laplace, MIN_ESS, 0) for mixture in mixtures]
    coordinates = mixtures[0].coordinates
    modes = [mode for mixture in mixtures for mode in mixture.modes]
    cells = _build_cells(mixtures, modes)
    draw_modes = [cells.classify_points(partition.positions[:, coordinates]) for partition in draws]
    log_masses = np.full(len(modes), -np.inf)
    log_errors = np.zeros(len(modes))
    for partition, owners in zip(draws, draw_modes, strict=True):
        for mode in np.unique(owners[partition.log_weights > -np.inf]).tolist():
            owned = WeightedDraws(partition.positions, np.where(owners == mode, partition.log_weights, -np.inf))
            if owned.log_mass > log_masses[mode]:
                log_errors[mode] = math.sqrt(max(1 / owned.ess - 1 / len(owners), 0))
            log_masses[mode] = np.logaddexp(log_masses[mode], owned.log_mass)
    order = np.argsort(-log_masses, kind="stable")[: max(np.count_nonzero(log_masses > -np.inf), 1)]
    ranks = np.full(len(modes) + 1, -1)
    ranks[order] = np.arange(len(order))
    return ModeMasses(
        modes=[modes[index] for index in order],
        log_masses=log_masses[order] - np.logaddexp.reduce(log_masses) if len(order) > 1 else np.zeros(1),
        log_errors=np.hypot(log_errors[order], 0 if is_exact else _get_laplace_error(mixtures[0])),
        cells=cells._replace(lower=cells.lower[order], upper=cells.upper[order]),
        draws=draws,
        draw_modes=[ranks[owners] for owners in draw_modes],
        is_exact=is_exact,
    )


def _get_laplace_error(mixture: PartitionMixture) -> float:
    has_flat_prior = (np.delete(mixture.search.space.kinds, mixture.coordinates) >= CoordinateKind.AMPLITUDE).any()
    return NON_GAUSSIAN_LAPLACE_ERROR if has_flat_prior or mixture.can_sample_nuisances else LAPLACE_ERROR


def _draw_exact(mixtures: Sequence[PartitionMixture]) -> list[WeightedDraws] | None:
    """Return exactly weighted draws of each partition, or None if they are too inefficient in any."""
    results = []
    for mixture in mixtures:
        if not mixture.can_sample_nuisances:
            return None
        min_efficiency = MIN_EXACT_EFFICIENCY * min(mixture.efficiency / 0.3, 1)
        draws = _draw_until(mixture, mixture.draw_exact, TARGET_ESS, min_efficiency)
        if draws.ess < min_efficiency * len(draws.log_weights):
            return None
        results.append(draws)
    return results


def _draw_until(
    mixture: PartitionMixture, draw: Callable[[int], WeightedDraws], target_ess: float, min_efficiency: float
) -> WeightedDraws:
    batch_size = max(min(BATCH_SIZE, 3 * int(target_ess)), 20 * len(mixture.modes))
    draws = draw(batch_size)
    for _ in range(MAX_BATCHES - 1):
        is_enough = draws.ess >= (target_ess if len(draws.log_weights) < 2 * BATCH_SIZE else MIN_ESS)
        if is_enough or draws.ess < min_efficiency / 2 * len(draws.log_weights):
            break
        draws = WeightedDraws(*map(np.concatenate, zip(draws, draw(batch_size), strict=True)))
    return draws


def _build_cells(mixtures: Sequence[PartitionMixture], modes: Sequence[Mode]) -> ModeCells:
    target = mixtures[0].search.density.target
    coordinates = mixtures[0].coordinates
    positions: Array = np.array([mode.position[coordinates] for mode in modes])
    widths = np.concatenate([mixture.mode_widths for mixture in mixtures])
    pivots = [(coordinates.tolist().index(mirror.coordinate), mirror.pivot) for mirror in target.mirrors]
    return build_cells(positions, widths, target.period[coordinates], pivots)
