"""Effective sample sizes and R-hat, of the kinds that are hard to fool."""

import math
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from mach3py.chains.rearranging import resampled
from mach3py.chains.stored import Stored, get_draws_per_step
from mach3py.results.autocorrelation import Draws, ess_of_halves, halves
from mach3py.results.modes import get_modes

R_HAT_LIMITS = 1.01, 1.1  # always accepted; never accepted
LEAST_ESS = 100
MOST_DIVERGENT = 0.01
MOST_SORTED = 1 << 19  # more draws than this are ranked by a fine histogram

# Mixing between modes can hide slow mixing within them, and the reverse, so these count as parameters of their own.
WATCHED: dict[str, tuple[str, Callable[[Draws], Draws]]] = {
    "|dm2_32|": ("dm2_32", np.abs),
    "|dm2_31|": ("dm2_31", np.abs),
    "normal ordering": ("dm2_32", lambda x: x > 0),
    "normal ordering by dm2_31": ("dm2_31", lambda x: x > 0),
    "upper octant": ("sin2_theta23", lambda x: x > 0.5),
    "|sin2_theta23 - 0.5|": ("sin2_theta23", lambda x: abs(x - 0.5)),
    "sin(delta_cp)": ("delta_cp", np.sin),
    "cos(delta_cp)": ("delta_cp", np.cos),
}


class Quantity(NamedTuple):
    name: str
    draws: Callable[[], Draws]
    may_be_constant: bool = False


def quantities(free: Collection[str], aliases: dict[str, str], column: Callable[[str], Draws]) -> Iterator[Quantity]:
    """All that must converge: the free parameters, and the watched functions of them."""

    def watched(name: str, function: Callable[[Draws], Draws]) -> Callable[[], Draws]:
        return lambda: np.asarray(function(column(name)), float)

    for label, (role, function) in WATCHED.items():
        if (name := aliases.get(role, role)) in free:
            yield Quantity(label, watched(name, function), True)
    for name in free:
        yield Quantity(name, watched(name, np.asarray))


class Mixing(NamedTuple):
    """The three kinds of ESS, and the rank-normalised split R-hat (Vehtari et al., Bayesian Anal. 16 (2021) 667).

    All are NaN for a constant, or for chains of fewer than 8 draws.
    """

    bulk: float = math.nan
    tail: float = math.nan
    squared: float = math.nan
    r_hat: float = math.nan

    @property
    def ess(self) -> float:
        return float(np.fmin.reduce(self[:3]))


def mixing(draws: Draws) -> Mixing:
    """A single chain's R-hat compares its quarters."""
    if draws.shape[1] < 8 or (low := (split := halves(draws)).min()) == (high := split.max()):
        return Mixing()
    compared = halves if len(draws) == 1 else np.asarray
    if np.count_nonzero(upper := split == high) + np.count_nonzero(split == low) == split.size:
        value = ess_of_halves(upper)  # two values have no tails, and a constant squared deviation
        return Mixing(value, value, value, _r_hat(compared(upper)))
    scores, (first, median, last) = _normal_scores(split)
    bulk, r_hat = ess_of_halves(scores), _r_hat(compared(scores))
    scores, _ = _normal_scores(abs(split - median))
    r_hat = max(r_hat, _r_hat(compared(scores)))
    tail = np.fmin(ess_of_halves(split <= first), ess_of_halves(split <= last))
    return Mixing(bulk, float(tail), ess_of_halves((split - split.mean()) ** 2), r_hat)


