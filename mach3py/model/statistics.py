"""Test statistics. Each gives -ln L of one bin, and its derivatives by the prediction m and by s = Σw².

A prediction has no floor: data in a bin that predicts nothing is impossible.
"""

import math
from typing import NamedTuple

from mach3py.compiled import inline, kernel
from mach3py.packing import Reals

KINDS = ("poisson", "pearson", "modified_chi2", "barlow_beeston", "dembinski_abdelmotteleb", "icecube")
POISSON, PEARSON, MODIFIED_CHI2, BARLOW_BEESTON, DEMBINSKI_ABDELMOTTELEB, ICECUBE = range(6)
USES_VARIANCE = KINDS[MODIFIED_CHI2:]

Result = tuple[float, float, float]


class Statistic(NamedTuple):
    """One sample's statistic. `slopes` holds the last derivatives by m, then by s; `value` the last sum."""

    kind: int
    data: Reals
    spectrum: int
    variance: int
    needs: int
    slopes: Reals
    value: Reals


@inline
def _poisson(d: float, m: float) -> Result:
    if d == 0:
        return m, 1.0, 0.0
    return (math.inf, 0.0, 0.0) if m <= 0 else (m - d + d * math.log(d / m), 1 - d / m, 0.0)


@inline
def _barlow_beeston(d: float, m: float, s: float) -> Result:
    """Conway, arXiv:1103.0354: one Gaussian-constrained scale per bin, at its best value."""
    f = s / (m * m)
    t = m * f - 1
    root = math.sqrt(t * t + 4 * d * f)
    scale = (root - t) / 2 if t <= 0 else 2 * d * f / (root + t)
    value, slope, _ = _poisson(d, scale * m)
    penalty = (scale - 1) ** 2 / (2 * f)
    return value + penalty, scale * slope + 2 * penalty / m, -penalty / s


@inline
def _dembinski_abdelmotteleb(d: float, m: float, s: float) -> Result:
    """Eur. Phys. J. C 82 (2022) 1043: the scale is constrained by the effective number of simulated events."""
    count = m * m / s
    excess = (d - m) / (m + count)
    value, slope, _ = _poisson(d, (1 + excess) * m)
    penalty = count * (excess - math.log1p(excess))
    return value + penalty, (1 + excess) * slope + 2 * penalty / m, -penalty / s


@kernel
def _digamma(x: float) -> float:
    total = 0.0
    while x < 12:
        total -= 1 / x
        x += 1
    y = 1 / (x * x)
    return total + math.log(x) - 0.5 / x - y * (1 / 12 - y * (1 / 120 - y * (1 / 252 - y / 240)))


@inline
def _icecube(d: float, m: float, s: float) -> Result:
    """Argüelles, Schneider and Yuan, JHEP 06 (2019) 030. It is no likelihood ratio, and not 0 for a perfect match."""
    b = m / s
    a = m * b + 1
    value = a * math.log1p(1 / b) + d * math.log1p(b) + math.lgamma(d + 1) + math.lgamma(a) - math.lgamma(d + a)
    by_a, by_b = math.log1p(1 / b) + _digamma(a) - _digamma(d + a), (d - a / b) / (1 + b)
    return value, 2 * b * by_a + by_b / s, -b * (b * by_a + by_b / s)


@inline
def _bin(kind: int, d: float, m: float, s: float) -> Result:
    if kind in (PEARSON, MODIFIED_CHI2):
        variance = m if kind == PEARSON else m + s
        if variance <= 0:
            return (m / 2, 0.5, 0.0) if d == 0 else (math.inf, 0.0, 0.0)
        pull = (m - d) / variance
        return pull * (m - d) / 2, pull - pull * pull / 2, 0.0 if kind == PEARSON else -pull * pull / 2
    if kind == POISSON or m <= 0 or s <= 1e-24 * m * m:
        return _poisson(d, m)
    if kind == BARLOW_BEESTON:
        return _barlow_beeston(d, m, s)
    return _icecube(d, m, s) if kind == ICECUBE else _dembinski_abdelmotteleb(d, m, s)


@kernel
def update_statistic(statistic: Statistic, table: Reals) -> None:
    kind, data, total = statistic.kind, statistic.data, 0.0
    spectrum, variance = table[statistic.spectrum :], table[statistic.variance :]
    slopes, square_slopes = statistic.slopes, statistic.slopes[len(data) :]
    for i in range(len(data)):
        value, slopes[i], square_slopes[i] = _bin(kind, data[i], spectrum[i], variance[i])
        total += value
    statistic.value[0] = total
