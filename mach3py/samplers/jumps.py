"""Maps that take the surroundings of one mode to those of another. Each comes with its inverse."""

from itertools import combinations

import numpy as np

from mach3py.packing import Array, Ints, Reals
from mach3py.samplers.chain import Jump
from mach3py.samplers.target import Target

Map = tuple[int, int, Reals, Reals]  # from region, to region, scale, offset


def between_modes(target: Target, modes: Array, widths: Array) -> list[Map]:
    """Shift everything by the difference of two modes, and reflect and stretch the mirrored coordinates.

    A periodic coordinate is only shifted or reflected. `widths` are by region.
    """
    maps, regions = [], target.region_of(modes)
    for (a, here), (b, there) in combinations(zip(modes, regions, strict=True), 2):
        scale = np.ones(len(a))
        for k, (i, _, _) in enumerate(target.mirrors):
            if (here ^ there) >> k & 1:
                scale[i] = -widths[there, i] / widths[here, i]
        for signs in [scale, np.where(target.periodic, -1, scale)][: 1 + target.periodic.any()]:
            maps.append((here, there, signs, b - signs * a))
    return maps


def reflections(target: Target) -> list[Map]:
    """The plain flip of each mirrored coordinate about its pivot."""
    maps = []
    for k, (i, pivot, _) in enumerate(target.mirrors):
        flipped = np.arange(len(target.start)) == i
        below = (region for region in range(2 ** len(target.mirrors)) if not region >> k & 1)
        maps += [(region, region | 1 << k, np.where(flipped, -1.0, 1.0), 2.0 * pivot * flipped) for region in below]
    return maps


def jumps_by_region(maps: list[Map], regions: int, allowed: Ints) -> list[list[Jump]]:
    """The maps and their inverses, restricted to the `allowed` coordinates."""
    both = maps + [(there, here, 1 / scale, -offset / scale) for here, there, scale, offset in maps]
    choices = np.bincount([here for here, *_ in both], minlength=regions)
    jumps: list[list[Jump]] = [[] for _ in range(regions)]
    for here, there, scale, offset in both:
        moved = allowed[(scale[allowed] != 1) | (offset[allowed] != 0)]
        log_ratio = np.log(abs(scale[moved])).sum() + np.log(choices[here] / choices[there])
        jumps[here].append(Jump(moved, scale[moved], offset[moved], float(log_ratio), int(there)))
    return jumps
