"""What a fit tells its caller while it runs."""

import time
from collections.abc import Callable
from typing import NamedTuple

from mach3py.inference.mode_search.search_density import SearchMonitor

REPEAT_SECONDS = 1.0


class Progress(NamedTuple):
    stage: str  # "modes", "learning the bias", "warm-up", "sampling" or "finishing"
    done: int = 0
    total: int = 0  # while sampling to a target ESS, an estimate
    note: str = ""


Report = Callable[[Progress], None]
Seconds = dict[tuple[str, str], float]  # by (sample, stage), summed over threads; the sample is "" for shared work


class ProgressMonitor(SearchMonitor):
    """Reports the activities of a mode search as the stage "modes"."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self.report_progress(Progress("modes"))

    def report(self, note: str) -> None:
        self.report_progress(Progress("modes", note=note))

    def report_progress(self, progress: Progress) -> None:
        self._progress = progress
        self._reported_at = time.monotonic()
        self._report(progress)

    def repeat_progress(self) -> None:
        """Report the last progress again if it is old, so that a log shows that a long activity is still running."""
        if time.monotonic() - self._reported_at > REPEAT_SECONDS:
            self.report_progress(self._progress)
