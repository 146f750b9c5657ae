"""Bins in any number of variables. Every bin is [low, high)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mach3py.config.sample_spec import Axis
from mach3py.config.tables import MAX_BINS, read_edges
from mach3py.errors import UserError
from mach3py.packing import Array, Ints, Reals

OUTSIDE = 1 << 40  # added to a grid position by a value beyond the edges


class Dimension(NamedTuple):
    """One variable of a grid. Its intervals include the two beyond the edges."""

    variable: str
    edges: Reals  # with -inf and inf at the ends
    offsets: Ints  # what each interval adds to the position in the grid

    def interval(self, values: Array) -> Array:
        return np.searchsorted(self.edges[1:-1], values, side="right")


def dimension(variable: str, edges: Array, stride: int) -> Dimension:
    offsets = np.r_[OUTSIDE, stride * np.arange(len(edges) - 1), OUTSIDE]
    return Dimension(variable, np.r_[-np.inf, edges, np.inf], offsets.astype(np.int64))


class Binning:
    """Axes as a regular grid and a table from its positions to bins. The bin number `size` stands for none."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        grids = [_grid(axis) for axis in axes]
        self.shape = tuple(int(table.max()) + 1 for _, table in grids)
        self.size = math.prod(self.shape)
        stride = _limited(math.prod(table.size for _, table in grids))
        self.dimensions: list[Dimension] = []
        bins = np.zeros((), np.int64)
        for (variables, table), length in zip(grids, self.shape, strict=True):
            for variable, edges in variables.items():
                stride //= len(edges) - 1
                self.dimensions.append(dimension(variable, edges, stride))
            bins = np.add.outer(np.maximum(bins, -1) * length, np.where(table < 0, -OUTSIDE, table))
        self.table = np.append(np.where(bins < 0, self.size, bins), self.size).astype(np.uint32)

    def at(self, position: Array) -> Array:
        """The bins of grid positions."""
        return self.table[np.minimum(position, len(self.table) - 1)]

    def locate(self, columns: Sequence[Array]) -> Array:
        """The bins of events, given a column for each of the `dimensions`."""
        return self.at(np.sum([d.offsets[d.interval(x)] for d, x in zip(self.dimensions, columns, strict=True)], 0))


def _limited(count: int) -> int:
    if count > MAX_BINS:
        raise UserError(f"the edges make a grid of {count} bins, past the limit of {MAX_BINS}; use fewer")
    return count


def _grid(axis: Axis) -> tuple[dict[str, Array], Array]:
    """The edges of each variable of an axis, and the axis's bin at each point of their grid, or -1."""
    if axis.variable and axis.edges:
        edges = read_edges(axis.edges)
        return {axis.variable: edges}, np.arange(len(edges) - 1)
    boxes, everything = axis.boxes or (), (-np.inf, np.inf)
    variables = {
        name: np.unique([box.get(name, everything) for box in boxes]) for name in {k: 0 for b in boxes for k in b}
    }
    shape = [len(edges) - 1 for edges in variables.values()]
    table = np.full(_limited(math.prod(shape)), -1).reshape(shape)
    for number, box in enumerate(boxes):
        region = tuple(slice(*np.searchsorted(edges, box.get(name, everything))) for name, edges in variables.items())
        if (other := table[region].max()) >= 0:
            raise UserError(f"boxes {other} and {number} overlap, so an event would have two bins")
        table[region] = number
    return variables, table
