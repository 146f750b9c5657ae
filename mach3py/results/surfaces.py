"""Outside results given as tables in one or two variables."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mach3py.chains.rearranging import amended, weighted
from mach3py.chains.root_trees import open_root
from mach3py.chains.stored import Stored
from mach3py.errors import UserError, listing, unknown
from mach3py.files import reading
from mach3py.results.columns import CHUNK, Columns
from mach3py.results.odds import ordering_condition
from mach3py.results.weights import Values


class Surface(NamedTuple):
    """Values at points shaped (point, variable), which need not form a grid."""

    points: Values
    values: Values

    def covers(self, coordinates: Sequence[Values]) -> Values:
        ranges = zip(coordinates, self.points.min(0), self.points.max(0), strict=True)
        return np.logical_and.reduce([(x >= low) & (x <= high) for x, low, high in ranges])

    def at(self, coordinates: Sequence[Values], fill: float) -> Values:
        """Interpolated linearly, and held at the edge of the points' box. Gaps inside that box have `fill`."""
        axes = [np.unique(x) for x in self.points.T]
        if len(axes) == 1:
            order = self.points[:, 0].argsort()
            return np.interp(coordinates[0], self.points[order, 0], self.values[order])
        if len(axes[0]) * len(axes[1]) != len(self.values):
            from scipy.interpolate import LinearNDInterpolator

            held = [x.clip(axis[0], axis[-1]) for x, axis in zip(coordinates, axes, strict=True)]
            return LinearNDInterpolator(self.points, self.values, fill, rescale=True)(*held)
        grid, row, found = self.values[np.lexsort(self.points.T[::-1])], len(axes[1]), np.empty(len(coordinates[0]))
        for part in (slice(start, start + CHUNK) for start in range(0, len(found), CHUNK)):
            (i, u), (j, v) = (_cells(x[part], axis) for x, axis in zip(coordinates, axes, strict=True))
            low, high = ((1 - v) * grid[corner] + v * grid[corner + 1] for corner in (i * row + j, (i + 1) * row + j))
            found[part] = (1 - u) * low + u * high
        return found


def _cells(x: Values, axis: Values) -> tuple[Values, Values]:
    """The cell of the axis that each value is in, and how far through it."""
    even = np.allclose(np.diff(axis), step := np.ptp(axis) / (len(axis) - 1), rtol=1e-6, atol=0)
    places = ((x - axis[0]) / step).clip(0, len(axis) - 1) if even else np.interp(x, axis, np.arange(len(axis)))
    cells = np.minimum(places.astype(np.intp), len(axis) - 2)
    return cells, places - cells


def read_surface(path: Path, name: str | None, variables: int) -> Surface:
    """From a graph or histogram in a ROOT file, or from a text table whose first columns are the variables."""
    from mach3py.config.tables import choose, read_text

    with reading(path):
        if path.suffix.lower() == ".root":
            file = open_root(path)
            surface = _from_root(file[choose("object", name, dict.fromkeys(file.keys(cycle=False)), path, "name")])
        else:
            frame = read_text(path).rename(columns=str)
            column = choose("column of values", name, frame.columns[variables:], path, "name")
            surface = Surface(frame.iloc[:, :variables].to_numpy(float), frame[column].to_numpy(float))
    if surface.points.shape[1] != variables:
        raise UserError(f"{path} has {surface.points.shape[1]} variable(s), and `of` names {variables}")
    if not (
        np.isfinite(surface.points).all() and np.isfinite(surface.values).all() and np.ptp(surface.points, 0).all()
    ):
        raise UserError(f"{path} must hold only finite numbers, at two or more values of each variable")
    if len(np.unique(surface.points, axis=0)) < len(surface.points):
        raise UserError(f"{path} has several rows for one point; name all of its variables in `of`")
    return surface


def _from_root(item: Any) -> Surface:
    if item.classname.startswith("TGraph"):
        *points, values = (
            np.array(item.member(key), float) for key in ("fX", "fY", "fZ")[: 2 + ("2D" in item.classname)]
        )
        return Surface(np.column_stack(points), values)
    if item.classname.startswith("THn"):
        axes = [axis.centers() for axis in item.member("fAxes")]
        values = np.reshape(item.member("fArray").member("fData"), [len(axis) + 2 for axis in axes])
        values = values[(slice(1, -1),) * len(axes)]
    else:
        axes, values = [axis.centers() for axis in item.axes], item.values()
    return Surface(
        np.column_stack([x.ravel() for x in np.meshgrid(*axes, indexing="ij")]), values.ravel().astype(float)
    )


def with_embedded_constraints(stored: Stored, names: Sequence[str] | None) -> Stored:
    """A release, weighted by its own tables as that format defines: by their values, and by 0 outside them."""
    offered = stored.header.get("constraints", {})
    names = [name for name, entry in offered.items() if entry["default"]] if names is None else names
    for name in set(names) - offered.keys():
        raise unknown("constraint of the release", name, offered)

    columns = Columns(stored, True)
    needed = {source for name in names for variable in offered[name]["of"] for source in columns.sources(variable)}

    def log_factors() -> Values:
        factors, file = np.ones(stored.shape[1]), open_root(stored.path)
        for name in names:
            with reading(stored.path):
                surface, ordering = _from_root(file[f"empirical_priors/{name}"]), offered[name]["ordering"]
            rows = np.flatnonzero(columns.values(ordering_condition(columns, ordering) if ordering else "1") > 0)
            coordinates = [columns.values(variable, rows) for variable in offered[name]["of"]]
            factors[rows] *= surface.at(coordinates, 0) * surface.covers(coordinates)
        with np.errstate(divide="ignore"):
            return np.log(factors)

    def read(group: str, name: str) -> Values:
        return columns.values(name)[None] if name in needed else stored.read(group, name)

    notes = [f"weighted by the release's own {listing(names)}"] * bool(names)
    plain = replace(stored, header=amended(stored.header, *notes, constraints={}), read=read)
    return weighted(plain, log_factors, plain.header) if names else plain
