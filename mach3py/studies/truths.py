"""Draws the true parameter values of toys and of prior predictions."""

from collections.abc import Collection

import numpy as np

from mach3py.packing import Array, Reals
from mach3py.parameters.parameter import Parameter
from mach3py.parameters.tracker import Tracker


def has_prior(item: Parameter) -> bool:
    """One that is not flat."""
    return item.sigma is not None or item.shape is not None


class Truths:
    """Throws the named parameters from their prior, given that the others are as in `base`."""

    def __init__(self, tracker: Tracker, base: Reals, thrown: Collection[str], keep_signs: bool) -> None:
        self.base, names = base, set(thrown)
        self._tracker = tracker.holding({n: float(base[i]) for i, n in enumerate(tracker) if n not in names})
        self._signed = [i for i, name in enumerate(tracker) if keep_signs and tracker[name].gap is not None]
        self.draw(np.random.default_rng(0), 1)  # refuses an improper prior before any work is done

    def draw(self, rng: np.random.Generator, n: int) -> Array:
        """Shaped (n, parameter)."""
        vectors = np.ascontiguousarray(self._tracker.draw(rng, n).T)
        vectors[:, self._signed] = np.copysign(vectors[:, self._signed], self.base[self._signed])
        return vectors
