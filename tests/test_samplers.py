"""Every sampler and move, through one set of targets whose answers are known."""

import numpy as np
import plain
import pytest
from scipy import stats

import mach3py
from mach3py.inference.mode_search.sampling_plan import approximate_nearest_modes
from mach3py.model.curvature import straightening
from mach3py.model.target import make_target
from mach3py.samplers.sampler import Sampler
from mach3py.samplers.state import Settings

METROPOLIS = {"method": "metropolis", "thin": 10}
SAMPLERS = {
    "hamiltonian": {},
    "hamiltonian with flips": {"jumps": "flip"},
    "stepwise updates": {},
    "metropolis": METROPOLIS,
    "metropolis with flips": METROPOLIS | {"jumps": "flip"},
    "hand-set metropolis": METROPOLIS | {"step_scales": {"*": 0.5}},
}
every_sampler = pytest.mark.parametrize("sampler", SAMPLERS)


def measured(of, mean=0, sigma=1):
    return {"of": of, "gaussian": {"mean": mean, "sigma": sigma}}


def draw(tmp_path, sampler, parameters, draws=4000, settings=None, **sections):
    """A fit of two chains. For stepwise updates, the first parameter is declared rough."""
    first = next(iter(parameters))
    if sampler == "stepwise updates":
        parameters = parameters | {first: parameters[first] | {"stepwise": True}}
    config = {"parameters": parameters, "sampler": SAMPLERS[sampler] | (settings or {}), **sections}
    return mach3py.fit(mach3py.load(config), tmp_path, seed=1, chains=2, draws=draws, progress=lambda _: None)


def check_mean(values, expected, least_ess=150):
    ess = plain.ess_of_mean(values := values.astype(float))
    assert ess > least_ess
    assert abs(values.mean() - expected) < 4 * values.std() / np.sqrt(ess)


def check_distribution(values, cdf):
    """The share of draws below each of five quantiles."""
    for level in 0.05, 0.25, 0.5, 0.75, 0.95:
        check_mean(cdf(values) < level, level)


def by_quadrature(log_density, low, high):
    x = np.linspace(low, high, 200_001)
    mass = np.cumsum(np.exp(log_density(x)))
    return lambda values: np.interp(values, x, mass / mass[-1])


@pytest.mark.parametrize("sampler", ["hamiltonian", "stepwise updates", "metropolis"])
@pytest.mark.slow
def test_correlated_gaussian_in_750_dimensions(tmp_path, sampler):
    n, slow = 750, sampler == "metropolis"
    sigma, correlation = np.geomspace(1e-6, 1e3, n), 0.3 + 0.7 * 0.9 ** abs(np.subtract.outer(range(n), range(n)))
    names = [f"p{i}" for i in range(n)]
    parameters = {name: {"gaussian": {"mean": 3 * s, "sigma": s}} for name, s in zip(names, sigma, strict=True)}
    settings = {"thin": 200, "warmup": 20_000} if slow else {}
    chain = draw(
        tmp_path,
        sampler,
        parameters,
        200 if slow else 500,
        settings,
        correlations=[{"parameters": names, "correlation": correlation}],
    )
    z = np.linalg.solve(np.linalg.cholesky(correlation), np.array([chain[name] for name in names]) / sigma[:, None] - 3)
    check_mean((z * z).sum(0).reshape(2, -1), n, 15 if slow else 100)
    check_mean((z[1:] * z[:-1]).sum(0).reshape(2, -1), 0, 15 if slow else 100)
    assert z.mean(1).std() < (0.25 if slow else 0.08)  # every direction is explored
    assert chain.convergence.converged != slow


@every_sampler
def test_peak_on_a_boundary(tmp_path, sampler):
    parameters = {"x": {"value": 0.5, "bounds": [0, 5]}, "y": {"value": 0}}
    chain = draw(tmp_path, sampler, parameters, measurements={"x": measured("x", -1), "y": measured("y - 2 * x")})
    check_distribution(chain.by_chain("x"), stats.truncnorm(1, 6, loc=-1).cdf)
    check_distribution(chain.by_chain("y") - 2 * chain.by_chain("x"), stats.norm.cdf)


