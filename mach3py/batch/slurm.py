"""SLURM: a job that prepares, an array of parts, and a job that merges, each depending on the one before."""

import math
import os
from itertools import groupby

from mach3py.batch.plan import MERGE, PREPARE, part_name, write_text
from mach3py.batch.scheduler import Queued, Scheduler, script

WARNING_SECONDS = 120
PARTS = "parts"


class Slurm(Scheduler):
    tools = ("sbatch", "squeue")

    def scripts(self) -> dict[str, str]:
        jobs = {f"{step}.sbatch": self._job(step) for step in (PREPARE, PARTS, MERGE)}
        return jobs | {"submit.sh": self._submission()}

    def _job(self, step: str) -> str:
        batch = self.plan.batch
        name, log = ("part-$SLURM_ARRAY_TASK_ID", "logs/part-%a.log") if step == PARTS else (step, f"logs/{step}.log")
        if {"%", "\\"} & {*str(self.plan.folder.resolve())}:  # SLURM would take them for patterns, and fail the job
            log = "/dev/null"
        options = ["--nodes=1", "--ntasks=1", f"--cpus-per-task={batch.cores}", "--requeue"]
        options += [f"--mem={math.ceil(batch.memory_gb * 1024)}M"] if batch.memory_gb else []
        options += [f"--time={math.ceil(batch.hours * 60)}"] if batch.hours else []
        if (batch.hours or math.inf) * 3600 > 5 * WARNING_SECONDS:  # the site may have a limit that we do not know
            options.append(f"--signal=B:USR1@{WARNING_SECONDS}")
        options += [
            *batch.slurm,
            f"--job-name={step}-{self.plan.label}",
            f"--output={log}",
            "--open-mode=append",
        ]
        return script(
            *(f"#SBATCH {option}" for option in options), f'exec bash job.sh "{name}" >>"logs/{name}.log" 2>&1'
        )

    def _submission(self) -> str:
        steps = [] if self.work.done(PREPARE) else [f"submit {PREPARE}.sbatch"]
        if left := self.work.parts_left():
            limit = f"%{self.plan.batch.at_once}" if self.plan.batch.at_once else ""
            after = '--dependency="afterok:$job" --kill-on-invalid-dep=yes ' * bool(steps)
            steps.append(f"submit --array={_ranges(left)}{limit} {after}{PARTS}.sbatch")
        steps.append("submit " + '--dependency="afterany:$job" ' * bool(steps) + f"{MERGE}.sbatch")
        return script(
            "# Submits the jobs that are left; if one is refused, those before it are cancelled.",
            'cd -- "$(dirname -- "$0")" || exit',
            "for name in ${!SLURM_*}; do  # a job that submits must not pass on its own resources",
            '  case $name in SLURM_CONF* | SLURM_CLUSTERS | SLURM_JWT) ;; *) unset "$name" ;; esac',
            "done",
            "submit() {",
            '  job=$(sbatch --parsable "$@") || { [ -z "$submitted" ] || scancel $submitted; exit 1; }',
            '  job=${job%%;*}; submitted+=" $job"',
            "}",
            "submitted=",
            *steps,
            f"touch {self.plan.receipt.name}",
        )

    def _names(self) -> list[str]:
        return [f"{step}-{self.plan.label}" for step in (PREPARE, PARTS, MERGE)]

    def queue(self) -> dict[str, Queued]:
        found = {}
        line = (
            "squeue",
            "--noheader",
            "--all",
            "--array",
            f"--name={','.join(self._names())}",
            "--format=%j %K %i %T %r",
        )
        for row in self.call(*line).splitlines():
            title, index, number, state, reason = row.split(maxsplit=4)
            if state != "PENDING":
                state = "running"
            else:
                state = "waiting" if reason == "Dependency" else "held" if "held" in reason.lower() else "queued"
            step = title.removesuffix(f"-{self.plan.label}")
            found[part_name(int(index)) if step == PARTS else step] = Queued(state, number)
        return found

    def cancel(self) -> None:
        for name in reversed(self._names()):
            self.call("scancel", f"--name={name}")

    def run_again(self, name: str) -> None:
        if name == MERGE:
            write_text(self.plan.folder / "submit.sh", self._submission())
            self.submit()
        else:  # not by SLURM_JOB_ID: that of an array's last task names the whole array
            self.call("scontrol", "requeue", f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}")


def _ranges(numbers: list[int]) -> str:
    """As in 0-3,7."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
