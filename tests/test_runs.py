"""Checkpoints, merges, kills and full disks."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
import weakref
from types import SimpleNamespace

import h5py
import numpy as np
import plain
import pytest

import mach3py
from mach3py import UserError
from mach3py.chains import merging, segments
from mach3py.chains.sources import open_stored
from mach3py.files import locked
from mach3py.fitting import cores, runner
from mach3py.fitting.beginning import begin_run, reproducibly
from mach3py.fitting.run import finish_if_enough
from mach3py.fitting.run_folder import RunFolder
from mach3py.fitting.settings import with_arguments
from mach3py.fitting.team import Team
from mach3py.samplers.sampler import Sampler

CONFIG = """
parameters:
  sin2_theta12: {fixed_at: 0.307}
  sin2_theta13: {fixed_at: 0.022}
  sin2_theta23: {value: 0.55, bounds: [0.3, 0.7]}
  dm2_21: {fixed_at: 7.53e-5}
  dm2_32: {value: 2.45e-3, abs_bounds: [2e-3, 3e-3]}
  delta_cp: {value: -1.6, periodic: [-pi, pi]}
  flux: {gaussian: {mean: 1, sigma: 0.1}, bounds: [0, .inf]}
  held: {gaussian: {mean: 1, sigma: 0.1}, fixed_at: 1.2}
  tilt: {gaussian: {mean: 0, sigma: 0.3}}
  scale: {gaussian: {mean: 0, sigma: 0.02}}
samples:
  far:
    events: {file: events.npz, constants: {flavour_from: 14, flavour_to: 14, is_nc: 0}}
    weight: 2
    bins: {variable: reco, edges: {linear: [0.3, 1.3, 8]}}
    oscillation: {baseline_km: 295, density_g_cm3: 2.6}
    data: {asimov: nominal}
systematics:
  - {norm: flux}
  - {norm: held}
  - {weight: tilt, by: 1 + 0.1 * tilt ^ 2 * true_energy}
  - {shift: scale, variable: reco, by: scale * reco}
