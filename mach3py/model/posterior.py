"""The compiled log posterior: a pure function of the parameter vector, which redoes only what a change has touched."""

import math
from typing import NamedTuple

from mach3py.compiled import copy, entry, total
from mach3py.formulas.interpreter import Memory, Tape, run
from mach3py.model.coordinates import Inputs, get_gradient, set_inputs
from mach3py.model.statistics import Statistic, update_statistic
from mach3py.model.unbinned_terms import UnbinnedTerm, unbinned_adjoint, update_unbinned
from mach3py.packing import Ints, Many, Reals, unpack
from mach3py.parameters.gaussians import gaussian_adjoint, gaussian_penalty, mixture_adjoint, mixture_penalty
from mach3py.samplers.density import DENSITY, GRADIENT
from mach3py.spectra.engine import Engine, backward, clear_adjoints, forward
from mach3py.spectra.stages import GENERATOR

# Requests beside GRADIENT.
PRIOR_ONLY = 2
UNBOUNDED = 4

PRIOR, LIKELIHOOD = range(2)


class Limits(NamedTuple):
    """Slots that must lie in [lower, upper], and not inside (-gap, gap)."""

    slots: Ints
    lower: Reals
    upper: Reals
    gap: Reals


class Posterior(NamedTuple):
    inputs: Inputs
    stale: Ints  # one item: the stages that have yet to run
    scalars: Tape
    limits: Limits
    priors: Many  # the Gaussian ones
    mixtures: Many
    log_priors: Ints  # the slots of the priors of other shapes
    ordering: int  # the slot of the mass splitting
    normal_penalty: float
    inverted_penalty: float
    engine: Engine
    statistics: Many
    gaussians: Many  # measurements and covariance terms
    log_densities: Ints  # the slots of the other measurements
    unbinned: Many
    normalisation: float  # of the measurements
    memory: Memory
    terms: Reals  # the log PRIOR and log LIKELIHOOD last found


@entry(DENSITY)
def log_posterior(words: Ints, x: Reals, gradient: Reals, request: int) -> float:
    model = unpack(words, Posterior)
    inputs, memory, limits = model.inputs, model.memory, model.limits
    table, adjoint = memory.table, memory.adjoint
    stale = model.stale[0] = model.stale[0] | set_inputs(inputs, x, table)
    run(model.scalars, model.scalars.forward, memory)
    for i in range(0 if request & UNBOUNDED else len(limits.slots)):
        value = table[limits.slots[i]]
        if not (limits.lower[i] <= value <= limits.upper[i] and abs(value) >= limits.gap[i]):
            return -math.inf
    odds = model.normal_penalty if table[model.ordering] > 0 else model.inverted_penalty
    prior = 0.0 - gaussian_penalty(model.priors, table) - mixture_penalty(model.mixtures, table) - odds
    for slot in model.log_priors:
        prior += table[slot] if table[slot] < math.inf else -math.inf  # a pole is one point, and has no probability
    model.terms[PRIOR] = prior
    if request & PRIOR_ONLY or (prior == -math.inf and not request & UNBOUNDED):
        return prior

    if not forward(model.engine, stale, memory):
        return math.nan
    likelihood = model.normalisation - gaussian_penalty(model.gaussians, table)
    for item in model.statistics:
        statistic = unpack(item, Statistic)
        if stale & statistic.needs:
            update_statistic(statistic, table)
        likelihood -= statistic.value[0]
    for slot in model.log_densities:
        likelihood += table[slot]
    for item in model.unbinned:
        term = unpack(item, UnbinnedTerm)
        if stale & GENERATOR:
            update_unbinned(term, memory)
        likelihood += term.found[0]
    model.stale[0], model.terms[LIKELIHOOD] = 0, likelihood

    if request & GRADIENT and math.isfinite(likelihood):
        clear_adjoints(model.engine, adjoint)  # adjoints are those of minus the log posterior
        for item in model.statistics:
            statistic = unpack(item, Statistic)
            copy(statistic.slopes[: len(statistic.data)], adjoint[statistic.spectrum :])
            copy(statistic.slopes[len(statistic.data) :], adjoint[statistic.variance :])
        for slot in model.log_densities:
            adjoint[slot] -= 1
        for slot in model.log_priors:
            adjoint[slot] -= 1
        for item in model.unbinned:
            unbinned_adjoint(unpack(item, UnbinnedTerm), memory)
        gaussian_adjoint(model.gaussians, 1.0, table, adjoint)
        gaussian_adjoint(model.priors, 1.0, table, adjoint)
        mixture_adjoint(model.mixtures, table, adjoint)
        if not backward(model.engine, memory):
            return math.nan
        run(model.scalars, model.scalars.backward, memory)
        get_gradient(inputs, adjoint, gradient)
    return model.terms[PRIOR] + likelihood + total(inputs.log_slopes)
