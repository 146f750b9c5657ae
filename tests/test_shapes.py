import json

import numpy as np
import pytest
from plain import FIXED_OSCILLATION, NORM, check_gradient, ess_of_mean, model
from scipy import integrate, stats
from scipy.interpolate import RegularGridInterpolator
from test_prior_draws import check_against_grid, load

import mach3py
from mach3py import UserError
from mach3py.formulas.curves import lookup

TOP = {"mean": 1, "sigma": 0.2, "half_width": 0.4}
TABLE = {"x": [0, 1, 1.5, 3], "values": [0.2, 1, 3, 0.5], "holds": "density"}
SHAPES = {
    "gaussian_flat": (TOP, lambda x: (stats.norm.cdf(x, 0.6, 0.2) - stats.norm.cdf(x, 1.4, 0.2)) / 0.8),
    "plateau": (
        TOP,
        lambda x: np.exp(-(np.maximum(abs(x - 1) - 0.4, 0) ** 2) / 0.08) / (0.8 + 0.2 * (2 * np.pi) ** 0.5),
    ),
    "asymmetric_gaussian": (
        {"mode": 1, "sigma_below": 0.2, "sigma_above": 0.6},
        lambda x: np.where(x < 1, 0.5 * stats.norm.pdf(x, 1, 0.2), 1.5 * stats.norm.pdf(x, 1, 0.6)),
    ),
    "scipy": ({"gamma": {"a": 3, "scale": 0.4}}, stats.gamma(3, scale=0.4).pdf),
    "table": (TABLE | {"beyond": "hold"}, lambda x: np.interp(x, TABLE["x"], TABLE["values"])),
}
PRIORS = [
    *(({kind: given}, density) for kind, (given, density) in SHAPES.items()),
    ("log_uniform", lambda x: 1 / x),
    ({"flat_in": "sin(2 * a)^2"}, lambda x: abs(np.sin(4 * x))),
    ({"density": "a * exp(-a)"}, lambda x: x * np.exp(-x)),
    ({"of": "log(a)", "gaussian": {"mean": 0, "sigma": 0.5}}, stats.lognorm(0.5).pdf),
    (
        {"table": {"x": [0, 1, 2, 3], "values": [4, 0, 2], "holds": "delta_chi2"}},
        lambda x: np.exp(-np.interp(x, [0.5, 1.5, 2.5], [4, 0, 2]) / 2),
    ),
]
POINTS = np.array([0.3, 0.7, 1.1, 1.7, 2.1])
GRID = {
    "x": [0, 0.5, 2],
    "y": [-1, 0, 1, 3],
    "values": [[1, 0, 2, 1], [3, 1, 0.5, 0], [0, 2, 1, 4]],
    "holds": "density",
}
ON_GRID = RegularGridInterpolator((GRID["x"], GRID["y"]), GRID["values"])


def normalised(fit, points, name="a"):
    return np.array([fit.log_prior({name: x}) for x in points]) - fit.parameters.log_normaliser


@pytest.mark.parametrize("kind", SHAPES)
def test_a_measurement_of_each_shape_takes_no_jacobian(kind):
    given, density = SHAPES[kind]
    fit = load({"a": {"value": 1, "bounds": [0, 3]}}, measurements={"m": {"of": "a^2", kind: given}})
    found = [fit.log_likelihood({"a": x}) for x in POINTS**0.5]
    np.testing.assert_allclose(found, np.log(density(POINTS)), atol=1e-6)
    for x in POINTS**0.5:
        check_gradient(fit, {"a": x})


