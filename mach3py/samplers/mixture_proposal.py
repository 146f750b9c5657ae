"""A mixture over a few coordinates as a proposal, in which all other coordinates follow a regression line."""

from typing import NamedTuple

import numpy as np

from mach3py.packing import Array, Ints, Reals


class MixtureProposal(NamedTuple):
    """A mixture of Student's t distributions. Component k maps whitened values z to `centres[k] + z @ lines[k]`.

    The field names are keys of a run's header.

    Attributes
    ----------
    coordinates : shape (dimension,)
        The indices of the coordinates that the mixture is a density of.
    weights : shape (component,)
    centres : shape (component, all coordinates)
    lines : shape (component, dimension, all coordinates)
        `lines[k][:, coordinates]` is the upper triangular factor of a component's scale matrix.
    inverse_factors : shape (component, dimension, dimension)
    log_peaks : shape (component,)
        The logarithm of each weight over the determinant of its factor.
    update_count
        The number of independence proposals in each step of a chain. They also replace half of its jumps.
    is_exclusive
        If 1, trajectories and random walks leave `coordinates` fixed, and local mixture proposals move them.
    """

    coordinates: Ints
    weights: Reals
    centres: Reals
    lines: Reals
    inverse_factors: Reals
    log_peaks: Reals
    degrees_of_freedom: int
    update_count: int
    is_exclusive: int

    @property
    def exclusive_coordinates(self) -> Ints:
        return self.coordinates[: len(self.coordinates) * self.is_exclusive]

    def subtract_trend(self, points: Array, periods: Reals) -> Array:
        """Move each of `points` along the lines of its most probable component to the centre of the heaviest one."""
        best_terms = np.full(len(points), -np.inf)
        residuals = np.empty_like(points)
        periods = periods[self.coordinates]
        exponent = (self.degrees_of_freedom + len(self.coordinates)) / 2
        for centre, lines, inverse, log_peak in zip(
            self.centres, self.lines, self.inverse_factors, self.log_peaks, strict=True
        ):
            offsets = points[:, self.coordinates] - centre[self.coordinates]
            offsets -= periods * np.rint(offsets / np.where(periods > 0, periods, 1))
            whitened = offsets @ inverse
            terms = log_peak - exponent * np.log1p(np.square(whitened).sum(1) / self.degrees_of_freedom)
            rows = terms > best_terms
            best_terms[rows] = terms[rows]
            residuals[rows] = points[rows] - centre - whitened[rows] @ lines
        return residuals + self.centres[np.argmax(self.weights)]


_EMPTY = np.empty(0)
NO_PROPOSAL = MixtureProposal(np.empty(0, np.int64), _EMPTY, _EMPTY, _EMPTY, _EMPTY, _EMPTY, 1, 0, 0)
