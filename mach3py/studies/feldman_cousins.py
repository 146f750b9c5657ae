"""Feldman and Cousins' intervals (Phys. Rev. D 57, 3873), with the profile Δχ² as the ordering principle."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mach3py.packing import Array, Reals
from mach3py.results.levels import level_name, supports
from mach3py.studies.landscape import Landscape
from mach3py.studies.minimiser import Minimiser, Minimum, lowest
from mach3py.studies.pieces import Piece, Pieces
from mach3py.studies.profile_intervals import list_local_minima
from mach3py.studies.quantities import sources, support, whole_vectors
from mach3py.studies.ranges import Pair, accepted
from mach3py.studies.replicas import held_measurements
from mach3py.studies.survey import require_minimum
from mach3py.studies.threads import Threads
from mach3py.studies.toy_maker import ToyMaker, blocks, count_failures, stacked, truths_of
from mach3py.studies.truths import Truths

BLOCK = 50
TIE = 1e-3  # in Δχ²: counts are discrete, and a toy that equals the data must not fall below them by rounding


class Construction(NamedTuple):
    """Arrays have one item for each true value. A level that too few toys support is left out."""

    delta_chi2: Array  # of the data, from the best fit of all
    p_value: Array  # the share of toys whose Δχ² is no less
    critical: dict[str, Array]  # by level
    critical_error: dict[str, Array]
    intervals: dict[str, list[Pair]]
    failed: Array


class FeldmanCousins(NamedTuple):
    quantity: str
    values: Reals
    count: int  # type: ignore[assignment]
    constructions: dict[str, Construction]  # by true ordering; or one, "all"
    unsupported: list[str]  # levels
    failed: int
    failures: dict[str, int]
    held_measurements: list[str]


class _Hypothesis(NamedTuple):
    value: Reals
    regions: Sequence[int]
    observed: Minimum
    truths: Truths


def feldman_cousins(
    landscape: Landscape, minima: list[Minimum], values: Reals, cases: Mapping[str, Sequence[int]], throw: str,
    count: int, seed: int, probabilities: Sequence[float], pieces: Pieces, threads: Threads,
) -> FeldmanCousins | None:  # fmt: skip
    """Parameters with flat priors are at the data's best fit given each value. All values share random numbers."""
    model, (name,) = landscape.model, landscape.quantities
    deciding = sources(model.parameters, name)

    def hypothesis(minimiser: Minimiser, task: tuple[str, float]) -> _Hypothesis:
        observed = lowest(minimiser.holding(value := np.array([task[1]]), minima, cases[task[0]]))
        x = np.where(np.isin(landscape.names, deciding), observed.x, landscape.start_for(observed.x))
        truths = truths_of(model, whole_vectors(model, x), throw, deciding)
        return _Hypothesis(value, cases[task[0]], observed, truths)

    grid = {f"{case}-{i}": (case, value) for case in cases for i, value in enumerate(values.tolist())}
    hypotheses = threads.map("profile", hypothesis, grid.values(), partial(Minimiser, landscape))
    tasks = {
        f"{point}-{label}": (found, numbers)
        for point, found in zip(grid, hypotheses, strict=True)
        for label, numbers in blocks(count, BLOCK).items()
    }
    made = pieces.gather(threads, f"toys, in {BLOCK}s", _test, tasks, partial(ToyMaker, landscape, seed))
    if pieces.is_part:
        return None
    minimiser = Minimiser(landscape)
    minima = minimiser.lower(minima, (found.observed for found in hypotheses))
    best = require_minimum(minima)
    rises, reasons = (
        np.concatenate([p[key] for p in made]).reshape(len(cases), -1, count) for key in ("rise", "failure")
    )
    seen = [math.nan if h.observed.is_doubtful else max(h.observed.chi2 - best.chi2, 0) for h in hypotheses]
    kept = [p for p in probabilities if supports(p, count * (1 + 1e-9))]
    constructions = {
        case: _construct(
            landscape, values, observed, toys, kept, list_local_minima(minimiser, minima, cases[case], best.chi2)
        )
        for case, observed, toys in zip(cases, np.reshape(seen, (len(cases), -1)), rises, strict=True)
    }
    return FeldmanCousins(
        name, values, count, constructions, [level_name(p) for p in probabilities if p not in kept],
        int(np.sum(reasons != "")), count_failures(reasons), held_measurements(model),
    )  # fmt: skip


def _test(maker: ToyMaker, task: tuple[_Hypothesis, range]) -> Piece:
    (value, regions, observed, truths), numbers, minimiser = *task, maker.minimiser

    def one(number: int) -> dict[str, object]:
        if observed.failure:
            return {"rise": math.nan, "failure": f"there is no true point to make toys at: {observed.failure}"}
        minima = minimiser.everywhere(
            minimiser.landscape.start_for(minimiser.landscape.point(maker.make(truths, number)))
        )
        held = lowest(minimiser.holding(value, minima, regions))
        best = lowest(minimiser.lower(minima, [held]))
        failure = held.failure or best.failure
        return {"rise": math.nan if failure else max(held.chi2 - best.chi2, 0), "failure": failure}

    return stacked(map(one, numbers))


def _construct(
    landscape: Landscape,
    values: Reals,
    observed: Array,
    toys: Array,
    probabilities: Sequence[float],
    local_minima: list[Pair],
) -> Construction:
    """`local_minima` holds the value and Δχ² of the data's minima, whose intervals can lie between two `values`."""
    inner_minima = [(value, rise) for value, rise in local_minima if values[0] < value < values[-1]]
    ranked, good, rows = np.sort(toys), np.isfinite(toys).sum(1), np.arange(len(toys))

    def quantile(share: Array) -> Array:
        return ranked[rows, np.clip(np.ceil(share * good - 1e-9).astype(int) - 1, 0, np.maximum(good - 1, 0))]

    critical, errors, intervals = {}, {}, {}
    item, some = support(landscape.model.parameters, landscape.quantities[0]), np.where(good, good, np.nan)
    for p in probabilities:
        level, scatter = level_name(p), np.sqrt(p * (1 - p) / np.maximum(good, 1))
        critical[level] = quantile(np.array(p))
        errors[level] = (quantile(p + 2 * scatter) - quantile(p - 2 * scatter)) / 4
        excess = np.where(observed == math.inf, observed, np.sqrt(observed) - np.sqrt(critical[level] + TIE))
        excesses = dict(zip(values.tolist(), excess.tolist(), strict=True))
        for value, rise in inner_minima:
            minimum_excess = math.sqrt(rise) - math.sqrt(np.interp(value, values, critical[level]) + TIE)
            after = np.searchsorted(values, value)
            if minimum_excess <= 0 < excess[after - 1 : after + 1].min():
                excesses[value] = minimum_excess
        points = sorted(excesses)
        intervals[level] = accepted(np.array(points), np.array([excesses[value] for value in points]), item)
    p_value = np.where(observed == observed, (toys >= observed[:, None] - TIE).sum(1) / some, np.nan)
    return Construction(observed, p_value, critical, errors, intervals, toys.shape[1] - good)
