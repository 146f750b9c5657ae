"""Metropolis moves from a `MixtureProposal`, which mix over any number of modes and down a funnel.

Each move first draws the current point's component from its conditional probability. That auxiliary variable leaves
the target unchanged, and the other coordinates keep their residual from the component's regression line, so the
Jacobian is 1.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mach3py.compiled import add_scaled, copy, kernel
from mach3py.packing import Ints, Reals, unpack
from mach3py.samplers.chain import JUMP, LOG_DENSITY, Chain, conclude, evaluate, wrap
from mach3py.samplers.density import VALUE
from mach3py.samplers.mixture_proposal import MixtureProposal

MIN_LOCAL_STEP = 0.05  # in widths of a component; local steps are log-uniform between these
MAX_LOCAL_STEP = 3.0


class MixtureBuffers(NamedTuple):
    proposal: MixtureProposal
    responsibilities: Reals  # one for each component
    whitened: Reals  # one for each coordinate of the mixture
    proposed_whitened: Reals


@kernel
def _whiten_offset(descriptor: Ints, mixture_descriptor: Ints, x: Reals, component: int, whitened: Reals) -> float:
    """Write the whitened offset of `x` from the centre of `component`, and return its squared length."""
    periods = unpack(descriptor, Chain).period
    proposal = unpack(mixture_descriptor, MixtureBuffers).proposal
    dimension = len(whitened)
    for j in range(dimension):
        whitened[j] = 0.0
    squared_length = 0.0
    for j in range(dimension):
        index = proposal.coordinates[j]
        offset = x[index] - proposal.centres[component * len(x) + index]
        if periods[index] > 0:
            offset -= periods[index] * np.rint(offset / periods[index])
        for k in range(j, dimension):
            whitened[k] += offset * proposal.inverse_factors[(component * dimension + j) * dimension + k]
        squared_length += whitened[j] * whitened[j]
    return squared_length


@kernel
def _update_responsibilities(descriptor: Ints, mixture_descriptor: Ints, x: Reals) -> float:
    """Write each component's probability at `x`, and return the mixture's unnormalized log density."""
    proposal, responsibilities, whitened, _ = unpack(mixture_descriptor, MixtureBuffers)
    exponent = (proposal.degrees_of_freedom + len(whitened)) / 2
    largest = -math.inf
    for k in range(len(responsibilities)):
        squared_length = _whiten_offset(descriptor, mixture_descriptor, x, k, whitened)
        responsibilities[k] = proposal.log_peaks[k] - exponent * math.log1p(
            squared_length / proposal.degrees_of_freedom
        )
        largest = max(largest, responsibilities[k])
    total = 0.0
    for k in range(len(responsibilities)):
        responsibilities[k] = math.exp(responsibilities[k] - largest)
        total += responsibilities[k]
    for k in range(len(responsibilities)):
        responsibilities[k] /= total
    return largest + math.log(total)


@kernel
def _select_index(probabilities: Reals, uniform: float) -> int:
    for k in range(len(probabilities) - 1):
        uniform -= probabilities[k]
        if uniform < 0:
            return k
    return len(probabilities) - 1


@kernel
def _draw_student_scale(rng: np.random.Generator, degrees_of_freedom: int) -> float:
    chi2 = 0.0
    for _ in range(degrees_of_freedom):
        chi2 += rng.standard_normal() ** 2
    return math.sqrt(degrees_of_freedom / chi2)


@kernel
def move_by_mixture(
    density: Any, descriptor: Ints, mixture_descriptor: Ints, rng: np.random.Generator, is_local: bool
) -> None:
    """Propose an independent draw of the mixture or, if `is_local`, a random step shaped like the current component."""
    chain = unpack(descriptor, Chain)
    proposal, responsibilities, whitened, proposed = unpack(mixture_descriptor, MixtureBuffers)
    size = len(chain.x)
    dimension = len(whitened)
    log_ratio = _update_responsibilities(descriptor, mixture_descriptor, chain.x)
    source = _select_index(responsibilities, rng.random())
    _whiten_offset(descriptor, mixture_descriptor, chain.x, source, whitened)
    if is_local:
        destination = source
        log_ratio = -math.log(responsibilities[source])
        scale = MIN_LOCAL_STEP * (MAX_LOCAL_STEP / MIN_LOCAL_STEP) ** rng.random() / math.sqrt(dimension)
    else:
        destination = _select_index(proposal.weights, rng.random())
        scale = _draw_student_scale(rng, proposal.degrees_of_freedom)

    copy(proposal.centres[destination * size : (destination + 1) * size], chain.proposal)
    for j in range(dimension):
        proposed[j] = whitened[j] * is_local + scale * rng.standard_normal()
        add_scaled(proposed[j], proposal.lines[(destination * dimension + j) * size :][:size], chain.proposal)
    for index in proposal.coordinates:
        if 0 < chain.period[index] < 2 * abs(chain.proposal[index] - proposal.centres[destination * size + index]):
            return  # each component is truncated at half a period
    for index in range(size):
        chain.proposal[index] += chain.x[index] - proposal.centres[source * size + index]
    for j in range(dimension):
        add_scaled(-whitened[j], proposal.lines[(source * dimension + j) * size :][:size], chain.proposal)
    wrap(descriptor, chain.proposal)

    log_mixture_density = _update_responsibilities(descriptor, mixture_descriptor, chain.proposal)
    if is_local:
        log_ratio += math.log(responsibilities[source])
        value = evaluate(density, descriptor, chain.proposal, VALUE)
    else:
        # A model need not be defined far from its posterior, so NaN rejects this proposal and does not stop the chain.
        log_ratio -= log_mixture_density
        value = density(chain.target, chain.proposal, chain.gradient, VALUE)
    conclude(descriptor, JUMP, value, math.log(rng.random()) < log_ratio + value - chain.status[LOG_DENSITY])
