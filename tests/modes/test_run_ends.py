"""Every run ends: improper posteriors, stalled chains, too little memory, and signals before the chains begin."""

import os
import signal

import numpy as np
import plain
import pytest
from mode_models import make_comb_model, make_flat, make_model, run_fit

import mach3py
from mach3py import Interrupted, UserError
from mach3py.fitting import preparation_checkpoint
from mach3py.fitting.draw_monitor import DrawMonitor
from mach3py.inference.mode_search.search_density import SearchDensity
from mach3py.model import memory
from mach3py.model.coordinates import Coordinates
from mach3py.samplers.sampler import Sampler
from mach3py.samplers.state import Settings

FREE = {"value": 1}
IMPROPER = {
    "a flat direction": ({"x": FREE, "y": FREE, "z": FREE}, {"sum": ("x + y", 0, 1), "z": ("z", 0, 1)}, "in x, y;"),
    "a plateau": ({"x": FREE}, {"peak": "log(exp(-x^2) + 0.01)"}, "in x;"),
    "one open side": ({"x": FREE}, {"limit": "-exp(x)"}, "in x;"),
    "log-flat to 0": ({"x": make_flat(0, 10, 1, prior="log_uniform")}, {"limit": ("x", 0, 1)}, "in x;"),
    "unbounded growth": ({"x": FREE, "y": FREE}, {"slope": "x", "y": ("y", 0, 1)}, "in x;"),
}


def make_zero_count_model(norm):
    return plain.model({"n": norm}, [{"norm": "n"}], edges=[0, 2], weight=3, data={"counts": [0]})


@pytest.mark.parametrize("case", IMPROPER)
def test_improper_posterior_is_refused_with_its_parameters(case, tmp_path):
    parameters, terms, names = IMPROPER[case]
    with pytest.raises(UserError, match=f"improper.* {names}"):
        run_fit(make_model(parameters, **terms), tmp_path)


@pytest.mark.parametrize("term", [("x", 0, 1e7), "-log(1 + x^2)"])
def test_wide_or_heavy_tailed_posterior_is_not_taken_for_improper(term, tmp_path):
    assert run_fit(make_model({"x": FREE}, term=term), tmp_path, draws=1000).probability(
        "x > 0"
    ).value == pytest.approx(0.5, abs=0.1)


def test_chains_that_stop_gaining_effective_samples_end_the_run(tmp_path, monkeypatch):
    """x y is measured, so the marginal of x falls as 1/|x|, along a curve that no straight probe follows."""
    monkeypatch.setattr("mach3py.fitting.run.MAX_TRAJECTORIES_PER_ESS", 100)
    model = make_model({"x": FREE, "y": FREE}, product=("x * y", 1, 0.1))
    chain = run_fit(model, tmp_path)
    assert not chain.convergence.converged
    assert chain.convergence.problems[0].startswith(("x has stalled", "y has stalled"))
    assert len(run_fit(model, tmp_path)) == len(chain)


def test_monitor_names_a_parameter_that_is_infinite_or_unchanged(rng):
    monitor = DrawMonitor(["a", "b"], Coordinates.plain(2)._replace(knees=np.array([0, 1.0])), Settings(True, 0, 1))
    with pytest.raises(UserError, match="infinity in b,"):
        monitor.check_draws(np.array([[0, -800.0]]))
    for _ in range(6):
        monitor.check_draws(np.column_stack([np.ones(1000), rng.random(1000)]))
    with pytest.raises(UserError, match="stalled: a did not change"):
        monitor.check_draws(np.column_stack([np.ones(1000), rng.random(1000)]))


def test_infinite_draws_are_never_saved(tmp_path, monkeypatch):
    step = Sampler.step

    def step_to_infinity(sampler, *arguments):
        state, draws = step(sampler, *arguments)
        return state, draws - np.inf

    monkeypatch.setattr(Sampler, "step", step_to_infinity)
    with pytest.raises(UserError, match="infinity in x"):
        run_fit(make_model({"x": plain.UNIT_GAUSSIAN}), tmp_path)
    assert mach3py.status(tmp_path).draws.by_chain == [0] * 4


