"""The memory that one chain needs to run the engine on shared, prepared arrays."""

import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from operator import or_

import numpy as np

from mach3py.formulas.interpreter import TILE, Memory
from mach3py.oscillation.atmosphere import Atmosphere, through_earth, through_earth_adjoint
from mach3py.packing import Array, Callback, Packed, Reals
from mach3py.spectra import migration
from mach3py.spectra.cells import Cells
from mach3py.spectra.clock import PIECE_STAGES, SHARED_STAGES, Clock
from mach3py.spectra.contraction import Piece
from mach3py.spectra.engine import Engine
from mach3py.spectra.pieces import Job, Share, run_share
from mach3py.spectra.plugin_calls import Runner
from mach3py.spectra.prepare import Prepared, PreparedSample
from mach3py.spectra.stages import ALL, BACKWARD, OSCILLATION, PIECES, PROPAGATION


class Workspace:
    """An `engine` with its `memory`. Σw² is computed for the samples in `with_variance`."""

    def __init__(self, prepared: Prepared, with_variance: Collection[str], held: Collection[int]) -> None:
        """Plug-ins are not differentiated by the slots in `held`."""
        layout, self._timing = prepared.layout, np.zeros(1, np.int64)
        self._pieces = [(name, piece) for name, pieces in prepared.pieces.items() for piece in pieces]
        jobs, size = list[Job](), layout.size
        for name, piece in self._pieces:
            sample, out = prepared.samples[name], prepared.samples[name].out
            if piece is not prepared.pieces[name][0]:
                out, size = size, size + 2 * sample.size + 2
            jobs.append(_job(piece, sample, out, name in with_variance, self._clock(PIECE_STAGES)))
        scratch = np.zeros(max([layout.scratch, *(2 * len(job.sums) for job in jobs)]))
        self.memory = memory = Memory(np.zeros(size), np.zeros(layout.size), scratch)
        memory.table[list(layout.constants.values())] = list(layout.constants)
        self._apart = any(len(job.inputs) for job in jobs)
        self._team = team = _Team()

        wanted = np.ones(layout.size if prepared.calls else 0, bool)
        wanted[[slot for slot in held if prepared.calls]] = False
        runners = [Runner(call, wanted) for call in prepared.calls]

        beams, paths, rotations, mixtures = prepared.probabilities
        atmosphere = Packed(Atmosphere(paths, rotations, memory))

        def run_outside(request: int) -> None:
            if request & PIECES:
                return team.run(request)
            for runner in runners:
                if runner.call.stage & request and request & BACKWARD:
                    runner.backward(memory.table, memory.adjoint)
                elif runner.call.stage & request:
                    runner.forward(memory.table)
            if paths and request & BACKWARD:
                through_earth_adjoint(atmosphere.words)
            elif paths and request & OSCILLATION:
                through_earth(atmosphere.words, bool(request & PROPAGATION))

        self.callback = Callback(run_outside)
        outside_stages = reduce(or_, (call.stage for call in prepared.calls), OSCILLATION * bool(paths))
        self.engine = Engine(
            prepared.binned_blocks, prepared.tapes, prepared.products, beams, mixtures,
            jobs, layout.untidy, np.zeros(layout.size) if self._apart else memory.adjoint, np.zeros(1, np.int64),
            outside_stages, self.callback.address, self._clock(SHARED_STAGES),
        )  # fmt: skip

    def use_threads(self, count: int) -> None:
        """Share the pieces among threads, if they are large enough to gain by it. No result changes."""
        count, (table, adjoint, scratch) = min(count, len(self._pieces)), self.memory
        self.engine.threaded[0] = self._apart and count > 1
        if self.engine.threaded[0]:
            costs, loads = [piece.cost(ALL) for _, piece in self._pieces], np.zeros(count)
            shares = [Share([], Memory(table, _like(adjoint), _like(scratch)), adjoint) for _ in range(count)]
            for k in np.argsort(costs)[::-1]:
                shares[idlest := int(loads.argmin())].jobs.append(self.engine.jobs[k])
                loads[idlest] += costs[k]
            self._team.employ(shares)

    def start_clocks(self) -> None:
        self._timing[0] = 1

    def seconds(self) -> Iterator[tuple[tuple[str, str], float]]:
        """((sample, stage), its time) for each piece, and with the sample "" for stages that all samples share."""
        names = [name for name, _ in self._pieces]
        clocks = [(name, PIECE_STAGES, job.clock) for name, job in zip(names, self.engine.jobs, strict=True)]
        for name, stages, clock in [("", SHARED_STAGES, self.engine.clock), *clocks]:
            yield from (((name, stage), int(spent) / 1e9) for stage, spent in zip(stages, clock.spent, strict=False))

    @property
    def overlap(self) -> float:
        """The seconds of work that threads have done beside the chain's own."""
        return self._team.overlap

    def _clock(self, stages: tuple[str, ...]) -> Clock:
        return Clock(self._timing, np.zeros(len(stages) + 1, np.int64))


class _Team:
    """The calling thread runs the first share itself."""

    overlap = 0.0

    def employ(self, shares: list[Share]) -> None:
        self._shares, self._pool = [Packed(share) for share in shares], ThreadPoolExecutor(len(shares) - 1)

    def run(self, request: int) -> None:
        def run_one(share: Packed) -> float:
            began = time.monotonic()
            run_share(share.words, request)
            return time.monotonic() - began

        began, others = time.monotonic(), self._pool.map(run_one, self._shares[1:])
        self.overlap += run_one(self._shares[0]) + sum(others) - (time.monotonic() - began)


def _like(array: Reals) -> Reals:
    return np.zeros(len(array))  # unlike zeros_like, it touches no page


def _job(piece: Piece, sample: PreparedSample, out: int, with_variance: bool, clock: Clock) -> Job:
    home = piece.cells
    work = _with_room(home, sum(len(movers.events) for movers in piece.movers))
    sums, square_sums = np.empty(len(work.cells.rows)), np.empty(len(work.cells.rows) * with_variance)
    return Job(
        home, piece.counts, piece.blocks, piece.movers, work, np.array([len(home.entries), len(home.rows)]),
        sums, square_sums, sample.out, out, sample.size, sample.needs, piece.inputs, np.zeros(len(piece.inputs)), clock,
    )  # fmt: skip


def _with_room(home: Cells, room: int) -> migration.Workspace:
    def extended(array: Array) -> Array:
        longer = np.empty(len(array) + room, array.dtype)  # pages that are never used cost no memory
        longer[: len(array)] = array
        return longer

    sizes = len(home.entries), 2 * len(home.entries), 2 * len(home.rows)
    counts, entry_spill, row_spill = (np.empty(n * bool(room), np.uint32) for n in sizes)
    tiles = np.empty(TILE, np.int64), np.empty(2 * TILE, np.uint32)
    return migration.Workspace(Cells(*map(extended, home)) if room else home, counts, entry_spill, row_spill, *tiles)
