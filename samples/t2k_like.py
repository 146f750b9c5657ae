"""A seeded simulation of a T2K-like experiment. Everything here is invented: only the sizes resemble T2K's.

A flux peaked at 0.6 GeV meets five kinds of interaction. Detectors measure the lepton's energy and angle, from which
the config reconstructs the neutrino's energy as if every event were quasi-elastic.
"""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

NUCLEON, DELTA = 0.939, 1.232  # GeV
CCQE, MEC, RES, DIS, NC = 1, 2, 3, 4, 5
RECOIL_MASS = np.array([np.nan, NUCLEON, 1.06, DELTA, 1.5, 1.1])  # by mode
KNOTS = np.array([-3.0, -1, 0, 1, 3])

# Selected events per 1e21 protons on target if every probability were 1, by (flavour before, flavour after, is NC).
RATES: dict[tuple[str, str, str], dict[tuple[int, int, int], float]] = {
    ("near", "fhc", "mu"): {(14, 14, 0): 24_000, (-14, -14, 0): 500, (14, 14, 1): 700},
    ("near", "rhc", "mu"): {(-14, -14, 0): 7_000, (14, 14, 0): 2_000, (-14, -14, 1): 300},
    ("far", "fhc", "mu"): {(14, 14, 0): 950, (-14, -14, 0): 30, (14, 14, 1): 5},
    ("far", "rhc", "mu"): {(-14, -14, 0): 330, (14, 14, 0): 115, (-14, -14, 1): 2},
    ("far", "fhc", "e"): {(14, 12, 0): 850, (-14, -12, 0): 20, (12, 12, 0): 7, (14, 14, 1): 3.5},
    ("far", "rhc", "e"): {(-14, -12, 0): 220, (14, 12, 0): 50, (-12, -12, 0): 3, (-14, -14, 1): 1.5},
}


def simulate(detector: str, beam: str, lepton: str, events: int, seed: int = 1) -> dict[str, Array]:
    """A reader: about this many simulated events of one detector, beam and lepton, weighted to 1e21 protons."""
    rng = np.random.default_rng([seed, zlib.crc32(f"{detector} {beam} {lepton}".encode())])
    rates = RATES[detector, beam, lepton]
    shares = np.sqrt(list(rates.values()))
    parts = []
    for ((before, after, is_nc), rate), share in zip(rates.items(), shares / shares.sum(), strict=True):
        part = _interactions(
            rng, n := round(events * share), on_peak=before == (14 if beam == "fhc" else -14), is_nc=is_nc
        )
        constants = {"flavour_from": before, "flavour_to": after, "is_nc": is_nc, "mc_weight": rate / n}
        parts.append(part | {name: np.full(n, value) for name, value in constants.items()})
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _interactions(rng: np.random.Generator, n: int, on_peak: bool, is_nc: int) -> dict[str, Array]:
    in_tail = rng.random(n) < (0.12 if on_peak else 0.55)
    energy = np.clip(rng.lognormal(np.log(np.where(in_tail, 1.4, 0.63)), np.where(in_tail, 0.5, 0.23)), 0.2, 9.9)
    odds = np.stack(
        [np.ones(n), np.full(n, 0.16), 0.35 * np.maximum(energy - 0.4, 0), 0.1 * np.maximum(energy - 1.2, 0)]
    )
    mode = np.full(n, NC) if is_nc else 1 + (rng.random(n) * odds.sum(0) > odds.cumsum(0)).sum(0)
    cosine = np.clip(1 - rng.exponential(0.25 / energy), -1, 1)
    excess = (RECOIL_MASS[mode] ** 2 - NUCLEON**2) / (2 * NUCLEON)
    lepton = np.maximum(energy - excess, 0.3 * energy) / (1 + energy * (1 - cosine) / NUCLEON)
    q2 = 2 * energy * lepton * (1 - cosine)
    dipole = (1 + q2[:, None]) / (1 + q2[:, None] / (1 + 0.06 * KNOTS) ** 2)  # the axial mass moves by 6% a sigma
    return {
        "true_energy": energy,
        "mode": mode,
        "q2": q2,
        "lepton_energy": lepton * rng.normal(1, 0.06, n),  # Fermi motion and resolution
        "cos_lepton": cosine,
        "pion_score": rng.normal(np.where((mode == RES) | (mode == DIS), 0.7, 0.2), 0.15),
        "axial_mass_weights": dipole**2,
    }


def low_q2_suppression(q2: Array, res_low_q2: float) -> Array:
    """A weight plug-in: its arguments name a column and a parameter."""
    return 1 - res_low_q2 * np.exp(-q2 / 0.15)
