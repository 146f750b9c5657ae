"""ln Z against integrals that are known, for both estimators."""

import math

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import multivariate_normal, norm

import mach3py
from mach3py import UserError
from mach3py.inference.mode_search.search_density import Mode
from mach3py.integrals.boxes import Box
from mach3py.integrals.gaussian import BoxedGaussian
from mach3py.integrals.tempering import Tempered
from mach3py.model.coordinates import Coordinates
from mach3py.model.target import make_target
from mach3py.samplers.calls import log_densities


def measured(parameters, **gaussians):
    measurements = {k: {"of": of, "gaussian": {"mean": m, "sigma": s}} for k, (of, m, s) in gaussians.items()}
    return {"parameters": parameters, "measurements": measurements}


def flat(low, high, value=None, **more):
    return {"value": (low + high) / 2 if value is None else value, "bounds": [low, high]} | more


def log_mean(function, low, high):
    return math.log(np.mean(function(low + (high - low) * (np.arange(200_000) + 0.5) / 200_000)))


def padded(config, log_z, n=32):
    """With more parameters than importance sampling is tried for."""
    more = measured({"pad": flat(0, 10, size=n)}, **{f"pad_{i}": (f"pad_{i}", 3, 0.4) for i in range(n)})
    return {key: config[key] | more[key] for key in more}, log_z - n * math.log(10)


CIRCLE = {"value": 0, "periodic": ["-pi", "pi"]}
SINE = log_mean(lambda x: norm.pdf(np.sin(x), 0.5, 0.03), 0, 2 * math.pi)
SIGNS = math.log(quad(lambda s: norm.pdf(s, 0.3) * norm.pdf(s * s, 1, 0.1), -2, 2, points=[-1, 1])[0])
KNOWN = {
    "no data": ({"parameters": {"x": flat(-1, 9), "y": {"gaussian": {"mean": 0, "sigma": 2}, "bounds": [0, 3]}}}, 0),
    "needle": (measured({"x": flat(-999, 999)}, a=("x", 7e-5, 2e-6)), -math.log(1998)),
    "far in the prior's tail": (
        measured({"x": {"gaussian": {"mean": 0, "sigma": 1}}}, a=("x", 15, 1)),
        norm.logpdf(15, 0, 2**0.5),
    ),
    "undefined far out": (
        measured({"x": {"gaussian": {"mean": 1, "sigma": 0.1}}}, a=("sqrt(x)^2", 1, 1)),
        norm.logpdf(0, 0, 1.01**0.5),
    ),
    "ring": (
        measured({"x": flat(-3, 3, 1), "y": flat(-3, 3)}, a=("sqrt(x^2 + y^2)", 2, 0.02)),
        math.log(4 * math.pi / 36),
    ),
    "16 modes": (
        measured({"x": flat(0, 4 * math.pi, 1, size=2)}, a=("sin(x_0)", 0.5, 0.03), b=("sin(x_1)", 0.5, 0.03)),
        2 * SINE,
    ),
    "hidden modes": (
        measured(
            {"d": CIRCLE, "s": {"gaussian": {"mean": 0.3, "sigma": 1}}}, a=("sin(d)", 0.5, 0.03), b=("s^2", 1, 0.1)
        ),
        SINE + SIGNS,
    ),
    "walls": (
        measured({"x": flat(0, 10, 0.5, size=4)}, **{f"m{i}": (f"x_{i}", -1, 0.5) for i in range(4)}),
        4 * math.log(norm.sf(2) / 10),
    ),
    "stairs": (measured({"x": flat(0, 10, stepwise=True)}, a=("floor(4 * x) / 4", 5, 0.5)), -math.log(10)),
    "steep prior": (
        measured({"x": flat(0, 1, prior={"flat_in": "sqrt(x)"})}, a=("x", 0.05, 0.1)),
        log_mean(lambda u: norm.pdf(u * u, 0.05, 0.1), 0, 1),
    ),
}


@pytest.mark.parametrize("name", KNOWN)
def test_importance_sampling(name):
    found = mach3py.evidence(KNOWN[name][0], seed=1)
    assert found.method == "importance sampling"
    assert found.error <= 0.01
    assert found.log_evidence == pytest.approx(KNOWN[name][1], abs=4 * found.error)


@pytest.mark.parametrize("name", ["hidden modes", "walls", "stairs", "steep prior"])
def test_bridge_sampling(name):
    config, log_z = padded(*KNOWN[name])
    found = mach3py.evidence(config, seed=1, error=0.02)
    assert found.method == "bridge sampling"
    assert found.error <= 0.02
    assert found.log_evidence == pytest.approx(log_z, abs=4 * found.error)


def pulls(config, log_z, seeds, **options):
    model = mach3py.load(config)
    found = (mach3py.evidence(model, seed=seed, **options) for seed in range(seeds))
    return np.array([(each.log_evidence - log_z) / each.error for each in found])


def test_the_error_of_importance_sampling_is_its_scatter():
    assert 0.7 < np.sqrt(np.mean(pulls(*KNOWN["walls"], 50) ** 2)) < 1.3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hidden modes", "walls"])
