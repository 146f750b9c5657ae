"""Comparisons, Savage-Dickey ratios, and their commands."""

import json
import math

import numpy as np
import pytest
import yaml
from scipy.special import i0
from scipy.stats import norm, truncnorm

import mach3py
from mach3py import Chain, UserError
from mach3py.files import shipped
from mach3py.plots.comparison import comparison_figure
from mach3py.results.odds import strength
from mach3py.workflows.examples import write_example


def gaussian(sigma=2.0, measured=1.5):
    return {
        "parameters": {"x": {"gaussian": {"mean": 0, "sigma": sigma}}},
        "measurements": {"m": {"of": "x", "gaussian": {"mean": measured, "sigma": 1}}},
    }


def log_z(sigma):
    return norm.logpdf(1.5, 0, math.hypot(sigma, 1))


def test_probabilities_and_the_averaged_mean():
    found = mach3py.compare({"narrow": gaussian(0.5), "wide": gaussian(5)}, prior_odds=[1, 3], seed=1)
    shares = np.array([1, 3]) * np.exp([log_z(0.5), log_z(5)])
    shares /= shares.sum()
    factor, chance, mean = found.log_bayes_factor("narrow", "wide"), found.probability("wide"), found.average("x").mean
    assert factor.value == pytest.approx(log_z(0.5) - log_z(5), abs=4 * factor.error)
    assert chance.value == pytest.approx(shares[1], abs=4 * chance.error)
    assert chance.error == pytest.approx(shares[0] * shares[1] * factor.error, rel=0.02)
    assert mean.value == pytest.approx(shares @ [1.5 * 0.25 / 1.25, 1.5 * 25 / 26], abs=4 * mean.error)


def test_the_jeffreys_scale():
    assert [strength(x) for x in (0.99, -1, 2.5, -4.9, 5)] == ["inconclusive", "weak", "moderate", "moderate", "strong"]


def test_a_null_outside_the_bounds_and_a_wider_prior():
    config = gaussian()
    config["parameters"]["x"] = {"value": 2, "bounds": [1, 11]}
    found = mach3py.compare(config, nulls=["x=0"], alternatives={"wide": {"parameters.x.bounds": [1, 101]}}, seed=1)
    expected = norm.logpdf(1.5) - math.log(norm.cdf(0.5) / 10)
    assert found.null.log_bayes_factor.value == pytest.approx(expected, abs=0.04)
    assert found.alternatives["wide"].null.log_bayes_factor.value == pytest.approx(expected + math.log(10), abs=0.04)
    assert [text.get_text() for text in comparison_figure(found).axes[0].get_yticklabels()] == ["x = 0", "free"]


def test_cp_conservation_in_each_ordering():
    parameters = {"dm2_32": {"value": 2.5e-3, "abs_bounds": [2e-3, 3e-3]}}
    parameters["phase"] = {"value": 1, "periodic": ["-pi", "pi"], "role": "delta_cp"}
    term = {"log_likelihood": "(dm2_32 > 0) * 2 * cos(phase) + (dm2_32 < 0) * 3 * sin(phase)"}
    found = mach3py.compare({"parameters": parameters, "measurements": {"m": term}}, test="cp", seed=1)
    normal, inverted = ([row.log_bayes_factor.value for row in case.rows.values()] for case in found.orderings.values())
    assert normal == pytest.approx([2 - math.log(i0(2)), -2 - math.log(i0(2)), 0], abs=0.04)
    assert inverted == pytest.approx([-math.log(i0(3))] * 2 + [0], abs=0.04)
    assert found.null.log_bayes_factor.value == pytest.approx(math.log((math.cosh(2) + 1) / (i0(2) + i0(3))), abs=0.04)


def counting(**sample):
    events = {"arrays": {"e": np.array([0.5, 1.5])}}
    own = {"events": events, "weight": 10, "bins": {"variable": "e", "edges": [0, 1, 2]}, "oscillation": "none"}
    return {
        "parameters": {"n": {"value": 1, "bounds": [0, 3]}},
        "samples": {"s": own | {"data": {"asimov": "nominal"}} | sample},
        "systematics": [{"norm": "n"}],
    }


def test_another_prior_leaves_asimov_data_alone():
    moved = {"moved": {"parameters.n": {"value": 2, "bounds": [0, 6]}}}
    found = mach3py.compare(counting(), nulls=["n=1"], alternatives=moved, seed=1)
    assert found.alternatives["moved"].null.log_evidence == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([gaussian(), gaussian(measured=1.4)], {}, r"different data \(m\)"),
        ([counting(), counting(data=[10, 11])], {}, r"different data \(s\)"),
        ([counting(), counting(statistic="pearson")], {}, "different statistics"),
        ([gaussian()], {}, "give several models"),
        ([gaussian(), gaussian(3)], {"prior_odds": [1, 0]}, "give a positive number for each"),
        ([gaussian()], {"test": "cp"}, "no parameter has the name or role delta_cp"),
        ([gaussian()], {"nulls": ["y=0"]}, "unknown parameter 'y'"),
        ([gaussian()], {"nulls": ["x=one"]}, "not a finite number"),
        ([gaussian()], {"nulls": ["x=0"], "alternatives": {"a": ["measurements.m.of=2*x"]}}, "not a change of prior"),
        ([{"parameters": {"x": {"value": 0, "bounds": [0, 1], "blind": True}}}], {"nulls": ["x=0"]}, "blind"),
    ],
)
def test_what_is_refused(models, options, message):
    with pytest.raises(UserError, match=message):
        mach3py.compare(models, **options)


