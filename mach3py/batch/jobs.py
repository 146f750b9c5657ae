"""What happens inside a job."""

import signal
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from mach3py.batch import parcels
from mach3py.batch.htcondor import HTCondor
from mach3py.batch.local import DRIVE, Local
from mach3py.batch.plan import AGAIN, MERGE, PREPARE, Plan, part_name, part_of
from mach3py.batch.scheduler import scheduler_of
from mach3py.batch.work import Work, work_of
from mach3py.errors import Interrupted, UserError, listing
from mach3py.fitting.progress import Report

TIME_IS_UP = signal.SIGALRM, signal.SIGUSR1
SAVING_SECONDS = 120  # at most a fifth of the time limit


def run_job(folder: Path, words: Sequence[str], sandbox: bool, elapsed: float, report: Report) -> int:
    """Run what a script in `folder` asks for, `elapsed` seconds after it began. Returns the exit code."""
    with parcels.unpacked(folder, words[0]) if sandbox else nullcontext(Plan.read(folder.parent)) as plan:
        if not plan:
            raise UserError(f"{folder} holds no plan; submit the run again")
        match words:
            case [name] if name in plan.names:
                return _run(plan, name, elapsed, report)
            case [word] if word == DRIVE:
                Local(work_of(plan)).drive()
                return 0
            case ["before", name]:
                return HTCondor(work_of(plan)).before(name)
            case ["after", name, code]:
                return HTCondor(work_of(plan)).after(name, int(code))
            case ["outcome"]:
                return HTCondor(work_of(plan)).outcome()
        raise UserError(f"there is no job '{' '.join(words)}'; choose from {listing(plan.names)}")


def _run(plan: Plan, name: str, elapsed: float, report: Report) -> int:
    print(f"{time.strftime('%F %T')} {name} begins on {socket.gethostname()}", file=sys.stderr, flush=True)
    work, part = work_of(plan), part_of(name)
    before = [] if part is None else work.files(part)
    try:
        with _watch_the_time(plan, part is not None, elapsed):
            again = not work.done(name) and _do(work, name, report)
    except Interrupted as stop:
        if stop.signal not in TIME_IS_UP:
            stop.args = ("cancelled or evicted; it goes on from what it has saved when it runs again",)
            raise
        if part is None or set(work.files(part)) == set(before):
            raise UserError("the time limit came before anything could be saved; raise batch.hours") from None
        again = not work.done(name)
    finally:
        _ignore(*TIME_IS_UP)
    print("saved, and to be continued" if again else "done", file=sys.stderr, flush=True)
    if again:
        scheduler_of(work).run_again(name)
    return AGAIN if again else 0


def _do(work: Work, name: str, report: Report) -> bool:
    """True if another round is needed."""
    if name == PREPARE:
        work.prepare(report)
    elif not work.prepared():
        raise UserError(f"nothing is done, since {PREPARE} has failed; see {work.plan.log(PREPARE)}")
    elif (part := part_of(name)) is not None:
        work.run_part(part, report)
    elif name == MERGE:
        if left := [part_name(part) for part in work.parts_left()]:
            raise UserError(f"nothing is merged, since {listing(left)} did not finish; see {work.plan.log(left[0])}")
        return not work.merge(report)
    return False


@contextmanager
def _watch_the_time(plan: Plan, can_save: bool, elapsed: float) -> Iterator[None]:
    """Raise `Interrupted` in this thread, once, on eviction and shortly before the time limit."""
    received: list[int] = []

    def stop(number: int, _: Any) -> None:
        _ignore(signal.SIGTERM, *TIME_IS_UP)
        received.append(number)
        raise Interrupted(number)

    signal.signal(signal.SIGTERM, stop)
    for number in TIME_IS_UP:
        signal.signal(number, stop if can_save else signal.SIG_IGN)  # the others may yet end in time
    if plan.batch.hours:
        limit = plan.batch.hours * 3600
        remaining = limit - min(SAVING_SECONDS, limit / 5) - elapsed
        if remaining <= 0 and can_save:
            stop(signal.SIGALRM, None)
        signal.setitimer(signal.ITIMER_REAL, max(remaining, 1e-3))
    try:
        yield
    except Exception as error:
        if received and not isinstance(error, UserError | OSError):  # a library, such as pydantic, has wrapped it
            raise Interrupted(received[0]) from error
        raise


def _ignore(*numbers: int) -> None:
    for number in numbers:
        signal.signal(number, signal.SIG_IGN)
