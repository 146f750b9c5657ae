"""All parameters of a fit: their names, bounds, priors and named points."""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mach3py.config import expressions
from mach3py.config.expressions import CONSTANTS, Node, evaluate, parse, substitute
from mach3py.config.spec import Config
from mach3py.errors import UserError, unknown
from mach3py.formulas.curves import linear
from mach3py.packing import Array, Reals
from mach3py.parameters.declarations import Declarations
from mach3py.parameters.earlier_fits import HANDED_OVER
from mach3py.parameters.gaussians import ABSOLUTE, Gaussians, gaussians
from mach3py.parameters.joint_priors import Joint, TablePrior, table_prior
from mach3py.parameters.ordering import Ordering, ordering_prior
from mach3py.parameters.parameter import Parameter, spread
from mach3py.parameters.shaped_priors import ShapedPrior, shaped_prior

if TYPE_CHECKING:
    from mach3py.parameters.factors import Factor

Values = Mapping[str, Any] | str | None


class Tracker(Mapping[str, Parameter]):
    """The independent parameters, by name. The k-th has slot k + 1 in the table, and position k in a vector.

    Parameters that full correlations determine (`tied`) and `derived` quantities are expressions of them.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        declared = Declarations(config)
        self._all, self.vectors, self.aliases = declared.all, declared.vectors, declared.aliases
        self.blocks, self.earlier, self.expand = declared.blocks, declared.earlier, declared.expand
        self.unreduced = declared.unreduced
        self.tied = {name: self._all[name] for name in declared.ties}
        self.slots = {name: k + 1 for k, name in enumerate(name for name in self._all if name not in self.tied)}
        self._meanings = {name: expressions.name(slot) for name, slot in self.slots.items()}
        for name, (offset, slopes) in declared.ties.items():
            self._meanings[name] = linear(offset, list(slopes.values()), [self._meanings[key] for key in slopes])
        self.free = [name for name in self if self[name].fixed_at is None]
        self._start = np.array([parameter.start for parameter in self.values()])
        self.nominal = np.array([parameter.nominal for parameter in self.values()])
        with config.at("principal_components" if config.principal_components else "correlations"):
            for name, follower in self.tied.items():
                self._check_implied(name, follower.nominal, self.nominal)
                if follower.fixed_at is not None:
                    self._check_implied(name, follower.fixed_at, self._start)
        for name in config.derived:
            with config.at("derived", name):
                if name in self._all or name in self.aliases or name in CONSTANTS:
                    raise UserError("this name is taken by a parameter or a constant; choose another")
                self.meaning(name)
        self.shaped: dict[str, ShapedPrior] = {}
        self.joint: list[Joint] = [fit.mixture for fit in self.earlier if fit.mixture]
        self._shape()
        for name, values in config.tunes.items():
            with config.at("tunes", name):
                self.vector(values)
        with config.at("ordering_prior"):
            self.ordering = self._ordering()

    def __getitem__(self, name: str) -> Parameter:
        return self._all[self.aliases.get(name, name)]

    def __iter__(self) -> Any:
        return iter(self.slots)

    def __len__(self) -> int:
        return len(self.slots)

    @property
    def stored(self) -> list[str]:
        """The names that a chain holds: all parameters, and the derived quantities."""
        return [*self._all, *self._config.derived]

    @property
    def known(self) -> list[str]:
        """The names that an expression may use."""
        return [*self.stored, *self.aliases]

    def defines(self, name: str) -> bool:
        return name in self or name in self._config.derived

    def role(self, *roles: str) -> Parameter | None:
        """The independent parameter that has the first of these roles, if any does."""
        return next((self[role] for role in roles if role in self and self[role].name in self.slots), None)

    def meaning(self, name: str, within: tuple[str, ...] = ()) -> Node:
        """A name, as an expression of slots."""
        name = self.aliases.get(name, name)
        if name not in self._meanings:
            if name in self.vectors:
                raise UserError(f"{name} is a vector; name one element, such as {self.vectors[name][0]}")
            if name not in self._config.derived:
                raise unknown("parameter", name, self.known)
            if name in within:
                raise UserError(f"{name} is defined by itself: {' -> '.join((*within, name))}")
            formula = parse(self._config.derived[name])
            self._meanings[name] = substitute(formula, lambda inner: self.meaning(inner, (*within, name)))
        return self._meanings[name]

    def bind(self, expression: str) -> Node:
        """An expression of parameters, as one of slots."""
        return substitute(parse(expression), self.meaning)

    def value(self, node: Node, vector: Array | Sequence[Any]) -> Any:
        """A bound expression at a vector, or at an array of them shaped (parameter, ...)."""
        return evaluate(node, lambda slot: vector[slot - 1])

    def is_blind(self, name: str) -> bool:
        """It is marked blind, or follows from a parameter that is."""
        if name in self.vectors or name in self.slots:
            return self[self.vectors.get(name, [name])[0]].blind
        sources = list(self)
        return (name in self and self[name].blind) or any(self[sources[k - 1]].blind for k in self.meaning(name).names)

    def show(self, name: str, value: Any) -> str:
        """`name = value`, for a message."""
        return f"{name} = {'(blind)' if self.is_blind(name) else value}"

    def vector(self, values: Values = None, base: Reals | None = None) -> Reals:
        """The vector of a tune or of values by name. The rest are as in `base`: nominal, or `fixed_at` if fixed."""
        if isinstance(values, str):
            tunes: dict[str, Any] = {"nominal": {}} | self._config.tunes
            if values not in tunes:
                raise unknown("tune", values, tunes)
            values = tunes[values]
        vector, implied = (self._start if base is None else base).copy(), {}
        for key, given in (values or {}).items():
            for name, value in self._elements(key, given):
                if not math.isfinite(value):
                    raise UserError(f"{name} is {value}, and must be a finite number")
                if name in self.slots:
                    vector[self.slots[name] - 1] = self._all[name].wrap(value)
                else:
                    implied[name] = value
        for name, value in implied.items():
            self._check_implied(name, value, vector)
        return vector

    @cached_property
    def prior_terms(self) -> list[Gaussians]:
        """The Gaussian priors: one term for each correlated block, and one for all the rest."""

        def term(names: Sequence[str], correlation: Array | None) -> Gaussians:
            items = [self[name] for name in names]
            folds = [item.period if item.gap is None else ABSOLUTE for item in items]
            means, sigmas = [item.mean or 0.0 for item in items], [item.sigma or 1.0 for item in items]
            return gaussians([self.slots[name] for name in names], means, sigmas, correlation, folds)

        correlated = {name for block in self.blocks for name in block.names}
        alone = [name for name in self if self[name].sigma and name not in correlated]
        return [term(alone, None), *(term(block.names, block.correlation) for block in self.blocks)]

    @cached_property
    def prior_formulas(self) -> list[Node]:
        """The log densities of the priors that the interpreter computes."""
        tables = [prior for prior in self.joint if isinstance(prior, TablePrior)]
        bound = (substitute(t.node, [self._meanings[name] for name in t.names].__getitem__) for t in tables)  # type: ignore[arg-type]
        return [*(prior.log_density for prior in self.shaped.values()), *bound]

    def draw(self, rng: np.random.Generator, n: int) -> Array:
        """Independent draws from the prior, as vectors shaped (parameter, n). An improper prior is refused."""
        vectors = np.repeat(self._start[:, None], n, 1)
        for factor in self._factors:
            vectors[[self.slots[item.name] - 1 for item in factor.items]] = factor.draw(rng, n)
        return vectors

    def holding(self, values: Mapping[str, float]) -> "Tracker":
        """The same with these parameters fixed at these values, so that `draw` throws the rest given them."""
        other = copy(self)
        vars(other).pop("_factors", None)
        other._all = self._all | {name: replace(self[name], fixed_at=value) for name, value in values.items()}
        other._start, other.free = self.vector(values), [name for name in self.free if name not in values]
        return other

    @property
    def log_normaliser(self) -> float:
        """ln of the integral of exp(log_prior) over the free parameters. An improper prior is refused."""
        return sum(factor.log_integral[0] for factor in self._factors)

    @property
    def log_normaliser_error(self) -> float:
        """0, unless bounds cut into a joint prior, which is then integrated by Monte Carlo."""
        return math.hypot(*(factor.log_integral[1] for factor in self._factors))

    @cached_property
    def _factors(self) -> list["Factor"]:
        from mach3py.parameters.factors import factors

        with self._config.at("parameters"):
            return list(factors(self))

    def _elements(self, key: str, given: Any) -> Iterable[tuple[str, float]]:
        names = self.vectors.get(key) or [self.aliases.get(key, key)]
        numbers = [given] if isinstance(given, float) else np.ravel(given).astype(float).tolist()
        return zip(names, spread(key, numbers, len(names)), strict=True)

    def _check_implied(self, name: str, value: float, vector: Reals) -> None:
        node = self.meaning(name)
        implied, slack = self.value(node, vector), 1e-6 * (self[name].scale if name in self else abs(value))
        if abs(implied - value) > slack:
            sources = ", ".join(source for source, slot in self.slots.items() if slot in node.names)
            raise UserError(
                f"{name} follows from {sources}, which makes it {implied:g}, not {value:g}; set that instead"
            )

    def _shape(self) -> None:
        config = self._config
        for key, spec in config.parameters.items():
            with config.at("parameters", key, "prior"):
                for name in self.vectors.get(key, [key]):
                    if spec.prior and self[name].stated != HANDED_OVER:
                        self._all[name], prior = shaped_prior(self[name], spec.prior, self)
                        self.shaped |= {name: prior} if prior else {}
        for position, joint in enumerate(config.joint_priors):
            with config.at("joint_priors", position):
                for name in set(joint.parameters).difference(self._all, self.aliases):
                    raise unknown("parameter", name, self._all)
                items, table = table_prior([self[name] for name in joint.parameters], joint.table)
                self._all |= {item.name: item for item in items}
                self.joint.append(table)

    def _ordering(self) -> Ordering | None:
        if "dm2_32" in self and "dm2_31" in self:
            raise UserError("dm2_32 and dm2_31 are both parameters; keep one, and the other follows")
        if splitting := self.role("dm2_32", "dm2_31"):
            stated = (fit.first_fit.normal_ordering for fit in self.earlier if splitting.name in fit.parameters)
            own = self.shaped.get(splitting.name)
            normal = 1 - float(own.quadrature.below(0)) if own and splitting.gap is None else next(stated, None)
            return ordering_prior(splitting, self._config.ordering_prior, normal)
        if self._config.ordering_prior:
            raise UserError("there is no parameter dm2_32 or dm2_31; add one, or remove ordering_prior")
        return None
