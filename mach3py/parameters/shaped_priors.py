"""The prior of one parameter, where it is neither flat nor a Gaussian in the parameter itself."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mach3py.config import expressions
from mach3py.config.expressions import Node, constant, evaluate, parse, quoted, substitute
from mach3py.config.shape_spec import Prior
from mach3py.errors import UserError, listing
from mach3py.formulas.curves import written
from mach3py.formulas.derivatives import ZERO, derivative
from mach3py.packing import Array
from mach3py.parameters.parameter import Parameter
from mach3py.parameters.quadrature import Quadrature
from mach3py.parameters.shapes import Shaped, formula, shape_of

if TYPE_CHECKING:
    from mach3py.parameters.tracker import Tracker

X = expressions.name("x")
STEEP = 10  # times the density at the median: at a bound with more than this, samplers need another variable
# What the Haar measure of U(3) is flat in: Haba and Murayama, Phys. Rev. D 63 (2001) 053010.
HAAR = {
    "sin2_theta12": "x", "sin2_theta23": "x", "sin2_theta13": "(1 - x)^2", "delta_cp": "x",
    "theta12": "sin(x)^2", "theta23": "sin(x)^2", "theta13": "cos(x)^4",
}  # fmt: skip


class ShapedPrior(NamedTuple):
    log_density: Node  # of the parameter's slot; 0 at its peak
    quadrature: Quadrature  # of the absolute value, if the parameter has a gap
    log_integral: float


def shaped_prior(item: Parameter, spec: Prior, tracker: "Tracker") -> tuple[Parameter, ShapedPrior | None]:
    """The parameter with its prior's description and support, and the prior unless it is flat or fixed."""
    flat_in = spec.flat_in
    if spec.haar:
        role = next((role for role in HAAR if tracker.aliases.get(role, role) == item.name), None)
        if role is None:
            raise UserError(f"the Haar prior is for {listing(HAAR)}; give the parameter one of these names, or a role")
        if (flat_in := HAAR[role].replace("x", quoted(item.name))) == quoted(item.name):
            return replace(item, stated=None), None
    shape = _shape(item, spec, flat_in, tracker)
    if item.fixed_at is not None:
        return item, None
    item = item.supported(*shape.support)

    def at(x: Array) -> Array:
        return _evaluated(shape.log_density, np.asarray(x, float))

    lower, start = (item.lower, item.start) if item.gap is None else (item.gap, abs(item.start))
    found = _integrated(shape.log_density, lower, item.upper, start, tuple(shape.landmarks[0]))
    if math.isnan(found.log_integral):
        raise UserError("the density is negative or undefined somewhere inside the bounds; narrow them")
    if not math.isfinite(level := float(at(np.array(start)))):
        raise UserError(f"the density is 0 or infinite at the nominal value {item.start:g}; choose another `value`")
    record = {"flat_in": flat_in, "centre": None, "width": None, "steep": False}
    if math.isfinite(found.log_integral):
        first, centre, third = found.quantile([0.158655, 0.5, 0.841345])
        level, ends = float(at(centre)), np.array([lower, item.upper])
        steep = bool((at(ends[np.isfinite(ends)]) > level + math.log(STEEP)).any())
        level = peak if (peak := found.peak()) < level + 30 or not (steep or peak == math.inf) else level
        record |= {"centre": centre, "width": (third - first) / 2, "steep": steep}
    node = substitute(
        Node("-", shape.log_density, constant(level)), lambda _: X if item.gap is None else Node("abs", X)
    )
    bound = substitute(node, lambda _: tracker.meaning(item.name))
    return replace(item, shape=record | {"log_density": written(node)}), ShapedPrior(
        bound, found, found.log_integral - level
    )


def _evaluated(node: Node, x: Array) -> Array:
    return np.broadcast_to(evaluate(node, lambda _: x), x.shape)


@lru_cache(maxsize=64)
def _integrated(node: Node, lower: float, upper: float, start: float, landmarks: tuple[float, ...]) -> Quadrature:
    return Quadrature(lambda x: _evaluated(node, x), lower, upper, start, np.array(landmarks))


def _shape(item: Parameter, spec: Prior, flat_in: str | None, tracker: "Tracker") -> Shaped:
    none = [np.empty(0)]
    if spec.log_uniform:
        if item.lower < 0 and item.gap is None:
            raise UserError("a log-uniform prior needs bounds that are not negative, or abs_bounds; give them")
        return Shaped(formula("-log(x)", x=X), (), none)
    if spec.density:
        return Shaped(Node("log", _function_of(item, spec.density, tracker)), (), none)
    if not (text := flat_in or spec.of):
        centre = spec.centre or 0.0
        short_way = formula(
            "(x - centre + half) % (2 * half) - half + centre", x=X, centre=centre, half=item.period / 2
        )
        return shape_of(spec, [short_way if item.periodic and spec.centre is not None else X])
    variable = _function_of(item, text, tracker)
    if (slope := derivative(variable, X)) == ZERO:
        raise UserError(f"'{text}' does not change with {item.name}; name a function of it")
    jacobian = formula("log(abs(slope))", slope=slope)
    return Shaped(jacobian if flat_in else Node("+", shape_of(spec, [variable]).log_density, jacobian), (), none)


def _function_of(item: Parameter, text: str, tracker: "Tracker") -> Node:
    """In terms of X, with fixed parameters at their values. A vector's name stands for each of its elements."""
    bound = substitute(
        parse(text), lambda key: tracker.meaning(item.name if item.name in tracker.vectors.get(key, ()) else key)
    )
    sources = {slot: tracker[name] for name, slot in tracker.slots.items() if slot in bound.names}
    if others := [source.name for source in sources.values() if source.name != item.name and source.fixed_at is None]:
        raise UserError(
            f"a prior of {item.name} cannot depend on {listing(others)}; use joint_priors, or a measurement"
        )
    return substitute(
        bound, lambda slot: X if (source := sources[int(slot)]).name == item.name else constant(source.start)
    )
