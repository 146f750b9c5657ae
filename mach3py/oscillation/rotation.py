"""From the evolution through the Earth to probabilities, by rotating θ23 and δ back in; and the adjoint."""

import math
from typing import NamedTuple

import numpy as np

from mach3py.compiled import inline, kernel
from mach3py.oscillation.earth import ELEMENT, element_at
from mach3py.oscillation.evolution import ROW
from mach3py.packing import Indices, Reals


class Rotation(NamedTuple):
    """One channel, at points given by the first slots of their matrices U. Its amplitude is an element of R U R†."""

    points: Indices
    before: int
    after: int
    sign: float
    sin2_theta23: int  # slots
    delta_cp: int
    out: int


@inline
def _row(flavour: int, sine: float, cosine: float, phase: complex) -> tuple[complex, complex, complex]:
    """Of R = R23 diag(1, 1, phase)."""
    if flavour == 0:
        return 1 + 0j, 0j, 0j
    return (0j, cosine + 0j, sine * phase) if flavour == 1 else (0j, -sine + 0j, cosine * phase)


@kernel
def _term(rotation: Rotation, table: Reals, element: int) -> tuple[complex, complex, complex]:
    """The factor of one element of U in the amplitude, and its derivatives by sin²θ23 and by δ."""
    j, k, share, delta = (
        element // 3,
        element % 3,
        table[rotation.sin2_theta23],
        rotation.sign * table[rotation.delta_cp],
    )
    sine, cosine, phase = math.sqrt(share), math.sqrt(1 - share), complex(math.cos(delta), math.sin(delta))
    rise, fall = 0.5 / (sine + 1e-30), -0.5 / (cosine + 1e-30)
    left, right = (
        _row(rotation.after, sine, cosine, phase)[j],
        _row(rotation.before, sine, cosine, phase)[k].conjugate(),
    )
    left_slope = _row(rotation.after, rise, fall, phase)[j] * (j > 0)
    right_slope = _row(rotation.before, rise, fall, phase)[k].conjugate() * (k > 0)
    turns = complex(0, rotation.sign * (1.0 * (j == 2) - 1.0 * (k == 2)))
    return left * right, left_slope * right + left * right_slope, left * right * turns


@inline
def _elements(rotation: Rotation) -> tuple[int, int, int, int]:
    """The elements of U that can count: a 2 × 2 block, which takes in two that do not for each flavour that is e."""
    first = 3 * (rotation.after > 0) + (rotation.before > 0)
    return first, first + 1, first + 3, first + 4


@inline
def _amplitude(table: Reals, point: int, elements: tuple[int, ...], factors: tuple[complex, ...]) -> complex:
    real = imag = 0.0
    for k in range(4):
        u, w = element_at(table, elements[k], point, 1.0), factors[k]
        real, imag = real + w.real * u.real - w.imag * u.imag, imag + w.real * u.imag + w.imag * u.real
    return complex(real, imag)


@inline
def _factors(rotation: Rotation, table: Reals, which: int) -> tuple[complex, ...]:
    a, b, c, d = _elements(rotation)
    return (
        _term(rotation, table, a)[which],
        _term(rotation, table, b)[which],
        _term(rotation, table, c)[which],
        _term(rotation, table, d)[which],
    )


@kernel
def rotate(rotation: Rotation, table: Reals) -> None:
    elements, factors, out = _elements(rotation), _factors(rotation, table, 0), table[rotation.out :]
    for i in range(len(rotation.points)):
        amplitude = _amplitude(table, rotation.points[i], elements, factors)
        out[i] = amplitude.real**2 + amplitude.imag**2


@inline
def _pull(table: Reals, adjoint: Reals, point: int, element: int, factor: complex, seed: complex) -> complex:
    """Pass the amplitude's adjoint to one element of U, and return that element × the adjoint's conjugate."""
    slot, u = np.uint64(point + element * ELEMENT), element_at(table, element, point, 1.0)
    adjoint[slot] += factor.real * seed.real + factor.imag * seed.imag
    adjoint[slot + np.uint64(ROW)] += factor.real * seed.imag - factor.imag * seed.real
    return complex(u.real * seed.real + u.imag * seed.imag, u.imag * seed.real - u.real * seed.imag)


@kernel
def rotate_adjoint(rotation: Rotation, table: Reals, adjoint: Reals) -> None:
    elements, factors, seeds = _elements(rotation), _factors(rotation, table, 0), adjoint[rotation.out :]
    a = b = c = d = 0j
    for i in range(len(rotation.points)):
        point = rotation.points[i]
        amplitude = _amplitude(table, point, elements, factors)
        seed = complex(2 * seeds[i] * amplitude.real, 2 * seeds[i] * amplitude.imag)
        a += _pull(table, adjoint, point, elements[0], factors[0], seed)
        b += _pull(table, adjoint, point, elements[1], factors[1], seed)
        c += _pull(table, adjoint, point, elements[2], factors[2], seed)
        d += _pull(table, adjoint, point, elements[3], factors[3], seed)
    for which, slot in (1, rotation.sin2_theta23), (2, rotation.delta_cp):
        slopes = _factors(rotation, table, which)
        adjoint[slot] += (slopes[0] * a + slopes[1] * b + slopes[2] * c + slopes[3] * d).real
