"""Daya Bay's Δχ² surfaces in sin²2θ13 and |Δm²32|, from 3158 days.

Daya Bay Collaboration, Phys. Rev. Lett. 130, 161802.
"""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.interpolate import RectBivariateSpline

from mach3py import find_file

MAIN_FILE = "DayaBay_DeltaChiSq_NO_3158days.txt"
SOURCE = "the supplement of https://arxiv.org/abs/2211.14988"
BOTH = "delta_chi2_both_orderings.csv"  # a table of both orderings, used if the inverted one's own file is not there


class Surface:
    """A measurement: -Δχ²/2, with each ordering's own minimum at 0, and -inf off the table."""

    def __init__(self, folder: Path) -> None:
        normal = find_file(folder, MAIN_FILE, SOURCE)
        if normal.with_name(BOTH).exists():
            inverted = np.loadtxt(normal.with_name(BOTH), delimiter=",", skiprows=1, usecols=(0, 1, 3))
        else:
            inverted = np.loadtxt(find_file(folder, MAIN_FILE.replace("_NO_", "_IO_"), SOURCE))
        self._splines = {True: _spline(np.loadtxt(normal)), False: _spline(abs(inverted))}

    def __call__(self, sin2_theta13: float, dm2_32: float) -> float:
        spline, point = self._splines[dm2_32 > 0], (4 * sin2_theta13 * (1 - sin2_theta13), abs(dm2_32))
        inside = all(knots[0] <= x <= knots[-1] for x, knots in zip(point, spline.get_knots(), strict=True))
        return -spline.ev(*point) / 2 if inside else -np.inf

    def gradient(self, sin2_theta13: float, dm2_32: float) -> dict[str, float]:
        spline, point = self._splines[dm2_32 > 0], (4 * sin2_theta13 * (1 - sin2_theta13), abs(dm2_32))
        return {
            "sin2_theta13": -spline.ev(*point, dx=1) * (2 - 4 * sin2_theta13),
            "dm2_32": -spline.ev(*point, dy=1) * np.sign(dm2_32) / 2,
        }


def _spline(rows: Any) -> Any:
    x, y = np.unique(rows[:, 0]), np.unique(rows[:, 1])
    values = rows[np.lexsort((rows[:, 1], rows[:, 0])), 2].reshape(len(x), len(y))
    return RectBivariateSpline(x, y, values - values.min())
