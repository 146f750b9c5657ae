"""Handing a posterior over: against exact Gaussians, against the simultaneous fit, and what is refused."""

import json
import math

import numpy as np
import pytest
import yaml
from plain import check_gradient
from scipy import stats

import mach3py
from mach3py import Chain, UserError
from mach3py.files import shipped
from mach3py.parameters.mixtures import Mixture

PRIOR = np.array([[1, 0.5, 0], [0.5, 1, 0.3], [0, 0.3, 1]]) * 0.04
ROWS, SEEN, SIGMA = np.array([[1, 1, 0], [1, -2, 0], [1, 0, 1]]), np.array([2.3, -0.9, 1.8]), 0.1
LINEAR = {
    "parameters": {"p": {"size": 3, "gaussian": {"mean": 1}}, "idle": {"value": 0.5, "bounds": [0, 1]}},
    "correlations": [{"parameters": "p", "covariance": PRIOR.tolist()}],
    "measurements": {
        name: {
            "of": " + ".join(f"{k} * p_{i}" for i, k in enumerate(row) if k),
            "gaussian": {"mean": x, "sigma": SIGMA},
        }
        for name, row, x in zip(("near_1", "near_2", "far"), ROWS, SEEN.tolist(), strict=True)
    },
}
NAMES = ["p_0", "p_1", "p_2"]


def exact(n):
    """The mean, covariance and ln Z after the first n measurements."""
    rows = ROWS[:n]
    covariance = np.linalg.inv(np.linalg.inv(PRIOR) + rows.T @ rows / SIGMA**2)
    data = stats.multivariate_normal(rows.sum(1), rows @ PRIOR @ rows.T + SIGMA**2 * np.eye(n))
    return 1 + covariance @ rows.T @ (SEEN[:n] - rows.sum(1)) / SIGMA**2, covariance, data.logpdf(SEEN[:n])


def assert_follows(mean, covariance, n):
    wanted, matrix, _ = exact(n)
    sigma = np.sqrt(np.diag(matrix))
    assert abs((mean - wanted) / sigma).max() < 0.08 and abs((covariance - matrix) / np.outer(sigma, sigma)).max() < 0.1


def moments(chain):
    draws = np.array([chain[name] for name in NAMES])
    return draws.mean(1), np.cov(draws)


@pytest.fixture(scope="module")
def near(fit):
    return fit(mach3py.load(LINEAR, {"use": "near_*"}), target_ess=5000, seed=1)


@pytest.fixture(scope="module")
def handed(near, tmp_path_factory, command):
    folder = tmp_path_factory.mktemp("handed")
    options = "-o", folder / "near.yaml", "--gaussian", "--mach3", folder / "mach3.yaml", "--json"
    found = json.loads(command("hand-over", near.stored.path, *options).stdout)
    assert list(found["parameters"]) == NAMES  # p_2 through its correlations; `idle` has not changed
    assert found["log_evidence"] == pytest.approx(exact(2)[2], abs=0.04)
    return folder / "near.yaml"


def second(handed, changes=None):
    return mach3py.load(LINEAR, {"use": "far", "prior_from": str(handed)} | (changes or {}))


@pytest.mark.parametrize("sampler", ["hamiltonian", "metropolis"])
def test_two_gaussian_stages_are_exact(fit, handed, sampler):
    chain = fit(second(handed), target_ess=4000, seed=2, sampler=sampler)
    assert_follows(*moments(chain), 3)
    assert mach3py.evidence(chain).log_evidence == pytest.approx(exact(3)[2], abs=0.1)


def test_the_second_config_need_not_name_what_is_handed_over(handed):
    config = {"parameters": {"other": {"fixed_at": 1}}, "prior_from": str(handed)}
    draws = mach3py.load(config).parameters.draw(np.random.default_rng(1), 50_000)[1:]
    assert_follows(draws.mean(1), np.cov(draws), 2)


