"""The part of MaCh3's tutorial that is C++ there: how its events are read, and what its energy shifts do.

The events are NuWro simulation, from mach3-software/MaCh3Tutorial (BSD-3, the MaCh3 collaboration).
"""

from pathlib import Path
from typing import Any

import numpy as np
import uproot

from mach3py import self_contained

# For `mach3py convert`: the entries of `systematics` that each Functional parameter stands for.
FUNCTIONAL = {
    "EResLep": [{"variable": "RecoNeutrinoEnergy", "by": "EResLep * ELep"}],
    "EResTot": [{"variable": "RecoNeutrinoEnergy", "by": "EResTot * TrueNeutrinoEnergy"}],
}


@self_contained
def read(path: Path) -> dict[str, Any]:
    """Columns under the names that MaCh3's configs use, and those that mach3py needs."""
    with uproot.open({path: None}, handler=uproot.MemmapSource) as file:
        tree = file["FlatTree_VARS"]
        energy, q2, lepton_energy, mode, lepton = (
            tree[name].array(library="np") for name in ("Enu_true", "Q2", "ELep", "Mode", "PDGLep")
        )
        zenith = {"true_cos_zenith": tree["CosineZenith"].array(library="np")} if "CosineZenith" in tree else {}
    return zenith | {
        "true_energy": energy,
        "TrueNeutrinoEnergy": energy,
        "RecoNeutrinoEnergy": energy,
        "TrueQ2": q2,
        "ELep": lepton_energy,
        "mode": abs(mode),
        "is_nc": np.isin(abs(lepton), (12, 14, 16)),
        "target": 12,
    }
