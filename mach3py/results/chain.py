"""A chain, opened for reading, and the questions that it answers."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mach3py.chains.chain_file import write_chain_file
from mach3py.chains.merging import merged
from mach3py.chains.rearranging import amended, cut, resampled, starts_after, weighted
from mach3py.chains.sources import destination, open_stored
from mach3py.chains.stored import Stored, in_memory
from mach3py.errors import UserError, unknown
from mach3py.results import odds
from mach3py.results.columns import Columns
from mach3py.results.convergence import Judge, Verdict
from mach3py.results.covariance import Covariance, covariance
from mach3py.results.density.estimate import Density
from mach3py.results.domains import restrict_domain
from mach3py.results.intervals import KINDS, Curve, Interval, Intervals
from mach3py.results.levels import LEAST_BEYOND, Level, probability_of, supports, unsupported
from mach3py.results.marginal import Marginal
from mach3py.results.modes import get_modes
from mach3py.results.priors import Priors
from mach3py.results.regions import Region
from mach3py.results.weights import Estimate, Values, Weights

ORDERINGS = "normal", "inverted"


def open_chain(
    path: str | Path, *,
    burn_in: int | None = None, thin: int = 1, unblind: bool = False, constraints: Sequence[str] | None = None,
) -> "Chain":  # fmt: skip
    """Open a run's folder, finished or not; a chain.h5; a MaCh3 chain; or a NuMCMCTools release.

    `burn_in` draws are left out of each chain: by default none, or a fifth of a MaCh3 chain, which holds its warm-up.
    `constraints` names those inside a release to apply; by default, the ones that the release asks for.
    """
    stored = _with_constraints(open_stored(Path(path)), constraints)
    return Chain(cut(stored, max(starts_after(stored, burn_in)), thin), unblind)


def merge(
    paths: Iterable[str | Path], *, burn_in: int | Sequence[int] | None = None, thin: int = 1, trim: bool = False
) -> "Chain":
    """The chains of several runs of one model. Different models, and the same chain twice, are refused.

    `burn_in` is one number, one for each run, or one for each chain. Chains of unequal length are refused, unless
    `trim` allows keeping only as many last draws of each as the shortest has.
    """
    return Chain(
        merged([*map(Path, paths)], lambda path: _with_constraints(open_stored(path), None), burn_in, thin, trim)
    )


def _with_constraints(stored: Stored, names: Sequence[str] | None) -> Stored:
    if not stored.header.get("constraints") and not names:
        return stored
    from mach3py.results.surfaces import with_embedded_constraints

    return with_embedded_constraints(stored, names)


class Chain:
    """Draws by name, read when they are asked for. Wherever a name is taken, so is an expression of names."""

    def __init__(self, stored: Stored, unblind: bool = False) -> None:
        self.stored, self.unblind, self.columns = stored, unblind, Columns(stored, unblind)
        self._free = frozenset(stored.header["free"])
        self.conditions: tuple[str, ...] = ()
        self._selected: Values | None = None
        self._recent: dict[str, Intervals] = {}

    @classmethod
    def from_draws(
        cls, draws: Mapping[str, ArrayLike], weights: ArrayLike | None = None,
        parameters: Mapping[str, Mapping[str, Any]] | None = None, normal_ordering_prior: float | None = None,
    ) -> "Chain":  # fmt: skip
        """Arrays shaped (draw,) or (chain, draw). `parameters` states priors as in docs/chain-format.md."""
        return cls(in_memory(draws, weights, parameters or {}, normal_ordering_prior=normal_ordering_prior))

    def __repr__(self) -> str:
        where = "".join(f", where {condition}" for condition in self.conditions)
        return f"<Chain {self.stored.path}: {self.stored.shape[0]} × {self.stored.shape[1]} draws{where}>"

    def __len__(self) -> int:
        return math.prod(self.stored.shape) if self._selected is None else len(self._selected)

    def __contains__(self, expression: str) -> bool:
        return self.columns.shows(expression)

    def __getitem__(self, expression: str) -> Values:
        """The draws of all chains, end to end. Use them with `weights`."""
        return np.array(self.columns.values(expression, self._selected))

    def by_chain(self, expression: str) -> Values:
        """Shaped (chain, draw), whatever the conditions."""
        return np.array(self.columns.values(expression)).reshape(self.stored.shape)

    @property
    def names(self) -> list[str]:
        """Of the stored quantities and the usual built-in ones, without any that are blind."""
        return self.columns.everything()

    @property
    def free(self) -> list[str]:
        """The names of the parameters that were sampled, without any that are blind."""
        return [name for name in self.stored.header["free"] if name not in self.columns.blind]

    @property
    def weights(self) -> Values:
        """One for each draw, with a mean of 1."""
        if (weights := self._all_weights) is None:
            return np.ones(len(self))
        weights = weights if self._selected is None else weights[self._selected]
        return weights / weights.mean()

    @property
    def is_weighted(self) -> bool:
        """It has weights or conditions."""
        return bool(self.conditions) or self._all_weights is not None

    def where(self, condition: str) -> "Chain":
        """The posterior given that the condition holds."""
        if not self.holds(condition).any():
            value, _, bound = self.probability(condition)
            outcome = (
                f"below {value:.2g}; run for longer" if bound or not value else f"{value:.2g}; fit with both_orderings"
            )
            raise odds.NeverVisited(f"no draw has {condition}, {'so' if bound else 'and'} its probability is {outcome}")
        other, rows = Chain(self.stored, self.unblind), np.flatnonzero(self.columns.values(condition, self._selected))
        other.columns, other._all_weights, other.conditions = (
            self.columns,
            self._all_weights,
            (*self.conditions, condition),
        )
        other._selected = rows if self._selected is None else self._selected[rows]
        return other

    def ordering(self, which: str) -> "Chain":
        """The posterior given the "normal" or the "inverted" ordering."""
        if which not in ORDERINGS:
            raise unknown("ordering", which, ORDERINGS)
        return self.where(odds.ordering_condition(self.columns, which))

    def by_ordering(self) -> dict[str, "Chain"]:
        """The posterior given each ordering that has draws; empty if the ordering is blind or no part of the fit."""
        if not (self.columns.splitting and self.columns.splitting in self):
            return {}
        normal = self.holds(odds.ordering_condition(self.columns, "normal"))
        return {
            name: self.ordering(name)
            for name, some in zip(ORDERINGS, (normal.any(), not normal.all()), strict=True)
            if some
        }

    def mean(self, expression: str) -> Estimate:
        """The circular mean for a periodic parameter."""
        return self.marginal(expression).mean

    def sd(self, expression: str) -> Estimate:
        return self.marginal(expression).sd

    def median(self, expression: str) -> Estimate:
        return self.marginal(expression).quantile(0.5)

    def mode(self, expression: str) -> Estimate:
        """The peak of the marginal density."""
        return self._intervals(expression).mode()

    def supports(self, level: Level, *expressions: str, kind: str = KINDS[0]) -> bool:
        """The chain is long enough for an interval or region of these at this level."""
        if all(m.exact or supports(probability_of(level), m.ess) for m in map(self.marginal, expressions)):
            return True
        is_biased = "bias" in self.stored.header and len(expressions) == 1
        return is_biased and self.draws_beyond(expressions[0], level, kind) >= LEAST_BEYOND

    def draws_beyond(self, expression: str, level: Level, kind: str = KINDS[0]) -> float:
        """How many independent draws outside an interval would give the probability there as well as the chain does."""
        return self._intervals(expression).draws_beyond(probability_of(level), kind)

    def interval(self, expression: str, level: Level = "1sigma", kind: str = KINDS[0]) -> Interval:
        """`kind` is "highest_density", "central", "upper" or "lower". A level such as 0.9, "90%" or "2sigma"."""
        return self._intervals(expression).of_kind(self._supported(level, expression, kind=kind), kind)

    def joint_intervals(self, expression: str, level: Level = "1sigma") -> dict[str, Interval]:
        """By ordering, the parts of one highest-density set over both. The disfavoured ordering's may be empty."""
        found = Intervals(self._varying(expression), self._inverted()).highest(self._supported(level, expression))
        return dict(zip(ORDERINGS, found, strict=True))

    def curves(self, expression: str, levels: Iterable[Level] = (), joint: bool = False) -> list[Curve]:
        """The smoothed density, with intervals at the supported levels: one curve, or one for each ordering."""
        marginal = self._varying(expression)
        intervals = Intervals(marginal, self._inverted()) if joint else self._intervals(expression)
        return intervals.curves([probability_of(level) for level in levels if self.supports(level, expression)])

    def region(self, x: str, y: str, level: Level = "1sigma") -> Region:
        """The highest-density region."""
        return self.regions(x, y, [level])[0][0]

    def joint_regions(self, x: str, y: str, level: Level = "1sigma") -> dict[str, Region]:
        """By ordering, the parts of one highest-density region over both."""
        return {name: found[0] for name, found in zip(ORDERINGS, self.regions(x, y, [level], True), strict=True)}

    def regions(self, x: str, y: str, levels: Iterable[Level], joint: bool = False) -> list[list[Region]]:
        """Several levels from one density: one list, or one for each ordering."""
        marginals, probabilities = [self._varying(x), self._varying(y)], [self._supported(p, x, y) for p in levels]
        density = Density(marginals, self._inverted() if joint else None)
        return [[Region((x, y), density, p, layer) for p in probabilities] for layer in range(1 + joint)]

    def probability(self, condition: str) -> odds.Probability:
        """A condition that was never or always met gives a bound."""
        return odds.probability(self, condition)

    def bayes_factor(
        self, condition: str, against: str | None = None, prior_odds: float | None = None
    ) -> odds.Probability:
        """Posterior odds over prior odds; `against` is all else by default. Prior odds follow from the header."""
        return odds.bayes_factor(self, condition, against, prior_odds)

    def covariance(self, names: Iterable[str] | str | None = None) -> Covariance:
        """Of names, groups, patterns or expressions; by default of the free parameters."""
        return covariance(self, self.columns.select(names) if names else self.free)

    def reweight(self, changes: str | Path | Mapping[str, Any] | None = None, /, **sections: Any) -> "Chain":
        """The posterior under other `priors`, `flat_in`, `constraints` or `ordering_prior`; see docs/reweighting.md.

        Give them as keywords, as a dict, or as a YAML file of ours or of MaCh3's. This chain stays as it is.
        """
        from mach3py.results.reweight_spec import read_changes
        from mach3py.results.reweighting import reweighted

        stored = reweighted(Chain(self._apply_conditions(), self.unblind), read_changes(changes, sections))
        if self.conditions:  # they stay conditions of the new chain, and join its header when it is saved
            stored.header["where"] = self.stored.header.get("where", [])
        other = Chain(stored, self.unblind)
        for condition in self.conditions:
            other = other.where(condition)
        return other

    def save(self, path: str | Path, force: bool = False) -> Path:
        """Write `path`/chain.h5, or `path` if it ends in .h5, and return its name. Blind parameters stay blind."""
        file = destination(Path(path), force, self.stored.files)
        stored = self._apply_conditions()
        file.parent.mkdir(parents=True, exist_ok=True)
        write_chain_file(file, replace(stored, header=stored.header | {"convergence": self.convergence._asdict()}))
        return file

    def _apply_conditions(self) -> Stored:
        """Return the stored draws, with no weight where a condition fails."""
        if not self.conditions:
            return self.stored
        logs = np.full(math.prod(self.stored.shape), -np.inf)
        logs[self._selected] = 0
        header = amended(self.stored.header, where=odds.given_conditions(self))
        if modes := get_modes(self.stored):
            whole = Chain(self.stored, self.unblind)
            mode_draws = Columns(modes.get_draws(), self.unblind)
            log_factors = None
            if all(self.columns.sources(text) <= set(modes.record["draw_names"]) for text in self.conditions):
                is_met = np.all([mode_draws.values(condition) == 1 for condition in self.conditions], 0)
                probability = whole.weights[self._selected].sum() / len(whole)
                log_factors = np.where(is_met, -math.log(probability), -np.inf)
            header["modes"] = modes.derive_record(whole.convergence.ess, log_factors)
        return weighted(self.stored, lambda: logs, header)

    @cached_property
    def priors(self) -> Priors:
        return Priors(self.stored.header, self.columns)

    @cached_property
    def convergence(self) -> Verdict:
        stored = None if self.conditions else self.stored.header.get("convergence")
        return Verdict(**stored) if stored else self.judge().verdict()

    def judge(self, only: Iterable[str] | None = None) -> Judge:
        """Of the parameters behind these quantities, or of all."""
        sources = None if only is None else {source for name in only for source in self.columns.sources(name)}
        return Judge(self.stored, sources, self.stored_weights)

    @cached_property
    def unweighted(self) -> "Chain":
        """The same posterior in equal weights, by repeating and dropping draws."""
        return Chain(resampled(self.stored, self.stored_weights), self.unblind)

    @cached_property
    def averages(self) -> Weights:
        """Takes means, and their errors, of arrays that follow `draws`."""
        size = len(self) if self._rows is None else len(self._rows)
        return Weights(size, None if self._all_weights is None else self._all_weights[self._rows].ravel())

    def draws(self, expression: str) -> Values:
        """The values at the draws that have any weight, which must be finite. The array must not be changed."""
        values = self.columns.values(expression, self._rows)
        if not (finite := np.isfinite(values)).all():
            raise UserError(
                f"{expression} is not a finite number in {np.sum(~finite)} draws; leave them out with `where`"
            )
        return values

    def holds(self, condition: str) -> Values:
        """Whether each of `draws` meets the condition."""
        values = self.draws(condition)
        if ((values != 0) & (values != 1)).any():
            raise UserError(f"'{condition}' is not a condition; write one such as: {condition} > 0")
        return values == 1

    def marginal(self, expression: str) -> Marginal:
        return self._intervals(expression).marginal

    @cached_property
    def _all_weights(self) -> Values | None:
        return self.stored.weights()

    @property
    def stored_weights(self) -> Values | None:
        """One for each stored draw, and 0 where a condition fails; None without weights or conditions."""
        if not self.conditions:
            return self._all_weights
        weights = np.zeros(math.prod(self.stored.shape))
        weights[self._selected] = self.weights
        return weights

    @cached_property
    def _rows(self) -> Values | None:
        if (weights := self._all_weights) is None or weights.all():
            return self._selected
        return np.flatnonzero(weights) if self._selected is None else self._selected[weights[self._selected] > 0]

    def _intervals(self, expression: str) -> Intervals:
        if expression not in self._recent:
            while len(self._recent) >= np.clip(4e6 // len(self), 2, 16):  # a region needs two at once
                del self._recent[next(iter(self._recent))]
            free = not self.columns.sources(expression).isdisjoint(self._free)
            conditions = map(self.columns.tree, odds.given_conditions(self))
            domain = restrict_domain(self.columns.domain(expression), self.columns.tree(expression), conditions)
            is_log_flat = self.priors.is_log_flat(expression)
            marginal = Marginal(expression, self.draws(expression), self.averages, domain, free, is_log_flat)
            self._recent[expression] = Intervals(marginal)
        return self._recent[expression]

    def _varying(self, expression: str) -> Marginal:
        if (marginal := self.marginal(expression)).constant:
            raise UserError(
                f"{expression} is {marginal.mean} in every draw, so it has no density; choose one that varies"
            )
        return marginal

    def _inverted(self) -> Values:
        return self.holds(odds.ordering_condition(self.columns, "inverted"))

    def _supported(self, level: Level, *expressions: str, kind: str = KINDS[0]) -> float:
        if not self.supports(level, *expressions, kind=kind):
            worst = min((m for m in map(self.marginal, expressions) if not m.exact), key=lambda m: m.ess)
            raise unsupported(probability_of(level), worst.ess, self.stored.shape[1], worst.name)
        return probability_of(level)
