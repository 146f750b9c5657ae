"""DUNE's real MaCh3 configuration, on simulated files with the same branches."""

import contextlib
import runpy
from pathlib import Path

import numpy as np
import plain
import pytest
import uproot
import yaml

import mach3py
from mach3py.config.systematic_spec import parameter_of

WRITER = runpy.run_path(str(Path(__file__).parent.parent / "benchmarks/t2k_scale.py"))
ENERGIES = "Ev_reco Ev_reco_numu Ev_reco_nue RecoHadEnNumu RecoHadEnNue RecoLepEnNumu RecoLepEnNue eRecoP eRecoPip"
ENERGIES += " eRecoPim eRecoPi0 eRecoN LepE eP ePip ePim ePi0 eN"
SCALE, SIMULATED = 0.8, 2e26


def simulate(rng, flavour, codes, n=400):
    events = {name: rng.uniform(0.1, 4.5 if "Ev" not in name else 9, n) for name in ["Ev", *ENERGIES.split()]}
    events |= {
        "Elep_reco": events["Ev_reco"] * rng.random(n),
        "cvnnumu": rng.random(n),
        "cvnnue": rng.uniform(0.7, 1, n),
    }
    events |= {"vtx_x": rng.uniform(-350, 350, n), "vtx_y": np.zeros(n), "vtx_z": np.full(n, 500.0)}
    return events | {
        "mode": rng.choice(codes, n),
        "isCC": 1 * (rng.random(n) < 0.8),
        "nuPDG": np.full(n, flavour),
        "BeRPA_A_cvwgt": rng.uniform(0.5, 1.5, n),
    }


@pytest.fixture(scope="module")
def dune(reference, tmp_path_factory):
    """The converted model, the notes, and each sample's events by channel."""
    folder, rng, events = tmp_path_factory.mktemp("dune"), np.random.default_rng(1), {}
    (folder / "Configs").symlink_to(reference / "mach3/dune/Configs")

    def read(path):
        return yaml.safe_load((folder / path).read_text())

    splines = {"dev_tmp_0_0": (np.zeros((1, 1)), np.array([0.0, 99]), np.array([0.0, 99]))}
    for handler, codes in (
        (read("Configs/Samples/SampleHandler_FD_Beam.yaml"), [0, 1, 2, 10]),
        (read("Configs/Samples/SampleHandler_ND.yaml"), [1, 3, 4, 10]),
    ):
        modes = read(handler["MaCh3ModeConfig"])
        for entry in read("Configs/CovObjs/tdr_covs/Xsec_ND+FD.yaml")["Systematics"]:
            about, nominal = (
                entry["Systematic"]["SplineInformation"],
                entry["Systematic"]["ParameterValues"]["PreFitValue"],
            )
            for suffix in (modes[modes["MaCh3Modes"][index]]["SplineSuffix"] for index in about["Mode"]):
                splines[f"dev_{about['SplineName']}_{suffix}_sp_0_0"] = WRITER["Spline"](
                    1 + 0.1 * (WRITER["KNOTS"] - nominal)
                )
        for title in handler["Samples"]:
            files = handler[title]["InputFiles"]
            for channel in handler[title]["OscChannels"]:
                path = (
                    folder
                    / f"{files['mtupleprefix']}{channel['mtuplefile'][0].replace('*', '1')}{files['mtuplesuffix']}"
                )
                spline_path = folder / f"{files['splineprefix']}{channel['splinefile']}{files['splinesuffix']}"
                path.parent.mkdir(parents=True, exist_ok=True), spline_path.parent.mkdir(exist_ok=True)
                spline_path.symlink_to(folder / "splines.root")
                columns = events.setdefault(title, {})[channel["nutype"], channel["oscnutype"]] = simulate(
                    rng, channel["oscnutype"], codes
                )
                with uproot.recreate(path) as file:
                    file.mktree("caf", {name: x.dtype for name, x in columns.items()}).extend(columns)
                    file["norm"] = np.array([SCALE, SIMULATED]), np.arange(3.0)
    with (
        uproot.open(reference / "mach3/tutorial/TutorialConfigs/MC/BinnedSplinesTutorialInputs2D.root") as old,
        uproot.recreate(folder / "splines.root") as new,
    ):
        new.copy_from(old, filter_name="dev.mysyst1.ccqe.sp.0.0.0")  # brings ROOT's description of the class
        new.update(splines)
    with contextlib.chdir(folder):
        notes = "\n".join(mach3py.convert("Configs/EventRates_Beam.yaml", "fit.yaml"))
    return mach3py.load(folder / "fit.yaml"), notes, events


