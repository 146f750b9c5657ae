"""Faults with chains, resuming, seeds and state that other fitters have had, each tested for its whole kind."""

import pickle
import shutil
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import plain
import pytest

import mach3py
from mach3py import Chain, UserError, diagnose, merge, open_chain, summarize
from mach3py.results.highlights import strongest_correlations
from mach3py.samplers.sampler import Sampler

METHODS = pytest.mark.parametrize("method", ["hamiltonian", "metropolis"])


def beam_model(data=None, **sampler):
    """It has both orderings, a shift, a fixed parameter with a prior, and the statistic that needs Σw²."""
    energy = np.linspace(0.3, 1.3, 300)
    columns = {"x": energy, "true_energy": energy, "flavour_from": 14, "flavour_to": 14, "is_nc": 0}
    parameters = plain.FIXED_OSCILLATION | {
        "dm2_32": {"value": 2.45e-3, "abs_bounds": [2e-3, 3e-3]}, "ye": {"fixed_at": 0.5}, "flux": plain.NORM,
        "held": plain.NORM | {"fixed_at": 1.2}, "scale": {"gaussian": {"mean": 0, "sigma": 0.02}},
    }  # fmt: skip
    return plain.model(
        parameters, [{"norm": "flux"}, {"norm": "held"}, {"shift": "scale", "variable": "x", "by": "scale * x"}],
        {"derived": {"both": "flux * held"}, "sampler": {"chains": 1, "seed": 1, "warmup": 200} | sampler},
        columns=columns, edges=np.linspace(0.3, 1.3, 6), statistic="barlow_beeston", data=data or {"asimov": "nominal"},
        oscillation={"baseline_km": 295, "density_g_cm3": 10, "electron_fraction": "ye"},
    )  # fmt: skip


def everything(chain):
    header, read = chain.stored.header, chain.stored.read
    columns = [read("posterior", name) for name in header["names"]]
    return np.array(columns + [read("sample_stats", name) for name in header["statistics"]])


@pytest.mark.parametrize(
    "sampler",
    [
        {"method": "metropolis", "jumps": "none", "step_scales": {"dm2_32": 5e-4, "flux": 0.25, "scale": 0.04}},
        {"method": "metropolis", "jumps": "flip", "thin": 3},
        {"method": "hamiltonian"},
        {"method": "hamiltonian", "tail": "flux", "tail_sigma": 2},
    ],
)
def test_a_row_holds_the_terms_of_its_own_point(sampler, tmp_path):
    chain = mach3py.fit(fit := beam_model(**sampler), tmp_path, draws=300)
    if "step_scales" in sampler:
        assert 0.03 < np.mean(np.diff(chain["flux"]) != 0) < 0.2
    rows = [dict(zip(chain.free, row, strict=True)) for row in zip(*map(chain.__getitem__, chain.free), strict=True)]
    terms = [sum(fit.statistics(row).values()) + sum(fit.penalties(row).values()) for row in rows]
    np.testing.assert_allclose(-chain.stored.read("sample_stats", "lp")[0], terms, atol=1e-8)
    np.testing.assert_allclose(chain["both"], 1.2 * chain["flux"])


@pytest.mark.parametrize(
    ("method", "jumps", "resumes"),
    [("metropolis", "flip", 100), ("hamiltonian", "flip", 15), ("hamiltonian", "modes", 15)],
)
def test_a_restart_does_not_accept_a_forbidden_jump(method, jumps, resumes, tmp_path):
    fit = mach3py.load({
        "parameters": {"dm2_32": {"value": 2.5e-3, "abs_bounds": [2e-3, 3e-3]}},
        "measurements": {"penalty": {"log_likelihood": "-1000 * (dm2_32 < 0)"}},
        "sampler": {"method": method, "jumps": jumps, "chains": 1, "warmup": 100, "seed": 1},
    })  # fmt: skip
    for draws in range(1, resumes + 2):
        chain = mach3py.fit(fit, tmp_path, draws=draws)
    assert len(chain) == resumes + 1 and (chain["dm2_32"] > 0).all()


