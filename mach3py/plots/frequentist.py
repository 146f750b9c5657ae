"""Figures of best fits, profiles and toys."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mach3py.packing import Array
from mach3py.plots import style
from mach3py.plots.gallery import Sheet
from mach3py.plots.study_sheets import GREY, PAGE, Labels, legend_of, pages, sheets_of, tiles
from mach3py.studies.best_fits import BestFits
from mach3py.studies.coverage import Coverage
from mach3py.studies.ensembles import Ensemble
from mach3py.studies.feldman_cousins import FeldmanCousins
from mach3py.studies.profiles import Profile

DELTA_CHI2 = r"$\Delta\chi^2$"


@sheets_of.register
def _of_best_fits(found: BestFits, labels: Labels) -> Iterator[Sheet]:
    if not found.best.failure:
        yield from pages("optimize", "", found.names, partial(_errors, found, labels))


@sheets_of.register
def _of_profile(found: Profile, labels: Labels) -> Iterator[Sheet]:
    yield Sheet("profile", "", "", partial(_curves if len(found.axes) == 1 else _contours, found, labels))


@sheets_of.register
def _of_ensemble(found: Ensemble, labels: Labels) -> Iterator[Sheet]:
    if found.failed < found.count:
        yield Sheet("toys", "", "", partial(_distributions, found, labels))


@sheets_of.register
def _of_intervals(found: FeldmanCousins, labels: Labels) -> Iterator[Sheet]:
    yield Sheet("toys", "", "", partial(_belts, found, labels))


@sheets_of.register
def _of_coverage(found: Coverage, labels: Labels) -> Iterator[Sheet]:
    yield Sheet("toys", "", "", partial(_coverage, found, labels))


def stretches(values: Array) -> list[Array]:
    """The positions on an axis, in two parts if it jumps across 0 as a mass splitting's does."""
    steps = np.diff(values)
    jumps = (values[:-1] * values[1:] < 0) & (steps > 4 * np.median(steps)) if len(steps) else steps
    return np.split(np.arange(len(values)), np.flatnonzero(jumps) + 1)


def _by_ordering(overall: Array, parts: dict[str, Array]) -> Iterator[tuple[str, str, Array]]:
    if not parts:
        yield "", style.colour(0), overall
    yield from ((f", {name} ordering", style.ORDERING_COLOURS[name], curve) for name, curve in parts.items())


def _span(axes: Axes, labels: Labels, which: str, name: str, values: Array, ticks: int = 5) -> None:
    if len(values) > 1:
        axes.set(**{f"{which}lim": (values[0], values[-1])})
    labels.name_axis(axes, which, name, ticks)


