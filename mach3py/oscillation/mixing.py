"""From the oscillation parameters to the few numbers that all energies share.

With M the mass-squared matrix in the flavour basis less its trace, and a = MATTER × E on its ee element, the traceless
Hamiltonian has the characteristic polynomial x³ - p x - q, where

    p = P0 + a M_EE + a²/3,        q = Q0 + a N_EE + a² M_EE/3 + 2a³/27.

The calculation is real. It is done on complex numbers so that a tiny imaginary part carries a derivative through it.
"""

import math
from typing import NamedTuple

from mach3py.compiled import dot, inline, kernel
from mach3py.formulas.interpreter import Memory
from mach3py.packing import Ints, Reals

INPUTS = ("sin2_theta12", "sin2_theta13", "sin2_theta23", "dm2_21", "dm2_32", "delta_cp")  # then L, ρ and Ye

P0, Q0, M_EE, N_EE, MATTER, PHASE, ELEMENTS = range(7)  # then Re M, Im M, Re M², Im M² of each channel
COEFFICIENTS = ELEMENTS + 4 * 9
STEP = 1e-100


class Medium(NamedTuple):
    """Neutrinos of one sign in matter of one density."""

    slots: Ints  # of the six INPUTS, the baseline, the density and the electron fraction
    varied: Ints  # which of those depend on parameters
    sign: float  # -1 for antineutrinos
    phase: float
    matter: float


@inline
def _root(z: complex) -> complex:
    root = math.sqrt(z.real)
    return complex(root, 0.5 * z.imag / (root + 1e-30))


@kernel
def mixing_coefficients(medium: Medium, table: Reals, varied: int, out: Reals) -> None:
    """Write the coefficients, or STEP times their derivatives by input `varied` if that is not -1.

    The channel from flavour α to β has the index 3α + β.
    """
    slots, _, sign, phase, matter = medium

    def given(k: int) -> complex:
        return complex(table[slots[k]], STEP if k == varied else 0.0)

    s12, s13, s23 = _root(given(0)), _root(given(1)), _root(given(2))
    c12, c13, c23 = _root(1 - given(0)), _root(1 - given(1)), _root(1 - given(2))
    delta = sign * given(5)
    cos, sin = math.cos(delta.real), math.sin(delta.real)
    cos_part, sin_part = s13 * complex(cos, -sin * delta.imag), s13 * complex(sin, cos * delta.imag)

    # The second and third columns of the PMNS matrix, in the PDG convention.
    real2 = (s12 * c13, c12 * c23 - s12 * s23 * cos_part, -c12 * s23 - s12 * c23 * cos_part)
    imag2 = (0j, -s12 * s23 * sin_part, -s12 * c23 * sin_part)
    real3, imag3 = (cos_part, s23 * c13, c23 * c13), (-sin_part, 0j, 0j)

    m1 = (2 * given(3) + given(4)) * (-1 / 3)
    m2 = m1 + given(3)
    m3 = m2 + given(4)
    p0 = 0.5 * (m1 * m1 + m2 * m2 + m3 * m3)

    def put(index: int, value: complex) -> None:
        out[index] = value.real if varied < 0 else value.imag

    for channel in range(9):
        a, b = channel // 3, channel % 3
        second = real2[b] * real2[a] + imag2[b] * imag2[a], imag2[b] * real2[a] - real2[b] * imag2[a]
        third = real3[b] * real3[a] + imag3[b] * imag3[a], imag3[b] * real3[a] - real3[b] * imag3[a]
        for k in range(4):
            e1, e2, e3 = (m1, m2, m3) if k < 2 else (m1 * m1, m2 * m2, m3 * m3)
            diagonal = e1 if a == b and k % 2 == 0 else 0j
            put(ELEMENTS + 4 * channel + k, diagonal + (e2 - e1) * second[k % 2] + (e3 - e1) * third[k % 2])
    put(P0, p0)
    put(Q0, m1 * m2 * m3)
    out[M_EE] = out[ELEMENTS]
    out[N_EE] = out[ELEMENTS + 2] - 2 / 3 * out[P0]
    put(MATTER, sign * matter * given(7) * given(8))
    put(PHASE, 2 * phase * given(6))


@kernel
def mixing_adjoint(medium: Medium, memory: Memory, coefficients_bar: Reals, scratch: Reals) -> None:
    for k in medium.varied:
        mixing_coefficients(medium, memory.table, k, scratch)
        memory.adjoint[medium.slots[k]] += dot(coefficients_bar, scratch) / STEP
