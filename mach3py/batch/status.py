"""How far a run and its jobs have come."""

from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from mach3py.batch.fit_work import saved_draws
from mach3py.batch.plan import MERGE, PREPARE, Plan, part_of
from mach3py.batch.scheduler import Queued, scheduler_of
from mach3py.batch.work import Work, work_of
from mach3py.chains.chain_file import read_chain_file
from mach3py.chains.records import Record
from mach3py.chains.segments import Segments
from mach3py.errors import UserError
from mach3py.files import locked
from mach3py.fitting.run_folder import RunFolder
from mach3py.results.biased import judge_of
from mach3py.results.chain import Chain
from mach3py.results.convergence import Verdict

MOST_FAILURES = 10


class Job(NamedTuple):
    name: str
    state: str  # "waiting" for another job, "queued", "running", "held", "done", "failed" or "not run"
    id: str  # the scheduler's, until the job ends
    progress: str
    log: str
    message: str  # the last line of a failed job's log


class Draws(NamedTuple):
    """What a fit has saved, and the verdict on the first `length` draws of each of the `judged` chains."""

    seed: int
    by_chain: list[int]
    judged: int
    length: int
    convergence: Verdict | None


class Status(NamedTuple):
    run: str
    task: str  # "fit", "profile" or "toys"
    scheduler: str | None
    state: str  # "not submitted", "running", "stopped" (without jobs), "failed" or "finished"
    jobs: list[Job]
    draws: Draws | None

    def failures(self) -> str:
        """A line for each failed job, with its log."""
        lines = [f"{job.name} failed: {job.message} (log: {job.log})" for job in self.jobs if job.state == "failed"]
        more = [f"and {len(lines) - MOST_FAILURES} more"] * (len(lines) > MOST_FAILURES)
        return "\n".join(lines[:MOST_FAILURES] + more)


def status(run: str | Path) -> Status:
    """The state of a run of `submit` or `fit`: each job, each chain's draws, and their combined ESS and R-hat."""
    folder = RunFolder(Path(run).absolute())
    running = folder.segments.exist()
    try:
        return _status(folder)
    except (UserError, StopIteration):
        if running == folder.segments.exist():
            raise
        return _status(folder)  # it has finished while it was read


def _status(folder: RunFolder) -> Status:
    if not (plan := Plan.read(folder.path)):
        if not (draws := _draws(folder)):
            raise UserError(f"{folder.path} holds no run; give the folder that `submit -o` or `fit -o` wrote")
        state = "finished"
        if folder.segments.exist():
            with locked(folder.path / ".lock", shared=True, wait=False) as free:
                state = "stopped" if free else "running"
        return Status(str(folder.path), "fit", None, state, [], draws)
    work = work_of(plan)
    queue = scheduler_of(work).queue() if plan.submitted and not work.finished() else {}
    work = work_of(Plan.read(folder.path) or plan)  # after the queue, so that a job that has just ended counts as done
    jobs = [_job(work, name, queue.get(name)) for name in plan.names]
    state = "running" if queue else "failed" if plan.submitted else "not submitted"
    state = "finished" if work.finished() else state
    return Status(str(folder.path), plan.task, plan.scheduler, state, jobs, _draws(folder))


def _job(work: Work, name: str, queued: Queued | None) -> Job:
    log, part = work.plan.log(name), part_of(name)
    if queued is None:
        could_run = name == PREPARE or (work.prepared() and not (name == MERGE and work.parts_left()))
        queued = Queued("done" if work.done(name) else "failed" if could_run and work.plan.submitted else "not run")
    progress = "" if part is None else work.progress(part)
    return Job(name, queued.state, queued.id, progress, str(log), _last_line(log) if queued.state == "failed" else "")


def _last_line(log: Path) -> str:
    lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
    own = [line for line in lines[-2:] if line.startswith("mach3py: ")]
    return (own or lines)[-1].removeprefix("mach3py: ") if lines else "it never began"


class _Chosen(Segments):
    """Some of a run's chains, as if they were all."""

    def __init__(self, folder: Path, chains: list[int]) -> None:
        super().__init__(folder)
        self._chains = chains

    def header(self) -> tuple[Record, dict[str, NDArray[Any]]]:
        header, data = super().header()
        return header | {"chains": len(self._chains)}, data

    def folder_of(self, chain: int) -> Path:
        return super().folder_of(self._chains[chain])


def _draws(folder: RunFolder) -> Draws | None:
    """Jobs start at different times, so the verdict is on as many chains as give the most draws of one length."""
    if not folder.segments.exist():
        if not folder.file.exists():
            return None
        count, length = (stored := read_chain_file(folder.file)).shape
        return Draws(stored.header["seed"], [length] * count, count, length, Chain(stored).convergence)
    header = folder.segments.header()[0]
    lengths = [saved_draws(folder, chain) or 0 for chain in range(header["chains"])]
    length = max(sorted(lengths), key=lambda least: least * sum(other >= least for other in lengths))
    if length < 8:
        return Draws(header["seed"], lengths, 0, 0, None)
    chains = [chain for chain, own in enumerate(lengths) if own >= length]
    verdict = judge_of(_Chosen(folder.segments.folder, chains).stored(length)).verdict()
    return Draws(header["seed"], lengths, len(chains), length, verdict)