@pytest.mark.parametrize("norm", [make_flat(0, 10, 1), make_flat(0, np.inf, 0), make_flat(0, 1e4, 300)])
def test_upper_limit_from_zero_counts_mixes_well(norm, tmp_path):
    model = make_zero_count_model(norm)
    chain = run_fit(model, tmp_path, draws=1000)
    assert chain.convergence.ess > 600
    limit = np.log(10) / model.predict({"n": 1}).popitem()[1].sum()
    assert chain.probability(f"n > {limit}").value == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize(
    "study", [run_fit, lambda model, _: mach3py.optimize(model), lambda model, _: mach3py.evidence(model)]
)
def test_model_too_large_for_memory_is_told_so(study, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 1e8)
    model = make_model({"p": {"size": 2000, **plain.UNIT_GAUSSIAN}})
    with pytest.raises(UserError, match=r"2000 free parameters .* 0\.\d GB of memory, and the limit here is 0\.1 GB"):
        study(model, tmp_path)


def count_calls(monkeypatch, owner, name, signalled_call=None):
    """Return the list of calls to a method. This process gets SIGTERM in call number `signalled_call`."""
    calls = []
    method = getattr(owner, name)

    def record_call(*arguments):
        calls.append(name)
        if len(calls) == signalled_call:
            os.kill(os.getpid(), signal.SIGTERM)
        return method(*arguments)

    monkeypatch.setattr(owner, name, record_call)
    return calls


@pytest.mark.parametrize(
    ("owner", "method", "options", "message"),
    [
        (SearchDensity, "_evaluate_batch", {}, "the mode search saved"),
        (Sampler, "step", {"tail": "y"}, "the learning of the bias saved"),
    ],
)
def test_signal_before_the_chains_loses_no_work(owner, method, options, message, tmp_path, monkeypatch):
    model = make_comb_model({"sampler": {"cores": 1, "chains": 1, "draws": 1}})
    calls = count_calls(monkeypatch, owner, method)
    expected = run_fit(model, tmp_path / "whole", **options)
    total = len(calls)
    calls = count_calls(monkeypatch, owner, method, signalled_call=total * 2 // 3)
    with pytest.raises(Interrupted, match=message):
        run_fit(model, tmp_path / "parts", **options)
    resumed = run_fit(model, tmp_path / "parts", seed=None, **options)
    assert len(calls) == total
    assert resumed.stored.header["seed"] == 1
    assert resumed["y"] == expected["y"]
    assert not (tmp_path / "parts/.mach3py-preparation.h5").exists()


def test_saved_search_of_another_model_or_a_damaged_one_is_ignored(tmp_path, monkeypatch):
    expected = run_fit(make_model({"x": plain.UNIT_GAUSSIAN}), tmp_path / "whole", draws=5)["x"]
    for name in "other", "damaged":
        with monkeypatch.context() as patch, pytest.raises(Interrupted):
            count_calls(patch, SearchDensity, "_evaluate_batch", signalled_call=3)
            run_fit(make_model({"x": plain.UNIT_GAUSSIAN}, tilt="x"), tmp_path / name)
        if name == "damaged":
            os.truncate(tmp_path / name / ".mach3py-preparation.h5", 900)
        assert (run_fit(make_model({"x": plain.UNIT_GAUSSIAN}), tmp_path / name, draws=5)["x"] == expected).all()


def test_search_reports_progress_and_is_saved_as_it_goes(tmp_path, monkeypatch):
    saves = count_calls(monkeypatch, preparation_checkpoint.PreparationCheckpoint, "_save")
    reports = []
    run_fit(make_comb_model({"sampler": {"checkpoint_seconds": 0.01}}), tmp_path, draws=1, progress=reports.append)
    assert saves
    assert "independent pass 1 in partition 1 of 1; 10 found" in [now.note for now in reports if now.stage == "modes"]
