"""Where to profile a quantity, and where a curve on that grid lies below a threshold."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product

import numpy as np

from mach3py.packing import Array, Reals
from mach3py.parameters.parameter import Parameter
from mach3py.studies.landscape import Landscape
from mach3py.studies.minimiser import Minimiser, Minimum, lowest
from mach3py.studies.quantities import spaced
from mach3py.studies.threads import Threads

LEAST, AIM, MOST = 13.0, 16.0, 22.0  # Δχ² at the ends of a range
Pair = tuple[float, float]


def profile_axes(
    given: Mapping[str, Reals | None], points: int, landscape: Landscape, minima: Sequence[Minimum], threads: Threads
) -> dict[str, Reals]:
    """The given values; else a whole circle, or the ranges in which Δχ² stays below about 16."""
    axes, tracker, least = {}, landscape.model.parameters, lowest(minima).chi2
    for name, values in given.items():
        if values is None and name in tracker and tracker[name].periodic:
            values = np.linspace(tracker[name].lower, tracker[name].upper, points)
        elif values is None:
            alone = landscape if len(given) == 1 else landscape.for_quantity(name)
            tasks = product([(r, m) for r, m in enumerate(minima) if m.chi2 < least + LEAST], (-1, 1))
            ends = threads.map("range", partial(_end, least), tasks, partial(Minimiser, alone))
            values = spaced(list(zip(ends[::2], ends[1::2], strict=True)), points)
        axes[name] = values
    return axes


def _end(least: float, minimiser: Minimiser, task: tuple[tuple[int, Minimum], int]) -> float:
    """Rounded, so that jobs on different machines agree on it."""
    (region, minimum), sign = task
    land = minimiser.landscape
    centre, step = float(land.values(minimum.x)[0]), 4 * float(land.widths(minimum.x, region)[0])
    wall = float(land.boxes[region][sign > 0][land.held[0]]) if land.held else sign * math.inf
    short, long, possible = 0.0, math.inf, True
    for _ in range(16):
        value = centre + sign * step if step < abs(wall - centre) else wall
        step, rise = abs(value - centre), minimiser.in_region(region, minimum.x, np.array([value])).chi2 - least
        if LEAST <= rise <= MOST or (value == wall and rise < MOST):
            break
        short, long, possible = (step, long, possible) if rise < LEAST else (short, step, rise < math.inf)
        step *= min(max(math.sqrt(AIM / max(rise, 1e-3)), 0.2), 3)
        step = step if short < step < long else (short + long) / 2
    else:
        step, possible = (long if possible and long < math.inf else short), possible
    unit = 10.0 ** math.floor(math.log10(step / 10)) if step else 1e-300
    outwards = math.ceil if possible else math.floor
    end = float(f"{sign * outwards((sign * centre + step) / unit) * unit:.12g}") if step else centre
    return min(end, float(f"{wall:.14g}"), key=lambda x: sign * x)


def accepted(values: Reals, excess: Array, item: Parameter | None) -> list[Pair]:
    """The pieces in which `excess` is not above 0, interpolated linearly. NaN is passed over.

    An end that the grid does not reach is NaN. On a circle, a piece with low > high runs through the end of the range.
    """
    x, y = values[excess == excess], excess[excess == excess]
    inside = np.r_[False, y <= 0, False]
    closed = bool(item and item.periodic and len(x) and x[-1] - x[0] > item.period * (1 - 1e-6))

    def end(within: int, beyond: int) -> float:
        if 0 <= beyond < len(x):
            return float(x[within] + (x[beyond] - x[within]) * y[within] / (y[within] - y[beyond]))
        bounds = (item.lower, item.upper, *([item.gap, -item.gap] if item.gap else ())) if item else ()
        on_bound = any(math.isclose(x[within], bound, rel_tol=1e-6) for bound in bounds)
        return float(x[within]) if closed or (on_bound and item and not item.periodic) else math.nan

    firsts, lasts = np.flatnonzero(inside[1:] & ~inside[:-1]), np.flatnonzero(inside[:-1] & ~inside[1:]) - 1
    pieces = [(end(i, i - 1), end(j, j + 1)) for i, j in zip(firsts.tolist(), lasts.tolist(), strict=True)]
    if closed and len(pieces) > 1 and inside[1] and inside[-2]:
        pieces = [*pieces[1:-1], (pieces[-1][0], pieces[0][1])]
    if item and item.gap:
        pieces = [p for a, b in pieces for p in ([(a, -item.gap), (item.gap, b)] if a < 0 < b else [(a, b)])]
    return pieces