def _curves(found: Profile, labels: Labels) -> Figure:
    ((name, values),) = found.axes.items()
    figure, (panels,) = style.panels(1, len(parts := stretches(values)), sharey=True)
    for axes, part in zip(panels, parts, strict=True):
        for suffix, colour, curve in _by_ordering(found.delta_chi2, found.by_ordering):
            axes.plot(values[part], curve[part], "-" if len(part) > 8 else "o-", color=colour, label=f"profile{suffix}")
        if found.marginal:
            for suffix, colour, curve in _by_ordering(found.marginal.delta_chi2, found.marginal.by_ordering):
                axes.plot(values[part], curve[part], "--", color=colour, label=f"marginal{suffix}")
        _span(axes, labels, "x", name, values[part], 5 // len(parts) + 1)
    panels[0].set(ylabel=DELTA_CHI2, ylim=(0, None))
    for level, height in found.thresholds.items():
        for axes in panels if height < panels[0].get_ylim()[1] else ():
            axes.axhline(height, color=GREY, linewidth=0.5, zorder=0)
        panels[-1].annotate(f" {level}", (1, height), xycoords=("axes fraction", "data"), va="center", fontsize=9)
    legend_of(figure, 2)
    return figure


def _contours(found: Profile, labels: Labels) -> Figure:
    (x_name, x), (y_name, y) = found.axes.items()
    across, down = stretches(x), stretches(y)[::-1]
    figure, grid = style.panels(len(down), len(across), (5.6, 4.4), sharex="col", sharey="row")
    layers = [
        (f"profile{end}", colour, curve) for end, colour, curve in _by_ordering(found.delta_chi2, found.by_ordering)
    ]
    if found.marginal:
        layers.append(("marginal", style.colour(2), found.marginal.delta_chi2))
    for (row, column), axes in np.ndenumerate(grid):
        i, j = across[column], down[row]
        for label, colour, surface in layers:
            axes.plot([], [], color=colour, label=label)
            roots = np.sqrt(np.minimum(surface[np.ix_(i, j)], 1e3))  # more nearly linear between the points
            for height, dashes in zip(found.thresholds.values(), style.DASHES * 9, strict=False):
                if min(roots.shape) > 1 and (roots**2 < height).any() and (roots**2 > height).any():
                    axes.contour(
                        x[i], y[j], roots.T, [height**0.5], colors=[colour], linestyles=[dashes], linewidths=1.2
                    )
        for level, dashes in zip(found.thresholds, style.DASHES * 9, strict=False):
            axes.plot([], [], color="#333333", linestyle=dashes, label=level)
        axes.plot(*found.best.values(), "k+", label="best fit")
        _span(axes, labels, "x", x_name, x[i])
        _span(axes, labels, "y", y_name, y[j])
        axes.label_outer()
    legend_of(figure, 3)
    return figure


def _distributions(found: Ensemble, labels: Labels) -> Figure:
    statistics = {r"$\chi^2$ at the best fit": (found.chi2, found.observed_chi2)}
    if found.ordering_delta_chi2 is not None:
        observed = found.observed_ordering_delta_chi2 or 0.0
        statistics[r"$\chi^2$(inverted) $-\ \chi^2$(normal)"] = found.ordering_delta_chi2, observed
    parameters = list(found.parameters.items())[: PAGE - len(statistics)]
    figure, panels = tiles(len(statistics) + len(parameters))

    def histogram(axes: Axes, **layers: Array) -> None:
        every = np.concatenate(list(layers.values()))
        edges = np.histogram_bin_edges(every[np.isfinite(every)], int(np.clip(2 * found.count**0.4, 6, 40)))
        for k, (label, values) in enumerate(layers.items()):
            if np.nanmax(values) > np.nanmin(values):
                axes.stairs(np.histogram(values, edges)[0], edges, color=style.colour(k), label=label)
            else:
                axes.axvline(np.nanmax(values), color=style.colour(k), label=label)

    for axes, (title, (values, observed)) in zip(panels, statistics.items(), strict=False):
        histogram(axes, fitted=values)
        axes.axvline(observed, color="black", label="data")
        axes.set(xlabel=title, ylabel="toys")
    for axes, (name, recovery) in zip(panels[len(statistics) :], parameters, strict=True):
        shown = abs if recovery.two_signs else np.asarray
        histogram(axes, fitted=shown(recovery.fitted), true=shown(recovery.true))
        labels.name_axis(axes, "x", labels.unsigned(name) if recovery.two_signs else name, 4)
    legend_of(figure)
    return figure


def _errors(found: BestFits, labels: Labels, names: Sequence[str]) -> Figure:
    fits = [fit for fit in found.fits if not fit.failure]
    figure, panels = tiles(len(names), (3.3, 0.9 + 0.3 * len(fits)))
    for axes, name in zip(panels, names, strict=True):
        values = np.array([fit.values[name] for fit in fits])
        signed = values.min() < 0 < values.max() and (name in found.best.region or "dm2" in labels.standard(name))
        for k, (fit, value) in enumerate(zip(fits, abs(values) if signed else values, strict=True)):
            label = ", ".join([*fit.region.values(), f"{DELTA_CHI2} = {fit.delta_chi2:.2f}"])
            marker = "x" if name in fit.caveats else "o"
            axes.errorbar(value, -k, xerr=np.nan_to_num(fit.errors[name]), fmt=marker, color=style.colour(k))
            axes.plot([], [], color=style.colour(k), label=label)
        axes.set(yticks=[], ylim=(0.3 - len(fits), 0.7))
        labels.name_axis(axes, "x", labels.unsigned(name) if signed else name, 4)
    panels[0].plot([], [], "kx", label="the error has a caveat")
    legend_of(figure, min(len(names), 3))
    return figure


def _belts(found: FeldmanCousins, labels: Labels) -> Figure:
    parts = stretches(found.values)
    cases = [(case, built, part) for case, built in found.constructions.items() for part in parts]
    figure, panels = tiles(len(cases), (4.4, 3.5), 2)
    for axes, (case, built, part) in zip(panels, cases, strict=True):
        x = found.values[part]
        for k, (level, critical) in enumerate(built.critical.items()):
            middle, error = critical[part], built.critical_error[level][part]
            axes.plot(x, middle, color=style.colour(k), label=f"critical, {level}")
            axes.fill_between(x, middle - error, middle + error, color=style.colour(k), alpha=0.2, linewidth=0)
        axes.plot(x, built.delta_chi2[part], "k.-", label="data")
        highest = max((np.nanmax(critical, initial=0) for critical in built.critical.values()), default=0)
        axes.set(ylabel=DELTA_CHI2, ylim=(0, 2 * highest or None), title="" if case == "all" else f"{case} ordering")
        _span(axes, labels, "x", found.quantity, x)
    legend_of(figure)
    return figure


def _coverage(found: Coverage, labels: Labels) -> Figure:
    figure, (axes,) = tiles(1)
    for k, (name, row) in enumerate(found.quantities.items()):
        levels, shares, errors = np.array(list(row.values())).T
        axes.errorbar(levels + 0.003 * k, shares, errors, fmt="o", color=style.colour(k), label=labels.symbol(name))
    axes.axline((0.9, 0.9), slope=1, color=GREY, linewidth=0.8)
    axes.set(xlabel="credible level", ylabel="coverage")
    legend_of(figure)
    return figure
