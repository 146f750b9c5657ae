"""Faults with likelihoods, data and caches that other fitters have had, each tested for its whole kind."""

import math
import os

import numpy as np
import plain
import pytest
from plain import model, one_bin

import mach3py
from mach3py import UserError

TWO_FLAVOURS = plain.OSCILLATION | {"sin2_theta13": 0, "dm2_21": 0, "sin2_theta23": 0.25}
BASELINE = 295
ENERGY = 1.266932679 * TWO_FLAVOURS["dm2_32"] * BASELINE / (math.pi / 2)  # where a quarter survive
SHELL = {"outer_radius_km": BASELINE * 20, "density_g_cm3": 3, "electron_fraction": 0.5}


@pytest.mark.parametrize(
    "oscillation",
    [
        {"baseline_km": BASELINE, "density_g_cm3": 2.6},
        {"baseline_km": BASELINE, "density_g_cm3": 0, "grid": [ENERGY - 0.1, ENERGY + 0.1]},
        {"earth": {"shells": [SHELL], "detector_depth_km": 0, "production_height_km": 0}},
    ],
    ids=["exact", "grid", "earth"],
)
def test_every_path_oscillates_charged_currents_and_counts_neutral_ones_once(oscillation):
    """The last event is the second's copy in an appearance file."""
    columns = {"x": [0.5] * 3, "true_energy": ENERGY, "true_cos_zenith": -1 / 40, "mode": [1, 2, 2]}
    columns |= {"flavour_from": 14, "flavour_to": [14, 14, 12], "is_nc": [0, 1, 1]}
    parameters = {name: {"fixed_at": value} for name, value in TWO_FLAVOURS.items()} | {"idle": plain.UNIT_GAUSSIAN}
    keys = {"columns": columns, "edges": [0, 1], "oscillation": oscillation}
    fit = model(parameters, **keys)
    found = [
        fit.predict()["s"][0],
        fit.data["s"][0],
        mach3py.rates(fit)["s"].total,
        sum(mach3py.project(fit, {"true_energy": [0, 9]}).samples["s"][0].parts.values())[0],
        mach3py.predict(fit, throws=5).samples["s"].total.expected.mean,
        model(parameters, weight=1e14, data={"toy": {"seed": 1}}, **keys).data["s"][0] / 1e14,
    ]
    assert found == pytest.approx([1.25] * len(found))
    assert mach3py.rates(fit)["s"].by_mode == pytest.approx({"1": 0.25, "2": 1})
    assert fit.mc_variance()["s"] == pytest.approx(1 + 0.25**2)
    assert fit.log_likelihood() == 0


def test_poisson_has_no_floor():
    found = [-one_bin("poisson", 1).log_likelihood({"m": m}) for m in (1e-3, 1e-10, 1e-20, 0, -1)]
    np.testing.assert_allclose(found, [5.9088, 22.0259, 45.0517, np.inf, np.inf], atol=1e-4)


def test_barlow_beeston_values_and_limit():
    fit = one_bin("barlow_beeston", 15)
    found = [-fit.log_likelihood({"m": m, "s": s}) for m, s in ((10, 4), (15, 4), (10, 1e-9), (10, 1e-40), (10, 0))]
    np.testing.assert_allclose(found, [0.75995, 0, 1.08198, 1.08198, 1.08198], atol=1e-5)


@pytest.mark.parametrize("statistic", ["poisson", "barlow_beeston", "dembinski_abdelmotteleb", "icecube", "pearson"])
def test_no_statistic_jumps_or_flattens_as_the_prediction_vanishes(statistic):
    one, none, predictions = one_bin(statistic, 1), one_bin(statistic, 0), 10.0 ** -np.arange(2, 40)
    costs, empty = (
        np.array([-fit.log_likelihood({"m": m, "s": m * m / 4}) for m in predictions]) for fit in (one, none)
    )
    if statistic == "pearson":
        assert costs == pytest.approx((1 - predictions) ** 2 / (2 * predictions))
    else:
        assert np.diff(costs) == pytest.approx(math.log(10), abs=0.02)
    assert (abs(empty) < 2 * predictions + 1e-14).all()
    assert one.log_likelihood({"m": 0, "s": 0}) == -math.inf


@pytest.mark.parametrize("method", ["hamiltonian", "metropolis"])
def test_infinity_rejects_a_step_and_nan_stops_the_fit(method, tmp_path):
    """One event is seen. With a flat prior on its rate, even below 0, the posterior is a gamma distribution."""
    fit = model({"a": {"value": 1, "bounds": [-5, 30]}}, [{"norm": "a"}], columns={"x": [0.5]}, edges=[0, 1], data=[1])
    chain = mach3py.fit(fit, tmp_path / "run", seed=1, chains=1, draws=30_000, sampler=method)
    assert chain["a"].min() > 0 and chain.mean("a").value == pytest.approx(2, abs=0.1)
    fit = model({"a": plain.UNIT_GAUSSIAN}, [{"weight": "a", "by": "1 + 0.01 * sqrt(a + 2)"}])
    with pytest.raises(UserError, match=r"not a number at a = -[2-9]"):
        mach3py.fit(fit, tmp_path / "nan", seed=1, chains=1, draws=30_000, sampler=method)


def test_a_prepared_cache_follows_every_change_of_a_config_or_a_file(tmp_path):
    """Changes pile up. A file keeps its size and its time of modification."""
    files = {"events.csv": "x,w\n0.5,1\n1.5,2\n", "edges.txt": "0 1 2", "values.txt": "1 1 3", "counts.txt": "4 5"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    response = {"response": "r", "knots": [0, 1, 2], "values": str(tmp_path / "values.txt"), "interpolation": "linear"}
    own = {"events": str(tmp_path / "events.csv"), "weight": "w", "data": {"counts": str(tmp_path / "counts.txt")}}
    config = {
        "parameters": {"a": {"value": 2}, "b": {"value": 3}, "r": {"value": 0.5, "bounds": [0, 2]}},
        "samples": {
            "s": own | {"bins": {"variable": "x", "edges": str(tmp_path / "edges.txt")}, "oscillation": "none"}
        },
        "systematics": [{"norm": "a", "where": "x < 1"}, {"norm": "b", "where": "x > 1"}, response],
    }

    def rewrite(name, text):
        before = (path := tmp_path / name).stat()
        path.write_text(text)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    for change, expected in (
        (lambda: None, [2, 6]),
        (lambda: config.update(parameters=dict(reversed(config["parameters"].items()))), [2, 6]),
        (lambda: config["parameters"]["a"].update(fixed_at=4), [4, 6]),
        (lambda: response.update(interpolation="cubic"), [3, 4.5]),
        (lambda: rewrite("values.txt", "1 2 3"), [6, 9]),
        (lambda: response.update(knots=[0, 2, 4]), [5, 7.5]),
        (lambda: rewrite("events.csv", "x,w\n0.5,2\n1.5,4\n"), [10, 15]),
        (lambda: config["samples"]["s"].update(exposure=2), [20, 30]),
        (lambda: config["systematics"][1].update(where="x > 0"), [60, 30]),
        (lambda: rewrite("edges.txt", "0 2 3"), [90, 0]),
        (lambda: config["samples"]["s"].update(select="x < 1"), [60, 0]),
        (lambda: rewrite("counts.txt", "7 0"), [60, 0]),
    ):
        change()
        for _ in range(2):
            assert (fit := mach3py.load(config)).predict()["s"] == pytest.approx(expected)
    assert list(fit.data["s"]) == [7, 0]