@METHODS
def test_breaks_all_through_adaptation_change_no_bit(method, tmp_path, monkeypatch):
    fit, warm, calls, reached = (
        beam_model(method=method, warmup=600),
        Sampler.warm,
        count(1),
        [],
    )
    whole = mach3py.fit(fit, tmp_path / "whole", draws=400)

    def breaking(sampler, state, _):
        if not next(calls) % 3:
            reached.append(state.warmed)
            raise KeyboardInterrupt
        return warm(sampler, state, 70)

    with monkeypatch.context() as patch:
        patch.setattr(Sampler, "warm", breaking)
        for _ in range(5):
            with pytest.raises(KeyboardInterrupt):
                mach3py.fit(fit, tmp_path / "parts", draws=400)
    assert (np.diff([0, *reached, 600]) > 0).all()  # each went on from the last
    mach3py.fit(fit, tmp_path / "parts", draws=150)
    np.testing.assert_array_equal(everything(mach3py.fit(fit, tmp_path / "parts", draws=400)), everything(whole))


def test_given_widths_hold_from_the_first_proposal_and_after_a_restart(tmp_path):
    settings = {"method": "metropolis", "step_scales": {"a": 1e-6, "b": 1}, "warmup": 0, "chains": 1, "seed": 1}
    fit = mach3py.load(
        {"parameters": {name: {"value": 0, "bounds": [-1e9, 1e9]} for name in "ab"}, "sampler": settings}
    )
    mach3py.fit(fit, tmp_path, draws=50)
    chain = mach3py.fit(fit, tmp_path, draws=2000)
    steps = np.diff([chain["a"] / 1e-6, chain["b"]])
    assert steps[:, :49].std(1) == pytest.approx(1, abs=0.3) and steps[:, 49:].std(1) == pytest.approx(1, abs=0.06)


def all_that_is_random(seed, folder):
    fit = beam_model(chains=2, seed=seed)
    chain = mach3py.fit(fit, folder, draws=30)
    return {
        "chain 0": chain.by_chain("flux")[0].tolist(),
        "chain 1": chain.by_chain("flux")[1].tolist(),
        "toy data": beam_model({"toy": {"seed": seed}}).data["s"].tolist(),
        "toy fits": mach3py.toys(fit, count=2, seed=seed).chi2.tolist(),
        "replicas": mach3py.predict(chain, fit, throws=20, seed=seed, budget=False).overall.replica_chi2.tolist(),
        "evidence": mach3py.evidence(plain.model(systematics=[{"norm": "a"}]), seed=seed).log_evidence,
    }


def test_a_seed_decides_all_that_is_random_in_any_process(tmp_path):
    script = f"from {__name__} import *; sys.stdout.buffer.write(pickle.dumps(all_that_is_random(0, sys.argv[1])))"
    paths = f"import sys; sys.path[:0] = {[str(path) for path in Path(__file__).parents[:2]]!r}; "
    elsewhere = pickle.loads(subprocess.check_output([sys.executable, "-c", paths + script, tmp_path / "process"]))
    zero, one = (all_that_is_random(seed, tmp_path / str(seed)) for seed in (0, 1))
    assert zero == elsewhere
    assert len({repr(value) for found in (zero, one) for value in found.values()}) == 2 * len(zero)


def test_a_seed_that_is_drawn_is_recorded(tmp_path):
    fit = plain.model(systematics=[{"norm": "a"}])
    first, other = (mach3py.fit(fit, tmp_path / name, draws=20, chains=1) for name in "ab")
    again = mach3py.fit(fit, tmp_path / "c", draws=20, chains=1, seed=first.stored.header["seed"])
    assert list(again["a"]) == list(first["a"]) != list(other["a"])
    found = mach3py.evidence(fit)
    assert mach3py.evidence(fit, seed=found.seed).log_evidence == found.log_evidence


