"""One experiment's posterior as another's prior: every reference value, and every trap."""

import math
from functools import cache

import numpy as np
import pytest
from examples import agree, example, figures

import mach3py
from mach3py import UserError

BETA = {"parameters.ax.prior": {"scipy": {"beta": {"a": 2, "b": 8}}}}
THEORIES = {
    "M1": {},
    "M2": {"parameters.k.fixed_at": 2.5, "parameters.q.fixed_at": 2},
    "beta.M1": BETA,
    "freek": {"parameters.k": {"value": 8, "bounds": [1, 16]}},
}
FLAT_IN_AY = {"parameters.ax.prior": {"flat_in": "ay"}}


class Stages:
    """`data` is "X", "Y" or "XY", or "X_given_Y" and the like for a second stage."""

    def __init__(self, fit, folder):
        self._fit, self._folder = fit, folder
        self.chain, self.file, self.log_z = map(cache, (self.chain, self.file, self.log_z))

    def model(self, theory, data, changes=None):
        now, _, before = data.partition("_given_")
        earlier = {"prior_from": str(self.file(theory, before))} if before else {}
        return example("sequential", THEORIES[theory] | {"use": list(now)} | earlier | (changes or {}))

    def chain(self, theory, data):
        return self._fit(self.model(theory, data))

    def file(self, theory, data):
        mach3py.hand_over(self.chain(theory, data), path := self._folder / f"{theory}-{data}.yaml")
        return path

    def log_z(self, theory, data):
        return mach3py.evidence(self.model(theory, data))


@pytest.fixture(scope="module")
def stages(fit, tmp_path_factory):
    return Stages(fit, tmp_path_factory.mktemp("stages"))


def of_both(chain, theory):
    found = {key: x for name in ("ax", "ay", *chain.free) for key, x in figures(chain, f"{theory}.XY", name).items()}
    return found | ({"freek.XY.corr": np.corrcoef(chain["ax"], chain["k"])[0, 1]} if "k" in chain.free else {})


@pytest.mark.parametrize("theory", ["M1", "M2"])
def test_posteriors(reference, fit, stages, theory):
    found = figures(stages.chain(theory, "X"), f"{theory}.X", "ax") | of_both(stages.chain(theory, "XY"), theory)
    found |= figures(stages.chain(theory, "Y"), f"{theory}.Y", "ay")
    found |= figures(fit(stages.model(theory, "XY", FLAT_IN_AY)), f"{theory}.XY_flat_in_ay", "ax")
    agree(reference, "sequential", (f"{theory}.X", f"{theory}.Y"), found)


@pytest.mark.parametrize(
    ("theory", "data"),
    [
        *((theory, data) for theory in ("M1", "M2", "freek") for data in ("Y_given_X", "X_given_Y")),
        ("beta.M1", "Y_given_X"),
    ],
)
def test_either_order_agrees_with_the_joint_fit(reference, stages, theory, data):
    """A prior that counted twice would show with beta, and a lost correlation with freek."""
    agree(reference, "sequential", f"{theory}.XY.", of_both(stages.chain(theory, data), theory), slack=1.5)
    agree(reference, "sequential", f"{theory}.lnZ.XY", {f"{theory}.lnZ.XY": stages.log_z(theory, data).log_evidence})


@pytest.mark.parametrize("theory", ["beta.M1", "freek"])
def test_the_variants_jointly(reference, stages, theory):
    found = of_both(stages.chain(theory, "XY"), theory) | {f"{theory}.lnZ.XY": stages.log_z(theory, "XY").log_evidence}
    if theory == "freek":
        found["freek.X.corr"] = np.corrcoef(*map(stages.chain(theory, "X").__getitem__, ("ax", "k")))[0, 1]
    agree(reference, "sequential", theory, found)


