"""Runs a fit: from stop to stop, until there are enough draws."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mach3py.chains.records import Record
from mach3py.chains.stored import get_draws_per_step
from mach3py.config.spec import SamplerSpec
from mach3py.fitting.beginning import begin_run, reproducibly
from mach3py.fitting.progress import Progress, Report, Seconds
from mach3py.fitting.run_folder import RunFolder
from mach3py.fitting.settings import with_arguments
from mach3py.fitting.team import Team
from mach3py.model.model import Model, load
from mach3py.model.target import check_can_sample
from mach3py.results.biased import judge_of
from mach3py.results.chain import Chain, open_chain

GROWTH = 1.1  # of the chains between two looks at their ESS
MAX_TRAJECTORIES_PER_ESS = 2000  # a run whose chains are slower than this has stalled, and is ended
MAX_METROPOLIS_STEPS_PER_ESS = 10_000  # the same, for each free parameter
MIN_JUDGED_ESS = 15  # for every four chains; a smaller estimate says little about the rate


def fit(
    model: Model | str | Path, run: str | Path, *,
    seed: int | None = None, chains: int | None = None, draws: int | None = None, target_ess: float | None = None,
    sampler: str | None = None, tail: str | None = None, tail_sigma: float | None = None,
    both_orderings: bool | None = None, progress: Report | None = None,
    timing: Callable[[Seconds], object] | None = None,
) -> Chain:  # fmt: skip
    """Sample a model, or a config's, into the folder `run`, and return the finished chain.

    The arguments replace those of the config's `sampler` section. Called again, it resumes an unfinished run, leaves
    a finished one alone, and lengthens one if more is asked for. On SIGTERM it saves and raises `Interrupted`.
    `timing` is called at the end with the seconds that this call has spent, by (sample, stage).
    """
    watch = _Stopwatch()
    model = model if isinstance(model, Model) else load(model)
    spec = with_arguments(
        model.config.sampler, seed=seed, chains=chains, draws=draws, target_ess=target_ess, method=sampler,
        tail=tail, tail_sigma=tail_sigma, both_orderings=both_orderings,
    )  # fmt: skip
    check_can_sample(model, spec.chains)
    folder, report = RunFolder(Path(run)), progress or (lambda _: None)
    watch.lap("loading")
    with reproducibly(), folder.locked():
        if header := begin_run(model, spec, folder, report):
            team = Team(model, spec, header, folder, range(spec.chains))
            watch.lap("modes and starting points")
            if timing:
                team.start_clocks()
            _complete(team, spec, folder, report, watch)
            watch.seconds |= team.seconds()
    if timing:
        timing(watch.seconds)
    chain = open_chain(folder.file)
    if not chain.convergence.converged and progress is None:
        logging.getLogger("mach3py").warning("%s has not converged: %s", run, "; ".join(chain.convergence.problems))
    return chain


class _Stopwatch:
    def __init__(self) -> None:
        self.seconds, self._last = Seconds(), time.monotonic()

    def lap(self, stage: str | None = None) -> None:
        """Put the time since the last lap down to a stage, or to none."""
        before, self._last = self._last, time.monotonic()
        if stage:
            self.seconds["", stage] = self.seconds.get(("", stage), 0) + self._last - before


def _complete(team: Team, spec: SamplerSpec, folder: RunFolder, report: Report, watch: _Stopwatch) -> None:
    short = Shortfall(None, spec.draws or 0, "")
    for goal in goals(spec, team.longest):
        team.advance(goal, report, short.estimate, short.note)
        watch.lap()
        found = finish_if_enough(folder, spec, goal, report, short.slowest)
        watch.lap("convergence and chain.h5")
        if not found:
            return
        short = found


def goals(spec: SamplerSpec, made: int) -> Iterator[int]:
    """The lengths at which a run may stop. They depend on its options alone, so a resumed run stops at the same."""
    most = max(spec.draws, made) if spec.draws else math.inf
    goal = max(50, math.ceil(spec.target_ess / spec.chains)) if spec.target_ess else most
    while True:
        if goal >= made:
            yield int(min(goal, most))
        goal = math.ceil(goal * GROWTH)


class Shortfall(NamedTuple):
    """Why a run must go on, and to about how many draws a chain."""

    slowest: str | None
    estimate: int
    note: str


def finish_if_enough(
    folder: RunFolder, spec: SamplerSpec, length: int, report: Report, suspect: str | None = None
) -> Shortfall | None:
    """With every chain at `length` draws: write chain.h5 if the stopping rule is met, or else say what is short."""
    judge, target = judge_of(stored := folder.segments.stored(length, spool=True)), spec.target_ess or 0
    problems = []
    if length < (spec.draws or math.inf) and (short := judge.short_of(target, suspect)):
        slowest, ess = short
        step_count = math.prod(stored.shape) * stored.header["sampler"]["thin"] // get_draws_per_step(stored.header)
        if step_count < _get_max_steps_per_ess(stored.header) * max(ess, MIN_JUDGED_ESS * max(stored.shape[0] / 4, 1)):
            estimate = int(min(length * target / max(ess, 1), spec.draws or math.inf))
            return Shortfall(slowest, estimate, f"ESS {ess:.0f} of {target:.0f} ({slowest})")
        problems.append(
            f"{slowest} has stalled, with {ess:.0f} effective samples from {step_count} steps; check that its "
            "posterior is proper, or bound or reparametrize it"
        )
    report(Progress("finishing"))
    verdict = judge.verdict()
    verdict = verdict._replace(converged=verdict.converged and not problems, problems=[*problems, *verdict.problems])
    folder.finish(replace(stored, header=stored.header | {"convergence": verdict._asdict()}))
    return None


def _get_max_steps_per_ess(header: Record) -> int:
    if header["sampler"]["method"] == "hamiltonian":
        return MAX_TRAJECTORIES_PER_ESS
    return MAX_METROPOLIS_STEPS_PER_ESS * len(header["free"])
