"""Figures of spectra: stacked, varied and predicted."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mach3py.packing import Array
from mach3py.plots import style
from mach3py.plots.gallery import Sheet
from mach3py.plots.study_sheets import GREY, PAGE, Labels, legend_of, pages, sheets_of, tiles
from mach3py.studies.bin_axes import BinAxis, onto
from mach3py.studies.predictive import Prediction
from mach3py.studies.predictive_results import Comparison, Future, PValue
from mach3py.studies.projections import Projections, Stack
from mach3py.studies.variations import Variations


@sheets_of.register
def _of_projections(found: Projections, _: Labels) -> Iterator[Sheet]:
    stacks = [(name, stack) for name, some in found.samples.items() for stack in some]
    yield from pages("rates", "", stacks, partial(_stacks, found))


@sheets_of.register
def _of_variations(found: Variations, labels: Labels) -> Iterator[Sheet]:
    for name in labels.some(list(found.parameters), PAGE // 2, found.largest_change):
        views = [(s, k) for s in found.parameters[name].spectra for k in range(len(found.axes[s]))]
        yield from pages("vary", name, views, partial(_ratios, found, labels, name))


@sheets_of.register
def _of_prediction(found: Prediction, _: Labels) -> Iterator[Sheet]:
    views = [(name, *view) for name, s in found.samples.items() for view in zip(s.axes, s.projections, strict=True)]
    yield from pages("predict", "spectra", views, partial(_bands, found.kind))
    tests = [("all samples", found.overall)] if found.overall and len(found.p_values) > 1 else []
    yield from pages("predict", "p_values", [*tests, *found.p_values.items()], _p_values)
    yield from pages("predict", "statistics", list(found.statistics.items()), _futures)


def _frame(axes: Axes, sample: str, variable: str, edges: Array) -> tuple[Array, Array]:
    """Label a panel. Returns edges that can be drawn, and what makes counts per the width of the narrowest bin."""
    inner = edges[np.isfinite(edges)]
    margin = np.ptp(inner) / (len(inner) - 1) if len(inner) > 1 else 1.0
    edges = (
        edges.clip(inner.min(initial=np.inf) - margin, inner.max(initial=-np.inf) + margin)
        if len(inner)
        else np.arange(2.0)
    )
    widths = np.diff(edges)
    logarithmic = edges[0] > 0 and edges[-1] > 8 * edges[0] and np.ptp(np.diff(np.log(edges))) < 1e-3 < np.ptp(widths)
    even = logarithmic or np.ptp(widths) < 1e-6 * widths.min()
    axes.set_title(style.plain(sample, 32))
    axes.set(xlabel=style.plain(variable, 32), xscale="log" if logarithmic else "linear", xlim=edges[[0, -1]])
    axes.set_ylabel("events" if even else f"events / {widths.min():.3g}")
    return edges, np.ones(len(widths)) if even else widths.min() / widths


def _points(axes: Axes, edges: Array, values: Array) -> None:
    axes.errorbar((edges[1:] + edges[:-1]) / 2, values, xerr=np.diff(edges) / 2, fmt="k.", linewidth=0.6, label="data")


def _stacks(found: Projections, stacks: Sequence[tuple[str, Stack]]) -> Figure:
    figure, panels = tiles(len(stacks))
    kinds = list({label: None for some in found.samples.values() for stack in some for label in stack.parts})
    palette = style.COLOURS[:6] if len(kinds) <= 6 else colormaps["tab20"](np.r_[0:20:2, 1:20:2])
    for axes, (name, stack) in zip(panels, stacks, strict=True):
        edges, scale = _frame(axes, name + ", unoscillated" * (not found.oscillated), stack.variable, stack.edges)
        below = np.zeros(len(scale))
        for label, part in sorted(stack.parts.items(), key=lambda item: item[1].sum()):
            if abs(part).sum() > 1e-9:
                colour, above = palette[kinds.index(label) % len(palette)], below + part * scale
                axes.stairs(above, edges, baseline=below, fill=True, color=colour, label=style.plain(label, 24))
                below = above
        if stack.data is not None:
            _points(axes, edges, stack.data * scale)
        axes.set_ylim(bottom=min(0, below.min()))
    legend_of(figure, 3 if len(stacks) < 3 else 6)
    return figure


def _ratios(found: Variations, labels: Labels, name: str, views: Sequence[tuple[str, int]]) -> Figure:
    (figure, panels), variation = tiles(len(views)), found.parameters[name]
    reach = abs(variation.sigmas).max() or 1
    for axes, (sample, k) in zip(panels, views, strict=True):
        edges, central = _frame(axes, sample, *found.axes[sample][k])[0], found.central[sample]
        moved, central = (onto(spectra, k, central.ndim) for spectra in (variation.spectra[sample], central))
        for value, sigma, spectrum in zip(variation.values, variation.sigmas, moved, strict=True):
            ratio = np.divide(spectrum, central, np.full(len(central), np.nan), where=central != 0)
            look: Any = {"color": style.colour(int(sigma > 0)), "linestyle": "-" if abs(sigma) < reach / 2 else "--"}
            axes.stairs(
                ratio, edges, baseline=None, label=f"{labels.symbol(name)} = {value:.4g} ({sigma:+.2g}σ)", **look
            )
        axes.axhline(1, color=GREY, linewidth=0.6)
        axes.set_ylabel("varied / central")
    legend_of(figure, 2 if len(views) < 5 else 4)
    return figure


def _bands(kind: str, views: Sequence[tuple[str, BinAxis, Comparison]]) -> Figure:
    figure, panels = tiles(len(views))
    for axes, (sample, axis, (data, expected, replicas)) in zip(panels, views, strict=True):
        edges, scale = _frame(axes, sample, *axis)
        layers = [(f"replicas, {level}", band, GREY, 0.2) for level, band in replicas.bands.items()]
        layers += [(f"{kind} prediction, {level}", x, style.colour(0), 0.35) for level, x in expected.bands.items()]
        for label, (low, high), colour, alpha in layers:
            fainter = alpha / (1 + any(label != x[0] and x[2] == colour and x[1][1].sum() < high.sum() for x in layers))
            axes.stairs(high * scale, edges, baseline=low * scale, fill=True, color=colour, alpha=fainter, label=label)
        axes.stairs(expected.mean * scale, edges, baseline=None, color=style.colour(0))
        _points(axes, edges, data * scale)
        axes.set_ylim(bottom=min(0, axes.dataLim.y0))
    legend_of(figure, 2 if len(views) < 3 else 5)
    return figure


def _p_values(tests: Sequence[tuple[str, PValue]]) -> Figure:
    figure, panels = tiles(len(tests))
    for axes, (name, test) in zip(panels, tests, strict=True):
        axes.plot(
            test.data_chi2, test.replica_chi2, ".", markersize=2, alpha=0.4, color=style.colour(0), rasterized=True
        )
        middle = np.nan_to_num(np.median(test.replica_chi2), posinf=0)
        axes.axline((middle, middle), slope=1, color=GREY, linewidth=0.8)
        axes.set(xlabel=r"$\chi^2$ of the data", ylabel=r"$\chi^2$ of a replica")
        axes.set_title(f"{style.plain(name, 24)}: p = {test.value:.3f}")
    return figure


def _futures(statistics: Sequence[tuple[str, Future]]) -> Figure:
    figure, panels = tiles(len(statistics))
    for axes, (name, (_, observed, _, values)) in zip(panels, statistics, strict=True):
        step = np.ceil((np.ptp(values) + 1) / 40)  # whole numbers get bins of whole numbers
        edges = np.arange(values.min() - 0.5, values.max() + step, step) if (values == values.round()).all() else 40
        axes.stairs(*np.histogram(values, edges), color=style.colour(0), label="future data")
        if observed == observed:
            axes.axvline(observed, color="black", label="observed")
        axes.set(xlabel=style.plain(name, 36), ylabel="throws")
    legend_of(figure)
    return figure
