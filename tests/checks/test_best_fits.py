"""Best fits and profiles, against closed forms, brute force and Minuit."""

import contextlib
import json
import shutil

import numpy as np
import pytest
from iminuit import Minuit
from scipy.integrate import quad
from scipy.optimize import lsq_linear
from small_models import bounded_gaussian, chi2, counting, linear, measured

import mach3py
from mach3py import UserError
from mach3py.files import shipped
from mach3py.results.plain import to_json
from mach3py.studies.landscape import Landscape
from mach3py.studies.minimiser import Minimiser

SHIFTS = "removal_energy", "energy_scale", "pion_tagging"


def minuit(model, start, held=None):
    names = model.parameters.free
    fit = Minuit(
        lambda x: min(chi2(model, dict(zip(names, x, strict=True))), 1e9), [start[n] for n in names], name=names
    )
    for name in names:
        item = model.parameters[name]
        fit.errors[name] = min(item.scale, 0.03 * abs(start[name]) or 1) / 3
        fit.limits[name] = None if item.periodic or item.upper > 100 else (item.lower, item.upper)
    for name, value in (held or {}).items():
        fit.values[name], fit.fixed[name] = value, True
    fit.tol = 1e-3
    return fit.migrad(100_000)


def test_a_linear_model_exactly():
    model = measured(
        {"a": {"value": 0}, "b": {"gaussian": {"mean": 1, "sigma": 1.2}}, "c": {"fixed_at": 4}}, total=("a + b", 3, 0.5)
    )
    best = mach3py.optimize(model).best
    assert best.values == pytest.approx({"a": 2, "b": 1, "c": 4}, abs=5e-3)
    assert (best.errors, best.caveats) == (pytest.approx({"a": 1.3, "b": 1.2}), {})
    np.testing.assert_allclose(best.covariance, [[1.69, -1.44], [-1.44, 1.44]], rtol=1e-6)
    assert best.log_likelihood == pytest.approx(model.log_likelihood(best.values))


@pytest.mark.parametrize("seed", range(4))
def test_correlated_bounds_against_least_squares(seed):
    rng, names = np.random.default_rng(seed), [f"x{i}" for i in range(8)]
    matrix, target = rng.normal(size=(10, 8)) + 2 * rng.normal(size=(10, 1)), rng.normal(0, 3, 10)
    rows = (" + ".join(f"{a} * {name}" for a, name in zip(row, names, strict=True)) for row in matrix)
    terms = {f"m{k}": (row, target[k], 1) for k, row in enumerate(rows)}
    best = mach3py.optimize(measured({n: {"value": 0.5, "bounds": [0, 1]} for n in names}, **terms), starts=0).best
    expected = lsq_linear(matrix, target, (0, 1), method="bvls")
    assert best.chi2 == pytest.approx(2 * expected.cost, abs=1e-4)
    assert [np.isnan(best.errors[name]) for name in names] == list(expected.active_mask != 0)


def test_no_errors_on_a_bound_at_a_kink_or_along_a_flat_valley():
    flat = {"value": 0.3, "bounds": [-2, 2]}
    model = mach3py.load(
        {
            "parameters": {"edge": {"value": 1, "bounds": [0, 5]}, "kink": flat, "u": flat, "v": flat, "fine": flat},
            "measurements": {
                "edge": {"of": "sqrt(edge)", "gaussian": {"mean": -1, "sigma": 1}},
                "kink": {"of": "abs(kink - 1)", "gaussian": {"mean": -1, "sigma": 1}},
                "sum": {"of": "u + v", "gaussian": {"mean": 1, "sigma": 0.1}},
                "fine": {"of": "fine", "gaussian": {"mean": 1, "sigma": 0.1}},
            },
            "derived": {"twice": "2 * fine", "doubtful": "kink + fine"},
        }
    )
    best = mach3py.optimize(model).best
    assert (best.chi2, best.values["edge"], best.values["kink"]) == pytest.approx((2, 0, 1), abs=1e-3)
    assert {name for name, error in best.errors.items() if np.isnan(error)} == {"edge", "kink", "u", "v", "doubtful"}
    assert (best.errors["fine"], best.errors["twice"]) == pytest.approx((0.1, 0.2), rel=1e-3)
    assert [best.caveats[name].split()[-1] for name in ("edge", "kink", "u")] == ["edge", "kink", "curvature"]


def test_a_false_minimum_is_left_with_or_without_scattered_starts():
    model = measured({"x": {"value": -1, "bounds": [-2, 2]}}, square=("x^2", 1, 0.1), side=("x", 1, 1))
    for starts in 0, 8:
        assert mach3py.optimize(model, starts=starts).best.values["x"] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("event_count", [100, 300, 1000])
