"""A loaded fit: predictions, likelihood, prior and gradient as functions of parameter values."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from mach3py.config.expressions import Node
from mach3py.config.known_plugins import remember_plugins
from mach3py.config.loading import Overrides, load_config
from mach3py.config.spec import Config
from mach3py.config.systematic_spec import Response, parameter_of
from mach3py.errors import UserError
from mach3py.model.cache import cached
from mach3py.model.evaluator import Evaluator
from mach3py.model.identity import Identity
from mach3py.model.likelihood import Predict, build_likelihood, likelihood_of, replaced_data
from mach3py.model.measurements import with_shaped
from mach3py.model.posterior import LIKELIHOOD, PRIOR_ONLY, UNBOUNDED
from mach3py.model.provenance import absorbed, earlier_evidence, reached, record
from mach3py.model.unbinned import with_unbinned
from mach3py.packing import Array, Reals
from mach3py.parameters.tracker import Tracker, Values
from mach3py.samplers.density import GRADIENT
from mach3py.spectra import stages
from mach3py.spectra.event_files import Opener
from mach3py.spectra.prepare import Prepared, prepare


def load(config: str | Path | Mapping[str, Any], overrides: Overrides = ()) -> "Model":
    """Load a fit from a YAML file, or from its contents as a dict.

    `overrides` are as for `--set`: a list of "a.b.c=value", or a dict of values by "a.b.c".
    """
    return Model(load_config(config, overrides))


def scalar_formulas(config: Config, tracker: Tracker) -> list[Node]:
    """What the posterior needs in the table besides spectra: tied parameters, priors, and Gaussian measurements."""
    nodes = [tracker.meaning(name) for name in tracker.tied] + tracker.prior_formulas
    for name, measurement in config.measurements.items():
        with config.at("measurements", name, "of"):
            nodes += [tracker.bind(measurement.variables[0])] if measurement.gaussian else []
    return nodes


def prepare_cached(config: Config, tracker: Tracker, identity: Identity, opener: Opener) -> Prepared:
    def make() -> Prepared:
        return prepare(config, tracker, opener, scalar_formulas(config, tracker))

    return cached(identity.model, make, config) if config.samples else make()


class Model:
    """A pure function of the parameters.

    `values` is a dict by name (a vector takes a list) or the name of a tune. Parameters that it leaves out are at
    their nominal, or at `fixed_at` if they are fixed.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.parameters = tracker = Tracker(config)
        self._knot_ranges = self._check_knots()
        opener = Opener()
        self.identity = Identity(config, opener)
        self.prepared = prepare_cached(config, tracker, self.identity, opener)
        for position in self.prepared.unreached:
            if not (spec := config.systematics[position]).allow_empty:
                with config.at("systematics", position):
                    raise UserError(
                        f"{parameter_of(spec)} reaches no event; check `samples`, `where` and, for a shift, that the "
                        "bins or the selection use its variable. If this is meant, add allow_empty: true"
                    )

        self.prepared, shaped = with_shaped(config, tracker, self.prepared)
        self.prepared, unbinned = with_unbinned(config, tracker, self.prepared, opener)
        likelihood = build_likelihood(config, tracker, self.prepared, opener, self._nominal_predictor())
        measurements = likelihood.measurements._replace(shaped=shaped, unbinned=unbinned)
        self.likelihood = likelihood._replace(measurements=measurements)
        self.identity.observe_counts(self.data)
        for name, data in unbinned.items():
            self.identity.observe(data.observations(name))
        self.identity.data |= absorbed(self)
        remember_plugins(config)

    @property
    def record(self) -> dict[str, Any]:
        """What a chain's header keeps of the model, beside its config and its parameters."""
        return record(self)

    @property
    def earlier_evidence(self) -> tuple[float, float]:
        """ln Z and its error for the data that handed-over priors have absorbed; 0 if none, and NaN if unknown."""
        return earlier_evidence(self.parameters)

    @cached_property
    def constrained(self) -> list[str]:
        """The free parameters that the likelihood depends on."""
        return [name for name in reached(self) if self.parameters[name].fixed_at is None]

    @property
    def events(self) -> dict[str, dict[str, Array]]:
        """The observed events of each entry of `unbinned`, as columns."""
        return {name: data.events for name, data in self.likelihood.measurements.unbinned.items()}

    def simulate(
        self, values: Values, rng: np.random.Generator, size: int | None = None
    ) -> dict[str, dict[str, Array]]:
        """A replica of `events`. A run has `size` events if that is given, else the observed or a Poisson number."""
        vector = self.vector(values)
        return {name: data.simulate(vector, rng, size) for name, data in self.likelihood.measurements.unbinned.items()}

    def event_deviances(self, vector: Reals, rng: np.random.Generator) -> dict[str, tuple[float, float]]:
        """For each run of unbinned events, the χ² of the data and of a replica at this vector."""
        return {
            f"{name}/{label}".rstrip("/"): pair
            for name, data in self.likelihood.measurements.unbinned.items()
            for label, pair in data.deviances(vector, rng).items()
        }

    @property
    def data(self) -> dict[str, Array]:
        """What each sample's prediction is compared with."""
        return self.likelihood.data

    def with_data(self, data: Mapping[str, Any]) -> "Model":
        """The same model with other counts for some samples. This one is left as it is."""
        counts = replaced_data(self.data, data)
        other = self._copy()
        other.identity = self.identity.with_data(counts)
        likelihood = likelihood_of(counts, self.config, self.parameters, self.prepared, self._nominal_predictor())
        other.likelihood = likelihood._replace(measurements=self.likelihood.measurements)
        return other

    def with_log_density(self, node: Node) -> "Model":
        """The same model with a bound expression added to its log likelihood. Its identity does not show this."""
        other, layout = self._copy(), self.prepared.layout.continued()
        slots = np.append(self.prepared.log_densities, layout.scalar(node))
        other.prepared = replace(self.prepared, layout=layout, scalars=layout.scalar_tape(), log_densities=slots)
        return other

    def _copy(self) -> "Model":
        other = copy(self)
        for evaluator in "_evaluator", "_predictor", "_with_variances":
            vars(other).pop(evaluator, None)
        return other

    def _nominal_predictor(self) -> Predict:
        @lru_cache(maxsize=4)
        def spectra_at(vector: bytes) -> dict[str, Array]:
            self._predictor(np.frombuffer(vector).copy(), UNBOUNDED)
            return self._predictor.spectra()

        return lambda values: spectra_at(self.vector(values, self.parameters.nominal).tobytes())

    @cached_property
    def rough(self) -> list[str]:
        """The free parameters in which the likelihood is a staircase."""
        tracker, feeds = self.parameters, self.prepared.layout.stages
        return [name for name in tracker.free if tracker[name].stepwise or feeds[tracker.slots[name]] & stages.SHIFT]

    @cached_property
    def sampled(self) -> list[str]:
        """The free parameters in the samplers' order: the rough ones first."""
        return self.rough + [name for name in self.parameters.free if name not in self.rough]

    def predict(self, values: Values = None) -> dict[str, Array]:
        """Each sample's spectrum, with axes in the order of its `bins`."""
        self._predictor(self.vector(values), UNBOUNDED)
        return self._predictor.spectra()

    def mc_variance(self, values: Values = None) -> dict[str, Array]:
        """Each sample's Σw²."""
        self._with_variances(self.vector(values), UNBOUNDED)
        return self._with_variances.spectra(variance=True)

    def log_likelihood(self, values: Values = None) -> float:
        """Minus the samples' statistics, plus the normalised log densities of the measurements."""
        self._evaluator(self.vector(values), UNBOUNDED)
        return float(self._evaluator.terms[LIKELIHOOD])

    def statistics(self, values: Values = None) -> dict[str, float]:
        """-ln L of each sample that has a statistic of its own, and of each entry of `unbinned`."""
        self.log_likelihood(values)
        binned = {name: float(statistic.value[0]) for name, statistic in self._evaluator.statistics.items()}
        return binned | {
            name: -float(sum(t.found[0] for t in terms)) for name, terms in self._evaluator.unbinned.items()
        }

    def log_prior(self, values: Values = None) -> float:
        """Minus the penalty: 0 at the prior's peak, and -inf outside the bounds."""
        return self._evaluator(self.parameters.vector(values), PRIOR_ONLY)

    def penalties(self, values: Values = None) -> dict[str, float]:
        """The penalty by group, bounds aside. A term that joins two groups is shared equally between them."""
        total = -self._evaluator(self.parameters.vector(values), PRIOR_ONLY | UNBOUNDED)
        groups = [parameter.group or "ungrouped" for parameter in self.parameters.values()]
        shares = dict.fromkeys(groups, 0.0)
        for term in self._evaluator.priors:
            for slot, share in zip(term.slots, term.z * term.pull / 2, strict=True):
                shares[groups[slot - 1]] += float(share)
        tracker, vector = self.parameters, self.parameters.vector(values)
        others = [([name], tracker.value(prior.log_density, vector)) for name, prior in tracker.shaped.items()]
        others += [
            (p.names, p.log_density(vector[[tracker.slots[n] - 1 for n in p.names], None])[0]) for p in tracker.joint
        ]
        for names, log_density in others:
            for name in names:
                shares[groups[tracker.slots[name] - 1]] -= float(log_density) / len(names)
        if (odds := self.parameters.ordering) and odds.normal_penalty + odds.inverted_penalty:
            shares["ordering odds"] = total - sum(shares.values())
        return shares

    def gradient(self, values: Values = None) -> dict[str, float]:
        """The derivatives of `log_likelihood + log_prior`, by name, in physical units.

        Events cross bin edges one at a time, so the likelihood is a staircase in a shift and adds nothing to its slope.
        """
        if self._evaluator(self.vector(values), GRADIENT | UNBOUNDED) == -math.inf:
            raise UserError("the likelihood is 0 at these values, so it has no gradient")
        return dict(zip(self.parameters, self._evaluator.gradient.tolist(), strict=True))

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.parameters, self.prepared, self.likelihood)

    @cached_property
    def _predictor(self) -> Evaluator:
        return Evaluator(self.parameters, self.prepared)

    @cached_property
    def _with_variances(self) -> Evaluator:
        return Evaluator(self.parameters, self.prepared, all_variances=True)

    def vector(self, values: Values, base: Reals | None = None) -> Reals:
        """As the tracker's, refusing values at which a response is not defined."""
        vector = self.parameters.vector(values, base)
        for name, (low, high) in self._knot_ranges.items():
            if not low <= (value := vector[self.parameters.slots[name] - 1]) <= high:
                raise UserError(
                    f"{name} = {value:g} is beyond its knots [{low:g}, {high:g}]; give its response `outside`"
                )
        return vector

    def _check_knots(self) -> dict[str, tuple[float, float]]:
        """Where parameters must stay because their responses say nothing of what lies beyond."""
        tracker, ranges = self.parameters, dict[str, tuple[float, float]]()
        for position, spec in enumerate(self.config.systematics):
            if isinstance(spec, Response) and spec.outside is None:
                with self.config.at("systematics", position):
                    tracker.meaning(spec.response)
                    item, (low, high) = tracker.get(spec.response), (spec.knots[0], spec.knots[-1])
                    reach = (
                        [-math.inf] if not item else [item.lower, item.upper] if item.fixed_at is None else [item.start]
                    )
                    if not all(low <= value <= high for value in reach):
                        raise UserError(
                            f"{spec.response} can leave its knots [{low:g}, {high:g}]; bound it to them, or say what "
                            "happens beyond with outside: hold, linear or cubic"
                        )
                if item and item.name in tracker.slots:
                    before = ranges.get(item.name, (low, high))
                    ranges[item.name] = max(low, before[0]), min(high, before[1])
        return ranges
