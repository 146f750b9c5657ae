"""The evolution through a sequence of layers, and its adjoint.

It is worked in the basis that θ23 and δ are rotated out of. There each layer's matrix is symmetric, and a change of
those two parameters leaves the product as it is. A matrix is 18 rows of a tile: the real and the imaginary part of each
element, by rows. A symmetric one keeps only the 12 of its upper triangle.
"""

import math
from typing import NamedTuple

import numpy as np

from mach3py.compiled import add_scaled, copy, fill, inline, kernel, vector_kernel
from mach3py.formulas.interpreter import Memory
from mach3py.oscillation.evolution import (
    BAR,
    REACH_BAR,
    ROW,
    ROWS_END,
    TILE,
    amplitudes_adjoint,
    solve,
    solve_adjoint,
    write_amplitudes,
)
from mach3py.oscillation.mixing import COEFFICIENTS, Medium, mixing_adjoint, mixing_coefficients
from mach3py.packing import Ints, Many, Reals, unpack

ELEMENT, MATRIX = 2 * ROW, 18 * ROW
UPPER = (0, 1, 2, 4, 5, 8)  # the elements that a symmetric matrix keeps
KEPT_AS = (0, 1, 2, 1, 3, 4, 2, 4, 5)

# The scratch: a matrix, the air's reach, derivatives of coefficients, and then for each layer its tile,
# its matrix and that matrix's adjoint, and its coefficients and theirs.
AIR, SLOPES, LAYERS = MATRIX, MATRIX + ROW, MATRIX + 2 * ROW
OWN, OWN_BAR, SHARED = ROWS_END, ROWS_END + 6 * ELEMENT, ROWS_END + 12 * ELEMENT
PER_LAYER = SHARED + 96


class Layer(NamedTuple):
    medium: Medium  # with θ23 and δ at 0, and a baseline of 1
    reach: Reals  # each point's length over its energy; empty for the air, whose length follows a parameter


class Path(NamedTuple):
    """Points that cross the same layers. Each tile of them gets a matrix in the table, from slot `out` on."""

    energies: Reals
    layers: Many  # the first is the air
    order: Ints  # the layers as they are crossed; most are crossed twice
    chords: Reals  # half the length of each point's line that lies inside the Earth
    lifts: Reals  # added to the production height
    radius: float
    height: int  # a slot
    out: int


@inline
def _air(path: Path, i: int, height: float) -> tuple[float, float]:
    """The reach through the air, and its derivative by the production height."""
    above = max(height + path.lifts[i], 0.0)
    root = math.sqrt(path.chords[i] ** 2 + above * (2 * path.radius + above))
    slope = (path.radius + above) / root if above > 0 else 0.0
    return (root - path.chords[i]) / path.energies[i], slope / path.energies[i]


@inline
def element_at(matrix: Reals, element: int, i: int, conjugate: float) -> complex:
    """Indexed without sign: numba's check for negative indices would stop loops from vectorising."""
    return complex(matrix[np.uint64(element * ELEMENT + i)], conjugate * matrix[np.uint64(element * ELEMENT + ROW + i)])


@inline
def _put(matrix: Reals, element: int, i: int, value: complex, conjugate: float) -> None:
    matrix[np.uint64(element * ELEMENT + i)] = value.real
    matrix[np.uint64(element * ELEMENT + ROW + i)] = conjugate * value.imag


@inline
def _transform(s: Reals, conjugate: float, v: Reals, stride: int, i: int) -> None:
    """v ← S v for the three elements of v that lie `stride` apart; with S's conjugate if `conjugate` is -1."""
    x, y, z = (
        element_at(v, 0, i, conjugate),
        element_at(v, stride, i, conjugate),
        element_at(v, 2 * stride, i, conjugate),
    )
    s00, s01, s02 = element_at(s, 0, i, 1.0), element_at(s, 1, i, 1.0), element_at(s, 2, i, 1.0)
    s11, s12, s22 = element_at(s, 3, i, 1.0), element_at(s, 4, i, 1.0), element_at(s, 5, i, 1.0)
    _put(v, 0, i, _row(s00, s01, s02, x, y, z), conjugate)
    _put(v, stride, i, _row(s01, s11, s12, x, y, z), conjugate)
    _put(v, 2 * stride, i, _row(s02, s12, s22, x, y, z), conjugate)


@inline
def _row(a: complex, b: complex, c: complex, x: complex, y: complex, z: complex) -> complex:
    """a x + b y + c z, without the library's care for infinities, which would stop the loop from vectorising."""
    real = a.real * x.real - a.imag * x.imag + b.real * y.real - b.imag * y.imag + c.real * z.real - c.imag * z.imag
    imag = a.real * x.imag + a.imag * x.real + b.real * y.imag + b.imag * y.real + c.real * z.imag + c.imag * z.real
    return complex(real, imag)


