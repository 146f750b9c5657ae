"""Trajectories that follow an approximation must still sample the exact posterior."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
from scipy import stats
from test_samplers import check_distribution

import mach3py
from mach3py.inference.mode_search.sampling_plan import approximate_nearest_modes
from mach3py.model.coordinates import Coordinates
from mach3py.model.evaluator import Evaluator
from mach3py.model.target import make_target, with_guide
from mach3py.samplers.density import GRADIENT
from mach3py.samplers.sampler import Sampler
from mach3py.samplers.state import Settings

KNOTS = np.arange(-3.0, 4)


def gaussian(mean, sigma, **more):
    model = mach3py.load({"parameters": {name: {"gaussian": {"mean": mean, "sigma": sigma}} | more for name in "ab"}})
    return make_target(model, Coordinates.plain(2))


@pytest.mark.parametrize(
    ("mean", "sigma", "more", "used"), [(0.3, 1.1, {}, True), (0.2, 1, {"bounds": [-1, 9]}, True), (3, 1, {}, False)]
)
def test_a_wrong_guide_changes_no_result(mean, sigma, more, used):
    target, guide = gaussian(0, 1), gaussian(mean, sigma, **more)
    draws = []
    for words in guide.words, None:
        sampler = Sampler(replace(target, guide=words), Settings(hamiltonian=True, warmup=300, thin=1))
        state = sampler.init(approximate_nearest_modes(target), 1, 0)
        while state.warmed < sampler.warmup_rows:
            state = sampler.warm(state, 300)
        draws.append(rows := sampler.step(state, 20_000)[1])
        middle, first = sampler.step(state, 7)
        assert (np.r_[first, sampler.step(middle, 13)[1]] == rows[:20]).all()
    assert np.array_equal(*draws) != used
    check_distribution(draws[0][None, :, 0], stats.norm.cdf)
    np.testing.assert_allclose(draws[0][:, 2], -0.5 * (draws[0][:, :2] ** 2).sum(1), atol=1e-12)


def with_splines(scatter, monkeypatch):
    """Each event's slopes follow from its mode, but for `scatter`."""
    monkeypatch.setattr("mach3py.spectra.sketch.LEAST_COST", 0)
    rng, n = np.random.default_rng(1), 20_000
    x, mode = rng.random(n), rng.integers(3, size=n)
    slopes = np.array([[0.1, 0, -0.05], [0, 0.08, 0.03]])[:, mode] * (1 + scatter * rng.normal(size=(2, n)))
    columns = {"x": x, "mode": mode, "w": rng.normal(0.05, 0.02, n)}
    columns |= {f"r{k}": np.exp(np.outer(slopes[k], KNOTS)) for k in range(2)}
    dial, norm = {"gaussian": {"mean": 0, "sigma": 1}, "bounds": [-3, 3]}, {"gaussian": {"mean": 1, "sigma": 0.1}}
    sample = {"events": {"arrays": columns}, "weight": "w", "oscillation": "none", "data": {"toy": 1}}
    sample |= {"bins": {"variable": "x", "edges": {"linear": [0, 1, 8]}}, "statistic": "barlow_beeston"}
    systematics = [
        {"response": f"dial{k}", "column": f"r{k}", "knots": KNOTS.tolist(), "interpolation": kind}
        for k, kind in enumerate(("cubic", "linear"))
    ]
    systematics += [{"norm": f"norm{k}", "where": f"mode == {k}"} for k in range(2)]
    systematics += [{"shift": "scale", "variable": "x", "by": "scale * x"}]
    parameters = {"scale": {"gaussian": {"mean": 0, "sigma": 0.02}}, "dial0": dial, "dial1": dial}
    parameters |= {"norm0": norm, "norm1": norm}
    return mach3py.load({"parameters": parameters, "samples": {"all": sample}, "systematics": systematics})


def test_a_sketch_is_exact_where_the_events_that_it_merges_respond_alike(monkeypatch):
    model, rng = with_splines(0, monkeypatch), np.random.default_rng(2)
    [exact], [sketch] = model.prepared.pieces["all"], model.prepared.sketches["all"]
    assert len(sketch.cells.entries) < len(exact.cells.entries) / 100
    both = model.prepared, replace(model.prepared, pieces=model.prepared.sketches)
    evaluators = [Evaluator(model.parameters, prepared, model.likelihood) for prepared in both]
    for _ in range(3):
        x = model.parameters.nominal + [rng.normal(0, p.sigma) for p in model.parameters.values()]
        np.testing.assert_allclose(*(np.r_[e(x, GRADIENT), e.gradient] for e in evaluators), rtol=1e-9)


def test_a_guided_fit_stores_the_exact_posterior_and_resumes(tmp_path, monkeypatch):
    model, plain = with_splines(1, monkeypatch), Coordinates.plain(5)
    exact, guide = with_guide(make_target(model, plain), model, plain).evaluators
    assert 1e-4 < abs(exact(x := np.array([0, 2, -2, 1, 1.0])) - guide(x)) < 1
    options = {"seed": 1, "chains": 1, "progress": lambda _: None}
    whole = mach3py.fit(model, tmp_path / "whole", draws=60, **options)
    mach3py.fit(model, tmp_path / "parts", draws=25, **options)
    assert (mach3py.fit(model, tmp_path / "parts", draws=60, **options)["dial0"] == whole["dial0"]).all()
    points = [{name: whole[name][i] for name in whole.free} for i in range(60)]
    with h5py.File(tmp_path / "whole/chain.h5") as file:
        stored = file["sample_stats/lp"][0]
    np.testing.assert_allclose(stored, [model.log_likelihood(x) + model.log_prior(x) for x in points], atol=1e-9)
