"""Finds the least χ² in each region of a model, with some quantities held or with none."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mach3py.errors import UserError
from mach3py.inference.minimization import descent
from mach3py.inference.minimization.descent import Descent, descend
from mach3py.model.evaluator import Evaluator
from mach3py.model.likelihood import Likelihood
from mach3py.model.posterior import log_posterior
from mach3py.packing import Array, Packed, Reals
from mach3py.parameters.gaussians import gaussians
from mach3py.studies.landscape import Landscape, Metric
from mach3py.studies.mode_rescan import MAX_CATALOGUE_STARTS, ModeRescan
from mach3py.studies.shift_search import ShiftSearch

TOLERANCE = 1e-6  # in ln L
ROUGHLY = 2e-3  # while starts are compared
MOST_STEPS = 2000
SMALL_STAIR = 0.02  # a gain below this starts no further search of the stairs
MAX_SMOOTH_NOISE = 0.4  # rms of ln L along a shift, above which its whole range is scanned
THOROUGH_SMOOTH_NOISE = 0.02
MIN_RESCAN_GAIN = 0.2  # in ln L, of a sweep over the shifts after which they are scanned again
KINK_STEPS = np.array([1, -1, 0.1, -0.1, 0.01, -0.01, 0.001, -0.001])  # in widths
TIGHT = 0.1  # the width of the term that holds an expression, in the expression's own
NO_POINT = "no point was found that the model allows"


class Minimum(NamedTuple):
    """χ² is -2 ln (likelihood × prior), without Gaussians' normalisations or the prior odds of the orderings."""

    x: Reals
    chi2: float
    failure: str = ""  # why this may not be the minimum; with an infinite χ², the region may just be empty

    @property
    def is_doubtful(self) -> bool:
        return self.failure not in ("", NO_POINT)


def lowest(minima: Iterable[Minimum]) -> Minimum:
    """The least. It counts as failed if any search has, since that one might have gone lower."""
    found = list(minima)
    best = min(found, key=lambda minimum: minimum.chi2)
    doubts = (m.failure for m in found if m.is_doubtful)
    return best._replace(failure=next(doubts, "") or (NO_POINT if best.chi2 == math.inf else ""))


