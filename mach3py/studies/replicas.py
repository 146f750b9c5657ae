"""Draws data as the likelihood says that they are distributed."""

from collections.abc import Mapping

import numpy as np

from mach3py.model.evaluator import Evaluator
from mach3py.model.model import Model
from mach3py.model.posterior import UNBOUNDED
from mach3py.model.statistics import USES_VARIANCE
from mach3py.packing import Array, Reals
from mach3py.parameters.gaussians import ABSOLUTE, Gaussians


class Replicas:
    """Serves one thread. `likelihood` is the model's with data of its own, which each draw refills.

    Counts are Poisson. Samples under a covariance and Gaussian measurements are Gaussian, with the covariance of
    the fit. Where a statistic allows for the noise of the simulation and the data were not made from that simulation,
    the rate scatters by Σw² first, as a gamma distribution.
    """

    def __init__(self, model: Model) -> None:
        self._model, original = model, model.likelihood

        def own(terms: list[Gaussians]) -> list[Gaussians]:
            return [term._replace(mean=term.mean.copy()) for term in terms]

        self.likelihood = original._replace(
            data={name: counts.copy() for name, counts in original.data.items()},
            covariances=own(original.covariances),
            measurements=original.measurements._replace(gaussians=own(original.measurements.gaussians)),
        )
        self._factors = [
            np.linalg.cholesky(np.linalg.inv(term.precision)) if term.precision.size else None
            for term in original.gaussians
        ]
        data = {name: spec.data for name, spec in model.config.samples.items()}
        self._noisy = {n for n, kind in original.statistics.items() if kind in USES_VARIANCE and data[n].is_observed}
        self.evaluator = Evaluator(model.parameters, model.prepared, original)

    def draw(self, vector: Reals, rng: np.random.Generator, spectra: Mapping[str, Array] | None = None) -> None:
        """Refill the data with a draw at these values of all parameters. `spectra` replace their predictions."""
        self.evaluator(vector, UNBOUNDED)
        samples, table, data = self._model.prepared.samples, self.evaluator.table, self.likelihood.data
        centres = table[: max((s.spectrum.stop for s in samples.values()), default=0)].copy()
        for name, spectrum in (spectra or {}).items():
            centres[samples[name].spectrum] = spectrum.ravel()
        for name in self.likelihood.statistics:
            rate = centres[samples[name].spectrum].clip(0)
            if name in self._noisy:
                noise = table[samples[name].variance]
                some = (noise > 0) & (rate > 0)
                rate[some] = rng.gamma(rate[some] ** 2 / noise[some], noise[some] / rate[some])
            centres[samples[name].spectrum] = rng.poisson(rate)
        for k, (term, factor) in enumerate(zip(self.likelihood.gaussians, self._factors, strict=True)):
            of_samples, pulls = k < len(self.likelihood.covariances), rng.standard_normal(len(term.slots))
            centre = (centres if of_samples else table)[term.slots]
            centre = np.where(term.fold == ABSOLUTE, abs(centre), centre)
            term.mean[:] = centre + (pulls if factor is None else factor @ pulls) / term.per_sigma
            if of_samples:
                centres[term.slots] = term.mean
        for name, counts in data.items():
            counts[:] = centres[samples[name].spectrum].reshape(counts.shape)


def held_measurements(model: Model) -> list[str]:
    """Those that are not Gaussian, and so stay as they were observed."""
    return [name for name, spec in model.config.measurements.items() if not spec.gaussian]
