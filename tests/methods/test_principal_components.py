"""A block of correlated priors, reduced to its largest components, against plain linear algebra."""

import numpy as np
import pytest
from plain import check_gradient
from scipy import stats

import mach3py
from mach3py import UserError

N, NAMES = 8, [f"flux_{i}" for i in range(8)]
SIGMA, CORRELATION = np.geomspace(1e-3, 0.3, N), 0.85 ** abs(np.arange(N)[:, None] - np.arange(N))
ROW, SEEN, ERROR = np.array([0, 0, 30, 0, 0, 0, 0, 1]), 31.4, 0.2
CONFIG = {
    "parameters": {"flux": {"size": N, "gaussian": {"mean": 1, "sigma": SIGMA.tolist()}}},
    "correlations": [{"parameters": "flux", "correlation": CORRELATION}],
    "measurements": {"rate": {"of": "30 * flux_2 + flux_7", "gaussian": {"mean": SEEN, "sigma": ERROR}}},
}


def load(changes=(), **reduction):
    return mach3py.load(CONFIG | {"principal_components": [{"parameters": "flux"} | reduction]}, changes)


def reduced(count):
    vectors, values, _ = np.linalg.svd(CORRELATION)
    return (vectors * values)[:, :count] @ vectors[:, :count].T * np.outer(SIGMA, SIGMA)


@pytest.mark.parametrize("sampler", ["hamiltonian", "metropolis"])
def test_every_sampler_finds_the_posterior_under_the_reduced_prior(fit, sampler):
    chain, prior = fit(load(keep=3), sampler=sampler, target_ess=3000, seed=1), reduced(3)
    gain = prior @ ROW / (variance := ROW @ prior @ ROW + ERROR**2)
    draws, covariance = np.array([chain[name] for name in NAMES]), prior - variance * np.outer(gain, gain)
    assert len(chain.free) == np.linalg.matrix_rank(np.corrcoef(draws), 1e-8) == 3
    assert abs((draws.mean(1) - 1 - gain * (SEEN - 31)) / SIGMA).max() < 0.07
    assert abs((np.cov(draws) - covariance) / np.outer(SIGMA, SIGMA)).max() < 0.07
    assert mach3py.evidence(chain).log_evidence == pytest.approx(stats.norm.logpdf(SEEN, 31, variance**0.5), abs=0.04)


def test_a_share_of_the_variance_and_the_gradient():
    shares = np.cumsum(np.linalg.svd(CORRELATION)[1]) / N
    for variance, count in (shares[1] - 1e-6, 2), (shares[1] + 1e-6, 3), (1, N):
        assert len(load(variance=variance).parameters.free) == count
    model = load(keep=3)
    check_gradient(model, {name: 1 + 0.5 * model.parameters[name].sigma for name in model.parameters.free})


def test_the_bounds_of_every_parameter_still_hold(fit):
    chain = fit(load({"parameters.flux.bounds": [0.98, 2]}, keep=2), draws=500, seed=1)
    assert 0.98 <= min(chain[name].min() for name in NAMES) < 0.981


def test_a_handed_over_block_is_reduced_in_the_second_fit(fit, tmp_path):
    first = fit(mach3py.load(CONFIG), target_ess=2000, seed=1)
    mach3py.hand_over(first, tmp_path / "first.yaml", gaussian=True, evidence=False)
    tracker = load({"measurements": None, "prior_from": str(tmp_path / "first.yaml")}, keep=4).parameters
    draws = tracker.draw(np.random.default_rng(1), 20_000)
    assert len(tracker.free) == 4
    for name in NAMES:
        values = tracker.value(tracker.meaning(name), draws)
        assert abs(values.mean() - first[name].mean()) < 0.04 * first[name].std()
        assert 0.8 < values.std() / first[name].std() < 1.02


@pytest.mark.parametrize(
    ("reduction", "changes", "message"),
    [
        ({"parameters": NAMES[:4], "keep": 2}, {}, "name whole blocks"),
        ({"keep": 2, "variance": 0.9}, {}, "keep"),
        ({"keep": 2}, {"parameters.flux.fixed_at": 1}, "is fixed"),
    ],
)
def test_mistakes(reduction, changes, message):
    with pytest.raises(UserError, match=message):
        load(changes, **reduction)
