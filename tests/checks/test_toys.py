"""Toy ensembles, Feldman-Cousins intervals, coverage and fake data."""

import json

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq
from small_models import bounded_gaussian, counting, counting_config, linear, measured

import mach3py
from mach3py import UserError
from mach3py.files import shipped
from mach3py.results.plain import to_json
from mach3py.studies.ranges import accepted
from mach3py.studies.replicas import Replicas

# Feldman and Cousins, Phys. Rev. D 57, 3873, table X: by the measured mean, the 68.27%, 90% and 95% intervals.
TABLE_X = {
    -2.0: [(0, 0.07), (0, 0.40), (0, 0.62)],
    -1.0: [(0, 0.27), (0, 0.81), (0, 1.10)],
    0.0: [(0, 1.00), (0, 1.64), (0, 1.96)],
    0.5: [(0.02, 1.50), (0, 2.14), (0, 2.46)],
    1.5: [(0.56, 2.50), (0.22, 3.14), (0, 3.46)],
    2.0: [(1.00, 3.00), (0.58, 3.64), (0.35, 3.96)],
    3.0: [(2.00, 4.00), (1.37, 4.64), (1.14, 4.96)],
}
LEVELS = {"1σ": 0.682689, "90%": 0.9, "95%": 0.95}


def rise(x, mu):
    return (x - mu) ** 2 - np.minimum(x, 0) ** 2


def exact_critical(mu, level):
    def content(cut):
        low = mu - cut**0.5 if cut < mu**2 else (mu**2 - cut) / (2 * mu) if mu else -np.inf
        return stats.norm.cdf(cut**0.5) - stats.norm.cdf(low - mu)

    return brentq(lambda cut: content(cut) - level, 1e-9, 20)


def test_the_exact_belt_gives_the_published_table():
    grid, item = np.linspace(0, 5.2, 261), bounded_gaussian(0).parameters["mu"]
    for k, level in enumerate(LEVELS.values()):
        roots = np.sqrt([exact_critical(mu, level) for mu in grid])
        for x, row in TABLE_X.items():
            np.testing.assert_allclose(accepted(grid, np.sqrt(rise(x, grid)) - roots, item), [row[k]], atol=0.011)


def test_critical_values_of_a_bounded_gaussian():
    grid = np.array([0, 0.3, 0.6, 1, 3, 3.5])
    found = mach3py.toys(bounded_gaussian(1.5), count=1000, feldman_cousins={"mu": grid}, levels=[*LEVELS, "3sigma"])
    built = found.constructions["all"]
    assert (found.failed, found.unsupported) == (0, ["3σ"])
    np.testing.assert_allclose(built.delta_chi2, rise(1.5, grid), atol=1e-4)
    for name, level in LEVELS.items():
        exact = [exact_critical(mu, level) for mu in grid]
        assert (abs(built.critical[name] - exact) < 3.5 * built.critical_error[name]).all()
        assert built.critical_error[name].max() < 0.1 * exact[-1]
    np.testing.assert_allclose(built.intervals["90%"], [(0.22, 3.14)], atol=0.15)


@pytest.mark.slow
def test_toys_give_the_published_table():
    """The critical values do not depend on the measurement, so one construction serves every row."""
    grid, model = np.array([0, 0.04, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 1, 1.3, 1.6, 2, 5.2]), bounded_gaussian(2)
    built = mach3py.toys(model, count=20_000, feldman_cousins={"mu": grid}, levels=LEVELS).constructions["all"]
    fine = np.linspace(0, 5.2, 521)
    for k, name in enumerate(LEVELS):
        np.testing.assert_allclose(built.intervals[name], [TABLE_X[2.0][k]], atol=0.03)
        roots = np.sqrt(np.interp(fine, grid, built.critical[name]))
        for x, row in TABLE_X.items():
            found = accepted(fine, np.sqrt(rise(x, fine)) - roots, model.parameters["mu"])
            np.testing.assert_allclose(found, [row[k]], atol=0.03)


def test_throwing_a_nuisance_restores_wilks_theorem():
    def critical(throw):
        found = mach3py.toys(linear(), count=600, feldman_cousins={"a": [1]}, levels=[0.9], throw=throw)
        return found.constructions["all"].critical["90%"][0]

    assert critical("nuisances") == pytest.approx(2.706, rel=0.25)
    assert critical("none") == pytest.approx(2.706 * 0.25 / 1.69, rel=0.25)


