"""Moves that need no gradient. Those that use a region's covariance stay inside the region."""

import math
from typing import Any

import numpy as np

from mach3py.compiled import add_scaled, copy, kernel
from mach3py.packing import Ints, unpack
from mach3py.samplers.chain import AXIS, JUMP, ROUGH_REDRAW, Chain, Jump, Region, propose, region_of

WIDER = 1.2  # redraws aim at a Gaussian this much wider than the estimate, to reach its tails


@kernel
def walk(density: Any, words: Ints, rng: np.random.Generator, move: int, directions: int) -> float:
    """A Gaussian step along the first few rows of the factor; all of them for plain Metropolis.

    The rows of the rough coordinates carry the others along their regression lines.
    """
    chain, here = unpack(words, Chain), region_of(words, unpack(words, Chain).x)
    factor, n, scale = unpack(chain.regions[here], Region).factor, len(chain.x), math.exp(chain.scales[move])
    copy(chain.x, chain.proposal)
    for j in range(directions):
        add_scaled(scale * rng.standard_normal(), factor[j * n + j : (j + 1) * n], chain.proposal[j:])
    return propose(density, words, move, here, 0.0, rng.random())


@kernel
def redraw_rough(density: Any, words: Ints, rng: np.random.Generator) -> float:
    """Redraw the rough coordinates, in part or wholly, from their Gaussian marginal (Crank-Nicolson).

    Unlike a walk's, its steps need not shrink as the number of such coordinates grows.
    """
    chain, here = unpack(words, Chain), region_of(words, unpack(words, Chain).x)
    region, n, whitened = unpack(chain.regions[here], Region), len(chain.x), chain.momentum
    fresh = math.exp(min(chain.scales[ROUGH_REDRAW], 0.0))
    copy(chain.x, chain.proposal)
    log_ratio = 0.0
    for j in range(chain.rough):
        rest = chain.x[j] - region.centre[j]
        if chain.period[j]:
            rest -= chain.period[j] * np.rint(rest / chain.period[j])
        centre = chain.x[j] - rest
        for k in range(j):
            rest -= region.factor[k * n + j] * whitened[k]
        old = whitened[j] = rest / region.factor[j * n + j]
        new = math.sqrt(1 - fresh * fresh) * old + fresh * WIDER * rng.standard_normal()
        log_ratio += (new * new - old * old) / (2 * WIDER * WIDER)
        add_scaled(new - old, region.factor[j * n + j : (j + 1) * n], chain.proposal[j:])
        if 0 < chain.period[j] < 2 * abs(chain.proposal[j] - centre):  # the way back would go round the other side
            log_ratio = -math.inf
    return propose(density, words, ROUGH_REDRAW, here, log_ratio, rng.random())


@kernel
def step_along(density: Any, words: Ints, rng: np.random.Generator, k: int) -> float:
    """Move the k-th fast coordinate alone, across regions too."""
    chain = unpack(words, Chain)
    copy(chain.x, chain.proposal)
    # Steps of two humps waste fewer tries on going nowhere (Yang and Rodríguez, PNAS 110 (2013) 19307).
    step = math.copysign(0.95, rng.random() - 0.5) + 0.31 * rng.standard_normal()
    chain.proposal[chain.fast[k]] += math.exp(chain.scales[AXIS + k]) * step
    return propose(density, words, AXIS + k, -1, 0.0, rng.random())


@kernel
def jump(density: Any, words: Ints, rng: np.random.Generator, fast: bool) -> None:
    """Try one of the maps that lead out of this region, chosen uniformly."""
    chain = unpack(words, Chain)
    region = unpack(chain.regions[region_of(words, chain.x)], Region)
    choices = region.fast_jumps if fast else region.jumps
    if len(choices):
        chosen = unpack(choices[int(rng.random() * len(choices))], Jump)
        copy(chain.x, chain.proposal)
        for k, i in enumerate(chosen.coordinates):
            chain.proposal[i] = chosen.offset[k] + chosen.scale[k] * chain.x[i]
        propose(density, words, JUMP, chosen.region, chosen.log_ratio, rng.random())