def test_the_error_of_bridge_sampling_is_its_scatter(name):
    assert 0.7 < np.sqrt(np.mean(pulls(*padded(*KNOWN[name]), 50, error=0.03) ** 2)) < 1.3


@pytest.mark.slow
def test_a_hundred_parameters_at_their_bounds():
    config = measured({"x": flat(0, 10, 0.5, size=100)}, **{f"m{i}": (f"x_{i}", -1, 0.5) for i in range(100)})
    assert abs(pulls(config, 100 * math.log(norm.sf(2) / 10), 3)).max() < 4


def test_each_ordering_has_its_own_precision_however_unlikely_it_is():
    config = measured(
        {"dm2_32": {"value": 2.5e-3, "abs_bounds": [2e-3, 3e-3]}},
        a=("abs(dm2_32)", 2.5e-3, 3e-5),
        b=("dm2_32 > 0", 1, 0.1),
    )
    config["ordering_prior"] = {"normal": 1, "inverted": 3}
    found, normal = mach3py.evidence(config, seed=1), math.log(1e3) + norm.logpdf(0, 0, 0.1)
    assert found.orderings["normal"].log_evidence == pytest.approx(normal, abs=0.03)
    assert found.log_bayes_factor.value == pytest.approx(50, abs=0.04)
    assert found.log_evidence == pytest.approx(normal - math.log(4), abs=0.03)
    assert mach3py.evidence(config, ordering="inverted", seed=1).log_evidence == pytest.approx(normal - 50, abs=0.03)

    config["parameters"]["dm2_32"]["blind"] = True
    assert not mach3py.evidence(config, seed=1).orderings
    with pytest.raises(UserError, match="blind"):
        mach3py.evidence(config, ordering="normal")


def test_a_seed_repeats_and_a_likelihood_of_zero_gives_minus_infinity():
    first, again, other = (mach3py.evidence(KNOWN["walls"][0], seed=seed).log_evidence for seed in (3, 3, 4))
    assert first == again != other
    nowhere = {"parameters": {"x": flat(0, 1)}, "measurements": {"a": {"log_likelihood": "log(x > 2)"}}}
    assert mach3py.evidence(nowhere).log_evidence == -math.inf


def test_a_mode_is_found_from_a_start_that_the_data_exclude():
    config = {"parameters": {"x": flat(0, 1, 0.1)}, "measurements": {"a": {"log_likelihood": "log(x > 0.75)"}}}
    assert mach3py.evidence(config, seed=1).log_evidence == pytest.approx(math.log(0.25), abs=0.04)


def test_128_modes_are_counted():
    config = measured({"x": flat(-2, 2, 1, size=7)}, **{f"m{i}": (f"x_{i}^2", 1, 0.05) for i in range(7)})
    x = np.linspace(-2, 2, 40_001)
    expected = 7 * math.log(np.mean(np.exp(-0.5 * ((x * x - 1) / 0.05) ** 2)) / 0.05 / math.sqrt(2 * math.pi))
    result = mach3py.evidence(config, seed=1, error=0.02)
    assert (result.modes, result.log_evidence) == (128, pytest.approx(expected, abs=0.07))


def test_the_tempered_density_and_its_gradient():
    rng, model = np.random.default_rng(1), mach3py.load(KNOWN["hidden modes"][0])
    whole = make_target(model, Coordinates.plain(2))
    tempered = Tempered(whole, Box(np.array([1.0, -2]), np.array([1 + 2 * math.pi, 2]), [Mode(np.ones(2), 0)]))
    tempered.set_gaussian(centre := np.array([3.0, 0.5]), precision := np.array([[2, 0.5], [0.5, 1]]))
    tempered.set_beta(0.3)
    points = np.column_stack([rng.uniform(1, 7, 20), np.repeat(rng.uniform(-2, 2, 5), 4)])
    gaussian = -np.sum((points - centre) @ precision * (points - centre), 1) / 2
    expected = 0.3 * np.array([whole.log_density(x) for x in points]) + 0.7 * gaussian
    assert log_densities(tempered.target, points) == pytest.approx(expected)
    tempered.target.log_density(points[0], gradient := np.zeros(2))
    up, down = (log_densities(tempered.target, points[0] + step * np.eye(2)) for step in (1e-6, -1e-6))
    assert gradient == pytest.approx((up - down) / 2e-6, rel=1e-5)
    assert tempered.target.log_density(np.array([0.5, 0])) == -math.inf


def test_draws_of_a_gaussian_in_a_box_have_the_density_that_is_stated():
    covariance, lower, upper = np.array([[1, 0.8], [0.8, 2]]), np.array([0.5, -np.inf]), np.array([3, -1.0])
    gaussian = BoxedGaussian(np.zeros(2), np.linalg.cholesky(covariance).T, lower, upper)
    shape, density = gaussian.logs(x := gaussian.draw(np.random.default_rng(1), 40_000))
    assert ((lower <= x) & (x <= upper)).all()
    inside = multivariate_normal.cdf(upper, cov=covariance, lower_limit=[0.5, -40])
    assert np.mean(np.exp(shape - density - gaussian.log_volume)) == pytest.approx(inside, rel=0.015)