@pytest.mark.slow
def test_delta_cp_gets_a_construction_in_each_ordering(tmp_path):
    fixed = {f"parameters.{name}.fixed_at": 0 for name in ("removal_energy", "energy_scale", "pion_tagging")}
    model = mach3py.load(shipped("configs/t2k_like.yaml"), fixed)
    found = mach3py.toys(model, count=2, feldman_cousins={"delta_cp": [-1.9, 1.5]})
    profile = mach3py.profile(model, {"delta_cp": [-1.9, 1.5]})
    assert found.failed == 0
    for ordering, curve in profile.by_ordering.items():
        np.testing.assert_allclose(found.constructions[ordering].delta_chi2, curve, atol=1e-3)
    assert found.constructions["inverted"].p_value[1] == 0 < found.constructions["normal"].p_value[0]
    assert mach3py.plot_study(found, tmp_path, formats=["png"]) == [tmp_path / "toys.png"]


def test_an_ensemble_is_unbiased_and_its_chi2_has_the_right_distribution():
    model = counting({"toy": 1})
    found, best = (
        mach3py.toys(model, count=400, at={"signal": 1.5}, starts=0),
        mach3py.optimize(counting({"asimov": {"signal": 1.5}})).best,
    )
    signal, background = found.parameters.values()
    assert (found.failed, set(signal.true)) == (0, {1.5})
    assert background.true.std() == pytest.approx(0.2, rel=0.15)
    assert abs(signal.bias) < 3.5 * signal.bias_error
    assert signal.spread == pytest.approx(best.errors["signal"], rel=0.12)
    assert stats.kstest(found.chi2, "chi2", [13]).pvalue > 0.005
    assert found.p_value == pytest.approx(stats.chi2.sf(found.observed_chi2, 13), abs=4 * found.p_value_error)


def test_failed_toys_are_counted_and_left_out():
    model = measured({"x": {"value": 1}}, root=("sqrt(x)", 1, 1))
    found = mach3py.toys(model, count=60)
    assert 0 < found.failed == sum(found.failures.values()) == np.isnan(found.chi2).sum() < 60
    assert np.isfinite(found.parameters["x"].bias)


def test_parts_cores_and_a_longer_ensemble(tmp_path):
    def run(folder, count, cores=1, **options):
        return mach3py.toys(counting(None, {"sampler.cores": cores}), folder, count=count, starts=0, **options)

    whole = run(None, 34)
    assert to_json(run(None, 34, seed=2)) != to_json(whole)
    np.testing.assert_array_equal(run(tmp_path, 15, 2).chi2, whole.chi2[:15])
    assert run(tmp_path, 34, part=(2, 2)) is None
    made = []
    assert to_json(run(tmp_path, 34, 3, progress=made.append)) == to_json(whole)
    assert next(now.total for now in made if now.stage.startswith("toys")) == 1
    with pytest.raises(UserError, match="differs in its at"):
        run(tmp_path, 34, at={"signal": 2})


def test_replicas_follow_the_likelihood():
    matrix = 40 * (0.6 + 0.4 * np.eye(8))
    config = counting_config(statistic="covariance")
    config["covariances"] = {
        "c": {"samples": "line", "matrix": matrix, "scale": "absolute", "add_data_variance": False}
    }
    config["measurements"] = {"m": {"of": "signal", "gaussian": {"mean": 0, "sigma": 0.3}}}
    config["samples"]["plane"] |= {"statistic": "barlow_beeston", "data": {"counts": np.full((2, 3), 90)}}
    model, rng, rows = mach3py.load(config), np.random.default_rng(1), []
    replicas, before = Replicas(model), model.log_likelihood()
    for _ in range(3000):
        replicas.draw(model.vector(None), rng)
        data, (term,) = replicas.likelihood.data, replicas.likelihood.measurements.gaussians
        rows.append(np.r_[data["line"], data["plane"].ravel(), term.mean])
    rows, spectra = np.array(rows), model.predict()
    np.testing.assert_allclose(rows.mean(0), np.r_[spectra["line"], spectra["plane"].ravel(), 1], rtol=0.02)
    np.testing.assert_allclose(np.cov(rows[:, :8].T), matrix, rtol=0.12)
    variances = np.r_[(spectra["plane"] + model.mc_variance()["plane"]).ravel(), 0.09]
    np.testing.assert_allclose(rows[:, 8:].var(0), variances, rtol=0.1)
    assert model.log_likelihood() == before


