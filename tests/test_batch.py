"""Fits and studies as jobs. The tests on SLURM and HTCondor are slow, and need `scripts/schedulers` or a pool."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from test_runs import config, contents  # noqa: F401

import mach3py
from mach3py import UserError
from mach3py.batch.htcondor import SKIP
from mach3py.batch.plan import Plan
from mach3py.batch.submitting import cancel
from mach3py.chains.segments import Segments
from mach3py.config.expressions import quoted
from mach3py.studies.run_model import model_of

ODD = """a b's "c" $(touch d) `e` $HOME; f,g & %j *\\ #ü"""
PLUGIN = """
import os, sys, time
def pause(flux):
    '''Tells the job `part-1` to fail, and any part to dawdle, by files that the test makes.'''
    if sys.argv[-1] == "part-1" and os.path.exists(SIGNS + "/fail"):
        raise RuntimeError("told to fail")
    if sys.argv[-1].startswith("part-") and os.path.exists(SIGNS + "/dawdle"):
        with open(SIGNS + "/" + sys.argv[-1], "a") as calls:
            print(os.getpid(), file=calls)
        time.sleep(0.002)
    return 0.0
"""


def real(name, *values):
    variable = f"MACH3PY_TEST_{name.upper()}"
    reason = f"{name} is not running ({variable} is not set); see docs/clusters.md"
    marks = pytest.mark.slow, pytest.mark.skipif(not os.environ.get(variable), reason=reason)
    return pytest.param(name, *values, marks=marks)


def on_all(*local_marks):
    cases = [pytest.param("local", True, marks=local_marks), real("slurm", True)]
    return pytest.mark.parametrize(("scheduler", "shared"), [*cases, real("htcondor", True), real("htcondor", False)])


class Cluster:
    """A small fit, in a folder with an odd name, and a scheduler to run it."""

    def __init__(self, config, scheduler="local", shared=True):  # noqa: F811
        self.signs, self.scheduler, home = config.parent, scheduler, config.parent / ODD
        home.mkdir()
        self.config, self.run = config.rename(home / "fit.yaml"), home / ODD
        (self.signs / "events.npz").rename(home / "events.npz")
        (home / "pause.py").write_text(f"SIGNS = {str(self.signs)!r}{PLUGIN}")
        self.overrides = [
            "measurements.pause.function=pause.py:pause", "sampler.warmup=30", f"batch.shared_file_system={shared}"
        ]  # fmt: skip

    def submit(self, *overrides, **options):
        overrides = [*self.overrides, *overrides]
        return mach3py.submit(self.config, self.run, scheduler=self.scheduler, overrides=overrides, **options)

    def equals_one_fit(self, *overrides, **options):
        mach3py.fit(mach3py.load(self.config, [*self.overrides, *overrides]), self.signs / "whole", **options)
        np.testing.assert_equal(contents(self.run), contents(self.signs / "whole"))
        return True

    def job(self, name):
        return next(job for job in mach3py.status(self.run).jobs if job.name == name)

    def processes(self, name):
        """Those in which a dawdling job has got well into its chain."""
        lines = (self.signs / name).read_text().split() if (self.signs / name).exists() else []
        return [int(pid) for pid in dict.fromkeys(lines) if lines.count(pid) > 300]


@pytest.fixture
def cluster(config, request):  # noqa: F811
    given = getattr(getattr(request.node, "callspec", None), "params", {})
    made = Cluster(config, given.get("scheduler", "local"), given.get("shared", True))
    yield made
    if (plan := Plan.read(made.run)) and plan.submitted:
        cancel(made.run)


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@on_all()
def test_a_failed_job_is_named_and_only_it_is_redone(cluster, command, scheduler, shared):
    (cluster.signs / "fail").touch()
    settings = [word for setting in cluster.overrides for word in ("--set", setting)]
    line = "submit", cluster.config, "-o", cluster.run, "--scheduler", scheduler, "--wait", "--draws", 40, *settings
    message = command(*line, code=2).stderr
    assert "part-1 failed: " in message and "told to fail" in message
    assert str(cluster.run / "batch/logs/part-1.log") in message and "part-0 failed" not in message
    found = mach3py.status(cluster.run)
    assert found.state == "failed" and [job.state for job in found.jobs] == ["done", "done", "failed", "not run"]
    assert (found.draws.by_chain, found.draws.judged) == ([40, 0], 1) and found.draws.convergence.ess > 0
    assert not (cluster.run / "chain.h5").exists()

    (cluster.signs / "fail").unlink()
    logs = [Path(job.log).read_text() for job in found.jobs[:2]]
    assert cluster.submit(draws=40, wait=True).state == "finished" and cluster.equals_one_fit(draws=40)
    assert [Path(job.log).read_text() for job in found.jobs[:2]] == logs
    assert model_of(mach3py.open_chain(cluster.run))  # the header names the user's files, not a job's copies
    assert not list(cluster.signs.rglob("d"))


