"""What the figures of studies share."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, singledispatch
from typing import Any, TypeVar

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mach3py.config.expressions import quoted
from mach3py.plots import style
from mach3py.plots.gallery import Sheet
from mach3py.results.chain import Chain

GREY = "#777777"
PAGE = 12  # panels
Item = TypeVar("Item")


class Labels:
    """Names axes as the figures of a chain do, and says how many parameters to draw."""

    def __init__(self, roles: Mapping[str, str], everything: bool) -> None:
        self._everything = everything
        self._chain = Chain.from_draws({"/": [0.0]})
        self._standard = {own: role for role, own in roles.items()}

    def some(self, items: Sequence[Item], most: int, weight: Callable[[Item], float]) -> list[Item]:
        """The weightiest, in their order."""
        ranks = sorted(range(len(items)), key=lambda i: -weight(items[i]))
        return [items[i] for i in sorted(ranks if self._everything else ranks[:most])]

    def standard(self, name: str) -> str:
        return self._chain.columns.canonical(self._standard.get(name, name))

    def unsigned(self, name: str) -> str:
        return f"abs({quoted(self.standard(name))})"

    def symbol(self, name: str) -> str:
        return style.symbol(self._chain, self.standard(name))

    def name_axis(self, axes: Axes, which: str, name: str, ticks: int = 5) -> None:
        style.label_axis(axes, which, self._chain, self.standard(name), ticks=ticks)


@singledispatch
def sheets_of(result: Any, labels: Labels) -> Iterator[Sheet]:
    raise TypeError(f"a {type(result).__name__} is not the result of a study")


def pages(kind: str, subject: str, items: Sequence[Item], draw: Callable[[Sequence[Item]], Figure]) -> Iterator[Sheet]:
    """Numbered if there are several."""
    for page, first in enumerate(range(0, len(items), PAGE), 1):
        name = "_".join(filter(None, [subject, str(page) * (len(items) > PAGE)]))
        yield Sheet(kind, name, "", partial(draw, items[first : first + PAGE]))


def tiles(count: int, size: tuple[float, float] = (3.3, 2.6), most_across: int = 4) -> tuple[Figure, list[Axes]]:
    """This many panels, in rows."""
    across = min(count, most_across, math.ceil(math.sqrt(count)) + (count == 3))
    down = math.ceil(count / across)
    figure, grid = style.panels(down, across, style.SIZE if count == 1 else (size[0] * across, size[1] * down + 0.4))
    for spare in grid.ravel()[count:]:
        spare.remove()
    return figure, list(grid.ravel()[:count])


def legend_of(figure: Figure, columns: int = 4) -> None:
    """Of everything labelled in any panel, once each."""
    found = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    style.legend(figure, {label: handle for pairs in found for handle, label in pairs}, columns)
