"""What a chain says about its modes: the verdict, `diagnose`, unvisited orderings and reweighting."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from mode_models import SPLITTING, SPLITTING_PEAK, make_comb_model, make_flat, make_model, run_fit

import mach3py
from mach3py import Chain, UserError
from mach3py.fitting import checkpoints
from mach3py.inference.mode_search import catalogue

PENALTY = 25


@pytest.fixture(scope="module")
def comb(tmp_path_factory):
    return run_fit(make_comb_model(), tmp_path_factory.mktemp("comb"))


@pytest.fixture(scope="module")
def normal_only(tmp_path_factory):
    """The inverted ordering is e^-PENALTY as likely, and in it the upper octant is as likely as the lower."""
    parameters = {"dm2_32": SPLITTING, "sin2_theta23": make_flat(0.3, 0.7, 0.55)}
    ordering = f"{SPLITTING_PEAK} - where(dm2_32 > 0, 0, {PENALTY})"
    model = make_model(parameters, ordering=ordering, octant=("abs(sin2_theta23 - 0.5)", 0.08, 0.01))
    return run_fit(model, tmp_path_factory.mktemp("normal"))


def test_diagnose_lists_every_mode(comb, cli):
    modes = mach3py.diagnose(comb)["modes"]
    expected = sorted(2 * math.pi * turn + phase for turn in range(5) for phase in (math.pi / 3, 5 * math.pi / 3))
    assert sorted(mode["values"]["x"] for mode in modes) == pytest.approx(expected, abs=1e-3)
    for mode in modes:
        assert mode["mass"] == pytest.approx(0.1, abs=0.4 * mode["log_mass_error"])
        assert mode["visit_fraction"] == pytest.approx(np.mean(abs(comb["x"] - mode["values"]["x"]) < 1))
    assert comb.convergence.converged
    assert "modes, the heaviest first" in cli("diagnose", comb.stored.path)


def test_chains_that_agree_on_the_wrong_modes_have_not_converged(comb, rng):
    kept = np.flatnonzero(comb["x"] > 7)
    rows = rng.choice(kept, comb.stored.shape)
    header = {key: value for key, value in comb.stored.header.items() if key != "convergence"}
    partial = Chain(replace(comb.stored, header=header, read=lambda *key: comb.stored.read(*key).ravel()[rows]))
    assert partial.convergence.r_hat < 1.01
    (problem,) = partial.convergence.problems
    assert "of the mass and 0.0% of the draws" in problem
    assert problem in partial.reweight(priors={"y": {"gaussian": {"mean": 0, "sigma": 5}}}).convergence.problems


def test_selections_and_new_priors_are_not_held_to_the_masses(comb, tmp_path):
    assert comb.where("x > 7").convergence.converged
    assert mach3py.open_chain(comb.where("x > 7").save(tmp_path), thin=2).convergence.converged
    assert comb.reweight(priors={"x": {"density": "x"}}).convergence.converged


def test_passes_that_keep_finding_mass_deny_convergence(tmp_path, monkeypatch):
    monkeypatch.setattr(
        catalogue._CatalogueBuilder, "confirm_by_tempering", lambda builder: builder._update_mixtures({}) or {0}
    )
    assert run_fit(make_comb_model(), tmp_path).convergence.problems == [
        "the independent passes from the prior kept finding further modes"
    ]


def test_blind_modes_are_not_listed(tmp_path):
    chain = run_fit(make_model({"dm2_32": SPLITTING | {"blind": True}}, peak=SPLITTING_PEAK), tmp_path, draws=50)
    assert mach3py.diagnose(chain)["modes"] is None
    assert len(mach3py.diagnose(mach3py.open_chain(tmp_path, unblind=True))["modes"]) == 2


def test_unvisited_ordering_gets_its_mass(normal_only):
    assert (normal_only["dm2_32"] > 0).all()
    cases = {"dm2_32 < 0": 1, "not (dm2_32 > 0)": 1, "dm2_32 < 0 and sin2_theta23 > 0.5": 0.5}
    for condition, fraction in cases.items():
        probability = normal_only.probability(condition)
        assert probability.bound is None
        assert probability.error < 0.2 * probability.value
        assert probability.value == pytest.approx(fraction * math.exp(-PENALTY), abs=4 * probability.error, rel=0)
    assert math.log(normal_only.bayes_factor("dm2_32 > 0").value) == pytest.approx(PENALTY, abs=0.3)
    summary = mach3py.summarize(normal_only)
    assert math.log(summary["ordering"]["inverted"]) == pytest.approx(-PENALTY, abs=0.3)
    assert "no draw has the inverted ordering: its probability is the mass of its modes" in summary["notes"]


@pytest.mark.parametrize("condition", ["dm2_32 < 2.3e-3", "dm2_32 < 0 or sin2_theta23 > 0.69", "sin2_theta23 > 0.69"])
def test_condition_that_a_visited_ordering_can_meet_gets_a_bound(normal_only, condition):
    probability = normal_only.probability(condition)
    assert probability.bound == "upper"
    assert probability.value > 1e-4


def test_reweighting_toward_an_unvisited_ordering_is_right_or_refused(normal_only):
    def reweight(log_preference):
        normal = {"ordering": "normal", "likelihood": f"exp(-{log_preference})"}
        return normal_only.reweight(
            constraints={"normal": normal, "inverted": {"ordering": "inverted", "likelihood": "1"}}
        )

    assert math.log(reweight(10).probability("dm2_32 < 0").value) == pytest.approx(10 - PENALTY, abs=0.3)
    with pytest.raises(UserError, match="where the chain has no draws"):
        reweight(PENALTY)


def test_reweighting_toward_an_unvisited_tooth_is_refused(tmp_path):
    chain = run_fit(make_model({"x": make_flat(-2, 2, 1)}, peaks=("x^2", 1, 0.05), side="7 * x"), tmp_path)
    assert (chain["x"] > 0).all()
    with pytest.raises(UserError, match="to mode 2, where the chain has no draws"):
        chain.reweight(constraints={"other_side": {"likelihood": "exp(-7 * x)"}})


def test_run_stored_without_a_catalogue_gets_one_when_it_resumes(tmp_path, monkeypatch):
    monkeypatch.setitem(checkpoints.environment(), "mach3py", "later")
    formats = shutil.copytree(Path(__file__).parents[1] / "formats", tmp_path / "formats")
    assert mach3py.diagnose(formats / "biased")["modes"] is None
    chain = mach3py.fit(formats / "fit.yaml", formats / "stopped", target_ess=200)
    assert chain.convergence.converged
    assert sum(mode["visit_fraction"] for mode in mach3py.diagnose(chain)["modes"]) == pytest.approx(1)
