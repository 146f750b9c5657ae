"""A fit as jobs. Chains run in rounds, all to one length; with a target ESS, each merge decides on the next round."""

import math
import secrets
from functools import lru_cache
from pathlib import Path

from mach3py.batch.plan import Plan
from mach3py.batch.work import Work
from mach3py.chains.chain_file import holds_fit, read_chain_file
from mach3py.chains.segments import Segments
from mach3py.config.spec import SamplerSpec
from mach3py.errors import UserError
from mach3py.files import digest
from mach3py.fitting.beginning import begin_run, check_run, reproducibly
from mach3py.fitting.progress import Progress, Report
from mach3py.fitting.run import finish_if_enough, goals
from mach3py.fitting.run_folder import RunFolder
from mach3py.fitting.team import Team
from mach3py.model.model import load
from mach3py.model.target import check_can_sample

# Each round waits in the queue again, so rounds aim high.
FIRST_DRAWS = 4  # for each effective sample that is wanted
MARGIN = 1.15  # over the estimated length
MOST_GROWTH = 10  # the ESS of short chains says little


def seed_for(run: Path, before: Plan | None) -> int:
    """Where none is given: that of the run if it has begun or been submitted, else a new one."""
    folder = RunFolder(run)
    if folder.segments.exist():
        return folder.segments.header()[0]["seed"]
    if folder.file.exists() and holds_fit(folder.file):
        return read_chain_file(folder.file).header["seed"]
    return before.config["sampler"]["seed"] if before and before.task == "fit" else secrets.randbits(32)


def saved_draws(folder: RunFolder, chain: int) -> int | None:
    """As `Segments.length`, which opens every segment, but not again while the chain has the same ones."""
    names = sorted(path.name for path in folder.segments.folder_of(chain).glob("*.h5"))
    return _saved_draws(folder.segments.folder, chain, digest(*names))


@lru_cache(maxsize=1 << 14)
def _saved_draws(folder: Path, chain: int, _names: str) -> int | None:
    return Segments(folder).length(chain)


@lru_cache(maxsize=8)
def _finished_draws(file: Path, _stamp: tuple[int, int]) -> int:
    return read_chain_file(file).shape[1]


class FitWork(Work):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._folder, self._spec = RunFolder(plan.run), SamplerSpec(**plan.config["sampler"])

    def chains(self, part: int) -> range:
        return range(self._spec.chains)[part * self.plan.batch.cores :][: self.plan.batch.cores]

    def take_up(self, before: Plan | None, dry_run: bool) -> bool:
        folder, spec, longest = self._folder, self._spec, 0
        if folder.file.exists() and not holds_fit(folder.file):
            raise UserError(f"{folder.file} was not made by `fit`; choose another folder")
        if self.prepared() or folder.file.exists():
            model = load(self.plan.config)
            with reproducibly(), folder.locked():
                if dry_run:
                    stored = folder.segments.stored() if self.prepared() else read_chain_file(folder.file)
                    check_run(model, spec, folder, stored.header)
                    longest, verdict = stored.shape[1], stored.header.get("convergence")
                    if verdict and verdict["ess"] >= (spec.target_ess or math.inf):
                        return False
                elif not begin_run(model, spec, folder, lambda _: None):
                    return False
            longest = max(longest, *(saved_draws(folder, chain) or 0 for chain in range(spec.chains)))
        first = FIRST_DRAWS * (spec.target_ess or 0) / spec.chains
        self._aim(before.goal if before and before.key == self.plan.key else first, longest)
        return True

    def _aim(self, wanted: float, made: int) -> None:
        self.plan.goal = next(goals(self._spec, max(made, math.ceil(min(wanted, self._spec.draws or math.inf)))))

    def prepare(self, report: Report) -> None:
        check_can_sample(model := load(self.plan.config), len(self.chains(0)))
        with reproducibly(), self._folder.locked():
            begin_run(model, self._spec, self._folder, report)

    def run_part(self, part: int, report: Report) -> None:
        model, folder, chains = load(self.plan.config), self._folder, self.chains(part)
        with reproducibly(), folder.locked_chains(chains):
            check_run(model, self._spec, folder, header := folder.segments.header()[0])
            Team(model, self._spec, header, folder, chains).advance(self.plan.goal, report)

    def merge(self, report: Report) -> bool:
        length = self.plan.goal
        with reproducibly(), self._folder.locked():
            if any(saved_draws(self._folder, chain) != length for chain in range(self._spec.chains)):
                raise UserError(f"something else has lengthened the chains of {self.plan.run}; submit it again")
            if not (short := finish_if_enough(self._folder, self._spec, length, report)):
                return True
        self._aim(min(MARGIN * short.estimate, MOST_GROWTH * length), length + 1)
        self.plan.write()
        report(Progress("another round", length, self.plan.goal, short.note))
        return False

    def prepared(self) -> bool:
        return self._folder.segments.exist()

    def part_done(self, part: int) -> bool:
        return all((saved_draws(self._folder, chain) or 0) >= self.plan.goal for chain in self.chains(part))

    def finished(self) -> bool:
        if not (file := self._folder.file).exists() or self.prepared():
            return False
        return _finished_draws(file, (file.stat().st_mtime_ns, file.stat().st_size)) >= self.plan.goal

    def progress(self, part: int) -> str:
        chains = self.chains(part)
        label = f"chain {chains[0]}" if len(chains) == 1 else f"chains {chains[0]}-{chains[-1]}"
        lengths = [saved_draws(self._folder, chain) for chain in chains]
        if all(length is None for length in lengths):
            return label
        least = min(length or 0 for length in lengths)
        return f"{label}: {least} of {self.plan.goal} draws" if least else f"{label}: warm-up"

    def files(self, part: int) -> list[Path]:
        segments = self._folder.segments
        return [
            path
            for folder in (segments.folder, *map(segments.folder_of, self.chains(part)))
            for path in folder.glob("*.h5")
        ]
