"""What the axes of a sample's spectrum stand for."""

from typing import NamedTuple

import numpy as np

from mach3py.config.tables import read_edges
from mach3py.model.model import Model
from mach3py.packing import Array, Reals


class BinAxis(NamedTuple):
    variable: str  # "bin" for a list of boxes, whose edges just count
    edges: Reals


def bin_axes(model: Model, sample: str) -> list[BinAxis]:
    return [
        BinAxis(axis.variable, read_edges(axis.edges))
        if axis.variable and axis.edges
        else BinAxis("bin", np.arange(n + 1.0))
        for axis, n in zip(model.config.samples[sample].bins, model.data[sample].shape, strict=True)
    ]


def onto(spectra: Array, axis: int, dimensions: int) -> Array:
    """Spectra, which are the last `dimensions` of the array, summed over all of those but one."""
    return spectra.sum(tuple(k - dimensions for k in range(dimensions) if k != axis))
