"""Finds the parameter that decides the ordering or the octant, where a config derives those from others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mach3py.model.coordinates import Coordinates
from mach3py.model.model import Model
from mach3py.model.search_space import build_search_space
from mach3py.model.target import convert_mirror
from mach3py.packing import Array
from mach3py.samplers.target import MAX_MIRRORS, Mirror

GRID_POINTS = 400
BISECTIONS = 60
BOUNDARIES = {"dm2_32": ("ordering", 0.0), "dm2_31": ("ordering", 0.0), "sin2_theta23": ("octant", 0.5)}


class DerivedMirror(NamedTuple):
    """A `mirror` of a sampled parameter that decides the "ordering" or the "octant", which `kind` names."""

    mirror: Mirror
    kind: str
    is_increasing: bool  # the normal ordering, or the upper octant, lies above the pivot


def find_derived_mirrors(model: Model) -> list[DerivedMirror]:
    """Return a mirror for each derived role whose boundary just one parameter crosses, and that only once."""
    tracker = model.parameters
    mirrors: dict[str, DerivedMirror] = {}
    for role, (kind, boundary) in BOUNDARIES.items():
        has_parameter = any(other in tracker for other, (other_kind, _) in BOUNDARIES.items() if other_kind == kind)
        if role not in model.config.derived or has_parameter:
            continue
        sources = [i for i, name in enumerate(model.sampled) if tracker.slots[name] in tracker.meaning(role).names]
        crossings = [crossing for index in sources for crossing in _find_crossings(model, role, boundary, index)]
        if len(crossings) == 1 and not tracker[model.sampled[crossings[0][0].coordinate]].periodic:
            mirror, is_increasing = crossings[0]
            mirrors.setdefault(kind, DerivedMirror(mirror, kind, is_increasing))
    return list({derived.mirror.coordinate: derived for derived in mirrors.values()}.values())


def _find_crossings(model: Model, role: str, boundary: float, index: int) -> list[tuple[Mirror, bool]]:
    """Return where `role` crosses `boundary` along sampled parameter `index`, and whether it is increasing there."""
    tracker = model.parameters
    parameter = tracker[model.sampled[index]]

    def is_above(values: Array) -> Array:
        vectors = np.repeat(tracker.vector()[:, None], len(values), 1)
        vectors[tracker.slots[parameter.name] - 1] = values
        return np.asarray(tracker.value(tracker.meaning(role), vectors) > boundary)

    space = build_search_space(model, Coordinates.plain(len(model.sampled)))
    grid = np.linspace(space.lower[index], space.upper[index], GRID_POINTS)
    grid = grid[np.broadcast_to(parameter.allows(grid), grid.shape)]
    sides = is_above(grid)
    crossings = []
    for left in np.flatnonzero(sides[1:] != sides[:-1]):
        lower, upper = grid[left : left + 2]
        for _ in range(BISECTIONS):
            middle = (lower + upper) / 2
            lower, upper = (middle, upper) if is_above(np.array([middle]))[0] == sides[left] else (lower, middle)
        if parameter.gap is None:
            crossings.append((Mirror(index, float(upper)), not sides[left]))
        elif grid[left] < 0 < grid[left + 1]:
            crossings.append((Mirror(index, 0.0, parameter.gap), not sides[left]))
    return crossings


def select_further_mirrors(model: Model, coordinates: Coordinates, known: Sequence[Mirror]) -> list[Mirror]:
    """Return the derived mirrors of `model` in `coordinates`, without those whose coordinates have a `known` one."""
    mirrored = {mirror.coordinate for mirror in known}
    mirrors = [derived.mirror for derived in find_derived_mirrors(model) if derived.mirror.coordinate not in mirrored]
    mirrors = [mirror for mirror in mirrors if not coordinates.shear[:, mirror.coordinate].any()]
    return [convert_mirror(mirror, coordinates) for mirror in mirrors[: MAX_MIRRORS - len(known)]]
