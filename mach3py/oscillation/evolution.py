"""The exact evolution through one layer of constant density, for a tile of points, and its adjoint.

Shift the Hamiltonian to K, with eigenvalues μ and ±g, where μ belongs to the root that lies farthest from the other
two. That root is always well conditioned, and the evolution depends smoothly on g², so no resonance needs care:

    exp(-iKt) = cos gt - i (sin gt / g) K + C (K² - g²),      C = (exp(-iμt) - cos gt + iμ sin gt / g) / (μ² - g²).
"""

import math

import numpy as np

from mach3py.compiled import inline, vector_kernel
from mach3py.oscillation.mixing import (
    ELEMENTS,
    M_EE,
    MATTER,
    N_EE,
    P0,
    PHASE,
    Q0,
)
from mach3py.packing import Reals

TILE = 128

# Rows of the scratch tile. The adjoints of the first seven follow them, at BAR. Padding keeps the rows
# from falling on the same sets of the cache.
ROW = TILE + 8
A, SHIFT, G2, COS_G, SINC_G, C_RE, C_IM, MU, COS_MU, SIN_MU, BAR = (row * ROW for row in range(11))
REACH_BAR = BAR + MU
ROWS_END = REACH_BAR + ROW

_SINE = tuple((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in reversed(range(10)))
_COSINE = tuple((-1) ** k * math.pi ** (2 * k) / math.factorial(2 * k) for k in reversed(range(10)))
_TRISECTION = tuple(
    np.polynomial.Chebyshev.interpolate(lambda r: np.cos(np.arccos(r) / 3), 9, (0, 1))
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
)


@inline
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Of an even number of coefficients, highest first; in two chains that can run side by side."""
    odd, even = coefficients[0], coefficients[1]
    for k in range(2, len(coefficients), 2):
        odd, even = odd * (x * x) + coefficients[k], even * (x * x) + coefficients[k + 1]
    return odd * x + even


@inline
def _sin_cos(x: float) -> tuple[float, float]:
    """By polynomials: a call to the maths library would stop the loop from vectorising."""
    half_turns = np.rint(x * (1 / math.pi))
    rest = x * (1 / math.pi) - half_turns
    sign = 1 - 2 * (half_turns - 2 * np.floor(0.5 * half_turns))
    return sign * rest * _polynomial(_SINE, rest * rest), sign * _polynomial(_COSINE, rest * rest)


@vector_kernel
def solve(energies: Reals, reach: Reals, shared: Reals, tile: Reals) -> None:
    """What the channels share at each point. `reach` is its length over its energy, in units of the baseline."""
    p0, q0, m, n, matter, phase = shared[P0], shared[Q0], shared[M_EE], shared[N_EE], shared[MATTER], shared[PHASE]
    # Short loops, since the processor overlaps their iterations only as far as it can look ahead.
    for i in range(len(energies)):
        a = tile[A + i] = matter * energies[i]
        p = tile[G2 + i] = p0 + a * (m + a * (1 / 3)) + 1e-60
        radius = tile[SHIFT + i] = math.sqrt(3 * p)
        tile[MU + i] = 4.5 * (q0 + a * (n + a * (m * (1 / 3) + a * (2 / 27)))) / (p * radius)
    for i in range(len(energies)):
        r = abs(tile[MU + i])
        y = _polynomial(_TRISECTION, r)  # the largest root of 4y³ - 3y = r; a Newton step leaves only rounding
        tile[MU + i] = math.copysign(tile[SHIFT + i], tile[MU + i]) * (8 * y * y * y + r) / (12 * y * y - 3)
    for i in range(len(energies)):
        mu, t = tile[MU + i], phase * reach[i]
        g2 = tile[G2 + i] = abs(tile[G2 + i] - mu * mu * (1 / 3)) + 1e-90
        g = tile[C_RE + i] = math.sqrt(g2)
        tile[SHIFT + i], tile[COS_G + i], tile[COS_MU + i] = (tile[A + i] - mu) * (1 / 3), g * t, mu * t
    for i in range(len(energies)):
        tile[SINC_G + i], tile[COS_G + i] = _sin_cos(tile[COS_G + i])
    for i in range(len(energies)):
        tile[SIN_MU + i], tile[COS_MU + i] = _sin_cos(tile[COS_MU + i])
    for i in range(len(energies)):
        inverse = 1 / (tile[MU + i] * tile[MU + i] - tile[G2 + i])
        sinc_g = tile[SINC_G + i] = tile[SINC_G + i] / tile[C_RE + i]
        tile[C_RE + i] = (tile[COS_MU + i] - tile[COS_G + i]) * inverse
        tile[C_IM + i] = (sinc_g * tile[MU + i] - tile[SIN_MU + i]) * inverse


@inline
def _channel(channel: int, shared: Reals) -> tuple[float, ...]:
    """Re M, Im M, Re M², Im M², and as 0 or 1: the flavour is kept, it starts as e, it ends as e."""
    k = ELEMENTS + 4 * channel
    flags = 1.0 * (channel % 4 == 0), 1.0 * (channel < 3), 1.0 * (channel % 3 == 0)
    return shared[k], shared[k + 1], shared[k + 2], shared[k + 3], flags[0], flags[1], flags[2]


@inline
def _amplitude(channel: tuple[float, ...], tile: Reals, i: int) -> tuple[float, ...]:
    """The amplitude's two parts, then what its adjoint needs: W = K² - g², Re K and two diagonal terms."""
    m_re, m_im, n_re, n_im, kept, from_e, to_e = channel
    before = from_e * tile[A + i] - tile[SHIFT + i]
    both = before + to_e * tile[A + i] - tile[SHIFT + i]
    k_re = m_re + kept * before
    w_re, w_im = n_re + m_re * both + kept * (before * before - tile[G2 + i]), n_im + m_im * both
    real = kept * tile[COS_G + i] + tile[SINC_G + i] * m_im + tile[C_RE + i] * w_re - tile[C_IM + i] * w_im
    imag = tile[C_RE + i] * w_im + tile[C_IM + i] * w_re - tile[SINC_G + i] * k_re
    return real, imag, w_re, w_im, k_re, before, both


@vector_kernel
def write_probabilities(index: int, shared: Reals, tile: Reals, out: Reals) -> None:
    channel = _channel(index, shared)
    for i in range(len(out)):
        real, imag, _, _, _, _, _ = _amplitude(channel, tile, i)
        out[i] = real * real + imag * imag


@vector_kernel
def write_amplitudes(index: int, shared: Reals, tile: Reals, n: int, out: Reals) -> None:
    """The real parts, and a ROW later the imaginary ones."""
    channel = _channel(index, shared)
    for i in range(n):
        out[i], out[ROW + i], _, _, _, _, _ = _amplitude(channel, tile, i)


@vector_kernel
def amplitudes_adjoint(index: int, shared: Reals, tile: Reals, n: int, seeds: Reals, shared_bar: Reals) -> None:
    channel = _channel(index, shared)
    m_re, m_im, _, _, kept, from_e, to_e = channel
    m_re_bar = m_im_bar = n_re_bar = n_im_bar = 0.0
    for i in range(n):
        _, _, w_re, w_im, k_re, before, both = _amplitude(channel, tile, i)
        real, imag = seeds[i], seeds[ROW + i]
        w_re_bar = real * tile[C_RE + i] + imag * tile[C_IM + i]
        w_im_bar = imag * tile[C_RE + i] - real * tile[C_IM + i]
        k_re_bar = -imag * tile[SINC_G + i]
        m_re_bar += k_re_bar + w_re_bar * both
        m_im_bar += real * tile[SINC_G + i] + w_im_bar * both
        n_re_bar += w_re_bar
        n_im_bar += w_im_bar
        after_bar = w_re_bar * m_re + w_im_bar * m_im
        before_bar = after_bar + kept * (k_re_bar + 2 * before * w_re_bar)
        tile[BAR + A + i] += from_e * before_bar + to_e * after_bar
        tile[BAR + SHIFT + i] -= before_bar + after_bar
        tile[BAR + G2 + i] -= kept * w_re_bar
        tile[BAR + COS_G + i] += kept * real
        tile[BAR + SINC_G + i] += real * m_im - imag * k_re
        tile[BAR + C_RE + i] += real * w_re + imag * w_im
        tile[BAR + C_IM + i] += imag * w_re - real * w_im
    for k, bar in enumerate((m_re_bar, m_im_bar, n_re_bar, n_im_bar)):
        shared_bar[ELEMENTS + 4 * index + k] += bar


@vector_kernel
def solve_adjoint(energies: Reals, reach: Reals, shared: Reals, tile: Reals, shared_bar: Reals) -> None:
    m, n, phase = shared[M_EE], shared[N_EE], shared[PHASE]
    p0_bar = q0_bar = m_bar = n_bar = matter_bar = phase_bar = 0.0
    for i in range(len(energies)):
        a, mu, g2, t = tile[A + i], tile[MU + i], tile[G2 + i], phase * reach[i]
        cos_g, sinc_g, inverse = tile[COS_G + i], tile[SINC_G + i], 1 / (mu * mu - g2)
        x, y = tile[BAR + C_RE + i] * inverse, tile[BAR + C_IM + i] * inverse
        gap_bar = -(x * tile[C_RE + i] + y * tile[C_IM + i])
        cos_bar, sinc_bar = tile[BAR + COS_G + i] - x, tile[BAR + SINC_G + i] + y * mu
        angle_bar = -x * tile[SIN_MU + i] - y * tile[COS_MU + i]
        z = g2 * t * t
        series, direct = t * t * t * (z * (1 / 60 - z * (1 / 1680)) - 1 / 6), 0.5 * (t * cos_g - sinc_g) / g2
        sinc_slope = series if z < 1e-3 else direct
        g2_bar = tile[BAR + G2 + i] - gap_bar - 0.5 * cos_bar * t * sinc_g + sinc_bar * sinc_slope
        mu_bar = y * sinc_g + angle_bar * t + 2 * mu * gap_bar - (tile[BAR + SHIFT + i] + 2 * mu * g2_bar) * (1 / 3)
        q_bar = 1.5 * mu_bar * inverse
        p_bar = g2_bar + mu_bar * mu * inverse
        a_bar = tile[BAR + A + i] + tile[BAR + SHIFT + i] * (1 / 3)
        a_bar += p_bar * (m + a * (2 / 3)) + q_bar * (n + a * (m * (2 / 3) + a * (2 / 9)))
        p0_bar += p_bar
        q0_bar += q_bar
        m_bar += a * (p_bar + q_bar * a * (1 / 3))
        n_bar += a * q_bar
        matter_bar += a_bar * energies[i]
        t_bar = angle_bar * mu - cos_bar * g2 * sinc_g + sinc_bar * cos_g
        phase_bar += t_bar * reach[i]
        tile[REACH_BAR + i] = t_bar * phase
    for k, bar in enumerate((p0_bar, q0_bar, m_bar, n_bar, matter_bar, phase_bar)):
        shared_bar[P0 + k] += bar