def test_coverage_at_a_bound(tmp_path):
    """A central interval never holds the bound, and the highest-density one does unless the data are far above it."""
    model = measured({"mu": {"value": 0, "bounds": [0, 20]}}, x=("mu", 0, 1))
    found = mach3py.toys(model, tmp_path, count=4, coverage="mu", levels=[0.02, 0.95], at={"mu": 10})
    assert (found.failed, [c.coverage for c in found.quantities["mu"].values()]) == (0, [0, 1])
    assert mach3py.plot_study(found, tmp_path, formats=["png"])


@pytest.mark.slow
def test_credible_intervals_cover_when_the_truth_comes_from_the_prior():
    found = mach3py.toys(counting(), count=80, throw="all", coverage=["signal", "background"], levels=[0.5, 0.9])
    assert found.failed == 0
    for level, coverage, _ in (entry for row in found.quantities.values() for entry in row.values()):
        assert abs(coverage - level) < 3 * np.sqrt(level * (1 - level) / 80)


@pytest.fixture
def configs(tmp_path):
    """The fit takes its data from a config that includes it, and adds an effect that the fit lacks."""
    config = counting_config({"asimov": "nominal", "config": "fake.yaml"})
    np.savez(tmp_path / "events.npz", **config["samples"]["line"]["events"]["arrays"])
    for sample in config["samples"].values():
        sample["events"] = "events.npz"
    (tmp_path / "fit.yaml").write_text(json.dumps(config, default=np.ndarray.tolist))
    extra = {"parameters": {"excess": {"fixed_at": 1.2}}, "systematics": [{"norm": "excess", "where": "mode == 1"}]}
    (tmp_path / "fake.yaml").write_text(json.dumps({"include": "fit.yaml"} | extra))
    return tmp_path / "fit.yaml", tmp_path / "fake.yaml"


def test_fake_data(configs):
    fit, fake = configs
    model = mach3py.load(fit)
    np.testing.assert_allclose(model.data["plane"], counting().predict({"signal": 1.2})["plane"])
    assert mach3py.optimize(model).best.values["signal"] == pytest.approx(1.2, abs=1e-3)
    found = mach3py.toys(model, count=100, source=fake, starts=0).parameters["signal"]
    assert found.bias == pytest.approx(0.2, abs=4 * found.bias_error)
    toy = mach3py.load(fit, {"samples.line.data": {"toy": {"seed": 1, "at": {"excess": 9}}, "config": fake}})
    assert toy.data["line"].sum() % 1 == 0 < toy.data["line"].sum() - 4 * model.data["line"].sum()
    fake.write_text(fake.read_text().replace("1.2", "1.3"))
    assert mach3py.load(fit).identity.model != model.identity.model
    with pytest.raises(UserError, match=r"samples.line.data: line has \(1,\) bins, and \(8,\) in the other config"):
        mach3py.load(fit, {"samples.line.bins.edges": [0, 1]})
    with pytest.raises(UserError, match="config goes with asimov or toy"):
        mach3py.load(fit, {"samples.line.data": {"counts": [1] * 8, "config": fake}})


def test_the_commands(configs, command, tmp_path):
    fit, fake = configs
    own = ["--set", "samples.line.data.config=null", "--set", "samples.plane.data.config=null"]
    found = json.loads(command("optimize", fit, *own, "--data-from", fake, "--json").stdout)
    assert found["fits"][0]["values"]["signal"] == pytest.approx(1.2, abs=1e-3)
    line = "profile", fit, "signal=1:1.5:3", "background=0.9,1.1", "-o", tmp_path / "profile"
    assert "part 2/2" in command(*line, "--part", "2/2").stdout
    assert "no point failed" in command(*line).stdout
    assert {path.name for path in (tmp_path / "profile").glob("*.*")} == {"profile.json", "profile.png", "profile.pdf"}
    assert "critical, 1σ" in command("toys", fit, "-n", 40, "--feldman-cousins", "signal=1,1.2", "--starts", 0).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "count is 0"),
        ({"throw": "nuisance"}, "did you mean 'nuisances'"),
        ({"at": {"signal": 7}}, "outside its bounds"),
        ({"feldman_cousins": "signal", "coverage": "signal"}, "leave out coverage"),
        ({"feldman_cousins": ["signal", "background"]}, "one quantity"),
    ],
)
def test_bad_toys(options, message):
    with pytest.raises(UserError, match=message):
        mach3py.toys(counting(), **options)
