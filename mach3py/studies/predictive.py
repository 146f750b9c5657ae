"""Prior and posterior predictive checks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mach3py.errors import UserError
from mach3py.fitting.beginning import reproducibly
from mach3py.fitting.progress import Report
from mach3py.model.evaluator import Evaluator
from mach3py.model.model import Model, load
from mach3py.model.posterior import LIKELIHOOD, UNBOUNDED
from mach3py.packing import Array, joined
from mach3py.results.chain import Chain, open_chain
from mach3py.results.levels import Level, probability_of
from mach3py.studies.bin_axes import bin_axes
from mach3py.studies.future_data import Statistics, futures
from mach3py.studies.predictive_draws import centre_of, from_posterior, from_prior, varying
from mach3py.studies.predictive_results import Criteria, Future, PValue, Spectrum, criteria_of, p_value_of, spectrum_of
from mach3py.studies.quantities import chosen, group_of, refuse_blind, sources
from mach3py.studies.replicas import Replicas
from mach3py.studies.run_model import model_of
from mach3py.studies.terms import Bins, covariance_name
from mach3py.studies.threads import Threads, at_least

CHUNK = 50  # throws in a task
MOST_NUMBERS = 100_000_000  # throws × bins
ALL = "all"


class Prediction(NamedTuple):
    kind: str  # "prior" or "posterior"
    throws: int
    conditions: list[str]
    held: list[str]  # free parameters that were not thrown
    converged: bool  # the chain has
    samples: dict[str, Spectrum]
    p_values: dict[str, PValue]  # by sample, or by covariance
    overall: PValue | None
    budget: dict[str, dict[str, float]]  # by group and sample, the total's sd over its mean
    criteria: Criteria | None  # for a whole posterior
    statistics: dict[str, Future]


def predict(
    source: Chain | Model | str | Path, model: Model | str | Path | None = None, *,
    prior: bool = False, throws: int = 2000, seed: int = 1, only: Sequence[str] | None = None, where: str | None = None,
    levels: Sequence[Level] = ("1sigma", "2sigma"), budget: bool = True,
    statistic: Statistics = None, exposure: float = 1.0, size: int | None = None,
    progress: Report | None = None,
) -> Prediction:  # fmt: skip
    """Predict from a chain's posterior, or from the prior of a model or config; see docs/checks.md.

    A chain's model is rebuilt from its run unless `model` is given; with `prior`, that model's prior is used.
    `only` names the parameters or groups that vary, and `where` is a condition on the throws.

    `statistic` is a function of future data, which it gets as a dict by sample; or an expression of the samples'
    totals; or several by name. The future has `exposure` times the present one, and `size` unbinned events.
    """
    at_least(2, throws=throws)
    at_least(0, seed=seed)
    if isinstance(source, str | Path):
        source = load(source) if Path(source).suffix in (".yaml", ".yml") else open_chain(source)
    fitted = source if isinstance(source, Model) else model_of(_as_fitted(source), model)
    chain = None if prior or isinstance(source, Model) else source.where(where) if where else source
    tracker, threads, rng = fitted.parameters, Threads(fitted, progress), np.random.default_rng(seed)
    probabilities, names = [*map(probability_of, levels)], [n for n in chosen(tracker, only) if n in tracker.free]
    if throws * sum(counts.size for counts in fitted.data.values()) > MOST_NUMBERS:
        raise UserError(f"{throws} throws of all bins are more than {MOST_NUMBERS:,} numbers; ask for fewer")
    with reproducibly():
        if chain:
            vectors = from_posterior(fitted, chain, throws, rng)
            vectors = varying(fitted, vectors, centre := centre_of(fitted, vectors), names)
        else:
            refuse_blind(tracker, where or "1", isinstance(source, Chain) and source.unblind)
            names = [name for name in names if not tracker[name].improper]
            deciding = [n for n in sources(tracker, where or "1") if n in tracker.free]
            vectors = from_prior(fitted, [*names, *deciding], where, throws, rng)
            centre = varying(fitted, centre_of(fitted, vectors)[None], tracker.vector(), deciding)[0]
            vectors = varying(fitted, vectors, centre, names)
        found = _throw(fitted, vectors, seed, threads)
        future = futures(fitted, vectors, found.expected, found.replicas, statistic, exposure, size, probabilities, rng)
        shares = _budget(fitted, vectors, centre, names, found.expected, threads) if budget else {}

    def summarise(_: None, name: str) -> Spectrum:
        arrays = fitted.data[name], found.expected[name], found.replicas[name]
        return spectrum_of(bin_axes(fitted, name), *arrays, probabilities)

    spectra = dict(zip(fitted.data, threads.map("bands", summarise, fitted.data, lambda: None), strict=True))
    labels = [*fitted.likelihood.statistics, *(covariance_name(fitted, label) for label in fitted.config.covariances)]
    labels += fitted.event_deviances(vectors[0], rng)
    p_values = {label: p_value_of(found.chi2[:, 0, k], found.chi2[:, 1, k]) for k, label in enumerate(labels)}
    held = [name for name in tracker.free if name not in names]
    pointwise = found.pointwise + (np.nan if fitted.config.unbinned else 0)  # single events are not kept apart
    return Prediction(
        "posterior" if chain else "prior", throws, list(chain.conditions if chain else [where] if where else []), held,
        chain.convergence.converged if chain else True, spectra, p_values,
        p_value_of(*found.chi2.sum(2).T) if labels else None, shares,
        criteria_of(pointwise, found.log_likelihood) if chain and not held else None, future,
    )  # fmt: skip


def _as_fitted(chain: Chain) -> Chain:
    """Reweighting changes the priors, and nothing that a prediction needs."""
    header = chain.stored.header
    return Chain(replace(chain.stored, header=header | {"model": header.get("fitted_model", header.get("model"))}))


class _Throws(NamedTuple):
    """Each array's first dimension is the throw."""

    expected: dict[str, Array]
    replicas: dict[str, Array]
    chi2: Array  # (throw, data or replica, sample)
    pointwise: Array
    log_likelihood: Array


