"""The prior of the free parameters as independent factors, each with its integral and its draws."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from mach3py.errors import UserError, listing
from mach3py.packing import Array
from mach3py.parameters.correlations import Block
from mach3py.parameters.joint_priors import Joint, Propose, TablePrior
from mach3py.parameters.parameter import Parameter
from mach3py.parameters.truncated import LOG_ROOT_TAU, TruncatedGaussian, draw_between, log_between

if TYPE_CHECKING:
    from mach3py.parameters.tracker import Tracker

WANTED_ERROR = 0.002  # of an integral's logarithm
MOST_NUMBERS = 1 << 22  # that are drawn at once
LEAST_ACCEPTANCE = 1e-4


class Factor:
    """A density of `items`, given by proposals and their log weights, which never exceed 0.

    Its integral is exp(`log_scale`) times the mean weight.
    """

    def __init__(self, items: Sequence[Parameter], propose: Propose, log_scale: float) -> None:
        self.items, self._propose, self._log_scale = list(items), propose, log_scale
        self._batch = max(MOST_NUMBERS // max(len(self.items), 16), 1)

    @cached_property
    def log_integral(self) -> tuple[float, float]:
        """With its Monte Carlo error. The same model always gets the same numbers."""
        rng, weights, error = np.random.default_rng(0), np.empty(0), math.inf
        while error > WANTED_ERROR and len(weights) < 4 * self._batch:
            more = self._propose(rng, min(max(len(weights), 4096), self._batch))[1]
            if (weights := np.concatenate([weights, np.exp(more)])).any():
                error = float(weights.std() / weights.mean() / math.sqrt(len(weights)))
        if not error < 0.2:
            raise self._too_rare()
        return self._log_scale + math.log(weights.mean()), error * (error > 1e-12)

    def draw(self, rng: np.random.Generator, n: int) -> Array:
        kept, found, tried = [np.empty((len(self.items), 0))], 0, 0
        while found < n:
            if (found + 10) < LEAST_ACCEPTANCE * tried:
                raise self._too_rare()
            count = min(math.ceil((n - found) * (tried + 1) / (found + 1)), self._batch)
            values, logs = self._propose(rng, count)
            kept.append(values[:, rng.random(count) < np.exp(logs)])
            found, tried = found + kept[-1].shape[1], tried + count
        return np.concatenate(kept, 1)[:, :n]

    def _too_rare(self) -> UserError:
        names = listing(item.name for item in self.items)
        return UserError(f"almost none of the prior of {names} lies inside the bounds; widen them")


def factors(tracker: "Tracker") -> Iterator[Factor]:
    """Raises if a prior is improper."""
    correlated = {name for groups in (tracker.blocks, tracker.joint) for group in groups for name in group.names}
    yield from (joint_factor(joint, tracker) for joint in tracker.joint)
    for name, item in tracker.items():
        if name in correlated:
            continue
        if item.fixed_at is None:
            yield _alone(item, tracker)
        elif item.sigma:
            yield _block(Block([name], np.eye(1), []), tracker)
    yield from (_block(block, tracker) for block in tracker.blocks)


def joint_factor(prior: Joint, tracker: "Tracker") -> Factor:
    items = [tracker[name] for name in prior.names]
    free = [item for item in items if item.fixed_at is None]
    return _signed(free, *prior.proposal(items), tracker, isinstance(prior, TablePrior))


def _sides(item: Parameter, tracker: "Tracker") -> Array:
    """What the ordering's odds multiply the density by, above 0 and below it."""
    odds = tracker.ordering if item is tracker.role("dm2_32", "dm2_31") else None
    return np.exp([-odds.normal_penalty, -odds.inverted_penalty]) if odds else np.ones(2)


def _limits(item: Parameter) -> tuple[float, float]:
    """Of the variable that its Gaussian is in, measured from the mean in sigmas."""
    assert item.mean is not None and item.sigma
    if item.periodic:
        return -item.period / 2 / item.sigma, item.period / 2 / item.sigma
    low, high = (item.lower, item.upper) if item.gap is None else (item.gap, max(item.upper, -item.lower))
    return (low - item.mean) / item.sigma, (high - item.mean) / item.sigma


