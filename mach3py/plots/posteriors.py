"""Posteriors of one quantity."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from mach3py.plots import style
from mach3py.plots.style import Fits
from mach3py.results.chain import ORDERINGS, Chain
from mach3py.results.highlights import choose_variable, is_splitting
from mach3py.results.intervals import Curve
from mach3py.results.levels import Level, level_name

SHADE = 0.22  # of each interval; they add up towards the peak
DECADES = 4


def draw_curve(axes: Axes, curve: Curve, colour: str, shaded: bool = True, dashes: Any = "-") -> dict[str, Any]:
    """Returns the entries for a legend."""
    axes.plot(style.to_axis(curve.variable, curve.x), curve.density, color=colour, linestyle=dashes, linewidth=1.4)
    intervals = sorted(curve.intervals, key=lambda interval: interval.level) if shaded else []
    for interval in intervals:
        for x, y in curve.under(interval):
            axes.fill_between(style.to_axis(curve.variable, x), y, color=colour, alpha=SHADE, linewidth=0)
    return {
        level_name(interval.level): Patch(color=colour, alpha=1 - (1 - SHADE) ** (len(intervals) - i), linewidth=0)
        for i, interval in enumerate(intervals)
    }


def posterior(fits: Fits, name: str, levels: Sequence[Level], log: bool = False) -> Figure:
    """One fit with its intervals shaded, or several as lines. A splitting's two orderings are set side by side."""
    first = next(iter(fits.values()))
    split = is_splitting(first, name) and len({side for chain in fits.values() for side in chain.by_ordering()}) == 2
    figure, (row,) = style.panels(1, 1 + split, (6.4, 3.9) if split else style.SIZE, sharey=True)
    entries: dict[str, Any] = {}
    variable = choose_variable(first, name)
    curves = [chain.curves(variable, levels if len(fits) == 1 else (), joint=split)[::-1] for chain in fits.values()]
    top = max(curve.density.max() for own in curves for curve in own)
    for i, (label, own) in enumerate(zip(fits, curves, strict=True)):
        for axes, curve in zip(row, own, strict=True):
            entries |= draw_curve(axes, curve, style.colour(i), dashes=style.DASHES[i % 4])
        if len(fits) > 1:
            entries[style.plain(label)] = Line2D([], [], color=style.colour(i), linestyle=style.DASHES[i % 4])
    ranges = [
        [
            end
            for curve in panel
            if curve.density.max() > 1e-9 * top
            for end in curve.span(10.0**-DECADES if log else 1e-3)
        ]
        for panel in zip(*curves, strict=True)
    ]
    sign = -1 if variable == name else 1  # of an empty ordering's range, relative to the other's
    ranges = [ends or [sign * end for end in other] for ends, other in zip(ranges, ranges[::-1], strict=True)]
    half = max(np.ptp(ends) for ends in ranges) / 2  # both panels get one scale
    for axes, ends, ordering in zip(row, ranges, ORDERINGS[::-1], strict=False):
        middle = (min(ends) + max(ends)) / 2
        style.set_limits(axes, "x", variable, middle - half, middle + half)
        axes.set_yscale("log" if log else "linear")
        axes.set_ylim((top * 10.0**-DECADES, top * 2) if log else (0, top * 1.08))
        axes.set_title(f"{ordering} ordering" if split else "")
        style.label_axis(axes, "x", first, variable, ticks=5 if split else 6)
    row[0].set_ylabel("posterior density" + style.describe_density(first, [variable]))
    style.legend(figure, entries)
    return figure


def by_ordering(chain: Chain, name: str, levels: Sequence[Level]) -> Figure:
    """The posterior over both orderings, and the share of each."""
    figure, ((axes,),) = style.panels()
    (total,) = chain.curves(name, levels)
    entries = draw_curve(axes, total, "#333333")
    for i, (ordering, curve) in enumerate(zip(ORDERINGS, chain.curves(name, joint=True), strict=True)):
        colour, dashes = style.ORDERING_COLOURS[ordering], style.DASHES[i + 1]
        draw_curve(axes, curve, colour, dashes=dashes)
        entries[ordering] = Line2D([], [], color=colour, linestyle=dashes)
    axes.set(xlim=total.span(1e-3), ylim=(0, None), ylabel="posterior density")
    style.label_axis(axes, "x", chain, name, ticks=6)
    style.legend(figure, entries, 5)
    return figure


def polar(fits: Fits, name: str, levels: Sequence[Level]) -> Figure:
    """A phase round its circle, with the density as the radius."""
    figure, ((axes,),) = style.panels(size=(4.4, 4.6), subplot_kw={"projection": "polar"})
    entries: dict[str, Any] = {}
    for i, (label, chain) in enumerate(fits.items()):
        entries |= draw_curve(axes, chain.curves(name, levels)[0], style.colour(i), len(fits) == 1, style.DASHES[i % 4])
        if len(fits) > 1:
            entries[style.plain(label)] = Line2D([], [], color=style.colour(i), linestyle=style.DASHES[i % 4])
    axes.set_xticks(np.arange(4) * np.pi / 2, map(style.half_turns, (0, 1, 2, -1)))
    axes.set(xlim=(0, 2 * np.pi), ylim=(0, None), yticks=[], xlabel=style.symbol(next(iter(fits.values())), name))
    style.legend(figure, entries)
    return figure
