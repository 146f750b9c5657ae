"""The shapes of priors and measurements, as expressions for the interpreter."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mach3py.arrays import Array
from mach3py.config.expressions import Node, chained, constant, parse, substitute
from mach3py.config.shape_spec import FlatTopped, Shape, Tabulated
from mach3py.config.tables import read_edges, read_table, shaped
from mach3py.errors import UserError, listing, unknown
from mach3py.formulas.curves import fitted, lookup, lookup_2d

ROOT_TAU = math.sqrt(2 * math.pi)
DEPTH = 1000  # how far below its peak a log density of scipy's is followed


class Shaped(NamedTuple):
    """A log density. It integrates to 1, unless it comes from a table."""

    log_density: Node
    widths: Sequence[float]  # in each variable
    landmarks: Sequence[Array]  # in each variable: points between which it is smooth, and changes little
    support: tuple[float, float] = (-math.inf, math.inf)  # of a single variable


def formula(text: str, **parts: Node | float) -> Node:
    return substitute(parse(text), lambda key: part if isinstance(part := parts[key], Node) else constant(part))


def shape_of(spec: Shape, variables: Sequence[Node]) -> Shaped:
    x = variables[0]
    if spec.table:
        return tabulated(spec.table, variables)
    if spec.scipy:
        return _from_scipy(x, *next(iter(spec.scipy.items())))
    if given := spec.asymmetric_gaussian:
        below, above = given.sigma_below, given.sigma_above
        text = "-0.5 * ((x - mode) * where(x < mode, below, above))^2 - norm"
        norm = math.log(ROOT_TAU * (below + above) / 2)
        node = formula(text, x=x, mode=given.mode, below=1 / below, above=1 / above, norm=norm)
        return Shaped(node, [(below + above) / 2], [given.mode + np.outer([-below, above], np.arange(9)).ravel()])
    top = spec.gaussian_flat or spec.plateau or FlatTopped(**dict(spec.gaussian or ()), half_width=0)
    sigma, half = top.sigma, top.half_width
    beyond = formula("(abs(x - mean) - half) * per", x=x, mean=top.mean, half=half, per=1 / sigma)
    if spec.gaussian_flat and half > 1e-5 * sigma:  # a difference of two Φ would round to 0 in the upper tail
        near, far = formula("log_phi(-z)", z=beyond), formula("log_phi(-z - w)", z=beyond, w=2 * half / sigma)
        node = formula("near + log(1 - exp(far - near)) - norm", near=near, far=far, norm=math.log(2 * half))
    else:
        node = formula("-0.5 * max(0, z)^2 - norm", z=beyond, norm=math.log(2 * half + ROOT_TAU * sigma))
    landmarks = top.mean + np.outer([-1, 1], half + sigma * np.arange(-8, 9)).ravel()
    return Shaped(node, [math.hypot(sigma, half / math.sqrt(3))], [landmarks])


def tabulated(spec: Tabulated, variables: Sequence[Node]) -> Shaped:
    axes, values = _grid(spec, len(variables))
    if spec.holds == "density" and not (values.min() >= 0 < values.max()):
        raise UserError(f"the table holds densities from {values.min():g} to {values.max():g}; check `holds`")
    values = values * (-0.5 if spec.holds == "delta_chi2" else 1)
    node = (
        lookup(variables[0], axes[0], values) if len(axes) == 1 else lookup_2d(variables[0], variables[1], axes, values)
    )
    terms = [Node("log", node) if spec.holds == "density" else node]
    for x, axis in zip(variables, axes, strict=True) if spec.beyond != "hold" else ():
        terms.append(formula("log(low <= x <= high)", x=x, low=axis[0], high=axis[-1]))
    masses = values if spec.holds == "density" else np.exp(values - values.max())
    for spacing in np.meshgrid(*map(np.gradient, axes), indexing="ij"):
        masses = masses * spacing
    widths = [
        math.sqrt(np.cov(x.ravel(), aweights=masses.ravel(), ddof=0) + np.diff(axis).min() ** 2 / 12)
        for x, axis in zip(np.meshgrid(*axes, indexing="ij"), axes, strict=True)
    ]
    support = (-math.inf, math.inf) if spec.beyond == "hold" else (float(axes[0][0]), float(axes[0][-1]))
    return Shaped(chained("+", terms), widths, axes, support)


def _grid(spec: Tabulated, dimensions: int) -> tuple[list[Array], Array]:
    """The points of each axis, and the values. A histogram's values lie at its bins' middles and its outer edges."""
    if spec.rows:
        rows = np.atleast_2d(read_table(spec.rows))
        if rows.shape[1:] != (dimensions + 1,):
            raise UserError(f"the rows have the shape {rows.shape}; give {dimensions} variable(s) and a value in each")
        axes, points = [np.unique(column) for column in rows.T[:-1]], len(np.unique(rows[:, :-1], axis=0))
        if not points == len(rows) == math.prod(shape := tuple(map(len, axes))) or min(shape) < 2:
            raise UserError("the rows must hold each point of a grid once, with at least two along each axis")
        values = rows[np.lexsort(rows.T[-2::-1]), -1].reshape(shape)
    else:
        assert spec.values
        axes, values = [read_edges(axis) for axis in (spec.x, spec.y) if axis], read_table(spec.values)
        if len(axes) != dimensions:
            raise UserError(f"the table has {len(axes)} variable(s), and {dimensions} are named")
        if values.size == math.prod(bins := tuple(len(axis) - 1 for axis in axes)):
            axes = [np.r_[axis[0], (axis[1:] + axis[:-1]) / 2, axis[-1]] for axis in axes]
            values = np.pad(shaped(values, bins, "its bins"), 1, "edge")
    if not np.isfinite(np.concatenate(axes)).all():
        raise UserError("the table's points must be finite")
    return axes, shaped(values, tuple(map(len, axes)), "its points")


def _from_scipy(x: Node, name: str, arguments: dict[str, float]) -> Shaped:
    """Tabulated to 1e-7, in a variable in which powers and heavy tails are straight lines."""
    found = _distribution(name, arguments)
    (low, high), (first, middle, third) = map(float, found.support()), found.ppf([0.16, 0.5, 0.84])
    if not first < third:
        raise UserError(f"scipy's {name} does not allow {listing(f'{k} = {v:g}' for k, v in arguments.items())}")
    width, ends = (third - first) / 2, np.isfinite([low, high])
    sides = ["log(max(x - low, 1e-300))" * int(ends[0]), "-log(max(high - x, 1e-300))" * int(ends[1])]
    z = formula("(x - middle) / width", x=x, middle=middle, width=width)
    variable = formula(
        "".join(sides) or "where(z < 0, -1, 1) * log(1 + where(z < 0, -z, z))", x=x, z=z, low=low, high=high
    )

    def place(t: Array) -> Array:
        if ends.all():
            return low + (high - low) / (1 + np.exp(-t))
        if ends.any():
            return low + np.exp(t) if ends[0] else high - np.exp(-t)
        return middle + width * np.sign(t) * np.expm1(abs(t))

    with np.errstate(all="ignore"):
        near = np.log(np.where(ends, abs(middle - np.array([low, high])), 1)) @ [1, -1]
        points = near + np.sinh(np.linspace(-5.5, 5.5, 221)) * (
            1 if not ends.any() else min(1, width / abs(middle - [low, high][int(ends[1])])) ** 0.5
        )
        places = place(points)
        logs, resolved = found.logpdf(places), np.isfinite(places)
        for end in np.array([low, high])[ends]:  # closer to an end, the distance from it is mostly rounding
            resolved &= abs(places - end) > 1e-7 * abs(end)
        level = float(found.logpdf(middle).clip(found.logpdf(first)))
        points = points[resolved & np.isfinite(logs) & (logs > level - DEPTH)]
        node = fitted(
            variable, lambda t: np.maximum(found.logpdf(place(t)), level - DEPTH), points,
            lambda logs: 1e-7 * (1 + abs(logs - level)),
        )  # fmt: skip
    inside = formula("curve + log(low <= x <= high)", curve=node, x=x, low=low, high=high) if ends.any() else node
    return Shaped(inside, [width], [place(points)], (low, high))


def _distribution(name: str, arguments: dict[str, float]) -> Any:
    from scipy import stats

    known = {key: item for key, item in vars(stats).items() if isinstance(item, stats.rv_continuous)}
    if name not in known:
        raise unknown("continuous distribution", name, known)
    needed = (known[name].shapes or "").replace(",", " ").split()
    for key in arguments.keys() - {*needed, "loc", "scale"}:
        raise unknown(f"argument of {name}", key, [*needed, "loc", "scale"])
    if missing := [key for key in needed if key not in arguments]:
        raise UserError(f"scipy's {name} needs {listing(missing)}")
    return known[name](**arguments)
