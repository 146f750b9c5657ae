"""The `batch` section."""

from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from mach3py.config.fields import Count, File, Positive, Spec, listed, shorthand
from mach3py.errors import UserError


def _one_line(given: str) -> str:
    if not given.isprintable() or given.endswith("\\"):
        raise UserError(f"{given!r} is not one line; give each directive an item of its own")
    return given


Directives = Annotated[tuple[Annotated[str, AfterValidator(_one_line)], ...], shorthand(listed, str | list[str])]


class BatchSpec(Spec):
    """How `submit` runs jobs."""

    cores: Count = 1
    """Of each job. A job of a fit runs this many chains."""
    memory_gb: Positive | None = None
    """Of each job; by default what the scheduler gives."""
    hours: Positive | None = None
    """Each job's time limit. A job saves shortly before it, and is queued again."""
    jobs: Count = 10
    """How many jobs share a profile or an ensemble of toys."""
    at_once: Count | None = None
    """The most jobs that run at a time; by default the scheduler decides, and `local` fills the cores."""
    setup: Annotated[tuple[str, ...], shorthand(listed, str | list[str])] = ()
    """Lines of bash that each job runs first."""
    python: str | None = None
    """The Python that jobs run, after `setup`; by default the one that submits them."""
    slurm: Directives = ()
    """Further options of sbatch, such as --partition=short."""
    htcondor: Directives = ()
    """Further lines of the submit file, such as request_disk = 10GB."""
    shared_file_system: bool = True
    """HTCondor: if false, inputs are sent to the jobs and their results fetched back."""
    transfer: Annotated[tuple[File, ...], shorthand(listed, str | list[str])] = ()
    """Files and folders to send besides those that the config names."""

    @model_validator(mode="after")
    def _well_formed(self) -> Self:
        for option in self.slurm:
            if not option.startswith("-"):
                raise UserError(f"slurm: '{option}' is not an option of sbatch; write it as in --partition=short")
        for line in self.htcondor:
            if "=" not in line:
                raise UserError(f"htcondor: '{line}' is not a submit command; write it as in request_disk = 10GB")
        return self
