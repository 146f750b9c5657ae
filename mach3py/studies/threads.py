"""Spreads independent tasks over the cores. Kernels release the GIL, so threads are enough."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from mach3py.errors import UserError
from mach3py.fitting.cores import usable_cores
from mach3py.fitting.progress import Progress, Report
from mach3py.model.model import Model

Task = TypeVar("Task")
Tool = TypeVar("Tool")
Result = TypeVar("Result")


class Threads:
    """As many as the config's `sampler.cores`, else as there are cores to use."""

    def __init__(self, model: Model, progress: Report | None) -> None:
        self.count = model.config.sampler.cores or usable_cores()
        self.report: Report = progress or (lambda _: None)

    def map(
        self, stage: str, work: Callable[[Tool, Task], Result], tasks: Iterable[Task], make: Callable[[], Tool]
    ) -> list[Result]:
        """The results, in the order of the tasks. Each thread makes one tool, whose past must not change a result."""
        waiting, own, results = list(tasks), threading.local(), list[Result]()

        def run(task: Task) -> Result:
            if not hasattr(own, "tool"):
                own.tool = make()
            return work(own.tool, task)

        self.report(Progress(stage, 0, len(waiting)))
        pool = ThreadPoolExecutor(self.count)
        try:
            for result in pool.map(run, waiting):
                results.append(result)
                self.report(Progress(stage, len(results), len(waiting)))
        finally:
            pool.shutdown(cancel_futures=True)
        return results


def at_least(least: int, **options: int) -> None:
    for name, value in options.items():
        if value < least:
            raise UserError(f"{name} is {value}; give {least} or more")