class Minimiser:
    """Serves one thread. `values` are those at which to hold the landscape's quantities; None holds nothing.

    If `is_thorough`, a shift is scanned over its whole range even if χ² is only slightly noisy in it.
    """

    def __init__(self, landscape: Landscape, likelihood: Likelihood | None = None, is_thorough: bool = False) -> None:
        self._max_smooth_noise = THOROUGH_SMOOTH_NOISE if is_thorough else MAX_SMOOTH_NOISE
        self._rescan = ModeRescan(landscape, likelihood) if landscape.scanned_coordinates else None
        self.landscape, model, n = landscape, landscape.model, len(landscape.names)
        slots = [model.prepared.layout.scalar(node) for node in landscape.formulas.values()]
        self._tie = gaussians(slots, 0.0, math.inf)  # holds the expressions, by the method of multipliers
        likelihood = likelihood or model.likelihood
        likelihood = likelihood._replace(covariances=[*likelihood.covariances, self._tie])
        self.evaluator = Evaluator(model.parameters, model.prepared, likelihood, landscape.names)
        self._offset = likelihood.measurements.normalisation
        self._job = Descent(self.evaluator.words, landscape.reach, np.zeros(1), np.zeros(n * n), *np.zeros((9, n)))
        self._packed = Packed(self._job)

    def invalidate(self) -> None:
        """Recompute every stage at the next evaluation, as is needed after the data's arrays have been refilled."""
        self.evaluator.forget()
        if self._rescan:
            self._rescan.evaluator.forget()

    def chi2(self, x: Reals) -> float:
        return self._chi2_of(x, self.evaluator(x))

    def everywhere(self, start: Reals) -> list[Minimum]:
        """The minimum of each region: first of the start's, then of the others from its mirror images."""
        land = self.landscape
        first = self.in_region(home := int(land.target.region_of(start)), start)
        regions = range(len(land.boxes))
        minima = [first if r == home else self.in_region(r, land.mirrored(first.x, r)) for r in regions]
        return [self.retry_with_best_shifts(r, minima) for r in regions]

    def retry_with_best_shifts(self, region: int, minima: Sequence[Minimum]) -> Minimum:
        """A stair that one region has found is low in the others too, and must not count as a difference of theirs."""
        own, rough = minima[region], self.landscape.target.rough
        if not rough or own.failure:
            return own
        trials = (np.clip(np.r_[m.x[:rough], own.x[rough:]], *self.landscape.boxes[region]) for m in minima)
        x = min(trials, key=self.chi2)
        return lowest([own, self.in_region(region, x, search=False)]) if self.chi2(x) < own.chi2 - SMALL_STAIR else own

    def lower(self, minima: Sequence[Minimum], held: Iterable[Minimum]) -> list[Minimum]:
        """The free minima, sought again from any of the held ones that has gone below its region's."""
        minima = list(minima)
        for other in sorted(held, key=lambda minimum: minimum.chi2):
            if other.chi2 < minima[region := int(self.landscape.target.region_of(other.x))].chi2 - 1e-4:
                minima[region] = self.in_region(region, other.x, search=False)
        return minima

    def holding(self, values: Reals, minima: Sequence[Minimum], regions: Iterable[int] | None = None) -> list[Minimum]:
        """The minimum of each region, or of these, starting from its free one."""
        return [self.in_region(r, minima[r].x, values) for r in (range(len(minima)) if regions is None else regions)]

    def in_region(self, region: int, start: Reals, values: Reals | None = None, search: bool = True) -> Minimum:
        """With `search`, from around each circle, from the scattered starts and in the other modes too."""
        land, (lower, upper) = self.landscape, self.landscape.boxes[region]
        held = list(land.held.values()) if values is not None else []
        wanted = values[list(land.held)] if values is not None else np.empty(0)
        if ((wanted < lower[held]) | (wanted > upper[held])).any():
            return Minimum(start, math.inf, NO_POINT)
        self._job.lower[:], self._job.upper[:] = lower, upper
        try:
            found = [self._settle(region, self._moved(region, start, held, wanted), values, ROUGHLY)]
            for other in self._other_starts(found[0].x, held) if search else ():
                found.append(self._settle(region, other, values, ROUGHLY))
            for other in self._find_other_modes(region, lowest(found).x, values) if search else ():
                found.append(self._settle(region, other, values, ROUGHLY))
            best = self._settle(region, lowest(found).x, values, TOLERANCE)
        except UserError as error:
            return Minimum(start, math.inf, str(error))
        return best._replace(x=land.target.wrap(best.x))

    def _moved(self, region: int, start: Reals, held: list[int], wanted: Reals) -> Reals:
        """The start, with the held parameters in place and the rest along the valley if that is better."""
        if not held:
            return start
        plain, covariance = start.copy(), self.landscape.covariance(region)
        plain[held] = wanted
        distance = self.landscape.target.difference(plain, start)[held]
        carried = start + np.linalg.solve(covariance[np.ix_(held, held)], distance) @ covariance[held]
        carried[held], carried[: self.landscape.target.rough] = wanted, plain[: self.landscape.target.rough]
        return max(plain, np.clip(carried, self._job.lower, self._job.upper), key=self.evaluator)

    def _other_starts(self, x: Reals, held: list[int]) -> Iterable[Reals]:
        land, lower, upper = self.landscape, self._job.lower, self._job.upper
        for i in (i for i in land.circles if i not in held):
            item = land.items[i]
            period = item.period or min(item.upper - item.lower, 2 * math.pi)
            for turn in 1 / 3, 2 / 3:
                start = x.copy()
                start[i] += period * (turn - (x[i] + turn * period > item.upper))
                yield np.clip(start, lower, upper)
        # A log-flat prior's density grows toward 0, so χ² has a minimum there whatever the data.
        smallest = np.where(x > 0, lower, upper)
        is_moved = land.search_space.is_logarithmic & (smallest != 0)
        is_moved[held] = False
        if is_moved.any():
            yield np.where(is_moved, smallest, x)
        for shares in land.scattered:
            start, moved = x.copy(), np.setdiff1d(np.flatnonzero(np.isfinite(shares)), [*held, *land.circles])
            start[moved] = lower[moved] + shares[moved] * (upper - lower)[moved]
            if len(moved):
                yield start

    def _find_other_modes(self, region: int, x: Reals, values: Reals | None) -> Iterable[Reals]:
        """Yield starts in the modes that may be lower than the one at `x`."""
        land = self.landscape
        held = list(land.held.values()) if values is not None else []
        if self._rescan is None:
            return
        yield self._rescan.find_best_mode(region, x, held)
        if values is not None and land.formulas:  # the scans do not hold expressions, so any mode may be the best
            for start in land.modes[region][:MAX_CATALOGUE_STARTS].copy():
                start[held] = x[held]
                yield start

    def _settle(self, region: int, x: Reals, values: Reals | None, tolerance: float) -> Minimum:
        land, tie, final = self.landscape, self._tie, tolerance == TOLERANCE
        metric = land.metric(region, values is not None)
        if values is None or not land.formulas:
            return self._climb(x, metric, tolerance, final)
        which = list(land.formulas)
        tie.mean[:] = wanted = values[which]
        widths = first = TIGHT * land.widths(x, region)[which]
        before, searching = np.full(len(which), math.inf), False
        try:
            for _ in range(40):
                tie.per_sigma[:] = 1 / widths
                tied = _tied(metric, land.slopes(x, region, 0.01)[which], widths)
                found = self._climb(x, tied, tolerance, searching)
                x, reached = found.x, land.values(found.x)[which]
                miss, pull = wanted - reached, (tie.mean - reached) / widths**2
                near = abs(miss / first).max() < 0.05
                if arrived := near and abs(pull @ miss) < 10 * tolerance**0.75:
                    if searching == final:
                        break
                elif found.failure or not (widths > 1e-4 * first).all() or not np.isfinite(miss).all():
                    break
                searching = arrived
                widths, before = np.where(abs(miss) > 0.3 * before, widths / 4, widths), abs(miss) + arrived * first
                tie.mean[:] = wanted + pull * widths**2
        finally:
            tie.per_sigma[:] = 0
        return found._replace(chi2=self.chi2(x) + 2 * float(pull @ miss)) if near else Minimum(x, math.inf, NO_POINT)

    def _climb(self, x: Reals, metric: Metric, tolerance: float, searching: bool) -> Minimum:
        """Follow the gradient and, if `searching`, go without it where it says nothing: across stairs, and at kinks."""
        job = self._job
        job.x[:] = x
        max_smooth_noise = self._max_smooth_noise
        for _ in range(50):
            end = descend(log_posterior.dispatcher, self._packed.words, metric.smooth.ravel(), tolerance, MOST_STEPS)
            if end == descent.NOT_A_NUMBER:
                self.evaluator.fail(job.trial)
            if end in (descent.IMPOSSIBLE, descent.UNFINISHED) or not searching:
                break
            gain = self._search_shifts(metric.lines, max_smooth_noise)
            if gain < MIN_RESCAN_GAIN:
                max_smooth_noise = math.inf
            if end == descent.STALLED:
                variances = np.diag(metric.smooth)
                gain += self._search_kinks((metric.smooth / np.sqrt(variances + (variances <= 0))).T[variances > 0])
            if gain < 1e-4:
                break
            searching = gain > SMALL_STAIR or end == descent.STALLED
        else:
            end = descent.UNFINISHED
        failure = {descent.IMPOSSIBLE: NO_POINT, descent.UNFINISHED: "χ² was still falling when the search ended"}
        return Minimum(job.x.copy(), self._chi2_of(job.x, job.height[0]), failure.get(end, ""))

    def _search_shifts(self, lines: Array, max_smooth_noise: float) -> float:
        """Move to the best point that a sweep along the shifts' `lines` finds, and return the gain in ln L."""
        job = self._job
        search = ShiftSearch(lambda steps: self._evaluate_offsets(steps @ lines), len(lines), job.height[0])
        search.run_sweep(max_smooth_noise)
        return self._move(search.steps @ lines, search.log_density)

    def _search_kinks(self, lines: Array) -> float:
        """Move to the best of `KINK_STEPS` along each of `lines` in turn, and return the gain in ln L."""
        gain = 0.0
        for line in lines:
            offsets = np.outer(KINK_STEPS, line)
            heights = self._evaluate_offsets(offsets)
            gain += self._move(offsets[np.argmax(heights)], heights.max())
        return gain

    def _evaluate_offsets(self, offsets: Array) -> Reals:
        trials = np.clip(self._job.x + offsets, self._job.lower, self._job.upper)
        return np.array([self.evaluator(trial) for trial in trials])

    def _move(self, offset: Reals, height: float) -> float:
        """Move by `offset` if its `height` is a gain, and return that gain."""
        job = self._job
        gain = max(float(height - job.height[0]), 0.0)
        if gain:
            job.x[:] = np.clip(job.x + offset, job.lower, job.upper)
            job.height[0] = height
        return gain

    def _chi2_of(self, x: Reals, height: float) -> float:
        land, odds = self.landscape, self.landscape.model.parameters.ordering
        if odds and land.splitting is not None:
            height += odds.normal_penalty if x[land.splitting] > 0 else odds.inverted_penalty
        return 2 * float(self._offset - height)


def _tied(metric: Metric, slopes: Array, widths: Reals) -> Metric:
    """The metric, once quantities with these slopes are measured this well."""
    carried = slopes @ metric.smooth
    gains = np.linalg.solve(carried @ slopes.T + np.diag(widths**2), carried)
    return Metric(metric.smooth - carried.T @ gains, metric.lines - metric.lines @ slopes.T @ gains)