def test_least_chi2_over_a_shift_matches_every_stair(event_count):
    rng = np.random.default_rng(event_count)
    energy, edges = rng.uniform(0.4, 1.6, event_count), np.linspace(0.5, 1.5, 11)
    data = rng.poisson(5 * event_count * np.diff(edges) / 1.2)
    sample = {
        "events": {"arrays": {"energy": energy, "reco": energy}},
        "weight": 5,
        "bins": {"variable": "reco", "edges": edges.tolist()},
        "oscillation": "none",
        "data": {"counts": data.tolist()},
    }
    shift = {"shift": "scale", "variable": "reco", "by": "scale * energy"}
    parameters = {"scale": {"gaussian": {"mean": 0, "sigma": 0.02}}}
    model = mach3py.load({"parameters": parameters, "systematics": [shift], "samples": {"near": sample}})
    crossings = np.unique((edges[:, None] / energy - 1).clip(-0.2, 0.2))
    scales = np.clip(0, crossings[:-1] + 1e-10, crossings[1:] - 1e-10)
    rates = 5 * np.diff(np.searchsorted(np.sort(energy), edges / (1 + scales[:, None])), axis=1) + 1e-100
    expected = 2 * (rates - data + data * np.log(data / rates)).sum(1) + (scales / 0.02) ** 2
    best = mach3py.optimize(model).best
    assert best.chi2 == pytest.approx(expected.min(), abs=0.1)
    assert 0 <= best.restart_spread < 5


def test_feldman_cousins_interval_holds_a_best_fit_between_its_values():
    model = measured({"x": {"value": 0, "bounds": [-20, 20]}}, x=("x", 3, 1))
    (construction,) = mach3py.toys(model, count=300, feldman_cousins={"x": [-10, 0, 10]}).constructions.values()
    assert np.array(construction.intervals["90%"]) == pytest.approx(np.array([[3 - 1.645, 3 + 1.645]]), abs=0.25)


def test_failures_are_counted_and_never_used(tmp_path, command):
    config = {
        "parameters": {"x": {"value": 2}, "y": {"value": 1}},
        "measurements": {
            "root": {"of": "sqrt(x - y + 3)", "gaussian": {"mean": 2, "sigma": 0.1}},
            "x": {"of": "x", "gaussian": {"mean": 2, "sigma": 0.001}},
        },
    }
    found = mach3py.profile(mach3py.load(config), {"y": [0.9, 1, 50]})
    assert np.isnan(found.delta_chi2).tolist() == [False, False, True]
    assert [(at, "not a number" in reason) for at, reason in found.failures] == [({"y": 50}, True)]
    config["measurements"]["root"]["gaussian"]["mean"] = -1
    (path := tmp_path / "fit.yaml").write_text(json.dumps(config))
    assert "1 SEARCHES FAILED" in command("optimize", path, code=1).stdout
    with pytest.raises(UserError, match="the best fit, from which this study begins, has failed"):
        mach3py.profile(mach3py.load(path), "y")


def test_profiles_of_a_linear_model():
    found = mach3py.profile(linear(), "a", points=9, throws=400)
    parabola = ((found.axes["a"] - 2) / 1.3) ** 2
    assert 13 < parabola[[0, -1]].min() < 25
    np.testing.assert_allclose(found.delta_chi2, parabola, atol=1e-4)
    np.testing.assert_allclose(found.marginal.delta_chi2, parabola - parabola.min(), atol=0.01)
    np.testing.assert_allclose(found.intervals["2σ"], [(-0.6, 4.6)], atol=5e-3)
    values = np.array([-2, 0.5, 1, 6])
    expression = mach3py.profile(linear(), {"a - b": values})
    np.testing.assert_allclose(expression.delta_chi2, (values - 1) ** 2 / (0.25 + 4 * 1.44), atol=1e-3)
    assert np.isnan(expression.intervals["3σ"]).all()
    plane = mach3py.profile(linear(), {"a": [1, 2, 4], "a + b": [2, 3]})
    a, total = np.meshgrid(*plane.axes.values(), indexing="ij")
    np.testing.assert_allclose(plane.delta_chi2, ((total - a - 1) / 1.2) ** 2 + ((total - 3) / 0.5) ** 2, atol=1e-3)
    assert plane.thresholds["1σ"] == pytest.approx(2.2957, abs=1e-4)


def test_intervals_at_a_bound_round_a_circle_and_at_the_end_of_an_expression():
    np.testing.assert_allclose(mach3py.profile(bounded_gaussian(0.5), "mu").intervals["1σ"], [(0, 1.5)], atol=5e-3)
    model = measured(
        {"phase": {"value": 0, "periodic": ["-pi", "pi"]}}, c=("cos(phase)", -1, 0.2), s=("sin(phase)", 0, 0.2)
    )
    end = np.pi - 2 * np.arcsin(0.1)
    np.testing.assert_allclose(mach3py.profile(model, "phase").intervals["1σ"], [(end, -end)], atol=1e-3)
    found = mach3py.profile(model, {"cos(phase)": [-1, -0.9, 1, 1.1]})
    np.testing.assert_allclose(found.delta_chi2, [0, 5, 100, np.inf], atol=0.01)
    assert (found.intervals["1σ"][0][0], len(found.failures)) == (-1, 1)