@every_sampler
def test_peak_across_the_ends_of_a_circle(tmp_path, sampler):
    parameters = {"delta_cp": {"value": 0, "periodic": ["-pi", "pi"]}, "y": {"value": 0}}
    terms = {"d": measured("sin((delta_cp - 3) / 2)", 0, 0.25), "y": measured("y - sin(delta_cp)")}
    delta = draw(tmp_path, sampler, parameters, measurements=terms).by_chain("delta_cp")
    assert abs(delta).max() <= np.pi
    check_distribution(delta, by_quadrature(lambda x: 4 * np.cos(x - 3), -np.pi, np.pi))


@every_sampler
def test_two_unequal_modes(tmp_path, sampler):
    parameters = {"dm2_32": {"value": 3, "abs_bounds": [1, 9]}, "y": {"value": 0}}
    terms = {
        "m": measured("where(dm2_32 > 0, (dm2_32 - 3) / 0.2, (dm2_32 + 3.2) / 0.4)"),
        "y": measured("y - (dm2_32 > 0)"),
    }
    chain = draw(tmp_path, sampler, parameters, measurements=terms, ordering_prior={"normal": 2, "inverted": 3})
    check_mean(chain.by_chain("dm2_32") > 0, 0.25)
    check_distribution(
        chain.by_chain("dm2_32"), lambda x: 0.25 * stats.norm.cdf(x, 3, 0.2) + 0.75 * stats.norm.cdf(x, -3.2, 0.4)
    )


@every_sampler
def test_staircase(tmp_path, sampler):
    terms = {
        "x": measured("floor(2 * x) / 2"),
        "noise": measured("sin(7 * floor(2 * x))", 0, 0.7),
        "y": measured("y - x"),
    }
    chain = draw(tmp_path, sampler, {"x": {"value": 0, "bounds": [-5, 5]}, "y": {"value": 0}}, measurements=terms)
    cdf = by_quadrature(lambda x: -((np.floor(2 * x) / 2) ** 2) / 2 - np.sin(7 * np.floor(2 * x)) ** 2 / 0.98, -5, 5)
    check_distribution(chain.by_chain("x"), cdf)


@pytest.mark.parametrize("sampler", ["hamiltonian", "metropolis"])
def test_kinks_and_walls(tmp_path, sampler):
    terms = {"kink": measured("x + 2 * abs(x)"), "wall": measured("where(x + y < 0.5, y, inf)")}
    chain = draw(tmp_path, sampler, {"x": {"value": -0.1}, "y": {"value": 0}}, measurements=terms)
    cdf = by_quadrature(lambda x: -((x + 2 * abs(x)) ** 2) / 2 + stats.norm.logcdf(0.5 - x), -8, 8)
    check_distribution(chain.by_chain("x"), cdf)


@pytest.mark.parametrize("sampler", ["hamiltonian", "metropolis"])
def test_narrow_far_modes_whose_nuisances_differ(tmp_path, sampler):
    """Orderings, octants and two values of δ, each many widths from any plain reflection of another."""
    parameters = {
        "dm2_32": {"value": 2.45e-3, "bounds": [-999, 999]},
        "sin2_theta23": {"value": 0.58, "bounds": [0, 1]},
        "delta_cp": {"value": 0.5, "periodic": ["-pi", "pi"]},
        "y": {"value": 0},
    }
    terms = {
        "mass": measured("abs(dm2_32 + 5e-5)", 2.5e-3, 5e-6),
        "angle": measured("where(sin2_theta23 > 0.5, (sin2_theta23 - 0.58) / 3, sin2_theta23 - 0.45)", 0, 0.001),
        "phase": measured("sin(delta_cp)", 0.5, 0.02),
        "y": measured("y - 20 * (dm2_32 > 0) - 30 * (sin2_theta23 > 0.5) - 15 * (cos(delta_cp) > 0)"),
    }
    chain = draw(tmp_path, sampler, parameters, 6000, measurements=terms)
    check_mean(chain.by_chain("dm2_32") > 0, 0.5)
    check_mean(chain.by_chain("sin2_theta23") > 0.5, 0.75)
    check_mean(np.cos(chain.by_chain("delta_cp")) > 0, 0.5)


