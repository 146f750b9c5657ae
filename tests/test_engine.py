"""The engine against event-by-event numpy, on seeded random models."""

import numpy as np
import plain
import pytest
from plain import NORM, UNIT_GAUSSIAN, check_gradient, model

import mach3py
from mach3py import UserError
from mach3py.model.evaluator import Evaluator
from mach3py.samplers.density import GRADIENT
from mach3py.spectra.prepare import prepare

KNOTS = [-3, -1, 0, 1, 3]
SHIFTS = "removal", "scale", "tagging"


def random_model(seed):
    """A config, and a function that gives its spectra and Σw² the slow way."""
    rng, n = np.random.default_rng(seed), 1500
    sign, true_energy = rng.choice([1, -1], n), rng.uniform(0.3, 2.9, n)
    e = {
        "true_energy": true_energy, "lepton": true_energy * rng.uniform(0.5, 0.9, n), "cosine": rng.uniform(0.5, 1, n),
        "score": rng.random(n), "mode": rng.integers(1, 5, n), "w": rng.normal(1, 0.6, n), "is_nc": rng.random(n) < 0.2,
        "flavour_from": sign * 14, "flavour_to": sign * rng.choice([12, 14], n),
    }  # fmt: skip
    kinds, per_event = rng.choice(["linear", "cubic", "natural"], 4), rng.integers(0, 4)
    for k in range(per_event):
        e[f"r{k}"] = np.where(rng.random((n, 1)) < 0.5, 1, rng.uniform(0.2, 1.8, (n, 5))).astype("f4")
    table, edges, cosines = rng.uniform(0.5, 1.5, (2, 3, 5)), np.sort(rng.uniform(0.3, 3, 6)), [0.5, 0.7, 0.95]
    grid, statistic = (
        rng.choice([0, 20]),
        ["poisson", "barlow_beeston", "icecube", "pearson", "dembinski_abdelmotteleb"][seed % 5],
    )
    shared = {
        "events": {"arrays": e}, "weight": "w", "exposure": 3, "statistic": statistic, "data": {"toy": {"seed": seed}},
        "columns": {"reco": "lepton / (1 - 0.3 * lepton * (1 - cosine))"},
        "bins": [{"variable": "reco", "edges": [0.2, *edges[1:-1:2], 3.2]}, {"variable": "cosine", "edges": cosines}],
    }  # fmt: skip
    oscillation = {"baseline_km": 810, "density_g_cm3": 2.8} | ({"grid": {"linear": [0.2, 3, grid]}} if grid else {})
    config = {
        "parameters": {name: {"gaussian": {"mean": x, "sigma": 0.05 * abs(x)}} for name, x in plain.OSCILLATION.items()}
        | {"flux": {"size": 3, **NORM}, "qe": NORM, "far_only": NORM, "tilt": {"gaussian": {"mean": 0, "sigma": 0.2}}}
        | {"dial": {"size": 4, "bounds": [-3, 3], "gaussian": {"mean": 0, "sigma": 0.6}}}
        | {name: {"gaussian": {"mean": 0.01 * (seed % 2), "sigma": 0.02}} for name in SHIFTS},
        "modes": {"QE": [1, 2]},
        "samples": {
            "near": shared | {"oscillation": "none"},
            "far_low": shared | {"oscillation": oscillation, "select": "score < 0.5 and true_energy > 0.4"},
            "far_high": shared | {"oscillation": oscillation, "select": "score >= 0.5"},
        },
        "systematics": [
            {"norm": "flux", "bins": {"variable": "true_energy", "edges": [0.5, 1, 2, 3]}},
            {"norm": "qe", "where": "mode == QE and lepton < 1.5"},
            {"norm": "far_only", "samples": "far_*"},
            {"weight": "tilt", "by": "true_energy ** tilt", "where": "mode == 3"},
            *(
                {
                    "response": f"dial_{k}",
                    "knots": KNOTS,
                    "column": f"r{k}",
                    "interpolation": kinds[k],
                    "where": "mode != 4",
                }
                for k in range(per_event)
            ),
            {
                "response": "dial_3",
                "knots": KNOTS,
                "values": table,
                "interpolation": kinds[3],
                "bins": [{"variable": "lepton", "edges": [0, 1, 2]}, {"variable": "mode", "edges": [1, 2, 3, 4]}],
            },
            {"shift": "removal", "variable": "lepton", "by": "-removal", "where": "mode == QE", "samples": "far_*"},
            {"shift": "scale", "variable": "reco", "by": "scale * reco"},
            {"shift": "tagging", "variable": "score", "by": "tagging * lepton", "samples": "far_*"},
        ],
    }

    def slow(v, name):
        far, is_qe = name != "near", e["mode"] <= 2
        w = 3 * e["w"] * np.r_[1, v["flux_0"], v["flux_1"], v["flux_2"]][np.digitize(true_energy, [0.5, 1, 2])]
        w *= np.where(is_qe & (e["lepton"] < 1.5), v["qe"], 1) * np.where(e["mode"] == 3, true_energy ** v["tilt"], 1)
        for k in range(per_event):
            w *= np.where(e["mode"] != 4, plain.response(kinds[k], KNOTS, e[f"r{k}"].astype(float), v[f"dial_{k}"]), 1)
        binned = np.pad(
            plain.response(kinds[3], KNOTS, table.reshape(6, 5), v["dial_3"]).reshape(2, 3), (0, 1), constant_values=1
        )
        w *= binned[e["lepton"].astype(int), e["mode"] - 1]
        if far:
            energy = 0.2 + (np.floor((true_energy - 0.2) / 2.8 * grid) + 0.5) * 2.8 / grid if grid else true_energy
            p = plain.probabilities(energy, sign, v, 810, 2.8)[np.arange(n), 1, abs(e["flavour_to"]) // 2 - 6]
            w *= v["far_only"] * np.where(e["is_nc"], e["flavour_to"] == e["flavour_from"], p)
            score = e["score"] + v["tagging"] * e["lepton"]
            w *= (score < 0.5) & (true_energy > 0.4) if name == "far_low" else score >= 0.5
        unshifted, shifted = (
            x / (1 - 0.3 * x * (1 - e["cosine"])) for x in (e["lepton"], e["lepton"] - v["removal"] * is_qe * far)
        )
        bins = [axis["edges"] for axis in shared["bins"]]
        return [np.histogram2d(shifted + v["scale"] * unshifted, e["cosine"], bins, weights=x)[0] for x in (w, w * w)]

    return config, slow


@pytest.mark.parametrize("seed", range(10))
def test_random_models(seed):
    config, slow = random_model(seed)
    fit, rng = mach3py.load(config), np.random.default_rng(seed)
    points = [
        {
            name: p.nominal + rng.normal(0, p.sigma) * (size if name in SHIFTS else 1)
            for name, p in fit.parameters.items()
        }
        for size in (0.02, 1, 8)
    ]
    points.append(points[-1] | {"dm2_32": -2.4e-3})  # only the oscillation changes
    for values in points:
        for name in config["samples"]:
            found = fit.predict(values)[name], fit.mc_variance(values)[name]
            np.testing.assert_allclose(found, slow(values, name), rtol=1e-6, atol=1e-6)
    check_gradient(fit, points[1], skip=SHIFTS, tolerance=1e-4)
    # Caches never change a result: any order gives the same bits as a fresh model.
    assert [fit.log_likelihood(v) for v in points[::-1]] == [
        mach3py.load(config).log_likelihood(v) for v in points[::-1]
    ]


@pytest.mark.parametrize("seed", [0, 1, 3, 6])
def test_chunks_and_threads_change_nothing(seed, monkeypatch):
    config = random_model(seed)[0]
    whole, rng = mach3py.load(config), np.random.default_rng(seed)
    monkeypatch.setattr("mach3py.spectra.prepare.CHUNK", 170)
    monkeypatch.setattr("mach3py.spectra.prepare.RESPONSE_CHUNK", 400)
    monkeypatch.setattr("mach3py.spectra.response_tables.LARGEST_BLOCK", 90)
    monkeypatch.setattr("mach3py.spectra.contraction.WORTH_THREADS", 0)
    monkeypatch.setattr("mach3py.model.model.prepare_cached", lambda *given: prepare(*given[:2], given[3], []))
    chunked = mach3py.load(config)
    assert all(len(piece.movers) > 1 or len(own) > 1 for own in chunked.prepared.pieces.values() for piece in own)
    evaluators = [Evaluator(fit.parameters, fit.prepared, whole.likelihood) for fit in (whole, *[chunked] * 3)]
    for threads in 2, 3:
        evaluators[threads].workspace.use_threads(threads)
        assert evaluators[threads].workspace.engine.threaded[0]
    for _ in range(3):
        x = whole.parameters.nominal + [rng.normal(0, p.sigma) for p in whole.parameters.values()]
        found = [np.r_[evaluator(x, GRADIENT), evaluator.gradient] for evaluator in evaluators]
        np.testing.assert_allclose(found[1], found[0], rtol=1e-8, atol=1e-8)
        assert (found[1] == found[2]).all()
        assert (found[1] == found[3]).all()


def test_a_norm_of_zero_has_a_slope_under_event_responses():
    response = {"response": "b", "knots": [-3, 3], "column": "r", "interpolation": "linear", "outside": "hold"}
    fit = model(
        {"a": {"value": 1}, "b": UNIT_GAUSSIAN}, [{"norm": "a", "where": "x > 0.5"}, response],
        edges=[0, 1], columns={"x": [0.2, 0.7, 0.8], "r": [[1, 1], [1, 3], [-3, 1]]}, data=[4],
    )  # fmt: skip
    assert fit.gradient({"a": 0}) == pytest.approx({"a": (4 / 1 - 1) * 2, "b": 0})


def test_a_bin_that_all_events_leave_is_exactly_empty():
    rng = np.random.default_rng(0)
    columns = {"x": rng.uniform(0.9, 1, 99), "w": rng.random(99)}
    fit = model({"a": UNIT_GAUSSIAN}, [{"shift": "a", "variable": "x", "by": "a"}], columns=columns, weight="w")
    assert fit.predict({"a": 0.2})["s"][0] == 0
    assert fit.log_likelihood({"a": 0.2}) == -np.inf


def test_boxes_with_a_shift_and_a_further_axis():
    boxes = [{"x": [0, 1], "y": [0, 2]}, {"x": [1, 3], "y": [1, 2]}, {"x": [3, 4]}]
    columns = {"x": [0.5, 0.9, 1.5, 1.5, 3.5], "y": [0.5, 1.5, 0.5, 1.5, 9], "z": [0, 1, 0, 1, 0]}
    bins = [{"boxes": boxes}, {"variable": "z", "edges": [0, 1, 2]}]
    fit = model({"a": UNIT_GAUSSIAN}, [{"shift": "a", "variable": "x", "by": "a"}], columns=columns, bins=bins)
    assert fit.predict()["s"].tolist() == [[1, 1], [0, 1], [1, 0]]
    assert fit.predict({"a": 0.6})["s"].tolist() == [[0, 0], [0, 2], [0, 0]]
    with pytest.raises(UserError, match="boxes 0 and 1 overlap"):
        model(bins={"boxes": [{"x": [0, 2]}, {"x": [1, 3]}]})


@pytest.mark.parametrize(
    ("systematic", "message"),
    [
        ({"norm": "a", "where": "x > 9"}, "a reaches no event"),
        ({"shift": "a", "variable": "y", "by": "a"}, "a reaches no event"),
        ({"norm": "a", "where": "xx > 0"}, "in the sample s: unknown column or parameter 'xx'; did you mean 'x'"),
        ({"norm": "a", "where": "x > a"}, "no parameters"),
        ({"norm": "a", "samples": "t*"}, "unknown sample"),
        ({"shift": "a", "variable": "x", "by": "0.01 * x"}, "does not use a; `by` is the whole shift"),
        (
            {"response": "a", "knots": [0, 1], "column": "y", "interpolation": "linear", "outside": "hold"},
            r"must be \(events, 2\)",
        ),
    ],
)
def test_bad_systematics(systematic, message):
    with pytest.raises(UserError, match=f"systematics.0: .*{message}"):
        model(None, [systematic], columns={"x": [0.5], "y": [1.0]})


def test_rates_by_mode_and_channel():
    columns = {
        "x": [0.5, 0.5, 1.5, 7],
        "mode": [1, 2, 9, 1],
        "flavour_from": 14,
        "flavour_to": [14, 12, 14, 14],
        "w": [1, 2, 4, 8],
    }
    fit = model(None, [{"norm": "a", "where": "mode == QE"}], {"modes": {"QE": [1, 2]}}, columns=columns, weight="w")
    assert mach3py.rates(fit, {"a": 2})["s"] == (10, 7, {"QE": 6, "9": 4}, {"numu -> nue": 4, "numu -> numu": 6})
