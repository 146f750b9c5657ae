"""One thread's instance of the compiled posterior."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from mach3py.errors import UserError, listing
from mach3py.model.coordinates import Coordinates, make_inputs
from mach3py.model.likelihood import NO_LIKELIHOOD, Likelihood
from mach3py.model.posterior import Limits, Posterior, log_posterior
from mach3py.model.statistics import KINDS, USES_VARIANCE, Statistic
from mach3py.packing import Array, Packed, Reals, joined
from mach3py.parameters.correlations import split_covariance
from mach3py.parameters.gaussians import Gaussians, MixtureTerm, gaussians
from mach3py.parameters.joint_priors import MixturePrior
from mach3py.parameters.mixtures import Mixture
from mach3py.parameters.ordering import Ordering
from mach3py.parameters.tracker import Tracker
from mach3py.spectra import stages
from mach3py.spectra.prepare import Prepared
from mach3py.spectra.workspace import Workspace


class Evaluator:
    """The log posterior of the parameters in `names`, all of them by default. The rest stay where they start.

    With `coordinates`, it takes those instead, and gives their density.
    """

    def __init__(
        self, tracker: Tracker, prepared: Prepared, likelihood: Likelihood = NO_LIKELIHOOD,
        names: Sequence[str] | None = None, coordinates: Coordinates | None = None, all_variances: bool = False,
    ) -> None:  # fmt: skip
        self.names = list(tracker if names is None else names)
        self._coordinates = coordinates or Coordinates.plain(len(self.names))
        self._samples, self._tracker = prepared.samples, tracker
        inputs = np.array([tracker.slots[name] for name in self.names], np.int64)
        with_variance = [n for n in prepared.samples if all_variances or likelihood.statistics.get(n) in USES_VARIANCE]
        self.workspace = workspace = Workspace(prepared, with_variance, set(tracker.slots.values()) - set(inputs))
        self.table = workspace.memory.table
        self.table[1 : 1 + len(tracker)] = tracker.vector()
        self.gradient, self.terms = np.zeros(len(inputs)), np.zeros(2)
        self.priors: list[Gaussians] = [term.for_new_thread() for term in tracker.prior_terms]
        self.statistics = {}
        for name, kind in likelihood.statistics.items():
            sample, data = prepared.samples[name], likelihood.data[name].ravel()
            self.statistics[name] = Statistic(
                KINDS.index(kind),
                data,
                sample.out,
                sample.variance.start,
                sample.needs,
                np.zeros(2 * len(data)),
                np.zeros(1),
            )
        self.unbinned = {
            name: [term._replace(found=np.zeros(2)) for term in data.terms]
            for name, data in likelihood.measurements.unbinned.items()
        }
        self.log_priors = np.array([prepared.layout.scalar(node) for node in tracker.prior_formulas], np.int64)
        mixtures = [
            _mixture_term([tracker.slots[name] for name in prior.names], prior.mixture)
            for prior in tracker.joint
            if isinstance(prior, MixturePrior)
        ]
        runs = [term for terms in self.unbinned.values() for term in terms]
        shaped = [term.slot for term in likelihood.measurements.shaped.values()]
        splitting, odds = tracker.role("dm2_32", "dm2_31"), tracker.ordering or Ordering(1)
        self._stale = np.array([stages.ALL])
        self._packed = Packed(
            Posterior(
                make_inputs(self._coordinates, inputs, prepared.layout.stages[inputs]), self._stale,
                prepared.scalars, _limits(tracker, prepared, self.names), self.priors, mixtures, self.log_priors,
                tracker.slots[splitting.name] if splitting else 0, odds.normal_penalty, odds.inverted_penalty,
                workspace.engine, list(self.statistics.values()),
                [term.for_new_thread() for term in likelihood.gaussians],
                joined([prepared.log_densities, shaped], np.int64), runs,
                likelihood.measurements.normalisation, workspace.memory, self.terms,
            )
        )  # fmt: skip
        self.words = self._packed.words

    def __call__(self, x: Reals, request: int = 0) -> float:
        value = log_posterior.dispatcher(self.words, x, self.gradient, request)
        return value if value == value else self.fail(x)

    def forget(self) -> None:
        """Redo every stage at the next call, as is needed after the data's arrays have been refilled."""
        self._stale[0] = stages.ALL

    def spectra(self, variance: bool = False) -> dict[str, Array]:
        """The last prediction, or its Σw²."""
        parts = {name: s.variance if variance else s.spectrum for name, s in self._samples.items()}
        return {name: self.table[part].reshape(self._samples[name].shape).copy() for name, part in parts.items()}

    def fail(self, x: Reals) -> NoReturn:
        """Raise the reason why the last evaluation, at `x`, gave NaN."""
        error, self.workspace.callback.error = self.workspace.callback.error, None
        if error:
            raise error
        broken = [name for name, spectrum in self.spectra().items() if not np.isfinite(spectrum).all()]
        what = f"the prediction of {listing(broken)}" if broken else "a measurement, a prior or an unbinned rate"
        x = self._coordinates.parameters(x)[0]
        values = listing((self._tracker.show(name, value) for name, value in zip(self.names, x, strict=True)), 50)
        raise UserError(f"{what} is not a number at {values}; bound the parameters to where all formulas are defined")


def _limits(tracker: Tracker, prepared: Prepared, names: Sequence[str]) -> Limits:
    bounded = [tracker[name] for name in (*names, *tracker.tied) if not tracker[name].periodic]
    slots = np.array([prepared.layout.scalar(tracker.meaning(item.name)) for item in bounded], np.int64)
    columns = ([item.lower for item in bounded], [item.upper for item in bounded], [item.gap or 0 for item in bounded])
    return Limits(slots, *(np.array(column, float) for column in columns))


def _mixture_term(slots: list[int], mixture: Mixture) -> MixtureTerm:
    parts = zip(mixture.means, map(split_covariance, mixture.covariances), strict=True)
    components = [gaussians(slots, mean, sigma, rho, mixture.periods) for mean, (sigma, rho) in parts]
    return MixtureTerm(components, mixture.log_heights, np.zeros(len(components)))
