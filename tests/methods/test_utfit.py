"""The unitarity-triangle example: every reference value, and every trap."""

import math

import numpy as np
import pytest
from examples import agree, example, figures

import mach3py
from mach3py import UserError

SHOWN = "rho", "eta", "sin2beta", "gamma_deg"
BK = {"mean": 0.87, "sigma": 0.06, "half_width": 0.13}


@pytest.fixture(scope="module")
def bayes(fit):
    return fit(example("utfit"))


def test_the_posterior(reference, bayes):
    found = {key: x for name in (*SHOWN, "dms") for key, x in figures(bayes, "bayes", name).items()}
    agree(reference, "utfit", "bayes.", found)


@pytest.mark.slow
def test_plateau_inputs_and_the_prediction_of_sin2beta(reference, fit):
    chain = fit(example("utfit-rfit"))
    found = {key: x for name in SHOWN for key, x in figures(chain, "plateau", name).items()}
    found |= figures(fit(example("utfit", {"measurements.sin2beta": None})), "indirect", "sin2beta")
    agree(reference, "utfit", ("plateau.", "indirect."), found)


@pytest.mark.parametrize("name", ["rho", *(pytest.param(name, marks=pytest.mark.slow) for name in SHOWN[1:])])
def test_rfit_profiles_over_plateaus_and_kinks(reference, bayes, name):
    ((low, high),) = bayes.interval(name, 0.95, "central")
    grid = np.linspace(1.4 * low - 0.4 * high, 1.5 * high - 0.5 * low, 25)
    profile = mach3py.profile(example("utfit-rfit"), {name: grid}, levels=[0.95])
    (((first, last),),) = profile.intervals.values()
    found = {f"rfit.{name}.lo95": first, f"rfit.{name}.hi95": last, f"ratio95.{name}": (last - first) / (high - low)}
    agree(reference, "utfit", tuple(found), found)
    assert not profile.failures


def test_the_formulas(reference):
    tracker = example("utfit").parameters
    found = {f"point.{name}": tracker.value(tracker.meaning(name), tracker.vector()) for name in tracker.stored}
    agree(reference, "utfit", "point.", found)


def test_trap_the_density_is_a_convolution_with_a_half_width_and_has_a_far_tail(reference, fit):
    parameters = {"BK": {"value": 0.87, "bounds": [0, 3]}}
    model = mach3py.load({"parameters": parameters, "measurements": {"BK": {"of": "BK", "gaussian_flat": BK}}})
    chain = fit(model, target_ess=5000, seed=1)
    found = {key.replace(".BK.", "."): x for key, x in figures(chain, "BK_alone", "BK").items()}
    found |= {f"BK_alone.pdf_at_{x}": math.exp(model.log_likelihood({"BK": float(x)})) for x in ("0.87", "1.10")}
    agree(reference, "utfit", "BK_alone.", found | {"BK_alone.logpdf_at_1.60": model.log_likelihood({"BK": 1.6})})


@pytest.mark.slow
def test_trap_a_limit_is_a_likelihood_and_no_cut(fit, bayes):
    without = fit(example("utfit", {"measurements.dms": None}))
    assert without.sd("rho").value == pytest.approx(0.063, abs=0.003)
    assert without.where("dms > 14.5").mean("rho").value == pytest.approx(0.2105, abs=0.004)
    assert (bayes["dms"] < 14.5).any()


def test_trap_a_likelihood_ratio_holds_beyond_its_table_and_is_no_prior():
    table = example("utfit").config.measurements["dms"].table.model_dump(exclude_none=True)
    alone = mach3py.load({"parameters": {"x": {"value": 17}}, "measurements": {"R": {"of": "x", "table": table}}})
    assert alone.log_likelihood({"x": 1e4}) == alone.log_likelihood({"x": 100}) == pytest.approx(0, abs=0.02)
    with pytest.raises(UserError, match="improper"):
        mach3py.evidence({"parameters": {"x": {"value": 17, "bounds": [0, math.inf], "prior": {"table": table}}}})


def test_trap_a_derived_quantity_takes_no_jacobian_and_is_computed_draw_by_draw(bayes):
    rho, eta, at = bayes["rho"], bayes["eta"], {"rho": 0.3, "eta": 0.2}
    np.testing.assert_allclose(bayes["gamma_deg"], np.degrees(np.arctan2(eta, rho)))
    pull = (math.sin(2 * math.atan2(0.2, 0.7)) - 0.762) / 0.064
    term = example("utfit").log_likelihood(at) - example("utfit", {"measurements.sin2beta": None}).log_likelihood(at)
    assert term == pytest.approx(-(pull**2) / 2 - math.log(0.064 * math.sqrt(2 * math.pi)))


def test_trap_a_plateau_has_no_hessian_error():
    flat = {"of": "BK", "plateau": BK}
    model = mach3py.load({"parameters": {"BK": {"value": 0.87, "bounds": [0, 3]}}, "measurements": {"BK": flat}})
    best = mach3py.optimize(model).best
    assert math.isnan(best.errors["BK"]) and "BK" in best.caveats
    assert mach3py.optimize(example("utfit-rfit"), only=["rho", "eta"]).best.caveats.keys() & {"rho", "eta"}
