"""What `submit` and `status` need of a scheduler, and the shell script that starts every job."""

import os
import shlex
import subprocess
import sys
from abc import ABC, abstractmethod
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from mach3py.batch.plan import Plan
from mach3py.batch.work import Work
from mach3py.errors import UserError, unknown

SCHEDULERS = {"slurm": "Slurm", "htcondor": "HTCondor", "local": "Local"}
# HTCondor passes on none of the environment. These say where things are, and how numbers are rounded.
PLACES = ("PYTHONPATH", "LD_LIBRARY_PATH", "MACH3PY_CACHE")
NUMERICS = ("OPENBLAS_", "MKL_", "NPY_", "NUMBA_")
THREADS = ("PYTHON_CPU_COUNT", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


class Queued(NamedTuple):
    state: str  # "waiting" for another job, "queued", "running" or "held"
    id: str = ""


class Scheduler(ABC):
    """Everything runs in RUN/batch, so that no script has to spell a path of the user's."""

    tools: tuple[str, ...] = ()

    def __init__(self, work: Work) -> None:
        self.work, self.plan = work, work.plan

    @abstractmethod
    def scripts(self) -> dict[str, str]:
        """By file name. Running submit.sh hands over what is left to do."""

    @abstractmethod
    def queue(self) -> dict[str, Queued]:
        """The jobs that have not ended, by name; empty only if nothing more will run."""

    @abstractmethod
    def cancel(self) -> None: ...

    def submit(self) -> None:
        self.call("bash", "submit.sh")

    def run_again(self, name: str) -> None:  # noqa: B027  (most go by the exit code)
        """Called inside a job that is about to exit with `AGAIN`."""

    def call(self, *line: str) -> str:
        try:
            done = subprocess.run(line, cwd=self.plan.folder, capture_output=True, text=True, errors="replace")
        except FileNotFoundError:
            raise UserError(f"there is no {line[0]} here; do this on the cluster's login node") from None
        if done.returncode:
            raise UserError(f"{shlex.join(line)} failed: {' '.join((done.stderr or done.stdout).split())}")
        return done.stdout


def scheduler_of(work: Work) -> Scheduler:
    if (name := work.plan.scheduler) not in SCHEDULERS:
        raise unknown("scheduler", name, SCHEDULERS)
    return getattr(import_module(f"mach3py.batch.{name}"), SCHEDULERS[name])(work)


def script(*lines: str) -> str:
    return "\n".join(["#!/bin/bash", *lines, ""])


def _carried() -> dict[str, str]:
    places = {name: os.environ[name].split(":") for name in PLACES if os.environ.get(name)}
    whole = {name: ":".join(str(Path(part).absolute()) for part in parts) for name, parts in places.items()}
    return whole | {
        name: text for name, text in os.environ.items() if name.startswith(NUMERICS) and name.isidentifier()
    }


def job_script(plan: Plan, at_home: bool = False) -> str:
    """`at_home` is for the machine that submits, which needs neither the jobs' set-up nor their Python."""
    python, setup = (None, ()) if at_home else (plan.batch.python, plan.batch.setup)
    sandbox = plan.transfers and not at_home
    return script(
        "# Runs one job: prepare, part-N or merge.",
        "set -e",
        'mach3py_folder=$(cd -- "$(dirname -- "$0")" && pwd) mach3py_job=("$@")',
        "set --",
        *["mkdir -p run  # HTCondor fetches this, even if the job fails"] * sandbox,
        *(f"export {name}={shlex.quote(value)}" for name, value in ({} if python else _carried()).items()),
        *["export " + " ".join(f"{name}={plan.batch.cores}" for name in THREADS)] * (not at_home),
        *setup,
        f'exec {shlex.quote(python or sys.executable)} -m mach3py job{" --sandbox" * sandbox} --elapsed "$SECONDS"'
        ' -- "$mach3py_folder" "${mach3py_job[@]}"',
    )
