"""Chooses how to integrate over each region of a target."""

from collections.abc import Iterable, Iterator

import numpy as np

from mach3py.inference.mode_search.catalogue import ModeCatalogue
from mach3py.integrals.boxes import Box, opened, parts
from mach3py.integrals.catalogue_importance import CatalogueImportance
from mach3py.integrals.importance import BATCH, Importance
from mach3py.integrals.ladder import Ladder
from mach3py.integrals.terms import Term
from mach3py.packing import Array
from mach3py.samplers.sampler import default_warmup
from mach3py.samplers.warmup import factor_of, widths_of

MAX_IMPORTANCE_DIMENSION = 30
ROUND = 5e8  # roughly the nanoseconds that one round of fitting a mixture may take
NEGLIGIBLE = 15.0  # a box whose Gaussian approximation is this far below the best, in logarithm, is left out


class Regions:
    """`prior` holds draws from the prior, and `cost` is that of a gradient, roughly in nanoseconds."""

    def __init__(self, catalogue: ModeCatalogue, prior: Array, cost: float) -> None:
        self._searches = catalogue.partitions
        self._density = catalogue.partitions[0].density
        self._target = self._density.target
        self._mixtures = {id(mixture.search): mixture for mixture in catalogue.mixtures}
        self._prior = prior
        self._cost = cost

    def terms(self, regions: Iterable[int], rng: np.random.Generator) -> tuple[list[Term], int]:
        """Estimates that add up to the integral over these regions, and how many modes they hold."""
        boxes = {region: self._box(region) for region in regions if id(self._searches[region]) in self._mixtures}
        best = max((_log_mass(*found) for found in boxes.values()), default=0.0)
        terms: list[Term] = []
        mode_count = 0
        for region, (box, factors) in boxes.items():
            if _log_mass(box, factors) > best - NEGLIGIBLE:
                terms += self._sample_funnel(region) or self._terms(box, factors, best, rng)
                mode_count += len(box.peaks)
        return terms, mode_count

    def _sample_funnel(self, region: int) -> list[Term]:
        """Return the catalogue's own estimator if the region may hold mass far from its modes, and it is efficient."""
        mixture = self._mixtures[id(self._searches[region])]
        if not mixture.may_be_funnel or self._density.size > MAX_IMPORTANCE_DIMENSION:
            return []
        term = CatalogueImportance(mixture)
        return [term] if term.is_efficient else []

    def _box(self, region: int) -> tuple[Box, Array]:
        """The region with its modes, and the factors of their covariances."""
        search = self._searches[region]
        modes = search.significant_modes
        covariances = [search.covariance, *map(search.approximate_at, modes[1:])]
        return opened(self._target, region, modes), np.array([*map(factor_of, covariances)])

    def _terms(self, box: Box, factors: Array, best: float, rng: np.random.Generator) -> Iterator[Term]:
        target, n = self._target, len(box.lower)
        size = int(np.clip(min(max(60 * n * n, 100 * n * len(box.peaks)), ROUND / self._cost), 2000, BATCH))
        if n <= MAX_IMPORTANCE_DIMENSION and size >= 25 * n * n:
            importance = Importance(target, box, factors, box.unwrapped(target, self._prior), size, rng.spawn(1)[0])
            if importance.adapt():
                yield importance
                return
        warmup = min(default_warmup(True, n, self._cost), int(max(1e8 / self._cost, n, 200)))
        by_peak = {id(peak): factor for peak, factor in zip(box.peaks, factors, strict=True)}
        for part in parts(self._density, box, widths_of(factors[0])):
            if _log_mass(part, np.array([by_peak[id(peak)] for peak in part.peaks])) > best - NEGLIGIBLE:
                yield Ladder(target, part, warmup, rng.spawn(1)[0])


def _log_mass(box: Box, factors: Array) -> float:
    """Laplace's approximation, up to a constant."""
    heights = [peak.log_density for peak in box.peaks]
    return float(np.logaddexp.reduce(heights + np.log(np.diagonal(factors, 0, 1, 2)).sum(1)))