def test_three_stages_remember_the_first(fit, tmp_path):
    changes = {}
    for name in LINEAR["measurements"]:
        chain = fit(mach3py.load(LINEAR, changes | {"use": name}), target_ess=8000, seed=3)
        found = mach3py.hand_over(chain, tmp_path / f"{name}.yaml")
        changes = {"prior_from": found.file}
    assert_follows(*moments(chain), 3)
    assert abs(found.log_evidence - exact(3)[2]) < 3 * found.error < 0.2
    with pytest.raises(UserError, match="has absorbed near_1"):
        mach3py.load(LINEAR, changes | {"use": "near_1"})


def test_the_file_for_mach3_holds_the_mean_and_covariance(handed):
    entries = [item["Systematic"] for item in yaml.safe_load(handed.with_name("mach3.yaml").read_text())["Systematics"]]
    sigma = np.array([entry["Error"] for entry in entries])
    pairs = [{name: rho for pair in entry["Correlations"] for name, rho in pair.items()} for entry in entries]
    correlation = np.array([[row.get(name, 1) for name in NAMES] for row in pairs])
    mean = np.array([entry["ParameterValues"]["PreFitValue"] for entry in entries])
    assert_follows(mean, correlation * np.outer(sigma, sigma), 2)


def test_mach3s_own_file_keeps_its_other_keys(tmp_path):
    def entry(name, **more):
        return {"Systematic": {"Names": {"FancyName": name}, "Type": "Norm", "Mode": [1], "Error": 9, **more}}

    chain = Chain.from_draws({"a": np.random.default_rng(1).normal(1.1, 0.1, (4, 1000))})
    (like := tmp_path / "xsec.yaml").write_text(
        yaml.safe_dump({"Systematics": [entry("b"), entry("a", FlatPrior=True)]})
    )
    found = mach3py.hand_over(chain, tmp_path / "ours.yaml", mach3=tmp_path / "new.yaml", like=like)
    kept, new = yaml.safe_load((tmp_path / "new.yaml").read_text())["Systematics"]
    assert kept == entry("b") and "not carried over" in found.notes[0]
    values = {"PreFitValue": pytest.approx(1.1, abs=0.01)}
    assert new == entry(
        "a", Error=pytest.approx(0.1, abs=0.01), FlatPrior=False, Correlations=[], ParameterValues=values
    )
    like.write_text(yaml.safe_dump({"Systematics": [entry("a"), entry("b", Correlations=[{"a": 0.5}])]}))
    with pytest.raises(UserError, match="b is correlated with a"):
        mach3py.hand_over(chain, tmp_path / "x.yaml", mach3=tmp_path / "y.yaml", like=like)
    assert not (tmp_path / "x.yaml").exists()


OSCILLATION = {
    "parameters": {
        "dm2_32": {"value": 2.5e-3, "abs_bounds": [2e-3, 3e-3]},
        "delta_cp": {"value": 3, "periodic": ["-pi", "pi"]},
    },
    "measurements": {
        "size": {"of": "abs(dm2_32 + 3e-5)", "gaussian": {"mean": 2.5e-3, "sigma": 5e-5}},
        "phase": {"log_likelihood": "2 * cos(delta_cp - 3 - 0.5 * sign(dm2_32)) + 0.5 * sign(dm2_32)"},
        "later": {"log_likelihood": "sin(delta_cp) - (abs(dm2_32) - 2.45e-3)^2 / 2e-8"},
    },
}


