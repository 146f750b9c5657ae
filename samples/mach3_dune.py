"""The part of DUNE's MaCh3 beam analysis that is C++ there, for `mach3py convert`.

The branch names, exposures and shift formulas are those of DUNE/MaCh3_DUNE at 2d4fe3b (BSD-3, the DUNE collaboration).
It has been run only on simulated files with the same branches.
"""

from pathlib import Path
from typing import Any

import numpy as np
import uproot

from mach3py import self_contained

NEAR_SIMULATED_POT = {True: 1.905e21, False: 1.5e21}  # by whether the beam is FHC
CHARGED_MODES = 14  # in the mode list; neutral-current ones follow in the same order, but for the second

# Each energy scale has three terms, in E, E^1.5 and E^0.5.
SCALES = {
    "TotalEScale{}FD": "reco_hadronic",
    "TotalEScale{}NotCCNumuFD": "reco_lepton",
    "HadEScale{}FD": "reco_charged",
    "MuEScale{}FD": "reco_lepton",
    "NEScale{}FD": "reco_neutron",
    "EMEScale{}FD": "reco_pi0",
    "EMEScale{}CCNueFD": "reco_lepton",
}
TERMS = {"": "{}", "Sqrt": "{} ** 1.5", "InvSqrt": "sqrt({})"}
ENERGY_SHIFTS = {
    name.format(key): term.format(column) for name, column in SCALES.items() for key, term in TERMS.items()
} | {
    "HadResFD": "(true_charged - reco_charged)",
    "MuResFD": "(true_lepton - reco_lepton)",
    "NResFD": "(true_neutron - reco_neutron)",
    "EMResFD": "(true_pi0 - reco_pi0)",
    "EMResCCNueFD": "(true_lepton - reco_lepton)",
}
FUNCTIONAL = {
    name: [{"variable": "RecoNeutrinoEnergy", "by": f"{name} * {size}"}] for name, size in ENERGY_SHIFTS.items()
} | {f"Reco{score}FD": [{"variable": score, "by": f"Reco{score}FD"}] for score in ("CVNNumu", "CVNNue")}


def sample(settings: Any, mode_codes: list[int]) -> dict[str, Any]:
    """Keys for one converted sample, and the options of `read`."""
    flags, near = settings.child("DUNESampleBools"), "ND" in settings["SampleTitle"]
    options = {"near": near, "fhc": flags.flag("isFHC"), "e_like": flags.flag("iselike"), "mode_codes": mode_codes}
    return {"weight": "weight_per_pot", "exposure": settings.number("POT"), "options": options}


def finish(config: dict[str, Any], general: Any) -> None:
    """The near detector is compared with its data by a fractional covariance."""
    settings, samples = general.child("Systematics"), config["samples"]
    near = {
        name: spec["events"][0]["options"] for name, spec in samples.items() if spec["events"][0]["options"]["near"]
    }
    groups = {f"nd_{'fhc' if options['fhc'] else 'rhc'}_frac_cov": [name] for name, options in near.items()}
    for matrix, names in (
        {"nd_all_frac_cov": list(near)} if near and settings.flag("UseCombinedNDCov") else groups
    ).items():
        config.setdefault("covariances", {})[matrix] = {
            "samples": names,
            "matrix": {"file": str(Path(settings["NDCovFile"]).absolute()), "name": matrix},
            "order": "last_axis_fastest",
            "scale": "fraction_of_data",
            "add_data_variance": True,
        }
    for name in near:
        samples[name]["statistic"] = "covariance"


@self_contained
def read(path: Path, near: bool, fhc: bool, e_like: bool, mode_codes: list[int]) -> dict[str, Any]:
    """The columns of one CAF file. A far file's histogram `norm` holds its scale and its simulated exposure."""
    with uproot.open({path: None}) as file:

        def branch(name: str) -> Any:
            return file["caf"][name].array(library="np")

        scale, simulated = (1, NEAR_SIMULATED_POT[fhc]) if near else file["norm"].values()[:2]
        energy, is_cc = branch("Ev"), branch("isCC") == 1
        return {
            "true_energy": energy,
            "TrueNeutrinoEnergy": energy,
            "is_nc": ~is_cc,
            "mode": _modes(abs(branch("mode")), is_cc, mode_codes),
            "target": 40,
            "IsFHC": fhc,
            "weight_per_pot": branch("BeRPA_A_cvwgt") * scale / simulated,
        } | (_near(branch) if near else _far(branch, e_like, is_cc))


def _modes(code: Any, is_cc: Any, mode_codes: list[int]) -> Any:
    """The generator gives CC and NC events the same code; move the NC ones to their own modes' codes."""
    matches = code[:, None] == np.array(mode_codes)
    index = np.where(matches.any(1), matches.argmax(1), len(mode_codes)) + CHARGED_MODES * ~is_cc
    return np.array([*mode_codes, -1])[np.minimum(index - (index > CHARGED_MODES + 1), len(mode_codes))]


def _near(branch: Any) -> dict[str, Any]:
    energy = branch("Ev_reco")
    share = np.divide(branch("Elep_reco"), energy, out=np.full(len(energy), np.inf), where=energy != 0)
    return {"RecoNeutrinoEnergy": energy, "yRec": 1 - share}


def _far(branch: Any, e_like: bool, is_cc: Any) -> dict[str, Any]:
    kind, flavour = "Nue" if e_like else "Numu", abs(branch("nuPDG"))
    reconstructed = {
        "reco_hadronic": branch(f"RecoHadEn{kind}"),
        "reco_lepton": branch(f"RecoLepEn{kind}"),
        "reco_charged": branch("eRecoP") + branch("eRecoPip") + branch("eRecoPim"),
        "reco_neutron": branch("eRecoN"),
        "reco_pi0": branch("eRecoPi0"),
    }
    renamed = {"RecoNeutrinoEnergy": f"Ev_reco_{kind.lower()}", "CVNNumu": "cvnnumu", "CVNNue": "cvnnue"}
    renamed |= {"TrueXPos": "vtx_x", "TrueYPos": "vtx_y", "TrueZPos": "vtx_z"}
    renamed |= {"true_lepton": "LepE", "true_neutron": "eN", "true_pi0": "ePi0"}
    return {
        **{name: np.maximum(energy, 0) for name, energy in reconstructed.items()},
        **{name: branch(theirs) for name, theirs in renamed.items()},
        "true_charged": branch("eP") + branch("ePip") + branch("ePim"),
        "IsTrueCCnumu": is_cc & (flavour == 14),
        "IsTrueCCnue": is_cc & (flavour == 12),
    }
