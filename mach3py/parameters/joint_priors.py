"""Priors that several parameters share, other than a correlated Gaussian."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mach3py.arrays import Array
from mach3py.config import expressions
from mach3py.config.expressions import Node, constant, evaluate, substitute
from mach3py.config.shape_spec import Tabulated
from mach3py.errors import UserError
from mach3py.formulas.curves import read, written
from mach3py.parameters.mixtures import Mixture
from mach3py.parameters.parameter import Parameter
from mach3py.parameters.shapes import tabulated

CELLS = 400  # along each axis, beside the table's own

Propose = Callable[[np.random.Generator, int], tuple[Array, Array]]


class TablePrior(NamedTuple):
    """`node` is the log density, in which the parameters are named 0 and 1. With a gap, it is in the absolute value."""

    names: list[str]
    node: Node
    axes: Sequence[Array]

    def log_density(self, x: Array) -> Array:
        return evaluate(self.node, x.__getitem__)

    def record(self) -> dict[str, Any]:
        return {"names": self.names, "formula": written(self.node)}

    def proposal(self, items: Sequence[Parameter]) -> tuple[Propose, float]:
        """From small cells, in none of which the density exceeds that of the highest corner."""
        free, edges = [item.fixed_at is None for item in items], []
        for item, axis in zip(items, self.axes, strict=True):
            low = item.lower if item.gap is None else item.gap
            if item.improper:
                raise UserError(f"the prior of {item.name} holds beyond its table, so it is improper; give it bounds")
            points = (
                np.r_[np.linspace(low, item.upper, CELLS), axis.clip(low, item.upper)] if item.fixed_at is None else 0
            )
            edges.append(np.unique(points) if item.fixed_at is None else np.full(2, item.start))
        corners = self.log_density(np.array(np.meshgrid(*edges, indexing="ij")))
        tops = np.maximum.reduce([corners[:-1, :-1], corners[1:, :-1], corners[:-1, 1:], corners[1:, 1:]])
        masses = np.exp(tops) * np.outer(*(np.diff(e) if f else np.ones(1) for e, f in zip(edges, free, strict=True)))

        def propose(rng: np.random.Generator, n: int) -> tuple[Array, Array]:
            cells = np.unravel_index(rng.choice(masses.size, n, p=masses.ravel() / masses.sum()), masses.shape)
            x = np.array([e[i] + np.diff(e)[i] * rng.random(n) for e, i in zip(edges, cells, strict=True)])
            return x[free], self.log_density(x) - tops[cells]

        return propose, math.log(masses.sum())


class MixturePrior(NamedTuple):
    """In the signed values of the parameters."""

    names: list[str]
    mixture: Mixture

    def log_density(self, x: Array) -> Array:
        return self.mixture.log_density(x)

    def record(self) -> dict[str, Any]:
        return {"names": self.names, "mixture": self.mixture._asdict()}

    def proposal(self, items: Sequence[Parameter]) -> tuple[Propose, float]:
        held = np.array([item.fixed_at is not None for item in items])
        mixture = self.mixture.given(held, np.array([item.start for item in items])[held])
        free = [item for item in items if item.fixed_at is None]

        def propose(rng: np.random.Generator, n: int) -> tuple[Array, Array]:
            x, _, inside = mixture.draw(rng, n)
            for item, values in zip(free, x, strict=True):
                inside &= item.allows(values)
            return x, np.where(inside, 0.0, -np.inf)

        return propose, float(np.logaddexp.reduce(mixture.log_weights))


Joint = TablePrior | MixturePrior


def from_record(record: dict[str, Any]) -> Joint:
    if "mixture" in record:
        return MixturePrior(record["names"], Mixture(**record["mixture"]))
    return TablePrior(record["names"], read(record["formula"]), ())


def table_prior(items: Sequence[Parameter], table: Tabulated) -> tuple[list[Parameter], TablePrior]:
    """The parameters, kept to the table, and their prior."""
    if items[0] is items[1]:
        raise UserError(f"{items[0].name} is named twice; name two parameters")
    if taken := [item.name for item in items if item.sigma or item.stated]:
        raise UserError(f"{taken[0]} has a prior already, and would have two; remove one")
    shape = tabulated(table, [expressions.name(k) for k in (0, 1)])
    peak = evaluate(shape.log_density, np.meshgrid(*shape.landmarks).__getitem__).max()
    node = substitute(
        Node("-", shape.log_density, constant(peak)),
        lambda k: expressions.name(k) if items[int(k)].gap is None else Node("abs", expressions.name(k)),
    )
    kept = []
    for item, axis, width in zip(items, shape.landmarks, shape.widths, strict=True):
        item = item if table.beyond == "hold" else item.supported(axis[0], axis[-1])
        description = {"width": width if math.isfinite(item.upper - item.lower) else None}
        kept.append(replace(item, stated="a joint table", shape=description))
    prior = TablePrior([item.name for item in items], node, shape.landmarks)
    if prior.log_density(np.array([item.start for item in items])) == -math.inf:
        raise UserError("the density is 0 at the nominal values; choose another `value`")
    return kept, prior
