"""The data, and the terms that compare predictions with them."""

import zlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mach3py.config.fake_data import generating_config
from mach3py.config.sample_spec import Covariance
from mach3py.config.spec import Config, matching
from mach3py.config.tables import read_table, shaped
from mach3py.errors import UserError, located, unknown
from mach3py.model.measurements import NO_MEASUREMENTS, Measurements, build_measurements
from mach3py.packing import Array, joined
from mach3py.parameters.correlations import DETERMINED, split_covariance
from mach3py.parameters.gaussians import Gaussians, gaussians
from mach3py.parameters.tracker import Tracker, Values
from mach3py.spectra.binning import Binning
from mach3py.spectra.event_files import Opener
from mach3py.spectra.prepare import Prepared, open_scope

Predict = Callable[[Values], dict[str, Array]]


class Likelihood(NamedTuple):
    data: dict[str, Array]
    statistics: dict[str, str]  # by sample, for those that no covariance covers
    covariances: list[Gaussians]
    measurements: Measurements

    @property
    def gaussians(self) -> list[Gaussians]:
        return [*self.covariances, *self.measurements.gaussians]


NO_LIKELIHOOD = Likelihood({}, {}, [], NO_MEASUREMENTS)


def build_likelihood(
    config: Config, tracker: Tracker, prepared: Prepared, opener: Opener, predict: Predict
) -> Likelihood:
    """`predict` gives the spectra at a point, with the other parameters at their nominal even if they are fixed."""
    data, other = {}, cache(_predictor_of)
    for name, sample in config.samples.items():
        with config.at("samples", name, "data"):
            source = other(sample.data.config) if sample.data.config else predict
            data[name] = counts = _observed(name, config, tracker, prepared.samples[name].shape, opener, source)
            counts.flags.writeable = False
    return likelihood_of(data, config, tracker, prepared, predict)


def _predictor_of(path: Path) -> Predict:
    from mach3py.model.model import Model  # which imports this module

    model = Model(generating_config(path))
    tracker = model.parameters
    return lambda at: model.predict(dict(zip(tracker, model.vector(at, tracker.nominal), strict=True)))


def same_sample(name: str, shape: tuple[int, ...], spectra: Mapping[str, Array]) -> Array:
    """Another model's spectrum for one of this model's samples."""
    if name not in spectra:
        raise UserError(f"the other config has no such sample: {unknown('sample', name, spectra)}")
    if spectra[name].shape != shape:
        raise UserError(f"{name} has {shape} bins, and {spectra[name].shape} in the other config; bin them alike")
    return spectra[name]


def replaced_data(data: dict[str, Array], given: Mapping[str, Any]) -> dict[str, Array]:
    """`data`, with the counts of some samples replaced."""
    data = dict(data)
    for name, values in given.items():
        if name not in data:
            raise unknown("sample", name, data)
        with located(name):
            data[name] = counts = shaped(np.array(values, float), data[name].shape, "the bins")
            if not np.isfinite(counts).all():
                raise UserError("the counts must be finite numbers")
        counts.flags.writeable = False
    return data


def likelihood_of(
    data: dict[str, Array], config: Config, tracker: Tracker, prepared: Prepared, predict: Predict
) -> Likelihood:
    uncovered, terms = [name for name, spec in config.samples.items() if spec.statistic == "covariance"], []
    for label, covariance in config.covariances.items():
        with config.at("covariances", label):
            names = matching("sample", covariance.samples, config.samples)
            for name in names:
                if name not in uncovered:
                    raise UserError(f"{name} would count twice; give it `statistic: covariance`, and one covariance")
                uncovered.remove(name)
            terms.append(_covariance_term(covariance, names, data, prepared, predict))
    for name in uncovered:
        with config.at("samples", name, "statistic"):
            raise UserError("no entry of `covariances` lists this sample; add one")

    statistics: dict[str, str] = {
        n: spec.statistic for n, spec in config.samples.items() if spec.statistic != "covariance"
    }
    return Likelihood(data, statistics, terms, build_measurements(config, tracker, prepared))


def _observed(
    name: str, config: Config, tracker: Tracker, shape: tuple[int, ...], opener: Opener, predict: Predict
) -> Array:
    sample = config.samples[name]
    data = sample.data
    counts: Array
    if data.events:
        with ExitStack() as stack:
            scope, binning = open_scope(config, tracker, name, data.events, opener, stack), Binning(sample.bins)
            scope.keep(scope.truth(scope.bind(sample.select or "1"), sample.select or ""))
            bins = binning.locate([scope.column(dimension.variable) for dimension in binning.dimensions])
            counts = np.bincount(bins, scope.column(data.weight or "1"), binning.size + 1)[:-1].reshape(shape)
    elif data.counts:
        counts = shaped(read_table(data.counts), shape, "the bins")
    else:
        counts = same_sample(name, shape, predict(data.toy.at if data.toy else data.asimov))
    if not (valid := np.isfinite(counts) & ((counts >= 0) | (sample.statistic == "covariance"))).all():
        remedy = "counts cannot be negative" if data.is_observed else "merge it with a neighbour, or mend the weights"
        raise UserError(f"bin {np.argwhere(~valid)[0].tolist()} holds {counts[~valid][0]:g}; {remedy}")
    if data.toy:  # each sample has a stream of its own, whatever the others are
        if counts.max() > 1e18:
            raise UserError(f"a bin expects {counts.max():g} events, too many to draw; check the weights and exposure")
        return np.random.default_rng([data.toy.seed, zlib.crc32(name.encode())]).poisson(counts).astype(float)
    return counts


def _covariance_term(
    spec: Covariance, names: list[str], data: dict[str, Array], prepared: Prepared, predict: Predict
) -> Gaussians:
    if spec.order is None and any(data[name].ndim > 1 for name in names):
        raise UserError("a sample has several axes; give order: last_axis_fastest or first_axis_fastest")

    def flat(arrays: dict[str, Array]) -> Array:
        return joined((arrays[name].T if spec.order == "first_axis_fastest" else arrays[name] for name in names), float)

    observed = flat(data)
    slots = flat({name: s.out + np.arange(s.size).reshape(s.shape) for name, s in prepared.samples.items()})
    matrix = shaped(read_table(spec.matrix), (len(observed),) * 2, "the samples' bins")
    if spec.scale != "absolute":
        size = observed if spec.scale == "fraction_of_data" else flat(predict(None))
        matrix = matrix * np.outer(size, size)
    matrix = matrix + np.diag(observed) * spec.add_data_variance
    if spec.scale != "absolute":  # a fraction of nothing says nothing
        filled = np.flatnonzero((size != 0) | (observed != 0))
        matrix, slots, observed = matrix[np.ix_(filled, filled)], slots[filled], observed[filled]
    if len(empty := np.flatnonzero(np.diag(matrix) <= 0)):
        raise UserError(f"row {empty[0]} has the variance {matrix[empty[0], empty[0]]:g}; remove or merge empty bins")
    sigma, correlation = split_covariance(matrix)
    if (lowest := np.linalg.eigvalsh(correlation)[0]) < DETERMINED:
        raise UserError(
            f"the covariance is not positive definite (eigenvalue {lowest:.3g}); check it and add_data_variance"
        )
    return gaussians(slots, observed, sigma, correlation)
