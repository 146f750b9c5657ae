"""What follows from the evidences of several models: Bayes factors, probabilities, and the averaged posterior."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mach3py.chains.stored import in_memory
from mach3py.errors import UserError, unknown
from mach3py.packing import Array, Reals
from mach3py.parameters.tracker import Tracker
from mach3py.results.chain import ORDERINGS, Chain
from mach3py.results.odds import strength
from mach3py.results.weights import Estimate
from mach3py.studies.evidence import Evidence

Labels = str | Iterable[str]
REPEATS = 20_000  # of a model that is a single point, at a probability of 1


class Row(NamedTuple):
    """One model. The Bayes factor is against the comparison's `reference`."""

    log_evidence: float
    error: float
    log_bayes_factor: Estimate
    strength: str
    prior: float
    probability: Estimate


class Average(NamedTuple):
    mean: Estimate
    sd: float
    central_90: tuple[float, ...]


@dataclass(frozen=True)
class Comparison:
    """Wherever a label is taken, so is a list of them, which stands for any one of those models."""

    evidences: dict[str, Evidence]
    priors: dict[str, float]
    reference: str
    nulls: tuple[str, ...]
    """The models in which something is held, if the others are nested in one."""
    seed: int
    conditional: bool = False
    """All models were handed the same posterior, and the evidences are those of the new data given the earlier ones."""
    alternatives: dict[str, "Comparison"] = field(default_factory=dict)

    @property
    def rows(self) -> dict[str, Row]:
        return {label: self._row([label]) for label in self.evidences}

    @property
    def null(self) -> Row | None:
        """The nulls as one hypothesis, such as that CP is conserved."""
        return self._row(self.nulls) if self.nulls else None

    @property
    def orderings(self) -> dict[str, "Comparison"]:
        """The same comparison given each mass ordering, if every model has both."""
        if not all(found.orderings for found in self.evidences.values()):
            return {}
        return {
            name: replace(self, evidences={k: e.orderings[name] for k, e in self.evidences.items()}, alternatives={})
            for name in ORDERINGS
        }

    def log_bayes_factor(self, label: Labels, against: Labels) -> Estimate:
        (top, pulls), (bottom, others) = self._together(label), self._together(against)
        return Estimate(top - bottom, self._error(pulls - others))

    def probability(self, label: Labels) -> Estimate:
        shares, chosen = self._together(self.evidences)[1], self._chosen(label)
        total = float(shares[chosen].sum())
        return Estimate(total, self._error(shares * (chosen - total)))

    def average(self, expression: str) -> Average:
        """A summary of the averaged posterior. The mean's error includes that of the models' probabilities."""
        chain, which = self._averaged
        marginal = chain.marginal(expression)
        pulls = np.bincount(which, marginal.deviations() * chain.weights, len(self.priors)) / len(chain)
        mean = Estimate(marginal.mean.value, math.hypot(marginal.mean.error, self._error(pulls)))
        return Average(mean, marginal.sd.value, tuple(marginal.domain.wrap(marginal.quantiles([0.05, 0.95])).tolist()))

    @property
    def averaged(self) -> Chain:
        """The posterior of the quantities that all models share, averaged over the models by their probabilities."""
        return self._averaged[0]

    def _asdict(self) -> dict[str, Any]:
        keys = "null", "reference", "orderings", "alternatives", "conditional", "seed"
        return {"models": self.rows} | {key: getattr(self, key) for key in keys}

    def _row(self, labels: Sequence[str]) -> Row:
        (log, shares), factor = self._together(labels), self.log_bayes_factor(labels, self.reference)
        prior = sum(self.priors[label] for label in labels)
        return Row(log, self._error(shares), factor, strength(*factor), prior, self.probability(labels))

    @cached_property
    def _averaged(self) -> tuple[Chain, Array]:
        """With the index of the model behind each draw."""
        trackers = [found.model.parameters for found in self.evidences.values()]
        if not (names := [name for name in trackers[0].stored if all(t.defines(name) for t in trackers)]):
            raise UserError("the models share no parameter or derived quantity, so there is nothing to average")
        blocks = []
        for i, (label, found) in enumerate(self.evidences.items()):
            tracker, share = trackers[i], self.probability(label).value
            repeats = 1 if tracker.free else math.ceil(REPEATS * share)
            columns = [tracker.value(tracker.meaning(name), found.points) for name in names]
            block = np.array(np.broadcast_arrays(*columns, i, found.weights * share / max(repeats, 1)), float)
            blocks.append(np.repeat(block[:, block[-1] > 0], repeats, 1))
        *columns, which, weights = np.random.default_rng(self.seed).permutation(np.concatenate(blocks, 1), 1)
        entries = {name: _entry(name, trackers) for name in names}
        stored = in_memory(dict(zip(names, columns, strict=True)), weights, entries, aliases=trackers[0].aliases)
        return Chain(stored), which.astype(int)

    def _chosen(self, labels: Labels) -> Array:
        labels = [labels] if isinstance(labels, str) else list(labels)
        for label in set(labels) - self.evidences.keys():
            raise unknown("model", label, self.evidences)
        return np.array([label in labels for label in self.evidences])

    def _together(self, labels: Labels) -> tuple[float, Reals]:
        """ln Z given that one of these models holds, and each model's share of it."""
        chosen, priors = self._chosen(labels), np.array(list(self.priors.values()))
        logs = np.array([found.log_evidence for found in self.evidences.values()]) + np.log(priors)
        total = float(np.logaddexp.reduce(logs := np.where(chosen, logs, -np.inf)))
        return total - math.log(priors[chosen].sum()), np.exp(logs - total) if total > -math.inf else 0.0 * priors

    def _error(self, slopes: Reals) -> float:
        """Of a quantity with these derivatives by each model's ln Z."""
        return math.hypot(*(slopes * [found.error for found in self.evidences.values()]))


def _entry(name: str, trackers: list[Tracker]) -> dict[str, Any]:
    """What a chain's header says of a quantity: whether it is blind, and where it can lie in any of the models."""
    entry: dict[str, Any] = {"blind": any(tracker.is_blind(name) for tracker in trackers)}
    if all(name in tracker for tracker in trackers):
        items = [tracker[name] for tracker in trackers]
        entry |= {"lower": min(item.lower for item in items), "upper": max(item.upper for item in items)}
        entry["periodic"] = all(item.periodic for item in items)
    return entry