def test_the_marginal_differs_from_the_profile_as_quadrature_says():
    """The nuisance's width grows with the parameter, and it has a mode of each sign."""
    parameters = {"a": {"value": 1, "bounds": [0.5, 4]}, "b": {"value": 1, "abs_bounds": [0.2, 6]}}
    model = measured(parameters, ratio=("abs(b) / a", 1, 0.3), sign=("b", 1, 3), own=("a", 1.5, 1))
    found = mach3py.profile(model, {"a": [0.5, 1, 2, 4]}, throws=2000)

    def integral(a):
        sides = (
            quad(lambda b: np.exp(-chi2(model, {"a": a, "b": b}) / 2), *side)[0] for side in [(-6, -0.2), (0.2, 6)]
        )
        return -2 * np.log(sum(sides))

    exact = np.array([integral(a) for a in found.axes["a"]])
    assert (abs(found.marginal.delta_chi2 - exact + exact.min()) < 4 * found.marginal.error).all()
    assert found.marginal.error.max() < 0.05 < 1 < abs(found.marginal.delta_chi2 - found.delta_chi2).max()


def test_parts_and_cores_change_nothing(tmp_path):
    def run(folder, cores, **options):
        model = counting({"toy": 4}, {"sampler.cores": cores})
        return mach3py.profile(model, "signal", folder and tmp_path / folder, points=7, throws=50, **options)

    whole = to_json(run(None, 1))
    assert [run(f"job{k}", 2, part=(k, 3)) for k in (1, 3)] == [None, None]
    shutil.copytree(tmp_path / "job3", tmp_path / "job1", dirs_exist_ok=True)
    kept = {path: path.stat().st_mtime_ns for path in (tmp_path / "job1/pieces").glob("point-*")}
    assert sorted(path.stem for path in kept) == [f"point-{i}" for i in (0, 2, 3, 5, 6)]
    (damaged := next(iter(kept))).write_bytes(damaged.read_bytes()[:200])
    assert to_json(run("job1", 3)) == whole == (tmp_path / "job1/profile.json").read_text().strip()
    assert all(path.stat().st_mtime_ns == time for path, time in kept.items() if path != damaged)
    with pytest.raises(UserError, match="differs in its seed"):
        run("job1", 1, seed=2)
    (tmp_path / "profile.json").write_text("mine")
    with pytest.raises(UserError, match="was not made by this study"):
        run(".", 1)


@pytest.mark.parametrize(
    ("quantities", "options", "message"),
    [
        ("sgnal", {}, "did you mean 'signal'"),
        ({"signal": [1, 9]}, {}, "outside its bounds"),
        ({"signal": [2, 1]}, {}, "increase"),
        (["signal", "background", "signal + 1"], {}, "one or two"),
        ("2 * signal", {"throws": 10}, "free parameters"),
        ("signal", {"part": (1, 2)}, "output folder"),
        ("signal", {"part": (0, 2)}, "K from 1"),
        ("1 + 2", {}, "is fixed"),
    ],
)
def test_bad_profiles(quantities, options, message):
    with pytest.raises(UserError, match=message):
        mach3py.profile(counting(), quantities, **options)


@pytest.fixture(scope="module")
def toy_of_demo():
    model = mach3py.load(shipped("configs/t2k_like.yaml"))
    rng = np.random.default_rng(5)
    return model.with_data({name: rng.poisson(counts) for name, counts in model.data.items()})


def test_each_ordering_and_octant_across_stairs(toy_of_demo):
    before, found = toy_of_demo.log_likelihood(), mach3py.optimize(toy_of_demo, only=["dm2_32"])
    assert (len(found.fits), found.failed, toy_of_demo.log_likelihood()) == (4, 0, before)
    rng, tracker = np.random.default_rng(1), toy_of_demo.parameters
    for fit in found.fits:
        assert fit.region == {
            "ordering": "normal" if fit.values["dm2_32"] > 0 else "inverted",
            "octant": "upper" if fit.values["sin2_theta23"] >= 0.5 else "lower",
        }
        assert fit.chi2 == pytest.approx(chi2(toy_of_demo, fit.values))
    best = {name: found.best.values[name] for name in tracker}
    assert all(best[name] for name in SHIFTS)
    moved = (best | {n: best[n] + rng.normal(0, 0.3) * found.best.errors[n] for n in SHIFTS} for _ in range(300))
    assert min(chi2(toy_of_demo, values) for values in moved) > found.best.chi2 - 0.15
    landscape = Landscape(toy_of_demo)
    quick = Minimiser(landscape).everywhere(landscape.target.start)  # as a toy is fitted
    np.testing.assert_allclose(sorted(m.chi2 for m in quick), [fit.chi2 for fit in found.fits], atol=0.3)


