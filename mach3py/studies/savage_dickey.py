"""The Bayes factor for holding one quantity at a value, from a chain in which it is free.

It is the ratio of the posterior density to the prior density there. That ratio is fitted directly, as the exponential
of a parabola, by local likelihood (Loader, Local Regression and Likelihood, 1999) with the prior as the measure. So a
boundary, a circle, and a prior that vanishes at the value all need no special care. At a boundary the fit has a
term in the square root of the distance too: a likelihood that is smooth in θ has such a cusp in sin²θ.
"""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mach3py.config.expressions import quoted
from mach3py.errors import UserError, listing
from mach3py.results.chain import Chain, open_chain
from mach3py.results.odds import NeverVisited, given_conditions, strength
from mach3py.results.weights import Estimate, Values, Weights

WINDOW = 1.7  # the kernel's reach, in widths of the posterior's peaks, at an ESS of 1000
NARROWER = 1.6, 2.5, 4, 6.4  # windows that check it
NEAR, LEAST = 0.3, 10  # this share of the window must hold this many effective draws
CELLS = 20_000
BOUNDARY_DISTANCE = 1e-3  # in windows: a value with no more of the prior on one side is at its boundary
INNER_DISTANCE = 0.1  # in windows
MIN_INNER_SHARE = 0.04  # of a window's prior within INNER_DISTANCE: 0.1 if it is flat, 0.01 if it rises linearly from 0
BOUNDARY_WIDENING = 4  # of the window there, as the fit has one side and one more term


class SavageDickey(NamedTuple):
    """ln of the evidence with the quantity held, over that with it free; and its Monte Carlo error."""

    log_bayes_factor: float
    error: float
    strength: str


def savage_dickey(chain: Chain | str | Path, expression: str, value: float) -> SavageDickey:
    """For a parameter, or an expression of one parameter. Raises `NeverVisited` if too few draws lie near the value."""
    chain = chain if isinstance(chain, Chain) else open_chain(chain)
    marginal, (cells, masses) = chain.marginal(expression), _prior_cells(chain, expression)
    if marginal.constant:
        raise NeverVisited(f"{expression} has one value in all draws; run for longer")
    domain = marginal.domain
    reach = WINDOW * marginal.scale * (marginal.ess / 1000) ** (-1 / 9)
    reach = min(reach, domain.period / 4) if domain.periodic else reach
    drawn, cells = (domain.subtract(x, value) / reach for x in (marginal.values, cells))
    if not math.isfinite(value) or abs(cells[masses > 0]).min() > 0.02:
        raise UserError(f"the prior does not reach {expression} = {value:g}; widen it, or use `compare --null`")
    if (near := chain.averages.mean(abs(drawn) < NEAR) * marginal.ess) < LEAST:
        raise NeverVisited(
            f"only {near:.0f} effective draws lie near {expression} = {value:g}, too few for a Savage-Dickey ratio; "
            "`compare --null` needs none there"
        )
    has_cusp = _may_have_cusp(cells, masses)
    if has_cusp:
        drawn = drawn / BOUNDARY_WIDENING
        cells = cells / BOUNDARY_WIDENING
    fits = [_fit(chain.averages, drawn, cells, masses, has_cusp)]
    for narrower in NARROWER:
        if chain.averages.mean(abs(drawn) * narrower < NEAR) * marginal.ess >= LEAST:
            fits.append(_fit(chain.averages, drawn * narrower, cells * narrower, masses, has_cusp))
    # Lepski's rule: the widest window that no narrower one contradicts. Where one had to go, the next is suspect too.
    first = next(k for k, wide in enumerate(fits) if all(_agree(wide, narrow) for narrow in fits[k + 1 :]))
    found, *rest = fits[min(first + bool(first), len(fits) - 1) :]
    doubt = (found.value - rest[0].value) / 2 if rest else 0.0  # about the choice of window
    error = math.hypot(found.error, doubt)
    return SavageDickey(found.value, error, strength(found.value, error))


def _may_have_cusp(cells: Values, masses: Values) -> bool:
    """Return whether 0 is a boundary of the prior, at which it does not vanish.

    One that vanishes there, as a prior flat in sin²θ does in θ, shows that the variable is an amplitude already.
    """
    is_near = (abs(cells) < 1) & (masses > 0)
    is_boundary = min(cells[is_near].max(), -cells[is_near].min()) < BOUNDARY_DISTANCE
    inner_mass = masses[abs(cells) < INNER_DISTANCE].sum()
    return bool(is_boundary and inner_mass > MIN_INNER_SHARE * masses[is_near].sum())


def _agree(wide: Estimate, narrow: Estimate) -> bool:
    return (wide.value - narrow.value) ** 2 < 3**2 * max(narrow.error**2 - wide.error**2, 0.2 * wide.error**2)


def _fit(averages: Weights, drawn: Values, cells: Values, masses: Values, has_cusp: bool) -> Estimate:
    """ln of the ratio at 0, from the draws and the prior's cells between -1 and 1."""
    inside = abs(cells) < 1
    terms = _kernel(drawn) * _compute_basis(drawn, has_cusp)
    basis = _compute_basis(cells[inside], has_cusp)
    moments, measure = np.array([averages.mean(row) for row in terms]), _kernel(cells[inside]) * masses[inside]

    def loss(trial: Values) -> float:
        return float(measure @ np.exp((trial @ basis).clip(max=500)) - trial @ moments)

    parabola = np.zeros(len(basis))
    parabola[0] = math.log(moments[0] / measure.sum())
    for _ in range(100):  # Newton's method; the loss is convex
        fitted = basis * (measure * np.exp(parabola @ basis))
        inverse = np.linalg.pinv(fitted @ basis.T)
        step = inverse @ (moments - fitted.sum(1))
        if abs(step).max() < 1e-6:
            break
        parabola = min((parabola + step / 2**k for k in range(8)), key=loss)
    return Estimate(float(parabola[0]), averages.error(inverse[0] @ terms))


def _compute_basis(distances: Values, has_cusp: bool) -> Values:
    powers = distances ** np.arange(3)[:, None]
    return np.vstack([powers, np.sqrt(abs(distances))]) if has_cusp else powers


def _kernel(distance: Values) -> Values:
    return np.maximum(1 - distance**2, 0) ** 2


def _prior_cells(chain: Chain, expression: str) -> tuple[Values, Values]:
    """The expression at the middles of small cells of its parameter, and their prior probabilities."""
    columns = chain.columns
    tree = chain.priors._of_parameters(columns.tree(expression))
    if len(names := tree.names - columns.fixed) != 1:
        fault = f"depends on {listing(sorted(names))}" if names else "is fixed"
        raise UserError(f"{expression} {fault}; a Savage-Dickey ratio needs a function of one free parameter")
    (name,) = names
    for condition in given_conditions(chain):
        if name in chain.priors._of_parameters(columns.tree(condition)).names:
            raise UserError(f"the condition '{condition}' cuts the prior of {name}; leave it out")
    if not (found := chain.priors.distribution(name)):
        raise UserError(f"the prior of {name} is improper, so there is no Bayes factor; give it bounds or a prior")
    own = chain.marginal(quoted(name))
    spans = (
        np.linspace(x - 6 * own.scale, x + 6 * own.scale, CELLS // 4) for x in own.quantiles([0.01, 0.3, 0.7, 0.99])
    )
    edges = np.union1d(found[0], np.clip(own.domain.wrap(np.concatenate(list(spans))), found[0][0], found[0][-1]))
    return columns.function(tree, name)((edges[1:] + edges[:-1]) / 2), np.diff(np.interp(edges, *found))
