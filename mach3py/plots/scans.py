"""Figures of likelihood scans."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np
from matplotlib.figure import Figure

from mach3py.packing import Array
from mach3py.plots import style
from mach3py.plots.frequentist import DELTA_CHI2
from mach3py.plots.gallery import Sheet
from mach3py.plots.study_sheets import PAGE, Labels, legend_of, pages, sheets_of, tiles
from mach3py.studies.scans import Scan, Scans

Surface = tuple[str, str, str, Array]  # title, x, y, χ²
CEILING = 25.0


@sheets_of.register
def _of_scans(found: Scans, labels: Labels) -> Iterator[Sheet]:
    first = found.scans[0]
    if len(first.axes) == 1:
        drawn = labels.some(found.scans, 3 * PAGE, lambda scan: _rise(scan.total - scan.penalty))
        yield from pages("scan", "", drawn, partial(_lines, labels))
        return
    names = list(first.axes)
    if len(names) == 2:
        parts = [("penalty", first.penalty), *((style.plain(name), x) for name, x in first.samples.items())]
        parts = [("total", first.total), *(part for part in parts if _rise(part[1]) > 1e-9)]
        surfaces = [(title, names[0], names[1], x) for title, x in parts]
    else:
        others = {pair: tuple(set(range(len(names))) - set(pair)) for pair in combinations(range(len(names)), 2)}
        surfaces = [("least over the rest", names[i], names[j], first.total.min(k)) for (i, j), k in others.items()]
    yield from pages("scan", "", surfaces, partial(_maps, first, labels))


def _above_least(values: Array) -> Array:
    finite = np.isfinite(values)
    return np.where(finite, values - values[finite].min(), np.nan) if finite.any() else values * np.nan


def _rise(values: Array) -> float:
    return float(np.nanmax(_above_least(values), initial=0))


def _lines(labels: Labels, scans: Sequence[Scan]) -> Figure:
    figure, panels = tiles(len(scans))
    for axes, scan in zip(panels, scans, strict=True):
        ((name, values),) = scan.axes.items()
        axes.plot(values, _above_least(scan.total), color="black", linewidth=2, label="total")
        axes.plot(values, _above_least(scan.penalty), "k:", label="penalty")
        for k, (sample, part) in enumerate(scan.samples.items()):
            if _rise(part) > 1e-9:
                look = {"color": style.colour(k % 6), "linestyle": style.DASHES[k // 6 % 4], "linewidth": 1}
                axes.plot(values, _above_least(part), label=style.plain(sample, 24), **look)
        axes.margins(x=0)
        axes.set(ylabel=DELTA_CHI2, ylim=(0, None))
        labels.name_axis(axes, "x", name, 4)
    legend_of(figure, 3 if len(scans) < 3 else 6)
    return figure


def _maps(scan: Scan, labels: Labels, surfaces: Sequence[Surface]) -> Figure:
    figure, panels = tiles(len(surfaces))
    for axes, (title, x, y, values) in zip(panels, surfaces, strict=True):
        mesh = axes.pcolormesh(
            scan.axes[x], scan.axes[y], _above_least(values).T, vmin=0, vmax=CEILING, cmap="viridis_r", rasterized=True
        )
        axes.set_title(title)
        labels.name_axis(axes, "x", x, 4)
        labels.name_axis(axes, "y", y, 4)
    figure.colorbar(mesh, ax=panels, label=DELTA_CHI2, extend="max", aspect=30)
    return figure
