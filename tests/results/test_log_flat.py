"""Parameters with log-flat priors: their sets in both variables, and their figures."""

import pytest

from mach3py import Chain, fit, load, summarize
from mach3py.plots import gallery, style

BOUNDS = {"lower": 1e-4, "upper": 1e3}


@pytest.fixture
def chain(rng):
    """x has the prior 1/x and no likelihood; log10 y is a half Gaussian at its upper bound; z is flat."""
    shape = 4, 2500
    draws = {
        "x": 10 ** rng.uniform(-4, 3, shape),
        "y": 10 ** (3 - abs(rng.normal(size=shape))),
        "z": rng.uniform(1, 2, shape),
    }
    chain = Chain.from_draws(draws, parameters=dict.fromkeys(draws, BOUNDS))
    for name, variable in ("x", "log(x)"), ("y", "log10(y)"):
        chain.stored.header["parameters"][name]["of"] = variable
    return chain


def test_sets_are_right_in_the_parameter_and_in_its_logarithm(chain):
    (piece,) = chain.interval("x", 0.9)
    assert piece == (1e-4, pytest.approx(10**2.3, rel=0.15))
    (piece,) = chain.interval("log10(y)", 0.9)
    assert piece == (pytest.approx(3 - 1.645, abs=0.05), 3)


def test_a_summary_gives_both_sets_and_names_their_variables(chain):
    parameters = summarize(chain)["parameters"]
    assert list(parameters) == ["x", "log10(x)", "y", "log10(y)", "z"]
    assert [entry["intervals"]["1σ"].variable for entry in parameters.values()] == list(parameters)


def test_the_region_command_names_its_variables(chain, cli, tmp_path):
    assert "taken in x and z; for the set" in cli("region", chain.save(tmp_path), "x", "z")


def test_figures_have_logarithmic_axes_that_hold_the_whole_posterior(chain):
    with style.styled():
        figures = {sheet.stem: sheet.draw() for sheet in gallery.sheets({"": chain}, ["x", "z"])}
    axes = figures["posterior_x"].axes[0]
    assert axes.get_xscale() == "log" and axes.get_xlim() == pytest.approx((1e-4, 1e3))
    assert axes.lines[0].get_ydata() == pytest.approx(1 / 7, rel=0.15) and "log" in axes.get_ylabel()
    axes = figures["region_x_z"].axes[0]
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "linear") and "log" in axes.get_title()
    assert figures["posterior_z"].axes[0].get_xscale() == "linear"


def test_a_fit_knows_its_log_flat_priors_of_either_sign(tmp_path):
    parameters = {
        "x": {"value": 0.5, "bounds": [1e-2, 1e2], "prior": "log_uniform"},
        "y": {"value": 0.5, "abs_bounds": [1e-2, 1e2], "prior": "log_uniform"},
    }
    rows = summarize(fit(load({"parameters": parameters}), tmp_path, seed=1, chains=2, draws=1000))["parameters"]
    assert list(rows) == ["x", "log10(x)", "y", "log10(abs(y))"]
    assert [rows[name]["sd"] for name in ("log10(x)", "log10(abs(y))")] == pytest.approx([4 / 12**0.5] * 2, rel=0.08)