def test_blind_parameters_and_their_sides_stay_hidden():
    model = mach3py.load(
        shipped("configs/t2k_like.yaml"), {f"parameters.{n}.blind": True for n in ("dm2_32", "delta_cp")}
    )
    text = to_json([mach3py.optimize(model, only=["mec_norm"]), mach3py.scan(model, points=2), mach3py.vary(model)])
    assert not any(
        word in text
        for word in ("dm2_32", "delta", "normal", "inverted")
        if f'"{word}' in text.replace("delta_chi2", "")
    )
    assert "sin_delta" not in text
    for study in mach3py.profile, mach3py.scan, mach3py.vary:
        with pytest.raises(UserError, match="delta_cp is blind"):
            study(model, "delta_cp")
    with pytest.raises(UserError, match="delta_cp is blind"):
        mach3py.profile(model, "jarlskog")


def test_the_odds_of_the_orderings_count_only_in_the_marginal():
    parameters = {"dm2_32": {"value": 1, "abs_bounds": [0.1, 2]}, "a": {"value": 0}}
    terms = {"size": {"of": "abs(dm2_32)", "gaussian": {"mean": 1, "sigma": 0.1}}}
    terms["a"] = {"of": "a - sign(dm2_32)", "gaussian": {"mean": 0, "sigma": 1}}
    odds = {"normal": 4, "inverted": 1}
    model = mach3py.load({"parameters": parameters, "measurements": terms, "ordering_prior": odds})
    found = mach3py.profile(model, {"a": [-1, 1]}, throws=3000)
    np.testing.assert_allclose(found.delta_chi2, 0, atol=1e-4)
    np.testing.assert_allclose(found.by_ordering["inverted"], [0, 4], atol=1e-4)
    np.testing.assert_allclose(found.marginal.by_ordering["inverted"], [0, 4], atol=0.05)
    expected = 2 * np.log((4 + np.exp(-2)) / (1 + 4 * np.exp(-2)))
    np.testing.assert_allclose(found.marginal.delta_chi2, [expected, 0], atol=0.05)


def test_the_tutorial_against_minuit(reference, tmp_path):
    """Minuit cannot follow a staircase, so the shifts are fixed. The binned splines have kinks, and so no errors."""
    with contextlib.chdir(reference / "mach3/tutorial"):
        mach3py.convert("TutorialConfigs/FitterConfig.yaml", tmp_path / "fit.yaml")

    def toy(seed, fixed):
        model = mach3py.load(tmp_path / "fit.yaml", {f"parameters.{name}.fixed_at": x for name, x in fixed.items()})
        rng = np.random.default_rng(seed)
        model = model.with_data({name: rng.poisson(counts) for name, counts in model.data.items()})
        fits, theirs = mach3py.optimize(model).fits, minuit(model, {n: p.start for n, p in model.parameters.items()})
        ours = min(fits, key=lambda fit: abs(fit.chi2 - theirs.fval))
        assert theirs.valid
        assert ours.chi2 == pytest.approx(theirs.fval, abs=1e-4)
        return model, fits[0], ours, theirs.hesse()

    shifts = {"EResLep": 0, "EResTot": 0}
    toy(1, shifts)
    model, best, ours, theirs = toy(3, shifts | {f"BinnedSplineParam{k}": 1 for k in range(1, 6)})
    for name in model.parameters.free:
        assert ours.values[name] == pytest.approx(theirs.values[name], abs=0.01 * theirs.errors[name])
        assert ours.errors[name] == pytest.approx(theirs.errors[name], rel=0.01)
    theirs = minuit(model, best.values).minos("Norm_Param_0")
    ends = theirs.values["Norm_Param_0"] + np.array([theirs.merrors[0].lower, theirs.merrors[0].upper])
    np.testing.assert_allclose(mach3py.profile(model, "Norm_Param_0", points=15).intervals["1σ"], [ends], atol=3e-4)
    values, mirror = [0.4, 0.45, 0.58, 0.65], {"delm2_23": -best.values["delm2_23"] - 7.5e-5}
    starts = [best.values | side | {"delta_cp": phase} for side in ({}, mirror) for phase in (-1.5, 1.5)]
    least = [min(minuit(model, start, {"sin2th_23": x}).fval for start in starts) for x in values]
    found = mach3py.profile(model, {"sin2_theta23": values})
    np.testing.assert_allclose(found.delta_chi2 + found.chi2, least, atol=2e-3)