def _alone(item: Parameter, tracker: "Tracker") -> Factor:
    if item.sigma:
        low, high, mean, sigma = map(np.array, (*_limits(item), item.mean, item.sigma))

        def gaussian(rng: np.random.Generator, n: int) -> tuple[Array, Array]:
            return mean + sigma * draw_between(low, high, rng.random((1, n))), np.zeros(n)

        return _signed([item], gaussian, math.log(item.sigma) + LOG_ROOT_TAU + float(log_between(low, high)), tracker)
    if item.improper:
        fault = "has no finite integral" if item.shape else "is flat and unbounded"
        raise UserError(f"the prior of {item.name} {fault}, so it is improper; give it bounds or another prior")
    if prior := tracker.shaped.get(item.name):
        quantile = prior.quadrature.quantile
        return _signed([item], lambda rng, n: (quantile(rng.random((1, n))), np.zeros(n)), prior.log_integral, tracker)
    gap, sides = item.gap or 0.0, _sides(item, tracker)
    starts = np.array([max(item.lower, gap), item.lower])
    widths = np.maximum([item.upper, min(item.upper, -gap)] - starts, 0)

    def flat(rng: np.random.Generator, n: int) -> tuple[Array, Array]:
        side = (rng.random((1, n)) * (sides @ widths) >= sides[0] * widths[0]).astype(int)
        return starts[side] + widths[side] * rng.random((1, n)), np.zeros(n)

    return Factor([item], flat, math.log(sides @ widths))


def _block(block: Block, tracker: "Tracker") -> Factor:
    """The Gaussian of the free parameters, given the fixed ones."""
    items = [tracker[name] for name in block.names]
    held = np.array([item.fixed_at is not None for item in items])
    free, pulls = [item for item in items if item.fixed_at is None], np.array([item.pull(item.start) for item in items])
    across, solved = block.correlation[np.ix_(held, ~held)], np.linalg.inv(block.correlation[np.ix_(held, held)])
    centre = across.T @ solved @ pulls[held]
    covariance = block.correlation[np.ix_(~held, ~held)] - across.T @ solved @ across
    low, high = np.reshape([_limits(item) for item in free], (-1, 2)).T
    gaussian = TruncatedGaussian(covariance, low - centre, high - centre)
    mean, sigma = np.reshape([(item.mean, item.sigma) for item in free], (-1, 2)).T

    def propose(rng: np.random.Generator, n: int) -> tuple[Array, Array]:
        z, logs = gaussian.propose(rng, n)
        return (mean + sigma * centre)[:, None] + sigma[:, None] * z, logs - gaussian.log_ceiling

    log_scale = (np.log(sigma) + LOG_ROOT_TAU).sum() + np.linalg.slogdet(covariance)[1] / 2
    log_scale += gaussian.log_ceiling - pulls[held] @ solved @ pulls[held] / 2
    return _signed(free, propose, float(log_scale), tracker)


def _signed(
    items: list[Parameter], propose: Propose, log_scale: float, tracker: "Tracker", unsigned: bool = True
) -> Factor:
    """Gives absolute values their signs, wraps circles, and applies the bounds of the parameters that follow these."""
    sides = {i: _sides(item, tracker) for i, item in enumerate(items) if item.gap is not None and unsigned}
    rows = {tracker.slots[item.name]: i for i, item in enumerate(items)}
    tied = [name for name in tracker.tied if not tracker.meaning(name).names.isdisjoint(rows)]

    def signed(rng: np.random.Generator, n: int) -> tuple[Array, Array]:
        values, logs = propose(rng, n)
        for i, item in enumerate(items):
            if i in sides:
                values[i] *= np.where(rng.random(n) * sides[i].sum() < sides[i][0], 1, -1)
                logs = np.where(item.allows(values[i]), logs, -np.inf)
            else:
                values[i] = np.clip(item.wrap(values[i]), item.lower, item.upper)
        table = [
            values[rows[slot]] if slot in rows else tracker[name].start for name, slot in tracker.slots.items() if tied
        ]
        for name in tied:
            logs = np.where(tracker[name].allows(tracker.value(tracker.meaning(name), table)), logs, -np.inf)
        return values, logs

    return Factor(items, signed, log_scale + sum(math.log(weights.sum()) for weights in sides.values()))
