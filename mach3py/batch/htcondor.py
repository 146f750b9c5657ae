"""HTCondor: a DAG that prepares, and then runs an inner DAG of parts and their merge until nothing is left.

DAGMan calls `before` and `after` around each job, on the machine that submits.
"""

import math
from pathlib import Path

from mach3py.batch import parcels
from mach3py.batch.plan import AGAIN, MERGE, PREPARE
from mach3py.batch.scheduler import Queued, Scheduler, job_script, script
from mach3py.errors import UserError

SKIP, FAILED = 3, 2  # exit codes of DAGMan's scripts
MOST_TRIES = 1000
NEVER_ENDED = -1000  # DAGMan's codes below this are for jobs that were refused or removed
STATES = {"1": "queued", "2": "running", "5": "held", "6": "running", "7": "held"}


class HTCondor(Scheduler):
    tools = ("condor_submit_dag", "condor_q")

    def scripts(self) -> dict[str, str]:
        plan, parts = self.plan, self.plan.names[1:-1]
        outer = [
            *self._node(PREPARE),
            "SUBDAG EXTERNAL round round.dag",
            "SCRIPT POST round /bin/bash home.sh outcome",
            f"RETRY round {MOST_TRIES} UNLESS-EXIT {FAILED}",
            f"PARENT {PREPARE} CHILD round",
        ]
        inner = [line for name in (*parts, MERGE) for line in self._node(name)]
        inner += [f"RETRY {name} {MOST_TRIES} UNLESS-EXIT {FAILED}" for name in parts]
        inner.append(f"PARENT {' '.join(parts)} CHILD {MERGE}")
        if plan.batch.at_once:
            inner += ["CATEGORY ALL_NODES jobs", f"MAXJOBS jobs {plan.batch.at_once}"]
        submit = script(
            "# Submits the DAG, which skips the jobs that are done.",
            'cd -- "$(dirname -- "$0")" || exit',
            "rm -f run.dag.* round.dag.* again",
            f"condor_submit_dag -batch-name {plan.label} run.dag && touch {plan.receipt.name}",
        )
        files = {"run.dag": ["CONFIG dag.config", *outer], "round.dag": ["CONFIG dag.config", *inner]}
        files["dag.config"] = ["# By default a warning, as of a folder under /tmp, is fatal.", "DAGMAN_USE_STRICT = 0"]
        files["job.sub"] = self._job()
        if plan.transfers:  # where the draws are
            files["merge.sub"] = [*self._common("local", "home.sh", "logs"), "queue"]
        texts = {name: "\n".join([*lines, ""]) for name, lines in files.items()}
        return texts | {"home.sh": job_script(plan, at_home=True), "submit.sh": submit}

    def _node(self, name: str) -> list[str]:
        return [
            f"JOB {name} {'merge' if name == MERGE and self.plan.transfers else 'job'}.sub",
            f'VARS {name} job_name="{name}"',
            f"SCRIPT PRE {name} /bin/bash home.sh before {name}",
            f"PRE_SKIP {name} {SKIP}",
            f"SCRIPT POST {name} /bin/bash home.sh after {name} $RETURN",
        ]

    def _common(self, universe: str, file: str, logs: str) -> list[str]:
        return [
            f"universe = {universe}",
            "executable = /bin/bash",
            "transfer_executable = false",
            f"arguments = {file} $(job_name)",
            *(f"{stream} = {logs}/$(job_name).log" for stream in ("output", "error")),
            f"log = {logs}/$(job_name).events",
        ]

    def _job(self) -> list[str]:
        batch, transfers = self.plan.batch, self.plan.transfers
        lines = [
            *self._common("vanilla", "job.sh", "../../logs" if transfers else "logs"),
            f"request_cpus = {batch.cores}",
        ]
        lines += [f"request_memory = {math.ceil(batch.memory_gb * 1024)}M"] if batch.memory_gb else []
        lines += [f"+MaxRuntime = {math.ceil(batch.hours * 3600)}"] if batch.hours else []
        lines += ["want_graceful_removal = true", "periodic_remove = JobStatus == 5 && HoldReasonCode != 1"]
        lines.append(f"should_transfer_files = {'YES' if transfers else 'NO'}")
        if transfers:
            lines += [
                f"initialdir = {parcels.FOLDER}/$(job_name)",
                f"transfer_input_files = ../../job.sh, ../../{parcels.INPUTS}, {parcels.GIVEN}",
                f"transfer_output_files = {parcels.MADE}",
                "when_to_transfer_output = ON_EXIT_OR_EVICT",
            ]
        return [*lines, *batch.htcondor, "queue"]

    @property
    def _ours(self) -> tuple[str, str]:
        return "-constraint", f'JobBatchName == "{self.plan.label}"'

    def queue(self) -> dict[str, Queued]:
        fields = "DAGNodeName", "JobStatus", "ClusterId"
        rows = [row.split() for row in self.call("condor_q", "-allusers", *self._ours, "-af", *fields).splitlines()]
        if not rows:
            return {}
        later = {
            name: Queued("waiting") for name in self.plan.names if name == MERGE or not self._failure(name).exists()
        }
        jobs = {
            name: Queued(STATES.get(state, "running"), number)
            for name, state, number in rows
            if name in self.plan.names
        }
        return {name: job for name, job in later.items() if name == MERGE or not self.work.done(name)} | jobs

    def cancel(self) -> None:
        left = "-constraint", f"{self._ours[1]} && JobStatus != 3"  # those are on their way out
        try:
            self.call("condor_rm", *left)
        except UserError:  # also if there is nothing to remove
            if self.call("condor_q", "-allusers", *left, "-af", "ClusterId").strip():
                raise

    def _failure(self, name: str) -> Path:
        return self.plan.folder / f"run.dag.failed-{name}"

    def before(self, name: str) -> int:
        if self.plan.transfers and name == PREPARE:
            parcels.gather_inputs(self.plan)
        if self.work.done(name):
            return SKIP
        if self.plan.transfers and name != MERGE:
            parcels.send(self.work, name)
        return 0

    def after(self, name: str, code: int) -> int:
        """A part that fails must not stop the DAG: the others go on, and the merge names it."""
        if self.plan.transfers and name != MERGE and code > NEVER_ENDED:
            parcels.receive(self.plan, name)
        if code < 0:
            what = f"killed by signal {-code}" if code > NEVER_ENDED else "refused, held or removed by HTCondor"
            with self.plan.log(name).open("a") as log:
                print(f"{what}; see {name}.events and the .dagman.out files", file=log)
        if code == AGAIN and name == MERGE:
            (self.plan.folder / "again").touch()
        elif code == AGAIN:
            return AGAIN
        elif code:
            self._failure(name).touch()
        return FAILED if code and name == PREPARE else 0

    def outcome(self) -> int:
        """Of a round."""
        if (again := self.plan.folder / "again").exists():
            again.unlink()
            return AGAIN
        return 0 if self.work.finished() else FAILED
