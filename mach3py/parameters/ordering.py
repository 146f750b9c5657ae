"""The prior odds of the mass orderings."""

import math
from typing import NamedTuple

from mach3py.config.spec import OrderingPrior
from mach3py.errors import UserError
from mach3py.parameters.parameter import Parameter


class Ordering(NamedTuple):
    """The prior probability of the normal ordering, and the penalties that bring it about."""

    normal: float
    normal_penalty: float = 0.0
    inverted_penalty: float = 0.0


def ordering_prior(splitting: Parameter, odds: OrderingPrior | None, normal: float | None = None) -> Ordering:
    """1:1 or the stated odds, whatever the bounds. A prior on the signed splitting states odds of its own.

    `normal` is the probability that such a prior gives, if it is no Gaussian.
    """
    if splitting.fixed_at is not None or not splitting.lower < 0 < splitting.upper:
        if odds:
            raise UserError(f"{splitting.name} cannot take both signs; give it abs_bounds, or remove ordering_prior")
        return Ordering(float(splitting.start > 0))
    if normal is not None:
        if odds:
            raise UserError(f"the prior of {splitting.name} sets the odds already; remove ordering_prior")
        return Ordering(normal)
    if splitting.shape and splitting.gap is None:
        raise UserError(f"give {splitting.name} abs_bounds; its table is then one of the absolute value")
    if splitting.sigma and splitting.mean is not None and splitting.gap is None:
        if odds:
            raise UserError(f"the Gaussian prior of {splitting.name} sets the odds; use abs_bounds to put it on |Δm²|")
        low, zero, high = (
            math.erf((x - splitting.mean) / splitting.sigma / math.sqrt(2))
            for x in (splitting.lower, 0, splitting.upper)
        )
        return Ordering((high - zero) / (high - low) if high > low else float(splitting.mean > 0))
    widths = 1.0 if splitting.upper == -splitting.lower else splitting.upper / -splitting.lower
    if widths in (0, math.inf):
        raise UserError(f"{splitting.name} is unbounded on one side only, so the orderings have no odds; bound both")
    ratio = odds.normal / odds.inverted if odds else 1.0
    preference = math.log(ratio / widths)
    return Ordering(ratio / (1 + ratio), max(-preference, 0), max(preference, 0))
