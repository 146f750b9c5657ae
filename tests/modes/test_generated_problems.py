"""Default fits, best fits, profiles and toys of generated problems, against quadrature."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from mode_models import run_fit

import mach3py

# One of each family; 0 has a derived splitting. Of the slow ones, 4 has a plug-in and 10 a costly sample.
QUICK_SEEDS = (0, 15, 16, 17, 18, 19, 20)
SLOW_SEEDS = (2, 3, 4, 7, 8, 9, 10, 11, 14, 21, 26, 27, 45, 46)


@pytest.fixture
def problems(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("mode_problems")


@pytest.mark.parametrize("seed", [*QUICK_SEEDS, *(pytest.param(seed, marks=pytest.mark.slow) for seed in SLOW_SEEDS)])
def test_fit_and_best_fit_match_quadrature(problems, seed, tmp_path):
    problem = problems.generate_problem(seed)
    model = problems.load_model(problem)
    chain = run_fit(model, tmp_path)
    assert chain.convergence.problems == []
    assert problems.check_fit(problem, chain) == []
    assert abs(problems.measure_chi2_excess(problem, mach3py.optimize(model))) < 0.1


def test_evidence_of_a_funnel_matches_a_grid(problems):
    problem = problems.generate_problem(18)
    log_splittings = np.linspace(np.log(1e-4), np.log(1e3), 3001)
    amplitudes = np.r_[0, np.geomspace(1e-4, 1, 120)]
    points = np.stack(np.meshgrid(np.exp(log_splittings), amplitudes), -1).reshape(-1, 2)
    likelihood = np.exp(problem.likelihood.compute_log(points)).reshape(len(amplitudes), -1)
    expected = np.log(np.trapezoid(likelihood.mean(1), amplitudes))
    assert mach3py.evidence(problems.load_model(problem), seed=1).log_evidence == pytest.approx(expected, abs=0.04)


def test_profile_follows_the_best_tooth_and_needs_no_fine_grid(problems):
    problem = problems.generate_problem(14)
    model = problems.load_model(problem)
    splittings = np.linspace(-3e-3, 3e-3, 12_000)
    angles = np.linspace(0.005, 0.05, 16)
    points = np.stack(np.meshgrid(splittings, angles), -1).reshape(-1, 2)
    min_chi2 = min(problem.exact.find_min_chi2(side) for side in (0, 1))
    rises = problem.exact.compute_chi2(points).reshape(len(angles), -1) - min_chi2
    by_angle = mach3py.profile(model, {"sin2_theta13": angles[::3]})
    assert by_angle.delta_chi2 == pytest.approx(rises.min(1)[::3], abs=0.1)

    pieces = mach3py.profile(model, {"dm2_32": [-3e-3, -2e-3, 2e-3, 3e-3]}).intervals["2σ"]
    is_inside = np.any([(lower <= splittings) & (splittings <= upper) for lower, upper in pieces], 0)
    is_clear = abs(rises.min(0) - 4) > 0.5
    assert is_inside.any()
    assert (is_inside == (rises.min(0) < 4))[is_clear].all()


def test_toys_find_the_other_orderings_best_tooth_away_from_the_datas(problems):
    """Toys at 1000 times the exposure are nearly Asimov data, so their Δχ² is known from a grid."""
    problem = problems.generate_problem(14)
    sample = problem.config["samples"]["far"]
    sample["events"]["arrays"]["mc_weight"] *= 1000
    sample["data"] = {"asimov": "nominal"}
    truth = {"dm2_32": 2.75e-3, "sin2_theta13": 0.03}
    counts = 1000 * problem.likelihood.predict(*np.array([*truth.values()])[:, None, None])[0]
    likelihood = problems.Likelihood(lambda *values: 1000 * problem.likelihood.predict(*values), counts, [], 0)
    expected = problems.ExactPosterior(problem.axes, likelihood)
    rise = expected.find_min_chi2(0) - expected.find_min_chi2(1)
    ensemble = mach3py.toys(problems.load_model(problem), count=4, at=truth)
    assert ensemble.ordering_delta_chi2 == pytest.approx(rise, abs=8 * np.sqrt(rise))