def test_blind_parameters_stay_out_of_the_averaged_posterior():
    config = gaussian()
    config["parameters"]["secret"] = {"value": 0.5, "bounds": [0, 1], "blind": True}
    with pytest.raises(UserError, match="blind"):
        mach3py.compare(config, nulls=["x=0"], seed=1).average("secret")


def test_savage_dickey_at_a_boundary_has_an_honest_error():
    rng, truth = np.random.default_rng(1), norm.logpdf(1) - math.log(norm.cdf(1) / 20)
    draws = ({"x": truncnorm.rvs(-1, 19, 1, size=3000, random_state=rng)} for _ in range(25))
    found = [
        mach3py.savage_dickey(Chain.from_draws(x, parameters={"x": {"lower": 0, "upper": 20}}), "x", 0) for x in draws
    ]
    assert 0.6 < np.sqrt(np.mean([((each.log_bayes_factor - truth) / each.error) ** 2 for each in found])) < 1.4


def test_savage_dickey_in_the_dip_between_two_modes():
    rng = np.random.default_rng(1)
    x = rng.normal(rng.choice([-1.8, 1.8], 20_000))
    chain = Chain.from_draws({"x": x}, parameters={"x": {"mean": 0.5, "sigma": 3}})
    found = mach3py.savage_dickey(chain, "x", 0)
    assert found.log_bayes_factor == pytest.approx(norm.logpdf(1.8) - norm.logpdf(0, 0.5, 3), abs=4 * found.error)
    assert found.error < 0.06


@pytest.mark.parametrize(
    ("expression", "value", "message"),
    [("x", -1, "does not reach"), ("y", 0.5, "improper"), ("x * y", 0, "one free parameter"), ("x", 9, "too few")],
)
def test_what_savage_dickey_refuses(expression, value, message):
    x, y = np.random.default_rng(1).random((2, 1000))
    with pytest.raises(UserError, match=message):
        mach3py.savage_dickey(
            Chain.from_draws({"x": x, "y": y}, None, {"x": {"lower": 0, "upper": 10}}), expression, value
        )


def test_the_commands(command, tmp_path):
    (config := tmp_path / "fit.yaml").write_text(yaml.safe_dump(gaussian()))
    chain = mach3py.fit(config, run := tmp_path / "run", seed=1, target_ess=2000)
    found = json.loads(command("evidence", run, "--json").stdout)
    assert found["log_evidence"] == pytest.approx(log_z(2), abs=4 * found["error"])

    truth, plot = log_z(0) - log_z(2), tmp_path / "odds.png"
    found = json.loads(command("compare", run, "--null", "x=0", "--average", "x", "--plot", plot, "--json").stdout)
    assert found["null"]["log_bayes_factor"]["value"] == pytest.approx(truth, abs=0.04)
    assert found["averages"]["x"]["mean"]["value"] == pytest.approx(1.2 / (1 + math.exp(truth)), abs=0.03)
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert "exists" in command("compare", run, "--null", "x=0", "--plot", plot, code=2).stderr
    found = json.loads(command("savage-dickey", run, "x=0", "--json").stdout)
    assert found["log_bayes_factor"] == pytest.approx(truth, abs=4 * found["error"])
    with pytest.raises(UserError, match="weights or conditions"):
        mach3py.evidence(chain.where("x > 0"))


@pytest.mark.parametrize("config", sorted(shipped("configs/methods").glob("*.yaml")), ids=lambda path: path.stem)
def test_init_writes_all_that_a_method_example_needs(config, tmp_path):
    assert mach3py.load(write_example(tmp_path, config.stem)).identity.model == mach3py.load(config).identity.model


@pytest.mark.slow
def test_the_demos_ordering_bayes_factor_agrees_with_its_chain(tmp_path):
    chain = mach3py.fit(shipped("configs/t2k_like.yaml"), tmp_path, target_ess=1000)
    counted, integrated = chain.bayes_factor("dm2_32 > 0"), mach3py.evidence(tmp_path, error=0.1).log_bayes_factor
    error = math.hypot(counted.error / counted.value, integrated.error)
    assert integrated.error <= 0.1 * math.sqrt(2)
    assert integrated.value == pytest.approx(math.log(counted.value), abs=3 * error)


@pytest.mark.parametrize("bound", [0, 1])
def test_savage_dickey_is_unbiased_at_a_cusp(bound):
    """The likelihood is a Gaussian in the square root of the distance from the bound."""
    edges = np.linspace(0, 1, 20_001)
    likelihood = np.exp(-0.5 * ((np.sqrt(edges) - 0.1) / 0.08) ** 2)
    cumulative = np.append(0, np.cumsum(likelihood[1:] + likelihood[:-1])) / 40_000
    uniform = np.random.default_rng(1).random((25, 2000))
    chains = (
        Chain.from_draws({"x": abs(bound - distances)}, parameters={"x": {"lower": 0, "upper": 1}})
        for distances in np.interp(uniform, cumulative / cumulative[-1], edges)
    )
    values, errors = np.transpose([mach3py.savage_dickey(chain, "x", bound)[:2] for chain in chains])
    assert values.mean() == pytest.approx(np.log(likelihood[0] / cumulative[-1]), abs=0.12)
    assert values.std() / errors.mean() == pytest.approx(1, abs=0.45)
