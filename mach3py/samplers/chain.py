"""What the compiled moves see of a chain, and the steps that they all share."""

import math
from typing import Any, NamedTuple

import numpy as np

from mach3py.compiled import copy, kernel
from mach3py.packing import Ints, Many, Reals, Singles, unpack
from mach3py.samplers.density import GRADIENT, VALUE

# Moves, as indices of `scales` and rows of `tally`. Fast coordinate k is move AXIS + k.
MAIN, ROUGH_WALK, ROUGH_REDRAW, JUMP, AXIS = range(5)
TRIED, ACCEPTED = range(2)
# Items of `status`.
LOG_DENSITY, FAILED, ACCEPTANCE, LEAPFROGS, DIVERGENT, HAS_SLOPE, GUIDE_DENSITY = range(7)


class Jump(NamedTuple):
    """x[coordinates] -> offset + scale × x[coordinates], which must land in `region`."""

    coordinates: Ints
    scale: Reals
    offset: Reals
    log_ratio: float  # the Jacobian, and the odds of choosing the inverse jump over this one
    region: int


class Region(NamedTuple):
    """A box with a Gaussian approximation of its own, whose covariance is Fᵀ F."""

    lower: Reals
    upper: Reals
    centre: Reals
    factor: Singles  # F, upper triangular. Row j is a direction that leaves earlier coordinates alone
    jumps: Many
    fast_jumps: Many


class Chain(NamedTuple):
    target: Ints
    guide: Ints  # empty if the target is its own guide
    rough: int
    fast: Ints
    bounded: Ints
    lower: Reals
    period: Reals
    mirrors: Ints
    pivots: Reals
    regions: Many
    x: Reals
    status: Reals
    scales: Reals  # logarithms
    tally: Reals
    travel: Reals  # Σ squared displacement of each coordinate by its main move, during warm-up
    proposal: Reals
    momentum: Reals
    velocity: Reals
    kept: Reals
    gradient: Reals  # as last evaluated
    slope: Reals  # the guide's gradient at x, if HAS_SLOPE; GUIDE_DENSITY is its value


@kernel
def region_of(words: Ints, x: Reals) -> int:
    chain, region = unpack(words, Chain), 0
    for k in range(len(chain.mirrors)):
        region += (x[chain.mirrors[k]] >= chain.pivots[k]) << k
    return region


@kernel
def wrap(words: Ints, x: Reals) -> None:
    chain = unpack(words, Chain)
    for i in range(len(x)):
        if chain.period[i] > 0:
            x[i] -= chain.period[i] * np.floor((x[i] - chain.lower[i]) / chain.period[i])


@kernel
def evaluate(density: Any, words: Ints, x: Reals, request: int) -> float:
    """The target's log density; or, with its gradient, the guide's. Where the guide's is -inf, the target stands in.

    After a NaN it is -inf everywhere, and the target is left as it was when it failed.
    """
    chain = unpack(words, Chain)
    if chain.status[FAILED]:
        return -math.inf
    value = density(chain.guide, x, chain.gradient, request) if request & GRADIENT and len(chain.guide) else -math.inf
    if value == -math.inf:
        value = density(chain.target, x, chain.gradient, request)
    if value != value:
        chain.status[FAILED] = 1
        copy(x, chain.x)
        return -math.inf
    return value


@kernel
def conclude(words: Ints, move: int, value: float, accepted: bool) -> None:
    """Count a try and, if it is accepted, move to the proposal, whose log density is `value`."""
    chain = unpack(words, Chain)
    chain.tally[2 * move + TRIED] += 1
    if accepted and not chain.status[FAILED]:
        chain.tally[2 * move + ACCEPTED] += 1
        first, last = (chain.rough, len(chain.x)) if move == MAIN else (0, chain.rough * (move < JUMP))
        for i in range(first, last):
            chain.travel[i] += (chain.proposal[i] - chain.x[i]) ** 2
        copy(chain.proposal, chain.x)
        chain.status[LOG_DENSITY], chain.status[HAS_SLOPE] = value, 0


@kernel
def propose(density: Any, words: Ints, move: int, region: int, log_ratio: float, uniform: float) -> float:
    """Accept or reject the proposal, and return the chance that it had. It must lie in `region`, unless that is -1."""
    chain = unpack(words, Chain)
    wrap(words, chain.proposal)
    allowed = region < 0 or region_of(words, chain.proposal) == region
    value = evaluate(density, words, chain.proposal, VALUE) if allowed else -math.inf
    log_ratio += value - chain.status[LOG_DENSITY]
    chance = math.exp(min(log_ratio, 0.0)) if log_ratio > -math.inf else 0.0
    conclude(words, move, value, uniform < chance)
    return chance


@kernel
def adapt(words: Ints, move: int, excess: float) -> None:
    """A Robbins-Monro step on a move's scale, from how far its acceptance lay above the aim."""
    chain = unpack(words, Chain)
    chain.scales[move] += excess * (chain.tally[2 * move + TRIED] + 4) ** -0.6