@pytest.mark.parametrize(("prior", "density"), PRIORS)
def test_a_prior_of_each_shape_is_normalised_inside_its_bounds(prior, density):
    fit = load({"a": {"value": 1, "bounds": [0.2, 2.2], "prior": prior}})
    grid = np.linspace(0.2, 2.2, 40_001)
    below = integrate.cumulative_trapezoid(density(grid), grid, initial=0)
    np.testing.assert_allclose(normalised(fit, POINTS), np.log(density(POINTS) / below[-1]), atol=1e-6)
    assert fit.log_prior({"a": grid[np.argmax(density(grid))]}) == pytest.approx(0, abs=1e-4)
    assert fit.penalties({"a": 0.3}) == pytest.approx({"ungrouped": -fit.log_prior({"a": 0.3})})
    draws = fit.parameters.draw(np.random.default_rng(1), 20_000)[0]
    assert stats.kstest(draws, lambda x: np.interp(x, grid, below / below[-1])).pvalue > 0.01
    check_gradient(fit, {"a": 1.7})
    again = mach3py.load(json.loads(json.dumps(fit.config.model_dump())))
    assert again.identity.model == fit.identity.model


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("beta", {"a": 0.5, "b": 0.5}), ("beta", {"a": 2, "b": 8}), ("cauchy", {"loc": 3, "scale": 1e-4}),
        ("norm", {"loc": 2.4e-3, "scale": 3e-5}), ("laplace", {}), ("expon", {}), ("lognorm", {"s": 2}),
        ("triang", {"c": 0.3}), ("weibull_max", {"c": 2}), ("t", {"df": 3}), ("gamma", {"a": 1e4}), ("uniform", {}),
    ],
)  # fmt: skip
def test_scipy_far_into_the_tails(name, arguments):
    exact = getattr(stats, name)(**arguments)
    fit = load({"a": {"value": exact.median(), "prior": {"scipy": {name: arguments}}}})
    points = np.r_[exact.ppf([1e-9, 1e-3, 0.2, 0.6]), exact.isf([1e-2, 1e-5])]
    np.testing.assert_allclose(normalised(fit, points), exact.logpdf(points), atol=1e-5)
    assert (fit.parameters["a"].lower, fit.parameters["a"].upper) == exact.support()


def test_haar_priors_match_random_unitary_matrices():
    names = "sin2_theta12", "sin2_theta13", "sin2_theta23"
    parameters = {name: {"value": 0.3, "prior": "haar"} for name in names}
    parameters["theta13"] = {"value": 0.3, "bounds": [0, "pi/2"], "prior": "haar"}
    draws = load(parameters).parameters.draw(np.random.default_rng(1), 4000)
    u = abs(stats.unitary_group.rvs(3, 4000, np.random.default_rng(2))) ** 2
    expected = u[:, 0, 1] / (1 - u[:, 0, 2]), u[:, 0, 2], u[:, 1, 2] / (1 - u[:, 0, 2]), np.arcsin(u[:, 0, 2] ** 0.5)
    assert min(stats.ks_2samp(*pair).pvalue for pair in zip(draws, expected, strict=True)) > 0.01


def test_a_shape_on_an_absolute_value_on_a_circle_and_on_a_vector():
    fit = load(
        {"dm2_32": {"value": 1, "abs_bounds": [0.5, 2], "prior": "log_uniform"}},
        ordering_prior={"normal": 3, "inverted": 1},
    )
    check_against_grid(fit, {"dm2_32": (-2, 2)}, 2000, 1e-4)
    fit = load({"a": {"periodic": [0, 3], "prior": {"gaussian_flat": TOP | {"mean": 2.9}}}})
    assert fit.log_prior({"a": 0.3}) == pytest.approx(fit.log_prior({"a": 2.5}))
    fit = load({"v": {"size": 2, "value": 1, "bounds": [0, 2], "prior": {"flat_in": "v^2"}}})
    assert fit.log_prior({"v": [1, 0.5]}) == pytest.approx(np.log(1 / 8))
    signed = load({"dm2_32": {"value": 1, "bounds": [-1, 2], "prior": {"density": "dm2_32^2"}}})
    assert signed.parameters.ordering.normal == pytest.approx(8 / 9)


