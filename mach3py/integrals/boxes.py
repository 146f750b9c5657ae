"""Boxes to integrate over: a region with its circles cut open, and its parts around separate modes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mach3py.inference.mode_search.local_approximation import measure_barrier
from mach3py.inference.mode_search.search_density import Mode, SearchDensity
from mach3py.packing import Array, Reals
from mach3py.samplers.calls import log_densities
from mach3py.samplers.target import Target

BARRIER = 3.0  # in log density; a chain crosses a lower one by itself


class Box(NamedTuple):
    """A periodic coordinate runs through one turn here, which may begin anywhere."""

    lower: Reals
    upper: Reals
    peaks: list[Mode]  # best first

    def holds(self, x: Array) -> Array:
        return np.asarray(((self.lower < x) & (x < self.upper)).all(-1))

    def unwrapped(self, target: Target, x: Array) -> Array:
        """Points, with their periodic coordinates in this box's turn."""
        x, on = np.array(x), target.periodic
        x[..., on] = self.lower[on] + (x[..., on] - self.lower[on]) % target.period[on]
        return x


def opened(target: Target, region: int, peaks: list[Mode]) -> Box:
    """A region, with each circle cut where its modes have the least density."""
    lower, upper = target.box(region)
    for i in np.flatnonzero(target.periodic):
        cuts = peaks[0].position[i] + target.period[i] * (0.5 + np.arange(32) / 32)
        lines = (np.where(np.arange(len(lower)) == i, cuts[:, None], peak.position) for peak in peaks[:8])
        lower[i] = cuts[np.argmin(np.logaddexp.reduce([log_densities(target, line) for line in lines]))]
        upper[i] = lower[i] + target.period[i]
    box = Box(lower, upper, [])
    return box._replace(peaks=[Mode(box.unwrapped(target, x), height) for x, height in peaks])


def parts(density: SearchDensity, box: Box, widths: Reals) -> Iterator[Box]:
    """Boxes that tile `box`, none with a barrier between its modes."""
    target = density.target
    best = box.peaks[0].position
    for other, _ in box.peaks[1:]:
        depth, lowest = measure_barrier(density, best, other, 33)
        if depth > BARRIER:
            i = np.argmax(abs(target.difference(other, best)) / widths)
            cut = box.unwrapped(target, lowest)[i]
            if not min(best[i], other[i]) < cut < max(best[i], other[i]):  # the short way round is through the cut
                cut = (best[i] + other[i]) / 2
            on_axis = np.arange(len(best)) == i
            below, above = ([peak for peak in box.peaks if (peak.position[i] < cut) == side] for side in (True, False))
            yield from parts(density, Box(box.lower, np.where(on_axis, cut, box.upper), below), widths)
            yield from parts(density, Box(np.where(on_axis, cut, box.lower), box.upper, above), widths)
            return
    yield box
