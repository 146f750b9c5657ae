"""The compiled likelihood of one run of unbinned events."""

import math
from typing import NamedTuple

from mach3py.compiled import kernel
from mach3py.formulas.interpreter import Memory, Tape, run
from mach3py.packing import Reals


class UnbinnedTerm(NamedTuple):
    """Two tapes write the rate from these slots on: at the events, and at the points of its integral."""

    events: Tape
    at_events: int
    points: Tape
    at_points: int
    weights: Reals  # of the points
    extended: int
    found: Reals  # the last ln L, and the last integral


@kernel
def update_unbinned(term: UnbinnedTerm, memory: Memory) -> None:
    """A rate that is negative anywhere, or 0 at an event, has the likelihood 0."""
    run(term.events, term.events.forward, memory)
    run(term.points, term.points.forward, memory)
    value, integral, n = 0.0, 0.0, term.events.size
    for rate in memory.table[term.at_events :][:n]:
        value += -math.inf if rate <= 0 else math.log(rate)
    for i, rate in enumerate(memory.table[term.at_points :][: len(term.weights)]):
        integral += term.weights[i] * rate
        value += -math.inf if rate < 0 else 0.0
    if value != -math.inf and (n or term.extended):
        value -= integral if term.extended else n * math.log(integral)
    term.found[0], term.found[1] = value, integral


@kernel
def unbinned_adjoint(term: UnbinnedTerm, memory: Memory) -> None:
    """Pass the derivatives of minus the last ln L on to the scalar slots."""
    table, adjoint, n = memory.table, memory.adjoint, term.events.size
    for slot in range(term.at_events, term.at_events + n):
        adjoint[slot] = -1 / table[slot]
    scale = 1.0 if term.extended else n / term.found[1] if n else 0.0
    for i in range(len(term.weights)):
        adjoint[term.at_points + i] = scale * term.weights[i]
    run(term.events, term.events.backward, memory)
    run(term.points, term.points.backward, memory)
