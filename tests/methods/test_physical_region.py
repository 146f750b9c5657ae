"""The radiochemical and tritium examples: every reference value, and every trap."""

import math
from functools import cache

import numpy as np
import pytest
from examples import agree, example, figures, table
from scipy import stats

import mach3py
from mach3py.config.plugins import plugin_module

DECAY = math.log(2) / 11.43


def one_run(run):
    others = {f"parameters.b_{k}": None for k in range(2, 8)}
    keys = {"unbinned.decays.select": f"run == {run}", "unbinned.decays.per_run": None, "derived.b": "b_1"}
    return example("radiochemical", others | keys)


@pytest.fixture(scope="module")
def alone(fit):
    return cache(lambda run: fit(one_run(run)))


@pytest.fixture(scope="module")
def joint(fit):
    return fit(example("radiochemical"))


@pytest.fixture(scope="module")
def tritium(fit):
    return fit(example("tritium"))


@pytest.mark.slow
def test_each_run_alone_and_the_trap_of_averaging_them(reference, alone):
    found = {key: x for run in range(1, 9) for key, x in figures(alone(run), f"run{run}", "a").items()}
    agree(reference, "physical-region", tuple(f"run{run}.a." for run in range(1, 9)), found)
    assert np.mean([found[f"run{run}.a.mean"] for run in range(1, 8)]) == pytest.approx(0.357, abs=0.005)


def test_the_runs_together(reference, joint):
    model = example("radiochemical")
    found = {key.replace("b_", "b"): x for n in ("a", "b_1", "b_2") for key, x in figures(joint, "joint", n).items()}
    found["joint.lnB_signal_vs_none"] = -mach3py.compare(model, nulls="a=0", error=0.025).null.log_bayes_factor.value
    found["joint.a_mle"] = mach3py.optimize(model, only=["a"]).best.values["a"]
    found["joint.lnL_at_a0.3_b0.05"] = model.log_likelihood({"a": 0.3})
    agree(reference, "physical-region", "joint.", found)


def test_late_events_by_simulation(reference, alone):
    found = {}
    for run, late, total in (1, 7, 18), (8, 15, 17):
        assert np.sum((t := one_run(run).events["decays"]["t_day"]) > 90) == late and len(t) == total
        future = mach3py.predict(
            alone(run), statistic=lambda data: np.sum(data["decays"]["t_day"] > 90), size=total, throws=3000
        )
        found[f"run{run}.ppp_late"] = np.mean(future.statistics["statistic"].values >= late)
    agree(reference, "physical-region", tuple(found), found)


def test_a_background_that_is_not_constant_is_found_out(reference, alone):
    model, windows = one_run(8), table("radiochemical-windows")
    starts, ends = windows[windows[:, 0] == 8, 1:].T

    def test(events):
        shares = (events["t_day"][:, None].clip(starts, ends) - starts).sum(1) / (ends - starts).sum()
        return stats.kstest(shares, "uniform")

    observed = test(model.events["decays"])
    found = {"run8.ks_D_at_a0": observed.statistic, "run8.ks_p_at_a0": observed.pvalue}
    agree(reference, "physical-region", "run8.ks", found)
    assert test(model.simulate({"a": 0}, np.random.default_rng(1), 20_000)["decays"]).pvalue > 0.01
    bad, good = (mach3py.predict(alone(run), throws=500).p_values[f"decays/{run}"].value for run in (8, 1))
    assert bad < 0.05 and 0.1 < good < 0.9


def test_trap_dead_time_is_not_live_and_an_empty_run_counts():
    model, at = example("radiochemical"), {"a": 0.4, "b_7": 0.1}
    events, windows, total = table("radiochemical-events"), table("radiochemical-windows"), 0
    assert 7 not in events[:, 0] and len(windows) > 8
    for run in range(1, 8):
        b, t, (start, end) = (
            at.get(f"b_{run}", 0.05),
            events[events[:, 0] == run, 1],
            windows[windows[:, 0] == run, 1:].T,
        )
        live = 0.4 * (np.exp(-DECAY * start) - np.exp(-DECAY * end)) / DECAY + b * (end - start)
        total += np.log(0.4 * np.exp(-DECAY * t) + b).sum() - live.sum()
    assert model.log_likelihood(at) == pytest.approx(total, abs=1e-5)


