"""Credible intervals and modes of one quantity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mach3py.errors import UserError, unknown
from mach3py.results.density.estimate import Density
from mach3py.results.level_sets import find_pieces, integrate_curve
from mach3py.results.marginal import Domain, Marginal
from mach3py.results.weights import Estimate, Values

KINDS = "highest_density", "central", "upper", "lower"
OMITTED_TAIL = 0.005
Pair = tuple[float, float]


@dataclass(frozen=True)
class Interval:
    """A sequence of (low, high) pieces, with the Monte Carlo errors of their ends in `errors`.

    On a circle, a piece with low > high runs through the end of the range. `x in interval` knows that.
    A highest-density set is taken in the density of `variable`, and has the `content` that held-out draws give it.
    """

    level: float
    kind: str
    pieces: tuple[Pair, ...]
    errors: tuple[Pair, ...]
    domain: Domain
    variable: str
    content: Estimate | None

    def __iter__(self) -> Iterator[Pair]:
        return iter(self.pieces)

    def __len__(self) -> int:
        return len(self.pieces)

    def __getitem__(self, index: int) -> Pair:
        return self.pieces[index]

    def __contains__(self, value: float) -> bool:
        return bool(self.contains(np.asarray(value)))

    def contains(self, values: Values) -> Values:
        values, inside = self.domain.wrap(values), np.zeros(np.shape(values), bool)
        for low, high in self:
            inside |= (values >= low) & (values <= high) if low <= high else (values >= low) | (values <= high)
        return inside

    def __str__(self) -> str:
        pieces = (map(Estimate, ends, errors) for ends, errors in zip(self.pieces, self.errors, strict=True))
        return " ∪ ".join(f"[{low}, {high}]{' wrapping' * (low.value > high.value)}" for low, high in pieces) or "empty"

    def _asdict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("level", "kind", "variable", "pieces", "errors", "content")}


class Curve(NamedTuple):
    """The density of `variable` at `x`, which is not evenly spaced, with the intervals that the chain supports."""

    x: Values
    density: Values
    intervals: list[Interval]
    periodic: bool
    variable: str

    def span(self, least: float) -> Pair:
        """A range with the intervals, all but OMITTED_TAIL of each tail, and every density over `least` of the peak."""
        cumulative = integrate_curve(self.x, self.density)
        ends = list(np.interp(np.array([OMITTED_TAIL, 1 - OMITTED_TAIL]) * cumulative[-1], cumulative, self.x))
        ends += [end for interval in self.intervals for piece in interval for end in piece]
        x = self.x if self.periodic else np.append(self.x[self.density >= least * self.density.max()], ends)
        return float(x.min()), float(x.max())

    def under(self, interval: Interval) -> Iterator[tuple[Values, Values]]:
        """The stretches of the curve above an interval."""
        for start, end in interval:
            for low, high in [(start, end)] if start <= end else [(start, self.x[-1]), (self.x[0], end)]:
                x = np.concatenate([[low], self.x[(self.x > low) & (self.x < high)], [high]])
                yield x, np.interp(x, self.x, self.density)


class Intervals:
    """Those of one marginal, sharing its density. With `layer`, one height cuts through both orderings."""

    def __init__(self, marginal: Marginal, layer: Values | None = None) -> None:
        self.marginal, self._layer = marginal, layer
        self._highest: dict[float, list[Interval]] = {}

    def of_kind(self, probability: float, kind: str) -> Interval:
        marginal, domain = self.marginal, self.marginal.domain
        if kind not in KINDS:
            raise unknown("kind of interval", kind, KINDS)
        if marginal.constant:
            low = high = marginal.mean
        elif kind == "highest_density" and not marginal.atoms:
            return self.highest(probability)[0]
        elif kind == "highest_density" and marginal.atoms and marginal.atoms[1].sum() >= probability:
            points, masses = marginal.atoms
            points = np.sort(points[: np.searchsorted(masses.cumsum(), probability) + 1])
            content = marginal.weights.estimate(np.isin(marginal.values, points))
            pieces = [(point, point) for point in points.tolist()]
            return self._build_interval(probability, kind, pieces, [(0, 0)] * len(pieces), content)
        elif kind in ("central", "highest_density"):  # part discrete and part continuous, it has no density
            kind = "central"
            low, high = marginal.quantile((1 - probability) / 2), marginal.quantile((1 + probability) / 2)
        elif domain.periodic:
            raise UserError(f"{marginal.name} is periodic, so it has no {kind} limit; ask for another kind of interval")
        elif kind == "upper":
            low, high = Estimate(domain.lower, 0.0), marginal.quantile(probability)
        else:
            low, high = marginal.quantile(1 - probability), Estimate(domain.upper, 0.0)
        return self._build_interval(probability, kind, [(low.value, high.value)], [(low.error, high.error)])

    def draws_beyond(self, probability: float, kind: str) -> float:
        """0 unless the draws outside the interval bear out its level, on each side if it is a central one."""
        marginal, interval = self.marginal, self.of_kind(probability, kind)
        sides = [~interval.contains(marginal.values)]
        if interval.kind == "central":
            sides = [sides[0] & (sign * marginal.deviations() > 0) for sign in (1, -1)]
        found = [marginal.weights.estimate(side) for side in sides]
        if marginal.constant or not all(0.5 < mass * len(sides) / (1 - probability) < 2 for mass, _ in found):
            return 0.0
        return len(sides) * min((mass / error) ** 2 for mass, error in found)

    def highest(self, probability: float) -> list[Interval]:
        """The highest-density set in each layer."""
        if probability not in self._highest:
            layers = range(self._density.layer_count)
            self._highest[probability] = [self._find_layer_interval(layer, probability) for layer in layers]
        return self._highest[probability]

    def mode(self) -> Estimate:
        """Where the marginal density peaks."""
        if self.marginal.constant:
            return self.marginal.mean
        if self.marginal.atoms and self.marginal.ess > 30:
            return Estimate(float(self.marginal.atoms[0][0]), 0.0)
        return self._density.find_mode(0)[0]

    def curves(self, probabilities: list[float]) -> list[Curve]:
        intervals = [self.highest(probability) for probability in probabilities]
        (x,) = self._density.grid
        marginal = self.marginal
        return [
            Curve(x, values, [layers[layer] for layers in intervals], marginal.domain.periodic, marginal.name)
            for layer, values in enumerate(self._density.values)
        ]

    @cached_property
    def _density(self) -> Density:
        return Density([self.marginal], self._layer)

    def _find_layer_interval(self, layer: int, probability: float) -> Interval:
        ends, errors, content = find_pieces(self.marginal, self._density, layer, probability)
        return self._build_interval(probability, KINDS[0], ends.tolist(), errors.tolist(), content)

    def _build_interval(
        self, level: float, kind: str, pieces: Sequence[Any], errors: Sequence[Any], content: Estimate | None = None
    ) -> Interval:
        marginal = self.marginal
        return Interval(
            level, kind, tuple(map(tuple, pieces)), tuple(map(tuple, errors)), marginal.domain, marginal.name, content
        )
