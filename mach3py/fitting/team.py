"""The chains of a run that one process advances, in threads: all of them in `fit`, and a job's share on a cluster."""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace
from queue import SimpleQueue

import numpy as np

from mach3py.chains.records import Record
from mach3py.chains.stored import get_draws_per_step
from mach3py.config.spec import SamplerSpec
from mach3py.errors import Interrupted, located
from mach3py.fitting.beginning import target_of
from mach3py.fitting.cores import usable_cores
from mach3py.fitting.draw_monitor import DrawMonitor
from mach3py.fitting.progress import Progress, Report, Seconds
from mach3py.fitting.run_folder import RunFolder
from mach3py.fitting.runner import ChainRunner
from mach3py.fitting.settings import sampler_settings
from mach3py.fitting.signals import defer_signals
from mach3py.fitting.tails import bias_of
from mach3py.model.coordinates import Coordinates
from mach3py.model.model import Model
from mach3py.model.target import compute_stored_values, vectors_at
from mach3py.packing import Array
from mach3py.samplers.sampler import Sampler
from mach3py.samplers.state import Survey


class Team:
    """A chain depends on the model, the run's header and its own index, and never on the rest of its team."""

    def __init__(
        self, model: Model, spec: SamplerSpec, header: Record, folder: RunFolder, chains: Sequence[int]
    ) -> None:
        self._model, self._spec, self._coordinates = model, spec, Coordinates(**header["coordinates"])
        self._stop, self._bias = threading.Event(), bias_of(model, header)
        stored_settings = {key: header["sampler"][key] for key in ("warmup", "thin")}
        settings = replace(sampler_settings(spec, model), draws_per_step=get_draws_per_step(header), **stored_settings)
        at_once = min(len(chains), cores := spec.cores or usable_cores())
        self._targets = [target_of(model, header, cores // at_once) for _ in range(at_once)]
        self._workspaces = [evaluator.workspace for target in self._targets for evaluator in target.evaluators]
        self._samplers = [Sampler(target, settings) for target in self._targets]
        self._busy: list[float] = []
        first, modes = self._samplers[0], Survey(**header["survey"])
        with located(folder.path):
            self._runners = [
                ChainRunner(
                    i,
                    folder.segments,
                    first,
                    lambda i: first.init(modes, header["seed"], i),
                    DrawMonitor(model.sampled, self._coordinates, settings),
                )
                for i in chains
            ]

    @property
    def longest(self) -> int:
        return max(runner.draws for runner in self._runners)

    def start_clocks(self) -> None:
        for workspace in self._workspaces:
            workspace.start_clocks()

    def seconds(self) -> Seconds:
        """Where the chains' time has gone."""
        found: Seconds = defaultdict(float)
        for key, seconds in (item for workspace in self._workspaces for item in workspace.seconds()):
            found[key] += seconds
        total = sum(self._busy) + sum(workspace.overlap for workspace in self._workspaces)
        return {**found, ("", "priors, statistics and the sampler"): total - sum(found.values())}

    def advance(self, goal: int, report: Report, estimate: int = 0, note: str = "") -> None:
        """Bring every chain to `goal` draws. On a signal, or any exception, all are saved before it is raised."""
        runners, samplers, estimate = self._runners, self._samplers, max(goal, estimate)
        idle: SimpleQueue[Sampler] = SimpleQueue()
        for sampler in samplers:
            idle.put(sampler)

        def advance(runner: ChainRunner) -> None:
            sampler, began = idle.get(), time.monotonic()
            try:
                runner.advance(sampler, goal, self._columns, self._spec.checkpoint_seconds, self._stop)
            finally:
                self._busy.append(time.monotonic() - began)
                idle.put(sampler)

        with defer_signals(self._stop) as received_signals, ThreadPoolExecutor(len(samplers)) as pool:
            try:
                jobs = waiting = {pool.submit(advance, runner) for runner in runners}
                while waiting and not any(job.exception() for job in jobs - waiting):
                    warmed, needed = sum(r.state.warmed for r in runners), len(runners) * samplers[0].warmup_rows
                    drawn = Progress("sampling", sum(r.draws for r in runners), len(runners) * estimate, note)
                    report(Progress("warm-up", warmed, needed) if warmed < needed else drawn)
                    waiting = wait(waiting, 0.2, FIRST_EXCEPTION).not_done
                for job in jobs - waiting:
                    job.result()
            except BaseException:
                self._stop.set()
                raise
        if received_signals:
            raise Interrupted(received_signals[0])

    def _columns(self, rows: Array) -> Array:
        """A sampler's rows as the stored columns: all parameters, derived quantities, then statistics."""
        tracker, names = self._model.parameters, self._model.sampled
        free, slopes = self._coordinates.parameters(rows[:, : len(names)])
        log_jacobian = np.log(slopes, order="C").sum(1)
        values = compute_stored_values(self._model, free)
        log_weights = []
        if self._bias:
            log_weights.append(-tracker.value(self._bias, vectors_at(self._model, free)) + np.zeros(len(rows)))
        lp = rows[:, len(names)] - log_jacobian + sum(log_weights)
        return np.array([*values, lp, *rows.T[len(names) + 1 :], *log_weights], float)
