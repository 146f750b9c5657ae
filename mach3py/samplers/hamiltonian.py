"""Leapfrog trajectories with a dense metric, which bounce off the sides of their region.

The momentum is whitened: it is standard normal, and the velocity is Fᵀ p. The rough coordinates are held.

A trajectory is a reversible move for the guide's density, so one more Metropolis test of its end makes it exact for the
target's (Liu, Monte Carlo Strategies in Scientific Computing, the surrogate transition method).
"""

import math
from typing import Any

import numpy as np

from mach3py.compiled import add_scaled, copy, dot, fill, kernel
from mach3py.packing import Ints, unpack
from mach3py.samplers.chain import (
    DIVERGENT,
    GUIDE_DENSITY,
    HAS_SLOPE,
    LEAPFROGS,
    LOG_DENSITY,
    MAIN,
    Chain,
    Region,
    conclude,
    evaluate,
    region_of,
    wrap,
)
from mach3py.samplers.density import GRADIENT, VALUE

QUARTER_TURN = math.pi / 2  # after this time a unit Gaussian has forgotten both its position and its square
MOST_STEPS = 64
MOST_BOUNCES = 50  # in one step
DIVERGENCE = 1000.0  # an energy error that marks a trajectory as divergent
RETRY_ABOVE = 2.5  # an energy error
FINER = 8
HIT_WALL = -1.0


@kernel
def _kick(words: Ints, here: int, step: float) -> float:
    """Update the momentum and the velocity in one pass over the factor; return the kinetic energy."""
    chain = unpack(words, Chain)
    factor, n, energy = unpack(chain.regions[here], Region).factor, len(chain.x), 0.0
    fill(chain.velocity, 0.0)
    for j in range(chain.rough, n):
        row = factor[j * n + j : (j + 1) * n]
        chain.momentum[j] += step * dot(row, chain.gradient[j:])
        add_scaled(chain.momentum[j], row, chain.velocity[j:])
        energy += 0.5 * chain.momentum[j] ** 2
    return energy


@kernel
def _drift(words: Ints, here: int, time: float) -> bool:
    """Move the proposal, reflecting it elastically at bounds; false if it is caught between them."""
    chain = unpack(words, Chain)
    region, n, x, velocity = unpack(chain.regions[here], Region), len(chain.x), chain.proposal, chain.velocity
    for _ in range(MOST_BOUNCES):
        free, hit = time, -1
        for i in chain.bounded:
            room = (region.upper[i] if velocity[i] > 0 else region.lower[i]) - x[i]
            if abs(room) < free * abs(velocity[i]):
                free, hit = abs(room / velocity[i]), i
        add_scaled(free, velocity, x)
        for i in chain.bounded:  # against rounding
            x[i] = min(max(x[i], region.lower[i]), region.upper[i])
        if hit < 0:
            wrap(words, x)
            return True
        time -= free
        variance = 0.0
        for j in range(chain.rough, hit + 1):
            variance += np.float64(region.factor[j * n + hit]) ** 2
        push = -2 * velocity[hit] / variance
        for j in range(chain.rough, hit + 1):
            change = push * region.factor[j * n + hit]
            chain.momentum[j] += change
            add_scaled(change, region.factor[j * n + j : (j + 1) * n], velocity[j:])
    return False


@kernel
def _integrate(density: Any, words: Ints, here: int, value: float, step: float, steps: int) -> tuple[float, float]:
    """Advance the proposal, whose log density and gradient are known, and the momentum.

    Returns the log density at the end, and the error in the energy. The error is infinite if the path breaks down,
    and NaN if it meets a place of zero density.
    """
    chain = unpack(words, Chain)
    momentum = chain.momentum[chain.rough :]
    start, kinetic = 0.5 * dot(momentum, momentum) - value, 0.0
    for done in range(steps + 1):
        value = evaluate(density, words, chain.proposal, GRADIENT) if done else value
        if value == -math.inf:  # far from the start, that is where an unstable path ends, and no wall
            return value, math.inf if kinetic > DIVERGENCE + len(momentum) else math.nan
        kinetic = _kick(words, here, step if 0 < done < steps else step / 2)
        chain.status[LEAPFROGS] += done > 0
        if not kinetic < math.inf or (done < steps and not _drift(words, here, step)):
            return -math.inf, math.inf
    return value, kinetic - value - start


@kernel
def _go_to_start(density: Any, words: Ints) -> float:
    """Set the proposal and its gradient to those of the current point, and return the guide's log density there."""
    chain = unpack(words, Chain)
    if not chain.status[HAS_SLOPE]:
        chain.status[GUIDE_DENSITY] = evaluate(density, words, chain.x, GRADIENT)
        copy(chain.gradient, chain.slope)
        chain.status[HAS_SLOPE] = 1
    copy(chain.x, chain.proposal)
    copy(chain.slope, chain.gradient)
    return chain.status[GUIDE_DENSITY]


@kernel
def _retry_chance(error: float) -> float:
    """The probability that a trajectory with this error is rejected and then tried again."""
    return -math.expm1(-error) if error > RETRY_ABOVE else 0.0


@kernel
def trajectory(density: Any, words: Ints, rng: np.random.Generator, duration: float) -> float:
    """One transition. Returns the first try's acceptance probability, or HIT_WALL.

    A trajectory with a large error is tried again with finer steps, so that a stiff tail is not left unexplored. That
    is delayed rejection as in Modi, Barnett and Carpenter, Bayesian Anal. 19 (2024) 815: the second try is weighed
    by the chance that the reverse transition would have come to a second try too.
    """
    chain, here = unpack(words, Chain), region_of(words, unpack(words, Chain).x)
    # Both are drawn afresh, whatever the state: a fixed length would resonate with some direction.
    step = math.exp(chain.scales[MAIN]) * (0.7 + 0.5 * rng.random())
    shortest = 0.8 * min(duration, QUARTER_TURN)
    duration = shortest + 2 * (duration - shortest) * rng.random()
    steps = int(min(np.ceil(duration / step), MOST_STEPS))
    step = min(step, duration / steps)
    for j in range(chain.rough, len(chain.x)):
        chain.momentum[j] = chain.kept[j] = rng.standard_normal()
    value, error = _integrate(density, words, here, _go_to_start(density, words), step, steps)
    first = HIT_WALL if error != error else math.exp(-max(error, 0.0))
    chance, uniform = first, rng.random()
    retried = error > RETRY_ABOVE and uniform >= first
    if retried:
        forwards = _retry_chance(error)
        copy(chain.kept, chain.momentum)
        value, error = _integrate(density, words, here, _go_to_start(density, words), step / FINER, steps * FINER)
        chance, uniform = math.exp(-error) / forwards, rng.random()
        if uniform < chance:
            copy(chain.proposal, chain.kept)
            for j in range(len(chain.momentum)):
                chain.momentum[j] = -chain.momentum[j]
            chance *= _retry_chance(_integrate(density, words, here, value, step, steps)[1])
            copy(chain.kept, chain.proposal)
    chain.status[DIVERGENT] += error > DIVERGENCE
    accepted, exact = uniform < chance, value
    if accepted and len(chain.guide):
        exact = evaluate(density, words, chain.proposal, VALUE)
        accepted = rng.random() < math.exp(exact - value - chain.status[LOG_DENSITY] + chain.status[GUIDE_DENSITY])
    conclude(words, MAIN, exact, accepted)
    if accepted and not retried:
        copy(chain.gradient, chain.slope)
        chain.status[HAS_SLOPE], chain.status[GUIDE_DENSITY] = 1, value
    return first
