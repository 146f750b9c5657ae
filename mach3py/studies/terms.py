"""The likelihood taken apart: by sample, and bin by bin."""

import math
from typing import NamedTuple

import numpy as np
from numba import types
from scipy.special import gammaln, xlogy

from mach3py.compiled import entry
from mach3py.model.evaluator import Evaluator
from mach3py.model.likelihood import Likelihood
from mach3py.model.model import Model
from mach3py.model.posterior import LIKELIHOOD
from mach3py.model.statistics import KINDS, Statistic, update_statistic
from mach3py.packing import REALS, WORDS, Array, Ints, Packed, Reals, joined, unpack
from mach3py.parameters.gaussians import ABSOLUTE, Gaussians

MEASUREMENTS = "measurements"


def sample_chi2(model: Model, evaluator: Evaluator) -> dict[str, float]:
    """-2 ln L, as last evaluated, of each sample or covariance; and of all else, from the peaks of any Gaussians."""
    parts = {name: 2 * float(statistic.value[0]) for name, statistic in evaluator.statistics.items()}
    parts |= {name: -2 * float(sum(run.found[0] for run in runs)) for name, runs in evaluator.unbinned.items()}
    for label, term in zip(model.config.covariances, model.likelihood.covariances, strict=True):
        z, pull = pulls(term, evaluator.table)
        parts[covariance_name(model, label)] = float(z @ pull)
    if model.config.measurements:
        whole = 2 * float(model.likelihood.measurements.normalisation - evaluator.terms[LIKELIHOOD])
        parts[MEASUREMENTS if MEASUREMENTS not in parts else f"/{MEASUREMENTS}"] = whole - sum(parts.values())
    return parts


def covariance_name(model: Model, label: str) -> str:
    return f"{label} (covariance)" if label in model.likelihood.statistics else label


def pulls(term: Gaussians, table: Reals) -> tuple[Reals, Reals]:
    """The distances z in sigmas, and P z."""
    z = (np.where(term.fold == ABSOLUTE, abs(table[term.slots]), table[term.slots]) - term.mean) * term.per_sigma
    return z, term.precision @ z if term.precision.size else z


class _Bins(NamedTuple):
    kinds: Ints
    spectra: Ints
    variances: Ints
    scratch: Reals


@entry(types.void(WORDS, REALS, REALS, REALS))
def _by_bin(words: Ints, table: Reals, data: Reals, found: Reals) -> None:
    bins = unpack(words, _Bins)
    for i in range(len(data)):
        one = Statistic(
            bins.kinds[i], data[i : i + 1], bins.spectra[i], bins.variances[i], 0, bins.scratch, found[i : i + 1]
        )
        update_statistic(one, table)


class Bins:
    """Serves one thread. The bins of the samples that have statistics of their own, end to end."""

    def __init__(self, model: Model) -> None:
        self._model, kinds = model, model.likelihood.statistics
        samples = [model.prepared.samples[name] for name in kinds]
        sizes = [sample.size for sample in samples]
        self._firsts, codes = np.cumsum([0, *sizes])[:-1], np.repeat([KINDS.index(k) for k in kinds.values()], sizes)
        slots = (joined((np.r_[getattr(s, key)] for s in samples), np.int64) for key in ("spectrum", "variance"))
        self._packed = Packed(_Bins(codes.astype(np.int64), next(slots), next(slots), np.zeros(2)))
        counts = self._counts(model.likelihood)
        self._peaks = (xlogy(counts, counts) - counts - gammaln(counts + 1)) * (codes != KINDS.index("icecube"))

    def chi2(self, likelihood: Likelihood, table: Reals) -> Array:
        """Of each such sample and then of each covariance, for the data of this likelihood."""
        own = 2 * np.add.reduceat(self._statistics(likelihood, table), self._firsts)
        return np.r_[own, [np.dot(*pulls(term, table)) for term in likelihood.covariances]]

    def log_densities(self, evaluator: Evaluator) -> Array:
        """Of each observed bin and measurement; under a covariance, given the others. The last is of all else."""
        likelihood, table = self._model.likelihood, evaluator.table
        statistics = self._statistics(likelihood, table)
        found, rest = [self._peaks - statistics], evaluator.terms[LIKELIHOOD] + statistics.sum()
        for term in likelihood.gaussians:
            (z, pull), weights = pulls(term, table), np.diag(term.precision) if term.precision.size else 1.0
            found.append(np.log(term.per_sigma * np.sqrt(weights / math.tau)) - pull**2 / weights / 2)
            rest += z @ pull / 2
        return joined([*found, rest - _normalisation(likelihood.measurements.gaussians)], float)

    @property
    def constant(self) -> float:
        """What `Model.log_likelihood` lacks of a normalised density."""
        return float(self._peaks.sum()) + _normalisation(self._model.likelihood.covariances)

    def _counts(self, likelihood: Likelihood) -> Reals:
        return joined((likelihood.data[name] for name in likelihood.statistics), float)

    def _statistics(self, likelihood: Likelihood, table: Reals) -> Reals:
        found = np.empty(len(data := self._counts(likelihood)))
        _by_bin(self._packed.words, table, data, found)
        return found


def _normalisation(terms: list[Gaussians]) -> float:
    volumes = (np.log(t.per_sigma / math.sqrt(math.tau)).sum() + np.linalg.slogdet(t.precision)[1] / 2 for t in terms)
    return float(sum(volumes))
