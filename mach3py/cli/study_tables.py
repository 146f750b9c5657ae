"""The results of best fits, profiles and toys, as tables and lines of text."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import singledispatch
from typing import Any

import numpy as np

from mach3py.results.tables import Table, figure
from mach3py.results.weights import Estimate
from mach3py.studies.best_fits import BestFits
from mach3py.studies.coverage import Coverage
from mach3py.studies.ensembles import Ensemble
from mach3py.studies.feldman_cousins import FeldmanCousins
from mach3py.studies.profiles import Profile
from mach3py.studies.quantities import MOST_SHOWN
from mach3py.studies.ranges import Pair

Items = Iterator[Table | str]


@singledispatch
def describe(result: Any) -> Items:
    raise TypeError(f"{type(result).__name__} has no tables")


def columns(title: str, index: str, values: Any, named: Mapping[str, Any], form: str = ".3f") -> Table:
    """A row for each value. NaN is a dash."""
    rows = zip(values, *named.values(), strict=True)
    return Table(title, [index, *named], [[f"{x:.6g}", *(figure(y, form) or "-" for y in rest)] for x, *rest in rows])


def _pieces(pieces: Sequence[Pair]) -> str:
    ends = ([figure(end, ".5g") or "beyond the grid" for end in piece] for piece in pieces)
    return (
        " ∪ ".join(f"[{a}, {b}]{' wrapping' * (x > y)}" for (a, b), (x, y) in zip(ends, pieces, strict=True)) or "empty"
    )


def _closing(found: Ensemble | FeldmanCousins | Coverage) -> Items:
    yield f"{found.failed} FITS FAILED, and are left out:" if found.failed else "no fit failed"
    yield from (f"  {count}: {reason}" for reason, count in found.failures.items())
    if found.held_measurements:
        yield f"not Gaussian, so the same in every toy: {', '.join(found.held_measurements)}"


@describe.register
def _best_fits(found: BestFits) -> Items:
    good = {", ".join(fit.region.values()) or "best fit": fit for fit in found.fits if not fit.failure}
    shown = found.names + [name for name in found.best.errors if name not in found.free][:MOST_SHOWN]
    if good:
        rows = [
            ["χ²", *(f"{f.chi2:.4f}" for f in good.values())],
            ["Δχ²", *(f"{f.delta_chi2:.4f}" for f in good.values())],
            ["spread of restarts", *(f"{f.restart_spread:.4f}" for f in good.values())],
        ]
        for name in shown:
            cells = ((fit.values[name], figure(fit.errors[name], ".3g"), name in fit.caveats) for fit in good.values())
            rows.append(
                [name, *(f"{x:.6g}{' ± ' * bool(error)}{error}{' *' if note else '  '}" for x, error, note in cells)]
            )
        yield Table("", ["", *good], rows)
    if len(found.names) < len(found.free):
        yield f"{len(found.names)} of {len(found.free)} parameters; --only chooses others, and --json has all"
    notes = {(name, why): None for fit in good.values() for name, why in fit.caveats.items() if name in shown}
    for name, why in notes:
        regions = [label for label, fit in good.items() if fit.caveats.get(name) == why]
        yield f"* {name} ({'; '.join(regions)}): {why}" if len(regions) < len(good) else f"* {name}: {why}"
    yield f"{found.failed} SEARCHES FAILED:" if found.failed else "no search failed"
    yield from (f"  {', '.join(fit.region.values()) or 'best fit'}: {fit.failure}" for fit in found.fits if fit.failure)


@describe.register
def _profile(found: Profile) -> Items:
    (name, values), *second = found.axes.items()
    curves = {"Δχ²": found.delta_chi2, **found.by_ordering}
    if marginal := found.marginal:
        curves |= {"marginal": marginal.delta_chi2, "its error": marginal.error}
        curves |= {f"marginal, {ordering}": curve for ordering, curve in marginal.by_ordering.items()}
    if second:
        for title, curve in curves.items():
            across = {f"{y:.4g}": column for y, column in zip(second[0][1], curve.T, strict=True)}
            yield columns(f"{title}; across: {second[0][0]}", name, values, across, ".2f")
    else:
        yield columns("", name, values, curves)
        rows = [[level, f"{found.thresholds[level]:.3f}", _pieces(p)] for level, p in found.intervals.items()]
        yield Table("intervals, if Wilks' theorem holds", ["level", "Δχ²", name], rows)
    yield f"best fit: {', '.join(f'{key} = {x:.6g}' for key, x in found.best.items())}; χ² = {found.chi2:.4f}"
    if marginal and (lacking := np.isnan(marginal.delta_chi2).sum()):
        yield f"at {lacking} points too few throws carry any weight to give a marginal Δχ²; ask for more"
    yield f"{len(found.failures)} POINTS FAILED:" if found.failures else "no point failed"
    yield from (f"  {', '.join(f'{key} = {x:g}' for key, x in at.items())}: {why}" for at, why in found.failures)


@describe.register
def _ensemble(found: Ensemble) -> Items:
    rows = [
        [name, str(Estimate(r.bias, r.bias_error)), f"{r.spread:.3g}", f"{r.bias / r.spread:+.2f}" if r.spread else ""]
        for name, r in found.parameters.items()
        if not math.isnan(r.spread)
    ]
    yield Table(f"fitted minus true, in {found.count} toys", ["", "bias", "spread", "bias / spread"], rows)
    if found.failed < found.count:
        yield f"mean χ² {np.nanmean(found.chi2):.2f}; the data have {found.observed_chi2:.2f}"
        yield f"goodness of fit: p = {found.p_value:.3f} ± {found.p_value_error:.3f}"
        if found.ordering_delta_chi2 is not None:
            yield (
                f"Δχ² (inverted - normal): median {np.nanmedian(found.ordering_delta_chi2):.2f}; the data have "
                f"{found.observed_ordering_delta_chi2:.2f}. The true ordering wins in {found.right_ordering:.1%}"
            )
    yield from _closing(found)


@describe.register
def _feldman_cousins(found: FeldmanCousins) -> Items:
    for case, built in found.constructions.items():
        title = "" if case == "all" else f"{case} ordering"
        named = {"Δχ²": built.delta_chi2, "p": built.p_value}
        for level, critical in built.critical.items():
            named |= {f"critical, {level}": critical, f"± ({level})": built.critical_error[level]}
        yield columns(title, found.quantity, found.values, named)
        yield Table(title, ["level", found.quantity], [[level, _pieces(p)] for level, p in built.intervals.items()])
    if found.unsupported:
        yield f"{found.count} toys are too few for {', '.join(found.unsupported)}; ask for more"
    yield from _closing(found)


@describe.register
def _coverage(found: Coverage) -> Items:
    levels = list(next(iter(found.quantities.values())))
    rows = [
        [name, *(f"{c.coverage:.3f} ± {c.error:.3f}" for c in row.values())] for name, row in found.quantities.items()
    ]
    yield Table(f"coverage of highest-density intervals, in {found.count} toys", ["", *levels], rows)
    yield from _closing(found)
