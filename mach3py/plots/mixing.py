"""How the chains moved."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from mach3py.plots import style
from mach3py.results.chain import Chain
from mach3py.results.diagnostics import autocorrelations
from mach3py.results.highlights import traced_draws

MOST_POINTS, MOST_CHAINS = 2000, 16
DOT = 3.0  # square points


def _title(chain: Chain, if_weighted: str) -> str:
    count = chain.stored.shape[0]
    shown = f"the first {MOST_CHAINS} of {count} chains" if count > MOST_CHAINS else ""
    return ", ".join(filter(None, [shown, if_weighted * chain.is_weighted]))


def traces(chain: Chain, names: Sequence[str]) -> Figure:
    figure, grid = style.panels(len(names), 1, (8, 0.8 + 1.25 * len(names)), sharex=True)
    length = chain.stored.shape[1]
    dots = traced_draws(chain, MOST_POINTS)[:MOST_CHAINS]
    for (axes,), name in zip(grid, names, strict=True):
        for i, (row, (draws, counts)) in enumerate(zip(chain.by_chain(name), dots, strict=False)):
            axes.scatter(draws, row[draws], DOT * counts, style.colour(i), linewidths=0, rasterized=True)
        if chain.priors.is_log_flat(name) and chain.columns.domain(name).lower >= 0:
            axes.set_yscale("log")
        style.label_axis(axes, "y", chain, name, ticks=3)
        axes.yaxis.label.set_fontsize(10)
    grid[-1, 0].set(xlabel="draw", xlim=(0, length))
    grid[0, 0].set_title(_title(chain, "the dots' area follows the weights"))
    return figure


def autocorrelation(chain: Chain, names: Sequence[str]) -> Figure:
    columns = min(len(names), 3)
    rows = -(-len(names) // columns)
    figure, grid = style.panels(rows, columns, (1 + 2.6 * columns, 0.5 + 2.3 * rows), sharey=True)
    for axes, name in zip(grid.flat, names, strict=False):
        for i, row in enumerate(autocorrelations(chain.unweighted.by_chain(name)[:MOST_CHAINS])):
            axes.plot(row, color=style.colour(i), linewidth=1)
        axes.axhline(0, color="#888888", linewidth=0.7)
        axes.set(title=style.symbol(chain, name), xlabel="lag [draws]", xlim=(0, None))
    for axes in grid.flat[len(names) :]:
        axes.remove()
    figure.supylabel("autocorrelation", fontsize=12)
    figure.suptitle(_title(chain, "of draws that are resampled by their weights"), fontsize=12)
    return figure
