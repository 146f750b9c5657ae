"""The experiments' public releases, against their published numbers and independent calculations."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from plain import check_gradient, ess_of_mean
from scipy.optimize import minimize

import mach3py
from mach3py import UserError
from mach3py.workflows.examples import write_example


@pytest.fixture(scope="module")
def example(reference, tmp_path_factory):
    def load(name, *overrides):
        return mach3py.load(write_example(tmp_path_factory.mktemp(name), name, reference / "data"), overrides)

    return load


def chi2(fit, values):
    return -2 * (fit.log_likelihood(values) + fit.log_prior(values))


def least_chi2(fit, start, held=()):
    """The minimum near `start`, and where it is."""
    names = [name for name in fit.parameters.free if name not in held]
    origin = np.array([start.get(name, fit.parameters[name].start) for name in names])
    scale = np.array(
        [
            min(fit.parameters[name].scale, 0.03 * abs(x) or 1) if name != "delta_cp" else 0.3
            for name, x in zip(names, origin, strict=True)
        ]
    )

    def point(u):
        return start | dict(zip(names, origin + u * scale, strict=True))

    def cost(u):
        gradient = fit.gradient(point(u))
        return min(chi2(fit, point(u)), 1e9), -2 * scale * [gradient[name] for name in names]

    best = minimize(cost, np.zeros(len(names)), jac=True, method="L-BFGS-B", options={"ftol": 1e-13})
    return best.fun, point(best.x)


def test_deepcore_against_pisa(reference, example):
    fit, expected = example("deepcore"), pd.read_csv(reference / "data/deepcore_3y/check_expected.csv")
    assert fit.data["deepcore"].sum() == 40_902
    assert -2 * fit.log_likelihood() == pytest.approx(175.09, abs=0.5)
    best = {
        "sin2_theta23": np.sin(np.radians(46.251)) ** 2, "dm2_32": 2.42612e-3 - 7.5e-5,
        "sin2_theta13": np.sin(np.radians(8.51035)) ** 2, "flux_nue_ratio": 1.03301, "flux_index": -0.0106002,
        "flux_nubar": -0.0208958, "flux_horizontal": -0.315637, "neutrino_norm": 0.934906, "tau_norm": 0.610797,
        "nc_norm": 1.26362, "opt_eff_overall": 1.05343, "opt_eff_lateral": 22.0036, "opt_eff_headon": -1.32362,
        "ice_scattering": -2.87944, "ice_absorption": 1.75368, "muon_norm": 0.931613,
    }  # fmt: skip
    assert chi2(fit, best) == pytest.approx(115.81, abs=0.1)
    for values, label in ({}, "nominal"), (best, "pisa_bestfit"):
        np.testing.assert_allclose(fit.predict(values)["deepcore"].ravel(), expected[f"{label}_expected"], rtol=3e-4)
        np.testing.assert_allclose(
            fit.mc_variance(values)["deepcore"].ravel(), expected[f"{label}_variance"], rtol=1e-3
        )
    check_gradient(fit, best, tolerance=1e-4)


def test_nova_reproduces_its_recipe(example):
    fit = example("nova")
    assert [counts.sum() for counts in fit.data.values()] == [211, 105, 82, 33]
    least, best = least_chi2(fit, {})
    assert least == pytest.approx(169.3, abs=0.1)
    found = [1e3 * best["dm2_32"], best["sin2_theta23"], best["delta_cp"] / np.pi]
    np.testing.assert_allclose(found, [2.401, 0.575, 0.822], atol=0.003)
    np.testing.assert_allclose(
        [f.delta_chi2**0.5 for f in mach3py.optimize(fit).fits], [0, 0.95, 1.08, 1.40], atol=0.02
    )
    inverted = {"dm2_32": -2.45e-3, "delta_cp": 1.5 * np.pi}
    others = [
        ({"sin2_theta23": 0.46, "delta_cp": 0.1}, (), 0.95),
        (inverted, (), 1.08),
        (inverted | {"sin2_theta23": 0.46}, (), 1.40),
        ({"dm2_32": 2.30e-3}, ("dm2_32",), 1.95),
        ({"sin2_theta23": 0.62}, ("sin2_theta23",), 2.30),
        (inverted | {"delta_cp": np.pi / 2}, ("delta_cp",), 3.88),
    ]
    for start, held, significance in others:
        assert np.sqrt(least_chi2(fit, start, held)[0] - least) == pytest.approx(significance, abs=0.02)
    check_gradient(fit, best | {"dm2_32": 2.5e-3})


def test_dune_rates(example):
    point = {
        "sin2_theta12": 0.310,
        "sin2_theta13": 0.0224,
        "sin2_theta23": 0.582,
        "delta_cp": 0,
        "dm2_21": 7.39e-5,
        "dm2_31": 2.525e-3,
    }
    fit = example(
        "dune",
        *(f"samples.{name}.select=reco_energy < 8" for name in ("nue_app", "nuebar_app", "numu_dis", "numubar_dis")),
    )
    found = [[rates.by_mode["signal"], rates.by_mode["background"]] for rates in mach3py.rates(fit, point).values()]
    np.testing.assert_allclose(found, [[1185, 294], [313, 168], [6933, 203], [3493, 117]], atol=0.6)
    check_gradient(fit, point)


@pytest.mark.parametrize(("degrees", "globes"), [(-90, 5.12553), (-43.2, 3.98962), (43.2, 3.59039), (90, 5.43840)])
def test_dune_sensitivity_against_globes(example, degrees, globes):
    fit = example("dune", f"parameters.delta_cp.value={np.radians(degrees)}")
    conserving = mach3py.profile(fit, {"delta_cp": [0, np.pi]}).by_ordering["normal"].min()
    assert np.sqrt(conserving) == pytest.approx(globes, abs=1e-3)


@pytest.mark.slow
def test_dune_ordering_probability_at_a_small_exposure(example, tmp_path):
    """Against importance sampling from the prior, which knows nothing of modes or jumps."""
    fit, rng, n = (
        example("dune", "parameters.kt_years.fixed_at=1.5", "parameters.delta_cp.value=1"),
        np.random.default_rng(1),
        20_000,
    )
    draws = {name: rng.normal(p.mean, p.sigma, n) for name, p in fit.parameters.items() if p.sigma}
    draws |= {"dm2_31": draws["dm2_31"] * rng.choice([1, -1], n), "delta_cp": rng.uniform(-np.pi, np.pi, n)}
    jacobian = np.ones(n)
    for name, measurement in fit.config.measurements.items():
        angle = rng.normal(measurement.gaussian.mean, measurement.gaussian.sigma, n)
        draws[f"sin2_{name}"], jacobian = np.sin(angle) ** 2, jacobian * np.sin(2 * angle)
    weights = jacobian * np.exp([-sum(fit.statistics(row).values()) for row in pd.DataFrame(draws).to_dict("records")])
    expected = np.average(draws["dm2_31"] > 0, weights=weights)
    normal = 1.0 * (mach3py.fit(fit, tmp_path, seed=1, chains=2, draws=3000).by_chain("dm2_31") > 0)
    assert 0.6 < expected < 0.95
    variance = expected * (1 - expected) * (1 / ess_of_mean(normal) + (weights**2).sum() / weights.sum() ** 2)
    assert abs(normal.mean() - expected) < 4 * np.sqrt(variance) < 0.05


def test_joint_is_the_sum_of_its_parts(example):
    joint, nova = example("joint"), example("nova")
    assert not any(
        joint.parameters[name].sigma for name in joint.parameters if name.startswith(("sin2", "dm2", "delta"))
    )
    for splitting, width in (2.466e-3, 6e-5), (-2.571e-3, 6e-5):

        def reactor(sin2_2theta=0.0850, dm2_32=splitting):
            values = {"sin2_theta13": (1 - np.sqrt(1 - sin2_2theta)) / 2, "dm2_32": dm2_32, "sin2_theta23": 0.5}
            statistics = joint.statistics(values)
            assert statistics == pytest.approx(statistics | nova.statistics(values))
            return -2 * (joint.log_likelihood(values) + sum(statistics.values()))

        np.testing.assert_allclose(
            [reactor(), reactor(0.0874), reactor(dm2_32=splitting + width)], [0, 1, 1], atol=0.15
        )
    check_gradient(joint, {"dm2_32": -2.5e-3}, tolerance=1e-4)


@pytest.mark.parametrize(
    ("name", "file"),
    [("deepcore", "neutrino_mc"), ("nova", "NOvA_2020"), ("dune", "DUNE_GLoBES.glb"), ("joint", "DayaBay")],
)
def test_a_wrong_folder_names_the_file_and_its_source(tmp_path, name, file):
    with pytest.raises(UserError, match=f"there is no {file}.* in {tmp_path}; download it from"):
        write_example(tmp_path / "fit", name, tmp_path)
    with pytest.raises(UserError, match="needs --data"):
        write_example(tmp_path / "fit", name)
    assert not (tmp_path / "fit").exists()


def test_the_manuals_detector(tmp_path):
    """Every code block of the page begins with its file's name."""
    page = (Path(__file__).parent.parent / "docs/plugins.md").read_text()
    for block in page.split("```")[1::2]:
        text = block.partition("\n")[2]
        with (tmp_path / text.partition("\n")[0].removeprefix("# ")).open("a") as file:
            file.write(text)
    fit = mach3py.load(tmp_path / "fit.yaml")
    assert fit.predict({"resolution": 0.2})["monitor"].sum() < fit.data["monitor"].sum()
    check_gradient(fit, {"tilt": 0.05, "resolution": 0.11}, skip=fit.rough, tolerance=1e-4)
    chain = mach3py.fit(fit, tmp_path / "run", seed=1, chains=1, draws=300)
    assert abs(chain["dm2_32"].mean() - 2.45e-3) < chain["dm2_32"].std() < 1e-4
