import numpy as np
import pytest
from plain import UNIT_GAUSSIAN, model
from scipy import stats

import mach3py
from mach3py import UserError


def load(parameters, **sections):
    return mach3py.load({"parameters": parameters, **sections})


def check_against_grid(fit, ranges, points, tolerance=0.01):
    """The normaliser and the draws' moments, against sums of `log_prior` over a grid of the free parameters."""
    axes = [low + (np.arange(points) + 0.5) * (high - low) / points for low, high in ranges.values()]
    grid = np.reshape(np.meshgrid(*axes), (len(axes), -1))
    density = np.exp([fit.log_prior(dict(zip(ranges, x, strict=True))) for x in grid.T])
    tracker = fit.parameters
    integral = density.sum() * np.prod([axis[1] - axis[0] for axis in axes])
    assert tracker.log_normaliser == pytest.approx(np.log(integral), abs=tolerance)
    vectors = tracker.draw(np.random.default_rng(1), 40_000)
    assert all(fit.log_prior(dict(zip(tracker, x, strict=True))) > -np.inf for x in vectors.T[:200])
    draws, covariance = vectors[[tracker.slots[name] - 1 for name in ranges]], np.cov(grid, aweights=density, ddof=0)
    width = np.sqrt(np.diag(np.atleast_2d(covariance)))
    np.testing.assert_allclose(draws.mean(1) / width, np.average(grid, 1, density) / width, atol=0.02)
    np.testing.assert_allclose(np.cov(draws) / np.outer(width, width), covariance / np.outer(width, width), atol=0.04)


@pytest.mark.parametrize(
    ("entry", "limits"),
    [
        ({"value": 1, "bounds": [-1, 2]}, (-1, 2)),
        ({"value": 1, "abs_bounds": [1, 2]}, (-2, 2)),
        ({"value": 9, "bounds": [9, 12], **UNIT_GAUSSIAN}, (9, 12)),
        ({"periodic": [0, 3], "gaussian": {"mean": 2.8, "sigma": 0.7}}, (0, 3)),
        ({"abs_bounds": [1, 2], "gaussian": {"mean": 1.2, "sigma": 0.3}}, (-2, 2)),
    ],
)
def test_one_parameter(entry, limits):
    fit = load({"a": entry, "held": {"fixed_at": 2, **UNIT_GAUSSIAN}, "still": {"fixed_at": 1}})
    check_against_grid(fit, {"a": limits}, 2000, 1e-4)
    assert fit.parameters.log_normaliser_error == 0


@pytest.mark.parametrize(
    "entry", [{"bounds": [-2, 4]}, {"abs_bounds": [1, 2]}, {"abs_bounds": [1, 2], "gaussian": {"mean": 1, "sigma": 1}}]
)
def test_ordering_odds(entry):
    fit = load({"dm2_32": {"value": 1.5, **entry}}, ordering_prior={"normal": 1, "inverted": 3})
    check_against_grid(fit, {"dm2_32": (-2, 4)}, 1200, 1e-4)
    assert np.mean(fit.parameters.draw(np.random.default_rng(0), 20_000) > 0) == pytest.approx(0.25, abs=0.01)


def test_correlated_bounded_and_conditional_on_a_fixed_parameter():
    parameters = {
        "a": {"abs_bounds": [0.5, 3], "gaussian": {"mean": 1, "sigma": 0.8}},
        "b": {"bounds": [0, 3], **UNIT_GAUSSIAN},
        "c": {"fixed_at": -1.5, **UNIT_GAUSSIAN},
    }
    matrix = [[1, -0.6, 0.3], [-0.6, 1, 0.4], [0.3, 0.4, 1]]
    fit = load(parameters, correlations=[{"parameters": ["a", "b", "c"], "correlation": matrix}])
    check_against_grid(fit, {"a": (-3, 3), "b": (0, 3)}, 120)
    assert 0 < fit.parameters.log_normaliser_error <= 0.002


def test_the_bounds_of_a_tied_parameter_count():
    parameters = {"a": UNIT_GAUSSIAN, "b": UNIT_GAUSSIAN, "c": {"bounds": [0, np.inf], **UNIT_GAUSSIAN}}
    matrix = [[1, 0, 0.6], [0, 1, 0.8], [0.6, 0.8, 1]]
    fit = load(parameters, correlations=[{"parameters": ["a", "b", "c"], "correlation": matrix}])
    assert fit.parameters.log_normaliser == pytest.approx(np.log(np.pi), abs=0.008)
    a, b = fit.parameters.draw(np.random.default_rng(0), 5000)
    assert stats.kstest(0.6 * a + 0.8 * b, "halfnorm").pvalue > 0.01


@pytest.mark.parametrize("n", [20, pytest.param(300, marks=pytest.mark.slow)])
def test_an_orthant(n):
    """With all correlations ½, the orthant has the probability 1 / (n + 1)."""
    matrix = (np.eye(n) + 1) / 2
    parameters = {"v": {"size": n, "bounds": [0, np.inf], **UNIT_GAUSSIAN}}
    tracker = load(parameters, correlations=[{"parameters": "v", "correlation": matrix}]).parameters
    exact = np.linalg.slogdet(2 * np.pi * matrix)[1] / 2 - np.log(n + 1)
    assert abs(tracker.log_normaliser - exact) < 4 * tracker.log_normaliser_error < 0.04
    # v = (z_i - z_0) / √2, given that z_0 is the least of n + 1 unit Gaussians
    z = np.random.default_rng(0).standard_normal((4000, n + 1))
    expected = (z.sum(1) - (n + 1) * z.min(1)) / n / np.sqrt(2)
    assert stats.ks_2samp(tracker.draw(np.random.default_rng(1), 1000).mean(0), expected).pvalue > 0.01


def test_an_improper_prior_is_refused():
    tracker = load({"a": UNIT_GAUSSIAN, "wide": {"value": 1, "bounds": [0, np.inf]}}).parameters
    with pytest.raises(UserError, match=r"wide.*improper"):
        tracker.draw(np.random.default_rng(0), 1)
    with pytest.raises(UserError, match=r"wide.*improper"):
        _ = tracker.log_normaliser


def test_data_hashes_follow_the_data_and_not_the_model():
    def hashes(counts=(1, 2), mean=1, of="a", weight=1):
        measurements = {"m": {"of": of, "gaussian": {"mean": mean, "sigma": 1}}}
        return model(sections={"measurements": measurements}, data=list(counts), weight=weight).identity.data

    first = hashes()
    assert first == hashes(of="2 * a", weight=3)
    assert [other[key] == first[key] for other in (hashes((1, 3)), hashes(mean=2)) for key in "sm"] == [0, 1, 1, 0]
    assert model(data=[1, 3]).with_data({"s": [1, 2]}).identity.data == {"s": first["s"]}


def test_a_measurement_survives_the_cache_of_prepared_events(tmp_path, command):
    (tmp_path / "events.csv").write_text("x\n0.5\n")
    (tmp_path / "fit.yaml").write_text(
        "parameters: {a: {value: 3, bounds: [0, 9]}}\n"
        "samples: {s: {events: events.csv, weight: 1, oscillation: none, data: [1],\n"
        "  bins: {variable: x, edges: [0, 1]}}}\n"
        "measurements: {m: {of: a * a, gaussian: {mean: 9, sigma: 1}}}"
    )
    command("rates", tmp_path / "fit.yaml")
    assert mach3py.load(tmp_path / "fit.yaml").log_likelihood() == pytest.approx(stats.norm.logpdf(0))
