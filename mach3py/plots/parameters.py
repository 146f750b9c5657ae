"""Many parameters at once: against their priors, and against each other."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mach3py.config.expressions import quoted
from mach3py.plots import style
from mach3py.plots.style import Fits
from mach3py.results.chain import Chain
from mach3py.results.highlights import choose_variable, pulls, strongest_correlations

MOST_NAMED = 50
MOST_PANELS = 16
PRIOR = "#DDDDDD"


def prior_and_posterior(fits: Fits, group: str, names: list[str]) -> Figure:
    """Mean and width in units of the prior's. A large group is drawn as a band, with only some parameters named."""
    first, named, places = next(iter(fits.values())), len(names) <= MOST_NAMED, np.arange(len(names))
    figure, ((axes,),) = style.panels(size=(float(np.clip(2.5 + 0.24 * len(names), 5.2, 10)), 4.2))
    axes.axhspan(-1, 1, color=PRIOR, linewidth=0, zorder=0)
    axes.axhline(0, color="#888888", linewidth=0.7, zorder=1)
    entries: dict[str, Any] = {"prior": Patch(color=PRIOR)}
    for i, (label, chain) in enumerate(fits.items()):
        _, means, widths = pulls(chain, names, first)
        label = style.plain(label) if len(fits) > 1 else "posterior"
        if named:
            shifted = places + (i - (len(fits) - 1) / 2) * 0.6 / len(fits)
            entries[label] = axes.errorbar(
                shifted, means, widths, fmt="osD^v"[i % 5], color=style.colour(i), markersize=4
            )
        else:
            entries[label] = axes.fill_between(
                places, means - widths, means + widths, step="mid", color=style.colour(i), alpha=0.4, linewidth=0
            )
            axes.plot(places, means, color=style.colour(i), linewidth=0.6, drawstyle="steps-mid")
    ticks = places if named else np.linspace(0, len(names) - 1, 20).astype(int)
    axes.set_xticks(
        ticks,
        [style.symbol(first, names[i]) for i in ticks],
        rotation=60,
        ha="right",
        rotation_mode="anchor",
        fontsize=10,
    )
    axes.set(xlim=(-0.6, len(names) - 0.4), ylabel="(value − prior mean) / prior σ")
    axes.set_ylim(min(axes.get_ylim()[0], -1.5), max(axes.get_ylim()[1], 1.5))
    axes.set_title(style.plain(group) + ("" if named else f" ({len(names)} parameters)"), loc="left")
    style.legend(figure, entries)
    return figure


def shaped_names(chain: Chain, names: Sequence[str]) -> list[str]:
    """The first few whose prior is proper, and neither flat nor Gaussian."""
    entries = chain.stored.header["parameters"]
    own = [name for name in names if any(map(entries.get(name, {}).get, ("shape", "of", "density")))]
    return [name for name in own[:MOST_PANELS] if chain.priors.distribution(name)]


def shaped_priors(fits: Fits, names: list[str]) -> Figure:
    """Each posterior over the first fit's prior, where the posterior lies and a little around."""
    first, columns = next(iter(fits.values())), min(len(names), 4)
    rows = -(-len(names) // columns)
    figure, grid = style.panels(rows, columns, (1.6 + 2.6 * columns, 1 + 2.4 * rows))
    entries: dict[str, Any] = {"prior": Patch(color=PRIOR)}
    for axes, name in zip(grid.flat, names, strict=False):
        variable = choose_variable(first, quoted(name))
        curves = [chain.curves(variable)[0] for chain in fits.values()]
        for i, (label, curve) in enumerate(zip(fits, curves, strict=True)):
            x = style.to_axis(variable, curve.x)
            (line,) = axes.plot(x, curve.density, color=style.colour(i), linestyle=style.DASHES[i % 4])
            entries[style.plain(label) if len(fits) > 1 else "posterior"] = line
        points, below = first.priors.distribution(name) or ((), ())
        if variable != quoted(name):  # a log-flat prior is flat in this variable
            points = np.array(first.columns.domain(variable)[:2])
            below = np.array([0, 1])
        ends = [*np.interp([0.005, 0.995], below, points), *(end for curve in curves for end in curve.span(1e-3))]
        middle, reach = np.mean(ends[2:]), 1.5 * np.ptp(ends[2:])
        edges = np.linspace(max(min(ends), middle - reach), min(max(ends), middle + reach), 201)
        prior = np.diff(np.interp(edges, points, below)) / np.diff(edges)
        axes.stairs(prior, style.to_axis(variable, edges), fill=True, color=PRIOR, zorder=0)
        usual = max(  # a density that diverges at a bound must not flatten the rest
            np.median(np.interp(chain.draws(variable), curve.x, curve.density))
            for chain, curve in zip(fits.values(), curves, strict=True)
        )
        axes.set(ylim=(0, min(axes.get_ylim()[1], 3 * usual)), yticks=[])
        style.set_limits(axes, "x", variable, edges[0], edges[-1])
        style.label_axis(axes, "x", first, variable, ticks=4)
    for axes in grid.flat[len(names) :]:
        axes.set_axis_off()
    style.legend(figure, entries)
    return figure


def correlations(chain: Chain, names: Sequence[str] | None = None) -> Figure:
    shown, matrix, total = strongest_correlations(chain, names)
    side = 3.2 + 0.17 * len(shown)
    figure, ((axes,),) = style.panels(size=(side + 1, side))
    image = axes.pcolormesh(matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    ticks, labels = np.arange(len(shown)) + 0.5, [style.symbol(chain, name) for name in shown]
    axes.set_xticks(ticks, labels, rotation=90, fontsize=9)
    axes.set_yticks(ticks, labels, fontsize=9)
    axes.tick_params(length=0)
    axes.invert_yaxis()
    axes.set_title(
        f"the main and the most correlated: {len(shown)} of {total} parameters" if len(shown) < total else ""
    )
    figure.colorbar(image, label="posterior correlation", shrink=0.8)
    return figure
