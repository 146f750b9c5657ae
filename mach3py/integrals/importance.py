"""Importance sampling from a mixture that begins at the modes and is fitted to its own weighted draws.

The draws that count are made after the mixture is frozen, so they are independent and the estimate is unbiased.
"""

import math

import numpy as np
from scipy.special import expit

from mach3py.inference.mixture import StudentMixture
from mach3py.integrals.boxes import Box
from mach3py.integrals.terms import Stream
from mach3py.packing import Array, Reals
from mach3py.samplers.calls import log_densities
from mach3py.samplers.target import Target
from mach3py.samplers.warmup import factor_of

ROUNDS = 8
GOOD, USABLE = 0.6, 0.25  # shares of the draws that are effective
FAR = 6.0  # widths; a wall this far from every mode is left where it is
REACH = 7.0  # widths from a mode, or twice the range of the prior's draws if that is more
BATCH = 20_000  # points at a time, and the most that are kept


class Unbounded:
    """Coordinates in which near walls lie at infinity: a logarithm for one wall, and a logit for two."""

    def __init__(self, lower: Reals, upper: Reals) -> None:
        self._lower, self._upper, low, high = lower, upper, np.isfinite(lower), np.isfinite(upper)
        self._both, self._one = low & high, low ^ high
        self._wall, self._sign = np.where(low, lower, upper)[self._one], np.where(low, 1, -1)[self._one]

    def of(self, x: Array) -> Array:
        y, both = x.copy(), self._both
        y[:, both] = np.log((x[:, both] - self._lower[both]) / (self._upper[both] - x[:, both]))
        y[:, self._one] = np.log(self._sign * (x[:, self._one] - self._wall))
        return y

    def back(self, y: Array) -> tuple[Array, Array]:
        """The points, and the logarithms of the sizes of their derivatives by y."""
        x, logs, both, one = y.copy(), np.zeros_like(y), self._both, self._one
        span, distance = self._upper[both] - self._lower[both], abs(y[:, both])
        x[:, both] = self._lower[both] + span * expit(y[:, both])
        logs[:, both] = np.log(span) - distance - 2 * np.log1p(np.exp(-distance))
        logs[:, one] = y[:, one].clip(max=100)
        x[:, one] = self._wall + self._sign * np.exp(logs[:, one])
        return x, logs


class Importance:
    """`factors` are those of the covariances at the box's modes, and `prior` holds points that cover the box.

    Each round of fitting takes `size` draws.
    """

    method = "importance sampling"

    def __init__(
        self, target: Target, box: Box, factors: Array, prior: Array, size: int, rng: np.random.Generator
    ) -> None:
        self._target, self._box, self._size, self._rng = target, box, size, rng
        modes, widths = np.array([peak.position for peak in box.peaks]), np.sqrt(np.square(factors).sum(1))
        low, high = ((room < FAR * widths).any(0) for room in (modes - box.lower, box.upper - modes))
        self._space = Unbounded(np.where(low, box.lower, -np.inf), np.where(high, box.upper, np.inf))
        margins = np.minimum(widths / 2, (box.upper - box.lower) / 4)
        centres = self._space.of(np.clip(modes, box.lower + margins, box.upper - margins))
        slopes = np.exp(self._space.back(centres)[1]) * np.where(high & ~low, -1, 1)
        scaled = (factor / slope for factor, slope in zip(factors, slopes, strict=True))
        first = [factor_of(factor.T @ factor) for factor in scaled]
        masses = np.array([peak.log_density for peak in box.peaks]) + np.log(np.diagonal(factors, 0, 1, 2)).sum(1)
        # Only the tails of the t distributions go farther, and a model need not be defined there.
        ends = [2 * prior.min(0) - np.median(prior, 0), 2 * prior.max(0) - np.median(prior, 0)]
        ends += [*(modes - REACH * widths), *(modes + REACH * widths)]
        self._reach = Box(np.maximum(box.lower, np.min(ends, 0)), np.minimum(box.upper, np.max(ends, 0)), [])
        broad = self._space.of(prior[box.holds(prior)])
        broad = np.concatenate([broad, *(centres + sign * np.linalg.norm(first, axis=1) for sign in (1, -1))])
        low_end, middle, high_end = np.quantile(broad, [0.1, 0.5, 0.9], axis=0)
        self._mixture = StudentMixture.from_components(
            np.exp((masses - masses.max()) / 2),
            np.array([*centres, middle]),
            np.array([*first, np.diag(high_end - low_end) / 2.5]),
            np.zeros(modes.shape[1]),
        )
        self._logs, self._kept = np.empty(0), np.empty((0, modes.shape[1]))

    def adapt(self) -> bool:
        """Fit the mixture, and say whether it has become good enough to use."""
        best, n = (0.0, self._mixture), self._kept.shape[1]
        for done in range(ROUNDS):
            y = self._draw(self._size)
            if not np.isfinite(logs := self._log_weights(y)[1]).any():
                break
            efficiency = _effective(logs) / len(logs)
            stalled = done >= 3 and efficiency < 1.1 * best[0]
            best = max(best, (efficiency, self._mixture), key=lambda pair: pair[0])
            if efficiency > GOOD or (stalled and best[0] > USABLE):
                break
            for _ in range(30):  # flatter weights make a step part of the way, where the whole would be noise
                logs = logs if _effective(logs) > 10 * n + 30 else logs * 0.7
            weights = np.exp(logs - np.logaddexp.reduce(logs))
            if done and len(self._mixture.weights) < 8 + 2 * len(self._box.peaks):
                self._mixture = self._mixture.split_components(self._rng, (20 * n + 40) / _effective(logs))
            for _ in range(6):
                self._mixture = self._mixture.fit_step(y, weights)
        self._mixture = best[1]
        if best[0] >= USABLE:
            self._extend(3 * self._size)
        return best[0] >= USABLE and _effective(self._logs) >= 0.7 * USABLE * len(self._logs)

    def estimate(self) -> tuple[float, list[Stream]]:
        n = len(self._logs)
        variance = max(1 / _effective(self._logs) - 1 / n, 0.0)
        log = float(np.logaddexp.reduce(self._logs)) - math.log(n)
        return log, [Stream(variance, n, 0.5 + self._target.rough_cost * bool(self._target.rough), self._extend)]

    def draws(self) -> tuple[Array, Reals]:
        logs = self._logs[: len(self._kept)]
        return self._kept[logs > -np.inf], np.exp(logs - np.logaddexp.reduce(logs))[logs > -np.inf]

    def _draw(self, count: int) -> Array:
        components, offsets = self._mixture.draw_offsets(self._rng, count)
        return self._mixture.centres[components] + offsets

    def _extend(self, n: int) -> None:
        logs = [self._logs]
        for done in range(0, n, BATCH):
            x, more = self._log_weights(self._draw(min(BATCH, n - done)))
            self._kept = np.concatenate([self._kept, x[: BATCH - len(self._kept)]])
            logs.append(more)
        self._logs = np.concatenate(logs)

    def _log_weights(self, y: Array) -> tuple[Array, Reals]:
        (x, slopes), logs = self._space.back(y), np.full(len(y), -np.inf)
        inside = self._reach.holds(x)
        logs[inside] = log_densities(self._target, x[inside])
        return x, logs + slopes.sum(1) - self._mixture.compute_log_density(y)


def _effective(logs: Reals) -> float:
    """How many equal weights these are worth."""
    weights = np.exp(logs - logs.max())
    return float(weights.sum() ** 2 / (weights @ weights))
