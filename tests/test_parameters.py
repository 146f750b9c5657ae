import numpy as np
import pytest
import uproot
from plain import UNIT_GAUSSIAN, check_gradient

import mach3py
from mach3py import UserError

COVARIANCE = np.array([[4, 1, 0.5], [1, 1, -0.2], [0.5, -0.2, 0.25]])


def load(parameters, **sections):
    return mach3py.load({"parameters": parameters, **sections})


@pytest.mark.parametrize("form", ["inline", "text", "histogram", "pairs", "part", "rows"])
def test_correlated_prior_in_every_form(tmp_path, form):
    sigma, larger = np.sqrt(np.diag(COVARIANCE)), np.eye(5)
    larger[1:4, 1:4] = COVARIANCE
    np.savetxt(tmp_path / "c.txt", COVARIANCE, header="a comment")
    with uproot.recreate(tmp_path / "c.root") as file:
        file["c"] = COVARIANCE, np.arange(4.0), np.arange(4.0)
    pairs = [
        {"parameters": [f"v_{i}", f"v_{j}"], "rho": COVARIANCE[i, j] / sigma[i] / sigma[j]}
        for i, j in ((0, 1), (2, 0), (1, 2))
    ]
    matrix = {
        "inline": {"covariance": COVARIANCE.tolist()},
        "text": {"covariance": str(tmp_path / "c.txt")},
        "histogram": {"covariance": {"file": tmp_path / "c.root", "name": "c"}},
        "part": {"covariance": larger, "first_row": 1},
        "rows": {"covariance": larger[::-1, ::-1], "rows": [3, 2, 1]},
    }
    prior = {"mean": [1, 2, 3]} | ({"sigma": sigma} if form == "pairs" else {})
    fit = load(
        {"v": {"size": 3, "gaussian": prior}},
        correlations=pairs if form == "pairs" else [{"parameters": "v", **matrix[form]}],
    )
    step = np.array([0.3, -1, 0.2])
    assert fit.log_prior({"v": np.array([1, 2, 3]) + step}) == pytest.approx(
        -step @ np.linalg.solve(COVARIANCE, step) / 2
    )
    check_gradient(fit, {"v_0": 0.1, "v_2": 4})


def test_root_matrix(reference):
    table = {"file": reference / "mach3/chains/beam_2000_steps.root", "name": "CovarianceFolder/xsec_cov"}
    fit = load(
        {"e": {"size": 2, "gaussian": {"mean": 0}}},
        correlations=[{"parameters": "e", "covariance": table, "first_row": 8}],
    )
    assert fit.log_prior({"e": [0, -0.1]}) == pytest.approx(-200 / 3)  # sigmas of 0.01, correlated by 0.5


def test_fully_correlated_parameters_become_one():
    parameters = {"a": UNIT_GAUSSIAN, "b": {"gaussian": {"mean": 1, "sigma": 2}, "bounds": [-3, 9]}}
    measured = {"m": {"of": "b", "gaussian": {"mean": 0, "sigma": 1}}}
    fit = load(parameters, correlations=[{"parameters": ["a", "b"], "rho": -1}], measurements=measured)
    assert (fit.parameters.free, fit.parameters["a"].lower, fit.parameters["a"].upper) == (["a"], -4, 2)
    assert fit.log_prior({"a": 1, "b": -1}) == -0.5
    assert fit.gradient({"a": 1})["a"] == pytest.approx(-1 - 2)
    with pytest.raises(UserError, match="b follows from a"):
        fit.log_prior({"b": 2})


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"correlation": [[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]]}, "impossible"),
        ({"correlation": [[1, 0.5, 0], [0.1, 1, 0], [0, 0, 1]]}, "not symmetric"),
        ({"correlation": COVARIANCE}, "1 on its diagonal"),
        ({"covariance": COVARIANCE}, "has sigma 1, but the covariance gives 2"),
        ({"covariance": np.eye(4)}, "3 parameters, and the matrix is 4 × 4"),
        ({"parameters": ["v_0", "flat"], "rho": 0.8}, "flat cannot be correlated"),
    ],
)
def test_bad_covariances(entry, message):
    with pytest.raises(UserError, match=f"correlations.*{message}"):
        load({"v": {"size": 3, **UNIT_GAUSSIAN}, "flat": {"value": 0}}, correlations=[{"parameters": "v", **entry}])


def test_bounds_and_absolute_bounds():
    fit = load(
        {"a": {"value": 1, "bounds": [0, 2]}, "m": {"abs_bounds": [2, 4], "gaussian": {"mean": 3, "sigma": 0.5}}}
    )
    points = {"a": 2}, {"a": 2.01}, {"m": -3}, {"m": -2.5}, {"m": 1}, {"m": -4.1}
    assert [fit.log_prior(point) for point in points] == [0, -np.inf, 0, -0.5, -np.inf, -np.inf]
    check_gradient(fit, {"m": -2.5})


@pytest.mark.parametrize(("odds", "normal"), [(None, 0.5), ({"normal": 1, "inverted": 3}, 0.25)])
def test_ordering_odds_ignore_the_bounds(odds, normal):
    fit = load({"dm": {"value": 2e-3, "bounds": [-3e-3, 6e-3], "role": "dm2_32"}}, ordering_prior=odds)
    masses = np.exp([fit.log_prior({"dm2_32": 1e-3}), fit.log_prior({"dm": -1e-3})]) * [6, 3]
    assert masses[0] / masses.sum() == pytest.approx(normal) == fit.parameters.ordering.normal
    assert max(masses / [6, 3]) == 1


def test_penalty_by_group():
    groups = {"a": "flux", "b": "flux", "c": "xsec"}
    fit = load(
        {name: UNIT_GAUSSIAN | {"group": group} for name, group in groups.items()},
        correlations=[{"parameters": ["a", "b"], "rho": 0.6}],
    )
    assert fit.penalties({"a": 1, "c": 2}) == pytest.approx({"flux": 0.5 / 0.64, "xsec": 2})