def test_no_systematic_is_dropped_silently(dune):
    fit, notes, _ = dune
    assert len(fit.parameters.stored) == 301
    assert len({parameter_of(spec) for spec in fit.config.systematics}) == 301 - 8
    assert "TotalEScaleNotCCNumuFD" in fit.parameters.tied and "EMResCCNueFD" in fit.parameters.tied
    assert fit.log_prior({"TotalEScaleFD": 0.02}) == pytest.approx(-0.5)
    assert "applied by sample title" in notes and "nuemumu_xsec_ratio" in notes
    assert "SampleNames FHC_RHC_nue matches no sample, in NueFVFD" in notes


def test_a_far_sample_by_hand(dune):
    fit, _, events = dune
    edges, expected = fit.config.samples["BeamFD_FHC_nue"].bins[0].edges.values, 0
    values = {
        "TotalEScaleFD": 0.03,
        "NEScaleSqrtFD": 0.1,
        "EMResFD": -0.02,
        "RecoCVNNueFD": 0.02,
        "NueFVFD": 1.02,
        "MAQE": 1,
    }
    oscillation = {name: fit.parameters[name].nominal for name in plain.OSCILLATION}
    for (before, after), e in events["BeamFD_FHC_nue"].items():
        cc = e["isCC"] == 1
        p = plain.probabilities(
            e["Ev"], np.sign(before), oscillation, fit.parameters["baseline"].start, fit.parameters["density"].start
        )
        weight = np.where(cc, p[:, abs(before) // 2 - 6, abs(after) // 2 - 6], before == after) * e["BeRPA_A_cvwgt"]
        weight *= 1.02 * SCALE * 1.3628319e23 / SIMULATED * np.where(cc & (e["mode"] == 0), 1.1, 1)
        energy = e["Ev_reco_nue"] + 0.03 * (e["RecoHadEnNue"] + e["RecoLepEnNue"] * ~(cc & (abs(after) == 14)))
        energy += 0.1 * e["eRecoN"] ** 1.5 - 0.02 * (
            e["ePi0"] - e["eRecoPi0"] + (e["LepE"] - e["RecoLepEnNue"]) * cc * (abs(after) == 12)
        )
        expected += np.histogram(
            energy, edges, weights=weight * (abs(e["vtx_x"]) < 310) * (e["cvnnue"] + 0.02 >= 0.85)
        )[0]
    np.testing.assert_allclose(
        fit.predict(values)["BeamFD_FHC_nue"], expected, rtol=2e-3
    )  # CUDAProb3 rounds its constants


def test_the_near_covariance_by_hand(reference, dune):
    fit, expected = dune[0], 0
    values = {"MAQE": 1}
    for beam in "FHC", "RHC":
        stored = uproot.open(reference / "mach3/dune/Configs/CovObjs/tdr_covs/det_sys_cov.root")[
            f"nd_{beam.lower()}_frac_cov"
        ]
        data, predicted = (spectra[f"BeamND_{beam}_CCnumu"].ravel() for spectra in (fit.data, fit.predict(values)))
        filled = data > 0
        matrix = np.reshape(stored.member("fElements"), (102, 102))[filled][:, filled] + np.diag(1 / data[filled])
        excess = predicted[filled] / data[filled] - 1
        expected += excess @ np.linalg.solve(matrix, excess) / 2
    assert expected > 0.1
    assert -fit.log_likelihood(values) == pytest.approx(expected + sum(fit.statistics(values).values()))
