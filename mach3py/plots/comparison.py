"""Bayes factors on the Jeffreys scale, beside the models' probabilities."""

from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mach3py.errors import unknown
from mach3py.plots import style
from mach3py.plots.gallery import FORMATS, Sheet
from mach3py.results.odds import JEFFREYS
from mach3py.results.outputs import claim, write_file
from mach3py.studies.model_odds import Comparison

MARKERS = "osD^v<>"


def check_output(path: Path, force: bool) -> None:
    if path.suffix[1:] not in FORMATS:
        raise unknown("format", path.suffix[1:], FORMATS)
    claim(path, force)


def plot_comparison(comparison: Comparison, path: str | Path, force: bool = False) -> Path:
    """Save the figure of a comparison as .png, .pdf or .svg."""
    check_output(path := Path(path), force)
    (content,) = Sheet("comparison", "", "", partial(comparison_figure, comparison)).render([path.suffix[1:]]).values()
    return write_file(path, content, force)


def comparison_figure(comparison: Comparison) -> Figure:
    """A row for each model, with a mark for each ordering and each alternative prior."""
    cases = [("as given", comparison), *((f"{name} ordering", case) for name, case in comparison.orderings.items())]
    cases += comparison.alternatives.items()
    labels, rows = list(comparison.evidences), np.arange(len(comparison.evidences))
    height = 1.7 + len(labels) * max(0.45, 0.13 * len(cases)) + 0.1 * len(cases)
    figure, ((left, right),) = style.panels(1, 2, (7.6, height), sharey=True, width_ratios=[5, 3])
    entries, values = {}, [0.0]
    for i, (name, case) in enumerate(cases):
        y, found = rows + 0.7 * ((i + 0.5) / len(cases) - 0.5), case.rows.values()
        look = {"color": style.colour(i), "marker": MARKERS[i % len(MARKERS)], "markersize": 5, "linestyle": ""}
        factors, errors = np.transpose([row.log_bayes_factor for row in found])
        entries[style.plain(name.removeprefix("parameters."))] = left.errorbar(factors, y, xerr=errors, **look)
        chances, errors = np.transpose([row.probability for row in found])
        right.errorbar(chances, y, xerr=errors, clip_on=False, **look)
        values += factors[np.isfinite(factors)].tolist()
    entries = entries if len(cases) > 1 else {}
    entries["prior probability"] = right.barh(rows, list(comparison.priors.values()), 0.8, color="0.85")
    right.set(xlim=(0, 1), xlabel="probability")
    left.set_yticks(rows, [style.plain(label, 32) for label in labels])
    left.set(ylim=(len(labels) - 0.5, -0.5), xlabel=rf"$\ln B$ against {style.plain(comparison.reference, 32)}")
    _scale(left, min(values), max(values))
    style.legend(figure, entries, 2 if max(map(len, entries)) > 20 else 4)
    return figure


def _scale(axes: Axes, low: float, high: float) -> None:
    """Shade the Jeffreys scale. Far beyond it the axis is logarithmic."""
    strong, low, high = max(JEFFREYS), min(1.15 * low, -6.5), max(1.15 * high, 2.0)
    if max(-low, high) > 4 * strong:
        axes.set_xscale("symlog", linthresh=strong, linscale=1.5)
        ticks = [0, strong, *10.0 ** np.arange(1 + (max(-low, high) > 1e3), 12)]
        axes.set_xticks([*ticks, *(-tick for tick in ticks[1:])])
        axes.xaxis.set_major_formatter(lambda x, _: f"{x:g}".replace("-", "−"))
        low, high = low * (2 if low < -4 * strong else 1), high * (2 if high > 4 * strong else 1)
    for least, word in JEFFREYS.items():
        if least:
            for start, end in (low, -least), (least, max(high, least)):
                axes.axvspan(start, end, color="0.5", alpha=0.1, linewidth=0)
            axes.text(-least, 1.01, word, transform=axes.get_xaxis_transform(), ha="right", va="bottom", fontsize=8)
    axes.axvline(0, color="0.4", linewidth=0.6)
    axes.set_xlim(low, high)
