"""Adds up the time that compiled stages take, when asked to. No result depends on it."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mach3py.compiled import inline
from mach3py.packing import Ints

# What the time of all samples, and of one piece of a sample, is put down to.
SHARED_STAGES = ("plug-ins and the Earth", "binned responses and weights", "oscillation")
OUTSIDE_TIME, WEIGHT_TIME, OSCILLATION_TIME = range(3)
PIECE_STAGES = ("shifts", "event responses", "sums")
SHIFT_TIME, RESPONSE_TIME, SUM_TIME = range(3)


class Clock(NamedTuple):
    running: Ints  # one flag
    spent: Ints  # nanoseconds by stage, and then the last reading


def _nanoseconds(_: Any) -> Any:
    def generate(context: Any, builder: Any, *_: Any) -> Any:
        word, which = ir.IntType(64), ir.IntType(32)
        reading = cgutils.alloca_once(builder, word, 2)
        kind = ir.FunctionType(which, [which, reading.type])
        function = cgutils.get_or_insert_function(builder.module, kind, "clock_gettime")
        builder.call(function, [which(time.CLOCK_MONOTONIC), reading])
        seconds, rest = (builder.load(builder.gep(reading, [word(k)])) for k in range(2))
        return builder.add(builder.mul(seconds, word(10**9)), rest)

    return types.int64(), generate


nanoseconds: Callable[[], int] = intrinsic(_nanoseconds)


@inline
def start(clock: Clock) -> None:
    if clock.running[0]:
        clock.spent[-1] = nanoseconds()


@inline
def lap(clock: Clock, stage: int) -> None:
    """Put the time since the last reading down to `stage`."""
    if clock.running[0]:
        now = nanoseconds()
        clock.spent[stage] += now - clock.spent[-1]
        clock.spent[-1] = now
