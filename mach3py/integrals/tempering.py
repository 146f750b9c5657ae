"""A target's density p inside a box, blended with a Gaussian q as p^β q^(1 - β): itself a target for the samplers."""

import math
from dataclasses import replace
from typing import NamedTuple, NoReturn

import numpy as np

from mach3py.compiled import add_scaled, dot, entry, fill
from mach3py.integrals.boxes import Box
from mach3py.packing import Ints, Packed, Reals, unpack
from mach3py.samplers.calls import address_of, call_density
from mach3py.samplers.density import DENSITY, GRADIENT
from mach3py.samplers.target import Target


class Blend(NamedTuple):
    address: int
    words: Ints
    lower: Reals
    upper: Reals
    origin: Reals  # of the target's own turn
    period: Reals
    beta: Reals  # one item
    centre: Reals
    precision: Reals
    distance: Reals  # from the centre, at the last call
    pull: Reals  # precision × distance
    wrapped: Reals


@entry(DENSITY)
def _blended(words: Ints, x: Reals, gradient: Reals, request: int) -> float:
    blend, n = unpack(words, Blend), len(x)
    for i in range(n):
        if x[i] < blend.lower[i] or x[i] > blend.upper[i]:
            return -math.inf
        turns = np.floor((x[i] - blend.origin[i]) / blend.period[i]) if blend.period[i] else 0.0
        blend.wrapped[i] = x[i] - turns * blend.period[i]
    value = call_density(blend.address, blend.words, blend.wrapped, gradient, request)
    beta, moved = blend.beta[0], 0
    if beta == 1 or not math.isfinite(value):
        return value
    for i in range(n):
        moved += x[i] - blend.centre[i] != blend.distance[i]
    if 2 * moved > n:  # otherwise only the rows of the few that have moved are read
        fill(blend.distance, 0.0)
        fill(blend.pull, 0.0)
    for i in range(n):
        step = x[i] - blend.centre[i] - blend.distance[i]
        if step != 0:
            add_scaled(step, blend.precision[i * n : (i + 1) * n], blend.pull)
            blend.distance[i] = x[i] - blend.centre[i]
    for i in range(n if request & GRADIENT else 0):
        gradient[i] = beta * gradient[i] - (1 - beta) * blend.pull[i]
    return beta * value - (1 - beta) * dot(blend.distance, blend.pull) / 2


class Tempered:
    """β is 1 at first. ln q is 0 at its centre."""

    def __init__(self, whole: Target, box: Box) -> None:
        n = len(box.lower)
        self._blend = Blend(
            address_of(whole.density), whole.words, box.lower, box.upper, whole.lower, whole.period, np.ones(1),
            np.zeros(n), np.zeros((n, n)), np.zeros(n), np.zeros(n), np.zeros(n),
        )  # fmt: skip
        self._whole, self._packed = whole, Packed(self._blend)
        self.target = replace(
            whole, density=_blended, words=self._packed.words, start=box.peaks[0].position, lower=box.lower,
            upper=box.upper, periodic=np.zeros(n, bool), mirrors=(),
            curvature=lambda x: whole.curvature(whole.wrap(x)),
            fail=self._fail,  # which also keeps the words alive for as long as the target is
        )  # fmt: skip

    def set_gaussian(self, centre: Reals, precision: Reals) -> None:
        self._blend.centre[:], self._blend.precision[:] = centre, precision
        self._blend.distance[:] = self._blend.pull[:] = 0

    def set_beta(self, beta: float) -> None:
        self._blend.beta[0] = beta

    def _fail(self, x: Reals) -> NoReturn:
        self._whole.fail(self._whole.wrap(x))
