"""The worked example on θ13 and CP violation: every reference value, and every trap."""

import csv
import math
from functools import cache

import numpy as np
import pytest
from scipy.stats import norm

import mach3py
from mach3py import UserError
from mach3py.files import shipped

REACTORS, CP = shipped("configs/methods/evidence.yaml"), shipped("configs/methods/evidence-cp.yaml")
FLAT_IN = {"A": "theta13", "B": "sin(theta13)^2", "C": "sin(theta13)", "D": "cos(theta13)^4", "E": "sin(2*theta13)^2"}
KEPT = {"DC": "double_chooz", "DB": "daya_bay", "RENO": "reno", "DB52": "daya_bay"}


def model(data, prior, low=False, **more):
    changes = {"parameters.theta13.prior": {"flat_in": FLAT_IN[prior]}}
    changes |= {f"measurements.{name}": None for name in KEPT.values() if KEPT.get(data, name) != name}
    changes |= {"measurements.daya_bay.gaussian.sigma": 0.092 / 5.2} if data == "DB52" else {}
    changes |= {"measurements.first_octant": {"log_likelihood": "log(theta13 < pi/4)"}} if low else {}
    return mach3py.load(REACTORS, changes | more)


def log_b(model):
    return -mach3py.compare(model, test="theta13").null.log_bayes_factor.value


@pytest.fixture(scope="module")
def check(reference):
    with (reference / "reference/methods/evidence-reference.csv").open() as file:
        table = {row["quantity"]: (float(row["value"]), float(row["tolerance"])) for row in csv.DictReader(file)}

    def check(quantity, found):
        assert abs(float(found) - table[quantity][0]) <= table[quantity][1], quantity

    return check


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    @cache
    def fitted(data, prior, ess=5000):
        chosen = mach3py.load(CP) if data == "cp" else model(data, prior)
        return mach3py.fit(chosen, tmp_path_factory.mktemp("run"), target_ess=ess)

    return fitted


@pytest.mark.parametrize("data", ["DC", "DB", "RENO", "ALL", "DB52"])
def test_bayes_factors_and_significances(check, data):
    for prior in FLAT_IN:
        check(f"{data}.full.lnB.{prior}", log_b(model(data, prior)))
        check(f"{data}.low.lnB.{prior}", log_b(model(data, prior, low=True)))
    flat = model(data, "A")
    best = max(flat.log_likelihood({"theta13": theta}) for theta in np.linspace(0.14, 0.18, 200))
    check(f"{data}.sqrtQ2", math.sqrt(2 * (best - flat.log_likelihood({"theta13": 0.0}))))


@pytest.mark.parametrize("prior", FLAT_IN)
def test_posteriors_from_a_chain_that_visits_both_modes(check, fitted, prior):
    chain = fitted("DC", prior)
    check(f"DC.full.{prior}.x.mean", chain.mean("x"))
    check(f"DC.full.{prior}.x.sd", chain.sd("x"))
    check(f"DC.full.{prior}.x.q95", chain.marginal("x").quantile(0.95))
    if prior == "C":
        check("DC.full.C.P_mirror", chain.probability("theta13 > pi/4"))


def test_all_reactors_together(check, fitted):
    check("ALL.full.E.x.mean", fitted("ALL", "E").mean("x"))
    check("ALL.full.E.x.sd", fitted("ALL", "E").sd("x"))


def test_lindleys_paradox_and_the_averaged_posterior(check):
    half = mach3py.compare(model("DC", "E"), test="theta13")
    check("DC.full.E.P_H0_prior_half", half.null.probability)
    check("DC.full.E.model_averaged_mean_x", half.average("x").mean)
    check("DC.full.E.P_H0_prior_half", half.averaged.probability("x == 0"))
    third = mach3py.compare(model("DC", "E"), test="theta13", prior_odds=[1, 2])
    check("DC.full.E.P_H0_prior_third", third.null.probability)


