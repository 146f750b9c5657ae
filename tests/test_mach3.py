"""Converted configs against what MaCh3 itself computes."""

import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from plain import check_gradient, ess_of_mean

import mach3py
from mach3py import UserError
from mach3py.mach3.samples import STATISTICS

FITTER = "TutorialConfigs/FitterConfig.yaml"
NEAR = (
    FITTER,
    '#"TutorialConfigs/Samples/SampleHandler_Tutorial_ND',
    '"TutorialConfigs/Samples/SampleHandler_Tutorial_ND',
)
SYSTEMATICS = "TutorialConfigs/CovObjs/SystematicModel.yaml"


@pytest.fixture(scope="module")
def golden(reference):
    return json.loads((reference / "mach3/golden.json").read_text())


@pytest.fixture
def convert(reference, tmp_path):
    """Converts a copy of the tutorial, after edits given as (file, old, new)."""

    def convert(*edits, version="tutorial"):
        for source in "tutorial", version:
            for path in (reference / "mach3" / source).glob("TutorialConfigs/**/*.*"):
                (target := tmp_path / path.relative_to(reference / "mach3" / source)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                shutil.copyfile(path, target)
        for file, old, new in edits:
            text = (tmp_path / file).read_text()
            assert old in text
            (tmp_path / file).write_text(text.replace(old, new, 1))
        with contextlib.chdir(tmp_path):
            convert.notes = "\n".join(mach3py.convert(FITTER, "fit.yaml"))
        return tmp_path / "fit.yaml"

    return convert


def assert_close(found, expected):
    assert (abs(np.transpose(found).ravel() - expected) <= 1e-6 * np.maximum(1, np.abs(expected))).all()


@pytest.mark.parametrize("version", ["tutorial", "tutorial-v2.6-yaml"])
def test_beam_and_near_detector(convert, golden, version):
    config = convert(NEAR, version=version)
    names = list(mach3py.load(config).data)
    assert len(names) == 6
    for theirs, ours in STATISTICS.items():
        fit = mach3py.load(config, {f"samples.{name}.statistic": ours for name in names})
        assert list(fit.parameters) == golden["parameter_names"]
        for point in golden["points"]:
            values = point["parameters"]
            spectra, variances, statistics = fit.predict(values), fit.mc_variance(values), fit.statistics(values)
            assert_close(-fit.log_prior(values), point["prior"])
            for name in names:
                assert_close(spectra[name], point["samples"][name]["mc"])
                assert_close(variances[name], point["samples"][name]["w2"])
                assert_close(statistics[name], point["samples"][name]["nll"][theirs])
        check_gradient(fit, golden["points"][2]["parameters"], skip=fit.rough, tolerance=1e-4)
    for setting in "XsecStepScale", "General.MCMC", "FlipParameter", "POT", "AdaptionOptions":
        assert setting in convert.notes


def test_oscillation_event_by_event(convert, golden):
    fit = mach3py.load(convert(("TutorialConfigs/NuOscillator/NuFASTLinear.yaml", '"Binned"', '"Unbinned"')))
    for point in golden["points"]:
        assert_close(
            fit.predict(point["parameters"])["Tutorial_Beam"], point["samples"]["Tutorial_Beam_unbinned"]["mc"]
        )


def test_mach3s_faults_are_not_copied(convert):
    off_near = (
        SYSTEMATICS,
        'SplineKnotLowBound: 0.5\n    SampleNames: ["Tutorial_*", "ND2137"]',
        'SplineKnotLowBound: 0.5\n    SampleNames: ["Tutorial_*"]',
    )
    flat = (
        SYSTEMATICS,
        "EResLep\n    Error: 0.01\n    FlatPrior: false",
        "EResLep\n    Error: 0.01\n    FlatPrior: true",
    )
    fixed_twice = (
        (SYSTEMATICS, "FixParam: false", "FixParam: true"),
        (FITTER, "XsecFix: [ ", 'XsecFix: [ "Norm_Param_0", '),
    )
    fit = mach3py.load(convert(NEAR, off_near, flat, *fixed_twice))
    assert fit.predict()["ND_CC1pip"].sum() == pytest.approx(7040.2, abs=0.05)  # knot caps stay with their parameter
    assert fit.log_prior({"EResTot": -0.1}) == pytest.approx(-50)
    assert "correlations of the flat EResLep" in convert.notes
    assert "Norm_Param_0" not in fit.parameters.free


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ((SYSTEMATICS, "Type: Akima", "Type: Akuma"), r"SystematicModel.yaml:\d+: .*did you mean 'Akima'"),
        ((SYSTEMATICS, "- EResTot: 0.50", "- EResTot: 0.40"), "give both the same"),
        ((SYSTEMATICS, "mysyst2", "mysyst9"), "has no dev.mysyst9.cc1pipm.sp.0.0.0"),
        ((FITTER, "TutorialSamples", "OtherSamples"), "give it with --reader"),
        ((FITTER, "SystematicModel.yaml", "Missing.yaml"), "run convert in the folder where MaCh3 would run"),
    ],
)
def test_bad_configs(convert, tmp_path, edit, message):
    with pytest.raises(UserError, match=message):
        convert(edit)
    assert not (tmp_path / "fit.yaml").exists()


