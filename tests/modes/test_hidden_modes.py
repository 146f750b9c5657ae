"""A default fit finds modes that neither the orderings nor the octants point to, and gives each its true share."""

import math

import numpy as np
import pytest
from mode_models import SPLITTING_PEAK, make_flat, make_model, run_fit
from scipy.stats import norm

import mach3py


def compute_fraction_below(density, low, high, cut):
    x = np.linspace(low, high, 400_001)
    return density(x)[x < cut].sum() / density(x).sum()


def two_signs():
    return make_model({"x": {"value": 1, "gaussian": {"mean": 0.3, "sigma": 1}}}, a=("x^2", 1, 0.02))


NEGATIVE = compute_fraction_below(lambda x: norm.pdf(x, 0.3) * norm.pdf(x * x, 1, 0.02), -2, 2, 0)
CASES = {
    "two signs": (two_signs, 0, NEGATIVE),
    "no bounds and no prior": (lambda: make_model({"x": {"value": 1}}, a=("x^2", 1, 0.02)), 0, 0.5),
    "apart in two parameters": (
        lambda: make_model(
            {"x": {"value": 1, "bounds": [-3, 3]}, "y": {"value": 1, "bounds": [-3, 3]}},
            a=("x^2", 1, 0.02), b=("y - x", 0, 0.05),
        ), 0, 0.5,
    ),
    "six in a row": (
        lambda: make_model({"x": make_flat(0, 6 * math.pi, 1)}, a=("sin(x)", 0.5, 0.01)), 2 * math.pi, 1 / 3,
    ),
    "a joint reflection under Gaussian priors": (
        lambda: make_model(
            {name: {"value": 2, "gaussian": {"mean": 0, "sigma": 1}} for name in "xy"},
            a=("x * y", 4, 0.05), b=("x / y", 1, 0.02),
        ), 0, 0.5,
    ),
    "a ring": (
        lambda: make_model({"x": make_flat(-2, 2, 1), "y": make_flat(-2, 2, 0)}, a=("x^2 + y^2", 1, 0.01)), 0.5, 2 / 3,
    ),
    "log-flat with both signs": (
        lambda: make_model({"x": {"value": 1, "abs_bounds": [1e-4, 1e3], "prior": "log_uniform"}}), 0.1, 0.5 + 3 / 14,
    ),
    "the start is in a negligible one": (
        lambda: make_model({"x": {"value": 1, "bounds": [-3, 3]}}, a=("x^2", 1, 0.02), b=("x", -1, 0.2)), 0, 1,
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_each_mode_gets_its_share(case, tmp_path):
    make, cut, expected = CASES[case]
    chain = mach3py.fit(make(), tmp_path / "run", seed=1, chains=2, draws=8000)
    assert np.mean(chain["x"] < cut) == pytest.approx(expected, abs=0.03)


def test_under_a_bias_too(tmp_path):
    chain = mach3py.fit(two_signs(), tmp_path / "run", seed=1, chains=2, draws=8000, tail="abs(x)")
    assert np.average(chain["x"] < 0, weights=chain.weights) == pytest.approx(NEGATIVE, abs=0.03)
    of_run, of_model = (mach3py.evidence(source, seed=1).log_evidence for source in (tmp_path / "run", two_signs()))
    assert of_run == pytest.approx(of_model, abs=0.05)  # a bias is no part of the model


def test_a_resumed_run_keeps_them(tmp_path):
    whole = mach3py.fit(two_signs(), tmp_path / "whole", seed=1, chains=1, draws=600)
    mach3py.fit(two_signs(), tmp_path / "parts", seed=1, chains=1, draws=200)
    assert (mach3py.fit(two_signs(), tmp_path / "parts", seed=1, chains=1, draws=600)["x"] == whole["x"]).all()
    assert whole.probability("x < 0").value == pytest.approx(NEGATIVE, abs=0.1)


def test_chains_mix_over_128_modes(tmp_path):
    terms = {f"m{i}": (f"x_{i}^2", 1, 0.05) for i in range(7)}
    chain = run_fit(make_model({"x": make_flat(-2, 2, 1, size=7)}, **terms), tmp_path)
    assert chain.convergence.converged
    assert len(mach3py.diagnose(chain)["modes"]) == 128
    assert chain.probability("x_0 * x_3 * x_6 > 0").value == pytest.approx(0.5, abs=0.06)


def test_isolated_modes_past_the_limit_are_refused_unless_no_search_is_asked_for(tmp_path):
    parameters, comb = {"x": make_flat(0, 1e5, 1)}, ("sin(x)", 0.5, 0.02)
    with pytest.raises(mach3py.UserError, match=r"more than 1024 isolated modes.*sampler\.jumps: none"):
        run_fit(make_model(parameters, comb=comb), tmp_path)
    assert len(run_fit(make_model(parameters, {"sampler": {"jumps": "none"}}, comb=comb), tmp_path, draws=10)) == 40


@pytest.mark.parametrize("prior", ["log_uniform", {"flat_in": "log10(x)"}, {"density": "3 / x"}])
def test_log_flat_parameter_moves_in_its_logarithm(prior, tmp_path):
    chain = run_fit(
        make_model({"x": make_flat(1e-4, 1e3, 1, prior=prior)}, a=("log(x)", -2, 0.7)), tmp_path, draws=1000
    )
    assert 0 < chain.stored.header["coordinates"]["knees"][0] < 1e-5
    assert chain.mean("log(x)").value == pytest.approx(-2, abs=0.06)
    assert chain.sd("log(x)").value == pytest.approx(0.7, abs=0.06)


def test_derived_ordering_and_octant_are_partitions(tmp_path):
    derived = {"dm2_32": "-splitting / 1000", "sin2_theta23": "sin(angle)^2"}
    model = make_model(
        {"splitting": make_flat(-3, 3, 2.4), "angle": make_flat(0.5, 1.1, 0.6)},
        {"derived": derived},
        ordering=f"{SPLITTING_PEAK} - where(dm2_32 > 0, 0, 40)",
        octant="-0.5 * ((abs(sin2_theta23 - 0.5) - 0.1) / 0.005)^2 - where(sin2_theta23 > 0.5, 0, 1)",
    )
    rises = {(fit.region["ordering"], fit.region["octant"]): fit.delta_chi2 for fit in mach3py.optimize(model).fits}
    expected = {("normal", "upper"): 0, ("normal", "lower"): 2, ("inverted", "upper"): 80, ("inverted", "lower"): 82}
    assert rises == pytest.approx(expected, abs=0.01)
    assert math.log(run_fit(model, tmp_path).probability("dm2_32 < 0").value) == pytest.approx(-40, abs=0.3)


def test_a_model_need_not_be_defined_where_only_the_search_goes(tmp_path):
    fit = make_model({"x": {"value": 4, "bounds": [-9, 9]}}, a=("sqrt(x)", 2, 0.01))
    assert mach3py.fit(fit, tmp_path, seed=1, chains=1, draws=500).mean("x").value == pytest.approx(4, abs=0.02)
