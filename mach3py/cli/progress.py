"""Shows a fit's progress on standard error: a bar on a terminal, and sparse lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mach3py.fitting.progress import Progress

STAGES = {"loading": "loading (the first run also compiles)", "modes": "finding the modes"}


@contextmanager
def showing_progress() -> Iterator[Callable[["Progress"], None]]:
    if not sys.stderr.isatty():
        yield _Log()
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(), "{task.description}", progress.BarColumn(), progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(), progress.TextColumn("{task.fields[note]}", markup=False),
    )  # fmt: skip
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(STAGES["loading"], total=None, note="")

        def show(now: "Progress") -> None:
            total = max(now.total, now.done + 1) if now.total else None
            bar.update(
                task, description=STAGES.get(now.stage, now.stage), completed=now.done, total=total, note=now.note
            )

        yield show


class _Log:
    """A line for each stage, and then ever fewer: a day's run prints about a hundred."""

    def __init__(self) -> None:
        self._began, self._next, self._stage = time.monotonic(), 0.0, ""

    def __call__(self, now: "Progress") -> None:
        elapsed = time.monotonic() - self._began
        if now.stage != self._stage or elapsed >= self._next:
            self._stage, self._next = now.stage, elapsed + min(max(10, elapsed / 4), 1200)
            count = f" {now.done}/{now.total}" if now.total else ""
            print(f"[{elapsed:5.0f} s] {STAGES.get(now.stage, now.stage)}{count} {now.note}".rstrip(), file=sys.stderr)
