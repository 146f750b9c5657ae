"""Runs the stages of a prediction in order, and their adjoints in reverse."""

from typing import NamedTuple

from mach3py.compiled import add_scaled, fill, inline
from mach3py.formulas.interpreter import Memory, Tape, run
from mach3py.oscillation.constant import Beam, oscillate, oscillate_adjoint
from mach3py.packing import Ints, Many, Reals, call_back, unpack
from mach3py.spectra.cells import Mixtures, Products, mix, mix_adjoint, multiply, multiply_adjoint
from mach3py.spectra.clock import OSCILLATION_TIME, OUTSIDE_TIME, WEIGHT_TIME, Clock, lap, start
from mach3py.spectra.pieces import Job, piece_adjoint, predict_piece
from mach3py.spectra.responses import respond, respond_adjoint
from mach3py.spectra.stages import BACKWARD, GENERATOR, OSCILLATION, PIECES, SHIFT, WEIGHT


class Engine(NamedTuple):
    binned_blocks: Many
    tapes: Many
    products: Products
    beams: Many
    mixtures: Mixtures
    jobs: Many
    untidy: Ints  # as the layout's
    job_adjoint: Reals  # where jobs work: the chain's adjoints, unless they are run apart
    threaded: Ints  # one flag: the callback runs the jobs
    outside_stages: int  # those with plug-ins or the Earth, which need only scalar slots
    outside: int  # the address of the callback that runs them
    clock: Clock


@inline
def forward(engine: Engine, stale: int, memory: Memory) -> bool:
    """Run the stale stages; false if a plug-in has failed."""
    table, clock = memory.table, engine.clock
    start(clock)
    if stale & engine.outside_stages and not call_back(engine.outside, stale):
        return False
    lap(clock, OUTSIDE_TIME)
    if stale & WEIGHT:
        respond(engine.binned_blocks, table)
        for words in engine.tapes:
            tape = unpack(words, Tape)
            run(tape, tape.forward, memory)
        multiply(engine.products, table)
        lap(clock, WEIGHT_TIME)
    if stale & OSCILLATION:
        for words in engine.beams:
            oscillate(unpack(words, Beam), memory)
        mix(engine.mixtures, table)
        lap(clock, OSCILLATION_TIME)
    threaded = engine.threaded[0] and stale & (SHIFT | WEIGHT)
    if threaded and not call_back(engine.outside, stale | PIECES):
        return False
    for words in engine.jobs:
        if not threaded:
            predict_piece(words, stale, memory)
        job = unpack(words, Job)
        if job.out != job.sample and stale & job.needs:
            filled = (job.size + 1) * (2 if len(job.square_sums) else 1)
            add_scaled(1.0, table[job.out : job.out + filled], table[job.sample :])
    return True


@inline
def clear_adjoints(engine: Engine, adjoint: Reals) -> None:
    for k in range(0, len(engine.untidy), 2):
        fill(adjoint[engine.untidy[k] : engine.untidy[k + 1]], 0.0)


@inline
def backward(engine: Engine, memory: Memory) -> bool:
    """Pass the adjoints of the spectra on to the scalar slots. Shifts get none: the spectra are steps in them."""
    (table, adjoint, scratch), clock = memory, engine.clock
    if engine.threaded[0] and not call_back(engine.outside, PIECES | BACKWARD):
        return False
    for words in engine.jobs:
        if not engine.threaded[0]:
            piece_adjoint(words, adjoint, Memory(table, engine.job_adjoint, scratch))
        job = unpack(words, Job)
        for k in range(len(job.inputs)):
            adjoint[job.inputs[k]] += job.input_adjoints[k]
    start(clock)
    mix_adjoint(engine.mixtures, table, adjoint)
    for words in engine.beams:
        oscillate_adjoint(unpack(words, Beam), memory)
    lap(clock, OSCILLATION_TIME)
    multiply_adjoint(engine.products, table, adjoint)
    for words in engine.tapes:
        tape = unpack(words, Tape)
        run(tape, tape.backward, memory)
    respond_adjoint(engine.binned_blocks, memory)
    lap(clock, WEIGHT_TIME)
    smooth = WEIGHT | OSCILLATION | GENERATOR
    succeeded = not smooth & engine.outside_stages or call_back(engine.outside, smooth | BACKWARD)
    lap(clock, OUTSIDE_TIME)
    return succeeded