def test_evidences_and_the_traps_of_another_prior_and_of_multiplying_bayes_factors(reference, stages):
    found = {}
    for data in "X", "Y", "XY", "Y_given_X", "X_given_Y":
        for theory in "M1", "M2":
            whole = stages.log_z(theory, data)
            found[f"{theory}.lnZ.{data}"] = (whole.conditional or whole).log_evidence
        found[f"lnB12.{data}"] = found[f"M1.lnZ.{data}"] - found[f"M2.lnZ.{data}"]
    for data in "Y", "XY":
        other = mach3py.compare({theory: stages.model(theory, data, FLAT_IN_AY) for theory in ("M1", "M2")})
        found[f"lnB12.{data}_flat_in_ay"] = other.log_bayes_factor("M1", "M2").value
    for data in "XY", "Y_given_X", "X_given_Y":
        both = mach3py.compare({theory: stages.log_z(theory, data) for theory in ("M1", "M2")})
        found["P_M1"] = both.probability("M1").value
        agree(reference, "sequential", ("M1.lnZ", "M2.lnZ", "lnB12", "P_M1"), found)
    assert found["lnB12.X"] + found["lnB12.Y"] < found["lnB12.XY"] - 0.4


@pytest.mark.slow
def test_predictions_draw_the_parameters_and_then_the_data(reference, stages):
    found, model = {}, stages.model("M1", "Y")
    sources = {"prior": model, "after_X": stages.model("M1", "Y_given_X"), "after_XY": stages.chain("M1", "Y_given_X")}
    for label, source in sources.items():
        future = mach3py.predict(source, statistic=lambda data: np.sum(data["Y"]["u"] < 0.2), size=100, throws=5000)
        n = future.statistics["statistic"].values
        found |= {
            f"pred.M1.{label}.{k}": x for k, x in (("mean", n.mean()), ("sd", n.std()), ("P_n_ge_45", np.mean(n >= 45)))
        }
    agree(reference, "sequential", "pred.", found)


def test_trap_the_data_or_a_prior_counted_twice(stages):
    first = str(stages.file("M1", "X"))
    renamed = {"unbinned.Z": example("sequential").config.unbinned["X"].model_dump(exclude_none=True)}
    for changes, message in [
        ({"use": ["X", "Y"]}, "has absorbed X, and X would count it twice"),
        ({"use": "Z"} | renamed, "has absorbed X, and Z would count it twice"),
        (BETA, "ax has a prior here that the first fit did not have"),
        ({"prior_from": [first, str(stages.file("M1", "Y"))]}, "its prior would count twice"),
    ]:
        with pytest.raises(UserError, match=message):
            stages.model("M1", "Y_given_X", changes)


def test_trap_each_model_has_its_own_first_stage_and_evidences_need_the_same_data(stages):
    with pytest.raises(UserError, match="held k at another value"):
        stages.model("M2", "Y", {"prior_from": str(stages.file("M1", "X"))})
    with pytest.raises(UserError, match="data"):
        mach3py.compare([stages.model("M1", "Y_given_X"), stages.model("M2", "Y")])


def test_trap_a_shared_nuisance_parameter_cannot_be_left_behind(stages, tmp_path):
    mach3py.hand_over(stages.chain("freek", "X"), tmp_path / "ax.yaml", parameters=["ax"], evidence=False)
    with pytest.raises(UserError, match="k was fitted in the first fit too"):
        stages.model("freek", "Y", {"prior_from": str(tmp_path / "ax.yaml")})


def test_trap_the_density_is_normalised_in_its_bounds_does_not_leak_and_forbids_nothing(stages):
    x, first, second = np.linspace(0, 1, 1001), stages.model("M1", "Y"), stages.model("M1", "X_given_Y")
    exact = np.exp([first.log_likelihood({"ax": value}) for value in x])
    exact /= np.trapezoid(exact, x)
    handed = np.exp([second.log_prior({"ax": value}) - second.parameters.log_normaliser for value in x])
    assert np.trapezoid(handed, x) == pytest.approx(1, abs=0.005) and handed.min() > 0
    assert handed[0] == pytest.approx(exact[0], rel=0.25)  # smoothing across the bound would halve it
    assert abs(np.cumsum(handed - exact) * x[1]).max() < 0.015
    assert second.log_prior({"ax": -1e-9}) == -math.inf
