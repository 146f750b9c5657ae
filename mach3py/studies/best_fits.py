"""The best fit in each ordering and octant."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mach3py.errors import listing
from mach3py.fitting.beginning import reproducibly
from mach3py.fitting.progress import Report
from mach3py.model.model import Model
from mach3py.model.posterior import LIKELIHOOD, PRIOR
from mach3py.packing import Array, Reals
from mach3py.samplers.warmup import factor_of
from mach3py.studies.hessian import covariance_at, doubts
from mach3py.studies.landscape import Landscape
from mach3py.studies.minimiser import Minimiser, Minimum, lowest
from mach3py.studies.quantities import chosen, main_names, sources, whole_vectors
from mach3py.studies.survey import survey
from mach3py.studies.threads import Threads

RESTART_COUNT = 4


class BestFit(NamedTuple):
    """`values` has all parameters and derived quantities. An error is NaN where the Hessian gives no valid one."""

    region: dict[str, str]  # such as {"ordering": "normal", "octant": "upper"}
    chi2: float
    delta_chi2: float
    log_likelihood: float
    log_prior: float
    values: dict[str, float]
    errors: dict[str, float]
    caveats: dict[str, str]  # on errors, by name
    covariance: Array  # of `BestFits.names`
    failure: str  # empty if the search has converged
    restart_spread: float  # the largest χ² that restarts around the minimum ended at, less `chi2`


class BestFits(NamedTuple):
    fits: list[BestFit]  # the best first, and those that have failed last
    free: list[str]
    names: list[str]  # those of `only`
    failed: int

    @property
    def best(self) -> BestFit:
        return self.fits[0]


def optimize(
    model: Model, *,
    only: Sequence[str] | None = None, starts: int | None = None, unblind: bool = False, progress: Report | None = None,
) -> BestFits:  # fmt: skip
    """The maximum of likelihood × prior in each ordering and octant, with Hessian errors.

    `only` names the parameters whose covariance is kept, and whose errors are checked against their profiles if they
    have no Gaussian prior: by default all of a small model, else its oscillation parameters. `starts` is the number of
    starts, beside the catalogue's modes, that are scattered over the flat priors of parameters other than those of
    oscillation.
    """
    threads, names = Threads(model, progress), main_names(model.parameters, only, unblind)
    with reproducibly():
        landscape, minima = survey(Landscape(model, (), starts), threads)
        make_minimiser = partial(Minimiser, landscape)
        restarts = threads.map("restarts", _restart, enumerate(minima), make_minimiser)
        retry = partial(Minimiser.retry_with_best_shifts, minima=[lowest(results) for results in restarts])
        minima = threads.map("best fits", retry, range(len(minima)), make_minimiser)
        spreads = [max(m.chi2 for m in results) - best.chi2 for results, best in zip(restarts, minima, strict=True)]
        shown: dict[str, list[int]] = {}
        for region in range(len(minima)):
            shown.setdefault(repr(landscape.label(region, unblind)), []).append(region)
        tasks = [(min(some, key=lambda r: minima[r].chi2), lowest(minima[r] for r in some)) for some in shown.values()]
        least = min((minimum.chi2 for _, minimum in tasks if not minimum.failure), default=math.nan)
        work = partial(_describe, names, least, spreads, unblind)
        fits = threads.map("errors", work, tasks, partial(Minimiser, landscape))
    fits.sort(key=lambda fit: (bool(fit.failure), fit.chi2))
    return BestFits(fits, chosen(model.parameters, None, unblind), names, sum(bool(fit.failure) for fit in fits))


def _restart(minimiser: Minimiser, task: tuple[int, Minimum]) -> list[Minimum]:
    """Return a region's minimum, and the minima from starts that are scattered around it by about one error."""
    region, minimum = task
    if minimum.failure:
        return [minimum]
    landscape = minimiser.landscape
    factor = factor_of(landscape.covariance(region))
    offsets = np.random.default_rng(0).standard_normal((RESTART_COUNT, len(factor))) @ factor
    starts = np.clip(minimum.x + offsets, *landscape.boxes[region])
    results = (minimiser.in_region(region, start, search=False) for start in starts)
    return [minimum, *(result for result in results if not result.failure)]


def _describe(
    names: list[str], least: float, spreads: list[float], unblind: bool, minimiser: Minimiser, task: tuple[int, Minimum]
) -> BestFit:
    (region, minimum), land = task, minimiser.landscape
    label, tracker, kept = land.label(region, unblind), land.model.parameters, [*map(land.names.index, names)]
    if minimum.failure:
        nothing = np.full((len(kept), len(kept)), math.nan)
        return BestFit(label, math.nan, math.nan, math.nan, math.nan, {}, {}, {}, nothing, minimum.failure, math.nan)
    minimiser.evaluator(minimum.x)
    terms = minimiser.evaluator.terms[[LIKELIHOOD, PRIOR]].tolist()
    if not np.array_equal(land.centres[region], minimum.x):
        minimiser = Minimiser(land := land.around([minimum.x] * len(land.boxes)))
    covariance, caveats = covariance_at(minimiser, region, minimum.x)
    widths = np.sqrt(np.diag(covariance))
    caveats |= doubts(minimiser, region, minimum, widths, [i for i in kept if not land.items[i].sigma])
    shown = [name for name in tracker.stored if unblind or not tracker.is_blind(name)]
    vector, own = whole_vectors(land.model, minimum.x), dict(zip(land.names, widths.tolist(), strict=True))
    values = {name: float(tracker.value(tracker.meaning(name), vector)) for name in shown}
    errors = {
        name: own[name] if name in own else _propagated(land, region, name, minimum.x, covariance)
        for name in shown
        if name in own or name not in tracker.slots
    }
    notes = {land.names[i]: why for i, why in sorted(caveats.items()) if land.names[i] in values}
    for name in (name for name in errors if name not in own):
        if doubted := [source for source in sources(tracker, name) if source in notes]:
            notes[name] = f"follows from {listing(doubted)}"
    block = covariance[np.ix_(kept, kept)]
    return BestFit(
        label, minimum.chi2, minimum.chi2 - least, terms[0], terms[1], values, errors, notes, block, "", spreads[region]
    )


def _propagated(landscape: Landscape, region: int, name: str, x: Reals, covariance: Array) -> float:
    tracker, node = landscape.model.parameters, landscape.model.parameters.meaning(name)
    if not (used := [i for i, source in enumerate(landscape.names) if tracker.slots[source] in node.names]):
        return 0.0
    steps = (1e-4 * np.diag(np.diag(landscape.covariance(region)) ** 0.5))[used]
    low, high = (np.clip(x + sign * steps, *landscape.boxes[region]) for sign in (-1, 1))
    below, above = (tracker.value(node, whole_vectors(landscape.model, ends)) for ends in (low, high))
    slopes = (above - below) / (high - low).sum(1)
    return float(np.sqrt(slopes @ covariance[np.ix_(used, used)] @ slopes))
