"""Posteriors of two quantities at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from mach3py.plots import style
from mach3py.plots.posteriors import SHADE, draw_curve
from mach3py.plots.style import Fits
from mach3py.results.builtins import TRIANGLES
from mach3py.results.chain import ORDERINGS, Chain
from mach3py.results.highlights import choose_variable
from mach3py.results.levels import Level, level_name, probability_of
from mach3py.results.regions import Region

_TRIANGLE_NAMES = {"e_mu": r"e\mu", "mu_tau": r"\mu\tau", "tau_e": r"\tau e"}


def _supported(chain: Chain, x: str, y: str, levels: Sequence[Level], joint: bool = False) -> list[list[Region]]:
    """The regions at those levels that the chain is long enough for, the smallest first."""
    kept = sorted(probability_of(level) for level in levels if chain.supports(level, x, y))
    return chain.regions(x, y, kept, joint) if kept else [[]] * (1 + joint)


def draw_regions(axes: Axes, regions: Sequence[Region], colour: str, shaded: bool = True) -> dict[str, Any]:
    """Returns the entries for a legend."""
    entries = {}
    for region, dashes in zip(regions, style.DASHES * len(regions), strict=False):
        entries[level_name(region.level)] = Line2D([], [], color="#333333", linestyle=dashes)
        if region.contours:
            outline, edge = _build_paths(region)
            if shaded:
                axes.add_artist(PathPatch(outline, facecolor=colour, alpha=SHADE * 0.8, linewidth=0))
            axes.add_artist(PathPatch(edge, fill=False, edgecolor=colour, linestyle=dashes, linewidth=1.2))
    if not regions:
        axes.text(0.5, 0.5, "chain too short", transform=axes.transAxes, ha="center", va="center", fontsize=10)
    return entries


def _build_paths(region: Region) -> tuple[Path, Path]:
    """Return a region's whole outline, and the part of it that does not run along an end of the domain."""
    points = np.concatenate(region.contours)
    codes = np.concatenate([[Path.MOVETO] + [Path.LINETO] * (len(line) - 1) for line in region.contours])
    edge_codes = codes.copy()
    for column, nodes in zip(points.T, region.grid[:2], strict=True):
        for end in nodes[0], nodes[-1]:
            is_at_end = abs(column - end) <= 1e-12 * abs(end)
            edge_codes[1:][is_at_end[1:] & is_at_end[:-1]] = Path.MOVETO
    vertices = np.stack([style.to_axis(name, column) for name, column in zip(region.names, points.T, strict=True)], 1)
    return Path(vertices, codes), Path(vertices, edge_codes)


def _zoom(axes: Axes, regions: Sequence[Region]) -> None:
    if boxes := [region.box for region in regions if region.contours]:
        for which, name, ranges in zip("xy", regions[0].names, np.swapaxes(boxes, 0, 1), strict=True):
            style.set_limits(axes, which, name, ranges.min(), ranges.max())


def region(fits: Fits, x: str, y: str, levels: Sequence[Level], orderings: str = "summed") -> Figure:
    """`orderings` is "summed"; "separate", for a region given each; or "joint", for one region over both."""
    first = next(iter(fits.values()))
    x = choose_variable(first, x)
    y = choose_variable(first, y)
    figure, ((axes,),) = style.panels()
    parts = {style.plain(label): chain for label, chain in fits.items()}
    if orderings == "separate":
        parts = {f"given {name} ordering": chain for name, chain in first.by_ordering().items()}
    if orderings == "joint":
        found = _supported(first, x, y, levels, joint=True)
        layers = {f"{name} ordering": regions for name, regions in zip(ORDERINGS, found, strict=True)}
    else:
        layers = {label: _supported(chain, x, y, levels)[0] for label, chain in parts.items()}
    dashes: dict[str, Any] = {}
    for i, regions in enumerate(layers.values()):
        dashes |= draw_regions(axes, regions, style.colour(i), len(fits) == 1) if regions or len(layers) == 1 else {}
    names = {
        label + ("" if regions else " (chain too short)"): Line2D([], [], color=style.colour(i), linewidth=4)
        for i, (label, regions) in enumerate(layers.items())
        if len(layers) > 1
    }
    _zoom(axes, [one for regions in layers.values() for one in regions])
    style.label_axis(axes, "x", first, x)
    style.label_axis(axes, "y", first, y)
    if variables := style.describe_density(first, [x, y]):
        axes.set_title(f"highest density{variables}", fontsize=10)
    style.legend(figure, names | dashes, 2 if names else 4)
    return figure


def triangle(fits: Fits, names: Sequence[str], levels: Sequence[Level]) -> Figure:
    """Each quantity on the diagonal, and each pair below it."""
    first, n = next(iter(fits.values())), len(names)
    names = [choose_variable(first, name) for name in names]
    figure = Figure(figsize=(1 + 1.8 * n,) * 2, layout="constrained")
    grid = figure.add_gridspec(n, n)
    entries: dict[str, Any] = {}
    spans = [[end for chain in fits.values() for end in chain.curves(name)[0].span(1e-3)] for name in names]
    for row, column in np.transpose(np.tril_indices(n)).tolist():
        axes, x, y = figure.add_subplot(grid[row, column]), names[column], names[row]
        for i, (label, chain) in enumerate(fits.items()):
            if row == column:
                draw_curve(axes, chain.curves(x, levels)[0], style.colour(i), len(fits) == 1)
            else:
                found = _supported(chain, x, y, levels)[0]
                entries |= draw_regions(axes, found, style.colour(i), len(fits) == 1)
            if len(fits) > 1:
                entries[style.plain(label)] = Line2D([], [], color=style.colour(i), linewidth=4)
        style.set_limits(axes, "x", x, min(spans[column]), max(spans[column]))
        style.label_axis(axes, "x", first, x, row == n - 1, 3)
        if row == column:
            axes.set(ylim=(0, None), yticks=[])
            if variable := style.describe_density(first, [x]):
                axes.set_title(f"density{variable}", fontsize=10)
        else:
            style.set_limits(axes, "y", y, min(spans[row]), max(spans[row]))
            style.label_axis(axes, "y", first, y, column == 0, 3)
        axes.tick_params(labelbottom=row == n - 1, labelleft=column == 0, labelsize=10)
    if entries:
        figure.legend(
            list(entries.values()), list(entries), loc="upper right", bbox_to_anchor=(0.97, 0.97), fontsize=12
        )
    return figure


def unitarity(chain: Chain, levels: Sequence[Level]) -> Figure:
    """The apex of each of the six triangles, scaled to a base from 0 to 1. The triangle is drawn at the apex's peak."""
    figure, grid = style.panels(2, 3, (10, 6.4))
    entries: dict[str, Any] = {}
    for axes, name in zip(grid.flat, TRIANGLES, strict=True):
        x, y, index = f"rho_{name}", f"eta_{name}", _TRIANGLE_NAMES.get(name, name)
        regions = _supported(chain, x, y, levels)[0]
        entries |= draw_regions(axes, regions, style.colour(0))
        if regions:
            (apex_x, apex_y), box = regions[0].peak, np.array(regions[-1].box)
            axes.plot([0, 1, apex_x, 0], [0, 0, apex_y, 0], color=style.colour(1), linewidth=1.2)
            axes.set(
                xlim=(min(box[0, 0], -0.05), max(box[0, 1], 1.05)), ylim=(min(box[1, 0], -0.05), max(box[1, 1], 0.05))
            )
        axes.set(xlabel=rf"$\rho_{{{index}}}$", ylabel=rf"$\eta_{{{index}}}$")
    style.legend(figure, entries)
    return figure
