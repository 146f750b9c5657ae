"""NOvA's 2020 far-detector release (NOvA Collaboration, Phys. Rev. D 106, 032004).

The model is approximate. The release has no true energies, response or systematics, so each bin's signal is the
released one, scaled by how a smeared probability differs from its value at NOvA's best fit.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import uproot
from numpy.typing import NDArray
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr

from mach3py import find_file, probabilities

Array = NDArray[Any]

MAIN_FILE = "NOvA_2020_data_release_predictions_with_systs_all_hists.root"
SOURCE = "the data release of arXiv:2108.08219, on the NOvA experiment's website"
BEST_FIT: dict[str, Any] = {
    "sin2_theta12": 0.307, "sin2_theta13": 0.0218, "sin2_theta23": 0.5682, "dm2_21": 7.53e-5, "dm2_32": 2.4064e-3,
    "delta_cp": 0.8208 * np.pi, "baseline_km": 810, "density_g_cm3": 2.84,
}  # fmt: skip
STEPS = np.arange(0.3, 5.0001, 0.03)  # of true energy

# σ/E. Those of the νμ quartiles are fitted to the released spectra; those of νe are assumed.
NUMU_RESOLUTION = {"fhc": (0.079, 0.094, 0.111, 0.120), "rhc": (0.070, 0.079, 0.091, 0.107)}
NUE_RESOLUTION = {"fhc": 0.107, "rhc": 0.088}

# The νe histograms' axes are bare indices: six low-PID bins, six high-PID bins and one peripheral bin.
NUE_PREDICTED, NUE_OBSERVED = np.r_[1:7, 9:15, 18], np.r_[2:8, 11:17, 20]
NUE_LOW = np.r_[np.tile(np.arange(1, 4, 0.5), 2), 1]
NUE_HIGH = np.r_[NUE_LOW[:-1] + 0.5, 4]


def observed(folder: Path, beam: str, flavour: str) -> dict[str, Array]:
    """A row for each bin: the νμ quartiles end to end, or the 13 νe bins."""
    mode = "neutrino_mode" if beam == "fhc" else "antineutrino_mode"
    with uproot.open({find_file(folder, "NOvA_2020_data_histograms.root", SOURCE): None}) as file:
        if flavour == "nue":
            counts = file[f"{mode}_nue"].values()[NUE_OBSERVED]
        else:
            counts = np.concatenate([file[f"{mode}_numu_quartile{q}"].values() for q in (1, 2, 3, 4)])
    return {"bin": np.arange(len(counts)), "count": counts}


def predicted(folder: Path, beam: str, flavour: str) -> pd.DataFrame:
    """Rows of (bin, true energy) for what oscillates, and one per bin for each background."""
    sign, parts = 1 if beam == "fhc" else -1, []
    with uproot.open({find_file(folder, MAIN_FILE, SOURCE): None}) as file:
        quartiles = [file[f"prediction_components_numu_{beam}_Quartile{q}"] for q in (1, 2, 3, 4)]
        edges = quartiles[0]["Oscillated_Signal"].axis().edges()
        spectra = [_true_spectrum(edges, quartile["NoOscillations_Signal"].values()) for quartile in quartiles]
        if flavour == "numu":
            for q, (quartile, spectrum) in enumerate(zip(quartiles, spectra, strict=True)):
                shape = spectrum * _response(edges[:-1], edges[1:], NUMU_RESOLUTION[beam][q])
                rows = [_signal(quartile["Oscillated_Signal"].values(), shape, 14 * sign)]
                rows += [_background(quartile["Oscillated_Total_beam_bkg"].values(), "beam")]
                rows += [_background(quartile["Cosmic_bkg"].values(), "cosmic")]
                parts += [part.assign(bin=part.bin + q * (len(edges) - 1)) for part in rows]
        else:
            counts = {
                name: h.values()[NUE_PREDICTED]
                for name, h in file[f"prediction_components_nue_{beam}"].items(cycle=False)
            }
            shape = np.sum(spectra, 0) * _response(NUE_LOW, NUE_HIGH, NUE_RESOLUTION[beam])
            parts += [_signal(counts["Signal"], shape, 12 * sign), _signal(counts["Wrong_sign_bkg"], shape, -12 * sign)]
            parts += [_background(counts[f"{name}_bkg"], "beam") for name in ("Beam_nue", "NC", "NumuCC", "TauCC")]
            parts += [_background(counts["Cosmic_bkg"], "cosmic")]
    return pd.concat(parts).query("weight > 0")


def _true_spectrum(edges: Array, counts: Array) -> Array:
    return np.diff(PchipInterpolator(np.r_[STEPS[0], edges[1:]], np.r_[0, np.cumsum(counts)])(STEPS))


def _response(low: Array, high: Array, resolution: float) -> Array:
    """The chance that each true energy is reconstructed in each bin."""
    energy = (STEPS[:-1] + STEPS[1:]) / 2
    return ndtr((high[:, None] / energy - 1) / resolution) - ndtr((low[:, None] / energy - 1) / resolution)


def _signal(counts: Array, shape: Array, flavour: int) -> pd.DataFrame:
    """Weights such that, with the probabilities of the best fit, each bin holds its released count."""
    energy = (STEPS[:-1] + STEPS[1:]) / 2
    at_best = probabilities(energy, **BEST_FIT, antineutrino=flavour < 0)[:, 1, abs(flavour) // 2 - 6]
    bins, steps = np.indices(shape.shape).reshape(2, -1)
    weight = (shape * (counts / (shape @ at_best))[:, None]).ravel()
    channel = {"flavour_from": 14 * np.sign(flavour), "flavour_to": flavour, "is_nc": False, "mode": "signal"}
    return pd.DataFrame({"bin": bins, "true_energy": energy[steps], "weight": weight, **channel})


def _background(counts: Array, kind: str) -> pd.DataFrame:
    channel = {"flavour_from": 0, "flavour_to": 0, "is_nc": False, "mode": kind}
    return pd.DataFrame({"bin": np.arange(len(counts)), "true_energy": 0.0, "weight": counts, **channel})