@pytest.mark.parametrize("sampler", ["hamiltonian", "metropolis"])
def test_trap_no_draws_pile_up_at_the_boundary(fit, sampler):
    """Without events the posterior is an exponential, which peaks at a = 0."""
    windows = table("radiochemical-windows")
    scale = DECAY / (np.exp(-DECAY * windows[windows[:, 0] == 7, 1:]) @ [1, -1]).sum()
    chain = fit(one_run(7), sampler=sampler, target_ess=3000)
    assert chain["a"].min() > 0
    for edge in 0.05, 0.5:
        share = chain.probability(f"a < {edge * scale}")
        assert abs(share.value - stats.expon.cdf(edge)) < 4 * share.error


def test_tritium(reference, fit, tritium):
    model = example("tritium")
    found = {key: x for name in tritium.names for key, x in figures(tritium, "tritium.flat_m2", name).items()}
    flat_in_m = fit(example("tritium", {"parameters.m2.prior": {"flat_in": "m"}}))
    found |= figures(flat_in_m, "tritium.flat_m", "m")
    best, counts = mach3py.optimize(model).best, model.data["spectrum"]
    found |= {f"tritium.mle.{key}": x for key, x in (best.values | {"deviance": best.chi2}).items()}
    found["tritium.flat_m2.ppp_deviance"] = mach3py.predict(tritium, throws=5000).overall.value
    saturated = stats.poisson.logpmf(counts, counts).sum()
    found["tritium.lnL_at_test_point"] = model.log_likelihood({"m2": 4, "dE0": 0.3, "A": 2, "b": 10}) + saturated
    agree(reference, "physical-region", "tritium.", found)
    limit = mach3py.summarize(flat_in_m, "m", levels=[0.9], kind="upper")["parameters"]["m"]
    assert limit["prior"] == "m2: flat in m on [0, 100]"


def test_trap_a_limit_is_one_sided_and_is_printed_with_its_prior(command, tritium):
    printed = command("summarize", tritium.stored.path, "-p", "m", "--kind", "upper", "--level", "90%").stdout
    limit = tritium.interval("m", 0.9, "upper")
    assert limit[0] == pytest.approx((0, np.quantile(tritium["m"], 0.9)), abs=0.005)
    assert str(limit) in printed and "m2: flat on [0, 100]" in printed


def test_trap_a_best_fit_on_the_boundary_has_no_hessian_error():
    for model, name in (example("tritium"), "m2"), (one_run(3), "a"):
        best = mach3py.optimize(model).best
        assert best.values[name] == 0 and math.isnan(best.errors[name]) and "bound" in best.caveats[name]


def test_trap_bins_are_integrals_with_no_mirror_spectrum():
    low, high, _ = table("tritium-spectrum").T
    energies = np.linspace(low, high, 20_001)
    left = (0.3 - energies).clip(0)
    expected = np.trapezoid(2 * left * np.sqrt((left**2 - 4).clip(0)) + 10, energies, axis=0)
    found = example("tritium").predict({"m2": 4, "dE0": 0.3})["spectrum"]
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert (found[low >= 0] == 20).all()


SPY = """
seen = []

def spy(m2):
    seen.append(m2)
    return 0.0 * m2
"""


@pytest.mark.parametrize("sampler", ["hamiltonian", "metropolis"])
def test_trap_the_model_is_never_evaluated_outside_the_region(fit, tmp_path, sampler):
    """Not by warm-up, numerical derivatives, best fits, profiles, scans, evidences or predictions."""
    (plugin := tmp_path / f"spy_{sampler}.py").write_text(SPY)
    model = example("tritium", {"measurements.spy": {"function": f"{plugin}:spy"}})
    chain = fit(model, sampler=sampler, draws=200, chains=2)
    if sampler == "hamiltonian":
        mach3py.optimize(model)
        mach3py.profile(model, ["dE0"], points=5)
        mach3py.scan(model, points=5)
        mach3py.vary(model)
        mach3py.evidence(model, error=0.1)
        mach3py.predict(chain, model, throws=50)
    seen = plugin_module(str(plugin)).seen
    assert len(seen) > 400 and min(seen) >= 0