@on_all(pytest.mark.slow)
def test_evicted_and_cancelled_jobs_end_with_the_same_chains(cluster, scheduler, shared):
    (cluster.signs / "dawdle").touch()
    cluster.submit(draws=1500)
    with pytest.raises(UserError, match="still queued or running"):
        cluster.submit(draws=2000)
    until(lambda: cluster.processes("part-0") and cluster.processes("part-1"))
    first, second = (cluster.job(name) for name in ("part-0", "part-1"))
    assert first.state == second.state == "running"
    if scheduler == "slurm":  # as on preemption; and the warning of a time limit
        subprocess.run(["scontrol", "requeue", first.id], check=True)
        subprocess.run(["scancel", "--batch", "--signal=USR1", second.id], check=True)
    elif scheduler == "htcondor":
        subprocess.run(["condor_vacate_job", first.id], check=True)
    else:
        os.kill(int(first.id), signal.SIGUSR1)
    if scheduler != "slurm":
        os.kill(cluster.processes("part-1")[0], signal.SIGUSR1)
    until(lambda: len(cluster.processes("part-0")) == len(cluster.processes("part-1")) == 2)
    found = cancel(cluster.run)
    assert found.state == "failed" and not (cluster.run / "chain.h5").exists()
    saved = [len(list(cluster.run.glob(f"segments/chain{chain}/*.h5"))) for chain in (0, 1)]
    assert saved == ([2, 2] if shared else [0, 1])  # HTCondor drops what a removed job has not brought home
    (cluster.signs / "dawdle").unlink()
    cluster.submit(draws=1500, wait=True)
    assert cluster.equals_one_fit(draws=1500)


@on_all(pytest.mark.slow)
def test_rounds_reach_a_target_ess(cluster, scheduler, shared):
    options = {"sampler": "metropolis", "chains": 3}
    changes = "sampler.warmup=3000", "sampler.thin=10", "measurements.pause=null", "batch.cores=2"
    found = cluster.submit(*changes, target_ess=300, wait=True, **options)
    assert found.draws.convergence.ess >= 300 and found.draws.length > 400 and len(found.jobs) == 4
    assert cluster.equals_one_fit(*changes, draws=found.draws.length, **options)


@pytest.mark.slow
def test_jobs_save_before_their_time_limit_and_go_on(cluster):
    (cluster.signs / "dawdle").touch()
    cluster.submit("batch.hours=12/3600", draws=1500, chains=1)
    until(lambda: cluster.processes("part-0")[1:])
    assert Segments(cluster.run / "segments").length(0) is not None
    (cluster.signs / "dawdle").unlink()
    assert cluster.submit("batch.hours=12/3600", draws=1500, chains=1, wait=True).state == "finished"
    assert cluster.equals_one_fit(draws=1500, chains=1)
    with pytest.raises(UserError, match=r"part-0 failed: the time limit came before .* raise batch.hours"):
        cluster.submit("batch.hours=1e-5", draws=1600, chains=1, wait=True)


@pytest.mark.slow
@on_all()
def test_a_failed_preparation_stops_all(cluster, scheduler, shared):
    if scheduler != "local":  # by hand
        cluster.submit("batch.setup=no_such_module load", draws=10, dry_run=True)
        subprocess.run(["bash", cluster.run / "batch/submit.sh"], check=True)
        assert cluster.job("prepare").state != "not run"
    with pytest.raises(UserError, match=r"finished:\nprepare failed: .*no_such_module.*prepare.log\)\nOnce"):
        cluster.submit("batch.setup=no_such_module load", draws=10, wait=True)
    assert [job.state for job in mach3py.status(cluster.run).jobs] == ["failed", "not run", "not run", "not run"]


