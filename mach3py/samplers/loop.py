"""The compiled loop: which moves make up a step, and how steps make up draws."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from mach3py.compiled import copy, entry, kernel
from mach3py.packing import WORDS, Ints, Reals, unpack
from mach3py.samplers.chain import (
    ACCEPTANCE,
    AXIS,
    DIVERGENT,
    FAILED,
    LEAPFROGS,
    LOG_DENSITY,
    MAIN,
    ROUGH_REDRAW,
    ROUGH_WALK,
    Chain,
    adapt,
)
from mach3py.samplers.density import DENSITY
from mach3py.samplers.hamiltonian import HIT_WALL, trajectory
from mach3py.samplers.metropolis import jump, redraw_rough, step_along, walk
from mach3py.samplers.mixture_moves import MixtureBuffers, move_by_mixture

STATISTICS = ("lp", "acceptance_rate", "n_steps", "diverging")  # the columns of a draw after its coordinates


class Plan(NamedTuple):
    duration: float  # of a trajectory; 0 for a Metropolis step instead
    aim: float  # the main move's acceptance
    rough_updates: int
    fast_sweeps: float  # on average
    jump_chance: float
    adapting: int
    thin: int
    draws_per_step: int  # all but the first of them come from sweeps of the fast coordinates alone
    first_draw: int  # the index in its chain of the first of `draws`
    mixture_chance: float  # that a step has the proposal's own updates
    mixture: Ints  # the descriptor of a `MixtureBuffers`
    draws: Reals


@kernel
def _sweep_fast(density: Any, words: Ints, plan_words: Ints, rng: np.random.Generator, sweep_count: int) -> float:
    """Update each fast coordinate `sweep_count` times, with jumps between, and return the updates' mean acceptance."""
    chain = unpack(words, Chain)
    plan = unpack(plan_words, Plan)
    total = 0.0
    for _ in range(sweep_count):
        for k in range(len(chain.fast)):
            accepted = step_along(density, words, rng, k)
            total += accepted
            if plan.adapting:
                adapt(words, AXIS + k, accepted - 0.35)
        if rng.random() < plan.jump_chance * 0.75:  # a sure flip, twice over, would change nothing
            jump(density, words, rng, True)
    return total / max(sweep_count * len(chain.fast), 1)


@entry(
    types.void(types.FunctionType(DENSITY), WORDS, WORDS, types.NumPyRandomGeneratorType("NumPyRandomGeneratorType"))
)
def run_steps(density: Any, words: Ints, plan_words: Ints, rng: np.random.Generator) -> None:
    """Fill the plan's draws. The order suits a target that caches: the costliest changes come first."""
    chain, plan = unpack(words, Chain), unpack(plan_words, Plan)
    n, status = len(chain.x), chain.status
    proposal = unpack(plan.mixture, MixtureBuffers).proposal
    for row, first in enumerate(range(0, len(plan.draws), n + len(STATISTICS))):
        status[ACCEPTANCE] = status[LEAPFROGS] = status[DIVERGENT] = 0
        is_step_start = (plan.first_draw + row) % plan.draws_per_step == 0
        if not is_step_start:
            status[ACCEPTANCE] = _sweep_fast(density, words, plan_words, rng, int(plan.fast_sweeps + rng.random()))
        for _ in range(plan.thin if is_step_start else 0):
            if plan.duration:
                accepted = trajectory(density, words, rng, plan.duration)
            else:
                accepted = walk(density, words, rng, MAIN, n)
            status[ACCEPTANCE] += max(accepted, 0.0) / plan.thin
            if plan.adapting and accepted != HIT_WALL:  # smaller steps would meet the wall just the same
                adapt(words, MAIN, accepted - plan.aim)
            # With less than a sweep a step, these moves are costly, and come together so that few gradients are redone.
            sweeps = int(plan.fast_sweeps + rng.random())
            if (sweeps or not plan.fast_sweeps) and rng.random() < plan.jump_chance:
                if len(proposal.weights) and rng.random() < 0.5:
                    move_by_mixture(density, words, plan.mixture, rng, False)
                else:
                    jump(density, words, rng, not plan.fast_sweeps and rng.random() < 0.5)
            has_updates = proposal.update_count > 0 and rng.random() < plan.mixture_chance
            for update in range(proposal.update_count * has_updates):
                move_by_mixture(density, words, plan.mixture, rng, False)
                if proposal.is_exclusive and update % 2 == 0:
                    move_by_mixture(density, words, plan.mixture, rng, True)
            for _ in range(plan.rough_updates):
                move = ROUGH_WALK if rng.random() < 0.25 else ROUGH_REDRAW
                accepted = (
                    walk(density, words, rng, move, chain.rough)
                    if move == ROUGH_WALK
                    else redraw_rough(density, words, rng)
                )
                if plan.adapting:
                    adapt(words, move, accepted - 0.3)
            _sweep_fast(density, words, plan_words, rng, sweeps)
        if status[FAILED]:
            return
        copy(chain.x, plan.draws[first:])
        for k, item in enumerate((LOG_DENSITY, ACCEPTANCE, LEAPFROGS, DIVERGENT)):
            plan.draws[first + n + k] = status[item]
