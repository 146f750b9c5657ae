"""What a sampler is told about the distribution that it explores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn, Self

import numpy as np

from mach3py.compiled import Entry
from mach3py.errors import UserError
from mach3py.packing import Array, Ints, Reals
from mach3py.samplers.density import GRADIENT, VALUE
from mach3py.samplers.mixture_proposal import NO_PROPOSAL, MixtureProposal

MAX_MIRRORS = 5


class Mirror(NamedTuple):
    """A coordinate that may have a mode on each side of `pivot`. Within `gap` of it the density is 0."""

    coordinate: int
    pivot: float
    gap: float = 0.0


def _fail(x: Reals) -> NoReturn:
    raise UserError(f"the log density is NaN at {x}")


@dataclass(frozen=True)
class Target:
    """A log density, its support, and hints. Hints change how fast a chain mixes, never what it converges to.

    The mirrors cut space into *regions*: bit k of a region's number says that it lies above the k-th pivot.
    """

    density: Entry
    words: Ints
    names: Sequence[str]
    start: Reals
    lower: Reals
    upper: Reals
    periodic: Array
    curvature: Callable[[Reals], Array]
    """A positive definite estimate of minus the Hessian at a point."""
    rough: int = 0
    """The density is a staircase in this many leading coordinates, and its gradient misleads there."""
    fast: Sequence[int] = ()
    """Coordinates that are far from Gaussian, and cheap to change alone."""
    uncertain: Sequence[int] = ()
    """Coordinates whose width `curvature` may overstate."""
    mirrors: Sequence[Mirror] = ()
    fast_cost: float = 0.5
    """Of an evaluation after changing a fast coordinate, in units of a gradient; likewise the next."""
    rough_cost: float = 0.5
    guide: Ints | None = None
    """The words of a far cheaper density that is close to this one, for trajectories to follow."""
    proposal: MixtureProposal = NO_PROPOSAL
    fail: Callable[[Reals], NoReturn] = _fail
    """Raises the reason for the NaN that the density has just returned."""

    def __post_init__(self) -> None:
        if len(self.mirrors) > MAX_MIRRORS:
            raise UserError(f"{len(self.mirrors)} parameters have two modes each, and the limit is {MAX_MIRRORS}")

    @property
    def period(self) -> Reals:
        return np.where(self.periodic, self.upper - self.lower, 0.0)

    def without_mirrors(self) -> Self:
        """One region. Where a gap parts two sides, it is the side of the start."""
        lower, upper = self.lower.copy(), self.upper.copy()
        gaps = [mirror.coordinate for mirror in self.mirrors if mirror.gap]
        lower[gaps], upper[gaps] = (ends[gaps] for ends in self.box(int(self.region_of(self.start))))
        return replace(self, mirrors=(), lower=lower, upper=upper)

    def log_density(self, x: Reals, gradient: Reals | None = None) -> float:
        """At `x`, wrapped. The gradient is written to `gradient` if that is given."""
        x = self.wrap(x)
        value = self.density(
            self.words, x, x if gradient is None else gradient, VALUE if gradient is None else GRADIENT
        )
        return value if value == value else self.fail(x)

    def guide_error(self, region: int, centre: Reals, factor: Array) -> float:
        """How much the guide's log density scatters about the true one, over a Gaussian; NaN if that is unknown."""
        assert self.guide is not None
        guide, steps = replace(self, words=self.guide), factor[self.rough :]
        points = centre + np.random.default_rng(0).standard_normal((12, len(steps))) @ steps
        errors = np.array([guide.log_density(x) - self.log_density(x) for x in np.clip(points, *self.box(region))])
        errors = errors[np.isfinite(errors)]
        return float(errors.std(ddof=1)) if len(errors) > 3 else np.nan

    def wrap(self, x: Array) -> Array:
        x, on = np.array(x, float), self.periodic
        x[..., on] -= self.period[on] * ((x[..., on] - self.lower[on]) // self.period[on])
        return x

    def difference(self, x: Array, origin: Array) -> Array:
        """`x - origin`, the short way round for periodic coordinates."""
        distance, on = x - origin, self.periodic
        distance[..., on] -= self.period[on] * np.rint(distance[..., on] / self.period[on])
        return distance

    def region_of(self, x: Array) -> Array:
        return sum(
            ((x[..., m.coordinate] >= m.pivot) << k for k, m in enumerate(self.mirrors)), np.zeros(x.shape[:-1], int)
        )

    def box(self, region: int) -> tuple[Reals, Reals]:
        """A region's lower and upper limits; none for periodic coordinates."""
        lower, upper = np.where(self.periodic, -np.inf, self.lower), np.where(self.periodic, np.inf, self.upper)
        for k, (i, pivot, gap) in enumerate(self.mirrors):
            if region >> k & 1:
                lower[i] = pivot + gap
            else:
                upper[i] = pivot - gap if gap else np.nextafter(pivot, -np.inf)
        return lower, upper
