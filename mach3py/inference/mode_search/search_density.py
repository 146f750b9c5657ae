"""The calls that a mode search makes to a log density. All of them pass through a monitor."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mach3py.errors import UserError
from mach3py.inference.minimization.descent import NOT_A_NUMBER, Descent, descend
from mach3py.packing import Array, Packed, Reals
from mach3py.samplers.calls import address_of, evaluate_points
from mach3py.samplers.target import Target

BATCH_SIZE = 128  # points in one compiled call, between which a signal can stop the search
TOLERANCE = 1e-5  # of a maximum, in log density
MAX_ITERATIONS = 1000
MAX_UNDEFINED_RETRIES = 6


class Mode(NamedTuple):
    position: Reals
    log_density: float


class Bounds(NamedTuple):
    """The limits of a partition. Periodic coordinates have infinite ones."""

    lower: Reals
    upper: Reals

    def clip(self, points: Array) -> Array:
        return np.clip(points, self.lower, self.upper)

    def contains(self, points: Array) -> Array:
        return np.asarray(((self.lower <= points) & (points <= self.upper)).all(-1))


class SearchMonitor:
    """Observes a search. A subclass may show its progress, stop it, or replay results that an earlier run saved."""

    def run_operation(self, operation: str, argument: Array, compute: Callable[[], Array]) -> Array:
        """Return `compute()`, which is determined by `operation`, `argument` and the calls before it."""
        return compute()

    def report(self, note: str) -> None:
        """Take note of what the search does next."""


class SearchDensity:
    """A target's log density, which counts as 0 where it is undefined: a search goes where no chain would."""

    def __init__(self, target: Target, monitor: SearchMonitor | None = None) -> None:
        self.target = target
        self.monitor = monitor or SearchMonitor()
        self.size = size = len(target.start)
        self._density = target.density.dispatcher
        self._address = address_of(target.density)
        self._descent = Descent(target.words, np.zeros(size), np.zeros(1), np.zeros(size**2), *np.zeros((9, size)))
        self._packed_descent = Packed(self._descent)

    def evaluate_points(self, points: Array) -> Reals:
        """Return the log density at each row of `points`."""
        return self._evaluate_batches(points, False)

    def evaluate_gradients(self, points: Array) -> tuple[Reals, Array]:
        """Return the log density and its gradient at each row of `points`. The gradient is 0 where it is undefined."""
        results = self._evaluate_batches(points, True)
        return results[:, 0], results[:, 1:]

    def evaluate_mode(self, position: Reals) -> Mode:
        return Mode(position, float(self.evaluate_points(position[None])[0]))

    def compute_curvature(self, position: Reals) -> Array:
        """Return the target's estimate of minus the Hessian. Raises `UserError` where it is undefined."""
        return self.monitor.run_operation("curvature", position, lambda: self.target.curvature(position))

    def find_maximum(
        self, start: Reals, covariance: Array, max_step: Reals, bounds: Bounds, max_iterations: int = MAX_ITERATIONS
    ) -> Mode:
        """Return the local maximum above `start`, by BFGS. Coordinates with no variance in `covariance` stay fixed.

        `max_step` limits the first trial of each line search, which keeps it near the basin of `start`.
        """

        def run_descent() -> Reals:
            descent = self._descent
            descent.x[:] = bounds.clip(start)
            descent.lower[:] = bounds.lower
            descent.upper[:] = bounds.upper
            descent.reach[:] = max_step
            for _ in range(MAX_UNDEFINED_RETRIES):
                status = descend(
                    self._density, self._packed_descent.words, covariance.ravel(), TOLERANCE, max_iterations
                )
                if status != NOT_A_NUMBER:
                    break
                self._raise_interruption(descent.trial)
                self._exclude_undefined_trial()
            return np.append(self.target.wrap(descent.x), descent.height)

        result = self.monitor.run_operation(
            "maximize", np.r_[start, max_step, np.diag(covariance), max_iterations], run_descent
        )
        return Mode(result[:-1], -math.inf if math.isnan(result[-1]) else float(result[-1]))

    def _exclude_undefined_trial(self) -> None:
        """Shorten the descent's steps, and move inward any bound that its last trial touched, as for a 0/0 there."""
        descent = self._descent
        inward = descent.trial + 1e-3 * (descent.x - descent.trial)
        descent.lower[:] = np.where(descent.trial <= descent.lower, inward, descent.lower)
        descent.upper[:] = np.where(descent.trial >= descent.upper, inward, descent.upper)
        descent.reach[:] /= 4

    def _evaluate_batches(self, points: Array, with_gradients: bool) -> Array:
        points = np.ascontiguousarray(self.target.wrap(points))
        results = np.empty((len(points), 1 + self.size) if with_gradients else len(points))
        operation = "gradients" if with_gradients else "values"
        for first in range(0, len(points), BATCH_SIZE):
            batch = points[first : first + BATCH_SIZE]
            results[first : first + BATCH_SIZE] = self.monitor.run_operation(
                operation,
                batch,
                lambda batch=batch: self._evaluate_batch(batch, with_gradients),  # type: ignore[misc]
            )
        return results

    def _evaluate_batch(self, points: Array, with_gradients: bool) -> Array:
        values = np.empty(len(points))
        gradients = np.zeros((len(points), self.size * with_gradients))
        first = 0
        while first < len(points):
            arrays = points[first:].ravel(), values[first:], gradients[first:].ravel()
            undefined = evaluate_points(self._address, self.target.words, *arrays)
            if undefined < 0:
                break
            self._raise_interruption(points[first + undefined])
            values[first + undefined] = -math.inf
            first += undefined + 1
        if not with_gradients:
            return values
        gradients[~np.isfinite(gradients) | ~np.isfinite(values)[:, None]] = 0
        return np.column_stack([values, gradients])

    def _raise_interruption(self, position: Reals) -> None:
        """Raise the cause of a NaN at `position` unless it is the model's own, such as Ctrl-C inside a plug-in."""
        with suppress(UserError):
            self.target.fail(position)