def test_both_orderings_and_a_phase_that_wraps(fit, tmp_path):
    first = fit(mach3py.load(OSCILLATION, {"use": ["size", "phase"]}), target_ess=5000, seed=1)
    with pytest.raises(UserError, match="dm2_32 has both signs"):
        mach3py.hand_over(first, tmp_path / "first.yaml", gaussian=True)
    mach3py.hand_over(first, tmp_path / "first.yaml")
    model = mach3py.load(OSCILLATION, {"use": "later", "prior_from": str(tmp_path / "first.yaml")})
    check_gradient(model, {"dm2_32": -2.5e-3, "delta_cp": -3.0})
    chain = fit(model, target_ess=5000, seed=2)
    x, delta = np.meshgrid(
        np.r_[np.linspace(-3e-3, -2e-3, 200), np.linspace(2e-3, 3e-3, 200)], np.arange(64) * np.pi / 32
    )
    weights = stats.norm.pdf(abs(x + 3e-5), 2.5e-3, 5e-5) * np.exp(
        2 * np.cos(delta - 3 - 0.5 * np.sign(x)) + 0.5 * np.sign(x) + np.sin(delta) - (abs(x) - 2.45e-3) ** 2 / 2e-8
    )
    for name, values in ("dm2_32 > 0", x > 0), ("sin(delta_cp)", np.sin(delta)), ("abs(dm2_32)", abs(x)):
        assert abs(chain.mean(name).value - np.average(values, weights=weights)) < 0.08 * chain.sd(name).value
    assert mach3py.evidence(model).log_evidence == pytest.approx(math.log(weights.mean()), abs=0.06)
    assert chain.priors.normal == pytest.approx(1 / (1 + math.exp(-1)), abs=0.025)


def test_weights_and_conditions_are_handed_over(near, tmp_path):
    extra = {"extra": {"of": "p_0", "gaussian": {"mean": 1.3, "sigma": 0.1}}}
    for k, chain in enumerate([near.reweight(constraints=extra), near.where("p_0 + p_2 > 2.2")]):
        found = mach3py.hand_over(chain, tmp_path / f"{k}.yaml", gaussian=True)
        assert found.parameters["p_0"].mean == pytest.approx(chain.mean("p_0").value, abs=0.002)
        assert found.log_evidence is None
    with pytest.raises(UserError, match="extra would count it twice"):
        second(tmp_path / "0.yaml", {"use": "extra", "measurements": extra})


def test_the_evidence_of_all_is_unknown_once_a_handed_over_parameter_is_narrowed(handed):
    found = mach3py.evidence(second(handed, {"parameters.p.bounds": [0.9, 3]}), error=0.05)
    assert math.isnan(found.log_evidence) and math.isfinite(found.conditional.log_evidence)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"use": ["far", "near_2"]}, "near_2 would count it twice"),
        ({"use": "again", "measurements.again": LINEAR["measurements"]["near_1"]}, "again would count it twice"),
        ({"parameters.p.gaussian.mean": 1.1}, "p_0 has a prior here that the first fit did not have"),
        ({"prior_from": str(shipped("configs/methods/utfit.yaml"))}, "was not written by `mach3py hand-over`"),
        ({"use": "fat"}, "use: unknown sample or measurement 'fat'; did you mean 'far'"),
    ],
)
def test_what_a_second_stage_refuses(handed, changes, message):
    with pytest.raises(UserError, match=message):
        second(handed, changes)


def test_what_a_hand_over_refuses(near, handed, tmp_path):
    before, x = handed.read_bytes(), np.random.default_rng(1).normal(size=(4, 500))
    blind = Chain.from_draws({"a": x})
    blind.stored.header["blind"] = ["a"]
    for chain, path, message in [
        (near, handed, "--force"),
        (Chain.from_draws({"a": x + np.arange(4)[:, None]}), tmp_path / "a.yaml", "has not converged"),
        (Chain.from_draws({"a": x, "b": 2 * x}), tmp_path / "a.yaml", "determine each other"),
        (Chain(blind.stored), tmp_path / "a.yaml", "a is blind"),
    ]:
        with pytest.raises(UserError, match=message):
            mach3py.hand_over(chain, path)
    with pytest.raises(UserError, match="name it under prior_from"):
        mach3py.load(handed)
    assert handed.read_bytes() == before and not list(tmp_path.iterdir())