@pytest.mark.slow
@on_all()
def test_a_study_in_parts_equals_one_process(cluster, command, scheduler, shared):
    toys = scheduler == "local" or not shared
    study = ("toys", "--count=30", "--from", "fit.yaml") if toys else ("profile", "flux=0.9:1.1:5")
    cluster.config.write_text(cluster.config.read_text() + f"batch: {{jobs: 2, shared_file_system: {shared}}}")
    home, (name, *words) = {"cwd": cluster.config.parent}, study
    command(name, "fit.yaml", "-o", cluster.signs / "whole", *words, **home)
    line = "submit", "fit.yaml", "-o", ODD, "--scheduler", scheduler, "--wait", "--"
    if scheduler == "local":
        assert "prepare failed: " in command(*line, name, "--only=nothing", code=2, **home).stderr
    assert f"{name}.json" in command(*line, *study, **home).stdout
    assert (cluster.run / f"{name}.json").read_text() == (cluster.signs / f"whole/{name}.json").read_text()
    log = Path(cluster.job("merge").log).read_text()
    assert f"] {name}" in log and not re.search(rf"\] {name}.* 0/", log)  # the parts have left it nothing to make
    assert "finished" in command(*line, *study, **home).stdout and Path(cluster.job("merge").log).read_text() == log


def test_a_fit_is_lengthened_by_jobs_with_its_own_seed(cluster, command):
    changes = "sampler.seed=null", "batch.cores=2"
    mach3py.fit(mach3py.load(cluster.config, [*cluster.overrides, *changes]), cluster.run, draws=20)
    before = json.loads(command("status", cluster.run, "--json").stdout)
    assert (before["state"], before["jobs"], before["draws"]["by_chain"]) == ("finished", [], [20, 20])
    assert cluster.submit(*changes, draws=20).state == "finished"
    with pytest.raises(UserError, match="another model"):
        cluster.submit(*changes, "parameters.flux.gaussian.sigma=0.2", draws=30)
    assert cluster.submit(*changes, draws=30, dry_run=True).state == "not submitted"
    assert not (cluster.run / "segments").exists() and cluster.submit(*changes, draws=10, wait=True).state == "finished"
    cluster.submit(*changes, draws=30, wait=True)
    assert cluster.equals_one_fit(draws=30, seed=before["draws"]["seed"])


def test_a_biased_fit_with_odd_names_equals_one_process(tmp_path, command, monkeypatch):
    """Any of these texts, if a shell were to read it, would make the file `d` or fail."""
    name, python = "a'; touch d; '$(touch d)\"", tmp_path / ODD
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"')
    python.chmod(0o700)
    parameters = {name: {"gaussian": {"mean": 0, "sigma": 1}}, "dm2_32": {"value": 2, "abs_bounds": [1, 3]}}
    terms = {ODD.replace("`", ""): {"of": "dm2_32", "gaussian": {"mean": 2, "sigma": 0.5}}}
    document = {"parameters": parameters, "measurements": terms, "sampler": {"chains": 2, "warmup": 100, "seed": 1}}
    (path := tmp_path / "fit.yaml").write_text(json.dumps(document | {"batch": {"python": str(python), "cores": 2}}))
    line = "submit", path, "-o", tmp_path / "run", "--draws", 50, "--tail", quoted(name), "--tail-sigma", 2
    command(*line, "--both-orderings", "--scheduler", "local", "--wait", cwd=tmp_path)
    mach3py.fit(path, tmp_path / "whole", draws=50, tail=quoted(name), tail_sigma=2, both_orderings=True)
    np.testing.assert_equal(found := contents(tmp_path / "run"), contents(tmp_path / "whole"))
    assert np.ptp(found["weighted_sample_stats/log_weight"]) > 10

    monkeypatch.setenv("MKL_ODD", ODD)
    for scheduler in "slurm", "htcondor":
        mach3py.submit(path, folder := tmp_path / scheduler, scheduler=scheduler, tail=quoted(name), dry_run=True,
                       overrides={"batch.python": None})  # fmt: skip
        texts = {file.name: file.read_text() for file in folder.glob("batch/*.*") if file.suffix != ".json"}
        assert {file for file, text in texts.items() if "touch d" in text} <= {"job.sh", "home.sh"}
        printing = texts["job.sh"].rpartition("\nexec ")[0] + '\nprintf %s "$MKL_ODD"'
        assert subprocess.check_output(["bash", "-c", printing], cwd=tmp_path, text=True) == ODD
    assert not list(tmp_path.rglob("d"))


RESOURCES = "batch.cores=2", "batch.memory_gb=1.5", "batch.hours=2", "batch.at_once=3", "batch.slurm=--qos=long"


