"""A profile or an ensemble of toys as jobs: its own command with `--part K/N` in each, and without it to merge."""

import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from mach3py.batch.plan import MERGE, PREPARE, Plan, part_name, write_text
from mach3py.batch.work import Work
from mach3py.errors import UserError
from mach3py.fitting.progress import Report
from mach3py.model.model import load

STUDIES = ("profile", "toys")
PATH_OPTIONS = ("--from", "--data-from")
BEYOND = 10**12  # the last of this many shares is empty


class StudyWork(Work):
    """The study keeps its own pieces. A job that has ended well leaves a mark, which holds for this plan only."""

    def take_up(self, before: Plan | None, dry_run: bool) -> bool:
        if self.prepared() and self._mark(PREPARE).read_text() != load(self.plan.config).identity.model:
            raise UserError(
                f"the inputs have changed since {self.plan.run} began; restore them, or choose another folder"
            )
        return not self.finished()

    def prepare(self, report: Report) -> None:
        """Fills the caches, and finds a fault in the options once instead of in every job."""
        self._command("--part", f"{BEYOND}/{BEYOND}")
        write_text(self._mark(PREPARE), load(self.plan.config).identity.model)

    def run_part(self, part: int, report: Report) -> None:
        self._command("--part", f"{part + 1}/{self.plan.parts}")
        write_text(self._mark(part_name(part)), "")

    def merge(self, report: Report) -> bool:
        self._command()
        write_text(self._mark(MERGE), "")
        return True

    def _command(self, *words: str) -> None:
        """In a process of its own, which can be stopped at once: it loses only the pieces that it is making."""
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".yaml") as config:
            yaml.safe_dump(self.plan.config, config, sort_keys=False)
            config.flush()
            line = [self.plan.task, config.name, "-o", str(self.plan.run), *words, *self.plan.options]
            code = subprocess.run([sys.executable, "-m", "mach3py", *line], check=False).returncode
        if code < 0:
            raise UserError(f"{self.plan.task} was killed by signal {-code}; it may need more batch.memory_gb")
        if code:
            sys.exit(code)  # it has given its own message

    def _mark(self, name: str) -> Path:
        return self.plan.folder / "done" / f"{name}-{self.plan.key}"

    def prepared(self) -> bool:
        return self._mark(PREPARE).exists()

    def part_done(self, part: int) -> bool:
        return self._mark(part_name(part)).exists()

    def finished(self) -> bool:
        return self._mark(MERGE).exists() and (self.plan.run / f"{self.plan.task}.json").exists()

    def progress(self, part: int) -> str:
        return f"share {part + 1}/{self.plan.parts}"

    def files(self, part: int) -> list[Path]:
        return [self._mark(PREPARE), *(self.plan.run / "pieces").glob("[!.]*")]
