"""What the jobs of a plan have to do, whichever scheduler runs them."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

from mach3py.batch.plan import PREPARE, Plan, part_name, part_of

if TYPE_CHECKING:
    from mach3py.fitting.progress import Report


class Work(ABC):
    """One job prepares, many do a part each, and one merges. Any of them may be run again without harm."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    @abstractmethod
    def take_up(self, before: Plan | None, dry_run: bool) -> bool:
        """On submitting: check what the folder holds, and set the plan to go on from it. False if nothing is left."""

    @abstractmethod
    def prepare(self, report: "Report") -> None: ...

    @abstractmethod
    def run_part(self, part: int, report: "Report") -> None: ...

    @abstractmethod
    def merge(self, report: "Report") -> bool:
        """With every part done. False if it has raised the plan's goal, so that the parts must run again."""

    @abstractmethod
    def prepared(self) -> bool: ...

    @abstractmethod
    def part_done(self, part: int) -> bool: ...

    @abstractmethod
    def finished(self) -> bool: ...

    @abstractmethod
    def progress(self, part: int) -> str: ...

    @abstractmethod
    def files(self, part: int) -> list[Path]:
        """Those in the run's folder from which a part goes on."""

    def done(self, name: str) -> bool:
        if self.finished():
            return True
        return name == PREPARE and self.prepared() if (part := part_of(name)) is None else self.part_done(part)

    def parts_left(self) -> list[int]:
        return [part for part in range(self.plan.parts) if not self.done(part_name(part))]


def work_of(plan: Plan) -> Work:
    if plan.task == "fit":
        from mach3py.batch.fit_work import FitWork

        return FitWork(plan)
    from mach3py.batch.study_work import StudyWork

    return StudyWork(plan)
