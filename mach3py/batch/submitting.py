"""Hands a fit or a study to a scheduler."""

import math
import secrets
import shutil
import time
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from mach3py.batch.fit_work import seed_for
from mach3py.batch.parcels import files_named, paths_in
from mach3py.batch.plan import FOLDER, Plan, as_json, write_text
from mach3py.batch.scheduler import Scheduler, job_script, scheduler_of
from mach3py.batch.status import Status, status
from mach3py.batch.study_work import PATH_OPTIONS, STUDIES
from mach3py.batch.work import work_of
from mach3py.config.loading import Overrides, load_config
from mach3py.config.spec import Config
from mach3py.errors import UserError, listing, located, unknown
from mach3py.files import digest, locked
from mach3py.fitting.progress import Progress, Report
from mach3py.fitting.settings import with_arguments
from mach3py.parameters.tracker import Tracker

CHECKPOINT_SECONDS = 600  # hundreds of chains would otherwise fill a file system's quota of files
MOST_FAILED_LOOKS = 5


def submit(
    config: str | Path | Mapping[str, Any], run: str | Path, *,
    scheduler: str, wait: bool = False, dry_run: bool = False, overrides: Overrides = (),
    seed: int | None = None, chains: int | None = None, draws: int | None = None, target_ess: float | None = None,
    sampler: str | None = None, tail: str | None = None, tail_sigma: float | None = None,
    both_orderings: bool | None = None, study: Sequence[str] = (), progress: Report | None = None,
) -> Status:  # fmt: skip
    """Run a fit as jobs of "slurm", "htcondor" or "local", as the config's `batch` section says.

    The arguments of `fit` mean the same here. `study` runs a command instead, as in ["toys", "--count", "500"].
    Called again, it submits only what is missing. `dry_run` only writes the scripts, into the run's folder `batch`.
    With `wait` it returns once the run has finished, or raises `UserError` naming the jobs that failed.
    """
    run, spec = Path(run).absolute(), load_config(config, overrides)
    arguments = {"seed": seed, "chains": chains, "draws": draws, "target_ess": target_ess, "method": sampler}
    arguments |= {"tail": tail, "tail_sigma": tail_sigma, "both_orderings": both_orderings}
    if run.is_file():
        raise UserError(f"{run} is a file; a run needs a folder")
    plan = _plan(spec, run, scheduler, arguments, [*map(str, study)])
    system = scheduler_of(work_of(plan))
    if not dry_run and (missing := [tool for tool in system.tools if not shutil.which(tool)]):
        raise UserError(f"there is no {missing[0]} here; submit from the cluster's login node, or use --dry-run")
    (run / FOLDER / "logs").mkdir(parents=True, exist_ok=True)
    with locked(run / FOLDER / ".lock"):
        _hand_over(system, dry_run)
    if wait and not dry_run:
        _wait(run, progress or (lambda _: None))
        if (found := status(run)).state != "finished":
            raise UserError(f"{run} has not finished:\n{found.failures()}\nOnce that is mended, submit it again.")
    return status(run)


def cancel(run: str | Path) -> Status:
    """Stop a run's jobs. What they have saved stays, and `submit` goes on from there."""
    run = Path(run).absolute()
    if not (plan := Plan.read(run)):
        raise UserError(f"{run} has no jobs; give the folder that `submit -o` wrote")
    system = scheduler_of(work_of(plan))
    while plan.submitted and system.queue():  # a merge may have submitted more meanwhile
        system.cancel()
        time.sleep(0.5)
    return status(run)


def _plan(config: Config, run: Path, scheduler: str, arguments: dict[str, Any], study: list[str]) -> Plan:
    """Faults that show without reading the events are reported now, and not by a job in an hour."""
    tracker = Tracker(config)
    task, options = study[0] if study else "fit", _study_options(study, arguments)
    sampler: dict[str, Any] = (
        config.sampler if study else with_arguments(config.sampler, **arguments)
    ).model_dump() | {"cores": None}
    if not study:
        with located("tail"):
            tracker.bind(sampler["tail"] or "0")
        if "checkpoint_seconds" not in config.sampler.model_fields_set:
            sampler["checkpoint_seconds"] = CHECKPOINT_SECONDS
        if sampler["seed"] is None:
            sampler["seed"] = seed_for(run, Plan.read(run))
    document = config.model_dump() | {"sampler": sampler}
    paths = sorted({*paths_in(document), *paths_in(options)})
    for file in (file for text in paths for file in files_named(text) if not file.exists()):
        raise UserError(f"no such file: {file}; check the path (in a config, paths are relative to the config)")
    if any(source.arrays for sample in config.samples.values() for source in sample.events or ()):
        raise UserError("events in memory cannot be sent to a job; write them to a file")
    parts = config.batch.jobs if study else math.ceil(sampler["chains"] / config.batch.cores)
    label = f"mach3py-{secrets.token_hex(4)}"
    key = digest(repr(as_json([task, document | {"batch": None}, options, parts])))
    return Plan(run, task, as_json(document), as_json(options), parts, scheduler, label, paths, key)


def _study_options(study: list[str], arguments: dict[str, Any]) -> list[str | Path]:
    """Its words, with paths made whole."""
    if study and study[0] not in STUDIES:
        raise unknown("study", study[0], STUDIES)
    if study and (given := [key for key, value in arguments.items() if value is not None]):
        raise UserError(f"{listing(given)} is for a fit; give the options of {study[0]} after its name")
    words = [part for word in study[1:] for part in (word.split("=", 1) if word.startswith("--") else [word])]
    for word in sorted({"-o", "--output", "--part"} & {*words}):
        raise UserError(f"`submit` gives {study[0]} its {word}; remove it")
    return [Path(word).absolute() if option in PATH_OPTIONS else word for option, word in pairwise(["", *words])]


def _hand_over(system: Scheduler, dry_run: bool) -> None:
    plan, before = system.plan, Plan.read(system.plan.run)
    if before and before.task != plan.task and (before.submitted or work_of(before).finished()):
        raise UserError(f"{plan.run} was submitted for {before.task}, not {plan.task}; choose another folder")
    if before and before.submitted and not (old := work_of(before)).finished() and scheduler_of(old).queue():
        if before.key == plan.key and not dry_run:
            return
        raise UserError(f"jobs of {plan.run} are still queued or running; wait for them, or run `mach3py cancel`")
    left = system.work.take_up(before, dry_run)
    if left:
        for name, text in (system.scripts() | {"job.sh": job_script(plan)}).items():
            write_text(plan.folder / name, text)
    if before:
        before.receipt.unlink(missing_ok=True)
    plan.write()
    if left and not dry_run:
        system.submit()


def _wait(run: Path, report: Report) -> None:
    """Asks ever less often, since schedulers are shared; and bears with one that does not answer for a while."""
    began, failed = time.monotonic(), 0
    while (plan := Plan.read(run)) and plan.submitted:
        try:
            queue, failed = scheduler_of(work_of(plan)).queue(), 0
        except UserError:
            if (failed := failed + 1) > MOST_FAILED_LOOKS:
                raise
        else:
            if not queue:
                return
            running = sum(job.state == "running" for job in queue.values())
            report(Progress("jobs", len(plan.names) - len(queue), len(plan.names), f"{running} running"))
        time.sleep(min(0.2 + (time.monotonic() - began) / 30 + 5 * failed, 1 if plan.scheduler == "local" else 60))
