"""What the estimators have in common, and how work is shared out among them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mach3py.packing import Array, Reals
from mach3py.results.weights import Estimate


class Stream(NamedTuple):
    """One source of draws behind an estimate."""

    variance: float  # what it adds to that of the logarithm
    size: int
    cost: float  # of a draw, in gradients
    extend: Callable[[int], None]


class Term(Protocol):
    """An estimate of the integral over one box."""

    method: str

    def estimate(self) -> tuple[float, list[Stream]]:
        """The logarithm, and the streams that it comes from."""

    def draws(self) -> tuple[Array, Reals]:
        """Roughly independent points of the density in this box, and weights that sum to 1."""


def refine(terms: Sequence[Term], goal: Callable[[float, float], float]) -> Estimate:
    """Draw until the logarithm of the sum is good enough. `goal` gives that error, from the present one and the cost.

    Each stream grows in proportion to its standard deviation over the root of its cost, which is the cheapest way.
    """
    while True:
        found = [term.estimate() for term in terms]
        if (total := float(np.logaddexp.reduce([log for log, _ in found], initial=-np.inf))) == -math.inf:
            return Estimate(total, 0.0)
        streams = [s._replace(variance=s.variance * math.exp(2 * (log - total))) for log, own in found for s in own]
        error = math.sqrt(sum(stream.variance for stream in streams))
        if error <= (wanted := goal(error, sum(stream.size * stream.cost for stream in streams))):
            return Estimate(total, error)
        scale = 1.1 * sum(math.sqrt(s.variance * s.size * s.cost) for s in streams) / wanted**2
        for stream in streams:
            if (more := scale * math.sqrt(stream.variance * stream.size / stream.cost) - stream.size) > 0:
                stream.extend(int(np.clip(more, stream.size / 10, stream.size)))