derived: {sin_delta: sin(delta_cp)}
sampler: {chains: 2, seed: 1}
"""
METHODS = pytest.mark.parametrize("method", ["hamiltonian", "metropolis"])


@pytest.fixture
def config(tmp_path):
    energy = np.linspace(0.3, 1.3, 1000)
    np.savez(tmp_path / "events.npz", true_energy=energy, reco=energy * np.random.default_rng(1).normal(1, 0.1, 1000))
    (tmp_path / "fit.yaml").write_text(CONFIG)
    return tmp_path / "fit.yaml"


def contents(run):
    with h5py.File(run / "chain.h5") as file:
        groups = (group for group in file if group.endswith(("posterior", "sample_stats")))
        return {f"{group}/{name}": file[group][name][()] for group in groups for name in file[group]}


def start(*arguments, **options):
    line = [sys.executable, "-m", "mach3py", "fit", *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)


def wait_for_segments(run, count, process):
    deadline = time.monotonic() + 120
    while len(list(run.glob("segments/chain*/*.h5"))) < count and process.poll() is None:
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.slow
@METHODS
def test_kills_in_warm_up_and_sampling_change_nothing(config, tmp_path, command, method):
    options = [
        "--sampler",
        method,
        "--target-ess",
        1500,
        "--set",
        "sampler.checkpoint_seconds=0.01",
        "--set",
        "sampler.thin=2",
    ]
    mach3py.fit(mach3py.load(config, ["sampler.thin=2"]), tmp_path / "whole", sampler=method, target_ess=1500)
    run = tmp_path / "run"
    for count, how in (2, signal.SIGKILL), (8, signal.SIGTERM), (20, signal.SIGKILL), (45, signal.SIGKILL):
        process = start(config, "-o", run, *options)
        wait_for_segments(run, count, process)
        process.send_signal(how)
        assert process.wait() == (143 if how == signal.SIGTERM else -how)
    assert "converged" in command("fit", config, "-o", run, *options).stdout
    np.testing.assert_equal(contents(run), contents(tmp_path / "whole"))
    assert mach3py.open_chain(run).convergence.ess >= 1500
    assert sorted(path.name for path in run.iterdir() if path.name != ".lock") == ["chain.h5"]


@pytest.mark.parametrize("limit", [50_000, 150_000])  # too small for a segment; too small only for chain.h5
def test_a_full_disk_loses_nothing(config, tmp_path, command, limit):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    mach3py.fit(config, tmp_path / "whole", draws=600)
    failed = command("fit", config, "-o", tmp_path / "run", "--draws", 600, code=2, preexec_fn=small_disk)
    assert "too large" in failed.stderr and not (tmp_path / "run/chain.h5").exists()
    mach3py.fit(config, tmp_path / "run", draws=600)
    np.testing.assert_equal(contents(tmp_path / "run"), contents(tmp_path / "whole"))


@METHODS
def test_a_finished_run_is_left_alone_or_lengthened(config, tmp_path, method):
    run = tmp_path / "run"
    mach3py.fit(config, run, draws=400, sampler=method)
    before = (run / "chain.h5").read_bytes()
    for draws in 400, 100:
        mach3py.fit(config, run, draws=draws, sampler=method)
    assert (run / "chain.h5").read_bytes() == before
    for folder in run, tmp_path / "whole":
        mach3py.fit(config, folder, draws=1000, sampler=method)
    np.testing.assert_equal(contents(run), contents(tmp_path / "whole"))


def interrupt(fit, run, **options):
    """Run until the first draws are saved."""

    def progress(now):
        if now.stage == "finishing":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mach3py.fit(fit, run, progress=progress, **options)


@pytest.mark.parametrize("finished", [False, True])
def test_another_model_seed_or_process_is_refused(config, tmp_path, command, finished):
    run = tmp_path / "run"
    (mach3py.fit if finished else interrupt)(config, run, draws=20)
    for change, message in (
        ("parameters.flux.gaussian.sigma=0.2", "another model"),
        ("sampler.seed=2", "seed = 1, not 2"),
    ):
        with pytest.raises(UserError, match=message):
            mach3py.fit(mach3py.load(config, [change]), run, draws=40)
    with locked(run / ".lock"):
        assert "another process" in command("fit", config, "-o", run, code=2).stderr
    np.savez(tmp_path / "events.npz", true_energy=[0.5], reco=[0.5])
    with pytest.raises(UserError, match=r"events.npz has changed"):
        mach3py.fit(config, run, draws=40)


def test_chains_run_apart_and_merged_through_a_spool_equal_one_fit(config, tmp_path, monkeypatch):
    model, folder = mach3py.load(config, ["sampler.chains=3"]), RunFolder(tmp_path / "run")
    mach3py.fit(model, tmp_path / "whole", draws=60)
    spec = with_arguments(model.config.sampler, draws=60)
    with reproducibly():
        with folder.locked():
            header = begin_run(model, spec, folder, print)
        for chains, goal in ([2], 25), ([0, 1], 60), ([2], 60):
            with folder.locked_chains(chains):
                Team(model, spec, header, folder, chains).advance(goal, print)
    with folder.locked_chains([0]), folder.locked_chains([1]):
        for lock in folder.locked_chains([2, 1]), folder.locked():
            with pytest.raises(UserError, match="another process"), lock:
                pass
    monkeypatch.setattr(segments, "BLOCK_NUMBERS", 100)
    assert finish_if_enough(folder, spec, 60, print) is None
    np.testing.assert_equal(contents(folder.path), contents(tmp_path / "whole"))


@pytest.mark.parametrize(
    ("variables", "quota", "expected"),
    [
        ({"OMP_NUM_THREADS": "1"}, "max 100000", 64),
        ({"OMP_NUM_THREADS": "3", "_CONDOR_JOB_AD": ".job.ad"}, "", 3),
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "8"}, "", 4),
        ({}, "150000 100000", 2),
    ],
)
def test_only_granted_cores_are_used(tmp_path, monkeypatch, variables, quota, expected):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(cores, "CGROUP_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr("os.environ", variables)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    assert cores.usable_cores() == expected


def test_a_reader_may_round_differently_on_another_cpu_and_no_more(config, tmp_path, monkeypatch):
    (tmp_path / "reader.py").write_text(
        "import os, numpy\ndef read(path):\n"
        "    return {name: x * float(os.environ['FACTOR']) for name, x in numpy.load(path).items()}"
    )

    def fit(factor, draws):
        monkeypatch.setenv("FACTOR", str(factor))
        model = mach3py.load(config, ["samples.far.events.reader=reader.py:read"])
        return mach3py.fit(model, tmp_path / "run", draws=draws)

    fit(1, 20)
    with pytest.raises(UserError, match="another model"):
        fit(1 + 1e-15, 30)
    monkeypatch.setattr("mach3py.fitting.rounding.environment", lambda: {"cpu": "another"})
    with pytest.raises(UserError, match="another model"):
        fit(1.001, 30)
    assert len(fit(1 + 1e-15, 30)["flux"]) == 60


def test_a_moved_run_resumes(config, tmp_path):
    interrupt(config, tmp_path / "run", draws=20)
    moved = tmp_path.rename(tmp_path.with_name(f"{tmp_path.name} moved"))
    assert len(mach3py.fit(moved / "fit.yaml", moved / "run", draws=30)["flux"]) == 60


def test_damaged_and_missing_segments_are_noticed(config, tmp_path):
    run = tmp_path / "run"
    for draws in 20, 40:
        interrupt(config, run, draws=draws)
    first = min(run.glob("segments/chain0/*.h5"))
    first.write_bytes(first.read_bytes()[:-1] + b"?")
    with pytest.raises(UserError, match="is damaged"):
        mach3py.fit(config, run, draws=60)
    first.unlink()
    with pytest.raises(UserError, match="segment 0 of chain 0 is missing"):
        mach3py.fit(config, run, draws=60)


def test_a_run_that_has_not_converged_says_so(config, tmp_path, command):
    arguments = "fit", config, "-o", tmp_path / "run", "--draws", 30, "--sampler", "metropolis"
    assert "NOT CONVERGED" in command(*arguments).stdout
    assert json.loads(command(*arguments, "--json").stdout)["converged"] is False
    with h5py.File(tmp_path / "run/chain.h5") as file:
        assert not file.attrs["converged"]


def test_nan_stops_the_run_with_the_values_named(tmp_path):
    terms = {"m": {"of": "sqrt(a + 3)", "gaussian": {"mean": 1.7, "sigma": 9}}}
    with pytest.raises(UserError, match=r"not a number at a = -[3-9]"):
        mach3py.fit(
            mach3py.load({"parameters": {"a": plain.UNIT_GAUSSIAN}, "measurements": terms}),
            tmp_path,
            seed=1,
            draws=10_000,
        )


FRAGILE = """
import itertools, math, os
calls = itertools.count()
def term(a, b):
    begun = os.path.exists(os.path.dirname(__file__) + "/run/segments")
    if (how := os.environ.get("BREAKS")) and begun and next(calls) > 3000:
        os.environ["BROKE_AT"] = f"a = {a}, b = {b}"
        return math.nan if how == "returned NaN" else 1 // 0
    return -((a - b) ** 2)
