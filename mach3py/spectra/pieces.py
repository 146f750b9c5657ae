"""Runs the pieces of samples. They need nothing from each other, so threads can share them out."""

from typing import NamedTuple

from numba import types

from mach3py.compiled import entry, inline, kernel
from mach3py.formulas.interpreter import Memory
from mach3py.packing import WORDS, Indices, Ints, Many, Reals, unpack
from mach3py.spectra.cells import Cells, sum_entries, sum_rows, sums_adjoint
from mach3py.spectra.clock import RESPONSE_TIME, SHIFT_TIME, SUM_TIME, Clock, lap, start
from mach3py.spectra.migration import Workspace, migrate
from mach3py.spectra.responses import respond, respond_adjoint
from mach3py.spectra.stages import BACKWARD, SHIFT, WEIGHT


class Job(NamedTuple):
    """One chain's view of a piece."""

    home: Cells
    counts: Indices
    blocks: Many
    movers: Many
    work: Workspace  # its cells are `home` itself if nothing moves
    used: Ints  # how many of the entries and of the rows
    sums: Reals
    square_sums: Reals  # empty if Σw² is not needed
    sample: int  # the slot of the sample's spectrum
    out: int  # of this piece's part in it; the same for a sample's first piece
    size: int
    needs: int
    inputs: Indices  # the slots that it reads, if pieces are run apart
    input_adjoints: Reals
    clock: Clock


class Share(NamedTuple):
    """The jobs of one thread. Its memory has the chain's table, but adjoints and scratch of its own."""

    jobs: Many
    memory: Memory
    seeds: Reals  # the chain's adjoints


@inline
def _in_use(job: Job) -> tuple[Cells, Reals, Reals]:
    cells, n_entries, n_rows = job.work.cells, job.used[0], job.used[1]
    in_use = Cells(cells.entries[:n_entries], cells.squares[:n_entries], cells.rows[:n_rows])
    return in_use, job.sums[:n_rows], job.square_sums[:n_rows]


@inline
def _outputs(table: Reals, first: int, size: int) -> tuple[Reals, Reals]:
    middle = first + size + 1
    return table[first:middle], table[middle : middle + size + 1]


@kernel
def predict_piece(words: Ints, stale: int, memory: Memory) -> None:
    job, table = unpack(words, Job), memory.table
    if not stale & job.needs:
        return
    start(job.clock)
    if stale & SHIFT and len(job.movers):
        job.used[0], job.used[1] = migrate(job.movers, job.home, job.counts, job.work, memory)
        lap(job.clock, SHIFT_TIME)
    if stale & WEIGHT and len(job.blocks):
        respond(job.blocks, table)
        lap(job.clock, RESPONSE_TIME)
    cells, sums, square_sums = _in_use(job)
    if stale & job.needs & (SHIFT | WEIGHT):
        sum_entries(cells, table, sums, square_sums)
    spectrum, variance = _outputs(table, job.out, job.size)
    sum_rows(cells.rows, table, sums, square_sums, spectrum, variance)
    lap(job.clock, SUM_TIME)


@kernel
def piece_adjoint(words: Ints, seeds: Reals, memory: Memory) -> None:
    """From the adjoints of the sample's spectrum, in `seeds`, to those of the piece's inputs.

    Those that the job lists are taken out of `memory`, which is left clean for the next.
    """
    job, (table, adjoint, scratch) = unpack(words, Job), memory
    start(job.clock)
    (cells, sums, square_sums), (by_bin, by_variance) = _in_use(job), _outputs(seeds, job.sample, job.size)
    sums_adjoint(cells, table, sums, square_sums, by_bin, by_variance, adjoint, scratch)
    lap(job.clock, SUM_TIME)
    if len(job.blocks):
        respond_adjoint(job.blocks, memory)
        lap(job.clock, RESPONSE_TIME)
    for k in range(len(job.inputs)):
        job.input_adjoints[k], adjoint[job.inputs[k]] = adjoint[job.inputs[k]], 0.0


@entry(types.void(WORDS, types.int64))
def run_share(words: Ints, request: int) -> None:
    share = unpack(words, Share)
    for job in share.jobs:
        if request & BACKWARD:
            piece_adjoint(job, share.seeds, share.memory)
        else:
            predict_piece(job, request, share.memory)
