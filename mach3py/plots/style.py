"""The look of all figures, and the names on their axes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import (
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    MultipleLocator,
    NullFormatter,
    NullLocator,
    ScalarFormatter,
)
from numpy import pi
from numpy.typing import ArrayLike, NDArray

from mach3py.config.expressions import parse
from mach3py.results.chain import Chain

Fits = Mapping[str, Chain]  # by the label of each

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
ORDERING_COLOURS = {"normal": COLOURS[0], "inverted": COLOURS[1]}
DASHES: tuple[Any, ...] = "-", "--", ":", "-."
SIZE = 5.2, 3.9
_STYLE = {
    "font.family": ["STIXGeneral", "DejaVu Sans"], "mathtext.fontset": "stix", "font.size": 12,
    "legend.fontsize": 10, "legend.frameon": False, "axes.titlesize": 12,
    "axes.formatter.useoffset": False, "axes.formatter.limits": (-5, 6), "xtick.direction": "in",
    "ytick.direction": "in", "xtick.top": True, "ytick.right": True, "pdf.fonttype": 42, "text.usetex": False,
    "text.parse_math": True, "savefig.dpi": 170,
}  # fmt: skip

_FLAVOURS = {"e": "e", "mu": r"\mu", "tau": r"\tau"}
_SYMBOLS = {
    "delta_cp": r"\delta_\mathrm{CP}", "sin_delta": r"\sin\delta_\mathrm{CP}", "cos_delta": r"\cos\delta_\mathrm{CP}",
    "jarlskog": r"J_\mathrm{CP}",
    **{f"dm2_{ij}": rf"\Delta m^2_{{{ij}}}" for ij in (21, 31, 32)},
    **{f"abs_dm2_{ij}": rf"|\Delta m^2_{{{ij}}}|" for ij in (31, 32)},
    **{f"theta{ij}": rf"\theta_{{{ij}}}" for ij in (12, 13, 23)},
    **{f"sin2_theta{ij}": rf"\sin^2\theta_{{{ij}}}" for ij in (12, 13, 23)},
    **{f"sin2_2theta{ij}": rf"\sin^2 2\theta_{{{ij}}}" for ij in (12, 13, 23)},
    **{f"abs_u_{a}{i}": rf"|U_{{{symbol} {i}}}|" for a, symbol in _FLAVOURS.items() for i in (1, 2, 3)},
}  # fmt: skip


@contextmanager
def styled() -> Iterator[None]:
    """Figures are made and saved inside this; matplotlib's own settings stay as they were."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        yield


def panels(rows: int = 1, columns: int = 1, size: tuple[float, float] = SIZE, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def plain(text: str, most: int = 48) -> str:
    """A user's text, which matplotlib must not read as a formula."""
    text = text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"
    text = " ".join(text.split()).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text  # or legends would leave it out


def _standard_name(chain: Chain, expression: str) -> str:
    columns = chain.columns
    if re.fullmatch(r"abs\(.*\)", expression) and (tree := parse(expression)).op == "abs" and tree.args[0].op == "name":
        return f"abs_{_standard_name(chain, tree.args[0].value)}"
    return columns.role(columns.canonical(expression))


def symbol(chain: Chain, expression: str) -> str:
    name = _standard_name(chain, expression)
    return f"${_SYMBOLS[name]}$" if name in _SYMBOLS else plain(expression)


def _get_log_argument(variable: str) -> str | None:
    """Return x if `variable` is log10(x). Such a variable is drawn as x, on a logarithmic axis."""
    match = re.fullmatch(r"log10\((.*)\)", variable)
    return match[1] if match and parse(variable).op == "log10" else None


def to_axis(variable: str, values: ArrayLike) -> NDArray[Any]:
    """Return the positions on its axis of a variable's values."""
    return 10.0 ** np.asarray(values) if _get_log_argument(variable) else np.asarray(values)


def set_limits(axes: Axes, which: str, variable: str, low: float, high: float) -> None:
    """Set the scale of the "x" or "y" axis, and its limits from values of the variable."""
    if _get_log_argument(variable):
        axes.set(**{f"{which}scale": "log"})
    axes.set(**{f"{which}lim": to_axis(variable, [low, high])})


def describe_density(chain: Chain, variables: Sequence[str]) -> str:
    """Return words such as " in log10 x" if any of the variables is not the one that its axis names."""
    arguments = list(map(_get_log_argument, variables))
    symbols = [
        rf"$\log_{{10}}$ {symbol(chain, argument)}" if argument else symbol(chain, variable)
        for variable, argument in zip(variables, arguments, strict=True)
    ]
    return f" in {', '.join(symbols)}" if any(arguments) else ""


def label_axis(axes: Axes, which: str, chain: Chain, expression: str, named: bool = True, ticks: int = 5) -> None:
    """Its name, unit and ticks. The limits must be set already."""
    axis = axes.xaxis if which == "x" else axes.yaxis
    is_logarithmic = axis.get_scale() == "log"
    expression = (is_logarithmic and _get_log_argument(expression)) or expression
    name = _standard_name(chain, expression)
    unit = ""
    low, high = axis.get_view_interval()
    spans_decade = is_logarithmic and high > 10 * low
    axis.set_minor_formatter(NullFormatter())
    if not spans_decade:
        axis.set_minor_locator(NullLocator())
        axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(ScalarFormatter())
    if spans_decade:
        axis.set_major_locator(LogLocator(numticks=ticks + 3))
        unit = r" [$\mathrm{eV}^2$]" if name in _SYMBOLS and "dm2_" in name else ""
    elif name in _SYMBOLS and "dm2_" in name:
        power = -5 if name.endswith("21") else -3
        axis.set_major_formatter(FuncFormatter(lambda x, _: f"{x / 10.0**power:.6g}".replace("-", "−")))
        unit = rf" [$10^{{{power}}}\,\mathrm{{eV}}^2$]"
    elif name == "delta_cp" and high - low > 5:
        axis.set_view_interval(low - 1e-4, high + 1e-4)  # bounds are often π rounded down
        axis.set_major_locator(MultipleLocator(pi / 2))
        axis.set_major_formatter(FuncFormatter(lambda x, _: half_turns(round(2 * x / pi))))
    elif name == "delta_cp" or (name in _SYMBOLS and name.startswith("theta")):
        unit = " [rad]"
    if named:
        axis.set_label_text(symbol(chain, expression) + unit)


def half_turns(n: int) -> str:
    """n π/2."""
    count = abs(n) if n % 2 else abs(n) // 2
    return rf"${'-' * (n < 0)}{count if count > 1 else ''}\pi{'/2' * (n % 2)}$" if n else "0"


def legend(figure: Figure, entries: Mapping[str, Any], columns: int = 4) -> None:
    """Above the axes, where it hides nothing."""
    if entries:
        figure.legend(
            list(entries.values()), list(entries), loc="outside upper center", ncols=columns, columnspacing=1.2
        )
