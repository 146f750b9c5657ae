"""Scans, variations, stacked spectra and predictive checks."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp
from small_models import EDGES, ENERGY, chi2, counting, counting_config

import mach3py
from mach3py import UserError
from mach3py.config.plugins import plugin_module
from mach3py.files import shipped
from mach3py.results.plain import to_json

DEMO = shipped("configs/t2k_like.yaml")


@pytest.fixture(scope="module")
def demo():
    return mach3py.load(DEMO)


def fitted(model, folder):
    return mach3py.fit(model, folder, seed=1, chains=1, draws=1000, progress=lambda _: None)


def test_scans_are_the_models_terms_and_leave_it_alone(demo):
    before, at = demo.log_likelihood({"mec_norm": 1.1}), {"res_norm": 0.9}
    found = mach3py.scan(demo, ["oscillation", "energy_scale", "flux_fhc"], points=5, at=at)
    assert [next(iter(scan.axes)) for scan in found.scans][3:6] == ["dm2_32", "delta_cp", "energy_scale"]
    for scan in found.scans:
        ((name, values),) = scan.axes.items()
        for i, value in enumerate(values):
            point = at | {name: value}
            assert (scan.total[i], scan.penalty[i]) == pytest.approx((chi2(demo, point), -2 * demo.log_prior(point)))
            assert scan.samples["far_fhc_nue"][i] == pytest.approx(2 * demo.statistics(point)["far_fhc_nue"])
        np.testing.assert_allclose(sum(scan.samples.values()) + scan.penalty, scan.total)
    np.testing.assert_allclose(found.of("energy_scale").axes["energy_scale"], np.linspace(-0.06, 0.06, 5))
    assert demo.log_likelihood({"mec_norm": 1.1}) == before


def test_a_scan_in_three_dimensions(demo, tmp_path):
    axes = {"delta_cp": [-1, 2], "mec_norm": np.linspace(0.5, 1, 60), "dm2_21": [7e-5, 8e-5, 9e-5]}
    found = mach3py.scan(demo, axes, joint=True)
    assert found.scans[0].total.shape == (2, 60, 3)
    assert found.scans[0].total[1, 59, 0] == pytest.approx(chi2(demo, {"delta_cp": 2, "dm2_21": 7e-5}))
    assert mach3py.plot_study(found, tmp_path, formats=["png"])


def test_variations_stop_at_bounds(tmp_path):
    model = counting()
    found = mach3py.vary(model, ["detector", "signal"])
    values, sigmas, spectra = found.parameters["background"]
    np.testing.assert_allclose([values, sigmas], [[0.5, 0.8, 1.2, 1.6], [-2.5, -1, 1, 3]])
    np.testing.assert_allclose(spectra["plane"], [model.predict({"background": x})["plane"] for x in values])
    error = mach3py.optimize(model).best.errors["signal"]
    assert found.parameters["signal"].values[2] == pytest.approx(1 + error, abs=0.01 * error)
    assert len(mach3py.plot_study(found, tmp_path, formats=["png"])) == 2


def test_projections_against_a_histogram(demo):
    events = plugin_module(str(shipped("samples/t2k_like.py"))).simulate("far", "fhc", "mu", 10000)
    energy = events["lepton_energy"] * 1.03
    reco = energy / (1 - energy * (1 - events["cos_lepton"]) / 0.939)
    weights = 1.97 * events["mc_weight"] * ((reco >= 0.2) & (reco < 3) & (events["pion_score"] < 0.5))
    edges, options = [0.3, 0.5, 0.7, 1], {"samples": ["far_fhc_numu"], "oscillated": False}
    found = mach3py.project(demo, {"lepton_energy": edges, "q2": None}, {"energy_scale": 0.03}, **options)
    shifted, automatic = found.samples["far_fhc_numu"]
    for mode, code in ("CCQE", 1), ("NC", 5):
        expected = np.histogram(energy, edges, weights=weights * (events["mode"] == code))[0]
        np.testing.assert_allclose(shifted.parts[mode], expected, rtol=1e-5)
    for stack in shifted, automatic:
        assert sum(stack.parts.values()).sum() + stack.outside == pytest.approx(weights.sum(), rel=1e-5)
    assert automatic.outside < 0.02 * weights.sum()


def test_stacks_on_a_samples_own_axes(demo):
    found = mach3py.project(demo, by="channel").samples
    for k, stack in enumerate(found["near_fhc"]):
        np.testing.assert_allclose([sum(stack.parts.values()), stack.data], [demo.data["near_fhc"].sum(1 - k)] * 2)
    assert found["far_fhc_nue"][0].parts["numu -> nue"].sum() > 50
    assert mach3py.rates(demo, oscillated=False)["far_fhc_nue"].by_channel.get("numu -> nue", 0) == 0


def test_unoscillated_fluxes():
    events = {"true_energy": [0.5, 0.7], "flavour_to": [14, 12], "is_nc": [0, 0]}
    beam = {"baseline_km": 295, "density_g_cm3": 2.6, "flux": {"numu": 10, "nue": 3}}
    sample = {"events": {"arrays": events}, "weight": 1, "oscillation": beam, "data": {"asimov": "nominal"}}
    values = {"sin2_theta12": 0.3, "sin2_theta13": 0.02, "sin2_theta23": 0.5, "dm2_21": 7e-5, "dm2_32": 2.5e-3}
    parameters = {name: {"value": value} for name, value in (values | {"delta_cp": 1}).items()}
    sample["bins"] = {"variable": "true_energy", "edges": [0, 1]}
    found = mach3py.rates(mach3py.load({"parameters": parameters, "samples": {"s": sample}}), oscillated=False)
    assert found["s"].by_channel == pytest.approx({"numu": 10, "nue": 3})


def test_the_prior_predictive_in_closed_form():
    model = counting(None, {"parameters.background.bounds": [0, 2], "parameters.signal.bounds": [0.5, 1.5]})
    signal, background = np.histogram(ENERGY, EDGES, weights=2 * np.exp(-2 * ENERGY))[0], np.full(8, 25)
    variances = {"physics": signal.sum() ** 2 / 12, "detector": 40**2}
    statistic = {"first": lambda data: data["line"][0], "total": "line"}
    found = mach3py.predict(model, throws=3000, statistic=statistic, exposure=0.1)
    _, expected, replicas = found.samples["line"].bins
    np.testing.assert_allclose(expected.mean, signal + background, rtol=0.015)
    np.testing.assert_allclose(expected.sd**2, signal**2 / 12 + 25, rtol=0.08)
    np.testing.assert_allclose(replicas.sd**2, signal**2 / 12 + 25 + signal + background, rtol=0.08)
    total = signal.sum() + 200
    for group, variance in (variances | {"all": sum(variances.values())}).items():
        assert found.budget[group]["line"] == pytest.approx(variance**0.5 / total, rel=0.04)
    future = found.statistics["total"]
    assert future.spread.sd**2 == pytest.approx(0.01 * sum(variances.values()) + 0.1 * total, rel=0.08)
    assert np.isnan(future.p_value)
    assert found.statistics["first"].spread.mean == pytest.approx(0.1 * (signal[0] + 25), rel=0.03)
    part = mach3py.predict(model, throws=1000, only=["detector"], where="signal > 1.2")
    low, high = part.samples["line"].total.expected.bands["1σ"]
    assert ((low + high) / 2, high - low) == pytest.approx((1.35 * signal.sum() + 200, 80), abs=8)
    assert (part.held, part.criteria) == (["signal"], None)


def test_the_posterior_predictive_against_the_chain(tmp_path):
    model = counting({"toy": 2})
    chain = fitted(counting({"toy": 2}, {"sampler.thin": 5}), tmp_path)
    found = mach3py.predict(chain, model, throws=1000)
    spectra = [
        model.predict({"signal": s, "background": b}) for s, b in zip(chain["signal"], chain["background"], strict=True)
    ]
    rates, counts = (np.array([np.r_[x["line"], x["plane"].ravel()] for x in some]) for some in (spectra, [model.data]))
    np.testing.assert_allclose(found.samples["plane"].bins.expected.mean.ravel(), rates.mean(0)[8:])
    np.testing.assert_allclose(
        found.samples["plane"].projections[1].expected.sd, rates[:, 8:].reshape(-1, 2, 3).sum(1).std(0, ddof=1)
    )
    logs = stats.poisson.logpmf(counts, rates)
    waic = -2 * (logsumexp(logs, 0) - np.log(1000) - logs.var(0, ddof=1)).sum()
    deviance = -2 * logs.sum(1)
    assert (found.criteria.waic, found.criteria.dic) == pytest.approx(
        (waic, deviance.mean() + deviance.var(ddof=1) / 2)
    )
    assert found.criteria.dic_parameters == pytest.approx(2, abs=0.6)
    assert found.overall.value == pytest.approx(stats.chi2.sf(found.overall.data_chi2, 14).mean(), abs=0.05)
    above = mach3py.predict(chain, model, throws=500, where="signal > 1", budget=False)
    assert above.samples["line"].total.expected.mean == pytest.approx(
        rates[chain["signal"] > 1, :8].sum(1).mean(), rel=2e-3
    )
    narrow = chain.reweight(priors={"signal": {"gaussian": {"mean": 1.05, "sigma": 0.05}}})
    expected = np.average(rates[:, 0], weights=narrow.weights)
    assert mach3py.predict(narrow, model).samples["line"].bins.expected.mean[0] == pytest.approx(expected, rel=1e-3)
    one_core = counting({"toy": 2}, {"sampler.cores": 1})
    assert to_json(mach3py.predict(chain, one_core, throws=1000)) == to_json(found)


def test_p_values_of_toys_and_of_distorted_data(tmp_path):
    def p_values(k, distortion=1.0):
        model, rng = counting(), np.random.default_rng(k)
        model = model.with_data(
            {"line": rng.poisson(model.data["line"] * distortion), "plane": rng.poisson(model.data["plane"])}
        )
        found = mach3py.predict(fitted(model, tmp_path / str(k)), model, throws=200, budget=False)
        return found.overall.value, found.p_values["line"].value, found.p_values["plane"].value

    overall = np.array([p_values(k)[0] for k in range(10)])
    assert overall.min() > 0.01
    assert stats.kstest(overall, "uniform").pvalue > 0.02
    everything, line, plane = p_values(10, 1 + 0.45 * (-1) ** np.arange(8))
    assert max(everything, line) < 0.01 < plane


def test_a_covariance_gets_one_p_value(tmp_path):
    config = counting_config({"toy": 3}, statistic="covariance")
    config["covariances"] = {
        "c": {"samples": "line", "matrix": 30 + 60 * np.eye(8), "scale": "absolute", "add_data_variance": False}
    }
    model = mach3py.load(config)
    chain = fitted(model, tmp_path)
    found = mach3py.predict(chain, model, throws=1000, budget=False)
    assert stats.kstest(found.p_values["c"].replica_chi2, "chi2", [8]).pvalue > 0.005
    spectra = [
        model.predict({"signal": s, "background": b}) for s, b in zip(chain["signal"], chain["background"], strict=True)
    ]
    normal = stats.multivariate_normal(model.data["line"], 30 + 60 * np.eye(8))
    deviance = np.array(
        [-2 * (normal.logpdf(x["line"]) + stats.poisson.logpmf(model.data["plane"], x["plane"]).sum()) for x in spectra]
    )
    assert found.criteria.dic == pytest.approx(deviance.mean() + deviance.var(ddof=1) / 2)
    assert set(mach3py.scan(model, points=2).scans[0].samples) == {"plane", "c"}


def test_the_commands(command, tmp_path):
    """All write into one folder, and none replaces anything unasked."""
    out, near = tmp_path / "out", ["--sample", "near_fhc"]
    lines = {
        "predicted": ("rates", DEMO, "--project", "q2=0:1:4", "--by", "channel", *near),
        "most from": ("scan", DEMO, "mec_norm=0.5:1.5", "--points", 3, "--at", "res_norm=1.1"),
        "+3": ("vary", DEMO, "nue_norm"),
        "future data": ("predict", DEMO, "--throws", 20, "--where", "dm2_32 < 0", "--statistic", "far_rhc_nue"),
    }
    with ThreadPoolExecutor(2) as pool:
        printed = list(pool.map(lambda line: command(*line, "-o", out).stdout, lines.values()))
    assert all(word in text for word, text in zip(lines, printed, strict=True))
    stems = {"rates", "scan", "vary_nue_norm", "predict_spectra", "predict_p_values", "predict_statistics"}
    assert {path.stem for path in out.glob("*.png")} == stems
    assert json.loads((out / "scan.json").read_text())["scans"][0]["axes"] == {"mec_norm": [0.5, 1, 1.5]}
    assert "--force" in command(*lines["+3"], "-o", out, code=2).stderr
    assert "is not a number" in command("scan", DEMO, "mec_norm=a:b", code=2).stderr


@pytest.mark.parametrize(
    ("study", "options", "message"),
    [
        ("scan", {"parameters": "detectr"}, "did you mean 'detector'"),
        ("scan", {"parameters": {"signal": [-1, 1]}}, "outside its bounds"),
        ("scan", {"joint": True, "points": 4000}, "past the limit"),
        ("vary", {"sigmas": []}, "finite numbers"),
        ("project", {"variables": "enrgy"}, "did you mean 'energy'"),
        ("project", {"by": "flavour"}, "mode, channel"),
        ("predict", {"where": "signal"}, "not a condition"),
        ("predict", {"where": "signal > 5", "throws": 2}, "fewer than 1 in"),
        ("predict", {"statistic": "lines", "throws": 2}, "did you mean 'line'"),
        ("predict", {"exposure": 2, "throws": 2}, "give one"),
    ],
)
def test_bad_input(study, options, message):
    with pytest.raises(UserError, match=message):
        getattr(mach3py, study)(counting(), **options)