def _in_chunks(threads: Threads, stage: str, work: Callable[[Any, int], Any], count: int, make: Any) -> list[Any]:
    chunks = [range(first, min(first + CHUNK, count)) for first in range(0, count, CHUNK)]
    done = threads.map(f"{stage}, in {CHUNK}s", lambda tool, chunk: [work(tool, i) for i in chunk], chunks, make)
    return [row for rows in done for row in rows]


def _throw(model: Model, vectors: Array, seed: int, threads: Threads) -> _Throws:
    expected, replicas = ({n: np.empty((len(vectors), *d.shape)) for n, d in model.data.items()} for _ in range(2))

    def throw(tools: tuple[Replicas, Bins], i: int) -> tuple[Array, Array, float]:
        (replica, bins), evaluator = tools, tools[0].evaluator
        replica.draw(vectors[i], rng := np.random.default_rng([seed, i, 1]))
        for name, spectrum in evaluator.spectra().items():
            expected[name][i], replicas[name][i] = spectrum, replica.likelihood.data[name]
        chi2 = np.array([bins.chi2(data, evaluator.table) for data in (model.likelihood, replica.likelihood)])
        chi2 = np.column_stack([chi2, *model.event_deviances(vectors[i], rng).values()])
        return chi2, bins.log_densities(evaluator), float(evaluator.terms[LIKELIHOOD])

    rows = _in_chunks(threads, "throws", throw, len(vectors), lambda: (Replicas(model), Bins(model)))
    chi2, pointwise, log_likelihood = map(np.array, zip(*rows, strict=True))
    return _Throws(expected, replicas, chi2, pointwise, log_likelihood + Bins(model).constant)


def _budget(
    model: Model, vectors: Array, centre: Array, names: Sequence[str], expected: dict[str, Array], threads: Threads
) -> dict[str, dict[str, float]]:
    """Each group varies alone, with the others at the centre."""
    tracker, groups = model.parameters, dict[str, list[str]]()
    for name in names if model.data else ():
        groups.setdefault(group_of(tracker[name]), []).append(name)
    parts = joined((np.r_[sample.spectrum] for sample in model.prepared.samples.values()), np.int64)
    firsts = np.cumsum([0, *(counts.size for counts in model.data.values())])[:-1]

    def totals(moved: Array, evaluator: Evaluator, i: int) -> Array:
        evaluator(moved[i], UNBOUNDED)
        return np.add.reduceat(evaluator.table[parts], firsts)

    found, make = {}, partial(Evaluator, tracker, model.prepared)
    for group, members in groups.items() if len(groups) > 1 else ():
        work = partial(totals, varying(model, vectors, centre, members))
        found[group] = np.array(_in_chunks(threads, "error budget", work, len(vectors), make)).T
    found[ALL if ALL not in found else f"/{ALL}"] = np.array([x.reshape(len(x), -1).sum(1) for x in expected.values()])
    return {
        group: {name: float(row.std(ddof=1) / (row.mean() or 1)) for name, row in zip(model.data, rows, strict=True)}
        for group, rows in found.items()
        if groups
    }
