"""What is tuned between the windows of warm-up: the metric, the trajectory's length and the mix of moves."""

import math
from dataclasses import replace

import numpy as np

from mach3py.packing import Array, Reals
from mach3py.samplers.chain import ACCEPTED, AXIS, MAIN, ROUGH_REDRAW, ROUGH_WALK, TRIED
from mach3py.samplers.hamiltonian import MOST_STEPS, QUARTER_TURN
from mach3py.samplers.state import Geometry, Settings, State
from mach3py.samplers.target import Target

# Windows end at these shares of warm-up. The first only forgets the start; the next four also refine the metric.
ENDS = (0.05, 0.11, 0.2, 0.36, 0.68, 0.79, 0.9, 1.0)
LAST_METRIC = 4
MOST_ROWS = 4000
DISTANT_MODE = 10.0  # widths
PRIOR_DRAWS = 5  # the weight of the old centre beside a window's effective draws


def window_ends(settings: Settings) -> tuple[list[int], int]:
    """The row at which each window ends, and the steps per row."""
    thin = -(-settings.warmup // MOST_ROWS) or 1
    return [round(share * settings.warmup / thin) for share in ENDS], thin


def factor_of(covariance: Array) -> Array:
    """Worked in units of each coordinate's width, since those differ by many orders of magnitude."""
    width = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(width, width) + 1e-12 * np.eye(len(width))
    return np.linalg.cholesky(correlation).T * width


def widths_of(factors: Array) -> Array:
    return np.sqrt(np.einsum("...ji,...ji->...i", factors, factors, dtype=float))


def first_duration(dimension: int) -> float:
    """With few parameters the slowest is one that bounds or tails hold back; with many, some Gaussian's square."""
    return QUARTER_TURN * (1.3 if dimension < 100 else 1)


def first_scales(target: Target, settings: Settings, widths: Reals) -> Reals:
    n = len(widths)
    main = 1.0 if settings.step_scales is not None else n**-0.25 if settings.hamiltonian else 2.38 / math.sqrt(n)
    return np.log([main, 2.38 / math.sqrt(target.rough or 1), 1, 1, *(2 * widths[list(target.fast)])])


def end_window(target: Target, settings: Settings, state: State, window: int) -> State:
    x = state.window[:, : len(state.x)]
    if settings.step_scales is None and len(x) >= 10:
        deviations = _deviations(target, state.geometry, x)
        if 0 < window <= LAST_METRIC:
            state = replace(state, geometry=_refined(target, state.geometry, deviations))
        if settings.hamiltonian:
            state = _balanced(target, state, deviations, window > LAST_METRIC)
    scales = state.scales.copy()
    scales[[MAIN, ROUGH_REDRAW]] = np.minimum(scales[[MAIN, ROUGH_REDRAW]], [1.0 if settings.hamiltonian else 5.0, 0])
    circles = np.where(target.periodic, target.period / 3, np.inf)[list(target.fast)]
    scales[AXIS:] = np.minimum(scales[AXIS:], np.log(circles))
    empty = {"window": state.window[:0], "tally": np.zeros_like(state.tally), "travel": np.zeros_like(state.travel)}
    return replace(state, scales=scales, **empty)  # type: ignore[arg-type]


def _deviations(target: Target, geometry: Geometry, x: Array) -> dict[int, Array]:
    """By region, the draws' distances from its centre, without the part that only mixture moves change."""
    regions = target.region_of(x)
    if target.proposal.is_exclusive:
        x = target.proposal.subtract_trend(x, target.period)
    else:
        x = _merge_distant_modes(target, geometry, x)
    return {
        r: target.difference(x[regions == r], geometry.centres[r])
        for r in np.unique(regions)
        if (regions == r).sum() > 4
    }


def _merge_distant_modes(target: Target, geometry: Geometry, x: Array) -> Array:
    """Move the draws of a region's distant modes onto its best, since only jumps cover the distance between them."""
    x = x.copy()
    mode_regions = target.region_of(geometry.modes)
    for region in np.flatnonzero(np.bincount(mode_regions) > 1):
        modes = geometry.modes[mode_regions == region]
        widths = widths_of(geometry.factors[region])
        offsets = target.difference(modes, modes[0])
        offsets[abs(offsets / widths).max(1) < DISTANT_MODE] = 0
        rows = np.flatnonzero(target.region_of(x) == region)
        distances = [np.square(target.difference(x[rows], mode) / widths).sum(1) for mode in modes]
        x[rows] -= offsets[np.argmin(distances, 0)]
    return x


def _refined(target: Target, geometry: Geometry, deviations: dict[int, Array]) -> Geometry:
    """Correct the marginal of a few coordinates from the draws, and keep the others' conditional on them.

    A window cannot teach hundreds of thousands of covariances, but the curvature already has most of them right.
    """
    centres, factors = geometry.centres.copy(), geometry.factors.copy()
    fixed = target.proposal.exclusive_coordinates
    for region, distance in deviations.items():
        factor = factors[region].astype(float)
        covariance = factor.T @ factor
        mean, variance = distance.mean(0), distance.var(0) + 1e-6 * np.diag(covariance)
        lag_one = np.clip(1 - (np.diff(distance, axis=0) ** 2).mean(0) / (2 * variance), 0, 0.99)
        effective = len(distance) * (1 - lag_one) / (1 + lag_one)
        surprise = abs(np.log(variance / np.diag(covariance))) * np.sqrt(effective / 3)
        surprise[[*range(target.rough), *target.fast]] = np.inf
        surprise[fixed] = -1
        draws = float(np.median(effective))
        noticed = max(np.isinf(surprise).sum(), min((surprise > 4).sum(), draws / 2))
        count = len(mean) if draws > len(mean) else int(min(noticed, len(distance) / 3))
        count = min(count, len(mean) - len(fixed))
        if not len(chosen := np.argsort(-surprise, kind="stable")[:count]):
            continue
        draws = min(draws, float(np.median(effective[chosen])))
        # Along the axes of the draws, in units of the old metric, keep what stands out from the noise.
        root = factor_of(covariance[np.ix_(chosen, chosen)])
        whitened, regression = (np.linalg.solve(root.T, rows) for rows in (distance[:, chosen].T, covariance[chosen]))
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(whitened)))
        change, noise = np.log(np.maximum(variances, 1e-3)), math.sqrt((count + 2) / draws)
        change *= change**2 / (change**2 + noise**2)
        regression, shift = axes.T @ regression, axes.T @ whitened.mean(1) * draws / (draws + PRIOR_DRAWS)
        factors[region] = factor_of(covariance + regression.T * np.expm1(change) @ regression)
        centres[region] = target.wrap(centres[region] + shift @ regression)
    return replace(geometry, centres=centres, factors=factors)


