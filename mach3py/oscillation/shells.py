"""The Earth as uniform shells, and the lengths of straight paths in them."""

from itertools import pairwise

import numpy as np
from numpy.polynomial import Polynomial

from mach3py.config.oscillation_spec import Earth, Shell
from mach3py.errors import UserError
from mach3py.packing import Array

# Dziewonski and Anderson's PREM, Phys. Earth Planet. Inter. 25 (1981) 297: each region's outer radius, the number of
# shells that it is cut into here, and its density as a polynomial in radius / 6371 km.
_PREM = (
    (1221.5, 1, (13.0885, 0, -8.8381)),
    (3480.0, 3, (12.5815, -1.2638, -3.6426, -5.5281)),
    (5701.0, 3, (7.9565, -6.4761, 5.5283, -3.0807)),
    (5771.0, 1, (5.3197, -1.4836)),
    (5971.0, 1, (11.2494, -8.0298)),
    (6151.0, 1, (7.1089, -3.8045)),
    (6346.6, 1, (2.691, 0.6924)),
    (6356.0, 1, (2.9,)),
    (6368.0, 1, (2.6,)),
    (6371.0, 1, (1.02,)),
)
CORE_RADIUS, CORE_ELECTRONS, MANTLE_ELECTRONS = 3480.0, 0.4656, 0.4957


def prem() -> list[Shell]:
    """Fourteen shells, each of its mean density."""
    shells, inner = [], 0.0
    for outer, count, density in _PREM:
        mass = (Polynomial(density) * Polynomial([0, 0, 3])).integ()
        for low, high in pairwise(np.linspace(inner, outer, count + 1) / 6371):
            electrons = CORE_ELECTRONS if outer <= CORE_RADIUS else MANTLE_ELECTRONS
            mean = (mass(high) - mass(low)) / (high**3 - low**3)
            shells.append(Shell(outer_radius_km=high * 6371, density_g_cm3=str(mean), electron_fraction=str(electrons)))
        inner = outer
    return shells


def shells_of(earth: Earth) -> list[Shell]:
    """From the centre outwards."""
    shells = prem() if earth.shells == "prem" else sorted(earth.shells, key=lambda shell: shell.outer_radius_km)
    if earth.detector_depth_km >= shells[-1].outer_radius_km:
        raise UserError(
            f"detector_depth_km {earth.detector_depth_km:g} is deeper than the Earth's radius; is it in km?"
        )
    return shells


def crossings(radii: Array, depth: float, cos_zenith: Array) -> tuple[Array, Array]:
    """Half the chord of each path's line in the Earth; and its lengths in each shell, going in and then out again.

    The lengths are shaped (2 × shells, paths), in the order of crossing.
    """
    detector = radii[-1] - depth
    end = -detector * cos_zenith  # along the line, from its point nearest the centre
    half = np.sqrt(np.maximum((radii**2 - detector**2)[:, None] + end**2, 0))
    walls = np.concatenate([-half[::-1], np.zeros((1, len(end))), half])
    return half[-1], np.diff(np.minimum(walls, end), axis=0)