def sample(seed):
    energy = np.random.default_rng(seed).uniform(0, 5, 200)
    return {
        "events": {"arrays": {"energy": energy}}, "weight": 0.37, "oscillation": "none", "data": {"asimov": "nominal"},
        "bins": {"variable": "energy", "edges": [0, 1, 2, 3, 4, 5]},
    }  # fmt: skip


SAMPLES = {
    "parameters": {name: {"gaussian": {"mean": 1.1, "sigma": 0.1}} for name in "abc"},
    "samples": {"near": sample(1), "far": sample(2)},
    "systematics": [{"norm": "a", "samples": "far"}, {"norm": "b", "where": "energy < 2.5"}, {"norm": "c"}],
}


def test_use_keeps_some_data_and_what_acts_on_them():
    whole, at = mach3py.load(SAMPLES), {"a": 1.3, "b": 0.8}
    parts = [mach3py.load(SAMPLES, {"use": name}) for name in ("near", "far")]
    assert [list(part.data) for part in parts] == [["near"], ["far"]] and parts[0].constrained == ["b", "c"]
    assert sum(part.log_likelihood(at) for part in parts) == pytest.approx(whole.log_likelihood(at))
    with pytest.raises(UserError, match="unknown sample 'fat'"):
        mach3py.load(SAMPLES, {"use": "near", "systematics.0.samples": "fat"})
    joined = {"samples": "*", "matrix": np.eye(10), "scale": "absolute", "add_data_variance": True}
    with pytest.raises(UserError, match="`use` parts them"):
        mach3py.load(SAMPLES, {"use": "near", "covariances.both": joined})


def test_asimov_data_are_known_again_under_another_name_and_rounding(fit, tmp_path):
    first = mach3py.load(SAMPLES, {"use": "near"})
    mach3py.hand_over(fit(first, target_ess=400, seed=1), tmp_path / "near.yaml", evidence=False)
    again = sample(1) | {"data": {"counts": first.data["near"] * (1 + 1e-14)}}
    with pytest.raises(UserError, match="far would count it twice"):
        mach3py.load(SAMPLES, {"use": "far", "samples.far": again, "prior_from": str(tmp_path / "near.yaml")})


@pytest.mark.slow
def test_the_demo_in_two_stages_agrees_with_its_simultaneous_fit(fit, tmp_path):
    demo, file = shipped("configs/t2k_like.yaml"), tmp_path / "near.yaml"
    found = mach3py.hand_over(fit(mach3py.load(demo, {"use": "near_*"})), file, gaussian=True, evidence=False)
    assert len(found.parameters) == 14 and max(p.mismatch for p in found.parameters.values()) < 0.05
    staged = fit(mach3py.load(demo, {"use": ["far_*", "reactor"], "prior_from": str(file)}), target_ess=600)
    together = fit(mach3py.load(demo), target_ess=600)
    for name in "dm2_32 > 0", "abs(dm2_32)", "sin_delta", *(name for name in together.free if name != "dm2_32"):
        for ours, theirs in (staged.mean(name), together.mean(name)), (staged.sd(name), together.sd(name)):
            noise = math.hypot(ours.error, theirs.error, together.sd(name).value / math.sqrt(1000))
            assert abs(ours.value - theirs.value) < 4 * noise, name


def test_the_noise_of_a_fitted_density_is_its_scatter():
    rng, n = np.random.default_rng(1), 500
    later = rng.normal([[1.5], [0], [0]], [[0.5], [1], [0.3]], (3, 4000))
    fitted = (stats.multivariate_normal(x.mean(1), np.cov(x)) for x in rng.normal(size=(300, 3, n)))
    scatter = np.std([density.logpdf(later.T).mean() for density in fitted])
    true = Mixture(np.zeros(1), np.zeros((1, 3)), np.eye(3)[None], np.zeros(3))
    assert math.sqrt(true.sensitivity(later, np.ones(4000)) / n) == pytest.approx(scatter, rel=0.12)
    assert true.sensitivity(rng.normal(size=(3, 4000)), np.ones(4000)) < 0.01