def test_straightened_coordinates_keep_the_distribution(tmp_path):
    """A precisely measured rate, n × r(a), with a curved response."""
    parameters = {"n": plain.NORM, "a": {"bounds": [-3, 3], **plain.UNIT_GAUSSIAN}}
    response = {"response": "a", "knots": [-3, 0, 3], "values": [1.12, 1, 1.24], "interpolation": "cubic"}
    fit = plain.model(parameters, [{"norm": "n"}, response], edges=[0, 2], weight=5e5)
    assert straightening(fit).shear.any()
    chain = mach3py.fit(fit, tmp_path, seed=1, chains=2, draws=3000)

    def log_marginal(a):
        r = 1 + 0.02 * a + 0.02 * a * a
        return -a * a / 2 - (1 / r - 1) ** 2 / 0.02 - np.log(r)

    check_distribution(chain.by_chain("a"), by_quadrature(log_marginal, -3, 3))
    assert chain.convergence.converged and not chain.convergence.divergent


def test_simulation_based_calibration():
    """Truths drawn from the prior must have uniform ranks among the draws of fits to their toys."""
    rng, n = np.random.default_rng(1), 400
    energy = rng.uniform(0.35, 1.1, n)
    columns = {"x": energy * rng.normal(1, 0.08, n), "true_energy": energy, "flavour_from": 14, "is_nc": 0}
    parameters = plain.FIXED_OSCILLATION | {
        "sin2_theta23": {"value": 0.55, "bounds": [0.35, 0.65]},
        "dm2_32": {"value": 2.5e-3, "abs_bounds": [2.2e-3, 2.8e-3]},
        "delta_cp": {"value": 0, "periodic": ["-pi", "pi"]},
        "flux": plain.NORM,
        "scale": {"gaussian": {"mean": 0, "sigma": 0.02}},
    }
    systematics = [{"norm": "flux"}, {"shift": "scale", "variable": "x", "by": "scale * x"}]
    path, ranks = {"baseline_km": 295, "density_g_cm3": 2.6, "grid": {"linear": [0.35, 1.1, 30]}}, []
    for seed in range(150):
        truth = {
            "sin2_theta23": rng.uniform(0.35, 0.65), "dm2_32": rng.choice([-1, 1]) * rng.uniform(2.2e-3, 2.8e-3),
            "delta_cp": rng.uniform(-np.pi, np.pi), "flux": rng.normal(1, 0.1), "scale": rng.normal(0, 0.02),
        }  # fmt: skip
        keys = {"oscillation": path, "weight": 5, "data": {"toy": {"seed": seed, "at": truth}}}
        samples = {
            f"to{f}": plain.sample([0.3, 0.5, 0.6, 0.7, 0.85, 1.2], columns | {"flavour_to": f}, **keys)
            for f in (12, 14)
        }
        fit = mach3py.load({"parameters": parameters, "samples": samples, "systematics": systematics})
        target = make_target(fit, coordinates := straightening(fit))
        sampler = Sampler(target, Settings(True, warmup=150, thin=5))
        state = sampler.init(approximate_nearest_modes(target), seed, seed)
        while state.warmed < sampler.warmup_rows:
            state = sampler.warm(state, 1000)
        draws = coordinates.parameters(sampler.step(state, 29)[1][:, : len(truth)])[0]
        actual = np.array([truth[name] for name in fit.sampled])
        ranks.append(np.r_[(draws < actual).sum(0), (abs(draws) < abs(actual)).sum(0)])
    for column in np.array(ranks).T:
        assert stats.chisquare(np.bincount(column // 5, minlength=6)).pvalue > 0.001
