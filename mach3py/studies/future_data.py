"""The predictive distribution of statistics of future data."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mach3py.config.expressions import evaluate, parse
from mach3py.errors import UserError, located, unknown
from mach3py.model.model import Model
from mach3py.packing import Array
from mach3py.studies.predictive_results import Future, spread_of

Statistic = Callable[[dict[str, Any]], float]
Statistics = Statistic | str | Sequence[str] | Mapping[str, Statistic | str] | None


def futures(
    model: Model, vectors: Array, expected: dict[str, Array], replicas: dict[str, Array], given: Statistics,
    exposure: float, size: int | None, probabilities: Sequence[float], rng: np.random.Generator,
) -> dict[str, Future]:  # fmt: skip
    """Each throw of the parameters gets one set of data, so that both kinds of scatter count."""
    if not 0 < exposure < math.inf:
        raise UserError(f"exposure is {exposure}; give a positive multiple of the present one")
    if not (functions := _named(model, given)):
        if exposure != 1 or size is not None:
            raise UserError("exposure and size describe the future data of a statistic; give one")
        return {}
    if size is not None and (size < 0 or not model.events):
        raise UserError(f"size is {size}, and counts the future events of unbinned data; for samples, give exposure")
    if exposure != 1:
        if model.events:
            raise UserError("exposure scales binned samples only; for unbinned data, give size")
        if model.config.covariances:
            raise UserError("a covariance holds the statistical errors of the present exposure; leave exposure at 1")
        replicas = {name: rng.poisson(exposure * rates.clip(0)).astype(float) for name, rates in expected.items()}
    events, rows = model.events, []
    for i, vector in enumerate(vectors):
        data: dict[str, Any] = {name: counts[i].copy() for name, counts in replicas.items()}
        if events:
            data |= model.simulate(dict(zip(model.parameters, vector.tolist(), strict=True)), rng, size)
        rows.append([float(function(data)) for function in functions.values()])
    found = {}
    for (name, function), values in zip(functions.items(), np.array(rows).T, strict=True):
        if bad := int(np.sum(~np.isfinite(values))):
            raise UserError(f"the statistic {name} is not a finite number in {bad} throws; define it for any data")
        observed = float(function({**model.data, **events})) if exposure == 1 and size is None else math.nan
        p_value = float(np.mean(values >= observed)) if observed == observed else math.nan
        found[name] = Future(spread_of(values, probabilities), observed, p_value, values)
    return found


def _named(model: Model, given: Statistics) -> dict[str, Statistic]:
    if callable(given):
        given = {"statistic": given}
    if not isinstance(given, Mapping):
        given = {text: text for text in ([given] if isinstance(given, str) else given or ())}
    return {name: item if callable(item) else _of_totals(model, item) for name, item in given.items()}


def _of_totals(model: Model, text: str) -> Statistic:
    with located(text):
        tree = parse(text)
        for name in tree.names - model.data.keys():
            raise unknown("sample", name, model.data)
    return lambda data: evaluate(tree, lambda name: data[name].sum())