def _normal_scores(draws: Draws) -> tuple[Draws, Draws]:
    """The normal quantile of each draw's rank, ties sharing theirs; and the quantiles at 5%, 50% and 95%."""
    from scipy.special import ndtri

    flat, n = draws.ravel(), draws.size
    if n > MOST_SORTED:
        low, high = np.quantile(flat[:: n // 50_000 | 1], [1e-4, 1 - 1e-4])
        width = (high - low) / (1 << 16) or float(np.ptp(flat)) or 1.0
        places = (flat - low) / width
        cells = np.clip(places, 0, 1 << 16, out=places).astype(np.int32)
        ends = np.cumsum(counts := np.bincount(cells))
        quantiles = low + width * (np.searchsorted(ends, n * np.array([0.05, 0.5, 0.95])) + 1)
        return ndtri((ends - counts / 2 + 1 / 8) / (n + 1 / 4))[cells].reshape(draws.shape), quantiles
    ordered, scores = flat[order := flat.argsort()], np.empty(n)
    edges = np.concatenate([[0], np.flatnonzero(ordered[1:] != ordered[:-1]) + 1, [n]])
    scores[order] = np.repeat(_scores_of_half_ranks(n)[edges[:-1] + edges[1:]], np.diff(edges))
    quantiles = np.array(
        [ordered[int(0.05 * (n - 1))], ordered[n // 2 - 1 : n // 2 + 1].mean(), ordered[int(0.95 * (n - 1))]]
    )
    return scores.reshape(draws.shape), quantiles


@lru_cache(maxsize=1)
def _scores_of_half_ranks(n: int) -> Draws:
    from scipy.special import ndtri

    return ndtri((np.arange(2 * n) / 2 + 1 / 8) / (n + 1 / 4))


def _r_hat(draws: Draws) -> float:
    within, between, length = draws.var(1, ddof=1).mean(), draws.mean(1).var(ddof=1), draws.shape[1]
    return math.sqrt(between / within + (length - 1) / length) if within > 0 else math.inf if between > 0 else 1.0


def ess(draws: Draws) -> float:
    """The least of the bulk, tail and squared-deviation ESS. NaN for a constant, or for fewer than 8 draws."""
    return mixing(draws).ess


def ess_of(quantity: Quantity, found: Mixing | None = None) -> float:
    """As `ess`; but a parameter that never moved has none, and an ordering that was never left needs none."""
    value = (found or mixing(quantity.draws())).ess
    return value if value == value else math.inf if quantity.may_be_constant else 0.0


class Verdict(NamedTuple):
    """The worst figures of a run, and in words what is wrong with it."""

    converged: bool
    ess: float
    slowest: str
    r_hat: float
    divergent: int
    problems: list[str]


class Judge:
    """Measures the convergence of stored draws, each quantity at most once."""

    def __init__(self, stored: Stored, only: Collection[str] | None = None, weights: Draws | None = None) -> None:
        """Weighted draws are repeated in proportion; `repeats` times over, so that rounding costs little."""
        self._stored, header = stored, stored.header
        length = stored.shape[1] if weights is None else max(int(np.count_nonzero(weights)) // stored.shape[0], 1)
        uneven = weights is not None and np.ptp(weights[weights > 0]) > 0
        self.repeats = int(np.clip(4e6 // (length * stored.shape[0]), 1, 4)) if uneven else 1
        self.even = resampled(stored, weights, length * self.repeats)
        free = dict.fromkeys(name for name in header["free"] if only is None or name in only)
        self.quantities = list(quantities(free, header["aliases"], lambda name: self.even.read("posterior", name)))
        self._found: dict[str, Mixing] = {}
        self.modes = get_modes(stored)
        for mode in self.modes.watched_modes if self.modes and only is None else ():
            self.quantities.append(Quantity(f"mode {mode + 1}", partial(self._get_visits, mode), True))

    @cached_property
    def _mode_indices(self) -> Draws:
        assert self.modes
        return self.modes.classify_draws(self.even)

    def _get_visits(self, mode: int) -> Draws:
        return np.asarray(self._mode_indices == mode, float)

    def mixing(self, quantity: Quantity) -> Mixing:
        if quantity.name not in self._found:
            self._found[quantity.name] = mixing(quantity.draws())
        return self._found[quantity.name]

    def short_of(self, target: float, suspect: str | None = None) -> tuple[str, float] | None:
        """A quantity whose ESS is below the target, and that ESS. The suspect is tried first, to save time."""
        for quantity in sorted(self.quantities, key=lambda quantity: quantity.name != suspect):
            if (value := self._ess_of(quantity)) < target:
                return quantity.name, value
        return None

    def verdict(self) -> Verdict:
        from scipy.special import chdtri

        if not self.quantities:
            return Verdict(True, math.inf, "", math.nan, 0, [])
        # Among hundreds of quantities some R-hat passes 1.01 by chance: allow what noise gives once in 100 runs.
        parts = 2 * max(self._stored.shape[0], 2)
        noise = (chdtri(parts - 1, 0.005 / len(self.quantities)) / (parts - 1) - 1) * parts / 2
        r_hats, problems, unmixed = [], [], []
        for quantity in self.quantities:
            r_hats.append(value := self.mixing(quantity).r_hat)
            if value > np.clip(1 + noise / max(self._ess_of(quantity), 1), *R_HAT_LIMITS):
                unmixed.append((value, quantity.name))
        least, slowest = min((self._ess_of(quantity), quantity.name) for quantity in self.quantities)
        if least < LEAST_ESS:
            problems.append(f"{slowest} has only {least:.0f} effective samples, fewer than {LEAST_ESS}")
        if unmixed:
            problems.append(f"the chains disagree on {max(unmixed)[1]} (R-hat {max(unmixed)[0]:.3f})")
        known = "diverging" in self._stored.header["statistics"]
        divergent = int(np.count_nonzero(self._stored.read("sample_stats", "diverging"))) if known else 0
        if divergent > MOST_DIVERGENT * np.prod(self._stored.shape) / get_draws_per_step(self._stored.header):
            problems.append(f"{divergent} trajectories diverged")
        problems += self.modes.find_problems(least) if self.modes else []
        return Verdict(not problems, least, slowest, float(np.fmax.reduce(r_hats)), divergent, problems)

    def _ess_of(self, quantity: Quantity) -> float:
        return ess_of(quantity, self.mixing(quantity))
