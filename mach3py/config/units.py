"""Refuses angles in degrees. On a circle they would wrap, and give a fit of other values without a sign of it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import get_args

from mach3py.config.expressions import Node, parse
from mach3py.config.spec import Config, Parameter, Role
from mach3py.errors import UserError

MOST_RADIANS = 4 * math.pi


def refuse_degrees(name: str, values: Iterable[float], most: float = MOST_RADIANS) -> None:
    for value in values:
        if most < abs(value) < math.inf:
            raise UserError(f"{name} is in radians, and {value:g} looks like degrees; write {value:g} * pi / 180")


def angles_of(config: Config) -> dict[str, float]:
    """The parameters that oscillation takes as angles, each with the largest value that can be meant in radians."""
    found = dict[str, float]()
    for name, item in config.parameters.items():
        if (item.role or name) == "delta_cp":
            found |= {name: MOST_RADIANS, "delta_cp": MOST_RADIANS}
    for role in config.derived.keys() & set(get_args(Role)):
        node, most = parse(config.derived[role]), MOST_RADIANS if role == "delta_cp" else 2 * math.pi
        names = [node.value] if role == "delta_cp" and node.op == "name" else _arguments(node)
        found |= {name: most for name in names if name in config.parameters}
    return found


def _arguments(node: Node) -> Iterator[str]:
    """The names that stand bare in a sine, cosine or tangent."""
    for arg in node.args:
        if node.op in ("sin", "cos", "tan") and arg.op == "name":
            yield arg.value
        yield from _arguments(arg)


def check_angles(config: Config) -> None:
    angles = angles_of(config)
    for name, item in config.parameters.items():
        with config.at("parameters", name):
            if name in angles:
                _check_angle(name, item, angles[name])
            elif (item.role or name).startswith("sin2_theta") and (value := max(item.nominal or [0])) > 2:
                raise UserError(f"this is a squared sine, in [0, 1]; for degrees, write sin({value:g} * pi / 180)^2")
    points: dict[tuple[str, ...], object] = {("tunes", name): values for name, values in config.tunes.items()}
    for name, sample in config.samples.items():
        points["samples", name, "data"] = sample.data.toy.at if sample.data.toy else sample.data.asimov
    for keys, values in points.items():
        with config.at(*keys):
            for name, given in values.items() if isinstance(values, Mapping) else ():
                refuse_degrees(name, given, angles.get(name, math.inf))
    for name, measurement in config.measurements.items():
        with config.at("measurements", name):
            if measurement.centre and (of := measurement.variables[0]) in angles:
                refuse_degrees(of, [measurement.centre], angles[of])


def _check_angle(name: str, item: Parameter, most: float) -> None:
    """Bounds as wide as ±999 only stand for none."""
    ends = [end for end in item.bounds or item.abs_bounds or () if abs(end) <= 720 and end % 5 == 0 and end % 100]
    means = item.gaussian.mean if item.gaussian else ()
    refuse_degrees(name, [*(item.nominal or ()), *(item.fixed_at or ()), *means, *ends, *(item.periodic or ())], most)
    if item.periodic and most == MOST_RADIANS and (turn := item.periodic[1] - item.periodic[0]) < 6.2:
        raise UserError(f"{name} is in radians, so its period is 2π and not {turn:g}; write periodic: [-pi, pi]")