"""


@pytest.mark.parametrize("how", ["returned NaN", "raised ZeroDivisionError at fragile.py:8"])
@METHODS
def test_a_plugin_that_fails_mid_run_is_named_with_its_values_and_the_chain_is_kept(tmp_path, monkeypatch, how, method):
    (tmp_path / "fragile.py").write_text(FRAGILE)
    sampler = {"method": method, "chains": 1, "warmup": 20, "seed": 1}
    model = mach3py.load({
        "parameters": dict.fromkeys("ab", plain.UNIT_GAUSSIAN), "sampler": sampler,
        "measurements": {"m": {"function": f"{tmp_path}/fragile.py:term"}},
    })  # fmt: skip
    monkeypatch.setenv("BREAKS", how)
    monkeypatch.setenv("BROKE_AT", "")
    with pytest.raises(UserError, match=f"fragile.py:term {how}") as error:
        mach3py.fit(model, tmp_path / "run", draws=10_000)
    assert f"(at {os.environ['BROKE_AT']})" in str(error.value)
    kept = mach3py.open_chain(tmp_path / "run")["a"]
    monkeypatch.delenv("BREAKS")
    resumed, whole = (mach3py.fit(model, tmp_path / name, draws=len(kept) + 10)["a"] for name in ("run", "whole"))
    np.testing.assert_array_equal(kept, whole[:-10])
    np.testing.assert_array_equal(resumed, whole)


def test_slices_are_sized_by_the_rows_that_were_made(tmp_path, monkeypatch):
    """On a clock by which a step takes a millisecond, no call to the sampler holds signals back for long."""
    clock, spent, run = [0.0], [], Sampler._run

    def timed(sampler, state, rows, thin, *options):
        spent.append(rows * thin / 1000)
        clock[0] += spent[-1]
        return run(sampler, state, rows, thin, *options)

    monkeypatch.setattr(Sampler, "_run", timed)
    monkeypatch.setattr(runner, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    sampler = {"method": "metropolis", "chains": 1, "warmup": 5000, "thin": 100, "seed": 1}
    mach3py.fit(mach3py.load({"parameters": {"a": plain.UNIT_GAUSSIAN}, "sampler": sampler}), tmp_path, draws=30)
    assert 0.8 * runner.SLICE_SECONDS < max(spent) <= runner.SLICE_SECONDS


def test_many_runs_are_merged_a_few_at_a_time(tmp_path):
    draws = np.random.default_rng(1).normal(size=(3 * merging.MOST_OPEN, 2, 2, 50))
    paths = [
        mach3py.Chain.from_draws({"a": a[:, : 50 - k], "b": b[:, : 50 - k]}).save(tmp_path / str(k))
        for k, (a, b) in enumerate(draws)
    ]
    alive, counts = weakref.WeakValueDictionary(), []

    def opener(path):
        counts.append(len(alive))
        alive[len(counts)] = stored = open_stored(path)
        return stored

    both = mach3py.Chain(merging.merged(paths, opener, burn_in=3, thin=2, trim=True))
    expected = np.concatenate([run[:, :, : 50 - k][..., 3::2][..., -18:] for k, run in enumerate(draws)], 1)
    np.testing.assert_array_equal([both.by_chain(name) for name in "ab"], expected)
    assert max(counts) <= merging.MOST_OPEN + 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"parameters": {"a": {"fixed_at": 1}}}, "nothing to sample"),
        ({"parameters": {"a": {"value": 1}}}, "nothing constrains a"),
        ({"columns": {"x": [0.5]}, "data": [1, 1]}, r"nothing is predicted in bin \[1\]"),
    ],
)
def test_hopeless_fits_are_refused_before_anything_is_written(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        mach3py.fit(plain.model(**keys), tmp_path / "run")
    assert not (tmp_path / "run").exists()
