"""The coordinates in which samplers move.

Data fix a total rate far better than any factor in it, which makes the posterior a thin, curved ridge. Two changes of
variable straighten it. Neither changes the distribution of the parameters.

- Products of normalisations are straight in logarithms, but those cannot reach 0. So a normalisation is
  knee × sinh v: a logarithm well above the knee, and a line through 0. A knee of 0 leaves a parameter as it is.
- Where a rate curves with another parameter, the normalisations follow a parabola that makes up for it:
  v = u + Σ shear[k] × (u[bent[k]] - centres[k])². No bent coordinate is itself sheared, so the Jacobian is 1.

A parameter with a log-flat prior has a knee far below its least value, so that it moves in its logarithm.

A prior that rises steeply towards a bound, as one flat in √x does at 0, gets a third: its knee is `STRETCHED`, and the
parameter is a logistic function of v between its bounds, or an exponential from the only one.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mach3py.compiled import add_scaled, dot, fill, kernel
from mach3py.packing import Array, Ints, Reals

STRETCHED = -1.0


class Coordinates(NamedTuple):
    knees: Reals
    bent: Ints
    centres: Reals
    shear: Reals  # (bent, all)
    ends: Reals  # (all, 2): the bounds of the stretched parameters

    @classmethod
    def plain(cls, n: int) -> "Coordinates":
        """The parameters themselves."""
        return cls(np.zeros(n), np.empty(0, np.int64), np.empty(0), np.empty((0, n)), np.zeros((n, 2)))

    def unsheared(self, x: Array) -> Reals:
        """v of parameters; it equals u where the bent ones are at their centres."""
        v = np.where(self.knees > 0, np.arcsinh(x / np.where(self.knees > 0, self.knees, 1)), x)
        for i in np.flatnonzero(self.knees == STRETCHED):
            with np.errstate(divide="ignore"):
                sides = [
                    sign * np.log(abs(x[..., i] - end))
                    for sign, end in zip((1, -1), self.ends[i], strict=True)
                    if math.isfinite(end)
                ]
            v[..., i] = sum(sides)
        return v

    def convert_parameters(self, x: Array) -> Array:
        """Return the coordinates u of parameters `x`, shaped (..., n)."""
        v = self.unsheared(x)
        return v - np.square(v[..., self.bent] - self.centres) @ self.shear

    def parameters(self, u: Array) -> tuple[Reals, Reals]:
        """The parameters at coordinates shaped (..., n), and their derivatives by v."""
        v, curved = np.array(u, float), self.knees > 0
        for i, centre, row in zip(
            self.bent, self.centres, self.shear, strict=True
        ):  # no BLAS: rounds alike for any shape
            v += (u[..., i, None] - centre) ** 2 * row
        slopes = np.ones_like(v)
        slopes[..., curved] = self.knees[curved] * np.cosh(v[..., curved])
        v[..., curved] = self.knees[curved] * np.sinh(v[..., curved])
        for i in np.flatnonzero(self.knees == STRETCHED):
            with np.errstate(over="ignore"):
                x, slopes[..., i], _ = _stretch(v[..., i], *self.ends[i])
            v[..., i] = np.clip(x, *self.ends[i])
        return v, slopes

    def curvature(self, u: Reals, by_parameters: Array) -> Array:
        """A Gauss-Newton matrix by the parameters, as one by the coordinates."""
        slopes = self.parameters(u)[1]
        matrix, tangents = (
            by_parameters * np.outer(slopes, slopes),
            2 * (u[self.bent] - self.centres)[:, None] * self.shear,
        )
        matrix[self.bent] += tangents @ matrix
        matrix[:, self.bent] += matrix @ tangents.T
        return matrix + np.diag(0.25 * (self.knees == STRETCHED))  # of the Jacobian


def _stretch(v: Any, lower: float, upper: float) -> tuple[Any, Any, Any]:
    """The parameter, its derivative, and the derivative of that one's logarithm."""
    if upper == math.inf:
        return lower + np.exp(v), np.exp(v), 1.0
    if lower == -math.inf:
        return upper - np.exp(-v), np.exp(-v), -1.0
    below, above = 1 / (1 + np.exp(-v)), 1 / (1 + np.exp(v))
    return lower + (upper - lower) * below, (upper - lower) * below * above, above - below


_compiled_stretch = kernel(_stretch)


class Inputs(NamedTuple):
    """Where each element of the vector goes, and what was last made of it."""

    coordinates: Coordinates
    slots: Ints
    stages: Ints  # the stages that it feeds
    distances: Reals  # of the bent coordinates from their centres
    offsets: Reals  # v - u
    last: Reals  # v
    slopes: Reals
    log_slopes: Reals
    rises: Reals  # their derivatives


def make_inputs(coordinates: Coordinates, slots: Ints, stages: Ints) -> Inputs:
    n, distances = len(slots), np.zeros(len(coordinates.bent))
    buffers = np.zeros(n), np.full(n, np.nan), np.ones(n), np.zeros(n), np.zeros(n)
    return Inputs(coordinates, slots, stages, distances, *buffers)


@kernel
def set_inputs(inputs: Inputs, u: Reals, table: Reals) -> int:
    """Write the parameters to the table, and return the stages that this makes stale."""
    (knees, bent, centres, shear, ends), n, stale, moved = inputs.coordinates, len(u), 0, False
    for k in range(len(bent)):
        moved |= inputs.distances[k] != u[bent[k]] - centres[k]
        inputs.distances[k] = u[bent[k]] - centres[k]
    if moved:
        fill(inputs.offsets, 0.0)
        for k in range(len(bent)):
            add_scaled(inputs.distances[k] ** 2, shear[k * n : (k + 1) * n], inputs.offsets)
    for i in range(n):
        v = u[i] + inputs.offsets[i]
        if v != inputs.last[i]:
            stale |= inputs.stages[i]
            table[inputs.slots[i]] = inputs.last[i] = v
            if knees[i] > 0:
                rising = math.exp(v)
                table[inputs.slots[i]] = knees[i] * (rising - 1 / rising) / 2
                inputs.slopes[i] = knees[i] * (rising + 1 / rising) / 2
                inputs.rises[i] = table[inputs.slots[i]] / inputs.slopes[i]
            elif knees[i]:
                found = _compiled_stretch(v, ends[2 * i], ends[2 * i + 1])
                table[inputs.slots[i]], inputs.slopes[i], inputs.rises[i] = found
                if not ends[2 * i] < found[0] < ends[2 * i + 1]:  # rounded onto a pole, which has no probability
                    inputs.slopes[i] = 0.0
            if knees[i]:
                inputs.log_slopes[i] = math.log(inputs.slopes[i])
    return stale


@kernel
def get_gradient(inputs: Inputs, adjoint: Reals, gradient: Reals) -> None:
    """The gradient by u of the log density with its Jacobian, from the adjoints of minus the log posterior."""
    (_, bent, _, shear, _), n = inputs.coordinates, len(inputs.slots)
    for i in range(n):
        gradient[i] = inputs.rises[i] - adjoint[inputs.slots[i]] * inputs.slopes[i]
    for k in range(len(bent)):
        gradient[bent[k]] += 2 * inputs.distances[k] * dot(shear[k * n : (k + 1) * n], gradient)
