"""Oscillation probabilities for plug-ins and scripts."""

import numpy as np
from numba import types
from numpy.typing import ArrayLike

from mach3py.compiled import entry
from mach3py.config.oscillation_spec import MATTER_CONSTANT, PHASE_CONSTANT
from mach3py.errors import UserError
from mach3py.formulas.interpreter import Memory
from mach3py.oscillation.constant import SCRATCH, Beam, oscillate
from mach3py.oscillation.mixing import Medium
from mach3py.packing import REALS, WORDS, Ints, Reals

_ALL = np.arange(9)


@entry(types.boolean(REALS, WORDS, types.float64, types.float64, types.float64, REALS, REALS))
def _all_channels(
    energies: Reals, nine: Ints, sign: float, phase: float, matter: float, table: Reals, scratch: Reals
) -> bool:
    oscillate(Beam(energies, nine, Medium(nine, nine, sign, phase, matter), len(nine)), Memory(table, table, scratch))
    positive = 0
    for i in range(len(energies)):
        positive += energies[i] > 0
    return positive == len(energies)


def probabilities(
    energy_gev: ArrayLike,
    *,
    sin2_theta12: float,
    sin2_theta13: float,
    sin2_theta23: float,
    dm2_21: float,
    dm2_32: float,
    delta_cp: float,
    baseline_km: float,
    density_g_cm3: float,
    electron_fraction: float = 0.5,
    antineutrino: bool = False,
    phase: float = PHASE_CONSTANT,
    matter: float = MATTER_CONSTANT,
) -> Reals:
    """Exact three-flavour probabilities in constant density, shaped (*energies, from, to) with flavours e, μ, τ.

    Mass splittings are in eV², with `dm2_32` negative in the inverted ordering. `delta_cp` is in radians in the PDG
    convention, and keeps its sign for antineutrinos. `phase` and `matter` are as in a config's `constants`.
    """
    energies = np.array(energy_gev, float, order="C")
    angles = sin2_theta12, sin2_theta13, sin2_theta23
    if not 0 <= min(angles) <= max(angles) <= 1:
        raise UserError(f"sin²θ12, sin²θ13 and sin²θ23 must lie in [0, 1], and are {angles}")
    table = np.empty(9 + 9 * energies.size)
    table[:9] = *angles, dm2_21, dm2_32, delta_cp, baseline_km, density_g_cm3, electron_fraction
    sign = -1.0 if antineutrino else 1.0
    if not _all_channels.dispatcher(energies.ravel(), _ALL, sign, phase, matter, table, np.empty(SCRATCH)):
        raise UserError(f"energies must be positive, and one is {energies.min()}")
    return table[9:].reshape(9, -1).T.reshape(*energies.shape, 3, 3)