def test_a_table_in_two_variables(tmp_path):
    rows = [(x, y, float(ON_GRID((x, y)))) for y in GRID["y"] for x in GRID["x"]]
    np.savetxt(tmp_path / "t.txt", rows)
    parameters = {"a": {"value": 1}, "b": {"value": 0.5}}
    table = {"rows": tmp_path / "t.txt", "holds": "density", "beyond": "hold"}
    measured = load(parameters, measurements={"m": {"of": ["a", "a + b"], "table": table}})
    assert measured.log_likelihood({"a": 0.7, "b": 1}) == pytest.approx(np.log(ON_GRID((0.7, 1.7))))
    assert measured.log_likelihood({"a": 5, "b": 5}) == pytest.approx(np.log(4))
    check_gradient(measured, {"a": 0.7, "b": 1})
    prior = load(parameters, joint_priors=[{"parameters": ["a", "b"], "table": GRID}])
    assert prior.log_prior({"a": 0.2, "b": -0.3}) == pytest.approx(np.log(ON_GRID((0.2, -0.3)) / 4))
    check_gradient(prior, {"a": 0.2, "b": -0.3})
    check_against_grid(prior, {"a": (0, 2), "b": (-1, 3)}, 80, 0.002)
    held = load(parameters | {"a": {"fixed_at": 0.3}}, joint_priors=[{"parameters": ["a", "b"], "table": GRID}])
    check_against_grid(held, {"b": (-1, 3)}, 400, 0.002)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"prior": "jeffreys"}, "unknown prior"),
        ({"prior": "haar"}, "Haar prior is for"),
        ({"prior": "log_uniform", "bounds": [-1, 2]}, "not negative"),
        ({"prior": {"scipy": {"poisson": {"mu": 1}}}}, "unknown continuous distribution"),
        ({"prior": {"scipy": {"beta": {"a": 1}}}}, "needs b"),
        ({"prior": {"scipy": {"gamma": {"a": -1}}}}, "does not allow a = -1"),
        ({"prior": {"density": "a * b"}}, "cannot depend on b"),
        ({"prior": {"density": "a"}, "bounds": [-1, 2]}, "negative or undefined"),
        ({"prior": {"flat_in": "3"}}, "does not change"),
        ({"prior": {"flat_in": "sqrt(a)"}, "bounds": [0, 1], "value": 0}, "0 or infinite at the nominal"),
        ({"prior": {"table": TABLE}, "value": 4}, "outside the bounds"),
        ({"prior": {"table": TABLE | {"values": [1, -1, 1, 1]}}}, "check `holds`"),
        ({"prior": "log_uniform", **NORM}, "two priors"),
    ],
)
def test_bad_priors(entry, message):
    with pytest.raises(UserError, match=rf"parameters\.a.*{message}"):
        load({"a": {"value": 1} | entry, "b": NORM})


@pytest.mark.parametrize(
    "entry",
    [
        {"prior": "log_uniform", "bounds": [0, 2]},
        {"prior": "log_uniform", "bounds": [0.5, np.inf]},
        {"prior": {"flat_in": "sqrt(a)"}, "bounds": [0, np.inf]},
        {"prior": {"density": "1 / (2 - a)"}, "bounds": [0, 2]},
        {"prior": {"table": TABLE | {"beyond": "hold"}}},
    ],
)
def test_improper_shapes(entry):
    with pytest.raises(UserError, match=r"of a .* improper"):
        _ = load({"a": {"value": 1} | entry}).parameters.log_normaliser


@pytest.mark.parametrize("sampler", ["hamiltonian", "metropolis"])
def test_samplers_draw_from_every_shape_and_chains_divide_it_out(tmp_path, sampler):
    exact = {"poles": stats.beta(0.5, 0.5), "wide": stats.loguniform(1e-6, 1), "root": stats.powerlaw(0.5, scale=4)}
    parameters = {
        "poles": {"value": 0.5, "prior": {"scipy": {"beta": {"a": 0.5, "b": 0.5}}}},
        "wide": {"value": 0.1, "bounds": [1e-6, 1], "prior": "log_uniform"},
        "root": {"value": 1, "bounds": [0, 4], "prior": {"flat_in": "sqrt(root)"}},
        "a": {"value": 1},
        "b": {"value": 0.5},
    }
    fit = load(parameters, joint_priors=[{"parameters": ["a", "b"], "table": GRID | {"holds": "delta_chi2"}}])
    chain = mach3py.fit(fit, tmp_path, seed=1, sampler=sampler, chains=2, target_ess=1500)
    assert chain.convergence.converged
    for name, distribution in exact.items():
        shares = distribution.cdf(chain.by_chain(name))
        assert abs(shares.mean() - 0.5) < 4 / np.sqrt(12 * ess_of_mean(shares))
        assert chain.priors.above(name, distribution.ppf(0.1)) == pytest.approx(0.9, abs=1e-4)
    flat = chain.reweight(priors={"root": "flat", "a": "flat", "b": "flat"})
    expected = np.sqrt(chain["root"]) * np.exp(ON_GRID((chain["a"], chain["b"])) / 2)
    np.testing.assert_allclose(flat.weights, expected / expected.mean(), rtol=1e-6)
    assert chain.bayes_factor("a > b").value == pytest.approx(1, abs=0.2)
    with pytest.raises(UserError, match="share one prior"):
        chain.reweight(priors={"a": "flat"})


def test_a_lookup_can_be_added_to_a_model():
    fit = model(FIXED_OSCILLATION | {"a": NORM}, [{"norm": "a"}])
    biased = fit.with_log_density(lookup(fit.parameters.bind("a^2"), [0.5, 1, 2], [3, -1, 1]))
    for a, added in (0.1, 3), (1.1, -0.58), (2, 1):
        assert biased.log_likelihood({"a": a}) - fit.log_likelihood({"a": a}) == pytest.approx(added)
        check_gradient(biased, {"a": a})
