import numpy as np
import pytest
from arviz_stats.base import array_stats

from mach3py import Chain, diagnose, summarize
from mach3py.results.convergence import ess, mixing


@pytest.mark.parametrize(
    ("shape", "rho", "tolerance"),
    [((4, 1000), 0, 1e-6), ((4, 1001), 0.9, 1e-6), ((2, 500), -0.5, 1e-6), ((2, 400_000), 0.9, 0.05)],
)
@pytest.mark.parametrize("form", [np.exp, lambda x: x.round(1)])
def test_ess_and_r_hat_match_arviz(sticky, shape, rho, tolerance, form):
    draws = form(sticky(shape, rho) + 0.1 * np.arange(shape[0])[:, None] * (shape[1] < 2000))
    found = mixing(draws * 1e-9)
    assert found.bulk == pytest.approx(array_stats.ess(draws, method="bulk"), rel=tolerance)
    assert found.tail == pytest.approx(
        array_stats.ess(draws, method="tail", prob=(0.05, 0.95)), rel=max(tolerance, 0.02)
    )
    assert found.squared == pytest.approx(array_stats.ess(draws, method="sd"), rel=max(tolerance, 0.002))
    assert found.r_hat == pytest.approx(array_stats.rhat(draws), abs=1e-4)


def test_sign_flips_do_not_fool_the_ess(sticky):
    draws = abs(sticky((4, 2000), 0.99)) * (-1) ** np.arange(2000)
    assert mixing(draws).bulk > 8000 > 200 > ess(draws)


def test_a_good_chain(sticky):
    found = diagnose(Chain.from_draws({"x": sticky((4, 20_000), 0.8)}))
    assert (found["verdict"], found["suggested_burn_in"]) == ("converged", 0)
    assert found["quantities"]["x"]["autocorrelation_time"] == pytest.approx(1.8 / 0.2, rel=0.1)
    assert found["quantities"]["x"]["autocorrelation"] == pytest.approx({1: 0.8, 10: 0.8**10, 100: 0}, abs=0.02)


def test_a_slow_start_is_found(sticky):
    chain = Chain.from_draws({"x": sticky((4, 2000), 0.5) + 30 * np.exp(-np.arange(2000) / 60)})
    found = diagnose(chain)
    assert 150 <= found["suggested_burn_in"] <= 500 and "burn-in" in found["verdict"]


def test_chains_stuck_in_different_orderings(beam):
    chain = beam(dm2_32=abs(beam().by_chain("dm2_32")) * np.array([[1], [1], [1], [-1]]))
    found = diagnose(chain)
    assert found["crossings"]["ordering"] == [0] * 4 and min(found["crossings"]["octant"]) > 500
    assert found["verdict"].startswith("NOT CONVERGED") and not summarize(chain)["converged"]
    assert chain.probability("dm2_32 > 0").error > 0.1


def test_a_free_parameter_that_never_moved_has_not_converged(beam):
    assert "norm has only 0 effective samples" in diagnose(beam(norm=np.ones((4, 2500))))["verdict"]
