"""What `submit` tells its jobs, in RUN/batch/plan.json. Later edits of the config do not reach queued jobs."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mach3py.config.batch_spec import BatchSpec
from mach3py.errors import UserError
from mach3py.files import reading, replacing

FOLDER = "batch"
PREPARE, MERGE = "prepare", "merge"
AGAIN = 75  # the exit code of a job that has saved its work and must run again, and of a merge that wants more draws


def part_name(part: int) -> str:
    return f"part-{part}"


def part_of(name: str) -> int | None:
    return int(name.removeprefix("part-")) if name.startswith("part-") else None


@dataclass
class Plan:
    run: Path
    task: str  # "fit", or the name of a study
    config: dict[str, Any]  # resolved; for a fit, its options are in the section `sampler`
    options: list[str]  # of a study, as on the command line
    parts: int
    scheduler: str
    label: str  # marks this submission's jobs in the scheduler's queue
    paths: list[str]  # the texts in the config that are paths
    key: str  # the same for plans that ask for the same work, however and wherever it is run
    goal: int = 0  # the draws that each chain must hold before the next merge

    @classmethod
    def read(cls, run: Path) -> "Plan | None":
        if not (path := run / FOLDER / "plan.json").exists():
            return None
        with reading(path):
            return cls(run, **json.loads(path.read_text()))

    def write(self) -> None:
        fields = {key: value for key, value in asdict(self).items() if key != "run"}
        write_text(self.folder / "plan.json", json.dumps(fields, indent=1) + "\n")

    @property
    def folder(self) -> Path:
        return self.run / FOLDER

    @property
    def receipt(self) -> Path:
        """Made by submit.sh, whoever runs that."""
        return self.folder / f"submitted-{self.label}"

    @property
    def submitted(self) -> bool:
        return self.receipt.exists()

    @cached_property
    def batch(self) -> BatchSpec:
        return BatchSpec(**self.config["batch"])

    @property
    def transfers(self) -> bool:
        """Jobs cannot see the run's folder."""
        return self.scheduler == "htcondor" and not self.batch.shared_file_system

    @property
    def names(self) -> list[str]:
        return [PREPARE, *map(part_name, range(self.parts)), MERGE]

    def log(self, name: str) -> Path:
        return self.folder / "logs" / f"{name}.log"


def write_text(path: Path, text: str) -> None:
    """A job that reads it meanwhile sees the old text or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="surrogateescape")


def as_json(item: Any) -> Any:
    """As it will be once written and read."""

    def plain(value: Any) -> Any:
        if isinstance(value, Path):
            return str(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        raise UserError(f"a {type(value).__name__} cannot be sent to a job; give options as numbers, texts and lists")

    return json.loads(json.dumps(item, default=plain))
