"""The parameters and expressions that a study is asked about, and the values that they are given."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
from numpy.typing import ArrayLike

from mach3py.config.expressions import Node, parse, substitute
from mach3py.config.units import refuse_degrees
from mach3py.errors import UserError, listing, unknown
from mach3py.model.model import Model
from mach3py.packing import Array, Reals
from mach3py.parameters.parameter import Parameter
from mach3py.parameters.tracker import Tracker
from mach3py.results.builtins import FORMULAS, ROLES

Axes = str | Sequence[str] | Mapping[str, ArrayLike | None]  # names, or their values; None leaves those to the study
TRIGONOMETRIC = "sin", "cos"
MOST_SHOWN = 30
MOST_POINTS = 10_000_000


def meaning(tracker: Tracker, text: str, within: tuple[str, ...] = ()) -> Node:
    """A name or an expression, in terms of slots. It may use built-in quantities such as `jarlskog`."""

    def of_name(name: str) -> Node:
        built_in = name in FORMULAS and not tracker.defines(name) and name not in within
        return meaning(tracker, FORMULAS[name], (*within, name)) if built_in else tracker.meaning(name)

    return of_name(text) if tracker.defines(text) else substitute(parse(text), of_name)


def sources(tracker: Tracker, text: str) -> list[str]:
    """The independent parameters that a quantity follows from."""
    slots = meaning(tracker, text).names
    return [name for name, slot in tracker.slots.items() if slot in slots]


def refuse_blind(tracker: Tracker, text: str, unblind: bool) -> None:
    if not unblind and (hidden := [name for name in sources(tracker, text) if tracker[name].blind]):
        raise UserError(f"{listing(hidden)} is blind; when the analysis is final, add --unblind")


def support(tracker: Tracker, text: str) -> Parameter | None:
    """A parameter with the quantity's bounds, if those are known."""
    if text in tracker:
        return tracker[text]
    inside = tracker[sources(tracker, text)[0]]
    return (
        replace(inside, lower=-1, upper=1, gap=None, periodic=False)
        if meaning(tracker, text).op in TRIGONOMETRIC
        else None
    )


def group_of(item: Parameter) -> str:
    return item.group or "ungrouped"


def chosen(tracker: Tracker, patterns: Iterable[str] | str | None, unblind: bool = True) -> list[str]:
    """The independent parameters that names, vectors, groups and patterns stand for; by default the free ones."""
    shown, found = [name for name in tracker.free if unblind or not tracker[name].blind], []
    for pattern in [patterns] if isinstance(patterns, str) else patterns or ():
        if pattern in tracker:
            refuse_blind(tracker, pattern, unblind)
            found.append(independent(tracker, pattern))
            continue
        members = tracker.vectors.get(pattern, ())
        if not (
            some := [n for n in shown if n in members or fnmatchcase(n, pattern) or group_of(tracker[n]) == pattern]
        ):
            raise unknown(
                "parameter or group", pattern, dict.fromkeys([*shown, *(group_of(tracker[n]) for n in shown)])
            )
        found += some
    return list(dict.fromkeys(found)) or shown


def main_names(tracker: Tracker, patterns: Iterable[str] | None, unblind: bool) -> list[str]:
    """The free parameters among those chosen; by default all of a small model, else its oscillation parameters."""
    names = [name for name in chosen(tracker, patterns, unblind) if name in tracker.free]
    if patterns or len(names) <= MOST_SHOWN:
        return names
    roles = {tracker[role].name for role in ROLES if role in tracker}
    return [name for name in names if name in roles] or names[:MOST_SHOWN]


def independent(tracker: Tracker, text: str) -> str:
    """The own name of the parameter that `text` names."""
    if text not in tracker or tracker[text].name not in tracker.slots:
        raise UserError(f"{text} follows from {listing(sources(tracker, text))}; name that instead")
    return tracker[text].name


def given_axes(tracker: Tracker, axes: Axes, unblind: bool) -> dict[str, Reals | None]:
    """By each quantity's own name, its values if they were given, which must increase and be within its bounds."""
    pairs = (
        axes.items() if isinstance(axes, Mapping) else [(n, None) for n in ([axes] if isinstance(axes, str) else axes)]
    )
    found = dict[str, Reals | None]()
    for text, given in pairs:
        refuse_blind(tracker, text, unblind)
        if (name := tracker[text].name if text in tracker else text) in found:
            raise UserError(f"{name} is named twice; name it once")
        found[name] = values = None if given is None else np.array(given, float, ndmin=1)
        if values is None:
            continue
        if values.ndim != 1 or not values.size or not np.isfinite(values).all() or (np.diff(values) <= 0).any():
            raise UserError(f"the values of {name} must be finite numbers that increase; found {listing(values)}")
        if name in tracker and tracker[name] is tracker.role("delta_cp"):
            refuse_degrees(name, values)
        if name in tracker and (outside := [x for x in values.tolist() if not tracker[name].allows(x)]):
            raise UserError(f"{name} = {outside[0]:g} is outside its bounds; choose other values")
    if not found:
        raise UserError("name a parameter")
    return found


def parameter_axes(model: Model, axes: Axes | None, unblind: bool) -> dict[str, Reals | None]:
    """As `given_axes`, for independent parameters, which groups and patterns may stand for."""
    tracker, found = model.parameters, dict[str, Reals | None]()
    given = axes if isinstance(axes, Mapping) else dict.fromkeys([axes] if isinstance(axes, str) else axes or ())
    for pattern, values in given.items():
        found |= given_axes(tracker, dict.fromkeys(chosen(tracker, pattern, unblind), values), unblind)
    for name, values in found.items():
        for end in () if values is None else values[[0, -1]]:
            model.vector({name: end})  # refuses a fixed parameter's value beyond its knots
    if not (found := found or dict.fromkeys(chosen(tracker, None, unblind))):
        raise UserError("every parameter is fixed or blind; name one")
    return found


def spaced(ranges: Sequence[tuple[float, float]], points: int) -> Reals:
    """About this many values, evenly through the ranges. Ranges that overlap are joined."""
    merged: list[list[float]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], high)
        else:
            merged.append([low, high])
    total = sum(high - low for low, high in merged) or 1
    return np.unique(np.concatenate([np.linspace(a, b, max(2, round(points * (b - a) / total))) for a, b in merged]))


def grid_points(axes: Mapping[str, Reals]) -> Array:
    """Shaped (point, axis), with the last axis running fastest."""
    if (count := math.prod(map(len, axes.values()))) > MOST_POINTS:
        raise UserError(f"the grid has {count:,} points, past the limit of {MOST_POINTS:,}; use fewer")
    return np.stack(np.meshgrid(*axes.values(), indexing="ij"), -1).reshape(count, len(axes))


def whole_vectors(model: Model, x: Array) -> Array:
    """Values of the sampled parameters, shaped (..., sampled), as those of all, shaped (parameter, ...)."""
    vectors = np.tile(model.parameters.vector(), (*x.shape[:-1], 1))
    vectors[..., positions(model)] = x
    return np.moveaxis(vectors, -1, 0)


def positions(model: Model) -> list[int]:
    """Of the sampled parameters in a vector of all."""
    return [model.parameters.slots[name] - 1 for name in model.sampled]
