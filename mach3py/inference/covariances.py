"""Inverts and conditions the matrices of Gaussian approximations, whose widths differ by many orders of magnitude."""

import math
from collections.abc import Iterable

import numpy as np

from mach3py.packing import Array


def invert_precision(precision: Array) -> Array:
    """Return the covariance of a positive semi-definite `precision`, or the reverse."""
    widths = np.diag(precision) ** -0.5
    units = np.outer(widths, widths)
    covariance = np.linalg.inv(precision * units + 1e-10 * np.eye(len(units))) * units
    return (covariance + covariance.T) / 2


def condition_covariance(covariance: Array, fixed: Iterable[int]) -> tuple[Array, Array]:
    """Condition `covariance` on the coordinates in `fixed`.

    Returns
    -------
    conditional
        The same shape as `covariance`, with zeros in the rows and columns of `fixed`.
    lines : shape (fixed, coordinate)
        The regression line of each fixed coordinate given the earlier ones, one standard deviation long. Coordinates
        whose variance is already 0 have none.
    """
    lines = np.empty((0, len(covariance)))
    done: list[int] = []
    for index in fixed:
        row = covariance[index] - lines[:, index] @ lines
        row[done] = 0
        if row[index] > 0:
            lines = np.vstack([lines, row / math.sqrt(row[index])])
        done.append(index)
    conditional = covariance - lines.T @ lines
    conditional[done] = 0
    conditional[:, done] = 0
    return conditional, lines
