"""Importance sampling from the mixture that the mode search has fitted, which also covers the floor of a funnel."""

import numpy as np

from mach3py.inference.mode_search.partition_mixture import PartitionMixture, WeightedDraws
from mach3py.integrals.importance import BATCH
from mach3py.integrals.terms import Stream
from mach3py.packing import Array, Reals

FIRST_DRAW_COUNT = 2000
MIN_EFFICIENCY = 0.1


class CatalogueImportance:
    """The integral over the partition of `mixture`, which must be able to sample its nuisances."""

    method = "importance sampling"

    def __init__(self, mixture: PartitionMixture) -> None:
        self._mixture = mixture
        self._draws = mixture.draw_exact(FIRST_DRAW_COUNT)

    @property
    def is_efficient(self) -> bool:
        return self._draws.ess > MIN_EFFICIENCY * len(self._draws.log_weights)

    def estimate(self) -> tuple[float, list[Stream]]:
        count = len(self._draws.log_weights)
        variance = max(1 / self._draws.ess - 1 / count, 0.0)
        return self._draws.log_mass, [Stream(variance, count, 0.5, self._extend)]

    def draws(self) -> tuple[Array, Reals]:
        positions = self._draws.positions
        weights = WeightedDraws(positions, self._draws.log_weights[: len(positions)]).weights
        return positions[weights > 0], weights[weights > 0]

    def _extend(self, count: int) -> None:
        """Add `count` draws, and keep the positions of only the first `BATCH`."""
        for first in range(0, count, BATCH):
            new = self._mixture.draw_exact(min(BATCH, count - first))
            positions = np.concatenate([self._draws.positions, new.positions])[:BATCH]
            self._draws = WeightedDraws(positions, np.concatenate([self._draws.log_weights, new.log_weights]))