def test_a_dry_run_writes_scripts_and_keeps_its_seed(cluster):
    cluster.scheduler = "slurm"
    seeds = set()
    for _ in range(2):
        found = cluster.submit(*RESOURCES, "sampler.seed=null", chains=9, dry_run=True, wait=True)
        seeds.add(Plan.read(cluster.run).config["sampler"]["seed"])
    assert found.state == "not submitted" and found.jobs[5].progress == "chain 8" and len(seeds) == 1
    assert [path.name for path in cluster.run.iterdir()] == ["batch"]
    scripts = {path.name: path.read_text() for path in (cluster.run / "batch").glob("*.s*")}
    for option in "--cpus-per-task=2", "--mem=1536M", "--time=120", "--signal=B:USR1@120", "--qos=long":
        assert f"#SBATCH {option}\n" in scripts["parts.sbatch"]
    assert "--array=0-4%3" in scripts["submit.sh"] and not any("touch d" in text for text in scripts.values())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("condor_dag_checker"), reason="HTCondor's tools are not installed")
@pytest.mark.parametrize("shared", [True, False])
def test_htcondors_own_tools_accept_the_scripts(cluster, shared):
    cluster.scheduler = "htcondor"
    cluster.submit(*RESOURCES, "batch.htcondor=request_disk = 1GB", dry_run=True)
    folder = cluster.run / "batch"
    for name in "parcels/part-0/given", "inputs":
        (folder / name).mkdir(parents=True)

    def run(*line):
        environment = os.environ | {"CONDOR_CONFIG": "ONLY_ENV", "_CONDOR_NETWORK_INTERFACE": "127.0.0.1"}
        done = subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("condor_dag_checker", "run.dag", "round.dag")
    job = run("condor_submit", "-dry-run", "-", "job_name=part-0", "job.sub")
    for line in "RequestCpus=2", "RequestMemory=1536", "RequestDisk=1048576", "MaxRuntime=7200":
        assert line in job.splitlines()


@pytest.mark.slow
def test_files_reach_jobs_in_sandboxes_and_come_home(cluster):
    """In HTCondor's place: what the DAG and the submit file ask for, done by hand, with the inputs out of reach."""
    cluster.scheduler = "htcondor"
    settings = "batch.shared_file_system=false", "batch.cores=2"
    cluster.submit(*settings, draws=40, dry_run=True)
    folder, home, hidden = cluster.run / "batch", cluster.config.parent, cluster.signs / "hidden"
    job = dict(line.split(" = ", 1) for line in (folder / "job.sub").read_text().splitlines() if " = " in line)

    def at_home(*words):
        return subprocess.run(["bash", "home.sh", *words], cwd=folder, check=False).returncode

    for name in "prepare", "part-0":
        assert at_home("before", name) == 0
        (sandbox := cluster.signs / name).mkdir()
        start = folder / job["initialdir"].replace("$(job_name)", name)
        subprocess.run(["cp", "-rL", *job["transfer_input_files"].split(", "), sandbox], cwd=start, check=True)
        home.rename(hidden)
        subprocess.run(["bash", *job["arguments"].replace("$(job_name)", name).split()], cwd=sandbox, check=True)
        hidden.rename(home)
        shutil.copytree(sandbox / job["transfer_output_files"], start / job["transfer_output_files"])
        assert at_home("after", name, "0") == 0
    assert [at_home("before", "part-0"), at_home("merge"), at_home("outcome")] == [SKIP, 0, 0]
    assert cluster.equals_one_fit(draws=40) and model_of(mach3py.open_chain(cluster.run))


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        (["batch.slurm=partition=a"], {}, "not an option of sbatch"),
        (['batch.htcondor="a = 1\\nqueue"'], {}, "not one line"),
        (["samples.far.events.file=lost.npz"], {}, "no such file: .*lost.npz"),
        (["derived.x=nothing"], {}, "nothing"),
        ([], {"draws": 0}, "draws"),
        ([], {"tail": "flx"}, "tail: .*did you mean 'flux'"),
        ([], {"tail_sigma": 4}, "tail_sigma needs `tail`"),
        ([], {"study": ["toy"]}, "did you mean 'toys'"),
        ([], {"study": ["toys"], "draws": 5}, "draws is for a fit"),
        ([], {"study": ["toys", "--part=1/2"]}, "gives toys its --part"),
    ],
)
def test_mistakes_are_found_before_anything_is_written(cluster, overrides, options, message):
    with pytest.raises(UserError, match=message):
        cluster.submit(*overrides, **options)
    assert not cluster.run.exists()


def test_missing_schedulers_and_runs_are_named(cluster, monkeypatch):
    monkeypatch.setenv("PATH", "")
    for cluster.scheduler, message in ("slrum", "did you mean 'slurm'"), ("slurm", "there is no sbatch here"):
        with pytest.raises(UserError, match=message):
            cluster.submit()
    with pytest.raises(UserError, match="holds no run"):
        mach3py.status(cluster.run)