def _balanced(target: Target, state: State, deviations: dict[int, Array], metric_is_final: bool) -> State:
    """Set the trajectory's length and the numbers of other moves by how far each has carried the slowest coordinate."""
    tally, step, duration, aim = state.tally.reshape(-1, 2), math.exp(state.scales[MAIN]), state.duration, state.aim
    scales, rough_updates = state.scales.copy(), state.rough_updates
    if metric_is_final and step < duration / MOST_STEPS and aim > 0.3:
        # Shorter steps are not raising the acceptance, so the density has steps of its own: settle for less.
        aim, scales[MAIN] = aim / 2, math.log(duration / 8)
    variance = sum((len(d) * d.var(0) for d in deviations.values()), np.full(len(state.x), 1e-300)) / len(state.window)
    fixed = target.proposal.exclusive_coordinates
    variance[fixed] = np.inf
    accepted = tally[MAIN, ACCEPTED]
    if accepted < 0.3 * aim * tally[MAIN, TRIED]:  # walls are in the way
        duration /= 2
    elif metric_is_final and deviations:
        factor = state.geometry.factors[max(deviations, key=lambda region: len(deviations[region]))]
        movable = variance * (widths_of(factor[target.rough :]) / widths_of(factor)) ** 2
        slow = [i for i in range(target.rough, len(variance)) if i not in target.fast and not target.periodic[i]]
        slow = [i for i in slow if i not in fixed]
        noise = math.sqrt((1 + 2 * math.log(len(slow) or 1)) / accepted)
        correlation = np.max(1 - state.travel[slow] / (2 * accepted * movable[slow]), initial=0) - noise
        if correlation > 0.2 and accepted > 0.6 * aim * tally[MAIN, TRIED]:
            duration = min(duration * min(QUARTER_TURN / math.acos(min(correlation, 0.99)), 3), MOST_STEPS * step)
    cost = min(duration / math.exp(scales[MAIN]) + 1, MOST_STEPS)  # of a trajectory, in gradients
    if target.rough and deviations:
        tries = tally[[ROUGH_WALK, ROUGH_REDRAW], TRIED].sum()
        forgotten = np.clip(np.min(state.travel[: target.rough] / (2 * tries * variance[: target.rough])), 1e-3, 0.9)
        rough_updates = math.ceil(min(math.log(0.25) / math.log1p(-forgotten), 3 * cost / target.rough_cost))
    affordable = 0.2 * cost / (target.fast_cost * (len(target.fast) + 1))
    # A rough update has the gradient redone anyway, so then nothing is saved by leaving a sweep out.
    sweeps = float(np.clip(affordable, 1 if target.rough else 0.6, 8)) if target.fast else 0.0
    return replace(state, scales=scales, duration=duration, aim=aim, rough_updates=rough_updates, fast_sweeps=sweeps)