@vector_kernel
def _from_left(s: Reals, conjugate: float, column: Reals, n: int) -> None:
    for i in range(n):
        _transform(s, conjugate, column, 3, i)


@vector_kernel
def _from_right(s: Reals, row: Reals, n: int) -> None:
    for i in range(n):
        _transform(s, 1.0, row, 1, i)


@vector_kernel
def _times_conjugate(row: Reals, other: Reals, out: Reals, n: int) -> None:
    """One element of A B†, from a row of each."""
    for i in range(n):
        a, b, c = element_at(other, 0, i, -1.0), element_at(other, 1, i, -1.0), element_at(other, 2, i, -1.0)
        x, y, z = element_at(row, 0, i, 1.0), element_at(row, 1, i, 1.0), element_at(row, 2, i, 1.0)
        _put(out, 0, i, _row(a, b, c, x, y, z), 1.0)


@kernel
def _solve_layers(path: Path, start: int, memory: Memory) -> None:
    """Each layer's matrix, for the tile of points from `start`."""
    table, scratch, energies = memory.table, memory.scratch, path.energies[start : start + TILE]
    for i in range(len(energies)):
        scratch[AIR + i] = _air(path, start + i, table[path.height])[0]
    for k in range(len(path.layers)):
        layer, own = unpack(path.layers[k], Layer), scratch[LAYERS + k * PER_LAYER :]
        if start == 0:
            mixing_coefficients(layer.medium, table, -1, own[SHARED:])
            fill(own[SHARED + COEFFICIENTS : PER_LAYER], 0.0)
        solve(energies, layer.reach[start:] if k else scratch[AIR:], own[SHARED:], own)
        for kept, element in enumerate(UPPER):
            write_amplitudes(element, own[SHARED:], own, len(energies), own[OWN + kept * ELEMENT :])


@kernel
def propagate(path: Path, memory: Memory) -> None:
    for start in range(0, len(path.energies), TILE):
        n, product = min(TILE, len(path.energies) - start), memory.table[path.out + start // TILE * MATRIX :]
        _solve_layers(path, start, memory)
        for element, kept in enumerate(KEPT_AS):
            copy(memory.scratch[LAYERS + OWN + kept * ELEMENT :][:ELEMENT], product[element * ELEMENT :])
        for k in path.order[1:]:
            for column in range(3):
                _from_left(memory.scratch[LAYERS + k * PER_LAYER + OWN :], 1.0, product[column * ELEMENT :], n)


@kernel
def propagate_adjoint(path: Path, memory: Memory) -> None:
    """The layers are unitary, so no partial product is stored: from Q = Ū U†, each has S̄ = Q S, and leaves Q = S† S̄."""
    table, adjoint, scratch = memory
    for start in range(0, len(path.energies), TILE):
        energies, first = path.energies[start : start + TILE], path.out + start // TILE * MATRIX
        n = len(energies)
        _solve_layers(path, start, memory)
        for element in range(9):
            row, other = adjoint[first + element // 3 * 3 * ELEMENT :], table[first + element % 3 * 3 * ELEMENT :]
            _times_conjugate(row, other, scratch[element * ELEMENT :], n)
        for k in range(len(path.layers)):
            fill(scratch[LAYERS + k * PER_LAYER :][OWN_BAR:SHARED], 0.0)
        for step in range(len(path.order) - 1, -1, -1):
            own = scratch[LAYERS + path.order[step] * PER_LAYER :]
            for row_number in range(3):
                _from_right(own[OWN:], scratch[3 * row_number * ELEMENT :], n)
            for element, kept in enumerate(KEPT_AS):
                add_scaled(1.0, scratch[element * ELEMENT :][:ELEMENT], own[OWN_BAR + kept * ELEMENT :])
            for column in range(3 if step else 0):
                _from_left(own[OWN:], -1.0, scratch[column * ELEMENT :], n)
        for k in range(len(path.layers)):
            own, reach = scratch[LAYERS + k * PER_LAYER :], unpack(path.layers[k], Layer).reach[start:]
            shared, shared_bar = own[SHARED:], own[SHARED + COEFFICIENTS :]
            fill(own[BAR:ROWS_END], 0.0)
            for kept, element in enumerate(UPPER):
                amplitudes_adjoint(element, shared, own, n, own[OWN_BAR + kept * ELEMENT :], shared_bar)
            solve_adjoint(energies, reach if k else scratch[AIR:], shared, own, shared_bar)
        height_bar = 0.0
        for i in range(n):
            height_bar += scratch[LAYERS + REACH_BAR + i] * _air(path, start + i, table[path.height])[1]
        adjoint[path.height] += height_bar
    for k in range(len(path.layers)):
        shared_bar = scratch[LAYERS + k * PER_LAYER + SHARED + COEFFICIENTS :][:COEFFICIENTS]
        mixing_adjoint(unpack(path.layers[k], Layer).medium, memory, shared_bar, scratch[SLOPES:])
