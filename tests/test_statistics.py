import json

import numpy as np
import pytest
from plain import NORM, check_gradient, model, one_bin, sample
from scipy import stats

import mach3py
from mach3py import UserError
from mach3py.mach3.samples import STATISTICS


@pytest.mark.parametrize("statistic", STATISTICS.values())
def test_empty_bins_and_gradients(statistic):
    assert one_bin(statistic, 0).log_likelihood({"m": 0, "s": 0}) == 0
    for data, m, s in (15, 10, 4), (0, 2, 0.5), (0, 0.5, 2), (3, 0.4, 1.5):
        check_gradient(one_bin(statistic, data), {"m": m, "s": s})


def test_icecube_is_a_negative_binomial():
    assert one_bin("icecube", 7).log_likelihood({"m": 5, "s": 2}) == pytest.approx(
        stats.nbinom.logpmf(7, 13.5, 2.5 / 3.5)
    )


@pytest.mark.parametrize("theirs", STATISTICS)
def test_mach3s_table_above_its_floor(reference, theirs):
    table = json.loads((reference / "mach3/golden.json").read_text())["test_statistic_table"]
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]]
    fits, compared = {d: one_bin(STATISTICS[theirs], d) for d in {row["data"] for row in rows}}, 0
    for row in rows:
        d, m = row["data"], row["mc"]
        at_floor = 1e-5 - d + d * np.log(d / 1e-5) if d > 1e-5 else 0  # IceCube's value is capped at this
        if m >= 1e-5 and not (theirs == "IceCube" and m <= d and row[theirs] == pytest.approx(at_floor)):
            assert -fits[d].log_likelihood({"m": m, "s": row["w2"]}) == pytest.approx(row[theirs], rel=1e-6, abs=1e-6)
            compared += 1
    assert compared > 40


GRID = {"x": [0, 0, 0, 1, 1, 1], "y": [0, 1, 2, 0, 1, 2]}
GRID_BINS = [{"variable": "x", "edges": [0, 1, 2]}, {"variable": "y", "edges": [0, 1, 2, 3]}]


def test_two_axes():
    assert model(columns=GRID, bins=GRID_BINS, data=[[1, 1, 1], [1, 1, 0]]).log_likelihood() == -1
    with pytest.raises(UserError, match=r"shape \(3, 2\), but the bins need \(2, 3\)"):
        model(columns=GRID, bins=GRID_BINS, data=np.ones((3, 2)).tolist())


@pytest.mark.parametrize(("order", "flat"), [("last_axis_fastest", "C"), ("first_axis_fastest", "F")])
@pytest.mark.parametrize("scale", ["absolute", "fraction_of_data", "fraction_of_nominal"])
def test_covariance_across_samples(order, flat, scale):
    rng = np.random.default_rng(1)
    root, counts = rng.normal(0, 0.1, (8, 8)), rng.uniform(5, 15, (2, 3))
    samples = {
        "one": sample(columns=GRID, bins=GRID_BINS, weight=10, data={"counts": counts}, statistic="covariance"),
        "two": sample(weight=10, data=[7, 12], statistic="covariance"),
    }
    spec = {
        "samples": ["two", "one"],
        "matrix": root @ root.T,
        "order": order,
        "scale": scale,
        "add_data_variance": True,
    }
    config = {"parameters": {"a": NORM}, "samples": samples, "systematics": [{"norm": "a"}]}
    fit = mach3py.load(config | {"covariances": {"c": spec}})
    data = np.r_[7, 12, counts.ravel(flat)]
    size = {"absolute": np.ones(8), "fraction_of_data": data, "fraction_of_nominal": np.full(8, 10)}[scale]
    covariance = root @ root.T * np.outer(size, size) + np.diag(data)
    assert fit.log_likelihood({"a": 1.1}) == pytest.approx(-(11 - data) @ np.linalg.solve(covariance, 11 - data) / 2)
    check_gradient(fit, {"a": 1.1})
    with pytest.raises(UserError, match="no entry of `covariances` lists this sample"):
        mach3py.load(config)


def test_toys_are_seeded_poisson_draws_independent_between_samples():
    def toys(seed):
        spec = sample(range(2001), {"x": np.arange(2000)}, weight=4, data={"toy": {"seed": seed, "at": {"a": 2}}})
        return mach3py.load(
            {"parameters": {"a": NORM}, "samples": {"p": spec, "q": spec}, "systematics": [{"norm": "a"}]}
        ).data

    first = toys(0)
    assert (first["p"] == toys(0)["p"]).all() and (first["p"] != toys(1)["p"]).any()
    assert abs(np.corrcoef(first["p"], first["q"])[0, 1]) < 0.1
    np.testing.assert_allclose([first["p"].mean(), first["p"].var()], 8, rtol=0.1)
