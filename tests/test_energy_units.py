"""Energies in MeV get a message, and not a fit without oscillation."""

import numpy as np
import pytest
from plain import FIXED_OSCILLATION

import mach3py
from mach3py import UserError

EARTH = {"earth": {"shells": "prem", "detector_depth_km": 1, "production_height_km": 15}}
BEAM = {"baseline_km": 295, "density_g_cm3": 2.6}


def predict(energy, flavour, oscillation, **columns):
    events = {"x": np.ones(len(energy)), "true_energy": energy, "flavour_from": flavour, "flavour_to": flavour}
    events = {"arrays": events | {"is_nc": 0, "true_cos_zenith": -0.5}}
    sample = {"events": events, "columns": columns, "weight": 1, "oscillation": oscillation, "data": [1]}
    sample["bins"] = {"variable": "x", "edges": [0, 2]}
    return mach3py.load({"parameters": FIXED_OSCILLATION, "samples": {"s": sample}}).predict()["s"]


@pytest.mark.parametrize(
    ("mev", "flavour", "oscillation"),
    [
        ((200, 3000), 14, BEAM),
        ((200, 3000), 14, BEAM | {"grid": {"linear": [0, 10, 99]}}),
        ((1.8, 9), -12, {"baseline_km": 53, "density_g_cm3": 2.6}),
        ((3e3, 1e6), 14, EARTH),
    ],
)
def test_mev_is_refused_and_the_remedy_works(mev, flavour, oscillation):
    energy = np.geomspace(*mev, 30)
    with pytest.raises(UserError, match=r"samples.s.*in MeV, add columns"):
        predict(energy, flavour, oscillation)
    mended = predict(energy, flavour, oscillation, true_energy="true_energy / 1000")
    assert mended == predict(energy / 1000, flavour, oscillation) < 29
