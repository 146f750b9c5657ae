"""Biased sampling, against quadrature."""

import json
import math

import h5py
import numpy as np
import pytest
from scipy import integrate, stats

import mach3py
from mach3py import UserError
from mach3py.results.levels import Unsupported

BEYOND_5_SIGMA = math.erfc(5 / math.sqrt(2))


def agrees(found, expected, relative_error):
    assert abs(found.value - expected) < 4 * found.error < 4 * relative_error * expected


def test_the_tails_of_an_expression_out_to_five_sigma(tmp_path):
    """x + y is Gaussian, and z follows x."""
    model = mach3py.load(
        {
            "parameters": {name: {"gaussian": {"mean": 1, "sigma": 1}} for name in "xyz"},
            "correlations": [{"parameters": ["x", "z"], "rho": 0.9}],
            "measurements": {"m": {"of": "x + y", "gaussian": {"mean": 5, "sigma": 1}}},
        }
    )
    chain, exact = mach3py.fit(model, tmp_path, seed=1, tail="x + y", tail_sigma=5), stats.norm(4, (2 / 3) ** 0.5)
    assert chain.convergence.converged
    for sigmas in 1, 3, 5:
        agrees(chain.probability(f"x + y > {exact.isf(stats.norm.sf(sigmas))}"), stats.norm.sf(sigmas), 0.15)
        agrees(chain.probability(f"x + y < {exact.ppf(stats.norm.sf(sigmas))}"), stats.norm.sf(sigmas), 0.15)
    for kind in "highest_density", "central":
        interval = chain.interval("x + y", "5sigma", kind)
        assert exact.cdf(interval[0][0]) + exact.sf(interval[0][1]) == pytest.approx(BEYOND_5_SIGMA, rel=0.25)
    agrees(chain.mean("z"), 1.9, 0.02)
    for expression, level in ("x + y", "6sigma"), ("x - y", "5sigma"):
        with pytest.raises(Unsupported, match="effective samples"):
            chain.interval(expression, level)
    values = {name: chain[name][7] for name in "xyz"}
    lp = chain.stored.read("sample_stats", "lp")[0, 7]
    assert lp == pytest.approx(model.log_likelihood(values) + model.log_prior(values))


def phase_model(sigma):
    """Two peaks of δ, and an inverted ordering that lies 10 sigma away at best."""
    measured = {"of": "sin(delta_cp) + nuisance", "gaussian": {"mean": -0.8, "sigma": sigma}}
    return {
        "parameters": {
            "delta_cp": {"value": -1, "periodic": ["-pi", "pi"]},
            "dm2_32": {"value": 2.4e-3, "abs_bounds": [2e-3, 3e-3]},
            "nuisance": {"gaussian": {"mean": 0, "sigma": 0.2}},
        },
        "measurements": {
            "phase": measured,
            "size": {"of": "abs(dm2_32 + 5e-5)", "gaussian": {"mean": 2.45e-3, "sigma": 2e-5}},
            "matter": {"of": "sign(dm2_32)", "gaussian": {"mean": 1, "sigma": 0.2}},
        },
    }


@pytest.mark.parametrize(
    ("sampler", "sigma"), [("hamiltonian", 0.2), pytest.param("metropolis", 0.8, marks=pytest.mark.slow)]
)
def test_a_circle_and_an_ordering_at_ln_b_50(tmp_path, sampler, sigma):
    level = 5 if sigma < 0.5 else 3  # the wide one has no rare tail: the least likely arc is merely short
    options = {"tail": "delta_cp", "tail_sigma": level, "both_orderings": True}
    chain = mach3py.fit(mach3py.load(phase_model(sigma)), tmp_path, seed=2, sampler=sampler, **options)
    assert chain.convergence.converged

    def mass(low, high):
        density = stats.norm(-0.8, math.hypot(sigma, 0.2)).pdf
        return integrate.quad(lambda x: density(math.sin(x)), low, high + 2 * math.pi * (high < low), epsabs=0)[0]

    [(low, high)] = chain.interval("delta_cp", f"{level}sigma")
    assert mass(high, low) / mass(0, 2 * math.pi) == pytest.approx(math.erfc(level / math.sqrt(2)), rel=0.25)
    agrees(chain.probability("0.6 < delta_cp < 2.5"), mass(0.6, 2.5) / mass(0, 2 * math.pi), 0.15)
    agrees(chain.bayes_factor("dm2_32 > 0"), math.exp(50), 0.1)
    agrees(chain.ordering("inverted").mean("-dm2_32"), 2.5e-3, 1e-3)
    agrees(chain.ordering("inverted").sd("dm2_32"), 2e-5, 0.05)


def test_a_biased_run_from_the_command_line(tmp_path, command):
    (config := tmp_path / "fit.yaml").write_text(json.dumps(phase_model(0.2)))
    line = "fit", config, "--seed", 1, "--chains", 2, "--both-orderings", "--tail", "delta_cp"
    command(*line, "-o", tmp_path / "twice", "--draws", 500)
    for name in "twice", "once":
        assert "3σ interval of delta_cp" in command(*line, "-o", tmp_path / name, "--draws", 3000).stdout
    once, twice = (mach3py.open_chain(tmp_path / name) for name in ("once", "twice"))
    np.testing.assert_array_equal([once["delta_cp"], once.weights], [twice["delta_cp"], twice.weights])
    with h5py.File(tmp_path / "once/chain.h5") as file:  # a reader that knows nothing of weights gets the posterior
        assert (file["posterior/dm2_32"][()] > 0).all()
    ordering = json.loads(command("summarize", tmp_path / "once", "--json").stdout)["ordering"]
    assert math.log(ordering["bayes_factor"]) == pytest.approx(50, abs=0.3)
    assert "began with tail = delta_cp" in command(*line[:-1], "nuisance", "-o", tmp_path / "once", code=2).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tail": "b"}, "b depends on no free parameter"),
        ({"tail": "c"}, "tail: unknown parameter 'c'"),
        ({"tail": "log(a)"}, "not a (finite )?number"),
        ({"tail_sigma": 4}, "needs `tail`"),
        ({"tail": "a", "tail_sigma": 9}, "tail_sigma"),
        ({"both_orderings": True}, "needs a free dm2_32"),
    ],
)
def test_bad_requests(tmp_path, options, message):
    model = mach3py.load({"parameters": {"a": {"gaussian": {"mean": 0.5, "sigma": 1}}, "b": {"fixed_at": 1}}})
    with pytest.raises(UserError, match=message):
        mach3py.fit(model, tmp_path, seed=1, **options)