def test_roles_let_other_configs_use_our_names(convert, tmp_path):
    reactor = "measurements: {reactor: {of: sin2_theta13, gaussian: {mean: 0.021, sigma: 0.001}}}"
    (tmp_path / "joint.yaml").write_text(f"include: {convert().name}\n{reactor}")
    fit = mach3py.load(tmp_path / "joint.yaml")
    assert fit.log_likelihood() == pytest.approx(-0.5 - np.log(0.001 * np.sqrt(2 * np.pi)))


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["hamiltonian", "metropolis"])
def test_the_beam_fit_untouched(reference, tmp_path, command, sampler):
    command("convert", FITTER, "-o", tmp_path / "fit.yaml", cwd=reference / "mach3/tutorial")
    command("fit", tmp_path / "fit.yaml", "-o", tmp_path / "run", "--seed", 1, "--sampler", sampler)
    chain = mach3py.open_chain(tmp_path / "run")
    assert chain.convergence.converged
    splitting, delta = chain.by_chain("dm2_32"), chain.by_chain("delta_cp")
    others = {"abs_delm2_23": abs(splitting), "normal_ordering": 1.0 * (splitting > 0), "sin_delta_cp": np.sin(delta)}
    for name, expected in json.loads((reference / "mach3/beam_posterior.json").read_text())["parameters"].items():
        draws = others[name] if name in others else chain.by_chain(name)
        squares = (draws - expected["mean"]) ** 2
        for values, mean in [(draws, expected["mean"]), (squares, expected["sd"] ** 2)][
            : 1 if name == "normal_ordering" else 2
        ]:
            assert abs(values.mean() - mean) < 4 * values.std() * np.sqrt(
                1 / ess_of_mean(values) + 1 / expected["ess"]
            ), name


def test_t2k_sized_workload(reference, tmp_path):
    generator = Path(__file__).parent.parent / "benchmarks/t2k_scale.py"
    subprocess.run([sys.executable, generator, tmp_path, "--tutorial", reference / "mach3/tutorial"], check=True)
    golden = json.loads((reference / "workloads/t2k_scale_golden.json").read_text())
    assert (tmp_path / "events.sha256").read_text().strip() == golden["events_sha256"]
    with contextlib.chdir(tmp_path):
        mach3py.convert("FitterConfig.yaml", "fit.yaml")
    fit = mach3py.load(tmp_path / "fit.yaml")
    assert len(fit.parameters.free) == 747
    for point in golden["points"]:
        spectra, statistics = fit.predict(point["parameters"]), fit.statistics(point["parameters"])
        assert_close(-fit.log_prior(point["parameters"]), point["prior"])
        for name, expected in point["samples"].items():
            assert_close(spectra[name], expected["spectrum"])
            assert_close(statistics[name], expected["poisson_nll"])
    names = fit.parameters.free
    check_gradient(
        fit, golden["points"][2]["parameters"], skip={*names[:-8]} - {*names[::10]} | {*fit.rough}, tolerance=1e-4
    )


def test_atmospheric_sample(convert, golden):
    sample = '"TutorialConfigs/Samples/SampleHandler_Tutorial_ATM'
    config = convert((FITTER, f"#{sample}", sample))
    for theirs, ours in STATISTICS.items():
        fit = mach3py.load(config, {"samples.Tutorial_ATM.statistic": ours})
        for point in golden["points"]:
            values, expected = point["parameters"], point["samples"]["Tutorial_ATM"]
            assert_close(fit.predict(values)["Tutorial_ATM"], expected["mc"])
            assert_close(fit.mc_variance(values)["Tutorial_ATM"], expected["w2"])
            assert_close(fit.statistics(values)["Tutorial_ATM"], expected["nll"][theirs])
    check_gradient(fit, golden["points"][2]["parameters"], skip=fit.rough, tolerance=1e-4)