def test_cp_violation(check, fitted):
    nulls = ["theta13=0", "delta_cp=0", "delta_cp=pi"]
    found = mach3py.compare(CP, nulls=nulls, prior_odds=[2, 1, 1, 2])
    labels = list(found.evidences)
    check("cp.lnZ3_over_Z0", found.log_bayes_factor(labels[3], labels[0]))
    for k in 1, 2:
        check(f"cp.lnZ{k}_over_Z3", found.log_bayes_factor(labels[k], labels[3]))
    for k in 1, 2, 3:
        check(f"cp.P_H{k}", found.probability(labels[k]))
    chain = fitted("cp", "E")
    check("cp.H3.P_sin_delta_negative", chain.probability("sin(delta_cp) < 0"))
    check("cp.H3.circular_mean_delta", chain.mean("delta_cp"))
    ((start, end),) = chain.interval("delta_cp", "1sigma")
    check("cp.H3.hpd68.start", start)
    check("cp.H3.hpd68.end", end)


def test_trap_no_draws_at_the_null(fitted):
    with pytest.raises(UserError, match="too few for a Savage-Dickey ratio"):
        mach3py.savage_dickey(fitted("DB", "E"), "x", 0)


@pytest.mark.parametrize("variable", ["x", "theta13"])
def test_trap_a_prior_that_vanishes_at_a_null_on_the_boundary(fitted, variable):
    found = mach3py.savage_dickey(fitted("DC", "E", 50_000), variable, 0)
    assert found.log_bayes_factor == pytest.approx(0.674, abs=min(0.25, 4 * found.error))


@pytest.mark.parametrize(("prior", "missed"), [("A", 0.693), ("B", 0.693), ("C", 0.142), ("D", 0.024), ("E", 0.693)])
def test_trap_two_modes(prior, missed):
    full, low = (mach3py.evidence(model("DB", prior, low), error=0.003) for low in (False, True))
    assert (full.modes, low.modes) == (2, 1)
    assert full.log_evidence - low.log_evidence == pytest.approx(missed, abs=0.015)


def test_trap_a_bound_renormalises_the_prior_and_none_at_all_is_refused():
    found = [log_b(model("DB", prior, **{"parameters.theta13.bounds": [0, "pi/4"]})) for prior in FLAT_IN]
    assert found == pytest.approx([12.00, 11.25, 12.09, 11.51, 11.89], abs=0.04)
    with pytest.raises(UserError, match="improper"):
        mach3py.evidence(mach3py.load(REACTORS, {"parameters.theta13": {"value": 0.15}}))


def test_trap_jacobians():
    """Flat in x, whether x is the parameter or a function of it; and other priors are integrated, not reweighted."""
    measurement = {"of": "x", "gaussian": {"mean": 0.086, "sigma": (sigma := math.hypot(0.041, 0.03))}}
    in_x = {"parameters": {"x": {"value": 0.1, "bounds": [0, 1]}}, "measurements": {"double_chooz": measurement}}
    found = mach3py.compare({"x": in_x, "theta": model("DC", "E")})
    for row in found.rows.values():
        assert row.log_evidence == pytest.approx(norm.logcdf(0.086 / sigma), abs=4 * row.error)
    other = mach3py.compare(model("DC", "E"), test="theta13", alternatives={"A": ["parameters.theta13.prior=flat"]})
    assert other.alternatives["A"].null.log_bayes_factor.value == pytest.approx(0.383, abs=0.03)


def test_trap_plus_and_minus_pi_are_one_point(fitted):
    chain = fitted("cp", "E")
    plus, minus, zero = (mach3py.savage_dickey(chain, "delta_cp", value) for value in (math.pi, -math.pi, 0))
    assert plus.log_bayes_factor == pytest.approx(minus.log_bayes_factor) == pytest.approx(1.056, abs=0.15)
    assert zero.log_bayes_factor == pytest.approx(-1.473, abs=0.55)


def test_trap_shared_priors_and_constants():
    found = mach3py.compare(CP, test="cp")
    assert found.priors == {"delta_cp = 0": 0.25, "delta_cp = pi": 0.25, "free": 0.5}
    assert found.null.log_bayes_factor.value == pytest.approx(math.log((0.2293 + 2.8737) / 2), abs=0.04)
    at_zero = mach3py.compare(CP, test="theta13").null  # δ is still free there, and changes nothing
    assert at_zero.log_evidence == pytest.approx(mach3py.load(CP).log_likelihood({"theta13": 0.0}), abs=0.03)
