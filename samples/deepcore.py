"""IceCube DeepCore's three-year release, sample B (IceCube Collaboration, DOI 10.21234/ac23-ra43).

The flux is that of Honda et al., Phys. Rev. D 92, 023004, for the South Pole at solar minimum. Its interpolation and
its uncertainties' shapes are those of IceCube's fitter, PISA.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

from mach3py import find_file

Array = NDArray[Any]

MAIN_FILE = "neutrino_mc.csv*"
SOURCE = "https://doi.org/10.21234/ac23-ra43 (sample B)"
FLUX_SOURCE = "https://github.com/icecube/pisa (pisa_examples/resources/flux)"
BIN = ["reco_energy", "reco_coszen", "pid"]
SECONDS_PER_YEAR = 365 * 86400
YEARS = 2.5  # of the data, and so of the muon counts
GRID = 200  # flux and probability are taken at the centres of this many cells in log E and in cos(zenith)


def observed(folder: Path) -> pd.DataFrame:
    """A row for each bin, with its `count`."""
    return _table(folder, "data")


def simulated(folder: Path) -> pd.DataFrame:
    """The neutrinos, weighted per year and unit flux, and the muons measured from data."""
    mc = _table(folder, "neutrino_mc")
    mc["group"] = np.where(mc.type == 0, 0, abs(mc.pdg))
    groups = {0: "all_nc", 12: "nue_cc", 14: "numu_cc", 16: "nutau_cc"}
    planes = pd.concat(_table(folder, f"hyperplanes_{name}").assign(group=group) for group, name in groups.items())
    mc = mc.merge(planes.rename(columns=lambda c: f"by_{c}" if c[:3] in ("opt", "ice") else c), on=[*BIN, "group"])

    centres = (np.arange(GRID) + 0.5) / GRID
    energy, cos_zenith = 10 ** (3 * centres), 2 * centres - 1
    i, j = (
        np.clip((x * GRID).astype(int), 0, GRID - 1) for x in (np.log10(mc.true_energy) / 3, (mc.true_coszen + 1) / 2)
    )
    numu, numubar, nue, nuebar = _flux(folder, energy, cos_zenith)[:, j, i]
    neutrinos = mc.assign(
        true_energy=energy[i],
        true_cos_zenith=cos_zenith[j],
        flavour_to=mc.pdg,
        is_nc=mc.type == 0,
        weight=mc.weight * SECONDS_PER_YEAR,
        weight_variance=(mc.weight * SECONDS_PER_YEAR) ** 2,
        nominal_nue=np.where(mc.pdg > 0, nue, nuebar),
        nominal_numu=np.where(mc.pdg > 0, numu, numubar),
        **_flux_shapes(energy[i], cos_zenith[j]),
    )
    # The muons' count scales with their normalisation, and their uncertainty does not: a row for each.
    muons = _table(folder, "muons")
    counts = muons[BIN].assign(weight=muons["count"] / YEARS, is_muon=1)
    return (
        pd.concat([neutrinos, counts, muons[BIN].assign(weight_variance=(muons.abs_uncert / YEARS) ** 2)])
        .astype(float)
        .fillna(0)
    )


def _table(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(find_file(folder, f"{name}.csv*", SOURCE))


def _flux(folder: Path, energy: Array, cos_zenith: Array) -> Array:
    """νμ, ν̄μ, νe and ν̄e, shaped (4, zenith, energy), interpolated so that the table's integrals are kept."""
    lines = find_file(folder, "honda-2015-spl-solmin-aa.d", FLUX_SOURCE).read_text().splitlines()
    table = np.loadtxt([line for line in lines if line.strip()[:1].isdigit()]).reshape(20, 101, 5)[::-1]
    flux = np.moveaxis(table[..., 1:] * table[..., :1], 2, 0)
    for axis, edges, points in (
        (2, np.linspace(-1.025, 4.025, 102), np.log10(energy)),
        (1, np.linspace(-1, 1, 21), cos_zenith),
    ):
        integral = np.insert(np.cumsum(flux, axis) * (edges[1] - edges[0]), 0, 0, axis)
        flux = CubicSpline(edges, integral, axis)(points, 1)
    return flux / energy


def _flux_shapes(energy: Array, cos_zenith: Array) -> dict[str, Array]:
    """How one sigma of the ν/ν̄ and up/horizontal uncertainties changes each flux, after Barr et al. (2006)."""

    def power_law(first: float, second: float, log_energy: float) -> Array:
        a, b = np.log10(first + 1e-4), np.log10(second + 1e-4)
        return 0.01 * 10 ** (a + (b - a) * (np.log10(energy) - 0.5) / (log_energy - 0.5))

    def horizon(width: float) -> Array:
        return np.exp(-(cos_zenith**2) / (2 * width**2)) / (width * np.sqrt(2 * np.pi))

    electron = power_law(0.9, 10, 2) * np.exp(-energy / 650)
    muon = 2.5 * power_law(0.6, 5, 2) * np.exp(-energy / 1000)
    return {
        "nubar_nue": 0.5 * (power_law(5.5, 53, 3) - electron * (1.5 * horizon(0.36) - 0.7)),
        "nubar_numu": 0.5 * (power_law(3, 43, 3) - muon * (horizon(0.36) - 0.6)),
        "horizontal_nue": 0.3 * electron * horizon(0.35),
    }