def test_burn_in_is_cut_from_each_chain(beam, tmp_path):
    draws = np.where(np.arange(1000) < 200, 100.0, 0)
    runs = [beam((1000,), seed, norm=draws).save(tmp_path / f"run{seed}") for seed in (1, 2)]
    chain = open_chain(merge(runs, burn_in=200).save(tmp_path / "both"))
    assert (len(chain), summarize(chain)["parameters"]["norm"]["mean"]) == (1600, 0)
    thinned = merge(runs, burn_in=[100, 400], thin=3, trim=True).by_chain("delta_cp")
    assert np.array_equal(thinned, [open_chain(run)["delta_cp"][400::3] for run in runs])
    with pytest.raises(UserError, match=r"600 to 900 draws.*--trim"):
        merge(runs, burn_in=[100, 400])
    later = open_chain(merge(runs).save(tmp_path / "whole"), burn_in=200)
    assert (len(later), later.mean("norm").value) == (1600, 0)


def test_diagnostics_of_merged_chains_see_no_step_between_them(beam, tmp_path):
    runs = [beam((500,), seed, dm2_32=np.full(500, seed - 1.5) / 200).save(tmp_path / str(seed)) for seed in (1, 2)]
    found = diagnose(merge(runs))
    assert found["crossings"]["ordering"] == [0, 0] and not found["converged"]


def test_merge_refuses_other_models_and_the_same_chain(beam, tmp_path):
    one, two = (beam(seed=seed).save(tmp_path / f"run{seed}") for seed in (1, 2))
    others = {
        "the prior of norm": beam(seed=3, priors={"norm": {"sigma": 0.2}}),
        "their configs": beam(seed=3, header={"model": "other"}),
        "their parameters": beam(seed=3, norm=None),
        "their weighting": beam(seed=3).reweight(constraints={"c": {"likelihood": "norm"}}),
        "same chain": merge([one, two], burn_in=7, thin=2),
    }
    for message, other in others.items():
        with pytest.raises(UserError, match=message):
            merge([one, other.save(tmp_path / message)])
    with pytest.raises(UserError, match="same chain"):
        merge([one, shutil.copy(one, tmp_path / "copy.h5")])


@pytest.fixture
def with_fixed():
    """The one bin predicts 100 b, and b is fixed two widths from its prior's mean."""
    parameters = {"a": plain.UNIT_GAUSSIAN, "b": plain.NORM | {"fixed_at": 1.2}, "c": plain.UNIT_GAUSSIAN}
    sections = {"correlations": [{"parameters": ["a", "b"], "rho": 0.6}]}
    return plain.model(parameters, [{"norm": "b"}], sections, edges=[0, 2], weight=50)


@METHODS
def test_a_fixed_parameter_stays_out_of_adaptation_and_summaries(with_fixed, method, tmp_path):
    chain = mach3py.fit(with_fixed, tmp_path, seed=1, chains=2, target_ess=2000, sampler=method)
    assert (chain["b"] == 1.2).all()
    assert [chain.mean("a").value, chain.sd("a").value, chain.sd("c").value] == pytest.approx([1.2, 0.8, 1], abs=0.07)
    summary, found = summarize(chain), chain.covariance(["a", "b", "c"])
    entry = summary["parameters"]["b"]
    assert (entry["mean"], entry["sd"], entry["fixed"], entry["intervals"]["1σ"][0]) == (1.2, 0, True, (1.2, 1.2))
    assert np.isfinite([value for value in entry.values() if isinstance(value, float)]).all()
    assert summary["converged"] and (found.names, found.constant) == (["a", "c"], ["b"])
    assert np.isfinite(found.correlation).all()


