"""Chooses the figures of a fit, or of several, and saves them."""

import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from mach3py.errors import UserError, unknown
from mach3py.plots import mixing, parameters, posteriors, regions, style
from mach3py.plots.style import Fits
from mach3py.results import highlights
from mach3py.results.chain import Chain, open_chain
from mach3py.results.levels import Level, probability_of
from mach3py.results.outputs import claim, file_stem, write_file

KINDS = (
    "posterior", "log", "orderings", "polar", "jarlskog", "region", "triangle", "unitarity", "priors", "correlations",
    "traces", "autocorrelation",
)  # fmt: skip
FORMATS = "png", "pdf", "svg"
LEVELS_1D, LEVELS_2D = ("1sigma", "2sigma", "3sigma"), ("1sigma", "90%")
PAIRS = (
    ("sin2_theta23", "dm2_32"),
    ("sin2_theta23", "dm2_31"),
    ("delta_cp", "sin2_theta13"),
    ("delta_cp", "sin2_theta23"),
)
MOST_IN_TRIANGLE = 8


class Sheet(NamedTuple):
    """A figure that has not been drawn yet."""

    kind: str
    subject: str
    caption: str
    draw: Callable[[], Figure]

    @property
    def stem(self) -> str:
        return f"{self.kind}_{file_stem(self.subject)}" if self.subject else self.kind

    def render(self, formats: Iterable[str], warning: str = "") -> dict[str, bytes]:
        files = {}
        with style.styled(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = self.draw()
            if warning:
                figure.text(0.5, 0.5, warning, ha="center", va="center", rotation=25, fontsize=28, alpha=0.15)
            for suffix in formats:
                figure.savefig(content := io.BytesIO(), format=suffix)
                figure.set_layout_engine(None)  # once is enough
                files[suffix] = content.getvalue()
        return files


def plot(
    fits: Chain | str | Path | Mapping[str, Chain], folder: str | Path, *,
    only: Sequence[str] | None = None, kinds: Sequence[str] | None = None, levels: Sequence[Level] | None = None,
    formats: Sequence[str] = ("png", "pdf"), force: bool = False,
) -> list[Path]:  # fmt: skip
    """Save the figures of a chain, or overlays of several by label, and return their files.

    `only` takes names, groups, patterns and expressions. Levels that are asked for must be supported by the chain;
    of the default ones, those that are not are left out.
    """
    if not isinstance(fits, Mapping):
        fits = {"": fits if isinstance(fits, Chain) else open_chain(fits)}
    for kind, given, known in ("kind of plot", kinds, KINDS), ("format", formats, FORMATS):
        for name in set(given or ()) - set(known):
            raise unknown(kind, name, known)
    chosen = [sheet for sheet in sheets(fits, only, levels) if not kinds or sheet.kind in kinds]
    if not chosen:
        raise UserError(
            "there is nothing of that kind to draw: the quantities that it needs are fixed, blind or missing"
        )
    for sheet in chosen:
        for suffix in formats:
            claim(Path(folder) / f"{sheet.stem}.{suffix}", force)
    return [
        write_file(Path(folder) / f"{sheet.stem}.{suffix}", content, force)
        for sheet in chosen
        for suffix, content in sheet.render(formats, warning_for(fits)).items()
    ]


def warning_for(fits: Fits) -> str:
    """What to write across each figure."""
    return "" if all(chain.convergence.converged for chain in fits.values()) else "not converged"


def sheets(fits: Fits, only: Sequence[str] | None = None, levels: Sequence[Level] | None = None) -> Iterator[Sheet]:
    first = next(iter(fits.values()))
    asked = first.columns.select(only) if only else None

    def vary(*names: str) -> bool:
        return all(
            chain.columns.varies(name) and not chain.marginal(name).constant
            for name in names
            for chain in fits.values()
        )

    for chain in fits.values():
        for name in asked or ():
            chain.marginal(name)  # says why, if it is blind or missing
    names = [name for name in asked or map(first.columns.role, highlights.main_names(first)) if vary(name)]
    for chain, name, level in ((c, n, level) for c in fits.values() for n in names for level in levels or ()):
        chain.interval(name, probability_of(level), "central")  # refuses a level that the chain cannot support
    one, two = levels or LEVELS_1D, levels or LEVELS_2D
    both = len(fits) == 1 and len(first.by_ordering()) == 2
    yield from _of_one(fits, names, one, both)
    if not asked and vary("jarlskog", "delta_cp"):
        draw = partial(posteriors.by_ordering, first) if both else partial(posteriors.posterior, fits)
        yield Sheet("jarlskog", "", "The Jarlskog invariant", partial(draw, "jarlskog", one))
    pairs = (
        [(x, y) for x, y in PAIRS if x in names and y in names]
        if not asked
        else [(names[0], names[1])]
        if len(names) == 2
        else []
    )
    for x, y in pairs:
        yield from _of_two(fits, x, y, two, both)
    if 2 <= len(names) <= MOST_IN_TRIANGLE:
        unsigned = [highlights.unsigned(first, name) for name in names]
        yield Sheet("triangle", "", "Each parameter, and each pair", partial(regions.triangle, fits, unsigned, two))
    if not asked and len(fits) == 1 and vary("delta_cp", "eta_12", "rho_12"):
        yield Sheet(
            "unitarity",
            "",
            "The unitarity triangles, each with its base scaled to 1",
            partial(regions.unitarity, first, two),
        )
    shared = [name for name in asked or first.free if all(name in chain for chain in fits.values())]
    for group, members in highlights.gaussian_groups(first, shared).items():
        yield Sheet(
            "priors",
            group,
            f"Prior and posterior: {group}",
            partial(parameters.prior_and_posterior, fits, group, members),
        )
    if shaped := parameters.shaped_names(first, [name for name in shared if vary(name)]):
        caption = "Posteriors over priors that are neither flat nor Gaussian"
        yield Sheet("priors", "", caption, partial(parameters.shaped_priors, fits, shaped))
    if len(fits) == 1 and names:
        if len(asked or first.free) > 1:
            yield Sheet("correlations", "", "Posterior correlations", partial(parameters.correlations, first, asked))
        traced = names[:12] if asked else highlights.traced_names(first)
        yield Sheet("traces", "", "Traces, a colour for each chain", partial(mixing.traces, first, traced))
        yield Sheet(
            "autocorrelation",
            "",
            "Autocorrelation, a colour for each chain",
            partial(mixing.autocorrelation, first, traced),
        )


def _of_one(fits: Fits, names: list[str], levels: Sequence[Level], both: bool) -> Iterator[Sheet]:
    first = next(iter(fits.values()))
    for name in names:
        caption = f"{name}, with highest-density intervals" if len(fits) == 1 else name
        yield Sheet("posterior", name, caption, partial(posteriors.posterior, fits, name, levels))
        yield Sheet("log", name, f"{caption}, on a log scale", partial(posteriors.posterior, fits, name, levels, True))
        if first.columns.role(name) == "delta_cp":
            if both:
                yield Sheet(
                    "orderings",
                    name,
                    f"{name}, and each ordering's share",
                    partial(posteriors.by_ordering, first, name, levels),
                )
            yield Sheet(
                "polar", name, f"{name}, with the density as the radius", partial(posteriors.polar, fits, name, levels)
            )


def _of_two(fits: Fits, x: str, y: str, levels: Sequence[Level], both: bool) -> Iterator[Sheet]:
    first = next(iter(fits.values()))
    draw = partial(regions.region, fits, highlights.unsigned(first, x), highlights.unsigned(first, y), levels)
    yield Sheet("region", f"{x}_{y}", f"{y} against {x}", draw)
    if both:
        yield Sheet("region", f"{x}_{y}_separate", f"{y} against {x}, given each ordering", partial(draw, "separate"))
        yield Sheet(
            "region", f"{x}_{y}_joint", f"{y} against {x}, one region over both orderings", partial(draw, "joint")
        )
