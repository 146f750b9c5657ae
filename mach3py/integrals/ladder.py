"""Bridge sampling along a ladder of densities, from a Gaussian of known integral up to the target.

Each rung is a chain of the usual sampler. The ratio of two neighbours' integrals is Bennett's estimate, which uses the
draws of both and has a finite variance whatever their tails.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from mach3py.inference.mode_search.sampling_plan import approximate_nearest_modes
from mach3py.integrals.boxes import Box
from mach3py.integrals.gaussian import BoxedGaussian
from mach3py.integrals.tempering import Tempered
from mach3py.integrals.terms import Stream
from mach3py.packing import Array, Reals
from mach3py.results.autocorrelation import ess_of_mean
from mach3py.samplers.calls import log_densities
from mach3py.samplers.loop import STATISTICS
from mach3py.samplers.sampler import Sampler
from mach3py.samplers.state import Settings, State
from mach3py.samplers.target import Target

SETTLING, FIRST = 30, 200  # steps on a new rung that are dropped, and that are then drawn
LEAST_EFFECTIVE = 40  # draws behind an autocorrelation that can be trusted
OVERLAP = 0.3  # neighbours that overlap less get a rung between them
MOST_KEPT = 4000
POSTERIOR, GAUSSIAN, BOTTOM = range(3)


@dataclass
class Rung:
    """β = 0 is the bottom, whose draws are independent."""

    beta: float
    state: State
    logs: Array = field(default_factory=lambda: np.empty((0, 3)))  # of the three densities, at each draw
    cost: float = 0.0

    def log_density(self, logs: Array) -> Reals:
        return self.beta * logs[:, POSTERIOR] + (1 - self.beta) * logs[:, GAUSSIAN] if self.beta else logs[:, BOTTOM]


class Ladder:
    method = "bridge sampling"

    def __init__(self, whole: Target, box: Box, warmup: int, rng: np.random.Generator) -> None:
        self._tempered, self._rng = Tempered(whole, box), rng
        target = self._tempered.target
        self._sampler = sampler = Sampler(target, Settings(hamiltonian=True, warmup=warmup, thin=1))
        state, visited = sampler.init(approximate_nearest_modes(target), int(rng.integers(1 << 62)), 0), []
        while state.warmed < sampler.warmup_rows:
            state = sampler.warm(state, 1 + warmup // 400)
            visited.append(state.x)
        centre, factor = np.mean(visited[len(visited) // 8 :], 0), state.geometry.factors[0].astype(float)
        self._gaussian = BoxedGaussian(centre, factor, box.lower, box.upper)
        self._tempered.set_gaussian(centre, self._gaussian.precision)
        self._kept = np.empty((0, len(centre)))
        self._rungs = [self._new_rung(0.0, state), self._new_rung(1.0, state)]

    def estimate(self) -> tuple[float, list[Stream]]:
        self._fill_gaps()
        total, pulls = 0.0, [np.zeros(len(rung.logs)) for rung in self._rungs]
        for k, pair in enumerate(pairwise(self._rungs)):
            ratio, up, down = _bridge(*pair)
            total += ratio
            pulls[k] += up / up.mean()
            pulls[k + 1] -= down / down.mean()
        streams = []
        for rung, pull in zip(self._rungs, pulls, strict=True):
            n = len(pull)
            effective = min(np.nan_to_num(ess_of_mean(pull[None]), nan=n), n) if rung.beta else n
            variance = pull.var() / effective * max(LEAST_EFFECTIVE / effective, 1)
            streams.append(Stream(float(variance), n, rung.cost / n, partial(self._extend, rung)))
        return total, streams

    def draws(self) -> tuple[Array, Reals]:
        return self._kept[::2], np.full(len(self._kept[::2]), 1 / len(self._kept[::2]))

    def _fill_gaps(self) -> None:
        k = 0
        while k + 1 < len(self._rungs):
            below, above = self._rungs[k : k + 2]
            _, up, down = _bridge(below, above)
            spread = (above.beta - below.beta) * np.std(above.logs[:, POSTERIOR] - above.logs[:, GAUSSIAN])
            if up.mean() + down.mean() < OVERLAP and spread > 0.3:
                self._rungs.insert(k + 1, self._new_rung((below.beta + above.beta) / 2, above.state))
            else:
                k += 1

    def _new_rung(self, beta: float, neighbour: State) -> Rung:
        self._tempered.set_beta(beta)
        generator = dict(self._rng.spawn(1)[0].bit_generator.state)
        state = replace(neighbour, generator=generator, log_density=self._tempered.target.log_density(neighbour.x))
        rung = Rung(beta, self._sampler.step(state, SETTLING)[0] if beta else state)
        self._extend(rung, FIRST if beta else 5 * FIRST)
        return rung

    def _extend(self, rung: Rung, n: int) -> None:
        target, logs = self._tempered.target, [rung.logs]
        self._tempered.set_beta(rung.beta or 1.0)
        dimension, rough_cost = len(target.start), target.rough_cost * bool(target.rough)
        at_once = 50 if rung.beta and dimension > 50 else 500  # a compiled loop holds signals back
        for size in np.diff([*range(0, n, at_once), n]):
            if rung.beta:
                rung.state, rows = self._sampler.step(rung.state, size)
                x, values = rows[:, :dimension], rows[:, dimension + STATISTICS.index("lp")]
                rung.cost += rows[:, dimension + STATISTICS.index("n_steps")].sum()
                rung.cost += size * (2 + rung.state.rough_updates * rough_cost)
            else:
                values = log_densities(target, x := self._gaussian.draw(self._rng, size))
                rung.cost += size * (0.5 + rough_cost)
            gaussian, bottom = self._gaussian.logs(x)
            posterior = (values - (1 - rung.beta) * gaussian) / rung.beta if rung.beta else values
            logs.append(np.column_stack([posterior, gaussian, bottom]))
            if rung.beta == 1 and len(self._kept) < MOST_KEPT:
                self._kept = np.concatenate([self._kept, x])
        rung.logs = np.concatenate(logs)


def _bridge(below: Rung, above: Rung) -> tuple[float, Reals, Reals]:
    """ln of the ratio of their integrals, and each draw's probability of belonging to the other rung."""
    low, high = (above.log_density(rung.logs) - below.log_density(rung.logs) for rung in (below, above))
    odds = math.log(len(high) / len(low) / (1 if below.beta else 2))  # a chain's draws are worth about half

    def chances(ratio: float) -> tuple[Reals, Reals]:
        return expit(low - ratio + odds) + 1e-300, expit(ratio - high - odds) + 1e-300

    def excess(ratio: float) -> float:
        up, down = chances(ratio)
        return math.log(up.mean() / down.mean()) - odds

    finite = np.concatenate([low[np.isfinite(low)], high])
    ratio = brentq(excess, finite.min() - 1000, finite.max() + 1000, xtol=1e-6, maxiter=2000)
    return ratio, *chances(ratio)