def test_no_study_moves_a_fixed_parameter(with_fixed):
    fit, statistic = with_fixed, -2 * with_fixed.log_likelihood()
    assert statistic == pytest.approx(2 * (20 + 100 * np.log(100 / 120)))
    scans = mach3py.scan(fit, points=5).scans
    assert [list(scan.axes) for scan in scans] == [["a"], ["c"]]
    assert np.array([scan.samples["s"] for scan in scans]) == pytest.approx(statistic)
    assert [found.spectra for found in mach3py.vary(fit).parameters.values()] == [{}, {}]
    assert mach3py.predict(fit, throws=50).overall.data_chi2 == pytest.approx(statistic)
    assert mach3py.optimize(fit).best.values == pytest.approx({"a": 1.2, "b": 1.2, "c": 0}, abs=1e-3)
    assert mach3py.profile(fit, {"a": [1.2, 2.0]}).delta_chi2 == pytest.approx([0, 1], abs=1e-3)
    assert set(mach3py.toys(fit, count=3, throw="all").parameters) == {"a", "c"}
    assert (fit.parameters.draw(np.random.default_rng(1), 50)[1] == 1.2).all()
    assert mach3py.evidence(fit, seed=1).log_evidence == pytest.approx(-statistic / 2, abs=0.03)


def test_no_operation_leaves_anything_behind(tmp_path):
    fit, point = beam_model(), {"flux": 1.1, "scale": 0.01, "dm2_32": -2.4e-3}

    def results(model):
        arrays = model.predict(point)["s"], model.mc_variance(point)["s"], model.data["s"], model.predict()["s"]
        return [*map(list, arrays), model.log_likelihood(point), model.log_prior(point), model.gradient(point)]

    expected = results(beam_model())
    for name, operation in {
        "another point": lambda: fit.gradient({"flux": 0.5, "scale": -0.05, "ye": 0.3}),
        "a changed result": lambda: [fit.predict(point)["s"].fill(0), fit.mc_variance(point)["s"].fill(0)],
        "other data": lambda: fit.with_data({"s": np.ones(5)}).log_likelihood(),
        "scan": lambda: mach3py.scan(fit, points=3),
        "vary": lambda: mach3py.vary(fit),
        "rates": lambda: mach3py.rates(fit, {"scale": 0.1}),
        "project": lambda: mach3py.project(fit, "true_energy", oscillated=False),
        "predict": lambda: mach3py.predict(fit, throws=5),
        "optimize": lambda: mach3py.optimize(fit),
        "toys": lambda: mach3py.toys(fit, count=1),
        "a timed fit": lambda: mach3py.fit(fit, tmp_path, draws=5, timing=lambda _: None),
    }.items():
        operation()
        assert results(fit) == expected, name


def test_an_electron_fraction_scales_the_density_once_however_often_it_is_set():
    columns = {"x": [0.5], "true_energy": [3.0], "flavour_from": 14, "flavour_to": 12, "is_nc": 0}
    oscillation = {"baseline_km": 1300, "density_g_cm3": 10, "electron_fraction": "ye"}
    fit = plain.model(plain.FIXED_OSCILLATION | {"ye": {"value": 1}}, columns=columns, oscillation=oscillation)
    for fraction in 0.5, 0.5, 0.3, 0.5:
        expected = plain.probabilities([3.0], 1, plain.OSCILLATION, 1300, 10 * fraction, 1)[0, 1, 0]
        assert fit.predict({"ye": fraction})["s"][0] == pytest.approx(expected)


def test_memory_follows_the_matrix_and_one_column_reads_no_other(rng):
    stored, read = Chain.from_draws({f"x{i}": x for i, x in enumerate(rng.normal(size=(3000, 5000)))}).stored, []
    chain = Chain(replace(stored, read=lambda group, name: read.append(name) or stored.read(group, name)))
    summarize(chain, "x7")
    assert set(read) == {"x7"}
    tracemalloc.start()
    matrix = chain.covariance().covariance
    shown, part, total = strongest_correlations(chain, None)  # what is drawn of it
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert matrix.nbytes == 72e6 and peak < 8 * matrix.nbytes
    assert (len(shown), part.shape, total) == (32, (32, 32), 3000)
